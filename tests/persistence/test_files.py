"""Saved models come back whole, and bad files are refused."""

import io
import json
import pickle
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rbmkit import RBM, BernoulliRBM, RBMClassifier, RBMImputer, load
from rbmkit.io import archive
from rbmkit.io.archive import RefusedFile
from rbmkit.words import LanguageModel

FILES = Path(__file__).parents[1] / "files"
NUMBERS = np.arange(60)
TABLE = pd.DataFrame(
    {
        "größe": np.where(NUMBERS % 7, np.sin(NUMBERS) + NUMBERS % 3, np.nan),
        "colour": np.array(["red", "=1+1", "青"])[NUMBERS % 3],
        "on": NUMBERS % 3 + NUMBERS % 2 > 1,
    }
)
BITS = (NUMBERS[:, None] >> np.arange(5) & 1).astype(float)
TEXT = ["cats chase mice", "dogs chase cats"] * 10
# For each estimator: how to fit one, and its answers.
CASES = {
    "rbm": (lambda: RBM(3, visible="auto", n_iter=40).fit(TABLE), lambda m: m.score_samples(TABLE)),
    "bits": (lambda: RBM(3, n_iter=9).fit(2 * BITS - 1), lambda m: m.transform(2 * BITS - 1)),
    "imputer": (lambda: RBMImputer(3, n_iter=9).fit(TABLE), lambda m: m.transform(TABLE).größe),
    "classifier": (
        lambda: RBMClassifier(3, n_iter=9).fit(TABLE, np.where(NUMBERS % 2, "odd", "even")),
        lambda m: m.predict_proba(TABLE),
    ),
    "bernoulli": (lambda: BernoulliRBM(3).partial_fit(BITS), lambda m: m.transform(BITS)),
    "words": (lambda: LanguageModel(4).fit(TEXT), lambda m: m.predict_proba(TEXT[:2])),
}
each_case = pytest.mark.parametrize("case", CASES)


@each_case
def test_every_estimator_comes_back_whole(case, tmp_path):
    fit, answer = CASES[case]
    (model := fit()).save(tmp_path / "m")
    twin = load(tmp_path / "m")
    assert type(twin) is type(model)
    assert twin.get_params() == model.get_params()
    assert_array_equal(answer(twin), answer(model))
    for name in dir(model):
        if (
            name.endswith("_")
            and not name.startswith("_")
            and name not in ("rbm_", "random_state_")
        ):
            np.testing.assert_equal(getattr(twin, name), getattr(model, name))


@each_case
def test_files_of_format_1_give_the_answers_that_they_gave(case):
    expected = json.loads((FILES / "format1.json").read_text())[case]
    assert_allclose(CASES[case][1](load(FILES / f"format1_{case}.rbm"))[:5], expected, atol=1e-4)


def test_log_z_is_kept_and_training_continues(digits, tmp_path):
    rbm = RBM(30, n_iter=3).fit(digits.train)
    log_z = rbm.log_partition()
    rbm.save(tmp_path / "m")
    assert load(tmp_path / "m").log_partition() == log_z
    # A value that annealing would never find shows that it is read, and not computed again.
    members = members_of(tmp_path / "m")
    tree = members["rbmkit.json"].replace(repr(log_z.value).encode(), b"1234.5")
    twin = load(written(tmp_path / "m", members | {"rbmkit.json": tree}))
    assert twin.log_partition().value == 1234.5
    assert twin.partial_fit(digits.train).n_iter_ == 4


def test_the_tree_is_strict_json_and_keeps_nan_and_infinity(tmp_path):
    numbers = [np.nan, np.inf, -np.inf, np.float32("nan"), 0.5, "NaN"]
    archive.write(tmp_path / "numbers", {"deep": ({"numbers": numbers},)})
    np.testing.assert_equal(archive.read(tmp_path / "numbers")["deep"][0]["numbers"], numbers)
    RBM(3, n_iter=9, checkpoint=tmp_path / "run").fit(BITS)
    for name in "numbers", "run":
        text = members_of(tmp_path / name)["rbmkit.json"]
        assert b'{"$float":"NaN"}' in text
        assert json.loads(text, parse_constant=pytest.fail)["format"] == 3


