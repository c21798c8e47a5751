/* Schedules the stages of a kernel together. A reduction takes the map after it as its epilogue,
 * and stages that work on independent rows or heads go through them one at a time, in the cache:
 *     max[i]; exp[i, j]; sum[i]; out[i, j]    =>    parallel for i: max; exp[j]; sum; out[i, j]
 * A chain of matrix products, such as attention, goes through its rows a block at a time. */
#include <math.h>

#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/plan/stencil/stencil.h"
#include "passes/rules/rules.h"

/* A block has a multiple of BLOCK_UNIT rows, which most tiles divide. */
enum { STAGE_LIMIT = 32, BLOCK_UNIT = 24, MOST_BLOCK_ROWS = 96 };

static bool absorbs_padding(Scheduler *scheduler, const Stage *reduction, const Stage *padding) {
    Stage window = *reduction;
    Contraction contraction;
    rule_split_groups(scheduler, &window);
    return !rule_tile_applies(scheduler, &window, &contraction) &&
           rule_window_absorbs(scheduler, &window, padding);
}

/* `row` is the axis of the loop around all the stages, or NULL. */
static void schedule_in_turn(Scheduler *scheduler, const Pipeline *pipeline, const IrAxis *row) {
    Map readers = pipeline_readers(scheduler->ctx, pipeline);
    for (int i = 0; i < pipeline->stages.count; i++) {
        const Stage *stage = &pipeline->stages.items[i];
        bool pads_next = stage_is_padding(stage) &&
                         pipeline_is_temporary(pipeline, stage->output) &&
                         pipeline_only_reader(&readers, stage->output) == i + 1;
        /* Winograd's transform reads through the padding. */
        if (pads_next && rule_winograd(scheduler, stage + 1, stage))
            stage = &pipeline->stages.items[++i];
        else if (!rule_look_ahead(scheduler, stage,
                                  &pipeline->stages.items[pipeline->stages.count - 1], row))
            rule_stage(scheduler, *stage);
        if (pipeline_is_temporary(pipeline, stage->output))
            ir_push(scheduler->ctx, &scheduler->section->buffers, &stage->output->node);
    }
}

/* Whether the stage is as fast when it runs for one value of `axis` at a time. */
static bool can_spare(Scheduler *scheduler, const Stage *stage, const IrAxis *axis) {
    Contraction contraction;
    if (rule_tile_applies(scheduler, stage, &contraction))
        return ir_list_find(contraction.batch, &axis->node) >= 0 &&
               !rule_reads_only_weights(scheduler, contraction.right);
    const IrLoad *operand = rule_largest_load(scheduler->ctx, stage->value);
    bool is_contiguous = operand && rule_runs_along(scheduler, operand, axis);
    return axis != stage_last(stage->spatial) || !is_contiguous ||
           stage->spatial.count + stage->reduce.count == 1;
}

static bool can_all_spare(Scheduler *scheduler, const Pipeline *pipeline, const IrAxis **axes) {
    for (int i = 0; i < pipeline->stages.count; i++)
        if (!can_spare(scheduler, &pipeline->stages.items[i], axes[i]))
            return false;
    return true;
}

/* What a temporary keeps along one dimension: `size` elements, which `row` runs over, or with a
 * NULL `row` a single one and no dimension. */
typedef struct {
    const IrAxis *row;
    int64_t size;
    const IrBuffer *whole, *part;
    int dimension;
} Slice;

static IrList cut(IrContext *ctx, const Slice *slice, IrList list, int position,
                  const IrNode *item) {
    return slice->row ? ir_list_with(ctx, list, position, item)
                      : ir_list_without(ctx, list, position);
}

static IrList cut_indices(IrContext *ctx, const Slice *slice, IrList indices) {
    return cut(ctx, slice, indices, slice->dimension, slice->row ? axis_var(slice->row) : NULL);
}

static const IrNode *load_slice(IrRewriter *rewriter, const IrNode *node) {
    const Slice *slice = rewriter->state;
    const IrLoad *load = ir_as_load(ir_rewrite_children(rewriter, node));
    if (load->buffer != slice->whole)
        return &load->node;
    return ir_load(rewriter->ctx, slice->part, cut_indices(rewriter->ctx, slice, load->indices));
}

