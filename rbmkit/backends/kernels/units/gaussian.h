/* Gaussian units, whose variance given the other layer is 1. */
#pragma once
#include "vectors/random.h"

#define PI 3.14159265359f

/* sin(x) for |x| ≤ π / 2, by its Taylor series. */
INLINE vec sine(vec x) {
    vec t = x * x, sum = splat(1.0f);
    UNROLLED
    for (int n = 10; n > 0; n -= 2)
        sum = 1.0f - sum * t * (1.0f / (float)(n * (n + 1)));
    return x * sum;
}

/* The Box-Muller transform. */
static void draw_gaussian(column_set own, matrix shapes, float *fields, uint64_t key,
                          uint64_t *states, float *values) {
    stream radii = open_stream(fold(key, 0), 0), angles = open_stream(fold(key, 1), 0);
    for (size_t first = 0; first < own.n_columns; first += LANES) {
        vec squares = 2.0f * next_exponential(&radii);
        vec sines = sine(PI * (next_uniform(&angles) - 0.5f));
        for (size_t k = 0; k < smaller(LANES, own.n_columns - first); k++) {
            size_t unit = own.columns[first + k].first_unit;
            values[unit] = fields[unit] + sqrtf(squares[k]) * sines[k];
        }
    }
}

static double gaussian_cumulant(column_set own, matrix shapes, const float *fields) {
    double sum = 0;
    for (size_t k = 0; k < own.n_columns; k++)
        sum += pow(fields[own.columns[k].first_unit], 2) / 2;
    return sum;
}

static float gaussian_energy(float value) { return value * value / 2; }
