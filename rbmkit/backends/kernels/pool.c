#include "pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

enum {
    MAX_THREADS = 256,
    CACHE_LINE = 64,
    WORKER_STACK_BYTES = 1 << 20,
    /* Long enough to bridge the Python code between two kernels of one update. */
    SPIN_NANOSECONDS = 200000,
    SPINS_PER_CLOCK_READING = 32,
    FLUSH_SUBNORMALS = 0x8040,
};

/* The gate packs a job's serial number, whether workers may enter, and how many are inside. */
#define GATE_INSIDE UINT64_C(0xffff)
#define GATE_OPEN (UINT64_C(1) << 16)
#define GATE_JOB (UINT64_C(1) << 17)

typedef struct {
    _Alignas(CACHE_LINE) atomic_size_t next;
    size_t end;
} stretch;

static struct {
    atomic_bool busy;
    int n_workers;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    atomic_int n_sleepers;
    _Alignas(CACHE_LINE) _Atomic uint64_t gate;
    atomic_int n_threads;
    pool_task task;
    const void *context;
    stretch stretches[MAX_THREADS];
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

#if defined(__x86_64__) && defined(_WIN32)
/* MinGW's log and exp use the x87 unit, whose precision may differ from thread to thread. Its
 * control word is kept in the upper half of the mode. */
enum { X87_FULL_PRECISION = 0x300 };
static void set_x87_mode(uint16_t word) { __asm__ volatile("fldcw %0" : : "m"(word)); }
unsigned pool_flush_subnormals(void) {
    uint16_t word;
    __asm__ volatile("fnstcw %0" : "=m"(word));
    set_x87_mode(word | X87_FULL_PRECISION);
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | FLUSH_SUBNORMALS);
    return mode | (unsigned)word << 16;
}
void pool_restore_float_mode(unsigned mode) {
    set_x87_mode(mode >> 16);
    _mm_setcsr(mode & UINT16_MAX);
}
static void relax(void) { _mm_pause(); }
#elif defined(__x86_64__)
unsigned pool_flush_subnormals(void) {
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | FLUSH_SUBNORMALS);
    return mode;
}
void pool_restore_float_mode(unsigned mode) { _mm_setcsr(mode); }
static void relax(void) { _mm_pause(); }
#else
unsigned pool_flush_subnormals(void) { return 0; }
void pool_restore_float_mode(unsigned mode) { (void)mode; }
static void relax(void) {}
#endif

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void wake_sleepers(void) {
    if (atomic_load(&pool.n_sleepers) == 0)
        return;
    pthread_mutex_lock(&pool.lock);
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_broadcast(&pool.changed);
}

/* Wait until the gate's `field` differs from `old`: spin briefly, then give up the core. */
static uint64_t await_change(uint64_t field, uint64_t old, int64_t spin_nanoseconds) {
    uint64_t gate;
    for (int64_t deadline = nanoseconds() + spin_nanoseconds; nanoseconds() < deadline;)
        for (int i = 0; i < SPINS_PER_CLOCK_READING; i++, relax())
            if (((gate = atomic_load(&pool.gate)) ^ old) & field)
                return gate;
    pthread_mutex_lock(&pool.lock);
    atomic_fetch_add(&pool.n_sleepers, 1);
    while (!(((gate = atomic_load(&pool.gate)) ^ old) & field))
        pthread_cond_wait(&pool.changed, &pool.lock);
    atomic_fetch_sub(&pool.n_sleepers, 1);
    pthread_mutex_unlock(&pool.lock);
    return gate;
}

static void drain(int thread) {
    int n_threads = atomic_load(&pool.n_threads);
    for (int k = 0; k < n_threads && thread < n_threads; k++) {
        stretch *tasks = &pool.stretches[(thread + k) % n_threads];
        for (size_t i; (i = atomic_fetch_add(&tasks->next, 1)) < tasks->end;)
            pool.task(pool.context, i);
    }
}

/* A worker that comes late finds the gate shut, so a job never waits for one that has no core. */
static void *work(void *argument) {
    int thread = (int)(intptr_t)argument;
    pool_flush_subnormals();
    for (uint64_t gate = 0;;) {
        bool wanted = thread < atomic_load(&pool.n_threads);
        gate = await_change(~(GATE_JOB - 1), gate, wanted ? SPIN_NANOSECONDS : 0);
        while ((gate & GATE_OPEN) && !atomic_compare_exchange_weak(&pool.gate, &gate, gate + 1))
            ;
        if (gate & GATE_OPEN) {
            drain(thread);
            if (!(atomic_fetch_sub(&pool.gate, 1) & GATE_OPEN))
                wake_sleepers();
        }
    }
    return NULL;
}

#if !defined(_WIN32)
/* A forked child has none of its parent's workers, and may have inherited held locks. */
static void forget_workers(void) {
    pool.n_workers = 0;
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.changed, NULL);
    atomic_store(&pool.n_sleepers, 0);
    atomic_store(&pool.gate, 0);
    atomic_store(&pool.busy, false);
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}
#endif

/* If a thread cannot be started, the job runs on fewer. */
static void create_workers(int n_workers) {
    pthread_attr_t attributes;
    pthread_t worker;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    while (pool.n_workers < n_workers &&
           !pthread_create(&worker, &attributes, work, (void *)(intptr_t)(pool.n_workers + 1)))
        pool.n_workers++;
    pthread_attr_destroy(&attributes);
}

/* Workers block signals, so that Ctrl-C reaches Python. Windows gives it a thread of its own. */
static void start_workers(int n_workers) {
#if defined(_WIN32)
    create_workers(n_workers);
#else
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    create_workers(n_workers);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
#endif
}

static void run_together(pool_task task, const void *context, size_t n_tasks, int n_threads) {
    if (pool.n_workers < n_threads - 1)
        start_workers(n_threads - 1);
    pool.task = task;
    pool.context = context;
    atomic_store(&pool.n_threads, n_threads);
    for (int t = 0; t < n_threads; t++) {
        atomic_store(&pool.stretches[t].next, n_tasks * t / n_threads);
        pool.stretches[t].end = n_tasks * (t + 1) / n_threads;
    }
    atomic_fetch_add(&pool.gate, GATE_JOB + GATE_OPEN);
    wake_sleepers();
    drain(0);
    for (uint64_t gate = atomic_fetch_sub(&pool.gate, GATE_OPEN); gate & GATE_INSIDE;)
        gate = await_change(GATE_INSIDE, gate, SPIN_NANOSECONDS);
}

void pool_run(pool_task task, const void *context, size_t n_tasks, int n_threads) {
    if (n_threads > MAX_THREADS)
        n_threads = MAX_THREADS;
    if ((size_t)n_threads > n_tasks)
        n_threads = (int)n_tasks;
    unsigned mode = pool_flush_subnormals();
    if (n_threads > 1 && !atomic_exchange(&pool.busy, true)) {
        run_together(task, context, n_tasks, n_threads);
        atomic_store(&pool.busy, false);
    } else {
        for (size_t i = 0; i < n_tasks; i++)
            task(context, i);
    }
    pool_restore_float_mode(mode);
}