/* Puts each stage's axis at `value`. A temporary then holds only the one slice. */
static void fix_axes(Scheduler *scheduler, Pipeline *pipeline, const IrAxis **axes,
                     const IrNode *value, Slice slice) {
    IrContext *ctx = scheduler->ctx;
    for (int i = 0; i < pipeline->stages.count; i++) {
        Stage *stage = &pipeline->stages.items[i];
        int place = ir_list_find(pipeline->temporaries, &stage->output->node);
        slice.dimension = stage_position(stage->indices, axes[i]);
        stage->spatial = cut(ctx, &slice, stage->spatial,
                             ir_list_find(stage->spatial, &axes[i]->node), IR_NODE(slice.row));
        stage_substitute(ctx, stage, IR_LIST(ctx, axis_var(axes[i])), IR_LIST(ctx, value));
        if (place < 0)
            continue;
        const IrBuffer *whole = slice.whole = stage->output;
        IrList shape = cut(ctx, &slice, whole->shape, slice.dimension, ir_int64(ctx, slice.size));
        stage->output = slice.part = ir_buffer(ctx, whole->name, whole->dtype, shape, whole->scope);
        stage->indices = cut_indices(ctx, &slice, stage->indices);
        pipeline->temporaries =
            ir_list_with(ctx, pipeline->temporaries, place, &stage->output->node);
        for (Stage *reader = stage + 1; reader < pipeline->stages.items + pipeline->stages.count;
             reader++)
            stage_rewrite(
                &(IrRewriter){.ctx = ctx, .state = &slice, .on = {[IR_LOAD] = load_slice}}, reader);
    }
}

/* Takes the axes that all stages share out of them, and returns those. */
static IrList share_axes(Scheduler *scheduler, Pipeline *pipeline) {
    int count = pipeline->stages.count;
    if (count < 2 || count > STAGE_LIMIT)
        return IR_EMPTY;
    IrVector shared = {0};
    const IrAxis *axes[STAGE_LIMIT];
    IrList candidates = pipeline->stages.items[count - 1].spatial;
    IR_EACH (IrAxis, axis, ir_list_slice(candidates, 0, candidates.count - 1))
        if (rule_find_shared_axes(scheduler, pipeline, axis, axes) &&
            can_all_spare(scheduler, pipeline, axes) &&
            rule_choose_flag(scheduler, &pipeline->stages.items[count - 1],
                             arena_format(scheduler->ctx->arena, "fuse_stages.share_axis%d",
                                          ir_list_find(candidates, &axis->node)),
                             true)) {
            fix_axes(scheduler, pipeline, axes, axis_var(axis), (Slice){0});
            ir_push(scheduler->ctx, &shared, &axis->node);
        }
    return ir_finish(shared);
}

/* The rows that a chain of matrix products shares, and the buffers that multiply all of them. */
typedef struct {
    const IrAxis *axes[STAGE_LIMIT];
    Map factors;
} Rows;

/* Whether the rows' factors are inputs that no stage reads by row, and so can be packed first. */
static bool has_fixed_factors(IrContext *ctx, const Pipeline *pipeline, const Rows *rows) {
    for (int i = 0; i < pipeline->stages.count; i++) {
        const Stage *stage = &pipeline->stages.items[i];
        if (map_has(&rows->factors, stage->output))
            return false;
        IR_EACH (IrLoad, load, stage_loads(ctx, stage, NULL))
            if (map_has(&rows->factors, load->buffer) &&
                ir_contains(ctx, &load->node, axis_var(rows->axes[i])))
                return false;
    }
    return true;
}

static bool find_rows(Scheduler *scheduler, const Pipeline *pipeline, Rows *rows) {
    IrContext *ctx = scheduler->ctx;
    int count = pipeline->stages.count, products = 0;
    IrList last = count ? pipeline->stages.items[count - 1].spatial : IR_EMPTY;
    if (count > STAGE_LIMIT || last.count != 2 ||
        !rule_find_shared_axes(scheduler, pipeline, ir_as_axis(last.items[0]), rows->axes))
        return false;
    for (int i = 0; i < count; i++) {
        const Stage *stage = &pipeline->stages.items[i];
        Contraction contraction;
        if (!rule_tile_applies(scheduler, stage, &contraction)) {
            if (!can_spare(scheduler, stage, rows->axes[i]))
                return false;
            continue;
        }
        if (stage_last(contraction.rows) != rows->axes[i] ||
            rule_reads_only_weights(scheduler, contraction.right))
            return false;
        IR_EACH (IrLoad, load, ir_collect(ctx, contraction.right, IR_LOAD))
            map_add(ctx->arena, &rows->factors, load->buffer);
        products++;
    }
    return products > 1 && has_fixed_factors(ctx, pipeline, rows);
}

