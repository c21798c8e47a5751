/* Schedules a stage with no reduction. Neighbouring threads take neighbouring vectors of the
 * output. An operand that runs the other way is read in squares, transposed in shared memory. */
#include "passes/rules/gpu/rules.h"

enum { SQUARE = 32, SHORTEST_SIDE = 8, MOST_LANES = 8 };

/* Runs `statement` over the part of a square that lies inside, with `sides[fast]` along a warp. */
static const IrNode *over_square(Launch *launch, const IrAxis *const *sides, IrList inner, int fast,
                                 IrList squares, const IrNode *statement) {
    Scheduler *scheduler = launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    for (int i = 0; i < 2; i++) {
        const IrNode *position = gpu_within(ctx, axis_var(ir_as_axis(squares.items[i])), SQUARE,
                                            axis_var(ir_as_axis(inner.items[i])));
        statement =
            ir_if(ctx, arith_simplify(scheduler->arith, ir_lt(ctx, position, sides[i]->extent)),
                  ir_substitute(ctx, statement, axis_var(sides[i]), position), NULL);
    }
    return gpu_share(launch, axes_move_last(ctx, inner, fast), statement);
}

static BlockWork map_squares(Launch *launch, const Stage *stage, Crossing crossing) {
    Scheduler *scheduler = launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrAxis *sides[] = {crossing.across, crossing.along};
    IrList outer = stage->spatial, squares = IR_EMPTY, inner = IR_EMPTY;
    for (int i = 0; i < 2; i++) {
        outer = ir_list_without(ctx, outer, ir_list_find(outer, &sides[i]->node));
        squares = ir_list_append(ctx, squares,
                                 &gpu_pieces(scheduler, "square", sides[i]->extent, SQUARE)->node);
        inner = ir_list_append(ctx, inner, &axis_fixed(scheduler->arith, "offset", SQUARE)->node);
    }
    /* The spare column puts the elements of each column in different banks. */
    const IrBuffer *square = gpu_shared(launch, "square", crossing.load->buffer->dtype,
                                        (int64_t[]){SQUARE, SQUARE + 1, 0});
    IrList index = ir_axis_vars(ctx, inner);
    const IrNode *fill = ir_store(ctx, square, index, &crossing.load->node),
                 *value = ir_substitute(ctx, stage->value, &crossing.load->node,
                                        ir_load(ctx, square, index));
    IrList phases = IR_LIST(ctx, over_square(launch, sides, inner, 0, squares, fill),
                            over_square(launch, sides, inner, 1, squares,
                                        ir_store(ctx, stage->output, stage->indices, value)));
    return (BlockWork){ir_list_concat(ctx, outer, squares), ir_sequence(ctx, phases)};
}

static BlockWork write_map(Launch *launch, Stage stage) {
    Scheduler *scheduler = launch->scheduler;
    IrList axes = stage.spatial = stage_merge_axes(scheduler->arith, &stage, stage.spatial);
    Crossing crossing;
    if (launch->is_whole && axes.count > 1 &&
        size_estimate(scheduler->ctx, axes) > SQUARE * SQUARE &&
        operand_find_crossing(scheduler->arith, &stage, SHORTEST_SIDE, &crossing))
        return map_squares(launch, &stage, crossing);
    const IrNode *store = ir_store(scheduler->ctx, stage.output, stage.indices, stage.value);
    int lanes = gpu_lanes(scheduler, store, axes, MOST_LANES);
    /* A small stage rather has more threads. */
    bool is_large = !ir_as_int(gpu_count(scheduler, axes)) ||
                    size_estimate(scheduler->ctx, axes) >=
                        (launch->is_whole ? gpu_capacity(launch) / 4 : 2 * GPU_THREADS);
    if (!plan_choose_flag(scheduler, &stage, "spread_map.vectors", is_large))
        lanes = 1;
    const IrAxis *lane = axis_fixed(scheduler->arith, "lane", lanes);
    store = gpu_in_vectors(scheduler, store, &axes, lane);
    return gpu_spread(launch, axes, rule_loop(scheduler, IR_LOOP_VECTORIZED, lane, store));
}

void gpu_rule_map(Scheduler *scheduler, const Group *group) {
    Launch launch = gpu_launch(scheduler);
    gpu_emit(&launch, write_map(&launch, group->stage));
}
