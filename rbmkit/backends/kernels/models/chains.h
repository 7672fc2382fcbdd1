/* Gibbs sweeps, with or without annealing.
 *
 * At inverse temperature β a unit's field is (1 − β) · base + β · (bias + inputs · weights).
 * Each chain keeps its fields, and adds only the weights of the inputs that flipped.
 */
#pragma once
#include "products/dense.h"
#include "units/gaussian.h"
#include "vectors/logistic.h"
#include "products/product.h"
#include "vectors/random.h"

enum {
    /* Fields are summed afresh this often, so that rounding errors cannot build up. */
    REFRESH_STEPS = 32,
    /* With this many chains each, threads keep to their own chains and never wait for another. */
    CHAINS_PER_THREAD = 32,
};

/* One layer of the chains, and the inputs that its fields were last summed for. */
typedef struct {
    layer units;
    const float *base;
    size_t base_stride;
    bit_rows states, inputs, summed_inputs;
    matrix fields;
} chain_layer;

typedef struct {
    const chain_run *run;
    chain_layer hidden, visible;
    bool *afresh;
    /* Per chain: the Gaussian values that were last summed, and room for one row of numbers. */
    matrix summed_values, room;
    /* Per panel and chain, the hidden units' share of the log weight. */
    double *panel_weights;
    size_t n_groups;
    int threads_per_group;
} chain_plan;

typedef struct {
    const chain_plan *plan;
    const chain_layer *drawn;
    size_t first_chain;
    tiling tiles;
    uint64_t key;
    size_t step;
} half_sweep;

INLINE float beta_at(const chain_run *run, size_t step, size_t chain) {
    return (float)run->betas[run->has_own_betas ? step * run->visible.n_rows + chain : step];
}

INLINE double beta_change(const chain_run *run, size_t step, size_t chain) {
    return (double)beta_at(run, step + 1, chain) - beta_at(run, step, chain);
}

INLINE uint64_t chain_key(const half_sweep *half, size_t chain) {
    const chain_run *run = half->plan->run;
    return fold(half->key, run->chain_keys ? run->chain_keys[chain] : run->first_chain + chain);
}

/* Draw one chain's units in a panel. If `weighs`, return the change in Σ softplus(field). */
INLINE float draw_panel(const half_sweep *half, tile t, size_t chain, bool tempered, bool weighs) {
    const float *fields = row_of(half->drawn->fields, chain);
    const float *base = tempered ? half->drawn->base + chain * half->drawn->base_stride : NULL;
    uint64_t *states = words_of(half->drawn->states, chain);
    float beta = tempered ? beta_at(half->plan->run, half->step + 1, chain) : 1;
    float previous_beta = weighs ? beta_at(half->plan->run, half->step, chain) : 1;
    stream numbers = open_stream(chain_key(half, chain), t.first_col);
    softplus_sum now = no_softplus(), before = no_softplus();
    for (size_t col = t.first_col; col < t.first_col + t.n_cols; col += LANES) {
        vec x = load(fields + col);
        if (tempered) {
            vec start = load(base + col), slope = x - start;
            x = start + beta * slope;
            if (weighs) {
                vec previous = start + previous_beta * slope;
                before = add_softplus(before, previous, minority_odds(previous));
            }
        }
        vec odds = minority_odds(x);
        now = add_softplus(now, x, odds);
        put_bits(states, col, draw_units(&numbers, x, odds));
    }
    if (!weighs)
        return 0;
    return sum_lanes(now.linear - before.linear + logarithm(now.product / before.product));
}

static void sweep_tile(const void *context, size_t index) {
    const half_sweep *half = context;
    const chain_layer *drawn = half->drawn;
    bool is_hidden = drawn == &half->plan->hidden;
    tile t = tile_at(half->tiles, index);
    t.first_row += half->first_chain;
    matrix fields = part_of(drawn->fields, t);
    for (size_t r = 0; r < t.n_rows; r++)
        if (half->plan->afresh[t.first_row + r])
            copy_floats(row_of(fields, r), drawn->units.bias + t.first_col, t.n_cols);
    add_bit_product(fields, some_rows(drawn->inputs, t.first_row, t.n_rows),
                    some_rows(drawn->summed_inputs, t.first_row, t.n_rows),
                    panel_of(drawn->units.weights, t));
    if (is_hidden && half->plan->run->values.data)
        add_real_product(fields, rows_of(half->plan->room, t.first_row, t.n_rows),
                         panel_of(drawn->units.weights, t));
    for (size_t chain = t.first_row; chain < t.first_row + t.n_rows; chain++) {
        if (drawn->base && is_hidden && beta_change(half->plan->run, half->step, chain))
            half->plan->panel_weights[t.panel * drawn->states.n_rows + chain] +=
                draw_panel(half, t, chain, true, true);
        else if (drawn->base)
            draw_panel(half, t, chain, true, false);
        else
            draw_panel(half, t, chain, false, false);
    }
}

