/* For steps that replace a block's operands with copies of another shape. */
#ifndef IRC_PASSES_SCHEDULE_OPERANDS_H
#define IRC_PASSES_SCHEDULE_OPERANDS_H

#include "passes/schedule/nest.h"

/* The buffer that TVM would list at `index` in the block's T.writes, or else in its T.reads. */
const IrBuffer *schedule_need_operand(Schedule *schedule, const char *block, bool is_write,
                                      int64_t index);

/* A block of one store, whose own loops run all of its domain once. */
typedef struct {
    ScheduleNest nest;
    const IrStore *store;
    const IrNode *is_run; /* The condition under which it has instances; NULL for always. */
} ScheduleFormula;

/* Also checks that the block overwrites each element before it reads it. */
bool schedule_read_formula(Schedule *schedule, const char *block, ScheduleFormula *out);
/* A nest that runs `store` over `axes`, a list of IrAxis whose variables the store uses. */
const IrNode *schedule_copy_nest(Schedule *schedule, const ScheduleFormula *formula,
                                 const char *name, IrList axes, const IrNode *store);

#endif
