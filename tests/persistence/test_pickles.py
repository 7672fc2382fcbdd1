"""A pickle holds plain state, so that the inside of the package is free to change."""

import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rbmkit
from rbmkit import RBM
from rbmkit.objectives import weighted_gradient
from tests.release.inputs import BITS
from tests.release.pickled import CASES, unpickle

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


class PublicNamesOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.partition(".")[0] == "rbmkit":
            assert module in ("rbmkit", "rbmkit.words")
            assert name in (rbmkit if module == "rbmkit" else rbmkit.words).__all__
        return super().find_class(module, name)


@pytest.mark.parametrize("case", CASES)
def test_a_new_pickle_names_no_internal_class(case):
    model = unpickle(case)
    assert type(PublicNamesOnly(io.BytesIO(pickle.dumps(model))).load()) is type(model)


def test_a_pickle_of_a_later_version_is_refused():
    state = RBM().__getstate__()
    with pytest.raises(ValueError, match="Upgrade rbmkit"):
        RBM().__setstate__(state | {"_pickle_version": state["_pickle_version"] + 1})


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_edits_and_has_weights_of_its_own(duplicate):
    rbm = RBM(3, n_iter=1, random_state=0).fit(BITS)
    rbm.components_[0, 0], rbm.intercept_hidden_ = np.nan, np.arange(3.0)
    twin = duplicate(rbm)
    assert np.isnan(twin.components_[0, 0])
    twin.components_[:] = 0
    assert np.isnan(rbm.components_[0, 0])
    np.testing.assert_allclose(twin.transform(BITS[:1])[0], 1 / (1 + np.exp(-np.arange(3))), 1e-6)


def test_pickling_leaves_the_estimator_as_it_was():
    rbm, untouched = (RBM(3, n_iter=1, random_state=0).fit(BITS) for _ in range(2))
    pickle.dumps(rbm)
    assert_array_equal(rbm.partial_fit(BITS).components_, untouched.partial_fit(BITS).components_)


def test_a_shallow_copy_shares_the_weights():
    rbm = RBM(3, n_iter=1).fit(BITS)
    assert copy.copy(rbm).components_ is rbm.components_


class Counting:
    """Its state has the model, the last gradient, and one list twice, which also holds itself."""

    def init(self, model, data, key):
        steps = [0]
        steps.append(steps)
        return model, None, steps, steps

    def step(self, model, batch, state, key):
        first_model, _, steps, same = state
        steps[0] += 1
        self.seen = same[1][0]
        gradient = weighted_gradient(model, batch, np.zeros(len(batch)))
        return gradient, (first_model, gradient, steps, same)


def test_the_parts_of_a_users_state_still_refer_to_each_other():
    rbm = RBM(3, method=Counting(), n_iter=2, batch_size=100).fit(BITS[:200])
    twin = PublicNamesOnly(io.BytesIO(pickle.dumps(rbm))).load()
    assert twin.partial_fit(BITS[:100]).method.seen == 5


def test_the_model_and_the_gradient_that_an_old_objective_kept_are_found():
    # An objective is pickled before the fitted state, and so before any module that is gone.
    names = "backends.native\n_restore_model", "backends.interface\nWeightedRows"
    data = f"(crbmkit.estimators.rbm\nRBM\ncrbmkit.{names[0]}\ncrbmkit.{names[1]}\nt."
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[2].__module__)"
    printed = subprocess.check_output([sys.executable, "-c", program], input=data, text=True)
    assert printed.strip() == "rbmkit.backends.protocols"
