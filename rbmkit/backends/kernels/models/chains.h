/* Gibbs sweeps, with or without annealing.
 *
 * At inverse temperature β a unit's field is (1 − β) · base + β · (bias + inputs · weights).
 * Each chain keeps its fields, and adds only the weights of the inputs that changed. Every unit is
 * first drawn as a Bernoulli one, a panel at a time, and `finish_chain` then redraws other types.
 */
#pragma once
#include "products/dense.h"
#include "products/product.h"
#include "products/real.h"
#include "units/types.h"

/* With this many chains each, threads keep to their own chains and never wait for another. */
enum { CHAINS_PER_THREAD = 32 };

/* A layer of the chains, and its working memory. */
typedef struct {
    chain_layer chains;
    column_set by_type[N_UNIT_TYPES];
    /* The states and values that the other layer's fields were last summed for. */
    bit_rows summed_states;
    matrix summed_values, fields, scratch;
} layer_plan;

typedef struct {
    const chain_run *run;
    layer_plan hidden, visible;
    /* Per chain, whether its fields are summed afresh in this half sweep. */
    bool *afresh;
    /* Per panel and chain, the Bernoulli hidden units' term of the log weight. */
    double *panel_weights;
    size_t n_groups;
    int threads_per_group;
} chain_plan;

/* A draw of one layer given the other. */
typedef struct {
    const chain_plan *plan;
    const layer_plan *drawn, *given;
    size_t first_chain, step;
    uint64_t key;
    tiling tiles;
} half_sweep;

INLINE float beta_at(const chain_run *run, size_t step, size_t chain) {
    return (float)run->betas[step * run->n_paths + (run->n_paths > 1 ? chain : 0)];
}

INLINE double beta_change(const chain_run *run, size_t step, size_t chain) {
    return (double)beta_at(run, step + 1, chain) - beta_at(run, step, chain);
}

INLINE uint64_t chain_key(const half_sweep *half, size_t chain) {
    const chain_run *run = half->plan->run;
    return fold(half->key, run->chain_keys ? run->chain_keys[chain] : run->first_chain + chain);
}

/* Whether the drawn layer's cumulant changes the log weight: the hidden layer is summed out. */
INLINE bool adds_to_weight(const half_sweep *half, size_t chain) {
    const chain_run *run = half->plan->run;
    return run->betas && half->drawn == &half->plan->hidden && beta_change(run, half->step, chain);
}

