"""A GPU's larger batches cost no updates. These tests need neither PyTorch nor Triton."""

from types import SimpleNamespace

import pytest

from rbmkit.models.rbm.gpu.defaults import with_large_batches
from rbmkit.training.settings import Asked, Defaults, Length

LENGTH = Length(fewest=2000, most=30_000, work=1e6)


def on_gpu(n_rows, **asked):
    batches = SimpleNamespace(n_rows=n_rows)
    facts = SimpleNamespace(n_rows=n_rows, batches=batches, asked=Asked(**asked))
    return with_large_batches(Defaults(learning_rate=1, weight_decay=0, length=LENGTH), facts)


@pytest.mark.parametrize(
    ("n_rows", "asked", "batch_size"),
    [
        (1000, {}, 100),
        (20_000, {}, 384),
        (60_000, {}, 1024),
        (60_000, {"is_stream": True}, 100),
        (60_000, {"batch_size": 100}, 100),
        (60_000, {"batch_size": 4096}, 4096),
    ],
)
def test_an_automatic_length_has_the_updates_of_the_processor(n_rows, asked, batch_size):
    own = on_gpu(n_rows, **asked)
    assert own.batch_size == batch_size
    assert own.length.n_epochs(1, batch_size, 0) == pytest.approx(LENGTH.n_epochs(1, 100, 0), abs=1)


@pytest.mark.parametrize(("n_iter", "batch_size"), [(0, 100), (10, 100), (200, 384), (1000, 1024)])
def test_given_epochs_take_larger_batches_only_with_updates_to_spare(n_iter, batch_size):
    assert on_gpu(60_000, n_iter=n_iter).batch_size == batch_size
