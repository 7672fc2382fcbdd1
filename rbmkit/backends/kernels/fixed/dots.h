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

INLINE shorts add_zipped(shorts a, shorts b) { return zip_low(a, b) + zip_high(a, b); }

/* Lane i of the result is the sum of the lanes of sums[i]. */
INLINE piece sum_each_of_eight(shorts sums[PIECE_LANES]) {
    UNROLLED
    for (int i = 0; i < 4; i++)
        sums[i] = add_zipped(sums[i], sums[i + 4]);
    shorts all = add_zipped(add_zipped(sums[0], sums[2]), add_zipped(sums[1], sums[3]));
    piece total = {0};
    UNROLLED
    for (int number = 0; number < N_PIECES; number++)
        total += piece_of(all, number);
    return total;
}

/* A vector of a chain's hidden units, and where its weights lie within a unit's panels. */
typedef struct {
    lane_mask mask;
    size_t offset;
} masked_vector;

/* Each chain's `sums` are the `origins`, plus its dot products with the rows of eight `units`. */
static __attribute__((noinline)) void dot_units(short_matrix sums, piece origins, short_matrix up, const uint32_t *units,
                      const masked_vector *vectors, size_t n_vectors) {
    const int16_t *rows[PIECE_LANES];
    UNROLLED
    for (int i = 0; i < PIECE_LANES; i++)
        rows[i] = short_row(up, units[i]);
    for (size_t chain = 0; chain < sums.n_rows; chain++) {
        shorts dots[PIECE_LANES];
        UNROLLED
        for (int i = 0; i < PIECE_LANES; i++)
            dots[i] = splat_short(0);
        for (const masked_vector *end = vectors + n_vectors; vectors < end; vectors++) {
            UNROLLED
            for (int i = 0; i < PIECE_LANES; i++)
                dots[i] = add_where(dots[i], load_shorts(rows[i] + vectors->offset), vectors->mask);
        }
        *(piece *)short_row(sums, chain) = origins + sum_each_of_eight(dots);
    }
}

/* `vectors` is scratch, for each vector of each row of `hidden`. */
static void sum_by_dots(short_matrix sums, const fixed_model *model, bit_rows hidden,
                        masked_vector *vectors) {
    panel_matrix up = model->up.weights;
    size_t n_vectors = up.n_cols / SHORT_LANES;
    for (size_t k = 0, col = 0; k < n_vectors; k++, col += SHORT_LANES) {
        size_t offset = (size_t)(columns_from(up, col).data - up.data);
        for (size_t row = 0; row < hidden.n_rows; row++) {
            uint64_t word = words_of(hidden, row)[col / WORD_BITS];
            vectors[row * n_vectors + k] = (masked_vector){mask_of((uint32_t)(word >> col % WORD_BITS)), offset};
        }
    }
    for (size_t slot = 0; slot < sums.n_cols; slot += PIECE_LANES, sums.data += PIECE_LANES)
        dot_units(sums, *(const piece *)(model->down.slots.origins + slot), panel_from(up, 0),
                  model->down.layout.units + slot, vectors, n_vectors);
}
