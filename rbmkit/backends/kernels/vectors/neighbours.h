/* For each row of codes, the number of rows that agree with it in enough columns. */
#pragma once
#include "fixed/shorts.h"
#include "vectors/tiling.h"

/* A task compares so many rows with all others. Their codes lie a column at a time. */
enum { NEIGHBOUR_VECTORS = 4, NEIGHBOUR_ROWS = NEIGHBOUR_VECTORS * SHORT_LANES };

typedef struct {
    const neighbour_count *job;
    atomic_bool *has_failed;
} neighbour_plan;

/* Add to `counts` the neighbours among at most UINT16_MAX rows, from `first` to `end`. */
static void count_among(const neighbour_count *job, const shorts *block, size_t first, size_t end,
                        uint32_t *counts) {
    shorts found[NEIGHBOUR_VECTORS] = {0};
    for (size_t row = first; row < end; row++) {
        const uint16_t *codes = job->codes + row * job->n_cols;
        shorts matches[NEIGHBOUR_VECTORS] = {0};
        for (size_t col = 0; col < job->n_cols; col++) {
            UNROLLED
            for (size_t k = 0; k < NEIGHBOUR_VECTORS; k++)
                matches[k] -= (shorts)(block[col * NEIGHBOUR_VECTORS + k] == codes[col]);
        }
        UNROLLED
        for (size_t k = 0; k < NEIGHBOUR_VECTORS; k++)
            found[k] -= (shorts)(matches[k] >= job->min_matches);
    }
    for (size_t r = 0; r < NEIGHBOUR_ROWS; r++)
        counts[r] += found[r / SHORT_LANES][r % SHORT_LANES];
}

static void count_for_block(const void *context, size_t task) {
    const neighbour_plan *plan = context;
    const neighbour_count *job = plan->job;
    size_t first = task * NEIGHBOUR_ROWS, n_own = smaller(NEIGHBOUR_ROWS, job->n_own - first);
    shorts *block = allocate(job->n_cols * NEIGHBOUR_VECTORS * sizeof(shorts));
    if (!block) {
        *plan->has_failed = true;
        return;
    }
    for (size_t col = 0; col < job->n_cols; col++)
        for (size_t r = 0; r < NEIGHBOUR_ROWS; r++)
            block[col * NEIGHBOUR_VECTORS + r / SHORT_LANES][r % SHORT_LANES] =
                r < n_own ? job->own[(first + r) * job->n_cols + col] : 0;
    uint32_t counts[NEIGHBOUR_ROWS] = {0};
    for (size_t row = 0; row < job->n_rows; row += UINT16_MAX)
        count_among(job, block, row, smaller(row + UINT16_MAX, job->n_rows), counts);
    memcpy(job->counts + first, counts, n_own * sizeof(uint32_t));
    release(block);
}

static bool count_neighbours(const neighbour_count *job, int n_threads) {
    atomic_bool has_failed = false;
    size_t n_tasks = ceil_div(job->n_own, NEIGHBOUR_ROWS);
    pool_run(count_for_block, &(neighbour_plan){job, &has_failed}, n_tasks,
             threads_for(n_tasks * job->n_rows * job->n_cols, n_threads));
    return !has_failed;
}
