/* Choose a scale at which no sum can overflow, and round the weights to it.
 *
 * A unit's sum lies between that of its negative weights and that of its positive ones. A softmax
 * group has at most one unit on, so only its least and its greatest weight count. The scale depends
 * on the weights alone, and never on those of an earlier call.
 */
#pragma once
#include "fixed/model.h"
#include "vectors/tiling.h"

enum {
    /* The visible units are measured in this many tasks, whatever the threads. */
    RANGE_SHARES = 8,
    /* Groups of very unequal sizes leave their blocks mostly padding, and are quicker in float32.
     * The widest blocks decide, so that every instruction set makes the same choice. */
    WIDEST_BLOCK = 16,
    MAX_SLOTS_PER_UNIT = 3,
    SPARE_SLOTS = 256,
};

/* This covers the rounding of the ranges' own float32 sums, for as many inputs as can fit. */
#define RANGE_MARGIN 1.01f
/* With half of the units on, rounding gives an energy the variance n_weights / (48 · scale²).
 * Annealing's weights inherit it, so a model that would have more than this stays in float32. */
#define MAX_ENERGY_VARIANCE 0.5f

typedef struct {
    fixed_model *model;
    /* For each share, the widest range of its visible units. */
    float widths[RANGE_SHARES];
} rounding_plan;

/* The first group that ends after `unit`. */
static size_t group_from(const visible_types *types, size_t unit) {
    size_t group = 0;
    while (group < types->groups.n_columns && group_end(types, group) <= unit)
        group++;
    return group;
}

/* Shares never part a group. */
static size_t share_start(const fixed_model *model, size_t share) {
    size_t unit = model->source.weights.n_rows * share / RANGE_SHARES;
    size_t group = group_from(&model->types, unit);
    return group < model->types.groups.n_columns ? smaller(unit, group_start(&model->types, group))
                                                 : unit;
}

/* Keep the middle of a visible unit's range, and return its width. Any NaN reaches the width. */
INLINE float measure_row(fixed_model *model, size_t unit) {
    const float *row = row_of(model->source.weights, unit);
    vec sums = {0}, sizes = {0};
    for (size_t col = 0; col < model->source.weights.n_cols; col += LANES) {
        sums += load(row + col);
        sizes += absolute(load(row + col));
    }
    model->visible_middles[unit] = sum_lanes(sums) / 2;
    return sum_lanes(sizes);
}

/* Widen the hidden units' ranges by `n_rows` visible units, of which at most one is on. */
INLINE void widen_ranges(float *lows, float *highs, matrix weights, size_t first, size_t n_rows) {
    for (size_t col = 0; col < weights.n_cols; col += LANES) {
        vec low = {0}, high = {0};
        for (size_t row = first; row < first + n_rows; row++) {
            low = minimum(low, load(row_of(weights, row) + col));
            high = maximum(high, load(row_of(weights, row) + col));
        }
        store(lows + col, load(lows + col) + low);
        store(highs + col, load(highs + col) + high);
    }
}

/* The wider of two widths, where NaN counts as infinite. */
INLINE float wider(float width, float other) {
    return other <= width ? width : isnan(other) ? INFINITY : other;
}

/* The rounded row may have more padding than the float32 one. */
INLINE void round_row(panel_matrix target, matrix weights, size_t row, float scale) {
    for (size_t first = 0; first < weights.n_cols; first += target.width) {
        const float *from = row_of(weights, row) + first;
        int16_t *to = short_row(panel_from(target, first), row);
        for (size_t col = 0; col < smaller(target.width, weights.n_cols - first); col += LANES)
            store_wrapped(to + col, nearest(load(from + col) * scale));
    }
}

/* The scale seldom changes, so each row is also rounded to the last one while it is at hand. */
static void measure_share(const void *context, size_t share) {
    rounding_plan *plan = (rounding_plan *)context;
    fixed_model *model = plan->model;
    const visible_types *types = &model->types;
    float *lows = row_of(model->lows, share), *highs = row_of(model->highs, share), width = 0;
    memset(lows, 0, model->lows.n_cols * sizeof(float));
    memset(highs, 0, model->highs.n_cols * sizeof(float));
    size_t unit = share_start(model, share), end = share_start(model, share + 1);
    for (size_t group = group_from(types, unit); unit < end;) {
        size_t n_rows = 1;
        if (group < types->groups.n_columns && group_start(types, group) == unit) {
            n_rows = group_end(types, group++) - unit;
            widen_ranges(lows, highs, model->source.weights, unit, n_rows);
        } else {
            widen_ranges(lows, highs, model->source.weights, unit, 1);
        }
        for (; n_rows; n_rows--, unit++) {
            width = wider(width, measure_row(model, unit));
            if (model->coarseness)
                round_row(model->up.weights, model->source.weights, unit, scale_of(model));
        }
    }
    plan->widths[share] = width;
}

