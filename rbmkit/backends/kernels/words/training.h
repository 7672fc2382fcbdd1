/* Minibatch training of the word model, in two phases a batch. First each chunk of tokens writes
 * gradients into slots of its own, and then each row that they touch is stepped by one thread. So
 * there are no races, and the number of threads cannot change the result.
 */
#pragma once
#include "words/nce.h"
#include "words/softmax.h"
#include "words/step.h"

typedef struct {
    const word_training *job;
    size_t first_token, n_tokens, first_chunk, n_parts;
    size_t slots_per_chunk, scratch_per_part;
    sparse_gradient gradient;
    int32_t *firsts;
    matrix contexts, deltas, scratch;
} word_batch;

/* Cut `n_rows` off the top of a matrix. */
INLINE matrix take_rows(matrix *supply, size_t n_rows) {
    matrix taken = rows_of(*supply, 0, n_rows);
    *supply = rows_of(*supply, n_rows, SIZE_MAX);
    return taken;
}

/* Slots for the gradients of the rows `first_row` + words[i], or + i when there are no `words`. */
INLINE matrix take_slots(sparse_gradient *g, size_t first_row, const int32_t *words, size_t n) {
    for (size_t i = 0; i < n; i++)
        *g->targets++ = (int32_t)(first_row + (words ? (size_t)words[i] : i));
    return take_rows(&g->slots, n);
}

INLINE matrix output_vectors(const word_training *job) {
    return rows_of(job->table, job->n_words, job->n_words);
}

static void contrast_chunk(const word_batch *b, size_t index, const chunk *c, matrix deltas,
                           matrix by_context, matrix noise_vectors, sparse_gradient *g) {
    const word_training *job = b->job;
    size_t n_tokens = c->contexts.n_rows, normalizer_row = 2 * job->n_words + job->context_size;
    size_t first_group = (b->first_chunk + index) * (CHUNK_TOKENS / NOISE_GROUP);
    contrast group = {output_vectors(job), .offsets = job->offsets, .noise_vectors = noise_vectors};
    if (job->learns_log_z) {
        group.normalizer = rows_of(job->table, normalizer_row, NORMALIZER_ROWS);
        clear(group.by_normalizer = take_slots(g, normalizer_row, NULL, NORMALIZER_ROWS));
    }
    for (size_t t = 0; t < n_tokens; t += NOISE_GROUP) {
        group.words = c->tokens + t;
        group.noise = job->noise + (first_group + t / NOISE_GROUP) * job->n_noise;
        group.contexts = rows_of(c->contexts, t, NOISE_GROUP);
        group.by_context = rows_of(by_context, t, NOISE_GROUP);
        group.deltas = rows_of(deltas, 0, group.contexts.n_rows);
        group.by_word = take_slots(g, job->n_words, group.words, group.contexts.n_rows);
        group.by_noise = take_slots(g, job->n_words, group.noise, job->n_noise);
        contrast_group(&group);
    }
}

/* The deltas, or derivatives of the loss by the scores, p(w | h) − [w is the token], are kept for
 * `step_outputs`. */
static void softmax_chunk(const word_batch *b, const chunk *c, matrix deltas, matrix by_context) {
    dot_rows(c->contexts, output_vectors(b->job), deltas);
    for (size_t t = 0; t < deltas.n_rows; t++) {
        softmax(row_of(deltas, t), deltas.n_cols);
        row_of(deltas, t)[c->tokens[t]] -= 1;
    }
    mix_rows(deltas, output_vectors(b->job), by_context);
}

static void chunk_gradient(const word_batch *b, size_t part, size_t index) {
    const word_training *job = b->job;
    size_t first = index * CHUNK_TOKENS, n_tokens = smaller(CHUNK_TOKENS, b->n_tokens - first);
    size_t size = job->context_size, n_inputs = n_tokens + size - 1;
    matrix scratch = rows_of(b->scratch, part * b->scratch_per_part, b->scratch_per_part);
    /* Only the softmax keeps every chunk's contexts and deltas. NCE reuses what is in the cache. */
    size_t first_row = job->n_noise ? part * CHUNK_TOKENS : first;
    matrix deltas = rows_of(b->deltas, first_row, n_tokens);
    sparse_gradient g = {rows_of(b->gradient.slots, index * b->slots_per_chunk, b->slots_per_chunk),
                         b->gradient.targets + index * b->slots_per_chunk};
    chunk c = {job->tokens + b->first_token + first, rows_of(job->table, 2 * job->n_words, size),
               .contexts = rows_of(b->contexts, first_row, n_tokens)};
    c.inputs = take_rows(&scratch, n_inputs);
    c.masks = take_rows(&scratch, n_tokens);
    matrix by_context = take_rows(&scratch, n_tokens);

    draw_masks(c.masks, job->dropout, fold(job->key, b->first_chunk + index));
    make_contexts(&c, job->table);
    if (job->n_noise)
        contrast_chunk(b, index, &c, deltas, by_context, take_rows(&scratch, job->n_noise), &g);
    else
        softmax_chunk(b, &c, deltas, by_context);
    matrix by_input = take_slots(&g, 0, c.tokens - size, n_inputs);
    backward_contexts(&c, by_context, by_input, take_slots(&g, 2 * job->n_words, NULL, size));
    for (size_t slot = 0; slot < g.slots.n_rows; slot++)
        g.targets[slot] = NO_ROW;
}

