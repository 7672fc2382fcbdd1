"""The training of a deep Boltzmann machine: after the stack, SML on all layers together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from rbmkit.backends.padded import PaddedParams
from rbmkit.backends.protocols import Gradient, WeightedRows
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats, Params, check_range
from rbmkit.data.batches import Batches
from rbmkit.models.dbm import layout
from rbmkit.models.dbm.model import LatentModel
from rbmkit.models.deep.params import DeepParams
from rbmkit.models.deep.recipe import DeepRecipe, Scaling
from rbmkit.models.rbm import defaults
from rbmkit.models.rbm.methods import Options
from rbmkit.objectives.sml import StochasticMaximumLikelihood
from rbmkit.training.descent import Descent
from rbmkit.training.judges import LikelihoodJudge
from rbmkit.training.optimizers.protocol import Update
from rbmkit.training.records import Record
from rbmkit.training.rules import Facts
from rbmkit.training.settings import Asked
from rbmkit.training.smoothing import SMOOTH
from rbmkit.training.state import TRAINING, VALIDATION, TrainState
from rbmkit.training.updates import Updater

# An upper RBM's weights start at this share of their size. The lower RBM already holds a prior for
# the layer between them, which would otherwise count twice.
UPPER_SHARE = 0.25
# The sweeps that draw the hidden layers given a row, and the fewest of the free chains.
CLAMPED_SWEEPS = 4
MIN_SWEEPS = 6
# Adam moves all weights between hidden layers equally far, so their noise adds up. Their rate is at
# most this scale over the root of their number, and at most this many times that of the others.
LATENT_RATE_SCALE = 3.0
MAX_LATENT_GAIN = 2.0
# The rates of latent units are running means over so many rows, of every so many updates.
RATES_ROWS = 1000
RATES_PERIOD = 4
MIN_RATE = 1e-3


@dataclass(frozen=True)
class JointLikelihood(StochasticMaximumLikelihood):
    def _finished(self, model: LatentModel, gradient: WeightedRows, hidden: Rows) -> Gradient:
        return model.latent_gradient(gradient, hidden)


class JointUpdater(Updater):
    """The data cannot give the base rates of the latent units, so those follow the draws."""

    STATE = (*Updater.STATE, "rates")

    @property
    def rates(self) -> Floats:
        return self.batches.base_rates

    @rates.setter
    def rates(self, rates: Floats) -> None:
        self.batches = replace(self.batches, base_rates=rates)

    def completed(self, update: Update, key: Key) -> Update:
        model = self.state.model
        assert isinstance(model, LatentModel)
        update.batch = model.completed(update.batch, self.rates, key, CLAMPED_SWEEPS)
        if self.state.n_updates % RATES_PERIOD == 0:
            latent = slice(model.n_observable, None)
            means = model.visible.unpack(update.batch)[:, latent].mean(axis=0)
            change = means.clip(MIN_RATE, 1 - MIN_RATE) - self.rates[latent]
            self.rates = self.rates.copy()
            self.rates[latent] += change * min(len(update.batch) / RATES_ROWS, 1)
        return update


class JointJudge(LikelihoodJudge):
    def describe(self, record: Record) -> str:
        """The pseudolikelihood counts hidden layers too, and says nothing to the user."""
        return str(replace(record, pseudo_log_likelihood=np.nan))


def joined(stack: Sequence[Params], means: Sequence[Floats]) -> DeepParams:
    """The biases change so that each layer's mean field stays what it was in its RBM."""
    weights = [stack[0].weights]
    biases = [stack[0].visible_bias, stack[0].hidden_bias]
    for k, (W, _, c) in enumerate((rbm.arrays for rbm in stack[1:]), 1):
        weights.append(UPPER_SHARE * W)
        biases[k] = biases[k] - UPPER_SHARE * np.einsum("ij,j->i", W, means[k + 1])
        biases.append(c + (1 - UPPER_SHARE) * np.einsum("i,ij->j", means[k], W))
    return DeepParams(weights, biases, stack[0].visible_extras)


class DbmRecipe(DeepRecipe):
    FIRST = Scaling(time=0.2, passes=1.0, work=1.0)
    UPPER = Scaling(time=0.07, passes=0.25, work=0.5, decay=0.5, rate_scale=6.0)
    LAST = Scaling(time=0.73, passes=1.0, work=4.0, rate=0.5, decay=0.5)

    def _joint_descent(self, asked: Asked) -> Descent:
        sizes = self._sizes
        start = self._start
        if start:
            # The rates of the latent units soon follow the model.
            means = [*self._means([start.pair(0)]), *(np.full(size, 0.5) for size in sizes[2:])]
        else:
            means = self._means(self._stack)
        batches = layout.padded_batches(self._batches, np.concatenate([[], *means[2::2]]))
        params = layout.bipartite(start or joined(self._stack, means))
        check_range(params)

        options = Options(n_components=params.n_hidden)
        facts = Facts(self._batches, params.weights.size, asked)
        n_sweeps = max(defaults.usual_sweeps(facts, options), MIN_SWEEPS)
        usual = defaults.usual_defaults(facts, options, n_sweeps, passes_per_sweep=3)
        settings = self._settings(asked, usual, self.LAST, batches)
        smoothing = SMOOTH if options.is_smooth(batches.layer) else None

        own = PaddedParams.copy_of(params)
        model = LatentModel.of(own, self._job.kernels, batches.layer, sum(sizes[2::2]))
        model.connections = layout.connections(sizes)
        max_rate = LATENT_RATE_SCALE / sqrt(max(self._n_upper_weights, 1))
        model.latent_gain = min(MAX_LATENT_GAIN, max_rate / settings.learning_rate)
        state = TrainState(model, fold(self._stage_key, TRAINING))
        state.use(
            JointLikelihood(settings.gibbs_steps, settings.n_chains, batches.counts.has_missing),
            defaults.make_optimizer(options, settings, usual, batches.layer, smoothing),
            batches,
        )
        held_out = self._validation
        validation = None if held_out is None else layout.padded(held_out, batches.layer)
        judge = JointJudge(batches, validation, fold(self._stage_key, VALIDATION))
        return Descent(JointUpdater(state, settings, batches), judge, is_trained=True)

    def _joint_params(self) -> DeepParams:
        return layout.layered(self.descent.params, self._sizes)

    def _params_of_stack(self, rbms: Sequence[Params]) -> DeepParams:
        return joined(rbms, self._means(rbms))

    def _chain_starts(self) -> Batches:
        return self.descent.updater.batches

    def _layer_states(self) -> list[Floats]:
        model = self.descent.result.model
        sizes = self._sizes
        assert self._seeds
        assert isinstance(model, LatentModel)
        odd = model.means_and_draws(self._seeds.chains, self._job.key)[1]
        sides = model.visible.unpack(self._seeds.chains), model.hidden.unpack(odd)
        return [sides[k % 2][:, layout.units_of_layer(sizes, k)] for k in range(1, len(sizes))]
