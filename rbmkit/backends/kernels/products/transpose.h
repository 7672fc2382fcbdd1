/* Transpose one padded matrix into another. */
#pragma once
#include "vectors/tiling.h"

/* Weights with rows this long are taken to lie outside the cache. */
enum { LONG_ROW = 1024 };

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

/* Transpose a square that has `n_rows` rows; the missing rows count as zeros. */
INLINE void load_transposed(vec square[LANES], const float *rows, size_t stride, size_t n_rows) {
    if (__builtin_expect(n_rows >= LANES, 1)) {
        UNROLLED
        for (size_t i = 0; i < LANES; i++)
            square[i] = load(rows + i * stride);
    } else {
        UNROLLED
        for (size_t i = 0; i < LANES; i++)
            square[i] = i < n_rows ? load(rows + i * stride) : splat(0.0f);
    }
    transpose_square(square);
}

/* Copy rows of column-major weights, from `first` on, into `block`, which must hold whole squares.
 */
static void transpose_block(matrix block, matrix weights, size_t first) {
    bool fetches = weights.n_rows >= LONG_ROW && first + 2 * block.n_rows <= weights.n_rows;
    for (size_t col = 0; col < block.n_cols; col += LANES) {
        size_t n_cols = col < weights.n_cols ? weights.n_cols - col : 0;
        const float *from = n_cols ? weights.data + col * weights.stride + first : NULL;
        for (size_t row = 0; row < block.n_rows; row += LANES) {
            vec square[LANES];
            /* The processor cannot follow so many streams, so ask for the next block's part. */
            for (size_t i = 0; i < smaller(n_cols, LANES) && row % ROW_PADDING == 0 && fetches; i++)
                __builtin_prefetch(from + i * weights.stride + block.n_rows + row, 0, 2);
            load_transposed(square, n_cols ? from + row : NULL, weights.stride, n_cols);
            UNROLLED
            for (size_t i = 0; i < LANES; i++)
                store(row_of(block, row + i) + col, square[i]);
        }
    }
}

/* A task transposes one cache line's width of columns. */
static void transpose_strip(const void *context, size_t strip) {
    const transposition job = *(const transposition *)context;
    size_t end_col = smaller((strip + 1) * ROW_PADDING, job.source.n_cols);
    for (size_t row = 0; row < job.source.n_rows; row += LANES)
        for (size_t col = strip * ROW_PADDING; col < end_col; col += LANES) {
            vec square[LANES];
            load_transposed(square, row_of(job.source, row) + col, job.source.stride,
                            job.source.n_rows - row);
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
