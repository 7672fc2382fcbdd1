"""The ``graph`` of a `BoltzmannMachine`, from the forms in which users have one."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from rbmkit.core.arguments import Rule
from rbmkit.data.schema import Schema, column_number
from rbmkit.persistence.saving import label_from, plain_label

GRAPH = Rule(
    lambda x: isinstance(x, Collection) and not isinstance(x, str),
    "a list of pairs of columns or a NetworkX graph",
)


def _hashable(node: Any) -> Any:
    """A model file gives a tuple back as a list."""
    return label_from(plain_label(tuple(node))) if isinstance(node, list) else node


def _nodes_and_pairs(graph: Any) -> tuple[list[Any], list[Any]]:
    """Only a graph, or a dict of each node's neighbours, has an order of its nodes."""
    neighbours = getattr(graph, "adj", graph)
    is_dict = isinstance(neighbours, Mapping)
    if is_dict and all(isinstance(own, Collection) for own in neighbours.values()):
        return list(neighbours), [(a, b) for a, own in neighbours.items() for b in own]
    pairs = graph.tolist() if isinstance(graph, np.ndarray) else list(graph)
    for pair in pairs:
        if isinstance(pair, str) or not isinstance(pair, Collection) or len(pair) != 2:
            raise ValueError(
                f"graph holds {pair!r:.60}. List pairs of columns; for an adjacency matrix, those "
                "are numpy.argwhere(matrix)."
            )
    return [], pairs


def column_graph(graph: Any, schema: Schema) -> Any:
    """A sparse, symmetric Boolean matrix of columns × columns.

    Nodes are the names or numbers of columns. If none is, they are the columns in their order.
    """
    nodes, pairs = _nodes_and_pairs(graph)
    n_columns = schema.n_columns
    numbers = {name: number for number, name in enumerate(schema.names or range(n_columns))}
    if len(nodes) == n_columns and not any(node in numbers for node in nodes) and not schema.names:
        numbers = {node: number for number, node in enumerate(nodes)}

    def number_of(node: Any) -> int:
        if (node := _hashable(node)) not in numbers:
            numbers[node] = column_number(node, schema.names, n_columns, "graph")
        return numbers[node]

    ends = np.array([[number_of(a), number_of(b)] for a, b in pairs], np.int32).reshape(-1, 2).T
    if (is_loop := ends[0] == ends[1]).any():
        raise ValueError(
            f"graph couples {schema.title(int(ends[0, is_loop.argmax()]))} to itself. Leave that "
            "pair out."
        )
    matrix = sparse.csr_array((np.ones(ends.shape[1], bool), tuple(ends)), (n_columns, n_columns))
    return matrix + matrix.T
