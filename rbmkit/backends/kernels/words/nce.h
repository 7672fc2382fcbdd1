/* The gradient of −log σ(Δ(w)) − Σₖ log σ(−Δ(noise word k)) for a group of tokens, where
 * Δ(w) = h · q(w) − log Z(h) + offset(w), and log Z(h) = u · h + v · h² or else 0.
 *
 * The group shares its noise words, which turns the work on them into three small products.
 * A name `by_x` holds the gradient with respect to x.
 */
#pragma once
#include "vectors/logistic.h"
#include "words/context.h"

typedef struct {
    matrix outputs, normalizer;
    const float *offsets;
    const int32_t *words, *noise;
    matrix contexts;
    /* Scratch: the noise words' vectors, and the loss's derivative by each of their scores. */
    matrix noise_vectors, deltas;
    matrix by_context, by_word, by_noise, by_normalizer;
} contrast;

INLINE float learned_log_z(matrix normalizer, const float *context) {
    const float *u = row_of(normalizer, 0), *v = row_of(normalizer, 1);
    vec sum = {0};
    for (size_t col = 0; col < normalizer.n_cols; col += LANES)
        sum += (load(u + col) + load(v + col) * load(context + col)) * load(context + col);
    return sum_lanes(sum);
}

INLINE void backward_log_z(const contrast *c, size_t t, float delta) {
    const float *u = row_of(c->normalizer, 0), *v = row_of(c->normalizer, 1);
    float *by_u = row_of(c->by_normalizer, 0), *by_v = row_of(c->by_normalizer, 1);
    float *by_context = row_of(c->by_context, t);
    for (size_t col = 0; col < c->contexts.n_cols; col += LANES) {
        vec h = load(row_of(c->contexts, t) + col);
        store(by_u + col, load(by_u + col) + delta * h);
        store(by_v + col, load(by_v + col) + delta * h * h);
        store(by_context + col,
              load(by_context + col) + delta * (load(u + col) + 2 * load(v + col) * h));
    }
}

/* Turn a token's scores of the noise words into σ(Δ), and return their sum. */
INLINE float noise_deltas(float *scores, size_t n_noise, float log_z) {
    vec sum = {0};
    for (size_t k = n_noise; k % LANES; k++)
        scores[k] = PADDING_BIAS;
    for (size_t k = 0; k < n_noise; k += LANES) {
        vec delta = sigmoid(load(scores + k) - log_z);
        store(scores + k, delta);
        sum += delta;
    }
    return sum_lanes(sum);
}

static void contrast_group(const contrast *c) {
    size_t n_tokens = c->contexts.n_rows, n_cols = c->contexts.n_cols;
    size_t n_noise = c->noise_vectors.n_rows;
    float log_z[NOISE_GROUP], by_log_z[NOISE_GROUP];
    for (size_t k = 0; k < n_noise; k++) {
        prefetch_row(c->outputs, c->noise[smaller(k + 2, n_noise - 1)]);
        set_scaled(row_of(c->noise_vectors, k), 1, row_of(c->outputs, c->noise[k]), n_cols);
        row_of(c->noise_vectors, k)[n_cols - 1] += c->offsets[c->noise[k]];
    }
    dot_rows(c->contexts, c->noise_vectors, c->deltas);
    for (size_t t = 0; t < n_tokens; t++) {
        prefetch_row(c->outputs, c->words[t]);
        log_z[t] = c->normalizer.data ? learned_log_z(c->normalizer, row_of(c->contexts, t)) : 0;
        by_log_z[t] = -noise_deltas(row_of(c->deltas, t), n_noise, log_z[t]);
    }
    mix_rows(c->deltas, c->noise_vectors, c->by_context);
    mix_rows(transposed(c->deltas), c->contexts, c->by_noise);
    for (size_t t = 0; t < n_tokens; t++) {
        const float *context = row_of(c->contexts, t), *vector = row_of(c->outputs, c->words[t]);
        float logit = dot(context, vector, n_cols) - log_z[t] + c->offsets[c->words[t]];
        float delta = -sigmoid(splat(-logit))[0];
        add_scaled(row_of(c->by_context, t), delta, vector, n_cols);
        set_scaled(row_of(c->by_word, t), delta, context, n_cols);
        if (c->normalizer.data)
            backward_log_z(c, t, by_log_z[t] - delta);
    }
}
