#include "passes/schedule/postprocess.h"

#include <string.h>

#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/annotate.h"
#include "passes/schedule/bind.h"
#include "passes/schedule/lookup.h"
#include "passes/schedule/short_rows.h"
#include "passes/schedule/steps.h"
#include "passes/stage/sizes.h"

#define PARALLEL "meta_schedule.parallel"
#define VECTORIZE "meta_schedule.vectorize"
#define UNROLL_EXPLICIT "meta_schedule.unroll_explicit"
#define UNROLL_IMPLICIT "meta_schedule.unroll_implicit"
#define COOPERATIVE_FETCH "meta_schedule.cooperative_fetch"
#define TENSORIZE "meta_schedule.auto_tensorize"
#define TENSORIZE_INIT "meta_schedule.auto_tensorize_init"

enum { THREADS_OF_UNBOUND_BLOCK = 256, WARP_THREADS = 32 };

static const IrNode *root_of(const Schedule *schedule) {
    return ir_string(schedule->ctx, SCHEDULE_ROOT);
}

bool schedule_awaits_postprocess(Schedule *schedule) {
    static const char *const keys[] = {PARALLEL, VECTORIZE, UNROLL_EXPLICIT, UNROLL_IMPLICIT};
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (schedule_annotation(schedule, root_of(schedule), keys[i]))
            return true;
    IR_EACH (IrBlock, block, schedule_blocks(schedule))
        if (ir_attribute(block->attributes, COOPERATIVE_FETCH) ||
            ir_attribute(block->attributes, TENSORIZE))
            return true;
    return false;
}

/* Removes an annotation, and returns its value or NULL. */
static const IrNode *take_annotation(Schedule *schedule, const IrNode *block, const char *key) {
    const IrNode *value = schedule_annotation(schedule, block, key);
    if (value)
        schedule_annotate(schedule, block, key, NULL);
    return value;
}

static IrList loops_of(const Schedule *schedule, const IrNode *block) {
    return schedule_loops(schedule, ir_as_string(block)->text);
}

static const IrFor *loop_of(const Schedule *schedule, const IrNode *var) {
    return schedule_loop(schedule, ir_as_var(var));
}

/* Splits a loop into an outer one and these sizes. Returns the parts, or none. */
static IrList split_off(Schedule *schedule, const IrNode *loop, IrList sizes) {
    IrContext *ctx = schedule->ctx;
    const IrNode *factors = ir_array(ctx, ir_list_insert(ctx, sizes, 0, ir_none(ctx)));
    const IrNode *parts = loop ? SCHEDULE_TAKE(schedule, "split", loop, factors) : NULL;
    return parts ? ir_as_array(parts)->items : IR_EMPTY;
}

static const IrNode *fuse(Schedule *schedule, IrList loops) {
    return SCHEDULE_TAKE(schedule, "fuse", ir_array(schedule->ctx, loops));
}

static bool bind(Schedule *schedule, const IrNode *loop, const char *thread) {
    return SCHEDULE_TAKE(schedule, "bind", loop, ir_string(schedule->ctx, thread));
}

/* Shares the block's innermost loop out among the threads around it, in vectors if they fit. */
static bool fetch_cooperatively(Schedule *schedule, const IrNode *block, int64_t lanes) {
    IrContext *ctx = schedule->ctx;
    IrList loops = loops_of(schedule, block), sizes = IR_EMPTY, axes = IR_EMPTY;
    const IrFor *inner = loops.count ? loop_of(schedule, ir_list_last(loops)) : NULL;
    if (!inner || !ir_as_int(inner->extent))
        return true;
    bool has_lanes = false;
    IR_EACH (IrFor, loop, schedule_thread_loops(schedule, &inner->node))
        if (strstr(loop->thread, "threadIdx")) {
            sizes = ir_list_append(ctx, sizes, loop->extent);
            axes = ir_list_append(ctx, axes, ir_string(ctx, loop->thread));
            has_lanes |= strcmp(loop->thread, "threadIdx.x") == 0;
        }
    /* Tensor cores take whole warps, whose threads have no loop of their own. */
    if (axes.count && !has_lanes) {
        sizes = ir_list_append(ctx, sizes, ir_int64(ctx, WARP_THREADS));
        axes = ir_list_append(ctx, axes, ir_string(ctx, "threadIdx.x"));
    }
    bool in_vectors = lanes > 1 && ir_int_or(inner->extent, 0) % lanes == 0;
    IrList parts = split_off(schedule, &inner->var->node,
                             in_vectors ? ir_list_append(ctx, sizes, ir_int64(ctx, lanes)) : sizes);
    bool is_done = parts.count;
    if (is_done && in_vectors)
        SCHEDULE_TAKE(schedule, "vectorize", ir_list_last(parts));
    for (int i = 0; is_done && i < axes.count; i++)
        is_done = bind(schedule, parts.items[i + 1], ir_as_string(axes.items[i])->text);
    return is_done;
}

