"""A Boltzmann machine as an Ising model or a QUBO, as dimod has them: p ∝ exp(−energy)."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from rbmkit.backends.protocols import Density
from rbmkit.core.params import Floats, Params

Couplings = dict[tuple[int, int], float]
Fields = Mapping[Any, float] | Sequence[float]


@dataclass(frozen=True, kw_only=True)
class Ising:
    """The energy Σ h[i]·sᵢ + Σ J[i, j]·sᵢ·sⱼ + offset, over spins of −1 (off) and +1 (on).

    The visible units are numbered from 0, and any hidden ones after them. It unpacks into the
    arguments of ``dimod.BQM.from_ising`` and of ``from_ising``.
    """

    __module__ = "rbmkit"

    h: dict[int, float]
    J: Couplings
    offset: float

    def __iter__(self) -> Iterator[Any]:
        return iter((self.h, self.J, self.offset))


@dataclass(frozen=True, kw_only=True)
class Qubo:
    """The energy Σ Q[i, j]·xᵢ·xⱼ + offset, over bits that are numbered as in `Ising`.

    It unpacks into the arguments of ``dimod.BQM.from_qubo`` and `BoltzmannMachine.from_qubo`.
    """

    __module__ = "rbmkit"

    Q: Couplings
    offset: float

    def __iter__(self) -> Iterator[Any]:
        return iter((self.Q, self.offset))


def _couplings(matrix: Floats) -> Couplings:
    rows = enumerate(matrix.tolist())
    return {(i, len(matrix) + j): value for i, row in rows for j, value in enumerate(row)}


def to_qubo(params: Params) -> Qubo:
    W, b, c = (array.astype(np.float64) for array in params.arrays)
    biases = {(i, i): -bias for i, bias in enumerate([*b.tolist(), *c.tolist()])}
    return Qubo(Q=biases | _couplings(-W), offset=0.0)


def to_ising(params: Params) -> Ising:
    W, b, c = (array.astype(np.float64) for array in params.arrays)
    fields = -np.concatenate([b / 2 + W.sum(axis=1) / 4, c / 2 + W.sum(axis=0) / 4])
    offset = -float(b.sum() / 2 + c.sum() / 2 + W.sum() / 4)
    return Ising(h=dict(enumerate(fields.tolist())), J=_couplings(-W / 4), offset=offset)


def binary_params(model: Density) -> Params:
    if not model.visible.is_binary or model.params.hidden_extras:
        raise ValueError(
            "Only a model of Bernoulli units has an Ising or QUBO form. Encode the table as bits, "
            "and fit that, with any hidden units Bernoulli too."
        )
    return model.params


def _edges(couplings: Any, factor: float) -> Couplings:
    """Each pair of a symmetric matrix once, unless its coupling is zero."""
    upper = sparse.csr_array(sparse.triu(couplings)).sorted_indices().tocoo()
    pairs = zip(upper.row.tolist(), upper.col.tolist(), strict=True)
    return dict(zip(pairs, (factor * upper.data).tolist(), strict=True))


def pairwise_qubo(params: Params) -> Qubo:
    J, b, _ = (array.astype(np.float64) for array in params.arrays)
    return Qubo(Q={(i, i): -x for i, x in enumerate(b.tolist())} | _edges(J, -1), offset=0.0)


def pairwise_ising(params: Params) -> Ising:
    J, b, _ = (array.astype(np.float64) for array in params.arrays)
    fields = -(b / 2 + J.sum(axis=1) / 4)
    offset = -float(b.sum() / 2 + J.sum() / 8)
    return Ising(h=dict(enumerate(fields.tolist())), J=_edges(J, -1 / 4), offset=offset)


def _graph(h: Fields, J: Any, name: str = "J") -> tuple[dict[Any, int], Floats, Any]:
    """The place of each spin, their fields, and the places of the two ends of each coupling."""
    if not isinstance(J, Mapping) or not all(isinstance(k, tuple) and len(k) == 2 for k in J):
        raise ValueError(
            f"{name} must be a dict from pairs of spins to their couplings, as in dimod."
        )
    fields = dict(h.items() if isinstance(h, Mapping) else enumerate(h))
    spins = list(dict.fromkeys([*fields, *(spin for pair in J for spin in pair)]))
    if all(isinstance(spin, int | np.integer) for spin in spins):
        spins.sort()
    if not spins:
        raise ValueError(f"{name} names no spin. Give it a pair of spins, and their coupling.")
    places = {spin: place for place, spin in enumerate(spins)}
    # Older SciPy's graph routines take only 32-bit indices.
    ends = np.array([[places[i], places[j]] for i, j in J], np.int32).reshape(-1, 2).T
    return places, np.array([fields.get(spin, 0.0) for spin in spins], np.float64), ends


def _matrix(h: Fields, J: Any, name: str) -> tuple[list[Any], Floats, Any, Floats]:
    """The spins, their fields, the sparse symmetric couplings, and what lay on their diagonal."""
    places, fields, ends = _graph(h, J, name)
    values = np.array(list(J.values()), np.float64)
    is_own = ends[0] == ends[1]
    diagonal = np.bincount(ends[0, is_own], values[is_own], len(places)).astype(np.float64)
    matrix = sparse.csr_array((values[~is_own], tuple(ends[:, ~is_own])), (len(places),) * 2)
    return list(places), fields, matrix + matrix.T, diagonal


def pairwise_from_ising(h: Fields, J: Any) -> tuple[list[Any], Floats, Floats]:
    """The spins, and the couplings and the biases of their bits. J[i, i] is only a constant."""
    spins, fields, couplings, _ = _matrix(h, J, "J")
    return spins, -4 * couplings, 2 * (couplings.sum(axis=1) - fields)


def pairwise_from_qubo(Q: Any) -> tuple[list[Any], Floats, Floats]:
    spins, _, couplings, diagonal = _matrix({}, Q, "Q")
    return spins, -couplings, -diagonal


def from_ising(
    h: Fields, J: Mapping[tuple[Any, Any], float], visible: Sequence[Hashable] | None
) -> Params:
    places, fields, ends = _graph(h, J)
    spins = list(places)
    shape = (len(spins), len(spins))
    values = np.array(list(J.values()), np.float64)
    if visible is None:
        first = _first_layer(ends, len(spins))
        # A coupling of zero is no edge. But if J lists just the pairs between two layers, as
        # `to_ising` does, it shows the layer of a spin that has no other couplings.
        sides = np.isin(ends, first)
        if len(J) != len(first) * (len(spins) - len(first)) or (sides[0] == sides[1]).any():
            first = _first_layer(ends[:, values != 0], len(spins))
    elif len(set(visible) & set(spins)) == len(visible):
        first = [places[spin] for spin in visible]
    else:
        raise ValueError("visible must name spins of h or J, each once.")
    is_visible = np.isin(np.arange(len(spins)), first)
    if len(within := np.flatnonzero((is_visible[ends[0]] == is_visible[ends[1]]) & (values != 0))):
        raise ValueError(
            f"J couples {list(J)[within[0]]!r}, which lie in one layer. An RBM has couplings only "
            "between its visible and its hidden spins."
        )
    if is_visible.all() or not is_visible.any():
        raise ValueError("An RBM needs a visible and a hidden spin. Name the former in visible.")
    couplings = sparse.csr_array((values, tuple(ends)), shape)
    W = -4 * (couplings + couplings.T)[first][:, ~is_visible].toarray()
    biases = -2 * fields
    return Params(W, biases[first] - W.sum(axis=1) / 2, biases[~is_visible] - W.sum(axis=0) / 2)


def _first_layer(edges: Any, n_spins: int) -> list[int]:
    """The spins at an even distance from the first one that they are linked to."""
    graph = sparse.csr_array((np.ones(edges.shape[1]), tuple(edges)), (n_spins, n_spins))
    _, parts = connected_components(graph, directed=False)
    firsts = np.unique(parts, return_index=True)[1]
    distances = dijkstra(graph, directed=False, indices=firsts, unweighted=True, min_only=True)
    return [int(place) for place in np.flatnonzero(distances % 2 == 0)]
