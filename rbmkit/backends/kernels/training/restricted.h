/* An RBM's sweeps and hidden means in training. Its draws are those of `fixed/chains.h`. */
#pragma once
#include "fixed/bernoulli.h"
#include "fixed/categorical.h"
#include "training/batch.h"
#include "training/strips.h"
#include "units/bernoulli.h"

/* Sweeps of some `rows` of an update. They start from the `batch`, of which only the free units
 * move; from the rows of the data; or from their hidden states. */
typedef struct {
    const trainer *trainer;
    const minibatch *batch;
    enum { FROM_BATCH, FROM_DATA, FROM_HIDDEN } start;
    span rows;
    size_t n_steps, step;
    uint64_t key;
} walk;

INLINE bit_rows bits_of(bit_rows all, span rows) { return some_rows(all, rows.first, rows.length); }

INLINE void copy_rows(bit_rows to, bit_rows from) { memcpy(to.data, from.data, count_bytes(from)); }

/* The rows that a worker takes in its strip. */
INLINE span rows_in_strip(const walk *w, size_t number) {
    size_t n_sharing = workers_per_strip(w->trainer);
    return part_of_span(w->rows, number % n_sharing, n_sharing);
}

INLINE uint64_t key_of_row(const walk *w, size_t half_step, size_t row) {
    return fold(fold(w->key, half_step), row - w->rows.first);
}

static void sum_strip_upward(const trainer *t, const worker *own, span rows, bool has_sums) {
    const strip *part = own->strip;
    bit_rows states = bits_of(part->states, rows), summed = bits_of(part->summed_states, rows);
    sum_bits(short_rows(part->hidden_sums, rows.first, rows.length), t->zeros, states,
             has_sums ? summed : (bit_rows){0}, part->own.units.length, part->model->up.weights);
    copy_rows(summed, states);
}

static void sum_strip_downward(const trainer *t, const worker *own, span rows, bool has_sums) {
    const strip *part = own->strip;
    const fixed_layer *slots = &part->model->down.slots;
    bit_rows hidden = bits_of(t->hidden_states, rows), summed = bits_of(part->summed_hidden, rows);
    short_matrix sums = short_rows(part->visible_sums, rows.first, rows.length);
    if (t->uses_dots)
        sum_by_dots(sums, part->model, hidden, own->masks);
    else
        sum_bits(sums, slots->origins, hidden, has_sums ? summed : (bit_rows){0}, count_features(t),
                 slots->weights);
    copy_rows(summed, hidden);
}

static void begin_walk(const void *context, size_t number) {
    const walk *w = context;
    const worker *own = &w->trainer->workers[number];
    const strip *part = own->strip;
    span rows = rows_in_strip(w, number), units = part->own.units;
    if (w->start == FROM_DATA) {
        span data = {rows.first - w->rows.first, rows.length};
        copy_rows(bits_of(part->states, rows), bits_of(part->states, data));
        copy_rows(bits_of(part->summed_states, rows), bits_of(part->states, data));
        memcpy(short_row(part->hidden_sums, rows.first), short_row(part->hidden_sums, data.first),
               rows.length * part->hidden_sums.stride * sizeof(int16_t));
        return;
    }
    for (size_t row = rows.first; row < end_of(rows); row++) {
        extract_bits(words_of(part->states, row), data_row(w->batch, row), units.first, units.length);
        if (w->n_steps)
            extract_bits(words_of(part->free, row), free_row(w->batch, row), units.first, units.length);
    }
    sum_strip_upward(w->trainer, own, rows, false);
}

/* Returns a draw of the strip's units, in the worker's scratch. */
static const uint64_t *draw_strip(const worker *own, size_t row, uint64_t key) {
    const strip *part = own->strip;
    const fixed_model *model = part->model;
    const slot_layout *layout = &model->down.layout;
    chain_fields fields = {&model->down.slots, short_row(part->visible_sums, row),
                           .resolution = resolution_of(model)};
    draw_bernoulli(&fields, layout->n_bernoulli, model->divisor, key, part->own.n_bernoulli_before,
                   own->slot_bits);
    if (!layout->n_groups)
        return own->slot_bits;
    draw_codes(&fields, layout, key, part->own.n_groups_before, own->codes, own->group_odds);
    memset(own->unit_bits, 0, part->states.n_words * sizeof(uint64_t));
    set_units(own->unit_bits, layout, own->slot_bits, own->codes);
    return own->unit_bits;
}

static void draw_visible_rows(const void *context, size_t number) {
    const walk *w = context;
    const worker *own = &w->trainer->workers[number];
    const strip *part = own->strip;
    span rows = rows_in_strip(w, number);
    sum_strip_downward(w->trainer, own, rows, w->step > 0);
    for (size_t row = rows.first; row < end_of(rows); row++) {
        const uint64_t *drawn = draw_strip(own, row, key_of_row(w, 2 * w->step + 1, row));
        uint64_t *state = words_of(part->states, row);
        for (size_t word = 0; word < part->states.n_words; word++) {
            uint64_t moves = w->start == FROM_BATCH ? words_of(part->free, row)[word] : UINT64_MAX;
            state[word] ^= (state[word] ^ drawn[word]) & moves;
        }
    }
    sum_strip_upward(w->trainer, own, rows, w->step > 0 || w->start != FROM_HIDDEN);
}

