"""Residue numbers, the names of mutants, and sequences as strings."""

import pickle
from collections import UserString
from functools import partial
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rbmkit import DBM, RBM, BoltzmannMachine, RBMClassifier, RBMImputer, load
from rbmkit.sequences import coupled_residues, mutant_scores, profiles, read_alignment, write_plmc
from tests.sequences.conftest import COLUMNS, FOCUS, RESIDUES

NUMBERS = [*range(103, 109), *range(111, 119)]


def best_pair(model):
    return tuple(coupled_residues(model, top=1).iloc[0][["A_i", "i", "A_j", "j"]])


def difference(model, mutant, wild_type=COLUMNS):
    return float(-np.diff(model.free_energy([wild_type, mutant]))[0])


def test_couplings_have_the_numbers_and_letters_of_the_focus(potts):
    assert best_pair(potts) == ("L", 104, "Q", 115)
    pairs = coupled_residues(potts, min_separation=5)
    expected = {(i, j) for i, j in combinations(NUMBERS, 2) if j - i >= 5}
    assert set(zip(pairs.i, pairs.j, strict=True)) == expected
    strengths = potts.coupling_strengths()[pairs.column_i - 1, pairs.column_j - 1]
    assert_allclose(pairs.strength, strengths, rtol=1e-6)


@pytest.mark.parametrize("name", ["P2", "P2/7-21", ">P2/7-21 with its title"])
def test_another_focus_is_named_and_survives_slicing(family_file, name):
    X = read_alignment(family_file, focus=name)[5:].drop(columns=[1, 7])
    assert best_pair(BoltzmannMachine().fit(X)) == ("K", 8, "D", 18)


@pytest.mark.parametrize(
    ("name", "text", "numbers"),
    [
        ("a.sto", "# STOCKHOLM 1.0\na/5-9 MKG.VL\nb MR.AVL\n#=GC RF xx..xx\n//\n", [5, 6, 8, 9]),
        ("a.a2m", ">a/5-9\nMKg.VL*\n>b\nMR.aVL*\n", [5, 6, 8, 9]),
        ("a.fasta", ">a\nmk-vl\n>b\nmravl\n", [1, 2, 3, 4]),
        ("a.fasta", ">reverse/9-6\nMKVL\n>b\nMRVL\n", [1, 2, 3, 4]),
    ],
)
def test_each_format_numbers_its_residues(name, text, numbers, tmp_path):
    (tmp_path / name).write_text(text)
    model = BoltzmannMachine(n_iter=0).fit(read_alignment(tmp_path / name))
    assert list(mutant_scores(model).index) == numbers


def test_a_focus_that_is_absent_or_ambiguous_or_lacks_residues_is_reported(tmp_path):
    (path := tmp_path / "a.fa").write_text(">a/1-9\nMKVL\n>a/20-23\nMRVL\n")
    with pytest.raises(ValueError, match=r"2 sequences named 'a'.*a/1-9, a/20-23"):
        read_alignment(path, focus="a")
    with pytest.raises(ValueError, match="no sequences named 'b'"):
        read_alignment(path, focus="b")
    model = BoltzmannMachine(n_iter=0).fit(read_alignment(path))
    for function in mutant_scores, coupled_residues, partial(write_plmc, path=tmp_path / "m"):
        with pytest.warns(match="spans 9 residues, but the alignment has 4"):
            function(model)


@pytest.mark.parametrize(("dropped", "names"), [([], range(15)), ([4], range(1, 15))])
def test_columns_that_are_renamed_have_no_focus(family_file, dropped, names):
    X = read_alignment(family_file).drop(columns=dropped).set_axis(names, axis=1)
    model = BoltzmannMachine(n_iter=0).fit(X)
    for function in mutant_scores, coupled_residues:
        with pytest.raises(ValueError, match="no focus"):
            function(model)


def test_the_first_columns_keep_the_focus(family_file):
    X = read_alignment(family_file).loc[:, :14]
    assert best_pair(BoltzmannMachine().fit(X)) == ("L", 104, "Q", 115)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (BoltzmannMachine(n_iter=0, warm_start=True), "fit"),
        (RBM(2, n_iter=1, warm_start=True), "fit"),
        (RBM(2), "partial_fit"),
    ],
    ids=["potts", "rbm", "stream"],
)
def test_a_continued_fit_has_the_last_focus_that_a_frame_has_named(family_file, model, method):
    def numbers_after(X):
        return list(mutant_scores(getattr(model, method)(X)).index)

    assert numbers_after(read_alignment(family_file)) == NUMBERS
    X = read_alignment(family_file, focus="P2")[5:]
    assert numbers_after(X) == list(range(7, 22))
    bare = X.copy()
    bare.attrs = {}
    for unfocused in bare, X.to_numpy(), ["".join(row) for row in X.to_numpy(str)]:
        assert numbers_after(unfocused) == list(range(7, 22))


