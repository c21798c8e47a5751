/* Which of a database's decisions a kernel or a Relax function gets. */
#ifndef IRC_TUNE_WINNER_H
#define IRC_TUNE_WINNER_H

#include "driver/settings.h"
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

/* The same for a function as the planning passes will find it, at the sizes nearest to --dim. Any
 * decisions are legal there, and those that no pass asks for have no effect. */
TuneWinner tune_function_winner(const TuneDatabase *database, const IrNode *function);

/* Attaches the winners to a module's functions, and later to the kernels that result. */
extern const DatabaseReader tune_database_reader;

#endif
