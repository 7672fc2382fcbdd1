/* The hidden means and draws of the rounded model, for training.
 *
 * With chains and means from the same weights, an update follows the gradient of the rounded model.
 */
#pragma once
#include "fixed/chains.h"
#include "units/bernoulli.h"

typedef struct {
    const fixed_model *model;
    const inference *job;
    size_t n_tasks;
    atomic_bool *has_failed;
} fixed_means_plan;

static void store_rounded_means(const fixed_means_plan *plan, size_t row, const int16_t *sums) {
    const inference job = *plan->job;
    chain_fields fields = {&plan->model->up, sums, .resolution = resolution_of(plan->model)};
    stream numbers = open_stream(fold(job.key, row), 0);
    for (size_t col = 0; col < job.means.n_cols; col += LANES) {
        vec x = model_fields(&fields, col), odds = minority_odds(x);
        store_within(row_of(job.means, row), col, job.means.n_cols, sigmoid_given(x, odds));
        if (job.draws.data)
            put_bits(words_of(job.draws, row), col, draw_units(&numbers, x, odds));
    }
}

/* A task takes every n-th row, since data rows and chains may differ in how many units are on. */
static void infer_fixed_task(const void *context, size_t task) {
    const fixed_means_plan *plan = context;
    const fixed_layer *up = &plan->model->up;
    bit_rows rows = plan->job->bits;
    size_t n_rows = ceil_div(rows.n_rows - task, plan->n_tasks);
    arena memory = {0};
    short_matrix sums = reserve_shorts(&memory, n_rows, up->weights.n_cols);
    row_changes *changes = reserve_changes(&memory, n_rows, up->weights.n_rows);
    if (memory.has_failed) {
        *plan->has_failed = true;
    } else {
        for (size_t k = 0; k < n_rows; k++) {
            changes[k].start = up->origins;
            list_bits(&changes[k], words_of(rows, task + k * plan->n_tasks), rows.n_words, NULL);
        }
        update_sums(sums, changes, up->weights);
        for (size_t k = 0; k < n_rows; k++)
            store_rounded_means(plan, task + k * plan->n_tasks, short_row(sums, k));
    }
    release_all(&memory);
}

static bool infer_fixed(const fixed_model *model, const inference *job, int n_threads) {
    size_t n_rows = job->bits.n_rows;
    n_threads = threads_for(product_work(n_rows, job->units.weights) / 2, n_threads);
    size_t n_tasks = smaller(round_up(ceil_div(n_rows, MAX_CHUNK_CHAINS), n_threads), n_rows);
    atomic_bool has_failed = false;
    fixed_means_plan plan = {model, job, n_tasks, &has_failed};
    pool_run(infer_fixed_task, &plan, n_tasks, n_threads);
    return !has_failed;
}
