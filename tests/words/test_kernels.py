"""The word kernels against the losses as they are written, and finite differences of those."""

import numpy as np
import pytest
from scipy.special import log_expit, log_softmax, logsumexp

from rbmkit.backends._kernels import NOISE_GROUP, Kernels, count_noise_groups
from rbmkit.words.model import WordModel
from rbmkit.words.noise import AliasTable
from rbmkit.words.training import WordStep

N_WORDS, CONTEXT = 7, 3


def random_model(rng, n_words=N_WORDS, n_components=5):
    model = WordModel.zeros(n_words, n_components, CONTEXT)
    model.table[:, :n_components] = rng.normal(0, 0.5, (len(model.table), n_components))
    model.biases[:] = rng.normal(-2, 0.5, n_words)
    return model


def true_scores(rows, tokens, learns_log_z=False):
    """S(w, c) for each token's context and every word."""
    n_words = (len(rows) - CONTEXT - 2) // 2
    inputs, outputs, positions, (u, v) = np.split(rows, [n_words, 2 * n_words, len(rows) - 2])
    scores = []
    for t in range(CONTEXT, len(tokens)):
        h = np.zeros(rows.shape[1])
        for back in range(1, CONTEXT + 1):
            h += positions[back - 1] * inputs[tokens[t - back]]
            if tokens[t - back] == 0:
                break
        h[-1] = 1
        scores.append(outputs @ h - learns_log_z * (u @ h + v @ h**2))
    return np.array(scores)


