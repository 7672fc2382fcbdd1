/* Exact sums of exp(−F) over the states of one layer.
 *
 * A state's fields are those of its high bits plus a tabulated row for its low bits. That costs
 * one addition, as a Gray-code walk does, but rounding errors cannot build up.
 */
#pragma once
#include "vectors/bits.h"
#include "vectors/logistic.h"
#include "vectors/tiling.h"

enum { MAX_TABULATED = 1 << TABULATED_INPUTS };

/* Terms this many nats below the largest vanish in a float64 sum of any feasible length. */
#define NEGLIGIBLE_NATS 60.0

typedef struct {
    const enumeration *job;
    matrix table;
    double table_scores[MAX_TABULATED];
} enumeration_plan;

/* Σ over the inputs that are on of their weights to the units from `col` on. */
INLINE vec state_fields(matrix weights, uint64_t state, size_t col) {
    vec sum = {0};
    FOR_EACH_BIT (input, state)
        sum += load(row_of(weights, input) + col);
    return sum;
}

/* −F for the states that share these high bits. */
static void score_states(const enumeration_plan *plan, uint64_t high, double *scores) {
    layer units = plan->job->units;
    double high_score = sum_where_on(&high, 1, units.input_bias);
    for (size_t low = 0; low < plan->table.n_rows; low++)
        scores[low] = high_score + plan->table_scores[low];
    for (size_t first = 0; first < units.weights.n_cols; first += MAX_SOFTPLUS_TERMS * LANES) {
        size_t n_vectors =
            smaller(MAX_SOFTPLUS_TERMS, ceil_div(units.weights.n_cols - first, LANES));
        vec fields[MAX_SOFTPLUS_TERMS];
        for (size_t k = 0, col = first; k < n_vectors; k++, col += LANES)
            fields[k] = load(units.bias + col) + state_fields(units.weights, high, col);
        for (size_t low = 0; low < plan->table.n_rows; low++) {
            const float *row = row_of(plan->table, low) + first;
            softplus_sum sum = no_softplus();
            for (size_t k = 0; k < n_vectors; k++) {
                vec x = fields[k] + load(row + k * LANES);
                sum = add_softplus(sum, x, minority_odds(x));
            }
            scores[low] += sum_lanes(softplus_lanes(sum));
        }
    }
}

static void enumerate_block(const void *context, size_t index) {
    const enumeration_plan *plan = context;
    uint64_t first = (plan->job->first_block + index) * plan->job->block_size;
    double largest = -INFINITY, sum = 0, scores[MAX_TABULATED];
    for (uint64_t high = first; high < first + plan->job->block_size; high++) {
        score_states(plan, high << TABULATED_INPUTS, scores);
        for (size_t low = 0; low < plan->table.n_rows; low++) {
            if (scores[low] > largest) {
                sum = sum * exp(largest - scores[low]) + 1;
                largest = scores[low];
            } else if (scores[low] > largest - NEGLIGIBLE_NATS) {
                sum += exp(scores[low] - largest);
            }
        }
    }
    plan->job->log_sums[index] = largest + log(sum);
}

static bool enumerate(const enumeration *job, int n_threads) {
    matrix weights = job->units.weights;
    size_t n_tabulated = (size_t)1 << smaller(weights.n_rows, TABULATED_INPUTS);
    enumeration_plan plan = {.job = job, .table = allocate_matrix(n_tabulated, weights.n_cols)};
    if (!plan.table.data)
        return false;
    for (uint64_t low = 0; low < n_tabulated; low++) {
        plan.table_scores[low] = sum_where_on(&low, 1, job->units.input_bias);
        for (size_t col = 0; col < weights.n_cols; col += LANES)
            store(row_of(plan.table, low) + col, state_fields(weights, low, col));
    }
    pool_run(enumerate_block, &plan, job->n_blocks, n_threads);
    release(plan.table.data);
    return true;
}
