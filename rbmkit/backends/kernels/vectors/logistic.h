/* exp, log, and the logistic functions built on them, to about one part in ten million. */
#pragma once
#include "vectors/vector.h"

#define LN_2 0.69314718056f
#define LOG2_E 1.44269504089f
#define MANTISSA_BITS 23
#define SQRT_HALF_BITS 0x3f3504f3
/* Below this, exp would be subnormal. */
#define LOWEST_EXPONENT (-87.0f)
/* Adding 1.5 · 2^23 rounds to an integer and leaves it in the low bits. */
#define ROUNDER 12582912.0f

/* exp(x) for x ≤ 87, as 2^n times a minimax polynomial in x − n ln 2. */
INLINE vec exponential(vec x) {
    x = maximum(splat(LOWEST_EXPONENT), x); /* In this order, NaN stays NaN. */
    vec shifted = x * LOG2_E + ROUNDER;
    vec r = x - (shifted - ROUNDER) * LN_2;
    vec p = r * 0.0082903147f + 0.0418979296f;
    p = ((p * r + 0.1666763620f) * r + 0.4999914953f) * r + 0.9999997072f;
    return (vec)((uvec)(p * r + 1.0f) + ((uvec)shifted << MANTISSA_BITS));
}

/* log(x) for normal x > 0, as n ln 2 + 2 atanh((m − 1) / (m + 1)) with m near 1. */
INLINE vec logarithm(vec x) {
    ivec n = ((ivec)x - SQRT_HALF_BITS) >> MANTISSA_BITS;
    vec m = (vec)((uvec)x - ((uvec)n << MANTISSA_BITS));
    vec s = (m - 1.0f) / (m + 1.0f), t = s * s;
    vec series = (((t * (2.0f / 9) + 2.0f / 7) * t + 2.0f / 5) * t + 2.0f / 3) * t + 2.0f;
    return s * series + __builtin_convertvector(n, vec) * LN_2;
}

/* exp(−|x|): the odds of a unit's less likely state. It cannot overflow. */
INLINE vec minority_odds(vec x) { return exponential(minus_absolute(x)); }

INLINE vec sigmoid_given(vec x, vec odds) {
    return choose((ivec)x >> 31, odds, splat(1.0f)) / (1.0f + odds);
}

INLINE vec sigmoid(vec x) { return sigmoid_given(x, minority_odds(x)); }

/* A running Σ softplus(x) = Σ max(x, 0) + log Π (1 + exp(−|x|)), which needs only one log. */
typedef struct {
    vec linear, product;
} softplus_sum;

/* The product grows by at most 2 a term. */
enum { MAX_SOFTPLUS_TERMS = 64 };

INLINE softplus_sum no_softplus(void) { return (softplus_sum){splat(0.0f), splat(1.0f)}; }

INLINE softplus_sum add_softplus(softplus_sum sum, vec x, vec odds) {
    return (softplus_sum){sum.linear + maximum(x, splat(0.0f)), sum.product * odds + sum.product};
}

INLINE vec softplus_lanes(softplus_sum sum) { return sum.linear + logarithm(sum.product); }

INLINE vec softplus(vec x) {
    return softplus_lanes(add_softplus(no_softplus(), x, minority_odds(x)));
}
