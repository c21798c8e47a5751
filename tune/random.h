/* A seeded stream of random numbers. */
#ifndef IRC_TUNE_RANDOM_H
#define IRC_TUNE_RANDOM_H

#include "support/map.h"

typedef struct {
    uint64_t seed, drawn;
} TuneRandom;

/* In [0, 1). */
static inline double tune_random_fraction(TuneRandom *random) {
    return (double)(hash_combine(hash_combine(random->seed, ++random->drawn), 0) >> 11) * 0x1p-53;
}

/* In [0, limit). */
static inline int tune_random_below(TuneRandom *random, int limit) {
    return (int)(tune_random_fraction(random) * limit);
}

/* In [0, limit), each less likely than the one before. Its mean is `usual`, if the limit is far. */
static inline int tune_random_rank(TuneRandom *random, int usual, int limit) {
    int rank = 0;
    while (rank + 1 < limit && tune_random_below(random, usual + 1))
        rank++;
    return rank;
}

#endif
