/* Adam on the coefficients of smooth functions. `training/optimizers/smooth.py` has the equations,
 * and `models/boltzmann/optimizers.py` those of the couplings.
 */
#pragma once
#include "models/adam.h"
#include "training/contrast.h"

enum { MIXED_VECTORS = 4 };

/* For one block: the centred `gradient` and the `changes` of its weights, a row of `steps` for each
 * of its functions, and two more rows. */
typedef struct {
    matrix gradient, changes, steps, spare;
} smooth_scratch;

/* The functions that belong to some whole columns. */
static span functions_of(sparse_matrix functions, span units) {
    int32_t first = INT32_MAX, end = 0;
    for (int32_t k = functions.starts[units.first]; k < functions.starts[end_of(units)]; k++) {
        first = functions.indices[k] < first ? functions.indices[k] : first;
        end = functions.indices[k] >= end ? functions.indices[k] + 1 : end;
    }
    return end ? (span){first, end - first} : (span){0};
}

static smooth_scratch reserve_smooth_scratch(arena *memory, const trainer *t, const worker *own,
                                             const smooth_state *smooth) {
    size_t n_cols = larger(count_features(t), smooth->couplings.values.n_cols);
    size_t n_units = 0, n_functions = 0;
    for (size_t k = own->blocks.first; k < end_of(own->blocks); k++) {
        const unit_block *block = &t->blocks[k];
        n_units = larger(n_units, block->units.length);
        n_functions =
            larger(n_functions, functions_of(smooth->weights.functions, block->units).length);
        if (count_coupled(t))
            n_functions =
                larger(n_functions, functions_of(smooth->couplings.functions, block->units).length);
    }
    return (smooth_scratch){
        .gradient = reserve_zero_floats(memory, n_units, count_features(t)),
        .changes = reserve_zero_floats(memory, n_units, count_features(t)),
        .steps = reserve_zero_floats(memory, n_functions, n_cols),
        .spare = reserve_zero_floats(memory, 2, n_cols),
    };
}

INLINE void mix_vectors(float *to, sparse_matrix m, size_t row, const float *rows, size_t stride,
                        size_t first, int n_vectors) {
    vec sums[MIXED_VECTORS] = {0};
    for (int32_t entry = m.starts[row]; entry < m.starts[row + 1]; entry++)
        add_weights(sums, rows + (m.indices[entry] - first) * stride, m.values[entry], n_vectors);
    UNROLLED
    for (int k = 0; k < n_vectors; k++)
        store(to + k * LANES, sums[k]);
}

/* One row of m · rows, where `rows` begins with the one of the number `first`. */
static void mix_sparse(float *to, sparse_matrix m, size_t row, matrix rows, size_t first) {
    for (size_t col = 0; col < rows.n_cols; col += MIXED_VECTORS * LANES) {
        size_t n_vectors = smaller(MIXED_VECTORS, ceil_div(rows.n_cols - col, LANES));
        WITH_CONSTANT(n_vectors, MIXED_VECTORS, mix_vectors, to + col, m, row, rows.data + col,
                      rows.stride, first);
    }
}

/* m · vector, padded with zeros. */
static void multiply_sparse(float *to, sparse_matrix m, const float *vector) {
    store(to + m.n_rows / LANES * LANES, splat(0.0f));
    for (size_t row = 0; row < m.n_rows; row++) {
        float sum = 0;
        for (int32_t entry = m.starts[row]; entry < m.starts[row + 1]; entry++)
            sum += m.values[entry] * vector[m.indices[entry]];
        to[row] = sum;
    }
}

INLINE vec load_at(matrix m, size_t row, size_t col) {
    return load_within(row_of(m, row), col, m.n_cols);
}

/* Step some coefficients by `gain` times Adam's step, and return their change. */
INLINE vec step_coefficients(const adam_update *job, const smooth_part *part, size_t row,
                             size_t col, vec gradient, vec gain) {
    size_t n_cols = part->values.n_cols;
    vec mean = load_at(part->first, row, col), square = load_at(part->second, row, col);
    vec change = gain * adam_change_of(job, gradient, &mean, &square);
    store_within(row_of(part->first, row), col, n_cols, mean);
    store_within(row_of(part->second, row), col, n_cols, square);
    store_within(row_of(part->values, row), col, n_cols, load_at(part->values, row, col) + change);
    return change;
}

/* The penalty of a function's coefficients is their norm. */
static void step_hidden_function(const adam_update *job, const smooth_state *smooth,
                                 size_t function, float *gradient) {
    const smooth_part *part = &smooth->weights;
    vec squares = {0};
    for (size_t col = 0; col < part->values.n_cols; col += LANES)
        squares += load_at(part->values, function, col) * load_at(part->values, function, col);
    float decay =
        job->weight_decay / sqrtf(sum_lanes(squares) + smooth->small_norm * smooth->small_norm);
    for (size_t col = 0; col < part->values.n_cols; col += LANES) {
        vec total = load(gradient + col) + decay * load_at(part->values, function, col);
        store(gradient + col,
              step_coefficients(job, part, function, col, total, splat(smooth->hidden_gain)));
    }
}

