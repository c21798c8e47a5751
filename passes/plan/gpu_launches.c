/* Schedules the stages of a kernel together. A reduction takes in its padding and its epilogue, and
 * neighbouring stages that work on independent rows or heads share a launch:
 *     max[i]; exp[i, j]; sum[i]; out[i, j]    =>    a block for each few i: max; exp[j]; sum; out
 * Their temporaries then live in shared memory, where they fit. */
#include <math.h>

#include "ir/attribute.h"
#include "passes/plan/stencil/stencil.h"
#include "passes/rules/gpu/rules.h"

enum {
    MOST_STAGES = 12,
    /* Of shared memory: what the rules may need, and what every GPU from sm_80 on has. */
    RULE_BYTES = 40 << 10,
    BLOCK_BYTES = 99 << 10,
    TILE_ROWS = 16, /* Of a block that has contractions. */
    BLOCK_ELEMENTS = 4 * GPU_THREADS,
    SMALL_PRODUCT = 1 << 20, /* Multiply-adds. */
    LARGEST_FORMULA = 1000,
    OPERATION_RATE = 32, /* In a cycle of one multiprocessor. */
};

/* Gives the reduce axes extents that are never negative. A reduction over nothing is a map. */
static Stage with_true_extents(Scheduler *scheduler, Stage stage) {
    IrContext *ctx = scheduler->ctx;
    for (int i = 0; i < stage.reduce.count; i++) {
        const IrAxis *axis = ir_as_axis(stage.reduce.items[i]);
        if (arith_prove(scheduler->arith, ir_le(ctx, axis->min, axis->extent)))
            continue;
        const IrAxis *clamped =
            rule_axis(scheduler, axis->var->name, ir_max(ctx, axis->extent, axis->min));
        stage_substitute(ctx, &stage, IR_LIST(ctx, axis_var(axis)),
                         IR_LIST(ctx, axis_var(clamped)));
        stage.reduce = ir_list_with(ctx, stage.reduce, i, &clamped->node);
    }
    if (stage.init && size_estimate(ctx, stage.reduce) == 0) {
        stage.value = ir_substitute(ctx, stage.finish, stage.total, stage.init);
        stage.init = stage.total = stage.finish = NULL;
        stage.reduce = IR_EMPTY;
    }
    return stage;
}

static double stage_elements(IrContext *ctx, const Stage *stage) {
    return size_estimate(ctx, ir_list_concat(ctx, stage->spatial, stage->reduce));
}

static bool has_literal_size(Scheduler *scheduler, const Stage *stage) {
    return ir_as_int(
        rule_count(scheduler, ir_list_concat(scheduler->ctx, stage->spatial, stage->reduce)));
}

/* A few long sums would make too few tiles, and rather have a team of threads each. */
static bool is_worth_tiles(Scheduler *scheduler, const Stage *stage) {
    return !has_literal_size(scheduler, stage) ||
           size_estimate(scheduler->ctx, stage->reduce) < GPU_THREADS ||
           stage_elements(scheduler->ctx, stage) > SMALL_PRODUCT;
}

void gpu_rule_stage(Scheduler *scheduler, Stage stage) {
    Contraction contraction;
    scheduler->ctx->span = stage.span;
    if (size_estimate(scheduler->ctx, stage.spatial) == 0)
        return;
    stage = with_true_extents(scheduler, stage);
    Stage split = stage;
    contraction_split_groups(scheduler->ctx, scheduler->arith, &split);
    if (!stage.init) {
        Launch launch = gpu_launch(scheduler, true);
        gpu_emit(&launch, gpu_map(&launch, stage));
    } else if (!gpu_tile_applies(scheduler, &split, &contraction) ||
               !rule_choose_flag(scheduler, &stage, "choose_algorithm.tile",
                                 is_worth_tiles(scheduler, &stage))) {
        gpu_rule_reduce(scheduler, stage);
    } else if (!gpu_rule_winograd(scheduler, &split)) {
        gpu_rule_tile(scheduler, split, contraction);
    }
}

const IrNode *gpu_stage_in_block(Launch *launch, Stage stage) {
    Scheduler *scheduler = launch->scheduler;
    Contraction contraction;
    scheduler->ctx->span = stage.span;
    if (size_estimate(scheduler->ctx, stage.spatial) == 0)
        return ir_nothing(scheduler->ctx);
    stage = with_true_extents(scheduler, stage);
    IrVector outer = launch->buffers;
    launch->buffers = (IrVector){0};
    BlockWork work = !stage.init ? gpu_map(launch, stage)
                     : gpu_tile_applies(scheduler, &stage, &contraction)
                         ? gpu_tile_in_block(launch, stage, contraction)
                         : gpu_reduce_in_block(launch, stage);
    Section section = {.buffers = launch->buffers};
    ir_push(scheduler->ctx, &section.statements,
            rule_nest(scheduler, IR_LOOP_SERIAL, work.axes, work.body));
    launch->buffers = outer;
    return rule_close(scheduler->ctx, section);
}

