/* A schedule: a PrimFunc, and the list of steps that has reshaped its loops so far.
 *
 * A loop is named by its variable and a block by its name. Both survive the rebuilding of the tree,
 * so the state is just the current function. Each step checks that it keeps the function's meaning,
 * from the accesses themselves: declared axis kinds are checked and declared regions ignored. A
 * step that cannot show this returns false (or NULL, or an empty list), and leaves the reason in
 * `refusal`; `schedule_apply_step` then undoes whatever it has changed. */
#ifndef IRC_PASSES_SCHEDULE_SCHEDULE_H
#define IRC_PASSES_SCHEDULE_SCHEDULE_H

#include "ir/arith/arith.h"
#include "ir/statement.h"

/* Arguments and results are as passes/schedule/steps.h describes them. */
typedef struct {
    const char *name;
    IrList arguments;
    const IrNode *result;
    const IrPrimFunc *function; /* As the step left it. */
} ScheduleStep;

/* Memory that a step has put where some thread may not reach it. Later steps may bring that about
 * or mend it, so it is checked when the schedule ends. */
typedef struct {
    const IrVar *data;
    const char *step;
    IrSpan span;
    bool may_span_launches; /* Lowering then keeps it in global memory. */
} ScheduleDoubt;

typedef struct ScheduleSampler ScheduleSampler;

typedef struct {
    IrContext *ctx;
    const IrPrimFunc *function;
    VECTOR(ScheduleStep) steps;
    VECTOR(ScheduleDoubt) doubts;
    const char *refusal;
    bool strict_float; /* Refuse steps that reorder a float reduction. */
    bool is_for_gpu;
    ScheduleSampler *sampler; /* Makes the decisions of sampling steps; may be NULL. */
    const IrModule *module;   /* Holds the user's tensor intrinsics; may be NULL. */
} Schedule;

/* Starts a schedule. Blocks that share a name are given distinct ones. To try steps and go back,
 * copy the struct and assign it again. */
Schedule schedule_create(IrContext *ctx, const IrPrimFunc *function);

/* All blocks, in program order, parents first. */
IrList schedule_blocks(const Schedule *schedule);
/* These return NULL for a block or loop that is not there. */
const IrBlock *schedule_block(const Schedule *schedule, const char *name);
const IrFor *schedule_loop(const Schedule *schedule, const IrVar *loop);
/* The variables of the loops between a block and its parent block, outermost first. */
IrList schedule_loops(const Schedule *schedule, const char *block);

/* For writing steps. */

/* The statements from the function's body down to `statement`, both included. */
IrList schedule_path(const Schedule *schedule, const IrNode *statement);
/* An analyser that knows what holds just outside `statement`. */
Arith *schedule_facts(const Schedule *schedule, const IrNode *statement);
void schedule_replace(Schedule *schedule, const IrNode *statement, const IrNode *replacement);
void schedule_set_body(Schedule *schedule, const IrNode *body);
/* `name`, with a number appended if a block already has it. */
const char *schedule_fresh_name(const Schedule *schedule, const char *name);
/* The same for NAME_SUFFIX. */
const char *schedule_derived_name(const Schedule *schedule, const char *name, const char *suffix);
/* Sets `refusal`, and returns false. */
bool schedule_refuse(Schedule *schedule, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
