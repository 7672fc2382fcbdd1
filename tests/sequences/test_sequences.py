"""Alignments: their files, their weights, and models of them."""

import gzip
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rbmkit import DBM, RBM, BoltzmannMachine, plot
from rbmkit.sequences import mutant_scores, read_alignment, sequence_weights, write_fasta

ROWS = {"one/1-5": "MKV-LE", "two": "MRVALE", "three": "-KIALD"}
FASTA = "".join(f">{name}\n{row}\n" for name, row in ROWS.items())
STOCKHOLM = "# STOCKHOLM 1.0\n#=GS two DE a protein\n{}//\n"
SAVED = {
    "plain.fasta": FASTA,
    "windows.fa": "\ufeff" + FASTA.replace("\n", "\r\n"),
    "mac.fa": FASTA.replace("\n", "\r"),
    "wrapped.fa": "\n>one/1-5 a title\nMKV\n-LE\n\n>two\nMRV ALE \n>three\tmore\n-KI\nALD",
    "lower.fa": FASTA.lower(),
    "masked.fa": ">one/1-5\nmkV-LE\n>two\nMRVAle\n>three\n-KIALD\n",
    "dots.fa": FASTA.replace("V-", "V.").replace("\n-", "\n."),
    "stops.fa": "".join(f">{name}\n{row}*\n" for name, row in ROWS.items()),
    "padded.a2m": ">one/1-5\nMKgs.V-LE\n>two\nMR...VALE\n>three\n-K..tIALD\n",
    "padded.txt": ">one/1-5\nMKgs.V-LE\n>two\nMR...VALE\n>three\n-K..tIALD\n",
    "suite.a3m": "#family\n>ss_pred\nCCHHHC\n>one/1-5\nMKgsV-LE\n>two\nMRVALE\n>three\n-KIALDw\n",
    "consensus.a3m": ">aa_pred\nmkvale\n>one_consensus\nmxvxle\n" + FASTA,
    "dots.a2m": FASTA.replace("V-", "V."),
    "even.a3m": ">one/1-5\nMKgV-LE\n>two\naMRVALE\n>three\n-KIALDw\n",
    "suite.fasta": ">one/1-5\nMKgsV-LE\n>two\nMRVALE\n>three\n-KIALDw\n",
    "blocks.sto": STOCKHOLM.format(
        "one/1-5 MKV\ntwo MRV\nthree .KI\n\none/1-5 .LE\ntwo ALE\nthree ALD\n"
    ),
    "pfam.sto": STOCKHOLM.format("one/1-5 MKgV-LE\ntwo MR.VALE\nthree -K.IALD\n"),
    "rfam.sto": STOCKHOLM.format("one/1-5 MKGV-LE\ntwo MR.VALE\nthree -K.IALD\n#=GC RF xx.xxxx\n"),
    "comments.txt": STOCKHOLM.format("#=GF CC\n" + "".join(f"{k} {x}\n" for k, x in ROWS.items())),
    "clustal.aln": "CLUSTAL W (1.83) multiple sequence alignment\n\n\none/1-5  MKV 3\ntwo  MRV 3\n"
    "three  -KI 2\n      :: \n\none/1-5  -LE 5\ntwo  ALE 6\nthree  ALD 5\n       *:\n",
    "mmseqs.a3m": f">one/1-5 {'a title ' * 20}" + FASTA.removeprefix(">one/1-5") + "\0",
}
WARNINGS = dict.fromkeys(["padded.txt", "suite.fasta"], "taken for insertions")
WARNINGS |= {"suite.a3m": "left out: .'ss_pred'", "consensus.a3m": "left out: .*one_consensus"}


