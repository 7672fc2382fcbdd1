"""What can be found out about one model, each thing at most once."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from rbmkit.backends.protocols import Model
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.params import Floats
from rbmkit.inference import samples, tempering
from rbmkit.inference.conditionals import LOOSE_TOLERANCE, Posterior
from rbmkit.inference.log_z import exact
from rbmkit.inference.log_z.ais import Annealed, Effort, anneal_both_ways
from rbmkit.inference.log_z.bridge import bridge_sampling
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.inference.log_z.importance import importance_sampling
from rbmkit.inference.log_z.modes import far_from_data
from rbmkit.inference.log_z.paths import base_for
from rbmkit.inference.mixing import Mixing, diagnose_mixing
from rbmkit.inference.samples import Samples, Weights
from rbmkit.inference.sampling import (
    GUESS_SWEEPS,
    N_KEPT_CHAINS,
    ChainSeeds,
    draw_independent,
    starting_chains,
    varied_starts,
    weightless,
)
from rbmkit.inference.tempering import Ladder

METHODS = ("auto", "exact", "ais", "importance", "bridge")
IMPORTANCE_DRAWS = 100_000
CHECK_DRAWS = 256
BRIDGE_DRAWS = 4096

_ANNEALING, _MIXING, _WITNESS, _ONE_STEP, _LADDER, _GUESSES, _POSTERIOR = range(7)


@dataclass
class InferenceCache:
    """The part of a inference that is worth keeping. It holds no copy of the parameters."""

    annealed: Annealed | None = None
    mixing: Mixing | None = None
    ladders: dict[int, Ladder] = field(default_factory=dict)
    estimates: dict[tuple[str, int | None, int | None], LogZ] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Inference:
    """``cache`` must stem from the same model, seeds, tolerance and key.

    ``place`` moves the model to where its long chains are to run, once they are needed.
    """

    model: Model
    seeds: ChainSeeds | None
    tolerance: float
    key: Key
    cache: InferenceCache = field(default_factory=InferenceCache)
    place: Callable[[], Model] | None = None

    @cached_property
    def _runner(self) -> Model:
        return self.place() if self.place else self.model

    def mixing(self) -> Mixing:
        if self.cache.mixing is None:
            key = fold(self.key, _MIXING)
            self.cache.mixing = diagnose_mixing(self._runner, self.seeds, key)
        return self.cache.mixing

    def posterior(self, tolerance: float = LOOSE_TOLERANCE) -> Posterior:
        key = fold(self.key, _POSTERIOR)
        if self.seeds:
            return Posterior(self.model, self.seeds.base_rates, key, tolerance)
        chains = self.model.gibbs(
            varied_starts(self.model, N_KEPT_CHAINS, key), GUESS_SWEEPS[0], key
        )
        rates = self.model.visible.means(base_for(self.model, chains, None).visible_bias)
        return Posterior(self.model, rates, key, tolerance)

    def _anneal(self, n_steps: int | None, n_chains: int | None) -> Annealed:
        is_default = n_steps is None and n_chains is None
        if is_default and self.cache.annealed:
            return self.cache.annealed
        effort = Effort(self.tolerance, n_steps, n_chains)
        annealed = anneal_both_ways(self._runner, self.seeds, effort, fold(self.key, _ANNEALING))
        if is_default:
            self.cache.annealed = annealed
        return annealed

    def sample(self, n_samples: int, key: Key) -> Samples:
        if self.mixing().mixed:
            return samples.after_burn_in(self._runner, self.seeds, self.mixing(), n_samples, key)
        return samples.after_annealing(self._runner, self._anneal(None, None), n_samples, key)

    def _guesses(self) -> Rows:
        """Chains that follow the model as well as any can without tempering."""
        if not self.mixing().mixed:
            return self._anneal(None, None).population
        return self.sample(N_KEPT_CHAINS, fold(self.key, _GUESSES)).rows

    def ladder(self, n_rungs: int) -> Ladder:
        """Tempered chains that have settled, on rungs that have."""
        if n_rungs not in self.cache.ladders:
            # The base is fitted to the model, as one at the data's rates may lead to no other mode.
            guesses = self._guesses()
            base, key = base_for(self.model, guesses, None), fold(self.key, _LADDER)
            self.cache.ladders[n_rungs] = tempering.settle(self.model, base, guesses, n_rungs, key)
        return self.cache.ladders[n_rungs]

    def tempered_sample(self, n_rungs: int, n_samples: int, key: Key) -> Samples:
        """Where tempering is in warning and the plain way is not, the latter's rows are given."""
        ladder = self.ladder(n_rungs)
        tempered = samples.after_tempering(self.model, ladder, self._guesses(), n_samples, key)
        if tempered.warning and not (plain := self.sample(n_samples, key)).warning:
            return replace(plain, warning=ladder.warning)
        return tempered

    def log_z(
        self, method: str = "auto", n_steps: int | None = None, n_chains: int | None = None
    ) -> LogZ:
        if method == "auto":
            method = "exact" if exact.is_cheap(self.model) else "ais"
        request = (method, None, None) if method == "exact" else (method, n_steps, n_chains)
        if request not in self.cache.estimates:
            self.cache.estimates[request] = self._with_remark(self._estimate(*request))
        return self.cache.estimates[request]

    def _estimate(self, method: str, n_steps: int | None, n_chains: int | None) -> LogZ:
        if method == "exact":
            return exact.exact_log_z(self.model)
        if method == "ais":
            return self._anneal(n_steps, n_chains).log_z
        return self._in_one_step(method, n_chains, fold(self.key, _ONE_STEP))

    def _in_one_step(self, method: str, n_draws: int | None, key: Key) -> LogZ:
        """Compare the model with independent visible units directly."""
        chains = starting_chains(self.model, self.seeds, N_KEPT_CHAINS, fold(key, 0))
        bias = base_for(self.model, chains, None).visible_bias
        base = weightless(self.model, bias)
        base_log_z = base.exact_log_z()

        def log_weights(rows: Rows) -> Floats:
            return base_log_z + base.free_energy(rows) - self.model.free_energy(rows)

        def reverse(n_samples: int) -> Weights:
            drawn = self.sample(n_samples, fold(key, 2))
            return drawn.weighed(log_weights(drawn.rows))

        n_draws = n_draws or (IMPORTANCE_DRAWS if method == "importance" else BRIDGE_DRAWS)
        forward = Weights(
            log_weights(draw_independent(self.model, bias, n_draws, fold(key, 1))), n_draws
        )
        if method == "importance":
            return importance_sampling(forward, lambda: reverse(CHECK_DRAWS))
        return bridge_sampling(forward, reverse(n_draws))

    def _with_remark(self, log_z: LogZ) -> LogZ:
        if not self.seeds or not (log_z.reliable or log_z.method == "ais"):
            return log_z
        # An estimate that may be far too high would make any model look guilty.
        proven = log_z.value if log_z.reliable else min(log_z.value, log_z.forward)
        remark = far_from_data(self.model, self.seeds, proven, fold(self.key, _WITNESS))
        return replace(log_z, message=f"{log_z.message} {remark}".strip())
