#include "passes/stage/stage.h"

#include "ir/attribute.h"
#include "ir/intrinsics/index_check.h"
#include "ir/traversal/walk.h"

const IrAxis *stage_axis(IrContext *ctx, Arith *arith, const char *name, const IrNode *extent) {
    extent = arith_simplify(arith, ir_cast(ctx, DTYPE_INT64, extent));
    IrAxis axis = {
        .min = ir_int64(ctx, 0), .extent = extent, .var = ir_scalar_var(ctx, name, DTYPE_INT64)};
    arith_bind_range(arith, axis.var, axis.min, extent);
    return ir_as_axis(ir_new_axis(ctx, ctx->span, axis));
}

const IrNode *stage_add_axis(IrContext *ctx, Arith *arith, IrList *axes, const char *name,
                             const IrNode *extent) {
    if (ir_is_int(extent, 1))
        return ir_int64(ctx, 0);
    const IrAxis *axis = stage_axis(ctx, arith, name, extent);
    *axes = ir_list_append(ctx, *axes, &axis->node);
    return IR_NODE(axis->var);
}

Stage stage_over(IrContext *ctx, Arith *arith, const char *name, const IrBuffer *output) {
    Stage stage = {.name = name, .span = ctx->span, .output = output};
    IR_EACH (IrNode, extent, output->shape) {
        const char *axis_name = arena_format(ctx->arena, "i%d", stage.indices.count);
        stage.indices = ir_list_append(
            ctx, stage.indices, stage_add_axis(ctx, arith, &stage.spatial, axis_name, extent));
    }
    return stage;
}

void stage_add_output(IrContext *ctx, Stage *map) {
    IrVector shape = {0};
    IR_EACH (IrAxis, axis, map->spatial)
        ir_push(ctx, &shape, axis->extent);
    map->indices = ir_axis_vars(ctx, map->spatial);
    map->output = ir_buffer(ctx, map->name, ir_dtype(map->value), ir_finish(shape), NULL);
}

const IrNode *stage_formulas(IrContext *ctx, const Stage *stage) {
    return stage->init ? ir_array(ctx, IR_LIST(ctx, stage->init, stage->value, stage->finish))
                       : stage->value;
}

IrList stage_loads(IrContext *ctx, const Stage *stage, const IrBuffer *buffer) {
    IrVector loads = {0};
    IR_EACH (IrLoad, load, ir_collect(ctx, stage_formulas(ctx, stage), IR_LOAD))
        if (!buffer || load->buffer == buffer)
            ir_push(ctx, &loads, &load->node);
    return ir_finish(loads);
}

bool stage_uses_any(IrContext *ctx, const IrNode *node, IrList axes) {
    IR_EACH (IrAxis, axis, axes)
        if (ir_contains(ctx, node, IR_NODE(axis->var)))
            return true;
    return false;
}

void stage_rewrite(IrRewriter *rewriter, Stage *stage) {
    stage->indices = ir_rewrite_list(rewriter, stage->indices);
    stage->value = ir_rewrite(rewriter, stage->value);
    stage->init = ir_rewrite(rewriter, stage->init);
    stage->finish = ir_rewrite(rewriter, stage->finish);
}

void stage_substitute(IrContext *ctx, Stage *stage, IrList from, IrList to) {
    IrRewriter rewriter = {.ctx = ctx};
    for (int i = 0; i < from.count; i++)
        ir_replace(&rewriter, from.items[i], to.items[i]);
    stage_rewrite(&rewriter, stage);
}

const IrNode *stage_element(IrContext *ctx, const Stage *map, IrList indices) {
    IrVector values = {0};
    IR_EACH (IrAxis, axis, map->spatial)
        ir_push(ctx, &values, indices.items[stage_position(map->indices, axis)]);
    return ir_substitute_all(ctx, map->value, ir_axis_vars(ctx, map->spatial), ir_finish(values));
}

static const IrNode *inline_load(IrRewriter *rewriter, const IrNode *node) {
    const Stage *producer = rewriter->state;
    const IrLoad *load = ir_as_load(ir_rewrite_children(rewriter, node));
    if (load->buffer != producer->output)
        return &load->node;
    IrContext *ctx = rewriter->ctx;
    return ir_keep_index_checks(ctx, stage_element(ctx, producer, load->indices), load->indices);
}

void stage_inline(IrContext *ctx, Stage *consumer, const Stage *producer) {
    stage_rewrite(
        &(IrRewriter){.ctx = ctx, .state = (void *)producer, .on = {[IR_LOAD] = inline_load}},
        consumer);
}

bool stage_is_padding(const Stage *stage) {
    const IrSelect *select = ir_as_select(stage->value);
    return !stage->init && select && ir_as_load(select->if_true) && select->if_false->size == 1 &&
           ir_is_pure(select->condition);
}

Map pipeline_readers(IrContext *ctx, const Pipeline *pipeline) {
    Map readers = {0};
    for (int i = 0; i < pipeline->stages.count; i++)
        IR_EACH (IrLoad, load, stage_loads(ctx, &pipeline->stages.items[i], NULL)) {
            if (!map_has(&readers, load->buffer))
                map_put(ctx->arena, &readers, load->buffer, ARENA_NEW(ctx->arena, StagePositions));
            StagePositions *positions = map_get(&readers, load->buffer);
            if (!positions->count || positions->items[positions->count - 1] != i)
                VECTOR_PUSH(ctx->arena, positions, i);
        }
    return readers;
}

int pipeline_only_reader(const Map *readers, const IrBuffer *buffer) {
    const StagePositions *positions = map_get(readers, buffer);
    return positions && positions->count == 1 ? positions->items[0] : -1;
}

void pipeline_compact(Pipeline *pipeline) {
    int count = 0;
    VECTOR_EACH (const Stage, stage, pipeline->stages)
        if (stage->output)
            pipeline->stages.items[count++] = *stage;
    pipeline->stages.count = count;
}

IrList stage_move_last(IrContext *ctx, IrList list, int position) {
    return ir_list_append(ctx, ir_list_without(ctx, list, position), list.items[position]);
}

IrList stage_move_back(IrContext *ctx, IrList list, int position) {
    return ir_list_insert(ctx, ir_list_slice(list, 0, list.count - 1), position,
                          ir_list_last(list));
}
