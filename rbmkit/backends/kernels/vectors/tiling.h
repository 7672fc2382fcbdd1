/* Cut a matrix of results into tasks: panels of columns, times chunks of rows. */
#pragma once
#include "vectors/vector.h"

enum {
    /* A panel's sums stay in registers, and 64 rows of its weights in the first-level cache. */
    PANEL_VECTORS = LANES == 16 ? 8 : 12,
    PANEL_COLS = PANEL_VECTORS * LANES,
    /* Panels end on whole bytes of packed bits. */
    PANEL_GRAIN = LANES < 8 ? 8 : LANES,
    /* With fewer rows than this, fetching a panel of weights again costs more than it gains. */
    MIN_CHUNK_ROWS = 24,
    /* The vector operations for which waking one more thread is worthwhile. */
    WORK_PER_THREAD = 16384,
};

typedef struct {
    size_t n_rows, n_grains, n_panels, n_chunks;
} tiling;

typedef struct {
    size_t first_row, n_rows, first_col, n_cols, panel;
} tile;

typedef struct {
    size_t first, length;
} span;

INLINE size_t end_of(span s) { return s.first + s.length; }

/* One of `n_parts` nearly equal parts. */
INLINE span part_of_span(span whole, size_t part, size_t n_parts) {
    size_t first = whole.length * part / n_parts;
    return (span){whole.first + first, whole.length * (part + 1) / n_parts - first};
}

INLINE int threads_for(size_t n_operations, int n_threads) {
    return (int)smaller(n_threads, n_operations / WORK_PER_THREAD + 1);
}

/* A rough count of the vector operations in multiplying `n_rows` binary rows by `weights`. */
INLINE size_t product_work(size_t n_rows, matrix weights) {
    size_t fetching = weights.is_transposed ? weights.n_rows : weights.n_rows / 2;
    return ceil_div(weights.n_cols, LANES) * (fetching + n_rows * (weights.n_rows / 4 + 32));
}

/* Panels depend on the width alone; chunks, which never change a result, balance the threads. */
static tiling make_tiling(size_t n_rows, size_t n_cols, size_t max_rows, int n_threads) {
    tiling t = {.n_rows = n_rows, .n_grains = ceil_div(n_cols, PANEL_GRAIN)};
    t.n_panels = ceil_div(n_cols, PANEL_COLS);
    /* An even count lets two threads share the panels without both fetching one. */
    t.n_panels += t.n_panels > 4 && t.n_panels % 2;
    t.n_chunks = ceil_div(n_rows, max_rows);
    while (t.n_panels * t.n_chunks % n_threads && n_rows / (t.n_chunks + 1) >= MIN_CHUNK_ROWS)
        t.n_chunks++;
    return t;
}

INLINE size_t count_tiles(tiling t) { return t.n_panels * t.n_chunks; }

INLINE tile tile_at(tiling t, size_t index) {
    size_t panel = index / t.n_chunks, chunk = index % t.n_chunks;
    size_t first_row = t.n_rows * chunk / t.n_chunks, end_row = t.n_rows * (chunk + 1) / t.n_chunks;
    size_t first_col = t.n_grains * panel / t.n_panels * PANEL_GRAIN;
    size_t end_col = t.n_grains * (panel + 1) / t.n_panels * PANEL_GRAIN;
    return (tile){first_row, end_row - first_row, first_col, end_col - first_col, panel};
}

INLINE matrix part_of(matrix m, tile t) {
    return (matrix){row_of(m, t.first_row) + t.first_col, t.n_rows, t.n_cols, m.stride};
}

/* The tile's columns, less any that are padding. */
INLINE matrix panel_of(matrix m, tile t) {
    m.data += t.first_col * (m.is_transposed ? m.stride : 1);
    m.n_cols = smaller(t.n_cols, m.n_cols - t.first_col);
    return m;
}

INLINE void copy_floats(float *to, const float *from, size_t n_cols) {
    for (size_t col = 0; col < n_cols; col += LANES)
        store(to + col, load(from + col));
}
