/* An RBM's rounded weights in training, as strips of visible units.
 *
 * A strip's workers draw its visible units, and sum its part of the hidden fields. So only those
 * parts and the hidden bits cross between strips, and no weight does. Workers that share a strip
 * share out its rows instead, and each reads all of its weights.
 */
#pragma once
#include "training/step.h"

enum {
    /* Up to so many downward sums in an update, dot products beat transposing the weights. */
    MAX_DOTTED_SUMS = 12,
    /* A strip with fewer groups would leave its blocks mostly padding. */
    MIN_STRIP_GROUPS = 2 * WIDEST_BLOCK,
};

/* With more slots for each unit than this, it is quicker to sum by units and then sort the sums. */
#define MAX_SUMMED_SLOTS 1.4

INLINE size_t workers_per_strip(const trainer *t) { return t->n_workers / t->n_strips; }

/* The rows of chains, or of data with missing values, that an update sweeps: each once a sweep. */
static size_t count_swept_rows(const training_plan *plan) {
    size_t n_chains = plan->n_chains ? plan->n_chains : plan->max_batch;
    return n_chains * plan->n_steps + plan->max_batch * plan->n_completing;
}

/* A strip must have units, and begin at a whole word of the Bernoulli units' random numbers. */
static bool can_cut(const trainer *t, size_t n_strips) {
    size_t n_groups = t->types.groups.n_columns, size = t->n_workers / n_strips;
    if (t->n_workers % n_strips || (n_groups && n_groups < MIN_STRIP_GROUPS * n_strips))
        return false;
    for (size_t number = 0; number < t->n_workers; number += size) {
        size_t block = first_block_of(t, number);
        if (block == first_block_of(t, number + size) || t->blocks[block].n_bernoulli_before % 2)
            return false;
    }
    return true;
}

/* The number of strips for which the fewest rows of sums and of weights cross between cores. */
static size_t choose_strips(const trainer *t) {
    size_t n_sums = count_swept_rows(&t->plan) + t->plan.max_batch,
           n_weights = 2 * count_visible(t);
    size_t best = 1, fewest = (t->n_workers - 1) * n_weights;
    for (size_t n_strips = 2; n_strips <= t->n_workers; n_strips++) {
        size_t n_crossing = (n_strips - 1) * n_sums + (t->n_workers / n_strips - 1) * n_weights;
        if (n_crossing < fewest && can_cut(t, n_strips)) {
            best = n_strips;
            fewest = n_crossing;
        }
    }
    return best;
}

static void sort_into_slots(strip *part, const visible_types *types) {
    arena *memory = &part->memory;
    slot_layout layout = lay_out(memory, types, NULL, part->own.units.length);
    part->drawn = (visible_layer){layout, reserve_layer(memory, 0, layout.n_slots)};
    part->slot_of_unit = reserve(memory, layout.n_units + 1, sizeof(uint32_t));
    for (size_t slot = 0; slot < layout.n_slots && !memory->has_failed; slot++)
        part->slot_of_unit[layout.units[slot]] = (uint32_t)slot;
}

static bool open_strip(const trainer *t, strip *part, unit_block first, unit_block end) {
    size_t n_units = end.units.first - first.units.first;
    size_t n_groups = end.n_groups_before - first.n_groups_before;
    arena *memory = &part->memory;
    part->own = first;
    part->own.units.length = n_units;
    column *groups = reserve(memory, n_groups, sizeof(column));
    if (memory->has_failed)
        return false;
    for (size_t k = 0; k < n_groups; k++) {
        groups[k] = t->types.groups.columns[first.n_groups_before + k];
        groups[k].first_unit -= (uint32_t)first.units.first;
    }
    layer source = t->plan.params;
    source.weights = rows_of(source.weights, first.units.first, n_units);
    source.input_bias += first.units.first;
    visible_types types = find_types(memory, (column_set){groups, n_groups}, n_units);
    bool is_padded = count_group_slots(&types, NULL, LANES) > MAX_SUMMED_SLOTS * (double)n_units;
    if (!(part->model = open_fixed_model(source, is_padded ? (column_set){0} : types.groups)))
        return false;
    part->drawn = part->model->down;
    if (is_padded)
        sort_into_slots(part, &types);
    part->states = reserve_zero_bits(memory, t->max_rows, n_units);
    part->summed_states = reserve_zero_bits(memory, t->max_rows, n_units);
    part->free = reserve_zero_bits(memory, t->plan.max_batch, n_units);
    part->summed_hidden = reserve_zero_bits(memory, t->max_rows, count_features(t));
    part->hidden_sums = reserve_shorts(memory, t->max_rows, part->model->up.weights.n_cols);
    part->visible_sums = reserve_shorts(memory, t->max_rows, part->model->down.layout.n_slots);
    return !memory->has_failed;
}

