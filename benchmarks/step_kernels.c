/* The kernels of the training step, each by itself, on the strip of a model that one thread owns.
 */
#include "system.h"

#if defined(__AVX512BW__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

#include "training/strips.h"

enum { N_VISIBLE = 384, N_HIDDEN = 512, N_ROWS = 100, N_DOTTED = 10 };

static arena memory;
static fixed_model *model;
static adam_update adam;
static short_matrix sums;
static bit_rows visible, hidden;
static masked_vector masks[N_DOTTED * N_HIDDEN / SHORT_LANES];
static float *spare[3];

static layer zero_layer(void) {
    matrix weights = allocate_matrix(N_VISIBLE, N_HIDDEN);
    clear(weights);
    return (layer){weights, reserve_zeros(&memory, N_HIDDEN, sizeof(float)),
                   reserve_zeros(&memory, N_VISIBLE, sizeof(float))};
}

/* Each layer's states are N_ROWS rows of bits. */
void prepare(uint64_t *visible_bits, uint64_t *hidden_bits) {
    visible = (bit_rows){visible_bits, N_ROWS, N_VISIBLE / WORD_BITS};
    hidden = (bit_rows){hidden_bits, N_ROWS, N_HIDDEN / WORD_BITS};
    sums = reserve_shorts(&memory, N_ROWS, N_HIDDEN);
    for (size_t k = 0; k < sizeof spare / sizeof *spare; k++)
        spare[k] = reserve_zeros(&memory, N_HIDDEN, sizeof(float));
    adam = (adam_update){zero_layer(), zero_layer(), zero_layer(), zero_layer(), zero_layer()};
    adam.visible_offset = adam.hidden_offset = spare[0];
    adam.epsilon = 1;
    if (!model)
        model = open_fixed_model(adam.params, (column_set){0});
    round_fixed_model(model, 1);
}

void sparse_sums(void) {
    sum_by_rows(sums, model->up.origins, visible, (bit_rows){0}, model->up.weights);
}

void table_sums(void) {
    const fixed_layer *down = &model->down.slots;
    sum_by_tables(sums, repeated(down->origins, sums), hidden, N_HIDDEN, down->weights);
}

void dot_products(void) {
    short_matrix own = sums;
    own.n_rows = N_DOTTED;
    own.n_cols = N_VISIBLE;
    sum_by_dots(own, model, some_rows(hidden, 0, N_DOTTED), masks);
}

void rounding(void) {
    for (size_t unit = 0; unit < N_VISIBLE; unit++)
        measure_column(model, (span){unit, 1}, (ranges){spare[1], spare[2]});
}

void transposition_of_weights(void) {
    panel_matrix down = model->down.slots.weights;
    for (size_t first = 0; first < down.n_cols; first += down.width)
        transpose_panel(&model->down, model->up.weights, first);
}

void adam_rows(void) {
    for (size_t unit = 0; unit < N_VISIBLE; unit++)
        adam_row(&adam, unit, spare[0], spare[1]);
}
