/* Many updates of SML or CD without returning to Python.
 *
 * Each update calls the kernels that `objectives/sml.py`, `objectives/cd.py` and
 * `training/optimizers.py` call, with the same random keys. Those files are the readable form of
 * this loop, and its test.
 */
#pragma once
#include "fixed/means.h"
#include "models/adam.h"
#include "models/chains.h"
#include "models/infer.h"
#include "products/outer_sum.h"

/* The arrays of one update. The rows of the batch come first, and those of the chains after. */
typedef struct {
    bit_rows rows, draws;
    matrix means;
    float *weights, *hidden_offset;
    size_t n_data;
    /* The rounded weights, if this update uses them. */
    const fixed_model *fixed;
} update_arrays;

static update_arrays reserve_update_arrays(arena *memory, const training_run *run) {
    size_t n_hidden = run->chains.hidden.units.weights.n_cols, max_batch = 0;
    for (size_t update = 0; update < run->n_updates; update++)
        max_batch = larger(max_batch, run->edges[update + 1] - run->edges[update]);
    size_t n_rows = max_batch + (run->is_persistent ? run->chains.hidden.states.n_rows : max_batch);
    return (update_arrays){
        .rows = reserve_bits(memory, n_rows, run->data.n_words),
        .draws = reserve_bits(memory, n_rows, ceil_div(n_hidden, WORD_BITS)),
        .means = {reserve(memory, n_rows * n_hidden, sizeof(float)), n_rows, n_hidden, n_hidden},
        .weights = reserve(memory, n_rows, sizeof(float)),
        .hidden_offset = reserve(memory, round_up(n_hidden, ROW_PADDING), sizeof(float)),
    };
}

INLINE size_t count_bytes(bit_rows rows) { return rows.n_rows * rows.n_words * sizeof(uint64_t); }

/* Copy the batch in, and give the data the weight 1 / n and the chains −1 / n. */
static void load_batch(update_arrays *terms, const training_run *run, size_t update) {
    size_t n_data = terms->n_data = run->edges[update + 1] - run->edges[update];
    size_t n_chains = run->is_persistent ? run->chains.hidden.states.n_rows : n_data;
    bit_rows batch = some_rows(run->data, run->edges[update], n_data);
    terms->rows.n_rows = terms->draws.n_rows = terms->means.n_rows = n_data + n_chains;
    /* The kernels write no further than a layer's last unit, and the rest must be zero. */
    memset(terms->rows.data, 0, count_bytes(terms->rows));
    memset(terms->draws.data, 0, count_bytes(terms->draws));
    memcpy(terms->rows.data, batch.data, count_bytes(batch));
    if (!run->is_persistent)
        memcpy(words_of(terms->rows, n_data), batch.data, count_bytes(batch));
    for (size_t row = 0; row < terms->rows.n_rows; row++)
        terms->weights[row] = (float)(row < n_data ? 1.0 / n_data : -1.0 / n_chains);
}

static bool draw_negatives(const update_arrays *terms, const training_run *run, uint64_t key,
                           int n_threads) {
    size_t n_chains = terms->rows.n_rows - terms->n_data;
    chain_run chains = run->chains;
    chains.key = run->is_persistent ? fold(key, 0) : key;
    chains.from_hidden = run->is_persistent;
    chains.visible.states = some_rows(terms->rows, terms->n_data, n_chains);
    if (!run->is_persistent)
        chains.hidden.states = some_rows(terms->draws, terms->n_data, n_chains);
    if (terms->fixed)
        return run_fixed_chains(terms->fixed, &chains, n_threads);
    if (!chains.visible.units.weights.is_transposed)
        transpose(chains.hidden.units.weights, chains.visible.units.weights, n_threads);
    return run_chains(&chains, n_threads);
}

/* The hidden means of all rows. Persistent chains also take their next hidden states. */
static bool infer_hidden(const update_arrays *terms, const training_run *run, uint64_t key,
                         int n_threads) {
    inference job = {.units = run->chains.hidden.units, .bits = terms->rows, .means = terms->means};
    job.draws = run->is_persistent ? terms->draws : (bit_rows){0};
    job.key = fold(key, 1);
    bool is_done =
        terms->fixed ? infer_fixed(terms->fixed, &job, n_threads) : infer(&job, n_threads);
    bit_rows states = run->chains.hidden.states;
    if (run->is_persistent)
        memcpy(states.data, words_of(terms->draws, terms->n_data), count_bytes(states));
    return is_done;
}

