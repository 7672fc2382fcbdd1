/* Centring, weight decay, Adam and weight averaging, in one pass over the weights.
 * `ReferenceModel.adam_step` states the equations.
 */
#pragma once
#include "products/dense.h"
#include "vectors/bits.h"
#include "vectors/tiling.h"

enum { ADAM_BLOCK_ROWS = 32 };

#define INVERSE_ROOT_GUESS 0x5f375a86

typedef struct {
    const adam_update *job;
    /* Per block of rows, Σᵢ μᵢ ΔWᵢⱼ; summed afterwards in a fixed order. */
    matrix hidden_shifts;
} adam_plan;

/* 1 / √x to five digits: a guess from the exponent's bits, and two Newton steps. */
INLINE vec inverse_root(vec x) {
    vec y = (vec)(INVERSE_ROOT_GUESS - ((ivec)x >> 1)), half = 0.5f * x;
    y *= 1.5f - half * y * y;
    return y * (1.5f - half * y * y);
}

/* Update the moments, and return the step. */
INLINE vec adam_change_of(const adam_update *job, vec gradient, vec *mean, vec *square) {
    *mean = job->beta1 * *mean + (1 - job->beta1) * gradient;
    *square = job->beta2 * *square + (1 - job->beta2) * gradient * gradient;
    return -job->rate * *mean * inverse_root(*square + job->epsilon * job->epsilon);
}

INLINE vec adam_change(const adam_update *job, vec gradient, float *first, float *second) {
    vec mean = load(first), square = load(second);
    vec change = adam_change_of(job, gradient, &mean, &square);
    store(first, mean);
    store(second, square);
    return change;
}

INLINE void move_and_average(const adam_update *job, vec change, float *value, float *average) {
    vec moved = load(value) + change;
    store(value, moved);
    store(average, load(average) + job->averaging * (moved - load(average)));
}

/* Step `n_cols` biases from `first` on by `gain` times Adam's step, less the shift that undoes the
 * centring. */
static void step_biases(const adam_update *job, bool visible, size_t first, size_t n_cols,
                        const float *shifts, float gain) {
#define BIAS(record) ((visible ? job->record.input_bias : job->record.bias) + first + k)
    for (size_t k = 0; k < n_cols; k += LANES) {
        vec gradient = job->gradient_scale * load(BIAS(gradient));
        vec change =
            gain * adam_change(job, gradient, BIAS(first), BIAS(second)) - load(shifts + k);
        move_and_average(job, change, BIAS(params), BIAS(average));
    }
#undef BIAS
}

/* The gradient of the penalties on some weights of row i, from column j on. */
INLINE vec penalty_gradient(const adam_update *job, vec weights, size_t i, size_t j) {
    if (!job->by_column.data)
        return job->weight_decay * weights;
    float square = job->l1_reach * job->l1_reach;
    vec l1 = job->row_l1s[i] * load(row_of(job->by_column, COLUMN_L1S) + j) * square /
             (square + weights * weights);
    l1 = choose(weights > 0, l1, splat(0.0f)) - choose(weights < 0, l1, splat(0.0f));
    return load(row_of(job->by_column, COLUMN_DECAYS) + j) * weights + l1;
}

/* A row of weights, and what centres it. */
typedef struct {
    float *weights, *average, *hidden_shifts;
    const float *hidden_gradient, *hidden_offset;
    float visible_gradient, visible_offset;
    vec visible_shift;
} centred_row;

INLINE centred_row centre_row(const adam_update *job, size_t i, float *hidden_shifts) {
    return (centred_row){
        .weights = row_of(job->params.weights, i),
        .average = row_of(job->average.weights, i),
        .hidden_shifts = hidden_shifts,
        .hidden_gradient = job->gradient.bias,
        .hidden_offset = job->hidden_offset,
        .visible_gradient = job->gradient.input_bias[i],
        .visible_offset = job->visible_offset[i],
    };
}

