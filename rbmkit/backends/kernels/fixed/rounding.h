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
    RANGE_PARTS = 8,
    /* Groups of very unequal sizes leave their blocks mostly padding, and are quicker in float32.
     * The widest blocks decide, so that every instruction set makes the same choice. */
    WIDEST_BLOCK = 16,
    MAX_SLOTS_PER_UNIT = 3,
    SPARE_SLOTS = 256,
};

/* This covers the rounding of the ranges' own float32 sums, for as many inputs as can fit. */
#define RANGE_MARGIN 1.01f

typedef struct {
    fixed_model *model;
    /* For each part, the widest range of its visible units. */
    float widths[RANGE_PARTS];
} rounding_plan;

/* No group is split between two parts. */
static size_t part_start(const fixed_model *model, size_t part) {
    size_t unit = model->source.weights.n_rows * part / RANGE_PARTS;
    size_t group = group_from(&model->types, unit);
    return group < model->types.groups.n_columns ? smaller(unit, group_start(&model->types, group))
                                                 : unit;
}

/* Twice the middles of some ranges, and their widths. For single weights, those are the sums of the
 * weights and of their sizes. */
typedef struct {
    float *sums, *widths;
} ranges;

INLINE void widen_ranges(ranges hidden, size_t col, vec sum, vec width) {
    store(hidden.sums + col, load(hidden.sums + col) + sum);
    store(hidden.widths + col, load(hidden.widths + col) + width);
}

/* Widen the hidden units' ranges by a group's `units`, of which at most one is on. */
static void measure_group(ranges hidden, matrix weights, span units) {
    for (size_t col = 0; col < weights.n_cols; col += LANES) {
        vec low = {0}, high = {0};
        for (size_t row = units.first; row < end_of(units); row++) {
            low = minimum(low, load(row_of(weights, row) + col));
            high = maximum(high, load(row_of(weights, row) + col));
        }
        widen_ranges(hidden, col, high + low, high - low);
    }
}

/* The wider of two widths, where NaN counts as infinite. */
INLINE float wider(float width, float other) {
    return other <= width ? width : isnan(other) ? INFINITY : other;
}

/* Round a visible unit's weights to the model's scale, keep the middle of its range, and return the
 * width of that. Any NaN reaches the width. A unit that `is_alone` in its column also widens the
 * `hidden` ranges. */
INLINE float round_row(const fixed_model *model, size_t unit, ranges hidden, bool is_alone) {
    const float *row = row_of(model->source.weights, unit);
    panel_matrix target = model->up.weights;
    size_t n_cols = model->source.weights.n_cols;
    float scale = model->divisor ? scale_of(model) : 0;
    vec sum = {0}, width = {0};
    for (size_t first = 0; first < n_cols; first += target.width) {
        int16_t *to = short_row(panel_from(target, first), unit);
        size_t end = smaller(first + target.width, n_cols);
        for (size_t col = first; col < end; col += SHORT_LANES, to += SHORT_LANES) {
            /* The rounded row may have more padding than the float32 one. */
            vec a = load(row + col), b = col + LANES < end ? load(row + col + LANES) : splat(0.0f);
            sum += a + b;
            width += absolute(a) + absolute(b);
            if (is_alone) {
                widen_ranges(hidden, col, a, absolute(a));
                widen_ranges(hidden, col + LANES, b, absolute(b));
            }
            store_shorts(to, wrapped(nearest(a * scale), nearest(b * scale)));
        }
    }
    model->visible_middles[unit] = sum_lanes(sum) / 2;
    return sum_lanes(width);
}

/* Returns the widest range of the units. */
static float round_rows(const fixed_model *model, span units) {
    float width = 0;
    for (size_t unit = units.first; unit < end_of(units); unit++)
        width = wider(width, round_row(model, unit, (ranges){0}, false));
    return width;
}

/* Widen the `hidden` ranges by one column's `units`, and return the widest range of those. The
 * scale seldom changes, so each row is also rounded to the previous one while it is cached. */
static float measure_column(const fixed_model *model, span units, ranges hidden) {
    if (units.length == 1)
        return round_row(model, units.first, hidden, true);
    measure_group(hidden, model->source.weights, units);
    return round_rows(model, units);
}

