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

/* Fill a block with its fields less the largest of their group, as logarithms to base 2. */
INLINE void find_log_odds(vec *block, chain_fields fields, size_t slot, size_t n_levels,
                          bool is_tempered) {
    const fixed_layer slots = *fields.slots;
    vec largest = splat(-INFINITY);
    fields.slots = &slots;
    for (size_t level = 0; level < n_levels; level++) {
        block[level] = float_fields(&fields, slot + level * LANES, is_tempered);
        largest = maximum(largest, block[level]);
    }
    for (size_t level = 0; level < n_levels; level++)
        block[level] = maximum(splat(LOWEST_EXPONENT), block[level] - largest) * LOG2_E;
}

/* 2^x for x above −126, to five digits: the fraction goes through a minimax polynomial. */
INLINE vec rough_exp2(vec x) {
    vec shifted = x + ROUNDER, r = x - (shifted - ROUNDER), square = r * r;
    vec p = (r * 0.0559178599f + 0.2402474496f + square * 0.0095700967f) * square +
            (r * 0.6931218148f + 0.9999992614f);
    return (vec)((uvec)p + ((uvec)shifted << MANTISSA_BITS));
}

/* Fill `odds` with running sums of the odds against a group's likeliest level. One stage is made
 * for all blocks before the next, so that the processor can overlap them. */
INLINE void find_odds(vec *odds, const chain_fields *fields, const slot_layout *layout) {
    size_t n_vectors = 0;
    for (size_t block = 0; block * LANES < layout->n_groups; block++) {
        size_t n_levels = layout->block_sizes[block];
        size_t slot = layout->first_group_slot + n_vectors * LANES;
        if (fields->base)
            find_log_odds(odds + n_vectors, *fields, slot, n_levels, true);
        else
            find_log_odds(odds + n_vectors, *fields, slot, n_levels, false);
        n_vectors += n_levels;
    }
    for (size_t k = 0; k < n_vectors; k++)
        odds[k] = rough_exp2(odds[k]);
    for (size_t block = 0; block * LANES < layout->n_groups; block++) {
        vec total = {0};
        for (const vec *end = odds + layout->block_sizes[block]; odds < end; odds++)
            *odds = total += *odds;
    }
}

/* The lowest level that each lane's number can choose. It is undecided if a higher one can be. */
INLINE ivec choose_levels(const vec *sums, size_t n_levels, ivec prefixes, unsigned *undecided) {
    float step = 1.0f / (1 << PREFIX_BITS),
          margin = CUMULATIVE_MARGIN + MARGIN_PER_LEVEL * (float)n_levels;
    vec u = __builtin_convertvector(prefixes, vec) * step;
    vec low = (u - margin) * sums[n_levels - 1], high = (u + step + margin) * sums[n_levels - 1];
    ivec min_levels = {0}, max_levels = {0};
    for (size_t level = 0; level + 1 < n_levels; level++) {
        min_levels -= (ivec)(sums[level] - low) >> 31;
        max_levels -= (ivec)(sums[level] - high) >> 31;
    }
    *undecided = sign_bits(min_levels - max_levels);
    return min_levels;
}

/* `codes` must hold whole blocks, and `scratch` all of their slots. The key's first `n_before`
 * numbers are left to other groups. */
static void draw_codes(const chain_fields *fields, const slot_layout *layout, uint64_t key,
                       size_t n_before, uint32_t *codes, vec *scratch) {
    find_odds(scratch, fields, layout);
    key = fold(key, GROUP_STREAM);
    stream numbers = open_stream(key, n_before);
    size_t slot = layout->first_group_slot;
    for (size_t first = 0; first < layout->n_groups; first += LANES) {
        size_t n_levels = layout->block_sizes[first / LANES];
        unsigned undecided;
        ivec prefixes = (ivec)(next_words(&numbers) >> (32 - PREFIX_BITS));
        ivec levels = choose_levels(scratch, n_levels, prefixes, &undecided);
        /* Fields that are not finite could otherwise choose a level that a short group lacks. */
        uvec sizes = (uvec)load_integers(layout->group_sizes + first);
        undecided |= sign_bits((ivec)(sizes - 1 - (uvec)levels));
        FOR_EACH_BIT (lane, undecided & low_bits(layout->n_groups - first)) {
            double u = whole_uniform(prefixes[lane], key, n_before + first + lane);
            levels[lane] =
                draw_group_exactly(fields, slot + lane, layout->group_sizes[first + lane], u);
        }
        ivec units = load_integers(layout->units + slot) + levels;
        memcpy(codes + first, &units, sizeof units);
        slot += n_levels * LANES;
        scratch += n_levels;
    }
}
