/* An optimiser's step. Each worker sums the gradient of its blocks and steps them, and measures and
 * rounds an RBM's new weights while they are in its cache.
 */
#pragma once
#include "training/smooth.h"

/* One step's settings. SGD has no `adam`, and reads only the rate, the decay and the arrays of
 * `job`. A step that `only_rounds` leaves the weights as they are. */
typedef struct {
    trainer *trainer;
    const adam_state *adam;
    adam_update job;
    const smooth_scratch *scratch;
    matrix bias_scratch;
    bool only_rounds;
} step_plan;

static void sgd_row(const step_plan *step, const worker *own, size_t unit, size_t row) {
    const gradient_factors gradient = step->trainer->gradient;
    const worker sums = *own;
    float *weights = row_of(step->job.params.weights, unit);
    float keep = 1 - step->job.rate * step->job.weight_decay;
    float factor = -step->job.rate / (float)gradient.total;
    if (keep == 1 && is_always_off(&gradient, own, unit))
        return;
    for (size_t col = 0, n_cols = step->job.params.weights.n_cols; col < n_cols; col += LANES)
        store(weights + col,
              keep * load(weights + col) + factor * summed_terms(&gradient, &sums, row, col));
}

/* Step one column's `units`, of which the first has this `row` of the worker's sums. */
static void step_column(const step_plan *step, const worker *own, span units, size_t row) {
    for (size_t unit = units.first; unit < end_of(units); unit++, row++) {
        if (step->adam) {
            load_gradient(own->floats, step->trainer, own, row);
            step->trainer->visible_shifts[unit] =
                adam_row(&step->job, unit, own->floats, row_of(own->block_sums, SHIFTS));
        } else {
            sgd_row(step, own, unit, row);
        }
    }
}

static void step_unit_block(const step_plan *step, size_t number, const unit_block *block,
                            size_t first_row) {
    const trainer *t = step->trainer;
    worker *own = &t->workers[number];
    const smooth_state *smooth = step->adam ? step->adam->smooth : NULL;
    clear(own->block_sums);
    if (smooth)
        step_smooth_block(t, own, &step->job, smooth, &step->scratch[number], block->units,
                          first_row);
    size_t group = block->n_groups_before;
    for (size_t unit = block->units.first; unit < end_of(block->units);) {
        span units = next_column(&t->types, unit, &group);
        if (!smooth && !step->only_rounds)
            step_column(step, own, units, first_row + unit - block->units.first);
        unit = end_of(units);
        if (!own->strip)
            continue;
        units.first -= own->strip->own.units.first;
        ranges hidden = {row_of(own->block_sums, RANGE_SUMS),
                         row_of(own->block_sums, RANGE_WIDTHS)};
        own->width = wider(own->width, measure_column(own->strip->model, units, hidden));
    }
    for (size_t kind = step->adam ? SHIFTS : RANGE_SUMS; kind < N_BLOCK_SUMS; kind++)
        add_exactly(own->sums[kind], row_of(own->block_sums, kind), count_features(t));
}

static void step_own_blocks(const void *context, size_t number) {
    const step_plan *step = context;
    const trainer *t = step->trainer;
    worker *own = &t->workers[number];
    own->width = 0;
    for (size_t kind = 0; kind < N_BLOCK_SUMS; kind++)
        memset(own->sums[kind], 0, count_features(t) * sizeof(double));
    if (!step->only_rounds) {
        select_rows_by_unit(&t->gradient, own, own->strip ? own->strip->states : t->states,
                            own->strip ? own->strip->own.units.first : 0);
        sum_visible(&t->gradient, own);
    }
    const unit_block *block = t->blocks + own->blocks.first, *end = block + own->blocks.length;
    while (block < end) {
        span units = block->units;
        const unit_block *next = block + 1;
        for (; next < end && units.length < units_at_a_time(t->gradient.n_rows); next++)
            units.length += next->units.length;
        if (!step->only_rounds)
            sum_terms(t, own, units);
        for (; block < next; block++)
            step_unit_block(step, number, block, block->units.first - units.first);
    }
}

INLINE float total_of_workers(const trainer *t, size_t kind, size_t feature) {
    double sum = 0;
    for (const worker *own = t->workers; own < t->workers + t->n_workers; own++)
        sum += own->sums[kind][feature];
    return (float)sum;
}

