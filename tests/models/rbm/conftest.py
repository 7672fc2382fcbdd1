import pytest

from rbmkit.models.rbm import native, rounding


@pytest.fixture
def float32_chains(monkeypatch):
    """Keep chains off the fixed-point path, whose random numbers are not the reference's."""
    monkeypatch.setattr(native, "pays_to_round", lambda run, size: False)


@pytest.fixture
def fixed_chains(monkeypatch):
    """Put small models on the fixed-point path as well."""
    for name in ("MIN_SIZE", "MIN_WEIGHED_SIZE", "MIN_WEIGHED_WORK"):
        monkeypatch.setattr(rounding, name, 0)


@pytest.fixture(params=["float32_chains", "fixed_chains"])
def both_kinds_of_chains(request):
    request.getfixturevalue(request.param)
