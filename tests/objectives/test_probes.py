"""Training removes a mode that its chains would never find."""

import numpy as np
import pandas as pd
import pytest

from rbmkit import RBM


def test_an_rbm_on_ordinal_columns_gives_back_the_mass_of_a_mode_far_from_its_rows():
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 8, (2000, 40)) * 1.5)
    rbm = RBM(4, visible="ordinal", sampler="gibbs", n_iter=0, random_state=0).fit(X)
    sound = rbm.score(X)
    # One hidden unit puts every column at its top level, and then has nearly all the mass.
    weights = np.tile(np.linspace(-7, 7, 8), 40)
    rbm.components_[0] = weights
    rbm.intercept_hidden_[0] = 5 - np.log(np.mean(np.exp(weights))) * 40
    with pytest.warns(UserWarning, match="far from the data"):
        assert rbm.score(X) < sound - 4

    rbm.set_params(warm_start=True, n_iter=50, weight_decay=0).fit(X)
    assert rbm.score(X) > sound - 0.3
