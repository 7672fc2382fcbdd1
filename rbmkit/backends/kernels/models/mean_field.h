/* A few steps of mean field over the free columns of rows, and the gradient of a log loss on them.
 *
 * With p₀ the base rates and α the damping, step t is
 *
 *     hₜ = σ(c + Σ_observed v·W + α Σ_free pₜ₋₁·W),    pₜ = softmax(b + W hₜ) in each free column.
 *
 * The loss is −Σ weight · v·log p of the last step, and its gradient runs back through all steps. A
 * delta is its derivative by a layer's fields. Only free columns cost a product, and a block of
 * rows takes them one at a time, so that a column's weights stay in the first-level cache.
 */
#pragma once
#include "products/dense.h"
#include "products/product.h"
#include "units/types.h"
#include "vectors/logistic.h"
#include "vectors/tiling.h"

enum { FIELD_BLOCK_ROWS = 16, FIELD_VECTORS = 8 };

/* Lower fields are raised to this, because subnormal means are slow to multiply. */
#define MIN_MEAN_FIELD (-30.0f)

/* The tape has a row for each step of each row. In the visible layer's, a column begins at its
 * `offset`, and is padded to whole vectors. */
typedef struct {
    const mean_field_run *job;
    size_t *offsets;
    matrix fixed, hidden, hidden_deltas, visible, visible_deltas;
} field_tape;

/* One column of one row. */
typedef struct {
    const float *values;
    float weight;
    bool is_free;
} field_cell;

INLINE field_cell cell_at(const mean_field_run *job, size_t row, size_t k) {
    const float *values = row_of(job->rows, row) + job->columns.columns[k].first_unit;
    float weight = job->weights.data ? row_of(job->weights, row)[k] : 0;
    return (field_cell){values, weight, weight > 0 || values[0] != values[0]};
}

INLINE float *taped(const field_tape *tape, matrix part, size_t row, size_t step) {
    return row_of(part, row * tape->job->n_steps + step);
}

INLINE matrix weights_of(layer units, column own) {
    return rows_of(units.weights, own.first_unit, own.n_units);
}

/* The means that a free column feeds into a step. */
INLINE const float *means_before(const field_tape *tape, size_t row, size_t k, size_t step) {
    if (step == 0)
        return tape->job->rates + tape->job->columns.columns[k].first_unit;
    return taped(tape, tape->visible, row, step - 1) + tape->offsets[k];
}

INLINE void add_levels_strip(float *sums, const float *factors, float scale, matrix weights,
                             size_t col, int n_vectors) {
    vec sum[FIELD_VECTORS] = {0};
    for (size_t i = 0; i < weights.n_rows; i++)
        add_weights(sum, row_of(weights, i) + col, factors[i], n_vectors);
    UNROLLED
    for (int k = 0; k < n_vectors; k++)
        store(sums + col + k * LANES, load(sums + col + k * LANES) + scale * sum[k]);
}

/* sums += scale · factors · weights. */
static void add_levels(float *sums, const float *factors, float scale, matrix weights) {
    for (size_t col = 0; col < weights.n_cols; col += FIELD_VECTORS * LANES)
        WITH_CONSTANT(smaller(FIELD_VECTORS, ceil_div(weights.n_cols - col, LANES)), FIELD_VECTORS,
                      add_levels_strip, sums, factors, scale, weights, col);
}

INLINE void dot_levels_strip(vec *sums, const float *hidden, matrix weights, size_t col,
                             int n_vectors) {
    vec own[FIELD_VECTORS];
    UNROLLED
    for (int k = 0; k < n_vectors; k++)
        own[k] = load(hidden + col + k * LANES);
    for (size_t i = 0; i < weights.n_rows; i++) {
        vec sum = sums[i];
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            sum += own[k] * load(row_of(weights, i) + col + k * LANES);
        sums[i] = sum;
    }
}

