/* sums += values · weights, for one panel of columns and rows of real numbers.
 *
 * Dense rows go in groups through a register-blocked micro-kernel, as in BLAS. Sparse rows go one
 * at a time, and skip their zeros. Either way each sum adds its terms one by one in the order of
 * the inputs, so a row's result does not depend on the rows beside it.
 */
#pragma once
#include "products/product.h"

#if LANES == 16 || defined(__aarch64__)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif

enum {
    /* The sums of a group of rows, for a strip of columns, fill three quarters of the registers. */
    GROUP_ROWS = 6,
    STRIP_VECTORS = VECTOR_REGISTERS / 8,
    STRIP_COLS = STRIP_VECTORS * LANES,
    /* Fewer rows than this do not repay packing the weights. */
    MIN_PACKED_ROWS = 24,
    /* Beside its multiply-adds, an input of a sparse row costs as much as this many more. */
    SPARSE_INPUT_COST = 6,
};

/* Rows of values from a block's first input on, and their sums. A group that hangs over the edge
 * repeats the last row, which then gets the same sum twice over. */
typedef struct {
    const float *in[GROUP_ROWS];
    float *out[GROUP_ROWS];
} row_group;

INLINE row_group group_at(matrix sums, matrix values, size_t row) {
    row_group group;
    UNROLLED
    for (int r = 0; r < GROUP_ROWS; r++) {
        group.in[r] = row_of(values, smaller(row + r, sums.n_rows - 1));
        group.out[r] = row_of(sums, smaller(row + r, sums.n_rows - 1));
    }
    return group;
}

INLINE void add_dense_strip(const row_group *group, matrix strip, size_t col, int n_vectors) {
    vec sum[GROUP_ROWS][STRIP_VECTORS];
    UNROLLED
    for (int r = 0; r < GROUP_ROWS; r++) {
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            sum[r][k] = load(group->out[r] + col + k * LANES);
    }
    PRAGMA(GCC unroll 4)
    for (size_t input = 0; input < strip.n_rows; input++) {
        UNROLLED
        for (int r = 0; r < GROUP_ROWS; r++) {
            UNROLLED
            for (int k = 0; k < n_vectors; k++)
                sum[r][k] += group->in[r][input] * load(row_of(strip, input) + k * LANES);
        }
    }
    UNROLLED
    for (int r = 0; r < GROUP_ROWS; r++) {
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            store(group->out[r] + col + k * LANES, sum[r][k]);
    }
}

/* Copy a block so that each strip of columns lies in the order in which it is read. */
static void pack_strips(float *packed, matrix block) {
    for (size_t input = 0; input < block.n_rows; input++)
        for (size_t col = 0; col < block.n_cols; col += LANES) {
            float *strip = packed + col / STRIP_COLS * STRIP_COLS * WORD_BITS;
            store(strip + input * STRIP_COLS + col % STRIP_COLS, load(row_of(block, input) + col));
        }
}

/* `packed` may be left out. Inlined, this would have to share the registers with its caller. */
__attribute__((noinline)) static void add_dense_rows(const row_group *group, matrix block,
                                                     float *packed) {
    for (size_t col = 0; col < block.n_cols; col += STRIP_COLS) {
        matrix strip = {block.data + col, block.n_rows, STRIP_COLS, block.stride};
        if (packed)
            strip = (matrix){packed + col * WORD_BITS, block.n_rows, STRIP_COLS, STRIP_COLS};
        WITH_CONSTANT(smaller(STRIP_COLS, block.n_cols - col) / LANES, STRIP_VECTORS,
                      add_dense_strip, group, strip, col);
    }
}

/* Which of up to 64 values are not zero. */
INLINE uint64_t nonzero_inputs(const float *in, size_t n_inputs) {
    uint64_t used = 0;
    if (n_inputs == WORD_BITS) {
        UNROLLED
        for (size_t i = 0; i < WORD_BITS; i += LANES)
            used |= (uint64_t)sign_bits(load(in + i) != 0) << i;
        return used;
    }
    size_t i = 0;
    for (; i + LANES <= n_inputs; i += LANES)
        used |= (uint64_t)sign_bits(load(in + i) != 0) << i;
    for (; i < n_inputs; i++)
        used |= (uint64_t)(in[i] != 0) << i;
    return used;
}

