#include "ir/ops/steps.h"

#include "ir/traversal/rewrite.h"

const OpTensor *op_scratch(OpStage *stage, const char *name, DType dtype, IrList shape) {
    return op_temporary(stage->op, name, dtype,
                        ir_list_concat(stage->op->ctx, stage->shape, shape));
}

const IrNode *op_own(OpStage *stage, const OpTensor *tensor, IrList index) {
    return op_read(stage->op, tensor, ir_list_concat(stage->op->ctx, stage->index, index));
}

const IrNode *op_variable(OpStage *stage, const char *name, DType dtype) {
    return op_own(stage, op_scratch(stage, name, dtype, IR_EMPTY), IR_EMPTY);
}

const IrNode *op_assign(IrContext *ctx, const IrNode *load, const IrNode *value) {
    IrPlace place = ir_place_of(load);
    return ir_store(ctx, place.buffer, place.indices, ir_cast(ctx, ir_dtype(load), value));
}

const IrNode *op_increment(IrContext *ctx, const IrNode *load) {
    return op_assign(ctx, load, ir_add_int(ctx, load, 1));
}

const IrNode *op_counter(IrContext *ctx, const char *name) {
    return IR_NODE(ir_scalar_var(ctx, name, DTYPE_INT64));
}

const IrNode *op_for(IrContext *ctx, const IrNode *counter, const IrNode *extent,
                     const IrNode *body) {
    return ir_clone(ctx, ir_loop(ctx, IR_LOOP_SERIAL, ir_as_var(counter), extent, body));
}
