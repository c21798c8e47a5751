#include "passes/plan/stencil/graph.h"

#include <math.h>

#include "ir/traversal/walk.h"
#include "passes/plan/cost/cost.h"

enum {
    STAGE_LIMIT = 128,
    UNROLLED_TERMS = 49,
    UNROLLED_SIZE = 4000,
    SHORTEST_ROW = 16,
    LARGE_IMAGE_BYTES = 1 << 20,
};

double stencil_bytes(const StencilNode *node) {
    double bytes = dtype_bytes(node->stage.output->dtype);
    for (int i = 0; i < stencil_rank(node); i++)
        bytes *= node->extents[i];
    return bytes;
}

/* Turns a short reduction into a map, with its terms in their order. */
static void unroll_terms(Scheduler *scheduler, Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    int64_t count = ir_int_or(axes_count(ctx, stage->reduce), INT32_MAX);
    if (!stage->init || stage->reduction.keeps_nan || count < 1 || count > UNROLLED_TERMS ||
        count * stage->value->size > UNROLLED_SIZE)
        return;
    const IrNode *total = stage->init;
    for (int64_t i = 0; i < count; i++)
        total = ir_combine(ctx, stage->reduction, total,
                           axes_at(ctx, stage->value, stage->reduce, ir_int64(ctx, i)));
    stage->value = ir_substitute(ctx, stage->finish, stage->total, total);
    stage->init = stage->total = stage->finish = NULL;
    stage->reduce = IR_EMPTY;
}

static StencilNode describe_buffer(Scheduler *scheduler, const IrBuffer *buffer) {
    StencilNode node = {.stage.output = buffer, .is_foreign = true, .row = -1, .column = -1};
    for (int i = buffer->shape.count - 1; i >= 0; i--) {
        /* What stands before the rows and the columns is a batch. */
        IrList extent = ir_list_slice(buffer->shape, i, i + 1);
        node.extents[i] =
            fmax((node.row < 0 ? size_estimate : size_low_estimate)(scheduler->ctx, extent), 1);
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
        return !operand_find_crossing(scheduler->arith, stage, SHORTEST_ROW, &crossing);
    Stage split = *stage;
    contraction_split_groups(ctx, scheduler->arith, &split);
    const IrLoad *operand = operand_largest(ctx, stage->value);
    if (!operand || plan_is_tiled(scheduler, &split, &contraction))
        return false;
    int column = describe_buffer(scheduler, operand->buffer).column;
    return column >= 0 &&
           ir_contains(ctx, operand->indices.items[column], stage->indices.items[node->column]);
}

static StencilNode describe_stage(Scheduler *scheduler, const Pipeline *pipeline,
                                  const Stage *stage) {
    StencilNode node = describe_buffer(scheduler, stage->output);
    node.stage = *stage;
    node.is_temporary = pipeline_is_temporary(pipeline, stage->output);
    node.is_foreign = !runs_along_columns(scheduler, &node, stage);
    if (!node.is_foreign) {
        unroll_terms(scheduler, &node.stage);
        IrRewriter widener = operand_widener(scheduler->arith);
        stage_rewrite(&widener, &node.stage);
    }
    node.operations = size_low_estimate(scheduler->ctx, node.stage.reduce) *
                      (cost_of_arithmetic(scheduler->ctx, node.stage.value) + !!node.stage.init);
    return node;
}

static void add_reads(StencilGraph *graph, const Map *positions, int reader) {
    Scheduler *scheduler = graph->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Stage *stage = &graph->nodes.items[reader].stage;
    Map known = {0};
    IR_EACH (IrLoad, load, stage_loads(ctx, stage, NULL)) {
        StencilRead read = {
            .reader = reader, .sites = size_low_estimate(ctx, stage->reduce), .copies = 1};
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

static bool is_large_image(IrContext *ctx, const StencilNode *node) {
    if (node->row < 0)
        return false;
    const IrBuffer *buffer = node->stage.output;
    IrList plane = IR_LIST(ctx, buffer->shape.items[node->row], buffer->shape.items[node->column]);
    return size_low_estimate(ctx, plane) * dtype_bytes(buffer->dtype) > LARGE_IMAGE_BYTES;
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
                 is_large_image(graph->scheduler->ctx, reader)))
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
