/* A model's weights, rounded to 16-bit integers. Its biases are not rounded.
 *
 * A weight becomes the nearest multiple of 1 / scale, so the field of a unit with n inputs on is
 * within n / (2 · scale) of the float32 model's, and typically within √(n / 12) / scale.
 *
 * A unit's sum of integer weights starts from its origin, which is minus the middle of the range
 * that any inputs can reach. The scale is chosen so that half of that range fits into int16. Sums
 * may then wrap on the way, but end exact, whatever their order.
 */
#pragma once
#include "fixed/layout.h"
#include "fixed/panels.h"

enum {
    /* The scale is FINEST_SCALE / divisor, for a whole number up to MAX_DIVISOR. */
    FINEST_SCALE = 8192,
    MAX_DIVISOR = 128,
    /* A draw's first estimate treats all fields beyond this alike. */
    SATURATED_FIELD = 8,
};

/* One direction: a row of weights for each input, and a column for each slot.
 *
 * field = bias + (middle + sum) / scale = centre + sum / scale ≈ (offset + sum + ½) / scale, where
 * the first form is exact, the second is in float32 and the third in int16. The origin is minus the
 * middle, wrapped into 16 bits.
 */
typedef struct {
    panel_matrix weights;
    int32_t *middles;
    int16_t *origins, *offsets;
    float *biases, *centres;
} fixed_layer;

/* The downward direction, for the visible units that are drawn. */
typedef struct {
    slot_layout layout;
    fixed_layer slots;
} visible_layer;

struct fixed_model {
    layer source;
    visible_types types;
    unsigned divisor;
    /* Its weights have a last row of zeros, which stands for padding and for an empty group. */
    fixed_layer up;
    visible_layer down;
    /* The middle of each visible unit's range, and partial sums of the hidden units' ranges. */
    float *visible_middles;
    matrix hidden_sums, hidden_widths;
    arena memory;
};

INLINE float scale_of(const fixed_model *model) {
    return (float)FINEST_SCALE / (float)model->divisor;
}

/* The field that a sum of 1 stands for. Unlike the scale, it is exact. */
INLINE float resolution_of(const fixed_model *model) {
    return (float)model->divisor / FINEST_SCALE;
}

static fixed_layer reserve_layer(arena *memory, size_t n_inputs, size_t n_slots) {
    return (fixed_layer){
        .weights = reserve_panels(memory, n_inputs, n_slots),
        .middles = reserve(memory, n_slots, sizeof(int32_t)),
        .origins = reserve(memory, n_slots, sizeof(int16_t)),
        .offsets = reserve(memory, n_slots, sizeof(int16_t)),
        .biases = reserve(memory, n_slots, sizeof(float)),
        .centres = reserve(memory, n_slots, sizeof(float)),
    };
}

static visible_layer reserve_visible_layer(arena *memory, const fixed_model *model,
                                           const uint64_t *free) {
    slot_layout layout = lay_out(memory, &model->types, free, model->source.weights.n_rows);
    return (visible_layer){layout, reserve_layer(memory, model->up.weights.n_cols, layout.n_slots)};
}

/* Complete a layer that has its biases, and in `centres` the middles as fields. */
static void centre_layer(const fixed_layer *slots, const fixed_model *model) {
    float scale = scale_of(model), resolution = resolution_of(model);
    for (size_t slot = 0; slot < slots->weights.n_cols; slot += SHORT_LANES) {
        vec offsets[2];
        for (size_t half = 0, at = slot; half < 2; half++, at += LANES) {
            ivec middles = nearest(load(slots->centres + at) * scale);
            vec centres =
                load(slots->biases + at) + __builtin_convertvector(middles, vec) * resolution;
            memcpy(slots->middles + at, &middles, sizeof middles);
            store_wrapped(slots->origins + at, -middles);
            store(slots->centres + at, centres);
            offsets[half] = centres * scale - 0.5f;
        }
        store_shorts(slots->offsets + slot, saturated_shorts(offsets[0], offsets[1]));
    }
}

