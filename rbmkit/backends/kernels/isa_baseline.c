/* The kernels for what every processor of the architecture has: SSE2 on x86-64, NEON on Arm. */
#include "system.h"

#define LANES 4
#define TABLE rbmkit_baseline
#if defined(__aarch64__)
#define TABLE_NAME "neon"
#else
#define TABLE_NAME "baseline"
#endif
#include "table.h"