/* The rows of a block whose temporaries stay in the cache, or 0 if all the rows do. */
static int64_t choose_block_rows(Scheduler *scheduler, const Pipeline *pipeline,
                                 const IrAxis *axis) {
    double bytes = 0, room = 0.25 * scheduler->target->level2_bytes;
    VECTOR_EACH (const Stage, stage, pipeline->stages)
        if (pipeline_is_temporary(pipeline, stage->output))
            bytes += size_estimate(scheduler->ctx, stage->output->shape) *
                     dtype_bytes(stage->output->dtype);
    int64_t extent = ir_int_or(axis->extent, INT32_MAX);
    if (extent <= 2 * BLOCK_UNIT)
        return 0;
    int64_t size = (int64_t)fmin(
        room / bytes * size_estimate(scheduler->ctx, IR_LIST(scheduler->ctx, axis->extent)),
        MOST_BLOCK_ROWS);
    size = int_max(size / BLOCK_UNIT, 1) * BLOCK_UNIT;
    return rule_choose(scheduler, &pipeline->stages.items[pipeline->stages.count - 1],
                       "fuse_stages.block_rows",
                       ir_as_int(axis->extent) && bytes <= 2 * room ? 0 : size,
                       CANDIDATES(0, 12, 24, 48, 96, 192));
}

static void schedule_in_blocks(Scheduler *scheduler, Pipeline *pipeline, Rows *rows, int64_t size,
                               double work) {
    IrContext *ctx = scheduler->ctx;
    Pieces blocks = rule_cut(scheduler, rows->axes[0]->extent, size, "block", "row");
    fix_axes(scheduler, pipeline, rows->axes, blocks.position, (Slice){blocks.inner, size});
    rule_skip_masked_tail(scheduler, pipeline, blocks.inner);
    Section section = {0}, packings = {.is_in_parallel = scheduler->is_in_parallel};
    Scheduler inner = rule_enter(scheduler, &section, true);
    inner.weights = &rows->factors;
    inner.ahead = &packings;
    schedule_in_turn(&inner, pipeline, NULL);
    ir_push_all(ctx, &scheduler->section->buffers, ir_finish(packings.buffers));
    ir_push_all(ctx, &scheduler->section->statements, ir_finish(packings.statements));
    rule_emit(scheduler, rule_parallel_nest(scheduler, IR_LIST(ctx, &blocks.outer->node), work,
                                            rule_close(ctx, section)));
}

void rule_pipeline(Scheduler *scheduler, Pipeline pipeline) {
    IrContext *ctx = scheduler->ctx;
    double work = 0;
    VECTOR_EACH (const Stage, stage, pipeline.stages)
        work += rule_thread_work(scheduler, stage);
    rule_keep_unwritten(scheduler, &pipeline);
    if (rule_stencils(scheduler, &pipeline, rule_stage))
        return;
    rule_fuse_epilogues(scheduler, &pipeline, false);
    rule_absorb_paddings(scheduler, &pipeline, absorbs_padding);
    IrList shared = share_axes(scheduler, &pipeline);
    Section section = {0};
    Scheduler inner = *scheduler;
    Map no_weights = {0}; /* Work that depends on the shared axes cannot move ahead of them. */
    if (shared.count) {
        inner = rule_enter(scheduler, &section, true);
        inner.weights = &no_weights;
    }
    Rows rows = {0};
    int64_t size = find_rows(&inner, &pipeline, &rows)
                       ? choose_block_rows(&inner, &pipeline, rows.axes[0])
                       : 0;
    /* Threads share the blocks instead, if the heads are too few to go round. */
    int64_t heads = (int64_t)size_estimate(ctx, shared), threads = rule_threads(scheduler);
    bool shares_blocks = size && heads < 2 * threads && (!heads || heads % threads);
    if (shares_blocks)
        inner.is_in_parallel = scheduler->is_in_parallel;
    if (size)
        schedule_in_blocks(&inner, &pipeline, &rows, size, work / fmax(1, (double)heads));
    else
        schedule_in_turn(&inner, &pipeline, stage_last(shared));
    if (shared.count)
        rule_emit(scheduler,
                  rule_task_nest(scheduler, &pipeline.stages.items[pipeline.stages.count - 1],
                                 shared, shares_blocks ? 0 : work, rule_close(ctx, section)));
}
