"""The deep Boltzmann machine."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rbmkit.backends._kernels import Kernels
from rbmkit.backends.threads import Seed
from rbmkit.core.arguments import Auto
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.data.dataset import Dataset
from rbmkit.data.schema import Schema, Visible
from rbmkit.estimators.deep.base import DeepModel
from rbmkit.estimators.density import ConditionalModel
from rbmkit.inference.cache import Inference
from rbmkit.io.files import FilePath
from rbmkit.models.dbm.inference import LatentInference, LatentPosterior
from rbmkit.models.dbm.layout import bipartite, padded_batches, units_of_layer
from rbmkit.models.dbm.model import LatentModel, with_latents
from rbmkit.models.dbm.recipe import DbmRecipe
from rbmkit.units import Layer

# For a model that came without them, the means of the latent units are taken over so many rows.
RATED_ROWS = 256


class DBM(DeepModel, ConditionalModel):
    """A deep Boltzmann machine (Salakhutdinov & Hinton, 2009), scored by its log-likelihood.

    All its layers are undirected. `fit` pre-trains them one by one, and then trains them together
    by stochastic maximum likelihood. It takes the input that `RBM` takes, missing values too.

    Parameters
    ----------
    n_components : sequence of int, default=(500, 1000)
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
        The biases of each layer, with the visible one first.
    history_ : dict of ndarray
        As in `RBM`, for the training of all layers, but with no pseudolikelihood.
    n_iter_, n_updates_, batch_size_, learning_rate_, weight_decay_, gibbs_steps_, n_chains_
        As in `RBM`, for the training of all layers in the latest fit.
    visible_, categories_, bin_edges_, centers_, scales_, n_features_in_, feature_names_in_
        As in `RBM`.

    Examples
    --------
    >>> from rbmkit import DBM
    >>> from rbmkit.datasets import load_binarized_digits
    >>> digits = load_binarized_digits()
    >>> dbm = DBM((12, 6), n_iter=100, random_state=0).fit(digits.train)
    >>> bool(dbm.lower_bound(digits.test).mean() < dbm.score(digits.test) < -17)
    True
    >>> dbm.transform(digits.test).shape, dbm.transform(digits.test, layer=1).shape
    ((299, 6), (299, 12))
    """

    __module__ = "rbmkit"
    _SAVED_AS = "DBM"
    _RECIPE = DbmRecipe

    def __init__(
        self,
        n_components: Sequence[int] = (500, 1000),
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

    def _layer_means(self, dataset: Dataset, layer: int) -> Floats:
        posterior = self._inference().posterior()
        units = units_of_layer(self._layer_sizes, layer)

        def means(chunk: slice) -> Any:
            side = "hidden" if layer % 2 else "visible"
            return posterior.layer_means(dataset.values(chunk), side)[:, units]

        return dataset.map_chunks(means, dataset.dtype)

    def _params(self) -> Params:
        return bipartite(self._deep_params())

    @property
    def _n_latent(self) -> int:
        return sum(self._layer_sizes[2::2])

    def _layer_for(self, schema: Schema) -> Layer:
        return with_latents(schema.layer, self._n_latent)

    def _model(self, kernels: Kernels | None = None) -> LatentModel:
        params, kernels, layer = self._model_parts(kernels)
        return LatentModel.of(params, kernels, layer, self._n_latent)

    def _own_inference(self, general: Inference) -> LatentInference:
        return LatentInference(**vars(general))

    def _chain_starts(self, batches: Batches) -> Batches:
        model = self._model()
        n_units = batches.layer.n_units
        start = np.append(batches.base_rates, np.full(model.n_latent, 0.5))
        posterior = LatentPosterior(model, start, 0)
        means = posterior.layer_means(batches.layer.unpack(batches.pick(RATED_ROWS, 0)), "visible")
        return padded_batches(batches, (means[:, n_units:].sum(axis=0) + 0.5) / (len(means) + 1))
