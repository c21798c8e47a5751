/* Which of a database's schedules a kernel gets. */
#ifndef IRC_TUNE_WINNER_H
#define IRC_TUNE_WINNER_H

#include "passes/rules/auto_schedule.h"
#include "tune/database.h"

typedef struct {
    Decisions decisions; /* None, with a ratio of 1, for the default schedule. */
    double ratio;
    /* The rules offer no faster schedule whole. These are the decisions of the fastest that still
     * apply, and their gain is unknown. */
    bool is_stale;
} TuneWinner;

/* Of the schedules that were confirmed at `sizes`, the one with the best mean ratio. */
TuneWinner tune_winner(const TuneDatabase *database, const AutoScheduler *scheduler,
                       const IrPrimFunc *kernel, const char *sizes);
/* Whether the rules offer each of the decisions. Those of another release may not. */
bool tune_is_offered(const AutoScheduler *scheduler, const IrPrimFunc *kernel, Decisions wanted);

/* Attaches each winner to its kernels, in the module that AutoSchedule is about to take. */
const IrModule *tune_database_apply(const PassContext *pass, const char *path);

#endif
