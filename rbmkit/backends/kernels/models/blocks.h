/* The generalized pseudolikelihood and its gradient, by enumerating the flips of each block.
 *
 * With x the hidden fields and s = 1 − 2v, flipping a subset f of a block S gives the fields
 * x(f) = x + Σ_f sᵢ Wᵢ and the log odds
 *
 *     ℓ(f) = Σ_f sᵢ bᵢ + Σⱼ softplus(xⱼ(f)) − Σⱼ softplus(xⱼ).
 *
 * The block's loss is log Σ exp ℓ(f). With π = softmax(ℓ), p(f) = σ(x(f)) and
 * A = Σ π(f) (p(f) − σ(x)), its gradient is
 *
 *     ∂bᵢ = sᵢ Σ_{f ∋ i} π(f),    ∂c = A,    ∂Wᵢ = sᵢ Σ_{f ∋ i} π(f) p(f) + vᵢ A.
 */
#pragma once
#include "vectors/logistic.h"
#include "products/fields.h"
#include "products/outer_sum.h"

/* A flip this unlikely is lost in the rounding of a float32 gradient. */
#define NEGLIGIBLE_PROBABILITY 1e-9f

typedef struct {
    const block_run *job;
    /* Per row, one entry for each subset of each block: ℓ at first, then π. */
    matrix scores;
    matrix x, a;
    tiling tiles;
} block_plan;

/* One block, as one row sees it. */
typedef struct {
    size_t size, n_subsets;
    const uint32_t *units;
    float signs[MAX_BLOCK_SIZE];
    float *scores;
} block_view;

/* `scores` is where the block's entries begin. */
INLINE block_view view_block(const block_run *job, size_t row, size_t block, float *scores) {
    size_t size = job->starts[block + 1] - job->starts[block];
    block_view view = {size, (size_t)1 << size, job->units + job->starts[block], .scores = scores};
    for (size_t k = 0; k < size; k++) {
        uint64_t word = words_of(job->rows, row)[view.units[k] / WORD_BITS];
        view.signs[k] = word >> view.units[k] % WORD_BITS & 1 ? -1.0f : 1.0f;
    }
    return view;
}

/* Add to ℓ the terms of up to MAX_SOFTPLUS_TERMS vectors of hidden units. */
static void add_hidden_terms(const block_view *view, matrix weights, const float *x, size_t first,
                             size_t n_vectors) {
    /* Without its lowest unit, a subset equals the last one visited of that smaller size. */
    vec fields[MAX_BLOCK_SIZE + 1][MAX_SOFTPLUS_TERMS];
    softplus_sum unflipped = no_softplus();
    for (size_t k = 0; k < n_vectors; k++) {
        fields[0][k] = load(x + first + k * LANES);
        unflipped = add_softplus(unflipped, fields[0][k], minority_odds(fields[0][k]));
    }
    for (unsigned f = 1; f < view->n_subsets; f++) {
        int depth = __builtin_popcount(f), lowest = __builtin_ctz(f);
        const float *w = row_of(weights, view->units[lowest]) + first;
        float sign = view->signs[lowest];
        softplus_sum sum = no_softplus();
        for (size_t k = 0; k < n_vectors; k++) {
            vec field = fields[depth][k] = fields[depth - 1][k] + sign * load(w + k * LANES);
            sum = add_softplus(sum, field, minority_odds(field));
        }
        view->scores[f] +=
            sum_lanes(sum.linear - unflipped.linear + logarithm(sum.product / unflipped.product));
    }
}

/* Replace ℓ by π, and return the loss. */
static double normalise_scores(float *scores, size_t n_subsets) {
    float largest = 0;
    double total = 0;
    for (size_t f = 0; f < n_subsets; f++)
        largest = scores[f] > largest ? scores[f] : largest;
    for (size_t f = 0; f < n_subsets; f += LANES)
        store_within(scores, f, n_subsets,
                     exponential(load_within(scores, f, n_subsets) - largest));
    for (size_t f = 0; f < n_subsets; f++)
        total += scores[f];
    for (size_t f = 0; f < n_subsets; f++)
        scores[f] *= (float)(1 / total);
    return largest + log(total);
}

