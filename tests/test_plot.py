import matplotlib.pyplot as plt
import numpy as np
import pytest

from rbmkit import RBM, plot


@pytest.fixture(scope="module")
def rbm(digits):
    plt.switch_backend("agg")
    yield RBM(6, n_iter=5, random_state=0).fit(digits.train, X_val=digits.valid)
    plt.close("all")


def test_images_show_the_weights_and_the_samples(rbm):
    strongest = rbm.components_[np.linalg.norm(rbm.components_, axis=1).argmax()]
    shown = plot.filters(rbm).axes[0].images[0].get_array()[:8, :8].ravel()
    np.testing.assert_allclose(shown, strongest / abs(strongest).max())
    shown = plot.samples(rbm, shape=(4, 16), n_images=3).axes[0].images[0].get_array()[:4, :16]
    np.testing.assert_array_equal(shown.ravel(), rbm.sample(3, random_state=0)[0])
    with pytest.raises(ValueError, match="product is 64"):
        plot.filters(rbm, shape=(3, 3))


def test_curves_show_the_models_own_figures(rbm, digits):
    curve = plot.learning_curve(rbm).axes[0].containers[1][0]
    np.testing.assert_array_equal(curve.get_ydata(), rbm.history_["validation_log_likelihood"])
    joined = plot.annealing(rbm).axes[0].containers[0][0].get_ydata()
    np.testing.assert_allclose(np.float64(joined), rbm.log_partition().value, atol=0.2)
    [point] = plot.comparison({"sml": rbm}, digits.test).axes[0].containers[0][0].get_xdata()
    assert point == pytest.approx(rbm.score(digits.test))
