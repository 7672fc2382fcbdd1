"""The classifier: an RBM over the features and the label."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, validate_data

from rbmkit.backends.padded import PaddedParams
from rbmkit.backends.sums import Query
from rbmkit.backends.threads import Seed, key_from
from rbmkit.core import bits
from rbmkit.core.arguments import NOT_NEGATIVE, RULES, Auto, Rule
from rbmkit.core.bits import Rows
from rbmkit.core.keys import Key, fold
from rbmkit.core.messages import progress_bar
from rbmkit.core.params import Floats, Indices
from rbmkit.data.batches import Batches
from rbmkit.data.cells import has_missing
from rbmkit.data.columns import MAX_CATEGORIES
from rbmkit.data.dataset import Reader
from rbmkit.data.frames import Frame
from rbmkit.data.schema import Schema, Visible, open_new
from rbmkit.estimators import fitting, holes, intake
from rbmkit.estimators.base import BaseMachine
from rbmkit.inference.sampling import find_chain_seeds
from rbmkit.io.archive import require
from rbmkit.objectives.cd import ContrastiveDivergence
from rbmkit.objectives.hybrid import Hybrid
from rbmkit.persistence.saving import label_from, plain_label
from rbmkit.persistence.state import FittedState
from rbmkit.training.loop import Plan, train
from rbmkit.training.optimizers import Adam
from rbmkit.units import Layer

SHARE = Rule(lambda x: NOT_NEGATIVE.accepts(x) and x <= 1, "a number from 0 to 1")
# The constants of "auto", which were chosen on validation splits.
BATCH_SIZE, EPOCHS, UPDATES = 100, 50, (2000, 30_000)
RATE_SCALE, MAX_RATE = 1.0, 0.03
DECAY_SCALE, DECAY_POWER, MAX_DECAY = 20, 1.5, 0.01
GIBBS_STEPS = 1


def _with_label(units: Layer, n_classes: int) -> Layer:
    return Layer([*units.kinds, "categorical"], [*units.sizes, n_classes], units.spreads)


@dataclass(frozen=True, eq=False)
class _Labelled:
    """A `Source` of rows with their labels, or with holes for them."""

    reader: Reader
    units: Layer
    labels: Indices | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.reader.shape[0], self.units.n_units

    @cached_property
    def _one_hot(self) -> Floats:
        return np.eye(self.units.sizes[-1], dtype=np.float32)

    def beside(self, rows: Rows, labels: Indices | None) -> Floats:
        holes = np.full((len(rows), len(self._one_hot)), np.nan, np.float32)
        return np.hstack(
            [self.reader.units.unpack(rows), holes if labels is None else self._one_hot[labels]]
        )

    def states(self, index: Indices, key: Key) -> Rows:
        rows = self.reader.states(index, key)
        if self.labels is None:
            return self.beside(rows, None)
        values = self.beside(rows, self.labels[index])
        return bits.pack(values) if bits.are_packed(rows) else values


class RBMClassifier(ClassifierMixin, BaseMachine):  # type: ignore[misc]
    """A classifier that models the label as one more column of an RBM.

    Parameters
    ----------
    n_components : int, default=256
        The number of hidden units.
    generative_weight : float, default=0.01
        Training maximises (1 − w) · log p(y | x) + w · log p(x, y), the latter by contrastive
        divergence. 0 is discriminative, and 1 generative. More suits few labels and many holes.
    visible : str, list or dict, default="auto"
        The types of the features, as in `RBM`.
    n_iter : int or "auto", default="auto"
        Passes over the labelled rows. ``"auto"`` fills ``max_time`` if that is set.
    max_time, batch_size, learning_rate, weight_decay, binarize, n_threads, random_state, verbose
        As in `RBM`.

    Attributes
    ----------
    classes_ : ndarray
    components_, intercept_visible_, intercept_hidden_ : ndarray
        As in `RBM`. The last visible units are those of the classes.
    visible_, categories_, centers_, scales_, n_features_in_, feature_names_in_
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

    _SAVED_AS = "RBMClassifier"
    _NUMBERS = ("n_iter_", "batch_size_", "learning_rate_", "weight_decay_")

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

    def fit(self, X: Any, y: ArrayLike, *, X_unlabeled: Any = None) -> Self:
        """Train on X, whose cells may be missing. Ctrl-C keeps the model trained so far.

        ``X_unlabeled`` is more rows, which join the generative part of the objective.
        """
        for name, value in self.get_params().items():
            RULES.get(name, SHARE).check(name, value)
        if X_unlabeled is not None and not self.generative_weight:
            raise ValueError("Unlabelled rows teach nothing at generative_weight=0. Raise it.")
        with self._unchanged_on_error():
            interruption = self._train(*self._sources(X, y, X_unlabeled))
        if interruption:
            raise interruption
        return self

    def predict_log_proba(self, X: Any) -> Floats:
        """The log of `predict_proba`."""
        reader, model = self._read(X, unknown_as_missing=True), self._model()
        source, inference = _Labelled(reader, model.visible), self._inference()

        def log_chances(part: slice) -> Floats:
            rows = reader.inputs(part)
            values = source.beside(rows, np.zeros(len(rows), np.intp))
            result = model.label_log_probabilities(np.nan_to_num(values))
            if len(own := np.flatnonzero(np.isnan(values).any(axis=1))):
                rows = source.beside(reader.scoring_states(part)[own], None)
                answer = inference.posterior().ask(rows, Query("visible"))
                holes.check_doubts(int(answer.is_unreliable.sum()))
                logs = np.log(
                    answer.means[:, -len(self.classes_) :].clip(np.finfo(np.float32).tiny)
                )
                result[own] = logs - logsumexp(logs, axis=1, keepdims=True)
            return result

        return reader.map(log_chances)

    def predict_proba(self, X: Any) -> Floats:
        """p(y | x) for each of ``classes_``. It is exact, and missing cells are summed out."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class of each row."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _units_for(self, schema: Schema) -> Layer:
        return _with_label(schema.units, len(self.classes_))

    def _contents(self) -> dict[str, Any]:
        labels = [plain_label(label) for label in self.classes_]
        kind = self.classes_.dtype.kind
        dtype = self.classes_.dtype.name if kind in "biuf" else "str" if kind == "U" else "object"
        return super()._contents() | {"classes": labels, "class_type": dtype}

    def _restore(self, tree: Mapping[str, Any]) -> None:
        dtype, labels = np.dtype(tree["class_type"]), [label_from(x) for x in tree["classes"]]
        require(dtype.kind in "biufUO" and dtype.itemsize <= 16, "type of classes")
        require(0 < len(labels) <= MAX_CATEGORIES, "number of classes")
        self.classes_ = np.array(labels, dtype).reshape(len(labels))
        super()._restore(tree)

    def _sources(
        self, X: Any, y: ArrayLike, X_unlabeled: Any
    ) -> tuple[Schema, Batches, Batches | None]:
        kernels, frame = self._kernels(), Frame.of(X)
        tables = [open_new(X, self.visible, self.binarize, kernels)]
        if y is None:
            raise ValueError("RBMClassifier requires y to be passed, but the target y is None.")
        if has_missing(y := np.asarray(y)):
            raise ValueError(
                "Input y contains NaN or a missing label. Pass such rows as X_unlabeled."
            )
        y = validate_data(self, y=y)
        validate_data(self, X, skip_check_array=True)
        check_consistent_length(range(tables[0].shape[0]), y)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) > MAX_CATEGORIES:
            raise ValueError(
                f"y has {len(self.classes_):,} classes. Pool them into at most {MAX_CATEGORIES:,}."
            )
        if X_unlabeled is not None:
            tables.append(type(tables[0])(X_unlabeled, kernels, "X_unlabeled"))
            intake.check_columns(self, tables[0].shape[1], frame, X_unlabeled, tables[1])
        schema = Schema.learn(tables, frame, self.visible, self.binarize)
        readers = [schema.read(table, is_new=False) for table in tables]
        first, *others = (reader.counts(None) for reader in readers)
        rates = np.append(sum(others, first).base_rates, np.bincount(labels) / len(labels))
        units = _with_label(schema.units, len(self.classes_))
        unlabelled = Batches(_Labelled(readers[1], units), None, rates) if others else None
        return schema, Batches(_Labelled(readers[0], units, labels), None, rates), unlabelled

    def _plan(self, data: Batches, unlabelled: Batches | None) -> Plan:
        def setting(name: str, auto: Any) -> Any:
            return auto if isinstance(value := getattr(self, name), str) else value

        rates, n_rows = data.base_rates, data.n_rows
        variance = np.where(data.source.units.is_continuous, 1, rates * (1 - rates)).sum()
        self.batch_size_ = min(int(setting("batch_size", BATCH_SIZE)), n_rows)
        self.learning_rate_ = float(
            setting("learning_rate", RATE_SCALE / max(variance, RATE_SCALE / MAX_RATE))
        )
        self.weight_decay_ = float(
            setting("weight_decay", min(DECAY_SCALE / n_rows**DECAY_POWER, MAX_DECAY))
        )
        n_seen = n_rows + (unlabelled.n_rows if unlabelled else 0)
        n_updates = np.clip(EPOCHS * n_seen / self.batch_size_, *UPDATES)
        n_epochs = None if self.max_time else ceil(n_updates / data.n_batches(self.batch_size_))
        objective = Hybrid(self.generative_weight, ContrastiveDivergence(GIBBS_STEPS), unlabelled)
        optimizer = Adam(self.learning_rate_, self.weight_decay_)
        return Plan(
            objective, optimizer, self.batch_size_, setting("n_iter", n_epochs), self.max_time
        )

    def _train(
        self, schema: Schema, data: Batches, unlabelled: Batches | None
    ) -> KeyboardInterrupt | None:
        key, plan, interruption = key_from(self.random_state), self._plan(data, unlabelled), None
        progress = fitting.progress_from(None, data, self.n_components, self._kernels(), key)
        try:
            with progress_bar(self.verbose) as report:
                train(
                    progress,
                    plan,
                    data,
                    None,
                    lambda done: report(done, f"epoch {progress.n_epochs}"),
                )
        except KeyboardInterrupt as error:
            interruption = error
        model = progress.model.with_params(progress.result())
        assert isinstance(model.params, PaddedParams)
        self._keep(
            model.params, FittedState(schema, key, find_chain_seeds(model, data, 0, fold(key, 0)))
        )
        self.n_iter_ = progress.n_epochs
        return interruption
