"""Check an estimator's parameters, and resolve the "auto" ones into a plan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np

from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.interface import Objective
from rbmkit.objectives.nce import NoiseContrastiveEstimation
from rbmkit.objectives.pseudolikelihood import Pseudolikelihood
from rbmkit.objectives.sml import StochasticMaximumLikelihood
from rbmkit.optim import Adam, Sgd
from rbmkit.training import Plan


@dataclass(frozen=True)
class Rule:
    """What an argument must be, as a test and in words."""

    accepts: Callable[[Any], bool]
    words: str

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(lambda x: self.accepts(x) or other.accepts(x), f"{self.words} or {other.words}")

    def check(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise ValueError(f"The {name!r} parameter must be {self.words}. Got {value!r} instead.")


def one_of(*choices: str) -> Rule:
    return Rule(lambda x: isinstance(x, str) and x in choices, " or ".join(map(repr, choices)))


def integer(least: int) -> Rule:
    return Rule(
        lambda x: isinstance(x, Integral) and not isinstance(x, bool) and int(x) >= least,
        f"an integer of at least {least}",
    )


NUMBER = Rule(lambda x: isinstance(x, Real) and not isinstance(x, bool) and isfinite(x), "a number")
POSITIVE = Rule(lambda x: NUMBER.accepts(x) and x > 0, "a positive number")
NOT_NEGATIVE = Rule(lambda x: NUMBER.accepts(x) and x >= 0, "a number of at least 0")
FLAG = Rule(lambda x: isinstance(x, bool | np.bool_), "True or False")
NONE = Rule(lambda x: x is None, "None")
AUTO = one_of("auto")
GENERATOR = Rule(
    lambda x: isinstance(x, np.random.RandomState | np.random.Generator), "a NumPy generator"
)
SEED = integer(0) | GENERATOR | NONE

RULES = {
    "n_components": integer(1),
    "method": one_of("sml", "pcd", "cd", "pseudolikelihood", "nce"),
    "n_iter": AUTO | integer(0),
    "max_time": POSITIVE | NONE,
    "batch_size": AUTO | integer(1),
    "learning_rate": AUTO | POSITIVE,
    "optimizer": one_of("adam", "sgd"),
    "weight_decay": AUTO | NOT_NEGATIVE,
    "gibbs_steps": AUTO | integer(1),
    "n_chains": AUTO | integer(1),
    "noise": one_of("adaptive", "independent"),
    "noise_ratio": POSITIVE,
    "binarize": AUTO | NUMBER,
    "score_tol": POSITIVE,
    "warm_start": FLAG,
    "n_threads": integer(1) | NONE | Rule(lambda x: NUMBER.accepts(x) and x == -1, "-1"),
    "random_state": SEED,
    "verbose": FLAG | integer(0),
}

LEAST_CHAINS = 16


def check_effort(method: str, methods: tuple[str, ...], n_steps: Any, n_chains: Any) -> None:
    """Check the arguments of an estimate of log Z."""
    one_of(*methods).check("method", method)
    (integer(1) | NONE).check("n_steps", n_steps)
    (integer(LEAST_CHAINS) | NONE).check("n_chains", n_chains)
    if n_steps is not None and method in ("exact", "importance", "bridge"):
        raise ValueError(f"method={method!r} takes no n_steps. Leave it out, or use method='ais'.")


AUTO_BATCH_SIZE = 100
AUTO_UPDATES = 5000
MAX_AUTO_EPOCHS = 500
AUTO_GIBBS_STEPS = {"sml": 3, "nce": 3, "cd": 10, "pseudolikelihood": 0}
AUTO_RATE = {"adam": 0.01, "sgd": 0.05}


@dataclass(frozen=True)
class Settings:
    """The parameters that may be "auto", resolved. Each is shown as a fitted attribute."""

    batch_size: int
    learning_rate: float
    weight_decay: float
    gibbs_steps: int
    n_chains: int


def resolve(
    given: Mapping[str, Any], shape: tuple[int, int], n_rows_seen: float, open_ended: bool
) -> tuple[Settings, Plan]:
    """Settle a run on data of this shape. An open-ended run is one pass over part of a stream."""

    def setting(name: str, auto: Any) -> Any:
        return auto if isinstance(given[name], str) else given[name]

    n_rows, n_visible = shape
    method = "sml" if given["method"] == "pcd" else given["method"]
    nominal_size = int(setting("batch_size", AUTO_BATCH_SIZE))
    # A stream's first piece may be short, and must not set the size of later batches.
    batch_size = nominal_size if open_ended else min(nominal_size, n_rows)
    n_hidden = given["n_components"]
    settings = Settings(
        batch_size=batch_size,
        learning_rate=float(
            setting("learning_rate", _rate(given["optimizer"], n_visible, n_hidden))
        ),
        weight_decay=float(
            setting("weight_decay", _decay(method, n_rows_seen, n_visible, n_hidden))
        ),
        gibbs_steps=int(setting("gibbs_steps", AUTO_GIBBS_STEPS[method])),
        n_chains=int(setting("n_chains", nominal_size)),
    )
    objective = _objective(method, settings, given)
    rule = Adam if given["optimizer"] == "adam" else Sgd
    optimizer = rule(settings.learning_rate, settings.weight_decay)
    if open_ended:
        return settings, Plan(objective, optimizer, batch_size, n_epochs=1, open_ended=True)
    auto_epochs = min(-(-AUTO_UPDATES // -(-n_rows // batch_size)), MAX_AUTO_EPOCHS)
    n_epochs = setting("n_iter", auto_epochs if given["max_time"] is None else None)
    return settings, Plan(objective, optimizer, batch_size, n_epochs, given["max_time"])


def _rate(optimizer: str, n_visible: int, n_hidden: int) -> float:
    return AUTO_RATE[optimizer]


def _decay(method: str, n_rows: float, n_visible: int, n_hidden: int) -> float:
    return 1 / n_rows


def _objective(method: str, settings: Settings, given: Mapping[str, Any]) -> Objective:
    if method == "cd":
        return ContrastiveDivergence(settings.gibbs_steps)
    if method == "pseudolikelihood":
        return Pseudolikelihood()
    if method == "nce":
        n_noise = max(round(given["noise_ratio"] * settings.batch_size), 1)
        adaptive = given["noise"] == "adaptive"
        return NoiseContrastiveEstimation(adaptive, settings.gibbs_steps, n_noise)
    return StochasticMaximumLikelihood(settings.gibbs_steps, settings.n_chains)
