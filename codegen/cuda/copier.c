/* A kernel that copies bytes, for the rows that R.builtin.append adds. Unlike the driver's copies,
 * it waits among a call's other launches, so that they stay one graph. */
#include "codegen/cuda/device.h"
#include "ir/attribute.h"
#include "ir/graph.h"
#include "ir/ops/op.h"
#include "ir/traversal/walk.h"

static bool appends(IrContext *ctx, const IrModule *module) {
    IR_EACH (IrNode, function, module->functions)
        if (!ir_as_prim_func(function))
            IR_EACH (IrNode, call, ir_collect(ctx, function, IR_CALL))
                if (op_as_call(call, "R.builtin.append"))
                    return true;
    return false;
}

static const IrNode *bind(IrContext *ctx, IrDimension dimension, const IrVar *var,
                          const IrNode *extent, const IrNode *body) {
    return ir_new_for(ctx, IR_NO_SPAN,
                      (IrFor){.min = ir_int64(ctx, 0),
                              .extent = extent,
                              .var = var,
                              .body = body,
                              .loop_kind = IR_LOOP_THREAD_BINDING,
                              .thread = ir_dimension_tag(dimension)});
}

const IrPrimFunc *cuda_copier(IrContext *ctx, const IrModule *module) {
    if (!appends(ctx, module))
        return NULL;
    const IrVar *block = ir_scalar_var(ctx, "block", DTYPE_INT64),
                *thread = ir_scalar_var(ctx, "thread", DTYPE_INT64);
    const IrNode *bytes = IR_NODE(ir_scalar_var(ctx, "bytes", DTYPE_INT64)),
                 *index = ir_add(ctx, ir_mul_int(ctx, &block->node, COPIER_THREADS), &thread->node);
    const IrBuffer *to = ir_buffer(ctx, "to", DTYPE_UINT8, IR_LIST(ctx, bytes), "global"),
                   *from = ir_buffer(ctx, "from", DTYPE_UINT8, IR_LIST(ctx, bytes), "global");
    const IrNode *body = ir_if(
        ctx, ir_lt(ctx, index, bytes),
        ir_store(ctx, to, IR_LIST(ctx, index), ir_load(ctx, from, IR_LIST(ctx, index))), NULL);
    body = bind(ctx, IR_THREAD_X, thread, ir_int64(ctx, COPIER_THREADS), body);
    body = bind(ctx, IR_BLOCK_X, block,
                ir_binary_int(ctx, IR_FLOOR_DIV, ir_add_int(ctx, bytes, COPIER_THREADS - 1),
                              COPIER_THREADS),
                body);
    const IrNode *convention =
        ir_entry(ctx, IR_KEY_CALLING_CONVENTION, ir_int64(ctx, IR_CALLING_CONVENTION_LAUNCH));
    return ir_as_prim_func(
        ir_new_prim_func(ctx, IR_NO_SPAN,
                         (IrPrimFunc){.name = ir_intern(ctx, "copier"),
                                      .parameters = IR_LIST(ctx, &to->node, &from->node),
                                      .body = body,
                                      .is_private = true,
                                      .attributes = IR_LIST(ctx, convention)}));
}
