/* Bring the chains' integer sums up to date, by adding the rows of the inputs that have changed. */
#pragma once
#include "fixed/model.h"
#include "products/product.h"

/* What one chain's sums become: `start`, plus some rows of weights, and minus some others. */
typedef struct {
    const int16_t *start;
    uint32_t *added, *removed;
    size_t n_added, n_removed;
} row_changes;

/* How many more rows the flips from `before` to `now` take than the units that are on. */
INLINE int extra_rows_for_bits(const uint64_t *now, const uint64_t *before, size_t n_words) {
    int extra = 0;
    for (size_t w = 0; w < n_words; w++)
        extra += __builtin_popcountll(now[w] ^ before[w]) - __builtin_popcountll(now[w]);
    return extra;
}

/* The same for groups, of which each that changes takes two rows. */
INLINE int extra_rows_for_codes(const uint32_t *now, const uint32_t *before, size_t n_groups) {
    int extra = 0;
    for (size_t group = 0; group < n_groups; group++)
        extra += now[group] == before[group] ? -1 : 1;
    return extra;
}

/* List the units that are on. `rows` may give each its row; else that is its number. */
INLINE void list_bits(row_changes *changes, const uint64_t *now, size_t n_words,
                      const uint32_t *rows) {
    size_t n_added = changes->n_added;
    for (size_t w = 0; w < n_words; w++)
        FOR_EACH_BIT (bit, now[w])
            changes->added[n_added++] =
                rows ? rows[w * WORD_BITS + bit] : (uint32_t)(w * WORD_BITS + bit);
    changes->n_added = n_added;
}

/* Each flip is written to both lists and counted in one, as a branch would be unpredictable. */
INLINE void list_flips(row_changes *changes, const uint64_t *now, const uint64_t *before,
                       size_t n_words, const uint32_t *rows) {
    size_t n_added = changes->n_added, n_removed = changes->n_removed;
    for (size_t w = 0; w < n_words; w++)
        FOR_EACH_BIT (bit, now[w] ^ before[w]) {
            uint32_t row = rows ? rows[w * WORD_BITS + bit] : (uint32_t)(w * WORD_BITS + bit);
            size_t is_on = now[w] >> bit & 1;
            changes->added[n_added] = changes->removed[n_removed] = row;
            n_added += is_on;
            n_removed += 1 - is_on;
        }
    changes->n_added = n_added;
    changes->n_removed = n_removed;
}

INLINE void list_codes(row_changes *changes, const uint32_t *now, size_t n_groups) {
    for (size_t group = 0; group < n_groups; group++)
        changes->added[changes->n_added++] = now[group];
}

INLINE void list_code_changes(row_changes *changes, const uint32_t *now, const uint32_t *before,
                              size_t n_groups) {
    uint32_t *added = changes->added + changes->n_added;
    uint32_t *removed = changes->removed + changes->n_removed;
    size_t n_changed = 0;
    for (size_t group = 0; group < n_groups; group++) {
        added[n_changed] = now[group];
        removed[n_changed] = before[group];
        n_changed += now[group] != before[group];
    }
    changes->n_added += n_changed;
    changes->n_removed += n_changed;
}

INLINE void add_rows(shorts *sums, const int16_t *weights, size_t stride, const uint32_t *rows,
                     size_t n_rows, bool subtracts, int n_vectors) {
    for (size_t i = 0; i < n_rows; i++) {
        const int16_t *row = weights + rows[i] * stride;
        /* Keep the address in one register: indexed loads cost Intel cores an extra slot each. */
        __asm__("" : "+r"(row));
        UNROLLED
        for (int k = 0; k < n_vectors; k++) {
            shorts term = load_shorts(row + k * SHORT_LANES);
            sums[k] = subtracts ? sums[k] - term : sums[k] + term;
        }
    }
}

INLINE void update_panel(short_matrix sums, const row_changes *changes, short_matrix weights,
                         size_t col, int n_vectors) {
    for (size_t chain = 0; chain < sums.n_rows; chain++) {
        row_changes own = changes[chain];
        shorts panel[SUM_VECTORS];
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            panel[k] = load_shorts(own.start + col + k * SHORT_LANES);
        add_rows(panel, weights.data, weights.stride, own.added, own.n_added, false, n_vectors);
        add_rows(panel, weights.data, weights.stride, own.removed, own.n_removed, true, n_vectors);
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            store_shorts(short_row(sums, chain) + col + k * SHORT_LANES, panel[k]);
    }
}

static void update_sums(short_matrix sums, const row_changes *changes, panel_matrix weights) {
    for (size_t col = 0; col < weights.n_cols; col += weights.width) {
        short_matrix panel = panel_from(weights, col);
        WITH_CONSTANT(panel.n_cols / SHORT_LANES, SUM_VECTORS, update_panel, sums, changes, panel,
                      col);
    }
}
