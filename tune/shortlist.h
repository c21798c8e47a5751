/* The search of a space whose schedules are mostly hopeless. Many are outlined for each that is
 * measured. The outline's estimate ranks them from the start, and the cost model learns from the
 * measurements where that estimate errs. */
#ifndef IRC_TUNE_SHORTLIST_H
#define IRC_TUNE_SHORTLIST_H

#include "tune/outline.h"
#include "tune/search.h"

typedef struct {
    Decisions decisions;
    TuneOutline outline;
    double cost; /* The logarithm of the time that it may take, up to a constant. */
} TuneProspect;
typedef VECTOR(TuneProspect) TuneProspects;

typedef struct {
    TuneProspects waiting; /* The most promising first, as of the last `tune_shortlist_take`. */
    TuneProspects reserve; /* Those that were crowded out. They return when few are waiting. */
    TuneProspects taken;
    Map outlined; /* Hashes of decisions. */
} TuneShortlist;

/* Gives decisions to outline. Returns false if it found nothing new. */
bool tune_shortlist_propose(TuneShortlist *list, TuneSearch *search, Decisions *wanted);
/* Passes over a schedule that is already known. */
void tune_shortlist_add(TuneShortlist *list, TuneSearch *search, Decisions made,
                        TuneOutline outline);
/* Gives the schedule to measure next, unless none is waiting. */
bool tune_shortlist_take(TuneShortlist *list, TuneSearch *search, Decisions *made);
/* The fastest trial, of at least one. A near tie goes to the lower estimate: code that spills, say,
 * may be fast at the addresses where it was timed, and slow at others. */
const TuneTrial *tune_shortlist_best(const TuneShortlist *list, const TuneSearch *search);

#endif
