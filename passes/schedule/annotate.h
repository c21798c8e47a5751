/* The annotations of loops and blocks. A `target` is a loop's variable or a block's IrString. */
#ifndef IRC_PASSES_SCHEDULE_ANNOTATE_H
#define IRC_PASSES_SCHEDULE_ANNOTATE_H

#include "passes/schedule/schedule.h"

/* A NULL value removes the annotation, which must be there. */
bool schedule_annotate(Schedule *schedule, const IrNode *target, const char *key,
                       const IrNode *value);
/* NULL if the target, which must exist, has no such annotation. */
const IrNode *schedule_annotation(Schedule *schedule, const IrNode *target, const char *key);

/* An annotated root block would hide the nests from the steps. While they run, its annotations are
 * an attribute of the function. */
const IrPrimFunc *schedule_open_root(IrContext *ctx, const IrPrimFunc *function);
const IrPrimFunc *schedule_close_root(IrContext *ctx, const IrPrimFunc *function);

#endif
