import gzip
import io
import pickle
from contextlib import redirect_stderr
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV

from rbmkit.backends.threads import kernels_for
from rbmkit.words import LanguageModel
from rbmkit.words.corpus import Corpus, Text
from rbmkit.words.model import WordModel
from rbmkit.words.settings import resolve
from rbmkit.words.training import train

WORDS = ["</s>", "a", "b", "c", "d"]
# The probability of each word after each word.
CHAIN = np.array(
    [
        [0.00, 0.50, 0.30, 0.15, 0.05],
        [0.10, 0.05, 0.60, 0.15, 0.10],
        [0.20, 0.30, 0.05, 0.40, 0.05],
        [0.30, 0.10, 0.10, 0.10, 0.40],
        [0.50, 0.25, 0.10, 0.10, 0.05],
    ]
)
SCRIPTS = [
    "кошка ловит мышь",
    "猫 捕 鼠",
    "γάτα café naïve",
    "قطة تصطاد 🐭",
    "one",
    "two words",
] * 9


@pytest.fixture(scope="module")
def chain_text():
    rng, sentences, word = np.random.default_rng(0), [[]], 0
    for point in rng.random(100_000):
        word = CHAIN[word].cumsum().searchsorted(point)
        sentences[-1].append(WORDS[word]) if word else sentences.append([])
    return sentences[:-1]


def small(**options):
    return LanguageModel(**{"n_components": 16, "n_iter": 5, "random_state": 0} | options)


@pytest.fixture(scope="module")
def model(chain_text):
    return small(context_size=2).fit(chain_text)


@pytest.mark.parametrize(
    "options",
    [
        {"normalizer": "fixed"},
        {"normalizer": "learned"},
        {"noise": "uniform", "noise_ratio": 5},
        {"noise": {"a": 1, "b": 2, "c": 4, "d": 8}},
        {"method": "negative_sampling", "noise": {"a": 1, "b": 2, "c": 4, "d": 8}},
        {"method": "softmax"},
    ],
    ids=str,
)
def test_a_known_conditional_distribution_is_recovered(chain_text, options):
    model = small(context_size=1, dropout=0, weight_decay=0, **options).fit(chain_text)
    contexts = ["", *WORDS[1:]]
    found = model.predict_proba(contexts)[:, [model.vocabulary_[word] for word in WORDS]]
    # Under the scarcest noise, a probability has a standard deviation of up to 0.008 over seeds.
    np.testing.assert_allclose(found, CHAIN, atol=4 * 0.008)
    if model.method != "softmax":
        assert abs(model.log_partition(contexts)).max() < 0.05
        assert abs(model.log_z_mean_) + model.log_z_std_ < 0.05


def trained_without_correction(sentences, **options):
    """What `fit` trains, before its correction for the noise makes both methods agree anyway."""
    text = Text.of(map(list, sentences), "X")
    corpus = Corpus(text, vocabulary := text.vocabulary(1))
    config, _ = resolve(small(**options).get_params(), corpus, vocabulary)
    model = WordModel.initial(np.log(corpus.frequencies()), 16, 8, key=0)
    list(train(model, corpus, config, kernels_for(1), key=1))
    contexts = np.repeat(np.arange(len(vocabulary), dtype=np.int32)[:, None], 8, axis=1)
    return model.table, model.probabilities(contexts, kernels_for(1))


def test_negative_sampling_is_nce_with_as_many_uniform_noise_words_as_words(chain_text):
    run = partial(trained_without_correction, chain_text[:300], noise_ratio=len(WORDS) + 1)
    nce, nce_probabilities = run(method="nce", noise="uniform")
    np.testing.assert_allclose(run(method="negative_sampling", noise="uniform")[0], nce, atol=1e-6)
    _, skewed = run(method="negative_sampling", noise={"a": 9, "b": 1, "c": 1, "d": 1})
    assert (nce_probabilities * np.log(nce_probabilities / skewed)).sum(axis=1).mean() > 0.1


