/* Vectors of 16-bit integers, and the few operations that the compilers' extensions lack.
 *
 * The lanes are unsigned, so that sums may wrap; an operation that reads them as signed says so.
 * Every instruction set gives the same bits.
 */
#pragma once
#include "vectors/vector.h"

enum {
    SHORT_LANES = 2 * LANES,
    SHORT_BITS = 16,
    LINE_SHORTS = 32,
    PIECE_LANES = 8,
    N_PIECES = SHORT_LANES / PIECE_LANES,
};

typedef uint16_t shorts __attribute__((vector_size(4 * LANES)));
typedef int16_t signed_shorts __attribute__((vector_size(4 * LANES)));
typedef int16_t half_shorts __attribute__((vector_size(2 * LANES), may_alias));
typedef shorts stored_shorts __attribute__((may_alias));
typedef uint16_t piece __attribute__((vector_size(2 * PIECE_LANES), may_alias));

/* high_product   the upper 16 bits of a · b
 * excess         a − b, or 0 where b is the larger
 * saturated_sum  a + b, signed, and held within the range of int16
 * sign_pairs     the signs of a's lanes, and above them those of b's
 * minimum        the lesser floats
 * nearest        floats rounded to integers, with ties to even
 * widen          LANES signed shorts as 32-bit integers
 * narrow         a's lanes and then b's, held within the range of int16
 * wrapped        the lower 16 bits of a's lanes and then of b's
 * zip_low        within each piece of eight lanes, the first four of a and of b in turn
 * zip_high       the same for the last four
 */
