"""Write the files that these tests read, with ``python -m tests.release.second.record``.

It runs only against a build of d063fcc. Files from any other build would prove nothing.
"""

import json
import os
import pickle
import warnings
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import rbmkit
from rbmkit.cli import main as run_command
from rbmkit.persistence import checkpoints
from tests.release import test_interface
from tests.release.pickled import state_of
from tests.release.record import Stopped, write
from tests.release.second import cases
from tests.release.second.cases import FILES


def record_checkpoint(case):
    """Stop the run half-way or, for a deep model, half-way through its last stage."""
    save = checkpoints.Checkpoint.save_if_due
    n_stages = 3 * (case in ("dbm", "dbn"))

    def save_and_stop(self, run, tree):
        if run.cursor.fraction_done >= 0.5 and len(run.earlier) >= n_stages:
            save(self, run, tree)
            raise Stopped

    with (
        patch("rbmkit.training.loop.REPORT_SECONDS", 0),
        patch.object(checkpoints.Checkpoint, "save_if_due", save_and_stop),
        suppress(Stopped),
    ):
        cases.fit(case, checkpoint=f"{case}.checkpoint")


def record_models():
    for case in cases.CASES:
        model = cases.fit(case)
        cases.answers(model, case)
        model.save(f"{case}.rbm")
        Path(f"{case}.pkl").write_bytes(pickle.dumps(model, 4))
    with TemporaryDirectory() as folder:
        table = f"{folder}/table.csv"
        cases.SPELLED.assign(zip=cases.SPELLED.zip.map("{:05}".format)).to_csv(table, index=False)
        for case, options in cases.COMMANDS.items():
            assert not run_command(["fit", table, "-q", "-o", f"{case}.rbm", *options.split()])
            Path(f"{case}.pkl").write_bytes(pickle.dumps(rbmkit.load(f"{case}.rbm"), 4))


def main():
    os.environ["RBMKIT_ISA"] = "baseline"
    warnings.simplefilter("ignore")
    interface = json.dumps(test_interface.describe_interface(), indent=1)
    (FILES / "interface.json").write_text(interface + "\n")
    with chdir(FILES):
        record_models()
        for case, (_, make) in cases.CASES.items():
            if hasattr(make(), "checkpoint"):
                record_checkpoint(case)
    write(FILES / "states.json", {name: state_of(cases.opened(name)) for name in cases.STORED})
    answers = {name: cases.answers(cases.opened(name), name) for name in cases.STORED}
    write(FILES / "answers.json", answers)


if __name__ == "__main__":
    main()
