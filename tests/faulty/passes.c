/* Passes that are wrong on purpose, each in one of the ways that irc must report. */
#include "ir/attribute.h"
#include "ir/ops/op.h"
#include "ir/traversal/rewrite.h"
#include "passes/pass.h"
#include "passes/plan/choices.h"

static const IrNode *swap_operands(IrRewriter *rewriter, const IrNode *node) {
    if (!op_as_call(node, "R.subtract"))
        return node;
    IrCall call = *ir_as_call(node);
    call.arguments = IR_LIST(rewriter->ctx, call.arguments.items[1], call.arguments.items[0]);
    return ir_commit(rewriter->ctx, &call.node);
}

static const IrNode *swap_subtraction(const PassContext *pass, const IrFunction *function) {
    IrRewriter rewriter = {.ctx = pass->ctx, .on = {[IR_CALL] = swap_operands}};
    return ir_rewrite(&rewriter, &function->node);
}

static const IrNode *lose_bindings(const PassContext *pass, const IrFunction *function) {
    IrFunction broken = *function;
    broken.body = ir_finish_scope(&(IrScopeBuilder){.ctx = pass->ctx}, function->body->result);
    return ir_commit(pass->ctx, &broken.node);
}

static const IrNode *trip_assertion(const PassContext *pass, const IrFunction *function) {
    IR_ASSERT(swap_subtraction(pass, function) == &function->node);
    return &function->node;
}

static const IrNode *overflow_stack(const PassContext *pass, const IrFunction *function) {
    const IrNode *volatile frame[1024] = {&function->node};
    frame[1] = frame[0] ? overflow_stack(pass, function) : NULL;
    return frame[1];
}

static const IrNode *stretch_loop(IrRewriter *rewriter, const IrNode *node) {
    IrFor loop = *ir_as_for(node);
    loop.extent = ir_add_int(rewriter->ctx, loop.extent, *(const int64_t *)rewriter->state);
    return ir_commit(rewriter->ctx, &loop.node);
}

static const IrNode *stretch_tuned_loops(const PassContext *pass, const IrPrimFunc *kernel) {
    int64_t amount = ir_int_attribute(pass->options, "by", 1);
    IrRewriter rewriter = {.ctx = pass->ctx, .state = &amount, .on = {[IR_FOR] = stretch_loop}};
    return decisions_of(pass->ctx, kernel).count ? ir_rewrite(&rewriter, &kernel->node)
                                                 : &kernel->node;
}

const PassInfo pass_stretch_tuned_loops = {.name = "StretchTunedLoops",
                                           .summary = "Miscounts the loops of a tuned kernel.",
                                           .options = "by",
                                           .on_prim_func = stretch_tuned_loops};
const PassInfo pass_swap_subtraction = {
    .name = "SwapSubtraction", .summary = "Changes results.", .on_function = swap_subtraction};
const PassInfo pass_lose_bindings = {
    .name = "LoseBindings", .summary = "Leaves variables undefined.", .on_function = lose_bindings};
const PassInfo pass_trip_assertion = {.name = "TripAssertion",
                                      .summary = "Aborts on a subtraction.",
                                      .options = "*",
                                      .on_function = trip_assertion};
const PassInfo pass_overflow_stack = {
    .name = "OverflowStack", .summary = "Recurses without end.", .on_function = overflow_stack};
