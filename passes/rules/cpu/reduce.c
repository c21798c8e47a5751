/* Schedules a reduction that is not a packed contraction. Vectors run along whichever axis its
 * largest operand is contiguous in:
 *   a reduce axis   for norms, softmax and dot products: partial sums, added up at the end
 *   the last axis   for pooling, depthwise convolution and column sums: a small tile of results
 *                   (window.c), or sweeps over a large matrix */
#include <math.h>

#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/rules/cpu/rules.h"

/* A long reduction with fewer results than this is cut into pieces of so many terms. */
enum { PIECE = 16384, FEW_RESULTS = 4 };
/* A sweep covers a multiple of SWEEP_UNIT columns, whose totals stay in the first cache. */
enum { SWEPT_ROWS = 4, SWEEP_UNIT = 64, LONGEST_SWEEP = 2048 };

static void reduce_along(Scheduler *scheduler, const Stage *stage, bool in_vectors, double work) {
    IrContext *ctx = scheduler->ctx;
    const IrBuffer *buffer =
        rule_buffer(scheduler, "total", ir_dtype(stage->total), (int64_t[]){1, 0});
    IrList index = IR_LIST(ctx, ir_int64(ctx, 0));
    const IrNode *total = ir_load(ctx, buffer, index);
    const IrAxis *inner = axes_last(stage->reduce);
    IrFor loop = {.min = inner->min,
                  .extent = inner->extent,
                  .var = inner->var,
                  .body = ir_store(ctx, buffer, index,
                                   ir_combine(ctx, stage->reduction, total, stage->value))};
    if (in_vectors)
        loop.attributes = IR_LIST(ctx, ir_entry(ctx, IR_KEY_VECTOR_REDUCTION, ir_bool(ctx, true)));
    const IrNode *update = rule_nest(scheduler, IR_LOOP_SERIAL,
                                     ir_list_slice(stage->reduce, 0, stage->reduce.count - 1),
                                     ir_new_for(ctx, ctx->span, loop));
    const IrNode *body = ir_sequence(ctx, IR_LIST(ctx, ir_store(ctx, buffer, index, stage->init),
                                                  update, rule_finish(scheduler, stage, total)));
    rule_emit(scheduler, rule_task_nest(scheduler, stage, stage->spatial, work,
                                        ir_allocate(ctx, buffer, body)));
}

/* Sums the rows of a matrix that is too large for the cache into totals in memory, a few long rows
 * at a time, since the CPU fetches those ahead far better than the short rows of a tile. */
static void reduce_in_sweeps(Scheduler *scheduler, const Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    const IrAxis *whole = axes_last(stage->spatial), *depth = axes_last(stage->reduce);
    int64_t columns = ir_int_or(whole->extent, 0), threads = plan_threads(scheduler),
            count = int_round_up(int_ceil_div(columns, LONGEST_SWEEP), threads),
            size = int_round_up(int_ceil_div(columns, count), SWEEP_UNIT);
    Pieces bands = axis_cut(scheduler->arith, whole->extent, size, "band", "column");
    const IrAxis *group = axis_create(scheduler->arith, "group",
                                      ir_binary_int(ctx, IR_FLOOR_DIV, depth->extent, SWEPT_ROWS)),
                 *rest = axis_create(scheduler->arith, "rest",
                                     ir_binary_int(ctx, IR_FLOOR_MOD, depth->extent, SWEPT_ROWS));
    const IrBuffer *totals =
        rule_buffer(scheduler, "totals", ir_dtype(stage->total), (int64_t[]){size, 0});
    IrList index = IR_LIST(ctx, axis_var(bands.inner));
    const IrNode *total = ir_load(ctx, totals, index), *several = total;
    for (int i = 0; i < SWEPT_ROWS; i++)
        several = ir_combine(
            ctx, stage->reduction, several,
            ir_substitute(ctx, stage->value, axis_var(depth),
                          ir_add_int(ctx, ir_mul_int(ctx, axis_var(group), SWEPT_ROWS), i)));
    const IrNode *one =
        ir_substitute(ctx, stage->value, axis_var(depth),
                      ir_add(ctx, ir_mul_int(ctx, group->extent, SWEPT_ROWS), axis_var(rest)));
    const IrNode *parts[] = {
        ir_store(ctx, totals, index, stage->init), ir_store(ctx, totals, index, several),
        ir_store(ctx, totals, index, ir_combine(ctx, stage->reduction, total, one)),
        rule_finish(scheduler, stage, total)};
    for (int i = 0; i < COUNT_OF(parts); i++)
        parts[i] = rule_loop(scheduler, IR_LOOP_VECTORIZED, bands.inner,
                             ir_substitute(ctx, parts[i], axis_var(whole), bands.position));
    parts[1] = rule_loop(scheduler, IR_LOOP_SERIAL, group, parts[1]);
    parts[2] = rule_loop(scheduler, IR_LOOP_SERIAL, rest, parts[2]);
    rule_emit(scheduler,
              rule_task_nest(
                  scheduler, stage, IR_LIST(ctx, &bands.outer->node),
                  plan_thread_work(scheduler, stage),
                  ir_allocate(ctx, totals, ir_sequence(ctx, (IrList){parts, COUNT_OF(parts)}))));
}

