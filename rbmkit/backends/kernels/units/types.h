/* The list of unit types that the kernels dispatch on. `rbmkit/units` has their Python side. */
#pragma once
#include "units/bernoulli.h"
#include "units/categorical.h"
#include "units/drelu.h"
#include "units/gaussian.h"

/* `own` is all of a layer's columns of the type, and `fields` is one padded row of the layer.
 * Only dReLU units have `shapes`. */
typedef struct {
    /* Σ log Σᵥ exp(field · v − energy(v)) over the columns. */
    double (*cumulant)(column_set own, matrix shapes, const float *fields);
    /* Draw the columns from the stream of `key`: discrete ones into `states`, where their bits are
     * clear, and continuous ones into `values`. It may overwrite `fields`. */
    void (*draw)(column_set own, matrix shapes, float *fields, uint64_t key, uint64_t *states,
                 float *values);
    /* The energy of one unit, up to a constant. Only continuous visible types have it. */
    float (*energy)(float value);
} unit_type;

/* In the order of `rbmkit.units.KINDS`. */
static const unit_type UNIT_TYPES[] = {
    {.cumulant = bernoulli_cumulant},
    {.cumulant = categorical_cumulant, .draw = draw_categorical},
    {.cumulant = gaussian_cumulant, .draw = draw_gaussian, .energy = gaussian_energy},
    {.cumulant = drelu_cumulant, .draw = draw_drelu},
};

enum { BERNOULLI_TYPE = 0, N_UNIT_TYPES = sizeof UNIT_TYPES / sizeof *UNIT_TYPES };