static void part_gradient(const void *context, size_t part) {
    const word_batch *b = context;
    for (size_t index = part; index * CHUNK_TOKENS < b->n_tokens; index += b->n_parts)
        chunk_gradient(b, part, index);
}

/* The softmax touches every output vector. A part takes every `n_parts`-th block of them. */
static void step_outputs(const word_batch *b, size_t part) {
    matrix scratch = rows_of(b->scratch, part * b->scratch_per_part, CHUNK_TOKENS);
    for (size_t w = part * CHUNK_TOKENS; w < b->job->n_words; w += b->n_parts * CHUNK_TOKENS) {
        matrix deltas = cols_of(rows_of(b->deltas, 0, b->n_tokens), w, CHUNK_TOKENS);
        matrix gradient = rows_of(scratch, 0, deltas.n_cols);
        mix_rows(transposed(deltas), rows_of(b->contexts, 0, b->n_tokens), gradient);
        for (size_t i = 0; i < gradient.n_rows; i++)
            step_row(b->job, b->job->n_words + w + i, row_of(gradient, i));
    }
}

static void step_batch(const void *context, size_t part) {
    const word_batch *b = context;
    step_part(b->job, &b->gradient, part, b->n_parts, b->firsts + part * b->gradient.slots.n_rows);
    if (!b->job->n_noise)
        step_outputs(b, part);
}

static void train_batches(word_batch *b) {
    const word_training *job = b->job;
    for (; b->first_token < job->n_tokens; b->first_token += job->batch_size) {
        b->n_tokens = smaller(job->batch_size, job->n_tokens - b->first_token);
        size_t n_chunks = ceil_div(b->n_tokens, CHUNK_TOKENS);
        b->gradient.slots.n_rows = n_chunks * b->slots_per_chunk;
        pool_run(part_gradient, b, b->n_parts, (int)b->n_parts);
        pool_run(step_batch, b, b->n_parts, (int)b->n_parts);
        b->first_chunk += n_chunks;
    }
}

static bool train_words(const word_training *job, int n_threads) {
    size_t n_chunks = ceil_div(job->batch_size, CHUNK_TOKENS), n_cols = job->table.n_cols;
    size_t n_inputs = CHUNK_TOKENS + job->context_size;
    word_batch b = {job, .n_parts = smaller(n_threads, n_chunks)};
    b.scratch_per_part = n_inputs + 2 * CHUNK_TOKENS + job->n_noise;
    b.slots_per_chunk = 2 * n_inputs + CHUNK_TOKENS / NOISE_GROUP * job->n_noise + NORMALIZER_ROWS;
    size_t n_slots = n_chunks * b.slots_per_chunk, n_rows = job->table.n_rows;
    b.contexts = allocate_matrix(job->batch_size, n_cols);
    b.deltas = allocate_matrix(job->batch_size, job->n_noise ? job->n_noise : job->n_words);
    b.scratch = allocate_matrix(b.n_parts * b.scratch_per_part, n_cols);
    matrix slots = allocate_matrix(n_slots, n_cols);
    int32_t *indices = allocate(((2 + b.n_parts) * n_slots + n_rows) * sizeof(int32_t));
    bool has_memory = b.contexts.data && b.deltas.data && b.scratch.data && slots.data && indices;
    if (has_memory) {
        b.gradient =
            (sparse_gradient){slots, indices + n_rows, indices + n_rows + n_slots, indices};
        b.firsts = b.gradient.links + n_slots;
        for (size_t row = 0; row < n_rows; row++)
            b.gradient.heads[row] = NO_ROW;
        train_batches(&b);
    }
    release(b.contexts.data);
    release(b.deltas.data);
    release(b.scratch.data);
    release(slots.data);
    release(indices);
    return has_memory;
}