/* Now and then, move the offset towards the batch's hidden means. This overwrites the means. */
static bool renew_hidden_offset(const update_arrays *terms, const training_run *run, double share,
                                int n_threads) {
    size_t n_hidden = terms->means.n_cols;
    double *offset = run->adam->hidden_offset;
    inference job = {.units = run->chains.hidden.units, .means = terms->means};
    job.bits = some_rows(terms->rows, 0, terms->n_data);
    bool is_due = run->adam->n_steps % run->adam->offset_period == 0;
    if (is_due && !infer(&job, n_threads))
        return false;
    for (size_t unit = 0; is_due && unit < n_hidden; unit++) {
        float sum = 0;
        for (size_t row = 0; row < terms->n_data; row++)
            sum += row_of(terms->means, row)[unit];
        offset[unit] += 0.5 * share * (sum / (float)terms->n_data - offset[unit]);
    }
    for (size_t unit = 0; unit < round_up(n_hidden, ROW_PADDING); unit++)
        terms->hidden_offset[unit] = unit < n_hidden ? (float)offset[unit] : 0;
    return true;
}

/* Count a step, and find its settings as `Adam.step` does. `share` is the batch's size over the
 * nominal one. */
static adam_update next_adam_step(const training_run *run, double share, double fraction_done) {
    adam_state *adam = run->adam;
    double t = (double)++adam->n_steps, correction = sqrt(1 - pow(adam->beta2, t));
    double schedule =
        run->is_streaming ? 1 / sqrt(1 + t / adam->stream_updates) : 1 - fraction_done;
    adam->usual_share += (share - adam->usual_share) / fmin(t, adam->share_memory);
    double scale = sqrt(adam->usual_share);
    adam_update step = adam->arrays;
    step.rate =
        (float)(run->learning_rate * schedule * scale * correction / (1 - pow(adam->beta1, t)));
    step.gradient_scale = (float)(share / scale);
    step.weight_decay = (float)run->weight_decay;
    step.beta1 = (float)adam->beta1;
    step.beta2 = (float)adam->beta2;
    step.epsilon = (float)(adam->epsilon * correction);
    step.averaging = (float)(adam->averaging / (t + adam->averaging - 1));
    return step;
}

static bool take_step(const update_arrays *terms, const training_run *run, size_t update,
                      int n_threads) {
    double share = (double)terms->n_data / (double)run->batch_size;
    outer_sum sum = {terms->rows, terms->means, terms->weights};
    if (!run->adam) {
        double rate = run->learning_rate * share;
        sum.keep = (float)(1 - rate * run->weight_decay);
        sum.scale = (float)rate;
        sum.target = run->chains.hidden.units;
        return add_outer_sum(&sum, n_threads);
    }
    sum.scale = -1;
    sum.target = run->adam->arrays.gradient;
    memset(sum.target.bias, 0, sum.target.weights.n_cols * sizeof(float));
    memset(sum.target.input_bias, 0, sum.target.weights.n_rows * sizeof(float));
    if (!add_outer_sum(&sum, n_threads) || !renew_hidden_offset(terms, run, share, n_threads))
        return false;
    adam_update step = next_adam_step(run, share, run->fractions_done[update]);
    step.hidden_offset = terms->hidden_offset;
    return adam_step(&step, n_threads);
}

static bool train_contrastive(const training_run *run, int n_threads) {
    arena memory = {0};
    update_arrays terms = reserve_update_arrays(&memory, run);
    bool is_done = !memory.has_failed;
    for (size_t update = 0; update < run->n_updates && is_done; update++) {
        uint64_t key = fold(run->key, run->first_update + update);
        load_batch(&terms, run, update);
        bool may_round = run->fixed && terms.rows.n_rows - terms.n_data >= run->min_fixed_chains;
        terms.fixed = may_round && round_fixed_model(run->fixed, n_threads) ? run->fixed : NULL;
        is_done = draw_negatives(&terms, run, key, n_threads) &&
                  infer_hidden(&terms, run, key, n_threads) &&
                  take_step(&terms, run, update, n_threads);
    }
    release_all(&memory);
    return is_done;
}