INLINE void add_sparse_rows(const row_group *group, size_t n_rows, matrix block, int n_vectors) {
    /* All masks come first, so that a mispredicted loop does not have to wait for the next one. */
    uint64_t used[GROUP_ROWS];
    for (size_t r = 0; r < n_rows; r++)
        used[r] = nonzero_inputs(group->in[r], block.n_rows);
    for (size_t r = 0; r < n_rows; r++) {
        if (!used[r])
            continue;
        vec sum[PANEL_VECTORS];
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            sum[k] = load(group->out[r] + k * LANES);
        FOR_EACH_BIT (input, used[r])
            add_weights(sum, row_of(block, input), group->in[r][input], n_vectors);
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            store(group->out[r] + k * LANES, sum[k]);
    }
}

/* Whether the micro-kernel is quicker for `n_rows` rows, to judge by the first of them. */
INLINE bool is_dense(const float *in, size_t n_rows, matrix block) {
    size_t n_used = __builtin_popcountll(nonzero_inputs(in, block.n_rows));
    size_t n_vectors = block.n_cols / LANES;
    return n_rows * n_used * (n_vectors + SPARSE_INPUT_COST) >
           GROUP_ROWS * block.n_rows * n_vectors;
}

INLINE void prefetch_values(const float *in, size_t n_inputs) {
    for (size_t input = 0; input < n_inputs; input += LINE_FLOATS)
        __builtin_prefetch(in + input);
    /* Rows of values are not aligned, and may reach into one more line. */
    __builtin_prefetch(in + n_inputs - 1);
}

/* `block` has the weights of the first 64 values of each row, and stays in the first-level cache.
 * The `upcoming` block and the next rows of values are fetched meanwhile. */
static void add_block(matrix sums, matrix values, matrix block, matrix upcoming) {
    vec scratch[WORD_BITS * PANEL_VECTORS];
    float *packed = NULL;
    size_t fetched = 0, per_group = ceil_div(upcoming.n_rows, ceil_div(sums.n_rows, GROUP_ROWS));
    for (size_t row = 0; row < sums.n_rows; row += GROUP_ROWS) {
        for (size_t end = smaller(fetched + per_group, upcoming.n_rows); fetched < end; fetched++)
            prefetch_floats(row_of(upcoming, fetched), (int)(block.n_cols / LANES));
        row_group group = group_at(sums, values, row);
        size_t n_rows = smaller(GROUP_ROWS, sums.n_rows - row);
        for (size_t r = row + GROUP_ROWS; r < smaller(row + 2 * GROUP_ROWS, sums.n_rows); r++)
            prefetch_values(row_of(values, r), block.n_rows);
        if (is_dense(group.in[0], n_rows, block)) {
            if (!packed && sums.n_rows - row >= MIN_PACKED_ROWS)
                pack_strips(packed = (float *)scratch, block);
            add_dense_rows(&group, block, packed);
        } else {
            WITH_CONSTANT(block.n_cols / LANES, PANEL_VECTORS, add_sparse_rows, &group, n_rows,
                          block);
        }
    }
}

/* Up to 64 rows of weights, with as much of their padding as the sums have. */
INLINE matrix block_at(matrix weights, size_t first, size_t n_cols) {
    if (first >= weights.n_rows)
        return (matrix){0};
    return (matrix){row_of(weights, first), smaller(WORD_BITS, weights.n_rows - first), n_cols,
                    weights.stride};
}

static void add_real_product(matrix sums, matrix values, matrix weights) {
    for (size_t first = 0; first < weights.n_rows; first += WORD_BITS) {
        matrix later_values = values;
        later_values.data += first;
        add_block(sums, later_values, block_at(weights, first, sums.n_cols),
                  block_at(weights, first + WORD_BITS, sums.n_cols));
    }
}
