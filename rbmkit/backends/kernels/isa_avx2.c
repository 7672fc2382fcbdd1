/* The kernels, compiled for AVX2. */
#include "system.h"

#if defined(__x86_64__)
BEGIN_TARGET("avx2,fma,bmi,bmi2,popcnt")
#define LANES 8
#define TABLE rbmkit_avx2
#define TABLE_NAME "avx2"
#include "table.h"
END_TARGET
#endif
