"""Computes and caches log Z, the mixing diagnostics and the samplers of a fixed model.

`Inference` chooses a method for each request and calls the module that implements it. Each
computation has its own fixed random key, so a result does not depend on what was asked before it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import hypot
from typing import Any, ClassVar

from rbmkit.backends.protocols import Density
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.messages import NO_BAR, ProgressBar
from rbmkit.core.params import Floats
from rbmkit.inference import samples, sampling
from rbmkit.inference.conditionals import LOOSE_TOLERANCE, Posterior
from rbmkit.inference.log_z import exact
from rbmkit.inference.log_z.ais import AisConfig, AisResult, run_ais
from rbmkit.inference.log_z.bridge import bridge_sampling
from rbmkit.inference.log_z.estimate import LogZ, Weights
from rbmkit.inference.log_z.importance import importance_sampling
from rbmkit.inference.log_z.modes import far_from_data
from rbmkit.inference.log_z.paths import base_for
from rbmkit.inference.mixing import Mixing, diagnose_mixing
from rbmkit.inference.samples import Samples
from rbmkit.inference.sampling import N_KEPT_CHAINS, ChainSeeds, FairSamples
from rbmkit.inference.tempering import Ladder
from rbmkit.units import Layer

METHODS = ("auto", "exact", "ais", "importance", "bridge")
IMPORTANCE_DRAWS = 100_000
CHECK_DRAWS = 256
BRIDGE_DRAWS = 4096
MAX_KEPT_BYTES = 2**20
TRAJECTORY_NATS = 0.3
TRAJECTORY_ERRORS = 4.0
# The shares of a draw's progress after the test of mixing, and after any annealing.
MIXING_SHARE = 0.2
ANNEALED_SHARE = 0.6

# Indices that derive a separate random key for each computation.
ANNEALING, MIXING, FAR_MASS, ONE_STEP, LADDER, UNTEMPERED, POSTERIOR = range(7)


@dataclass
class InferenceCache:
    """The results that are worth keeping between calls. It holds no copy of the parameters.

    ``ladders`` is keyed by the number of temperatures, and ``estimates`` by the arguments of
    `Inference.log_z`. ``last_draw`` has a size and a key, and their samples if those are few: the
    checks and plots of a report all ask for the same.
    """

    annealed: AisResult | None = None
    mixing: tuple[Mixing, Rows] | None = None
    last_draw: tuple[tuple[int, Key], Samples] | None = None
    ladders: dict[int, Ladder] = field(default_factory=dict)
    estimates: dict[tuple[str, int | None, int | None], LogZ] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Inference:
    """The entry point to inference on one model.

    ``seeds`` is None for a model that has seen no data. ``tolerance`` is the standard error of log
    Z to aim for. ``cache`` must come from the same model, seeds, tolerance and key. ``place``
    returns a copy of the model on the device that runs long chains, and is called only when they
    are needed. ``cure`` is advice on training, for the end of a message. ``bar``
    follows a draw of samples. ``n_chains`` replaces the usual number of annealing. If ``model``
    runs all its chains on a GPU, ``host`` is the same on the processor, so that an exact log Z
    needs none.
    """

    model: Density
    seeds: ChainSeeds | None
    tolerance: float
    key: Key
    cache: InferenceCache = field(default_factory=InferenceCache)
    place: Callable[[], Density] | None = None
    cure: str = ""
    bar: ProgressBar = NO_BAR
    n_chains: int | None = None
    host: Density | None = None

    # Whether even a complete row has hidden layers that its posterior must sum over.
    has_hidden_sums: ClassVar[bool] = False

    @property
    def observed_layer(self) -> Layer:
        """The layer that begins with the units of the user's columns."""
        return self.model.visible

    def observable(self, rows: Rows, key: Key) -> Floats:
        """From visible states of the model to values of the units of the user's columns."""
        return self.model.visible.unpack(rows)

    @cached_property
    def _placed(self) -> Density:
        """The model on the device that runs long chains."""
        return self.place() if self.place else self.model

    @cached_property
    def fair_samples(self) -> FairSamples | None:
        return self.seeds.samples_for(self.model.params) if self.seeds else None

    def mixing(self) -> Mixing:
        """Diagnose whether plain Gibbs chains mix."""
        return self._mixing_and_chains()[0]

    def _mixing_and_chains(self) -> tuple[Mixing, Rows]:
        if self.cache.mixing is None:
            key = fold(self.key, MIXING)
            self.cache.mixing = diagnose_mixing(
                self._placed, self.seeds, key, self.bar.part(MIXING_SHARE)
            )
        return self.cache.mixing

    def posterior(self, tolerance: float = LOOSE_TOLERANCE) -> Any:
        """The conditional distribution of missing values, to this standard error for each row."""
        key = fold(self.key, POSTERIOR)
        if self.seeds:
            return self._posterior(self.seeds.base_rates, key, tolerance)
        starts = self.model.varied_starts(N_KEPT_CHAINS, key)
        chains = self.model.gibbs(starts, sampling.BURN_IN_SWEEPS[0], key)
        rates = self.model.visible.means(base_for(self.model, chains, None).visible_bias)
        return self._posterior(rates, key, tolerance)

    def _posterior(self, rates: Floats, key: Key, tolerance: float) -> Posterior:
        return Posterior(self.model, rates, key, tolerance)

    def _anneal(self, n_steps: int | None, n_chains: int | None) -> AisResult:
        """Run AIS. Only the default run is cached, since sampling reuses its particles."""
        is_default = n_steps is None and n_chains is None
        if is_default and self.cache.annealed:
            return self.cache.annealed
        config = AisConfig(self.tolerance, n_steps, n_chains or self.n_chains)
        show = self.bar.part(ANNEALED_SHARE)
        annealed = run_ais(self._placed, self.seeds, config, fold(self.key, ANNEALING), show)
        if is_default:
            self.cache.annealed = annealed
        return annealed

    def sample(self, n_samples: int, key: Key) -> Samples:
        """Draw from the trajectory's samples; else by Gibbs chains, if they mix; else by AIS."""
        if (last := self.cache.last_draw) and last[0] == (n_samples, key):
            return last[1]
        drawn = self._draw(n_samples, key)
        if drawn.rows.nbytes <= MAX_KEPT_BYTES:
            self.cache.last_draw = (n_samples, key), drawn
        return drawn

    def _draw(self, n_samples: int, key: Key) -> Samples:
        if fair := self.fair_samples:
            return samples.from_trajectory(self._placed, fair, n_samples, key, self.bar)
        if self.mixing().mixed:
            mixing, chains = self._mixing_and_chains()
            return samples.after_burn_in(self._placed, mixing, chains, n_samples, key, self.bar)
        annealed = self._anneal(None, None)
        return samples.after_annealing(self._placed, annealed, n_samples, key, self.bar)

    def log_z(
        self, method: str = "auto", n_steps: int | None = None, n_chains: int | None = None
    ) -> LogZ:
        """Estimate log Z by one of `METHODS`. "auto" is exact if that is cheap, and else AIS."""
        if method == "auto":
            method = "exact" if exact.is_cheap(self.model) else "ais"
        request = (method, None, None) if method == "exact" else (method, n_steps, n_chains)
        if request not in self.cache.estimates:
            log_z = self._with_far_mass_message(self._beside_trajectory(self._estimate(*request)))
            if log_z.message and (log_z.reliable or method == "ais"):
                log_z = replace(log_z, message=f"{log_z.message} {self.cure}".strip())
            self.cache.estimates[request] = log_z
        return self.cache.estimates[request]

    def _estimate(self, method: str, n_steps: int | None, n_chains: int | None) -> LogZ:
        if method == "exact":
            return exact.exact_log_z(self.model)
        if method == "ais":
            return self._anneal(n_steps, n_chains).log_z
        return self._in_one_step(method, n_chains, fold(self.key, ONE_STEP))

    def _in_one_step(self, method: str, n_draws: int | None, key: Key) -> LogZ:
        """Importance or bridge sampling from independent visible units, with no annealing."""
        chains = sampling.starting_chains(self.model, self.seeds, N_KEPT_CHAINS, fold(key, 0))
        bias = base_for(self.model, chains, None).visible_bias
        base = self.model.independent(bias)
        base_log_z = base.exact_log_z()

        def log_weights(rows: Rows) -> Floats:
            return base_log_z + base.free_energy(rows) - self.model.free_energy(rows)

        def reverse(n_samples: int) -> Weights:
            drawn = self.sample(n_samples, fold(key, 2))
            return drawn.weighted(log_weights(drawn.rows))

        n_draws = n_draws or (IMPORTANCE_DRAWS if method == "importance" else BRIDGE_DRAWS)
        draws = sampling.draw_independent(self.model, bias, n_draws, fold(key, 1))
        forward = Weights(log_weights(draws), n_draws)
        if method == "importance":
            return importance_sampling(forward, lambda: reverse(CHECK_DRAWS))
        return bridge_sampling(forward, reverse(n_draws))

    def _beside_trajectory(self, log_z: LogZ) -> LogZ:
        """Doubt an estimate that is clearly below the one that training has carried along."""
        if log_z.method == "exact" or not log_z.reliable or not (fair := self.fair_samples):
            return log_z
        margin = TRAJECTORY_NATS + TRAJECTORY_ERRORS * hypot(log_z.stderr, fair.stderr)
        if (gap := fair.log_z - log_z.value) < margin:
            return log_z
        message = f"log Z is not reliable: it is {gap:.2g} below that of the training trajectory."
        return replace(log_z, reliable=False, message=message)

    def _with_far_mass_message(self, log_z: LogZ) -> LogZ:
        """Add to the message if the model puts most of its mass far from the data."""
        if not self.seeds or not (log_z.reliable or log_z.method == "ais"):
            return log_z
        # An unreliable estimate may be far too high, and would raise a false alarm. The forward
        # estimate is a stochastic lower bound.
        safe_value = log_z.value if log_z.reliable else min(log_z.value, log_z.forward)
        model = self.host if self.host and log_z.method == "exact" else self.model
        message = far_from_data(model, self.seeds, safe_value, fold(self.key, FAR_MASS))
        return replace(log_z, message=f"{log_z.message} {message}".strip())
