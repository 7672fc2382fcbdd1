/* Gibbs sweeps of bits on a sparse graph, with or without clamping and annealing.
 *
 * A unit has too few neighbours to fill a vector, so the lanes run across chains. A task takes up
 * to 64 chains, and keeps one word for each unit, with a bit for each chain. The equations, the
 * order and the random numbers are those of `chains.h`.
 */
#pragma once
#include "vectors/bits.h"
#include "vectors/random.h"
#include "vectors/tiling.h"

enum { CHAIN_VECTORS = WORD_BITS / LANES, SPARSE_UNIT_WORK = 32 };

typedef struct {
    const sparse_run *run;
    size_t chains_per_task;
    atomic_bool *has_failed;
} sparse_plan;

/* Each lane's stream of numbers in one sweep, and what the sweep has added to its gap. */
typedef struct {
    uvec counters, salts;
    vec gap_changes;
} chain_lanes;

INLINE vec add_where_on(vec sums, uint64_t bits, float value) {
#if LANES == 16
    return _mm512_mask_add_ps(sums, (__mmask16)bits, sums, splat(value));
#else
    return sums + (vec)(lanes_of(bits) & (ivec)splat(value));
#endif
}

static void words_by_unit(uint64_t *words, bit_rows rows) {
    for (size_t word = 0; word < rows.n_words; word++)
        rows_by_unit(words + word * WORD_BITS, rows, 0, word);
}

static void words_to_rows(bit_rows rows, uint64_t *words) {
    for (size_t word = 0; word < rows.n_words; word++) {
        transpose_bits(words + word * WORD_BITS);
        for (size_t r = 0; r < rows.n_rows; r++)
            words_of(rows, r)[word] = words[word * WORD_BITS + r];
    }
}

/* Draw one unit in every chain. `free` marks the chains in which it may change. */
INLINE void draw_unit(const sparse_run *run, uint64_t *states, uint64_t free, size_t unit,
                      float beta, chain_lanes *lanes, size_t n_vectors) {
    float base = run->base ? run->base[unit] : 0;
    vec gaps[CHAIN_VECTORS];
    UNROLLED
    for (size_t v = 0; v < n_vectors; v++)
        gaps[v] = splat(run->bias[unit] - base);
    for (int32_t k = run->starts[unit]; k < run->starts[unit + 1]; k++) {
        uint64_t neighbour = states[run->neighbours[k]];
        UNROLLED
        for (size_t v = 0; v < n_vectors; v++)
            gaps[v] = add_where_on(gaps[v], neighbour >> v * LANES, run->couplings[k]);
    }
    uint64_t old = states[unit], drawn = 0;
    UNROLLED
    for (size_t v = 0; v < n_vectors; v++) {
        uvec counters = lanes[v].counters + (uint32_t)unit * UNIT_SPACING;
        vec u = as_uniform(hash_counters(counters, lanes[v].salts));
        vec odds_off = exponential(-maximum(splat(LOWEST_EXPONENT), base + beta * gaps[v]));
        drawn |= (uint64_t)sign_bits((1.0f - u + MIN_EXPONENTIAL) * odds_off < u) << v * LANES;
    }
    uint64_t flipped = (drawn ^ old) & free;
    states[unit] = old ^ flipped;
    if (!run->base)
        return;
    UNROLLED
    for (size_t v = 0; v < n_vectors; v++) {
        vec changes = add_where_on(splat(0.0f), (flipped & ~old) >> v * LANES, 1);
        lanes[v].gap_changes += add_where_on(changes, (flipped & old) >> v * LANES, -1) * gaps[v];
    }
}

/* Inlined with a constant `n_vectors`, the sums of a unit stay in registers. */
INLINE void sweep_units(const sparse_run *run, uint64_t *states, const uint64_t *free, float beta,
                        bool is_reversed, chain_lanes *lanes, size_t n_vectors) {
    for (size_t k = 0; k < run->n_units; k++) {
        size_t unit = is_reversed ? run->n_units - 1 - k : k;
        if (!free || free[unit])
            draw_unit(run, states, free ? free[unit] : UINT64_MAX, unit, beta, lanes, n_vectors);
    }
}

static void sweep_sparse(const sparse_run *run, uint64_t *states, const uint64_t *free,
                         size_t first, size_t n_chains, size_t step) {
    float beta = run->base ? (float)run->betas[step + 1] : 1;
    double change = run->base ? (double)beta - (float)run->betas[step] : 0;
    chain_lanes lanes[CHAIN_VECTORS] = {0};
    uint64_t step_key = fold(run->key, run->first_step + step);
    for (size_t r = 0; r < n_chains; r++) {
        uint64_t key = fold(step_key, run->chain_keys ? run->chain_keys[first + r] : first + r);
        lanes[r / LANES].counters[r % LANES] = (uint32_t)key;
        lanes[r / LANES].salts[r % LANES] = (uint32_t)(key >> 32);
    }
    if (n_chains <= WORD_BITS / 4)
        sweep_units(run, states, free, beta, change < 0, lanes, CHAIN_VECTORS / 4);
    else if (n_chains <= WORD_BITS / 2)
        sweep_units(run, states, free, beta, change < 0, lanes, CHAIN_VECTORS / 2);
    else if (n_chains <= 3 * WORD_BITS / 4)
        sweep_units(run, states, free, beta, change < 0, lanes, 3 * CHAIN_VECTORS / 4);
    else
        sweep_units(run, states, free, beta, change < 0, lanes, CHAIN_VECTORS);
    for (size_t r = 0; run->base && r < n_chains; r++) {
        run->log_weights[first + r] += change * run->gaps[first + r];
        run->gaps[first + r] += lanes[r / LANES].gap_changes[r % LANES];
    }
}

static void run_sparse_task(const void *context, size_t task) {
    const sparse_plan *plan = context;
    const sparse_run *run = plan->run;
    size_t first = task * plan->chains_per_task, n_words = run->states.n_words * WORD_BITS;
    size_t n_chains = smaller(plan->chains_per_task, run->states.n_rows - first);
    uint64_t *states = allocate(2 * n_words * sizeof(uint64_t));
    if (!states) {
        *plan->has_failed = true;
        return;
    }
    uint64_t *free = run->free.data ? states + n_words : NULL;
    words_by_unit(states, some_rows(run->states, first, n_chains));
    if (free)
        words_by_unit(free, some_rows(run->free, first, n_chains));
    for (size_t step = 0; step < run->n_steps; step++)
        sweep_sparse(run, states, free, first, n_chains, step);
    words_to_rows(some_rows(run->states, first, n_chains), states);
    release(states);
}

static bool run_sparse_chains(const sparse_run *run, int n_threads) {
    size_t n_chains = run->states.n_rows;
    size_t sweep_work = run->n_units * SPARSE_UNIT_WORK + run->starts[run->n_units];
    n_threads = threads_for(run->n_steps * ceil_div(n_chains, LANES) * sweep_work, n_threads);
    atomic_bool has_failed = false;
    size_t share = round_up(ceil_div(n_chains, n_threads), WORD_BITS / 4);
    sparse_plan plan = {run, smaller(share, WORD_BITS), &has_failed};
    pool_run(run_sparse_task, &plan, ceil_div(n_chains, plan.chains_per_task), n_threads);
    return !has_failed;
}
