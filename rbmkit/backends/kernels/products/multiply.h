/* A plain matrix product, whose rounding does not depend on the threads as that of BLAS does. */
#pragma once
#include "products/real.h"

typedef struct {
    matrix sums, left, right;
    /* If they are given, these take the place of `left`. */
    bit_rows bits;
    tiling tiles;
} multiplication;

static void multiply_tile(const void *context, size_t index) {
    multiplication job = *(const multiplication *)context;
    tile t = tile_at(job.tiles, index);
    if (job.bits.data) {
        add_bit_product(part_of(job.sums, t), some_rows(job.bits, t.first_row, t.n_rows),
                        (bit_rows){0}, panel_of(job.right, t));
        return;
    }
    job.left.data = row_of(job.left, t.first_row);
    add_real_product(part_of(job.sums, t), job.left, panel_of(job.right, t));
}

static void add_product(matrix sums, matrix left, bit_rows bits, matrix right, int n_threads) {
    n_threads = threads_for(4 * product_work(sums.n_rows, right), n_threads);
    tiling tiles = make_tiling(sums.n_rows, sums.n_cols, MAX_CHUNK_ROWS, n_threads);
    pool_run(multiply_tile, &(multiplication){sums, left, right, bits, tiles}, count_tiles(tiles),
             n_threads);
}