/* Interleaving the two halves of the rows three times transposes each piece's square. */
INLINE void transpose_pieces(shorts rows[PIECE_LANES]) {
    UNROLLED
    for (int round = 1; round < PIECE_LANES; round *= 2) {
        shorts zipped[PIECE_LANES];
        UNROLLED
        for (int i = 0; i < PIECE_LANES / 2; i++) {
            zipped[2 * i] = zip_low(rows[i], rows[i + PIECE_LANES / 2]);
            zipped[2 * i + 1] = zip_high(rows[i], rows[i + PIECE_LANES / 2]);
        }
        UNROLLED
        for (int i = 0; i < PIECE_LANES; i++)
            rows[i] = zipped[i];
    }
}

/* Turn one vector of the rows of eight `units` into eight columns of the downward weights. */
INLINE void transpose_units(int16_t *columns, size_t stride, short_matrix up,
                            const uint32_t *units) {
    shorts rows[PIECE_LANES];
    UNROLLED
    for (int i = 0; i < PIECE_LANES; i++)
        rows[i] = load_shorts(short_row(up, units[i]));
    /* The processor cannot follow so many rows, so ask for the next line of each. */
    UNROLLED
    for (int i = 0; i < PIECE_LANES; i++)
        __builtin_prefetch(short_row(up, units[i]) + LINE_SHORTS, 0, 2);
    transpose_pieces(rows);
    UNROLLED
    for (int number = 0; number < N_PIECES; number++) {
        UNROLLED
        for (int i = 0; i < PIECE_LANES; i++, columns += stride)
            *(piece *)columns = piece_of(rows[i], number);
    }
}

/* Fill the rows of some whole vectors of `hidden` units, in the downward panel that starts at the
 * slot `first`. */
static void transpose_rows(const visible_layer *down, panel_matrix up, size_t first, span hidden) {
    short_matrix target = panel_from(down->slots.weights, first);
    for (size_t unit = hidden.first; unit < end_of(hidden); unit += SHORT_LANES) {
        short_matrix source = columns_from(up, unit);
        const int16_t *next = short_row(target, unit + SHORT_LANES);
        for (size_t col = 0; col < target.n_cols; col += PIECE_LANES) {
            UNROLLED
            for (int line = 0; line < PIECE_LANES * SHORT_LANES / LINE_SHORTS; line++)
                __builtin_prefetch(next + col * SHORT_LANES + line * LINE_SHORTS, 1, 2);
            transpose_units(short_row(target, unit) + col, target.stride, source,
                            down->layout.units + first + col);
        }
    }
}

static void transpose_panel(const visible_layer *down, panel_matrix up, size_t first) {
    transpose_rows(down, up, first, (span){0, up.n_cols});
}

/* Put a number for each visible unit into the order of the slots. */
static void gather_slots(float *slots, const slot_layout *layout, const float *values,
                         float padding) {
    for (size_t slot = 0; slot < layout->n_slots; slot++)
        slots[slot] = layout->units[slot] < layout->n_units ? values[layout->units[slot]] : padding;
}

static void set_visible_biases(const visible_layer *down, const fixed_model *model) {
    gather_slots(down->slots.biases, &down->layout, model->source.input_bias, PADDING_BIAS);
    gather_slots(down->slots.centres, &down->layout, model->visible_middles, 0);
    centre_layer(&down->slots, model);
}

/* The visible layer of chains in which only the `free` units move. */
static visible_layer clamped_layer(arena *memory, const fixed_model *model, const uint64_t *free) {
    visible_layer down = reserve_visible_layer(memory, model, free);
    if (memory->has_failed)
        return down;
    for (size_t slot = 0; slot < down.layout.n_slots; slot += down.slots.weights.width)
        transpose_panel(&down, model->up.weights, slot);
    set_visible_biases(&down, model);
    return down;
}
