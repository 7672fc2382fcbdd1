/* A Boltzmann machine's sweeps and features in training. Its columns are drawn one after another,
 * in float32, by `pairwise/chains.h`.
 */
#pragma once
#include "pairwise/chains.h"
#include "training/batch.h"
#include "training/contrast.h"
#include "training/jumps.h"

struct boltzmann_machine {
    /* Its couplings are a view of the parameters, and its hidden units' weights are copies. */
    pairwise_run sweeps;
    jump_plan jumps;
    bit_rows free;
    matrix hidden_means;
};

static bool open_machine(trainer *t) {
    arena *memory = &t->memory;
    size_t n_units = count_visible(t), n_hidden = count_features(t) - n_units;
    boltzmann_machine *machine = t->machine = reserve_zeros(memory, 1, sizeof *machine);
    if (memory->has_failed)
        return false;
    pairwise_run *sweeps = &machine->sweeps;
    float *bias = t->plan.params.input_bias;
    sweeps->units = (layer){cols_of(t->plan.params.weights, 0, n_units), .input_bias = bias};
    sweeps->columns = t->plan.sweep;
    sweeps->bernoulli = t->types.bernoulli;
    if (n_hidden) {
        float *hidden_bias = reserve_zeros(memory, n_hidden, sizeof(float));
        sweeps->up = (layer){reserve_zero_floats(memory, n_units, n_hidden), hidden_bias, bias};
        sweeps->down = (layer){reserve_zero_floats(memory, n_hidden, n_units), bias, hidden_bias};
    }
    machine->jumps = reserve_jumps(memory, t, sweeps);
    machine->free = reserve_zero_bits(memory, t->plan.max_batch, n_units);
    machine->hidden_means = reserve_zero_floats(memory, t->max_rows, n_hidden);
    t->states = reserve_zero_bits(memory, t->max_rows, n_units);
    return !memory->has_failed;
}

static void copy_hidden_weights(const trainer *t) {
    layer up = t->machine->sweeps.up, params = t->plan.params;
    size_t n_units = count_visible(t), n_hidden = up.weights.n_cols;
    for (size_t unit = 0; unit < n_units; unit++)
        memcpy(row_of(up.weights, unit), row_of(params.weights, unit) + n_units,
               n_hidden * sizeof(float));
    pad_biases(up.bias, round_up(n_hidden, ROW_PADDING), params.bias + n_units, n_hidden);
    transpose(up.weights, t->machine->sweeps.down.weights, (int)t->n_workers);
}

static bool sweep_machine(const trainer *t, bit_rows states, bit_rows free, size_t n_steps,
                          uint64_t key) {
    pairwise_run run = t->machine->sweeps;
    run.states = states;
    run.free = free;
    run.n_steps = n_steps;
    run.key = key;
    return run_pairwise_chains(&run, (int)t->n_workers);
}

static bool load_completed_rows(const trainer *t, const minibatch *batch) {
    bit_rows data = some_rows(t->states, 0, batch->n_rows);
    size_t row_bytes = data.n_words * sizeof(uint64_t);
    for (size_t row = 0; row < data.n_rows; row++)
        memcpy(words_of(data, row), data_row(batch, row), row_bytes);
    if (!t->plan.n_completing)
        return true;
    for (size_t row = 0; row < data.n_rows; row++)
        memcpy(words_of(t->machine->free, row), free_row(batch, row), row_bytes);
    if (!sweep_machine(t, data, t->machine->free, t->plan.n_completing,
                       fold(batch->key, COMPLETING)))
        return false;
    for (size_t row = 0; row < data.n_rows; row++)
        memcpy(data_row(batch, row), words_of(data, row), row_bytes);
    return true;
}

/* Offers are made as often as `PersistentContrast` makes them. */
static bool jump_if_due(const trainer *t, const minibatch *batch, bit_rows chains) {
    jump_state *jumps = batch->run->jumps;
    size_t age = jumps->age++, period = (size_t)(1 + jumps->rate / jumps->share);
    if (jumps->rate < jumps->min_rate || age % period)
        return true;
    bit_rows anchors = some_rows(t->states, 0, smaller(t->plan.n_anchors, batch->n_rows));
    return jump_chains(t->machine->jumps, anchors, chains, fold(batch->key, JUMPS), &jumps->rate);
}