/* Draw one chain's units in a panel. If `weighs`, return the change in Σ softplus(field). */
INLINE float draw_panel(const half_sweep *half, tile t, size_t chain, bool tempered, bool weighs) {
    const float *fields = row_of(half->drawn->fields, chain);
    const float *base = tempered ? row_of(half->drawn->chains.base, chain) : NULL;
    uint64_t *states = words_of(half->drawn->chains.states, chain);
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
    const chain_layer *drawn = &half->drawn->chains;
    const layer_plan *given = half->given;
    tile t = tile_at(half->tiles, index);
    t.first_row += half->first_chain;
    matrix fields = part_of(half->drawn->fields, t), weights = panel_of(drawn->units.weights, t);
    for (size_t r = 0; r < t.n_rows; r++)
        if (half->plan->afresh[t.first_row + r])
            copy_floats(row_of(fields, r), drawn->units.bias + t.first_col, t.n_cols);
    add_bit_product(fields, some_rows(given->chains.states, t.first_row, t.n_rows),
                    some_rows(given->summed_states, t.first_row, t.n_rows), weights);
    if (given->chains.values.data)
        add_real_product(fields, rows_of(given->scratch, t.first_row, t.n_rows), weights);
    for (size_t chain = t.first_row; chain < t.first_row + t.n_rows; chain++) {
        if (!drawn->bernoulli && adds_to_weight(half, chain))
            half->plan->panel_weights[t.panel * drawn->states.n_rows + chain] +=
                draw_panel(half, t, chain, true, true);
        else if (drawn->base.data)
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

/* Leave in the scratch how a chain's continuous values have changed since they were last summed. */
static void find_changes(const layer_plan *given, size_t chain, bool afresh) {
    float *summed = row_of(given->summed_values, chain), *changes = row_of(given->scratch, chain);
    for (size_t col = 0; col < given->scratch.n_cols; col += LANES) {
        vec now = load_within(row_of(given->chains.values, chain), col, given->scratch.n_cols);
        store(changes + col, afresh ? now : now - load(summed + col));
        store(summed + col, now);
    }
}

/* A chain's fields at the β of `step`, in the drawn layer's scratch. */
static float *tempered_fields(const half_sweep *half, size_t chain, size_t step) {
    const layer_plan *drawn = half->drawn;
    const chain_run *run = half->plan->run;
    float *fields = row_of(drawn->scratch, chain),
          beta = run->betas ? beta_at(run, step, chain) : 1;
    for (size_t col = 0; col < drawn->scratch.n_cols; col += LANES) {
        vec x = load(row_of(drawn->fields, chain) + col);
        vec start = run->betas ? load(row_of(drawn->chains.base, chain) + col) : x;
        store(fields + col, start + beta * (x - start));
    }
    return fields;
}

static double layer_cumulant(const layer_plan *drawn, const float *fields) {
    double sum = 0;
    for (size_t type = 0; type < N_UNIT_TYPES; type++)
        sum += UNIT_TYPES[type].cumulant(drawn->by_type[type], drawn->chains.shapes, fields);
    return sum;
}

/* Redraw a chain's units that are not Bernoulli, and put back those that are clamped. */
static void finish_chain(const void *context, size_t index) {
    const half_sweep *half = context;
    const layer_plan *drawn = half->drawn;
    const chain_layer *own = &drawn->chains;
    const chain_run *run = half->plan->run;
    size_t chain = half->first_chain + index;
    uint64_t *states = words_of(own->states, chain);
    float *values = own->values.data ? row_of(own->values, chain) : NULL;
    if (adds_to_weight(half, chain)) {
        run->log_weights[chain] -= layer_cumulant(drawn, tempered_fields(half, chain, half->step));
        run->log_weights[chain] +=
            layer_cumulant(drawn, tempered_fields(half, chain, half->step + 1));
    }
    for (size_t w = 0; own->bernoulli && w < own->states.n_words; w++)
        states[w] &= own->bernoulli[w];
    for (size_t type = 0; type < N_UNIT_TYPES; type++)
        if (UNIT_TYPES[type].draw && drawn->by_type[type].n_columns)
            UNIT_TYPES[type].draw(drawn->by_type[type], own->shapes,
                                  tempered_fields(half, chain, half->step + 1),
                                  chain_key(half, chain), states, values);
    if (drawn != &half->plan->visible || !run->free.data)
        return;
    const uint64_t *free = words_of(run->free, chain), *old = words_of(drawn->summed_states, chain);
    for (size_t w = 0; w < own->states.n_words; w++) {
        states[w] = (states[w] & free[w]) | (old[w] & ~free[w]);
        FOR_EACH_BIT (bit, values ? own->continuous[w] & ~free[w] : 0)
            values[w * WORD_BITS + bit] = row_of(drawn->summed_values, chain)[w * WORD_BITS + bit];
    }
}

static void draw_layer(half_sweep half, size_t n_chains, bool refresh) {
    const chain_plan *plan = half.plan;
    const chain_layer *drawn = &half.drawn->chains;
    bit_rows inputs = half.given->chains.states, summed = half.given->summed_states;
    size_t row_bytes = inputs.n_words * sizeof(uint64_t), first = half.first_chain;
    for (size_t chain = first; chain < first + n_chains; chain++) {
        plan->afresh[chain] = refresh || cheaper_afresh(words_of(inputs, chain),
                                                        words_of(summed, chain), inputs.n_words);
        if (plan->afresh[chain])
            memset(words_of(summed, chain), 0, row_bytes);
        if (half.given->chains.values.data)
            find_changes(half.given, chain, plan->afresh[chain]);
    }
    int n_threads =
        threads_for(product_work(n_chains, drawn->units.weights), plan->threads_per_group);
    half.tiles = make_tiling(n_chains, drawn->units.weights.n_cols, MAX_CHUNK_ROWS, n_threads);
    pool_run(sweep_tile, &half, count_tiles(half.tiles), n_threads);
    if (drawn->bernoulli || (half.drawn == &plan->visible && plan->run->free.data))
        pool_run(finish_chain, &half, n_chains, drawn->bernoulli ? n_threads : 1);
    memcpy(words_of(summed, first), words_of(inputs, first), n_chains * row_bytes);
}

/* (bias − base) · v. Times Δβ, it is the visible units' term of the log weight. */
static double visible_term(const chain_layer *visible, size_t chain) {
    const uint64_t *row = words_of(visible->states, chain);
    const float *bias = visible->units.bias, *base = row_of(visible->base, chain);
    vec sum = {0};
    for (size_t col = 0; col < visible->units.weights.n_cols; col += LANES)
        sum += choose(lanes_of(row[col / WORD_BITS] >> col % WORD_BITS),
                      load(bias + col) - load(base + col), splat(0.0f));
    double total = sum_lanes(sum);
    for (size_t w = 0; visible->values.data && w < visible->states.n_words; w++)
        FOR_EACH_BIT (bit, visible->continuous[w]) {
            size_t unit = w * WORD_BITS + bit;
            total += (double)row_of(visible->values, chain)[unit] * (bias[unit] - base[unit]);
        }
    return total;
}

static void run_group(const void *context, size_t group) {
    const chain_plan *plan = context;
    const chain_run *run = plan->run;
    size_t first = run->visible.states.n_rows * group / plan->n_groups;
    size_t end = run->visible.states.n_rows * (group + 1) / plan->n_groups;
    for (size_t i = 0; i < run->n_steps; i++) {
        size_t step = run->first_step + i;
        bool refresh = i == 0 || step % REFRESH_STEPS == 0;
        half_sweep up = {plan, &plan->hidden, &plan->visible, first, i, fold(run->key, 2 * step)};
        half_sweep down = {plan, up.given, up.drawn, first, i, fold(run->key, 2 * step + 1)};
        for (size_t chain = first; run->betas && chain < end; chain++)
            if (beta_change(run, i, chain))
                run->log_weights[chain] +=
                    beta_change(run, i, chain) * visible_term(&run->visible, chain);
        if (i > 0 || !run->from_hidden)
            draw_layer(up, end - first, refresh || (i == 1 && run->from_hidden));
        if (i + 1 < run->n_steps || !run->to_hidden)
            draw_layer(down, end - first, refresh);
    }
}

/* False if memory runs out. Either way, `close_layer` must follow. */
static bool open_layer(layer_plan *plan, chain_layer chains) {
    size_t n_chains = chains.states.n_rows, n_units = chains.units.weights.n_cols;
    /* The rows of `fields` are followed by those of `scratch` and `summed_values`, if needed. */
    matrix rows = allocate_matrix((chains.bernoulli ? 3 : 1) * n_chains, n_units);
    *plan = (layer_plan){.chains = chains, .summed_states = chains.states, .fields = rows};
    plan->summed_states.data = allocate(n_chains * chains.states.n_words * sizeof(uint64_t));
    if (chains.bernoulli) {
        plan->scratch = rows_of(rows, n_chains, n_chains);
        plan->summed_values = rows_of(rows, 2 * n_chains, n_chains);
    }
    for (size_t k = chains.columns.n_columns; k-- > 0;) {
        column_set *own = &plan->by_type[chains.columns.columns[k].type];
        *own = (column_set){chains.columns.columns + k, own->n_columns + 1};
    }
    return plan->summed_states.data && rows.data;
}

static void close_layer(const layer_plan *plan) {
    release(plan->summed_states.data);
    release(plan->fields.data);
}

static bool run_chains(const chain_run *run, int n_threads) {
    matrix weights = run->hidden.units.weights;
    size_t n_chains = run->visible.states.n_rows;
    size_t n_sums = n_chains * make_tiling(1, weights.n_cols, 1, 1).n_panels;
    n_threads = threads_for(run->n_steps * product_work(n_chains, weights), n_threads);
    /* If the weights are transposed as they are used, each group would transpose all of them. */
    bool by_chains = n_chains >= (size_t)n_threads * CHAINS_PER_THREAD &&
                     !run->visible.units.weights.is_transposed;
    chain_plan plan = {
        .run = run,
        .afresh = allocate(n_chains * sizeof(bool)),
        .panel_weights = allocate(n_sums * sizeof(double)),
        .n_groups = by_chains ? round_up(ceil_div(n_chains, MAX_CHUNK_ROWS), n_threads) : 1,
        .threads_per_group = by_chains ? 1 : n_threads,
    };
    bool allocated = plan.afresh && plan.panel_weights && open_layer(&plan.hidden, run->hidden) &&
                     open_layer(&plan.visible, run->visible);
    if (allocated) {
        memset(plan.panel_weights, 0, n_sums * sizeof(double));
        pool_run(run_group, &plan, plan.n_groups, n_threads);
        for (size_t i = 0; i < n_sums && run->betas; i++)
            run->log_weights[i % n_chains] += plan.panel_weights[i];
    }
    close_layer(&plan.hidden);
    close_layer(&plan.visible);
    release(plan.afresh);
    release(plan.panel_weights);
    return allocated;
}
