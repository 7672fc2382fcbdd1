"""How good fills and samples are. All tables are matrices from `data.as_numbers`."""

import numpy as np
from scipy.spatial import KDTree
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score


def fill_errors(filled, whole, is_hidden, is_label):
    """The mean over columns of RMSE over standard deviation, and of the share of wrong labels."""
    squares = np.where(is_label, filled != whole, ((filled - whole) / whole.std(axis=0)) ** 2)
    has_hidden = is_hidden.any(axis=0)
    means = (squares * is_hidden).sum(axis=0)[has_hidden] / is_hidden.sum(axis=0)[has_hidden]
    is_label = is_label[has_hidden]
    wrong = means[is_label].mean() if is_label.any() else np.nan
    return float(np.sqrt(means[~is_label]).mean()), float(wrong)


def coverage(draws, whole, is_hidden, rng):
    """The share of hidden values whose rank among the draws is in the central 90%.

    Ties are broken at random, so that it is 90% for calibrated draws however few they are.
    """
    below, equal = (draws < whole).sum(axis=0), (draws == whole).sum(axis=0)
    ranks = (below + rng.random(whole.shape) * (equal + 1)) / (len(draws) + 1)
    return float(np.mean(abs(ranks[is_hidden] - 0.5) < 0.45))


def detection_auc(samples, held_out, is_label, seed):
    """How well gradient boosting tells samples from real rows. At 0.5 it cannot."""
    X, y = np.vstack([samples, held_out]), np.repeat([1, 0], [len(samples), len(held_out)])
    model = HistGradientBoostingClassifier(categorical_features=is_label, random_state=seed)
    folds = StratifiedKFold(3, shuffle=True, random_state=seed)
    return float(cross_val_score(model, X, y, cv=folds, scoring="roc_auc").mean())


def distance_ratio(samples, held_out, train, is_label):
    """The median distance to the nearest training row: that of samples over that of real rows."""

    def points(X):
        labels = [X[:, [k]] == np.unique(train[:, k]) for k in np.flatnonzero(is_label)]
        return np.hstack([X[:, ~is_label] / train[:, ~is_label].std(axis=0), *labels])

    tree = KDTree(points(train))
    near, real = (np.median(tree.query(points(X))[0]) for X in (samples, held_out))
    return float(near / real)
