"""The public names, signatures and commands of the release are all still there."""

import dataclasses
import inspect
import json
import subprocess
import sys

import click
import pytest

import rbmkit
import rbmkit.cli
from rbmkit.words import LanguageModel
from tests.release.inputs import BITS, FILES, FRAME, LABELS, TEXT, tiny

MODULES = ("datasets", "objectives", "plot", "sequences", "words")
# Defaults that have become better. The old value still means what it meant.
NEW_DEFAULTS = {
    "rbmkit.RBM()": ("optimizer='auto'", "optimizer='adam'"),
    "rbmkit.RBMImputer()": ("n_components='auto'", "n_components=128"),
    "rbmkit.BoltzmannMachine()": ("method='auto'", "method='pseudolikelihood'"),
    "$ rbmkit fit": ("--model takes 1, by default None", "--model takes 1, by default 'rbm'"),
}


def describe_parameters(function):
    """A positional parameter has its position in its line, so nothing may be put before it."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name[0] != "_"]
    required = [p.name for p in parameters if p.default is p.empty and "VAR" not in p.kind.name]
    yield f"requires {required}"
    for position, p in enumerate(parameters):
        place = f" {position}" if "positional" in p.kind.description else ""
        yield f"{p.replace(annotation=p.empty)} ({p.kind.description}{place})"


def describe_class(name, kind):
    members = [m for m in dir(kind) if m[0] != "_" or m in ("__float__", "__iter__")]
    methods = {m: getattr(kind, m) for m in members if callable(getattr(kind, m))}
    yield f"{name} methods", sorted(methods)
    for method, function in methods.items():
        # The signatures of inherited methods are up to scikit-learn.
        if function.__module__.startswith("rbmkit"):
            yield f"{name}.{method}()", list(describe_parameters(function))
    if dataclasses.is_dataclass(kind):
        yield f"{name} fields", [f.name for f in dataclasses.fields(kind) if f.name[0] != "_"]


def describe_module(module):
    yield module.__name__, sorted(module.__all__)
    for name in module.__all__:
        value, full_name = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.isclass(value):
            yield from describe_class(full_name, value)
        # Users never construct these two.
        if callable(value) and name not in ("Objective", "TrainingSet"):
            yield f"{full_name}()", list(describe_parameters(value))


def describe_fitted_attributes():
    for model in (
        tiny(visible="auto").fit(FRAME),
        tiny(kind=rbmkit.RBMImputer).fit(FRAME),
        tiny(kind=rbmkit.RBMClassifier).fit(FRAME, LABELS),
        tiny(kind=rbmkit.BernoulliRBM).partial_fit(BITS),
        tiny(kind=LanguageModel).fit(TEXT),
        tiny((3, 2), rbmkit.DBM).fit(BITS),
        tiny((3, 2), rbmkit.DBN).fit(BITS),
        rbmkit.BoltzmannMachine().fit(FRAME),
    ):
        names = [n for n in dir(model) if n[0] != "_" and n[-1] == "_" and hasattr(model, n)]
        yield f"{type(model).__name__} attributes", names
    yield "RBM history", sorted(tiny().fit(BITS).history_)


def describe_command(name, command):
    context = click.Context(command, **command.context_settings)
    parameters = [p.to_info_dict() for p in command.get_params(context)]
    arguments = [p for p in parameters if p["param_type_name"] == "argument"]
    lines = [f"argument {k} takes {p['nargs']}: {p['name']}" for k, p in enumerate(arguments)]
    for p in parameters:
        for flag in p["opts"] + p["secondary_opts"] if p not in arguments else []:
            takes = "nothing" if p["is_flag"] else f"{p['nargs']}, by default {p['default']!r}"
            lines.append(f"{flag} takes {takes}" + ", and repeats" * p["multiple"])
            lines += [f"{flag} accepts {choice}" for choice in p["type"].get("choices", [])]
    required = sorted(max(p["opts"], key=len) for p in parameters if p["required"])
    yield f"$ {name}", [f"requires {required}", *sorted(lines)]
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from describe_command(f"{name} {child}", command.get_command(context, child))


def describe_interface():
    interface = dict(describe_command("rbmkit", rbmkit.cli.rbmkit))
    for module in (rbmkit, *(getattr(rbmkit, name) for name in MODULES)):
        interface.update(describe_module(module))
    return interface | dict(describe_fitted_attributes())


def with_old_defaults(current, names):
    return current | {k: [line.replace(*NEW_DEFAULTS[k]) for line in current[k]] for k in names}


def part_that_was_released(current, released):
    return {
        name: [line for line in current.get(name, []) if line in lines]
        for name, lines in released.items()
    }


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_interface_has_all_that_the_release_had_in_the_same_order():
    released, current = json.loads((FILES / "interface.json").read_text()), describe_interface()
    current = with_old_defaults(current, NEW_DEFAULTS)
    # A command may come to require less than it did: `impute` can do without its second file.
    assert current["$ rbmkit impute"][0] == "requires ['model']"
    current["$ rbmkit impute"][0] = "requires ['data', 'model']"
    assert part_that_was_released(current, released) == released


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_interface_has_all_that_the_second_release_had_in_the_same_order():
    released = json.loads((FILES.parent / "second_release" / "interface.json").read_text())
    current = with_old_defaults(describe_interface(), NEW_DEFAULTS.keys() - {"rbmkit.RBM()"})
    # `mutant_scores` can do without its sequence, which keeps its place.
    scores = current["rbmkit.sequences.mutant_scores()"]
    assert scores[0] == "requires ['model']"
    scores[0] = "requires ['model', 'sequence']"
    scores[2] = scores[2].replace("sequence=None", "sequence")
    assert part_that_was_released(current, released) == released


@pytest.mark.slow
def test_importing_the_package_is_enough_to_reach_its_public_modules():
    program = "import rbmkit; " + "; ".join(f"rbmkit.{name}.__all__" for name in MODULES)
    subprocess.run([sys.executable, "-c", program], check=True)
