/* A layer of dReLU units given its fields: its cumulants, moments and draws. */
#pragma once
#include "units/drelu.h"
#include "vectors/tiling.h"

/* A vector of units costs about as much as this many plain operations. */
enum { DRELU_WORK = 64 };

/* Write the means of h₊²/2, h₋²/2, h₊ and h₋, which the parameters of the energy multiply. */
static void store_statistics(const drelu_inference *job, size_t row, size_t col,
                             drelu_units units) {
    drelu_side sides[] = {units.plus, units.minus};
    vec odds[] = {units.plus_odds, units.minus_odds};
    size_t n_units = job->shapes.n_cols;
    float *out = row_of(job->statistics, row);
    for (size_t k = 0; k < 2; k++) {
        vec share = odds[k] / (odds[0] + odds[1]) * sides[k].scale;
        vec square = share * sides[k].scale * (1.0f - sides[k].z * sides[k].mean_excess);
        store_within(out + k * n_units, col, n_units, 0.5f * square);
        store_within(out + (2 + k) * n_units, col, n_units,
                     (k ? -share : share) * sides[k].mean_excess);
    }
}

static void infer_drelu_row(const void *context, size_t row) {
    const drelu_inference *job = context;
    column_set all = {NULL, job->shapes.n_cols};
    float *fields = row_of(job->fields, row);
    if (job->cumulants)
        job->cumulants[row] = drelu_cumulant(all, job->shapes, fields);
    if (job->draws.data)
        draw_drelu(all, job->shapes, fields, job->row_keys[row], NULL, row_of(job->draws, row));
    for (size_t col = 0; job->statistics.data && col < all.n_columns; col += LANES)
        store_statistics(job, row, col, drelu_at(job->shapes, fields, col));
}

static void infer_drelu(const drelu_inference *job, int n_threads) {
    size_t work = job->fields.n_rows * ceil_div(job->shapes.n_cols, LANES) * DRELU_WORK;
    pool_run(infer_drelu_row, job, job->fields.n_rows, threads_for(work, n_threads));
}
