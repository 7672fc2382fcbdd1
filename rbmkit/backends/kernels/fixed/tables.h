/* Sums of the rows of weights that dense bits select, by the method of the four Russians.
 *
 * A table holds all sixteen sums of four rows, so that one addition serves four inputs. It stays in
 * the first-level cache while every row of inputs takes its turn.
 */
#pragma once
#include "fixed/panels.h"
#include "vectors/bits.h"

enum {
    TABLE_BITS = 4,
    TABLE_ENTRIES = 1 << TABLE_BITS,
    /* So many tables of so many cache lines fill 16 KiB. */
    N_TABLES = 8,
    TABLE_LINES = 2,
    TABLED_INPUTS = N_TABLES * TABLE_BITS,
    LINE_VECTORS = LINE_SHORTS / SHORT_LANES,
    /* Making the tables costs as much as using them for this many rows of inputs. */
    TABLE_COST_IN_ROWS = 32,
};

/* Whether tables are quicker than adding the rows that are on, or that have flipped since `before`.
 */
static bool tables_pay(bit_rows now, bit_rows before, size_t n_bits) {
    size_t n_listed = 0;
    for (size_t row = 0; row < now.n_rows; row++) {
        size_t n_on = 0, n_flips = 0;
        for (size_t w = 0; w < now.n_words; w++) {
            uint64_t word = words_of(now, row)[w];
            n_on += __builtin_popcountll(word);
            n_flips +=
                before.data ? __builtin_popcountll(word ^ words_of(before, row)[w]) : WORD_BITS;
        }
        n_listed += smaller(n_on, n_flips);
    }
    return TABLE_BITS * n_listed > n_bits * (now.n_rows + TABLE_COST_IN_ROWS);
}

/* The tables for the inputs from `first` on. */
INLINE void fill_tables(shorts *tables, short_matrix weights, size_t first, size_t n_bits,
                        int n_vectors) {
    for (size_t input = first; input < first + TABLED_INPUTS; input += TABLE_BITS) {
        const int16_t *terms[TABLE_BITS];
        for (size_t bit = 0; bit < TABLE_BITS; bit++) {
            /* An input past the end is never on, so any row will do. */
            size_t own = smaller(input + bit, n_bits - 1);
            terms[bit] = short_row(weights, own);
        }
        for (int k = 0; k < n_vectors; k++) {
            shorts entries[TABLE_ENTRIES] = {0};
            UNROLLED
            for (int bit = 0; bit < TABLE_BITS; bit++) {
                shorts term = load_shorts(terms[bit] + k * SHORT_LANES);
                UNROLLED
                for (int entry = 0; entry < 1 << bit; entry++)
                    entries[entry + (1 << bit)] = entries[entry] + term;
            }
            UNROLLED
            for (int entry = 0; entry < TABLE_ENTRIES; entry++)
                tables[entry * n_vectors + k] = entries[entry];
        }
        tables += TABLE_ENTRIES * n_vectors;
    }
}

INLINE void add_entries(int16_t *to, const int16_t *from, const shorts *tables, uint32_t bits,
                        int n_vectors) {
    shorts sums[TABLE_LINES * LINE_VECTORS];
    UNROLLED
    for (int k = 0; k < n_vectors; k++)
        sums[k] = load_shorts(from + k * SHORT_LANES);
    UNROLLED
    for (int table = 0; table < N_TABLES; table++) {
        const shorts *entry = tables + (bits >> table * TABLE_BITS) % TABLE_ENTRIES * n_vectors;
        /* Keep the address in one register: indexed loads cost Intel cores an extra slot each. */
        __asm__("" : "+r"(entry));
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            sums[k] += entry[table * TABLE_ENTRIES * n_vectors + k];
    }
    UNROLLED
    for (int k = 0; k < n_vectors; k++)
        store_shorts(to + k * SHORT_LANES, sums[k]);
}

INLINE void sum_lines_by_tables(short_matrix sums, short_matrix origins, bit_rows bits,
                                size_t n_bits, short_matrix weights, int n_lines) {
    shorts tables[N_TABLES * TABLE_ENTRIES * TABLE_LINES * LINE_VECTORS];
    for (size_t first = 0; first < n_bits; first += TABLED_INPUTS, origins = sums) {
        fill_tables(tables, weights, first, n_bits, n_lines * LINE_VECTORS);
        for (size_t row = 0; row < bits.n_rows; row++) {
            uint32_t own;
            memcpy(&own, (const uint8_t *)words_of(bits, row) + first / 8, sizeof own);
            add_entries(short_row(sums, row), short_row(origins, row), tables, own,
                        n_lines * LINE_VECTORS);
        }
    }
}

/* sums = origins + bits · weights, for rows of at least one bit. */
static void sum_by_tables(short_matrix sums, short_matrix origins, bit_rows bits, size_t n_bits,
                          panel_matrix weights) {
    for (size_t col = 0; col < weights.n_cols;) {
        short_matrix own = columns_from(weights, col);
        size_t n_lines = own.n_cols > LINE_SHORTS ? TABLE_LINES : 1;
        if (n_lines == TABLE_LINES)
            sum_lines_by_tables(sums, origins, bits, n_bits, own, TABLE_LINES);
        else
            sum_lines_by_tables(sums, origins, bits, n_bits, own, 1);
        col += n_lines * LINE_SHORTS;
        sums.data += n_lines * LINE_SHORTS;
        origins.data += n_lines * LINE_SHORTS;
    }
}
