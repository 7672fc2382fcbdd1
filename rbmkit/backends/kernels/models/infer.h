/* A Bernoulli layer given the other layer: its means, draws of it, and the free energy. */
#pragma once
#include "products/fields.h"
#include "units/bernoulli.h"

typedef struct {
    const inference *job;
    size_t n_rows;
    tiling tiles;
    double *panel_sums;
} inference_plan;

static double input_term(const inference *job, size_t row) {
    if (job->bits.data)
        return sum_where_on(words_of(job->bits, row), job->bits.n_words, job->units.input_bias);
    double sum = 0;
    for (size_t i = 0; i < job->values.n_cols; i++)
        sum += (double)row_of(job->values, row)[i] * job->units.input_bias[i];
    return sum;
}

static void infer_row(const inference_plan *plan, tile t, size_t row, const float *fields) {
    const inference job = *plan->job;
    stream numbers = open_stream(fold(job.key, row), t.first_col);
    softplus_sum sum = no_softplus();
    for (size_t k = 0; k < t.n_cols; k += LANES) {
        vec x = load(fields + k), odds = minority_odds(x);
        size_t col = t.first_col + k;
        if (job.means.data)
            store_within(row_of(job.means, row), col, job.means.n_cols, sigmoid_given(x, odds));
        if (job.draws.data)
            put_bits(words_of(job.draws, row), col, draw_units(&numbers, x, odds));
        sum = add_softplus(sum, x, odds);
    }
    if (job.free_energy)
        plan->panel_sums[t.panel * plan->n_rows + row] =
            sum_lanes(softplus_lanes(sum)) + (t.panel ? 0 : input_term(plan->job, row));
}

/* In a narrow layer, preparing each row for draws and energies would cost more than its means. */
static void store_means(matrix means, tile t, matrix fields) {
    for (size_t r = 0; r < t.n_rows; r++)
        for (size_t k = 0; k < t.n_cols; k += LANES)
            store_within(row_of(means, t.first_row + r), t.first_col + k, means.n_cols,
                         sigmoid(load(row_of(fields, r) + k)));
}

static void infer_tile(const void *context, size_t index) {
    const inference_plan *plan = context;
    tile t = tile_at(plan->tiles, index);
    vec scratch[MAX_CHUNK_ROWS * PANEL_VECTORS];
    matrix fields = {(float *)scratch, t.n_rows, t.n_cols, t.n_cols};
    compute_fields(fields, plan->job->units, plan->job->bits, plan->job->values, t);
    if (plan->job->means.data && !plan->job->draws.data && !plan->job->free_energy)
        store_means(plan->job->means, t, fields);
    else
        for (size_t r = 0; r < t.n_rows; r++)
            infer_row(plan, t, t.first_row + r, row_of(fields, r));
}

static bool infer(const inference *job, int n_threads) {
    size_t n_rows = job->bits.data ? job->bits.n_rows : job->values.n_rows;
    n_threads = threads_for(product_work(n_rows, job->units.weights), n_threads);
    tiling tiles = make_tiling(n_rows, job->units.weights.n_cols, MAX_CHUNK_ROWS, n_threads);
    inference_plan plan = {job, n_rows, tiles, NULL};
    if (job->free_energy && !(plan.panel_sums = allocate(tiles.n_panels * n_rows * sizeof(double))))
        return false;
    pool_run(infer_tile, &plan, count_tiles(tiles), n_threads);
    for (size_t row = 0; row < n_rows && job->free_energy; row++) {
        job->free_energy[row] = 0;
        for (size_t panel = 0; panel < tiles.n_panels; panel++)
            job->free_energy[row] -= plan.panel_sums[panel * n_rows + row];
    }
    release(plan.panel_sums);
    return true;
}

typedef struct {
    matrix probabilities;
    const uint64_t *row_keys;
    bit_rows bits;
} bit_drawing;

static void draw_row(const void *context, size_t row) {
    const bit_drawing job = *(const bit_drawing *)context;
    stream numbers = open_stream(job.row_keys[row], 0);
    for (size_t col = 0; col < job.probabilities.n_cols; col += LANES) {
        vec p = load_within(row_of(job.probabilities, row), col, job.probabilities.n_cols);
        put_bits(words_of(job.bits, row), col, sign_bits(next_uniform(&numbers) <= p));
    }
}

/* Turn probabilities into bits, each row from the stream of its own key. */
static void draw_bits(matrix probabilities, const uint64_t *row_keys, bit_rows bits,
                      int n_threads) {
    bit_drawing job = {probabilities, row_keys, bits};
    pool_run(draw_row, &job, bits.n_rows,
             threads_for(bits.n_rows * probabilities.n_cols, n_threads));
}