def test_the_score_is_the_mean_of_the_predicted_log_probabilities(model):
    sentences, logs = [["a", "b", "c", "a", "b"], ["d"], ["b", "zebra", "a"]], []
    for words in sentences:
        rows = model.predict_proba([words[:n] for n in range(len(words) + 1)])
        np.testing.assert_allclose(rows.sum(axis=1), 1)
        columns = [model.vocabulary_.get(w, model.vocabulary_["<unk>"]) for w in [*words, "</s>"]]
        logs += np.log(rows[range(len(rows)), columns]).tolist()
    assert model.perplexity(sentences) == pytest.approx(np.exp(-np.mean(logs)), rel=1e-5)
    # So long a text is scored in chunks, which end within sentences.
    assert model.score(sentences * 12_000) == pytest.approx(np.mean(logs), abs=1e-5)


def test_samples_follow_the_model(model):
    drawn = model.sample(4000, given="a b", random_state=0)
    assert {tuple(words[:2]) for words in drawn} == {("a", "b")}
    following = pd.Series([[*words, "</s>"][2] for words in drawn]).value_counts(normalize=True)
    for word, probability in model.next_words("a b", 5).items():
        stderr = np.sqrt(probability * (1 - probability) / len(drawn))
        assert following[word] == pytest.approx(probability, abs=4 * stderr)
    assert model.sample(9, random_state=1) == model.sample(9, random_state=1)
    assert max(map(len, model.sample(200, max_words=3, random_state=0))) == 3


def test_words_that_are_used_alike_are_nearest():
    text = [f"the {pet} sleeps" for pet in ("cat", "dog")] + [
        f"a {x} rusts" for x in ("car", "van")
    ]
    model = small(n_iter=20).fit(text * 100)
    assert list(model.nearest_words("cat", 1)) == ["dog"]
    assert len(model.nearest_words("cat", 99)) == len(model.vocabulary_) - 1


@pytest.mark.parametrize("method", ["nce", "softmax"])
def test_a_seed_fixes_the_fit_on_any_number_of_threads(chain_text, method):
    one, three, other = (
        small(method=method, n_threads=n, random_state=seed, batch_size=300).fit(chain_text[:900])
        for n, seed in [(1, 0), (3, 0), (1, 1)]
    )
    np.testing.assert_array_equal(one._model.table, three._model.table)
    assert not np.array_equal(one.word_vectors_, other.word_vectors_)


def test_every_form_of_a_corpus_gives_the_same_model(tmp_path):
    messy = "\ufeff" + "\r\n \r\n".join(line.replace(" ", " \t") for line in SCRIPTS)
    (tmp_path / "a.txt").write_bytes(messy.encode())
    (tmp_path / "a.gz").write_bytes(gzip.compress(messy.encode()))
    expected = small().fit(SCRIPTS)
    for form in [
        tmp_path / "a.txt",
        tmp_path / "a.gz",
        iter(messy.splitlines(keepends=True)),
        [[*line.split(), "</s>"] for line in SCRIPTS],
        np.array(SCRIPTS),
        pd.Series(SCRIPTS),
    ]:
        found = small().fit(form)
        assert found.vocabulary_ == expected.vocabulary_
        np.testing.assert_array_equal(found.word_vectors_, expected.word_vectors_)


def test_unknown_words_get_a_share_like_that_of_words_seen_once():
    model = small().fit([f"we saw {name}" for n in range(400) for name in ("it", f"thing{n}")])
    assert 0.05 < model.next_words("we saw")["<unk>"] < 0.3
    assert len(small(min_count=2).fit(["a b rare", "a b"]).vocabulary_) == 4


def test_gensim_opens_the_exported_vectors(tmp_path):
    gensim = pytest.importorskip("gensim", reason="needs gensim: run `make test-extras`")
    model = small().fit(SCRIPTS)
    model.export_word2vec(tmp_path / "vectors.txt")
    opened = gensim.models.KeyedVectors.load_word2vec_format(str(tmp_path / "vectors.txt"))
    assert opened.key_to_index == model.vocabulary_
    np.testing.assert_array_equal(opened.vectors, model.word_vectors_)
    assert dict(opened.most_similar("猫", topn=3)) == pytest.approx(model.nearest_words("猫", 3))


def test_the_exported_vectors_are_in_the_word2vec_text_format(tmp_path):
    model = small().fit(SCRIPTS)
    model.export_word2vec(tmp_path / "vectors.txt")
    header, *lines = (tmp_path / "vectors.txt").read_text(encoding="utf-8").splitlines()
    assert tuple(map(int, header.split())) == model.word_vectors_.shape
    assert {line.split()[0]: k for k, line in enumerate(lines)} == model.vocabulary_
    vectors = np.array([line.split()[1:] for line in lines], np.float32)
    np.testing.assert_array_equal(vectors, model.word_vectors_)
    with pytest.raises(ValueError, match="cannot hold 'New York'"):
        small().fit([["in", "New York"]]).export_word2vec(tmp_path / "vectors.txt")


