/* The product of rows of bits with a matrix of 16-bit integers. */
#pragma once
#include "fixed/sums.h"
#include "fixed/tables.h"

/* `sum_bits` takes so many rows of bits at a time. */
enum { MAX_SUMMED_ROWS = 256 };

INLINE void add_rows_of_bits(shorts *sums, const int16_t *weights, size_t stride, uint64_t bits,
                             bool subtracts, int n_vectors) {
    FOR_EACH_BIT (bit, bits)
        add_row(sums, weights + bit * stride, subtracts, n_vectors);
}

/* Each row adds the weights of the bits that are on, or corrects its sums for those that flipped.
 */
INLINE void sum_panel(short_matrix sums, const int16_t *origins, bit_rows now, bit_rows before,
                      short_matrix weights, int n_vectors) {
    for (size_t row = 0; row < now.n_rows; row++) {
        const uint64_t *bits = words_of(now, row), *old_bits = some_rows(before, row, 1).data;
        bool takes_flips = old_bits && extra_rows_for_bits(bits, old_bits, now.n_words) < 0;
        const int16_t *start = takes_flips ? short_row(sums, row) : origins;
        shorts panel[SUM_VECTORS];
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            panel[k] = load_shorts(start + k * SHORT_LANES);
        for (size_t w = 0; w < now.n_words; w++) {
            const int16_t *block = short_row(weights, w * WORD_BITS);
            uint64_t old = takes_flips ? old_bits[w] : 0;
            add_rows_of_bits(panel, block, weights.stride, bits[w] & ~old, false, n_vectors);
            add_rows_of_bits(panel, block, weights.stride, old & ~bits[w], true, n_vectors);
        }
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            store_shorts(short_row(sums, row) + k * SHORT_LANES, panel[k]);
    }
}

static void sum_by_rows(short_matrix sums, const int16_t *origins, bit_rows now, bit_rows before,
                        panel_matrix weights) {
    for (size_t col = 0; col < weights.n_cols; col += weights.width, sums.data += weights.width) {
        short_matrix panel = panel_from(weights, col);
        WITH_CONSTANT(panel.n_cols / SHORT_LANES, SUM_VECTORS, sum_panel, sums, origins + col, now,
                      before, panel);
    }
}

/* sums = origins + now · weights, for rows of `n_bits`. If there are bits from `before`, the sums
 * hold theirs. Integer sums are exact, so the choice of the method changes no result. */
static void sum_bits(short_matrix sums, int16_t *origins, bit_rows now, bit_rows before,
                     size_t n_bits, panel_matrix weights) {
    size_t n_parts = ceil_div(now.n_rows, MAX_SUMMED_ROWS);
    for (size_t part = 0; part < n_parts; part++) {
        span rows = part_of_span((span){0, now.n_rows}, part, n_parts);
        short_matrix own = short_rows(sums, rows.first, rows.length);
        bit_rows bits = some_rows(now, rows.first, rows.length);
        bit_rows old_bits = some_rows(before, rows.first, rows.length);
        if (tables_pay(bits, old_bits, n_bits))
            sum_by_tables(own, repeated(origins, own), bits, n_bits, weights);
        else
            sum_by_rows(own, origins, bits, old_bits, weights);
    }
}
