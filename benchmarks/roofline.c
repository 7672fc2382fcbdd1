/* Load floats and add them up, as fast as this processor can. */
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef float vec __attribute__((vector_size(VECTOR_BYTES)));

enum { N_SUMS = 8, MAX_FLOATS = 1 << 20, LANES = VECTOR_BYTES / sizeof(float) };

vec values[MAX_FLOATS / LANES], total;

void load_and_add(int n_floats, int n_passes) {
    vec sums[N_SUMS] = {0};
    /* Memory that was never written is one shared page, which would always be in the cache. */
    for (int i = 0; i < n_floats / LANES; i++)
        values[i] = sums[0] + 1.0f;
    for (int pass = 0; pass < n_passes; pass++)
        for (const vec *from = values; from < values + n_floats / LANES; from += N_SUMS) {
#pragma GCC unroll 8
            for (int k = 0; k < N_SUMS; k++)
                sums[k] += from[k];
        }
#pragma GCC unroll 8
    for (int k = 0; k < N_SUMS; k++)
        total += sums[k];
}
