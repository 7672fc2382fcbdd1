"""What ``device`` means for training, and for the chains of annealing and sampling."""

from rbmkit.backends.protocols import Model
from rbmkit.data.batches import Batches
from rbmkit.models.rbm.distributed.chains import ChainDealer
from rbmkit.models.rbm.distributed.rounds import ClusterUpdater
from rbmkit.models.rbm.distributed.shards import ShardedBatches
from rbmkit.models.rbm.gpu.defaults import with_large_batches
from rbmkit.models.rbm.gpu.updates import GpuUpdater
from rbmkit.models.rbm.native import NativeModel
from rbmkit.models.rbm.updates import RbmUpdater
from rbmkit.training.rules import Facts
from rbmkit.training.settings import Defaults, Settings
from rbmkit.training.state import TrainState
from rbmkit.training.updates import Updater


def for_chains(device: str, model: NativeModel) -> Model:
    """The same model, whose long chains run on any cluster. A `GpuModel` runs all on its own."""
    if device == "dask":
        model = model.viewing(model.params)
        model.distribute = ChainDealer(model)
    return model


def defaults_on(device: str, defaults: Defaults, facts: Facts) -> Defaults:
    return with_large_batches(defaults, facts) if device == "cuda" else defaults


def updater_for(
    device: str, state: TrainState, settings: Settings, batches: Batches, rows: Batches
) -> Updater:
    if isinstance(rows, ShardedBatches):
        return ClusterUpdater(state, settings, batches, rows)
    return (GpuUpdater if device == "cuda" else RbmUpdater)(state, settings, batches, rows)
