/* A plain matrix product, whose rounding does not depend on the threads as that of BLAS does. */
#pragma once
#include "products/product.h"

typedef struct {
    const multiplication *job;
    tiling tiles;
} multiplication_plan;

static void multiply_tile(const void *context, size_t index) {
    const multiplication_plan *plan = context;
    tile t = tile_at(plan->tiles, index);
    matrix left = plan->job->left;
    left.data = row_of(left, t.first_row);
    add_real_product(part_of(plan->job->sums, t), left, panel_of(plan->job->right, t));
}

static void add_product(const multiplication *job, int n_threads) {
    n_threads = threads_for(4 * product_work(job->sums.n_rows, job->right), n_threads);
    multiplication_plan plan = {
        job, make_tiling(job->sums.n_rows, job->sums.n_cols, MAX_CHUNK_ROWS, n_threads)};
    pool_run(multiply_tile, &plan, count_tiles(plan.tiles), n_threads);
}
