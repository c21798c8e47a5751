/* Prints one core's peak rate of float32 fused multiply-adds, in GFLOP/s.
 * Build it with -O2 -march=native -ffp-contract=fast. */
#include <stdio.h>
#include <time.h>

/* Enough independent chains to hide the latency of every FMA unit, and few enough for registers. */
#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#define REGISTER "+v"
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#define REGISTER "+x"
#elif defined(__aarch64__)
enum { LANES = 4, CHAINS = 24 };
#define REGISTER "+w"
#else
enum { LANES = 4, CHAINS = 12 };
#define REGISTER "+x"
#endif

/* The best of many short trials is one that nothing interrupted. */
enum { STEPS = 1000000, TRIALS = 200 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double trial_seconds(void) {
    Vector sums[CHAINS] = {0}, factor = sums[0] + 0.5F, term = sums[0] + 0.25F;
    double start = now();
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 24
        for (int i = 0; i < CHAINS; i++) {
            Vector sum = sums[i] * factor + term;
            __asm__ volatile(""
                             : REGISTER(sum)); /* Hides the value, so that no chain is removed. */
            sums[i] = sum;
        }
    }
    return now() - start;
}

int main(void) {
    double best = trial_seconds();
    for (int trial = 1; trial < TRIALS; trial++) {
        double seconds = trial_seconds();
        best = seconds < best ? seconds : best;
    }
    printf("%.2f\n", 2.0 * LANES * CHAINS * STEPS / best * 1e-9);
    return 0;
}
