/* Gibbs sweeps of a fully visible Boltzmann machine, with or without clamping and annealing.
 *
 * Columns must be drawn one after another. They are taken in blocks of about a panel's width: one
 * product gives a block's fields for a chunk of chains, and each change of a column then corrects
 * the fields of that block alone.
 *
 * A sweep in a fixed order is not reversible. Its reverse is the sweep in the opposite order, so
 * chains that anneal towards the base take that.
 */
#pragma once
#include "fixed/layout.h"
#include "products/dense.h"
#include "products/product.h"
#include "vectors/random.h"

enum { PAIRWISE_CHAINS = 64 };

/* Some consecutive columns. Their units lie within the `n_units` from `first_unit` on, and both of
 * those are whole numbers of vectors. */
typedef struct {
    column_set own;
    size_t first_unit, n_units;
} column_block;

typedef struct {
    const pairwise_run *run;
    const column_block *blocks;
    size_t n_blocks, max_width, n_tasks;
    atomic_bool *has_failed;
} pairwise_plan;

/* A chunk of chains, with a row for each of the present block's fields and noise. */
typedef struct {
    const pairwise_run *run;
    size_t first, n_chains;
    matrix fields, noise;
} pairwise_chunk;

static size_t find_blocks(column_block *blocks, column_set all) {
    size_t n_blocks = 0;
    for (size_t k = 0; k < all.n_columns; k++) {
        size_t end = round_up(all.columns[k].first_unit + all.columns[k].n_units, LANES);
        if (!n_blocks || end - blocks[n_blocks - 1].first_unit > PANEL_COLS)
            blocks[n_blocks++] =
                (column_block){{all.columns + k, 0}, all.columns[k].first_unit / LANES * LANES};
        column_block *last = &blocks[n_blocks - 1];
        last->own.n_columns++;
        last->n_units = end - last->first_unit;
    }
    return n_blocks;
}

INLINE bool is_free(const pairwise_run *run, size_t chain, column own) {
    return !run->free.data || has_bit(words_of(run->free, chain), own.first_unit);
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
    for (size_t col = 0; col < block.n_units; col += PANEL_COLS) {
        tile t = {0, chunk->n_chains, col, smaller(PANEL_COLS, block.n_units - col)};
        matrix sums = part_of(chunk->fields, t);
        t.first_col += block.first_unit;
        add_bit_product(sums, some_rows(run->states, chunk->first, chunk->n_chains), (bit_rows){0},
                        panel_of(run->units.weights, t));
    }
}

/* Logistic noise for bits, and Gumbel noise for the units of a group; plus the base's share. */
static void draw_block_noise(const pairwise_chunk *chunk, column_block block, float beta,
                             uint64_t key) {
    const pairwise_run *run = chunk->run;
    for (size_t r = 0, chain = chunk->first; r < chunk->n_chains; r++, chain++) {
        uint64_t own_key = fold(key, run->chain_keys ? run->chain_keys[chain] : chain);
        stream numbers = open_stream(own_key, block.first_unit);
        for (size_t col = 0, unit = block.first_unit; col < block.n_units;
             col += LANES, unit += LANES) {
            ivec is_bit = lanes_of(run->bernoulli[unit / WORD_BITS] >> unit % WORD_BITS);
            vec u = next_uniform(&numbers), surprise = MIN_EXPONENTIAL - logarithm(u);
            vec noise = -logarithm(choose(is_bit, 1.0f - u + MIN_EXPONENTIAL, surprise)) -
                        choose(is_bit, surprise, splat(0.0f));
            if (run->base)
                noise += (1 - beta) * load(run->base + unit);
            store(row_of(chunk->noise, r) + col, noise);
        }
    }
}

/* Turn a unit on (+1) or off (−1). A column's own fields do not depend on its state. */
INLINE void flip_unit(const pairwise_chunk *chunk, column_block block, size_t r, size_t unit,
                      float sign) {
    const pairwise_run *run = chunk->run;
    float *fields = row_of(chunk->fields, r);
    words_of(run->states, chunk->first + r)[unit / WORD_BITS] ^= UINT64_C(1) << unit % WORD_BITS;
    if (run->base)
        run->gaps[chunk->first + r] += sign * (fields[unit - block.first_unit] - run->base[unit]);
    add_scaled(fields, sign, row_of(run->units.weights, unit) + block.first_unit, block.n_units);
}