/* The gradient by the centred weights from column j on, given that by the plain ones. */
INLINE vec centred(const centred_row *row, vec gradient, size_t j) {
    return gradient - row->visible_offset * load(row->hidden_gradient + j) -
           row->visible_gradient * load(row->hidden_offset + j);
}

/* Move some weights, and add what that does to the fields at the offsets to both shifts. */
INLINE void move_weights(const adam_update *job, centred_row *row, vec change, size_t j) {
    move_and_average(job, change, row->weights + j, row->average + j);
    row->visible_shift += change * load(row->hidden_offset + j);
    store(row->hidden_shifts + j, load(row->hidden_shifts + j) + row->visible_offset * change);
}

/* Step row i, whose gradient is `by_row`. Returns the shift of its visible bias. */
static float adam_row(const adam_update *settings, size_t i, const float *by_row, float *hidden_shifts) {
    adam_update job = *settings;
    centred_row row = centre_row(&job, i, hidden_shifts);
    float *first = row_of(job.first.weights, i), *second = row_of(job.second.weights, i);
    size_t stride = job.params.weights.stride;
    job.rate *= job.row_gains ? job.row_gains[i] : 1;
    for (size_t j = 0; j < job.params.weights.n_cols; j += LANES) {
        /* The processor's own prefetching stops at the end of each page. */
        const float *arrays[] = {row.weights, row.average, first, second};
        UNROLLED
        for (size_t k = 0; k < sizeof arrays / sizeof *arrays; k++)
            __builtin_prefetch(arrays[k] + stride + j, 1, 2);
        vec gradient = job.gradient_scale * (centred(&row, load(by_row + j), j) +
                                             penalty_gradient(&job, load(row.weights + j), i, j));
        if (job.connections.data) {
            uint64_t word = words_of(job.connections, i)[j / WORD_BITS];
            gradient = choose(lanes_of(word >> j % WORD_BITS), gradient, splat(0.0f));
        }
        vec change = adam_change(&job, gradient, first + j, second + j);
        if (job.by_column.data)
            change *= load(row_of(job.by_column, COLUMN_GAINS) + j);
        move_weights(&job, &row, change, j);
    }
    return sum_lanes(row.visible_shift);
}

static void step_block(const void *context, size_t block) {
    const adam_plan *plan = context;
    const adam_update job = *plan->job;
    size_t first = block * ADAM_BLOCK_ROWS;
    size_t n_rows = smaller(ADAM_BLOCK_ROWS, job.params.weights.n_rows - first);
    float visible_shifts[ADAM_BLOCK_ROWS] = {0};
    float *hidden_shifts = row_of(plan->hidden_shifts, block);
    memset(hidden_shifts, 0, plan->hidden_shifts.stride * sizeof(float));
    for (size_t i = first; i < first + n_rows; i++)
        visible_shifts[i - first] = adam_row(&job, i, row_of(job.gradient.weights, i), hidden_shifts);
    step_biases(&job, true, first, n_rows, visible_shifts, 1);
}

static void step_hidden_biases(const void *context, size_t unused) {
    const adam_plan *plan = context;
    matrix shifts = plan->hidden_shifts;
    for (size_t block = 1; block < shifts.n_rows; block++)
        add_scaled(shifts.data, 1, row_of(shifts, block), shifts.n_cols);
    step_biases(plan->job, false, 0, shifts.n_cols, shifts.data, plan->job->hidden_bias_gain);
}

static bool adam_step(const adam_update *job, int n_threads) {
    matrix weights = job->params.weights;
    size_t n_blocks = ceil_div(weights.n_rows, ADAM_BLOCK_ROWS);
    adam_plan plan = {job, allocate_matrix(n_blocks, weights.n_cols)};
    if (!plan.hidden_shifts.data)
        return false;
    pool_run(step_block, &plan, n_blocks, threads_for(weights.n_rows * weights.n_cols, n_threads));
    pool_run(step_hidden_biases, &plan, 1, 1);
    release(plan.hidden_shifts.data);
    return true;
}
