/* A register tile of dot products, for a contraction with too few columns to fill a vector:
 *
 *     partial[i, j, lane] += left[i, k + lane] * right[j, k + lane]     for k in steps of a vector
 *     output[i, j] = finish(init + sum(partial[i, j, :]))
 *
 * Both factors must run along the reduction, so a weight that does not is copied ahead of time. */
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/rules/rules.h"

enum { SHORT_SIDE = 4, LONG_SIDE = 8, CYCLES_TO_ADD_LANES = 12 };

/* One side of the tile, along an axis that only one factor depends on. */
typedef struct {
    const IrAxis *axis; /* May be NULL. */
    const IrAxis *tile, *member;
} Side;

typedef struct {
    Scheduler *scheduler;
    Stage stage;
    int lanes;
    Side sides[2];
    IrList members;
} Dots;

static const IrNode *factor_of(const Stage *stage, int which) {
    const IrBinary *product = ir_as_operation(stage->value, IR_MUL);
    return which ? product->right : product->left;
}

/* How many elements of `factor` the last reduce axes cover side by side. */
static int64_t run_length(Scheduler *scheduler, const IrNode *factor, IrList reduce) {
    const IrLoad *load = ir_as_load(rule_narrow_value(factor));
    int64_t length = 1;
    for (int i = reduce.count - 1; load && i >= 0; i--) {
        const IrAxis *axis = ir_as_axis(reduce.items[i]);
        if (!ir_as_int(axis->extent) || !ir_is_int(rule_stride(scheduler, load, axis), length))
            break;
        length *= ir_int_or(axis->extent, 0);
    }
    return length;
}

/* Orders the reduce axes, and returns the run that the factors which are not weights have. */
static int64_t common_run(Scheduler *scheduler, Stage *stage) {
    int64_t run = 0;
    for (int i = 0; i < 2; i++) {
        const IrNode *factor = factor_of(stage, i);
        if (rule_reads_only_weights(scheduler, factor))
            continue;
        if (!run)
            stage->reduce = rule_order_axes(scheduler, stage->reduce,
                                            rule_largest_load(scheduler->ctx, factor));
        int64_t length = run_length(scheduler, factor, stage->reduce);
        run = run && run < length ? run : length;
    }
    return run;
}

static bool beats_tiler(const Dots *dots, const Contraction *contraction, int64_t run) {
    const Target *target = dots->scheduler->target;
    double rows = size_estimate(dots->scheduler->ctx, contraction->rows),
           depth = size_estimate(dots->scheduler->ctx, dots->stage.reduce),
           columns = size_estimate(dots->scheduler->ctx, contraction->columns);
    double steps = depth / (double)run * (double)ceil_div(run, dots->lanes);
    /* A step loads more than one of the tiler's does. */
    double cycles =
        rows * columns * (1.3 * steps + CYCLES_TO_ADD_LANES) / (target->has_one_multiplier ? 1 : 2);
    return cycles < depth * rule_tile_cycles(target, ir_dtype(dots->stage.total), rows, columns);
}

static const IrAxis *own_axis(IrContext *ctx, const Stage *stage, int which) {
    const IrAxis *own = NULL;
    IR_EACH (IrAxis, axis, stage->spatial)
        if (!ir_contains(ctx, factor_of(stage, !which), axis_var(axis)) &&
            ir_contains(ctx, factor_of(stage, which), axis_var(axis)))
            own = axis;
    return own;
}

static int64_t side_extent(const Side *side) {
    return side->axis ? ir_int_or(side->axis->extent, INT32_MAX) : 1;
}

/* Cuts a side into even tiles of at most `most`, and returns their size. */
static int64_t cut_side(Dots *dots, Side *side, int64_t most) {
    Scheduler *scheduler = dots->scheduler;
    IrContext *ctx = scheduler->ctx;
    if (!side->axis)
        return 1;
    int64_t size = ceil_div(side_extent(side), ceil_div(side_extent(side), most));
    side->member = rule_fixed_axis(scheduler, "member", size);
    side->tile =
        rule_axis(scheduler, "tile", ir_ceil_div(ctx, side->axis->extent, side->member->extent));
    dots->members = ir_list_insert(ctx, dots->members, 0, &side->member->node);
    dots->stage.spatial =
        ir_list_with(ctx, dots->stage.spatial, ir_list_find(dots->stage.spatial, &side->axis->node),
                     &side->tile->node);
    return size;
}

/* `node` for one member of the tile. One past the edge repeats the last, or `is_store` skips it. */
static const IrNode *at_member(const Dots *dots, const IrNode *node, bool is_store) {
    IrContext *ctx = dots->scheduler->ctx;
    for (const Side *side = dots->sides; side < dots->sides + 2; side++) {
        if (!side->axis)
            continue;
        const IrNode *last = ir_add_int(ctx, side->axis->extent, -1),
                     *position = rule_position(
                         dots->scheduler, IR_LIST(ctx, &side->tile->node, &side->member->node));
        node = ir_substitute(ctx, node, axis_var(side->axis),
                             is_store ? position : ir_min(ctx, position, last));
        if (is_store)
            node = ir_if(ctx, ir_le(ctx, position, last), node, NULL);
    }
    return node;
}

static const IrNode *over_tile(const Dots *dots, const IrAxis *lane, const IrNode *statement) {
    return rule_nest(dots->scheduler, IR_LOOP_UNROLLED, dots->members,
                     rule_loop(dots->scheduler, IR_LOOP_VECTORIZED, lane, statement));
}

