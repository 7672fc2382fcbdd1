/* A layer's fields given the other layer, by the product that suits the inputs. */
#pragma once
#include "products/narrow.h"
#include "products/real.h"

/* fields = bias + inputs · weights, for one tile. */
static void compute_fields(matrix fields, layer units, bit_rows bits, matrix values, tile t) {
    for (size_t col = 0; col < t.n_cols; col += LANES) {
        vec bias = load(units.bias + t.first_col + col);
        for (size_t r = 0; r < t.n_rows; r++)
            store(row_of(fields, r) + col, bias);
    }
    matrix weights = panel_of(units.weights, t);
    if (!bits.data) {
        values.data = row_of(values, t.first_row);
        add_real_product(fields, values, weights);
    } else if (is_narrow(units.weights)) {
        add_narrow_product(fields, some_rows(bits, t.first_row, t.n_rows), weights);
    } else {
        add_bit_product(fields, some_rows(bits, t.first_row, t.n_rows), (bit_rows){0}, weights);
    }
}