static void step_coupled_function(const adam_update *job, const smooth_state *smooth,
                                  size_t function, float *gradient) {
    const smooth_part *part = &smooth->couplings;
    for (size_t col = 0; col < part->values.n_cols; col += LANES) {
        vec theta = load_at(part->values, function, col);
        vec size = theta * load_at(smooth->sharpness, function, col);
        vec slope = load_at(smooth->slopes, function, col) / (1.0f + size * size);
        vec total = load(gradient + col) + smooth->coupling_decay * theta +
                    choose(theta > 0, slope, splat(0.0f)) - choose(theta < 0, slope, splat(0.0f));
        store(gradient + col, step_coefficients(job, part, function, col, total,
                                                load_at(smooth->gains, function, col)));
    }
}

/* ΔJ = A ΔΘ Aᵀ, for the rows of one block. */
static void change_couplings(const adam_update *job, const smooth_state *smooth,
                             const smooth_scratch *scratch, span units) {
    const smooth_part *part = &smooth->couplings;
    size_t n_coupled = part->functions.n_rows;
    span functions = functions_of(part->functions, units);
    float *by_units = row_of(scratch->spare, 0), *by_theta = row_of(scratch->spare, 1);
    for (size_t k = 0; k < functions.length; k++) {
        mix_sparse(by_units, part->transposed, functions.first + k,
                   cols_of(scratch->gradient, 0, n_coupled), units.first);
        multiply_sparse(by_theta, part->transposed, by_units);
        step_coupled_function(job, smooth, functions.first + k, by_theta);
        multiply_sparse(row_of(scratch->steps, k), part->functions, by_theta);
    }
    for (size_t k = 0; k < units.length; k++)
        mix_sparse(row_of(scratch->changes, k), part->functions, units.first + k,
                   cols_of(scratch->steps, 0, n_coupled), functions.first);
}

/* ΔW = B Δθ, for the rows of one block and the features from `n_coupled` on. */
static void change_hidden_weights(const adam_update *job, const smooth_state *smooth,
                                  const smooth_scratch *scratch, span units, size_t n_coupled) {
    const smooth_part *part = &smooth->weights;
    size_t n_hidden = part->values.n_cols;
    span functions = functions_of(part->functions, units);
    for (size_t k = 0; k < functions.length; k++) {
        mix_sparse(row_of(scratch->steps, k), part->transposed, functions.first + k,
                   cols_of(scratch->gradient, n_coupled, n_hidden), units.first);
        step_hidden_function(job, smooth, functions.first + k, row_of(scratch->steps, k));
    }
    for (size_t k = 0; k < units.length; k++)
        mix_sparse(row_of(scratch->changes, k) + n_coupled, part->functions, units.first + k,
                   cols_of(scratch->steps, 0, n_hidden), functions.first);
}

/* Step one block, whose first unit has the row `first_row` of the worker's sums. */
static void step_smooth_block(const trainer *t, const worker *own, const adam_update *job,
                              const smooth_state *smooth, const smooth_scratch *scratch, span units,
                              size_t first_row) {
    for (size_t k = 0; k < units.length; k++) {
        float *row = row_of(scratch->gradient, k);
        load_gradient(row, t, own, first_row + k);
        centred_row centres = centre_row(job, units.first + k, NULL);
        for (size_t col = 0, n_cols = count_features(t); col < n_cols; col += LANES)
            store(row + col, centred(&centres, load(row + col), col));
    }
    if (count_coupled(t))
        change_couplings(job, smooth, scratch, units);
    change_hidden_weights(job, smooth, scratch, units, count_coupled(t));
    for (size_t k = 0; k < units.length; k++) {
        centred_row row = centre_row(job, units.first + k, row_of(own->block_sums, SHIFTS));
        for (size_t col = 0, n_cols = count_features(t); col < n_cols; col += LANES)
            move_weights(job, &row, load(row_of(scratch->changes, k) + col), col);
        t->visible_shifts[units.first + k] = sum_lanes(row.visible_shift);
    }
}

/* Replace the `gradient` of a bias's coefficients by their step. */
static void step_bias_coefficients(const adam_update *job, const smooth_part *part, float gain,
                                   float *gradient) {
    for (size_t col = 0; col < part->values.n_cols; col += LANES)
        store(gradient + col,
              step_coefficients(job, part, 0, col, load(gradient + col), splat(gain)));
}

/* `spare` has two rows, each as long as either layer and as the visible biases' coefficients. */
static void step_smooth_biases(const trainer *t, const adam_update *job, const smooth_state *smooth,
                               matrix spare) {
    float *steps = row_of(spare, 0), *changes = row_of(spare, 1);
    multiply_sparse(steps, smooth->visible_bias.transposed, job->gradient.input_bias);
    step_bias_coefficients(job, &smooth->visible_bias, 1, steps);
    multiply_sparse(changes, smooth->visible_bias.functions, steps);
    for (size_t i = 0; i < count_visible(t); i += LANES)
        move_and_average(job, load(changes + i) - load(t->visible_shifts + i),
                         job->params.input_bias + i, job->average.input_bias + i);
    copy_floats(steps, job->gradient.bias, count_features(t));
    step_bias_coefficients(job, &smooth->hidden_bias, smooth->hidden_gain, steps);
    for (size_t j = 0; j < count_features(t); j += LANES)
        move_and_average(job, load(steps + j) - load(t->hidden_shifts + j), job->params.bias + j,
                         job->average.bias + j);
}
