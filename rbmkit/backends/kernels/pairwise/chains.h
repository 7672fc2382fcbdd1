/* Gibbs sweeps of a Boltzmann machine, with or without clamping and annealing.
 * `models/boltzmann/reference.py` has the equations.
 *
 * Any hidden units are drawn first, all at once. Columns must be drawn one after another. They are
 * taken in blocks of about a panel's width: one product gives a block's fields for a chunk of
 * chains, and each change of a column then corrects the fields of that block alone.
 *
 * A sweep in a fixed order is not reversible. Its reverse is the sweep in the opposite order, so
 * chains that anneal towards the base take that.
 */
#pragma once
#include "pairwise/exclusive.h"
#include "pairwise/hidden.h"

enum { PAIRWISE_CHAINS = 64 };

typedef struct {
    const pairwise_run *run;
    const column_block *blocks;
    size_t n_blocks, max_width, n_tasks;
    bool has_runs;
    atomic_bool *has_failed;
} pairwise_plan;

static size_t find_blocks(column_block *blocks, column_set all) {
    size_t n_blocks = 0;
    for (size_t k = 0; k < all.n_columns; k++) {
        size_t end = round_up(all.columns[k].first_unit + all.columns[k].n_units, LANES);
        if (!n_blocks || end - blocks[n_blocks - 1].first_unit > PANEL_COLS)
            blocks[n_blocks++] =
                (column_block){{all.columns + k, 0}, all.columns[k].first_unit / LANES * LANES};
        column_block *last = &blocks[n_blocks - 1];
        last->own.n_columns++;
        last->n_units = larger(last->n_units, end - last->first_unit);
    }
    return n_blocks;
}

INLINE bool is_run(const pairwise_run *run, column own) {
    return own.n_units > 1 && has_bit(run->bernoulli, own.first_unit);
}

INLINE bool is_free(const pairwise_run *run, size_t chain, column own) {
    size_t end = own.first_unit + own.n_units;
    return !run->free.data || next_on(words_of(run->free, chain), own.first_unit, end) < end;
}

static bool any_is_free(const pairwise_chunk *chunk, column_block block) {
    for (size_t chain = chunk->first; chain < chunk->first + chunk->n_chains; chain++)
        for (size_t k = 0; k < block.own.n_columns; k++)
            if (is_free(chunk->run, chain, block.own.columns[k]))
                return true;
    return false;
}

static void sum_block_fields(const pairwise_chunk *chunk, column_block block) {
    const pairwise_run *run = chunk->run;
    for (size_t r = 0; r < chunk->n_chains; r++)
        copy_floats(row_of(chunk->fields, r), run->units.input_bias + block.first_unit,
                    block.n_units);
    add_panels(cols_of(chunk->fields, 0, block.n_units), states_of(chunk), run->units.weights,
               block.first_unit);
}

/* Logistic noise for bits, and Gumbel noise for the units of a group; plus the offsets.
 * Neighbouring blocks share a vector, but no column, so they may share its numbers. */
static void draw_block_noise(const pairwise_chunk *chunk, column_block block, size_t step) {
    const pairwise_run *run = chunk->run;
    for (size_t r = 0; r < chunk->n_chains; r++) {
        stream numbers = open_stream(key_of_chain(run, step, chunk->first + r), block.first_unit);
        for (size_t col = 0, unit = block.first_unit; col < block.n_units;
             col += LANES, unit += LANES) {
            ivec is_bit = lanes_of(run->bernoulli[unit / WORD_BITS] >> unit % WORD_BITS);
            vec u = next_uniform(&numbers), surprise = MIN_EXPONENTIAL - logarithm(u);
            vec noise = -logarithm(choose(is_bit, 1.0f - u + MIN_EXPONENTIAL, surprise)) -
                        choose(is_bit, surprise, splat(0.0f));
            store(row_of(chunk->noise, r) + col, noise + load(row_of(chunk->offsets, r) + unit));
        }
    }
}

static void draw_block_uniforms(const pairwise_chunk *chunk, column_block block, size_t step) {
    for (size_t r = 0; r < chunk->n_chains; r++) {
        uint64_t key = fold(key_of_chain(chunk->run, step, chunk->first + r), EXCLUSIVE_DRAWS);
        stream numbers = open_stream(key, block.first_unit);
        for (size_t col = 0; col < block.n_units; col += LANES)
            store(row_of(chunk->uniforms, r) + col, next_uniform(&numbers));
    }
}

/* A level with the largest β x + noise. Both may be read for a vector past their end. */
INLINE size_t likeliest_level(const float *x, const float *noise, size_t n_levels, float beta) {
    vec largest = splat(-INFINITY);
    ivec levels = {0};
    for (size_t first = 0; first < n_levels; first += LANES) {
        ivec own = (ivec){LANE_INDICES} + (int32_t)first;
        vec scores = beta * load(x + first) + load(noise + first);
        ivec is_larger = (scores > largest) & (own < (int32_t)n_levels);
        largest = choose(is_larger, scores, largest);
        levels ^= (levels ^ own) & is_larger;
    }
    return (size_t)levels[__builtin_ctz(sign_bits(largest == max_lane(largest)))];
}

