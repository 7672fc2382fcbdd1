/* The kernels' interface: plain records, and one table of functions per instruction set.
 *
 * Every result is computed in an order that does not depend on `n_threads`. Functions that
 * return `bool` return false when they run out of memory.
 */
#ifndef RBMKIT_KERNELS_H
#define RBMKIT_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A "padded" row can be read up to the next multiple of this many floats. */
#define ROW_PADDING 16

/* Biases are padded with this value, so that Bernoulli units in the padding are never on.
 * Other types never read the padding. */
#define PADDING_BIAS (-1e30f)

/* Chains sum their fields afresh this often, so that rounding errors cannot build up. */
#define REFRESH_STEPS 32

/* Fixed-point sums never drift, but each call pays to start, so it is given this many sweeps. */
#define FIXED_SLICE_STEPS 64

/* Enumeration tabulates this many of the inputs, and loops over the states of the rest. */
#define TABULATED_INPUTS 6

/* The largest number of units in a block of the generalized pseudolikelihood. */
#define MAX_BLOCK_SIZE 16

/* The largest number of bits in a run of exclusive ones. */
#define MAX_EXCLUSIVE_BITS 4096

/* A batch of tokens is cut into chunks, and a chunk into groups that share their noise words. */
#define CHUNK_TOKENS 64
#define NOISE_GROUP 16

/* The word that ends a sentence, and stands before the next. */
#define END_OF_SENTENCE 0

/* A learned log Z(h) has a row of linear coefficients, and one of quadratic ones. */
#define NORMALIZER_ROWS 2

/* A row-major matrix; `stride` counts floats. A null `data` marks an argument left out.
 * The weights of a product may be column-major instead, which `is_transposed` says. */
typedef struct {
    float *data;
    size_t n_rows, n_cols, stride;
    bool is_transposed;
} matrix;

/* Rows of binary units: unit i is bit i % 64 of word i / 64, and unused bits are zero. */
typedef struct {
    uint64_t *data;
    size_t n_rows, n_words;
} bit_rows;

/* One direction of the model: fields = bias + inputs · weights, both padded. */
typedef struct {
    matrix weights;
    float *bias;
    float *input_bias;
} layer;

/* Condition Bernoulli units on `bits`, or else on `values`, and fill in the outputs given. */
typedef struct {
    layer units;
    bit_rows bits;
    matrix values;
    matrix means;
    bit_rows draws;
    double *free_energy;
    uint64_t key;
} inference;

/* One variable of a layer, whose `type` is an index into the list in `units/types.h`.
 *
 * Only `condition_columns` reads the levels, which are the states that it sums over. In a column of
 * several units each level turns on the next unit. Otherwise each adds 1 to `first_value`. */
typedef struct {
    uint32_t type, first_unit, n_units, n_levels;
    float first_value;
} column;

typedef struct {
    const column *columns;
    size_t n_columns;
} column_set;

/* The padded rows of the `shapes` of dReLU units. A scale is 1 / √γ. */
enum { SCALE_PLUS, SCALE_MINUS, THETA_PLUS, THETA_MINUS, N_SHAPE_ROWS };

/* Fill in the outputs given, for dReLU units: each row's sum of `cumulants`, its `draws` by its
 * key, and the means of the four `statistics`, side by side. */
typedef struct {
    matrix fields, shapes, statistics, draws;
    double *cumulants;
    const uint64_t *row_keys;
} drelu_inference;

/* One layer of a set of chains, with a row for each chain.
 *
 * `units` gives the layer's fields from the other layer. Discrete units have their states in
 * `states`, and continuous ones in `values`; each is 0 for the other kind. A layer of Bernoulli
 * units alone has no `columns`. Any other lists them, sorted by type, and has masks of its
 * `bernoulli` and `continuous` units. `base` holds the fields at β = 0, with a stride of 0 if all
 * chains share them. A layer of dReLU units has `shapes`. */
typedef struct {
    layer units;
    bit_rows states;
    matrix values, base, shapes;
    column_set columns;
    const uint64_t *bernoulli, *continuous;
} chain_layer;

/* Advance Gibbs chains in place. The first sweep may start, and the last stop, at the hidden layer.
 *
 * A chain's random numbers depend on `key`, the step, and its index counted from `first_chain` or
 * else its entry of `chain_keys`. With `betas` the chains anneal, and add to their `log_weights`.
 * The betas have n_steps + 1 rows, `n_paths` apart: 1 if all chains share them, and otherwise each
 * chain has a column. With `free`, all other visible units are clamped. */
