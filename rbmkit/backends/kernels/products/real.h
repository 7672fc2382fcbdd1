/* sums += values · weights, for one panel of columns and rows of real numbers.
 *
 * A few rows at a time meet a block of the weights. Dense rows take every input, as in a BLAS
 * micro-kernel, and sparse ones skip their zeros. Either way each sum adds its terms one by one in
 * the order of the inputs, so a row's result does not depend on the rows beside it.
 */
#pragma once
#include "products/product.h"

#if LANES == 16 || defined(__aarch64__)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif

enum {
    /* The sums of either kernel fill three quarters of the registers. Fewer rows share more zeros,
     * and more rows need fewer loads. */
    SPARSE_ROWS = 3,
    SPARSE_VECTORS = VECTOR_REGISTERS / 4,
    DENSE_ROWS = 2 * SPARSE_ROWS,
    DENSE_VECTORS = VECTOR_REGISTERS / 8,
    STRIP_COLS = DENSE_VECTORS * LANES,
    /* The inputs in one block of weights. */
    BLOCK_WORDS = 2,
    BLOCK_INPUTS = BLOCK_WORDS * WORD_BITS,
    /* Rows count as dense if the sparse kernel would visit this percentage of their inputs. */
    DENSE_PERCENT = 75,
    /* Fewer rows than this do not repay packing the weights. */
    MIN_PACKED_ROWS = 24,
};

/* Rows of values from a block's first input on, and their sums. A group that hangs over the edge
 * repeats the last row, which then gets the same sum twice over. */
typedef struct {
    const float *in[DENSE_ROWS];
    float *out[DENSE_ROWS];
} row_group;

INLINE row_group group_at(matrix sums, matrix values, size_t row, size_t first_input) {
    row_group group;
    UNROLLED
    for (int r = 0; r < DENSE_ROWS; r++) {
        group.in[r] = row_of(values, smaller(row + r, sums.n_rows - 1)) + first_input;
        group.out[r] = row_of(sums, smaller(row + r, sums.n_rows - 1));
    }
    return group;
}

INLINE void load_sums(vec *sum, float *const *out, size_t col, int n_rows, int n_vectors) {
    UNROLLED
    for (int r = 0; r < n_rows; r++) {
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            sum[r * n_vectors + k] = load(out[r] + col + k * LANES);
    }
}

INLINE void store_sums(const vec *sum, float *const *out, size_t col, int n_rows, int n_vectors) {
    UNROLLED
    for (int r = 0; r < n_rows; r++) {
        UNROLLED
        for (int k = 0; k < n_vectors; k++)
            store(out[r] + col + k * LANES, sum[r * n_vectors + k]);
    }
}

/* Add the terms of one input, whose row of weights is given. */
INLINE void add_input(vec *sum, const float *const *in, size_t input, const float *weights,
                      int n_rows, int n_vectors) {
    /* Whichever operands are fewer stay in the registers that the sums leave free. */
    if (n_vectors < n_rows) {
        UNROLLED
        for (int r = 0; r < n_rows; r++) {
            UNROLLED
            for (int k = 0; k < n_vectors; k++)
                sum[r * n_vectors + k] += in[r][input] * load(weights + k * LANES);
        }
    } else {
        UNROLLED
        for (int k = 0; k < n_vectors; k++) {
            UNROLLED
            for (int r = 0; r < n_rows; r++)
                sum[r * n_vectors + k] += in[r][input] * load(weights + k * LANES);
        }
    }
}

INLINE void add_dense_strip(const row_group *group, matrix strip, size_t col, int n_vectors) {
    vec sum[DENSE_ROWS * DENSE_VECTORS];
    load_sums(sum, group->out, col, DENSE_ROWS, n_vectors);
    PRAGMA(GCC unroll 4)
    for (size_t input = 0; input < strip.n_rows; input++)
        add_input(sum, group->in, input, row_of(strip, input), DENSE_ROWS, n_vectors);
    store_sums(sum, group->out, col, DENSE_ROWS, n_vectors);
}

/* Copy a block so that each strip of columns lies in the order in which it is read. */
static void pack_strips(float *packed, matrix block) {
    for (size_t input = 0; input < block.n_rows; input++)
        for (size_t col = 0; col < block.n_cols; col += LANES)
            store(packed + (col / STRIP_COLS * BLOCK_INPUTS + input) * STRIP_COLS +
                      col % STRIP_COLS,
                  load(row_of(block, input) + col));
}

/* `packed` may be left out. The rows of `next` are fetched meanwhile, a few before each strip.
 * Inlined, this would have to share the registers with its caller. */
__attribute__((noinline)) static void add_dense_rows(const row_group *group, const row_group *next,
                                                     matrix block, float *packed) {
    size_t n_strips = ceil_div(block.n_cols, STRIP_COLS);
    for (size_t s = 0, col = 0; s < n_strips; s++, col += STRIP_COLS) {
        for (size_t r = s; r < DENSE_ROWS; r += n_strips)
            for (size_t input = 0; input < block.n_rows; input += LINE_FLOATS)
                __builtin_prefetch(next->in[r] + input, 0, 2);
        matrix strip = {block.data + col, block.n_rows, STRIP_COLS, block.stride};
        if (packed)
            strip = (matrix){packed + col * BLOCK_INPUTS, block.n_rows, STRIP_COLS, STRIP_COLS};
        WITH_CONSTANT(smaller(STRIP_COLS, block.n_cols - col) / LANES, DENSE_VECTORS,
                      add_dense_strip, group, strip, col);
    }
}

