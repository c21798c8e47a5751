/* Checks what a block declares about its axes against what its body does. How the axes are bound
 * to loops is not looked at: see ir/analysis/sweep.h. */
#ifndef IRC_IR_ANALYSIS_AXES_H
#define IRC_IR_ANALYSIS_AXES_H

#include "ir/arith/arith.h"

/* Whether instances that differ in a spatial axis never touch an element that one of them writes,
 * while the axes lie in `box`, a list of IrRange. */
bool ir_spatial_axes_hold(IrContext *ctx, Arith *arith, const IrBlock *block, IrList box);

/* The same over the declared domains, and also: each other axis is a reduce axis that no written
 * index uses, and along which the body only accumulates (ir/analysis/reduction.h). Then the
 * instances may run in any order that has each init first. */
bool ir_axis_kinds_hold(IrContext *ctx, const IrBlock *block);

#endif
