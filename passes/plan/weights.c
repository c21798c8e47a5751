#include "passes/plan/weights.h"

#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/graph/rewriter.h"
#include "passes/plan/cost/cost.h"
#include "passes/stage/operands.h"

static const IrNode *note_call(GraphRewriter *rewriter, const IrBinding *binding) {
    const IrKernelCall *call = ir_as_kernel_call(binding->value);
    const IrPrimFunc *kernel =
        call ? ir_as_prim_func(ir_editor_find(rewriter->builder.module, call->kernel->name)) : NULL;
    Map *verdicts = rewriter->state;
    /* A call in a function of weights alone runs once, so the other calls decide. */
    if (call && !call->inplace.count &&
        ir_int_attribute(rewriter->function->attributes, IR_KEY_NUM_INPUT, 1) == 0)
        return NULL;
    for (int i = 0;
         kernel && kernel->is_private && i < call->arguments.count && i < kernel->parameters.count;
         i++) {
        bool is_weight = map_get_int(verdicts, kernel->parameters.items[i]) >= 0 &&
                         !call->inplace.count &&
                         graph_is_known_ahead(rewriter, call->arguments.items[i]);
        map_put_int(rewriter->ctx->arena, verdicts, kernel->parameters.items[i],
                    is_weight ? 1 : -1);
    }
    return NULL;
}

Map find_weight_buffers(const PassContext *pass, const IrModule *module) {
    Map verdicts = {0}, weights = {0};
    graph_rewrite(pass, module, (GraphRules){.rule = note_call, .state = &verdicts});
    VECTOR_EACH (const MapEntry, verdict, verdicts)
        if (map_get_int(&verdicts, verdict->key) > 0)
            map_add(pass->ctx->arena, &weights, verdict->key);
    return weights;
}

bool plan_repays_decoding(double stored_bytes, double decoded_bytes) {
    const double largest_share = 0.75;
    return stored_bytes <= largest_share * decoded_bytes;
}

bool plan_is_cheap_decoding(IrContext *ctx, const IrNode *formula) {
    /* Enough for a shift, a mask and a sign, for both a level and its zero point, with a scale. */
    enum { MOST_OPERATIONS = 16 };
    return cost_of_arithmetic(ctx, formula) <= MOST_OPERATIONS;
}

bool plan_keeps_encoded(IrContext *ctx, const IrNode *operand, IrList axes) {
    operand = operand_narrow(operand);
    IrList stored = operand_stored(ctx, operand);
    double bytes = 0;
    IR_EACH (IrNode, value, stored)
        IR_EACH (IrLoad, load, ir_collect(ctx, value, IR_LOAD))
            bytes += size_estimate(ctx, load->buffer->shape) * dtype_bytes(ir_dtype(value));
    return ir_list_find(stored, operand) < 0 && plan_is_cheap_decoding(ctx, operand) &&
           plan_repays_decoding(bytes, size_estimate(ctx, axes_used_by(ctx, operand, axes)) *
                                           dtype_bytes(ir_dtype(operand)));
}
