/* The kernels, compiled for AVX-512. */
#include "system.h"

#if defined(__x86_64__)
BEGIN_TARGET("avx512f,avx512dq,avx512bw,avx2,fma,bmi,bmi2,popcnt,prfchw")
#define LANES 16
#define TABLE rbmkit_avx512
#define TABLE_NAME "avx512"
#include "table.h"
END_TARGET
#endif
