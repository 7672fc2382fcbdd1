import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from rbmkit import datasets
from rbmkit.backends._kernels import instruction_sets
from rbmkit.persistence.checkpoints import Checkpoint

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(scope="session", params=instruction_sets())
def instruction_set(request):
    return request.param


@pytest.fixture(scope="session")
def data_folder():
    if not os.environ.get("RBMKIT_DATA"):
        pytest.skip("needs real data: set RBMKIT_DATA")
    return Path(os.environ["RBMKIT_DATA"])


@pytest.fixture(autouse=True)
def seeded_global_state():
    """``random_state=None`` draws its key from this state. A failure must be repeatable."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def digits():
    return datasets.load_binarized_digits()


@pytest.fixture(scope="session")
def mnist(data_folder):
    return datasets.load_binarized_mnist()


@pytest.fixture
def ctrl_c_when(monkeypatch):
    """Within it, a fit saves any checkpoint and is interrupted once its learner meets a test."""

    @contextmanager
    def interrupting(is_due):
        def report(checkpoint, recipe, learner, *others):
            if is_due(learner):
                save(checkpoint, recipe, learner, *others)
                raise KeyboardInterrupt

        save = Checkpoint.save_if_due
        with monkeypatch.context() as patch:
            patch.setattr("rbmkit.training.loop.REPORT_SECONDS", 0)
            patch.setattr(Checkpoint, "save_if_due", report)
            with pytest.raises(KeyboardInterrupt):
                yield

    return interrupting
