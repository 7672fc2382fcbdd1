/* Operations on packed rows of binary units. */
#pragma once
#include "vectors/vector.h"

enum { WORD_BITS = 64 };

#define FOR_EACH_BIT(bit, word)                                                    \
    for (uint64_t rest_ = (word), bit; rest_ && (bit = __builtin_ctzll(rest_), 1); \
         rest_ &= rest_ - 1)

INLINE uint64_t *words_of(bit_rows rows, size_t row) { return rows.data + row * rows.n_words; }
INLINE uint64_t low_bits(size_t n) { return n < WORD_BITS ? (UINT64_C(1) << n) - 1 : UINT64_MAX; }

INLINE bit_rows some_rows(bit_rows rows, size_t first, size_t n_rows) {
    return (bit_rows){rows.data ? words_of(rows, first) : NULL, n_rows, rows.n_words};
}

INLINE size_t count_bytes(bit_rows rows) { return rows.n_rows * rows.n_words * sizeof(uint64_t); }

/* Copy `n_bits` from the place `first` of a row to the start of another, and clear its last word's
 * other bits. */
INLINE void extract_bits(uint64_t *to, const uint64_t *from, size_t first, size_t n_bits) {
    size_t shift = first % WORD_BITS;
    from += first / WORD_BITS;
    for (size_t done = 0; done < n_bits; done += WORD_BITS, from++) {
        bool straddles = shift && n_bits - done > WORD_BITS - shift;
        uint64_t upper = straddles ? from[1] << (WORD_BITS - shift) : 0;
        *to++ = (*from >> shift | upper) & low_bits(n_bits - done);
    }
}

/* The reverse, into bits that are zero. */
INLINE void insert_bits(uint64_t *to, const uint64_t *from, size_t first, size_t n_bits) {
    size_t shift = first % WORD_BITS;
    to += first / WORD_BITS;
    for (size_t done = 0; done < n_bits; done += WORD_BITS, to++, from++) {
        to[0] |= *from << shift;
        if (shift && n_bits - done > WORD_BITS - shift)
            to[1] |= *from >> (WORD_BITS - shift);
    }
}

/* Write the LANES units from `col` on. Threads never share a byte, as panels end on whole ones. */
INLINE void put_bits(uint64_t *row, size_t col, unsigned bits) {
    uint8_t *bytes = (uint8_t *)row + col / 8;
#if LANES >= 8
    memcpy(bytes, &bits, LANES / 8);
#else
    *bytes = (uint8_t)(col % 8 ? *bytes | bits << LANES : bits);
#endif
}

/* Σ values[i] over the units that are on. */
INLINE double sum_where_on(const uint64_t *row, size_t n_words, const float *values) {
    double sum = 0;
    for (size_t w = 0; w < n_words; w++)
        FOR_EACH_BIT (bit, row[w])
            sum += values[w * WORD_BITS + bit];
    return sum;
}

/* Transpose 64 × 64 bits in place, by swapping ever smaller off-diagonal blocks. */
INLINE void transpose_bits(uint64_t block[WORD_BITS]) {
    uint64_t mask = UINT32_MAX;
    UNROLLED
    for (int size = WORD_BITS / 2; size; size /= 2, mask ^= mask << size)
        for (int first = 0; first < WORD_BITS; first += 2 * size)
            for (int i = first; i < first + size; i++) {
                uint64_t differs = ((block[i] >> size) ^ block[i + size]) & mask;
                block[i] ^= differs << size;
                block[i + size] ^= differs;
            }
}

/* The rows from `first` on in which each unit of one word is on, for up to 64 rows. */
INLINE void rows_by_unit(uint64_t square[WORD_BITS], bit_rows rows, size_t first, size_t word) {
    for (size_t r = 0; r < WORD_BITS; r++)
        square[r] = first + r < rows.n_rows ? words_of(rows, first + r)[word] : 0;
    transpose_bits(square);
}

/* Add to `counts` the number, or the total of `weights`, of the rows in which each unit is on.
 * `counts` has an entry for every bit of a row's words. */
static void count_bits(bit_rows rows, const double *weights, double *counts) {
    for (size_t first = 0; first < rows.n_rows; first += WORD_BITS)
        for (size_t word = 0; word < rows.n_words; word++) {
            uint64_t square[WORD_BITS];
            double *totals = counts + word * WORD_BITS;
            rows_by_unit(square, rows, first, word);
            for (size_t unit = 0; unit < WORD_BITS; unit++) {
                if (!weights)
                    totals[unit] += __builtin_popcountll(square[unit]);
                else
                    FOR_EACH_BIT (r, square[unit])
                        totals[unit] += weights[first + r];
            }
        }
}
