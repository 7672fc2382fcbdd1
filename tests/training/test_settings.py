"""What "auto" resolves to, and that it does so smoothly, for one parameter at a time."""

from functools import cache

import numpy as np
import pytest

from rbmkit import DBM, DBN, RBM, BoltzmannMachine, RBMImputer
from rbmkit.training.descent import Descent


class Resolved(Exception):
    pass


@cache
def rows(n_rows, n_columns):
    """Bits that depend on one hidden factor. Integers make them the same on every machine."""
    row, column = np.indices((n_rows, n_columns), np.uint64)
    hashed = (row * np.uint64(7919) + column * np.uint64(104_729) + np.uint64(1)) ** np.uint64(3)
    return (hashed % np.uint64(1009) < 200 + 300 * (row % np.uint64(2))).astype(np.uint8)


@pytest.fixture
def settings_of(monkeypatch):
    """Those of an estimator's first stage of minibatch training, which is not run."""

    def stop(descent, clock):
        raise Resolved(descent.settings)

    def find(estimator, n_rows=2000, n_columns=100):
        with pytest.raises(Resolved) as stopped:
            estimator.set_params(random_state=0).fit(rows(n_rows, n_columns))
        return stopped.value.args[0]

    monkeypatch.setattr(Descent, "steps", stop)
    return find


NAMES = "n_iter", "batch_size", "gibbs_steps", "learning_rate", "weight_decay", "early_stopping"
TABLE = [
    # The estimator, its rows and columns, and the settings in the order of NAMES.
    (RBM(), (100, 20), (1000, 100, 15, 0.0353, 0.0152, True)),
    (RBM(), (2000, 100), (1112, 100, 15, 0.015, 0.00295, True)),
    (RBM(), (2000, 500), (1112, 100, 5, 0.00438, 0.0147, True)),
    (RBM(1000), (40000, 200), (36, 100, 3, 0.0076, 0.000218, True)),
    (RBM(max_time=600), (20000, 100), (None, 400, 108, 0.015, 0.000234, True)),
    (RBM(method="cd"), (2000, 100), (1112, 100, 20, 0.015, 0.00295, True)),
    (RBM(method="nce"), (2000, 100), (1112, 100, 15, 0.015, 0.00295, True)),
    (RBM(method="pseudolikelihood"), (2000, 100), (1112, 100, 0, 0.015, 0.00497, True)),
    (RBM(hidden="drelu"), (2000, 100), (507, 100, 15, 0.00744, 0.00508, True)),
    (RBMImputer(), (2000, 100), (500, 100, 0, 0.03, 0.00227, False)),
    (BoltzmannMachine("sml", weight_decay=0.01), (2000, 100), (250, 200, 5, 0.00883, 0.01, False)),
    (DBM(), (2000, 100), (1112, 100, 15, 0.015, 0.00295, True)),
    (DBN(), (2000, 100), (1112, 100, 15, 0.015, 0.00295, True)),
]  # fmt: skip


@pytest.mark.parametrize(("estimator", "shape", "expected"), TABLE, ids=str)
def test_the_table_of_resolved_settings(estimator, shape, expected, settings_of):
    settings = settings_of(estimator, *shape)
    found = np.array([getattr(settings, name) for name in NAMES], float)
    np.testing.assert_allclose(found, np.array(expected, float), rtol=0.02)


@pytest.mark.parametrize(
    ("given", "follows"),
    [
        ({"learning_rate": 0.1}, ()),
        ({"weight_decay": 0.1}, ()),
        ({"n_chains": 7}, ()),
        ({"n_iter": 300}, ()),
        ({"optimizer": "sgd"}, ("learning_rate",)),
        # The number of passes fills a budget of work.
        ({"gibbs_steps": 200}, ("n_iter",)),
        ({"batch_size": 20}, ("n_iter", "n_chains")),
    ],
    ids=str,
)
def test_setting_one_parameter_leaves_the_other_choices(given, follows, settings_of):
    usual, own = (vars(settings_of(RBM(early_stopping=True, **given))) for given in ({}, given))
    # These two only record whether the user has set a parameter.
    changed = {name for name in usual if usual[name] != own[name]} - {"is_open_ended", "can_smooth"}
    assert changed == {*given, *follows} - {"optimizer"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "sizes",
    [
        [(1000, n_hidden) for n_hidden in np.geomspace(300, 3000, 25).astype(int)],
        [(n_rows, 2500) for n_rows in np.geomspace(6000, 60_000, 25).astype(int)],
    ],
    ids=["weights", "rows"],
)
def test_a_tenth_more_changes_no_setting_by_much_more(sizes, settings_of):
    found = [settings_of(RBM(n_hidden), n_rows) for n_rows, n_hidden in sizes]
    for name in NAMES[:-1]:
        values = np.array([getattr(settings, name) for settings in found])
        is_small = abs(np.diff(np.log(values))) < np.log(1.25)
        is_next_integer = (values.dtype.kind == "i") & (abs(np.diff(values)) == 1)
        assert (is_small | is_next_integer).all(), name
