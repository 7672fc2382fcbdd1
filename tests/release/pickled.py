"""How each of the release's pickles was made, and what is asked of it."""

import dataclasses
import pickle
from datetime import date
from functools import partial

import joblib
import numpy as np
import pandas as pd
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline

from rbmkit import RBM, BernoulliRBM, RBMClassifier, RBMImputer, compare, load
from rbmkit.words import LanguageModel
from tests.release.inputs import (
    BITS,
    CODES,
    FILES,
    FRAME,
    GREY,
    LABELS,
    METHODS_FOR_BITS,
    POLARS,
    REALS,
    TEXT,
    WEIGHTS,
    NamedRBM,
    tiny,
    with_missing,
)

# Too many units on each side for an exact log Z.
WIDE = np.hstack([np.roll(BITS, shift, axis=0) for shift in range(3)])
UNUSUAL_PANDAS = pd.DataFrame(
    {
        ("a", 1): pd.cut(REALS[:, 0], [0, 4, 5, 9]),
        ("a", 2): REALS[:, 1],
        ("b", 1): GREY[:, 0],
        ("b", 2): CODES[:, 0].astype(int),
    }
)
UNUSUAL_POLARS = POLARS.with_columns(
    pl.col("grade").cast(pl.Enum(["d", "c", "b", "a", "unused"])),
    day=pl.Series([date(2020, 1, 1 + int(code)) for code in CODES[:, 2]], dtype=pl.Object),
)
BITS_FRAME = pd.DataFrame(BITS > 0, columns=list("abcdefghij"))


def trained(X, **settings):
    return tiny(**settings).fit(X)


def scored(X, **settings):
    """A model that has cached log Z, its mixing diagnostics and its tempered chains."""
    rbm = trained(X, n_temperatures=3, **settings)
    rbm.score(X), rbm.diagnose_mixing(), rbm.sample(2, random_state=0)
    rbm.log_partition("ais"), rbm.log_partition("bridge")
    return rbm


def from_params(X, with_data):
    rbm = trained(X)
    arrays = rbm.components_, rbm.intercept_visible_, rbm.intercept_hidden_
    return RBM.from_params(*arrays, data=X if with_data else None)


def replaced(X):
    rbm = trained(X)
    rbm.components_ = rbm.components_.astype(float) / 2
    return rbm


def pipeline(X):
    steps = tiny(kind=RBMImputer), tiny(), LogisticRegression()
    return make_pipeline(*steps).fit(with_missing(X), LABELS)


