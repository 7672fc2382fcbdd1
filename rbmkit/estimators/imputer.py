"""An imputer for pipelines."""

from collections.abc import Mapping
from typing import Any, Self

from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from rbmkit.estimators.rbm import RBM, Auto
from rbmkit.estimators.resources import Seed
from rbmkit.estimators.saving import Saves
from rbmkit.estimators.schema import Visible


class RBMImputer(Saves, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fill in missing cells with their likeliest values under an `RBM`, or a Gaussian one's mean.

    A frame gives a frame, with its own labels. Cells that were not missing are left as they are.

    Parameters
    ----------
    n_components, method, n_iter, max_time, learning_rate, weight_decay, binarize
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
        n_components: int = 256,
        *,
        visible: Visible = "auto",
        method: str = "sml",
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
        self.rbm_ = RBM(**self.get_params()).fit(X)
        self.n_iter_ = self.rbm_.n_iter_
        validate_data(self, X, skip_check_array=True)
        return self

    def transform(self, X: Any) -> Any:
        """A copy of X with its holes filled in."""
        check_is_fitted(self)
        return self.rbm_.impute(X)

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
