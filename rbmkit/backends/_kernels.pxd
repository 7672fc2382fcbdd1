# The declarations of kernels/kernels.h, which documents them.
from libc.stdint cimport int32_t, uint16_t, uint32_t, uint64_t


cdef extern from "kernels.h" nogil:
    const float c_padding_bias "PADDING_BIAS"

    cpdef enum:
        ROW_PADDING, REFRESH_STEPS, FIXED_SLICE_STEPS, TABULATED_INPUTS, MAX_BLOCK_SIZE
        CHUNK_TOKENS, NOISE_GROUP, NORMALIZER_ROWS, END_OF_SENTENCE, N_SHAPE_ROWS
        N_COLUMN_SETTINGS, MAX_EXCLUSIVE_BITS

    ctypedef struct matrix:
        float *data
        size_t n_rows, n_cols, stride
        bint is_transposed

    ctypedef struct bit_rows:
        uint64_t *data
        size_t n_rows, n_words

    ctypedef struct layer:
        matrix weights
        float *bias
        float *input_bias

    ctypedef struct inference:
        layer units
        bit_rows bits, draws
        matrix values, means
        double *free_energy
        uint64_t key

    ctypedef struct column:
        uint32_t type, first_unit, n_units, n_levels
        float first_value

    ctypedef struct column_set:
        const column *columns
        size_t n_columns

    ctypedef struct chain_layer:
        layer units
        bit_rows states
        matrix values, base, shapes
        column_set columns
        const uint64_t *bernoulli
        const uint64_t *continuous

    ctypedef struct chain_run:
        chain_layer visible, hidden
        bint from_hidden, to_hidden
        size_t n_steps, first_step, first_chain, n_paths
        uint64_t key
        const uint64_t *chain_keys
        const double *betas
        double *log_weights
        bit_rows free

    ctypedef struct fixed_model

    ctypedef struct column_run:
        layer up, gradient
        matrix rows, fields, shifts
        column_set columns
        size_t n_tasks, max_levels
        double *values
        double *log_probabilities
        float gradient_scale

    ctypedef struct mean_field_run:
        layer up, gradient
        matrix rows, weights, means, hidden_means
        column_set columns
        const float *rates
        size_t n_steps
        float damping

    ctypedef struct outer_sum:
        bit_rows rows
        matrix means
        const float *weights
        float keep, scale
        layer target

    ctypedef struct adam_update:
        layer params, gradient, first, second, average
        bit_rows connections
        matrix by_column
        const float *row_gains
        const float *row_l1s
        float l1_reach
        const float *visible_offset
        const float *hidden_offset
        float rate, gradient_scale, weight_decay, beta1, beta2, epsilon, averaging
        float hidden_bias_gain

    ctypedef struct sparse_matrix:
        const int32_t *starts
        const int32_t *indices
        const float *values
        size_t n_rows

    ctypedef struct smooth_part:
        sparse_matrix functions, transposed
        matrix values, first, second

    ctypedef struct smooth_state:
        smooth_part weights, couplings, visible_bias, hidden_bias
        matrix gains, slopes, sharpness
        float hidden_gain, coupling_decay, small_norm
        double warm_up

    ctypedef struct adam_state:
        adam_update arrays
        const smooth_state *smooth
        double *hidden_offset
        size_t n_steps, offset_period
        double usual_share, beta1, beta2, epsilon, averaging, stream_updates, share_memory

    ctypedef struct training_plan:
        layer params
        column_set groups, sweep
        size_t max_batch, n_chains, n_steps, n_completing, n_anchors

    ctypedef struct trainer

    ctypedef struct jump_state:
        size_t age
        double rate, min_rate, share

    ctypedef struct training_run:
        bit_rows data, free, chains
        const size_t *order
        const size_t *edges
        const double *fractions_done
        size_t n_updates, first_update, batch_size, n_made
        uint64_t key
        bint is_streaming, is_continued
        double learning_rate, weight_decay, restart_share
        adam_state *adam
        jump_state *jumps

    ctypedef struct pseudolikelihood_run:
        layer up, down, gradient
        bit_rows rows
        double *values
        float gradient_scale

    ctypedef struct block_run:
        layer up, gradient
        bit_rows rows
        size_t n_blocks
        const uint32_t *starts
        const uint32_t *units
        double *values
        float gradient_scale

    ctypedef struct enumeration:
        layer units
        uint64_t first_block
        size_t n_blocks, block_size
        double *log_sums

    ctypedef struct drelu_inference:
        matrix fields, shapes, statistics, draws
        double *cumulants
        const uint64_t *row_keys

    ctypedef struct pairwise_run:
        layer units, up, down
        const float *hidden_base
        column_set columns
        const uint64_t *bernoulli
        const uint64_t *chain_keys
        bit_rows states, free
        size_t n_steps, first_step
        uint64_t key
        const float *base
        const double *betas
        double *gaps
        double *log_weights

    ctypedef struct sparse_run:
        size_t n_units, n_steps, first_step
        const int32_t *starts
        const int32_t *neighbours
        const float *couplings
        const float *bias
        const float *base
        const uint64_t *chain_keys
        bit_rows states, free
        uint64_t key
        const double *betas
        double *gaps
        double *log_weights

    ctypedef struct pairwise_conditionals:
        matrix fields
        column_set groups
        const uint64_t *bernoulli
        bit_rows rows
        double *values

    ctypedef struct neighbour_count:
        const uint16_t *codes
        const uint16_t *own
        size_t n_rows, n_own, n_cols
        uint16_t min_matches
        uint32_t *counts

    ctypedef struct packing:
        const void *data
        size_t n_cols, cell_bytes
        uint64_t one
        bit_rows bits

    ctypedef struct extent:
        float low, high
        bint two_valued

    ctypedef struct word_training:
        matrix table
        float *squares
        size_t n_words, context_size, n_tokens, n_noise, batch_size
        const int32_t *tokens
        const int32_t *noise
        const float *offsets
        bint learns_log_z
        float word_rate, shared_rate, dropout
        uint64_t key

    ctypedef struct word_prediction:
        matrix contexts, outputs, probabilities
        double *log_z

    ctypedef struct kernel_table:
        const char *name
        size_t n_unit_types
        bint (*infer)(const inference *, int) noexcept nogil
        bint (*run_chains)(const chain_run *, int) noexcept nogil
        fixed_model *(*open_fixed_model)(layer, column_set) noexcept nogil
        void (*close_fixed_model)(fixed_model *) noexcept nogil
        float (*round_fixed_model)(fixed_model *, int) noexcept nogil
        bint (*run_fixed_chains)(const fixed_model *, const chain_run *, int) noexcept nogil
        bint (*infer_fixed)(const fixed_model *, const inference *, int) noexcept nogil
        void (*infer_drelu)(const drelu_inference *, int) noexcept nogil
        bint (*run_pairwise_chains)(const pairwise_run *, int) noexcept nogil
        bint (*run_sparse_chains)(const sparse_run *, int) noexcept nogil
        bint (*condition_pairwise)(const pairwise_conditionals *, int) noexcept nogil
        bint (*count_neighbours)(const neighbour_count *, int) noexcept nogil
        bint (*add_outer_sum)(const outer_sum *, int) noexcept nogil
        bint (*adam_step)(const adam_update *, int) noexcept nogil
        trainer *(*open_trainer)(const training_plan *, int) noexcept nogil
        void (*close_trainer)(trainer *) noexcept nogil
        bint (*train_contrastive)(trainer *, training_run *) noexcept nogil
        bint (*run_mean_field)(const mean_field_run *, int) noexcept nogil
        bint (*pseudolikelihood)(const pseudolikelihood_run *, int) noexcept nogil
        bint (*block_pseudolikelihood)(const block_run *, int) noexcept nogil
        bint (*condition_columns)(const column_run *, int) noexcept nogil
        void (*add_product)(matrix, matrix, bit_rows, matrix, int) noexcept nogil
        bint (*enumerate)(const enumeration *, int) noexcept nogil
        void (*transpose)(matrix, matrix, int) noexcept nogil
        void (*draw_bits)(matrix, const uint64_t *, bit_rows, int) noexcept nogil
        bint (*pack_bits)(const packing *, int) noexcept nogil
        extent (*find_extent)(matrix) noexcept nogil
        void (*count_bits)(bit_rows, const double *, double *) noexcept nogil
        bint (*train_words)(const word_training *, int) noexcept nogil
        void (*predict_words)(const word_prediction *, int) noexcept nogil

    const kernel_table *supported_kernels(size_t index)
