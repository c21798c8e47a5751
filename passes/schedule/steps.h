/* The steps by name, as schedule files call them and as `Schedule.steps` records them. */
#ifndef IRC_PASSES_SCHEDULE_STEPS_H
#define IRC_PASSES_SCHEDULE_STEPS_H

#include "passes/schedule/schedule.h"

typedef enum {
    STEP_LOOP,   /* IrVar */
    STEP_LOOPS,  /* IrArray of them, which a file gives as separate arguments. */
    STEP_BLOCK,  /* IrString */
    STEP_BLOCKS, /* IrArray of them */
    STEP_TARGET, /* A loop or a block. */
    STEP_LOOP_OR_BLOCKS,
    STEP_LOCATION, /* A loop, or one of the integers in sample.h. */
    STEP_SIZES,    /* IrArray of indices and IrNone */
    STEP_VALUES,   /* IrArray of anything */
    STEP_INTEGER,
    STEP_FLAG,
    STEP_TEXT,
    STEP_INDEX_MAP, /* IrLambda */
    STEP_ANY,       /* The step checks it. */
} StepValueKind;

typedef struct {
    const char *name;
    StepValueKind kind;
    bool is_optional;  /* The step then gets IrNone. */
    const char *alias; /* Its name in TVM, if that differs. */
} StepParameter;

enum { STEP_PARAMETER_LIMIT = 6 };

typedef struct {
    const char *name;
    /* Returns the result: an IrArray for several, IrNone for none, and NULL for a refusal. */
    const IrNode *(*apply)(Schedule *schedule, IrList arguments);
    StepParameter parameters[STEP_PARAMETER_LIMIT + 1]; /* Up to one with no name. */
} StepInfo;

/* Ends with a row that has no name. */
extern const StepInfo schedule_step_table[];
/* NULL if there is none. */
const StepInfo *schedule_find_step(const char *name);

/* Calls `step->apply`, and records the step if it changed the function. It also refuses a result
 * that is too large, or would break what bound loops or intrinsics rely on. Optional arguments at
 * the end may be left out. */
const IrNode *schedule_apply_step(Schedule *schedule, const StepInfo *step, IrList arguments);
/* The same, by the step's name. */
#define SCHEDULE_TAKE(schedule, name, ...) \
    schedule_apply_step(schedule, schedule_find_step(name), IR_LIST((schedule)->ctx, __VA_ARGS__))

#endif
