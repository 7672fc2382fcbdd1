"""The options of ``rbmkit fit`` that choose a model, and the estimator that they make."""

from collections.abc import Callable, Mapping
from inspect import signature
from math import inf
from typing import TYPE_CHECKING, Any

import click

import rbmkit
from rbmkit.cli.console import POSITIVE, device_option, if_given
from rbmkit.core.memory import require_training_memory
from rbmkit.data.alphabets import is_alignment
from rbmkit.units import HIDDEN_KINDS

if TYPE_CHECKING:
    from rbmkit.data.schema import Schema
    from rbmkit.estimators.density import DensityModel

# The package imports each class when it is first used.
CLASSES = {"rbm": "RBM", "dbm": "DBM", "dbn": "DBN", "bm": "BoltzmannMachine"}
ONE_LAYER = ("rbm", "bm")
# The option that sets each parameter. An option is an error for a model that lacks its parameter.
OPTIONS = {
    "n_components": "--hidden",
    "hidden": "--hidden-type",
    "method": "--method",
    "n_iter": "--epochs",
    "max_time": "--max-time",
    "learning_rate": "--learning-rate",
    "weight_decay": "--weight-decay",
    "l1": "--l1",
    "device": "--device",
}
# Only a model of couplings takes these values, so they choose it.
BM_VALUES = {"method": "mean_field", "l1": "ebic"}
# With up to this many rows or visible units, few hidden units are enough, and log Z is exact.
SMALL_ROWS = 1000
SMALL_UNITS = 24
MAX_COUPLED_UNITS = 2500
FEW_HIDDEN = {"rbm": 16, "dbm": (16, 8), "dbn": (16, 16)}


def _sizes(text: str) -> tuple[int | str, ...]:
    if text == "auto":
        return (text,)
    parts = [part.strip() for part in text.split(",")]
    if not all(part.lstrip("+").isdecimal() and int(part) for part in parts):
        fault = f"{text!r} is neither a positive number nor several, such as 500,1000."
        raise click.BadParameter(fault)
    return tuple(map(int, parts))


def _strength(text: str) -> float | str:
    if text != "ebic" and not 0 <= float(text) < inf:
        raise click.BadParameter("Give a number of at least 0, or ebic.")
    return text if text == "ebic" else float(text)


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    methods = click.Choice(["sml", "cd", "pseudolikelihood", "nce", "mean_field"])
    options = [
        click.option(
            "--model", type=click.Choice(list(CLASSES)),
            help="A restricted, deep or general Boltzmann machine, or a deep belief net. By "
            "default, a table gets bm with --hidden auto, and bits and alignments get rbm.",
        ),
        click.option(
            "--hidden", "n_components", type=_sizes, metavar="N[,N...]",
            help="Hidden units, or auto. An RBM has 16 for small tables, else 256, and bm has 0. "
            "A deep model takes 500,1000.",
        ),
        click.option("--hidden-type", "hidden", type=click.Choice(HIDDEN_KINDS), help="Of an RBM."),
        click.option(
            "--method", type=methods, default="sml", callback=if_given,
            help="For bm without hidden units, the default is pseudolikelihood. mean_field "
            "implies bm.",
        ),
        click.option("--epochs", "n_iter", type=click.IntRange(0), help="Passes over the rows."),
        click.option("--max-time", type=POSITIVE, help="Seconds to train for."),
        click.option("--learning-rate", type=POSITIVE),
        click.option("--weight-decay", type=click.FloatRange(0)),
        click.option(
            "--l1", type=_strength, metavar="NUMBER|ebic",
            help="A penalty that makes weights sparse. ebic chooses it, and implies bm.",
        ),
        device_option,
    ]  # fmt: skip
    for option in reversed(options):
        command = option(command)
    return command


def check_size(given: Mapping[str, Any], X: Any) -> None:
    """Refuse at once a model that is too large even with the fewest units that X can need."""
    has_labels = [x for x in getattr(X, "dtypes", ()) if len(getattr(x, "categories", ())) > 2]
    n_units = X.shape[1] + sum(len(dtype.categories) - 1 for dtype in has_labels)
    n_hidden = (given["n_components"] or ("auto",))[0]
    n_partners = (1 if n_hidden == "auto" else n_hidden) + n_units * (given["model"] == "bm")
    has_hidden = given["model"] != "bm" or bool(given["n_components"])
    # The pseudolikelihood needs the least. The estimator's own check is exact.
    require_training_memory(n_units * n_partners, has_hidden, "adam" if has_hidden else "lbfgs")


def with_model(given: Mapping[str, Any], schema: "Schema") -> Mapping[str, Any]:
    """With the model that suits the columns, unless the options ask for another."""
    if given["model"]:
        return given
    if any(given[parameter] == value for parameter, value in BM_VALUES.items()):
        return {**given, "model": "bm"}
    layer = schema.layer
    is_table = not (layer.is_binary or is_alignment(schema))
    needs_rbm = layer.has_continuous or layer.n_units > MAX_COUPLED_UNITS or given["hidden"]
    # For an RBM these two mean something else than for couplings.
    needs_rbm = needs_rbm or given["l1"] or given["method"] == "pseudolikelihood"
    # A GPU takes no hidden units beside couplings.
    if not is_table or needs_rbm or given["device"] == "cuda":
        return {**given, "model": "rbm"}
    return {**given, "model": "bm", "n_components": given["n_components"] or ("auto",)}


def check_options(given: Mapping[str, Any]) -> None:
    """Refuse options that the model does not have."""
    name = given["model"]
    parameters = signature(getattr(rbmkit, CLASSES[name])).parameters
    for parameter, option in OPTIONS.items():
        if given[parameter] is not None and parameter not in parameters:
            raise click.UsageError(f"--model {name} takes no {option}. Leave it out.")
    if name in ONE_LAYER and len(given["n_components"] or ()) > 1:
        raise click.UsageError(
            f"--model {name} has one hidden layer. For more, use --model dbm or dbn."
        )
    if name not in ONE_LAYER and given["n_components"] == ("auto",):
        raise click.UsageError(f"--model {name} takes no --hidden auto. Give each layer's size.")
    for parameter, value in BM_VALUES.items():
        if name != "bm" and given[parameter] == value:
            raise click.UsageError(f"{OPTIONS[parameter]} {value} needs --model bm. Use that.")


def make_model(given: Mapping[str, Any], n_rows: int, schema: "Schema") -> "DensityModel":
    name = given["model"]
    settings = {k: given[k] for k in OPTIONS if given[k] is not None}
    if name in ONE_LAYER and "n_components" in settings:
        (settings["n_components"],) = settings["n_components"]
    if name in FEW_HIDDEN and (n_rows <= SMALL_ROWS or schema.layer.n_units <= SMALL_UNITS):
        settings.setdefault("n_components", FEW_HIDDEN[name])
    shared = {"n_threads": given["threads"], "random_state": given["seed"]}
    kind: type[DensityModel] = getattr(rbmkit, CLASSES[name])
    return kind(verbose=not given["quiet"], **settings, **shared)
