/* Helpers for a stage whose work at each index is a short program, with variables and with loops
 * whose lengths depend on data. `op_run` ends such a stage. */
#ifndef IRC_IR_OPS_STEPS_H
#define IRC_IR_OPS_STEPS_H

#include "ir/ops/stage.h"

#define OP_STEPS(ctx, ...) ir_sequence(ctx, IR_LIST(ctx, __VA_ARGS__))

/* Scratch memory, of which each index of the stage has its own. A variable is given as its load. */
const IrNode *op_variable(OpStage *stage, const char *name, DType dtype);
const OpTensor *op_scratch(OpStage *stage, const char *name, DType dtype, IrList shape);
/* Reads a tensor whose leading axes are the stage's. */
const IrNode *op_own(OpStage *stage, const OpTensor *tensor, IrList index);
#define OP_OWN(stage, tensor, ...) op_own(stage, tensor, IR_LIST((stage)->op->ctx, __VA_ARGS__))

/* Stores to the element that `load` reads. */
const IrNode *op_assign(IrContext *ctx, const IrNode *load, const IrNode *value);
const IrNode *op_increment(IrContext *ctx, const IrNode *load);

const IrNode *op_counter(IrContext *ctx, const char *name);
/* The loop gets a copy of `counter`, so one counter may serve several. */
const IrNode *op_for(IrContext *ctx, const IrNode *counter, const IrNode *extent,
                     const IrNode *body);

#endif