/* Whether summing a chain's inputs costs no more than summing its flips. */
INLINE bool cheaper_afresh(const uint64_t *now, const uint64_t *before, size_t n_words) {
    int saving = 0;
    for (size_t w = 0; w < n_words; w++) {
        int n_on = __builtin_popcountll(now[w]);
        saving += __builtin_popcountll(now[w] ^ before[w]);
        saving -= n_on > MOSTLY_ON ? WORD_BITS - n_on : n_on;
    }
    return saving >= 0;
}

/* Leave in the chain's room what its Gaussian values have changed by. */
static void find_changes(const chain_plan *plan, size_t chain) {
    float *summed = row_of(plan->summed_values, chain), *changes = row_of(plan->room, chain);
    const float *values = row_of(plan->run->values, chain);
    for (size_t col = 0; col < plan->room.n_cols; col += LANES) {
        vec now = load_within(values, col, plan->room.n_cols);
        store(changes + col, plan->afresh[chain] ? now : now - load(summed + col));
        store(summed + col, now);
    }
}

/* Every visible unit was drawn as a Bernoulli one. Draw the others anew, and restore the clamped.
 */
static void finish_visible(const void *context, size_t index) {
    const half_sweep *half = context;
    const chain_run *run = half->plan->run;
    size_t chain = half->first_chain + index;
    uint64_t *states = words_of(run->visible, chain), key = chain_key(half, chain);
    const uint64_t *free = run->free.data ? words_of(run->free, chain) : NULL;
    if (run->types.bernoulli) {
        float *fields = row_of(half->plan->room, chain);
        float beta = run->betas ? beta_at(run, half->step + 1, chain) : 1;
        for (size_t col = 0; col < half->plan->room.n_cols; col += LANES) {
            vec x = load(row_of(half->drawn->fields, chain) + col);
            vec start = run->betas ? load(run->base_visible + col) : x;
            store(fields + col, start + beta * (x - start));
        }
        for (size_t w = 0; w < run->visible.n_words; w++)
            states[w] &= run->types.bernoulli[w];
        if (run->types.n_reals)
            draw_reals(&run->types, fields, key, free, row_of(run->values, chain));
        if (run->types.n_groups)
            draw_groups(&run->types, fields, key, states);
    }
    const uint64_t *before = words_of(half->plan->hidden.summed_inputs, chain);
    for (size_t w = 0; free && w < run->visible.n_words; w++)
        states[w] = (states[w] & free[w]) | (before[w] & ~free[w]);
}

static void draw_layer(half_sweep half, size_t n_chains, bool refresh) {
    const chain_layer *drawn = half.drawn;
    const chain_run *run = half.plan->run;
    size_t n_words = drawn->inputs.n_words;
    bool is_hidden = drawn == &half.plan->hidden;
    for (size_t chain = half.first_chain; chain < half.first_chain + n_chains; chain++) {
        uint64_t *summed = words_of(drawn->summed_inputs, chain);
        half.plan->afresh[chain] =
            refresh || cheaper_afresh(words_of(drawn->inputs, chain), summed, n_words);
        if (half.plan->afresh[chain])
            memset(summed, 0, n_words * sizeof(uint64_t));
        if (is_hidden && run->values.data)
            find_changes(half.plan, chain);
    }
    int n_threads =
        threads_for(product_work(n_chains, drawn->units.weights), half.plan->threads_per_group);
    half.tiles = make_tiling(n_chains, drawn->fields.n_cols, MAX_CHUNK_ROWS, n_threads);
    pool_run(sweep_tile, &half, count_tiles(half.tiles), n_threads);
    if (!is_hidden && (run->types.bernoulli || run->free.data))
        pool_run(finish_visible, &half, n_chains, run->types.bernoulli ? n_threads : 1);
    memcpy(words_of(drawn->summed_inputs, half.first_chain),
           words_of(drawn->inputs, half.first_chain), n_chains * n_words * sizeof(uint64_t));
}

