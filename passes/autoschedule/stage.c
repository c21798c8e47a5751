#include "passes/autoschedule/stage.h"

#include "ir/attribute.h"
#include "ir/walk.h"

enum { GUESSED_EXTENT = 120, FORMULA_SIZE_LIMIT = 20000 };

const IrAxis *stage_axis(IrContext *ctx, Arith *arith, const char *name, const IrNode *extent) {
    extent = arith_simplify(arith, ir_cast(ctx, DTYPE_INT64, extent));
    IrAxis axis = {
        .min = ir_int64(ctx, 0), .extent = extent, .var = ir_scalar_var(ctx, name, DTYPE_INT64)};
    arith_bind_range(arith, axis.var, axis.min, extent);
    return ir_as_axis(ir_new_axis(ctx, ctx->span, axis));
}

/* Returns the axis's variable, or 0 in place of an axis of extent 1. */
static const IrNode *add_axis(IrContext *ctx, Arith *arith, IrList *axes, const char *name,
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
        stage.indices = ir_list_append(ctx, stage.indices,
                                       add_axis(ctx, arith, &stage.spatial, axis_name, extent));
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
    return load->buffer == producer->output ? stage_element(rewriter->ctx, producer, load->indices)
                                            : &load->node;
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

static int64_t estimate_extent(const IrNode *extent) {
    const IrBinary *limited = ir_as_operation(extent, IR_MIN);
    int64_t limit = limited ? ir_int_or(limited->right, GUESSED_EXTENT) : GUESSED_EXTENT;
    return ir_int_or(extent, limit > 0 && limit < GUESSED_EXTENT ? limit : GUESSED_EXTENT);
}

double stage_estimate(IrList extents) {
    double product = 1;
    IR_EACH (IrNode, item, extents)
        product *= (double)estimate_extent(ir_as_axis(item) ? ir_as_axis(item)->extent : item);
    return product;
}

static bool is_plain(const IrBuffer *buffer) {
    return !buffer->strides.count && !buffer->offset && buffer->dtype.lanes == 1 &&
           !dtype_is_handle(buffer->dtype);
}

/* Reads a nest, and puts the stage's own variables in place of the block's. */
typedef struct {
    IrContext *ctx;
    Arith *arith;
    const IrBlock *block;
    IrList loops;
    Map extents; /* Each axis that is yet to be given a variable, to its extent. */
    IrRewriter renamer;
} Reader;

/* Checks that each loop drives one axis over all of its domain. */
static bool read_axes(Reader *reader) {
    IrContext *ctx = reader->ctx;
    Map loops = {0};
    IR_EACH (IrFor, loop, reader->loops) {
        if (loop->loop_kind != IR_LOOP_SERIAL || loop->attributes.count ||
            !ir_is_int(loop->min, 0) || !ir_is_pure(loop->extent))
            return false;
        IR_EACH (IrNode, var, ir_free_variables(ctx, loop->extent))
            if (map_has(&loops, var))
                return false;
        map_put(ctx->arena, &loops, loop->var, loop);
        ir_replace(&reader->renamer, IR_NODE(loop->var), ir_int(ctx, ir_dtype(loop->min), 0));
    }
    IR_EACH (IrAxis, axis, reader->block->axes) {
        const IrFor *loop = map_get(&loops, axis->value);
        const IrNode *extent = loop                        ? loop->extent
                               : ir_is_int(axis->value, 0) ? ir_int64(ctx, 1)
                                                           : NULL;
        if (!extent || axis->axis_kind > IR_AXIS_REDUCE || !ir_is_int(axis->min, 0) ||
            !arith_prove_equal(reader->arith, extent, axis->extent))
            return false;
        map_put(ctx->arena, &loops, axis->value, NULL);
        map_put(ctx->arena, &reader->extents, axis->var, ir_is_int(extent, 1) ? NULL : axis);
        ir_replace(&reader->renamer, IR_NODE(axis->var),
                   ir_int(ctx, ir_dtype(IR_NODE(axis->var)), 0));
    }
    IR_EACH (IrFor, loop, reader->loops)
        if (map_has(&loops, loop->var) && !ir_is_int(loop->extent, 1))
            return false;
    return true;
}

static void rename_axis(Reader *reader, const IrAxis *axis, const IrNode *var) {
    IrContext *ctx = reader->ctx;
    ir_replace(&reader->renamer, IR_NODE(axis->var),
               ir_cast(ctx, ir_dtype(IR_NODE(axis->var)), var));
    ir_replace(&reader->renamer, axis->value, ir_cast(ctx, ir_dtype(axis->value), var));
    map_put(ctx->arena, &reader->extents, axis->var, NULL);
}

/* Checks that the spatial axes index all of the output, and that the others reduce. */
static bool read_indices(Reader *reader, const IrStore *store, Stage *stage) {
    IrContext *ctx = reader->ctx;
    for (int i = 0; i < store->indices.count; i++) {
        const IrAxis *axis = map_get(&reader->extents, store->indices.items[i]);
        const IrNode *extent = store->buffer->shape.items[i];
        if (axis ? axis->axis_kind != IR_AXIS_SPATIAL ||
                       !arith_prove_equal(reader->arith, axis->extent, extent)
                 : !ir_is_int(extent, 1) ||
                       !ir_is_int(ir_rewrite(&reader->renamer, store->indices.items[i]), 0))
            return false;
        if (axis)
            rename_axis(reader, axis, stage->indices.items[i]);
    }
    IR_EACH (IrAxis, axis, reader->block->axes) {
        if (!map_has(&reader->extents, axis->var))
            continue;
        if (axis->axis_kind != IR_AXIS_REDUCE)
            return false;
    }
    /* A reduction runs in the order of its loops. */
    IR_EACH (IrFor, loop, reader->loops)
        IR_EACH (IrAxis, axis, reader->block->axes)
            if (axis->value == IR_NODE(loop->var) && map_has(&reader->extents, axis->var))
                rename_axis(reader, axis,
                            add_axis(ctx, reader->arith, &stage->reduce,
                                     arena_format(ctx->arena, "k%d", stage->reduce.count),
                                     axis->extent));
    return true;
}

/* A lone store, with the lets before it substituted. */
static const IrStore *read_store(IrContext *ctx, const IrNode *body) {
    for (const IrLet *let; (let = ir_as_let(body)) && !(let->value->effects & IR_HAS_EFFECT) &&
                           body->size < FORMULA_SIZE_LIMIT / 8;)
        body = ir_substitute(ctx, let->body, IR_NODE(let->var), let->value);
    const IrStore *store = ir_as_store(body);
    bool is_simple = store && !store->mask && is_plain(store->buffer) &&
                     body->size < FORMULA_SIZE_LIMIT && !(store->value->effects & IR_HAS_EFFECT);
    return is_simple ? store : NULL;
}

static IrWalkStep stop_at_obstacle(const IrNode *node, void *output) {
    const IrLoad *load = ir_as_load(node);
    bool is_vector =
        ir_is_scalar(node) && (ir_dtype(node).lanes != 1 || dtype_is_handle(ir_dtype(node)));
    return is_vector ||
                   (load && (load->mask || load->buffer->data == ((const IrBuffer *)output)->data))
               ? IR_WALK_STOP
               : IR_WALK_ENTER;
}

static bool read_reduction(IrContext *ctx, const IrBlock *block, const IrStore *store,
                           Stage *stage) {
    const IrStore *init = block->init ? read_store(ctx, block->init) : NULL;
    if (!init || init->buffer != store->buffer || !ir_list_same(init->indices, store->indices) ||
        !ir_match_reduction(ctx, store, &stage->reduction))
        return false;
    /* An init that uses a reduce axis sees it at zero. */
    stage->init = init->value;
    IR_EACH (IrAxis, axis, block->axes)
        if (axis->axis_kind == IR_AXIS_REDUCE)
            stage->init =
                ir_substitute_all(ctx, stage->init, IR_LIST(ctx, IR_NODE(axis->var), axis->value),
                                  IR_LIST(ctx, ir_int64(ctx, 0), ir_int64(ctx, 0)));
    stage->value = stage->reduction.term;
    stage->total = stage->finish = IR_NODE(ir_scalar_var(ctx, "total", store->buffer->dtype));
    return true;
}

static const IrNode *collect_loops(IrContext *ctx, const IrNode *statement, IrList *loops) {
    for (; ir_as_for(statement); statement = ir_as_for(statement)->body)
        *loops = ir_list_append(ctx, *loops, statement);
    return statement;
}

/* Plain loops, as a block whose axes are their own variables. The body is one store, or an init
 * followed by the loops of a reduction. */
static const IrBlock *as_block(IrContext *ctx, const IrNode *body, IrList *loops) {
    IrBlock block = {.name = "loops", .body = body};
    int spatial_count = loops->count;
    IrList pair = ir_statements(ctx, body);
    if (pair.count == 2 && ir_as_for(pair.items[1])) {
        block.init = pair.items[0];
        block.body = collect_loops(ctx, pair.items[1], loops);
    }
    IR_EACH (IrFor, loop, *loops) {
        IrAxis axis = {.min = loop->min,
                       .extent = loop->extent,
                       .value = IR_NODE(loop->var),
                       .var = loop->var,
                       .axis_kind =
                           block.axes.count < spatial_count ? IR_AXIS_SPATIAL : IR_AXIS_REDUCE};
        block.axes = ir_list_append(ctx, block.axes, ir_new_axis(ctx, ctx->span, axis));
    }
    return loops->count ? ir_as_block(ir_new_block(ctx, ctx->span, block)) : NULL;
}

bool stage_read(IrContext *ctx, Arith *arith, const IrNode *statement, Stage *out) {
    Reader reader = {.ctx = ctx, .arith = arith, .renamer = {.ctx = ctx}};
    statement = collect_loops(ctx, statement, &reader.loops);
    const IrBlock *block = reader.block =
        ir_as_block(statement) ? ir_as_block(statement) : as_block(ctx, statement, &reader.loops);
    const IrStore *store = block ? read_store(ctx, block->body) : NULL;
    if (!store || block->predicate || block->allocations.count || block->matches.count ||
        !read_axes(&reader))
        return false;
    *out = stage_over(ctx, arith, block->name, store->buffer);
    out->span = store->node.span;
    out->value = store->value;
    /* Plain loops run their init whatever follows it. */
    out->fills_when_empty = !ir_as_block(statement);
    if (!read_indices(&reader, store, out) ||
        ((block->init || out->reduce.count) && !read_reduction(ctx, block, store, out)))
        return false;
    stage_rewrite(&reader.renamer, out);
    if (out->init && !out->reduce.count) {
        out->value = ir_combine(ctx, out->reduction, out->init, out->value);
        out->init = out->total = out->finish = NULL;
    }
    return ir_walk(ctx, stage_formulas(ctx, out), stop_at_obstacle, (void *)store->buffer);
}

/* Whether `guard` fills the output with the init, as operators do where a reduction is empty. */
static bool is_guard_of(IrContext *ctx, Arith *arith, const IrIf *guard, const Stage *stage) {
    Stage fill;
    return !guard->otherwise && ir_is_pure(guard->condition) &&
           ir_is_pure(stage->init ? stage->init : stage->value) &&
           stage_read(ctx, arith, guard->then, &fill) && !fill.init &&
           fill.output == stage->output && fill.value == stage->init;
}

bool pipeline_read(IrContext *ctx, Arith *arith, const IrPrimFunc *kernel, Pipeline *out) {
    IrKernelBody body = ir_open_body(ctx, kernel->body);
    *out = (Pipeline){.temporaries = body.buffers};
    if (ir_int_attribute(kernel->attributes, IR_KEY_IS_SCHEDULED, 0))
        return false;
    Map touched = {0}, owners = {0};
    IR_EACH (IrNode, buffer, ir_list_concat(ctx, kernel->parameters, body.buffers))
        if (ir_as_buffer(buffer) && (!is_plain(ir_as_buffer(buffer)) ||
                                     !map_add(ctx->arena, &owners, ir_as_buffer(buffer)->data)))
            return false;
    for (int i = 0; i < body.statements.count; i++) {
        const IrIf *guard =
            i + 1 < body.statements.count ? ir_as_if(body.statements.items[i]) : NULL;
        i += guard != NULL;
        Stage stage;
        if (!stage_read(ctx, arith, body.statements.items[i], &stage) ||
            (guard && !is_guard_of(ctx, arith, guard, &stage)) ||
            !map_add(ctx->arena, &touched, stage.output->data))
            return false;
        IR_EACH (IrLoad, load, stage_loads(ctx, &stage, NULL))
            map_add(ctx->arena, &touched, load->buffer->data);
        stage.fills_when_empty |= guard != NULL;
        VECTOR_PUSH(ctx->arena, &out->stages, stage);
    }
    return out->stages.count > 0;
}

static const IrNode *write_stage(IrContext *ctx, Stage stage) {
    IrList old = ir_list_concat(ctx, stage.spatial, stage.reduce);
    IrVector axes = {0};
    IR_EACH (IrAxis, axis, old)
        ir_push(ctx, &axes,
                IR_NODE(ir_stage_axis(ctx, axis->var->name,
                                      axes.count < stage.spatial.count ? IR_AXIS_SPATIAL
                                                                       : IR_AXIS_REDUCE,
                                      axis->extent)));
    stage_substitute(ctx, &stage, ir_axis_vars(ctx, old), ir_axis_vars(ctx, ir_finish(axes)));
    const IrNode *value = stage.value, *init = NULL;
    if (stage.init) {
        init = ir_store(ctx, stage.output, stage.indices, stage.init);
        value = ir_combine(ctx, stage.reduction, ir_load(ctx, stage.output, stage.indices), value);
    }
    return ir_stage(ctx, stage.name, ir_finish(axes), init,
                    ir_store(ctx, stage.output, stage.indices, value));
}

static const IrNode *has_terms(IrContext *ctx, const Stage *stage) {
    const IrNode *condition = ir_bool(ctx, true);
    IR_EACH (IrAxis, axis, stage->reduce)
        condition = ir_and(ctx, condition, ir_binary_int(ctx, IR_GT, axis->extent, 0));
    return condition;
}

static const IrNode *is_written(IrContext *ctx, const Stage *stage) {
    return stage->fills_when_empty ? ir_bool(ctx, true) : has_terms(ctx, stage);
}

const IrNode *pipeline_is_written(IrContext *ctx, const Pipeline *pipeline) {
    const IrNode *condition = ir_bool(ctx, true);
    VECTOR_EACH (const Stage, stage, pipeline->stages)
        condition = ir_and(ctx, condition, is_written(ctx, stage));
    return condition;
}

static const IrNode *write_guard(IrContext *ctx, Stage stage) {
    const IrNode *is_empty = ir_not(ctx, has_terms(ctx, &stage));
    if (!stage.fills_when_empty || ir_is_int(is_empty, 0))
        return ir_nothing(ctx);
    Stage fill = {"empty",       stage.span,    stage.output,
                  stage.indices, stage.spatial, .value = stage.init};
    return ir_new_if(ctx, ctx->span, (IrIf){.condition = is_empty, .then = write_stage(ctx, fill)});
}

const IrNode *pipeline_write(IrContext *ctx, const Pipeline *pipeline) {
    IrSpan outer = ctx->span;
    IrVector statements = {0}, buffers = {0};
    Map written = {0};
    VECTOR_EACH (const Stage, stage, pipeline->stages) {
        ctx->span = stage->span;
        ir_push(ctx, &statements, write_guard(ctx, *stage));
        ir_push(ctx, &statements, write_stage(ctx, *stage));
        map_add(ctx->arena, &written, stage->output);
    }
    ctx->span = outer;
    Map readers = pipeline_readers(ctx, pipeline);
    IR_EACH (IrNode, buffer, pipeline->temporaries)
        if (map_has(&written, buffer) || map_has(&readers, buffer))
            ir_push(ctx, &buffers, buffer);
    return ir_close_body(ctx, (IrKernelBody){ir_finish(buffers), ir_finish(statements)});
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
