/* The exact pseudolikelihood and its gradient, with no exp or log in the inner loops.
 *
 * With x the hidden fields, p = σ(x), q = σ(−x) and s = 1 − 2vᵢ, flipping vᵢ has log odds
 *
 *     ℓᵢ = s bᵢ + log Πⱼ (qⱼ + pⱼ exp(s Wᵢⱼ)),
 *
 * and the loss is Σᵢ softplus(ℓᵢ). With gᵢ = σ(ℓᵢ), the hidden means after the flip
 * p′ᵢⱼ = pⱼ exp(s Wᵢⱼ) / (qⱼ + pⱼ exp(s Wᵢⱼ)), and Aⱼ = Σᵢ gᵢ (p′ᵢⱼ − pⱼ), its gradient is
 *
 *     ∂bᵢ = s gᵢ,    ∂cⱼ = Aⱼ,    ∂Wᵢⱼ = s gᵢ p′ᵢⱼ + vᵢ Aⱼ.
 */
#pragma once
#include "vectors/logistic.h"
#include "products/fields.h"
#include "products/outer_sum.h"

enum {
    /* Rows handled together, to hide the multiplier's latency and to share one division. */
    GROUP = 4,
    MAX_FACTORS = 128,
};

/* A factor lies within exp(±|W|). These bounds on Σ|W| keep products far inside float32. */
#define MAX_PRODUCT_NATS 60.0f
#define MAX_SHARED_DIVISION_NATS 20.0f

typedef struct {
    const pseudolikelihood_run *job;
    tiling tiles;
    matrix x, p, q, a;
    /* ℓ at first, then s g. */
    matrix flips;
} flip_plan;

/* exp(s W) for the input off (s = 1) and on (s = −1). */
typedef struct {
    vec when[2];
} flip_factor;

INLINE flip_factor flip_factor_of(vec w) {
    return (flip_factor){{exponential(w), exponential(-w)}};
}

INLINE ivec units_on(const flip_plan *plan, size_t row, size_t col) {
    return lanes_of(words_of(plan->job->rows, row)[col / WORD_BITS] >> col % WORD_BITS);
}

/* A short group repeats its last row, and drops the repeats' results. */
INLINE size_t group_row(const flip_plan *plan, size_t first, int r) {
    return smaller(first + r, plan->x.n_rows - 1);
}

static void condition_tile(const void *context, size_t index) {
    const flip_plan *plan = context;
    tile t = tile_at(plan->tiles, index);
    compute_fields(part_of(plan->x, t), plan->job->up, plan->job->rows, (matrix){0}, t);
    for (size_t row = t.first_row; row < t.first_row + t.n_rows; row++)
        for (size_t col = t.first_col; col < t.first_col + t.n_cols; col += LANES) {
            vec x = load(row_of(plan->x, row) + col), odds = minority_odds(x);
            store(row_of(plan->p, row) + col, sigmoid_given(x, odds));
            store(row_of(plan->q, row) + col, sigmoid_given(-x, odds));
        }
}

INLINE void add_log_odds(const flip_plan *plan, size_t row, size_t col, vec term) {
    store(row_of(plan->flips, row) + col, load(row_of(plan->flips, row) + col) + term);
}

/* Add log Π (q + p exp(s W)) over `n` hidden units from `first` on. */
static void add_log_products(const flip_plan *plan, size_t col, size_t first, size_t n,
                             const flip_factor *factors) {
    for (size_t row = 0; row < plan->x.n_rows; row += GROUP) {
        const float *p[GROUP], *q[GROUP];
        ivec on[GROUP];
        vec product[GROUP];
        UNROLLED
        for (int r = 0; r < GROUP; r++) {
            p[r] = row_of(plan->p, group_row(plan, row, r)) + first;
            q[r] = row_of(plan->q, group_row(plan, row, r)) + first;
            on[r] = units_on(plan, group_row(plan, row, r), col);
            product[r] = splat(1.0f);
        }
        for (size_t j = 0; j < n; j++)
            UNROLLED
        for (int r = 0; r < GROUP; r++)
            product[r] *= q[r][j] + p[r][j] * choose(on[r], factors[j].when[1], factors[j].when[0]);
        UNROLLED
        for (int r = 0; r < GROUP; r++)
            if (row + r < plan->x.n_rows)
                add_log_odds(plan, row + r, col, logarithm(product[r]));
    }
}

