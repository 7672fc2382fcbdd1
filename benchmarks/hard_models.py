"""Models whose log Z is known, and hard to estimate. Each family yields (model, log Z)."""

import warnings
from itertools import cycle, product

import numpy as np
from scipy.linalg import block_diag

from benchmarks import report
from rbmkit import RBM
from rbmkit.datasets import load_binarized_digits, load_binarized_mnist

SETS = ("adult", "connect4", "dna", "mushrooms", "ocr_letters", "plants")
TRAINERS = [{"method": method} for method in (*report.METHODS, "ratio_matching", "mpf")]


def estimator(params, data=None):
    W, b, c = params
    return RBM.from_params(W.T, b, c, data=data)


def _params(rbm):
    return rbm.components_.T, rbm.intercept_visible_, rbm.intercept_hidden_


def _known(rbm):
    return rbm, rbm.log_partition("exact").value


def _training_sets():
    yield load_binarized_digits().train
    yield from (report.density_set(name)["train"][:2000] for name in SETS)
    yield load_binarized_mnist().train[:2000]


def _fit(rows, rng, **settings):
    n_hidden, seed = int(rng.integers(12, 21)), int(rng.integers(2**31))
    with warnings.catch_warnings(action="ignore"):
        return RBM(n_hidden, early_stopping=False, random_state=seed, **settings).fit(rows)


def _with_and_without_data(fitted):
    for rbm, keeps_data in zip(fitted, cycle([True, True, False, True, False]), strict=False):
        yield _known(rbm if keeps_data else estimator(_params(rbm)))


def trained(rng):
    """Every method on every set."""
    return _with_and_without_data(
        _fit(
            rows,
            rng,
            n_iter=10 if trainer["method"] in ("ratio_matching", "mpf") else 60,
            **trainer,
        )
        for rows, trainer in product(_training_sets(), TRAINERS)
    )


def badly_trained(rng):
    """CD-1 and pseudolikelihood with no decay, and rates that are far too high."""
    settings = [
        {"method": "cd", "gibbs_steps": 1},
        {"method": "cd", "gibbs_steps": 1, "optimizer": "sgd", "learning_rate": 0.5},
        {"method": "pseudolikelihood", "learning_rate": 0.05},
        {"method": "nce", "noise": "independent"},
        {"gibbs_steps": 1, "optimizer": "sgd", "learning_rate": 5.0},
        {"gibbs_steps": 1, "learning_rate": 1.0},
    ]
    return _with_and_without_data(
        _fit(rows, rng, n_iter=100, weight_decay=0, sampler="gibbs", **setting)
        for rows, setting in product(_training_sets(), settings)
    )


def multimodal(rng):
    """Hidden units that each store a pattern, at biases that give the patterns similar mass."""
    for n_visible, n_modes, depth in product((30, 100, 300), (2, 3, 5, 8), (1.0, 2.0, 4.0)):
        signs = rng.choice([-1.0, 1.0], (n_visible, n_modes))
        W = depth * signs
        c = -np.logaddexp(0, W).sum(axis=0) + n_visible * np.log(2) + rng.normal(size=n_modes)
        patterns = np.repeat(signs.T > 0, 20, axis=0) if rng.random() < 0.5 else None
        yield _known(estimator((W, np.zeros(n_visible), c), patterns))


def switches(rng):
    """Blocks that each keep off or on, so that modes combine. Any data shows one mode alone."""
    for n_blocks, size, log_odds in product((4, 8, 25), (6, 20), (-5, -3, 0)):
        weight = rng.uniform(6, 10)
        off, on = size * np.logaddexp(0, -weight / 2), size * np.logaddexp(0, weight / 2)
        W = np.kron(np.eye(n_blocks), np.full((size, 1), weight))
        params = W, np.full(len(W), -weight / 2), np.full(n_blocks, log_odds + off - on)
        data = np.zeros((50, len(W))) if rng.random() < 0.7 else None
        yield estimator(params, data), n_blocks * (off + np.logaddexp(0, log_odds))


def random_weights(rng):
    """Spin glasses, from warm to frozen."""
    for n_visible, n_hidden, scale in product((20, 60, 200), (12, 20), (0.3, 0.6, 1.0, 2.0, 4.0)):
        W = rng.normal(0, scale, (n_visible, n_hidden))
        yield _known(estimator((W, -W.sum(axis=1) / 2, -W.sum(axis=0) / 2)))


def random_blocks(rng):
    """Products of eight small spin glasses, whose modes combine."""
    for scale, is_centred, _ in product((1.0, 2.0, 3.0), (False, True), range(8)):
        parts = []
        for W in rng.normal(0, scale, (8, 12, 6)):
            b, c = (rng.normal(0, 0.5, n) - is_centred * W.sum(k) / 2 for k, n in [(1, 12), (0, 6)])
            parts.append((W, b, c))
        W, b, c = zip(*parts, strict=True)
        rbm = estimator((block_diag(*W), np.concatenate(b), np.concatenate(c)))
        yield rbm, sum(_known(estimator(part))[1] for part in parts)


def narrow_modes(rng):
    """A mode that the biases hide from every random start, beside its lighter mirror image."""
    params = report.published_params("narrow_mode")
    return (_known(estimator(params)) for _ in range(10))


def independent_blocks(rng):
    """Up to 768 × 240: small trained models side by side, so that log Z is the sum of theirs."""
    digits = load_binarized_digits().train
    trainers = [*TRAINERS[:4], {"method": "cd", "gibbs_steps": 1}]
    parts = [_known(_fit(digits, rng, n_iter=100, **trainer)) for trainer in trainers * 3]
    for n_blocks, number in product((2, 4, 8, 12), range(12)):
        chosen = [parts[k] for k in rng.choice(len(parts), n_blocks)]
        W, b, c = zip(*(_params(rbm) for rbm, _ in chosen), strict=True)
        data = np.hstack([rng.permutation(digits) for _ in chosen]) if number % 2 else None
        rbm = estimator((block_diag(*W), np.concatenate(b), np.concatenate(c)), data)
        yield rbm, sum(log_z for _, log_z in chosen)


FAMILIES = (
    trained,
    badly_trained,
    multimodal,
    switches,
    random_weights,
    random_blocks,
    narrow_modes,
    independent_blocks,
)
