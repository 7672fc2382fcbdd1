"""What ``device`` means for training, and for the chains of annealing and sampling."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np

from rbmkit.backends import cuda
from rbmkit.backends.device import Device, DeviceArray
from rbmkit.backends.native import NativeModel
from rbmkit.backends.protocols import Model
from rbmkit.backends.reference import ReferenceModel
from rbmkit.core import bits
from rbmkit.core.params import Params
from rbmkit.data.batches import Batches
from rbmkit.objectives.custom import Adapted
from rbmkit.objectives.noise import UserNoise
from rbmkit.training.config import TrainConfig
from rbmkit.training.distributed.chains import ChainDealer
from rbmkit.training.distributed.rounds import distributed_updates
from rbmkit.training.distributed.shards import ShardedBatches
from rbmkit.training.loop import Updates, local_updates
from rbmkit.training.state import Cursor, TrainState

MAX_DEVICE_BYTES = 2**30


def for_chains(device: str, model: NativeModel) -> Model:
    """The same model, whose long chains run on ``device``."""
    if device == "cuda":
        return _on_gpu(model)
    if device == "dask":
        model = model.viewing(model.params)
        model.distribute = ChainDealer(model)
    return model


def _on_gpu(model: Model) -> ReferenceModel:
    if not model.visible.is_binary:
        raise ValueError("device='cuda' takes only Bernoulli columns. Set device='cpu'.")
    if "drelu" in model.hidden.types:
        raise ValueError("device='cuda' cannot run the chains of dReLU units. Set device='cpu'.")
    return ReferenceModel(model.params, cuda.find_gpu())


def _sent(batches: Batches, device: Device) -> Batches:
    """Bits are sent to the device once. Probabilities and rows on disk go a batch at a time."""
    dataset, xp = batches.dataset, device.xp
    if dataset.has_missing:
        raise ValueError("device='cuda' cannot train on missing values. Set device='cpu'.")
    n_bytes = dataset.n_rows * bits.zeros(1, dataset.layer.n_units).nbytes
    if dataset.has_probabilities or dataset.block_rows or n_bytes >= MAX_DEVICE_BYTES:
        return batches
    octets = device.send(dataset.all_states().view(np.uint8), xp.uint8)

    def fetch(index: Any) -> Any:
        rows = xp.take(octets, device.send(index, xp.int64), axis=0)
        return device.states(device.unpack(rows, dataset.layer.n_units))

    return replace(batches, dataset=replace(dataset, fetch=fetch))


def _moved(value: Any, model: Model) -> Any:
    """The state of an optimiser or a built-in objective, on the back end of ``model``."""
    if isinstance(value, Params):
        return model.adopt(value)
    if hasattr(value, "with_params"):
        return model.with_params(value.params)
    if is_dataclass(value) and not isinstance(value, type | UserNoise):
        return replace(value, **{name: _moved(x, model) for name, x in vars(value).items()})
    return np.asarray(value) if isinstance(value, DeviceArray) else value


def _move(state: TrainState, model: Model) -> None:
    state.model = _moved(state.model, model)
    state.optimizer_state = _moved(state.optimizer_state, model)
    if not isinstance(state.objective, Adapted):
        state.objective_state = _moved(state.objective_state, model)


@contextmanager
def updates_on_device(
    state: TrainState, config: TrainConfig, batches: Batches, cursor: Cursor
) -> Iterator[Updates]:
    """The updates of one run, wherever they are made. Afterwards, ``state`` is on the host."""
    if isinstance(batches, ShardedBatches):
        with distributed_updates(state, config, batches, cursor) as updates:
            yield updates
    elif config.device == "cuda":
        host, on_gpu = state.model, _on_gpu(state.model)
        batches = _sent(batches, on_gpu.device)
        _move(state, on_gpu)
        try:
            yield local_updates(state, config, batches, cursor)
        finally:
            _move(state, host)
    else:
        yield local_updates(state, config, batches, cursor)
