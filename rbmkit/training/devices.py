"""What ``device`` means for training, and for the chains of annealing and sampling."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from rbmkit.backends import cuda
from rbmkit.backends.device import Device
from rbmkit.backends.native import NativeModel
from rbmkit.backends.protocols import Model
from rbmkit.backends.reference import ReferenceModel
from rbmkit.core import bits
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key
from rbmkit.core.params import Indices
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import MatrixReader, Reader
from rbmkit.objectives.custom import Adapted
from rbmkit.training.distributed.chains import Spread
from rbmkit.training.distributed.rounds import rounds
from rbmkit.training.distributed.shards import ShardedData
from rbmkit.training.loop import TrainState, Updates, local_updates
from rbmkit.training.snapshots import fixed_noise, restore, snapshot

MAX_RESIDENT_BYTES = 2**30


def for_chains(device: str, model: NativeModel) -> Model:
    if device == "cuda":
        return _on_gpu(model)
    if device == "dask":
        model = model.viewing(model.params)
        model.distribute = Spread(model)
    return model


def _on_gpu(model: Model) -> ReferenceModel:
    if not model.visible.is_binary:
        raise ValueError("device='cuda' takes only Bernoulli columns. Set device='cpu'.")
    return ReferenceModel(model.params, cuda.find_gpu())


class _ResidentRows:
    """A `Source` whose packed bits were sent to the device once."""

    def __init__(self, reader: Reader, place: Device) -> None:
        self.shape, self.units, self._place = reader.shape, reader.units, place
        self._octets = place.send(reader.all_scoring_states().view(np.uint8), place.xp.uint8)

    def states(self, index: Indices, key: Key) -> Rows:
        place = self._place
        octets = place.xp.take(self._octets, place.send(index, place.xp.int64), axis=0)
        states: Rows = place.states(place.unpack(octets, self.shape[1]))
        return states


def _placed(data: Batches, place: Device) -> Batches:
    """Probabilities are drawn on the host, and rows on disk read there, a part at a time."""
    reader: Any = data.source
    if reader.has_missing:
        raise ValueError("device='cuda' cannot train on missing cells. Set device='cpu'.")
    n_bytes = reader.shape[0] * bits.zeros(1, reader.shape[1]).nbytes
    if (
        isinstance(reader, MatrixReader)
        and not reader.has_probabilities
        and n_bytes < MAX_RESIDENT_BYTES
    ):
        return replace(data, source=_ResidentRows(reader, place))
    return data


def _move(progress: TrainState, model: Model) -> None:
    assert progress.plan
    noise, is_ours = fixed_noise(progress), not isinstance(progress.plan.objective, Adapted)
    for name in ["model", "optimizer_state"] + ["objective_state"] * is_ours:
        setattr(progress, name, restore(snapshot(getattr(progress, name), noise), model, noise))


@contextmanager
def training_on(
    device: str, progress: TrainState, data: Batches
) -> Iterator[tuple[Batches, Updates]]:
    """The data and the updates for `train`. Afterwards, ``progress`` is on the host again."""
    if isinstance(data, ShardedData):
        with rounds(data) as updates:
            yield data, updates
    elif device == "cuda":
        host, guest = progress.model, _on_gpu(progress.model)
        placed = _placed(data, guest.device)
        _move(progress, guest)
        try:
            yield placed, local_updates
        finally:
            _move(progress, host)
    else:
        yield data, local_updates
