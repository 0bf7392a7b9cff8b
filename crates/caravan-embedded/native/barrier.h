// Takes the place of ggml's barrier, inside ggml-cpu.c. See build/cpu_variants.rs.
//
// ggml's threads meet hundreds of times for each token, and its own barrier spins until the last
// arrives. On a shared machine that one is often not running, and the others then burn the time that
// the scheduler would have given back to them. This barrier spins only briefly, and then sleeps.

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <x86intrin.h>

// The lowest bit of `n_barrier_passed` says that a thread sleeps. The others count the barriers passed.
#define HAS_SLEEPER 1u

// About 0.1 ms. With a tenth of that, threads sleep when they need not, and lose their core to others.
#define SPIN_CYCLES 300000

void ggml_barrier(struct ggml_threadpool * tp) {
    const int threads = atomic_load_explicit(&tp->n_graph, memory_order_relaxed) & GGML_THREADPOOL_N_THREADS_MASK;
    if (threads == 1) {
        return;
    }

    atomic_uint * const state = (atomic_uint *) &tp->n_barrier_passed;
    const unsigned waiting = atomic_load(state) & ~HAS_SLEEPER;
    if (atomic_fetch_add(&tp->n_barrier, 1) == threads - 1) {
        atomic_store_explicit(&tp->n_barrier, 0, memory_order_relaxed);
        if (atomic_exchange(state, waiting + 2) & HAS_SLEEPER) {
            syscall(SYS_futex, state, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
        }
        return;
    }

    const uint64_t arrival = __rdtsc();
    for (unsigned seen; ((seen = atomic_load(state)) & ~HAS_SLEEPER) == waiting;) {
        if (__rdtsc() - arrival < SPIN_CYCLES) {
            _mm_pause();
        } else if (atomic_compare_exchange_strong(state, &seen, waiting | HAS_SLEEPER)) {
            syscall(SYS_futex, state, FUTEX_WAIT_PRIVATE, waiting | HAS_SLEEPER, NULL, NULL, 0);
        }
    }
}
