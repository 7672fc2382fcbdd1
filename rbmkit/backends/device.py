"""Arrays that stay on a device until NumPy asks for them.

The layers above are written in NumPy. What an update does to chains, which is to slice them and
join them to a batch, happens on the device. Anything else works too, on a copy on the host.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from rbmkit.core import bits


@dataclass(frozen=True)
class Device:
    """An array-API namespace, one of its devices, the float type, and how to copy to NumPy."""

    xp: Any = np
    device: Any = "cpu"
    dtype: Any = np.float64
    to_host: Callable[[Any], NDArray[Any]] = np.asarray

    def send(self, values: Any, dtype: Any = None) -> Any:
        if isinstance(values, DeviceArray):
            return values.data
        dtype = self.dtype if dtype is None else dtype
        return self.xp.asarray(np.array(values), dtype=dtype, device=self.device)

    def unpack(self, octets: Any, n_units: int) -> Any:
        xp = self.xp
        on = (octets[:, :, None] >> xp.arange(8, dtype=xp.uint8, device=self.device)) & 1
        return xp.astype(xp.reshape(on, (on.shape[0], 8 * on.shape[1]))[:, :n_units], self.dtype)

    def values(self, rows: Any, n_units: int) -> Any:
        if isinstance(rows, DeviceArray) or not bits.are_packed(rows):
            return self.send(rows)
        octets = np.ascontiguousarray(rows).view(np.uint8)
        return self.unpack(self.send(octets, self.xp.uint8), n_units)

    def floats(self, data: Any) -> NDArray[Any]:
        return cast("NDArray[Any]", DeviceArray(self, data, is_states=False))

    def states(self, data: Any) -> NDArray[Any]:
        return cast("NDArray[Any]", DeviceArray(self, data, is_states=True))


def _on_host(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_on_host, value))
    return np.asarray(value) if isinstance(value, DeviceArray) else value


class DeviceArray(NDArrayOperatorsMixin):
    """An array on a device. If it ``is_states``, it is floats there and packed bits on the host."""

    def __init__(self, owner: Device, data: Any, is_states: bool) -> None:
        self.owner = owner
        self.data = data
        self.is_states = is_states

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        if self.is_states:
            return bits.pack(self.owner.to_host(self.data != 0))
        return np.array(self.owner.to_host(self.data), dtype)

    def __len__(self) -> int:
        return int(self.data.shape[0])

    @property
    def size(self) -> int:
        return np.asarray(self).size if self.is_states else int(np.prod(self.data.shape))

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint64) if self.is_states else np.asarray(self).dtype

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice) or index.step:
            return np.asarray(self)[index]
        start, stop, _ = index.indices(len(self))
        return DeviceArray(self.owner, self.data[start:stop, ...], self.is_states)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*_on_host(inputs), **options)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        if function is np.concatenate and self.is_states and len(inputs) == 1 and not options:
            parts = [self.owner.values(part, self.data.shape[1]) for part in inputs[0]]
            return self.owner.states(self.owner.xp.concat(parts))
        return function(*_on_host(inputs), **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)
