/* The visible sums of a few chains as dot products with the upward weights, which saves their
 * transposition. */
#pragma once
#include "fixed/model.h"

/* `add_where` adds the lanes that a `lane_mask` of SHORT_LANES bits selects. */
#if LANES == 16
typedef uint32_t lane_mask;
INLINE lane_mask mask_of(uint32_t bits) { return bits; }
INLINE shorts add_where(shorts sum, shorts term, lane_mask mask) {
    return (shorts)_mm512_mask_add_epi16(NATIVE(sum), mask, NATIVE(sum), NATIVE(term));
}
#else
typedef shorts lane_mask;
INLINE lane_mask mask_of(uint32_t bits) {
    shorts places;
    for (int lane = 0; lane < SHORT_LANES; lane++)
        places[lane] = (uint16_t)(1u << lane);
    return (shorts)((places & (uint16_t)bits) != 0);
}
INLINE shorts add_where(shorts sum, shorts term, lane_mask mask) { return sum + (term & mask); }
#endif

/* Lane i of the result is the sum of the lanes of sums[i]. */
INLINE piece sum_each_of_eight(shorts sums[PIECE_LANES]) {
    UNROLLED
    for (int half = PIECE_LANES / 2; half > 0; half /= 2) {
        UNROLLED
        for (int i = 0; i < half; i++)
            sums[i] = zip_low(sums[i], sums[i + half]) + zip_high(sums[i], sums[i + half]);
    }
    piece total = {0};
    UNROLLED
    for (int number = 0; number < N_PIECES; number++)
        total += piece_of(sums[0], number);
    return total;
}

/* The dot products of one chain's `masks` with the rows of eight `units`. */
INLINE piece dot_units(panel_matrix up, const uint32_t *units, const lane_mask *masks) {
    shorts sums[PIECE_LANES] = {0};
    for (size_t first = 0; first < up.n_cols; first += up.width) {
        short_matrix panel = panel_from(up, first);
        const int16_t *rows[PIECE_LANES];
        UNROLLED
        for (int i = 0; i < PIECE_LANES; i++)
            rows[i] = short_row(panel, units[i]);
        for (size_t col = 0; col < panel.n_cols; col += SHORT_LANES, masks++) {
            UNROLLED
            for (int i = 0; i < PIECE_LANES; i++)
                sums[i] = add_where(sums[i], load_shorts(rows[i] + col), *masks);
        }
    }
    return sum_each_of_eight(sums);
}

/* `masks` is scratch, with one for each vector of each row of `hidden`. */
static void sum_by_dots(short_matrix sums, const fixed_model *model, bit_rows hidden,
                        lane_mask *masks) {
    panel_matrix up = model->up.weights;
    size_t n_vectors = up.n_cols / SHORT_LANES;
    for (size_t row = 0; row < hidden.n_rows; row++)
        for (size_t k = 0, col = 0; k < n_vectors; k++, col += SHORT_LANES)
            masks[row * n_vectors + k] =
                mask_of((uint32_t)(words_of(hidden, row)[col / WORD_BITS] >> col % WORD_BITS));
    for (size_t slot = 0; slot < sums.n_cols; slot += PIECE_LANES) {
        piece origins = *(const piece *)(model->down.slots.origins + slot);
        for (size_t row = 0; row < hidden.n_rows; row++)
            *(piece *)(short_row(sums, row) + slot) =
                origins + dot_units(up, model->down.layout.units + slot, masks + row * n_vectors);
    }
}
