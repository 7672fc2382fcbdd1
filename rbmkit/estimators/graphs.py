"""The ``graph`` of a `BoltzmannMachine`, from the forms in which users have one."""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import sparse

from rbmkit.core.arguments import Rule
from rbmkit.data.schema import Schema, column_number
from rbmkit.persistence.saving import label_from

GRAPH = Rule(
    lambda x: isinstance(x, Collection) and not isinstance(x, str),
    "a list of pairs of columns or a NetworkX graph",
)


def _pairs(graph: Any) -> list[Any]:
    pairs = (
        graph.tolist()
        if isinstance(graph, np.ndarray)
        else list(graph.edges() if hasattr(graph, "adj") else graph)
    )
    for pair in pairs:
        if isinstance(pair, str) or not isinstance(pair, Collection) or len(pair) != 2:
            raise ValueError(
                f"graph holds {pair!r:.60}. List pairs of columns; for an adjacency matrix, those "
                "are numpy.argwhere(matrix)."
            )
    return pairs


def column_graph(graph: Any, schema: Schema) -> Any:
    """A sparse, symmetric Boolean matrix of columns × columns, from their names or numbers."""
    pairs = _pairs(graph)
    n_columns = schema.n_columns
    numbers = {name: number for number, name in enumerate(schema.names or range(n_columns))}

    def number_of(node: Any) -> int:
        # A model file gives a tuple back as a list.
        node = label_from(node) if isinstance(node, list) else node
        if isinstance(node, tuple) and node not in numbers:
            raise ValueError(
                f"graph has the node {node!r}, which is no column of X. Number the nodes as the "
                "columns are, such as by networkx.convert_node_labels_to_integers."
            )
        if node not in numbers:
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
