"""Corpora as people save them, compressed exports, and a full disk."""

import bz2
import gzip
import io
import lzma
import os
import tempfile
import unicodedata
from contextlib import nullcontext

import pytest

from rbmkit import load
from rbmkit.cli import main
from rbmkit.words import LanguageModel

TEXT = "le café est bon\r\nle thé est naïf\r\n" * 9
DECOMPOSED = unicodedata.normalize("NFD", TEXT)


def fit(X):
    return LanguageModel(4, n_iter=1, random_state=0).fit(X)


@pytest.mark.parametrize(
    ("text", "encoding", "is_guess"),
    [(TEXT, "utf-16", 0), (TEXT, "utf-16-le", 1), (TEXT, "cp1252", 1), (DECOMPOSED, "utf-8", 0)],
    ids=range(4),
)
def test_a_corpus_gives_one_vocabulary_however_it_is_saved(tmp_path, text, encoding, is_guess):
    (path := tmp_path / "text.gz").write_bytes(gzip.compress(text.encode(encoding)))
    with pytest.warns(UserWarning, match=f"read as {encoding}") if is_guess else nullcontext():
        assert fit(path).vocabulary_ == fit([TEXT]).vocabulary_


def test_the_command_takes_an_encoding(tmp_path):
    (path := tmp_path / "text").write_text("Łódź jest duża\n" * 9, "cp1250")
    assert not main(["words", "fit", str(path), "-o", f"{path}.rbm", "--encoding", "cp1250", "-q"])
    assert "Łódź" in load(f"{path}.rbm").vocabulary_


@pytest.mark.parametrize(("stored", "asked"), [(TEXT, DECOMPOSED), (DECOMPOSED, TEXT)], ids=[0, 1])
def test_a_word_is_found_with_its_accents_in_either_form(stored, asked):
    model = fit([line.split() for line in stored.splitlines()])
    assert model.score([asked]) == model.score([stored])
    assert model.nearest_words(asked.split()[1]) == model.nearest_words(stored.split()[1])
    assert model.next_words(asked) == model.next_words(stored)


def test_an_export_is_compressed_as_its_name_says(tmp_path):
    (model := fit([TEXT])).export_word2vec(plain := tmp_path / "x")
    for ending, module in {".gz": gzip, ".bz2": bz2, ".XZ": lzma}.items():
        model.export_word2vec(path := plain.with_suffix(ending))
        assert module.decompress(path.read_bytes()) == plain.read_bytes()
    with pytest.raises(ValueError, match="compression"):
        model.export_word2vec(plain.with_suffix(".zst"))


def test_a_full_disk_is_named(monkeypatch):
    class FullFile(io.BytesIO):
        def write(self, content):
            raise OSError(28, os.strerror(28))

    monkeypatch.setattr(tempfile, "TemporaryFile", FullFile)
    with pytest.raises(OSError, match="TMPDIR") as caught:
        fit([TEXT])
    assert caught.value.filename == tempfile.gettempdir()
