/* The cost model: a forest of extremely randomised regression trees. It needs no scaling of its
 * features, learns from a handful of samples, and its trees disagree where it knows little. */
#ifndef IRC_TUNE_MODEL_H
#define IRC_TUNE_MODEL_H

#include "tune/random.h"

typedef struct {
    const double *features;
    double cost;      /* Given for a sample; for a query, the mean of the trees. */
    double deviation; /* For a query: among the trees. */
} TunePoint;

typedef struct {
    TunePoint *items;
    int count;
} TunePoints;

/* Learns from at least one sample, and fills in the queries. */
void tune_model_predict(Arena *arena, TuneRandom *random, int feature_count, TunePoints samples,
                        TunePoints queries);

#endif
