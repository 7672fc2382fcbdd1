/* Draws of Bernoulli units in 16-bit lanes: a unit is on if its uniform number exceeds σ(−field).
 */
#pragma once
#include "fixed/fields.h"

enum {
    /* With t = max(1 − |x| / SATURATED_FIELD, 0), σ(−|x|) ≈ (c₀ + c₁t + c₃t³ − c₄t⁴)⁸.
     * The coefficients are a minimax fit, in units of 2^−16. */
    ROOT_0 = 25144,
    ROOT_1 = 21816,
    ROOT_3 = 43536,
    ROOT_4 = 30373,
    /* In units of 2^−15, that estimate p is within p / 2^MARGIN_SHIFT + MARGIN_FLOOR of the
     * truth, even for a field that is off by half of the resolution at FINE_DIVISOR. Beyond that
     * divisor, the first term is doubled. */
    MARGIN_SHIFT = 7,
    FINE_DIVISOR = MAX_DIVISOR / 2,
    MARGIN_FLOOR = 17,
    /* Tempered fields are computed as floats, and then rounded to FINEST_SCALE over this. */
    TEMPERED_DIVISOR = 4,
    /* So many units pass through each stage of a draw before the next stage begins. Short loops
     * keep their constants in registers, and let the processor overlap more of their iterations. */
    SEGMENT_UNITS = 1024,
};

_Static_assert(FINEST_SCALE *SATURATED_FIELD == 1 << SHORT_BITS, "t must fill 16 bits.");

/* The probability of the rarer state in units of 2^−15, for |field| = (size + ½) / scale. */
INLINE shorts estimate_rarer(shorts sizes, uint16_t divisor) {
    uint16_t at_zero = UINT16_MAX - divisor / 2, remainder = at_zero % divisor;
    shorts t = excess(splat_short(at_zero / divisor), sizes) * divisor + remainder;
    shorts tail = ROOT_3 - high_product(t, splat_short(ROOT_4));
    shorts p = ROOT_0 + high_product(t, ROOT_1 + high_product(high_product(t, t), tail));
    p = high_product(p, p);
    p = high_product(p, p);
    return high_product(p, p >> 1);
}

/* Intermediate results of a draw, for up to SEGMENT_UNITS slots from `first` on. */
typedef struct {
    size_t first, n_vectors;
    shorts fields[SEGMENT_UNITS / SHORT_LANES], rarer[SEGMENT_UNITS / SHORT_LANES];
    /* Each unit's 16 random bits, of which the upper PREFIX_BITS are used. */
    shorts random_bits[SEGMENT_UNITS / SHORT_LANES];
    uint64_t undecided[SEGMENT_UNITS / WORD_BITS];
} segment;

INLINE void find_model_fields(segment *units, const chain_fields *fields) {
    const int16_t *sums = fields->sums + units->first,
                  *offsets = fields->slots->offsets + units->first;
    for (size_t k = 0, n = units->n_vectors; k < n; k++)
        units->fields[k] = saturated_sum(load_shorts(sums + k * SHORT_LANES),
                                         load_shorts(offsets + k * SHORT_LANES));
}

INLINE void find_tempered_fields(segment *units, chain_fields fields) {
    float scale = FINEST_SCALE / TEMPERED_DIVISOR;
    float of_base = scale * (1 - fields.beta), of_centre = scale * fields.beta;
    float of_sum = of_centre * fields.resolution;
    const float *centres = fields.slots->centres;
    for (size_t k = 0, n = units->n_vectors, slot = units->first; k < n; k++) {
        vec x[2];
        for (int half = 0; half < 2; half++, slot += LANES)
            x[half] = of_base * load(fields.base + slot) + of_centre * load(centres + slot) +
                      of_sum * load_as_floats(fields.sums + slot);
        units->fields[k] = saturated_shorts(x[0], x[1]);
    }
}

INLINE void estimate_segment(segment *units, uint16_t divisor) {
    for (size_t k = 0, n = units->n_vectors; k < n; k++)
        units->rarer[k] = estimate_rarer(units->fields[k] ^ sign_mask(units->fields[k]), divisor);
}

INLINE void put_short_lanes(uint64_t *bits, size_t vector, uint64_t lanes) {
    memcpy((uint8_t *)bits + vector * SHORT_LANES / 8, &lanes, SHORT_LANES / 8);
}

/* Write the states that the estimates decide, and mark the others as undecided. */
INLINE void compare_segment(segment *units, uint16_t divisor, uint64_t *states) {
    int margin_shift = MARGIN_SHIFT - (divisor > FINE_DIVISOR);
    units->undecided[(units->n_vectors - 1) * SHORT_LANES / WORD_BITS] = 0;
    for (size_t k = 0, n = units->n_vectors; k < n; k++) {
        shorts signs = sign_mask(units->fields[k]), rarer = units->rarer[k];
        shorts margins = (rarer >> margin_shift) + MARGIN_FLOOR;
        /* The rarer state is off and takes the small numbers, or is on and takes the large. */
        shorts gaps = ((units->random_bits[k] ^ signs) >> 1) - rarer;
        /* Whether each unit is off, at either end of the estimate's margin of error. */
        uint64_t off = sign_pairs(saturated_sum(gaps, margins) ^ signs, (gaps - margins) ^ signs);
        put_short_lanes(states, k, ~(off | off >> SHORT_LANES));
        put_short_lanes(units->undecided, k, off ^ off >> SHORT_LANES);
    }
}

/* Draw the undecided units from their whole uniform numbers and their float64 fields. */
INLINE void draw_undecided_units(const segment *units, const chain_fields *fields, uint64_t key,
                                 size_t n_before, uint64_t *states) {
    uint64_t words = 0;
    for (size_t w = 0; w * WORD_BITS < units->n_vectors * SHORT_LANES; w++)
        words |= (uint64_t)(units->undecided[w] != 0) << w;
    FOR_EACH_BIT (w, words)
        FOR_EACH_BIT (bit, units->undecided[w]) {
            size_t index = w * WORD_BITS + bit, slot = units->first + index;
            unsigned prefix = units->random_bits[index / SHORT_LANES][index % SHORT_LANES] >> 1;
            double u = whole_uniform(prefix, key, n_before + slot);
            states[w] |= (uint64_t)(u * (1 + exp(exact_field(fields, slot))) > 1) << bit;
        }
}

/* The key's first `n_before` numbers are left to other units. Two share a word, so it is even. */
static void draw_bernoulli(const chain_fields *fields, size_t n_units, unsigned divisor,
                           uint64_t key, size_t n_before, uint64_t *states) {
    stream numbers = open_stream(key, n_before / 2);
    segment units;
    for (units.first = 0; units.first < n_units; units.first += SEGMENT_UNITS) {
        units.n_vectors = ceil_div(smaller(SEGMENT_UNITS, n_units - units.first), SHORT_LANES);
        if (fields->base) {
            find_tempered_fields(&units, *fields);
            estimate_segment(&units, TEMPERED_DIVISOR);
        } else {
            find_model_fields(&units, fields);
            estimate_segment(&units, (uint16_t)divisor);
        }
        for (size_t k = 0, n = units.n_vectors; k < n; k++)
            units.random_bits[k] = (shorts)next_words(&numbers);
        compare_segment(&units, divisor, states + units.first / WORD_BITS);
        draw_undecided_units(&units, fields, key, n_before, states + units.first / WORD_BITS);
    }
}
