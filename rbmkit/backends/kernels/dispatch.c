/* Pick kernels by what the processor and the operating system support. */
#include "kernels.h"

extern const kernel_table rbmkit_baseline, rbmkit_avx2, rbmkit_avx512;

const kernel_table *supported_kernels(size_t index) {
    const kernel_table *tables[3];
    size_t n_tables = 0;
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
    if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw"))
        tables[n_tables++] = &rbmkit_avx512;
    if (avx2)
        tables[n_tables++] = &rbmkit_avx2;
#endif
    tables[n_tables++] = &rbmkit_baseline;
    return index < n_tables ? tables[index] : NULL;
}
