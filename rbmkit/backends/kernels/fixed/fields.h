/* One chain's fields in one layer, and the random numbers that are compared with them.
 *
 * A draw is defined by a uniform number of 52 bits and by the rounded model's fields in float64.
 * Vector code decides nearly all draws from the number's first 15 bits and an estimate of the
 * probability whose error is bounded. The few that fall within that error are undecided, and are
 * made one by one in float64. So an estimate's error never reaches a result: given the rounded
 * weights, each probability is right to within 2^−50, in the tails as well. Only estimates made in
 * float32, for groups and for tempered fields, need the biases to be within a few hundred for that;
 * larger ones cost them the digits that they cost the float32 chains.
 */
#pragma once
#include "fixed/model.h"
#include "vectors/random.h"

enum { PREFIX_BITS = 15, SUFFIX_BITS = 37 };

/* With a `base`, the fields are (1 − β) · base + β · (the model's). */
typedef struct {
    const fixed_layer *slots;
    const int16_t *sums;
    const float *base;
    float beta, resolution;
} chain_fields;

INLINE vec model_fields(const chain_fields *fields, size_t slot) {
    return load(fields->slots->centres + slot) +
           load_as_floats(fields->sums + slot) * fields->resolution;
}

INLINE vec temper(vec base, vec x, float beta) { return (1 - beta) * base + beta * x; }

INLINE vec float_fields(const chain_fields *fields, size_t slot, bool is_tempered) {
    vec x = model_fields(fields, slot);
    return is_tempered ? temper(load(fields->base + slot), x, fields->beta) : x;
}

static double exact_field(const chain_fields *fields, size_t slot) {
    double sum = fields->slots->middles[slot] + fields->sums[slot], beta = fields->beta;
    double x = fields->slots->biases[slot] + sum * fields->resolution;
    return fields->base ? (1 - beta) * fields->base[slot] + beta * x : x;
}

/* The whole uniform number of a stream's draw, which is neither 0 nor 1. */
static double whole_uniform(unsigned prefix, uint64_t key, size_t draw) {
    uint64_t bits = (uint64_t)prefix << SUFFIX_BITS | fold(key, draw) >> (WORD_BITS - SUFFIX_BITS);
    return ((double)(int64_t)bits + 0.5) / (double)(UINT64_C(1) << (PREFIX_BITS + SUFFIX_BITS));
}
