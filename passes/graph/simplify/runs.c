#include "passes/graph/simplify/runs.h"

#include "ir/traversal/rewrite.h"
#include "passes/graph/function.h"
#include "passes/graph/uses.h"

typedef struct {
    GraphRunRules rules;
    const IrModule *module;
    Map overwritten;
} Runs;

static int end_of_run(IrContext *ctx, const Runs *runs, IrList bindings, int begin) {
    bool in_dataflow = ir_as_binding(bindings.items[begin])->in_dataflow;
    int end = begin;
    IR_EACH (IrBinding, binding, ir_list_slice(bindings, begin, bindings.count)) {
        bool belongs = binding->is_cast
                           ? runs->rules.takes_casts
                           : graph_is_movable(ctx, runs->module, &runs->overwritten, binding);
        if (!belongs || (binding->in_dataflow != in_dataflow && !runs->rules.crosses_blocks))
            break;
        end++;
    }
    return end;
}

static const IrNode *rewrite_scope(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const Runs *runs = rewriter->state;
    IrScope draft = *ir_as_scope(ir_rewrite_children(rewriter, node));
    IrVector bindings = {0};
    for (int begin = 0; begin < draft.bindings.count;) {
        int end = end_of_run(ctx, runs, draft.bindings, begin);
        if (end == begin) {
            ir_push(ctx, &bindings, draft.bindings.items[begin++]);
            continue;
        }
        IrList run = ir_list_slice(draft.bindings, begin, end);
        ir_push_all(ctx, &bindings, runs->rules.rewrite(ctx, run, runs->rules.state));
        begin = end;
    }
    draft.bindings = ir_finish(bindings);
    return ir_commit(ctx, &draft.node);
}

const IrModule *graph_rewrite_runs(IrContext *ctx, const IrModule *module, GraphRunRules rules) {
    Runs runs = {rules, module, graph_find_overwritten(ctx, module)};
    IrRewriter rewriter = {.ctx = ctx, .state = &runs, .on = {[IR_SCOPE] = rewrite_scope}};
    return graph_rewrite_functions(&rewriter, module);
}
