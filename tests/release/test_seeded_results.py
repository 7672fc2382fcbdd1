"""Seeded results are those of the release.

This is a scaffold for moving code. When the draws change on purpose, delete it, `seeded.json` and
the line of `record.py` that writes that file.
"""

import platform
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from scipy import sparse

from rbmkit import BernoulliRBM, RBMClassifier, RBMImputer, compare
from rbmkit.words import LanguageModel
from tests.release import pickled, test_checkpoints
from tests.release.inputs import (
    BITS,
    CODES,
    FRAME,
    GREY,
    LABELS,
    METHODS,
    METHODS_FOR_BITS,
    POLARS,
    REALS,
    TEXT,
    WEIGHTS,
    tiny,
    with_missing,
)
from tests.release.results import assert_as_recorded, recorded

pytestmark = [
    pytest.mark.skipif(
        platform.machine().lower() not in ("x86_64", "amd64"),
        reason="the results were recorded on x86-64, and other processors round differently",
    ),
    # Models this briefly trained draw warnings about their quality.
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


@pytest.fixture(autouse=True)
def baseline_kernels(monkeypatch):
    monkeypatch.setenv("RBMKIT_ISA", "baseline")


def parameters(model):
    names = ("components_", "intercept_visible_", "intercept_hidden_")
    return {name: getattr(model, name) for name in names}


def summary(rbm, X):
    annealed = rbm.log_partition("ais", n_steps=20, n_chains=16)
    return parameters(rbm) | {
        "counts": [rbm.n_iter_, rbm.n_updates_],
        "history": [v for name, v in sorted(rbm.history_.items()) if name != "seconds"],
        "exact log Z": rbm.log_partition("exact").value,
        "annealed log Z": [annealed.value, annealed.stderr],
        "scores": rbm.score_samples(X[:6]),
        "samples": rbm.sample(4, random_state=1),
    }


def fitted(X, sample_weight=None, X_val=None, **settings):
    return summary(tiny(**settings).fit(X, sample_weight=sample_weight, X_val=X_val), X)


def streamed(X, **settings):
    rbm = tiny(**settings)
    for piece in (X[:50], X[50:200], X[200:]):
        rbm.partial_fit(piece)
    return summary(rbm, X)


def warm_started(X, **settings):
    return summary(tiny(warm_start=True, **settings).fit(X).fit(X[:200]), X)


def imputed(X, given, **settings):
    rbm, rows = tiny(**settings).fit(X), with_missing(X)[:8]
    return {
        "impute": rbm.impute(rows),
        "draws": rbm.impute(rows, n_draws=2, random_state=1)[1],
        "impute_proba": rbm.impute_proba(rows),
        "transform": rbm.transform(rows),
        "given": rbm.sample(4, given=given, random_state=1),
    }


def estimated(method):
    log_z = tiny(n_iter=30).fit(BITS).log_partition(method)
    return {"log Z": [log_z.value, log_z.stderr, log_z.forward]}


def mixed():
    rbm = tiny(n_iter=30, n_temperatures=3).fit(BITS)
    mixing = rbm.diagnose_mixing()
    return {
        "mixing": [mixing.autocorrelation_time, mixing.r_hat, *mixing.swap_rates],
        "ladder": [*rbm.inverse_temperatures_, *rbm.swap_rates_],
        "gibbs": rbm.gibbs(BITS[:4], 3, random_state=1),
    }


def compared(method):
    result = compare(tiny(n_iter=30).fit(BITS), tiny(3).fit(BITS), BITS, method=method)
    return {"result": [result.difference, result.stderr, result.log_z_ratio]}


def classified(X, X_unlabeled=None, **settings):
    classifier = tiny(kind=RBMClassifier, **settings).fit(X, LABELS, X_unlabeled=X_unlabeled)
    return parameters(classifier) | {"predict_proba": classifier.predict_proba(X[:6])}


def filled(X):
    imputer = tiny(kind=RBMImputer, learning_rate="auto").fit(X := with_missing(X))
    return parameters(imputer.rbm_) | {"transform": imputer.transform(X[:8])}


def drop_in():
    model = tiny(kind=BernoulliRBM).fit(BITS).partial_fit(BITS[:10])
    return parameters(model) | {"score": model.score(BITS)}


def language(method):
    model = tiny(kind=LanguageModel, method=method, context_size=2).fit(TEXT)
    return {
        "word_vectors_": model.word_vectors_,
        "predict_proba": model.predict_proba(["dogs", "cats chase"]),
        "score": model.score(TEXT),
        "sample": list(map(" ".join, model.sample(3, random_state=1))),
    }


def resumed(run):
    with TemporaryDirectory() as folder:
        rbm = test_checkpoints.resume(run, folder)
    return parameters(rbm) | {"counts": [rbm.n_iter_, rbm.n_updates_]}


def unpickled(case):
    model, X = pickled.unpickle(case), pickled.CASES[case][0]
    drawn = {"samples": model.sample(4, random_state=1)} if case.startswith("scored") else {}
    return drawn | parameters(model.partial_fit(X[:10] if case == "bernoulli" else X))


TABLES = {
    "grey": (GREY, "bernoulli"),
    "categorical": (CODES, "categorical"),
    "gaussian": (REALS, "gaussian"),
    "pandas": (FRAME, "auto"),
    "polars": (POLARS, "auto"),
}
CASES = {
    **{f"bits-{name}": partial(fitted, BITS, **s) for name, s in METHODS_FOR_BITS.items()},
    "bits-rbm-noise": lambda: fitted(BITS, method="nce", noise=tiny(3).fit(BITS)),
    **{name: partial(fitted, X, visible=visible) for name, (X, visible) in TABLES.items()},
    **{
        f"pandas-{name}": partial(fitted, FRAME, visible="auto", **s)
        for name, s in METHODS.items()
        if s
    },
    "spins": partial(fitted, 2 * BITS - 1),
    "cut": partial(fitted, GREY, binarize=0.7),
    "sparse": partial(fitted, sparse.csr_array(BITS)),
    "wide": partial(fitted, np.tile(BITS, 7), n_components=5),
    **{
        f"missing-bits-{name}": partial(fitted, with_missing(BITS), **METHODS[name])
        for name in ("sml", "cd", "pseudolikelihood", "nce")
    },
    **{
        f"missing-{name}": partial(fitted, with_missing(X), visible=visible)
        for name, (X, visible) in TABLES.items()
    },
    "weights-bits": partial(fitted, BITS, WEIGHTS),
    "whole-weights-bits": partial(fitted, BITS, 2 * WEIGHTS),
    "weights-pandas": partial(fitted, with_missing(FRAME), WEIGHTS, visible="auto"),
    "X_val-bits": partial(fitted, BITS[:200], X_val=BITS[200:]),
    "X_val-pandas": partial(fitted, FRAME[:200], X_val=FRAME[200:], visible="auto"),
    "defaults": partial(fitted, BITS, n_iter="auto", learning_rate="auto"),
    **{
        f"auto-rate-{name}": partial(fitted, X, visible=visible, learning_rate="auto")
        for name, (X, visible) in TABLES.items()
    },
    "auto-rate-sgd": partial(fitted, BITS, optimizer="sgd", learning_rate="auto"),
    "auto-rate-stream": partial(streamed, BITS, learning_rate="auto"),
    "stopped-early": partial(
        fitted, BITS[:20], X_val=BITS[200:], n_iter=400, learning_rate=0.1, weight_decay=0
    ),
    "partial_fit-bits": partial(streamed, BITS),
    "partial_fit-pandas": partial(streamed, FRAME, visible="auto"),
    "warm_start-bits": partial(warm_started, BITS),
    "warm_start-pandas": partial(warm_started, FRAME, visible="auto"),
    "impute-bits": partial(imputed, BITS, {0: 1}),
    "impute-pandas": partial(imputed, FRAME, {"colour": "red", "size": 5.0}, visible="auto"),
    "impute-polars": partial(imputed, POLARS, {"on": True}, visible="auto"),
    **{f"log-z-{method}": partial(estimated, method) for method in ("ais", "importance", "bridge")},
    "mixing": mixed,
    **{f"compare-{method}": partial(compared, method) for method in ("auto", "bridge", "ais")},
    "classifier-defaults": partial(classified, BITS, n_iter="auto", learning_rate="auto"),
    "classifier-bits": partial(classified, BITS),
    "classifier-pandas": partial(classified, with_missing(FRAME)),
    "classifier-discriminative": partial(classified, BITS, generative_weight=0),
    "classifier-unlabeled": partial(classified, BITS, BITS[::2], generative_weight=0.5),
    "imputer-bits": partial(filled, BITS),
    "imputer-gaussian": partial(filled, REALS),
    "bernoulli": drop_in,
    **{
        f"words-{name}": partial(language, name) for name in ("nce", "negative_sampling", "softmax")
    },
    **{f"resumed-{run}": partial(resumed, run) for run in test_checkpoints.RUNS},
    **{f"unpickled-{case}": partial(unpickled, case) for case in [*pickled.RBMS, "bernoulli"]},
}


@pytest.mark.parametrize("case", CASES)
def test_a_seed_gives_the_results_that_it_gave_in_the_release(case):
    assert_as_recorded(CASES[case](), recorded("seeded")[case], rtol=1e-5, atol=1e-6)