def saved(folder, name, text):
    content = text.encode()
    (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder / name


def spelled(X):
    return {name: "".join(row) for name, row in X.astype(object).fillna("?").iterrows()}


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize("ending", ["", ".gz"])
def test_every_form_of_an_alignment_gives_the_same_frame(name, ending, tmp_path):
    with pytest.warns(match=WARNINGS[name]) if name in WARNINGS else nullcontext():
        X = read_alignment(saved(tmp_path, name + ending, SAVED[name]))
    assert spelled(X) == ROWS
    assert list(X) == [1, 2, 3, 4, 5, 6]
    assert all("".join(X[k].cat.categories) == "-ACDEFGHIKLMNPQRSTVWY" for k in X)


@pytest.mark.parametrize(
    ("row", "options", "letters", "expected"),
    [
        ("ACGUUAC-GUNT", {}, "-ACGU", "ACGUUAC-GU?U"),
        ("acgttac-gtrt", {}, "-ACGT", "ACGTTAC-GT?T"),
        ("ACGTTAC-GTNT", {"alphabet": "rna", "ambiguous": "gap"}, "-ACGU", "ACGUUAC-GU-U"),
        ("ACGTTAC-GTNT", {"alphabet": "protein"}, "-ACDEFGHIKLMNPQRSTVWY", "ACGTTAC-GTNT"),
        ("MKVLEDTRWQPU", {}, "-ACDEFGHIKLMNPQRSTVWY", "MKVLEDTRWQP?"),
    ],
)
def test_alphabets_and_ambiguous_letters(row, options, letters, expected, tmp_path):
    X = read_alignment(saved(tmp_path, "a.fa", f">a\n{row}\n"), **options)
    assert ("".join(X[1].cat.categories), spelled(X)["a"]) == (letters, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FASTA.replace("MKV-LE", "MKVLE"), r"sequence 1 \('one/1-5'\) has 5 aligned columns"),
        (FASTA.replace("MRVALE", "MRVaLE").replace("-KIALD", "-KIALDe"), r"'two'\) has 5"),
        (FASTA + ">empty\n", r"'empty'\) has 0"),
        (STOCKHOLM.format("one MKV\ntwo MK\nthree MKV\n"), r"'two'\) has 2"),
        (FASTA.replace("MRVALE", "MRV4LE"), r"'two'\) has '4'"),
        (SAVED["pfam.sto"] * 2, "holds 2 alignments"),
        ("# STOCKHOLM 1.0\n//\n", "holds no sequences"),
        (STOCKHOLM.format("one MKV\ntwo MKV\none MRV\n"), "Line 5 .* repeats the name 'one'"),
        ("MKVLE\n" + FASTA, "Line 1 .* before the first title"),
        (SAVED["pfam.sto"].removesuffix("//\n"), "cut short"),
        ("a,b\n1,2\n", "holds no sequences"),
        ("", "holds no sequences"),
    ],
)
def test_a_faulty_file_is_an_error_that_names_the_cause(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_alignment(saved(tmp_path, "a.fa", text))


@pytest.mark.parametrize("name", ["out.fasta", "out.fasta.gz"])
def test_written_fasta_is_read_back(name, tmp_path):
    X = read_alignment(saved(tmp_path, "a.fa", FASTA.replace("MRV", "MXV")))
    write_fasta(X, tmp_path / name)
    assert read_alignment(tmp_path / name).equals(X)
    write_fasta(X.reset_index(drop=True), tmp_path / name)
    assert list(read_alignment(tmp_path / name).index) == [f"sequence_{k}" for k in (1, 2, 3)]
    with pytest.raises(ValueError, match="no letter"):
        write_fasta(np.eye(2), tmp_path / name)


@pytest.fixture(scope="module")
def family():
    """Columns 1 and 8, and 2 and 7, pair up as in a stem."""
    rng = np.random.default_rng(0)
    codes = rng.integers(4, size=(600, 8))
    codes[:, [7, 6]] = np.where(rng.random((600, 2)) < 0.9, 3 - codes[:, :2], codes[:, [7, 6]])
    letters = pd.DataFrame(np.array(list("ACGU"))[codes], columns=range(1, 9))
    return letters.astype(pd.CategoricalDtype(list("-ACGU")))


@pytest.mark.parametrize("identity", [0.0, 0.5, 0.625, 0.8, 1.0])
def test_weights_are_those_of_comparing_all_pairs(family, identity):
    letters = family.to_numpy(str)
    counts = ((letters[:, None] == letters).mean(axis=2) >= identity).sum(axis=1)
    assert_array_equal(sequence_weights(family, identity), 1 / counts)


@pytest.mark.parametrize("identity", [0.5, 0.8, 1.0])
def test_only_a_rows_own_residues_count_towards_identity(family, identity, rng):
    X = family.mask(rng.random(family.shape) < 0.3, "-").mask(rng.random(family.shape) < 0.1)
    letters = X.astype(object).fillna("?").to_numpy(str)
    agree = letters[:, None] == letters
    is_residue = ~np.isin(letters, ["-", "?"])[:, None]
    counts = ((agree & is_residue).sum(axis=2) >= identity * is_residue.sum(axis=2)).sum(axis=1)
    assert_array_equal(sequence_weights(X, identity), 1 / counts)
    counts = (agree.mean(axis=2) >= identity).sum(axis=1)
    assert_array_equal(sequence_weights(X, identity, count_gaps=True), 1 / counts)


@pytest.mark.parametrize("gap", "-.~X")
def test_shared_gaps_do_not_make_sequences_alike(gap):
    rows = [letter * 2 + gap * 18 for letter in "AaCGT"]
    assert list(sequence_weights(rows)) == [0.5, 0.5, 1, 1, 1]


def test_the_rules_take_the_sum_of_sequence_weights_for_the_number_of_rows(family):
    X = pd.concat([family, *[family[:50]] * 20])
    weights = sequence_weights(X, 1.0)
    weighted = RBM(2, n_iter=0).fit(X, sample_weight=weights)
    plain = RBM(2, n_iter=0).fit(family.drop_duplicates())
    assert weighted._state.counts.n_rows == pytest.approx(weights.sum())
    assert weighted.weight_decay_ == pytest.approx(plain.weight_decay_, rel=0.05)


@pytest.mark.parametrize(
    "model",
    [BoltzmannMachine(), RBM(8, hidden="drelu", n_iter=100, gibbs_steps=2, random_state=0)],
    ids=["pairwise", "drelu"],
)
def test_models_find_the_stem_and_score_its_mutants(family, model):
    strengths = model.fit(family, sample_weight=sequence_weights(family, 1.0)).coupling_strengths()
    assert set(np.argsort(np.triu(strengths).ravel())[-2:]) == {0 * 8 + 7, 1 * 8 + 6}
    scores = mutant_scores(model, "ACGUACGU")
    assert scores.shape == (8, 5)
    assert_array_equal([scores.loc[k + 1, x] for k, x in enumerate("ACGUACGU")], 0)
    rows = pd.DataFrame([list("ACGUACGU"), list("-CGUACGU")], columns=family.columns)
    assert_allclose(scores.loc[1, "-"], np.diff(model.score_samples(rows)), atol=1e-4)
    assert scores.loc[1, "C"] < -2 < scores.loc[4, "C"]
    assert mutant_scores(model, family.iloc[0]).equals(mutant_scores(model, family[:1]))
    assert model.sample(3).dtypes.equals(family.dtypes)
    for sequence, message in [("ACGU", "has 4 letters"), ("ACGUACGT", "'T' in column 8")]:
        with pytest.raises(ValueError, match=message):
            mutant_scores(model, sequence)


def test_a_deep_model_takes_an_alignment_but_has_no_mutant_scores(family):
    with pytest.raises(TypeError, match="BoltzmannMachine or an RBM"):
        mutant_scores(DBM((3, 2), n_iter=0).fit(family), "ACGUACGU")


@pytest.mark.parametrize("name", ["a.fasta", "a.a3m"])
def test_sequences_that_are_all_named_as_consensus_are_kept(name, tmp_path):
    rows = {f"barcode{k}_consensus": row for k, row in enumerate(ROWS.values())}
    text = "".join(f">{title}\n{row}\n" for title, row in rows.items())
    assert spelled(read_alignment(saved(tmp_path, name, text))) == rows


def test_one_sequence_a_line_is_an_alignment(tmp_path):
    X = read_alignment(saved(tmp_path, "a.aln", "\n".join(ROWS.values())))
    assert list(spelled(X).values()) == list(ROWS.values())


def test_a_title_in_latin_1_is_no_obstacle(tmp_path):
    (tmp_path / "a.fa").write_bytes(FASTA.replace(">two", ">two Müller").encode("latin-1"))
    assert spelled(read_alignment(tmp_path / "a.fa")) == ROWS


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.DataFrame])
def test_whole_sequences_are_split_into_letters(form, tmp_path):
    rows = form(["ACGUA", "ACGUC", "GGGGG"])
    assert list(sequence_weights(rows)) == [0.5, 0.5, 1]
    write_fasta(rows, tmp_path / "a.fa")
    assert spelled(read_alignment(tmp_path / "a.fa"))["sequence_2"] == "ACGUC"
    with pytest.raises(ValueError, match="Sequence 2 has 2 letters"):
        sequence_weights(form(["ACG", "AC"]))


def test_columns_keep_their_numbers_when_some_are_dropped(family):
    X = family[[2, 3, 7, 8]]
    model, row = BoltzmannMachine().fit(X), X.iloc[0]
    assert mutant_scores(model, row[::-1]).equals(mutant_scores(model, row))
    with pytest.warns(match="the column named 3"):
        model.sample(given={1: "A"})
    points = plot.contact_map(model, n_pairs=1).axes[0].collections[0].get_offsets()
    assert points.tolist() == [[2, 7], [7, 2]]
    [axes] = plot.contact_map(model, np.eye(4, k=2, dtype=bool), n_pairs=1).axes
    known, right, wrong = (sorted(own.get_offsets().tolist()) for own in axes.collections)
    assert (known, right, wrong) == ([[2, 7], [3, 8], [7, 2], [8, 3]], points.tolist(), [])