INLINE void draw_column(const pairwise_chunk *chunk, column_block block, size_t r, column own,
                        float beta) {
    const uint64_t *state = words_of(chunk->run->states, chunk->first + r);
    size_t first = own.first_unit, offset = first - block.first_unit;
    const float *x = row_of(chunk->fields, r) + offset, *noise = row_of(chunk->noise, r) + offset;
    if (has_bit(chunk->run->bernoulli, first)) {
        bool is_on = beta * x[0] + noise[0] > 0;
        if (is_on != has_bit(state, first))
            flip_unit(chunk, block, r, first, is_on ? 1 : -1);
        return;
    }
    size_t best = likeliest_level(x, noise, own.n_units, beta);
    if (has_bit(state, first + best))
        return;
    size_t end = first + own.n_units, old = next_on(state, first, end);
    if (old < end)
        flip_unit(chunk, block, r, old, -1);
    flip_unit(chunk, block, r, first + best, 1);
}

static void sweep_pairwise(const pairwise_plan *plan, const pairwise_chunk *chunk, size_t step) {
    const pairwise_run *run = plan->run;
    float beta = beta_before(run, step + 1);
    double change = (double)beta - beta_before(run, step);
    for (size_t chain = chunk->first; change && chain < chunk->first + chunk->n_chains; chain++)
        run->log_weights[chain] += change * run->gaps[chain];
    set_offsets(chunk, step);
    for (size_t b = 0; b < plan->n_blocks; b++) {
        column_block block = plan->blocks[change < 0 ? plan->n_blocks - 1 - b : b];
        if (!any_is_free(chunk, block))
            continue;
        sum_block_fields(chunk, block);
        draw_block_noise(chunk, block, step);
        if (plan->has_runs)
            draw_block_uniforms(chunk, block, step);
        for (size_t k = 0; k < block.own.n_columns; k++) {
            column own = block.own.columns[change < 0 ? block.own.n_columns - 1 - k : k];
            for (size_t r = 0; r < chunk->n_chains; r++) {
                if (!is_free(run, chunk->first + r, own))
                    continue;
                if (is_run(run, own))
                    draw_exclusive(chunk, block, r, own, beta);
                else
                    draw_column(chunk, block, r, own, beta);
            }
        }
    }
}

static void run_pairwise_task(const void *context, size_t task) {
    const pairwise_plan *plan = context;
    size_t n_all = plan->run->states.n_rows, first = n_all * task / plan->n_tasks;
    size_t n_chains = n_all * (task + 1) / plan->n_tasks - first;
    size_t n_words = ceil_div(plan->run->up.weights.n_cols, WORD_BITS);
    matrix rows = allocate_matrix(3 * n_chains, plan->max_width);
    pairwise_chunk chunk = {
        .run = plan->run,
        .first = first,
        .n_chains = n_chains,
        .offsets = allocate_matrix(n_chains, round_up(plan->run->units.weights.n_cols, LANES)),
        .fields = rows_of(rows, 0, n_chains),
        .noise = rows_of(rows, n_chains, n_chains),
        .uniforms = rows_of(rows, 2 * n_chains, n_chains),
        .hidden = {allocate((n_chains * n_words + 1) * sizeof(uint64_t)), n_chains, n_words},
    };
    if (rows.data && chunk.offsets.data && chunk.hidden.data)
        for (size_t step = 0; step < plan->run->n_steps; step++)
            sweep_pairwise(plan, &chunk, step);
    else
        *plan->has_failed = true;
    release(rows.data);
    release(chunk.offsets.data);
    release(chunk.hidden.data);
}

static bool run_pairwise_chains(const pairwise_run *run, int n_threads) {
    size_t n_chains = run->states.n_rows;
    column_block *blocks = allocate(run->columns.n_columns * sizeof(column_block));
    if (!blocks)
        return false;
    atomic_bool has_failed = false;
    size_t work =
        product_work(n_chains, run->units.weights) + 2 * product_work(n_chains, run->up.weights);
    n_threads = threads_for(run->n_steps * work, n_threads);
    pairwise_plan plan = {run, blocks, find_blocks(blocks, run->columns), .max_width = PANEL_COLS,
                          .has_failed = &has_failed};
    for (size_t k = 0; k < run->columns.n_columns; k++)
        plan.has_runs |= is_run(run, run->columns.columns[k]);
    for (size_t b = 0; b < plan.n_blocks; b++)
        plan.max_width = larger(plan.max_width, blocks[b].n_units);
    plan.n_tasks = smaller(round_up(ceil_div(n_chains, PAIRWISE_CHAINS), n_threads), n_chains);
    pool_run(run_pairwise_task, &plan, plan.n_tasks, n_threads);
    release(blocks);
    return !has_failed;
}
