/* The independence Metropolis step of `inference/anchors.py`, for a Boltzmann machine's chains. */
#pragma once
#include "models/infer.h"
#include "pairwise/conditionals.h"
#include "products/multiply.h"
#include "training/trainer.h"

/* The uses of a chain's key. */
enum { COMPONENT_DRAW, OFFER_DRAWS, ACCEPTANCE_DRAW };

/* The `candidates` are the chains, and then an offer for each. */
typedef struct {
    const pairwise_run *model;
    const visible_types *types;
    bit_rows anchors, candidates;
    /* The anchors' hidden means and mean fields, and those fields by unit. */
    matrix means, fields, by_unit;
    /* For each candidate: J v, and its score in each component. */
    matrix coupled, scores;
    float *cumulants;
    double *logs, *energies;
    uint64_t key;
    size_t n_tasks;
} jump_plan;

static jump_plan reserve_jumps(arena *memory, const trainer *t, const pairwise_run *model) {
    size_t n_units = count_visible(t), n_anchors = t->plan.n_anchors, n_rows = 2 * t->plan.n_chains;
    size_t n_hidden = model->up.weights.n_cols;
    return (jump_plan){
        .model = model,
        .types = &t->types,
        .candidates = reserve_zero_bits(memory, n_rows, n_units),
        .means = reserve_zero_floats(memory, n_anchors, n_hidden),
        .fields = reserve_zero_floats(memory, n_anchors, n_units),
        .by_unit = reserve_zero_floats(memory, n_units, n_anchors),
        .coupled = reserve_zero_floats(memory, n_rows, n_units),
        .scores = reserve_zero_floats(memory, n_rows, n_anchors),
        .cumulants = reserve_zeros(memory, n_anchors, sizeof(float)),
        .logs = reserve_zeros(memory, n_anchors, sizeof(double)),
        .energies = reserve_zeros(memory, n_rows, sizeof(double)),
        .n_tasks = t->n_workers,
    };
}

INLINE double uniform_of(uint64_t key) { return ((double)(key >> 12) + 0.5) * 0x1p-52; }

/* Leave each component's cumulant, and in `fields` its probabilities less its anchor's states. */
static bool place_anchors(const jump_plan *plan, int n_threads) {
    const pairwise_run *model = plan->model;
    bit_rows anchors = plan->anchors;
    for (size_t row = 0; row < anchors.n_rows; row++)
        copy_floats(row_of(plan->fields, row), model->units.input_bias, plan->fields.n_cols);
    add_product(plan->fields, (matrix){0}, anchors, model->units.weights, n_threads);
    if (model->up.weights.data) {
        if (!infer(&(inference){model->up, anchors, .means = plan->means}, n_threads))
            return false;
        add_product(plan->fields, plan->means, (bit_rows){0}, model->down.weights, n_threads);
    }
    transpose(plan->fields, plan->by_unit, n_threads);
    for (size_t row = 0; row < anchors.n_rows; row++)
        plan->cumulants[row] =
            (float)sum_where_on(words_of(anchors, row), anchors.n_words, row_of(plan->fields, row));
    pairwise_conditionals job = {plan->fields, plan->types->groups, plan->types->bernoulli, anchors,
                                 plan->logs};
    if (!condition_pairwise(&job, n_threads))
        return false;
    for (size_t row = 0; row < round_up(anchors.n_rows, LANES); row++)
        plan->cumulants[row] =
            row < anchors.n_rows ? plan->cumulants[row] - (float)plan->logs[row] : -PADDING_BIAS;
    return true;
}

static void draw_offer(const jump_plan *plan, uint64_t *offer, uint64_t key) {
    size_t component = fold(key, COMPONENT_DRAW) % plan->anchors.n_rows, group = 0;
    const uint64_t *anchor = words_of(plan->anchors, component);
    const float *residuals = row_of(plan->fields, component);
    key = fold(key, OFFER_DRAWS);
    memset(offer, 0, plan->candidates.n_words * sizeof(uint64_t));
    for (size_t first = 0; first < plan->fields.n_cols;) {
        span units = next_column(plan->types, first, &group);
        size_t unit = first, last = end_of(units) - !has_bit(plan->types->bernoulli, first);
        double rest = uniform_of(fold(key, first));
        while (unit < last && (rest -= (double)residuals[unit] + has_bit(anchor, unit)) > 0)
            unit++;
        first = end_of(units);
        /* A bit that has passed its only unit stays off. */
        if (unit < first)
            set_bit(offer, unit);
    }
}

static void draw_offers(const void *context, size_t task) {
    const jump_plan *plan = context;
    size_t n_chains = plan->candidates.n_rows / 2;
    span chains = part_of_span((span){0, n_chains}, task, plan->n_tasks);
    for (size_t chain = chains.first; chain < end_of(chains); chain++)
        draw_offer(plan, words_of(plan->candidates, n_chains + chain), fold(plan->key, chain));
}

/* log p − log q of a candidate, up to a constant. */
static double log_importance(const jump_plan *plan, size_t row) {
    const float *scores = row_of(plan->scores, row);
    const uint64_t *state = words_of(plan->candidates, row);
    float largest = -INFINITY;
    for (size_t k = 0; k < plan->anchors.n_rows; k++)
        largest =
            scores[k] - plan->cumulants[k] > largest ? scores[k] - plan->cumulants[k] : largest;
    vec odds = {0};
    for (size_t k = 0; k < plan->anchors.n_rows; k += LANES)
        odds += exponential(load(scores + k) - load(plan->cumulants + k) - largest);
    size_t n_words = plan->candidates.n_words;
    double rest = plan->model->up.weights.data
                      ? -plan->energies[row]
                      : sum_where_on(state, n_words, plan->model->units.input_bias);
    return rest + sum_where_on(state, n_words, row_of(plan->coupled, row)) / 2 - largest -
           log(sum_lanes(odds));
}

/* Move the `chains` in place, and set the `rate` to the share that has moved. */
static bool jump_chains(jump_plan plan, bit_rows anchors, bit_rows chains, uint64_t key,
                        double *rate) {
    const pairwise_run *model = plan.model;
    int n_threads = (int)plan.n_tasks;
    plan.anchors = anchors;
    plan.key = key;
    plan.means.n_rows = plan.fields.n_rows = plan.by_unit.n_cols = plan.scores.n_cols =
        anchors.n_rows;
    if (!place_anchors(&plan, n_threads))
        return false;
    memcpy(plan.candidates.data, chains.data, count_bytes(chains));
    pool_run(draw_offers, &plan, plan.n_tasks, n_threads);
    clear(plan.scores);
    clear(plan.coupled);
    add_product(plan.scores, (matrix){0}, plan.candidates, plan.by_unit, n_threads);
    add_product(plan.coupled, (matrix){0}, plan.candidates, model->units.weights, n_threads);
    inference hidden = {model->up, plan.candidates, .free_energy = plan.energies};
    if (model->up.weights.data && !infer(&hidden, n_threads))
        return false;
    size_t n_moved = 0;
    for (size_t chain = 0, offer = chains.n_rows; chain < chains.n_rows; chain++, offer++) {
        double u = uniform_of(fold(fold(key, chain), ACCEPTANCE_DRAW));
        if (log_importance(&plan, offer) - log_importance(&plan, chain) > log(u)) {
            memcpy(words_of(chains, chain), words_of(plan.candidates, offer),
                   chains.n_words * sizeof(uint64_t));
            n_moved++;
        }
    }
    *rate = (double)n_moved / (double)chains.n_rows;
    return true;
}
