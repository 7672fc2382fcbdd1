/* A context's vector h = Σᵢ cᵢ ⊙ r(the word i places back), with dropout, and its gradient.
 *
 * A chunk is a run of consecutive tokens, so that each word's row is fetched and stepped once for
 * all the contexts that it is in. Input j of a chunk is the token `context_size` − j places before
 * the chunk's first.
 */
#pragma once
#include "products/dense.h"
#include "vectors/random.h"

typedef struct {
    const int32_t *tokens;
    matrix positions;
    matrix inputs, contexts, masks;
} chunk;

INLINE void prefetch_row(matrix m, size_t row) {
    for (size_t col = 0; col < m.n_cols; col += ROW_PADDING)
        __builtin_prefetch(row_of(m, row) + col, 0, 2);
}

/* Draw a dropout mask. Each factor is 0 with probability `dropout`, and has mean 1. */
static void draw_masks(matrix masks, float dropout, uint64_t key) {
    stream numbers = open_stream(key, 0);
    vec kept = splat(1 / (1 - dropout));
    for (size_t row = 0; row < masks.n_rows; row++)
        for (size_t col = 0; col < masks.n_cols; col += LANES)
            store(row_of(masks, row) + col, (vec)((ivec)kept & (next_uniform(&numbers) > dropout)));
}

/* A context reaches back no further than the last end-of-sentence token, which it includes. */
INLINE size_t depth_at(const int32_t *token, size_t context_size) {
    size_t depth = 1;
    while (depth < context_size && *(token - depth) != END_OF_SENTENCE)
        depth++;
    return depth;
}

static void make_contexts(const chunk *c, matrix input_vectors) {
    size_t size = c->positions.n_rows, n_cols = c->contexts.n_cols;
    const int32_t *words = c->tokens - size;
    for (size_t j = 0; j < c->inputs.n_rows; j++) {
        prefetch_row(input_vectors, words[smaller(j + 2, c->inputs.n_rows)]);
        set_scaled(row_of(c->inputs, j), 1, row_of(input_vectors, words[j]), n_cols);
    }
    for (size_t t = 0; t < c->contexts.n_rows; t++) {
        size_t depth = depth_at(c->tokens + t, size);
        float *context = row_of(c->contexts, t);
        for (size_t col = 0; col < n_cols; col += LANES) {
            vec sum = {0};
            for (size_t i = 0; i < depth; i++)
                sum += load(row_of(c->positions, i) + col) *
                       load(row_of(c->inputs, t + size - 1 - i) + col);
            store(context + col, sum * load(row_of(c->masks, t) + col));
        }
        context[n_cols - 1] = 1; /* This entry multiplies the words' biases. */
    }
}

/* Backpropagate from the contexts to the input vectors and the weights of the positions. */
static void backward_contexts(const chunk *c, matrix by_context, matrix by_input,
                              matrix by_position) {
    size_t size = c->positions.n_rows, n_cols = c->contexts.n_cols;
    clear(by_input);
    clear(by_position);
    for (size_t t = 0; t < c->contexts.n_rows; t++) {
        size_t depth = depth_at(c->tokens + t, size);
        for (size_t col = 0; col < n_cols; col += LANES) {
            vec delta = load(row_of(by_context, t) + col) * load(row_of(c->masks, t) + col);
            for (size_t i = 0, j = t + size - 1; i < depth; i++, j--) {
                float *input = row_of(by_input, j) + col, *position = row_of(by_position, i) + col;
                store(input, load(input) + delta * load(row_of(c->positions, i) + col));
                store(position, load(position) + delta * load(row_of(c->inputs, j) + col));
            }
        }
    }
}
