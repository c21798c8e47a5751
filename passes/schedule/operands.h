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

/* Checks that the loops of `formula->nest` run all of the block's domain once, and sets `is_run`.
 */
bool schedule_need_whole_domain(Schedule *schedule, ScheduleFormula *formula);
/* Whether each element is first stored without being read, and read only in its own update. */
bool schedule_overwrites_first(IrContext *ctx, const IrBlock *block, const IrStore *store);
/* Checks both. */
bool schedule_read_formula(Schedule *schedule, const char *block, ScheduleFormula *out);
/* The block's axes that occur in `expression`, and the shape of a buffer that they index. */
IrList schedule_axes_in(Schedule *schedule, const ScheduleFormula *formula,
                        const IrNode *expression, IrList *shape);
/* Applies a lambda that gives indices to the block's axes. */
bool schedule_map_axes(Schedule *schedule, const IrBlock *block, const IrLambda *map,
                       IrList *indices);
/* A nest that runs `store` over `axes`, a list of IrAxis whose variables the store uses. */
const IrNode *schedule_copy_nest(Schedule *schedule, const ScheduleFormula *formula,
                                 const char *name, IrList axes, const IrNode *store);

#endif
