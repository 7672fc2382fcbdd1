"""Which of two models fits some rows better, and by how much."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import hypot, inf, sqrt
from typing import Any

import numpy as np

from rbmkit.backends.threads import Seed
from rbmkit.core.arguments import check_effort
from rbmkit.core.keys import fold
from rbmkit.core.messages import warn
from rbmkit.data.dataset import Dataset
from rbmkit.data.schema import Schema
from rbmkit.estimators.density import DensityModel
from rbmkit.estimators.rbm import RBM
from rbmkit.estimators.scores import log_masses
from rbmkit.inference.log_z import ratio


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The result of `compare`, in nats.

    Attributes
    ----------
    difference : float
        The mean log-likelihood of ``a`` less that of ``b``: positive if ``a`` is better.
    stderr : float
        Its standard error, from the rows, their own sums and log Z.
    log_z_ratio, log_z_ratio_stderr : float
        log Z of ``b`` less log Z of ``a``, and its standard error.
    method : str
        How the ratio was found.
    reliable : bool
        Whether the ratio passed every check, and sampling settled every row's sums.
    message : str
        If not, what went wrong and what to do.
    """

    __module__ = "rbmkit"

    difference: float
    stderr: float
    log_z_ratio: float
    log_z_ratio_stderr: float
    method: str
    reliable: bool
    message: str


def compare(
    a: DensityModel,
    b: DensityModel,
    X: Any,
    *,
    method: str = "auto",
    n_steps: int | None = None,
    n_chains: int | None = None,
    random_state: Seed = None,
) -> Comparison:
    """Compare two fitted models of the same columns, on the same rows. They may be of any kinds.

    Rows are paired, so the error is far smaller than that of two separate scores. It warns if the
    result is not reliable.

    Parameters
    ----------
    a, b : RBM, BoltzmannMachine, DBM or DBN
    X : array-like of shape (n_samples, n_features)
    method : {"auto", "exact", "importance", "bridge", "ais", "separate"}, default="auto"
        How to get the ratio of the two Z. ``"importance"`` weighs draws from ``a``, ``"bridge"``
        draws from both, and ``"ais"`` anneals from each model to the other. ``"separate"``
        estimates each log Z by itself. ``"auto"`` takes the first of exact, bridge, ais and
        separate that is cheap and meets the models' ``score_tol``. Unless both are RBMs with
        Bernoulli hidden units, there are only exact and separate.
    n_steps : int, optional
        Temperatures of annealing. By default as many as needed.
    n_chains : int, optional
        Draws from each model.
    random_state : int, RandomState or Generator, optional
        By default the models' own seeds, so that every call gives the same result.

    Examples
    --------
    >>> from rbmkit import RBM, compare
    >>> from rbmkit.datasets import load_binarized_digits
    >>> digits = load_binarized_digits()
    >>> large, small = (RBM(n, random_state=0).fit(digits.train) for n in (16, 4))
    >>> result = compare(large, small, digits.test)
    >>> result.difference > 5 * result.stderr
    True
    """
    for name, model in [("a", a), ("b", b)]:
        if not isinstance(model, DensityModel):
            raise TypeError(
                f"{name} is a {type(model).__name__}. Pass a fitted RBM, BoltzmannMachine, DBM or "
                "DBN; from_params makes one from any model's weights."
            )
    check_effort(method, ratio.METHODS, n_steps, n_chains)
    inference_a, inference_b = a._inference(random_state), b._inference(random_state)
    rows_a, rows_b = _encode_alike({"a": a, "b": b}, X)
    are_plain = all(isinstance(m, RBM) and not m._params().hidden_extras for m in (a, b))
    if not are_plain or a._schema().columns != b._schema().columns or rows_a.layer.has_continuous:
        if method in ("importance", "bridge", "ais"):
            raise ValueError(
                f"method={method!r} needs RBMs with Bernoulli hidden units, the same categories "
                "and bins, and no Gaussian column. Use method='auto'."
            )
        method = "exact" if method == "exact" else "separate"
    key = fold(inference_a.key, inference_b.key)
    log_ratio = ratio.log_z_ratio(inference_a, inference_b, method, n_steps, n_chains, key)
    if not log_ratio.reliable:
        warn(log_ratio.message)
    masses_a, masses_b = log_masses(inference_a, rows_a), log_masses(inference_b, rows_b)
    # A row whose values are all missing scores 0 in both.
    gains = np.nan_to_num(masses_a.values - masses_b.values + log_ratio.value)
    gains += a._state.log_beside_units(rows_a) - b._state.log_beside_units(rows_b)
    row_error = float(gains.std(ddof=1)) / sqrt(len(gains)) if len(gains) > 1 else inf
    return Comparison(
        difference=float(gains.mean()),
        stderr=hypot(row_error, log_ratio.stderr, masses_a.stderr, masses_b.stderr),
        log_z_ratio=log_ratio.value,
        log_z_ratio_stderr=log_ratio.stderr,
        method=log_ratio.method,
        reliable=log_ratio.reliable and not (masses_a.warning or masses_b.warning),
        message=log_ratio.message or masses_a.warning or masses_b.warning,
    )


def check_comparable(models: Mapping[str, DensityModel], X: Any) -> None:
    """Raise unless the scores of the named models are probabilities of the same outcomes."""
    first, *others = models.items()
    for other in others:
        _encode_alike(dict([first, other]), X)


def _encode_alike(pair: Mapping[str, DensityModel], X: Any) -> tuple[Dataset, Dataset]:
    (name_a, model_a), (name_b, model_b) = pair.items()
    a = model_a._schema()
    b = model_b._schema()
    both = f"{name_a} and {name_b}"
    if a.n_columns != b.n_columns:
        raise ValueError(
            f"{name_a} has {a.n_columns} visible units and {name_b} has {b.n_columns}. Compare "
            "models that were trained on the same columns."
        )
    rows_a, rows_b = (own._encode(X, unknown_as_missing=True) for own in (model_a, model_b))
    if a.columns or b.columns:
        for number in range(a.n_columns):
            if _outcome(a, rows_a, number) != _outcome(b, rows_b, number):
                raise ValueError(
                    f"{both} read column {a.names[number] if a.names else number!r} differently, "
                    "so their scores cannot be compared. Give both the same types and binarize."
                )
    elif not np.array_equal(rows_a.all_states(), rows_b.all_states(), True):
        raise ValueError(
            f"{both} turn X into different bits, so their likelihoods cannot be compared. Train "
            "both with the same binarize, on data of the same scale."
        )
    return rows_a, rows_b


def _outcome(schema: Schema, rows: Dataset, number: int) -> object:
    """What a column's score is the probability of: its values, a density, or bits made of them."""
    column = schema.column(number)
    is_lossy = column.encoding and (column.encoding.cut is not None or rows.has_probabilities)
    return column.encoding if is_lossy else column.outcome
