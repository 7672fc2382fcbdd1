"""A fitted `BoltzmannMachine` as a network: its edges, their intervals, and tests of groups."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from rbmkit.backends.threads import Seed, kernels_for
from rbmkit.core.arguments import FLAG, NONE, integer
from rbmkit.core.keys import Key, fold
from rbmkit.core.messages import warn
from rbmkit.core.params import Floats, Indices, Params
from rbmkit.data.batches import Batches
from rbmkit.data.columns import Column
from rbmkit.data.counts import Counts, check_weights, without_empty_rows
from rbmkit.data.schema import Schema
from rbmkit.estimators.density import ShallowModel
from rbmkit.models.boltzmann.ebic import could_matter
from rbmkit.models.boltzmann.free import Graph, entries
from rbmkit.models.boltzmann.network import edge_weights
from rbmkit.models.boltzmann.resampling import Refits, bootstrap_weights, replicated

CONFIDENCE = 0.95
# With fewer, the extremes of the replicates would not bound such an interval.
MIN_REPLICATES = 39
MIN_ROWS = 10
# The rows of a fit are known again by their sums, within this share.
SAME_ROWS = 0.02
# What counts as on in an ordered column.
HIGH = "high"


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupComparison:
    """A permutation test of whether two groups of rows have the same network.

    Attributes
    ----------
    p_value : float
        By the edge that differs most, in its own standard errors.
    strength_p_value : float
        By the difference in the sum of the absolute weights, which is the global strength.
    groups : tuple
        The two labels, sorted.
    edges : DataFrame
        For each pair of columns: ``source``, ``target``, ``first_weight`` and ``second_weight``,
        and a ``p_value`` that allows for all pairs being tested (Westfall &
        Young, 1993). The smallest comes first.
    """

    __module__ = "rbmkit"

    p_value: float
    strength_p_value: float
    groups: tuple[Any, Any]
    edges: pd.DataFrame


def _on_label(column: Column) -> Any:
    """The value towards which a positive weight pulls; or None, among labels with no order."""
    if len(column.categories) == 2:
        return column.categories[1]
    if column.encoding:
        return column.encoding.on if column.encoding.cut is None else f"> {column.encoding.cut:g}"
    if column.kind == "ordinal":
        return column.labels[-1] if column.labels else HIGH
    return HIGH if column.is_continuous else None


def on_labels(schema: Schema) -> Any:
    return np.fromiter(map(_on_label, map(schema.column, range(schema.n_columns))), object)


def weights_of(model: ShallowModel) -> Any:
    """The weight of each two columns."""
    couplings = model._couplings()
    matrix = couplings if sparse.issparse(couplings) else np.asarray(couplings)
    return edge_weights(matrix, model._grades())


def _names(schema: Schema) -> Any:
    return np.fromiter(schema.names or range(schema.n_columns), object)


def _pairs(matrix: Any) -> tuple[Indices, Indices]:
    """The nonzero entries above the diagonal."""
    i, j = sparse.csr_array(sparse.triu(matrix)).sorted_indices().nonzero()
    return i, j


def _frame(schema: Schema, i: Indices, j: Indices, columns: dict[str, Floats]) -> pd.DataFrame:
    names = _names(schema)
    on = on_labels(schema)
    ends = pd.DataFrame({"source": names[i], "target": names[j], **columns}).infer_objects()
    return ends.assign(
        source_on=pd.Series(on[i], dtype=object), target_on=pd.Series(on[j], dtype=object)
    )


class Network(ShallowModel):
    """The part of `BoltzmannMachine` that is about its graph."""

    @abstractmethod
    def _graph(self, schema: Schema) -> Graph:
        """The pairs of columns that a fit may couple."""

    def edges(
        self,
        X: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        n_bootstrap: int | None = None,
        all_pairs: bool = False,
        random_state: Seed = None,
    ) -> pd.DataFrame:
        """A pandas frame of the coupled pairs of columns, the strongest first.

        It has ``source``, ``target`` and a signed ``weight``. For two bits that is their log odds
        ratio given the other columns. An ordered column counts as a score with the standard
        deviation of a fair bit, ½. ``source_on`` and ``target_on`` are the values that go together
        if the weight is positive. They are None for labels with no order, whose weights have no
        sign.

        Parameters
        ----------
        X, sample_weight : optional
            The rows of `fit`, to be resampled.
        n_bootstrap : int, optional
            The number of resamples, by default 1,000 if there is an X. It adds ``low`` and
            ``high``, a 95% interval from fits with no penalty; and ``selected``, the share of
            resamples in which the penalty ``l1_`` keeps the edge.
        all_pairs : bool, default=False
            Whether to list the pairs of weight 0 too.
        random_state : int, RandomState or Generator, optional
            By default the model's own seed.
        """
        (integer(MIN_REPLICATES) | NONE).check("n_bootstrap", n_bootstrap)
        FLAG.check("all_pairs", all_pairs)
        if X is None and (n_bootstrap or sample_weight is not None):
            raise ValueError("A bootstrap needs the rows of fit. Call edges(X, n_bootstrap=1000).")
        schema = self._schema()
        matrix = weights_of(self)
        i, j = _pairs(self._graph(schema) if all_pairs else matrix)
        weights = entries(matrix, i, j)
        order = np.argsort(-abs(weights), kind="stable")
        i = i[order]
        j = j[order]
        columns: dict[str, Floats] = {"weight": weights[order].astype(np.float64)}
        if X is not None:
            batches = self._rows_to_resample(X, sample_weight)
            fitted = self._state.counts
            if fitted and not np.allclose(fitted.sums, batches.counts.sums, SAME_ROWS):
                warn(
                    "X is not the table of fit, or has other weights, so the intervals are those "
                    "of another network. Fit on all of its rows, with the same weights."
                )
            key = self._key_for(random_state)
            columns |= self._intervals(batches, i, j, columns["weight"], n_bootstrap or 1000, key)
        return _frame(schema, i, j, columns)

    def to_networkx(self) -> Any:
        """A ``networkx.Graph`` of the columns and their `edges`.

        A node has its ``on`` value. An edge has the signed ``weight`` and, for centralities, its
        absolute value as ``strength``, and the inverse of that as ``distance``.
        """
        try:
            graph = import_module("networkx").Graph()
        except ImportError as error:
            raise ImportError("to_networkx needs NetworkX. Install networkx.") from error
        schema = self._schema()
        for name, on in zip(_names(schema), on_labels(schema), strict=True):
            graph.add_node(name, **{} if on is None else {"on": on})
        edges = self.edges()
        for a, b, weight in zip(edges.source, edges.target, edges.weight, strict=True):
            graph.add_edge(a, b, weight=weight, strength=abs(weight), distance=1 / abs(weight))
        return graph

    def compare_groups(
        self, X: Any, groups: ArrayLike, *, n_permutations: int = 1000, random_state: Seed = None
    ) -> GroupComparison:
        """Test whether two groups have the same network, by permuting their rows.

        Fit the model on the rows of both. ``groups`` has one of two labels for each row of X. Each
        group's network is fitted with no penalty (after van Borkulo et al., 2022).
        """
        integer(MIN_REPLICATES).check("n_permutations", n_permutations)
        batches = self._rows_to_resample(X, None)
        used = batches.row_weights()
        if isinstance(groups, pd.Series) and not groups.index.equals(
            X.index if isinstance(X, pd.DataFrame) else groups.index
        ):
            raise ValueError("groups has another index than X. Pass groups.loc[X.index].")
        labels, is_second = _two_groups(groups, used)
        for label, members in zip(labels, (~is_second, is_second), strict=True):
            if not (shares := Counts.of(batches.dataset, used * members).observed_shares).all():
                title = self._schema().title(int(shares.argmin()))
                raise ValueError(f"{title} is empty in the group {label!r}. Fit without it.")
        key = self._key_for(random_state)
        refits = self._refits(batches, key)
        i, j = _pairs(refits.graph)

        def network(weights: Floats, own_key: Key) -> Floats:
            own = refits.for_group(Counts.of(batches.dataset, weights))
            return _weights_at(own, i, j, own.fit(weights, own_key)[0])

        def networks(members: Any, own_key: Key) -> Floats:
            return np.array([network(used * own, own_key) for own in (~members, members)])

        def permuted(own_key: Key) -> Floats:
            return networks(np.random.default_rng(own_key).permutation(is_second), own_key)

        found = networks(is_second, fold(key, 2))
        both = np.concatenate([[found], self._replicated(permuted, n_permutations, fold(key, 3))])
        differences = both[:, 1] - both[:, 0]
        scores = abs(differences - differences.mean(axis=0)) / (differences.std(axis=0) + 1e-12)
        p_values = np.mean(scores.max(axis=1, initial=0)[:, None] >= scores[0], axis=0)
        strengths = np.diff(abs(both).sum(axis=2))[:, 0]
        strengths = abs(strengths - strengths.mean())
        columns = {"first_weight": found[0], "second_weight": found[1], "p_value": p_values}
        edges = _frame(self._schema(), i, j, columns).iloc[np.argsort(-scores[0], kind="stable")]
        return GroupComparison(
            p_value=float(p_values.min(initial=1)),
            strength_p_value=float(np.mean(strengths >= strengths[0])),
            groups=labels,
            edges=edges.reset_index(drop=True),
        )

    def _rows_to_resample(self, X: Any, sample_weight: ArrayLike | None) -> Batches:
        if hasattr(self, "components_"):
            raise ValueError(
                "Hidden units take over some links between columns, so the edges cannot be tested. "
                "Fit a BoltzmannMachine with n_components=0."
            )
        dataset = self._encode(X, unknown_as_missing=True)
        weights = without_empty_rows(dataset, check_weights(sample_weight, dataset.n_rows))
        batches = Batches.of(dataset, weights)
        if batches.counts.n_rows < MIN_ROWS:
            raise ValueError(f"X has too few rows to resample. Pass at least {MIN_ROWS}.")
        return batches

    def _refits(self, batches: Batches, key: Key) -> Refits:
        """Each fit has one thread, and the threads share the fits."""
        graph = self._graph(self._schema())
        return Refits.of(batches, self._grades(), graph, self._params(), kernels_for(1), key)

    def _replicated(self, statistic: Any, n_times: int, key: Key) -> Floats:
        n_threads = self._kernels().n_threads
        return replicated(statistic, int(n_times), key, n_threads, self._argument("verbose"))

    def _intervals(
        self, batches: Batches, i: Indices, j: Indices, weights: Floats, n_times: int, key: Key
    ) -> dict[str, Floats]:
        refits = self._refits(batches, key)
        l1 = getattr(self, "l1_", 0.0)
        selects_l1 = self._chosen("l1") is None
        n_rows = batches.counts.n_rows
        weights_at = partial(_weights_at, refits, i, j)

        def resampled(own_key: Key) -> Floats:
            params, rows = refits.fit(bootstrap_weights(batches, own_key), own_key)
            own = weights_at(params)
            is_kept = could_matter(own, n_rows) if selects_l1 else np.ones(len(own), bool)
            if l1:
                is_kept &= weights_at(refits.minimized(params, rows, self.weight_decay_, l1)) != 0
            return np.array([own, is_kept], np.float32)

        found = self._replicated(resampled, n_times, fold(key, 2))
        tail = (1 - CONFIDENCE) / 2
        low, high = np.quantile(found[:, 0], [tail, 1 - tail], axis=0, method="weibull")
        has_sign = np.not_equal(on_labels(self._schema()), np.array(None))
        is_size = ~(has_sign[i] & has_sign[j])
        # Noise adds to the square of a size: once in the rows, and once more in each resample.
        noise = np.maximum(np.mean(found[:, 0] ** 2, axis=0) - weights_at(refits.start) ** 2, 0)
        for end in low, high:
            end[is_size] = np.sqrt(np.maximum(end**2 - 2 * noise, 0))[is_size]
        # A penalised weight may lie outside, and the interval then reaches out to it.
        return {
            "low": np.where(weights != 0, np.minimum(low, weights), low),
            "high": np.where(weights != 0, np.maximum(high, weights), high),
            "selected": found[:, 1].mean(axis=0, dtype=np.float64),
        }


def _weights_at(refits: Refits, i: Indices, j: Indices, params: Params) -> Floats:
    return entries(edge_weights(params.weights, refits.grades), i, j)


def _two_groups(groups: ArrayLike, used: Floats) -> tuple[tuple[Any, Any], Any]:
    """The labels, and for each row whether it has the second."""
    if np.shape(groups) != used.shape:
        raise ValueError(f"groups has shape {np.shape(groups)}. Give a label for each row of X.")
    codes, labels = pd.factorize(np.asarray(groups, object), sort=True)
    if len(labels) != 2 or codes.min() < 0:
        found = "a missing value" if codes.min() < 0 else f"{len(labels)} labels"
        raise ValueError(f"groups has {found}. Pass only the rows of two groups.")
    if np.bincount(codes, used).min() < MIN_ROWS:
        raise ValueError(f"A group has too few rows to fit. Each needs at least {MIN_ROWS}.")
    return (labels[0], labels[1]), codes == 1
