/* A Gibbs step within a run of bits that all but exclude each other, as those of a one-hot code do.
 *
 * One bit at a time, a chain could pass from one of them to another only through a rare state. This
 * step draws among the states in which at most one bit of the run is on, and leaves any other
 * alone.
 */
#pragma once
#include "pairwise/chunk.h"

INLINE bool is_free_unit(const pairwise_run *run, size_t chain, size_t unit) {
    return !run->free.data || has_bit(words_of(run->free, chain), unit);
}

static void draw_exclusive(const pairwise_chunk *chunk, column_block block, size_t r, column own,
                           float beta) {
    const pairwise_run *run = chunk->run;
    size_t chain = chunk->first + r, first = own.first_unit, end = first + own.n_units;
    const uint64_t *state = words_of(run->states, chain);
    size_t old = next_on(state, first, end);
    if (old < end && (next_on(state, old + 1, end) < end || !is_free_unit(run, chain, old)))
        return;

    const float *fields = row_of(chunk->fields, r) + first - block.first_unit;
    const float *offsets = row_of(chunk->offsets, r) + first;
    const float *within = row_of(run->units.weights, old < end ? old : first) + first;
    float odds[MAX_EXCLUSIVE_BITS + LANES], is_on = old < end, largest = 0;
    for (size_t k = 0; k < own.n_units; k++) {
        float score = beta * (fields[k] - is_on * within[k]) + offsets[k];
        odds[k] = is_free_unit(run, chain, first + k) ? score : PADDING_BIAS;
        largest = odds[k] > largest ? odds[k] : largest;
    }
    /* After the bits comes the state in which none is on. */
    store(odds + own.n_units, splat(0.0f));
    for (size_t k = 0; k <= own.n_units; k += LANES)
        store(odds + k, exponential(load(odds + k) - largest));
    for (size_t k = 0; k < own.n_units; k++)
        odds[k + 1] += odds[k];

    float point = row_of(chunk->uniforms, r)[first - block.first_unit] * odds[own.n_units];
    size_t new = first;
    for (size_t k = 0; k < own.n_units; k++)
        new += odds[k] < point;
    if (new == old)
        return;
    if (old < end)
        flip_unit(chunk, block, r, old, -1);
    if (new < end)
        flip_unit(chunk, block, r, new, 1);
}