static bool is_free(const Schedule *schedule, const IrFor *loop) {
    return loop->loop_kind == IR_LOOP_SERIAL && !loop->attributes.count &&
           ir_as_int(loop->extent) &&
           (ir_is_int(loop->extent, 1) ||
            !schedule_driven_block(schedule->ctx, loop, IR_AXIS_REDUCE));
}

static bool holds_one_statement(const IrFor *loop) {
    return ir_as_for(loop->body) || ir_as_block(loop->body);
}

/* How many outer loops it takes to give more than `tasks` iterations, if there are as many. */
static int count_outer_loops(const Schedule *schedule, IrList loops, int64_t tasks) {
    int count = 0;
    double iterations = 1;
    IR_EACH (IrNode, var, loops) {
        const IrFor *loop = loop_of(schedule, var);
        if (!is_free(schedule, loop))
            break;
        count++;
        iterations *= (double)ir_int_or(loop->extent, 1);
        if (iterations > (double)tasks || !holds_one_statement(loop))
            break;
    }
    return iterations > 1 ? count : 0;
}

/* The innermost loop with several iterations, if it can be vectorised; or -1. */
static int find_vector_loop(const Schedule *schedule, IrList loops, int64_t lanes) {
    for (int i = loops.count - 1; i >= 0; i--) {
        const IrFor *loop = loop_of(schedule, loops.items[i]);
        if (!is_free(schedule, loop) || !holds_one_statement(loop) || lanes < 2)
            break;
        if (!ir_is_int(loop->extent, 1))
            return i;
    }
    return -1;
}

/* The loop at `inner`, fused with the next one out if its rows are short. Other vectors along fused
 * loops would gather most operands. */
static const IrNode *join_rows(Schedule *schedule, const IrNode *block, IrList loops, int inner,
                               int64_t lanes) {
    int outer = find_vector_loop(schedule, ir_list_slice(loops, 0, inner), lanes);
    const IrFor *row = loop_of(schedule, loops.items[inner]),
                *rows = outer >= 0 ? loop_of(schedule, loops.items[outer]) : NULL;
    bool joins = rows &&
                 size_estimate(schedule->ctx, IR_LIST(schedule->ctx, rows->extent, row->extent)) <=
                     (double)lanes &&
                 schedule_joins_rows(schedule, schedule_block(schedule, ir_as_string(block)->text),
                                     rows, row);
    const IrNode *fused = joins ? fuse(schedule, ir_list_slice(loops, outer, inner + 1)) : NULL;
    return fused ? fused : loops.items[inner];
}

static void use_cores(Schedule *schedule, const IrNode *block, int64_t tasks, int64_t lanes) {
    IrList loops = loops_of(schedule, block);
    int inner = find_vector_loop(schedule, loops, lanes);
    if (inner >= 0) {
        const IrNode *loop = join_rows(schedule, block, loops, inner, lanes);
        if (ir_int_or(loop_of(schedule, loop)->extent, 0) > lanes) {
            IrList parts =
                split_off(schedule, loop, IR_LIST(schedule->ctx, ir_int64(schedule->ctx, lanes)));
            loop = parts.count ? parts.items[1] : loop;
        }
        SCHEDULE_TAKE(schedule, "vectorize", loop);
        loops = loops_of(schedule, block);
    }
    int count = tasks > 0 ? count_outer_loops(schedule, loops, tasks) : 0;
    const IrNode *fused = count ? fuse(schedule, ir_list_slice(loops, 0, count)) : NULL;
    if (fused)
        SCHEDULE_TAKE(schedule, "parallel", fused);
}