/* An axis of a group's last stage, as each of its stages has it. */
typedef struct {
    const IrAxis *of[MOST_STAGES];
} SharedAxis;

/* Neighbouring stages, for one launch. A block takes `rows` values of the shared axis `tiled`, and
 * one value of each other. */
typedef struct {
    Scheduler *scheduler;
    Pipeline pipeline; /* Its temporaries are those that nothing outside it reads. */
    VECTOR(SharedAxis) shared;
    int tiled;
    int64_t rows;
} Group;

static double shared_count(const Group *group) {
    double count = 1;
    VECTOR_EACH (const SharedAxis, axis, group->shared)
        count *= size_estimate(group->scheduler->ctx,
                               IR_LIST(group->scheduler->ctx, axis->of[0]->extent));
    return count;
}

/* The fewest values of a shared axis that a block should take: enough for the rows of a tile, or
 * for a line of memory. */
static int64_t rows_needed(const Group *group, const SharedAxis *axis) {
    Scheduler *scheduler = group->scheduler;
    int64_t rows = 1;
    for (int i = 0; i < group->pipeline.stages.count; i++) {
        const Stage *stage = &group->pipeline.stages.items[i];
        const IrLoad *operand = rule_largest_load(scheduler->ctx, stage->value);
        Contraction contraction;
        if (gpu_tile_applies(scheduler, stage, &contraction)) {
            if (ir_list_find(contraction.batch, &axis->of[i]->node) < 0)
                return TILE_ROWS;
        } else if (stage->init && operand &&
                   ir_is_int(rule_stride(scheduler, operand, axis->of[i]), 1)) {
            rows = IR_WARP_SIZE;
        }
    }
    return rows;
}

/* Returns false if blocks would need several values of more than one axis. */
static bool choose_rows(Group *group) {
    IrContext *ctx = group->scheduler->ctx;
    double longest = 0;
    group->tiled = -1;
    group->rows = 1;
    for (int i = 0; i < group->shared.count; i++) {
        int64_t rows = rows_needed(group, &group->shared.items[i]);
        double extent = size_estimate(ctx, IR_LIST(ctx, group->shared.items[i].of[0]->extent));
        if (rows > 1 && group->rows > 1)
            return false;
        if (rows > 1 || (group->rows == 1 && extent > longest)) {
            group->tiled = i;
            group->rows = rows;
            longest = extent;
        }
    }
    double elements = 1;
    VECTOR_EACH (const Stage, stage, group->pipeline.stages)
        elements = fmax(elements, stage_elements(ctx, stage) / shared_count(group));
    while (2 * (double)group->rows * elements <= BLOCK_ELEMENTS && (double)group->rows < longest)
        group->rows *= 2;
    return true;
}

/* Compares estimates of the cycles, with one launch and with one for each stage. */
static bool is_worth_grouping(const Group *group) {
    /* The multiply-adds in a cycle of one multiprocessor, and the cycles of a stage's
     * barriers and waits. */
    const double low_tile_rate = 48, tile_rate = 90, stage_cycles = 100;
    Scheduler *scheduler = group->scheduler;
    IrContext *ctx = scheduler->ctx;
    double processors = gpu_processors(scheduler),
           blocks = ceil(shared_count(group) / (double)group->rows);
    double together = 0, apart = -GPU_LAUNCH_CYCLES;
    VECTOR_EACH (const Stage, stage, group->pipeline.stages) {
        Contraction contraction;
        bool is_tiled = gpu_tile_applies(scheduler, stage, &contraction);
        if (is_tiled && (rule_reads_only_weights(scheduler, contraction.left) ||
                         rule_reads_only_weights(scheduler, contraction.right)))
            return false;
        double work = is_tiled ? stage_elements(ctx, stage) : rule_work(ctx, stage);
        together += work / (is_tiled ? low_tile_rate : OPERATION_RATE) + blocks * stage_cycles;
        apart += GPU_LAUNCH_CYCLES + (work / (is_tiled ? tile_rate : OPERATION_RATE) +
                                      8 * size_estimate(ctx, stage->spatial) / GPU_MEMORY_RATE) /
                                         processors;
    }
    return together / fmin(blocks, processors) < apart;
}

