/* Categorical columns: softmax groups of units, of which exactly one is on. */
#pragma once
#include "vectors/bits.h"
#include "vectors/random.h"

/* The Gumbel-max trick: the unit with the largest field − log(−log u) is turned on. */
static void draw_categorical(column_set own, matrix shapes, float *fields, uint64_t key,
                             uint64_t *states, float *values) {
    column last = own.columns[own.n_columns - 1];
    size_t first = own.columns[0].first_unit / LANES * LANES;
    stream numbers = open_stream(key, first);
    for (size_t col = first; col < last.first_unit + last.n_units; col += LANES)
        store(fields + col, load(fields + col) - logarithm(next_exponential(&numbers)));
    for (size_t k = 0; k < own.n_columns; k++) {
        size_t best = own.columns[k].first_unit, end = best + own.columns[k].n_units;
        float largest = fields[best];
        for (size_t unit = best + 1; unit < end; unit++) {
            best = fields[unit] > largest ? unit : best;
            largest = fields[unit] > largest ? fields[unit] : largest;
        }
        states[best / WORD_BITS] |= UINT64_C(1) << best % WORD_BITS;
    }
}

static double categorical_cumulant(column_set own, matrix shapes, const float *fields) {
    double total = 0;
    for (size_t k = 0; k < own.n_columns; k++) {
        const float *x = fields + own.columns[k].first_unit;
        double largest = x[0], sum = 0;
        /* GCC 12 for Arm crashes when it vectorises this with fmax. */
        for (size_t unit = 1; unit < own.columns[k].n_units; unit++)
            largest = x[unit] > largest ? x[unit] : largest;
        for (size_t unit = 0; unit < own.columns[k].n_units; unit++)
            sum += exp(x[unit] - largest);
        total += largest + log(sum);
    }
    return total;
}