#if LANES == 16
#define NATIVE(x) ((__m512i)(x))
INLINE shorts high_product(shorts a, shorts b) {
    return (shorts)_mm512_mulhi_epu16(NATIVE(a), NATIVE(b));
}
INLINE shorts excess(shorts a, shorts b) { return (shorts)_mm512_subs_epu16(NATIVE(a), NATIVE(b)); }
INLINE shorts saturated_sum(shorts a, shorts b) {
    return (shorts)_mm512_adds_epi16(NATIVE(a), NATIVE(b));
}
INLINE uint64_t sign_pairs(shorts a, shorts b) {
    return _mm512_movepi16_mask(NATIVE(a)) | (uint64_t)_mm512_movepi16_mask(NATIVE(b))
                                                 << SHORT_LANES;
}
INLINE vec minimum(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE ivec nearest(vec x) { return (ivec)_mm512_cvtps_epi32(x); }
INLINE ivec widen(half_shorts x) { return (ivec)_mm512_cvtepi16_epi32((__m256i)x); }
INLINE shorts narrow(ivec a, ivec b) {
    __m512i order = _mm512_set_epi64(7, 5, 3, 1, 6, 4, 2, 0);
    return (shorts)_mm512_permutexvar_epi64(order, _mm512_packs_epi32(NATIVE(a), NATIVE(b)));
}
INLINE shorts zip_low(shorts a, shorts b) {
    return (shorts)_mm512_unpacklo_epi16(NATIVE(a), NATIVE(b));
}
INLINE shorts zip_high(shorts a, shorts b) {
    return (shorts)_mm512_unpackhi_epi16(NATIVE(a), NATIVE(b));
}
INLINE shorts wrapped(ivec a, ivec b) {
    ivec first = (ivec){LANE_INDICES} * 4, evens = first | (first + 2) << SHORT_BITS;
    return (shorts)_mm512_permutex2var_epi16(NATIVE(a), NATIVE(evens), NATIVE(b));
}
#elif LANES == 8
#define NATIVE(x) ((__m256i)(x))
/* Packing interleaves the halves of its two arguments. */
#define IN_ORDER(packed) _mm256_permute4x64_epi64(packed, _MM_SHUFFLE(3, 1, 2, 0))
INLINE shorts high_product(shorts a, shorts b) {
    return (shorts)_mm256_mulhi_epu16(NATIVE(a), NATIVE(b));
}
INLINE shorts excess(shorts a, shorts b) { return (shorts)_mm256_subs_epu16(NATIVE(a), NATIVE(b)); }
INLINE shorts saturated_sum(shorts a, shorts b) {
    return (shorts)_mm256_adds_epi16(NATIVE(a), NATIVE(b));
}
INLINE uint64_t sign_pairs(shorts a, shorts b) {
    return (uint32_t)_mm256_movemask_epi8(IN_ORDER(_mm256_packs_epi16(NATIVE(a), NATIVE(b))));
}
INLINE vec minimum(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE ivec nearest(vec x) { return (ivec)_mm256_cvtps_epi32(x); }
INLINE ivec widen(half_shorts x) { return (ivec)_mm256_cvtepi16_epi32((__m128i)x); }
INLINE shorts narrow(ivec a, ivec b) {
    return (shorts)IN_ORDER(_mm256_packs_epi32(NATIVE(a), NATIVE(b)));
}
INLINE shorts zip_low(shorts a, shorts b) {
    return (shorts)_mm256_unpacklo_epi16(NATIVE(a), NATIVE(b));
}
INLINE shorts zip_high(shorts a, shorts b) {
    return (shorts)_mm256_unpackhi_epi16(NATIVE(a), NATIVE(b));
}
INLINE shorts wrapped(ivec a, ivec b) {
    return (shorts)IN_ORDER(_mm256_packus_epi32(NATIVE(a & UINT16_MAX), NATIVE(b & UINT16_MAX)));
}
#elif defined(__x86_64__)
#define NATIVE(x) ((__m128i)(x))
INLINE shorts high_product(shorts a, shorts b) {
    return (shorts)_mm_mulhi_epu16(NATIVE(a), NATIVE(b));
}
INLINE shorts excess(shorts a, shorts b) { return (shorts)_mm_subs_epu16(NATIVE(a), NATIVE(b)); }
INLINE shorts saturated_sum(shorts a, shorts b) {
    return (shorts)_mm_adds_epi16(NATIVE(a), NATIVE(b));
}
INLINE uint64_t sign_pairs(shorts a, shorts b) {
    return (uint32_t)_mm_movemask_epi8(_mm_packs_epi16(NATIVE(a), NATIVE(b)));
}
INLINE vec minimum(vec a, vec b) { return _mm_min_ps(a, b); }
INLINE ivec nearest(vec x) { return (ivec)_mm_cvtps_epi32(x); }
INLINE ivec widen(half_shorts x) {
    __m128i low = _mm_loadl_epi64((const __m128i *)&x);
    return (ivec)_mm_unpacklo_epi16(low, low) >> SHORT_BITS;
}
INLINE shorts narrow(ivec a, ivec b) { return (shorts)_mm_packs_epi32(NATIVE(a), NATIVE(b)); }
INLINE shorts zip_low(shorts a, shorts b) {
    return (shorts)_mm_unpacklo_epi16(NATIVE(a), NATIVE(b));
}
INLINE shorts zip_high(shorts a, shorts b) {
    return (shorts)_mm_unpackhi_epi16(NATIVE(a), NATIVE(b));
}
INLINE shorts wrapped(ivec a, ivec b) {
    return narrow((ivec)((uvec)a << SHORT_BITS) >> SHORT_BITS,
                  (ivec)((uvec)b << SHORT_BITS) >> SHORT_BITS);
}
#else
INLINE shorts high_product(shorts a, shorts b) {
    uint32x4_t low = vmull_u16(vget_low_u16(a), vget_low_u16(b)), high = vmull_high_u16(a, b);
    return vuzp2q_u16((uint16x8_t)low, (uint16x8_t)high);
}
INLINE shorts excess(shorts a, shorts b) { return vqsubq_u16(a, b); }
INLINE shorts saturated_sum(shorts a, shorts b) {
    return (shorts)vqaddq_s16((int16x8_t)a, (int16x8_t)b);
}
INLINE uint64_t sign_pairs(shorts a, shorts b) {
    shorts bits = {1, 2, 4, 8, 16, 32, 64, 128};
    return vaddvq_u16((vcltzq_s16((int16x8_t)a) & bits) |
                      (vcltzq_s16((int16x8_t)b) & bits << SHORT_LANES));
}
INLINE vec minimum(vec a, vec b) { return vminq_f32(a, b); }
INLINE ivec nearest(vec x) { return vcvtnq_s32_f32(x); }
INLINE ivec widen(half_shorts x) { return vmovl_s16((int16x4_t)x); }
INLINE shorts narrow(ivec a, ivec b) { return (shorts)vqmovn_high_s32(vqmovn_s32(a), b); }
INLINE shorts zip_low(shorts a, shorts b) { return vzip1q_u16(a, b); }
INLINE shorts zip_high(shorts a, shorts b) { return vzip2q_u16(a, b); }
INLINE shorts wrapped(ivec a, ivec b) { return vuzp1q_u16((uint16x8_t)a, (uint16x8_t)b); }
#endif

INLINE piece piece_of(shorts x, int number) {
    union {
        shorts whole;
        piece pieces[N_PIECES];
    } parts = {x};
    return parts.pieces[number];
}

INLINE shorts splat_short(uint16_t x) { return (shorts){0} + x; }
INLINE shorts load_shorts(const int16_t *from) { return *(const stored_shorts *)from; }
INLINE void store_shorts(int16_t *to, shorts x) { *(stored_shorts *)to = x; }

/* All ones in the lanes that are negative. */
INLINE shorts sign_mask(shorts x) { return (shorts)((signed_shorts)x >> (SHORT_BITS - 1)); }

/* LANES signed shorts as floats. */
INLINE vec load_as_floats(const int16_t *from) {
    return __builtin_convertvector(widen(*(const half_shorts *)from), vec);
}

/* Store the lower 16 bits of LANES integers. */
INLINE void store_wrapped(int16_t *to, ivec x) {
    *(half_shorts *)to = __builtin_convertvector(x, half_shorts);
}

/* Floats rounded to the nearest shorts, or to the ends of their range. */
INLINE shorts saturated_shorts(vec a, vec b) {
    /* On x86 a float beyond the range of int32 becomes the least integer, whatever its sign. */
    return narrow(nearest(minimum(a, splat(INT16_MAX))), nearest(minimum(b, splat(INT16_MAX))));
}

/* Rows start on cache lines, and `n_cols` is a multiple of SHORT_LANES. */
typedef struct {
    int16_t *data;
    size_t n_rows, n_cols, stride;
} short_matrix;

INLINE int16_t *short_row(short_matrix m, size_t row) { return m.data + row * m.stride; }

INLINE short_matrix short_rows(short_matrix m, size_t first, size_t n_rows) {
    return (short_matrix){short_row(m, first), n_rows, m.n_cols, m.stride};
}

/* So many times the same row. */
INLINE short_matrix repeated(int16_t *row, short_matrix like) {
    return (short_matrix){row, like.n_rows, like.n_cols, 0};
}
