/* Instantiate every kernel for the including file's LANES, and export them as TABLE. */
#include "fixed/chains.h"
#include "fixed/means.h"
#include "models/adam.h"
#include "models/blocks.h"
#include "models/chains.h"
#include "models/columns.h"
#include "models/drelu_moments.h"
#include "models/enumerate.h"
#include "models/infer.h"
#include "models/mean_field.h"
#include "pairwise/chains.h"
#include "pairwise/conditionals.h"
#include "pairwise/sparse.h"
#include "products/multiply.h"
#include "products/outer_sum.h"
#include "vectors/extent.h"
#include "vectors/neighbours.h"
#include "vectors/pack.h"
#include "models/pseudolikelihood.h"
#include "products/transpose.h"
#include "training/loop.h"
#include "words/training.h"

const kernel_table TABLE = {
    .name = TABLE_NAME,
    .n_unit_types = N_UNIT_TYPES,
    .infer = infer,
    .run_chains = run_chains,
    .open_fixed_model = open_fixed_model,
    .close_fixed_model = close_fixed_model,
    .round_fixed_model = round_fixed_model,
    .run_fixed_chains = run_fixed_chains,
    .infer_fixed = infer_fixed,
    .infer_drelu = infer_drelu,
    .run_pairwise_chains = run_pairwise_chains,
    .run_sparse_chains = run_sparse_chains,
    .condition_pairwise = condition_pairwise,
    .count_neighbours = count_neighbours,
    .add_outer_sum = add_outer_sum,
    .adam_step = adam_step,
    .open_trainer = open_trainer,
    .close_trainer = close_trainer,
    .train_contrastive = train_contrastive,
    .run_mean_field = run_mean_field,
    .pseudolikelihood = pseudolikelihood,
    .block_pseudolikelihood = block_pseudolikelihood,
    .condition_columns = condition_columns,
    .add_product = add_product,
    .enumerate = enumerate,
    .transpose = transpose,
    .draw_bits = draw_bits,
    .pack_bits = pack_bits,
    .find_extent = find_extent,
    .count_bits = count_bits,
    .train_words = train_words,
    .predict_words = predict_words,
};
