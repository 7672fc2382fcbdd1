/* The gradient of mean F(data) − mean F(chains), summed in integers.
 *
 * Each row has a whole number as its weight, and its features times that weight are rounded at
 * random, so that they are right on average. A visible unit's gradient is then the sum of the terms
 * of the rows in which it is on.
 */
#pragma once
#include "training/trainer.h"
#include "vectors/random.h"

INLINE size_t count_runs(const gradient_factors *gradient) { return ceil_div(gradient->n_rows, RUN_ROWS); }

INLINE size_t rows_in_run(const gradient_factors *gradient, size_t run) {
    return smaller(RUN_ROWS, gradient->n_rows - run * RUN_ROWS);
}

/* A worker sums the gradient for about as many units at a time as a run has rows. Fewer would not
 * repay any tables, and more would only crowd the cache. */
INLINE size_t units_at_a_time(size_t n_rows) { return smaller(n_rows, RUN_ROWS); }

static void reserve_contrast(trainer *t) {
    gradient_factors *gradient = &t->gradient;
    size_t n_runs = ceil_div(t->max_rows, RUN_ROWS);
    size_t n_cols = round_up(count_features(t), SHORT_LANES);
    gradient->class_rows = reserve_zero_bits(&t->memory, N_WEIGHT_CLASSES, n_runs * RUN_ROWS);
    gradient->by_visible = reserve_zeros(&t->memory, count_visible(t), sizeof(float));
    gradient->by_features = reserve_zeros(&t->memory, n_cols, sizeof(float));
    gradient->terms = reserve(&t->memory, n_runs, sizeof(panel_matrix));
    panel_matrix all = reserve_panels(&t->memory, n_runs * smaller(t->max_rows, RUN_ROWS), n_cols);
    for (size_t run = 0; run < n_runs && !t->memory.has_failed; run++) {
        panel_matrix *own = &gradient->terms[run];
        *own = (panel_matrix){NULL, all.n_rows / n_runs, n_cols, all.width};
        own->data = all.data + run * count_panels(all) * own->n_rows * all.width;
    }
}

static void reserve_gradient_scratch(const trainer *t, worker *own) {
    size_t n_runs = ceil_div(t->max_rows, RUN_ROWS);
    size_t n_cols = round_up(count_features(t), SHORT_LANES);
    size_t n_units = smaller(units_at_a_time(t->max_rows) + t->max_block_units, own->units.length);
    own->data_totals = reserve_zeros(&own->memory, n_cols, sizeof(int32_t));
    own->chain_totals = reserve_zeros(&own->memory, n_cols, sizeof(int32_t));
    own->selections = reserve(&own->memory, n_runs * own->units.length * RUN_WORDS, sizeof(uint64_t));
    own->last_sums = reserve_shorts(&own->memory, n_units, n_cols);
    own->earlier_sums = reserve_floats(&own->memory, n_runs > 1 ? n_units : 0, n_cols);
}

/* The shorter side's rows get the largest weight at which no sum of a run can overflow. Those of the
 * other side share the same total as evenly as whole numbers can. */
static void weigh_rows(gradient_factors *gradient, size_t n_data, size_t n_chains) {
    size_t n_fewer = smaller(n_data, n_chains), sizes[] = {n_data, n_chains}, row = 0;
    size_t total = n_fewer * (INT16_MAX / smaller(n_fewer, RUN_ROWS) - 1);
    gradient->n_data = n_data;
    gradient->n_rows = n_data + n_chains;
    gradient->total = (int32_t)total;
    memset(gradient->class_rows.data, 0, count_bytes(gradient->class_rows));
    for (size_t kind = 0; kind < N_WEIGHT_CLASSES; kind++) {
        size_t n_rows = sizes[kind / 2], is_heavier = kind % 2, n_heavier = total % n_rows;
        int32_t size = (int32_t)(total / n_rows + is_heavier);
        gradient->class_weights[kind] = kind < 2 ? -size : size;
        gradient->class_ends[kind] = row + (is_heavier ? n_heavier : n_rows - n_heavier);
        for (; row < gradient->class_ends[kind]; row++)
            set_bit(words_of(gradient->class_rows, kind), row);
    }
}

INLINE float weight_of_row(const gradient_factors *gradient, size_t row) {
    size_t kind = 0;
    while (row >= gradient->class_ends[kind])
        kind++;
    return (float)gradient->class_weights[kind];
}

static void clear_totals(const trainer *t, worker *own) {
    size_t n_bytes = round_up(count_features(t), SHORT_LANES) * sizeof(int32_t);
    memset(own->data_totals, 0, n_bytes);
    memset(own->chain_totals, 0, n_bytes);
}

/* Weigh and round one row's `features`, whose padding is zero. A bit's term is exact. */
static void store_terms(const gradient_factors *gradient, worker *own, size_t row, const float *features,
                        uint64_t key) {
    panel_matrix terms = gradient->terms[row / RUN_ROWS];
    ivec *totals = (ivec *)(row < gradient->n_data ? own->data_totals : own->chain_totals);
    float weight = weight_of_row(gradient, row);
    stream numbers = open_stream(fold(key, row), 0);
    for (size_t first = 0; first < terms.n_cols; first += terms.width) {
        short_matrix panel = panel_from(terms, first);
        int16_t *to = short_row(panel, row % RUN_ROWS);
        for (size_t col = 0; col < panel.n_cols; col += SHORT_LANES) {
            ivec noise = (ivec)next_words(&numbers), rounded[2];
            for (int half = 0; half < 2; half++, features += LANES) {
                /* In units of 2^−16, which leaves room for 16 random bits to be added. */
                ivec fine = nearest(load(features) * (weight * (1 << SHORT_BITS)));
                ivec fraction = half ? (ivec)((uvec)noise >> SHORT_BITS) : noise & UINT16_MAX;
                rounded[half] = (fine + fraction) >> SHORT_BITS;
                *totals++ += rounded[half];
            }
            store_shorts(to + col, narrow(rounded[0], rounded[1]));
        }
    }
}

