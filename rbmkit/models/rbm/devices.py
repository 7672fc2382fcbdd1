"""What ``device`` means for training, and for the chains of annealing and sampling."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass, replace
from typing import Any, cast

import numpy as np

from rbmkit.backends import cuda
from rbmkit.backends.device import Device, DeviceArray
from rbmkit.backends.protocols import Model
from rbmkit.core import bits
from rbmkit.core.params import Params
from rbmkit.data.batches import Batches
from rbmkit.models.rbm.distributed.chains import ChainDealer
from rbmkit.models.rbm.distributed.rounds import ClusterUpdater
from rbmkit.models.rbm.distributed.shards import ShardedBatches
from rbmkit.models.rbm.native import NativeModel
from rbmkit.models.rbm.reference import ReferenceModel
from rbmkit.models.rbm.updates import RbmUpdater
from rbmkit.objectives.custom import Adapted
from rbmkit.objectives.noise import UserNoise
from rbmkit.training.settings import Settings
from rbmkit.training.state import TrainState
from rbmkit.training.updates import Updater, Updates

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
    dataset = batches.dataset
    xp = device.xp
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


class GpuUpdater(Updater):
    @contextmanager
    def running(self) -> Iterator[Updates]:
        """Afterwards, the state is on the host again."""
        host = cast("Model", self.state.model)
        on_gpu = _on_gpu(host)
        self.rows = _sent(self.rows, on_gpu.device)
        _move(self.state, on_gpu)
        try:
            yield self.updates()
        finally:
            _move(self.state, host)


def updater_for(
    device: str, state: TrainState, settings: Settings, batches: Batches, rows: Batches
) -> Updater:
    if isinstance(rows, ShardedBatches):
        return ClusterUpdater(state, settings, batches, rows)
    return (GpuUpdater if device == "cuda" else RbmUpdater)(state, settings, batches, rows)
