/* Transpose one padded matrix into another. */
#pragma once
#include "tiling.h"

typedef struct {
    matrix source, target;
} transposition;

/* Interleaving the two halves of the rows log2(LANES) times transposes a square. */
INLINE void transpose_square(vec rows[LANES]) {
    UNROLLED
    for (int round = 1; round < LANES; round *= 2) {
        vec zipped[LANES];
        UNROLLED
        for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = SHUFFLE(rows[i], rows[i + LANES / 2], ZIP_LOW);
            zipped[2 * i + 1] = SHUFFLE(rows[i], rows[i + LANES / 2], ZIP_HIGH);
        }
        UNROLLED
        for (int i = 0; i < LANES; i++)
            rows[i] = zipped[i];
    }
}

/* A task turns one cache line's width of columns into rows. */
static void transpose_strip(const void *context, size_t strip) {
    const transposition job = *(const transposition *)context;
    size_t end_col = smaller((strip + 1) * ROW_PADDING, job.source.n_cols);
    for (size_t row = 0; row < job.source.n_rows; row += LANES)
        for (size_t col = strip * ROW_PADDING; col < end_col; col += LANES) {
            vec square[LANES];
            UNROLLED
            for (size_t i = 0; i < LANES; i++)
                square[i] = row + i < job.source.n_rows ? load(row_of(job.source, row + i) + col)
                                                        : splat(0.0f);
            transpose_square(square);
            UNROLLED
            for (size_t i = 0; i < LANES; i++)
                if (col + i < end_col)
                    store(row_of(job.target, col + i) + row, square[i]);
        }
}

static void transpose(matrix source, matrix target, int n_threads) {
    transposition job = {source, target};
    pool_run(transpose_strip, &job, ceil_div(source.n_cols, ROW_PADDING),
             threads_for(source.n_rows * source.n_cols / 2, n_threads));
}
