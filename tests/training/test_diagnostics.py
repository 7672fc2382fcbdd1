import pytest
from sklearn.exceptions import ConvergenceWarning

from rbmkit import RBM
from tests.rasters import Population


@pytest.fixture
def raster(rng):
    return Population.random(rng, n_cells=100, n_assemblies=4, size=20).record(3000, rng)


@pytest.mark.parametrize("hidden", ["bernoulli", "drelu"])
@pytest.mark.parametrize("penalty", ["l1", "weight_decay"])
def test_a_penalty_that_zeroes_all_weights_says_so(raster, penalty, hidden):
    rbm = RBM(8, hidden=hidden, n_iter=20, gibbs_steps=1, **{penalty: 2})
    with pytest.warns(ConvergenceWarning, match=f"{penalty}=2 .*all weights.*ower {penalty}"):
        rbm.fit(raster)
    assert abs(rbm.components_).max() < 0.01


def test_a_penalty_that_leaves_some_weights_is_not_blamed(raster):
    assert RBM(8, l1=0.001, n_iter=20, gibbs_steps=1).fit(raster).components_.max() > 1


def test_a_penalty_is_not_blamed_for_weights_that_have_had_no_time_to_grow(raster):
    assert RBM(8, l1=1e-5, n_iter=1, learning_rate=1e-4).fit(raster).components_.max() < 0.05
