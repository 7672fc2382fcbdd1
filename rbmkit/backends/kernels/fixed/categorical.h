/* Draws of softmax groups, a block at a time and with one uniform number for each group.
 *
 * A group takes the first level at which its cumulative probability exceeds the number. Its state
 * is a code: the number of the unit that is on.
 */
#pragma once
#include "fixed/fields.h"
#include "vectors/logistic.h"

/* Separates the groups' stream from that of the Bernoulli units. */
#define GROUP_STREAM UINT32_MAX
/* A cumulative probability in float32 is within this much of the truth, plus so much a level. */
#define CUMULATIVE_MARGIN 0x1p-14f
#define MARGIN_PER_LEVEL 0x1p-23f

INLINE ivec load_integers(const uint32_t *from) {
    ivec x;
    memcpy(&x, from, sizeof x);
    return x;
}

/* Draw the group whose first level is at `slot`, from its float64 fields. */
static int32_t draw_group_exactly(const chain_fields *fields, size_t slot, size_t n_levels,
                                  double u) {
    double largest = -INFINITY, total = 0, sum = 0;
    for (size_t level = 0; level < n_levels; level++) {
        /* GCC 12 for Arm crashes when it vectorises this with fmax. */
        double x = exact_field(fields, slot + level * LANES);
        largest = x > largest ? x : largest;
    }
    for (size_t level = 0; level < n_levels; level++)
        total += exp(exact_field(fields, slot + level * LANES) - largest);
    size_t level = 0;
    for (; level + 1 < n_levels; level++) {
        sum += exp(exact_field(fields, slot + level * LANES) - largest);
        if (sum > u * total)
            break;
    }
    return (int32_t)level;
}

/* Fill `sums` with the running sums of a block's odds against the likeliest level. */
INLINE void accumulate_odds(vec *sums, const chain_fields *fields, size_t slot, size_t n_levels,
                            bool is_tempered) {
    vec largest = splat(-INFINITY), total = {0};
    for (size_t level = 0; level < n_levels; level++) {
        sums[level] = float_fields(fields, slot + level * LANES, is_tempered);
        largest = maximum(largest, sums[level]);
    }
    for (size_t level = 0; level < n_levels; level++)
        sums[level] = total += exponential(sums[level] - largest);
}

/* The lowest level that each lane's number can choose. It is undecided if a higher one can be. */
INLINE ivec choose_levels(const vec *sums, size_t n_levels, ivec prefixes, unsigned *undecided) {
    float step = 1.0f / (1 << PREFIX_BITS),
          margin = CUMULATIVE_MARGIN + MARGIN_PER_LEVEL * (float)n_levels;
    vec u = __builtin_convertvector(prefixes, vec) * step;
    vec low = (u - margin) * sums[n_levels - 1], high = (u + step + margin) * sums[n_levels - 1];
    ivec min_levels = {0}, max_levels = {0};
    for (size_t level = 0; level + 1 < n_levels; level++) {
        min_levels -= sums[level] < low;
        max_levels -= sums[level] < high;
    }
    *undecided = sign_bits(min_levels - max_levels);
    return min_levels;
}

/* `codes` must hold whole blocks, and `scratch` the largest block. */
static void draw_codes(const chain_fields *fields, const slot_layout *layout, uint64_t key,
                       uint32_t *codes, vec *scratch) {
    key = fold(key, GROUP_STREAM);
    stream numbers = open_stream(key, 0);
    size_t slot = layout->first_group_slot;
    for (size_t first = 0; first < layout->n_groups; first += LANES) {
        size_t n_levels = layout->block_sizes[first / LANES];
        if (fields->base)
            accumulate_odds(scratch, fields, slot, n_levels, true);
        else
            accumulate_odds(scratch, fields, slot, n_levels, false);
        unsigned undecided;
        ivec prefixes = (ivec)(next_words(&numbers) >> (32 - PREFIX_BITS));
        ivec levels = choose_levels(scratch, n_levels, prefixes, &undecided);
        /* Fields that are not finite could otherwise choose a level that a short group lacks. */
        undecided |= sign_bits(load_integers(layout->group_sizes + first) - 1 - levels);
        FOR_EACH_BIT (lane, undecided & low_bits(layout->n_groups - first)) {
            double u = whole_uniform(prefixes[lane], key, first + lane);
            levels[lane] =
                draw_group_exactly(fields, slot + lane, layout->group_sizes[first + lane], u);
        }
        ivec units = load_integers(layout->units + slot) + levels;
        memcpy(codes + first, &units, sizeof units);
        slot += n_levels * LANES;
    }
}