static void measure_part(const void *context, size_t part) {
    rounding_plan *plan = (rounding_plan *)context;
    fixed_model *model = plan->model;
    ranges hidden = {row_of(model->hidden_sums, part), row_of(model->hidden_widths, part)};
    float width = 0;
    memset(hidden.sums, 0, model->hidden_sums.n_cols * sizeof(float));
    memset(hidden.widths, 0, model->hidden_widths.n_cols * sizeof(float));
    size_t unit = part_start(model, part), end = part_start(model, part + 1);
    for (size_t group = group_from(&model->types, unit); unit < end;) {
        span units = next_column(&model->types, unit, &group);
        width = wider(width, measure_column(model, units, hidden));
        unit = end_of(units);
    }
    plan->widths[part] = width;
}

/* Leave the middles of the hidden units' ranges in their centres, and return the widest range. */
static float join_parts(const rounding_plan *plan) {
    const fixed_model *model = plan->model;
    float width = 0;
    for (size_t part = 0; part < RANGE_PARTS; part++)
        width = wider(width, plan->widths[part]);
    for (size_t col = 0; col < model->up.weights.n_cols; col++) {
        float sum = 0, own_width = 0;
        for (size_t part = 0; part < RANGE_PARTS; part++) {
            sum += row_of(model->hidden_sums, part)[col];
            own_width += row_of(model->hidden_widths, part)[col];
        }
        model->up.centres[col] = sum / 2;
        width = wider(width, own_width);
    }
    return width;
}

/* The smallest divisor that is safe for ranges of this width, or 0 if it loses too much. At most
 * `n_inputs` units of a layer are on at once. */
static unsigned choose_divisor(size_t n_inputs, float width) {
    /* Rounding may move each weight, and the middle, by a half. */
    float max_sum = INT16_MAX - ((float)n_inputs + 1) / 2;
    /* An offset that saturated at the end of int16 still gives a saturated field with any sum. */
    float max_field = RANGE_MARGIN * width / 2 + SATURATED_FIELD;
    float divisor = ceilf(FINEST_SCALE * max_field / max_sum);
    return max_sum > 0 && divisor <= MAX_DIVISOR ? (unsigned)divisor : 0;
}

static void round_part(const void *context, size_t part) {
    const fixed_model *model = context;
    round_rows(model, part_of_span((span){0, model->source.weights.n_rows}, part, RANGE_PARTS));
}

static void transpose_task(const void *context, size_t panel) {
    const fixed_model *model = context;
    transpose_panel(&model->down, model->up.weights, panel * model->down.slots.weights.width);
}

/* Copy a hidden layer's biases into its slots, which may have more padding than they do. */
static void pad_biases(float *slots, size_t n_slots, const float *biases, size_t n_units) {
    memcpy(slots, biases, n_units * sizeof(float));
    for (size_t slot = n_units; slot < n_slots; slot++)
        slots[slot] = PADDING_BIAS;
}

static bool fills_its_blocks(const visible_types *types, size_t n_units) {
    return count_group_slots(types, NULL, WIDEST_BLOCK) <=
           MAX_SLOTS_PER_UNIT * n_units + SPARE_SLOTS;
}

static float round_fixed_model(fixed_model *model, int n_threads) {
    matrix weights = model->source.weights;
    rounding_plan plan = {.model = model};
    n_threads = threads_for(weights.n_rows * weights.n_cols / 4, n_threads);
    unsigned last_divisor = model->divisor;
    pool_run(measure_part, &plan, RANGE_PARTS, n_threads);
    size_t n_columns = model->down.layout.n_bernoulli + model->down.layout.n_groups;
    model->divisor = fills_its_blocks(&model->types, weights.n_rows)
                         ? choose_divisor(larger(n_columns, weights.n_cols), join_parts(&plan))
                         : 0;
    if (!model->divisor)
        return 0;
    if (model->divisor != last_divisor)
        pool_run(round_part, model, RANGE_PARTS, n_threads);
    pool_run(transpose_task, model, count_panels(model->down.slots.weights), n_threads);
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
    model->hidden_sums = reserve_floats(memory, RANGE_PARTS, n_slots);
    model->hidden_widths = reserve_floats(memory, RANGE_PARTS, n_slots);
    if (memory->has_failed) {
        close_fixed_model(model);
        return NULL;
    }
    clear_panels(model->up.weights);
    return model;
}
