/* A counter-based generator: each number is a hash of (key, row, step, unit).
 *
 * There is no state to share, so threads and slices cannot change a result. `core/keys.py` holds
 * the same generator in NumPy. The 64-bit constants are SplitMix64's (Steele, Lea & Flood, 2014),
 * and the 32-bit ones are from Wellons's "lowbias32".
 */
#pragma once
#include "vectors/logistic.h"

INLINE uint64_t fold(uint64_t key, uint64_t index) {
    uint64_t x = key + (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
    return x ^ (x >> 31);
}

#define UNIT_SPACING 0x9e3779b9u

/* The position in one row's stream of numbers. */
typedef struct {
    uvec counter;
    uint32_t salt;
} stream;

INLINE stream open_stream(uint64_t key, size_t first_unit) {
    uint32_t first = (uint32_t)key + (uint32_t)first_unit * UNIT_SPACING;
    return (stream){(uvec){LANE_INDICES} * UNIT_SPACING + first, (uint32_t)(key >> 32)};
}

/* Words whose upper bits are the best mixed. */
INLINE uvec hash_counters(uvec x, uvec salts) {
    x = (x ^ (x >> 16)) * 0x7feb352du;
    return (x ^ (x >> 15) ^ salts) * 0x846ca68bu;
}

INLINE uvec next_hashes(stream *numbers) {
    uvec counters = numbers->counter;
    numbers->counter += LANES * UNIT_SPACING;
    return hash_counters(counters, (uvec){0} + numbers->salt);
}

/* The next LANES words of a stream, mixed so that their lower halves are as good as the upper. */
INLINE uvec next_words(stream *numbers) {
    uvec x = next_hashes(numbers);
    return x ^ (x >> 16);
}

/* Odd multiples of 2^−31: never 0. */
INLINE vec as_uniform(uvec hashes) {
    return __builtin_convertvector((ivec)((hashes >> 1) | 1), vec) * 0x1p-31f;
}

INLINE vec next_uniform(stream *numbers) { return as_uniform(next_hashes(numbers)); }

/* Uniform numbers near 1 are twice this far apart, and may be 1 itself, whose logarithm is 0. */
#define MIN_EXPONENTIAL 3e-8f

/* Standard exponential variates, which are never 0. */
INLINE vec next_exponential(stream *numbers) {
    return MIN_EXPONENTIAL - logarithm(next_uniform(numbers));
}
