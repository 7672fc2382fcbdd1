/* The order in which chains keep the visible units that they draw.
 *
 * Each such unit has a slot. The Bernoulli units come first. Softmax groups follow in blocks of
 * LANES groups, a level at a time, so that one vector holds the same level of a block's groups.
 * Clamped units have no slots, and so cost a sweep nothing.
 */
#pragma once
#include "fixed/arena.h"
#include "vectors/bits.h"
#include "vectors/tiling.h"

#define NO_PLACE UINT32_MAX

/* The softmax groups in rising order, and a mask of all other units. */
typedef struct {
    column_set groups;
    uint64_t *bernoulli;
} visible_types;

typedef struct {
    size_t n_units, n_bernoulli, n_groups, first_group_slot, n_slots;
    /* Each slot's unit. Padding has the number `n_units`. */
    uint32_t *units;
    /* Each unit's slot, or `first_group_slot` plus its group's number, or NO_PLACE. */
    uint32_t *places;
    /* The levels of each group, and of the largest in each block. */
    uint32_t *group_sizes, *block_sizes;
    /* The units that have slots, as bits. */
    uint64_t *drawn;
} slot_layout;

INLINE bool has_bit(const uint64_t *row, size_t unit) {
    return row[unit / WORD_BITS] >> unit % WORD_BITS & 1;
}
INLINE void set_bit(uint64_t *row, size_t unit) {
    row[unit / WORD_BITS] |= UINT64_C(1) << unit % WORD_BITS;
}

INLINE size_t group_start(const visible_types *types, size_t group) {
    return types->groups.columns[group].first_unit;
}
INLINE size_t group_end(const visible_types *types, size_t group) {
    return group_start(types, group) + types->groups.columns[group].n_units;
}

/* The first group that ends after `unit`. */
static size_t group_from(const visible_types *types, size_t unit) {
    size_t group = 0;
    while (group < types->groups.n_columns && group_end(types, group) <= unit)
        group++;
    return group;
}

/* The units of the column that starts at `unit`. `group` is the first that has not been passed. */
INLINE span next_column(const visible_types *types, size_t unit, size_t *group) {
    bool is_group = *group < types->groups.n_columns && group_start(types, *group) == unit;
    return (span){unit, is_group ? group_end(types, (*group)++) - unit : 1};
}

INLINE bool group_is_free(const visible_types *types, const uint64_t *free, size_t group) {
    return !free || has_bit(free, group_start(types, group));
}

/* The slots that the free groups take in blocks of `width`. A null `free` leaves all units free. */
static size_t count_group_slots(const visible_types *types, const uint64_t *free, size_t width) {
    size_t n_levels = 0, n_groups = 0, max_size = 0;
    for (size_t group = 0; group < types->groups.n_columns; group++) {
        if (!group_is_free(types, free, group))
            continue;
        max_size = larger(max_size, group_end(types, group) - group_start(types, group));
        if (++n_groups % width == 0) {
            n_levels += max_size;
            max_size = 0;
        }
    }
    return (n_levels + max_size) * width;
}

static visible_types find_types(arena *memory, column_set groups, size_t n_units) {
    size_t n_words = ceil_div(n_units, WORD_BITS);
    visible_types types = {groups, reserve(memory, n_words, sizeof(uint64_t))};
    if (memory->has_failed)
        return types;
    for (size_t word = 0; word < n_words; word++)
        types.bernoulli[word] = low_bits(n_units - word * WORD_BITS);
    for (size_t group = 0; group < groups.n_columns; group++)
        for (size_t unit = group_start(&types, group); unit < group_end(&types, group); unit++)
            types.bernoulli[unit / WORD_BITS] &= ~(UINT64_C(1) << unit % WORD_BITS);
    return types;
}

INLINE uint64_t free_bernoulli_units(const visible_types *types, const uint64_t *free,
                                     size_t word) {
    return types->bernoulli[word] & (free ? free[word] : UINT64_MAX);
}

static void place_bernoulli_units(slot_layout *layout, const visible_types *types,
                                  const uint64_t *free) {
    uint32_t slot = 0;
    for (size_t word = 0; word * WORD_BITS < layout->n_units; word++) {
        layout->drawn[word] = free_bernoulli_units(types, free, word);
        FOR_EACH_BIT (bit, layout->drawn[word]) {
            layout->units[slot] = (uint32_t)(word * WORD_BITS + bit);
            layout->places[word * WORD_BITS + bit] = slot++;
        }
    }
}

static void place_groups(slot_layout *layout, const visible_types *types, const uint64_t *free) {
    uint32_t *block_units = layout->units + layout->first_group_slot;
    for (size_t group = 0; group < types->groups.n_columns; group++) {
        if (!group_is_free(types, free, group))
            continue;
        size_t number = layout->n_groups++, lane = number % LANES;
        size_t first = group_start(types, group), size = group_end(types, group) - first;
        for (size_t level = 0; level < size; level++) {
            block_units[level * LANES + lane] = (uint32_t)(first + level);
            layout->places[first + level] = (uint32_t)(layout->first_group_slot + number);
            set_bit(layout->drawn, first + level);
        }
        uint32_t *block_size = &layout->block_sizes[number / LANES];
        layout->group_sizes[number] = (uint32_t)size;
        *block_size = (uint32_t)larger(size, lane ? *block_size : 0);
        if (lane == LANES - 1)
            block_units += *block_size * LANES;
    }
}

static slot_layout lay_out(arena *memory, const visible_types *types, const uint64_t *free,
                           size_t n_units) {
    slot_layout layout = {.n_units = n_units};
    size_t n_words = ceil_div(n_units, WORD_BITS);
    for (size_t word = 0; word < n_words && !memory->has_failed; word++)
        layout.n_bernoulli += __builtin_popcountll(free_bernoulli_units(types, free, word));
    layout.first_group_slot = round_up(layout.n_bernoulli, SHORT_LANES);
    layout.n_slots =
        layout.first_group_slot + round_up(count_group_slots(types, free, LANES), SHORT_LANES);
    layout.units = reserve(memory, layout.n_slots, sizeof(uint32_t));
    layout.places = reserve(memory, n_units, sizeof(uint32_t));
    layout.group_sizes =
        reserve(memory, round_up(types->groups.n_columns, LANES), sizeof(uint32_t));
    layout.block_sizes =
        reserve(memory, ceil_div(types->groups.n_columns, LANES), sizeof(uint32_t));
    layout.drawn = reserve(memory, n_words, sizeof(uint64_t));
    if (memory->has_failed)
        return layout;
    for (size_t slot = 0; slot < layout.n_slots; slot++)
        layout.units[slot] = (uint32_t)n_units;
    for (size_t unit = 0; unit < n_units; unit++)
        layout.places[unit] = NO_PLACE;
    place_bernoulli_units(&layout, types, free);
    place_groups(&layout, types, free);
    return layout;
}

/* Turn on the units of a row that the `bits` of the slots and the `codes` of the groups name. */
INLINE void set_units(uint64_t *row, const slot_layout *layout, const uint64_t *bits,
                      const uint32_t *codes) {
    for (size_t word = 0; word * WORD_BITS < layout->n_bernoulli; word++)
        FOR_EACH_BIT (bit, bits[word])
            set_bit(row, layout->units[word * WORD_BITS + bit]);
    for (size_t group = 0; group < layout->n_groups; group++)
        set_bit(row, codes[group]);
}
