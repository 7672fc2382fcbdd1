"""What each argument of the public interface must be, and the error if it is not."""

import os
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass
from math import isfinite
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from rbmkit.units import HIDDEN_KINDS, VISIBLE_KINDS

Auto = Literal["auto"]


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


def integer(minimum: int) -> Rule:
    return Rule(
        lambda x: isinstance(x, Integral) and not isinstance(x, bool) and int(x) >= minimum,
        f"an integer of at least {minimum}",
    )


def having(*methods: str) -> Rule:
    return Rule(
        lambda x: not isinstance(x, type) and all(callable(getattr(x, m, None)) for m in methods),
        f"an instance with the methods {' and '.join(methods)}",
    )


def _is_list(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str)


NUMBER = Rule(lambda x: isinstance(x, Real) and not isinstance(x, bool) and isfinite(x), "a number")
POSITIVE = Rule(lambda x: NUMBER.accepts(x) and x > 0, "a positive number")
NOT_NEGATIVE = Rule(lambda x: NUMBER.accepts(x) and x >= 0, "a number of at least 0")
SHARE = Rule(lambda x: NOT_NEGATIVE.accepts(x) and x <= 1, "a number from 0 to 1")
FLAG = Rule(lambda x: isinstance(x, bool | np.bool_), "True or False")
NONE = Rule(lambda x: x is None, "None")
AUTO = one_of("auto")
GENERATOR = Rule(
    lambda x: isinstance(x, np.random.RandomState | np.random.Generator), "a NumPy generator"
)
INDEX_SETS = Rule(lambda x: _is_list(x) and all(map(_is_list, x)), "a list of lists of columns")
KIND = one_of("auto", "ordinal", *VISIBLE_KINDS)
KIND_LIST = Rule(
    lambda x: _is_list(x) and all(map(KIND.accepts, x.values() if isinstance(x, Mapping) else x)),
    "a list or a dict of those",
)
LAYER_SIZES = Rule(
    lambda x: (
        _is_list(x)
        and not isinstance(x, Set | Mapping)
        and len(x) > 0
        and all(map(integer(1).accepts, x))
    ),
    "a sequence of positive integers, such as (500, 1000),",
) | integer(1)
SEED = integer(0) | GENERATOR | NONE

METHOD_ALIASES = {"pcd": "sml"}
RULES = {
    "n_components": integer(1),
    "method": one_of(
        "sml", *METHOD_ALIASES, "cd", "pseudolikelihood", "nce", "ratio_matching", "mpf", "masked"
    )
    | having("init", "step"),
    "n_iter": AUTO | integer(0),
    "max_time": POSITIVE | NONE,
    "batch_size": AUTO | integer(1),
    "learning_rate": AUTO | POSITIVE,
    "optimizer": one_of("auto", "adam", "sgd", "natural"),
    "sampler": one_of("auto", "gibbs", "trajectory"),
    "weight_decay": AUTO | NOT_NEGATIVE,
    "l1": AUTO | NOT_NEGATIVE,
    "hidden": one_of(*HIDDEN_KINDS),
    "early_stopping": AUTO | FLAG,
    "gibbs_steps": AUTO | integer(1),
    "n_chains": AUTO | integer(1),
    "n_temperatures": integer(1),
    "blocks": NONE | INDEX_SETS,
    "noise": one_of("adaptive", "independent") | having("sample", "score_samples"),
    "noise_ratio": POSITIVE,
    "generative_weight": SHARE,
    "visible": KIND | KIND_LIST,
    "binarize": AUTO | NUMBER,
    "score_tol": POSITIVE,
    "checkpoint": NONE | Rule(lambda x: isinstance(x, str | os.PathLike) and bool(x), "a path"),
    "device": one_of("cpu", "cuda", "dask"),
    "warm_start": FLAG,
    "n_threads": integer(1) | NONE | Rule(lambda x: NUMBER.accepts(x) and x == -1, "-1"),
    "random_state": SEED,
    "verbose": FLAG | integer(0),
}

MIN_CHAINS = 16


def check_effort(method: str, methods: tuple[str, ...], n_steps: Any, n_chains: Any) -> None:
    """Check the arguments of an estimate of log Z."""
    one_of(*methods).check("method", method)
    (integer(1) | NONE).check("n_steps", n_steps)
    (integer(MIN_CHAINS) | NONE).check("n_chains", n_chains)
    if n_steps is not None and method in ("exact", "importance", "bridge"):
        raise ValueError(f"method={method!r} takes no n_steps. Leave it out, or use method='ais'.")
