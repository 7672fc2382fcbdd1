"""What the two deep estimators share: their arguments, arrays, bound and files."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from rbmkit.backends.threads import Seed
from rbmkit.core.arguments import LAYER_SIZES, NONE, RULES, Auto, integer
from rbmkit.core.memory import require_training_memory
from rbmkit.core.params import Floats, check_range
from rbmkit.data.dataset import Dataset
from rbmkit.data.schema import Visible
from rbmkit.estimators import scores
from rbmkit.estimators.base import numbers_from
from rbmkit.estimators.containers import InOutputContainer
from rbmkit.estimators.density import DensityModel
from rbmkit.inference.log_z.estimate import LogZ
from rbmkit.inference.temperature import at_beta
from rbmkit.io.files import FilePath
from rbmkit.models.deep.params import DeepParams
from rbmkit.models.deep.recipe import DeepRecipe
from rbmkit.persistence import deep_files, model_files
from rbmkit.training.job import Job
from rbmkit.training.state import FittedState


def deep_params_from(components: Any, intercepts: Any) -> DeepParams:
    """From lists that are shaped as the fitted attributes, which is checked."""
    for name, value in [("components", components), ("intercepts", intercepts)]:
        if not isinstance(value, list | tuple) or not len(value):
            raise ValueError(f"{name} must be a list of arrays, from the visible layer up.")
    weights = [numbers_from(f"components[{k}]", W) for k, W in enumerate(components)]
    biases = [numbers_from(f"intercepts[{k}]", b) for k, b in enumerate(intercepts)]
    if len(biases) != len(weights) + 1 or not all(b.ndim == 1 and b.size for b in biases):
        raise ValueError(
            f"There are {len(weights)} components, so intercepts must be {len(weights) + 1} "
            f"vectors, with the visible layer first. Their shapes are {[b.shape for b in biases]}."
        )
    for k, W in enumerate(weights):
        if W.shape != (shape := (len(biases[k + 1]), len(biases[k]))):
            raise ValueError(
                f"components[{k}] has shape {W.shape}. By the intercepts it must be {shape}, which "
                f"is upper × lower{': transpose it' if W.shape == shape[::-1] else ''}."
            )
    params = DeepParams([W.T for W in weights], biases)
    for k in range(len(weights)):
        check_range(params.pair(k))
    return params


class DeepModel(  # type: ignore[call-arg]
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    InOutputContainer,
    DensityModel,
    auto_wrap_output_keys=None,
):
    """Layers of Bernoulli hidden units, one above the other.

    `transform` applies ``set_output`` itself, as scikit-learn would name the top layer's columns.
    """

    _RULES: ClassVar = RULES | {"n_components": LAYER_SIZES}
    _SAVED_ATTRIBUTES = (
        *("batch_size_", "learning_rate_", "weight_decay_", "gibbs_steps_", "n_chains_"),
        *("n_iter_", "n_updates_"),
    )
    _RECIPE: ClassVar[type[DeepRecipe]]

    def __init__(
        self,
        n_components: Sequence[int],
        *,
        n_iter: int | Auto,
        max_time: float | None,
        batch_size: int | Auto,
        learning_rate: float | Auto,
        weight_decay: float | Auto,
        early_stopping: bool | Auto,
        gibbs_steps: int | Auto,
        n_chains: int | Auto,
        visible: Visible,
        binarize: float | Auto,
        score_tol: float,
        checkpoint: FilePath | None,
        warm_start: bool,
        n_threads: int | None,
        random_state: Seed,
        verbose: int,
    ) -> None:
        self.n_components = n_components
        self.n_iter = n_iter
        self.max_time = max_time
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.early_stopping = early_stopping
        self.gibbs_steps = gibbs_steps
        self.n_chains = n_chains
        self.visible = visible
        self.binarize = binarize
        self.score_tol = score_tol
        self.checkpoint = checkpoint
        self.warm_start = warm_start
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Any, y: object = None, sample_weight: ArrayLike | None = None, *, X_val: Any = None
    ) -> Self:
        """Train on the rows of X, as `RBM.fit` does. Ctrl-C keeps the model trained so far."""
        self._train(self._prepare(X, sample_weight, X_val)).report()
        return self

    @classmethod
    def from_params(
        cls,
        components: Sequence[ArrayLike],
        intercepts: Sequence[ArrayLike],
        *,
        data: Any = None,
        binarize: float | Auto = "auto",
    ) -> Self:
        """A fitted model over 0/1 units, from lists shaped as ``components_`` and ``intercepts_``.

        ``data`` and ``binarize`` are as in `RBM.from_params`.
        """
        params = deep_params_from(components, intercepts)
        kind: Any = cls
        model: Self = kind(params.sizes[1:], binarize=binarize)
        model._take_params(params, params.sizes[0], data)
        return model

    def transform(self, X: Any, *, layer: int | None = None) -> Any:  # type: ignore[override]
        """The means of a hidden layer's units given each row, in float32 unless X has float64.

        ``layer`` counts from 1, which is next to the visible units. By default it is the top one.
        """
        dataset = self._encode(X, unknown_as_missing=True)
        depth = len(self.components_)
        (integer(1) | NONE).check("layer", layer)
        if layer and layer > depth:
            raise ValueError(f"layer is {layer}, and the hidden layers are 1 to {depth}.")
        means = self._layer_means(dataset, int(layer or depth))
        up_to_layer = copy.copy(self)
        up_to_layer.components_ = self.components_[:layer]
        return InOutputContainer.transform(up_to_layer, X, means)

    def lower_bound(self, X: Any, *, log_z: LogZ | float | None = None) -> Floats:
        """Each row's variational lower bound on `score_samples`, as papers report it.

        ``log_z`` is as in `score_samples`, and its error is the bound's too.
        """
        dataset = self._encode(X, unknown_as_missing=True)
        inference = self._inference()
        return scores.lower_bounds(inference, dataset, log_z) + self._state.log_beside_units(
            dataset
        )

    @abstractmethod
    def _layer_means(self, dataset: Dataset, layer: int) -> Floats: ...

    @property
    def _hidden_sizes(self) -> tuple[int, ...]:
        sizes = self._argument("n_components")
        return tuple(map(int, [sizes] if isinstance(sizes, Integral) else sizes))

    def _require_memory(self, n_units: int) -> None:
        sizes = (n_units, *self._hidden_sizes)
        require_training_memory(sum(sizes[::2]) * sum(sizes[1::2]), True)

    def _recipe(self, job: Job, continues: bool) -> DeepRecipe:
        return self._RECIPE(job, self._hidden_sizes, self._deep_params() if continues else None)

    def _set_model(self, params: DeepParams, state: FittedState) -> None:
        self.components_ = [np.array(W.T, np.float32, order="C") for W in params.weights]
        self.intercepts_ = [np.array(bias, np.float32) for bias in params.biases]
        self._visible_extras = {kind: x.copy() for kind, x in params.visible_extras.items()}
        self._recognition = [
            [np.array(x, np.float32) for x in up.arrays[::2]] for up in params.recognition
        ]
        self._layer_sizes = params.sizes
        self._set_state(state)

    def _deep_params(self) -> DeepParams:
        """The parameters as the public attributes now have them. Users may have edited those."""
        params = deep_params_from(self.components_, self.intercepts_)
        if params.sizes != self._layer_sizes:
            raise ValueError(
                f"The layers now have {params.sizes} units, but were fitted with "
                f"{self._layer_sizes}. Make a new model of the arrays with from_params."
            )
        return replace(params, visible_extras=self._visible_extras).with_recognition(
            self._recognition
        )

    def _params_at(self, beta: float) -> DeepParams:
        params = self._deep_params()
        lowest = at_beta(params.pair(0), self._schema().layer, beta)
        weights = [lowest.weights, *(beta * W for W in params.weights[1:])]
        biases = [lowest.visible_bias, *(beta * bias for bias in params.biases[1:])]
        return replace(params, weights=weights, biases=biases, visible_extras=lowest.visible_extras)

    def _contents(self) -> dict[str, Any]:
        tree = deep_files.params_tree(self._deep_params()) | {"history": vars(self).get("history_")}
        return tree | model_files.state_tree(self._params(), self._state)

    def _restore(self, tree: Mapping[str, Any]) -> None:
        params, schema = deep_files.params_from(tree)
        self._set_model(params, FittedState(schema, 0))
        layers = self._layer_for(schema), schema.layer
        self._set_state(model_files.state_from(tree, schema, self._params(), *layers))
        if tree["history"] is not None:
            self.history_ = model_files.history_from(tree["history"])

    @property
    def _n_features_out(self) -> int:
        return len(self.components_[-1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
