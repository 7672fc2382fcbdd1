/* Gibbs sweeps on the rounded weights, with or without clamping and annealing.
 *
 * `model.h` bounds what rounding does to a field, `fields.h` the error of a draw, and
 * `log_weights.h` takes the rounding out of annealing's weights.
 */
#pragma once
#include "fixed/bernoulli.h"
#include "fixed/categorical.h"
#include "fixed/log_weights.h"

/* Enough chains to repay fetching a panel of weights, and few enough to stay in the cache. */
enum { MAX_CHUNK_CHAINS = 128 };

typedef struct {
    const fixed_model *model;
    const chain_run *run;
    size_t n_tasks;
    atomic_bool *has_failed;
} fixed_plan;

INLINE uint64_t key_of(const chain_chunk *chains, uint64_t key, size_t chain) {
    const chain_run *run = chains->run;
    size_t index = chains->first + chain;
    return fold(key, run->chain_keys ? run->chain_keys[index] : run->first_chain + index);
}

static void draw_chain_chunk(const chain_chunk *chains, const chunk_layer *drawn,
                             size_t n_bernoulli, float beta, uint64_t key) {
    for (size_t chain = 0; chain < chains->n_chains; chain++) {
        chain_fields fields = fields_of(chains, drawn, chain, beta);
        uint64_t own_key = key_of(chains, key, chain);
        draw_bernoulli(&fields, n_bernoulli, chains->model->divisor, own_key, 0,
                       words_of(drawn->states.bits, chain));
        if (drawn->states.n_groups)
            draw_codes(&fields, chains->layout, own_key, 0, codes_of(drawn->states, chain),
                       chains->block_scratch);
    }
}

static void sweep_chain_chunk(chain_chunk *chains, size_t index) {
    const chain_run *run = chains->run;
    size_t step = run->first_step + index;
    float beta = run->betas ? (float)run->betas[index + 1] : 1;
    if (index > 0 || !run->from_hidden) {
        sum_upward(chains);
        if (run->log_weights && index == 0)
            weigh_rounding(chains, (float)run->betas[0], -1);
        if (run->log_weights)
            weigh_step(chains, (float)run->betas[index], beta);
        draw_chain_chunk(chains, &chains->hidden, run->hidden.units.weights.n_cols, beta,
                         fold(run->key, 2 * step));
    }
    sum_downward(chains);
    draw_chain_chunk(chains, &chains->visible, chains->layout->n_bernoulli, beta,
                     fold(run->key, 2 * step + 1));
}

static void advance_chain_chunk(chain_chunk *chains) {
    const chain_run *run = chains->run;
    load_chain_chunk(chains);
    if (run->log_weights)
        start_bias_gaps(chains);
    for (size_t index = 0; index < run->n_steps; index++)
        sweep_chain_chunk(chains, index);
    for (size_t chain = 0; chain < chains->n_chains; chain++)
        store_visible(chains, chain);
    if (run->log_weights) {
        sum_upward(chains);
        weigh_rounding(chains, (float)run->betas[run->n_steps], 1);
    }
}

static bool run_chain_chunk(const fixed_model *model, const chain_run *run, size_t first,
                            size_t n_chains) {
    arena memory = {0};
    chain_chunk chains = {.model = model, .run = run, .first = first, .n_chains = n_chains};
    visible_layer down =
        run->free.data ? clamped_layer(&memory, model, words_of(run->free, first)) : model->down;
    reserve_chain_chunk(&memory, &chains, &down);
    if (!memory.has_failed)
        advance_chain_chunk(&chains);
    release_all(&memory);
    return !memory.has_failed;
}

/* Where the chains that have the same free units as `first` end. */
static size_t chain_chunk_end(bit_rows free, size_t first, size_t end) {
    for (size_t chain = first + 1; free.data && chain < end; chain++)
        if (memcmp(words_of(free, chain), words_of(free, first), free.n_words * sizeof(uint64_t)))
            return chain;
    return end;
}

static void run_fixed_task(const void *context, size_t task) {
    const fixed_plan *plan = context;
    size_t n_chains = plan->run->visible.states.n_rows, end = n_chains * (task + 1) / plan->n_tasks;
    for (size_t first = n_chains * task / plan->n_tasks, next; first < end; first = next) {
        next = chain_chunk_end(plan->run->free, first, end);
        if (!run_chain_chunk(plan->model, plan->run, first, next - first))
            *plan->has_failed = true;
    }
}

static bool run_fixed_chains(const fixed_model *model, const chain_run *run, int n_threads) {
    size_t n_chains = run->visible.states.n_rows;
    n_threads = threads_for(run->n_steps * product_work(n_chains, run->hidden.units.weights) / 2,
                            n_threads);
    atomic_bool has_failed = false;
    fixed_plan plan = {model, run, round_up(ceil_div(n_chains, MAX_CHUNK_CHAINS), n_threads),
                       &has_failed};
    if (run->n_steps)
        pool_run(run_fixed_task, &plan, plan.n_tasks, n_threads);
    return !has_failed;
}
