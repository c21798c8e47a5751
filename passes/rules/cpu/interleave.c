/* A map whose neighbouring elements come from a few rows in turn, as in a shuffle of channels or of
 * pixels. It computes a vector of each row, and interleaves those in registers:
 *     out[i] = x[i % 2, i // 2]    =>    out[2 * j : 2 * j + 32] = interleave(x[0, j:], x[1, j:])
 */
#include "ir/traversal/walk.h"
#include "passes/rules/cpu/rules.h"

enum { MOST_ROWS = 8 };

typedef struct {
    Scheduler *scheduler;
    const Stage *stage;
    const IrAxis *axis, *along; /* The map's last axis, and that of the rows. */
    IrList rows;                /* The formula of each. */
    int lanes;
} Interleaver;

/* The largest literal that the map divides its last axis by. */
static int64_t count_rows(IrContext *ctx, const Stage *stage, const IrAxis *axis) {
    int64_t count = 0;
    IR_EACH (IrBinary, division, ir_collect(ctx, stage->value, IR_BINARY))
        if (division->op == IR_FLOOR_DIV && division->left == axis_var(axis))
            count = int_max(count, ir_int_or(division->right, 0));
    return count;
}

static bool is_contiguous(const Interleaver *interleaver, const IrNode *row) {
    Scheduler *scheduler = interleaver->scheduler;
    IR_EACH (IrLoad, load, ir_collect(scheduler->ctx, row, IR_LOAD)) {
        const IrNode *stride = operand_stride(scheduler->arith, load, interleaver->along);
        if (!ir_is_int(stride, 0) && !ir_is_int(stride, 1))
            return false;
    }
    return true;
}

/* Returns false unless the rows differ, and each lies side by side in memory. */
static bool find_rows(Interleaver *interleaver) {
    IrContext *ctx = interleaver->scheduler->ctx;
    Arith *arith = interleaver->scheduler->arith;
    const IrAxis *axis = interleaver->axis;
    int64_t count = count_rows(ctx, interleaver->stage, axis);
    if (count < 2 || count > MOST_ROWS ||
        !ir_is_int(arith_simplify(arith, ir_binary_int(ctx, IR_FLOOR_MOD, axis->extent, count)), 0))
        return false;
    interleaver->along =
        axis_create(arith, "along",
                    arith_simplify(arith, ir_binary_int(ctx, IR_FLOOR_DIV, axis->extent, count)));
    for (int64_t i = 0; i < count; i++) {
        const IrNode *position =
                         ir_add_int(ctx, ir_mul_int(ctx, axis_var(interleaver->along), count), i),
                     *row = arith_simplify(arith, ir_substitute(ctx, interleaver->stage->value,
                                                                axis_var(axis), position));
        if (!is_contiguous(interleaver, row))
            return false;
        interleaver->rows = ir_list_append(ctx, interleaver->rows, row);
    }
    return interleaver->rows.items[0] != ir_list_last(interleaver->rows) &&
           ir_int_or(interleaver->along->extent, INT32_MAX) >= interleaver->lanes;
}

static const IrNode *whole_vector(IrContext *ctx, int64_t first, int lanes) {
    return ir_ramp(ctx, ir_int64(ctx, first), ir_int64(ctx, 1), lanes);
}

/* Fills `joined` with the lanes of the rows of `apart` in turn. */
static const IrNode *join_rows(IrContext *ctx, const IrBuffer *joined, const IrBuffer *apart,
                               int count, int lanes) {
    IrVector vectors = {0}, stores = {0};
    for (int row = 0; row < count; row++)
        ir_push(ctx, &vectors,
                ir_load(ctx, apart, IR_LIST(ctx, ir_int64(ctx, row), whole_vector(ctx, 0, lanes))));
    for (int first = 0; first < count * lanes; first += lanes) {
        IrVector order = {0};
        for (int i = first; i < first + lanes; i++)
            ir_push(ctx, &order, ir_int64(ctx, i % count * lanes + i / count));
        const IrNode *mixed =
            ir_new_shuffle(ctx, IR_NO_SPAN,
                           (IrShuffle){.vectors = ir_finish(vectors), .indices = ir_finish(order)});
        ir_push(ctx, &stores,
                ir_store(ctx, joined, IR_LIST(ctx, whole_vector(ctx, first, lanes)), mixed));
    }
    return ir_sequence(ctx, ir_finish(stores));
}

