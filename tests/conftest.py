import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from rbmkit import datasets
from rbmkit.backends._kernels import instruction_sets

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
