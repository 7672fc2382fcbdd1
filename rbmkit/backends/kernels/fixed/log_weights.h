/* Annealing's log weights, for the float32 model.
 *
 * Let f(v; β) be the unnormalised probability of the visible units, and g(v; β) the same with
 * rounded weights. The sweeps leave g invariant, so the steps are weighed by g. One importance step
 * from f to g comes before them, and one from g to f after them, which keeps the weights unbiased.
 */
#pragma once
#include "fixed/chunk.h"
#include "fixed/fields.h"
#include "products/fields.h"
#include "vectors/logistic.h"

/* A running Σ softplus(x) − softplus(y), of at most MAX_SOFTPLUS_TERMS vectors. */
typedef struct {
    softplus_sum x, y;
} softplus_gap;

INLINE softplus_gap no_gap(void) { return (softplus_gap){no_softplus(), no_softplus()}; }

INLINE softplus_gap add_gap(softplus_gap gap, vec x, vec y) {
    return (softplus_gap){add_softplus(gap.x, x, minority_odds(x)),
                          add_softplus(gap.y, y, minority_odds(y))};
}

INLINE double total_gap(softplus_gap gap) {
    return sum_lanes(gap.x.linear - gap.y.linear + logarithm(gap.x.product / gap.y.product));
}

/* The hidden units' term of log g(v; β) − log g(v; previous β). */
static double hidden_gain(const chain_fields *fields, float previous_beta) {
    size_t n_slots = fields->slots->weights.n_cols, run = MAX_SOFTPLUS_TERMS / 2 * LANES;
    double gain = 0;
    for (size_t first = 0; first < n_slots; first += run) {
        softplus_gap gap = no_gap();
        for (size_t slot = first; slot < smaller(first + run, n_slots); slot += LANES) {
            vec base = load(fields->base + slot), x = model_fields(fields, slot);
            gap = add_gap(gap, temper(base, x, fields->beta), temper(base, x, previous_beta));
        }
        gain += total_gap(gap);
    }
    return gain;
}

static double sum_bias_gaps(const chain_chunk *chains, size_t chain, const uint32_t *units,
                            size_t n_units) {
    const chain_run *run = chains->run;
    const float *base = row_of(run->visible.base, chains->first + chain);
    double sum = 0;
    for (size_t i = 0; i < n_units; i++)
        if (units[i] < run->hidden.units.weights.n_rows)
            sum += (double)run->visible.units.bias[units[i]] - base[units[i]];
    return sum;
}

/* Keep (bias − base) · v up to date, from the changes that `sum_upward` has just listed. */
static double follow_bias_gap(chain_chunk *chains, size_t chain) {
    const row_changes *changes = &chains->changes[chain];
    double *gap = &chains->bias_gaps[chain];
    if (changes->start != short_row(chains->hidden.sums, chain))
        *gap = chains->clamped_bias_gaps[chain];
    *gap += sum_bias_gaps(chains, chain, changes->added, changes->n_added) -
            sum_bias_gaps(chains, chain, changes->removed, changes->n_removed);
    return *gap;
}

/* Start from the clamped units, which `load_chain_chunk` has just listed. */
static void start_bias_gaps(chain_chunk *chains) {
    for (size_t chain = 0; chain < chains->n_chains; chain++) {
        const row_changes *clamped = &chains->changes[chain];
        chains->clamped_bias_gaps[chain] =
            sum_bias_gaps(chains, chain, clamped->added, clamped->n_added);
    }
}

INLINE chain_fields fields_of(const chain_chunk *chains, const chunk_layer *drawn, size_t chain,
                              float beta) {
    const float *base = drawn->bases.data ? row_of(drawn->bases, chain) : NULL;
    return (chain_fields){drawn->slots, short_row(drawn->sums, chain), base, beta,
                          resolution_of(chains->model)};
}

/* Add log g(v; β) − log g(v; previous β), straight after `sum_upward`. */
static void weigh_step(chain_chunk *chains, float previous_beta, float beta) {
    for (size_t chain = 0; chain < chains->n_chains; chain++) {
        chain_fields fields = fields_of(chains, &chains->hidden, chain, beta);
        double visible_gain = ((double)beta - previous_beta) * follow_bias_gap(chains, chain);
        if (beta != previous_beta)
            chains->run->log_weights[chains->first + chain] +=
                visible_gain + hidden_gain(&fields, previous_beta);
    }
}

/* One panel's term of log f(v; β) − log g(v; β), given the float32 model's fields. */
static double rounding_loss(const chain_fields *fields, const float *unrounded, tile panel) {
    softplus_gap gap = no_gap();
    for (size_t col = 0; col < panel.n_cols; col += LANES) {
        size_t slot = panel.first_col + col;
        vec x = temper(load(fields->base + slot), load(unrounded + col), fields->beta);
        gap = add_gap(gap, x, float_fields(fields, slot, true));
    }
    return total_gap(gap);
}

/* Add sign · (log f(v; β) − log g(v; β)). The run's rows and the hidden sums must both be v's. */
static void weigh_rounding(const chain_chunk *chains, float beta, double sign) {
    const chain_run *run = chains->run;
    bit_rows rows = some_rows(run->visible.states, chains->first, chains->n_chains);
    tiling panels =
        make_tiling(chains->n_chains, run->hidden.units.weights.n_cols, chains->n_chains, 1);
    for (size_t index = 0; index < count_tiles(panels) && beta != 0; index++) {
        tile panel = tile_at(panels, index);
        matrix unrounded = chains->panel_scratch;
        unrounded.n_cols = panel.n_cols;
        compute_fields(unrounded, run->hidden.units, rows, (matrix){0}, panel);
        for (size_t chain = 0; chain < chains->n_chains; chain++) {
            chain_fields fields = fields_of(chains, &chains->hidden, chain, beta);
            run->log_weights[chains->first + chain] +=
                sign * rounding_loss(&fields, row_of(unrounded, chain), panel);
        }
    }
}
