/* The distribution of each column of a fully visible Boltzmann machine, given all the others. */
#pragma once
#include "vectors/bits.h"
#include "vectors/logistic.h"
#include "vectors/tiling.h"

enum { CONDITIONAL_ROWS = 16, CONDITIONAL_WORK = 64 };

typedef struct {
    const pairwise_conditionals *job;
    atomic_bool *has_failed;
} conditionals_plan;

/* Give each unit of a group the group's largest value, or else their sum. */
INLINE void spread_over_groups(float *to, const float *from, column_set groups, bool takes_sum) {
    for (size_t k = 0; k < groups.n_columns; k++) {
        size_t first = groups.columns[k].first_unit, end = first + groups.columns[k].n_units;
        float result = from[first];
        for (size_t unit = first + 1; unit < end; unit++)
            result = takes_sum ? result + from[unit] : from[unit] > result ? from[unit] : result;
        for (size_t unit = first; unit < end; unit++)
            to[unit] = result;
    }
}

INLINE ivec lanes_at(const uint64_t *row, size_t col) {
    return lanes_of(row ? row[col / WORD_BITS] >> col % WORD_BITS : 0);
}

/* Each column's fields are shifted by their largest, where a bit's off state has the field 0. */
static void condition_row(const pairwise_conditionals *job, size_t row, matrix scratch) {
    const uint64_t *state = job->rows.data ? words_of(job->rows, row) : NULL;
    float *x = row_of(job->fields, row), *shifts = row_of(scratch, 0), *totals = row_of(scratch, 1);
    size_t n_units = job->fields.n_cols;
    double log_probability = 0;
    for (size_t col = 0; col < n_units; col += LANES)
        store(shifts + col, maximum(load(x + col), splat(0.0f)));
    spread_over_groups(shifts, x, job->groups, false);
    for (size_t col = 0; col < n_units; col += LANES) {
        vec shift = load(shifts + col), shifted = load(x + col) - shift,
            odds = exponential(shifted);
        vec of_off = choose(lanes_at(job->bernoulli, col), -shift, splat(0.0f));
        store(shifts + col, choose(lanes_at(state, col), shifted, of_off));
        store(totals + col, odds + exponential(of_off));
        store(x + col, odds);
    }
    spread_over_groups(totals, x, job->groups, true);
    for (size_t col = 0; col < n_units; col += LANES) {
        ivec is_on = lanes_at(state, col), is_used = lanes_of(low_bits(n_units - col));
        vec total = load(totals + col), logs = load(shifts + col) - logarithm(total);
        log_probability += sum_lanes(choose(is_on | lanes_at(job->bernoulli, col), logs, (vec){0}));
        vec residual = load(x + col) / total - choose(is_on, splat(1.0f), splat(0.0f));
        store(x + col, choose(is_used, residual, splat(0.0f)));
    }
    if (state)
        job->values[row] = log_probability;
}

static void condition_some_rows(const void *context, size_t task) {
    const conditionals_plan *plan = context;
    matrix fields = plan->job->fields, scratch = allocate_matrix(2, fields.n_cols);
    size_t first = task * CONDITIONAL_ROWS, end = smaller(first + CONDITIONAL_ROWS, fields.n_rows);
    if (!scratch.data)
        *plan->has_failed = true;
    for (size_t row = first; row < end && scratch.data; row++)
        condition_row(plan->job, row, scratch);
    release(scratch.data);
}

static bool condition_pairwise(const pairwise_conditionals *job, int n_threads) {
    atomic_bool has_failed = false;
    size_t work = job->fields.n_rows * ceil_div(job->fields.n_cols, LANES) * CONDITIONAL_WORK;
    pool_run(condition_some_rows, &(conditionals_plan){job, &has_failed},
             ceil_div(job->fields.n_rows, CONDITIONAL_ROWS), threads_for(work, n_threads));
    return !has_failed;
}
