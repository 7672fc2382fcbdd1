"""The training of a deep belief net: after the stack, wake-sleep on all layers together."""

from collections.abc import Sequence
from math import inf

from rbmkit.core.keys import fold
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.models.dbn.directed import directed_layers
from rbmkit.models.dbn.wake_sleep import NetJudge, WakeSleep
from rbmkit.models.deep import stack
from rbmkit.models.deep.params import DeepParams
from rbmkit.models.deep.recipe import DeepRecipe, Scaling
from rbmkit.training.descent import Descent
from rbmkit.training.job import Job
from rbmkit.training.records import Record
from rbmkit.training.settings import Asked
from rbmkit.training.state import VALIDATION

CHECKED_ROWS = 256
NO_MISSING_VALUES = (
    "{} contains NaN, and a DBN takes no missing values. Use a DBM, which does; or fill them in "
    "first, as with RBMImputer."
)


class DbnRecipe(DeepRecipe):
    FIRST = Scaling(time=0.18, passes=1.5, work=1.0)
    UPPER = Scaling(time=0.12, passes=0.4, work=1.5, decay=0.5, rate_scale=8.0)
    LAST = Scaling(time=0.7, passes=1.0, work=3.0, rate=0.5, decay=0.5, rate_scale=3.0)

    def __init__(self, job: Job, hidden_sizes: tuple[int, ...], start: DeepParams | None) -> None:
        for name, dataset in [("X", job.data.batches.dataset), ("X_val", job.data.validation)]:
            if dataset and dataset.has_missing:
                raise ValueError(NO_MISSING_VALUES.format(name))
        super().__init__(job, hidden_sizes, start)

    def _joint_descent(self, asked: Asked) -> Descent:
        net = self._start or DeepParams.of_stack(self._stack)
        rows = self._batches
        kernels = self._job.kernels
        below_top = stack.hidden_states(rows, net.recognition, kernels)
        top = net.pair(len(net.weights) - 1)
        state, settings = self._rbm_state(below_top, top.n_hidden, top, asked, self.LAST)
        layers = directed_layers(net, rows.layer, kernels)
        updater = WakeSleep(state, settings, below_top, rows, layers, self._means(net.recognition))
        judge = NetJudge(rows, self._validation, fold(self._stage_key, VALIDATION))
        descent = Descent(updater, judge, is_trained=True)
        if settings.follows_score:
            # The greedy net is the first candidate, which is kept if fine-tuning makes it worse.
            seconds = asked.max_time or inf
            descent.monitor.measure(updater.subject(), Record(0, 0, 0.0), rows.n_rows, seconds)
        return descent

    def _joint_params(self) -> DeepParams:
        net = self.descent.result
        parts = [model.params for model in net.others]
        return DeepParams.of_directed(parts[::2], parts[1::2], net.model.params)

    def _params_of_stack(self, rbms: Sequence[Params]) -> DeepParams:
        return DeepParams.of_stack(rbms)

    def _chain_starts(self) -> Batches:
        return stack.hidden_states(self._batches, self.params.recognition, self._job.kernels)

    def _layer_states(self) -> list[Floats]:
        net = self.params
        job = self._job
        rbms = [*net.recognition, net.pair(len(net.weights) - 1)]
        rows = self._batches.pick(CHECKED_ROWS, job.key)
        return stack.layer_states(rows, self._batches, rbms, job.kernels, job.key)