static bool find_group(Scheduler *scheduler, const Pipeline *pipeline, const Map *readers,
                       int first, int count, Group *out) {
    IrContext *ctx = scheduler->ctx;
    Group group = {scheduler, .pipeline.stages = {pipeline->stages.items + first, count, count}};
    bool has_reduction = false;
    VECTOR_EACH (const Stage, stage, group.pipeline.stages) {
        const StagePositions *positions = map_get(readers, stage->output);
        if (pipeline_is_temporary(pipeline, stage->output) && positions &&
            positions->items[positions->count - 1] < first + count)
            group.pipeline.temporaries =
                ir_list_append(ctx, group.pipeline.temporaries, &stage->output->node);
        has_reduction |= stage->init != NULL;
        if (size_estimate(ctx, stage->spatial) == 0)
            return false;
    }
    bool is_symbolic = false;
    IR_EACH (IrAxis, axis, group.pipeline.stages.items[count - 1].spatial) {
        SharedAxis shared;
        if (rule_find_shared_axes(scheduler, &group.pipeline, axis, shared.of))
            VECTOR_PUSH(ctx->arena, &group.shared, shared);
    }
    VECTOR_EACH (const Stage, stage, group.pipeline.stages)
        is_symbolic |= !has_literal_size(scheduler, stage);
    *out = group;
    /* Work of unknown size is not left to a single block. */
    return (group.shared.count ? has_reduction : !is_symbolic) && choose_rows(out) &&
           is_worth_grouping(out) &&
           rule_choose_flag(scheduler, &group.pipeline.stages.items[count - 1],
                            "fuse_stages.in_one_launch", true);
}

/* The part of a temporary that one block uses. For each dimension, `places` has NULL to keep it, an
 * index in place of the one there, or IrNone to drop it. */
typedef struct {
    const IrBuffer *whole, *part;
    IrList places;
} Slice;

static IrList slice_list(IrContext *ctx, IrList items, IrList places) {
    IrVector kept = {0};
    for (int i = 0; i < items.count; i++)
        if (!ir_as_none(places.items[i]))
            ir_push(ctx, &kept, places.items[i] ? places.items[i] : items.items[i]);
    return ir_finish(kept);
}

static const IrNode *load_slice(IrRewriter *rewriter, const IrNode *node) {
    const Slice *slice = rewriter->state;
    const IrLoad *load = ir_as_load(ir_rewrite_children(rewriter, node));
    return load->buffer == slice->whole
               ? ir_load(rewriter->ctx, slice->part,
                         slice_list(rewriter->ctx, load->indices, slice->places))
               : &load->node;
}

/* Moves the output of the stage at `position` to shared memory, if it fits in `*room` bytes. */
static bool move_to_shared(Group *group, Launch *launch, int position, const IrAxis *row,
                           double *room) {
    IrContext *ctx = group->scheduler->ctx;
    Stage *stage = &group->pipeline.stages.items[position];
    IrList places = IR_EMPTY;
    while (places.count < stage->indices.count)
        places = ir_list_append(ctx, places, NULL);
    IrList extents = places;
    for (int i = 0; i < group->shared.count; i++) {
        int dimension = stage_position(stage->indices, group->shared.items[i].of[position]);
        bool is_tiled = row && i == group->tiled;
        places = ir_list_with(ctx, places, dimension, is_tiled ? axis_var(row) : ir_none(ctx));
        extents = ir_list_with(ctx, extents, dimension,
                               is_tiled ? ir_int64(ctx, group->rows) : ir_none(ctx));
    }
    IrList shape = slice_list(ctx, stage->output->shape, extents);
    /* Spare columns keep the rows of a tile in different banks. */
    if (row && shape.count > 1 && !ir_list_last(places) &&
        ir_int_or(ir_list_last(shape), 1) % IR_WARP_SIZE == 0)
        shape = ir_list_with(ctx, shape, shape.count - 1, ir_add_int(ctx, ir_list_last(shape), 4));
    double bytes = size_estimate(ctx, shape) * dtype_bytes(stage->output->dtype);
    if (!pipeline_is_temporary(&group->pipeline, stage->output) ||
        !ir_as_int(ir_product(ctx, shape)) || bytes > *room)
        return false;
    *room -= bytes;
    Slice slice = {stage->output,
                   ir_buffer(ctx, stage->output->name, stage->output->dtype, shape, "shared"),
                   places};
    ir_push(ctx, &launch->buffers, &slice.part->node);
    stage->output = slice.part;
    stage->indices = slice_list(ctx, stage->indices, places);
    for (int i = position + 1; i < group->pipeline.stages.count; i++)
        stage_rewrite(&(IrRewriter){.ctx = ctx, .state = &slice, .on = {[IR_LOAD] = load_slice}},
                      &group->pipeline.stages.items[i]);
    return true;
}

