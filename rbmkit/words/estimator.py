"""`LanguageModel`, the scikit-learn estimator for next-word prediction."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from rbmkit.backends._kernels import END_OF_SENTENCE, NORMALIZER_ROWS, Kernels
from rbmkit.backends.threads import Seed, kernels_for, key_from
from rbmkit.core.arguments import SEED, integer
from rbmkit.core.keys import Key, split
from rbmkit.core.memory import require_memory
from rbmkit.core.messages import progress_bar, warn
from rbmkit.core.params import MAX_MAGNITUDE, Floats
from rbmkit.io.archive import array_of, require
from rbmkit.persistence.saving import Saves
from rbmkit.words import vectors
from rbmkit.words.corpus import (
    END,
    UNKNOWN,
    Corpus,
    Sentence,
    Sentences,
    Text,
    Words,
    index_of,
    read,
    tokens_of,
)
from rbmkit.words.model import WordModel
from rbmkit.words.settings import RULES, resolve
from rbmkit.words.training import train

SCORED_TOKENS = 2**16
CHECKED_TOKENS = 2048
# Training has diverged if a sample of the corpus scores this much below the unigram model.
WORSE_NATS = 0.5


class LanguageModel(Saves, BaseEstimator):  # type: ignore[misc]
    """A log-bilinear model of the next word, given the last few.

    A sentence is a string, which is split at white space, or a list of words. A corpus is any
    iterable of sentences, or the `pathlib.Path` of a file with one on each line. An encoding other
    than UTF-8, or UTF-16 with a byte order mark, is guessed, with a warning.

    Unknown words are scored as ``"<unk>"``. If the corpus has few or none, training sometimes
    replaces its rarest words by that token, so `sample` may return it.

    Parameters
    ----------
    n_components : int, default=128
        The length of a word's vector.
    context_size : int, default=8
        How many words back the model looks, within a sentence.
    method : {"nce", "negative_sampling", "softmax"}, default="nce"
        ``"softmax"`` is exact maximum likelihood, and slow. It ignores the noise options.
        Negative sampling's scores are corrected for the noise, and then equal those of NCE.
    noise : {"unigram", "uniform"} or dict, default="unigram"
        The distribution of noise words. A dict gives each word a positive weight.
    noise_power : float, default=0.75
        ``"unigram"`` is the words' frequencies raised to this power.
    noise_ratio : int, default=25
        Noise words per data word.
    normalizer : {"learned", "fixed"}, default="learned"
        Whether training learns log Z as a function of the context's vector, or takes Z as 1.
        Scores and probabilities are exactly normalised either way.
    min_count : int, default=1
        Rarer words become ``"<unk>"``. Scores under different vocabularies cannot be compared.
    n_iter, batch_size : int or "auto", default="auto"
        Passes over the corpus, and tokens per update.
    learning_rate : float, default=0.3
        AdaGrad's rate at the start. It falls to zero.
    weight_decay : float, default=1.5
        How hard word vectors are pulled towards zero.
    dropout : float, default=0.2
        The probability that training drops an entry of the context's vector.
    n_threads : int, optional
        By default all usable cores. Results do not depend on it.
    random_state : int, RandomState or Generator, optional
    verbose : bool or int, default=0
        Whether `fit` shows a progress bar.

    Attributes
    ----------
    vocabulary_ : dict
        From word to column: ``"</s>"``, which ends a sentence, ``"<unk>"``, which stands for any
        unknown word, and then the words from the most frequent down.
    word_vectors_ : ndarray of shape (n_words, n_components)
        The vectors that words have in a context. Read-only.
    log_z_mean_, log_z_std_ : float
        The mean and standard deviation of `log_partition` over some training contexts. NCE keeps
        them near 0, and the softmax does not.
    n_iter_, batch_size_ : int

    Examples
    --------
    >>> from rbmkit.words import LanguageModel
    >>> model = LanguageModel(random_state=0).fit(["cats chase mice", "dogs chase cats"] * 50)
    >>> list(model.next_words("dogs chase", 1))
    ['cats']
    >>> model.perplexity(["cats chase mice"]) < 1.5
    True
    """

    __module__ = "rbmkit.words"
    _SAVED_AS = "LanguageModel"
    _SAVED_ATTRIBUTES = ("log_z_mean_", "log_z_std_", "n_iter_", "batch_size_")
    _model: WordModel

    def __init__(
        self,
        n_components: int = 128,
        *,
        context_size: int = 8,
        method: str = "nce",
        noise: str | Mapping[str, float] = "unigram",
        noise_power: float = 0.75,
        noise_ratio: int = 25,
        normalizer: str = "learned",
        min_count: int = 1,
        n_iter: int | Literal["auto"] = "auto",
        batch_size: int | Literal["auto"] = "auto",
        learning_rate: float = 0.3,
        weight_decay: float = 1.5,
        dropout: float = 0.2,
        n_threads: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.context_size = context_size
        self.method = method
        self.noise = noise
        self.noise_power = noise_power
        self.noise_ratio = noise_ratio
        self.normalizer = normalizer
        self.min_count = min_count
        self.n_iter = n_iter
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Sentences, y: object = None) -> Self:
        """Train on a corpus, which is read once. Ctrl-C keeps the model trained so far."""
        given = self.get_params()
        for name, rule in RULES.items():
            rule.check(name, given[name])
        text = _read_text(X, composes=True)
        vocabulary = text.vocabulary(self.min_count)
        corpus = Corpus(text, vocabulary)
        config, correction = resolve(given, corpus, vocabulary)
        initial_key, training_key, check_key = split(key_from(self.random_state), 3)
        biases = np.log(corpus.frequencies()) - correction
        sizes = int(self.n_components), int(self.context_size)
        # Each word has two vectors, in float32.
        cure = "Use shorter vectors, or a higher minimum count of words"
        require_memory(8 * len(vocabulary) * sizes[0], "Training this model", cure)
        model = WordModel.initial(biases, *sizes, initial_key)
        interruption = None
        try:
            with progress_bar(self.verbose) as bar:
                report = bar.part(1)
                for done in train(model, corpus, config, self._kernels(), training_key):
                    report(done, "")
        except KeyboardInterrupt as error:
            interruption = error
        model.biases[:] += correction
        self._keep(model, corpus, check_key)
        self.vocabulary_ = vocabulary
        self.n_iter_ = config.n_epochs
        self.batch_size_ = config.batch_size
        if interruption:
            raise interruption
        return self

    def score(self, X: Sentences, y: object = None) -> float:
        """The mean log-probability per token, in nats, with each end of sentence as a token."""
        model = self._fitted()
        kernels = self._kernels()
        text = _read_text(X)
        corpus = Corpus(text, self.vocabulary_)
        is_new = np.array([index_of(word, self.vocabulary_, -1) < 0 for word in text.words])
        if (share := text.counts()[is_new].sum() / (corpus.n_tokens - len(text.lengths))) > 0.5:
            warn(
                f"{share:.0%} of the words in X are unknown, and are scored as '<unk>'. That "
                "inflates the score. Check min_count, and the spelling and case of X."
            )
        chunks = corpus.in_order(SCORED_TOKENS, model.context_size)
        total = sum(model.log_probabilities(*_pairs(c, model), kernels).sum() for c in chunks)
        return float(total / corpus.n_tokens)

    def perplexity(self, X: Sentences) -> float:
        """exp(−`score`). Lower is better."""
        return float(np.exp(-self.score(X)))

    def predict_proba(self, contexts: Sentences) -> Floats:
        """p(w | context), with a column for each entry of ``vocabulary_``.

        A context is a sentence so far. An empty one asks for the first word.
        """
        words = self._contexts(read(contexts, "contexts", splits_lines=False))
        return self._model.probabilities(words, self._kernels())

    def log_partition(self, contexts: Sentences) -> Floats:
        """For each context, the true log Z minus the one assumed in training. NCE aims for 0."""
        words = self._contexts(read(contexts, "contexts", splits_lines=False))
        return self._model.excess_log_z(words, self._kernels())

    def next_words(self, context: Sentence, n_words: int = 10) -> dict[str, float]:
        """The likeliest words after one context, best first, with their probabilities."""
        return self._best(self.predict_proba([tokens_of(context, "context")])[0], n_words)

    def nearest_words(self, word: str, n_words: int = 10) -> dict[str, float]:
        """The words whose vectors lie nearest to this word's, best first, with their cosines."""
        inputs = self._fitted().inputs
        if (index := index_of(word, self.vocabulary_, -1)) < 0:
            raise ValueError(f"{word!r} is not in vocabulary_. Ask about a word from the corpus.")
        return self._best(vectors.cosines(inputs, index), n_words)

    def sample(
        self,
        n_samples: int = 1,
        *,
        given: Sentence = "",
        max_words: int = 200,
        random_state: Seed = None,
    ) -> list[list[str]]:
        """Draw sentences that begin with ``given`` and go on for at most ``max_words``."""
        integer(1).check("n_samples", n_samples)
        integer(1).check("max_words", max_words)
        SEED.check("random_state", random_state)
        start = tokens_of(given, "given")
        contexts = self._contexts([start] * n_samples)
        words = list(self.vocabulary_)
        key = key_from(random_state)
        drawn = self._model.continue_sentences(contexts, max_words, self._kernels(), key)
        return [start + [words[column] for column in sentence] for sentence in drawn]

    def export_word2vec(self, path: str | os.PathLike[str]) -> None:
        """Write ``word_vectors_`` in the word2vec text format, as UTF-8.

        A name that ends in ``.gz``, ``.bz2`` or ``.xz`` gives a compressed file.
        """
        inputs = self._fitted().inputs
        vectors.write_word2vec(path, self.vocabulary_, inputs)

    @property
    def word_vectors_(self) -> Floats:
        view = self._fitted().inputs
        view.flags.writeable = False
        return view

    def _keep(self, model: WordModel, corpus: Corpus, key: Key) -> None:
        """Check a trained model for divergence on a sample of the corpus, and store it."""
        cure = f"Lower learning_rate from {self.learning_rate:g}."
        if not abs(model.table).max() < MAX_MAGNITUDE**0.5:
            raise ValueError(f"Training diverged: a parameter is out of range. {cure}")
        chunk = next(corpus.shuffled(CHECKED_TOKENS, model.context_size, key))
        (contexts, words) = _pairs(chunk, model)
        kernels = self._kernels()
        score = model.log_probabilities(contexts, words, kernels).mean()
        if score < (unigram := np.log(corpus.frequencies()[words]).mean()) - WORSE_NATS:
            warn(
                f"Training diverged: the corpus scores {score:.3g}, below the {unigram:.3g} of its "
                f"words' frequencies alone. {cure}",
                ConvergenceWarning,
            )
        excess = model.excess_log_z(contexts, kernels)
        self._model = model
        self.log_z_mean_ = excess.mean()
        self.log_z_std_ = excess.std()

    def _contents(self) -> dict[str, Any]:
        return {"words": list(self.vocabulary_), "table": self._model.rows}

    def _restore(self, tree: Mapping[str, Any]) -> None:
        words = tree["words"]
        rows = array_of(tree["table"], np.float32, None, None)
        self.vocabulary_ = {word: column for column, word in enumerate(words)}
        require(words[:2] == [END, UNKNOWN] and set(map(type, words)) == {str}, "words")
        require(len(self.vocabulary_) == len(words), "words")
        require(len(rows) > 2 * len(words) + NORMALIZER_ROWS and rows.shape[1] > 1, "table")
        require(abs(rows).max() < MAX_MAGNITUDE**0.5, "parameters")
        self._model = WordModel.of_rows(rows, len(words))

    def _to_plain(self, state: dict[str, Any]) -> None:
        if "_model" in state:
            state["_table"] = state.pop("_model").rows

    def _from_plain(self, version: int) -> None:
        if "_table" in (own := self.__dict__):
            self._model = WordModel.of_rows(own.pop("_table"), len(self.vocabulary_))

    def _contexts(self, starts: Iterable[list[str]]) -> Words:
        """The last ``context_size`` word indices of each start, padded with ends of sentence."""
        size = self._fitted().context_size
        rows = [
            [END_OF_SENTENCE] * (size - len(tokens))
            + [index_of(word, self.vocabulary_) for word in tokens[-size:]]
            for tokens in starts
        ]
        return np.array(rows, np.int32).reshape(-1, size)

    def _best(self, values: Floats, n_words: int) -> dict[str, float]:
        """The ``n_words`` words with the highest values, best first."""
        integer(1).check("n_words", n_words)
        words = list(self.vocabulary_)
        order = np.argsort(-values, kind="stable")[:n_words]
        return {words[k]: float(values[k]) for k in order if values[k] > -np.inf}

    def _fitted(self) -> WordModel:
        check_is_fitted(self)
        return self._model

    def _kernels(self) -> Kernels:
        RULES["n_threads"].check("n_threads", self.n_threads)
        return kernels_for(self.n_threads)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        return tags


def _pairs(chunk: Words, model: WordModel) -> tuple[Words, Words]:
    """Split a chunk of tokens into contexts and the words that follow them."""
    windows = sliding_window_view(chunk, model.context_size + 1)
    return windows[:, :-1], windows[:, -1]


def _read_text(X: Sentences, composes: bool = False) -> Text:
    """Read a corpus, and warn if nearly all its sentences are single words."""
    text = Text.of(read(X, "X", composes=composes), "X")
    is_suspect = len(text.lengths) > 1 or os.path.isfile(text.words[-1])
    if is_suspect and np.mean(text.lengths == 2) > 0.9:
        warn(
            "Nearly every sentence in X is a single word. If X is the words of one sentence, pass "
            "[X]. If its script has no spaces, pass lists of tokens, such as list(sentence). If it "
            "names a file, pass pathlib.Path(name)."
        )
    return text
