/* `irc tune`: surveys a module's kernels, searches their groups and layouts and then each kernel by
 * its share of the time, confirms the winners and reports. No candidate is compiled or run in this
 * process. */
#ifndef IRC_TUNE_TUNER_H
#define IRC_TUNE_TUNER_H

#include "driver/settings.h"
#include "tune/space.h"

typedef struct {
    const BuildSettings *settings;
    const char *runner;  /* May be NULL. */
    const char *records; /* MetaSchedule's, to import; or NULL. */
    const char *output;  /* The schedule file to write the winners of `spaces` to; or NULL. */
    TuneSpaces spaces;   /* If there are any, they are searched in place of the rules' decisions. */
    int trials;          /* 0 for no limit. */
    double seconds;      /* 0 for no limit. */
    double trial_seconds;   /* 0 to follow from the default schedule's time. */
    int shard, shard_count; /* From 0. */
    /* Positions among the passes of `settings`. The module is as the first would find it, and
     * kernels are tuned as they are at the second. */
    int planning, rules;
    const char *passes; /* What a worker runs on a kernel. */
    const char *model;  /* The file that a worker takes the entry's weights from, or NULL. */
    const char *entry;  /* The Relax function that winners are timed in at the end, or NULL. */
} TuneOptions;

typedef struct {
    int bugs;
    bool was_interrupted;
} TuneSummary;

/* Progress goes to standard error, and the final
 * table to standard output, unless `output` takes that. The first SIGINT ends only the search. */
TuneSummary tune_module(const PassContext *pass, const TuneOptions *options);

#endif