# For each pickle: the data, and how the object is made from it.
METHODS = {name: (BITS, partial(trained, **s)) for name, s in METHODS_FOR_BITS.items()} | {
    "rbm-noise": (BITS, lambda X: trained(X, method="nce", noise=trained(X, n_components=3))),
    "typed-nce": (FRAME, partial(trained, visible="auto", method="nce")),
}
RBMS = METHODS | {
    "scored": (WIDE, partial(scored, n_components=30, learning_rate=0.05)),
    "scored-typed": (FRAME, partial(scored, visible="auto")),
    "stopped-early": (
        BITS,
        lambda X: tiny(n_iter=400, learning_rate=0.1, weight_decay=0).fit(X[:20], X_val=X[200:]),
    ),
    "missing-and-weights": (
        FRAME,
        lambda X: tiny(visible="auto", method="pseudolikelihood").fit(
            with_missing(X), sample_weight=WEIGHTS
        ),
    ),
    "spins": (2 * BITS - 1, trained),
    "cut": (GREY, partial(trained, binarize=0.7)),
    "pandas": (UNUSUAL_PANDAS, partial(trained, visible={("b", 1): "bernoulli"})),
    "polars": (UNUSUAL_POLARS, partial(trained, visible="auto")),
    "from_params": (BITS, partial(from_params, with_data=False)),
    "from_params-with-data": (BITS, partial(from_params, with_data=True)),
    "loaded": (2 * BITS[:, :5] - 1, lambda X: load(FILES.parent / "format1_bits.rbm")),
    "replaced": (BITS, replaced),
    "stream": (BITS, lambda X: tiny().partial_fit(X[:50]).partial_fit(X[50:120])),
    "subclass": (BITS, partial(trained, kind=NamedRBM)),
    "random-state": (BITS, lambda X: trained(X, random_state=np.random.RandomState(0))),
    "set_output": (BITS_FRAME, lambda X: trained(X).set_output(transform="pandas")),
    "joblib": (FRAME, partial(trained, visible="auto")),
    "protocol-2": (FRAME, partial(trained, visible="auto")),
}
FITTED = RBMS | {
    "imputer": (with_missing(FRAME), partial(trained, kind=RBMImputer)),
    "classifier": (FRAME, lambda X: tiny(kind=RBMClassifier).fit(X, LABELS)),
    "classifier-bits": (BITS, lambda X: tiny(kind=RBMClassifier).fit(X, LABELS == "ant")),
    "bernoulli": (BITS, lambda X: tiny(kind=BernoulliRBM).partial_fit(X[:10])),
    "words": (TEXT, partial(trained, kind=LanguageModel)),
    "pipeline": (BITS, pipeline),
    "grid-search": (BITS, lambda X: GridSearchCV(tiny(), {"method": ["sml", "cd"]}, cv=2).fit(X)),
}
UNFITTED = {
    f"unfitted-{kind.__name__}": (X, lambda X, kind=kind: tiny(kind=kind))
    for kind, X in [
        *((kind, BITS) for kind in (RBM, RBMImputer, RBMClassifier, BernoulliRBM)),
        (LanguageModel, TEXT),
    ]
}
RECORDS = {
    "LogZ": (BITS, lambda X: trained(X).log_partition("ais")),
    "Mixing": (BITS, lambda X: trained(X, n_temperatures=3).diagnose_mixing()),
    "Comparison": (BITS, lambda X: compare(trained(X), trained(X, n_components=2), X)),
    "Ising": (BITS[:, :3], lambda X: trained(X).to_ising()),
    "Qubo": (BITS[:, :3], lambda X: trained(X).to_qubo()),
}
CASES = FITTED | UNFITTED | RECORDS


def path_of(case):
    return FILES / "pickles" / f"{case}.pkl"


def unpickle(case):
    return (
        joblib.load(path_of(case)) if case == "joblib" else pickle.loads(path_of(case).read_bytes())
    )


def state_of(thing):
    """The class, settings and public attributes, with those of any estimator within."""
    if isinstance(thing, np.random.RandomState):
        return {"": thing.get_state()[1][:4]}
    if isinstance(thing, np.ndarray):
        return {"": thing.astype(object), " shape": thing.shape}
    if isinstance(thing, float | np.number):
        return {"": thing}
    if isinstance(thing, Pipeline):
        parts = dict(thing.steps[:-1])
    elif isinstance(thing, GridSearchCV):
        parts = {"best_estimator_": thing.best_estimator_, "best_params_": thing.best_params_}
    elif hasattr(thing, "get_params"):
        names = [n for n in dir(thing) if n[0] != "_" and n[-1] == "_" and hasattr(thing, n)]
        parts = thing.get_params(deep=False) | {name: getattr(thing, name) for name in names}
    elif dataclasses.is_dataclass(thing):
        parts = {f.name: getattr(thing, f.name) for f in dataclasses.fields(thing)}
        parts = {name: part for name, part in parts.items() if name[0] != "_"}
    elif isinstance(thing, dict):
        parts = thing
    elif isinstance(thing, list) and any(isinstance(part, np.ndarray) for part in thing):
        parts = dict(enumerate(thing))
    else:
        return {"": repr(thing)}
    nested = {f".{k}{path}": v for k, part in parts.items() for path, v in state_of(part).items()}
    return {" class": type(thing).__name__} | nested


def answers_of(model, X):
    """What the model says about a few rows without drawing any random numbers."""
    names = ["transform", "predict_proba", "predict", "free_energy", "pseudo_log_likelihood"]
    # The score_samples of scikit-learn's BernoulliRBM is random.
    names += ["score"] if isinstance(model, BernoulliRBM | LanguageModel) else ["score_samples"]
    answers = {name: getattr(model, name)(X[:4]) for name in names if hasattr(model, name)}
    return answers | {f"type of {name}": type(a).__name__ for name, a in answers.items()}
