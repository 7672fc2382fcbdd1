/* Products of dense padded matrices. Each entry is summed in one order, wherever its row lies. */
#pragma once
#include "vectors/vector.h"

enum {
    /* A tile of dot products has LANES sums, which one tree of shuffles turns into a vector. */
    DOT_COLS = 4,
    DOT_ROWS = LANES / DOT_COLS,
    /* This many rows stay in the first-level cache while the other matrix passes by. */
    DOT_BLOCK = 16,
    /* Twelve sums or more hide the latency of a multiply-add. */
    MIX_ROWS = LANES == 8 ? 6 : 4,
    MIX_VECTORS = LANES == 8 ? 2 : 4,
    MIX_BLOCK = 64,
};

INLINE matrix rows_of(matrix m, size_t first, size_t max_count) {
    return (matrix){row_of(m, first), smaller(max_count, m.n_rows - first), m.n_cols, m.stride};
}

INLINE matrix cols_of(matrix m, size_t first, size_t max_count) {
    return (matrix){m.data + first, m.n_rows, smaller(max_count, m.n_cols - first), m.stride};
}

INLINE matrix transposed(matrix m) { return (matrix){m.data, m.n_cols, m.n_rows, m.stride, true}; }

INLINE void clear(matrix m) { memset(m.data, 0, m.n_rows * m.stride * sizeof(float)); }

INLINE float dot(const float *a, const float *b, size_t n_cols) {
    vec sum = {0};
    for (size_t col = 0; col < n_cols; col += LANES)
        sum += load(a + col) * load(b + col);
    return sum_lanes(sum);
}

INLINE void set_scaled(float *to, float scale, const float *from, size_t n_cols) {
    for (size_t col = 0; col < n_cols; col += LANES)
        store(to + col, scale * load(from + col));
}

INLINE void add_scaled(float *to, float scale, const float *from, size_t n_cols) {
    for (size_t col = 0; col < n_cols; col += LANES)
        store(to + col, load(to + col) + scale * load(from + col));
}

/* Lane i of the result is the sum of the lanes of sums[i]. */
INLINE vec sum_each(vec sums[LANES]) {
#if LANES == 8
    /* AVX2 is slow to shuffle across the halves of a vector, so do that last. */
    vec low = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
    vec high = _mm256_hadd_ps(_mm256_hadd_ps(sums[4], sums[5]), _mm256_hadd_ps(sums[6], sums[7]));
    return _mm256_permute2f128_ps(low, high, 0x20) + _mm256_permute2f128_ps(low, high, 0x31);
#else
    UNROLLED
    for (int half = LANES / 2; half > 0; half /= 2) {
        UNROLLED
        for (int i = 0; i < half; i++)
            sums[i] = SHUFFLE(sums[i], sums[i + half], ZIP_LOW) +
                      SHUFFLE(sums[i], sums[i + half], ZIP_HIGH);
    }
    return sums[0];
#endif
}

/* A tile that hangs over an edge repeats the last row. */
INLINE void dot_tile(matrix a, size_t row, matrix b, size_t col, matrix out) {
    vec sums[LANES] = {0};
    const float *left[DOT_ROWS], *right[DOT_COLS];
    for (size_t i = 0; i < DOT_ROWS; i++)
        left[i] = row_of(a, smaller(row + i, a.n_rows - 1));
    for (size_t j = 0; j < DOT_COLS; j++)
        right[j] = row_of(b, smaller(col + j, b.n_rows - 1));
    for (size_t k = 0; k < a.n_cols; k += LANES) {
        UNROLLED
        for (int i = 0; i < LANES; i++)
            sums[i] += load(left[i / DOT_COLS] + k) * load(right[i % DOT_COLS] + k);
    }
    float dots[LANES];
    store(dots, sum_each(sums));
    for (size_t i = 0; i < DOT_ROWS && row + i < a.n_rows; i++)
        memcpy(row_of(out, row + i) + col, dots + i * DOT_COLS, DOT_COLS * sizeof(float));
}

/* out = a · bᵀ. Its padding is left undefined. */
static void dot_rows(matrix a, matrix b, matrix out) {
    for (size_t block = 0; block < b.n_rows; block += DOT_BLOCK)
        for (size_t row = 0; row < a.n_rows; row += DOT_ROWS)
            for (size_t col = block; col < smaller(block + DOT_BLOCK, b.n_rows); col += DOT_COLS)
                dot_tile(a, row, b, col, out);
}

INLINE void mix_tile(const float *weights[MIX_ROWS], size_t spacing, matrix rows, matrix out,
                     size_t col, int n_vectors, bool adds) {
    vec sums[MIX_ROWS][MIX_VECTORS] = {0};
    for (size_t k = 0; k < rows.n_rows; k++) {
        UNROLLED
        for (int i = 0; i < MIX_ROWS * n_vectors; i++)
            sums[i / n_vectors][i % n_vectors] +=
                weights[i / n_vectors][k * spacing] *
                load(row_of(rows, k) + col + i % n_vectors * LANES);
    }
    UNROLLED
    for (int i = 0; i < MIX_ROWS * n_vectors; i++) {
        if ((size_t)(i / n_vectors) >= out.n_rows)
            break;
        float *to = row_of(out, i / n_vectors) + col + i % n_vectors * LANES;
        vec sum = sums[i / n_vectors][i % n_vectors];
        store(to, adds ? sum + load(to) : sum);
    }
}

INLINE void mix_panel(matrix weights, size_t first, matrix rows, matrix out, size_t col,
                      int n_vectors) {
    size_t across = weights.is_transposed ? weights.stride : 1;
    size_t down = weights.is_transposed ? 1 : weights.stride;
    for (size_t row = 0; row < out.n_rows; row += MIX_ROWS) {
        const float *starts[MIX_ROWS];
        for (size_t i = 0; i < MIX_ROWS; i++)
            starts[i] = weights.data + smaller(row + i, out.n_rows - 1) * down + first * across;
        mix_tile(starts, across, rows_of(rows, first, MIX_BLOCK), rows_of(out, row, MIX_ROWS), col,
                 n_vectors, first > 0);
    }
}

/* out = weights · rows, where `weights` may be transposed and `rows` has at least one row. */
static void mix_rows(matrix weights, matrix rows, matrix out) {
    size_t n_cols = round_up(rows.n_cols, LANES);
    for (size_t first = 0; first < rows.n_rows; first += MIX_BLOCK) {
        size_t col = 0;
        for (; col + MIX_VECTORS * LANES <= n_cols; col += MIX_VECTORS * LANES)
            mix_panel(weights, first, rows, out, col, MIX_VECTORS);
        for (; col < n_cols; col += LANES)
            mix_panel(weights, first, rows, out, col, 1);
    }
}
