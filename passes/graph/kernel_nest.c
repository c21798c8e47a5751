#include "passes/graph/kernel_nest.h"

#include "ir/rewrite.h"

static bool is_plain_block(const IrBlock *block) {
    IR_EACH (IrAxis, axis, block->axes)
        if (!ir_is_pure(axis->value))
            return false;
    return !block->predicate && block->allocations.count == 0 && block->matches.count == 0;
}

bool nest_read(IrContext *ctx, const IrPrimFunc *kernel, const IrNode *node, Nest *nest) {
    *nest = (Nest){.arith = arith_create(ctx)};
    arith_enter(nest->arith, &kernel->node);
    IrRewriter values = {.ctx = ctx};
    for (const IrFor *loop; (loop = ir_as_for(node)); node = loop->body) {
        if (loop->loop_kind != IR_LOOP_SERIAL || !ir_is_int(loop->min, 0) ||
            !ir_is_pure(loop->extent))
            return false;
        arith_enter(nest->arith, node);
        if (ir_is_int(loop->extent, 1))
            ir_replace(&values, &loop->var->node, loop->min);
        else
            ir_push(ctx, &nest->loops, node);
    }
    const IrBlock *block = ir_as_block(node);
    if (block) {
        if (!is_plain_block(block))
            return false;
        IR_EACH (IrAxis, axis, block->axes)
            ir_replace(&values, &axis->var->node,
                       ir_cast(ctx, ir_dtype(&axis->var->node), ir_rewrite(&values, axis->value)));
        nest->has_init = block->init != NULL;
        node = block->body;
    }
    for (const IrLet *let; (let = ir_as_let(node)); node = let->body)
        ir_replace(&values, &let->var->node, ir_rewrite(&values, let->value));
    const IrStore *store = ir_as_store(node);
    if (!store || store->mask || store->value->effects & IR_HAS_EFFECT ||
        ir_dtype(store->value).lanes != 1)
        return false;
    nest->store = ir_as_store(ir_rewrite(&values, node));
    return true;
}

bool nest_lists_equal(IrContext *ctx, const Nest *nest, IrList a, IrList b) {
    for (int i = 0; i < a.count && a.count == b.count; i++)
        if (!arith_prove_equal(nest->arith, ir_cast(ctx, DTYPE_INT64, a.items[i]),
                               ir_cast(ctx, DTYPE_INT64, b.items[i])))
            return false;
    return a.count == b.count;
}

bool kernel_is_compact(const IrBuffer *buffer) {
    return buffer && buffer->strides.count == 0 && !buffer->offset;
}

bool nest_fills_buffer(IrContext *ctx, const Nest *nest) {
    IrVector vars = {0}, extents = {0}, swept = {0};
    IR_EACH (IrFor, loop, nest->loops) {
        ir_push(ctx, &vars, &loop->var->node);
        ir_push(ctx, &extents, loop->extent);
    }
    Map seen = {0};
    IR_EACH (IrNode, index, nest->store->indices) {
        int position = ir_list_find(ir_finish(vars), index);
        if (position < 0 ? !ir_is_int(index, 0) : !map_add(ctx->arena, &seen, index))
            return false;
        ir_push(ctx, &swept, position < 0 ? ir_int64(ctx, 1) : extents.items[position]);
    }
    return !nest->has_init && seen.count == vars.count && kernel_is_compact(nest->store->buffer) &&
           nest_lists_equal(ctx, nest, ir_finish(swept), nest->store->buffer->shape);
}