/* Fills `partial`. The lanes past the end of a run add nothing. */
static const IrNode *accumulate(const Dots *dots, const IrBuffer *partial) {
    Scheduler *scheduler = dots->scheduler;
    IrContext *ctx = scheduler->ctx;
    IrList reduce = dots->stage.reduce;
    const IrAxis *run = stage_last(reduce), *lane = rule_fixed_axis(scheduler, "lane", dots->lanes),
                 *step = rule_axis(scheduler, "step", ir_floor_div(ctx, run->extent, lane->extent));
    IrList index = IR_LIST(ctx, rule_position(scheduler, dots->members), axis_var(lane));
    const IrNode *zero = ir_int(ctx, partial->dtype, 0), *updates[2];
    for (int is_rest = 0; is_rest < 2; is_rest++) {
        const IrNode *position =
            ir_add(ctx, ir_mul(ctx, is_rest ? step->extent : axis_var(step), lane->extent),
                   axis_var(lane));
        const IrNode *term =
            ir_substitute(ctx, at_member(dots, dots->stage.value, false), axis_var(run), position);
        term = ir_if_then_else(
            ctx, arith_simplify(scheduler->arith, ir_lt(ctx, position, run->extent)), term, zero);
        updates[is_rest] =
            term == zero ? ir_nothing(ctx)
                         : over_tile(dots, lane,
                                     ir_store(ctx, partial, index,
                                              ir_add(ctx, ir_load(ctx, partial, index), term)));
    }
    updates[0] = rule_loop(scheduler, IR_LOOP_SERIAL, step, updates[0]);
    return ir_sequence(ctx, IR_LIST(ctx, over_tile(dots, lane, ir_store(ctx, partial, index, zero)),
                                    rule_nest(scheduler, IR_LOOP_SERIAL,
                                              ir_list_slice(reduce, 0, reduce.count - 1),
                                              ir_sequence(ctx, (IrList){updates, 2}))));
}

static const IrNode *tile_body(const Dots *dots, int64_t count) {
    Scheduler *scheduler = dots->scheduler;
    IrContext *ctx = scheduler->ctx;
    DType dtype = ir_dtype(dots->stage.total);
    const IrBuffer *partial =
                       rule_buffer(scheduler, "partial", dtype, (int64_t[]){count, dots->lanes, 0}),
                   *totals = rule_buffer(scheduler, "totals", dtype, (int64_t[]){count, 0});
    const IrNode *member = rule_position(scheduler, dots->members),
                 *lanes = ir_ramp(ctx, ir_int64(ctx, 0), ir_int64(ctx, 1), dots->lanes);
    const IrNode *add_lanes = ir_store(
        ctx, totals, IR_LIST(ctx, member),
        ir_math(ctx, IR_INTRINSIC_REDUCE_ADD, ir_load(ctx, partial, IR_LIST(ctx, member, lanes))));
    const IrNode *store =
        rule_finish(scheduler, &dots->stage,
                    ir_add(ctx, dots->stage.init, ir_load(ctx, totals, IR_LIST(ctx, member))));
    IrList parts =
        IR_LIST(ctx, accumulate(dots, partial),
                rule_nest(scheduler, IR_LOOP_UNROLLED, dots->members, add_lanes),
                rule_nest(scheduler, IR_LOOP_SERIAL, dots->members, at_member(dots, store, true)));
    return ir_allocate(ctx, totals, ir_allocate(ctx, partial, ir_sequence(ctx, parts)));
}

bool rule_dots(Scheduler *scheduler, Stage stage, const Contraction *tiled) {
    IrContext *ctx = scheduler->ctx;
    Contraction contraction;
    if (scheduler->strict_float || ir_dtype(stage.total).bits < 32 ||
        !contraction_match(ctx, &stage, &contraction) || size_estimate(ctx, stage.spatial) < 1)
        return false;
    int64_t run = common_run(scheduler, &stage);
    Dots dots = {scheduler, stage, target_lanes(scheduler->target, ir_dtype(stage.total))};
    if (run < dots.lanes || (tiled && size_estimate(ctx, tiled->columns) >= dots.lanes) ||
        !rule_choose_flag(scheduler, &stage, "choose_algorithm.dots",
                          !tiled || beats_tiler(&dots, tiled, run)))
        return false;
    for (int i = 0; i < 2; i++) {
        const IrNode *factor = factor_of(&dots.stage, i);
        if (rule_reads_only_weights(scheduler, factor) &&
            run_length(scheduler, factor, stage.reduce) < run)
            rule_copy_ahead(scheduler, &dots.stage, rule_narrow_value(factor),
                            ir_list_concat(ctx, stage.spatial, stage.reduce));
        dots.sides[i].axis = own_axis(ctx, &stage, i);
    }
    dots.stage.reduce = rule_merge_axes(scheduler, &dots.stage, stage.reduce);
    /* The short side's vectors stay in registers, beside one of the long side's. */
    int shorter = side_extent(&dots.sides[1]) < side_extent(&dots.sides[0]);
    int64_t width = cut_side(&dots, &dots.sides[shorter], SHORT_SIDE);
    int64_t height = (scheduler->target->vector_registers - 1) / width - 1;
    height = cut_side(&dots, &dots.sides[!shorter], height < LONG_SIDE ? height : LONG_SIDE);
    rule_emit(scheduler, rule_task_nest(scheduler, &stage, dots.stage.spatial,
                                        rule_thread_work(scheduler, &stage),
                                        tile_body(&dots, width * height)));
    return true;
}