/* The same for one hidden unit whose weights are too large to exponentiate. */
static void add_log_factor(const flip_plan *plan, size_t col, size_t j, vec w) {
    for (size_t row = 0; row < plan->x.n_rows; row++) {
        vec x = splat(row_of(plan->x, row)[j]);
        vec flipped = x + choose(units_on(plan, row, col), -w, w);
        add_log_odds(plan, row, col, softplus(flipped) - softplus(x));
    }
}

/* ℓ for LANES visible units, in all rows. */
static void flip_strip(const void *context, size_t strip) {
    const flip_plan *plan = context;
    matrix weights = plan->job->down.weights;
    size_t col = strip * LANES;
    vec bias = load(plan->job->down.bias + col);
    for (size_t row = 0; row < plan->x.n_rows; row++)
        store(row_of(plan->flips, row) + col, choose(units_on(plan, row, col), -bias, bias));
    for (size_t first = 0, n; first < weights.n_rows; first += n ? n : 1) {
        flip_factor factors[MAX_FACTORS];
        vec nats = {0};
        for (n = 0; n < smaller(MAX_FACTORS, weights.n_rows - first); n++) {
            vec w = load(row_of(weights, first + n) + col);
            if (any_above(nats += absolute(w), MAX_PRODUCT_NATS))
                break;
            factors[n] = flip_factor_of(w);
        }
        if (n)
            add_log_products(plan, col, first, n, factors);
        else
            add_log_factor(plan, col, first, load(row_of(weights, first) + col));
    }
}

/* Sum one row's loss, replace its ℓ by s g, and start its A at −p Σ g. */
static void finish_row(const void *context, size_t row) {
    const flip_plan *plan = context;
    float *flips = row_of(plan->flips, row);
    vec loss = {0}, total = {0};
    for (size_t col = 0; col < plan->flips.n_cols; col += LANES) {
        vec log_odds = load(flips + col), g = sigmoid(log_odds);
        loss += softplus(log_odds);
        total += g;
        store(flips + col, choose(units_on(plan, row, col), -g, g));
    }
    plan->job->values[row] = -sum_lanes(loss);
    float sum = sum_lanes(total);
    for (size_t col = 0; col < plan->a.n_cols; col += LANES)
        store(row_of(plan->a, row) + col, -sum * load(row_of(plan->p, row) + col));
}

/* The reciprocals of four vectors, for one division. */
INLINE void invert_group(vec t[GROUP]) {
    vec low = t[0] * t[1], high = t[2] * t[3], inverse = 1.0f / (low * high);
    vec inverse_low = inverse * high, inverse_high = inverse * low, t0 = t[0], t2 = t[2];
    t[0] = inverse_low * t[1];
    t[1] = inverse_low * t0;
    t[2] = inverse_high * t[3];
    t[3] = inverse_high * t2;
}

/* For one word of visible units and one group of rows, add s g p′ to `sums` and g p′ to A.
 * Without `factors`, p′ comes from σ(x + s W). */
INLINE void add_flipped_means(const flip_plan *plan, size_t col, size_t first, size_t n, size_t row,
                              const flip_factor *factors, vec *sums) {
    static const float no_flips[WORD_BITS];
    const float *flips[GROUP];
    uint64_t on[GROUP];
    vec x[GROUP], p[GROUP], q[GROUP], a[GROUP];
    UNROLLED
    for (int r = 0; r < GROUP; r++) {
        size_t at = group_row(plan, row, r);
        flips[r] = at == row + r ? row_of(plan->flips, at) + first : no_flips;
        on[r] = words_of(plan->job->rows, at)[first / WORD_BITS];
        x[r] = load(row_of(plan->x, at) + col);
        p[r] = load(row_of(plan->p, at) + col);
        q[r] = load(row_of(plan->q, at) + col);
        a[r] = load(row_of(plan->a, at) + col);
    }
    for (size_t i = 0; i < n; i++) {
        vec flipped[GROUP], totals[GROUP], sum = sums[i];
        if (factors) {
            UNROLLED
            for (int r = 0; r < GROUP; r++) {
                flipped[r] = p[r] * factors[i].when[on[r] >> i & 1];
                totals[r] = q[r] + flipped[r];
            }
            invert_group(totals);
            UNROLLED
            for (int r = 0; r < GROUP; r++)
                flipped[r] *= totals[r];
        } else {
            vec w = load(row_of(plan->job->up.weights, first + i) + col);
            UNROLLED
            for (int r = 0; r < GROUP; r++)
                flipped[r] = sigmoid(on[r] >> i & 1 ? x[r] - w : x[r] + w);
        }
        UNROLLED
        for (int r = 0; r < GROUP; r++) {
            vec signed_g = splat(flips[r][i]);
            sum += signed_g * flipped[r];
            a[r] += absolute(signed_g) * flipped[r];
        }
        sums[i] = sum;
    }
    UNROLLED
    for (int r = 0; r < GROUP; r++)
        if (row + r < plan->x.n_rows)
            store(row_of(plan->a, row + r) + col, a[r]);
}