/* A row's hidden fields, from the parts of all strips. Their sums are in the worker's scratch. */
static chain_fields join_strips(const trainer *t, const worker *own, size_t row) {
    const int16_t *sums = t->hidden.origins;
    int16_t *joined = own->integers;
    for (const strip *part = t->strips; part < t->strips + t->n_strips; part++, sums = joined) {
        const int16_t *terms = short_row(part->hidden_sums, row);
        for (size_t col = 0, n_cols = part->hidden_sums.n_cols; col < n_cols; col += SHORT_LANES)
            store_shorts(joined + col, load_shorts(sums + col) + load_shorts(terms + col));
    }
    return (chain_fields){&t->hidden, joined, .resolution = resolution_of(t->strips->model)};
}

static void draw_hidden_rows(const void *context, size_t number) {
    const walk *w = context;
    const trainer *t = w->trainer;
    span rows = part_of_span(w->rows, number, t->n_workers);
    for (size_t row = rows.first; row < end_of(rows); row++) {
        chain_fields fields = join_strips(t, &t->workers[number], row);
        draw_bernoulli(&fields, count_features(t), t->divisor, key_of_row(w, 2 * w->step, row), 0,
                       words_of(t->hidden_states, row));
    }
}

INLINE void run_phase(const walk *w, pool_task phase, size_t number) {
    if (w->trainer->n_strips > 1)
        run_workers(w->trainer, phase, w);
    else
        phase(w, number);
}

static void walk_rows(const void *context, size_t number) {
    walk w = *(const walk *)context;
    if (w.start != FROM_HIDDEN)
        run_phase(&w, begin_walk, number);
    for (w.step = 0; w.step < w.n_steps; w.step++) {
        if (w.step > 0 || w.start != FROM_HIDDEN)
            run_phase(&w, draw_hidden_rows, number);
        run_phase(&w, draw_visible_rows, number);
    }
}

/* In a single strip, no worker needs another's rows, and each makes all of its sweeps at once. */
static void take_walk(walk w) {
    if (w.trainer->n_strips > 1)
        walk_rows(&w, 0);
    else
        run_workers(w.trainer, walk_rows, &w);
}

/* The terms of the gradient, and the next hidden states, as in `fixed/means.h`. */
static void infer_hidden_rows(const void *context, size_t number) {
    const walk *w = context;
    const trainer *t = w->trainer;
    worker *own = &t->workers[number];
    size_t n_data = t->gradient.n_data, n_units = count_features(t);
    span sides[] = {{0, n_data}, {n_data, t->gradient.n_rows - n_data}};
    float *means = own->floats;
    clear_totals(t, own);
    for (size_t side = 0; side < 2; side++) {
        span rows = part_of_span(sides[side], number, t->n_workers);
        bool draws = t->plan.n_chains && (side == 1 || w->batch->run->restart_share);
        for (size_t row = rows.first; row < end_of(rows); row++) {
            chain_fields fields = join_strips(t, own, row);
            stream numbers = open_stream(fold(fold(w->key, HIDDEN_STATES), row), 0);
            uint64_t *states = words_of(t->hidden_states, row);
            for (size_t col = 0; col < n_units; col += LANES) {
                vec x = model_fields(&fields, col), odds = minority_odds(x);
                store(means + col, sigmoid_given(x, odds));
                if (draws)
                    put_bits(states, col, draw_units(&numbers, x, odds));
            }
            store_terms(&t->gradient, own, row, means, fold(w->key, ROUNDING));
        }
    }
}

static void keep_completed_strips(const trainer *t, const minibatch *batch) {
    for (size_t row = 0; row < batch->n_rows; row++) {
        uint64_t *kept = memset(data_row(batch, row), 0, batch->run->data.n_words * sizeof(uint64_t));
        for (const strip *part = t->strips; part < t->strips + t->n_strips; part++)
            insert_bits(kept, words_of(part->states, row), part->own.units.first, part->own.units.length);
    }
}

/* Advance the chains, and leave the terms of the gradient. */
static void contrast_rbm(const trainer *t, const minibatch *batch) {
    bit_rows persistent = batch->run->chains;
    span data = {0, batch->n_rows}, chains = {data.length, t->gradient.n_rows - data.length};
    take_walk((walk){t, batch, FROM_BATCH, data, t->plan.n_completing,
                     .key = fold(batch->key, COMPLETING)});
    if (t->plan.n_completing)
        keep_completed_strips(t, batch);
    if (persistent.data)
        copy_rows(bits_of(t->hidden_states, chains), persistent);
    take_walk((walk){t, batch, persistent.data ? FROM_HIDDEN : FROM_DATA, chains, t->plan.n_steps,
                     .key = key_of_sweeps(batch)});
    run_workers(t, infer_hidden_rows, &(walk){t, batch, .key = batch->key});
    if (persistent.data)
        keep_chains(batch, t->hidden_states);
}