/* Now and then, move the offset towards the batch's features. A coupled unit's is its base rate. */
static void renew_hidden_offset(const trainer *t, const adam_state *adam, double share) {
    double *offset = adam->hidden_offset;
    bool is_due = adam->n_steps % adam->offset_period == 0;
    for (size_t j = 0; j < count_features(t); j++) {
        if (is_due)
            offset[j] += 0.5 * share * (mean_feature_of_data(t, j) - offset[j]);
        t->hidden_offset[j] =
            j < count_coupled(t) ? adam->arrays.visible_offset[j] : (float)offset[j];
    }
}

/* Count a step, and find its settings as `Adam.step` or `SmoothAdam.step` does. `share` is the
 * batch's size over the nominal one. */
static adam_update next_adam_step(const training_run *run, double share, double fraction_done) {
    adam_state *adam = run->adam;
    double t = (double)++adam->n_steps, correction = sqrt(1 - pow(adam->beta2, t));
    double schedule =
        run->is_streaming ? 1 / sqrt(1 + t / adam->stream_updates) : 1 - fraction_done;
    double rate = run->learning_rate * schedule * correction / (1 - pow(adam->beta1, t));
    adam_update step = adam->arrays;
    step.beta1 = (float)adam->beta1;
    step.beta2 = (float)adam->beta2;
    step.averaging = (float)(adam->averaging / (t + adam->averaging - 1));
    if (adam->smooth) {
        step.rate = (float)(rate * share * fmin(t / adam->smooth->warm_up, 1));
        step.epsilon = (float)adam->epsilon;
        return step;
    }
    adam->usual_share += (share - adam->usual_share) / fmin(t, adam->share_memory);
    double scale = sqrt(adam->usual_share);
    step.rate = (float)(rate * scale);
    step.gradient_scale = (float)(share / scale);
    step.epsilon = (float)(adam->epsilon * correction);
    return step;
}

static void step_all_biases(const step_plan *step) {
    const trainer *t = step->trainer;
    const adam_update *job = &step->job;
    if (!step->adam) {
        add_scaled(job->params.input_bias, -job->rate, job->gradient.input_bias, count_visible(t));
        add_scaled(job->params.bias, -job->rate, job->gradient.bias, count_features(t));
        return;
    }
    for (size_t j = 0; j < count_features(t); j++)
        t->hidden_shifts[j] = total_of_workers(t, SHIFTS, j);
    if (step->adam->smooth) {
        step_smooth_biases(t, job, step->adam->smooth, step->bias_scratch);
    } else {
        step_biases(job, true, 0, count_visible(t), t->visible_shifts, 1);
        step_biases(job, false, 0, count_features(t), t->hidden_shifts, job->hidden_bias_gain);
    }
    memset(job->params.bias, 0, count_coupled(t) * sizeof(float));
    memset(job->average.bias, 0, count_coupled(t) * sizeof(float));
}

/* Step against the gradient whose terms the workers have stored. */
static void take_step(step_plan *step, const training_run *run, size_t update) {
    trainer *t = step->trainer;
    double share = (double)t->gradient.n_data / (double)run->batch_size;
    sum_features(t);
    if (run->adam) {
        renew_hidden_offset(t, run->adam, share);
        step->job = next_adam_step(run, share, run->fractions_done[update]);
    } else {
        step->job.rate = (float)(run->learning_rate * share);
    }
    step->job.params = t->plan.params;
    step->job.gradient =
        (layer){.bias = t->gradient.by_features, .input_bias = t->gradient.by_visible};
    step->job.hidden_offset = t->hidden_offset;
    step->job.weight_decay = (float)run->weight_decay;
    run_workers(t, step_own_blocks, step);
    step_all_biases(step);
}

static step_plan plan_steps(arena *memory, trainer *t, const adam_state *adam) {
    step_plan step = {t, adam};
    if (!adam || !adam->smooth)
        return step;
    smooth_scratch *scratch = reserve(memory, t->n_workers, sizeof(smooth_scratch));
    size_t n_cols = larger(count_features(t), count_visible(t));
    step.bias_scratch =
        reserve_zero_floats(memory, 2, larger(n_cols, adam->smooth->visible_bias.values.n_cols));
    for (size_t number = 0; number < t->n_workers && !memory->has_failed; number++)
        scratch[number] = reserve_smooth_scratch(memory, t, &t->workers[number], adam->smooth);
    step.scratch = scratch;
    return step;
}
