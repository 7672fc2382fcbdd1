/* Σ wᵣ vᵣ ⊗ pᵣ, which is minus the gradient of Σ wᵣ F(vᵣ) when p holds the hidden means.
 *
 * This is the same product as for the fields, with the roles exchanged: each visible unit selects
 * the rows of the batch in which it is on.
 */
#pragma once
#include "products/dense.h"
#include "products/product.h"

enum {
    MAX_CHUNK_UNITS = 1024,
    /* So few rows of a batch are added one by one, which saves transposing their bits. */
    MAX_SINGLE_ROWS = 4,
};

typedef struct {
    const outer_sum *job;
    /* For each 64 rows of the batch, one word per visible unit. */
    uint64_t *selections;
    tiling tiles;
} outer_plan;

static void select_rows(const void *context, size_t block) {
    const outer_plan *plan = context;
    bit_rows rows = plan->job->rows;
    for (size_t word = 0; word < rows.n_words; word++)
        rows_by_unit(plan->selections + (block * rows.n_words + word) * WORD_BITS, rows,
                     block * WORD_BITS, word);
}

static void scale_rows(matrix m, float factor) {
    for (size_t r = 0; r < m.n_rows && factor != 1; r++)
        for (size_t col = 0; col < m.n_cols; col += LANES)
            store(row_of(m, r) + col, factor ? factor * load(row_of(m, r) + col) : splat(0.0f));
}

/* Fill `terms` with scale · wᵣ · pᵣ for rows from `first` on, and add them to `total`. */
static void weigh_means(const outer_sum *job, tile t, size_t first, matrix terms, vec *total) {
    for (size_t r = 0; r < terms.n_rows; r++) {
        float weight = job->weights ? job->scale * job->weights[first + r] : job->scale;
        for (size_t k = 0; k < t.n_cols; k += LANES) {
            vec p = load_within(row_of(job->means, first + r), t.first_col + k, job->means.n_cols);
            store(row_of(terms, r) + k, weight * p);
            total[k / LANES] += weight * p;
        }
    }
}

static void add_outer_tile(const void *context, size_t index) {
    const outer_plan *plan = context;
    const outer_sum *job = plan->job;
    tile t = tile_at(plan->tiles, index);
    matrix target = part_of(job->target.weights, t);
    vec scratch[WORD_BITS * PANEL_VECTORS], total[PANEL_VECTORS] = {0};
    scale_rows(target, job->keep);
    for (size_t first = 0; first < job->rows.n_rows; first += WORD_BITS) {
        size_t n_rows = smaller(WORD_BITS, job->rows.n_rows - first);
        matrix terms = {(float *)scratch, n_rows, t.n_cols, t.n_cols};
        weigh_means(job, t, first, terms, total);
        bit_rows selected = {plan->selections + first * job->rows.n_words + t.first_row, t.n_rows,
                             1};
        add_bit_product(target, selected, (bit_rows){0}, terms);
    }
    if (t.first_row == 0)
        add_scaled(job->target.bias + t.first_col, 1, (float *)total, t.n_cols);
}

/* The visible bias gets scale · Σ wᵣ vᵣ; a task takes the units of one word. */
static void add_visible_sums(const void *context, size_t word) {
    const outer_sum *job = context;
    size_t first = word * WORD_BITS;
    vec sums[WORD_BITS / LANES] = {0};
    for (size_t r = 0; r < job->rows.n_rows; r++) {
        uint64_t on = words_of(job->rows, r)[word];
        UNROLLED
        for (int k = 0; k < WORD_BITS / LANES; k++)
            sums[k] += choose(lanes_of(on >> k * LANES), splat(job->weights[r]), splat(0.0f));
    }
    for (size_t k = 0; k < WORD_BITS && first + k < job->target.weights.n_rows; k += LANES) {
        float *bias = job->target.input_bias + first + k;
        store(bias, load(bias) + job->scale * sums[k / LANES]);
    }
}

static void add_rows_singly(const void *context, size_t index) {
    const outer_plan *plan = context;
    const outer_sum job = *plan->job;
    tile t = tile_at(plan->tiles, index);
    vec scratch[MAX_SINGLE_ROWS * PANEL_VECTORS], total[PANEL_VECTORS] = {0};
    matrix terms = {(float *)scratch, job.rows.n_rows, t.n_cols, t.n_cols};
    matrix target = part_of(job.target.weights, t);
    scale_rows(target, job.keep);
    weigh_means(&job, t, 0, terms, total);
    for (size_t r = 0; r < job.rows.n_rows; r++)
        for (size_t word = 0; word < job.rows.n_words; word++)
            FOR_EACH_BIT (bit, words_of(job.rows, r)[word])
                add_scaled(row_of(target, word * WORD_BITS + bit), 1, row_of(terms, r), t.n_cols);
    add_scaled(job.target.bias + t.first_col, 1, (float *)total, t.n_cols);
    for (size_t word = 0; !t.panel && job.target.input_bias && word < job.rows.n_words; word++)
        add_visible_sums(&job, word);
}

/* Only the weights are scaled by `keep`. The visible bias may be left out, and then so may the
 * rows' `weights`, which default to 1. */
static bool add_outer_sum(const outer_sum *job, int n_threads) {
    matrix weights = job->target.weights;
    size_t n_blocks = ceil_div(job->rows.n_rows, WORD_BITS);
    size_t n_selections = n_blocks * job->rows.n_words * WORD_BITS;
    int few_threads = threads_for(4 * n_selections, n_threads);
    n_threads = threads_for(product_work(job->rows.n_rows, weights), n_threads);
    if (job->rows.n_rows <= MAX_SINGLE_ROWS) {
        outer_plan panels = {job, NULL,
                             make_tiling(weights.n_rows, weights.n_cols, SIZE_MAX / 2, 1)};
        pool_run(add_rows_singly, &panels, count_tiles(panels.tiles), n_threads);
        return true;
    }
    outer_plan plan = {job, allocate(n_selections * sizeof(uint64_t)),
                       make_tiling(weights.n_rows, weights.n_cols, MAX_CHUNK_UNITS, n_threads)};
    if (!plan.selections)
        return false;
    pool_run(select_rows, &plan, n_blocks, few_threads);
    pool_run(add_outer_tile, &plan, count_tiles(plan.tiles), n_threads);
    if (job->target.input_bias)
        pool_run(add_visible_sums, job, job->rows.n_words, few_threads);
    release(plan.selections);
    return true;
}

/* Add scale · Σ vᵣ ⊗ Aᵣ to the weights, and scale · Σ Aᵣ to the hidden bias. */
static bool add_hidden_shifts(layer target, bit_rows rows, matrix a, float scale, int n_threads) {
    target.input_bias = NULL;
    return add_outer_sum(&(outer_sum){rows, a, NULL, 1.0f, scale, target}, n_threads);
}