def test_files_and_pickles_keep_the_focus(potts, family_file, tmp_path):
    potts.save(tmp_path / "m.rbm")
    for twin in load(tmp_path / "m.rbm"), pickle.loads(pickle.dumps(potts)):
        assert mutant_scores(twin).equals(mutant_scores(potts))
    pytest.importorskip("pyarrow")
    read_alignment(family_file).rename(columns=str).to_parquet(tmp_path / "a.parquet")


def test_named_mutants_score_the_difference_of_their_free_energies(potts):
    expected = [difference(potts, row) for row in ("VKA-DEWHPYFQRCN", "VKA-DEWHPYFDRCN")]
    assert expected[0] < -3 < expected[1]
    names = ["L104K", "L104K:Q115D"]
    assert_allclose(mutant_scores(potts, names)[names], expected, atol=1e-4)
    assert_allclose(mutant_scores(potts, " q115d, l104k"), expected[1:], atol=1e-4)
    scores = mutant_scores(potts, pd.DataFrame({"mutant": names, "DMS_score": 0}, [7, 3]))
    assert_allclose(scores[[7, 3]], expected, atol=1e-4)
    singles = mutant_scores(potts)
    assert list(singles.index) == NUMBERS
    assert singles.loc[104, "K"] == pytest.approx(expected[0], abs=1e-4)


@pytest.mark.parametrize(
    ("sequence", "options", "name"),
    [
        (RESIDUES, {}, "Q115D"),
        (RESIDUES.lower() + "*", {}, "Q115D"),
        (UserString(RESIDUES), {}, "Q115D"),
        (FOCUS, {}, "Q115D"),
        (COLUMNS, {}, "Q115D"),
        (COLUMNS.replace("-", ""), {}, "Q115D"),
        (None, {"start": 1}, "Q15D"),
        ("TTTTT" + RESIDUES + "TT", {}, "Q20D"),
        ("TTTVLADEWTTTTHPYFQRCNTT", {}, "Q18D"),
        ("VLADEWHPYFQRCNT", {}, "Q11D"),
    ],
)
def test_every_form_of_the_wild_type_gives_the_same_score(potts, sequence, options, name):
    expected = difference(potts, "VLA-DEWHPYFDRCN")
    assert_allclose(mutant_scores(potts, sequence, name, **options), [expected], atol=1e-4)


def test_an_ungapped_sequence_as_long_as_a_row_is_aligned_only_if_it_is_shifted(potts):
    shifted = mutant_scores(potts, "VLADEWHPYFQRCNT")
    assert list(shifted.index) == list(range(1, 15))
    assert shifted.loc[11, "D"] == pytest.approx(difference(potts, "VLA-DEWHPYFDRCN"), abs=1e-4)
    row = mutant_scores(potts, "VLATDEWHPYFQRCN")
    expected = difference(potts, "VLATDEWHPYFDRCN", "VLATDEWHPYFQRCN")
    assert row.loc[12, "D"] == pytest.approx(expected, abs=1e-4)


def test_a_variant_and_a_row_are_their_own_wild_types(potts, family_file):
    variant = mutant_scores(potts, RESIDUES.replace("L", "K"), "Q115D")
    assert_allclose(variant, [difference(potts, "VKA-DEWHPYFDRCN", "VKA-DEWHPYFQRCN")], atol=1e-4)
    row = read_alignment(family_file).loc["P2/7-21"]
    expected = difference(potts, "VKAGDEWHPYFQRCN", "VKAGDEWHPYFDRCN")
    assert_allclose(mutant_scores(potts, row, "D18Q"), [expected], atol=1e-4)
    assert mutant_scores(potts, row).loc[12, "Q"] == pytest.approx(expected, abs=1e-4)


def test_a_frame_of_one_row_has_the_numbers_of_its_name(potts, family_file):
    row = read_alignment(family_file).loc[["P2/7-21"]]
    expected = difference(potts, "VKAGDEWHPYFQRCN", "VKAGDEWHPYFDRCN")
    for frame in row, row.iloc[:, ::-1]:
        assert_allclose(mutant_scores(potts, frame, "D18Q"), [expected], atol=1e-4)


