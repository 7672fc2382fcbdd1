/* Draws of Gaussian units of unit variance, by the Box-Muller transform. */
#pragma once
#include "units/categorical.h"

#define PI 3.14159265359f

/* sin(x) for |x| ≤ π / 2, by its Taylor series. */
INLINE vec sine(vec x) {
    vec t = x * x, sum = splat(1.0f);
    UNROLLED
    for (int n = 10; n > 0; n -= 2)
        sum = 1.0f - sum * t * (1.0f / (float)(n * (n + 1)));
    return x * sum;
}

/* Draw the values of the Gaussian units; or, given the `free` ones, of just those. */
static void draw_reals(const unit_types *types, const float *fields, uint64_t key,
                       const uint64_t *free, float *values) {
    stream radii = open_stream(fold(key, 0), 0), angles = open_stream(fold(key, 1), 0);
    for (size_t first = 0; first < types->n_reals; first += LANES) {
        vec squares = 2.0f * next_exponential(&radii);
        vec sines = sine(PI * (next_uniform(&angles) - 0.5f));
        for (size_t k = 0; k < smaller(LANES, types->n_reals - first); k++) {
            size_t unit = types->reals[first + k];
            if (!free || free[unit / WORD_BITS] >> unit % WORD_BITS & 1)
                values[unit] = fields[unit] + sqrtf(squares[k]) * sines[k];
        }
    }
}
