/* Plans the stages that a GPU should run in one launch: those that work on independent rows or
 * heads:
 *     max[i]; exp[i, j]; sum[i]; out[i, j]
 *     =>    a block for each few i: max; exp[j]; sum; out
 * Their temporaries then live in shared memory, where they fit. */
#include <math.h>

#include "ir/intrinsics/gpu.h"
#include "passes/plan/cost/cost.h"
#include "passes/plan/steps.h"

enum {
    MOST_STAGES = 12,
    RULE_BYTES = 40 << 10, /* The shared memory that the rules may need. */
    TILE_ROWS = 16,        /* Of a block that has contractions. */
    BLOCK_ELEMENTS = 4 * GPU_THREADS,
    SPARE_COLUMNS = 4,
};

/* A block takes `rows` values of the shared axis `tiled`, and one value of each other. */
typedef struct {
    VECTOR(IrList) shared; /* See `pipeline_shared_axes`. */
    double count;          /* The product of their extents. */
    int tiled;
    int64_t rows;
} Grid;

/* The fewest values of a shared axis that a block should take: enough for the rows of a tile, or
 * for a line of memory. */
static int64_t rows_needed(Scheduler *scheduler, const Pipeline *run, IrList axes) {
    int64_t rows = 1;
    for (int i = 0; i < axes.count; i++) {
        const Stage *stage = &run->stages.items[i];
        const IrLoad *operand = operand_largest(scheduler->ctx, stage->value);
        Contraction contraction;
        if (plan_is_tiled(scheduler, stage, &contraction)) {
            if (ir_list_find(contraction.batch, axes.items[i]) < 0)
                return TILE_ROWS;
        } else if (stage->init && operand &&
                   ir_is_int(operand_stride(scheduler->arith, operand, ir_as_axis(axes.items[i])),
                             1)) {
            rows = IR_WARP_SIZE;
        }
    }
    return rows;
}

/* Returns false if blocks would need several values of more than one axis. */
static bool choose_grid(Scheduler *scheduler, const Pipeline *run, Grid *grid) {
    IrContext *ctx = scheduler->ctx;
    *grid = (Grid){.count = 1, .tiled = -1, .rows = 1};
    double longest = 0, elements = 1;
    IR_EACH (IrAxis, axis, pipeline_last(run)->spatial) {
        IrList axes = pipeline_shared_axes(scheduler->arith, run, axis);
        if (!axes.count)
            continue;
        int64_t rows = rows_needed(scheduler, run, axes);
        double extent = size_estimate(ctx, IR_LIST(ctx, axis->extent));
        if (rows > 1 && grid->rows > 1)
            return false;
        if (rows > 1 || (grid->rows == 1 && extent > longest)) {
            grid->tiled = grid->shared.count;
            grid->rows = rows;
            longest = extent;
        }
        grid->count *= extent;
        VECTOR_PUSH(ctx->arena, &grid->shared, axes);
    }
    VECTOR_EACH (const Stage, stage, run->stages)
        elements = fmax(elements, cost_evaluations(ctx, stage) / grid->count);
    while (2 * (double)grid->rows * elements <= BLOCK_ELEMENTS && (double)grid->rows < longest)
        grid->rows *= 2;
    return true;
}

/* Compares estimates of the cycles, with one launch and with one for each stage. `in_block` is the
 * scheduler within the launch. */
static bool is_worth_one_launch(const Scheduler *scheduler, Scheduler *in_block,
                                const Pipeline *run, const Grid *grid) {
    /* The share of the peak that tiles reach within a block and in their own launch, and the
     * barriers that a stage is worth. */
    const double share_in_block = 0.375, share_alone = 0.7, stage_barriers = 2.5;
    IrContext *ctx = scheduler->ctx;
    double processors = plan_threads(scheduler), blocks = ceil(grid->count / (double)grid->rows);
    double together = 0, apart = -gpu_rates.launch_cycles;
    VECTOR_EACH (const Stage, stage, run->stages) {
        Contraction contraction;
        bool is_tiled = plan_is_tiled(in_block, stage, &contraction);
        if (is_tiled && (plan_reads_only_weights(scheduler, contraction.left) ||
                         plan_reads_only_weights(scheduler, contraction.right)))
            return false;
        double cycles = is_tiled ? cost_evaluations(ctx, stage) / gpu_rates.multiply_add_rate
                                 : cost_of_stage(ctx, stage) / gpu_rates.operation_rate;
        double traffic =
            cost_of_bytes(scheduler->target, 2 * size_bytes(ctx, stage->output), INFINITY);
        together += cycles / (is_tiled ? share_in_block : 1) +
                    blocks * stage_barriers * gpu_rates.barrier_cycles;
        apart += gpu_rates.launch_cycles +
                 (cycles / (is_tiled ? share_alone : 1) + traffic) / processors;
    }
    return together / fmin(blocks, processors) < apart;
}

