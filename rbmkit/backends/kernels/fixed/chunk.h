/* A chunk of chains that one task advances together: neighbours with the same free units.
 *
 * It keeps their visible states in the order of the slots, and both layers' integer sums.
 */
#pragma once
#include "fixed/rounding.h"
#include "fixed/sums.h"
#include "fixed/tables.h"

/* A layer's states for each chain: bits for the Bernoulli slots, and a code for each group. */
typedef struct {
    bit_rows bits;
    uint32_t *codes;
    size_t n_groups;
} layer_states;

/* One layer of the chains, and the states of the other that its sums were last made for. */
typedef struct {
    const fixed_layer *slots;
    short_matrix sums, origins;
    matrix bases;
    layer_states states, summed_inputs;
    bool has_sums;
} chunk_layer;

typedef struct {
    const fixed_model *model;
    const chain_run *run;
    const slot_layout *layout;
    size_t first, n_chains;
    chunk_layer hidden, visible;
    row_changes *changes;
    /* (bias − base) · v for each chain, and the part of that from its clamped units. */
    double *bias_gaps, *clamped_bias_gaps;
    /* Scratch for the slots of the groups, and for the float32 model's fields in a panel. */
    vec *block_scratch;
    matrix panel_scratch;
} chain_chunk;

INLINE uint32_t *codes_of(layer_states states, size_t chain) {
    return states.codes + chain * round_up(states.n_groups, LANES);
}

static layer_states reserve_states(arena *memory, size_t n_chains, size_t n_bits, size_t n_groups) {
    return (layer_states){
        reserve_bits(memory, n_chains, ceil_div(n_bits, WORD_BITS)),
        reserve(memory, n_chains * round_up(n_groups, LANES), sizeof(uint32_t)),
        n_groups,
    };
}

static void copy_states(layer_states to, layer_states from) {
    memcpy(to.bits.data, from.bits.data, to.bits.n_rows * to.bits.n_words * sizeof(uint64_t));
    if (to.n_groups)
        memcpy(to.codes, from.codes,
               to.bits.n_rows * round_up(to.n_groups, LANES) * sizeof(uint32_t));
}

/* Give each chain two lists, which hold one vector more than any layer can turn on. */
static row_changes *reserve_changes(arena *memory, size_t n_chains, size_t n_rows) {
    row_changes *changes = reserve(memory, n_chains, sizeof(row_changes));
    size_t length = n_rows + LANES;
    uint32_t *lists = reserve(memory, 2 * n_chains * length, sizeof(uint32_t));
    for (size_t chain = 0; chain < n_chains && !memory->has_failed; chain++)
        changes[chain] = (row_changes){.added = lists + 2 * chain * length,
                                       .removed = lists + (2 * chain + 1) * length};
    return changes;
}

/* A layer whose chains all have the origins of `slots`. */
static chunk_layer reserve_chunk_layer(arena *memory, const fixed_layer *slots, size_t n_chains,
                                       size_t n_bases) {
    size_t n_slots = slots->weights.n_cols;
    chunk_layer drawn = {
        .slots = slots,
        .sums = reserve_shorts(memory, n_chains, n_slots),
        .origins = {slots->origins, n_chains, n_slots, 0},
    };
    if (n_bases)
        drawn.bases = reserve_floats(memory, n_bases, n_slots);
    if (n_bases == 1)
        drawn.bases.stride = 0;
    return drawn;
}

static void reserve_chain_chunk(arena *memory, chain_chunk *chains, const visible_layer *down) {
    const chain_run *run = chains->run;
    const slot_layout *layout = chains->layout = &down->layout;
    size_t n_chains = chains->n_chains, n_hidden = run->hidden.units.weights.n_cols;
    size_t n_bases = run->betas ? 1 : 0;
    size_t n_hidden_bases = run->hidden.base.stride ? n_chains : n_bases;
    size_t n_visible_bases = run->visible.base.stride ? n_chains : n_bases;
    chunk_layer *hidden = &chains->hidden, *visible = &chains->visible;
    *hidden = reserve_chunk_layer(memory, &chains->model->up, n_chains, n_hidden_bases);
    *visible = reserve_chunk_layer(memory, &down->slots, n_chains, n_visible_bases);
    hidden->states = (layer_states){.bits = some_rows(run->hidden.states, chains->first, n_chains)};
    visible->summed_inputs = reserve_states(memory, n_chains, n_hidden, 0);
    visible->states = reserve_states(memory, n_chains, layout->n_bernoulli, layout->n_groups);
    hidden->summed_inputs = reserve_states(memory, n_chains, layout->n_bernoulli, layout->n_groups);
    if (run->free.data)
        hidden->origins = reserve_shorts(memory, n_chains, hidden->sums.n_cols);
    chains->changes = reserve_changes(memory, n_chains, larger(layout->n_units, n_hidden));
    chains->block_scratch =
        reserve(memory, layout->n_slots - layout->first_group_slot, sizeof(float));
    if (run->log_weights) {
        chains->bias_gaps = reserve(memory, n_chains, sizeof(double));
        chains->clamped_bias_gaps = reserve(memory, n_chains, sizeof(double));
        chains->panel_scratch = reserve_floats(memory, n_chains, PANEL_COLS);
    }
}

