"""Write the files that these tests read, with ``python -m tests.release.record``.

It runs only against a build of 35b0036. Files from any other build would prove nothing.
"""

import json
import os
import pickle
import warnings
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

import joblib

import rbmkit
from tests.release import pickled, test_checkpoints, test_interface
from tests.release.inputs import FILES
from tests.release.results import flattened


class Stopped(BaseException):
    pass


def write(path, cases):
    lines = []
    for case, results in cases.items():
        flat = {key: flattened(result) for key, result in results.items()}
        short = {k: ([float(f"{x:.8g}") for x in xs], texts) for k, (xs, texts) in flat.items()}
        lines.append(f"{json.dumps(case)}:{json.dumps(short, separators=(',', ':'))}")
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_checkpoints():
    step = rbmkit.training._step

    def step_or_stop(progress, *others):
        if progress.n_updates == test_checkpoints.N_UPDATES:
            raise Stopped
        step(progress, *others)

    # The release saves by the clock, so it is made to save after every update.
    with (
        chdir(FILES / "checkpoints"),
        patch.multiple(rbmkit.training, REPORT_SECONDS=0, _step=step_or_stop),
        patch.multiple(rbmkit.estimators.checkpoints, PAUSES=(0, 0), TIME_SHARE=float("inf")),
    ):
        for run in test_checkpoints.RUNS:
            Path(f"{run}.rbm").unlink(missing_ok=True)
            with suppress(Stopped):
                test_checkpoints.fit(run, f"{run}.rbm")
    with chdir(FILES / "checkpoints"):
        Path("zero-weights.rbm").unlink(missing_ok=True)
        test_checkpoints.fit_with_zero_weights("zero-weights.rbm")
    best = {"components_": test_checkpoints.fit("past-its-best", None).components_}
    answers = {run: test_checkpoints.answers(run) for run in test_checkpoints.RUNS}
    write(FILES / "checkpoints.json", answers | {"best": best})


def record_pickles():
    states, answers = {}, {}
    for case, (X, make) in pickled.CASES.items():
        thing, path = make(X), pickled.path_of(case)
        if case == "joblib":
            joblib.dump(thing, path)
        else:
            path.write_bytes(pickle.dumps(thing, 2 if case == "protocol-2" else 4))
        states[case] = pickled.state_of(thing)
        if case in pickled.FITTED:
            answers[case] = pickled.answers_of(thing, X)
    write(FILES / "pickled_states.json", states)
    write(FILES / "pickled_answers.json", answers)


def main():
    os.environ["RBMKIT_ISA"] = "baseline"
    warnings.simplefilter("ignore")
    interface = json.dumps(test_interface.describe_interface(), indent=1)
    (FILES / "interface.json").write_text(interface + "\n")
    record_checkpoints()
    record_pickles()


if __name__ == "__main__":
    main()