def test_mutants_outside_the_model_have_no_score(potts):
    with pytest.warns(match="3 of 4 mutants get no score, such as G109A"):
        scores = mutant_scores(potts, ["L104L", "G109A", "L104K:A300G", "L104*"])
    assert_array_equal(scores, [0, np.nan, np.nan, np.nan])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["A104K"], "A104, but P1/101-118 has L there"),
        ([["L4K", "Q15D", "W8A"]], "if its start is 1"),
        ([["L104K", "wild type"]], "'wild type' names no mutant"),
        (["L104"], "'L104' names no mutant"),
        ([["p.Leu104Lys"]], "'p.Leu104Lys' names no mutant"),
        ([pd.DataFrame({"variant": ["L104K"]})], "no column 'mutant'"),
        (["L104K:L104D"], "changes one residue twice"),
        (["T" * 30], "too unlike"),
        (["VLA-DEW"], "has 7 letters"),
    ],
)
def test_a_wrong_name_or_sequence_is_an_error_that_names_the_cause(potts, arguments, message):
    with pytest.raises(ValueError, match=message):
        mutant_scores(potts, *arguments)


@pytest.mark.parametrize("length", [2, 4, 7])
def test_the_alignment_is_the_best_of_all(length, rng):
    gaps = np.array([0.02, 0.6, 0.3, 0.02])
    residues = rng.dirichlet(np.full(5, 0.1), 4) * 0.999 + 0.0002
    frequencies = residues * (1 - gaps[:, None])
    odds = 0.9 * residues / (frequencies.sum(axis=0) / frequencies.sum()) + 0.1

    def score(places, codes):
        total = 0.0
        for column, place in enumerate(places):
            least = 0.5 if column and places[column - 1] < 0 else 0.01
            matched = odds[column, codes[place]] * (1 - gaps[column])
            total += np.log(max(gaps[column], least) if place < 0 else matched)
        inserted = [b - a - 1 for a, b in pairwise(x for x in places if x >= 0)]
        return total + sum(np.log(0.01 * 0.5 ** (n - 1)) for n in inserted if n)

    everything = np.indices([length + 1] * 4).reshape(4, -1).T - 1
    rising = [own for own in everything if (np.diff(own[own >= 0]) > 0).all()]
    for codes in rng.integers(5, size=(10, length)):
        places, found = profiles.align(codes, frequencies, gaps)
        assert found == pytest.approx(score(places, codes))
        assert found == pytest.approx(max(score(own, codes) for own in rising))


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series])
@pytest.mark.parametrize(
    "model", [RBM(3, n_iter=2, random_state=0), BoltzmannMachine(n_iter=0)], ids=["rbm", "potts"]
)
def test_strings_give_the_model_of_their_alignment(family_file, form, model):
    X = read_alignment(family_file)
    strings = form(["".join(row) for row in X.to_numpy(str)])
    expected = model.fit(X).free_energy(X)
    assert_array_equal(model.free_energy(strings), expected)
    assert_array_equal(model.fit(strings).free_energy(X), expected)
    assert list(mutant_scores(model).index) == list(range(1, 15))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_estimator_takes_strings(family_file):
    strings = ["".join(row) for row in read_alignment(family_file)[:60].to_numpy(str)]
    assert DBM((3, 2), n_iter=1).fit(strings).transform(strings[:4]).shape == (4, 2)
    labels = [row[1] for row in strings]
    assert set(RBMClassifier(3, n_iter=1).fit(strings, labels).predict(strings)) <= set(labels)
    filled = RBMImputer(2, n_iter=1).fit(strings).transform(["X" + strings[0][1:]])
    assert "".join(np.asarray(filled)[0, 1:]) == strings[0][1:]
    assert np.asarray(filled)[0, 0] in set("ACDEFGHIKLMNPQRSTVWY-")


def test_strings_are_read_in_the_models_alphabet(potts):
    peptide = "ACGTNACGTNACGTN"
    as_frame = pd.DataFrame([list(peptide)], columns=range(1, 16))
    assert_array_equal(potts.free_energy([peptide]), potts.free_energy(as_frame))
    assert potts.impute([COLUMNS.replace("W", "X")]).loc[0, 7] == "W"
    with pytest.raises(ValueError, match="Align the sequences first"):
        RBM().fit(["ACGU", "ACG"])


def test_a_focus_with_no_gaps_keeps_its_numbers_when_it_is_spelled_out(family_file):
    model = BoltzmannMachine().fit(read_alignment(family_file, focus="P2"))
    scores = mutant_scores(model, "VKAGDEWHPYFDRCN")
    assert list(scores.index) == list(range(7, 22))
    expected = difference(model, "VKAGDEWHPYFQRCN", "VKAGDEWHPYFDRCN")
    assert scores.loc[18, "Q"] == pytest.approx(expected, abs=1e-4)


def test_names_may_come_from_a_generator_or_be_none(potts):
    scores = mutant_scores(potts, (f"L104{letter}" for letter in "KD"))
    expected = [difference(potts, COLUMNS.replace("L", letter)) for letter in "KD"]
    assert_allclose(scores, expected, atol=1e-4)
    assert mutant_scores(potts, []).empty
