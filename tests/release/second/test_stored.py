"""All that the second release stored opens whole, and gives the answers that it gave."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rbmkit import load
from tests.release.inputs import BITS
from tests.release.pickled import state_of
from tests.release.results import assert_as_recorded, recorded
from tests.release.second import cases
from tests.release.second.cases import FILES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", cases.STORED)
def test_it_has_its_settings_and_attributes(name):
    expected = recorded(FILES / "states.json")[name]
    assert_as_recorded(state_of(cases.opened(name)), expected, 1e-6, 1e-9)


@pytest.mark.parametrize("name", cases.STORED)
def test_it_gives_its_answers_also_once_stored_anew(name, tmp_path):
    model = cases.opened(name)
    model.save(tmp_path / "model")
    expected = recorded(FILES / "answers.json")[name]
    for twin in model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_as_recorded(cases.answers(twin, name), expected)


@pytest.mark.parametrize("case", cases.WITH_CHECKPOINT)
def test_a_run_says_that_it_cannot_resume_and_keeps_its_checkpoint(case, tmp_path):
    path = shutil.copy(FILES / f"{case}.checkpoint", tmp_path)
    with pytest.raises(ValueError, match=r"another version of rbmkit.*warm_start"):
        cases.fit(case, checkpoint=path)
    assert Path(path).read_bytes() == (FILES / f"{case}.checkpoint").read_bytes()


@pytest.mark.parametrize("case", ["bits", "natural", "tempered", "pcd", "nce", "gaussian-hidden"])
def test_a_pickle_trains_on_with_the_state_that_its_file_leaves_out(case):
    pickled, saved = (cases.opened(f"{case}.{ending}") for ending in ("pkl", "rbm"))
    assert_array_equal(pickled.components_, saved.components_)
    moved, afresh = (model.partial_fit(BITS).components_ for model in (pickled, saved))
    assert not np.array_equal(moved, afresh)