static bool wants_sweeps(Scheduler *scheduler, const Stage *stage) {
    double columns = (double)ir_int_or(axes_last(stage->spatial)->extent, 0);
    return stage->spatial.count == 1 && stage->reduce.count == 1 && columns >= 8 * SWEEP_UNIT &&
           !stage->reduction.keeps_nan &&
           plan_choose_flag(scheduler, stage, "choose_algorithm.sweeps",
                            columns * size_estimate(scheduler->ctx, stage->reduce) *
                                    dtype_bytes(ir_dtype(stage->total)) >
                                scheduler->target->level2_bytes);
}

/* Gives threads pieces of a long reduction that has too few results to share, and leaves `stage` to
 * combine those. The pieces do not depend on the number of threads, so neither does the result. */
static void reduce_pieces(Scheduler *scheduler, Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    const IrAxis *whole = axes_last(stage->reduce);
    Pieces cut = axis_cut(scheduler->arith, whole->extent, PIECE, "piece", whole->var->name);
    Stage pieces = *stage;
    pieces.name = "pieces";
    pieces.spatial = ir_list_append(ctx, stage->spatial, &cut.outer->node);
    pieces.reduce = IR_LIST(ctx, &cut.inner->node);
    pieces.value = ir_substitute(ctx, stage->value, axis_var(whole), cut.position);
    pieces.init = ir_reduction_identity(ctx, stage->reduction, ir_dtype(stage->total));
    pieces.finish = pieces.total;
    stage_add_output(ctx, &pieces);
    ir_push(ctx, &scheduler->section->buffers, &pieces.output->node);
    reduce_along(scheduler, &pieces, true, INFINITY);
    stage->reduce = IR_LIST(ctx, &cut.outer->node);
    stage->value = ir_load(ctx, pieces.output, pieces.indices);
}

static bool wants_pieces(Scheduler *scheduler, const Stage *stage) {
    return !scheduler->is_in_parallel && stage->reduce.count == 1 &&
           !dtype_is_bool(ir_dtype(stage->total)) &&
           size_estimate(scheduler->ctx, stage->spatial) < FEW_RESULTS &&
           ir_int_or(axes_last(stage->reduce)->extent, INT64_MAX) >= 4 * PIECE &&
           plan_choose_flag(scheduler, stage, "reduce_along.in_pieces", true);
}

void cpu_rule_reduce(Scheduler *scheduler, const Group *group) {
    Stage stage = group->stage;
    stage.reduce = plan_order_terms(scheduler, stage.reduce, operand_main(scheduler->ctx, &stage));
    stage.reduce = stage_merge_axes(scheduler->arith, &stage, stage.reduce);
    stage.spatial = stage_merge_axes(scheduler->arith, &stage, stage.spatial);
    const IrLoad *operand = operand_main(scheduler->ctx, &stage);
    const IrAxis *inner = axes_last(stage.reduce), *last = axes_last(stage.spatial);
    int lanes = target_lanes(scheduler->target, ir_dtype(stage.total));
    bool may_reorder = plan_may_reorder(scheduler, &stage);
    bool is_long = may_reorder && ir_int_or(inner->extent, lanes) >= lanes;
    bool runs_along = operand && ir_is_int(operand_stride(scheduler->arith, operand, inner), 1);
    bool runs_across =
        last && operand && ir_is_int(operand_stride(scheduler->arith, operand, last), 1);
    if (may_reorder && runs_along && wants_pieces(scheduler, &stage))
        reduce_pieces(scheduler, &stage);
    if (!last || plan_choose_flag(scheduler, &stage, "choose_algorithm.reduce_along",
                                  ir_int_or(last->extent, lanes) <
                                          (is_long ? lanes / 2 : WINDOW_FEWEST_COLUMNS) ||
                                      (is_long && runs_along && !runs_across)))
        reduce_along(scheduler, &stage,
                     plan_choose(scheduler, &stage, "reduce_along.in_vectors", is_long,
                                 candidates_between(scheduler->ctx, 0, may_reorder)),
                     plan_thread_work(scheduler, &stage));
    else if (runs_across && wants_sweeps(scheduler, &stage))
        reduce_in_sweeps(scheduler, &stage);
    else
        cpu_window(scheduler, &stage);
}
