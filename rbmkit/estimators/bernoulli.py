"""scikit-learn's ``BernoulliRBM``, trained on our kernels and given a log-likelihood."""

from collections.abc import Iterable, Mapping
from time import perf_counter
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, gen_even_slices
from sklearn.utils.validation import validate_data

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.native import pack_if_binary
from rbmkit.backends.protocols import WeightedRows
from rbmkit.backends.threads import kernels_for
from rbmkit.core.bits import Rows
from rbmkit.core.messages import warn
from rbmkit.core.params import Floats, Params
from rbmkit.estimators.rbm import RBM
from rbmkit.io.archive import array_of, require
from rbmkit.models.rbm.native import native_model
from rbmkit.persistence.saving import Saves

INITIAL_STD = 0.01
# The methods of scikit-learn's class that define the model.
MODEL_METHODS = "_mean_hiddens", "_sample_hiddens", "_sample_visibles", "_free_energy"
# The features saturate if, in some rows, this share of them is this close to 0 or 1.
CHECKED_ROWS = 32
SATURATED_SHARE = 0.75
SATURATION = 1e-4


def _as_rows(values: Any, kernels: Kernels) -> Rows:
    packed = pack_if_binary(values, kernels)
    return np.ascontiguousarray(values, np.float32) if packed is None else packed


