/* Pack numbers that are all 0 or 1 into bits, in one pass that also checks them. */
#pragma once
#include "vectors/bits.h"
#include "vectors/tiling.h"

enum { PACKED_CELLS_PER_TASK = 16384 };

typedef struct {
    const packing *job;
    size_t rows_per_task;
    atomic_bool *found_other;
} packing_plan;

/* Gather the lowest bits of 64 bytes. The product moves byte i's bit to bit 56 + i. */
INLINE uint64_t gather_bits(const uint8_t flags[WORD_BITS]) {
    uint64_t word = 0, eight;
    UNROLLED
    for (int i = 0; i < WORD_BITS; i += 8) {
        memcpy(&eight, flags + i, sizeof eight);
        word |= (eight * UINT64_C(0x0102040810204080)) >> 56 << i;
    }
    return word;
}

/* Cells are compared as bit patterns, so −0 counts as another value. */
#define DEFINE_PACK_ROW(name, type)                                                              \
    static bool name(const type *cells, size_t n_cols, type one, uint64_t *words) {              \
        type others = 0;                                                                         \
        for (size_t first = 0; first < n_cols; first += WORD_BITS) {                             \
            type last[WORD_BITS];                                                                \
            const type *from = cells + first;                                                    \
            if (n_cols - first < WORD_BITS)                                                      \
                from =                                                                           \
                    memcpy(memset(last, 0, sizeof last), from, (n_cols - first) * sizeof(type)); \
            uint8_t flags[WORD_BITS];                                                            \
            for (int i = 0; i < WORD_BITS; i++) {                                                \
                flags[i] = from[i] == one;                                                       \
                others |= from[i] == one ? 0 : from[i];                                          \
            }                                                                                    \
            words[first / WORD_BITS] = gather_bits(flags);                                       \
        }                                                                                        \
        return !others;                                                                          \
    }

DEFINE_PACK_ROW(pack_row_of_1, uint8_t)
DEFINE_PACK_ROW(pack_row_of_4, uint32_t)
DEFINE_PACK_ROW(pack_row_of_8, uint64_t)

/* float32 is the commonest input, and one comparison gives a vector's bits. The last vector of a
 * row overlaps the one before it, so the row must have at least LANES cells. */
INLINE bool pack_long_row_of_4(const float *cells, size_t n_cols, int32_t one, uint64_t *words) {
    ivec others = {0};
    for (size_t first = 0; first < n_cols; first += WORD_BITS) {
        uint64_t word = 0;
        UNROLLED
        for (size_t k = 0; k < WORD_BITS; k += LANES) {
            bool is_last = first + k + LANES >= n_cols;
            size_t col = is_last ? n_cols - LANES : first + k;
            ivec x = (ivec)load(cells + col), is_one = x == one;
            others |= x & ~is_one;
            word |= (uint64_t)(sign_bits(is_one) >> (first + k - col)) << k;
            if (is_last)
                break;
        }
        words[first / WORD_BITS] = word;
    }
    return !sign_bits(others != 0);
}

INLINE bool pack_row(const packing *job, size_t row) {
    const void *cells = (const char *)job->data + row * job->n_cols * job->cell_bytes;
    uint64_t *words = words_of(job->bits, row);
    if (job->cell_bytes == 4 && job->n_cols >= LANES)
        return pack_long_row_of_4(cells, job->n_cols, (int32_t)job->one, words);
    switch (job->cell_bytes) {
    case 1: return pack_row_of_1(cells, job->n_cols, (uint8_t)job->one, words);
    case 4: return pack_row_of_4(cells, job->n_cols, (uint32_t)job->one, words);
    case 8: return pack_row_of_8(cells, job->n_cols, job->one, words);
    default: return false;
    }
}

static void pack_rows(const void *context, size_t task) {
    const packing_plan *plan = context;
    size_t end = smaller((task + 1) * plan->rows_per_task, plan->job->bits.n_rows);
    for (size_t row = task * plan->rows_per_task; row < end && !*plan->found_other; row++)
        if (!pack_row(plan->job, row))
            *plan->found_other = true;
}

static bool pack_bits(const packing *job, int n_threads) {
    atomic_bool found_other = false;
    packing_plan plan = {job, ceil_div(PACKED_CELLS_PER_TASK, job->n_cols), &found_other};
    pool_run(pack_rows, &plan, ceil_div(job->bits.n_rows, plan.rows_per_task),
             threads_for(job->bits.n_rows * job->n_cols / 4, n_threads));
    return !found_other;
}