def true_loss(rows, tokens, noise, offsets, learns_log_z):
    scores, words = true_scores(rows, tokens, learns_log_z), tokens[CONTEXT:]
    places = np.arange(len(words))
    if noise is None:
        return -log_softmax(scores, axis=1)[places, words].sum()
    logits = scores + offsets
    rivals = logits[places[:, None], noise[places // NOISE_GROUP]]
    return -log_expit(logits[places, words]).sum() - log_expit(-rivals).sum()


def kernel_gradient(model, tokens, noise, offsets, kernels, learns_log_z=False):
    """With huge sums of squares, AdaGrad's step is the gradient itself."""
    moved = WordModel.of_rows(model.rows, model.n_words)
    squares = np.full((len(model.table), 2), 2.0**60, np.float32)
    step = WordStep(len(tokens), 2.0**30, 2.0**30, learns_log_z, 0.0, 0)
    kernels.train_words(
        moved.table, model.n_components + 1, squares, tokens, noise, np.float32(offsets), step
    )
    return model.rows - moved.rows


def draw_noise(rng, tokens, n_noise, q):
    n_groups = count_noise_groups(len(tokens) - CONTEXT, len(tokens))
    return rng.choice(len(q), (n_groups, n_noise), p=q).astype(np.int32)


@pytest.mark.parametrize(("n_noise", "learns_log_z"), [(0, False), (1, False), (19, True)])
def test_gradients_match_finite_differences(rng, instruction_set, n_noise, learns_log_z):
    model, tokens = random_model(rng), rng.integers(N_WORDS, size=90, dtype=np.int32)
    q = rng.dirichlet(np.full(N_WORDS, 5))
    noise = draw_noise(rng, tokens, n_noise, q) if n_noise else None
    offsets, rows = -np.log(max(n_noise, 1) * q), np.float64(model.rows)
    expected = np.zeros_like(rows)
    for index in np.ndindex(rows.shape):
        nudge = np.zeros_like(rows)
        nudge[index] = 1e-5
        up, down = (
            true_loss(rows + s * nudge, tokens, noise, offsets, learns_log_z) for s in (1, -1)
        )
        expected[index] = (up - down) / 2e-5
    kernels = Kernels(instruction_set, 2)
    found = kernel_gradient(model, tokens, noise, offsets, kernels, learns_log_z)
    np.testing.assert_allclose(found, expected, atol=2e-4)


def test_expected_nce_gradient_approaches_likelihood_gradient_as_noise_grows(rng, instruction_set):
    # One context, so that the biases can normalise the model. A sentence is one word and its end.
    model, kernels = random_model(rng), Kernels(instruction_set, 1)
    tokens = np.array([0, 0, 0, 3], np.int32)
    model.biases[:] -= logsumexp(true_scores(np.float64(model.rows), tokens))
    q = np.array([1, 2, 3, 4, 3, 2, 1]) / 16
    likelihood = kernel_gradient(model, tokens, None, np.zeros(N_WORDS), kernels)

    def gap(k):
        # Noise in exactly the proportions of q gives the expectation.
        noise = np.repeat(np.arange(N_WORDS, dtype=np.int32), np.int64(k * q))
        noise = np.tile(noise, (count_noise_groups(1, 1), 1))
        return abs(
            kernel_gradient(model, tokens, noise, -np.log(k * q), kernels) - likelihood
        ).max()

    gaps = np.array([gap(k) for k in (16, 160, 1600)])
    assert (gaps[1:] < gaps[:-1] / 7).all()
    assert gaps[-1] < 0.005 * abs(likelihood).max()


@pytest.mark.parametrize(("n_words", "n_components"), [(2, 1), (70, 16), (1100, 67)])
def test_probabilities_are_the_softmax_of_the_scores(rng, instruction_set, n_words, n_components):
    model = random_model(rng, n_words, n_components)
    tokens = rng.integers(min(n_words, 9), size=80, dtype=np.int32)
    contexts = np.lib.stride_tricks.sliding_window_view(tokens[:-1], CONTEXT)
    expected = log_softmax(true_scores(np.float64(model.rows), tokens), axis=1)
    kernels = Kernels(instruction_set, 2)
    np.testing.assert_allclose(np.log(model.probabilities(contexts, kernels)), expected, atol=2e-5)
    found = model.log_probabilities(contexts, tokens[CONTEXT:], kernels)
    np.testing.assert_allclose(found, expected[range(len(found)), tokens[CONTEXT:]], atol=2e-5)
    excess = logsumexp(true_scores(np.float64(model.rows), tokens, True), axis=1)
    np.testing.assert_allclose(model.excess_log_z(contexts, kernels), excess, atol=2e-5)


def test_wide_softmax_steps_match_the_gradient_of_the_outputs(rng, instruction_set):
    model, tokens = random_model(rng, 150, 40), rng.integers(150, size=200, dtype=np.int32)
    slopes = np.exp(log_softmax(true_scores(np.float64(model.rows), tokens), axis=1))
    slopes[range(len(slopes)), tokens[CONTEXT:]] -= 1
    contexts = np.lib.stride_tricks.sliding_window_view(tokens[:-1], CONTEXT)
    found = kernel_gradient(model, tokens, None, np.zeros(150), Kernels(instruction_set, 3))
    expected = slopes.T @ model.context_vectors(contexts)[:, :41]
    np.testing.assert_allclose(found[150:300], expected, atol=1e-4)


def test_only_the_rows_of_the_words_at_hand_are_touched(rng, instruction_set):
    model, tokens = random_model(rng, 50), rng.integers(10, size=100, dtype=np.int32)
    noise = draw_noise(rng, tokens, 5, np.full(20, 0.05))
    found = kernel_gradient(model, tokens, noise, np.zeros(50), Kernels(instruction_set, 2))
    assert np.flatnonzero(found[:100].any(axis=1)).tolist() == sorted(
        {*tokens[:-1], *(50 + tokens[CONTEXT:]), *(50 + noise[:7].ravel())}
    )


def test_a_word_outside_the_vocabulary_is_refused(rng, instruction_set):
    tokens = np.array([0, 0, 0, N_WORDS], np.int32)
    with pytest.raises(ValueError, match="do not fit"):
        kernel_gradient(
            random_model(rng), tokens, None, np.zeros(N_WORDS), Kernels(instruction_set, 1)
        )


def test_the_alias_table_draws_each_word_at_its_rate(rng):
    q, n_draws = rng.dirichlet(np.full(300, 0.3)), 1_000_000
    counts = np.bincount(AliasTable(q).draw(n_draws, 1), minlength=len(q))
    assert (abs(counts - n_draws * q) < 5 * np.sqrt(n_draws * q) + 2).all()
