/* Instantiate every kernel for the including file's LANES, and export them as TABLE. */
#include "adam.h"
#include "blocks.h"
#include "chains.h"
#include "columns.h"
#include "enumerate.h"
#include "infer.h"
#include "multiply.h"
#include "outer_sum.h"
#include "pack.h"
#include "pseudolikelihood.h"
#include "transpose.h"
#include "word_training.h"

const kernel_table TABLE = {
    .name = TABLE_NAME,
    .infer = infer,
    .run_chains = run_chains,
    .add_outer_sum = add_outer_sum,
    .adam_step = adam_step,
    .pseudolikelihood = pseudolikelihood,
    .block_pseudolikelihood = block_pseudolikelihood,
    .condition_columns = condition_columns,
    .add_product = add_product,
    .enumerate = enumerate,
    .transpose = transpose,
    .draw_bits = draw_bits,
    .pack_bits = pack_bits,
    .count_bits = count_bits,
    .train_words = train_words,
    .predict_words = predict_words,
};