/* A and Σ s g p′ for LANES hidden units. */
static void gradient_strip(const void *context, size_t strip) {
    const flip_plan *plan = context;
    matrix weights = plan->job->up.weights;
    size_t col = strip * LANES;
    for (size_t first = 0; first < weights.n_rows; first += WORD_BITS) {
        size_t n = smaller(WORD_BITS, weights.n_rows - first);
        flip_factor factors[WORD_BITS];
        vec sums[WORD_BITS] = {0};
        bool extreme = false;
        for (size_t i = 0; i < n; i++) {
            vec w = load(row_of(weights, first + i) + col);
            extreme |= any_above(absolute(w), MAX_SHARED_DIVISION_NATS);
            factors[i] = flip_factor_of(w);
        }
        for (size_t row = 0; row < plan->x.n_rows; row += GROUP) {
            if (extreme)
                add_flipped_means(plan, col, first, n, row, NULL, sums);
            else
                add_flipped_means(plan, col, first, n, row, factors, sums);
        }
        for (size_t i = 0; i < n; i++) {
            float *target = row_of(plan->job->gradient.weights, first + i) + col;
            store(target, load(target) + plan->job->gradient_scale * sums[i]);
        }
    }
}

static bool add_flip_gradient(const flip_plan *plan, int n_threads) {
    const pseudolikelihood_run *job = plan->job;
    pool_run(gradient_strip, plan, ceil_div(plan->a.n_cols, LANES), n_threads);
    for (size_t row = 0; row < job->rows.n_rows; row++)
        for (size_t i = 0; i < plan->flips.n_cols; i++)
            job->gradient.input_bias[i] += job->gradient_scale * row_of(plan->flips, row)[i];
    return add_hidden_shifts(job->gradient, job->rows, plan->a, job->gradient_scale, n_threads);
}

static bool pseudolikelihood(const pseudolikelihood_run *job, int n_threads) {
    size_t n_rows = job->rows.n_rows;
    size_t n_visible = job->up.weights.n_rows, n_hidden = job->up.weights.n_cols;
    n_threads = threads_for(8 * product_work(n_rows, job->up.weights), n_threads);
    matrix hidden = allocate_matrix(4 * n_rows, n_hidden);
    flip_plan plan = {.job = job,
                      .tiles = make_tiling(n_rows, n_hidden, MAX_CHUNK_ROWS, n_threads),
                      .flips = allocate_matrix(n_rows, n_visible)};
    bool done = hidden.data && plan.flips.data;
    if (done) {
        matrix *parts[] = {&plan.x, &plan.p, &plan.q, &plan.a};
        for (size_t k = 0; k < 4; k++)
            *parts[k] = part_of(hidden, (tile){k * n_rows, n_rows, 0, n_hidden, 0});
        pool_run(condition_tile, &plan, count_tiles(plan.tiles), n_threads);
        pool_run(flip_strip, &plan, ceil_div(n_visible, LANES), n_threads);
        pool_run(finish_row, &plan, n_rows, n_threads);
        if (job->gradient.weights.data)
            done = add_flip_gradient(&plan, n_threads);
    }
    release(hidden.data);
    release(plan.flips.data);
    return done;
}
