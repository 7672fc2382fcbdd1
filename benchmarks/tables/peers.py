"""The peers. Each takes a matrix from `data.as_numbers`, and a mask of the columns of labels."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegression

N_TREES, N_ROUNDS = 40, 3
MAX_DECIMALS = 6
EM_STEPS = 15


def made_legal(filled, X):
    """Within each column's observed range, and at its precision."""
    filled = filled.copy()
    for k, column in enumerate(X.T):
        seen = column[~np.isnan(column)]
        fitting = (d for d in range(MAX_DECIMALS) if (seen.round(d) == seen).all())
        filled[:, k] = filled[:, k].clip(seen.min(), seen.max()).round(next(fitting, MAX_DECIMALS))
    return np.where(np.isnan(X), filled, X)


def mean_or_mode(X, is_label, seed):
    modes = stats.mode(X, nan_policy="omit").mode
    return np.where(np.isnan(X), np.where(is_label, modes, np.nanmean(X, axis=0)), X)


def _one_hot(X, is_label):
    """The matrix with a column for each label, and the original column of each new one."""
    parts = [
        np.where(np.isnan(x), np.nan, x == np.arange(np.nanmax(x) + 1)) if label else x
        for x, label in zip(X.T[:, :, None], is_label, strict=True)
    ]
    return np.hstack(parts), np.repeat(np.arange(len(parts)), [p.shape[1] for p in parts])


def miss_forest(X, is_label, seed):
    """Stekhoven & Bühlmann (2012), on scikit-learn's forests."""
    filled, is_missing = mean_or_mode(X, is_label, seed), np.isnan(X)
    order = np.argsort(is_missing.sum(axis=0), kind="stable")
    for k in np.tile(order[is_missing[:, order].any(axis=0)], N_ROUNDS):
        forest = RandomForestClassifier if is_label[k] else RandomForestRegressor
        others, rows = np.delete(filled, k, axis=1), is_missing[:, k]
        model = forest(N_TREES, random_state=seed).fit(others[~rows], filled[~rows, k])
        filled[rows, k] = model.predict(others[rows])
    return filled


def mice_forest(X, is_label, seed):
    """With no mean matching, which adds noise for the sake of multiple imputation."""
    import miceforest

    frame = pd.DataFrame(X).add_prefix("x")
    frame = frame.astype(dict.fromkeys(frame.columns[is_label], "category"))
    with warnings.catch_warnings(action="ignore"):
        kernel = miceforest.ImputationKernel(frame, mean_match_candidates=0, random_state=seed)
        kernel.mice(N_ROUNDS, num_threads=1)
    return kernel.complete_data().to_numpy(float)


def iterative(X, is_label, seed):
    wide, owners = _one_hot(X, is_label)
    center, scale = np.nanmean(wide, axis=0), np.nanstd(wide, axis=0) + 1e-12
    with warnings.catch_warnings(action="ignore"):
        wide = IterativeImputer(random_state=seed).fit_transform((wide - center) / scale)
    filled = X.copy()
    filled[:, ~is_label] = (wide * scale + center)[:, ~is_label[owners]]
    # The indicators of one column predict each other, so the rounds leave them at their means.
    for k in np.flatnonzero(is_label):
        others, rows = wide[:, owners != k], np.isnan(X[:, k])
        model = LogisticRegression(max_iter=500).fit(others[~rows], X[~rows, k])
        filled[rows, k] = model.predict(others[rows])
    return filled


def _normal_scores(X):
    ranks = stats.rankdata(X, axis=0, nan_policy="omit")
    return stats.norm.ppf(ranks / (np.sum(~np.isnan(X), axis=0) + 1))


def _conditionals(Z, covariance):
    """The rows with their missing scores at the conditional mean, and the covariance of each."""
    is_missing, precision = np.isnan(Z), np.linalg.inv(covariance)
    both = is_missing[:, :, None] & is_missing[:, None, :]
    covariances = np.linalg.inv(np.where(both, precision, np.eye(Z.shape[1]))) * both
    Z = np.nan_to_num(Z)
    return Z - np.einsum("rij,rj->ri", covariances, Z @ precision), covariances


def copula(X, is_label, seed):
    """A Gaussian copula, fitted by EM. A cell gets its conditional mean or its likeliest label."""
    Z, covariance = _normal_scores(X), np.eye(X.shape[1])
    for _ in range(EM_STEPS):
        means, covariances = _conditionals(Z, covariance)
        covariance = means.T @ means / len(Z) + covariances.mean(axis=0)
    noise, filled = stats.norm.ppf((np.arange(40) + 0.5) / 40), X.copy()
    for k, rows in enumerate(np.isnan(X).T):
        scores = means[rows, k, None] + np.sqrt(covariances[rows, k, k, None]) * noise
        values = np.quantile(X[~rows, k], stats.norm.cdf(scores), method="inverted_cdf")
        filled[rows, k] = stats.mode(values, axis=1).mode if is_label[k] else values.mean(axis=1)
    return filled


def copula_samples(X, n_samples, seed):
    correlations = np.corrcoef(_normal_scores(X).T)
    rng = np.random.default_rng(seed)
    levels = stats.norm.cdf(rng.multivariate_normal(np.zeros(X.shape[1]), correlations, n_samples))
    pairs = zip(X.T, levels.T, strict=True)
    return np.column_stack([np.quantile(x, u, method="inverted_cdf") for x, u in pairs])


IMPUTERS = {
    "missForest": miss_forest,
    "miceforest": mice_forest,
    "iterative": iterative,
    "copula": copula,
    "mean": mean_or_mode,
}
