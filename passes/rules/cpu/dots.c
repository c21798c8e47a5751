/* A register tile of dot products, for a contraction with too few columns to fill a vector:
 *
 *     partial[i, j, lane] += left[i, k + lane] * right[j, k + lane]     for k in steps of a vector
 *     output[i, j] = finish(init + sum(partial[i, j, :]))
 *
 * Both factors must run along the reduction, so a weight that does not is copied ahead of time. */
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/rules/cpu/rules.h"

enum { SHORT_SIDE = 4, LONG_SIDE = 8 };

/* One side of the tile, along an axis that only one factor depends on. */
typedef struct {
    const IrAxis *axis; /* May be NULL. */
    const IrNode *factor;
    const IrAxis *tile, *member;
} Side;

typedef struct {
    Scheduler *scheduler;
    Stage stage;
    int lanes;
    Side sides[2];
    IrList members;
    bool has_whole_rows; /* The last of `members` runs along the output, for enough of a vector. */
} Dots;

/* The last spatial axis that `factor` depends on and `other` does not, or NULL. */
static const IrAxis *own_axis(IrContext *ctx, IrList spatial, const IrNode *factor,
                              const IrNode *other) {
    const IrAxis *own = NULL;
    IR_EACH (IrAxis, axis, axes_used_by(ctx, factor, spatial))
        if (!ir_contains(ctx, other, axis_var(axis)))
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
    int64_t size = int_ceil_div(side_extent(side), int_ceil_div(side_extent(side), most));
    side->member = axis_fixed(scheduler->arith, "member", size);
    side->tile = axis_create(scheduler->arith, "tile",
                             ir_ceil_div(ctx, side->axis->extent, side->member->extent));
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
                     *position =
                         axes_position(ctx, IR_LIST(ctx, &side->tile->node, &side->member->node));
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
    const IrAxis *run = axes_last(reduce),
                 *lane = axis_fixed(scheduler->arith, "lane", dots->lanes),
                 *step = axis_create(scheduler->arith, "step",
                                     ir_floor_div(ctx, run->extent, lane->extent));
    IrList index = IR_LIST(ctx, axes_position(ctx, dots->members), axis_var(lane));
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

/* Halves the partial sums of two vectors, and puts them in one: the lanes that have the bit
 * `stride` get those of `second`. */
static const IrNode *fold_pair(IrContext *ctx, const IrNode *first, const IrNode *second,
                               int stride) {
    int lanes = ir_dtype(first).lanes;
    const IrNode *halves[2];
    for (int half = 0; half < 2; half++) {
        IrVector order = {0};
        for (int i = 0; i < lanes; i++)
            ir_push(ctx, &order, ir_int64(ctx, (i & stride ? lanes : 0) + (i ^ half * stride)));
        halves[half] = ir_new_shuffle(
            ctx, IR_NO_SPAN,
            (IrShuffle){.vectors = IR_LIST(ctx, first, second), .indices = ir_finish(order)});
    }
    return ir_add(ctx, halves[0], halves[1]);
}

/* Adds up the lanes of each row of `partial`, so that element i of `totals` is that of row i. Doing
 * so for many rows together takes three instructions for each. The rows are overwritten. */
static const IrNode *add_lanes(IrContext *ctx, const IrBuffer *partial, const IrBuffer *totals) {
    int count = (int)ir_int_or(partial->shape.items[0], 0),
        lanes = (int)ir_int_or(partial->shape.items[1], 0);
    const IrNode *one = ir_int64(ctx, 1), *all = ir_ramp(ctx, ir_int64(ctx, 0), one, lanes);
    IrVector steps = {0};
    for (int stride = 1; stride < lanes; stride *= 2)
        for (int row = 0; row < count; row += 2 * stride) {
            IrList own = IR_LIST(ctx, ir_int64(ctx, row), all),
                   next =
                       IR_LIST(ctx, ir_int64(ctx, row + stride < count ? row + stride : row), all);
            ir_push(ctx, &steps,
                    ir_store(ctx, partial, own,
                             fold_pair(ctx, ir_load(ctx, partial, own), ir_load(ctx, partial, next),
                                       stride)));
        }
    for (int row = 0; row < count; row += lanes)
        ir_push(ctx, &steps,
                ir_store(ctx, totals, IR_LIST(ctx, ir_ramp(ctx, ir_int64(ctx, row), one, lanes)),
                         ir_load(ctx, partial, IR_LIST(ctx, ir_int64(ctx, row), all))));
    return ir_sequence(ctx, ir_finish(steps));
}

static const IrNode *prefetch_side(const Dots *dots, const Side *side) {
    IrContext *ctx = dots->scheduler->ctx;
    IrList reduce = dots->stage.reduce;
    if (!side->axis || reduce.count > 1 || ir_int_or(axes_last(reduce)->extent, 0) < 1)
        return ir_nothing(ctx);
    const IrNode *first = axes_at(ctx, side->factor, reduce, ir_int64(ctx, 0));
    int64_t count = ir_int_or(side->member->extent, 0);
    const IrNode *fetches =
        rule_prefetch_rows(dots->scheduler, operand_largest(ctx, first), side->axis, count,
                           ir_int_or(axes_last(reduce)->extent, 0));
    return ir_substitute(ctx, fetches, axis_var(side->axis),
                         ir_mul_int(ctx, axis_var(side->tile), count));
}

static const IrNode *tile_body(const Dots *dots, int64_t count) {
    Scheduler *scheduler = dots->scheduler;
    IrContext *ctx = scheduler->ctx;
    DType dtype = ir_dtype(dots->stage.total);
    const IrBuffer *partial =
                       rule_buffer(scheduler, "partial", dtype, (int64_t[]){count, dots->lanes, 0}),
                   *totals = rule_buffer(scheduler, "totals", dtype,
                                         (int64_t[]){int_round_up(count, dots->lanes), 0});
    IrList members = dots->members;
    const IrNode *total = ir_load(ctx, totals, IR_LIST(ctx, axes_position(ctx, members)));
    const IrNode *store = at_member(
        dots, rule_finish(scheduler, &dots->stage, ir_add(ctx, dots->stage.init, total)), true);
    if (dots->has_whole_rows)
        store = rule_loop(scheduler, IR_LOOP_VECTORIZED, ir_as_axis(members.items[--members.count]),
                          store);
    IrList parts =
        IR_LIST(ctx, prefetch_side(dots, &dots->sides[0]), prefetch_side(dots, &dots->sides[1]),
                accumulate(dots, partial), add_lanes(ctx, partial, totals),
                rule_nest(scheduler, IR_LOOP_SERIAL, members, store));
    return ir_allocate(ctx, totals, ir_allocate(ctx, partial, ir_sequence(ctx, parts)));
}

void cpu_rule_dots(Scheduler *scheduler, const Group *group) {
    IrContext *ctx = scheduler->ctx;
    Stage stage = group->stage;
    rule_pack_weights(scheduler, &stage, stage_axes(ctx, &stage), group->run_length);
    const IrBinary *product = ir_as_binary(stage.value);
    Dots dots = {scheduler,
                 stage,
                 target_lanes(scheduler->target, ir_dtype(stage.total)),
                 {{own_axis(ctx, stage.spatial, product->left, product->right)},
                  {own_axis(ctx, stage.spatial, product->right, product->left)}}};
    dots.stage.reduce = stage_merge_axes(scheduler->arith, &dots.stage, stage.reduce);
    dots.sides[0].factor = ir_as_binary(dots.stage.value)->left;
    dots.sides[1].factor = ir_as_binary(dots.stage.value)->right;
    /* The short side's vectors stay in registers, beside one of the long side's. */
    int shorter = side_extent(&dots.sides[1]) < side_extent(&dots.sides[0]);
    int64_t width = cut_side(&dots, &dots.sides[shorter], SHORT_SIDE);
    int64_t height = (scheduler->target->vector_registers - 1) / width - 1;
    height = cut_side(&dots, &dots.sides[!shorter], height < LONG_SIDE ? height : LONG_SIDE);
    for (const Side *side = dots.sides; side < dots.sides + 2; side++)
        if (side->axis && side->axis == axes_last(stage.spatial)) {
            dots.members =
                axes_move_last(ctx, dots.members, ir_list_find(dots.members, &side->member->node));
            dots.has_whole_rows = ir_int_or(side->member->extent, 0) >= SHORT_SIDE;
        }
    rule_emit(scheduler, rule_task_nest(scheduler, &stage, dots.stage.spatial,
                                        plan_thread_work(scheduler, &stage),
                                        tile_body(&dots, width * height)));
}
