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

#if LANES == 16
/* Append the chosen lanes to a list that has room for a whole vector, and return its new length. */
INLINE size_t append_lanes(uint32_t *list, size_t length, __m512i values, uint16_t chosen) {
    _mm512_storeu_si512(list + length, _mm512_mask_compress_epi32(values, chosen, values));
    return length + __builtin_popcount(chosen);
}
#endif

/* Append the units that are set in one word of a row, and return the list's new length. `rows` may
 * give each unit its row of weights; else that is its number. */
INLINE size_t append_units(uint32_t *list, size_t length, uint64_t units, size_t word,
                           const uint32_t *rows) {
    uint32_t first = (uint32_t)(word * WORD_BITS);
#if LANES == 16
    UNROLLED
    for (int k = 0; k < WORD_BITS; k += LANES) {
        uint16_t chosen = (uint16_t)(units >> k);
        __m512i values = rows ? _mm512_maskz_loadu_epi32(chosen, rows + first + k)
                              : (__m512i)((uvec){LANE_INDICES} + first + k);
        length = append_lanes(list, length, values, chosen);
    }
#else
    FOR_EACH_BIT (bit, units)
        list[length++] = rows ? rows[first + bit] : first + (uint32_t)bit;
#endif
    return length;
}

INLINE void list_bits(row_changes *changes, const uint64_t *now, size_t n_words,
                      const uint32_t *rows) {
    row_changes own = *changes;
    for (size_t w = 0; w < n_words; w++)
        own.n_added = append_units(own.added, own.n_added, now[w], w, rows);
    *changes = own;
}

INLINE void list_flips(row_changes *changes, const uint64_t *now, const uint64_t *before,
                       size_t n_words, const uint32_t *rows) {
    row_changes own = *changes;
    for (size_t w = 0; w < n_words; w++) {
#if LANES == 16
        uint64_t on = now[w] & ~before[w], off = before[w] & ~now[w];
        own.n_added = append_units(own.added, own.n_added, on, w, rows);
        own.n_removed = append_units(own.removed, own.n_removed, off, w, rows);
#else
        /* Each flip is written to both lists and counted in one, as a branch is unpredictable. */
        FOR_EACH_BIT (bit, now[w] ^ before[w]) {
            uint32_t row = rows ? rows[w * WORD_BITS + bit] : (uint32_t)(w * WORD_BITS + bit);
            size_t is_on = now[w] >> bit & 1;
            own.added[own.n_added] = own.removed[own.n_removed] = row;
            own.n_added += is_on;
            own.n_removed += 1 - is_on;
        }
#endif
    }
    *changes = own;
}

INLINE void list_codes(row_changes *changes, const uint32_t *now, size_t n_groups) {
    uint32_t *added = changes->added + changes->n_added;
    for (size_t group = 0; group < n_groups; group += LANES)
        memcpy(added + group, now + group, sizeof(uvec));
    changes->n_added += n_groups;
}

INLINE void list_code_changes(row_changes *changes, const uint32_t *now, const uint32_t *before,
                              size_t n_groups) {
    uint32_t *added = changes->added + changes->n_added;
    uint32_t *removed = changes->removed + changes->n_removed;
    size_t n_changed = 0;
#if LANES == 16
    for (size_t group = 0; group < n_groups; group += LANES) {
        __m512i new = _mm512_loadu_si512(now + group), old = _mm512_loadu_si512(before + group);
        uint16_t changed = _mm512_cmpneq_epi32_mask(new, old) & low_bits(n_groups - group);
        append_lanes(removed, n_changed, old, changed);
        n_changed = append_lanes(added, n_changed, new, changed);
    }
#else
    for (size_t group = 0; group < n_groups; group++) {
        added[n_changed] = now[group];
        removed[n_changed] = before[group];
        n_changed += now[group] != before[group];
    }
#endif
    changes->n_added += n_changed;
    changes->n_removed += n_changed;
}

INLINE void add_row(shorts *sums, const int16_t *row, bool subtracts, int n_vectors) {
    /* Keep the address in one register: indexed loads cost Intel cores an extra slot each. */
    __asm__("" : "+r"(row));
    UNROLLED
    for (int k = 0; k < n_vectors; k++) {
        shorts term = load_shorts(row + k * SHORT_LANES);
        sums[k] = subtracts ? sums[k] - term : sums[k] + term;
    }
}

INLINE void add_rows(shorts *sums, const int16_t *weights, size_t stride, const uint32_t *rows,
                     size_t n_rows, bool subtracts, int n_vectors) {
    for (size_t i = 0; i < n_rows; i++)
        add_row(sums, weights + rows[i] * stride, subtracts, n_vectors);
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