/* Add Δβ · (bias − base) · v, the visible units' share of the log weight. */
static void weigh_visible(const chain_run *run, size_t first, size_t end, size_t step) {
    for (size_t chain = first; chain < end; chain++) {
        if (!beta_change(run, step, chain))
            continue;
        const uint64_t *row = words_of(run->visible, chain);
        vec sum = {0};
        for (size_t col = 0; col < run->up.weights.n_rows; col += LANES)
            sum += choose(lanes_of(row[col / WORD_BITS] >> col % WORD_BITS),
                          load(run->down.bias + col) - load(run->base_visible + col), splat(0.0f));
        double total = sum_lanes(sum);
        for (size_t k = 0; k < run->types.n_reals; k++) {
            size_t unit = run->types.reals[k];
            total += (double)row_of(run->values, chain)[unit] *
                     (run->down.bias[unit] - run->base_visible[unit]);
        }
        run->log_weights[chain] += beta_change(run, step, chain) * total;
    }
}

static void run_group(const void *context, size_t group) {
    const chain_plan *plan = context;
    const chain_run *run = plan->run;
    size_t first = run->visible.n_rows * group / plan->n_groups;
    size_t end = run->visible.n_rows * (group + 1) / plan->n_groups;
    for (size_t i = 0; i < run->n_steps; i++) {
        size_t step = run->first_step + i;
        bool refresh = i == 0 || step % REFRESH_STEPS == 0;
        half_sweep half = {.plan = plan, .first_chain = first, .step = i};
        if (run->betas)
            weigh_visible(run, first, end, i);
        if (i > 0 || !run->from_hidden) {
            half.drawn = &plan->hidden;
            half.key = fold(run->key, 2 * step);
            draw_layer(half, end - first, refresh || (i == 1 && run->from_hidden));
        }
        half.drawn = &plan->visible;
        half.key = fold(run->key, 2 * step + 1);
        if (i + 1 < run->n_steps || !run->to_hidden)
            draw_layer(half, end - first, refresh);
    }
}

static chain_layer open_layer(layer units, const float *base, bit_rows states, bit_rows inputs) {
    bit_rows summed = inputs;
    summed.data = allocate(inputs.n_rows * inputs.n_words * sizeof(uint64_t));
    matrix fields = allocate_matrix(states.n_rows, units.weights.n_cols);
    return (chain_layer){units, base, 0, states, inputs, summed, fields};
}

static bool run_chains(const chain_run *run, int n_threads) {
    size_t n_chains = run->visible.n_rows;
    size_t n_panels = make_tiling(1, run->up.weights.n_cols, 1, 1).n_panels;
    n_threads = threads_for(run->n_steps * product_work(n_chains, run->up.weights), n_threads);
    /* Split by chains, every thread would have to transpose all of the turned weights. */
    bool by_chains =
        n_chains >= (size_t)n_threads * CHAINS_PER_THREAD && !run->down.weights.is_transposed;
    chain_plan plan = {
        .run = run,
        .hidden = open_layer(run->up, run->base_hidden, run->hidden, run->visible),
        .visible = open_layer(run->down, run->base_visible, run->visible, run->hidden),
        .afresh = allocate(n_chains * sizeof(bool)),
        .summed_values = allocate_matrix(run->values.data ? n_chains : 0, run->up.weights.n_rows),
        .room = allocate_matrix(run->types.bernoulli ? n_chains : 0, run->up.weights.n_rows),
        .panel_weights = allocate(n_panels * n_chains * sizeof(double)),
        .n_groups = by_chains ? round_up(ceil_div(n_chains, MAX_CHUNK_ROWS), n_threads) : 1,
        .threads_per_group = by_chains ? 1 : n_threads,
    };
    plan.hidden.base_stride = run->base_stride;
    void *blocks[] = {plan.summed_values.data,
                      plan.room.data,
                      plan.hidden.fields.data,
                      plan.visible.fields.data,
                      plan.hidden.summed_inputs.data,
                      plan.visible.summed_inputs.data,
                      plan.afresh,
                      plan.panel_weights};
    enum { N_BLOCKS = sizeof blocks / sizeof *blocks };
    bool allocated = true;
    for (int i = 0; i < N_BLOCKS; i++)
        allocated &= blocks[i] != NULL;
    if (allocated) {
        memset(plan.panel_weights, 0, n_panels * n_chains * sizeof(double));
        pool_run(run_group, &plan, plan.n_groups, n_threads);
        for (size_t i = 0; i < n_panels * n_chains && run->betas; i++)
            run->log_weights[i % n_chains] += plan.panel_weights[i];
    }
    for (int i = 0; i < N_BLOCKS; i++)
        release(blocks[i]);
    return allocated;
}
