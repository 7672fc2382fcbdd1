/* The rows and the random keys of one update. */
#pragma once
#include "vectors/bits.h"
#include "vectors/random.h"

/* The indices at which an update's key is folded: as in `objectives/sml.py`, and for other uses. */
enum { SWEEPS, HIDDEN_STATES };
enum { JUMPS = 1 << 30, COMPLETING, ROUNDING };

typedef struct {
    const training_run *run;
    const size_t *order;
    size_t n_rows;
    uint64_t key;
} minibatch;

INLINE minibatch batch_of(const training_run *run, size_t update) {
    return (minibatch){run, run->order + run->edges[update],
                       run->edges[update + 1] - run->edges[update],
                       fold(run->key, run->first_update + update)};
}

INLINE uint64_t *data_row(const minibatch *batch, size_t row) {
    return words_of(batch->run->data, batch->order[row]);
}

INLINE const uint64_t *free_row(const minibatch *batch, size_t row) {
    return words_of(batch->run->free, batch->order[row]);
}

INLINE uint64_t key_of_sweeps(const minibatch *batch) {
    return batch->run->chains.data ? fold(batch->key, SWEEPS) : batch->key;
}

/* Keep the chains, which follow the data in `states`, and restart some as `with_restarts` does. */
static void keep_chains(const minibatch *batch, bit_rows states) {
    bit_rows chains = batch->run->chains;
    size_t n_restarts = (size_t)ceil(batch->run->restart_share * (double)chains.n_rows);
    memcpy(chains.data, words_of(states, batch->n_rows), count_bytes(chains));
    for (size_t row = 0; row < smaller(n_restarts, batch->n_rows); row++)
        memcpy(words_of(chains, (batch->key % chains.n_rows + row) % chains.n_rows),
               words_of(states, row), chains.n_words * sizeof(uint64_t));
}