/* Gives the outer loops of a block that no thread runs yet to a grid. */
static bool bind_unbound(Schedule *schedule, const IrNode *block) {
    IrContext *ctx = schedule->ctx;
    IrList loops = loops_of(schedule, block);
    bool has_threads = false;
    IR_EACH (IrNode, var, loops) {
        const char *thread = loop_of(schedule, var)->thread;
        if (thread && strstr(thread, "blockIdx"))
            return true;
        has_threads |= thread != NULL;
    }
    int count = count_outer_loops(schedule, loops, INT64_MAX);
    const IrNode *outer =
        count ? fuse(schedule, ir_list_slice(loops, 0, count))
              : SCHEDULE_TAKE(schedule, "add_unit_loop", loops.count ? loops.items[0] : block);
    if (!outer || has_threads)
        return outer && bind(schedule, outer, "blockIdx.x");
    int64_t extent = ir_int_or(loop_of(schedule, outer)->extent, 1);
    const IrNode *threads =
        ir_int64(ctx, extent < THREADS_OF_UNBOUND_BLOCK ? extent : THREADS_OF_UNBOUND_BLOCK);
    IrList parts = split_off(schedule, outer, IR_LIST(ctx, threads));
    return parts.count && bind(schedule, parts.items[0], "blockIdx.x") &&
           bind(schedule, parts.items[1], "threadIdx.x");
}

static bool reduces(const IrBlock *block) {
    IR_EACH (IrAxis, axis, block->axes)
        if (axis->axis_kind != IR_AXIS_SPATIAL)
            return true;
    return false;
}

/* Moves the init out of the reduction's loops, unless threads share those. Returns its block. */
static const IrNode *move_init_out(Schedule *schedule, const IrNode *name) {
    const IrBlock *block = schedule_block(schedule, ir_as_string(name)->text);
    const IrNode *first = NULL;
    IR_EACH (IrVar, var, block->init ? loops_of(schedule, name) : IR_EMPTY) {
        if (!schedule_drives(schedule->ctx, var, block, IR_AXIS_REDUCE))
            continue;
        if (schedule_loop(schedule, var)->thread)
            return NULL;
        first = first ? first : &var->node;
    }
    return first ? SCHEDULE_TAKE(schedule, "decompose_reduction", name, first) : NULL;
}

static bool tensorize(Schedule *schedule, const IrNode *block, const IrNode *intrinsic) {
    return !ir_as_string(intrinsic) || !*ir_as_string(intrinsic)->text ||
           SCHEDULE_TAKE(schedule, "tensorize", block, intrinsic);
}

static bool finish_reduction(Schedule *schedule, const IrNode *block) {
    const IrNode *for_update = take_annotation(schedule, block, TENSORIZE),
                 *for_init = take_annotation(schedule, block, TENSORIZE_INIT),
                 *init = move_init_out(schedule, block);
    return (!init || tensorize(schedule, init, for_init)) && tensorize(schedule, block, for_update);
}

bool schedule_postprocess(Schedule *schedule) {
    const IrNode *root = root_of(schedule);
    int64_t tasks = ir_int_or(take_annotation(schedule, root, PARALLEL), 0),
            lanes = ir_int_or(take_annotation(schedule, root, VECTORIZE), 0),
            steps = ir_int_or(take_annotation(schedule, root, UNROLL_IMPLICIT), 0);
    steps = ir_int_or(take_annotation(schedule, root, UNROLL_EXPLICIT), steps);
    IrList blocks = schedule_child_blocks(schedule, schedule->function->body);
    IR_EACH (IrNode, block, blocks) {
        const IrNode *fetch = take_annotation(schedule, block, COOPERATIVE_FETCH);
        if (fetch && !fetch_cooperatively(schedule, block, ir_int_or(fetch, 1)))
            return false;
        if (schedule->is_for_gpu && !bind_unbound(schedule, block))
            return false;
        if (!schedule->is_for_gpu && !schedule_annotation(schedule, block, TENSORIZE))
            use_cores(schedule, block, tasks, lanes);
    }
    IR_EACH (IrString, block, blocks) {
        IrList loops = loops_of(schedule, &block->node);
        if (steps > 0 && loops.count && reduces(schedule_block(schedule, block->text)))
            schedule_annotate(schedule, loops.items[0], IR_KEY_UNROLL_STEPS,
                              ir_int(schedule->ctx, DTYPE_INT32, steps));
        if (!finish_reduction(schedule, &block->node))
            return false;
    }
    return true;
}
