/* A small thread pool that survives `fork` and yields its cores when it is idle. */
#ifndef RBMKIT_POOL_H
#define RBMKIT_POOL_H

#include <stddef.h>

typedef void (*pool_task)(const void *context, size_t index);

/* Run task(context, i) for every i below n_tasks, on the caller and up to n_threads − 1 workers.
 *
 * Each thread starts on its own stretch of indices, so repeated calls find their data in the same
 * core's cache, and then helps with the others. When the pool is busy the caller works alone.
 * Tasks run with subnormal floats flushed to zero, which are a hundred times slower on x86.
 */
void pool_run(pool_task task, const void *context, size_t n_tasks, int n_threads);

/* Give the caller the tasks' mode of floats, for its work between jobs. Returns the earlier one. */
unsigned pool_flush_subnormals(void);
void pool_restore_float_mode(unsigned mode);

#endif