INLINE void draw_column(const pairwise_chunk *chunk, column_block block, size_t r, column own,
                        float beta) {
    const uint64_t *state = words_of(chunk->run->states, chunk->first + r);
    size_t first = own.first_unit, offset = first - block.first_unit, best = 0;
    const float *x = row_of(chunk->fields, r) + offset, *noise = row_of(chunk->noise, r) + offset;
    float largest = beta * x[0] + noise[0];
    if (has_bit(chunk->run->bernoulli, first)) {
        if ((largest > 0) != has_bit(state, first))
            flip_unit(chunk, block, r, first, largest > 0 ? 1 : -1);
        return;
    }
    for (size_t level = 1; level < own.n_units; level++) {
        float score = beta * x[level] + noise[level];
        best = score > largest ? level : best;
        largest = score > largest ? score : largest;
    }
    if (has_bit(state, first + best))
        return;
    size_t old = first, end = first + own.n_units;
    for (uint64_t word; old < end; old = (old / WORD_BITS + 1) * WORD_BITS)
        if ((word = state[old / WORD_BITS] >> old % WORD_BITS)) {
            old += __builtin_ctzll(word);
            break;
        }
    if (old < end)
        flip_unit(chunk, block, r, old, -1);
    flip_unit(chunk, block, r, first + best, 1);
}

static void sweep_pairwise(const pairwise_plan *plan, const pairwise_chunk *chunk, size_t step) {
    const pairwise_run *run = plan->run;
    float beta = run->base ? (float)run->betas[step + 1] : 1;
    double change = run->base ? (double)beta - (float)run->betas[step] : 0;
    for (size_t chain = chunk->first; change && chain < chunk->first + chunk->n_chains; chain++)
        run->log_weights[chain] += change * run->gaps[chain];
    for (size_t b = 0; b < plan->n_blocks; b++) {
        column_block block = plan->blocks[change < 0 ? plan->n_blocks - 1 - b : b];
        if (!any_is_free(chunk, block))
            continue;
        sum_block_fields(chunk, block);
        /* Neighbouring blocks share a vector, but no column, so they may share its numbers. */
        draw_block_noise(chunk, block, beta, fold(run->key, run->first_step + step));
        for (size_t k = 0; k < block.own.n_columns; k++) {
            column own = block.own.columns[change < 0 ? block.own.n_columns - 1 - k : k];
            for (size_t r = 0; r < chunk->n_chains; r++)
                if (is_free(run, chunk->first + r, own))
                    draw_column(chunk, block, r, own, beta);
        }
    }
}

static void run_pairwise_task(const void *context, size_t task) {
    const pairwise_plan *plan = context;
    size_t n_all = plan->run->states.n_rows, first = n_all * task / plan->n_tasks;
    size_t n_chains = n_all * (task + 1) / plan->n_tasks - first;
    matrix rows = allocate_matrix(2 * n_chains, plan->max_width);
    if (!rows.data) {
        *plan->has_failed = true;
        return;
    }
    pairwise_chunk chunk = {plan->run, first, n_chains, rows_of(rows, 0, n_chains),
                            rows_of(rows, n_chains, n_chains)};
    for (size_t step = 0; step < plan->run->n_steps; step++)
        sweep_pairwise(plan, &chunk, step);
    release(rows.data);
}

static bool run_pairwise_chains(const pairwise_run *run, int n_threads) {
    size_t n_chains = run->states.n_rows;
    column_block *blocks = allocate(run->columns.n_columns * sizeof(column_block));
    if (!blocks)
        return false;
    atomic_bool has_failed = false;
    n_threads = threads_for(run->n_steps * product_work(n_chains, run->units.weights), n_threads);
    pairwise_plan plan = {run, blocks, find_blocks(blocks, run->columns),
                          .has_failed = &has_failed};
    for (size_t b = 0; b < plan.n_blocks; b++)
        plan.max_width = larger(plan.max_width, blocks[b].n_units);
    plan.n_tasks = smaller(round_up(ceil_div(n_chains, PAIRWISE_CHAINS), n_threads), n_chains);
    pool_run(run_pairwise_task, &plan, plan.n_tasks, n_threads);
    release(blocks);
    return !has_failed;
}
