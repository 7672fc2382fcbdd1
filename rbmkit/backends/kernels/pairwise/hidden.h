/* The first half of a sweep of a Boltzmann machine: its hidden units, given the visible ones. */
#pragma once
#include "pairwise/chunk.h"
#include "units/bernoulli.h"

/* Draw one chain's units in a panel, whose `sums` are v · W. Returns the change in Σ softplus of
 * their fields, from the last β to this one. */
INLINE float draw_hidden_panel(const pairwise_chunk *chunk, size_t step, size_t r, tile t,
                               const float *sums) {
    const pairwise_run *run = chunk->run;
    uint64_t key = fold(key_of_chain(run, step, chunk->first + r), HIDDEN_DRAWS);
    stream numbers = open_stream(key, t.first_col);
    softplus_sum now = no_softplus(), before = no_softplus();
    for (size_t col = 0, unit = t.first_col; col < t.n_cols; col += LANES, unit += LANES) {
        vec x = load(run->up.bias + unit) + load(sums + col);
        if (run->base) {
            vec start = load(run->hidden_base + unit), slope = x - start;
            vec previous = start + beta_before(run, step) * slope;
            before = add_softplus(before, previous, minority_odds(previous));
            x = start + beta_before(run, step + 1) * slope;
        }
        vec odds = minority_odds(x);
        now = add_softplus(now, x, odds);
        put_bits(words_of(chunk->hidden, r), unit, draw_units(&numbers, x, odds));
    }
    return run->base ? sum_lanes(softplus_lanes(now) - softplus_lanes(before)) : 0;
}

/* The chunk's `fields` serve as scratch. */
static void draw_hidden_units(const pairwise_chunk *chunk, size_t step) {
    const pairwise_run *run = chunk->run;
    size_t n_units = round_up(run->up.weights.n_cols, LANES);
    memset(chunk->hidden.data, 0, chunk->n_chains * chunk->hidden.n_words * sizeof(uint64_t));
    for (size_t col = 0; col < n_units; col += PANEL_COLS) {
        tile t = {0, chunk->n_chains, col, smaller(PANEL_COLS, n_units - col)};
        matrix sums = cols_of(chunk->fields, 0, t.n_cols);
        clear(sums);
        add_panels(sums, states_of(chunk), run->up.weights, col);
        for (size_t r = 0; r < chunk->n_chains; r++) {
            float gain = draw_hidden_panel(chunk, step, r, t, row_of(sums, r));
            if (run->base)
                run->log_weights[chunk->first + r] += gain;
        }
    }
}

/* offsets = β W h + (1 − β) base, with a new draw of h. */
static void set_offsets(const pairwise_chunk *chunk, size_t step) {
    const pairwise_run *run = chunk->run;
    float beta = beta_before(run, step + 1);
    clear(chunk->offsets);
    if (run->up.weights.data) {
        draw_hidden_units(chunk, step);
        add_panels(chunk->offsets, chunk->hidden, run->down.weights, 0);
    }
    for (size_t r = 0; r < chunk->n_chains && run->base; r++) {
        float *offsets = row_of(chunk->offsets, r);
        set_scaled(offsets, beta, offsets, chunk->offsets.n_cols);
        add_scaled(offsets, 1 - beta, run->base, chunk->offsets.n_cols);
    }
}
