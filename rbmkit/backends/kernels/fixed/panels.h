/* Weights stored as panels of columns, one after another.
 *
 * A panel's sums fill the registers. Its weights lie together, and so stay in the second-level
 * cache and within a few pages while every chain takes its turn on them.
 */
#pragma once
#include "fixed/arena.h"

enum {
    SUM_VECTORS = LANES == 16 ? 8 : 12,
    SUM_LINES = SUM_VECTORS * SHORT_LANES / LINE_SHORTS,
};

/* Each panel but the last is `width` columns wide, which is a whole number of cache lines. */
typedef struct {
    int16_t *data;
    size_t n_rows, n_cols, width;
} panel_matrix;

static panel_matrix reserve_panels(arena *memory, size_t n_rows, size_t n_cols) {
    size_t n_lines = ceil_div(n_cols, LINE_SHORTS) + !n_cols,
           n_panels = ceil_div(n_lines, SUM_LINES);
    size_t width = ceil_div(n_lines, n_panels) * LINE_SHORTS;
    return (panel_matrix){reserve(memory, n_panels * n_rows * width, sizeof(int16_t)), n_rows,
                          n_cols, width};
}

/* The panel that starts at the column `first`. */
INLINE short_matrix panel_from(panel_matrix m, size_t first) {
    return (short_matrix){m.data + first * m.n_rows, m.n_rows, smaller(m.width, m.n_cols - first),
                          m.width};
}

/* The columns from any `col` to the end of its panel. */
INLINE short_matrix columns_from(panel_matrix m, size_t col) {
    short_matrix panel = panel_from(m, col - col % m.width);
    panel.data += col % m.width;
    panel.n_cols -= col % m.width;
    return panel;
}

INLINE size_t count_panels(panel_matrix m) { return ceil_div(m.n_cols, m.width); }

static void clear_panels(panel_matrix m) {
    memset(m.data, 0, count_panels(m) * m.n_rows * m.width * sizeof(int16_t));
}