typedef struct {
    chain_layer visible, hidden;
    bool from_hidden, to_hidden;
    size_t n_steps, first_step, first_chain, n_paths;
    uint64_t key;
    const uint64_t *chain_keys;
    const double *betas;
    double *log_weights;
    bit_rows free;
} chain_run;

/* A model's weights rounded to 16 bits, in both directions. See `fixed/model.h`.
 *
 * Its hidden units are Bernoulli, and its visible units Bernoulli or in softmax groups. Only the
 * table that opened it may use it. */
typedef struct fixed_model fixed_model;

/* Σ log p(column | the others) for `rows`, whose hidden `fields` are given. The hidden units must
 * be Bernoulli.
 *
 * The columns are split among tasks, and each task has its own rows of results: the sums in
 * `values`, and the `log_probabilities` of its last column's levels. With `shifts`, which receives
 * the gradient with respect to the hidden fields, it adds the other terms to `gradient`. */
typedef struct {
    layer up, gradient;
    matrix rows, fields, shifts;
    column_set columns;
    size_t n_tasks, max_levels;
    double *values, *log_probabilities;
    float gradient_scale;
} column_run;

/* Mean field over the cells of `rows` that are NaN, or whose entry of `weights` (rows × columns) is
 * positive. It fills in the two layers' means if they are given. If there is a `gradient`, it adds
 * that of the weighted log loss. */
typedef struct {
    layer up, gradient;
    matrix rows, weights, means, hidden_means;
    column_set columns;
    const float *rates;
    size_t n_steps;
    float damping;
} mean_field_run;

/* target = keep · target + scale · Σ weights[r] · rows[r] ⊗ means[r], and likewise the biases. */
typedef struct {
    bit_rows rows;
    matrix means;
    const float *weights;
    float keep, scale;
    layer target;
} outer_sum;

/* The padded rows of an `adam_update`'s `by_column`. */
enum { COLUMN_GAINS, COLUMN_DECAYS, COLUMN_L1S, N_COLUMN_SETTINGS };

/* One centred Adam step. All five records are laid out as the model's upward layer. With
 * `connections`, which has a bit for each weight, only the weights whose bits are set move. Any
 * `row_gains` multiply the rate. With `by_column`, each column has its own gain, a decay in the
 * place of `weight_decay`, and an l1 penalty that `row_l1s` multiply and that halves at `l1_reach`.
 */
typedef struct {
    layer params, gradient, first, second, average;
    matrix by_column;
    const float *row_gains, *row_l1s;
    float l1_reach;
    bit_rows connections;
    const float *visible_offset, *hidden_offset;
    float rate, gradient_scale, weight_decay, beta1, beta2, epsilon, averaging, hidden_bias_gain;
} adam_update;

/* Compressed sparse rows. */
typedef struct {
    const int32_t *starts, *indices;
    const float *values;
    size_t n_rows;
} sparse_matrix;

/* Coefficients θ with Adam's moments, none of them padded. `functions` is units × functions, and
 * no function reaches beyond one column's units. */
typedef struct {
    sparse_matrix functions, transposed;
    matrix values, first, second;
} smooth_part;

/* The state of `SmoothAdam`. The biases' coefficients are single rows, and those of the hidden ones
 * have no functions. `gains`, `slopes` and `sharpness` have the shape of the couplings' θ. */
typedef struct {
    smooth_part weights, couplings, visible_bias, hidden_bias;
    matrix gains, slopes, sharpness;
    float hidden_gain, coupling_decay, small_norm;
    double warm_up;
} smooth_state;

/* The constants of `optimizers.Adam`, and the state that its steps change. `arrays` lacks the
 * gradient, the hidden offset and what varies from step to step. With `smooth`, that has the
 * moments. */
typedef struct {
    adam_update arrays;
    const smooth_state *smooth;
    double *hidden_offset;
    size_t n_steps, offset_period;
    double usual_share, beta1, beta2, epsilon, averaging, stream_updates, share_memory;
} adam_state;