/* Leaves the stage at `position` with the block's part of its elements. */
static void restrict_to_block(const Group *group, int position, IrList grid, const IrAxis *row) {
    IrContext *ctx = group->scheduler->ctx;
    Stage *stage = &group->pipeline.stages.items[position];
    for (int i = 0; i < group->shared.count; i++) {
        const IrAxis *axis = group->shared.items[i].of[position];
        const IrNode *value = axis_var(ir_as_axis(grid.items[i]));
        int place = ir_list_find(stage->spatial, &axis->node);
        if (row && i == group->tiled) {
            value = gpu_within(ctx, value, group->rows, axis_var(row));
            stage->spatial = ir_list_with(ctx, stage->spatial, place, &row->node);
        } else {
            stage->spatial = ir_list_without(ctx, stage->spatial, place);
        }
        stage_substitute(ctx, stage, IR_LIST(ctx, axis_var(axis)), IR_LIST(ctx, value));
    }
}

static void keep_temporary(Scheduler *scheduler, const Pipeline *pipeline, const Stage *stage) {
    if (pipeline_is_temporary(pipeline, stage->output))
        ir_push(scheduler->ctx, &scheduler->section->buffers, &stage->output->node);
}

static void schedule_group(Group *group, const Pipeline *pipeline) {
    IrContext *ctx = group->scheduler->ctx;
    /* Work that depends on the block cannot move ahead of the launch. */
    Scheduler inner = *group->scheduler;
    inner.weights = &(Map){0};
    Launch launch = gpu_launch(&inner, false);
    IrList grid = IR_EMPTY;
    const IrAxis *row = NULL;
    for (int i = 0; i < group->shared.count; i++) {
        const IrNode *extent = group->shared.items[i].of[0]->extent;
        int64_t rows = i == group->tiled ? group->rows : 1;
        const IrAxis *block = gpu_pieces(&inner, "block", extent, rows);
        grid = ir_list_append(ctx, grid, &block->node);
        if (rows > 1)
            row = rule_axis(
                &inner, "row",
                ir_binary_int(ctx, IR_MIN,
                              ir_sub(ctx, extent, ir_mul_int(ctx, axis_var(block), rows)), rows));
    }
    double room = fmin(target_gpu(inner.target).shared_bytes, BLOCK_BYTES) - RULE_BYTES;
    IrVector phases = {0};
    for (int i = 0; i < group->pipeline.stages.count; i++) {
        if (!move_to_shared(group, &launch, i, row, &room))
            keep_temporary(&inner, pipeline, &group->pipeline.stages.items[i]);
        restrict_to_block(group, i, grid, row);
        ir_push(ctx, &phases, gpu_stage_in_block(&launch, group->pipeline.stages.items[i]));
    }
    gpu_emit(&launch, (BlockWork){grid, ir_sequence(ctx, ir_finish(phases))});
}

/* Computes a map where it is read, if all that work takes less time than its own launch would. */
static bool inline_map(Scheduler *scheduler, Pipeline *pipeline, const Stage *map,
                       const StagePositions *readers) {
    IrContext *ctx = scheduler->ctx;
    if (map->init || !readers || !pipeline_is_temporary(pipeline, map->output))
        return false;
    double evaluations = 0;
    VECTOR_EACH (const int, position, *readers) {
        const Stage *reader = &pipeline->stages.items[*position];
        int sites = stage_loads(ctx, reader, map->output).count;
        if (gpu_tile_applies(scheduler, reader, &(Contraction){0}) ||
            stage_formulas(ctx, reader)->size + (uint64_t)sites * map->value->size >
                LARGEST_FORMULA)
            return false;
        evaluations += sites * stage_elements(ctx, reader);
    }
    if ((evaluations - size_estimate(ctx, map->spatial)) * rule_cost(ctx, map->value) >
        GPU_LAUNCH_CYCLES / 4. * OPERATION_RATE * gpu_processors(scheduler))
        return false;
    VECTOR_EACH (const int, position, *readers)
        stage_inline(ctx, &pipeline->stages.items[*position], map);
    return true;
}

void gpu_rule_pipeline(Scheduler *scheduler, Pipeline pipeline) {
    rule_keep_unwritten(scheduler, &pipeline);
    if (rule_stencils(scheduler, &pipeline, gpu_rule_stage))
        return;
    rule_fuse_epilogues(scheduler, &pipeline, true);
    rule_absorb_paddings(scheduler, &pipeline, NULL);
    Map readers = pipeline_readers(scheduler->ctx, &pipeline);
    for (int first = 0, count; first < pipeline.stages.count; first += count) {
        Group group;
        count = pipeline.stages.count - first;
        count = count < MOST_STAGES ? count : MOST_STAGES;
        while (count > 1 && !find_group(scheduler, &pipeline, &readers, first, count, &group))
            count--;
        const Stage *stage = &pipeline.stages.items[first];
        if (count > 1) {
            schedule_group(&group, &pipeline);
        } else if (!inline_map(scheduler, &pipeline, stage, map_get(&readers, stage->output))) {
            keep_temporary(scheduler, &pipeline, stage);
            gpu_rule_stage(scheduler, *stage);
        }
    }
}
