/* Bernoulli units. The kernels draw them a panel at a time, as soon as their fields are summed. */
#pragma once
#include "vectors/logistic.h"
#include "vectors/random.h"

/* Draw LANES units with probability σ(x). Drawing the less likely state keeps both tails accurate,
 * as floats are dense near 0 and sparse near 1. */
INLINE unsigned draw_units(stream *numbers, vec x, vec odds) {
    vec u = next_uniform(numbers);
    return sign_bits(~((ivec)x ^ (ivec)(u * odds + u - odds)));
}

static double bernoulli_cumulant(column_set own, matrix shapes, const float *fields) {
    double sum = 0;
    for (size_t k = 0; k < own.n_columns; k++)
        sum += softplus(splat(fields[own.columns[k].first_unit]))[0];
    return sum;
}