/* out = weights · hidden, with zeros up to a whole vector. */
static void dot_levels(float *out, const float *hidden, matrix weights) {
    for (size_t first = 0; first < weights.n_rows; first += LANES) {
        vec sums[LANES];
        UNROLLED
        for (int i = 0; i < LANES; i++)
            sums[i] = (vec){0};
        for (size_t col = 0; col < weights.n_cols; col += FIELD_VECTORS * LANES)
            WITH_CONSTANT(smaller(FIELD_VECTORS, ceil_div(weights.n_cols - col, LANES)),
                          FIELD_VECTORS, dot_levels_strip, sums, hidden,
                          rows_of(weights, first, LANES), col);
        store(out + first, sum_each(sums));
    }
}

/* From a column's fields less their biases to its means, with zeros in the padding. */
static void normalize_levels(float *x, const float *bias, column own) {
    if (own.type == BERNOULLI_TYPE) {
        x[0] = sigmoid(maximum(splat(MIN_MEAN_FIELD), splat(x[0] + bias[0])))[0];
        return;
    }
    float largest = x[0] + bias[0];
    for (size_t i = 0; i < own.n_units; i++) {
        x[i] += bias[i];
        largest = x[i] > largest ? x[i] : largest;
    }
    vec total = {0};
    for (size_t i = 0; i < own.n_units; i += LANES) {
        vec odds = exponential(maximum(splat(MIN_MEAN_FIELD), load(x + i) - largest));
        odds = choose((ivec){LANE_INDICES} < (int32_t)(own.n_units - i), odds, splat(0.0f));
        store(x + i, odds);
        total += odds;
    }
    set_scaled(x, 1 / sum_lanes(total), x, own.n_units);
}

static void add_observed(const field_tape *tape, size_t row) {
    const mean_field_run *job = tape->job;
    float *fixed = row_of(tape->fixed, row);
    set_scaled(fixed, 1, job->up.bias, tape->fixed.n_cols);
    for (size_t k = 0; k < job->columns.n_columns; k++) {
        field_cell cell = cell_at(job, row, k);
        matrix weights = weights_of(job->up, job->columns.columns[k]);
        for (size_t i = 0; i < weights.n_rows && !cell.is_free; i++)
            if (cell.values[i] != 0)
                add_scaled(fixed, cell.values[i], row_of(weights, i), weights.n_cols);
    }
}

static void step_forward(const field_tape *tape, size_t first, size_t end, size_t step) {
    const mean_field_run *job = tape->job;
    size_t n_hidden = tape->hidden.n_cols;
    for (size_t row = first; row < end; row++)
        set_scaled(taped(tape, tape->hidden, row, step), 1, row_of(tape->fixed, row), n_hidden);
    for (size_t k = 0; k < job->columns.n_columns; k++)
        for (size_t row = first; row < end; row++)
            if (cell_at(job, row, k).is_free)
                add_levels(taped(tape, tape->hidden, row, step), means_before(tape, row, k, step),
                           job->damping, weights_of(job->up, job->columns.columns[k]));
    for (size_t row = first; row < end; row++) {
        float *h = taped(tape, tape->hidden, row, step);
        for (size_t j = 0; j < n_hidden; j += LANES)
            store(h + j, sigmoid(-maximum(splat(MIN_MEAN_FIELD),
                                          -maximum(splat(MIN_MEAN_FIELD), load(h + j)))));
    }
    for (size_t k = 0; k < job->columns.n_columns; k++) {
        column own = job->columns.columns[k];
        for (size_t row = first; row < end; row++) {
            if (!cell_at(job, row, k).is_free)
                continue;
            float *means = taped(tape, tape->visible, row, step) + tape->offsets[k];
            dot_levels(means, taped(tape, tape->hidden, row, step), weights_of(job->up, own));
            normalize_levels(means, job->up.input_bias + own.first_unit, own);
        }
    }
}

