/* A chunk of the chains of a Boltzmann machine, and what a sweep keeps for each of them. */
#pragma once
#include "fixed/layout.h"
#include "products/dense.h"
#include "products/product.h"
#include "vectors/random.h"

/* Some consecutive columns. Their units lie within the `n_units` from `first_unit` on, and both of
 * those are whole numbers of vectors. */
typedef struct {
    column_set own;
    size_t first_unit, n_units;
} column_block;

/* A unit's score is β times its field from the couplings, plus its offset, which comes from the
 * base and the hidden units. `offsets` covers all units. `fields`, and the `noise` and `uniforms`
 * of the draws, cover the present block. */
typedef struct {
    const pairwise_run *run;
    size_t first, n_chains;
    matrix offsets, fields, noise, uniforms;
    bit_rows hidden;
} pairwise_chunk;

/* The uses of a chain's key within a sweep, beside the noise of the visible units. */
enum { HIDDEN_DRAWS, EXCLUSIVE_DRAWS };

INLINE uint64_t key_of_chain(const pairwise_run *run, size_t step, size_t chain) {
    uint64_t key = fold(run->key, run->first_step + step);
    return fold(key, run->chain_keys ? run->chain_keys[chain] : chain);
}

INLINE float beta_before(const pairwise_run *run, size_t step) {
    return run->base ? (float)run->betas[step] : 1;
}

INLINE bit_rows states_of(const pairwise_chunk *chunk) {
    return some_rows(chunk->run->states, chunk->first, chunk->n_chains);
}

/* sums += rows · the columns of `weights` from `first_col` on. */
static void add_panels(matrix sums, bit_rows rows, matrix weights, size_t first_col) {
    for (size_t col = 0; col < sums.n_cols; col += PANEL_COLS) {
        tile t = {0, sums.n_rows, col, smaller(PANEL_COLS, sums.n_cols - col)};
        matrix part = part_of(sums, t);
        t.first_col += first_col;
        add_bit_product(part, rows, (bit_rows){0}, panel_of(weights, t));
    }
}

/* Turn a unit on (+1) or off (−1). No unit's field depends on its own state. */
INLINE void flip_unit(const pairwise_chunk *chunk, column_block block, size_t r, size_t unit,
                      float sign) {
    const pairwise_run *run = chunk->run;
    float *fields = row_of(chunk->fields, r);
    words_of(run->states, chunk->first + r)[unit / WORD_BITS] ^= UINT64_C(1) << unit % WORD_BITS;
    if (run->base)
        run->gaps[chunk->first + r] += sign * (fields[unit - block.first_unit] - run->base[unit]);
    add_scaled(fields, sign, row_of(run->units.weights, unit) + block.first_unit, block.n_units);
}

/* The first unit that is on from `unit` on; or one at `end` or past it, if none is before. */
INLINE size_t next_on(const uint64_t *state, size_t unit, size_t end) {
    for (uint64_t word; unit < end; unit = (unit / WORD_BITS + 1) * WORD_BITS)
        if ((word = state[unit / WORD_BITS] >> unit % WORD_BITS))
            return unit + __builtin_ctzll(word);
    return unit;
}
