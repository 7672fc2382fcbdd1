/* The distribution of each column given the others, for visible units of any type.
 *
 * Let the levels l of a column have the probabilities P_l, the unit values v_l and the hidden means
 * p_l, with m = Σ P_l p_l. If a row has the means p, and the values v_k in that column, then minus
 * the log of its conditional probability has the gradient
 *
 *     ∂b = Σ P_l v_l − v_k,    ∂c = m − p,    ∂W = Σ P_l v_l ⊗ p_l − v_k ⊗ m + v ⊗ (m − p).
 *
 * The caller sums the m − p, and adds the terms that they make.
 */
#pragma once
#include "products/dense.h"
#include "units/types.h"
#include "vectors/tiling.h"

typedef struct {
    const column_run *job;
    atomic_bool *failed;
} column_plan;

/* The rows of a task's scratch: a data row's fields without the column, m, and each p_l. */
enum { REST_ROW, MEAN_ROW, LEVEL_ROWS };

INLINE size_t unit_at(column own, size_t level) {
    return own.first_unit + (own.n_units > 1 ? level : 0);
}

INLINE float value_at(column own, size_t level) {
    return own.first_value + (own.n_units > 1 ? 0 : (float)level);
}

/* The terms of −F that belong to one visible unit alone. */
INLINE double unit_score(const column_run *job, column own, size_t unit, float value) {
    float energy = UNIT_TYPES[own.type].energy ? UNIT_TYPES[own.type].energy(value) : 0;
    return (double)value * job->up.input_bias[unit] - energy;
}

/* Σ softplus(rest + value · weights), and the sigmoids. */
static double condition_on(const float *rest, float value, const float *weights, size_t n_cols,
                           float *means) {
    double total = 0;
    for (size_t first = 0; first < n_cols; first += MAX_SOFTPLUS_TERMS / 4 * LANES) {
        softplus_sum sum = no_softplus();
        size_t end = smaller(n_cols, first + MAX_SOFTPLUS_TERMS / 4 * LANES);
        for (size_t col = first; col < end; col += LANES) {
            vec x = load(rest + col) + value * load(weights + col), odds = minority_odds(x);
            sum = add_softplus(sum, x, odds);
            store(means + col, sigmoid_given(x, odds));
        }
        total += sum_lanes(softplus_lanes(sum));
    }
    return total;
}

/* Fill in each level's log P_l. Return log Σ exp(−F) over the levels, leaving out the other visible
 * units' terms, less the observed value's `unit_score`. */
static double weigh_levels(const column_run *job, column own, size_t row, matrix scratch,
                           double *scores) {
    matrix weights = job->up.weights;
    float *rest = row_of(scratch, REST_ROW);
    double observed = 0, largest = -INFINITY, sum = 0;
    copy_floats(rest, row_of(job->fields, row), weights.n_cols);
    for (size_t unit = own.first_unit; unit < own.first_unit + own.n_units; unit++) {
        float value = row_of(job->rows, row)[unit];
        observed += unit_score(job, own, unit, value);
        if (value)
            add_scaled(rest, -value, row_of(weights, unit), weights.n_cols);
    }
    for (size_t level = 0; level < own.n_levels; level++) {
        size_t unit = unit_at(own, level);
        float value = value_at(own, level);
        scores[level] = unit_score(job, own, unit, value) +
                        condition_on(rest, value, row_of(weights, unit), weights.n_cols,
                                     row_of(scratch, LEVEL_ROWS + level));
        largest = fmax(largest, scores[level]);
    }
    for (size_t level = 0; level < own.n_levels; level++)
        sum += exp(scores[level] - largest);
    double normaliser = largest + log(sum);
    for (size_t level = 0; level < own.n_levels; level++)
        scores[level] -= normaliser;
    return normaliser - observed;
}

static void add_unit_gradient(const column_run *job, size_t unit, float weight,
                              const float *means) {
    job->gradient.input_bias[unit] += weight;
    add_scaled(row_of(job->gradient.weights, unit), weight, means, job->up.weights.n_cols);
}

static void add_column_gradient(const column_run *job, column own, size_t row, matrix scratch,
                                const double *scores, float *shift) {
    float *mean = row_of(scratch, MEAN_ROW);
    memset(mean, 0, scratch.stride * sizeof(float));
    for (size_t level = 0; level < own.n_levels; level++) {
        float probability = (float)exp(scores[level]), *means = row_of(scratch, LEVEL_ROWS + level);
        add_scaled(mean, probability, means, scratch.n_cols);
        add_unit_gradient(job, unit_at(own, level),
                          job->gradient_scale * probability * value_at(own, level), means);
    }
    for (size_t unit = own.first_unit; unit < own.first_unit + own.n_units; unit++)
        if (row_of(job->rows, row)[unit])
            add_unit_gradient(job, unit, -job->gradient_scale * row_of(job->rows, row)[unit], mean);
    add_scaled(shift, 1.0f, mean, scratch.n_cols);
}

/* A task takes a range of columns, and alone writes to their gradient and its rows of results. */
static void condition_task(const void *context, size_t task) {
    const column_plan *plan = context;
    const column_run *job = plan->job;
    size_t first = job->columns.n_columns * task / job->n_tasks, n_rows = job->rows.n_rows;
    size_t end = job->columns.n_columns * (task + 1) / job->n_tasks;
    matrix scratch = allocate_matrix(LEVEL_ROWS + job->max_levels, job->up.weights.n_cols);
    if (!scratch.data) {
        atomic_store(plan->failed, true);
        return;
    }
    for (size_t row = 0; row < n_rows; row++) {
        size_t at = task * n_rows + row;
        double *scores = job->log_probabilities + at * job->max_levels;
        float *means = row_of(scratch, MEAN_ROW);
        double own =
            condition_on(row_of(job->fields, row), 0, job->up.weights.data, scratch.n_cols, means);
        if (job->shifts.data)
            set_scaled(row_of(job->shifts, at), -(float)(end - first), means, scratch.n_cols);
        job->values[at] = 0;
        for (size_t k = first; k < end; k++) {
            job->values[at] +=
                own - weigh_levels(job, job->columns.columns[k], row, scratch, scores);
            if (job->shifts.data)
                add_column_gradient(job, job->columns.columns[k], row, scratch, scores,
                                    row_of(job->shifts, at));
        }
    }
    release(scratch.data);
}

static bool condition_columns(const column_run *job, int n_threads) {
    atomic_bool failed = false;
    size_t work =
        job->rows.n_rows * job->columns.n_columns * job->max_levels * job->up.weights.n_cols;
    pool_run(condition_task, &(column_plan){job, &failed}, job->n_tasks,
             threads_for(work, n_threads));
    return !atomic_load(&failed);
}
