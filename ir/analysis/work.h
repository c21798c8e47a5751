/* Estimates how much arithmetic a statement does. */
#ifndef IRC_IR_ANALYSIS_WORK_H
#define IRC_IR_ANALYSIS_WORK_H

#include "ir/node.h"

/* The float operations and integer products that one run of a statement without blocks executes,
 * lane by lane. Loops whose iterations differ are sampled. NaN if the count depends on data or on a
 * free variable. */
double ir_count_operations(IrContext *ctx, const IrNode *statement);

#endif
