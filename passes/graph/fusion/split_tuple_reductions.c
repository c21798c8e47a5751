/* Gives each total of a block that keeps several a nest of its own, if none needs another:
 *     for k: a = sum[0] + x[k]; b = squares[0] + x[k] * x[k]; sum[0] = a; squares[0] = b
 * =>  for k: sum[0] = sum[0] + x[k]
 *     for k: squares[0] = squares[0] + x[k] * x[k]
 * TVM lowers its norms to the first form, and the automatic rules read only the second. */
#include "passes/pass.h"

#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/lower/sums.h"

static bool mentions(IrContext *ctx, const IrNode *root, const IrBuffer *buffer) {
    IR_EACH (IrNode, free, ir_free_variables(ctx, root))
        if (free == &buffer->data->node ||
            (ir_as_buffer(free) && ir_as_buffer(free)->data == buffer->data))
            return true;
    return false;
}

/* Whether each pair of an init and an update has a temporary that no other pair touches. */
static bool are_independent(IrContext *ctx, IrList inits, IrList updates, IrList temporaries) {
    if (updates.count < 2 || inits.count != updates.count)
        return false;
    for (int i = 0; i < updates.count; i++) {
        const IrBuffer *total = ir_as_store(updates.items[i])->buffer;
        if (ir_as_store(inits.items[i])->buffer != total ||
            ir_list_find(temporaries, &total->node) < 0)
            return false;
        for (int j = 0; j < updates.count; j++)
            if (j != i &&
                (mentions(ctx, inits.items[j], total) || mentions(ctx, updates.items[j], total)))
                return false;
    }
    return true;
}

/* The block inside a perfect nest of serial loops, if the nest's iterations read no memory. */
static const IrBlock *inner_block(const IrNode *node) {
    for (const IrFor *loop; (loop = ir_as_for(node)); node = loop->body)
        if (loop->loop_kind != IR_LOOP_SERIAL || !ir_is_pure(loop->min) ||
            !ir_is_pure(loop->extent))
            return NULL;
    const IrBlock *block = ir_as_block(node);
    if (!block || !block->init || block->predicate || block->allocations.count ||
        block->matches.count)
        return NULL;
    IR_EACH (IrAxis, axis, block->axes)
        if (!ir_is_pure(axis->value))
            return NULL;
    return block;
}

static IrList split_nest(IrContext *ctx, const IrNode *nest, IrList temporaries) {
    const IrBlock *block = inner_block(nest);
    IrList inits = block ? lower_read_stores(ctx, block->init) : IR_EMPTY,
           updates = block ? lower_read_stores(ctx, block->body) : IR_EMPTY;
    if (!block || !are_independent(ctx, inits, updates, temporaries))
        return IR_LIST(ctx, nest);
    IrVector nests = {0};
    for (int i = 0; i < updates.count; i++) {
        IrBlock part = *block;
        part.name =
            i ? ir_intern(ctx, arena_format(ctx->arena, "%s_%d", block->name, i)) : part.name;
        part.has_regions = false;
        part.reads = part.writes = IR_EMPTY;
        part.init = inits.items[i];
        part.body = updates.items[i];
        ir_push(ctx, &nests,
                ir_clone(ctx, ir_substitute(ctx, nest, &block->node, ir_commit(ctx, &part.node))));
    }
    return ir_finish(nests);
}

static const IrNode *run(const PassContext *pass, const IrPrimFunc *function) {
    IrContext *ctx = pass->ctx;
    if (ir_int_attribute(function->attributes, IR_KEY_IS_SCHEDULED, 0))
        return &function->node;
    IrKernelBody body = ir_open_body(ctx, function->body);
    IrVector statements = {0};
    IR_EACH (IrNode, statement, body.statements)
        ir_push_all(ctx, &statements, split_nest(ctx, statement, body.buffers));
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
