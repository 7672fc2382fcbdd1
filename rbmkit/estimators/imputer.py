"""An imputer for pipelines."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from rbmkit.backends.threads import Seed
from rbmkit.core.arguments import FLAG, Auto, integer
from rbmkit.core.keys import Key, split
from rbmkit.core.params import Floats
from rbmkit.data.counts import Counts
from rbmkit.data.schema import Typed, Visible
from rbmkit.estimators.base import unchanged_on_error
from rbmkit.estimators.boltzmann import BoltzmannMachine
from rbmkit.estimators.draws import bootstrap_draws, can_bootstrap
from rbmkit.estimators.rbm import RBM
from rbmkit.io.files import FilePath
from rbmkit.models.boltzmann.imputer import MAX_UNITS, METHOD, imputer_tuning
from rbmkit.models.boltzmann.recipe import BoltzmannRecipe
from rbmkit.models.rbm.imputer import imputer_recipe
from rbmkit.models.rbm.recipe import RbmRecipe
from rbmkit.persistence.saving import Saves
from rbmkit.training.job import Job
from rbmkit.training.loop import Recipe

# What n_components="auto" is for an RBM.
RBM_UNITS = 128
# A fit to X stands for the imputer's own if each column has this share of the values that it had.
MIN_REFIT_SHARE = 0.5


class RBMImputer(Saves, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fill in missing cells with a Boltzmann machine: the likeliest label, or a number's mean.

    A frame gives a frame, with its own labels. Cells that were not missing are left as they are.
    `draw` gives several completed tables, for multiple imputation.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The number of hidden units.
    method : str, default="auto"
        ``"auto"`` trains a `BoltzmannMachine` for just this task. But it trains an `RBM` on a table
        of bits, by the pseudolikelihood; beside a Gaussian column, by SML; and on over 2,500
        units, by ``"masked"``. Any other method is that of an `RBM`.
    n_iter, max_time, learning_rate, weight_decay, binarize
        As in `RBM`.
    visible : str, list or dict, default="auto"
        The columns' types, as in `RBM`.
    early_stopping : bool or "auto", default="auto"
        As in `RBM`, but with ``method="auto"``, ``"auto"`` holds out rows only for an `RBM` that is
        not on bits. That follows its own loss on them.
    rounded : bool, default=True
        Whether the expectation of an ordinal column is rounded to that column's precision.
    checkpoint, n_threads, random_state, verbose
        As in `RBM`.

    Attributes
    ----------
    rbm_ : BoltzmannMachine or RBM
        The fitted model. Its ``impute_proba`` gives probabilities.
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
        n_components: int | Auto = "auto",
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
        return self._fit(X, None)

    def _fit(self, X: Any, weights: Floats | None) -> Self:
        settings = self.get_params(deep=False)
        FLAG.check("rounded", settings.pop("rounded"))
        if self._chooses_method:
            settings["method"] = "sml"
        if self._chooses_units:
            settings["n_components"] = RBM_UNITS
        # It checks the arguments and reads the table, even where another model is then trained.
        rbm = RBM(**settings)
        with unchanged_on_error(self):
            self.rbm_: RBM | BoltzmannMachine = rbm
            outcome = rbm._train(rbm._prepare(X, weights, allows_empty=True), owner=self)
        outcome.report()
        return self

    def transform(self, X: Any) -> Any:
        """A copy of X with its missing values filled in."""
        check_is_fitted(self)
        return self.rbm_.impute(X, rounded=self.rounded)

    def draw(self, X: Any, n_draws: int = 5, *, random_state: Seed = None) -> Any:
        """``n_draws`` completed copies of X, which differ by the uncertainty of the fit too.

        Analyse each, and pool the results by Rubin's rules. X should be the table of `fit`, or many
        rows like it. The result is a list, or for an array one array with the copies along its
        first axis. ``random_state`` defaults to the imputer's own seed.
        """
        check_is_fitted(self)
        integer(1).check("n_draws", n_draws)
        machine = self.rbm_
        key = machine._key_for(random_state)
        if can_bootstrap(machine):
            copies = bootstrap_draws(machine, X, int(n_draws), key)
        else:
            self._require_as_many_values(X)
            copies = [self._draw_by_refit(X, own) for own in split(key, int(n_draws))]
        return np.stack(copies) if isinstance(copies[0], np.ndarray) else copies

    def _require_as_many_values(self, X: Any) -> None:
        dataset = self.rbm_._encode(X, unknown_as_missing=True)
        fitted = self.rbm_._state.counts
        assert fitted
        is_short = Counts.of(dataset, None).observed < MIN_REFIT_SHARE * fitted.observed
        if is_short.any():
            title = self.rbm_._schema().title(int(is_short[dataset.layer.starts].argmax()))
            raise ValueError(
                f"This model is fitted anew to X for each draw. {title} has far fewer values in X "
                "than it had in fit. Append the rows of fit to X."
            )

    def _draw_by_refit(self, X: Any, key: Key) -> Any:
        """For a model that cannot take couplings: a whole new fit, to a Bayesian bootstrap."""
        schema = self.rbm_._schema()
        weights = np.random.default_rng(key).exponential(size=np.shape(X)[0])
        twin = clone(self).set_params(random_state=key % 2**32, checkpoint=None)
        return twin._fit(Typed(X, schema), weights).rbm_.impute(X, n_draws=1)[0]

    @property
    def _chooses_units(self) -> bool:
        return isinstance(self.n_components, str) and self.n_components == "auto"

    @property
    def _chooses_method(self) -> bool:
        return isinstance(self.method, str) and self.method == "auto"

    def _own_arguments(self) -> dict[str, Any]:
        return {"method": self.method, "n_components": self.n_components}

    def _recipe(self, job: Job, continues: bool) -> Recipe:
        assert isinstance(self.rbm_, RBM)
        if not self._chooses_method:
            return self.rbm_._recipe(job, continues)
        layer = job.data.batches.layer
        if layer.is_binary or layer.has_continuous or layer.n_units > MAX_UNITS:
            return imputer_recipe(job, self.rbm_._options(job))
        shared = self.get_params().keys() & BoltzmannMachine().get_params().keys()
        machine = BoltzmannMachine(**{name: getattr(self, name) for name in shared})
        machine.method = METHOD
        if hasattr(self.rbm_, "feature_names_in_"):
            machine.feature_names_in_ = self.rbm_.feature_names_in_
        self.rbm_ = machine
        n_hidden = machine._chosen("n_components")
        return BoltzmannRecipe(job, METHOD, n_hidden, tuning=imputer_tuning)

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
        is_general = tree["rbm"]["estimator"] == BoltzmannMachine._SAVED_AS
        self.rbm_ = (BoltzmannMachine if is_general else RBM)._of_tree(tree["rbm"])
        self.n_iter_ = self.rbm_.n_iter_
        self.n_features_in_ = self.rbm_.n_features_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
