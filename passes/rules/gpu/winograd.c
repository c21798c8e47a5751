/* Winograd's convolution as four launches: the pixels' peaks, the input's transform, a batch of
 * matrix products, and the output's transform with the epilogue. A thread transforms one tile of
 * one channel, in its registers. The extra launches repay themselves only on a large convolution.
 */
#include "passes/rules/algorithms/winograd.h"

#include "passes/rules/gpu/rules.h"

/* The points of one side. `named` has the channels last, as the formulas index it. Where the image
 * has its pixels last, the buffer that is `kept` has the tiles last, as do the threads. */
typedef struct {
    const IrBuffer *named, *kept;
} Points;

static IrList kept_order(IrContext *ctx, Points points, IrList list) {
    return points.kept == points.named ? list : axes_move_last(ctx, list, list.count - 2);
}

static const IrNode *load_kept(IrContext *ctx, Points points, const IrNode *load) {
    return ir_load(ctx, points.kept, kept_order(ctx, points, ir_as_load(load)->indices));
}

static Points add_points(Winograd *winograd, const char *name, const IrAxis *channel,
                         const IrLoad *image) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrNode *count = ir_int64(ctx, winograd->sides[1].points);
    IrList shape =
        IR_LIST(ctx, count, count, axes_count(ctx, winograd->tile_axes), channel->extent);
    Points points = {ir_buffer(ctx, name, DTYPE_FLOAT32, shape, NULL)};
    points.kept = ir_is_int(operand_stride(scheduler->arith, image, channel), 1)
                      ? points.named
                      : ir_buffer(ctx, name, DTYPE_FLOAT32,
                                  axes_move_last(ctx, shape, shape.count - 2), NULL);
    ir_push(ctx, &scheduler->section->buffers, &points.kept->node);
    return points;
}

/* The thread's results, each as an ordinary sum. */
static const IrNode *compute_directly(Winograd *winograd, const WinogradSide *side) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Point *point = &side->point;
    IrList position = winograd_position(winograd, axis_var(point->down), axis_var(point->across));
    const IrBuffer *sum = rule_buffer(scheduler, "direct", DTYPE_FLOAT32, (int64_t[]){1, 0});
    IrList index = IR_LIST(ctx, ir_int64(ctx, 0));
    const IrNode *total = ir_load(ctx, sum, index),
                 *term = winograd_at(winograd, winograd->stage.value, position);
    IrList steps = IR_LIST(ctx, ir_store(ctx, sum, index, ir_float(ctx, DTYPE_FLOAT32, 0)),
                           rule_nest(scheduler, IR_LOOP_SERIAL, winograd->stage.reduce,
                                     ir_store(ctx, sum, index, ir_add(ctx, total, term))),
                           ir_substitute(ctx, side->store, point->result, total));
    const IrNode *is_result =
        ir_and(ctx, ir_binary_int(ctx, IR_LT, axis_var(point->across), winograd->sides[1].results),
               winograd_has_result(winograd, position));
    return rule_nest(scheduler, IR_LOOP_SERIAL,
                     IR_LIST(ctx, &point->down->node, &point->across->node),
                     ir_if(ctx, is_result, ir_allocate(ctx, sum, ir_sequence(ctx, steps)), NULL));
}

static void launch_transform(Winograd *winograd, WinogradSide side, Points points) {
    Scheduler *scheduler = winograd->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Point *point = &side.point;
    if (side.is_input)
        side.store =
            ir_store(ctx, points.kept, kept_order(ctx, points, ir_as_store(side.store)->indices),
                     point->result);
    else
        side.source = load_kept(ctx, points, side.source);
    const IrBuffer *halfway =
        rule_buffer(scheduler, "halfway", DTYPE_FLOAT32,
                    (int64_t[]){ir_int_or(point->down->extent, 0), winograd->sides[1].points, 0});
    IrList index = IR_LIST(ctx, axis_var(point->down), axis_var(point->across));
    const IrNode *down =
        winograd_transform(winograd, side.is_input,
                           (Pass){0, axis_var(point->down), point->result, side.source,
                                  ir_store(ctx, halfway, index, point->result)});
    const IrNode *across = winograd_transform(winograd, side.is_input,
                                              (Pass){1, axis_var(point->across), point->result,
                                                     ir_load(ctx, halfway, index), side.store});
    IrList passes = IR_LIST(ctx, rule_loop(scheduler, IR_LOOP_UNROLLED, point->across, down),
                            rule_loop(scheduler, IR_LOOP_UNROLLED, point->down,
                                      ir_if(ctx, side.has_row, across, NULL)));
    const IrNode *body = ir_allocate(ctx, halfway, ir_sequence(ctx, passes));
    if (!side.is_input)
        body = winograd_guard(winograd, body, compute_directly(winograd, &side));
    gpu_emit_each(scheduler,
                  kept_order(ctx, points, IR_LIST(ctx, &point->tile->node, &point->channel->node)),
                  axes_at(ctx, body, winograd->tile_axes, axis_var(point->tile)));
}

static void launch_products(Winograd *winograd, Points input, Points output) {
    IrContext *ctx = winograd->scheduler->ctx;
    Group group = winograd_products(winograd);
    Contraction *product = &group.contraction;
    product->left = load_kept(ctx, input, product->left);
    group.stage.output = output.kept;
    group.stage.indices = kept_order(ctx, output, group.stage.indices);
    if (output.kept != output.named)
        *product = (Contraction){product->right, product->left, product->batch, product->columns,
                                 product->rows};
    rule_group(winograd->scheduler, &group);
}

void gpu_rule_winograd(Scheduler *scheduler, const Group *group) {
    IrContext *ctx = scheduler->ctx;
    Winograd winograd = winograd_start(scheduler, group);
    const Convolution *convolution = &winograd.convolution;
    Points input = add_points(&winograd, "transformed", convolution->channel,
                              operand_largest(ctx, convolution->input)),
           output = add_points(&winograd, "products", convolution->filter,
                               ir_as_load(stage_result(ctx, &group->stage)));
    winograd.transformed = input.named;
    winograd.products = output.named;
    winograd_measure(&winograd);
    launch_transform(&winograd, winograd_input_side(&winograd), input);
    launch_products(&winograd, input, output);
    launch_transform(&winograd, winograd_output_side(&winograd), output);
}
