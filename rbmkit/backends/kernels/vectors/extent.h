/* Find the range of some floats, and any NaN among them, in one pass. */
#pragma once
#include "vectors/vector.h"

/* This many running maxima hide the latency of taking one. */
enum { EXTENT_VECTORS = 4 };

typedef struct {
    vec minus_low, high;
    ivec is_nan;
} running_extent;

INLINE running_extent widen_extent(running_extent seen, vec x) {
    return (running_extent){maximum(seen.minus_low, -x), maximum(seen.high, x),
                            seen.is_nan | (x != x)};
}

/* Columns `col` onwards. Past the end of the row it repeats cells, which changes no extreme. */
INLINE vec load_repeating(const float *row, size_t col, size_t n_cols) {
    if (n_cols >= LANES)
        return load(row + smaller(col, n_cols - LANES));
    float lanes[LANES];
    for (size_t i = 0; i < LANES; i++)
        lanes[i] = row[smaller(i, n_cols - 1)];
    return load(lanes);
}

/* A third value mostly turns up among the first cells, so this is seldom a second pass. */
static bool lies_at_ends(matrix m, float low, float high) {
    for (size_t r = 0; r < m.n_rows; r++)
        for (size_t col = 0; col < m.n_cols; col += LANES) {
            vec x = load_repeating(row_of(m, r), col, m.n_cols);
            if (sign_bits((x != low) & (x != high)))
                return false;
        }
    return true;
}

static extent find_extent(matrix m) {
    running_extent seen[EXTENT_VECTORS];
    for (int k = 0; k < EXTENT_VECTORS; k++)
        seen[k] = (running_extent){splat(-INFINITY), splat(-INFINITY), {0}};
    for (size_t r = 0; r < m.n_rows; r++) {
        size_t col = 0;
        for (; col + EXTENT_VECTORS * LANES <= m.n_cols; col += EXTENT_VECTORS * LANES) {
            UNROLLED
            for (int k = 0; k < EXTENT_VECTORS; k++)
                seen[k] = widen_extent(seen[k], load(row_of(m, r) + col + k * LANES));
        }
        for (; col < m.n_cols; col += LANES)
            seen[0] = widen_extent(seen[0], load_repeating(row_of(m, r), col, m.n_cols));
    }
    running_extent all = seen[0];
    UNROLLED
    for (int k = 1; k < EXTENT_VECTORS; k++)
        all = (running_extent){maximum(all.minus_low, seen[k].minus_low),
                               maximum(all.high, seen[k].high), all.is_nan | seen[k].is_nan};
    if (sign_bits(all.is_nan))
        return (extent){NAN, NAN, false};
    float low = INFINITY, high = -INFINITY;
    for (int i = 0; i < LANES; i++) {
        low = -all.minus_low[i] < low ? -all.minus_low[i] : low;
        high = all.high[i] > high ? all.high[i] : high;
    }
    return (extent){low, high, lies_at_ends(m, low, high)};
}
