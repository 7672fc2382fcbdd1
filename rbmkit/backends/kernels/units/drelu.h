/* Double rectified linear units (Tubiana, Cocco & Monasson, 2019). `units/drelu.py` derives them.
 *
 * On each side of zero, a unit is a scale times the excess of a standard normal variable over a
 * threshold z. All that is needed is Mills's ratio M(z) = P(t > z) / φ(z). A layer with such units
 * has no others.
 */
#pragma once
#include "vectors/bits.h"
#include "vectors/random.h"

#define ROOT_TWO_PI 2.50662827463f
/* 1 / M(0), which is the slope of −log P(t > z) at 0. */
#define HAZARD_AT_ZERO 0.79788456080f
/* The smallest probability that is not lost beside 1. */
#define MIN_LOWER_TAIL 3e-8f

enum { NEWTON_STEPS = 3 };

/* M(z) for z ≥ 0, to about one part in ten million: t = 4 / (4 + z) times a polynomial in 2t − 1,
 * fitted by least squares at Chebyshev points. */
INLINE vec mills_ratio(vec z) {
    static const float COEFFICIENTS[] = {
        9.82210553e-05f, 8.08633018e-05f, -0.0009791818f, -0.00217801393f, 0.00470705448f,
        0.0378469263f,   0.116888415f,    0.242602531f,   0.38094257f,     0.473304763f};
    vec t = 4.0f / (4.0f + z), sum = {0};
    UNROLLED
    for (size_t k = 0; k < sizeof COEFFICIENTS / sizeof *COEFFICIENTS; k++)
        sum = sum * (2.0f * t - 1.0f) + COEFFICIENTS[k];
    return t * sum;
}

/* One side of a unit. M(z) = mantissa · exp(exponent), which cannot overflow. */
typedef struct {
    vec z, scale, mantissa, exponent, mean_excess;
} drelu_side;

INLINE drelu_side side_at(vec z, vec scale) {
    ivec is_negative = z < 0.0f;
    vec tail = mills_ratio(absolute(z)), exponent = choose(is_negative, 0.5f * z * z, splat(0.0f));
    vec decay = exponential(-exponent);
    vec mantissa = choose(is_negative, ROOT_TWO_PI - decay * tail, tail);
    return (drelu_side){z, scale, mantissa, exponent, decay / mantissa - z};
}

/* LANES units in their fields. The sides' masses are their `odds` times exp(exponent). */
typedef struct {
    drelu_side plus, minus;
    vec plus_odds, minus_odds, exponent;
} drelu_units;

INLINE drelu_units drelu_at(matrix shapes, const float *fields, size_t col) {
    vec x = load_within(fields, col, shapes.n_cols);
    vec up = load(row_of(shapes, SCALE_PLUS) + col), down = load(row_of(shapes, SCALE_MINUS) + col);
    drelu_side plus = side_at((load(row_of(shapes, THETA_PLUS) + col) - x) * up, up);
    drelu_side minus = side_at((x - load(row_of(shapes, THETA_MINUS) + col)) * down, down);
    vec exponent = maximum(plus.exponent, minus.exponent);
    return (drelu_units){plus, minus, up * plus.mantissa * exponential(plus.exponent - exponent),
                         down * minus.mantissa * exponential(minus.exponent - exponent), exponent};
}

INLINE vec drelu_cumulants(drelu_units units) {
    return units.exponent + logarithm(units.plus_odds + units.minus_odds);
}

INLINE vec square_root(vec x) { return exponential(0.5f * logarithm(x)); }

/* The t ≥ 0 at which −log P(normal > t) is `surprise`, which is at least log 2. */
INLINE vec upper_quantile(vec surprise) {
    vec t =
        square_root(HAZARD_AT_ZERO * HAZARD_AT_ZERO + 2.0f * (surprise - LN_2)) - HAZARD_AT_ZERO;
    UNROLLED
    for (int step = 0; step < NEWTON_STEPS; step++) {
        vec ratio = mills_ratio(t);
        t -= ratio * (0.5f * t * t - logarithm(ratio * (1 / ROOT_TWO_PI)) - surprise);
    }
    return t;
}

/* Choose a side, and invert the distribution function of its truncated normal. */
INLINE vec drelu_draws(drelu_units units, stream *sides, stream *sizes) {
    ivec is_plus = next_uniform(sides) * (units.plus_odds + units.minus_odds) <= units.plus_odds;
    vec z = choose(is_plus, units.plus.z, units.minus.z), above = maximum(z, splat(0.0f));
    vec mantissa = choose(is_plus, units.plus.mantissa, units.minus.mantissa);
    vec surprise = 0.5f * above * above - logarithm(mantissa * (1 / ROOT_TWO_PI));
    surprise += next_exponential(sizes);
    ivec is_low = surprise < LN_2;
    vec lower_tail = maximum(1.0f - exponential(-surprise), splat(MIN_LOWER_TAIL));
    vec t = upper_quantile(choose(is_low, -logarithm(lower_tail), surprise));
    vec size = maximum(choose(is_low, -t, t) - z, splat(0.0f));
    return size * choose(is_plus, units.plus.scale, -units.minus.scale);
}

static void draw_drelu(column_set own, matrix shapes, float *fields, uint64_t key, uint64_t *states,
                       float *values) {
    stream sides = open_stream(fold(key, 0), 0), sizes = open_stream(fold(key, 1), 0);
    for (size_t col = 0; col < own.n_columns; col += LANES)
        store_within(values, col, own.n_columns,
                     drelu_draws(drelu_at(shapes, fields, col), &sides, &sizes));
}

static double drelu_cumulant(column_set own, matrix shapes, const float *fields) {
    double sum = 0;
    for (size_t col = 0; col < own.n_columns; col += LANES) {
        ivec is_used = lanes_of(low_bits(own.n_columns - col));
        sum += sum_lanes(choose(is_used, drelu_cumulants(drelu_at(shapes, fields, col)), (vec){0}));
    }
    return sum;
}
