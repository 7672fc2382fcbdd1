"""Updates on the GPU, against the loop in Python on the NumPy reference."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rbmkit.backends.native import choose_kernels
from rbmkit.core import bits
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.models.rbm.gpu.updates import GpuUpdater
from rbmkit.models.rbm.native import native_model
from rbmkit.models.rbm.reference import ReferenceModel
from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.sml import StochasticMaximumLikelihood
from rbmkit.training.optimizers.adam import Adam
from rbmkit.training.optimizers.sgd import Sgd
from rbmkit.training.settings import Asked, Defaults, Length, resolve
from rbmkit.training.state import TrainState
from rbmkit.training.updates import Updater
from tests import truth
from tests.gpu.models import BITS, MIXED, Rbms, random_states, rounded

pytestmark = pytest.mark.usefixtures("gpu")


class RoundingReference(ReferenceModel):
    """Its chains follow weights in float16, its means are in float16, and its steps are exact."""

    def _up(self, v):
        return self._c + v @ rounded(self.params).weights

    def _down(self, h):
        return self._b + h @ rounded(self.params).weights.T

    def hidden_means(self, visible):
        return super().hidden_means(visible).astype(np.float16).astype(float)

    def means_and_draws(self, visible, key, *, approximate=False):
        return self.hidden_means(visible), super().means_and_draws(visible, key)[1]


def updater_of(model, rows, objective, optimizer, batch_size, n_iter=1):
    batches = Batches.of(Dataset(len(rows), model.visible, rows.__getitem__))
    asked = Asked(
        n_iter=n_iter,
        batch_size=batch_size,
        gibbs_steps=objective.n_steps,
        n_chains=getattr(objective, "n_chains", None),
    )
    defaults = Defaults(
        learning_rate=optimizer.learning_rate,
        weight_decay=optimizer.weight_decay,
        length=Length.of(1),
    )
    settings = resolve(asked, defaults, batches, has_validation=False)
    state = TrainState(model, key=5)
    state.use(objective, optimizer, batches)
    if state.objective_state is not None:
        state.objective_state = random_states(model.hidden, settings.n_chains)
    if adam := state.optimizer_state:
        # Adam's first steps go by the gradient's sign, and would magnify the rounding of one near
        # 0.
        adam.n_steps = Adam.OFFSET_PERIOD - 1
        for first, second in zip(
            adam.moments.first.arrays, adam.moments.second.arrays, strict=True
        ):
            first += 0.01
            second += 1e-4
    kind = Updater if isinstance(model, ReferenceModel) else GpuUpdater
    return kind(state, settings, batches, batches)


def trained(updater):
    with updater.running() as updates:
        while updater.n_made < updater.n_planned:
            next(updates)
            updater.fraction_done = updater.n_counted / updater.n_planned
    return updater.state


def native(case):
    return native_model(case.params, choose_kernels(), case.layer)


def assert_same_training(case, *arguments):
    ours = trained(updater_of(native(case), case.rows, *arguments))
    theirs = trained(updater_of(RoundingReference(case.params, case.layer), case.rows, *arguments))
    assert (ours.n_updates, ours.n_epochs) == (theirs.n_updates, theirs.n_epochs)
    pairs = [(ours.model.params, theirs.model.params), (ours.result(), theirs.result())]
    for own, expected in pairs:
        for array, wanted, start in zip(
            own.arrays, expected.arrays, case.params.arrays, strict=True
        ):
            assert np.linalg.norm(array - wanted) < 0.003 * np.linalg.norm(wanted - start)
    return ours, theirs


@pytest.mark.parametrize("optimizer", [Adam(0.01, 0.1, 2.0), Sgd(0.05, 0.1)], ids=["adam", "sgd"])
@pytest.mark.parametrize(
    ("sizes", "objective"),
    [(BITS, StochasticMaximumLikelihood(2, 30)), (MIXED[:13], ContrastiveDivergence(1))],
    ids=["bits-sml", "mixed-cd"],
)
def test_updates_are_those_of_the_reference(sizes, objective, optimizer, gpu):
    # The batches have 33, 33 and 34 rows.
    ours, theirs = assert_same_training(Rbms(sizes, 67, 100), objective, optimizer, 40)
    assert gpu.counts["replays"] == 2
    if ours.objective_state is not None:
        assert (ours.objective_state == theirs.objective_state).all(axis=1).mean() > 0.9
    if adam := ours.optimizer_state:
        assert adam.n_steps == theirs.optimizer_state.n_steps
        assert_allclose(adam.hidden_offset, theirs.optimizer_state.hidden_offset, atol=1e-3)


@pytest.mark.usefixtures("large_tiles")
def test_large_tiles_give_the_same_updates():
    case = Rbms([1] * 250, 150, 200, scale=0.1)
    assert_same_training(case, StochasticMaximumLikelihood(1, 70), Adam(0.01, 0.1), 200)


def test_a_step_follows_the_enumerated_gradient():
    params = truth.random_params(4, 3)
    rows = truth.exact_samples(truth.random_params(4, 3, seed=1), 50)
    model = native_model(params, choose_kernels())
    n_chains = 1500
    updater = updater_of(
        model, bits.pack(rows), StochasticMaximumLikelihood(1, n_chains), Sgd(1.0, 0.0), 50
    )
    samples = bits.pack(truth.exact_samples(params, n_chains))
    updater.state.objective_state = model.means_and_draws(samples, 0)[1]
    step = truth.flatten(params) - truth.flatten(trained(updater).model.params)
    shares = np.bincount(truth.state_numbers(rows), minlength=16) / len(rows)
    gradient = truth.expected_energy_gradient(params, shares - truth.probabilities(params))
    assert abs(gradient).max() > 0.25
    assert_allclose(step, gradient, atol=4 * 0.5 / np.sqrt(n_chains))


def small_updater(n_iter=2):
    case = Rbms([1] * 9, 5, 90)
    objective = StochasticMaximumLikelihood(1, 20)
    return updater_of(native(case), case.rows, objective, Adam(0.01, 0.0), 30, n_iter)


def test_streamed_rows_give_the_same_bits_as_resident_ones(gpu, monkeypatch):
    resident = trained(small_updater())
    monkeypatch.setattr(gpu, "has_room_for_rows", lambda n_bytes: False)
    monkeypatch.setattr("rbmkit.models.rbm.gpu.updates.MAX_QUEUED", 2)
    updater = small_updater()
    streamed = trained(updater)
    assert type(updater.rows) is Batches
    assert_array_equal(truth.flatten(streamed.result()), truth.flatten(resident.result()))


def test_resident_rows_are_read_once_and_probabilities_for_each_epoch():
    for has_probabilities, n_reads in (False, 1), (True, 2):
        updater = small_updater()
        dataset = updater.rows.dataset
        reads = []

        def fetch(index, dataset=dataset, reads=reads):
            reads.append(len(rows := dataset.fetch(index)))
            return rows

        own = replace(dataset, fetch=fetch, has_probabilities=has_probabilities)
        updater.rows = replace(updater.rows, dataset=own)
        trained(updater)
        assert sum(reads) == n_reads * 90


def test_a_reset_reaches_the_device():
    updater = small_updater()
    start = updater.state.model.adopt(updater.state.model.params)
    far = start.map(lambda array: array + 3)
    with updater.running() as updates:
        next(updates)
        updater.reset(far, [], None)
        next(updates)
    assert_allclose(updater.state.model.params.weights, far.weights, atol=0.1)
    assert updater.state.optimizer_state.n_steps == 3
    assert abs(updater.state.model.params.weights - far.weights).max() > 0.01