/* A free column's deltas: from the loss in the last step, and otherwise from the next step. */
static void find_visible_deltas(const field_tape *tape, size_t row, size_t k, size_t step) {
    const mean_field_run *job = tape->job;
    column own = job->columns.columns[k];
    const float *means = taped(tape, tape->visible, row, step) + tape->offsets[k];
    float *deltas = taped(tape, tape->visible_deltas, row, step) + tape->offsets[k];
    if (step + 1 == job->n_steps) {
        field_cell cell = cell_at(job, row, k);
        for (size_t i = 0; i < own.n_units; i++)
            deltas[i] = cell.weight > 0 ? cell.weight * (means[i] - cell.values[i]) : 0;
        return;
    }
    dot_levels(deltas, taped(tape, tape->hidden_deltas, row, step + 1), weights_of(job->up, own));
    float mean = dot(deltas, means, own.n_units);
    for (size_t i = 0; i < own.n_units; i += LANES)
        store(deltas + i, job->damping * load(means + i) * (load(deltas + i) - mean));
}

static void step_backward(const field_tape *tape, size_t first, size_t end, size_t step) {
    const mean_field_run *job = tape->job;
    for (size_t row = first; row < end; row++)
        memset(taped(tape, tape->hidden_deltas, row, step), 0, tape->hidden.stride * sizeof(float));
    for (size_t k = 0; k < job->columns.n_columns; k++)
        for (size_t row = first; row < end; row++) {
            if (!cell_at(job, row, k).is_free)
                continue;
            find_visible_deltas(tape, row, k, step);
            add_levels(taped(tape, tape->hidden_deltas, row, step),
                       taped(tape, tape->visible_deltas, row, step) + tape->offsets[k], 1,
                       weights_of(job->up, job->columns.columns[k]));
        }
    for (size_t row = first; row < end; row++) {
        float *h = taped(tape, tape->hidden, row, step);
        float *deltas = taped(tape, tape->hidden_deltas, row, step);
        for (size_t j = 0; j < tape->hidden.n_cols; j += LANES)
            store(deltas + j, load(deltas + j) * load(h + j) * (1.0f - load(h + j)));
    }
}

static void write_means(const field_tape *tape, size_t row) {
    const mean_field_run *job = tape->job;
    size_t last = job->n_steps - 1;
    memcpy(row_of(job->hidden_means, row), taped(tape, tape->hidden, row, last),
           tape->hidden.n_cols * sizeof(float));
    for (size_t k = 0; k < job->columns.n_columns; k++) {
        column own = job->columns.columns[k];
        field_cell cell = cell_at(job, row, k);
        const float *means = taped(tape, tape->visible, row, last) + tape->offsets[k];
        memcpy(row_of(job->means, row) + own.first_unit, cell.is_free ? means : cell.values,
               own.n_units * sizeof(float));
    }
}

static void unroll_block(const void *context, size_t block) {
    const field_tape *tape = context;
    const mean_field_run *job = tape->job;
    size_t first = block * FIELD_BLOCK_ROWS;
    size_t end = smaller(first + FIELD_BLOCK_ROWS, job->rows.n_rows);
    for (size_t row = first; row < end; row++)
        add_observed(tape, row);
    for (size_t step = 0; step < job->n_steps; step++)
        step_forward(tape, first, end, step);
    for (size_t row = first; row < end && job->means.data; row++)
        write_means(tape, row);
    if (!job->gradient.bias)
        return;
    for (size_t step = job->n_steps; step-- > 0;)
        step_backward(tape, first, end, step);
    /* The fixed fields enter every step. Their place is now taken by their own deltas. */
    clear(rows_of(tape->fixed, first, FIELD_BLOCK_ROWS));
    for (size_t row = first; row < end; row++)
        for (size_t step = 0; step < job->n_steps; step++)
            add_scaled(row_of(tape->fixed, row), 1, taped(tape, tape->hidden_deltas, row, step),
                       tape->fixed.n_cols);
}

