#include "passes/plan/stencil/graph.h"

#include <math.h>

#include "ir/traversal/walk.h"

enum {
    STAGE_LIMIT = 128,
    UNROLLED_TERMS = 49,
    UNROLLED_SIZE = 4000,
    SHORTEST_ROW = 16,
    GUESSED_SIZE = 1024,
    GUESSED_TERMS = 9,
    LARGE_IMAGE_BYTES = 1 << 20,
};

double stencil_bytes(const StencilNode *node) {
    double bytes = dtype_bytes(node->stage.output->dtype);
    for (int i = 0; i < stencil_rank(node); i++)
        bytes *= node->extents[i];
    return bytes;
}

static double term_count(Scheduler *scheduler, const Stage *stage) {
    double count = 1;
    IR_EACH (IrAxis, axis, stage->reduce)
        count *= (double)size_with_guess(scheduler->ctx, axis->extent, GUESSED_TERMS);
    return count;
}

/* Turns a short reduction into a map, with its terms in their order. */
static void unroll_terms(Scheduler *scheduler, Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    int64_t count = ir_int_or(rule_count(scheduler, stage->reduce), INT32_MAX);
    if (!stage->init || stage->reduction.keeps_nan || count < 1 || count > UNROLLED_TERMS ||
        count * stage->value->size > UNROLLED_SIZE)
        return;
    const IrNode *total = stage->init;
    for (int64_t i = 0; i < count; i++)
        total = ir_combine(ctx, stage->reduction, total,
                           rule_at(scheduler, stage->value, stage->reduce, ir_int64(ctx, i)));
    stage->value = ir_substitute(ctx, stage->finish, stage->total, total);
    stage->init = stage->total = stage->finish = NULL;
    stage->reduce = IR_EMPTY;
}

static StencilNode describe_buffer(Scheduler *scheduler, const IrBuffer *buffer) {
    StencilNode node = {.stage.output = buffer, .is_foreign = true, .row = -1, .column = -1};
    for (int i = buffer->shape.count - 1; i >= 0; i--) {
        const IrNode *extent = buffer->shape.items[i];
        node.extents[i] =
            (double)size_with_guess(scheduler->ctx, extent, node.row < 0 ? GUESSED_SIZE : 1);
        if (stencil_limit(&node, i) > STENCIL_SMALL_EXTENT && node.row < 0)
            *(node.column < 0 ? &node.column : &node.row) = i;
    }
    return node;
}

/* Whether vectors along the node's columns suit it. */
static bool runs_along_columns(Scheduler *scheduler, const StencilNode *node, const Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    Contraction contraction;
    Crossing crossing;
    if (node->column < 0 || node->extents[node->column] < SHORTEST_ROW / 2.0)
        return false;
    if (!stage->init)
        return !rule_find_crossing(scheduler, stage, SHORTEST_ROW, &crossing);
    Stage split = *stage;
    contraction_split_groups(ctx, scheduler->arith, &split);
    const IrLoad *operand = rule_largest_load(ctx, stage->value);
    /* A GPU never runs the CPU's tiler, so its schedules must not record that rule's choice. */
    Scheduler probe = *scheduler;
    probe.choices = scheduler->target->gpu ? NULL : probe.choices;
    if (!operand || rule_tile_applies(&probe, &split, &contraction))
        return false;
    int column = describe_buffer(scheduler, operand->buffer).column;
    return column >= 0 &&
           ir_contains(ctx, operand->indices.items[column], stage->indices.items[node->column]);
}

/* Conditions on the position are peeled off the interior, so they cost nothing. */
static IrWalkStep skip_free(const IrNode *node, void *state) {
    if (!ir_as_load(node) && !ir_is_pure(node))
        *(double *)state += ir_as_intrinsic(node) ? 8 : ir_as_operation(node, IR_DIV) ? 6 : 1;
    return ir_as_load(node) || ir_is_pure(node) ? IR_WALK_SKIP : IR_WALK_ENTER;
}

static double count_operations(IrContext *ctx, const IrNode *formula) {
    double count = 0;
    ir_walk(ctx, formula, skip_free, &count);
    return count;
}

/* Computes indices in int64. Only here, where the axes' ranges are known, can the conversions that
 * narrower ones make be shown to be harmless; left in, they would turn vector loads into gathers.
 */
static const IrNode *widen_indices(IrRewriter *rewriter, const IrNode *node) {
    const IrLoad *load = ir_as_load(ir_rewrite_children(rewriter, node));
    IrVector indices = {0};
    IR_EACH (IrNode, index, load->indices)
        ir_push(rewriter->ctx, &indices,
                arith_simplify(rewriter->state, ir_cast(rewriter->ctx, DTYPE_INT64, index)));
    return ir_load(rewriter->ctx, load->buffer, ir_finish(indices));
}

static StencilNode describe_stage(Scheduler *scheduler, const Pipeline *pipeline,
                                  const Stage *stage) {
    StencilNode node = describe_buffer(scheduler, stage->output);
    node.stage = *stage;
    node.is_temporary = pipeline_is_temporary(pipeline, stage->output);
    node.is_foreign = !runs_along_columns(scheduler, &node, stage);
    if (!node.is_foreign) {
        unroll_terms(scheduler, &node.stage);
        IrRewriter widener = {scheduler->ctx, scheduler->arith, {[IR_LOAD] = widen_indices}};
        stage_rewrite(&widener, &node.stage);
    }
    node.operations = term_count(scheduler, &node.stage) *
                      (count_operations(scheduler->ctx, node.stage.value) + !!node.stage.init);
    return node;
}