/* A model to train by SML, or by CD if it has no persistent chains, and the sizes of its updates.
 *
 * It is an RBM, unless there is a `sweep`, which lists the columns as a `pairwise_run` does. The
 * weights are then the couplings and those of any hidden units, side by side. `groups` are the
 * softmax columns, in rising order. A row's missing values get `n_completing` sweeps. Jumps
 * lead near the first `n_anchors` rows of a batch. */
typedef struct {
    layer params;
    column_set groups, sweep;
    size_t max_batch, n_chains, n_steps, n_completing, n_anchors;
} training_plan;

/* The threads' working memory for a plan, whose arrays must outlive it. See `training/loop.h`. */
typedef struct trainer trainer;

/* How a Boltzmann machine's chains jump, as in `PersistentContrast`. The updates advance its `age`,
 * and the `rate` at which offers are taken. */
typedef struct {
    size_t age;
    double rate, min_rate, share;
} jump_state;

/* Updates, of which number k takes the rows of `data` that order[edges[k]] to order[edges[k + 1] −
 * 1] name. If they have `free` units, new draws of those are written back.
 *
 * `chains` has the hidden states of an RBM's persistent chains, or the visible ones of a Boltzmann
 * machine's. Without `adam` the steps are plain SGD. `n_made` counts the updates that were made. A
 * run `is_continued` if nothing has changed the parameters since the trainer's last one. */
typedef struct {
    bit_rows data, free, chains;
    const size_t *order, *edges;
    const double *fractions_done;
    size_t n_updates, first_update, batch_size, n_made;
    uint64_t key;
    bool is_streaming, is_continued;
    double learning_rate, weight_decay, restart_share;
    adam_state *adam;
    jump_state *jumps;
} training_run;

/* Per-row log pseudolikelihood and, if `gradient` is given, the gradient of minus its sum. */
typedef struct {
    layer up, down;
    bit_rows rows;
    double *values;
    layer gradient;
    float gradient_scale;
} pseudolikelihood_run;

/* The same for blocks of units. Block k is units[starts[k]] to units[starts[k + 1] − 1]. */
typedef struct {
    layer up;
    bit_rows rows;
    size_t n_blocks;
    const uint32_t *starts, *units;
    double *values;
    layer gradient;
    float gradient_scale;
} block_run;

/* log Σ exp(−F) over each of `n_blocks` runs of `block_size` × 2^TABULATED_INPUTS input states. */
typedef struct {
    layer units;
    uint64_t first_block;
    size_t n_blocks, block_size;
    double *log_sums;
} enumeration;

/* Advance chains of a Boltzmann machine in place, as `chain_run` does an RBM's.
 *
 * The weights of `units` are the couplings, and the input biases their biases. `columns` lists all
 * columns in their order, and `bernoulli` masks the bits. A record of several bits is a run of
 * exclusive ones, and comes before their own records. Any hidden units have the directions `up` and
 * `down`. With a `base`, all chains follow the n_steps + 1 `betas`. Their `gaps`, which are
 * (b − base + J v / 2) · v, are then kept up to date, and their `log_weights` added to. */
typedef struct {
    layer units, up, down;
    column_set columns;
    const uint64_t *bernoulli, *chain_keys;
    bit_rows states, free;
    size_t n_steps, first_step;
    uint64_t key;
    const float *base, *hidden_base;
    const double *betas;
    double *gaps, *log_weights;
} pairwise_run;

/* The same for bits on a sparse graph. The `neighbours` of a unit, and its `couplings` to them, are
 * those from `starts[unit]` to `starts[unit + 1]`. */
typedef struct {
    size_t n_units, n_steps, first_step;
    const int32_t *starts, *neighbours;
    const float *couplings, *bias, *base;
    const uint64_t *chain_keys;
    bit_rows states, free;
    uint64_t key;
    const double *betas;
    double *gaps, *log_weights;
} sparse_run;

/* Turn padded `fields` into each unit's probability. With `rows`, those states are subtracted from
 * the probabilities, and `values` gets each row's Σ log p(a column's state). */
typedef struct {
    matrix fields;
    column_set groups;
    const uint64_t *bernoulli;
    bit_rows rows;
    double *values;
} pairwise_conditionals;

/* For each of the rows `own`, count the rows of `codes` that match it in `min_matches` columns or
 * more. There are at most UINT16_MAX columns. */
typedef struct {
    const uint16_t *codes, *own;
    size_t n_rows, n_own, n_cols;
    uint16_t min_matches;
    uint32_t *counts;
} neighbour_count;