/* Sort a chain's units that are on into its bits and its codes, and list the clamped ones. */
static void load_visible(const chain_chunk *chains, size_t chain) {
    const slot_layout *layout = chains->layout;
    const uint64_t *row = words_of(chains->run->visible.states, chains->first + chain);
    uint64_t *bits = words_of(chains->visible.states.bits, chain);
    uint32_t *codes = codes_of(chains->visible.states, chain);
    row_changes *clamped = &chains->changes[chain];
    memset(bits, 0, chains->visible.states.bits.n_words * sizeof(uint64_t));
    for (size_t group = 0; group < layout->n_groups; group++)
        codes[group] = (uint32_t)layout->n_units;
    clamped->start = chains->model->up.origins;
    for (size_t w = 0; w < chains->run->visible.states.n_words; w++)
        FOR_EACH_BIT (bit, row[w] & low_bits(layout->n_units - w * WORD_BITS)) {
            uint32_t unit = (uint32_t)(w * WORD_BITS + bit), place = layout->places[unit];
            if (place == NO_PLACE)
                clamped->added[clamped->n_added++] = unit;
            else if (place < layout->first_group_slot)
                set_bit(bits, place);
            else
                codes[place - layout->first_group_slot] = unit;
        }
}

static void store_visible(const chain_chunk *chains, size_t chain) {
    const slot_layout *layout = chains->layout;
    uint64_t *row = words_of(chains->run->visible.states, chains->first + chain);
    const uint64_t *bits = words_of(chains->visible.states.bits, chain);
    const uint32_t *codes = codes_of(chains->visible.states, chain);
    for (size_t w = 0; w < chains->run->visible.states.n_words; w++)
        row[w] &= ~layout->drawn[w];
    set_units(row, layout, bits, codes);
}

static void load_chain_chunk(const chain_chunk *chains) {
    const chain_run *run = chains->run;
    for (size_t chain = 0; chain < chains->n_chains; chain++)
        load_visible(chains, chain);
    if (run->free.data)
        update_sums(chains->hidden.origins, chains->changes, chains->model->up.weights);
    if (!run->betas)
        return;
    for (size_t row = 0; row < chains->visible.bases.n_rows; row++)
        gather_slots(row_of(chains->visible.bases, row), chains->layout,
                     row_of(run->visible.base, chains->first + row), PADDING_BIAS);
    matrix bases = chains->hidden.bases;
    for (size_t row = 0; row < bases.n_rows; row++)
        pad_biases(row_of(bases, row), bases.n_cols, row_of(run->hidden.base, chains->first + row),
                   run->hidden.units.weights.n_cols);
}

/* List the rows that bring a chain's sums up to date: its flips, or else all that are on. */
INLINE void list_changes(row_changes *changes, const chunk_layer *drawn, layer_states inputs,
                         size_t chain, const uint32_t *rows) {
    const uint64_t *bits = words_of(inputs.bits, chain);
    const uint64_t *old_bits = words_of(drawn->summed_inputs.bits, chain);
    const uint32_t *codes = inputs.n_groups ? codes_of(inputs, chain) : NULL;
    const uint32_t *old_codes = codes_of(drawn->summed_inputs, chain);
    size_t n_words = inputs.bits.n_words, n_groups = inputs.n_groups;
    changes->n_added = changes->n_removed = 0;
    if (drawn->has_sums && extra_rows_for_bits(bits, old_bits, n_words) +
                                   extra_rows_for_codes(codes, old_codes, n_groups) <
                               0) {
        changes->start = short_row(drawn->sums, chain);
        list_flips(changes, bits, old_bits, n_words, rows);
        list_code_changes(changes, codes, old_codes, n_groups);
    } else {
        changes->start = short_row(drawn->origins, chain);
        list_bits(changes, bits, n_words, rows);
        list_codes(changes, codes, n_groups);
    }
}

INLINE void sum_by_lists(chain_chunk *chains, chunk_layer *drawn, layer_states inputs,
                         const uint32_t *rows) {
    for (size_t chain = 0; chain < chains->n_chains; chain++)
        list_changes(&chains->changes[chain], drawn, inputs, chain, rows);
    update_sums(drawn->sums, chains->changes, drawn->slots->weights);
}

INLINE void note_sums(chunk_layer *drawn, layer_states inputs) {
    copy_states(drawn->summed_inputs, inputs);
    drawn->has_sums = true;
}

/* It leaves the lists of changes, which annealing reads. */
static void sum_upward(chain_chunk *chains) {
    sum_by_lists(chains, &chains->hidden, chains->visible.states, chains->layout->units);
    note_sums(&chains->hidden, chains->visible.states);
}

static void sum_downward(chain_chunk *chains) {
    chunk_layer *visible = &chains->visible;
    layer_states inputs = chains->hidden.states;
    size_t n_hidden = chains->model->source.weights.n_cols;
    bit_rows before = visible->has_sums ? visible->summed_inputs.bits : (bit_rows){0};
    if (tables_pay(inputs.bits, before, n_hidden))
        sum_by_tables(visible->sums, visible->origins, inputs.bits, n_hidden,
                      visible->slots->weights);
    else
        sum_by_lists(chains, visible, inputs, NULL);
    note_sums(visible, inputs);
}