/* Leaves the stages with one block's elements, and returns the axes over the blocks. */
static IrList restrict_to_block(Scheduler *scheduler, Pipeline *pipeline, const Grid *grid) {
    IrVector blocks = {0};
    for (int i = 0; i < grid->shared.count; i++) {
        int64_t rows = i == grid->tiled ? grid->rows : 1;
        IrList axes = grid->shared.items[i];
        Pieces pieces = axis_cut(scheduler->arith, axes_last(axes)->extent, rows, "block", "row");
        pipeline_restrict(scheduler->ctx, pipeline, axes,
                          rows > 1 ? pieces.position : axis_var(pieces.outer),
                          rows > 1 ? pieces.inner : NULL, rows);
        ir_push(scheduler->ctx, &blocks, &pieces.outer->node);
    }
    return ir_finish(blocks);
}

/* Spare columns keep the rows of a tile in different banks. */
static Storage in_shared_memory(IrContext *ctx, const IrBuffer *buffer) {
    IrList shape = buffer->shape;
    if (shape.count > 1 && ir_int_or(ir_list_last(shape), 1) % IR_WARP_SIZE == 0)
        shape = ir_list_with(ctx, shape, shape.count - 1,
                             ir_add_int(ctx, ir_list_last(shape), SPARE_COLUMNS));
    Storage storage = storage_of(ctx, buffer);
    storage.buffer = ir_buffer(ctx, buffer->name, buffer->dtype, shape, "shared");
    return storage;
}

/* Takes the room for `buffer` from `*room`, or returns false. */
static bool take_room(IrContext *ctx, const IrBuffer *buffer, double *room) {
    buffer = in_shared_memory(ctx, buffer).buffer;
    bool fits = ir_as_int(ir_product(ctx, buffer->shape)) && size_bytes(ctx, buffer) <= *room;
    *room -= fits ? size_bytes(ctx, buffer) : 0;
    return fits;
}

static double shared_room(const Scheduler *scheduler) {
    return target_shared_bytes(scheduler->target->gpu) - RULE_BYTES;
}

bool plan_shared_memory(const Scheduler *scheduler, Pipeline *block) {
    double room = shared_room(scheduler);
    IR_EACH (IrBuffer, buffer, block->temporaries) {
        if (!take_room(scheduler->ctx, buffer, &room))
            return false;
        pipeline_relocate(scheduler->ctx, block, in_shared_memory(scheduler->ctx, buffer));
    }
    return true;
}

/* Those temporaries of `run` whose part for one block fits in shared memory. */
static IrList fitting_temporaries(Scheduler *scheduler, const Pipeline *run, const Grid *grid) {
    IrContext *ctx = scheduler->ctx;
    Pipeline trial = pipeline_copy(ctx, run);
    restrict_to_block(scheduler, &trial, grid);
    double room = shared_room(scheduler);
    IrVector fitting = {0};
    for (int i = 0; i < trial.temporaries.count; i++)
        if (take_room(ctx, ir_as_buffer(trial.temporaries.items[i]), &room))
            ir_push(ctx, &fitting, run->temporaries.items[i]);
    return ir_finish(fitting);
}

/* Stages that share no axis would have a single block, which work of unknown size must not. */
static bool may_share_launch(IrContext *ctx, const Pipeline *run, const Grid *grid) {
    bool has_reduction = false, is_symbolic = false;
    VECTOR_EACH (const Stage, stage, run->stages) {
        if (size_estimate(ctx, stage->spatial) == 0)
            return false;
        has_reduction |= stage->init != NULL;
        is_symbolic |= !ir_as_int(axes_count(ctx, stage_axes(ctx, stage)));
    }
    return grid->shared.count ? has_reduction : !is_symbolic;
}

bool plan_gpu_launch(Scheduler *scheduler, Pipeline *run, Group *out) {
    IrContext *ctx = scheduler->ctx;
    PlannedLoop loop = {.is_in_parallel = true};
    Scheduler inner = plan_enter(scheduler, &loop);
    Grid grid;
    if (run->stages.count > MOST_STAGES || !choose_grid(&inner, run, &grid) ||
        !may_share_launch(ctx, run, &grid) || !is_worth_one_launch(scheduler, &inner, run, &grid) ||
        !plan_choose_flag(scheduler, pipeline_last(run), "fuse_stages.in_one_launch", true))
        return false;
    run->temporaries = fitting_temporaries(scheduler, run, &grid);
    Pipeline pipeline = pipeline_copy(ctx, run);
    loop.axes = restrict_to_block(scheduler, &pipeline, &grid);
    plan_shared_memory(scheduler, &pipeline);
    loop.body = plan_each(&inner, &pipeline);
    *out = (Group){METHOD_SHARED_LOOP, *pipeline_last(&pipeline), .loop = loop};
    return true;
}