static void add_reads(StencilGraph *graph, const Map *positions, int reader) {
    Scheduler *scheduler = graph->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Stage *stage = &graph->nodes.items[reader].stage;
    Map known = {0};
    IR_EACH (IrLoad, load, stage_loads(ctx, stage, NULL)) {
        StencilRead read = {.reader = reader, .sites = term_count(scheduler, stage), .copies = 1};
        for (int i = 0; i < STENCIL_RANK_LIMIT; i++) {
            const IrNode *index =
                i < load->indices.count ? load->indices.items[i] : ir_int64(ctx, 0);
            if (!map_has(&known, index)) {
                Span span = span_of(ctx, scheduler->arith, stage, index);
                map_put(ctx->arena, &known, index, arena_copy(ctx->arena, &span, sizeof span));
            }
            read.spans.along[i] = *(const Span *)map_get(&known, index);
        }
        StencilNode *source = &graph->nodes.items[map_get_int(positions, load->buffer) - 1];
        stencil_add_read(ctx->arena, &source->reads, read);
    }
}

void stencil_add_read(Arena *arena, StencilReads *reads, StencilRead read) {
    VECTOR_EACH (StencilRead, known, *reads)
        if (known->reader == read.reader) {
            known->spans = spans_union(known->spans, read.spans);
            known->sites += read.sites;
            known->copies += read.copies;
            return;
        }
    VECTOR_PUSH(arena, reads, read);
}

/* Whether neighbouring elements of the reader load some of the same few elements. */
static bool is_window(const StencilNode *source, const StencilNode *reader,
                      const StencilRead *read) {
    if (reader->is_foreign || read->sites < 2 || reader->extents[reader->column] < SHORTEST_ROW)
        return false;
    for (int i = 0; i < stencil_rank(source); i++) {
        Span span = read->spans.along[i];
        if (span.axis != SPAN_ANYWHERE &&
            (span.axis == reader->row || span.axis == reader->column) &&
            span.high - span.low >= span.multiplier &&
            (double)(span.high - span.low) < source->extents[i] / 2)
            return true;
    }
    return false;
}

static bool has_clamp(IrContext *ctx, const Stage *stage) {
    IR_EACH (IrLoad, load, stage_loads(ctx, stage, NULL))
        IR_EACH (IrBinary, binary, ir_collect(ctx, &load->node, IR_BINARY))
            if (binary->op == IR_MIN || binary->op == IR_MAX)
                return true;
    return false;
}

static bool is_large_image(Scheduler *scheduler, const StencilNode *node) {
    const IrBuffer *buffer = node->stage.output;
    return node->row >= 0 &&
           (double)size_with_guess(scheduler->ctx, buffer->shape.items[node->row], 1) *
                   (double)size_with_guess(scheduler->ctx, buffer->shape.items[node->column], 1) *
                   dtype_bytes(buffer->dtype) >
               LARGE_IMAGE_BYTES;
}

/* One window that is written as a reduction, on small images, is a network's pooling or depthwise
 * convolution, which reduce.c serves. */
static bool has_stencils(const StencilGraph *graph, const Pipeline *pipeline) {
    int first = graph->nodes.count - pipeline->stages.count, windows = 0;
    VECTOR_EACH (const StencilNode, source, graph->nodes)
        VECTOR_EACH (const StencilRead, read, source->reads) {
            const StencilNode *reader = &graph->nodes.items[read->reader];
            const Stage *written = &pipeline->stages.items[read->reader - first];
            if (is_window(source, reader, read) &&
                (++windows > 1 || (!written->init && read->sites > 2) ||
                 has_clamp(graph->scheduler->ctx, written) ||
                 is_large_image(graph->scheduler, reader)))
                return true;
        }
    return false;
}

/* A quick test, which spares most kernels the analysis: does any stage load at an offset? */
static bool may_have_stencils(IrContext *ctx, const Pipeline *pipeline) {
    bool has_offset = false;
    VECTOR_EACH (const Stage, stage, pipeline->stages) {
        if (stage->output->shape.count > STENCIL_RANK_LIMIT)
            return false;
        IR_EACH (IrLoad, load, stage_loads(ctx, stage, NULL)) {
            if (load->indices.count > STENCIL_RANK_LIMIT)
                return false;
            has_offset |= ir_contains_kind(ctx, &load->node, IR_BINARY);
        }
    }
    return has_offset && pipeline->stages.count <= STAGE_LIMIT;
}

bool stencil_read_graph(Scheduler *scheduler, const Pipeline *pipeline, StencilGraph *out) {
    IrContext *ctx = scheduler->ctx;
    *out = (StencilGraph){.scheduler = scheduler};
    if (!may_have_stencils(ctx, pipeline))
        return false;
    Map positions = {0}, written = {0};
    VECTOR_EACH (const Stage, stage, pipeline->stages) {
        IR_EACH (IrLoad, load, stage_loads(ctx, stage, NULL))
            if (map_add(ctx->arena, &written, load->buffer))
                VECTOR_PUSH(ctx->arena, &out->nodes, describe_buffer(scheduler, load->buffer));
        map_add(ctx->arena, &written, stage->output);
    }
    int first = out->nodes.count;
    VECTOR_EACH (const Stage, stage, pipeline->stages)
        VECTOR_PUSH(ctx->arena, &out->nodes, describe_stage(scheduler, pipeline, stage));
    for (int i = 0; i < out->nodes.count; i++) {
        map_put_int(ctx->arena, &positions, out->nodes.items[i].stage.output, i + 1);
        if (i >= first)
            add_reads(out, &positions, i);
    }
    return has_stencils(out, pipeline);
}
