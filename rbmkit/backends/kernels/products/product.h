/* sums += bits · weights, for one panel of columns. Most of a fit's time is spent here.
 *
 * Binary inputs select rows of weights to add. The 64 rows that one word of inputs can select fit
 * in the first-level cache, so every row of inputs uses them before the next 64 are read.
 */
#pragma once
#include "vectors/bits.h"
#include "vectors/tiling.h"
#include "products/transpose.h"

enum {
    LINE_FLOATS = 16,
    /* Above this many of 64 inputs, it is quicker to subtract the others from the total. */
    MOSTLY_ON = 40,
    SUMS_AHEAD = 8,
    /* For so few rows, dot products with column-major weights beat transposing them. */
    MAX_DOTTED_ROWS = 4,
    /* The largest number of rows whose sums a task keeps on its stack. */
    MAX_CHUNK_ROWS = 256,
};

/* Call function(..., n) with n ≤ max_n as a constant, so that n vectors become registers. */
#define CONSTANT_CASE(n, max_n, function, ...) \
    case n:                                    \
        if (n <= max_n)                        \
            function(__VA_ARGS__, n);          \
        break;
#define WITH_CONSTANT(n, ...)          \
    switch (n) {                       \
        CONSTANT_CASE(1, __VA_ARGS__)  \
        CONSTANT_CASE(2, __VA_ARGS__)  \
        CONSTANT_CASE(3, __VA_ARGS__)  \
        CONSTANT_CASE(4, __VA_ARGS__)  \
        CONSTANT_CASE(5, __VA_ARGS__)  \
        CONSTANT_CASE(6, __VA_ARGS__)  \
        CONSTANT_CASE(7, __VA_ARGS__)  \
        CONSTANT_CASE(8, __VA_ARGS__)  \
        CONSTANT_CASE(9, __VA_ARGS__)  \
        CONSTANT_CASE(10, __VA_ARGS__) \
        CONSTANT_CASE(11, __VA_ARGS__) \
        CONSTANT_CASE(12, __VA_ARGS__) \
    }

INLINE void add_weights(vec *sum, const float *row, float factor, int n_vectors) {
    /* Keep the address in one register: indexed loads cost Intel cores an extra slot each. */
    __asm__("" : "+r"(row));
    UNROLLED
    for (int k = 0; k < n_vectors; k++)
        sum[k] += factor * load(row + k * LANES);
}

INLINE void add_selected(vec *sum, const float *weights, size_t stride, uint64_t selected,
                         float sign, int n_vectors) {
    FOR_EACH_BIT (bit, selected)
        add_weights(sum, weights + bit * stride, sign, n_vectors);
}

INLINE void prefetch_floats(const float *row, int n_vectors) {
    UNROLLED
    for (int col = 0; col < n_vectors * LANES; col += LINE_FLOATS)
        __builtin_prefetch(row + col, 0, 2);
}

/* Start fetching `count` of the `wanted` rows of weights, and return the others. */
INLINE uint64_t prefetch_rows(const float *weights, size_t stride, uint64_t wanted, size_t count,
                              int n_vectors) {
    for (; wanted && count; wanted &= wanted - 1, count--)
        prefetch_floats(weights + __builtin_ctzll(wanted) * stride, n_vectors);
    return wanted;
}

INLINE uint64_t word_or_zero(bit_rows rows, size_t row, size_t word) {
    return rows.data ? words_of(rows, row)[word] : 0;
}

INLINE uint64_t changed_anywhere(bit_rows now, bit_rows before, size_t word) {
    uint64_t changed = 0;
    for (size_t r = 0; r < now.n_rows; r++)
        changed |= words_of(now, r)[word] ^ word_or_zero(before, r, word);
    return changed;
}

/* Rows of weights that will be needed next, to be fetched a few at a time meanwhile. */
typedef struct {
    const float *rows;
    size_t stride, per_row;
    uint64_t wanted;
} lookahead;

