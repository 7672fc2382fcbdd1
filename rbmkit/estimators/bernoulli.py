"""scikit-learn's ``BernoulliRBM``, trained on our kernels and given a log-likelihood."""

from collections.abc import Iterable, Mapping
from time import perf_counter
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import neural_network
from sklearn.utils import check_random_state, gen_even_slices
from sklearn.utils.validation import validate_data

from rbmkit.backends.native import native_model, pack_if_binary
from rbmkit.backends.protocols import WeightedRows
from rbmkit.backends.threads import kernels_for
from rbmkit.core import bits
from rbmkit.core.params import Floats, Params
from rbmkit.estimators.rbm import RBM
from rbmkit.io.archive import array_of, require
from rbmkit.persistence.saving import Saves

INITIAL_STD = 0.01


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
        X, rng = self._checked(X, reset=True), check_random_state(self.random_state)
        self._start(X, rng, X.dtype)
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
        return self

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Make one update, with all of X as the batch."""
        is_first = not hasattr(self, "components_")
        X = self._checked(X, reset=is_first)
        if not hasattr(self, "random_state_"):
            self.random_state_ = check_random_state(self.random_state)
        if is_first:
            self._start(X, self.random_state_, X.dtype)
        self._train([X], self.random_state_)
        return self

    def score(self, X: Any, y: object = None) -> float:
        """The mean log-likelihood, in nats. `RBM.from_sklearn` gives its error bar, and more."""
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

    def _start(self, X: Any, rng: np.random.RandomState, dtype: Any) -> None:
        shape = self.n_components, X.shape[1]
        self.components_ = np.asarray(rng.normal(0, INITIAL_STD, shape), dtype, order="F")
        self.intercept_hidden_, self.intercept_visible_ = (np.zeros(n, dtype) for n in shape)
        self.h_samples_ = np.zeros((self.batch_size, self.n_components), dtype)
        self._n_features_out = self.n_components

    def _train(self, batches: Iterable[Any], rng: np.random.RandomState) -> None:
        """Persistent contrastive divergence, with one sweep for each update."""
        params = Params(self.components_.T, self.intercept_visible_, self.intercept_hidden_)
        model = native_model(params, kernels_for(None))
        hidden = self.h_samples_ > 0
        for batch in batches:
            batch = np.asarray(batch.toarray() if sparse.issparse(batch) else batch, np.float32)
            probabilities = model.visible_means(bits.pack(hidden))
            rows = np.concatenate([batch, rng.random_sample(probabilities.shape) < probabilities])
            packed = pack_if_binary(rows, model.kernels)
            rows = rows if packed is None else packed
            means, signs = model.hidden_means(rows), np.repeat([1, -1], [len(batch), len(hidden)])
            model.sgd_step(WeightedRows(rows, means, signs), self.learning_rate / len(batch), 0)
            hidden = rng.random_sample(hidden.shape) < means[len(batch) :]
        self.h_samples_ = hidden.astype(self.h_samples_.dtype)
        for shown, trained in zip(params.arrays, model.params.arrays, strict=True):
            shown[...] = trained
