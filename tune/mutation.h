/* Makes new decisions for a search to try, at random or from good ones. */
#ifndef IRC_TUNE_MUTATION_H
#define IRC_TUNE_MUTATION_H

#include "passes/plan/choices.h"
#include "tune/random.h"

typedef struct {
    Decisions all;    /* As the model sees it. */
    Decisions wanted; /* Without those that it leaves to the rules. */
} TuneMutant;

typedef struct {
    Arena *arena;
    TuneRandom *random;
    Decisions dimensions; /* Every choice that a parent can have, with its candidates. */
} TuneMutator;

/* A random candidate for each dimension. */
TuneMutant tune_scatter(TuneMutator mutator);
/* Changes a few decisions of `parent`, some of them perhaps to what `donor` has. */
TuneMutant tune_mutate(TuneMutator mutator, Decisions parent, Decisions donor);

#endif
