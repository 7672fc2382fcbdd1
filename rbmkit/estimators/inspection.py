"""What the command, the plots and the tools for sequences use of a fitted estimator."""

from dataclasses import replace
from typing import Any, TypeVar

from rbmkit.backends.protocols import Density
from rbmkit.data.counts import Counts
from rbmkit.data.focus import Focus
from rbmkit.data.schema import Schema
from rbmkit.data.table import Table
from rbmkit.estimators.base import BaseMachine
from rbmkit.estimators.cells import CellScores
from rbmkit.estimators.density import ConditionalModel

Machine = TypeVar("Machine", bound=BaseMachine)


def schema_of(estimator: BaseMachine) -> Schema:
    return estimator._schema()


def density_of(estimator: BaseMachine) -> Density:
    """The model that has the log Z."""
    return estimator._model()


def counts_of(estimator: BaseMachine) -> Counts | None:
    """Those of the training rows. A model that was given by its parameters may have none."""
    estimator._schema()
    return estimator._state.counts


def with_focus(estimator: Machine, focus: Focus) -> Machine:
    """Give a focus to a model whose columns are numbered as in an alignment."""
    schema = estimator._schema().with_focus(focus)
    estimator._set_state(replace(estimator._state, schema=schema))
    return estimator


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
