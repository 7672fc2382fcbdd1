"""Did two sides do the same work? Their random numbers differ, so most checks are statistical."""

import numpy as np
from scipy.special import expit

ERRORS = 5
MIN_CHAINS = 10
FIT_TOLERANCE = 0.15
# Most of a short run's movement is the noise of its chains.
MIN_AGREEMENT = 0.2


def _same_arrays(arguments, ours, theirs, label):
    np.testing.assert_allclose(theirs, ours, atol=3e-3 * abs(ours).max(), err_msg=label)


def _same_means(arguments, ours, theirs, label):
    error = np.sqrt((np.var(ours) + np.var(theirs)) / len(ours))
    if len(ours) >= MIN_CHAINS and abs(np.mean(ours) - np.mean(theirs)) > ERRORS * error:
        raise AssertionError(f"{label} gives {np.mean(theirs)}, not {np.mean(ours)} ± {error}.")


def _same_chains(arguments, ours, theirs, label):
    """They must be as likely, and have gone as far from their starts."""
    (W, b, c), starts, _ = arguments
    _same_means(arguments, *((v != starts).sum(axis=1) for v in (ours, theirs)), label)
    scores = (v @ b + np.logaddexp(0, v @ W + c).sum(axis=1) for v in (ours, theirs))
    _same_means(arguments, *scores, label)


def _same_categorical_chains(arguments, ours, theirs, label):
    params, starts, n_steps = arguments
    units = np.eye(len(params[1]) // starts.shape[1], dtype=np.float32)
    starts, ours, theirs = (
        units[codes.astype(int)].reshape(len(codes), -1) for codes in (starts, ours, theirs)
    )
    _same_chains((params, starts, n_steps), ours, theirs, label)


def _same_fit(arguments, ours, theirs, label):
    """The sides start and shuffle differently, but must come to reconstruct rows about as well."""
    few = arguments[1][:1000]
    ours, theirs = (
        np.mean((few - expit(expit(few @ W + c) @ W.T + b)) ** 2) for W, b, c in (ours, theirs)
    )
    if not abs(theirs / ours - 1) < FIT_TOLERANCE:
        raise AssertionError(f"{label} reconstructs with an error of {theirs}, not {ours}.")


def _same_steps(arguments, ours, theirs, label):
    """In both blocks of a DBM's weights, the sides must move about as far, and the same way."""
    (start, *_), _, batches, *_ = arguments
    for rows in (slice(batches.shape[2]), slice(batches.shape[2], None)):
        a, b = ((W - start)[rows].ravel() for W, *_ in (ours, theirs))
        ratio, agreement = np.linalg.norm(b) / np.linalg.norm(a), np.corrcoef(a, b)[0, 1]
        if not (abs(ratio - 1) < FIT_TOLERANCE and agreement > MIN_AGREEMENT):
            raise AssertionError(
                f"{label} moves {ratio} as far, with a correlation of {agreement}."
            )


CHECKS = {
    "gibbs": _same_chains,
    "categorical_gibbs": _same_categorical_chains,
    "anneal": _same_means,
    "epoch": _same_fit,
    "pseudolikelihood": _same_arrays,
    "deep_updates": _same_steps,
    "transform": _same_arrays,
}


def check(work, arguments, ours, theirs, label):
    parts = theirs if isinstance(theirs, tuple) else [theirs]
    if not all(np.isfinite(part).all() for part in parts):
        raise AssertionError(f"{label} gives values that are not finite.")
    CHECKS[work](arguments, ours, theirs, label)
