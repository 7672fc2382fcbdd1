/* Arrays that are allocated one by one, checked once, and released together. */
#pragma once
#include "fixed/shorts.h"

/* Small arrays share blocks of this size, as a clamped chain needs dozens of its own. */
enum { SHARED_BLOCK_BYTES = 1 << 15 };

typedef struct {
    /* Each block's first line points to the block before. */
    void **last_block;
    /* What is left of the last block. */
    char *spare;
    size_t n_spare_bytes;
    bool has_failed;
} arena;

static void add_block_of(arena *memory, size_t n_bytes) {
    void **block = allocate(LINE_BYTES + n_bytes);
    if (!block) {
        memory->has_failed = true;
        return;
    }
    *block = memory->last_block;
    memory->last_block = block;
    memory->spare = (char *)block + LINE_BYTES;
    memory->n_spare_bytes = n_bytes;
}

/* Uninitialised memory on a cache line's boundary. Look at `has_failed` before using it. */
static void *reserve(arena *memory, size_t n_items, size_t item_bytes) {
    size_t n_bytes = round_up(larger(n_items * item_bytes, 1), LINE_BYTES);
    if (n_bytes > memory->n_spare_bytes)
        add_block_of(memory, larger(n_bytes, SHARED_BLOCK_BYTES));
    if (memory->has_failed)
        return NULL;
    memory->spare += n_bytes;
    memory->n_spare_bytes -= n_bytes;
    return memory->spare - n_bytes;
}

/* An odd count of cache lines a row spreads a column over the cache's sets. */
static short_matrix reserve_shorts(arena *memory, size_t n_rows, size_t n_cols) {
    size_t stride = (ceil_div(n_cols, LINE_SHORTS) | 1) * LINE_SHORTS;
    return (short_matrix){reserve(memory, n_rows * stride, sizeof(int16_t)), n_rows, n_cols,
                          stride};
}

static matrix reserve_floats(arena *memory, size_t n_rows, size_t n_cols) {
    size_t stride = round_up(n_cols, ROW_PADDING);
    return (matrix){reserve(memory, n_rows * stride, sizeof(float)), n_rows, n_cols, stride};
}

static bit_rows reserve_bits(arena *memory, size_t n_rows, size_t n_words) {
    return (bit_rows){reserve(memory, n_rows * n_words, sizeof(uint64_t)), n_rows, n_words};
}

static void release_all(arena *memory) {
    for (void **block; (block = memory->last_block); release(block))
        memory->last_block = *block;
}
