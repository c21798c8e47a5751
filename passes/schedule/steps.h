/* The steps by name, as schedule files call them and as `Schedule.steps` records them. */
#ifndef IRC_PASSES_SCHEDULE_STEPS_H
#define IRC_PASSES_SCHEDULE_STEPS_H

#include "passes/schedule/schedule.h"

typedef enum {
    STEP_LOOP,   /* IrVar */
    STEP_LOOPS,  /* Any number of them, as the only parameter. */
    STEP_BLOCK,  /* IrString */
    STEP_BUFFER, /* IrBuffer */
    STEP_SIZES,  /* IrArray of indices and IrNone */
    STEP_INTEGER,
    STEP_TEXT,
    STEP_INDEX_MAP, /* IrLambda */
    STEP_ANY,       /* The step checks it. */
} StepValueKind;

typedef struct {
    const char *name;
    StepValueKind kind;
    bool is_optional;  /* Only an integer, which is then 0, or sizes, which are then empty. */
    const char *alias; /* Its name in TVM's traces, if that differs. */
} StepParameter;

enum { STEP_PARAMETER_LIMIT = 6 };

typedef struct {
    const char *name;
    StepParameter parameters[STEP_PARAMETER_LIMIT + 1]; /* Up to one with no name. */
    /* Returns the result: an IrArray for several, IrNone for none, and NULL for a refusal. */
    const IrNode *(*apply)(Schedule *schedule, IrList arguments);
    bool gives_list;
} StepInfo;

/* Ends with a row that has no name. */
extern const StepInfo schedule_step_table[];
/* NULL if there is none. */
const StepInfo *schedule_find_step(const char *name);

/* Calls `step->apply`, but also refuses a result that is too large, or would break what bound loops
 * rely on. */
const IrNode *schedule_apply_step(Schedule *schedule, const StepInfo *step, IrList arguments);

/* The loop variables (for IR_FOR) or the buffers (IR_BUFFER) of that name, in program order. */
IrList schedule_named(const Schedule *schedule, IrKind kind, const char *name);

#endif
