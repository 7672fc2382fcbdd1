/* The working memory of training, and how it is shared out among threads.
 *
 * The visible units are cut into blocks of whole columns, whatever the threads. Each worker owns
 * some neighbouring blocks for the whole run: their weights, moments and gradient stay in its
 * core's cache. All sums across workers are exact, so their number cannot change a result.
 */
#pragma once
#include "fixed/bit_sums.h"
#include "fixed/dots.h"
#include "fixed/rounding.h"

enum {
    BLOCK_UNITS = 32,
    /* The gradient is summed in 16 bits over a run of so many rows, and in floats beyond. */
    RUN_ROWS = 256,
    RUN_WORDS = RUN_ROWS / WORD_BITS,
    /* The data and the chains each have rows of two weights, which differ by 1. */
    N_WEIGHT_CLASSES = 4,
};

/* What a worker adds up over its blocks, for each hidden unit. */
enum { SHIFTS, RANGE_SUMS, RANGE_WIDTHS, N_BLOCK_SUMS };

/* Some whole columns, and the number of groups and of Bernoulli units before them. */
typedef struct {
    span units;
    size_t n_groups_before, n_bernoulli_before;
} unit_block;

/* The part of an RBM that belongs to some neighbouring workers: a model of their visible units and
 * all hidden ones. It has those units' `states` for every row of an update, and their part of the
 * `hidden_sums`. The other matrices serve its sweeps. */
typedef struct {
    unit_block own;
    fixed_model *model;
    /* The units as they are drawn. If blocks of groups would be mostly padding, the model has no
     * groups, and its sums are sorted into these slots by `slot_of_unit`. */
    visible_layer drawn;
    uint32_t *slot_of_unit;
    bit_rows states, free, summed_states, summed_hidden;
    short_matrix hidden_sums, visible_sums;
    arena memory;
} strip;

/* The gradient as the product of the rows with their features, which are weighed and rounded.
 *
 * The data's weights sum to −`total`, and those of the chains to `total`. Each run of rows has its
 * own `terms`. `class_rows` has a mask of the rows for each of the `class_weights`. */
typedef struct {
    size_t n_data, n_rows;
    int32_t total, class_weights[N_WEIGHT_CLASSES];
    size_t class_ends[N_WEIGHT_CLASSES];
    bit_rows class_rows;
    panel_matrix *terms;
    float *by_visible, *by_features;
} gradient_factors;

typedef struct {
    _Alignas(LINE_BYTES) span blocks, units;
    strip *strip;
    /* Its rows' terms, summed over the data and over the chains. */
    int32_t *data_totals, *chain_totals;
    /* For each run of rows and each of its units, the rows in which that is on. */
    uint64_t *selections;
    /* The gradient of some blocks: from the last run of rows, and from those before. */
    short_matrix last_sums;
    matrix earlier_sums;
    matrix block_sums;
    double *sums[N_BLOCK_SUMS];
    /* The widest range of its visible units. */
    float width;
    /* Scratch. */
    float *floats;
    int16_t *integers, *slot_sums;
    uint64_t *slot_bits, *unit_bits;
    uint32_t *codes;
    vec *group_odds;
    masked_vector *masks;
    arena memory;
} worker;

typedef struct boltzmann_machine boltzmann_machine;

struct trainer {
    training_plan plan;
    visible_types types;
    size_t max_rows, n_blocks, max_block_units, n_workers, n_strips;
    unit_block *blocks;
    worker *workers;
    gradient_factors gradient;
    float *hidden_offset, *visible_shifts, *hidden_shifts;
    int16_t *zeros;
    /* An RBM has strips, the hidden states of all rows, and that layer's biases and ranges. */
    strip *strips;
    bit_rows hidden_states;
    fixed_layer hidden;
    unsigned divisor;
    bool uses_dots;
    /* A Boltzmann machine has this, and the visible states of all rows. */
    boltzmann_machine *machine;
    bit_rows states;
    arena memory;
};

INLINE size_t count_visible(const trainer *t) { return t->plan.params.weights.n_rows; }
INLINE size_t count_features(const trainer *t) { return t->plan.params.weights.n_cols; }
INLINE size_t count_coupled(const trainer *t) {
    return t->plan.sweep.columns ? count_visible(t) : 0;
}

INLINE void run_workers(const trainer *t, pool_task task, const void *context) {
    pool_run(task, context, t->n_workers, (int)t->n_workers);
}

/* A padded vector of zeros, with room for a load that starts at any of its entries. */
static void *reserve_zeros(arena *memory, size_t n_items, size_t item_bytes) {
    n_items = round_up(n_items, LINE_SHORTS) + LINE_SHORTS;
    void *zeros = reserve(memory, n_items, item_bytes);
    return zeros ? memset(zeros, 0, n_items * item_bytes) : NULL;
}

static bit_rows reserve_zero_bits(arena *memory, size_t n_rows, size_t n_bits) {
    size_t n_words = ceil_div(n_bits, WORD_BITS);
    return (bit_rows){reserve_zeros(memory, n_rows * n_words, sizeof(uint64_t)), n_rows, n_words};
}

static matrix reserve_zero_floats(arena *memory, size_t n_rows, size_t n_cols) {
    size_t stride = ((ceil_div(n_cols, ROW_PADDING) + 1) | 1) * ROW_PADDING;
    return (matrix){reserve_zeros(memory, n_rows * stride, sizeof(float)), n_rows, n_cols, stride};
}

/* The list ends with an empty block, which counts all groups and Bernoulli units. */
static void cut_blocks(trainer *t) {
    size_t n_units = count_visible(t);
    unit_block next = {0};
    while (next.units.first < n_units) {
        unit_block own = next;
        while (own.units.length < BLOCK_UNITS && end_of(own.units) < n_units) {
            size_t n_groups = next.n_groups_before;
            own.units.length +=
                next_column(&t->types, end_of(own.units), &next.n_groups_before).length;
            next.n_bernoulli_before += next.n_groups_before == n_groups;
        }
        next.units.first = end_of(own.units);
        t->max_block_units = larger(t->max_block_units, own.units.length);
        t->blocks[t->n_blocks++] = own;
    }
    t->blocks[t->n_blocks] = next;
}

/* The block at which a worker begins, for about equal numbers of units. */
static size_t first_block_of(const trainer *t, size_t number) {
    size_t unit = count_visible(t) * number / t->n_workers, block = 0;
    while (block < t->n_blocks &&
           t->blocks[block].units.first + t->blocks[block].units.length / 2 < unit)
        block++;
    return block;
}

/* Add floats on a grid so coarse that the sums are exact, and so the same in any order. */
INLINE void add_exactly(double *sums, const float *terms, size_t n_terms) {
    const double rounder = 0x1.8p20;
    for (size_t k = 0; k < n_terms; k++)
        sums[k] += (terms[k] + rounder) - rounder;
}