typedef struct {
    const trainer *trainer;
    uint64_t key;
} feature_plan;

/* A row's features are its own units, and then its hidden means. */
static void store_coupled_terms(const void *context, size_t number) {
    const feature_plan *plan = context;
    const trainer *t = plan->trainer;
    worker *own = &t->workers[number];
    matrix means = t->machine->hidden_means;
    span rows = part_of_span((span){0, t->gradient.n_rows}, number, t->n_workers);
    clear_totals(t, own);
    for (size_t row = rows.first; row < end_of(rows); row++) {
        for (size_t col = 0; col < count_visible(t); col += LANES)
            store(own->floats + col, as_floats(t->states, row, col));
        memcpy(own->floats + count_visible(t), row_of(means, row), means.n_cols * sizeof(float));
        store_terms(&t->gradient, own, row, own->floats, plan->key);
    }
}

/* Advance the chains, and leave the terms of the gradient. False if memory runs out. */
static bool contrast_machine(const trainer *t, const minibatch *batch) {
    const training_run *run = batch->run;
    const boltzmann_machine *machine = t->machine;
    bit_rows all = some_rows(t->states, 0, t->gradient.n_rows);
    bit_rows chains = some_rows(all, batch->n_rows, all.n_rows - batch->n_rows);
    bool has_hidden = machine->hidden_means.n_cols > 0;
    if (has_hidden)
        copy_hidden_weights(t);
    if (!load_completed_rows(t, batch))
        return false;
    memcpy(chains.data, run->chains.data ? run->chains.data : all.data, count_bytes(chains));
    if (run->jumps && !jump_if_due(t, batch, chains))
        return false;
    if (!sweep_machine(t, chains, (bit_rows){0}, t->plan.n_steps, key_of_sweeps(batch)))
        return false;
    inference hidden = {machine->sweeps.up, all, .means = machine->hidden_means};
    if (has_hidden && !infer(&hidden, (int)t->n_workers))
        return false;
    run_workers(t, store_coupled_terms, &(feature_plan){t, fold(batch->key, ROUNDING)});
    if (run->chains.data)
        keep_chains(batch, all);
    return true;
}

INLINE void load_square(vec square[LANES], matrix m, size_t row, size_t col) {
    for (size_t i = 0; i < LANES; i++)
        square[i] =
            row + i < m.n_rows ? load_within(row_of(m, row + i), col, m.n_cols) : splat(0.0f);
}

INLINE void store_square(matrix m, size_t row, size_t col, const vec square[LANES]) {
    for (size_t i = 0; i < LANES && row + i < m.n_rows; i++)
        store_within(row_of(m, row + i), col, m.n_cols, square[i]);
}

/* A task takes the squares of one band of rows, from the diagonal on, and their mirror images. */
static void symmetrise_band(const void *context, size_t band) {
    matrix m = *(const matrix *)context;
    for (size_t row = band * LANES, col = row; col < m.n_cols; col += LANES) {
        vec square[LANES], mirrored[LANES];
        load_square(square, m, row, col);
        load_square(mirrored, m, col, row);
        transpose_square(mirrored);
        for (size_t i = 0; i < LANES; i++)
            square[i] = 0.5f * (square[i] + mirrored[i]);
        store_square(m, row, col, square);
        transpose_square(square);
        store_square(m, col, row, square);
    }
}

static void symmetrise(matrix m, int n_threads) {
    pool_run(symmetrise_band, &m, ceil_div(m.n_rows, LANES),
             threads_for(m.n_rows * m.n_cols / 2, n_threads));
}

/* A penalty that fades would drive a coupling's two entries apart, so they are averaged. */
static void symmetrise_couplings(const trainer *t, const adam_state *adam) {
    symmetrise(t->machine->sweeps.units.weights, (int)t->n_workers);
    if (adam && adam->smooth)
        symmetrise(adam->smooth->couplings.values, (int)t->n_workers);
}