def test_unusual_labels_and_settings_survive(tmp_path):
    X = pd.DataFrame({("a", 1): pd.cut(NUMBERS, 3), ("a", 2): NUMBERS % 3})
    rbm = RBM(2, visible={("a", 2): "gaussian"}, n_iter=1, random_state=np.random.default_rng(0))
    rbm.fit(X).save(tmp_path / "m")
    assert load(tmp_path / "m").score(X) == rbm.score(X)
    assert load(tmp_path / "m").visible == rbm.visible


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes and long paths")
def test_saving_needs_no_chmod_and_takes_a_name_of_250_bytes(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(1, "Operation not permitted")

    (path := tmp_path / ("青" * 83 + "m")).touch(0o600)
    monkeypatch.setattr("os.chmod", refuse)
    RBM(3, n_iter=1).fit(BITS).save(path)
    assert (load(path).n_components, path.stat().st_mode & 0o777) == (3, 0o600)


def test_threads_can_share_a_model(digits):
    def work(rbm, seed):
        return rbm.score(digits.test), rbm.sample(3, random_state=seed).tolist()

    alone, shared = (RBM(30, n_iter=3, random_state=0).fit(digits.train) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, [shared] * 8, range(8))) == [work(alone, k) for k in range(8)]


def members_of(case):
    with zipfile.ZipFile(FILES / f"format1_{case}.rbm" if case in CASES else case) as file:
        return {name: file.read(name) for name in file.namelist()}


def written(path, members, **options):
    with zipfile.ZipFile(path, "w", **options) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


def test_foreign_newer_and_compressed_files_are_refused(tmp_path):
    path, members = tmp_path / "m", members_of("rbm")
    for content in (b"", pickle.dumps(RBM()), written(path, {"x.npy": b"1"}).read_bytes()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not an rbmkit model"):
            load(path)
    with pytest.raises(ValueError, match=r"has format 4.*Upgrade"):
        load(written(path, members | {"rbmkit.json": '{"format": 4}'}))
    with pytest.raises(ValueError, match="damaged"):
        load(written(path, members, compression=zipfile.ZIP_DEFLATED))
    with pytest.raises(ValueError, match=r"too large.*at most"):
        load(written(path, members | {"rbmkit.json": members["rbmkit.json"] + b" " * 2**26}))


def test_a_cut_or_a_flipped_byte_is_refused_or_changes_nothing(tmp_path, rng):
    good, path = (FILES / "format1_rbm.rbm").read_bytes(), tmp_path / "m"
    expected = load(FILES / "format1_rbm.rbm").score(TABLE)
    for place in rng.integers(len(good), size=300):
        path.write_bytes(good[:place])
        with pytest.raises(RefusedFile):
            load(path)
        path.write_bytes(good[:place] + bytes([good[place] ^ 1 << place % 8]) + good[place + 1 :])
        with suppress(RefusedFile):
            assert load(path).score(TABLE) == expected


def places_in(node):
    for key in (
        range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else []
    ):
        yield node, key
        yield from places_in(node[key])


@pytest.mark.filterwarnings("ignore")
@each_case
def test_any_odd_entry_is_refused_or_leaves_a_model_that_answers_or_says_why(case, tmp_path, rng):
    members, odd = members_of(case), [None, -1, 10**15, 1e300, "x", [], {}, {"$array": "1.npy"}]
    tree, n_refused = json.loads(members["rbmkit.json"]), 0
    for node, key in list(places_in(tree)):
        before = node[key]
        for choice in rng.choice(len(odd), 2):
            node[key] = odd[choice]
            try:
                model = load(written(tmp_path / "m", members | {"rbmkit.json": json.dumps(tree)}))
            except RefusedFile:
                n_refused += 1
                continue
            with suppress(ValueError):
                CASES[case][1](model)
        node[key] = before
    assert n_refused > 10


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
def test_absurd_sizes_are_refused_under_a_memory_cap(tmp_path):
    members, header = members_of("bits"), io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**4)}
    )
    tree = members["rbmkit.json"].replace(b'"n_columns":5', b'"n_columns":5000000000')
    paths = (
        written(tmp_path / "a", members | {"1.npy": header.getvalue()}),
        written(tmp_path / "b", members | {"rbmkit.json": tree}),
    )
    program = """
import resource, sys, pytest, rbmkit
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for path in sys.argv[1:]:
    with pytest.raises(ValueError, match="bad (array size|number of columns)"):
        rbmkit.load(path)
"""
    subprocess.run([sys.executable, "-c", program, *paths], check=True)