def test_a_grid_search_finds_the_context_that_the_text_needs():
    text = ["a x b", "c x d"] * 200
    search = GridSearchCV(small(n_iter="auto"), {"context_size": [1, 2]}, cv=2).fit(text)
    assert search.best_params_ == {"context_size": 2}
    assert pickle.loads(pickle.dumps(search)).score(text) == search.score(text)


@pytest.mark.parametrize(
    ("X", "words"),
    [
        ("one bare string", "is one string"),
        ([], "holds no words"),
        (["", " \r\n"], "holds no words"),
        (["a b", np.nan], "Item 1 of X is nan"),
        ([b"a b"], "text mode"),
        ([[1, 2]], "not a string"),
        (pd.DataFrame({"text": ["a b"]}), "is a table"),
        (None, "Pass a list"),
    ],
    ids=range(8),
)
def test_what_is_no_corpus_is_refused(model, X, words):
    for call in (small().fit, model.score):
        with pytest.raises(ValueError, match=words):
            call(X)


def test_other_mistakes_are_named(model, tmp_path):
    (tmp_path / "a.txt").write_bytes("café au lait".encode("utf-16")[:-1])
    with pytest.raises(ValueError, match="not utf-16 text"):
        small().fit(tmp_path / "a.txt")
    with pytest.raises(ValueError, match="the word 'b' the weight None"):
        small(noise={"a": 1}).fit(["a b"])
    with pytest.raises(ValueError, match="'dropout' parameter"):
        small(dropout=1).fit(["a b"])
    with pytest.raises(NotFittedError):
        small().next_words("a")
    with pytest.warns(UserWarning, match="single word"):
        small().fit(["猫捕鼠", "狗追猫"])
    with pytest.warns(UserWarning, match="100% of the words"):
        model.score(["A B C"])
    with pytest.warns(ConvergenceWarning, match="Lower learning_rate"):
        small(learning_rate=300).fit(SCRIPTS)


def test_ctrl_c_keeps_the_model_so_far():
    class Terminal(io.StringIO):
        """Ctrl-C comes as the progress bar is drawn for the third time."""

        def write(self, text):
            n_written = super().write(text)
            if "%" in text and self.getvalue().count("%") == 3:
                raise KeyboardInterrupt
            return n_written

    model = small(n_iter=100_000, verbose=1)
    with redirect_stderr(Terminal()), pytest.raises(KeyboardInterrupt):
        model.fit(SCRIPTS)
    assert model.score(SCRIPTS) > small(n_iter=0).fit(SCRIPTS).score(SCRIPTS)


def test_the_probability_of_a_new_word_survives_small_changes_to_the_corpus():
    text = [f"the cat saw word{n}" for n in range(200)]
    probabilities = [
        LanguageModel(8, random_state=0).fit(X).next_words("the cat saw", 1)["<unk>"]
        for X in (text, [*text, "a <unk> fell"], text * 2)
    ]
    # Over seeds, the lowest of them is 0.215 ± 0.015.
    np.testing.assert_allclose(probabilities, 0.25, atol=0.1)


def test_a_whole_text_in_one_item_is_its_lines():
    text = ["cats chase mice", "dogs chase cats"] * 20
    model = LanguageModel(4, context_size=np.uint8(3), random_state=0).fit(text)
    assert model.score(["\r\n".join(text)]) == model.score(text)
    with pytest.raises(ValueError, match="record's text"):
        model.fit([{"text": "a b", "label": 1}])
    with pytest.warns(UserWarning, match="single word"):
        model.score(["cats", "chase", "mice"])
    with pytest.raises(ValueError, match="read-only"):
        model.word_vectors_[0] = 0


def test_a_gzipped_export_holds_the_same_text(tmp_path):
    model = LanguageModel(4, random_state=0).fit(["cats chase mice"] * 9)
    for name in ("v.txt", "v.txt.gz"):
        model.export_word2vec(tmp_path / name)
    assert (
        gzip.decompress((tmp_path / "v.txt.gz").read_bytes()) == (tmp_path / "v.txt").read_bytes()
    )
