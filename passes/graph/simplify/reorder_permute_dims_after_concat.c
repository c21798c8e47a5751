/* Permutes once, after a concatenation of tensors that are all permuted alike:
 *     R.concat((R.permute_dims(a), R.permute_dims(b)), axis=1)
 *     =>    R.permute_dims(R.concat((a, b), axis=0)) */
#include "ir/attribute.h"
#include "passes/graph/operators.h"

static const IrNode *reorder(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    const IrCall *concat = graph_match(rewriter, binding, "R.concat");
    const IrTuple *parts =
        concat ? ir_as_tuple(graph_resolve(rewriter, concat->arguments.items[0])) : NULL;
    int64_t axis;
    if (!parts || !ir_get_int(ir_attribute(concat->attributes, "axis"), &axis))
        return NULL;
    IrList axes = IR_EMPTY;
    IrVector sources = {0};
    IR_EACH (IrNode, part, parts->fields) {
        const IrCall *permute = graph_producer(rewriter, part, "R.permute_dims");
        if (!permute || (sources.count && !ir_list_same(axes, graph_permutation(ctx, permute))))
            return NULL;
        axes = graph_permutation(ctx, permute);
        ir_push(ctx, &sources, permute->arguments.items[0]);
    }
    const IrNode *source_axis = axes.items[axis < 0 ? axis + axes.count : axis];
    const IrNode *joined = op_call(ctx, "R.concat", IR_LIST(ctx, ir_tuple(ctx, ir_finish(sources))),
                                   IR_LIST(ctx, ir_entry(ctx, "axis", source_axis)));
    return graph_permute(rewriter, graph_emit(rewriter, "joined", joined), axes);
}

static const IrModule *reorder_permutations(const PassContext *pass, const IrModule *module) {
    return graph_rewrite(pass, module, (GraphRules){.rule = reorder});
}

const PassInfo pass_reorder_permute_dims_after_concat = {
    .name = "ReorderPermuteDimsAfterConcat",
    .summary = "Permutes once, after concatenating tensors that were all permuted alike.",
    .on_module = reorder_permutations,
};
