/* The search over one kernel's decisions. It changes a few decisions of the best schedules so far,
 * and lets the cost model pick among those mutants. */
#ifndef IRC_TUNE_SEARCH_H
#define IRC_TUNE_SEARCH_H

#include "tune/mutation.h"

/* Times within this ratio may be in either order, for all that one measurement says. */
#define TUNE_NEAR_TIE 1.05

typedef struct {
    Decisions decisions;
    uint64_t hash;
    double ratio; /* The mean of its measurements, against the default; infinite if it failed. */
    int measurements;
} TuneTrial;

typedef struct {
    IrContext *ctx;
    TuneRandom random;
    VECTOR(TuneTrial) trials; /* The fastest first. */
    Decisions dimensions;     /* Every choice met so far, with its longest list of candidates. */
    bool has_no_start;        /* No good schedule is known, so the first proposals are random. */
    Map seen;                 /* Hashes of what was proposed or tried. */
} TuneSearch;

/* Takes a measurement of all the decisions that the rules made. */
void tune_search_learn(TuneSearch *search, Decisions made, double ratio);
/* NULL if those decisions have not been tried. */
const TuneTrial *tune_search_find(const TuneSearch *search, Decisions made);
/* Gives decisions to want, which the rules may bend into a schedule that is already known. Returns
 * false if it found nothing new. It needs one trial to start from. */
bool tune_search_propose(TuneSearch *search, Decisions *wanted);

/* The parts of that, for other ways of proposing. */

/* For a Map. */
const void *tune_search_key(Decisions decisions);
/* Adds the choices of a schedule to `dimensions`. */
void tune_search_note(TuneSearch *search, Decisions made);
/* Mostly one of the best trials. */
Decisions tune_search_parent(TuneSearch *search);
/* Fills in one number for each dimension. */
void tune_search_features(const TuneSearch *search, Decisions decisions, double *features);
/* Unless the decisions were proposed before, gives a copy that lasts, and returns true. */
bool tune_search_claim(TuneSearch *search, Decisions decisions, Decisions *copy);

#endif
