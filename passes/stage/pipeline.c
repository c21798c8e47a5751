#include "passes/stage/pipeline.h"

static void add_reader(IrContext *ctx, StagePositions *positions, int position) {
    VECTOR_EACH (const int, known, *positions)
        if (*known == position)
            return;
    VECTOR_PUSH(ctx->arena, positions, position);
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

void pipeline_inline(IrContext *ctx, Pipeline *pipeline, Map *readers, int position) {
    Stage *producer = &pipeline->stages.items[position];
    const StagePositions *consumers = map_get(readers, producer->output);
    IR_EACH (IrLoad, load, stage_loads(ctx, producer, NULL)) {
        StagePositions *positions = map_get(readers, load->buffer);
        for (int i = 0; i < positions->count; i++)
            if (positions->items[i] == position)
                positions->items[i--] = positions->items[--positions->count];
        for (int i = 0; consumers && i < consumers->count; i++)
            add_reader(ctx, positions, consumers->items[i]);
    }
    for (int i = 0; consumers && i < consumers->count; i++)
        stage_inline(ctx, &pipeline->stages.items[consumers->items[i]], producer);
    producer->output = NULL;
}

void pipeline_compact(Pipeline *pipeline) {
    int count = 0;
    VECTOR_EACH (const Stage, stage, pipeline->stages)
        if (stage->output)
            pipeline->stages.items[count++] = *stage;
    pipeline->stages.count = count;
}

Pipeline pipeline_copy(IrContext *ctx, const Pipeline *pipeline) {
    Pipeline copy = {pipeline->temporaries};
    VECTOR_EACH (const Stage, stage, pipeline->stages)
        VECTOR_PUSH(ctx->arena, &copy.stages, *stage);
    return copy;
}

static bool is_read_only_before(const Map *readers, const IrBuffer *buffer, int end) {
    const StagePositions *positions = map_get(readers, buffer);
    for (int i = 0; positions && i < positions->count; i++)
        if (positions->items[i] >= end)
            return false;
    return positions != NULL;
}

Pipeline pipeline_part(IrContext *ctx, const Pipeline *pipeline, const Map *readers, int first,
                       int count) {
    Pipeline part =
        pipeline_copy(ctx, &(Pipeline){.stages = {pipeline->stages.items + first, count}});
    VECTOR_EACH (const Stage, stage, part.stages)
        if (pipeline_is_temporary(pipeline, stage->output) &&
            is_read_only_before(readers, stage->output, first + count))
            part.temporaries = ir_list_append(ctx, part.temporaries, &stage->output->node);
    return part;
}

void pipeline_relocate(IrContext *ctx, Pipeline *pipeline, Storage storage) {
    VECTOR_EACH (Stage, stage, pipeline->stages)
        stage_relocate(ctx, stage, storage);
    pipeline->temporaries = ir_list_with(ctx, pipeline->temporaries,
                                         ir_list_find(pipeline->temporaries, &storage.whole->node),
                                         &storage.buffer->node);
}

double pipeline_temporary_bytes(IrContext *ctx, const Pipeline *pipeline) {
    double bytes = 0;
    IR_EACH (IrBuffer, buffer, pipeline->temporaries)
        bytes += size_bytes(ctx, buffer);
    return bytes;
}

/* The dimension at which every load of `buffer` by `reader` has just the variable of `axis`, or -1.
 */
static int shared_dimension(Arith *arith, const Stage *reader, const IrAxis *axis,
                            const IrBuffer *buffer) {
    IrContext *ctx = arith_context(arith);
    int shared = -1;
    IR_EACH (IrLoad, load, stage_loads(ctx, reader, buffer)) {
        int dimension = load->indices.count - 1;
        while (dimension >= 0 &&
               arith_simplify(arith, ir_cast(ctx, DTYPE_INT64, load->indices.items[dimension])) !=
                   axis_var(axis))
            dimension--;
        if (dimension < 0 || (shared >= 0 && dimension != shared))
            return -1;
        shared = dimension;
    }
    return shared;
}

IrList pipeline_shared_axes(Arith *arith, const Pipeline *pipeline, const IrAxis *axis) {
    IrContext *ctx = arith_context(arith);
    Map readers = pipeline_readers(ctx, pipeline);
    const Stage *stages = pipeline->stages.items;
    int count = pipeline->stages.count;
    const IrNode **axes = ARENA_ARRAY(ctx->arena, const IrNode *, count);
    axes[count - 1] = &axis->node;
    for (int i = count - 2; i >= 0; i--) {
        const StagePositions *positions = map_get(&readers, stages[i].output);
        int dimension = -1;
        for (int j = 0; positions && j < positions->count; j++) {
            int reader = positions->items[j],
                found = shared_dimension(arith, &stages[reader], ir_as_axis(axes[reader]),
                                         stages[i].output);
            if (found < 0 || (j && found != dimension))
                return IR_EMPTY;
            dimension = found;
        }
        const IrAxis *own =
            dimension < 0 ? NULL : axes_find(stages[i].spatial, stages[i].indices.items[dimension]);
        if (!own || own->extent != axis->extent)
            return IR_EMPTY;
        axes[i] = &own->node;
    }
    return (IrList){axes, count};
}

/* Storage for one piece of `whole` along `dimension`. */
static Storage piece_of(IrContext *ctx, const IrBuffer *whole, int dimension, const IrAxis *inner,
                        int64_t size) {
    Storage storage = storage_of(ctx, whole);
    IrList shape = inner ? ir_list_with(ctx, whole->shape, dimension, ir_int64(ctx, size))
                         : ir_list_without(ctx, whole->shape, dimension);
    storage.buffer = ir_buffer(ctx, whole->name, whole->dtype, shape, whole->scope);
    storage.indices = inner ? ir_list_with(ctx, storage.indices, dimension, axis_var(inner))
                            : ir_list_without(ctx, storage.indices, dimension);
    return storage;
}

void pipeline_restrict(IrContext *ctx, Pipeline *pipeline, IrList axes, const IrNode *position,
                       const IrAxis *inner, int64_t size) {
    for (int i = 0; i < pipeline->stages.count; i++) {
        Stage *stage = &pipeline->stages.items[i];
        const IrAxis *axis = ir_as_axis(axes.items[i]);
        if (!axis)
            continue;
        int dimension = stage_position(stage->indices, axis);
        stage_replace_axis(ctx, stage, axis, inner, position);
        if (dimension >= 0 && pipeline_is_temporary(pipeline, stage->output))
            pipeline_relocate(ctx, pipeline, piece_of(ctx, stage->output, dimension, inner, size));
    }
}