/* One vector of each row, from `start` along it. */
static const IrNode *one_step(const Interleaver *interleaver, const IrNode *start) {
    Scheduler *scheduler = interleaver->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Stage *stage = interleaver->stage;
    int count = interleaver->rows.count, lanes = interleaver->lanes;
    const IrAxis *lane = axis_fixed(scheduler->arith, "lane", lanes),
                 *vector = axis_fixed(scheduler->arith, "vector", count);
    const IrBuffer *apart = rule_buffer(scheduler, "apart", stage->output->dtype,
                                        (int64_t[]){count, lanes, 0}),
                   *joined = rule_buffer(scheduler, "joined", stage->output->dtype,
                                         (int64_t[]){(int64_t)count * lanes, 0});
    IrVector steps = {0};
    for (int row = 0; row < count; row++) {
        const IrNode *value =
            ir_substitute(ctx, interleaver->rows.items[row], axis_var(interleaver->along),
                          ir_add(ctx, start, axis_var(lane)));
        ir_push(ctx, &steps,
                rule_loop(
                    scheduler, IR_LOOP_VECTORIZED, lane,
                    ir_store(ctx, apart, IR_LIST(ctx, ir_int64(ctx, row), axis_var(lane)), value)));
    }
    ir_push(ctx, &steps, join_rows(ctx, joined, apart, count, lanes));
    const IrNode *place = axes_position(ctx, IR_LIST(ctx, &vector->node, &lane->node)),
                 *store = ir_store(ctx, stage->output, stage->indices,
                                   ir_load(ctx, joined, IR_LIST(ctx, place)));
    store = ir_substitute(ctx, store, axis_var(interleaver->axis),
                          ir_add(ctx, ir_mul_int(ctx, start, count), place));
    ir_push(ctx, &steps,
            rule_loop(scheduler, IR_LOOP_UNROLLED, vector,
                      rule_loop(scheduler, IR_LOOP_VECTORIZED, lane, store)));
    return ir_allocate(ctx, apart, ir_allocate(ctx, joined, ir_sequence(ctx, ir_finish(steps))));
}

/* A last axis of a few elements already counts the rows, so it joins the one before it. */
static Stage with_long_axis(Scheduler *scheduler, Stage map) {
    IrContext *ctx = scheduler->ctx;
    int count = map.spatial.count;
    if (count < 2 || ir_int_or(axes_last(map.spatial)->extent, INT32_MAX) > MOST_ROWS)
        return map;
    IrList pair = ir_list_slice(map.spatial, count - 2, count);
    const IrAxis *both = axis_create(scheduler->arith, "both", axes_count(ctx, pair));
    stage_substitute(ctx, &map, ir_axis_vars(ctx, pair), axes_digits(ctx, pair, axis_var(both)));
    map.spatial = ir_list_append(ctx, ir_list_slice(map.spatial, 0, count - 2), &both->node);
    return map;
}

bool cpu_interleave(Scheduler *scheduler, const Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    const Stage merged = with_long_axis(scheduler, *stage), *map = &merged;
    Interleaver interleaver = {scheduler, map, axes_last(map->spatial),
                               .lanes = target_lanes(scheduler->target, map->output->dtype)};
    if (dtype_is_bool(map->output->dtype) || !find_rows(&interleaver))
        return false;
    const IrNode *length = interleaver.along->extent;
    const IrAxis *step =
        axis_cut(scheduler->arith, length, interleaver.lanes, "step", "lane").outer;
    const IrNode *start = ir_min(ctx, ir_mul_int(ctx, axis_var(step), interleaver.lanes),
                                 ir_add_int(ctx, length, -interleaver.lanes));
    const IrNode *row =
        ir_if(ctx, ir_binary_int(ctx, IR_GE, length, interleaver.lanes),
              rule_loop(scheduler, IR_LOOP_SERIAL, step,
                        one_step(&interleaver, arith_simplify(scheduler->arith, start))),
              rule_loop(scheduler, IR_LOOP_SERIAL, interleaver.axis,
                        ir_store(ctx, map->output, map->indices, map->value)));
    IrList outer = ir_list_slice(map->spatial, 0, map->spatial.count - 1);
    rule_emit(scheduler,
              rule_task_nest(scheduler, map, outer, plan_thread_work(scheduler, map), row));
    return true;
}