INLINE void add_sparse_strip(float *const *out, const float *const *in, const uint64_t *used,
                             matrix block, size_t col, int n_vectors) {
    vec sum[SPARSE_ROWS * SPARSE_VECTORS];
    load_sums(sum, out, col, SPARSE_ROWS, n_vectors);
    for (size_t word = 0; word < BLOCK_WORDS; word++)
        FOR_EACH_BIT (bit, used[word]) {
            size_t input = word * WORD_BITS + bit;
            add_input(sum, in, input, row_of(block, input) + col, SPARSE_ROWS, n_vectors);
        }
    store_sums(sum, out, col, SPARSE_ROWS, n_vectors);
}

__attribute__((noinline)) static void add_sparse_rows(float *const *out, const float *const *in,
                                                      const uint64_t *used, matrix block) {
    for (size_t col = 0; col < block.n_cols; col += SPARSE_VECTORS * LANES)
        WITH_CONSTANT(smaller(SPARSE_VECTORS, (block.n_cols - col) / LANES), SPARSE_VECTORS,
                      add_sparse_strip, out, in, used, block, col);
}

/* The inputs from `first` to `end`, at most 64, that are not zero in all of SPARSE_ROWS rows. */
INLINE uint64_t nonzero_anywhere(const float *const *in, size_t first, size_t end) {
    uint64_t used = 0;
    size_t i = first;
    for (; i + LANES <= end; i += LANES) {
        ivec any = {0};
        UNROLLED
        for (int r = 0; r < SPARSE_ROWS; r++)
            any |= (ivec)load(in[r] + i);
        used |= (uint64_t)sign_bits(any != 0) << (i - first);
    }
    for (; i < end; i++)
        for (int r = 0; r < SPARSE_ROWS; r++)
            used |= (uint64_t)(in[r][i] != 0) << (i - first);
    return used;
}

/* Mark the inputs that the sparse kernel has to visit, and count them. */
INLINE size_t mark_used(uint64_t used[BLOCK_WORDS], const float *const *in, size_t n_inputs) {
    size_t count = 0;
    for (size_t word = 0, first = 0; word < BLOCK_WORDS; word++, first += WORD_BITS) {
        used[word] = nonzero_anywhere(in, first, smaller(first + WORD_BITS, n_inputs));
        count += __builtin_popcountll(used[word]);
    }
    return count;
}

/* `block` has the weights of the inputs from `first` on, and `upcoming` those of the next block. */
static void add_block(matrix sums, matrix values, size_t first, matrix block, matrix upcoming) {
    vec scratch[BLOCK_INPUTS * PANEL_VECTORS];
    float *packed = NULL;
    size_t fetched = 0, per_group = ceil_div(upcoming.n_rows, ceil_div(sums.n_rows, DENSE_ROWS));
    for (size_t row = 0; row < sums.n_rows; row += DENSE_ROWS) {
        for (size_t end = smaller(fetched + per_group, upcoming.n_rows); fetched < end; fetched++)
            prefetch_floats(row_of(upcoming, fetched), (int)(block.n_cols / LANES));
        row_group group = group_at(sums, values, row, first);
        bool has_second_half = row + SPARSE_ROWS < sums.n_rows;
        uint64_t used[BLOCK_WORDS];
        size_t n_used = mark_used(used, group.in, block.n_rows);
        if (has_second_half && 100 * n_used >= DENSE_PERCENT * block.n_rows) {
            if (!packed && sums.n_rows - row >= MIN_PACKED_ROWS)
                pack_strips(packed = (float *)scratch, block);
            row_group next = group_at(sums, values, row + DENSE_ROWS, first);
            add_dense_rows(&group, &next, block, packed);
            continue;
        }
        if (n_used)
            add_sparse_rows(group.out, group.in, used, block);
        if (has_second_half && mark_used(used, group.in + SPARSE_ROWS, block.n_rows))
            add_sparse_rows(group.out + SPARSE_ROWS, group.in + SPARSE_ROWS, used, block);
    }
}

/* Up to BLOCK_INPUTS rows of weights, with as much of their padding as the sums have. */
INLINE matrix block_at(matrix weights, size_t first, size_t n_cols) {
    if (first >= weights.n_rows)
        return (matrix){0};
    return (matrix){row_of(weights, first), smaller(BLOCK_INPUTS, weights.n_rows - first), n_cols,
                    weights.stride};
}

static void add_real_product(matrix sums, matrix values, matrix weights) {
    for (size_t first = 0; first < weights.n_rows; first += BLOCK_INPUTS)
        add_block(sums, values, first, block_at(weights, first, sums.n_cols),
                  block_at(weights, first + BLOCK_INPUTS, sums.n_cols));
}
