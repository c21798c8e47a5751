#include "passes/stage/stage.h"

#include "ir/attribute.h"
#include "ir/intrinsics/index_check.h"
#include "ir/traversal/walk.h"

Stage stage_over(IrContext *ctx, Arith *arith, const char *name, const IrBuffer *output) {
    Stage stage = {.name = name, .span = ctx->span, .output = output};
    IR_EACH (IrNode, extent, output->shape) {
        const char *axis_name = arena_format(ctx->arena, "i%d", stage.indices.count);
        stage.indices =
            ir_list_append(ctx, stage.indices, axes_add(arith, &stage.spatial, axis_name, extent));
    }
    return stage;
}

void stage_add_output(IrContext *ctx, Stage *stage) {
    IrVector shape = {0};
    IR_EACH (IrAxis, axis, stage->spatial)
        ir_push(ctx, &shape, axis->extent);
    stage->indices = ir_axis_vars(ctx, stage->spatial);
    DType dtype = ir_dtype(stage->init ? stage->finish : stage->value);
    stage->output = ir_buffer(ctx, stage->name, dtype, ir_finish(shape), NULL);
}

Stage stage_of(IrContext *ctx, const char *name, const IrNode *value, IrList axes) {
    Stage map = {.name = name, .span = ctx->span, .spatial = axes, .value = value};
    stage_add_output(ctx, &map);
    return map;
}

Stage stage_reducing(IrContext *ctx, const char *name, IrOperator combiner, const IrNode *value,
                     IrList axes, IrList reduce) {
    Stage stage = stage_of(ctx, name, value, axes);
    stage.reduce = reduce;
    stage.init = ir_int(ctx, ir_dtype(value), 0);
    stage.total = stage.finish = IR_NODE(ir_scalar_var(ctx, "total", ir_dtype(value)));
    stage.reduction.combiner = combiner;
    return stage;
}

const IrNode *stage_result(IrContext *ctx, const Stage *stage) {
    return ir_load(ctx, stage->output, stage->indices);
}

IrList stage_axes(IrContext *ctx, const Stage *stage) {
    return ir_list_concat(ctx, stage->spatial, stage->reduce);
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

IrList stage_guards(IrContext *ctx, const IrNode *node) {
    IrVector parts = {0};
    IR_EACH (IrSelect, select, ir_collect(ctx, node, IR_SELECT))
        if (!parts.count && select->is_lazy && ir_is_pure(select->condition))
            ir_split_conjunction(ctx, select->condition, &parts);
    return ir_finish(parts);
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

void stage_replace_axis(IrContext *ctx, Stage *stage, const IrAxis *old, const IrAxis *axis,
                        const IrNode *value) {
    IrList *axes = ir_list_find(stage->reduce, &old->node) < 0 ? &stage->spatial : &stage->reduce;
    int position = ir_list_find(*axes, &old->node);
    *axes = axis ? ir_list_with(ctx, *axes, position, &axis->node)
                 : ir_list_without(ctx, *axes, position);
    stage_substitute(ctx, stage, IR_LIST(ctx, axis_var(old)), IR_LIST(ctx, value));
}

void stage_simplify_loads(Arith *arith, Stage *stage) {
    IrContext *ctx = arith_context(arith);
    IR_EACH (IrLoad, load, stage_loads(ctx, stage, NULL))
        stage_substitute(ctx, stage, IR_LIST(ctx, &load->node),
                         IR_LIST(ctx, arith_simplify(arith, &load->node)));
}

void stage_defer_init(IrContext *ctx, Stage *stage) {
    const IrNode *identity = ir_reduction_identity(ctx, stage->reduction, ir_dtype(stage->total));
    if (stage->init != identity)
        stage->finish = ir_substitute(ctx, stage->finish, stage->total,
                                      ir_combine(ctx, stage->reduction, stage->init, stage->total));
    stage->init = identity;
}

Storage storage_of(IrContext *ctx, const IrBuffer *whole) {
    IrVector coordinates = {0};
    while (coordinates.count < whole->shape.count)
        ir_push(ctx, &coordinates, IR_NODE(ir_scalar_var(ctx, "index", DTYPE_INT64)));
    return (Storage){whole, whole, ir_finish(coordinates), ir_finish(coordinates)};
}

static IrList stored_indices(IrContext *ctx, const Storage *storage, IrList indices) {
    IrVector wide = {0}, stored = {0};
    IR_EACH (IrNode, index, indices)
        ir_push(ctx, &wide, ir_cast(ctx, DTYPE_INT64, index));
    IR_EACH (IrNode, index, storage->indices) {
        int kept = ir_list_find(storage->coordinates, index);
        ir_push(ctx, &stored,
                kept >= 0 ? indices.items[kept]
                          : ir_substitute_all(ctx, index, storage->coordinates, ir_finish(wide)));
    }
    return ir_finish(stored);
}

static const IrNode *relocate_load(IrRewriter *rewriter, const IrNode *node) {
    const Storage *storage = rewriter->state;
    const IrLoad *load = ir_as_load(ir_rewrite_children(rewriter, node));
    if (load->buffer != storage->whole)
        return &load->node;
    return ir_load(rewriter->ctx, storage->buffer,
                   stored_indices(rewriter->ctx, storage, load->indices));
}

void stage_relocate(IrContext *ctx, Stage *stage, Storage storage) {
    stage_rewrite(&(IrRewriter){.ctx = ctx, .state = &storage, .on = {[IR_LOAD] = relocate_load}},
                  stage);
    if (stage->output != storage.whole)
        return;
    stage->output = storage.buffer;
    stage->indices = stored_indices(ctx, &storage, stage->indices);
}
