/* AdaGrad (Duchi, Hazan & Singer, 2011) on the rows that a batch touched, with one sum of squares
 * for a row's vector and one for its bias. A row's gradients are added in the order of their slots,
 * whichever thread has the row.
 */
#pragma once
#include "words/context.h"

enum { NO_ROW = -1 };

/* Slot s holds a gradient for row targets[s]. `heads`, by row, and `links`, by slot, chain the
 * slots of one row; between batches every head is NO_ROW. */
typedef struct {
    matrix slots;
    int32_t *targets, *links, *heads;
} sparse_gradient;

/* Step one row. This overwrites `gradient`. */
INLINE void step_row(const word_training *job, size_t row, float *gradient) {
    size_t n_cols = job->table.n_cols;
    float *values = row_of(job->table, row), *squares = job->squares + 2 * row;
    float rate = row < 2 * job->n_words ? job->word_rate : job->shared_rate;
    float by_bias = gradient[n_cols - 1];
    gradient[n_cols - 1] = 0;
    squares[0] += dot(gradient, gradient, n_cols) / (float)(n_cols - 1);
    squares[1] += by_bias * by_bias;
    add_scaled(values, -rate / sqrtf(squares[0]), gradient, n_cols);
    values[n_cols - 1] -= rate / sqrtf(squares[1]) * by_bias;
}

/* Each task takes runs of consecutive rows, so that threads share few cache lines of `heads` and
 * `squares`. */
INLINE bool is_in_part(int32_t row, uint32_t part, uint32_t n_parts) {
    return row != NO_ROW && (uint32_t)row / ROW_PADDING % n_parts == part;
}

/* `firsts` is scratch with an entry for every slot. */
static void step_part(const word_training *job, const sparse_gradient *g, size_t part,
                      size_t n_parts, int32_t *firsts) {
    size_t n_rows = 0;
    for (size_t slot = g->slots.n_rows; slot-- > 0;) {
        int32_t row = g->targets[slot];
        if (!is_in_part(row, part, n_parts))
            continue;
        if ((g->links[slot] = g->heads[row]) == NO_ROW)
            firsts[n_rows++] = row;
        g->heads[row] = (int32_t)slot;
    }
    for (size_t i = 0; i < n_rows; i++) {
        int32_t row = firsts[i], slot = g->heads[row], ahead = firsts[smaller(i + 2, n_rows - 1)];
        prefetch_row(job->table, ahead);
        prefetch_row(g->slots, g->heads[ahead]);
        float *sum = row_of(g->slots, slot);
        while ((slot = g->links[slot]) != NO_ROW)
            add_scaled(sum, 1, row_of(g->slots, slot), g->slots.n_cols);
        step_row(job, row, sum);
        g->heads[row] = NO_ROW;
    }
}