INLINE void add_word(matrix sums, bit_rows now, bit_rows before, size_t word, matrix block,
                     lookahead next, int n_vectors) {
    uint64_t all = low_bits(block.n_rows);
    vec total[PANEL_VECTORS] = {0};
    bool has_total = false;
    /* At the first word the sums are not yet cached. If they are weights, another core may hold
     * them. */
    bool sums_are_cold = word == 0;

    for (size_t r = 0; r < now.n_rows; r++) {
        next.wanted = prefetch_rows(next.rows, next.stride, next.wanted, next.per_row, n_vectors);
        uint64_t on = words_of(now, r)[word], was_on = word_or_zero(before, r, word);
        uint64_t plus = on & ~was_on, minus = was_on & ~on;
        if (sums_are_cold && r + SUMS_AHEAD < now.n_rows && words_of(now, r + SUMS_AHEAD)[word])
            UNROLLED
        for (int col = 0; col < n_vectors * LANES; col += LINE_FLOATS)
            __builtin_prefetch(row_of(sums, r + SUMS_AHEAD) + col, 1);
        if (!(plus | minus))
            continue;
        vec sum[PANEL_VECTORS] = {0};
        if (!minus && __builtin_popcountll(plus) > MOSTLY_ON) {
            if (!has_total)
                add_selected(total, block.data, block.stride, all, 1.0f, n_vectors);
            has_total = true;
            UNROLLED
            for (int k = 0; k < n_vectors; k++)
                sum[k] = total[k];
            minus = all & ~plus;
            plus = 0;
        }
        add_selected(sum, block.data, block.stride, plus, 1.0f, n_vectors);
        add_selected(sum, block.data, block.stride, minus, -1.0f, n_vectors);
        float *out = row_of(sums, r);
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            store(out + k * LANES, load(out + k * LANES) + sum[k]);
    }
}

INLINE vec as_floats(bit_rows rows, size_t row, size_t first) {
    ivec on = lanes_of(word_or_zero(rows, row, first / WORD_BITS) >> first % WORD_BITS);
    return choose(on, splat(1.0f), splat(0.0f));
}

/* The product with column-major weights, as plain dot products. Padding repeats the last column. */
static void add_dot_products(matrix sums, bit_rows now, bit_rows before, matrix weights) {
    for (size_t col = 0; col < weights.n_cols; col += LANES)
        for (size_t r = 0; r < now.n_rows; r++) {
            vec dots[LANES] = {0}, sum = load(row_of(sums, r) + col);
            for (size_t i = 0; i < weights.n_rows; i += LANES) {
                vec change = as_floats(now, r, i) - as_floats(before, r, i);
                UNROLLED
                for (size_t k = 0; k < LANES; k++)
                    dots[k] +=
                        change * load(row_of(weights, smaller(col + k, weights.n_cols - 1)) + i);
            }
            transpose_square(dots);
            UNROLLED
            for (size_t k = 0; k < LANES; k++)
                sum += dots[k];
            store(row_of(sums, r) + col, sum);
        }
}

/* sums += (now − before) · weights. `before` may be left out. */
static void add_bit_product(matrix sums, bit_rows now, bit_rows before, matrix weights) {
    if (weights.is_transposed && now.n_rows <= MAX_DOTTED_ROWS) {
        add_dot_products(sums, now, before, weights);
        return;
    }
    vec scratch[WORD_BITS * PANEL_VECTORS];
    for (size_t word = 0; word * WORD_BITS < weights.n_rows; word++) {
        size_t first = word * WORD_BITS, n_inputs = smaller(WORD_BITS, weights.n_rows - first);
        matrix block = {(float *)scratch, n_inputs, sums.n_cols, sums.n_cols};
        lookahead next = {0};
        if (weights.is_transposed) {
            transpose_block(block, weights, first);
        } else {
            block.data = row_of(weights, first);
            block.stride = next.stride = weights.stride;
            bool is_last = first + n_inputs == weights.n_rows;
            next.wanted = is_last ? 0 : changed_anywhere(now, before, word + 1);
            next.rows = next.wanted ? row_of(weights, first + WORD_BITS) : NULL;
            next.per_row = ceil_div(__builtin_popcountll(next.wanted), now.n_rows);
        }
        WITH_CONSTANT(sums.n_cols / LANES, PANEL_VECTORS, add_word, sums, now, before, word, block,
                      next);
    }
}