/* target += deltas ⊗ h + scale · inputs ⊗ hidden_deltas, for one strip of columns. */
INLINE void add_outer_strip(matrix target, const float *deltas, const float *h, const float *inputs,
                            float scale, const float *hidden_deltas, size_t col, int n_vectors) {
    vec down[FIELD_VECTORS], up[FIELD_VECTORS];
    UNROLLED
    for (int k = 0; k < n_vectors; k++) {
        down[k] = load(h + col + k * LANES);
        up[k] = scale * load(hidden_deltas + col + k * LANES);
    }
    for (size_t i = 0; i < target.n_rows; i++) {
        float *to = row_of(target, i) + col, delta = deltas[i], input = inputs[i];
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            store(to + k * LANES, load(to + k * LANES) + delta * down[k] + input * up[k]);
    }
}

/* One task alone writes a column's gradient, and adds the rows in their order. */
static void add_field_gradient(const void *context, size_t k) {
    const field_tape *tape = context;
    const mean_field_run *job = tape->job;
    column own = job->columns.columns[k];
    matrix target = weights_of(job->gradient, own);
    for (size_t row = 0; row < job->rows.n_rows; row++) {
        field_cell cell = cell_at(job, row, k);
        for (size_t i = 0; i < own.n_units && !cell.is_free; i++)
            if (cell.values[i] != 0)
                add_scaled(row_of(target, i), cell.values[i], row_of(tape->fixed, row),
                           target.n_cols);
        for (size_t step = 0; step < job->n_steps && cell.is_free; step++) {
            const float *deltas = taped(tape, tape->visible_deltas, row, step) + tape->offsets[k];
            for (size_t i = 0; i < own.n_units; i++)
                job->gradient.input_bias[own.first_unit + i] += deltas[i];
            for (size_t col = 0; col < target.n_cols; col += FIELD_VECTORS * LANES)
                WITH_CONSTANT(smaller(FIELD_VECTORS, ceil_div(target.n_cols - col, LANES)),
                              FIELD_VECTORS, add_outer_strip, target, deltas,
                              taped(tape, tape->hidden, row, step),
                              means_before(tape, row, k, step), job->damping,
                              taped(tape, tape->hidden_deltas, row, step), col);
        }
    }
}

static void run_on_tape(const field_tape *tape, int n_threads) {
    const mean_field_run *job = tape->job;
    size_t n_rows = job->rows.n_rows;
    n_threads = threads_for(job->n_steps * product_work(n_rows, job->up.weights), n_threads);
    pool_run(unroll_block, tape, ceil_div(n_rows, FIELD_BLOCK_ROWS), n_threads);
    if (!job->gradient.bias)
        return;
    pool_run(add_field_gradient, tape, job->columns.n_columns, n_threads);
    for (size_t row = 0; row < n_rows; row++)
        add_scaled(job->gradient.bias, 1, row_of(tape->fixed, row), tape->fixed.n_cols);
}

static bool run_mean_field(const mean_field_run *job, int n_threads) {
    size_t n_hidden = job->up.weights.n_cols, n_taped = job->rows.n_rows * job->n_steps, width = 0;
    field_tape tape = {.job = job, .offsets = allocate(job->columns.n_columns * sizeof(size_t))};
    for (size_t k = 0; k < job->columns.n_columns && tape.offsets; k++) {
        tape.offsets[k] = width;
        width += round_up(job->columns.columns[k].n_units, LANES);
    }
    tape.fixed = allocate_matrix(job->rows.n_rows, n_hidden);
    tape.hidden = allocate_matrix(n_taped, n_hidden);
    tape.hidden_deltas = allocate_matrix(n_taped, n_hidden);
    tape.visible = allocate_matrix(n_taped, width);
    tape.visible_deltas = allocate_matrix(n_taped, width);
    void *parts[] = {tape.offsets,      tape.fixed.data,         tape.hidden.data,
                     tape.visible.data, tape.hidden_deltas.data, tape.visible_deltas.data};
    bool has_memory = true;
    for (size_t k = 0; k < sizeof(parts) / sizeof(*parts); k++)
        has_memory &= parts[k] != NULL;
    if (has_memory)
        run_on_tape(&tape, n_threads);
    for (size_t k = 0; k < sizeof(parts) / sizeof(*parts); k++)
        release(parts[k]);
    return has_memory;
}
