"""The deep belief net."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.threads import Seed
from rbmkit.core.arguments import Auto
from rbmkit.core.params import Floats, Params, digest
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.data.schema import Schema, Visible
from rbmkit.estimators.deep.base import DeepModel
from rbmkit.inference.cache import Inference
from rbmkit.io.files import FilePath
from rbmkit.models.dbn.directed import DirectedLayer, directed_layers
from rbmkit.models.dbn.inference import BeliefInference, tied_recognition
from rbmkit.models.dbn.recipe import NO_MISSING_VALUES, DbnRecipe
from rbmkit.models.deep.params import DeepParams
from rbmkit.models.deep.stack import hidden_states
from rbmkit.models.rbm.native import NativeModel, native_model
from rbmkit.training.state import FittedState
from rbmkit.units import Layer


def _digests(params: DeepParams) -> list[bytes]:
    return [digest(params.pair(k)) for k in range(len(params.weights))]


class DBN(DeepModel):
    """A deep belief net (Hinton, Osindero & Teh, 2006), scored by its log-likelihood.

    Its top two layers are an RBM, and each layer below is drawn given the one above. `fit` trains
    a stack of RBMs from the bottom up, and then all layers together by reweighted wake-sleep. It
    takes the input that `RBM` takes, but no missing values.

    Parameters
    ----------
    n_components : sequence of int, default=(500, 2000)
        The units of each hidden layer, from the lowest up.
    n_iter : int or "auto", default="auto"
        Passes over the data with all layers. Pre-training makes some more.
    max_time : float, optional
        The most seconds to train for, pre-training included.
    batch_size, learning_rate, weight_decay, early_stopping, gibbs_steps, n_chains
        As in `RBM`. A number holds for every stage of training.
    visible, binarize, score_tol, checkpoint, n_threads, random_state, verbose
        As in `RBM`.
    warm_start : bool, default=False
        Whether `fit` continues from the fitted model, with no pre-training.

    Attributes
    ----------
    components_ : list of ndarray
        The weights between neighbouring layers from the lowest up, each upper × lower.
    intercepts_ : list of ndarray
        The biases of each layer, with the visible one first. The last two are the top RBM's.
    history_ : dict of ndarray
        As in `RBM`, for the training of all layers, but with no pseudolikelihood. Its likelihoods
        come from few draws, and are low.
    n_iter_, n_updates_, batch_size_, learning_rate_, weight_decay_, gibbs_steps_, n_chains_
        As in `RBM`, for the training of all layers in the latest fit.
    visible_, categories_, bin_edges_, centers_, scales_, n_features_in_, feature_names_in_
        As in `RBM`.

    Examples
    --------
    >>> from rbmkit import DBN
    >>> from rbmkit.datasets import load_binarized_digits
    >>> digits = load_binarized_digits()
    >>> dbn = DBN((12, 24), n_iter=100, random_state=0).fit(digits.train)
    >>> bool(dbn.lower_bound(digits.test).mean() < dbn.score(digits.test) < -17)
    True
    >>> dbn.sample(5).shape
    (5, 64)
    """

    __module__ = "rbmkit"
    _SAVED_AS = "DBN"
    _RECIPE = DbnRecipe

    def __init__(
        self,
        n_components: Sequence[int] = (500, 2000),
        *,
        n_iter: int | Auto = "auto",
        max_time: float | None = None,
        batch_size: int | Auto = "auto",
        learning_rate: float | Auto = "auto",
        weight_decay: float | Auto = "auto",
        early_stopping: bool | Auto = "auto",
        gibbs_steps: int | Auto = "auto",
        n_chains: int | Auto = "auto",
        visible: Visible = "bernoulli",
        binarize: float | Auto = "auto",
        score_tol: float = 0.08,
        checkpoint: FilePath | None = None,
        warm_start: bool = False,
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            n_components, n_iter=n_iter, max_time=max_time, batch_size=batch_size,
            learning_rate=learning_rate, weight_decay=weight_decay, early_stopping=early_stopping,
            gibbs_steps=gibbs_steps, n_chains=n_chains, visible=visible, binarize=binarize,
            score_tol=score_tol, checkpoint=checkpoint, warm_start=warm_start, n_threads=n_threads,
            random_state=random_state, verbose=verbose,
        )  # fmt: skip

    def sample(
        self,
        n_samples: int = 1,
        *,
        given: Mapping[Any, Any] | None = None,
        beta: float = 1.0,
        random_state: Seed = None,
    ) -> Any:
        """Draw from the top RBM as `RBM.sample` does, and then downwards. It refuses ``given``.

        ``beta`` multiplies the energy of the top RBM, and that of each layer given the one above.
        """
        if given:
            raise ValueError("A DBN cannot sample with given values. Use a DBM or an RBM for that.")
        return super().sample(n_samples, beta=beta, random_state=random_state)

    def _layer_means(self, dataset: Dataset, layer: int) -> Floats:
        """One pass up the recognition model, with each layer's means as the next one's input."""
        rbms = [*(own.recognition for own in self._directed_layers()), self._model()][:layer]

        def means(rows: Any) -> Any:
            for rbm in rbms:
                rows = rbm.hidden_means(rows)
            return rows

        return dataset.map_rows(means, dataset.dtype)

    def _set_model(self, params: DeepParams, state: FittedState) -> None:
        is_whole = len(params.recognition) == len(params.weights) - 1
        super()._set_model(params if is_whole else self._with_tied_recognition(params), state)
        self._recognised = _digests(super()._deep_params())

    def _with_tied_recognition(self, params: DeepParams) -> DeepParams:
        top = native_model(params.pair(len(params.weights) - 1), self._kernels())
        return replace(params, recognition=tied_recognition(top, params))

    def _deep_params(self) -> DeepParams:
        """If users have edited the arrays, the fitted recognition model no longer suits them."""
        params = super()._deep_params()
        is_edited = self._recognised != _digests(params)
        return self._with_tied_recognition(params) if is_edited and params.recognition else params

    def _params(self) -> Params:
        return self._deep_params().pair(len(self.components_) - 1)

    def _layer_for(self, schema: Schema) -> Layer:
        sizes = self._layer_sizes
        return Layer.binary(sizes[-2]) if len(sizes) > 2 else schema.layer

    def _directed_layers(self) -> list[DirectedLayer]:
        return directed_layers(self._deep_params(), self._schema().layer, self._kernels())

    def _model(self, kernels: Kernels | None = None) -> NativeModel:
        return native_model(*self._model_parts(kernels))

    def _own_inference(self, general: Inference) -> BeliefInference:
        return BeliefInference(**vars(general), layers=self._directed_layers())

    def _chain_starts(self, batches: Batches) -> Batches:
        return hidden_states(batches, self._deep_params().recognition, self._kernels())

    def _encode(self, X: Any, name: str = "X", **options: Any) -> Dataset:
        """A label that was not seen in fit cannot be treated as missing, and is an error."""
        dataset = super()._encode(X, name, kernels=options.get("kernels"))
        if dataset.has_missing:
            raise ValueError(NO_MISSING_VALUES.format(name))
        return dataset

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags
