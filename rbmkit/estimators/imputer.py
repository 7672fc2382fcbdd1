"""An imputer for pipelines."""

import warnings
from collections.abc import Mapping
from math import ceil
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from rbmkit.backends.threads import Seed
from rbmkit.core.arguments import Auto
from rbmkit.data.schema import Visible
from rbmkit.estimators.rbm import RBM
from rbmkit.persistence.saving import Saves
from rbmkit.training.auto import BATCH_SIZE, MAX_EPOCHS

# Chosen on validation splits.
UPDATES, MAX_RATE, LEAST_DECAY = 10_000, 0.04, 8e-4


class RBMImputer(Saves, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fill in missing cells with their likeliest values under an `RBM`, or a Gaussian one's mean.

    A frame gives a frame, with its own labels. Cells that were not missing are left as they are.

    Parameters
    ----------
    n_components : int, default=128
        The number of hidden units.
    method : str, default="auto"
        As in `RBM`. ``"auto"`` is the pseudolikelihood, which trains for just this task; or if some
        column is Gaussian, which makes that slow, SML.
    n_iter, max_time, learning_rate, weight_decay, binarize
        As in `RBM`.
    visible : str, list or dict, default="auto"
        The columns' types, as in `RBM`.
    n_threads, random_state, verbose
        As in `RBM`.

    Attributes
    ----------
    rbm_ : RBM
        The fitted model. Its `RBM.impute_proba` gives probabilities, and `RBM.impute` draws.
    n_iter_, n_features_in_ : int
    feature_names_in_ : ndarray of str

    Examples
    --------
    >>> from rbmkit import RBMImputer
    >>> X = [["cat", "purrs"], ["dog", "barks"]] * 100
    >>> RBMImputer(8, n_iter=200, random_state=0).fit(X).transform([["dog", None]]).tolist()
    [['dog', 'barks']]
    """

    _SAVED_AS = "RBMImputer"

    def __init__(
        self,
        n_components: int = 128,
        *,
        visible: Visible = "auto",
        method: str = "auto",
        n_iter: int | Auto = "auto",
        max_time: float | None = None,
        learning_rate: float | Auto = "auto",
        weight_decay: float | Auto = "auto",
        binarize: float | Auto = "auto",
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.visible = visible
        self.method = method
        self.n_iter = n_iter
        self.max_time = max_time
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.binarize = binarize
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: object = None) -> Self:
        """Train on X, holes and all."""
        settings = self.get_params()
        if isinstance(self.method, str) and self.method == "auto":
            settings |= self._tuned(X)
        self.rbm_ = RBM(**settings).fit(X)
        self.n_iter_ = self.rbm_.n_iter_
        validate_data(self, X, skip_check_array=True)
        return self

    def transform(self, X: Any) -> Any:
        """A copy of X with its holes filled in."""
        check_is_fitted(self)
        return self.rbm_.impute(X)

    def _tuned(self, X: Any) -> dict[str, Any]:
        """What "auto" means here. Mass far from the data does no harm, so there is less decay."""
        untrained = self.get_params() | {"method": "sml", "n_iter": 0, "random_state": 0}
        with warnings.catch_warnings(action="ignore"):
            usual = RBM(**untrained | {"verbose": 0}).fit(X)
        if "gaussian" in usual.visible_:
            return {"method": "sml"}
        n_rows = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X, object))
        tuned = {
            "n_iter": "auto"
            if self.max_time
            else min(ceil(UPDATES / ceil(n_rows / BATCH_SIZE)), MAX_EPOCHS),
            "learning_rate": min(2 * usual.learning_rate_, MAX_RATE),
            "weight_decay": usual.weight_decay_ / 2 + LEAST_DECAY,
        }
        # Early stopping goes by the likelihood, which may fall while the conditionals improve.
        fixed = {"method": "pseudolikelihood", "early_stopping": False}
        return fixed | {k: v for k, v in tuned.items() if isinstance(getattr(self, k), str)}

    def _contents(self) -> dict[str, Any]:
        return {"rbm": self.rbm_._tree()}

    def _restore(self, tree: Mapping[str, Any]) -> None:
        self.rbm_ = RBM._of_tree(tree["rbm"])
        self.n_iter_, self.n_features_in_ = self.rbm_.n_iter_, self.rbm_.n_features_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
