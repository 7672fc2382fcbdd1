"""What the command, the plots and the tools for sequences read of a fitted estimator."""

from typing import Any

from rbmkit.backends.protocols import Density
from rbmkit.data.schema import Schema
from rbmkit.data.table import Table
from rbmkit.estimators.base import BaseMachine
from rbmkit.estimators.cells import CellScores
from rbmkit.estimators.density import ConditionalModel


def schema_of(estimator: BaseMachine) -> Schema:
    return estimator._schema()


def density_of(estimator: BaseMachine) -> Density:
    """The model that has the log Z."""
    return estimator._model()


def table_of(estimator: BaseMachine, X: Any) -> Table:
    return Table(X, estimator._kernels())


def check_columns(estimator: BaseMachine, X: Any) -> None:
    """Refuse rows that the estimator could not take."""
    estimator._encode(X, unknown_as_missing=True)


def method_of(estimator: BaseMachine) -> str:
    """The name of the training method, with "auto" resolved."""
    return estimator._method_name


def cell_scores_of(estimator: ConditionalModel, X: Any) -> CellScores:
    return estimator._cell_scores(X)