static void reserve_sweep_scratch(const trainer *t, worker *own) {
    const fixed_model *model = own->strip->model;
    const slot_layout *layout = &own->strip->drawn.layout;
    arena *memory = &own->memory;
    own->integers = reserve_zeros(memory, count_features(t), sizeof(int16_t));
    own->slot_sums = reserve_zeros(memory, layout->n_slots, sizeof(int16_t));
    own->slot_bits = reserve_zero_bits(memory, 1, layout->n_units).data;
    own->unit_bits = reserve_zero_bits(memory, 1, layout->n_units).data;
    own->codes = reserve_zeros(memory, layout->n_groups, sizeof(uint32_t));
    own->group_odds = reserve(memory, layout->n_slots - layout->first_group_slot, sizeof(float));
    own->masks = reserve(memory, MAX_DOTTED_SUMS * model->up.weights.n_cols / SHORT_LANES,
                         sizeof(masked_vector));
}

static bool open_strips(trainer *t) {
    t->n_strips = choose_strips(t);
    t->uses_dots = count_swept_rows(&t->plan) <= MAX_DOTTED_SUMS;
    t->strips = reserve_zeros(&t->memory, t->n_strips, sizeof(strip));
    t->hidden_states = reserve_zero_bits(&t->memory, t->max_rows, count_features(t));
    t->hidden = reserve_layer(&t->memory, 0, round_up(count_features(t), SHORT_LANES));
    if (t->memory.has_failed)
        return false;
    for (size_t k = 0, size = workers_per_strip(t); k < t->n_strips; k++) {
        if (!open_strip(t, &t->strips[k], t->blocks[first_block_of(t, k * size)],
                        t->blocks[first_block_of(t, (k + 1) * size)]))
            return false;
        for (worker *own = t->workers + k * size; own < t->workers + (k + 1) * size; own++) {
            own->strip = &t->strips[k];
            reserve_sweep_scratch(t, own);
        }
    }
    return true;
}

static void close_strips(trainer *t) {
    for (size_t k = 0; t->strips && k < t->n_strips; k++) {
        close_fixed_model(t->strips[k].model);
        release_all(&t->strips[k].memory);
    }
}

static void round_own_rows(const void *context, size_t number) {
    const worker *own = &((const trainer *)context)->workers[number];
    round_rows(own->strip->model,
               (span){own->units.first - own->strip->own.units.first, own->units.length});
}

static void renew_downward(const void *context, size_t number) {
    const trainer *t = context;
    const strip *part = t->workers[number].strip;
    const fixed_model *model = part->model;
    panel_matrix down = model->down.slots.weights;
    size_t place = number % workers_per_strip(t);
    span vectors = part_of_span((span){0, down.n_rows / SHORT_LANES}, place, workers_per_strip(t));
    if (place == 0)
        set_visible_biases(&model->down, model);
    if (place == 0 && part->slot_of_unit)
        set_visible_biases(&part->drawn, model);
    for (size_t first = 0; first < down.n_cols && !t->uses_dots; first += down.width)
        transpose_rows(&model->down, model->up.weights, first,
                       (span){vectors.first * SHORT_LANES, vectors.length * SHORT_LANES});
}

/* Complete the rounding from the workers' measures. False if the weights do not fit. */
static bool finish_rounding(trainer *t) {
    float width = 0;
    for (const worker *own = t->workers; own < t->workers + t->n_workers; own++)
        width = wider(width, own->width);
    memset(t->hidden.centres, 0, t->hidden.weights.n_cols * sizeof(float));
    for (size_t j = 0; j < count_features(t); j++) {
        t->hidden.centres[j] = total_of_workers(t, RANGE_SUMS, j) / 2;
        width = wider(width, total_of_workers(t, RANGE_WIDTHS, j));
    }
    unit_block end = t->blocks[t->n_blocks];
    size_t n_columns = end.n_groups_before + end.n_bernoulli_before;
    unsigned divisor = choose_divisor(larger(n_columns, count_features(t)), width);
    if (divisor != t->divisor) {
        t->divisor = divisor;
        for (size_t k = 0; k < t->n_strips; k++)
            t->strips[k].model->divisor = divisor;
        if (divisor)
            run_workers(t, round_own_rows, t);
    }
    if (!divisor)
        return false;
    pad_biases(t->hidden.biases, t->hidden.weights.n_cols, t->plan.params.bias, count_features(t));
    centre_layer(&t->hidden, t->strips->model);
    run_workers(t, renew_downward, t);
    return true;
}