/* Contiguous rows of numbers, each `cell_bytes` wide. `one` is the bit pattern of 1 in their type.
 */
typedef struct {
    const void *data;
    size_t n_cols, cell_bytes;
    uint64_t one;
    bit_rows bits;
} packing;

/* The range of some numbers, and whether they all lie at its two ends. */
typedef struct {
    float low, high;
    bool two_valued;
} extent;

/* Train on a run of tokens, before which `context_size` more can be read.
 *
 * The rows of `table` are each word's input vector, each word's output vector, the weights of each
 * position, and the normaliser. Its last column is the biases, and its padding is zero. `noise` has
 * `n_noise` words for each group of each chunk; with none, the objective is the softmax.
 */
typedef struct {
    matrix table;
    float *squares;
    size_t n_words, context_size;
    const int32_t *tokens, *noise;
    size_t n_tokens, n_noise, batch_size;
    const float *offsets;
    bool learns_log_z;
    float word_rate, shared_rate, dropout;
    uint64_t key;
} word_training;

/* p(w | h) ∝ exp(h · outputs[w]) for each context h, and the log of its normaliser. */
typedef struct {
    matrix contexts, outputs, probabilities;
    double *log_z;
} word_prediction;

typedef struct {
    const char *name;
    size_t n_unit_types;
    bool (*infer)(const inference *, int n_threads);
    bool (*run_chains)(const chain_run *, int n_threads);
    /* Null if memory runs out. `up` and the `groups`, in rising order, must outlive the model. */
    fixed_model *(*open_fixed_model)(layer up, column_set groups);
    void (*close_fixed_model)(fixed_model *);
    /* Round the present parameters. Returns the scale, or 0 if they do not fit. */
    float (*round_fixed_model)(fixed_model *, int n_threads);
    /* `run_chains` for a model that fits, with one path for all chains and without `to_hidden`.
     * The run's downward weights are not read. Null `log_weights` save the work of weighing, and
     * a run `from_hidden` must have none. */
    bool (*run_fixed_chains)(const fixed_model *, const chain_run *, int n_threads);
    /* The means and draws of `infer`, for rows of bits that are valid states. */
    bool (*infer_fixed)(const fixed_model *, const inference *, int n_threads);
    void (*infer_drelu)(const drelu_inference *, int n_threads);
    bool (*run_pairwise_chains)(const pairwise_run *, int n_threads);
    bool (*run_sparse_chains)(const sparse_run *, int n_threads);
    bool (*condition_pairwise)(const pairwise_conditionals *, int n_threads);
    bool (*count_neighbours)(const neighbour_count *, int n_threads);
    bool (*add_outer_sum)(const outer_sum *, int n_threads);
    bool (*adam_step)(const adam_update *, int n_threads);
    /* Null if memory runs out. */
    trainer *(*open_trainer)(const training_plan *, int n_threads);
    void (*close_trainer)(trainer *);
    /* It stops early if an RBM's weights do not fit into 16 bits. */
    bool (*train_contrastive)(trainer *, training_run *);
    bool (*run_mean_field)(const mean_field_run *, int n_threads);
    bool (*pseudolikelihood)(const pseudolikelihood_run *, int n_threads);
    bool (*block_pseudolikelihood)(const block_run *, int n_threads);
    bool (*condition_columns)(const column_run *, int n_threads);
    /* sums += left · right, of which the first and the last are padded. */
    void (*add_product)(matrix sums, matrix left, bit_rows bits, matrix right, int n_threads);
    bool (*enumerate)(const enumeration *, int n_threads);
    void (*transpose)(matrix source, matrix target, int n_threads);
    void (*draw_bits)(matrix probabilities, const uint64_t *row_keys, bit_rows bits, int n_threads);
    /* False unless every cell is 0 or 1. */
    bool (*pack_bits)(const packing *, int n_threads);
    /* Both ends are NaN if any cell is. The matrix needs no padding, and must not be empty. */
    extent (*find_extent)(matrix);
    void (*count_bits)(bit_rows rows, const double *weights, double *counts);
    bool (*train_words)(const word_training *, int n_threads);
    void (*predict_words)(const word_prediction *, int n_threads);
} kernel_table;

/* The `index`-th fastest table that this processor can run, or null past the last. */
const kernel_table *supported_kernels(size_t index);

#endif
