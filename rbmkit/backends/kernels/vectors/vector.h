/* Vectors of LANES floats, and the few operations that the compilers' extensions lack. */
#pragma once

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED PRAGMA(GCC unroll 16)

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

/* `sign_bits` gathers each lane's sign; ZIP_LOW and ZIP_HIGH interleave halves of two vectors. */
#if LANES == 16
#define LANE_INDICES 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
INLINE vec maximum(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE unsigned sign_bits(ivec a) { return _mm512_movepi32_mask((__m512i)a); }
#elif LANES == 8
#define LANE_INDICES 0, 1, 2, 3, 4, 5, 6, 7
#define ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
INLINE vec maximum(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE unsigned sign_bits(ivec a) { return _mm256_movemask_ps((__m256)a); }
#else
#define LANE_INDICES 0, 1, 2, 3
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#if defined(__x86_64__)
INLINE vec maximum(vec a, vec b) { return _mm_max_ps(a, b); }
INLINE unsigned sign_bits(ivec a) { return _mm_movemask_ps((__m128)a); }
#elif defined(__aarch64__)
INLINE vec maximum(vec a, vec b) { return vmaxq_f32(a, b); }
INLINE unsigned sign_bits(ivec a) { return vaddvq_s32((a >> 31) & (ivec){1, 2, 4, 8}); }
#else
#error "rbmkit's kernels need an x86-64 or a 64-bit Arm processor."
#endif
#endif

#if defined(__clang__)
#define SHUFFLE(a, b, indices) __builtin_shufflevector(a, b, indices)
#else
#define SHUFFLE(a, b, indices) __builtin_shuffle(a, b, (ivec){indices})
#endif

INLINE size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
INLINE size_t larger(size_t a, size_t b) { return a > b ? a : b; }
INLINE size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }
INLINE size_t round_up(size_t a, size_t b) { return ceil_div(a, b) * b; }

INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec load(const float *from) { return *(const unaligned_vec *)from; }
INLINE void store(float *to, vec x) { *(unaligned_vec *)to = x; }

/* Load columns `col` onwards of an unpadded row, with zeros past its end. */
INLINE vec load_within(const float *row, size_t col, size_t n_cols) {
    if (__builtin_expect(col + LANES <= n_cols, 1))
        return load(row + col);
    float lanes[LANES] = {0};
    if (col < n_cols)
        memcpy(lanes, row + col, (n_cols - col) * sizeof(float));
    return load(lanes);
}

INLINE void store_within(float *row, size_t col, size_t n_cols, vec x) {
    if (__builtin_expect(col + LANES <= n_cols, 1)) {
        store(row + col, x);
    } else if (col < n_cols) {
        float lanes[LANES];
        store(lanes, x);
        memcpy(row + col, lanes, (n_cols - col) * sizeof(float));
    }
}

INLINE vec choose(ivec mask, vec yes, vec no) {
    return (vec)((ivec)no ^ (mask & ((ivec)yes ^ (ivec)no)));
}

INLINE vec absolute(vec x) { return (vec)((ivec)x & INT32_MAX); }
INLINE vec minus_absolute(vec x) { return (vec)((ivec)x | INT32_MIN); }
INLINE bool any_above(vec x, float limit) { return sign_bits((ivec)(limit - x)) != 0; }

/* A mask of the lanes whose bit is set. */
INLINE ivec lanes_of(uint64_t bits) {
    return ((((ivec){0} + 1) << (ivec){LANE_INDICES}) & (int32_t)(bits & 0xffff)) != 0;
}

INLINE float sum_lanes(vec x) {
    UNROLLED
    for (int width = LANES; width > 1; width /= 2)
        x = SHUFFLE(x, x, ZIP_LOW) + SHUFFLE(x, x, ZIP_HIGH);
    return x[0];
}

/* Of lanes that are not NaN. */
INLINE float max_lane(vec x) {
    UNROLLED
    for (int width = LANES; width > 1; width /= 2)
        x = maximum(SHUFFLE(x, x, ZIP_LOW), SHUFFLE(x, x, ZIP_HIGH));
    return x[0];
}

INLINE float *row_of(matrix m, size_t row) { return m.data + row * m.stride; }

enum { LINE_BYTES = 64 };

/* Uninitialised memory on a cache line's boundary, to be given back with `release`. The byte before
 * it says where its block begins. `aligned_alloc` takes longer than a small model's update does. */
static void *allocate(size_t n_bytes) {
    uint8_t *block = malloc(round_up(n_bytes + 1, LINE_BYTES) + LINE_BYTES);
    if (!block)
        return NULL;
    size_t offset = LINE_BYTES - (uintptr_t)block % LINE_BYTES;
    block[offset - 1] = (uint8_t)offset;
    return block + offset;
}

static void release(void *memory) {
    if (memory)
        free((uint8_t *)memory - ((uint8_t *)memory)[-1]);
}

/* An uninitialised padded matrix. An odd count of cache lines a row spreads a column over the
 * cache's sets. */
static matrix allocate_matrix(size_t n_rows, size_t n_cols) {
    size_t stride = (ceil_div(n_cols, ROW_PADDING) | 1) * ROW_PADDING;
    return (matrix){allocate(n_rows * stride * sizeof(float)), n_rows, n_cols, stride};
}