/* Leave the middles of the hidden units' ranges in their centres, and return the widest range. */
static float join_shares(const rounding_plan *plan) {
    const fixed_model *model = plan->model;
    float width = 0;
    for (size_t share = 0; share < RANGE_SHARES; share++)
        width = wider(width, plan->widths[share]);
    for (size_t col = 0; col < model->up.weights.n_cols; col++) {
        float low = 0, high = 0;
        for (size_t share = 0; share < RANGE_SHARES; share++) {
            low += row_of(model->lows, share)[col];
            high += row_of(model->highs, share)[col];
        }
        model->up.centres[col] = (low + high) / 2;
        width = wider(width, high - low);
    }
    return width;
}

/* The visible units that can be on at once. */
static size_t count_columns(const fixed_model *model) {
    return model->down.layout.n_bernoulli + model->down.layout.n_groups;
}

/* The least coarseness that is safe for ranges of this width, or 0 if that is too coarse. */
static unsigned choose_coarseness(const fixed_model *model, float width) {
    float n_columns = (float)count_columns(model), n_hidden = (float)model->source.weights.n_cols;
    /* Rounding may move each weight, and the middle, by a half. */
    float room = INT16_MAX - (fmaxf(n_columns, n_hidden) + 1) / 2;
    /* With this much to spare, no sum can bring an offset that was cut short back into range. */
    float reach = RANGE_MARGIN * width / 2 + SATURATED_FIELD;
    float coarseness = ceilf(FINEST_SCALE * reach / room), scale = FINEST_SCALE / coarseness;
    bool fits = room > 0 && coarseness <= MAX_COARSENESS;
    bool is_accurate = n_columns * n_hidden / (48 * scale * scale) <= MAX_ENERGY_VARIANCE;
    return fits && is_accurate ? (unsigned)coarseness : 0;
}

static void round_share(const void *context, size_t share) {
    const fixed_model *model = context;
    size_t n_rows = model->source.weights.n_rows, end = n_rows * (share + 1) / RANGE_SHARES;
    for (size_t row = n_rows * share / RANGE_SHARES; row < end; row++)
        round_row(model->up.weights, model->source.weights, row, scale_of(model));
}

static void transpose_share(const void *context, size_t panel) {
    const fixed_model *model = context;
    transpose_panel(&model->down, model->up.weights, panel * model->down.slots.weights.width);
}

/* Copy a hidden layer's biases into its slots, which may have more padding than they do. */
static void pad_biases(float *slots, size_t n_slots, const float *biases, size_t n_units) {
    memcpy(slots, biases, n_units * sizeof(float));
    for (size_t slot = n_units; slot < n_slots; slot++)
        slots[slot] = PADDING_BIAS;
}

static bool fills_its_blocks(const fixed_model *model) {
    size_t most_slots = MAX_SLOTS_PER_UNIT * model->source.weights.n_rows + SPARE_SLOTS;
    return count_group_slots(&model->types, NULL, WIDEST_BLOCK) <= most_slots;
}

static float round_fixed_model(fixed_model *model, int n_threads) {
    matrix weights = model->source.weights;
    rounding_plan plan = {.model = model};
    n_threads = threads_for(weights.n_rows * weights.n_cols / 4, n_threads);
    unsigned last_coarseness = model->coarseness;
    pool_run(measure_share, &plan, RANGE_SHARES, n_threads);
    model->coarseness = fills_its_blocks(model) ? choose_coarseness(model, join_shares(&plan)) : 0;
    if (!model->coarseness)
        return 0;
    if (model->coarseness != last_coarseness)
        pool_run(round_share, model, RANGE_SHARES, n_threads);
    pool_run(transpose_share, model, count_panels(model->down.slots.weights), n_threads);
    pad_biases(model->up.biases, model->up.weights.n_cols, model->source.bias, weights.n_cols);
    centre_layer(&model->up, model);
    set_visible_biases(&model->down, model);
    return scale_of(model);
}

static void close_fixed_model(fixed_model *model) {
    if (model)
        release_all(&model->memory);
    free(model);
}

static fixed_model *open_fixed_model(layer up, column_set groups) {
    fixed_model *model = malloc(sizeof *model);
    if (!model)
        return NULL;
    *model = (fixed_model){.source = up};
    arena *memory = &model->memory;
    size_t n_visible = up.weights.n_rows, n_slots = round_up(up.weights.n_cols, SHORT_LANES);
    model->types = find_types(memory, groups, n_visible);
    model->up = reserve_layer(memory, n_visible + 1, n_slots);
    model->down = reserve_visible_layer(memory, model, NULL);
    model->visible_middles = reserve(memory, n_visible, sizeof(float));
    model->lows = reserve_floats(memory, RANGE_SHARES, n_slots);
    model->highs = reserve_floats(memory, RANGE_SHARES, n_slots);
    if (memory->has_failed) {
        close_fixed_model(model);
        return NULL;
    }
    clear_panels(model->up.weights);
    return model;
}
