/* Gives each total of a block that keeps several a nest of its own, if none needs another:
 *     for k: a = sum[0] + x[k]; b = squares[0] + x[k] * x[k]; sum[0] = a; squares[0] = b
 * =>  for k: sum[0] = sum[0] + x[k]
 *     for k: squares[0] = squares[0] + x[k] * x[k]
 * TVM lowers its norms to the first form. In the second, a schedule can treat each total alone. */
#include "passes/pass.h"

#include "ir/attribute.h"
#include "passes/stage/stage.h"

static IrList split_nest(IrContext *ctx, Arith *arith, const IrNode *nest, IrList temporaries) {
    Stages stages = stages_read(ctx, arith, nest);
    IrVector nests = {0};
    /* A parameter might share its memory with another. */
    VECTOR_EACH (const Stage, stage, stages)
        if (stages.count > 1 && ir_list_find(temporaries, &stage->output->node) >= 0)
            ir_push(ctx, &nests, stage_write(ctx, stage));
    return nests.count > 1 && nests.count == stages.count ? ir_finish(nests) : IR_LIST(ctx, nest);
}

static const IrNode *run(const PassContext *pass, const IrPrimFunc *function) {
    IrContext *ctx = pass->ctx;
    if (ir_int_attribute(function->attributes, IR_KEY_IS_SCHEDULED, 0))
        return &function->node;
    IrKernelBody body = ir_open_body(ctx, function->body);
    Arith *arith = arith_create(ctx);
    arith_enter(arith, &function->node);
    IrVector statements = {0};
    IR_EACH (IrNode, statement, body.statements)
        ir_push_all(ctx, &statements, split_nest(ctx, arith, statement, body.buffers));
    if (statements.count == body.statements.count)
        return &function->node;
    IrPrimFunc result = *function;
    result.body = ir_close_body(ctx, (IrKernelBody){body.buffers, ir_finish(statements)});
    return ir_commit(ctx, &result.node);
}

const PassInfo pass_split_tuple_reductions = {
    .name = "SplitTupleReductions",
    .summary = "Gives each independent total of a reduction block its own loops.",
    .on_prim_func = run,
};
