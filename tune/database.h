/* The tuning database: JSON Lines that are only ever appended to. Each line stands alone and their
 * order means nothing, so files merge by concatenation and a torn line loses only itself. */
#ifndef IRC_TUNE_DATABASE_H
#define IRC_TUNE_DATABASE_H

#include "passes/plan/choices.h"

enum { TUNE_DATABASE_VERSION = 1 };
/* A schedule must take less than this part of the default's time to count as faster. */
#define TUNE_WINNING_RATIO 0.98

typedef enum {
    TUNE_MEASURED,  /* Verified and timed in the search. */
    TUNE_CONFIRMED, /* Verified and timed again after it. Only these are ever applied. */
    TUNE_INEXACT,   /* Right, but rounds differently where nothing may. */
    TUNE_TIMEOUT,
    TUNE_FAULT,     /* It crashed, or gave a wrong result. */
    TUNE_ESTIMATED, /* For one decision of a function, only the kernels that it changes were timed.
                     */
} TuneOutcome;

typedef struct {
    /* Interned. `name` is only for people to read, and `sizes` is what --dim gave. */
    const char *kernel, *target, *name, *sizes;
    TuneOutcome outcome;
    double ratio, milliseconds; /* The ratio is to the default schedule, timed beside it. */
    Decisions decisions;
} TuneRecord;
typedef VECTOR(TuneRecord) TuneRecords;

typedef struct {
    IrContext *ctx;
    const char *path, *target;
    int descriptor;    /* -1 unless it is open for writing. */
    Map records;       /* Kernel to the TuneRecords for this target. */
    Map other_targets; /* Kernel to another target that it has records for. */
} TuneDatabase;

/* To write, the file is created if need be. Fails for a file that is no database. */
TuneDatabase *tune_database_open(IrContext *ctx, const char *path, const char *target,
                                 bool to_write);
TuneRecords tune_database_records(const TuneDatabase *database, const char *kernel);
void tune_database_append(TuneDatabase *database, TuneRecord record);

/* Equal for decisions of the same names and values, in the same order. Never 0. */
uint64_t tune_hash_decisions(Decisions decisions);

#endif