/* The gradient by the hidden biases, from the workers' totals. */
static void sum_features(trainer *t) {
    gradient_factors *gradient = &t->gradient;
    for (size_t col = 0; col < count_features(t); col += LANES) {
        ivec sum = {0};
        for (const worker *own = t->workers; own < t->workers + t->n_workers; own++)
            sum += *(ivec *)(own->data_totals + col) + *(ivec *)(own->chain_totals + col);
        store(gradient->by_features + col, __builtin_convertvector(sum, vec) / (float)gradient->total);
    }
}

static double mean_feature_of_data(const trainer *t, size_t feature) {
    int32_t sum = 0;
    for (const worker *own = t->workers; own < t->workers + t->n_workers; own++)
        sum += own->data_totals[feature];
    return -(double)sum / t->gradient.total;
}

INLINE bit_rows selections_of(const gradient_factors *gradient, const worker *own, size_t run) {
    return (bit_rows){own->selections + run * own->units.length * RUN_WORDS, own->units.length,
                      ceil_div(rows_in_run(gradient, run), WORD_BITS)};
}

/* Transpose the worker's part of `rows`, whose first bit is the unit `first_unit`. */
static void select_rows_by_unit(const gradient_factors *gradient, const worker *own, bit_rows rows,
                                size_t first_unit) {
    size_t first = own->units.first - first_unit, end = first + own->units.length;
    rows.n_rows = gradient->n_rows;
    for (size_t row = 0; row < rows.n_rows; row += WORD_BITS) {
        bit_rows selections = selections_of(gradient, own, row / RUN_ROWS);
        for (size_t bit = first; bit < end;) {
            uint64_t square[WORD_BITS];
            rows_by_unit(square, rows, row, bit / WORD_BITS);
            do
                words_of(selections, bit - first)[row % RUN_ROWS / WORD_BITS] = square[bit % WORD_BITS];
            while (++bit < end && bit % WORD_BITS);
        }
    }
}

INLINE bool is_always_off(const gradient_factors *gradient, const worker *own, size_t unit) {
    uint64_t rows = 0;
    for (size_t run = 0; run < count_runs(gradient); run++) {
        bit_rows selections = selections_of(gradient, own, run);
        for (size_t w = 0; w < selections.n_words; w++)
            rows |= words_of(selections, unit - own->units.first)[w];
    }
    return !rows;
}

/* The gradient by the biases of the worker's visible units. */
static void sum_visible(const gradient_factors *gradient, const worker *own) {
    for (size_t unit = 0; unit < own->units.length; unit++) {
        int32_t sum = 0;
        for (size_t run = 0; run < count_runs(gradient); run++) {
            bit_rows selections = selections_of(gradient, own, run);
            for (size_t w = 0; w < selections.n_words; w++) {
                uint64_t on = words_of(selections, unit)[w];
                for (size_t kind = 0; kind < N_WEIGHT_CLASSES; kind++)
                    sum += gradient->class_weights[kind] *
                           __builtin_popcountll(on & words_of(gradient->class_rows, kind)[run * RUN_WORDS + w]);
            }
        }
        gradient->by_visible[own->units.first + unit] = (float)sum / (float)gradient->total;
    }
}

/* A part of the worker's sums, for the gradient by the weights of one unit from `col` on. */
INLINE vec summed_terms(const gradient_factors *gradient, const worker *own, size_t row, size_t col) {
    vec last = load_as_floats(short_row(own->last_sums, row) + col);
    return count_runs(gradient) > 1 ? last + load(row_of(own->earlier_sums, row) + col) : last;
}

/* Fill the worker's sums for some of its `units`. */
static void sum_terms(const trainer *t, const worker *own, span units) {
    const gradient_factors *gradient = &t->gradient;
    for (size_t run = 0; run < count_runs(gradient); run++) {
        for (size_t row = 0; row < units.length && run > 0; row++) {
            float *earlier = row_of(own->earlier_sums, row);
            for (size_t col = 0; col < count_features(t); col += LANES)
                store(earlier + col, load_as_floats(short_row(own->last_sums, row) + col) +
                                         (run > 1 ? load(earlier + col) : splat(0.0f)));
        }
        bit_rows selections = some_rows(selections_of(gradient, own, run),
                                        units.first - own->units.first, units.length);
        sum_bits(own->last_sums, t->zeros, selections, (bit_rows){0}, rows_in_run(gradient, run),
                 gradient->terms[run]);
    }
}

/* The gradient by the weights of the unit that has this `row` of the worker's sums. */
INLINE void load_gradient(float *to, const trainer *t, const worker *own, size_t row) {
    const gradient_factors gradient = t->gradient;
    const worker sums = *own;
    float unit = 1.0f / (float)gradient.total;
    for (size_t col = 0, n_cols = count_features(t); col < n_cols; col += LANES)
        store(to + col, unit * summed_terms(&gradient, &sums, row, col));
}
