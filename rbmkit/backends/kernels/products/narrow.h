/* sums += bits · weights, for a layer of few units.
 *
 * With so few sums, each addition would wait for the one before. So the inputs go in nibbles of
 * four, and the 16 sums that a nibble can select are tabulated (the method of Four Russians). Where
 * too few inputs are on to repay a table, the same sums are made as needed, and in the same order.
 */
#pragma once
#include "products/product.h"

enum {
    /* The table for one word of inputs then fills half of the first-level cache. */
    NARROW_COLS = 16,
    NARROW_VECTORS = NARROW_COLS / LANES,
    NIBBLE_BITS = 4,
    NIBBLE_STATES = 1 << NIBBLE_BITS,
    WORD_NIBBLES = WORD_BITS / NIBBLE_BITS,
    /* What a table costs to make, and to read for one row, in inputs added one at a time. */
    TABLE_COST = 128,
    LOOKUP_COST = 2,
};

typedef vec nibble_table[WORD_NIBBLES][NIBBLE_STATES][NARROW_VECTORS];

INLINE bool is_narrow(matrix weights) {
    return weights.n_cols <= NARROW_COLS && !weights.is_transposed;
}

/* Each sum adds its inputs in rising order. Inputs past the last row of `block` count as zeros. */
INLINE void tabulate(nibble_table table, matrix block, int n_vectors) {
    for (size_t nibble = 0; nibble < WORD_NIBBLES; nibble++)
        for (int k = 0; k < n_vectors; k++) {
            table[nibble][0][k] = splat(0.0f);
            UNROLLED
            for (int bit = 0; bit < NIBBLE_BITS; bit++) {
                size_t input = nibble * NIBBLE_BITS + bit;
                vec w = input < block.n_rows ? load(row_of(block, input) + k * LANES) : splat(0.0f);
                UNROLLED
                for (int lower = 0; lower < 1 << bit; lower++)
                    table[nibble][1 << bit | lower][k] = table[nibble][lower][k] + w;
            }
        }
}

INLINE void add_looked_up(vec *sum, nibble_table table, uint64_t on, int n_vectors) {
    UNROLLED
    for (int nibble = 0; nibble < WORD_NIBBLES; nibble++) {
        const vec *entry = table[nibble][(on >> nibble * NIBBLE_BITS) % NIBBLE_STATES];
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            sum[k] += entry[k];
    }
}

INLINE void add_by_nibbles(vec *sum, matrix block, uint64_t on, int n_vectors) {
    while (on) {
        int first = __builtin_ctzll(on) / NIBBLE_BITS * NIBBLE_BITS;
        uint64_t nibble = on & low_bits(NIBBLE_BITS) << first;
        vec entry[NARROW_VECTORS] = {0};
        add_selected(entry, block.data, block.stride, nibble, 1.0f, n_vectors);
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            sum[k] += entry[k];
        on ^= nibble;
    }
}

INLINE void add_narrow_word(matrix sums, bit_rows rows, size_t word, matrix block, int n_vectors) {
    nibble_table table;
    size_t n_on = 0;
    for (size_t r = 0; r < rows.n_rows; r++)
        n_on += __builtin_popcountll(words_of(rows, r)[word]);
    bool has_table = n_on > TABLE_COST + LOOKUP_COST * rows.n_rows;
    if (has_table)
        tabulate(table, block, n_vectors);
    for (size_t r = 0; r < rows.n_rows; r++) {
        vec sum[NARROW_VECTORS] = {0};
        if (has_table)
            add_looked_up(sum, table, words_of(rows, r)[word], n_vectors);
        else
            add_by_nibbles(sum, block, words_of(rows, r)[word], n_vectors);
        float *out = row_of(sums, r);
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            store(out + k * LANES, load(out + k * LANES) + sum[k]);
    }
}

static void add_narrow_product(matrix sums, bit_rows rows, matrix weights) {
    for (size_t first = 0; first < weights.n_rows; first += WORD_BITS) {
        matrix block = {row_of(weights, first), smaller(WORD_BITS, weights.n_rows - first),
                        weights.n_cols, weights.stride};
        WITH_CONSTANT(sums.n_cols / LANES, NARROW_VECTORS, add_narrow_word, sums, rows,
                      first / WORD_BITS, block);
    }
}
