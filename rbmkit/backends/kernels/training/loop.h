/* Many updates of SML or CD without returning to Python.
 *
 * `objectives/sml.py`, `objectives/cd.py`, `models/boltzmann/contrast.py` and
 * `training/optimizers/` are the readable form of this loop, and its test.
 */
#pragma once
#include "training/coupled.h"
#include "training/restricted.h"

/* Workers wait for each other about so many times in an update. */
enum { PHASES = 8 };

static size_t count_workers(const trainer *t, int n_threads) {
    matrix weights = t->plan.params.weights;
    size_t n_products = t->max_rows + count_swept_rows(&t->plan);
    size_t work = 2 * product_work(n_products, weights) + weights.n_rows * weights.n_cols;
    /* A power of two can be divided among strips in many ways. */
    size_t n_useful = 1;
    while (n_useful < (size_t)n_threads && (2 * n_useful - 1) * WORK_PER_THREAD <= work / PHASES)
        n_useful *= 2;
    return smaller(n_useful, (size_t)n_threads);
}

static void open_worker(trainer *t, size_t number) {
    worker *own = &t->workers[number];
    size_t first = first_block_of(t, number), end = first_block_of(t, number + 1);
    size_t first_unit = t->blocks[first].units.first, n_features = count_features(t);
    own->blocks = (span){first, end - first};
    own->units = (span){first_unit, t->blocks[end].units.first - first_unit};
    reserve_gradient_scratch(t, own);
    own->block_sums = reserve_zero_floats(&own->memory, N_BLOCK_SUMS, n_features);
    for (size_t kind = 0; kind < N_BLOCK_SUMS; kind++)
        own->sums[kind] = reserve_zeros(&own->memory, n_features, sizeof(double));
    own->floats = reserve_zeros(&own->memory, n_features, sizeof(float));
}

static bool reserve_trainer(trainer *t, int n_threads) {
    arena *memory = &t->memory;
    size_t n_units = count_visible(t), n_features = count_features(t);
    t->max_rows = t->plan.max_batch + (t->plan.n_chains ? t->plan.n_chains : t->plan.max_batch);
    t->types = find_types(memory, t->plan.groups, n_units);
    t->blocks = reserve(memory, n_units / BLOCK_UNITS + 2, sizeof(unit_block));
    size_t n_workers = count_workers(t, n_threads);
    t->workers = reserve_zeros(memory, n_workers, sizeof(worker));
    t->hidden_offset = reserve_zeros(memory, n_features, sizeof(float));
    t->hidden_shifts = reserve_zeros(memory, n_features, sizeof(float));
    t->visible_shifts = reserve_zeros(memory, n_units, sizeof(float));
    t->zeros = reserve_zeros(memory, n_features, sizeof(int16_t));
    reserve_contrast(t);
    if (memory->has_failed)
        return false;
    t->n_workers = n_workers;
    cut_blocks(t);
    for (size_t number = 0; number < n_workers; number++)
        open_worker(t, number);
    bool is_open = count_coupled(t) ? open_machine(t) : open_strips(t);
    for (size_t number = 0; number < n_workers; number++)
        is_open &= !t->workers[number].memory.has_failed;
    return is_open;
}

static void close_trainer(trainer *t) {
    close_strips(t);
    for (size_t number = 0; number < t->n_workers; number++)
        release_all(&t->workers[number].memory);
    release_all(&t->memory);
    free(t);
}

static trainer *open_trainer(const training_plan *plan, int n_threads) {
    trainer *t = calloc(1, sizeof *t);
    if (!t)
        return NULL;
    t->plan = *plan;
    if (reserve_trainer(t, n_threads))
        return t;
    close_trainer(t);
    return NULL;
}

static bool make_updates(step_plan step, training_run *run) {
    trainer *t = step.trainer;
    if (t->strips && !fills_its_blocks(&t->types, count_visible(t)))
        return true;
    if (t->strips && !run->is_continued)
        run_workers(t, step_own_blocks, &(step_plan){t, .only_rounds = true});
    for (; run->n_made < run->n_updates; run->n_made++) {
        minibatch batch = batch_of(run, run->n_made);
        weigh_rows(&t->gradient, batch.n_rows,
                   run->chains.data ? run->chains.n_rows : batch.n_rows);
        if (t->strips && !finish_rounding(t))
            return true;
        if (t->strips)
            contrast_rbm(t, &batch);
        else if (!contrast_machine(t, &batch))
            return false;
        take_step(&step, run, run->n_made);
        if (t->machine)
            symmetrise_couplings(t, run->adam);
    }
    return true;
}

static bool train_contrastive(trainer *t, training_run *run) {
    arena memory = {0};
    step_plan step = plan_steps(&memory, t, run->adam);
    unsigned mode = pool_flush_subnormals();
    bool is_done = !memory.has_failed && make_updates(step, run);
    pool_restore_float_mode(mode);
    release_all(&memory);
    return is_done;
}
