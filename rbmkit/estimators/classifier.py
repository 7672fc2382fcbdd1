"""The classifier: an RBM over the features and the label."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, validate_data

from rbmkit.backends.sums import Query
from rbmkit.backends.threads import Seed
from rbmkit.core.arguments import Auto
from rbmkit.core.params import Floats, Params
from rbmkit.data.batches import Batches
from rbmkit.data.columns import MAX_CATEGORIES
from rbmkit.data.schema import Schema, Visible
from rbmkit.data.series import is_missing
from rbmkit.data.table import Table
from rbmkit.estimators.imputation import warn_if_unreliable
from rbmkit.estimators.inputs import open_table
from rbmkit.estimators.restricted import RestrictedMachine
from rbmkit.io.archive import require
from rbmkit.io.files import FilePath
from rbmkit.models.rbm.classifier import ClassifierRecipe
from rbmkit.persistence.saving import label_from, plain_label
from rbmkit.training.job import Job, TrainingData
from rbmkit.training.state import FittedState
from rbmkit.units import Layer


class RBMClassifier(ClassifierMixin, RestrictedMachine):  # type: ignore[misc]
    """A classifier that models the label as one more column of an RBM.

    Parameters
    ----------
    n_components : int, default=256
        The number of hidden units.
    generative_weight : float, default=0.01
        Training maximises (1 − w) · log p(y | x) + w · log p(x, y), the latter by contrastive
        divergence. 0 is discriminative, and 1 generative. Raise it for few labels or many
        missing values.
    visible : str, list or dict, default="auto"
        The types of the features, as in `RBM`.
    n_iter : int or "auto", default="auto"
        Passes over the labelled rows. ``"auto"`` fills ``max_time`` if that is set.
    early_stopping : bool, default=False
        Whether `fit` holds out a tenth of the labelled rows, and at most 1,000, stops when their
        log p(y | x) keeps falling, and keeps the best model.
    max_time, batch_size, learning_rate, weight_decay, binarize, checkpoint
        As in `RBM`.
    n_threads, random_state, verbose
        As in `RBM`.

    Attributes
    ----------
    classes_ : ndarray
    components_, intercept_visible_, intercept_hidden_ : ndarray
        As in `RBM`. The last visible units are those of the classes.
    visible_, categories_, bin_edges_, centers_, scales_, n_features_in_, feature_names_in_
        As in `RBM`, for the features.
    n_iter_, batch_size_, learning_rate_, weight_decay_ : int or float
        The settings in use, with ``"auto"`` resolved.

    Examples
    --------
    >>> from rbmkit import RBMClassifier
    >>> from rbmkit.datasets import load_binarized_digits
    >>> digits = load_binarized_digits()
    >>> classifier = RBMClassifier(64, random_state=0).fit(digits.train, digits.train_labels)
    >>> classifier.score(digits.test, digits.test_labels) > 0.9
    True
    """

    __module__ = "rbmkit"
    _SAVED_AS = "RBMClassifier"
    _SAVED_ATTRIBUTES = ("n_iter_", "batch_size_", "learning_rate_", "weight_decay_")

    def __init__(
        self,
        n_components: int = 256,
        *,
        generative_weight: float = 0.01,
        visible: Visible = "auto",
        n_iter: int | Auto = "auto",
        max_time: float | None = None,
        batch_size: int | Auto = "auto",
        learning_rate: float | Auto = "auto",
        weight_decay: float | Auto = "auto",
        binarize: float | Auto = "auto",
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
        early_stopping: bool = False,
        checkpoint: FilePath | None = None,
    ) -> None:
        self.n_components = n_components
        self.generative_weight = generative_weight
        self.visible = visible
        self.n_iter = n_iter
        self.max_time = max_time
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.binarize = binarize
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose
        self.early_stopping = early_stopping
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: ArrayLike, *, X_unlabeled: Any = None) -> Self:
        """Train on X, whose cells may be missing. Ctrl-C keeps the model trained so far.

        ``X_unlabeled`` is more rows, which join the generative part of the objective.
        """
        self._train(partial(self._prepare, X, y, X_unlabeled)).report()
        return self

    def predict_log_proba(self, X: Any) -> Floats:
        """The log of `predict_proba`."""
        features = self._encode(X, unknown_as_missing=True)
        inference = self._inference()
        model = self._model()
        n_classes = len(self.classes_)
        # The kernel needs some label in each row, and its result does not depend on which.
        labelled = features.with_labels(model.visible, np.zeros(features.n_rows, np.intp))
        result = labelled.map_chunks(
            lambda chunk: model.label_log_probabilities(np.nan_to_num(labelled.values(chunk)))
        )
        for chunk in features.chunks() if features.has_missing else []:
            if len(own := np.flatnonzero(np.isnan(rows := features.scoring_states(chunk)).any(1))):
                rows = np.pad(rows[own], [(0, 0), (0, n_classes)], constant_values=np.nan)
                answer = inference.posterior().ask(rows, Query("visible"))
                warn_if_unreliable(int(answer.is_unreliable.sum()))
                logs = np.log(answer.means[:, -n_classes:].clip(np.finfo(np.float32).tiny))
                result[chunk][own] = logs - logsumexp(logs, axis=1, keepdims=True)
        return result

    def predict_proba(self, X: Any) -> Floats:
        """p(y | x) for each of ``classes_``. It is exact, and missing cells are summed out."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class of each row."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _recipe(self, job: Job, continues: bool) -> ClassifierRecipe:
        return ClassifierRecipe(
            job, self._chosen("n_components"), self._chosen("generative_weight")
        )

    def _layer_for(self, schema: Schema) -> Layer:
        own = schema.layer
        kinds = [*own.kinds, "categorical"]
        sizes = [*own.sizes, len(self.classes_)]
        return Layer(kinds, sizes, own.stds, own.ordinals.columns)

    def _set_model(self, params: Params, state: FittedState) -> None:
        # A classifier cannot continue training, and its objective holds the unlabelled rows.
        super()._set_model(params, replace(state, training=None))

    def _contents(self) -> dict[str, Any]:
        labels = [plain_label(label) for label in self.classes_]
        kind = self.classes_.dtype.kind
        dtype = self.classes_.dtype.name if kind in "biuf" else "str" if kind == "U" else "object"
        return super()._contents() | {"classes": labels, "class_type": dtype}

    def _restore(self, tree: Mapping[str, Any]) -> None:
        dtype = np.dtype(tree["class_type"])
        labels = [label_from(x) for x in tree["classes"]]
        require(dtype.kind in "biufUO" and dtype.itemsize <= 16, "type of classes")
        require(0 < len(labels) <= MAX_CATEGORIES, "number of classes")
        self.classes_ = np.array(labels, dtype).reshape(len(labels))
        super()._restore(tree)

    def _prepare(self, X: Any, y: Any, X_unlabeled: Any, old: Schema | None) -> TrainingData:
        kernels = self._kernels()
        if X_unlabeled is not None and not self.generative_weight:
            raise ValueError("Unlabelled rows teach nothing at generative_weight=0. Raise it.")
        tables = [first := Table(X, kernels)]
        labels = self._encode_labels(y, first.shape[0])
        first.check_names(self, reset=True)
        if X_unlabeled is not None:
            width = first.shape[1]
            frame = first.frame
            tables.append(open_table(self, X_unlabeled, "X_unlabeled", kernels, width, frame))
        layer = self._layer_for(schema := Schema.learn(tables, self.visible, self.binarize))
        labelled, *unlabeled = (
            Batches.of(schema.encode(table, check_scale=False).with_labels(layer, own))
            for table, own in zip(tables, [labels, None], strict=False)
        )
        rates = sum((batches.counts for batches in unlabeled), labelled.counts).base_rates
        rates[-len(self.classes_) :] = np.bincount(labels) / len(labels)
        labelled, *unlabeled = (replace(own, base_rates=rates) for own in [labelled, *unlabeled])
        return TrainingData(schema, labelled, None, *unlabeled)

    def _encode_labels(self, y: Any, n_rows: int) -> NDArray[np.intp]:
        if y is None:
            raise ValueError("RBMClassifier requires y to be passed, but the target y is None.")
        if (y := np.asarray(y)).dtype.kind in "fO" and any(map(is_missing, y.ravel().tolist())):
            raise ValueError(
                "Input y contains NaN or a missing label. Pass such rows as X_unlabeled."
            )
        y = validate_data(self, y=y)
        check_consistent_length(range(n_rows), y)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) > MAX_CATEGORIES:
            raise ValueError(
                f"y has {len(self.classes_):,} classes. Pool them into at most {MAX_CATEGORIES:,}."
            )
        return labels
