/* A kernel or a whole function that `irc measure` compiles under many decisions, and the results
 * that each must give. A function is too slow unscheduled, so its default gives those. */
#ifndef IRC_TUNE_SUBJECT_H
#define IRC_TUNE_SUBJECT_H

#include "tune/recipe.h"
#include "tune/timing.h"

typedef struct Subject Subject;

/* Compiles the default schedule. The subject lives as long as `ctx`, and copies the recipe. */
Subject *subject_create(IrContext *ctx, const Recipe *recipe);
/* Runs the unscheduled kernel, once, and checks the default schedule against it. */
void subject_prepare(Subject *subject);

typedef struct {
    Program *program; /* NULL if a step of a space is refused, or its result cannot be compiled. */
    bool is_exact;    /* It gives the same bits as the default. */
    /* A function's results are beyond the tolerance. That need not be a bug: a sum that rounds
     * differently may feed a jump, such as a quantisation. */
    bool differs;
    const char *refusal;
} Candidate;

/* Compiles a schedule in `ctx`, and checks it. A wrong result ends the process as a bug in irc. */
Candidate subject_verify(Subject *subject, IrContext *ctx, Decisions decisions, bool is_thorough);
/* Times a program beside the schedule of `yardstick`. NULL, and no decisions, are the default.
 * The names of those decisions are interned in the subject's context. */
TuneTimes subject_time(Subject *subject, Arena *arena, Decisions yardstick, Program *program,
                       TuneTimer timer);

#endif
