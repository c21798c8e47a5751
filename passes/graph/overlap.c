#include "passes/graph/overlap.h"

#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"

Map find_overlapping_kernels(IrContext *ctx, const IrModule *module) {
    Map kernels = {0};
    IR_EACH (IrCall, call, ir_collect(ctx, &module->node, IR_CALL)) {
        const IrPrimFunc *kernel =
            ir_as_global(call->callee)
                ? ir_as_prim_func(ir_find_function(ctx, module, ir_name(call->callee)))
                : NULL;
        if (kernel && !ir_int_attribute(kernel->attributes, IR_KEY_NOALIAS, 0))
            map_add(ctx->arena, &kernels, kernel);
    }
    return kernels;
}
