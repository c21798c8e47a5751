/* Recognises stages in TensorIR. Whatever is not certain to be one is declined. */
#include "passes/stage/pipeline.h"

#include "ir/attribute.h"
#include "ir/traversal/walk.h"

enum { FORMULA_SIZE_LIMIT = 20000 };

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
                            axes_add(reader->arith, &stage->reduce,
                                     arena_format(ctx->arena, "k%d", stage->reduce.count),
                                     axis->extent));
    return true;
}

/* The stores of `body`, with the lets before them substituted; none if one is not plain. */
static IrList read_stores(IrContext *ctx, const IrNode *body) {
    IrList stores = body ? ir_read_stores(ctx, body) : IR_EMPTY;
    IR_EACH (IrStore, store, stores)
        if (store->mask || !is_plain(store->buffer) || store->node.size >= FORMULA_SIZE_LIMIT ||
            store->value->effects & IR_HAS_EFFECT)
            return IR_EMPTY;
    return stores;
}

static IrWalkStep stop_at_obstacle(const IrNode *node, void *output) {
    const IrLoad *load = ir_as_load(node);
    bool is_vector =
        ir_is_scalar(node) && (ir_dtype(node).lanes != 1 || dtype_is_handle(ir_dtype(node)));
    const IrVar *data = ((const IrBuffer *)output)->data;
    return is_vector || (load && (load->mask || load->buffer->data == data)) ? IR_WALK_STOP
                                                                             : IR_WALK_ENTER;
}

/* total - a * b as total + (a * -1) * b, which is exact and is still a product. */
static const IrStore *as_addition(IrContext *ctx, const IrStore *store) {
    const IrBinary *difference = ir_as_operation(store->value, IR_SUB);
    if (!difference || dtype_is_bool(store->buffer->dtype))
        return store;
    const IrBinary *product = ir_as_operation(difference->right, IR_MUL);
    const IrNode *term = ir_mul_int(ctx, product ? product->left : difference->right, -1);
    IrStore sum = *store;
    sum.value = ir_add(ctx, difference->left, product ? ir_mul(ctx, term, product->right) : term);
    return ir_as_store(ir_commit(ctx, &sum.node));
}

static bool read_reduction(IrContext *ctx, const IrBlock *block, const IrStore *init,
                           const IrStore *store, Stage *stage) {
    if (!init || init->buffer != store->buffer || !ir_list_same(init->indices, store->indices) ||
        !ir_match_reduction(ctx, as_addition(ctx, store), &stage->reduction))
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

/* Reads one of the block's stores. `init` may be NULL. */
static bool read_total(Reader reader, const IrStore *init, const IrStore *store, Stage *out) {
    IrContext *ctx = reader.ctx;
    const IrBlock *block = reader.block;
    if (!read_axes(&reader))
        return false;
    *out = stage_over(ctx, reader.arith, block->name, store->buffer);
    out->span = store->node.span;
    out->value = store->value;
    if (!read_indices(&reader, store, out) ||
        ((block->init || out->reduce.count) && !read_reduction(ctx, block, init, store, out)))
        return false;
    stage_rewrite(&reader.renamer, out);
    if (out->init && !out->reduce.count) {
        out->value = ir_combine(ctx, out->reduction, out->init, out->value);
        out->init = out->total = out->finish = NULL;
    }
    return true;
}

/* Whether the stages are formulas of scalars, and none touches what another writes. */
static bool are_independent(IrContext *ctx, Stages stages) {
    VECTOR_EACH (const Stage, writer, stages)
        VECTOR_EACH (const Stage, stage, stages)
            if ((stage != writer && stage->output->data == writer->output->data) ||
                !ir_walk(ctx, stage_formulas(ctx, stage), stop_at_obstacle, (void *)writer->output))
                return false;
    return true;
}

Stages stages_read(IrContext *ctx, Arith *arith, const IrNode *statement) {
    Reader reader = {.ctx = ctx, .arith = arith, .renamer = {.ctx = ctx}};
    statement = collect_loops(ctx, statement, &reader.loops);
    const IrBlock *block = reader.block =
        ir_as_block(statement) ? ir_as_block(statement) : as_block(ctx, statement, &reader.loops);
    if (!block || block->predicate || block->allocations.count || block->matches.count)
        return (Stages){0};
    IrList stores = read_stores(ctx, block->body), inits = read_stores(ctx, block->init);
    if ((block->init || stores.count > 1) && inits.count != stores.count)
        return (Stages){0};
    Stages stages = {0};
    for (int i = 0; i < stores.count; i++) {
        Stage stage;
        if (!read_total(reader, inits.count ? ir_as_store(inits.items[i]) : NULL,
                        ir_as_store(stores.items[i]), &stage))
            return (Stages){0};
        if (i)
            stage.name = ir_intern(ctx, arena_format(ctx->arena, "%s_%d", block->name, i));
        /* Plain loops run their init whatever follows it. */
        stage.fills_when_empty = !ir_as_block(statement);
        VECTOR_PUSH(ctx->arena, &stages, stage);
    }
    return are_independent(ctx, stages) ? stages : (Stages){0};
}

bool stage_read(IrContext *ctx, Arith *arith, const IrNode *statement, Stage *out) {
    Stages stages = stages_read(ctx, arith, statement);
    if (stages.count == 1)
        *out = stages.items[0];
    return stages.count == 1;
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
        Stages stages = stages_read(ctx, arith, body.statements.items[i]);
        if (!stages.count)
            return false;
        VECTOR_EACH (Stage, stage, stages) {
            if ((guard && !is_guard_of(ctx, arith, guard, stage)) ||
                !map_add(ctx->arena, &touched, stage->output->data))
                return false;
            IR_EACH (IrLoad, load, stage_loads(ctx, stage, NULL))
                map_add(ctx->arena, &touched, load->buffer->data);
            stage->fills_when_empty |= guard != NULL;
            VECTOR_PUSH(ctx->arena, &out->stages, *stage);
        }
    }
    return out->stages.count > 0;
}
