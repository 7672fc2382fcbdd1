/* Draws of softmax groups, by the Gumbel-max trick: the largest field − log(−log u) wins. */
#pragma once
#include "vectors/bits.h"
#include "vectors/logistic.h"
#include "vectors/random.h"

/* Uniform numbers near 1 are twice this far apart, and may be 1 itself. */
#define LEAST_EXPONENTIAL 3e-8f

INLINE vec next_exponential(stream *numbers) {
    return LEAST_EXPONENTIAL - logarithm(next_uniform(numbers));
}

/* Turn on one unit of each group, whose bits are clear. `fields` is used up. */
static void draw_groups(const unit_types *types, float *fields, uint64_t key, uint64_t *states) {
    size_t first = types->groups[0] / LANES * LANES, end = types->groups[2 * types->n_groups - 1];
    stream numbers = open_stream(key, first);
    for (size_t col = first; col < end; col += LANES)
        store(fields + col, load(fields + col) - logarithm(next_exponential(&numbers)));
    for (size_t group = 0; group < types->n_groups; group++) {
        size_t best = types->groups[2 * group];
        float most = fields[best];
        for (size_t unit = best + 1; unit < types->groups[2 * group + 1]; unit++) {
            best = fields[unit] > most ? unit : best;
            most = fields[unit] > most ? fields[unit] : most;
        }
        states[best / WORD_BITS] |= UINT64_C(1) << best % WORD_BITS;
    }
}
