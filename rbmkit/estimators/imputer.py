"""An imputer for pipelines."""

from collections.abc import Mapping
from typing import Any, Self

from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from rbmkit.backends.threads import Seed
from rbmkit.core.arguments import FLAG, Auto
from rbmkit.data.schema import Visible
from rbmkit.estimators.base import unchanged_on_error
from rbmkit.estimators.rbm import RBM
from rbmkit.io.files import FilePath
from rbmkit.models.rbm.imputer import imputer_recipe
from rbmkit.models.rbm.recipe import RbmRecipe
from rbmkit.persistence.saving import Saves
from rbmkit.training.job import Job
from rbmkit.training.loop import Recipe


class RBMImputer(Saves, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fill in missing cells with an `RBM`: the likeliest label, or a number's expectation.

    A frame gives a frame, with its own labels. Cells that were not missing are left as they are.

    Parameters
    ----------
    n_components : int, default=128
        The number of hidden units.
    method : str, default="auto"
        As in `RBM`. ``"auto"`` trains for just this task: it is ``"masked"``; or for a table of
        bits the pseudolikelihood; or, if ``visible`` asks for a Gaussian column, SML.
    n_iter, max_time, learning_rate, weight_decay, binarize
        As in `RBM`.
    visible : str, list or dict, default="auto"
        The columns' types, as in `RBM`.
    early_stopping : bool or "auto", default="auto"
        As in `RBM`, but ``"masked"`` follows the log loss of cells that it hides in the held-out
        rows. Where ``method="auto"`` chooses the pseudolikelihood, True follows that, and
        ``"auto"`` means False.
    rounded : bool, default=True
        Whether the expectation of an ordinal column is rounded to that column's precision.
    checkpoint, n_threads, random_state, verbose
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

    __module__ = "rbmkit"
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
        early_stopping: bool | Auto = "auto",
        checkpoint: FilePath | None = None,
        rounded: bool = True,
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
        self.early_stopping = early_stopping
        self.checkpoint = checkpoint
        self.rounded = rounded

    def fit(self, X: Any, y: object = None) -> Self:
        """Train on X, which may have missing values. Ctrl-C keeps the model trained so far."""
        settings = self.get_params(deep=False)
        FLAG.check("rounded", settings.pop("rounded"))
        rbm = RBM(**settings | ({"method": "sml"} if self._chooses_method else {}))
        with unchanged_on_error(self):
            self.rbm_ = rbm
            outcome = rbm._train(rbm._prepare(X, None, allows_empty=True), owner=self)
        outcome.report()
        return self

    def transform(self, X: Any) -> Any:
        """A copy of X with its missing values filled in."""
        check_is_fitted(self)
        return self.rbm_.impute(X, rounded=self.rounded)

    @property
    def _chooses_method(self) -> bool:
        return isinstance(self.method, str) and self.method == "auto"

    def _own_arguments(self) -> dict[str, Any]:
        return {"method": self.method}

    def _recipe(self, job: Job, continues: bool) -> RbmRecipe:
        if self._chooses_method:
            return imputer_recipe(job, self.rbm_._options(job))
        return self.rbm_._recipe(job, continues)

    def _adopt(self, recipe: Recipe) -> None:
        self.rbm_._adopt(recipe)
        self.rbm_.checkpoint = None
        self.n_iter_ = self.rbm_.n_iter_
        self.n_features_in_ = self.rbm_.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(self.rbm_, "feature_names_in_"):
            self.feature_names_in_ = self.rbm_.feature_names_in_
        if self._chooses_method and isinstance(recipe, RbmRecipe):
            # The model takes the imputer's choices, so that a clone of it trains as it did.
            self.rbm_.set_params(**recipe.choices)

    def _contents(self) -> dict[str, Any]:
        return {"rbm": self.rbm_._tree()}

    def _restore(self, tree: Mapping[str, Any]) -> None:
        self.rbm_ = RBM._of_tree(tree["rbm"])
        self.n_iter_ = self.rbm_.n_iter_
        self.n_features_in_ = self.rbm_.n_features_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