static void weigh_subsets(const void *context, size_t row) {
    const block_plan *plan = context;
    const block_run *job = plan->job;
    size_t n_vectors = ceil_div(plan->x.n_cols, LANES);
    float *scores = row_of(plan->scores, row);
    job->values[row] = 0;
    for (size_t block = 0; block < job->n_blocks; block++) {
        block_view view = view_block(job, row, block, scores);
        scores[0] = 0;
        for (unsigned f = 1; f < view.n_subsets; f++) {
            int lowest = __builtin_ctz(f);
            scores[f] =
                scores[f & (f - 1)] + view.signs[lowest] * job->up.input_bias[view.units[lowest]];
        }
        for (size_t k = 0; k < n_vectors; k += MAX_SOFTPLUS_TERMS)
            add_hidden_terms(&view, job->up.weights, row_of(plan->x, row), k * LANES,
                             smaller(MAX_SOFTPLUS_TERMS, n_vectors - k));
        job->values[row] -= normalise_scores(scores, view.n_subsets);
        scores += view.n_subsets;
    }
}

/* Add one subset's terms to the gradient and to `a`, for one panel. `p` is σ(x). */
INLINE void add_subset(const block_run *job, const block_view *view, unsigned f, tile t,
                       const float *x, const vec *p, vec *a) {
    vec terms[PANEL_VECTORS];
    copy_floats((float *)terms, x, t.n_cols);
    FOR_EACH_BIT (i, f)
        add_scaled((float *)terms, view->signs[i],
                   row_of(job->up.weights, view->units[i]) + t.first_col, t.n_cols);
    for (size_t k = 0; k < t.n_cols / LANES; k++) {
        terms[k] = sigmoid(terms[k]);
        a[k] += view->scores[f] * (terms[k] - p[k]);
    }
    FOR_EACH_BIT (i, f) {
        float *target = row_of(job->gradient.weights, view->units[i]) + t.first_col;
        float factor = job->gradient_scale * view->signs[i] * view->scores[f];
        add_scaled(target, factor, (float *)terms, t.n_cols);
        if (t.panel == 0)
            job->gradient.input_bias[view->units[i]] += factor;
    }
}

static void add_panel_gradient(const void *context, size_t panel) {
    const block_plan *plan = context;
    tile t = tile_at(plan->tiles, panel);
    for (size_t row = 0; row < t.n_rows; row++) {
        const float *x = row_of(plan->x, row) + t.first_col;
        float *scores = row_of(plan->scores, row);
        vec p[PANEL_VECTORS], a[PANEL_VECTORS] = {0};
        for (size_t col = 0; col < t.n_cols; col += LANES)
            p[col / LANES] = sigmoid(load(x + col));
        for (size_t block = 0; block < plan->job->n_blocks; block++) {
            block_view view = view_block(plan->job, row, block, scores);
            for (unsigned f = 1; f < view.n_subsets; f++)
                if (!(scores[f] < NEGLIGIBLE_PROBABILITY))
                    add_subset(plan->job, &view, f, t, x, p, a);
            scores += view.n_subsets;
        }
        copy_floats(row_of(plan->a, row) + t.first_col, (float *)a, t.n_cols);
    }
}

static void sum_panel_fields(const void *context, size_t panel) {
    const block_plan *plan = context;
    tile t = tile_at(plan->tiles, panel);
    compute_fields(part_of(plan->x, t), plan->job->up, plan->job->rows, (matrix){0}, t);
}

static bool block_pseudolikelihood(const block_run *job, int n_threads) {
    size_t n_rows = job->rows.n_rows, n_hidden = job->up.weights.n_cols, n_subsets = 0;
    for (size_t block = 0; block < job->n_blocks; block++)
        n_subsets += (size_t)1 << (job->starts[block + 1] - job->starts[block]);
    n_threads = threads_for(n_rows * n_subsets * (n_hidden + LANES), n_threads);
    block_plan plan = {job, allocate_matrix(n_rows, n_subsets), allocate_matrix(n_rows, n_hidden),
                       allocate_matrix(n_rows, n_hidden), make_tiling(n_rows, n_hidden, n_rows, 1)};
    bool done = plan.scores.data && plan.x.data && plan.a.data;
    if (done) {
        pool_run(sum_panel_fields, &plan, plan.tiles.n_panels, n_threads);
        pool_run(weigh_subsets, &plan, n_rows, n_threads);
        pool_run(add_panel_gradient, &plan, plan.tiles.n_panels, n_threads);
        done = add_hidden_shifts(job->gradient, job->rows, plan.a, job->gradient_scale, n_threads);
    }
    release(plan.scores.data);
    release(plan.x.data);
    release(plan.a.data);
    return done;
}
