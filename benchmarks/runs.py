"""The runs of the likelihood suite, and the published figures that they stand beside."""

from dataclasses import dataclass, field

from benchmarks.report import METHODS

CURVE_SECONDS = (4, 16)
MELCHIOR, SALAKHUTDINOV = "Melchior et al. 2016", "Salakhutdinov & Murray 2008"
# The best RBM that we know of, and NADE (Larochelle & Murray 2011).
PUBLISHED = {
    "adult": ("-14.90", "-13.19"),
    "connect4": ("-13.13", "-11.99"),
    "dna": ("-90.15", "-84.81"),
    "mushrooms": ("-13.17", "-9.81"),
    "nips": ("-270.70", "-273.08"),
    "ocr_letters": ("-27.70", "-27.22"),
    "caltech101_silhouettes28": ("-107.8", ""),
    "dna_twenty": ("", ""),
    "nltcs": ("", ""),
    "plants": ("", ""),
    "baudio": ("", ""),
    "jester": ("", ""),
    "accidents": ("", ""),
}
# Chosen on the validation splits.
_ALL_ROWS = {"early_stopping": False}
_LARGE = {"n_components": 500, "gibbs_steps": 3} | _ALL_ROWS
TUNED = {
    "adult": {"method": "nce"} | _ALL_ROWS,
    "connect4": {"method": "nce"},
    "dna": {"method": "pseudolikelihood"} | _ALL_ROWS,
    "mushrooms": {"method": "nce"},
    "nips": _ALL_ROWS,
    "ocr_letters": _LARGE | {"gibbs_steps": 10, "learning_rate": 0.02, "weight_decay": 5e-5},
    "caltech101_silhouettes28": _LARGE
    | {"n_components": 2000, "learning_rate": 4e-4, "weight_decay": 3e-3, "n_iter": 350},
    "dna_twenty": {"method": "pseudolikelihood"} | _ALL_ROWS,
    "nltcs": {"method": "cd"},
    "plants": {"method": "cd"},
}
# scikit-learn is tuned in the run itself, over these, with about as many updates each.
SKLEARN_RATES, SKLEARN_BATCH, SKLEARN_UPDATES = (0.1, 0.03, 0.01), 50, 10_000


@dataclass(frozen=True)
class Run:
    """``settings`` go to `RBM`, but ``windows`` stands for the blocks of `image_windows`."""

    group: str
    title: str
    data: str
    settings: dict = field(default_factory=dict)
    published: str = ""


def _mnist(title, published, group="mnist", data="mnist", **settings):
    return Run(group, title, data, {"n_components": 500, "max_time": 300} | settings, published)


_SIXTEEN = {
    "n_components": 16,
    "max_time": 90,
    "gibbs_steps": 10,
    "learning_rate": 0.03,
    "weight_decay": 1e-5,
}
RUNS = [
    _mnist("SML", f"-86.34 (CD-25, {SALAKHUTDINOV})"),
    _mnist("NCE", "", method="nce"),
    _mnist("CD", f"-105.5 (CD-3, {SALAKHUTDINOV})", method="cd"),
    _mnist("pseudolikelihood", "about -210 (Marlin et al. 2010)", method="pseudolikelihood"),
    _mnist("pseudolikelihood, 2 × 2 windows", "", method="pseudolikelihood", windows=(2, 2)),
    _mnist("SML, 16 hidden units", f"-143.86 ({MELCHIOR})", "small", **_SIXTEEN),
    _mnist(
        "SML on grey images",
        "-84.6 (Grosse & Salakhutdinov 2015)",
        "grey",
        "grey",
        max_time=1200,
        batch_size=200,
        gibbs_steps=10,
        weight_decay=2e-5,
    ),
    *(
        _mnist(f"{method}, {seconds} s", "", "curves", method=method, max_time=seconds)
        for method in METHODS
        for seconds in CURVE_SECONDS
    ),
    *(Run("defaults", name, name) for name in PUBLISHED),
    *(Run("tuned", name, name, settings) for name, settings in TUNED.items()),
    *(Run("sklearn", name, name) for name in PUBLISHED),
    *(
        Run("methods", f"{name}, {m}", name, {"method": m})
        for name in PUBLISHED
        for m in METHODS[1:]
    ),
]
