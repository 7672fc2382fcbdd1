/* Sums over the whole vocabulary: exact log Z(h), and the probabilities of all words. */
#pragma once
#include "products/dense.h"
#include "vectors/logistic.h"

/* Turn a padded row of scores into probabilities, and return log Σ exp(score). */
static double softmax(float *scores, size_t n_words) {
    for (size_t w = n_words; w % LANES; w++)
        scores[w] = PADDING_BIAS;
    vec highest = load(scores);
    for (size_t w = 0; w < n_words; w += LANES)
        highest = maximum(highest, load(scores + w));
    float peak = highest[0];
    for (int lane = 1; lane < LANES; lane++)
        peak = fmaxf(peak, highest[lane]);
    /* Blocks are added in float64: a million rare words vanish beside a float32 total. */
    double total = 0;
    for (size_t block = 0; block < n_words; block += MIX_BLOCK * LANES) {
        vec sum = {0};
        for (size_t w = block; w < smaller(block + MIX_BLOCK * LANES, n_words); w += LANES) {
            vec weight = exponential(load(scores + w) - peak);
            store(scores + w, weight);
            sum += weight;
        }
        total += sum_lanes(sum);
    }
    set_scaled(scores, (float)(1 / total), scores, n_words);
    return peak + log(total);
}

static void predict_chunk(const void *context, size_t index) {
    const word_prediction *job = context;
    size_t first = index * CHUNK_TOKENS;
    matrix scores = rows_of(job->probabilities, first, CHUNK_TOKENS);
    dot_rows(rows_of(job->contexts, first, CHUNK_TOKENS), job->outputs, scores);
    for (size_t t = 0; t < scores.n_rows; t++)
        job->log_z[first + t] = softmax(row_of(scores, t), scores.n_cols);
}

static void predict_words(const word_prediction *job, int n_threads) {
    pool_run(predict_chunk, job, ceil_div(job->contexts.n_rows, CHUNK_TOKENS), n_threads);
}