class BernoulliRBM(Saves, neural_network.BernoulliRBM):  # type: ignore[misc]
    """A drop-in for `sklearn.neural_network.BernoulliRBM`, with its parameters and attributes.

    It makes the same updates from the same random numbers, only faster, and adds `score`. As in
    scikit-learn, ``score_samples`` is a noisy pseudo-likelihood. `RBM` trains far better models.

    Examples
    --------
    >>> from rbmkit import BernoulliRBM
    >>> from rbmkit.datasets import load_binarized_digits
    >>> digits = load_binarized_digits()
    >>> -23 < BernoulliRBM(16, random_state=0).fit(digits.train).score(digits.test) < -18
    True
    """

    __module__ = "rbmkit"
    _SAVED_AS = "BernoulliRBM"
    h_samples_: Floats
    components_: Floats

    def fit(self, X: Any, y: object = None) -> Self:
        """Make ``n_iter`` passes over X, in its own order."""
        X = self._checked(X, reset=True)
        rng = check_random_state(self.random_state)
        for name in "components_", "intercept_hidden_", "intercept_visible_", "h_samples_":
            self.__dict__.pop(name, None)
        self._start(X, rng)
        n_batches = -(-X.shape[0] // self.batch_size)
        batches = list(
            gen_even_slices(n_batches * self.batch_size, n_batches, n_samples=X.shape[0])
        )
        for epoch in range(1, self.n_iter + 1):
            start = perf_counter()
            self._train((X[rows] for rows in batches), rng)
            if self.verbose:
                print(
                    f"[{type(self).__name__}] Iteration {epoch}, pseudo-likelihood = "
                    f"{self.score_samples(X).mean():.2f}, time = {perf_counter() - start:.2f}s"
                )
        self._warn_if_saturated(X)
        return self

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Make one update, with all of X as the batch. Attributes that are already set are kept."""
        is_first = not (hasattr(self, "components_") and hasattr(self, "n_features_in_"))
        X = self._checked(X, reset=is_first)
        if not hasattr(self, "random_state_"):
            self.random_state_ = check_random_state(self.random_state)
        self._start(X, self.random_state_)
        self._train([X], self.random_state_)
        self._warn_if_saturated(X)
        return self

    def score(self, X: Any, y: object = None) -> float:
        """The mean log-likelihood, in nats. `RBM.from_sklearn` gives its error bar, and more."""
        if overridden := [name for name in MODEL_METHODS if self._overrides(name)]:
            warn(
                f"{type(self).__name__} overrides {overridden[0]}, but score is the log-likelihood "
                "of a plain Bernoulli RBM with its weights. If the model differs, override score."
            )
        return RBM.from_sklearn(self).score(X)

    def _contents(self) -> dict[str, Any]:
        rng = getattr(self, "random_state_", None)
        state = rng.get_state(legacy=False) if rng else {}
        return {
            "components": self.components_,
            "visible_bias": self.intercept_visible_,
            "hidden_bias": self.intercept_hidden_,
            "hidden_samples": self.h_samples_,
            "generator": rng and state["bit_generator"] == "MT19937" and state,
        }

    def _restore(self, tree: Mapping[str, Any]) -> None:
        def floats(name: str, *shape: int | None) -> Floats:
            require(tree[name].dtype.kind == "f", "array type")
            return array_of(tree[name], tree[name].dtype, *shape)

        self.components_ = np.asfortranarray(floats("components", None, None))
        self._n_features_out, self.n_features_in_ = self.components_.shape
        self.intercept_visible_ = floats("visible_bias", self.n_features_in_)
        self.intercept_hidden_ = floats("hidden_bias", self._n_features_out)
        self.h_samples_ = floats("hidden_samples", None, self._n_features_out)
        if state := tree["generator"]:
            require(
                0 <= state["state"]["pos"] <= len(array_of(state["state"]["key"], np.uint32, 624)),
                "generator",
            )
            self.random_state_ = np.random.RandomState()
            self.random_state_.set_state(state)

    def _checked(self, X: Any, reset: bool) -> Any:
        self._validate_params()
        return validate_data(
            self, X, accept_sparse="csr", dtype=(np.float64, np.float32), reset=reset
        )

    def _start(self, X: Any, rng: np.random.RandomState) -> None:
        """Set the attributes that are not set yet, and check the others."""
        n_hidden = self.n_components
        n_visible = X.shape[1]
        if not hasattr(self, "components_"):
            weights = rng.normal(0, INITIAL_STD, (n_hidden, n_visible))
            self.components_ = np.asarray(weights, X.dtype, order="F")
        self._n_features_out = n_hidden = len(self.components_)
        n_chains = len(self.h_samples_) if hasattr(self, "h_samples_") else self.batch_size
        shapes = {
            "components_": (n_hidden, n_visible),
            "intercept_hidden_": (n_hidden,),
            "intercept_visible_": (n_visible,),
            "h_samples_": (n_chains, n_hidden),
        }
        for name, shape in shapes.items():
            value = (
                np.asarray(getattr(self, name)) if hasattr(self, name) else np.zeros(shape, X.dtype)
            )
            if value.shape != shape:
                raise ValueError(f"{name} has shape {value.shape}. Give it the shape {shape}.")
            setattr(self, name, value if value.dtype.kind == "f" else value.astype(X.dtype))

    def _overrides(self, name: str) -> bool:
        method = getattr(getattr(self, name), "__func__", None)
        return method is not getattr(neural_network.BernoulliRBM, name)

    def _warn_if_saturated(self, X: Any) -> None:
        means = self._mean_hiddens(X[:: X.shape[0] // CHECKED_ROWS + 1])
        if np.mean(np.minimum(means, 1 - means) < SATURATION) > SATURATED_SHARE:
            warn(
                "The features saturate: most are 0 or 1, so they say little about a row. "
                "Scale X to the range from 0 to 1, lower learning_rate, or use rbmkit.RBM.",
                ConvergenceWarning,
            )

    def _train(self, batches: Iterable[Any], rng: np.random.RandomState) -> None:
        """Persistent contrastive divergence, with one sweep for each update."""
        if any(map(self._overrides, ["_fit", *MODEL_METHODS])):
            # The kernels cannot call a subclass's methods, so scikit-learn's update does.
            for batch in batches:
                self._fit(batch, rng)
            return
        params = Params(self.components_.T, self.intercept_visible_, self.intercept_hidden_)
        model = native_model(params, kernels_for(None))
        hidden: Any = self.h_samples_
        for batch in batches:
            batch = np.asarray(batch.toarray() if sparse.issparse(batch) else batch, np.float32)
            probabilities = model.visible_means(_as_rows(hidden, model.kernels))
            rows = np.concatenate([batch, rng.random_sample(probabilities.shape) < probabilities])
            rows = _as_rows(rows, model.kernels)
            means = model.hidden_means(rows)
            signs = np.repeat([1, -1], [len(batch), len(hidden)])
            model.sgd_step(WeightedRows(rows, means, signs), self.learning_rate / len(batch), 0)
            hidden = rng.random_sample(hidden.shape) < means[len(batch) :]
        self.h_samples_ = hidden.astype(self.h_samples_.dtype)
        for shown, trained in zip(params.arrays, model.params.arrays, strict=True):
            shown[...] = trained
