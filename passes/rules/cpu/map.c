/* Schedules a stage with no reduction: vectors along its last axis, and threads over the others. */
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/rules/rules.h"

/* A long last axis is cut into chunks of this many elements, when the others give too few tasks. */
enum { CHUNK = 1024, FEW_TASKS = 16 };
enum { UNROLLED_VECTORS = 8 };

/* Whether `condition` holds for all values of the axis between two for which it does. */
static bool is_convex(Scheduler *scheduler, const IrNode *condition, const IrAxis *axis) {
    const IrBinary *test = ir_as_binary(condition);
    const IrNode *stride, *rest;
    return test && test->op >= IR_LT && test->op <= IR_GE && ir_is_pure(condition) &&
           dtype_equal(ir_dtype(test->left), DTYPE_INT64) &&
           arith_split_linear(scheduler->arith, ir_sub(scheduler->ctx, test->left, test->right),
                              axis->var, &stride, &rest);
}

/* A vector loop over `lane`, with a copy free of masks for where the padding does not reach. */
static const IrNode *unmasked_loop(Scheduler *scheduler, const IrAxis *lane, const IrNode *body) {
    IrContext *ctx = scheduler->ctx;
    const IrNode *is_inside = NULL, *plain = body;
    IR_EACH (IrNode, condition, rule_guards(ctx, body))
        if (ir_contains(ctx, condition, axis_var(lane)) && is_convex(scheduler, condition, lane)) {
            is_inside =
                ir_and(ctx, is_inside, ir_substitute(ctx, condition, axis_var(lane), lane->min));
            is_inside = ir_and(
                ctx, is_inside,
                ir_substitute(ctx, condition, axis_var(lane), ir_add_int(ctx, lane->extent, -1)));
            plain = ir_substitute(ctx, plain, condition, ir_bool(ctx, true));
        }
    return ir_if(ctx, is_inside, rule_loop(scheduler, IR_LOOP_VECTORIZED, lane, plain),
                 rule_loop(scheduler, IR_LOOP_VECTORIZED, lane, body));
}

/* Masks are slow on some CPUs, so a short row rather ends with a vector that overlaps. */
static const IrNode *vector_loop(Scheduler *scheduler, const Stage *stage, const IrAxis *axis,
                                 int lanes, const IrNode *body) {
    IrContext *ctx = scheduler->ctx;
    int64_t extent = ir_int_or(axis->extent, INT32_MAX);
    bool is_padded = false;
    IR_EACH (IrNode, condition, rule_guards(ctx, body))
        is_padded |= ir_contains(ctx, condition, axis_var(axis));
    if (extent < lanes || (extent % lanes == 0 && (!is_padded || extent <= 4 * (int64_t)lanes)) ||
        extent > CHUNK ||
        (extent % lanes && !rule_choose_flag(scheduler, stage, "vectorize_map.overlap", true)))
        return unmasked_loop(scheduler, axis, body);
    const IrAxis *step = rule_fixed_axis(scheduler, "step", int_ceil_div(extent, lanes)),
                 *lane = rule_fixed_axis(scheduler, "lane", lanes);
    if (!is_padded) {
        const IrAxis *whole = rule_fixed_axis(scheduler, axis->var->name, extent / lanes * lanes);
        const IrNode *start = ir_substitute(ctx, body, axis_var(axis), axis_var(whole)),
                     *end = ir_substitute(ctx, body, axis_var(axis),
                                          ir_add_int(ctx, axis_var(lane), extent - lanes));
        return ir_sequence(ctx, IR_LIST(ctx, rule_loop(scheduler, IR_LOOP_VECTORIZED, whole, start),
                                        rule_loop(scheduler, IR_LOOP_VECTORIZED, lane, end)));
    }
    body = ir_substitute(
        ctx, body, axis_var(axis),
        ir_add(ctx, rule_step_start(ctx, axis_var(step), lanes, extent), axis_var(lane)));
    /* Unrolled, each vector's mask is a constant. */
    if (extent <= UNROLLED_VECTORS * (int64_t)lanes)
        return rule_loop(scheduler, IR_LOOP_UNROLLED, step,
                         rule_loop(scheduler, IR_LOOP_VECTORIZED, lane, body));
    return rule_loop(scheduler, IR_LOOP_SERIAL, step, unmasked_loop(scheduler, lane, body));
}

/* A row of a few elements: a plain loop, an unrolled one, or one masked vector. */
static const IrNode *short_row_loop(Scheduler *scheduler, const Stage *stage, const IrAxis *axis,
                                    const IrNode *body) {
    enum { PLAIN, UNROLLED, MASKED };
    int64_t way = rule_choose(scheduler, stage, "vectorize_map.short_row",
                              ir_int_or(axis->extent, 0) < 4 ? PLAIN : MASKED,
                              CANDIDATES(PLAIN, UNROLLED, MASKED));
    return way == MASKED
               ? unmasked_loop(scheduler, axis, body)
               : rule_loop(scheduler, way == PLAIN ? IR_LOOP_SERIAL : IR_LOOP_UNROLLED, axis, body);
}

/* The loop along the last axis, which may take several vectors at a step. */
static const IrNode *row_loop(Scheduler *scheduler, const Stage *stage, const IrAxis *axis,
                              const IrNode *body) {
    IrContext *ctx = scheduler->ctx;
    int lanes = target_lanes(scheduler->target, stage->output->dtype);
    int64_t extent = ir_int_or(axis->extent, 0), most = 1;
    if (ir_as_int(axis->extent) && (extent < lanes || extent < 4))
        return short_row_loop(scheduler, stage, axis, body);
    while (extent && most < UNROLLED_VECTORS && extent % (2 * most * lanes) == 0)
        most *= 2;
    Candidates counts = {0};
    for (int64_t count = 1; count <= most; count *= 2)
        VECTOR_PUSH(ctx->arena, &counts, count);
    int64_t count = rule_choose(scheduler, stage, "vectorize_map.unroll", 1, counts);
    if (count == 1)
        return vector_loop(scheduler, stage, axis, lanes, body);
    IrList axes = IR_LIST(ctx, &rule_fixed_axis(scheduler, "step", extent / count / lanes)->node,
                          &rule_fixed_axis(scheduler, "vector", count)->node,
                          &rule_fixed_axis(scheduler, "lane", lanes)->node);
    body = ir_substitute(ctx, body, axis_var(axis), rule_position(scheduler, axes));
    body = rule_loop(scheduler, IR_LOOP_UNROLLED, ir_as_axis(axes.items[1]),
                     unmasked_loop(scheduler, stage_last(axes), body));
    return rule_loop(scheduler, IR_LOOP_SERIAL, ir_as_axis(axes.items[0]), body);
}

/* The length of the pieces of the last axis that threads share, or 0 to leave it whole. */
static int64_t choose_chunk(Scheduler *scheduler, const Stage *stage, IrList outer, double work) {
    if (!rule_is_worth_threads(scheduler, work) ||
        ir_int_or(stage_last(stage->spatial)->extent, INT32_MAX) <= CHUNK)
        return 0;
    return rule_choose(scheduler, stage, "vectorize_map.chunk",
                       size_estimate(scheduler->ctx, outer) < FEW_TASKS ? CHUNK : 0,
                       CANDIDATES(0, 256, 1024, 4096, 16384));
}

/* Transposes a square of vectors, by swapping ever smaller blocks between pairs of them. */
static IrList transposed(IrContext *ctx, IrList vectors) {
    int count = vectors.count;
    for (int block = count / 2; block; block /= 2) {
        IrVector next = {0};
        for (int row = 0; row < count; row++) {
            IrVector order = {0};
            for (int lane = 0; lane < count; lane++)
                ir_push(ctx, &order,
                        ir_int(ctx, DTYPE_INT32,
                               (lane & block ? count : 0) + (lane & ~block) + (row & block)));
            IrShuffle shuffle = {
                .vectors = IR_LIST(ctx, vectors.items[row & ~block], vectors.items[row | block]),
                .indices = ir_finish(order)};
            ir_push(ctx, &next, ir_new_shuffle(ctx, IR_NO_SPAN, shuffle));
        }
        vectors = ir_finish(next);
    }
    return vectors;
}

/* Fills `square` with the load's elements from `corner`, turned to run as the output does. */
static const IrNode *turn_square(Scheduler *scheduler, Crossing crossing, const IrBuffer *square,
                                 IrList corner) {
    IrContext *ctx = scheduler->ctx;
    const IrBuffer *source = crossing.load->buffer;
    IrBuffer draft = *source;
    draft.shape = IR_LIST(ctx, ir_buffer_span(ctx, source));
    draft.offset = NULL;
    const IrBuffer *flat = ir_as_buffer(ir_commit(ctx, &draft.node));
    const IrNode *offset = arith_simplify(scheduler->arith,
                                          ir_buffer_offset(ctx, source, crossing.load->indices)),
                 *one = ir_int64(ctx, 1);
    IrVector rows = {0}, stores = {0};
    for (int i = 0; i < crossing.lanes; i++)
        ir_push(
            ctx, &rows,
            IR_NODE(ir_scalar_var(ctx, "row", dtype_with_lanes(source->dtype, crossing.lanes))));
    IR_EACH (IrNode, column, transposed(ctx, ir_finish(rows)))
        ir_push(ctx, &stores,
                ir_store(ctx, square,
                         IR_LIST(ctx, ir_int64(ctx, stores.count),
                                 ir_ramp(ctx, ir_int64(ctx, 0), one, crossing.lanes)),
                         column));
    const IrNode *body = ir_sequence(ctx, ir_finish(stores));
    for (int i = crossing.lanes - 1; i >= 0; i--) {
        const IrNode *start = ir_substitute_all(
            ctx, offset, IR_LIST(ctx, axis_var(crossing.across), axis_var(crossing.along)),
            IR_LIST(ctx, corner.items[0], ir_add_int(ctx, corner.items[1], i)));
        body = ir_let(ctx, ir_as_var(rows.items[i]),
                      ir_load(ctx, flat, IR_LIST(ctx, ir_ramp(ctx, start, one, crossing.lanes))),
                      body);
    }
    return ir_new_declare(ctx, ctx->span, (IrDeclare){.buffer = flat, .body = body});
}

static void map_squares(Scheduler *scheduler, const Stage *stage, Crossing crossing) {
    IrContext *ctx = scheduler->ctx;
    int lanes = crossing.lanes;
    const IrAxis *axes[] = {crossing.across, crossing.along}, *steps[2], *inner[2];
    const IrNode *corner[2], *positions[2];
    for (int i = 0; i < 2; i++) {
        int64_t extent = ir_int_or(axes[i]->extent, 0);
        steps[i] = rule_fixed_axis(scheduler, "square", int_ceil_div(extent, lanes));
        inner[i] = rule_fixed_axis(scheduler, i ? "lane" : "row", lanes);
        corner[i] = rule_step_start(ctx, axis_var(steps[i]), lanes, extent);
        positions[i] = ir_add(ctx, corner[i], axis_var(inner[i]));
    }
    const IrBuffer *square = rule_buffer(scheduler, "square", crossing.load->buffer->dtype,
                                         (int64_t[]){lanes, lanes, 0});
    const IrNode *element =
        ir_load(ctx, square, IR_LIST(ctx, axis_var(inner[0]), axis_var(inner[1])));
    const IrNode *store =
        ir_substitute_all(ctx, ir_store(ctx, stage->output, stage->indices, stage->value),
                          IR_LIST(ctx, axis_var(axes[0]), axis_var(axes[1]), &crossing.load->node),
                          IR_LIST(ctx, positions[0], positions[1], element));
    store =
        rule_loop(scheduler, rule_cost(ctx, stage->value) < 8 ? IR_LOOP_UNROLLED : IR_LOOP_SERIAL,
                  inner[0], rule_loop(scheduler, IR_LOOP_VECTORIZED, inner[1], store));
    const IrNode *body = ir_allocate(
        ctx, square,
        ir_sequence(ctx, IR_LIST(ctx, turn_square(scheduler, crossing, square, (IrList){corner, 2}),
                                 store)));

    /* The longer side is the outer loop, so that the lines of the shorter stay in the cache.
     * Squares that overlap must be written by one thread. */
    int outside = rule_choose_flag(scheduler, stage, "transpose_squares.columns_outside",
                                   ir_int_or(axes[1]->extent, 0) > ir_int_or(axes[0]->extent, 0));
    IrList outer = ir_list_without(ctx, stage->spatial, stage->spatial.count - 1);
    outer = ir_list_without(ctx, outer, ir_list_find(outer, &crossing.across->node));
    body = rule_loop(scheduler, IR_LOOP_SERIAL, steps[!outside], body);
    if (ir_int_or(axes[outside]->extent, 0) % lanes)
        body = rule_loop(scheduler, IR_LOOP_SERIAL, steps[outside], body);
    else
        outer = ir_list_append(ctx, outer, &steps[outside]->node);
    rule_emit(scheduler, rule_task_nest(scheduler, stage, outer,
                                        2 * rule_thread_work(scheduler, stage), body));
}

static bool find_squares(Scheduler *scheduler, const Stage *stage, Crossing *out) {
    const IrLoad *largest = rule_largest_load(scheduler->ctx, stage->value);
    return largest && largest->buffer->dtype.bits >= 32 &&
           rule_find_crossing(scheduler, stage,
                              target_lanes(scheduler->target, largest->buffer->dtype), out);
}

typedef struct {
    const IrBuffer *buffer, *turned;
    int dimension;
} Turn;

static const IrNode *load_turned(IrRewriter *rewriter, const IrNode *node) {
    const Turn *turn = rewriter->state;
    const IrLoad *load = ir_as_load(ir_rewrite_children(rewriter, node));
    if (load->buffer != turn->buffer)
        return &load->node;
    return ir_load(rewriter->ctx, turn->turned,
                   stage_move_last(rewriter->ctx, load->indices, turn->dimension));
}

static Stage turning(Scheduler *scheduler, const IrBuffer *buffer, int dimension) {
    IrContext *ctx = scheduler->ctx;
    Stage copy = stage_over(ctx, scheduler->arith, "channels_last",
                            ir_buffer(ctx, "channels_last", buffer->dtype,
                                      stage_move_last(ctx, buffer->shape, dimension), NULL));
    copy.value = ir_load(ctx, buffer, stage_move_back(ctx, copy.indices, dimension));
    return copy;
}

const IrNode *rule_turn_buffer(Scheduler *scheduler, const IrNode *node, const IrBuffer *buffer,
                               int dimension) {
    Stage copy = turning(scheduler, buffer, dimension);
    ir_push(scheduler->ctx, &scheduler->section->buffers, &copy.output->node);
    rule_map(scheduler, copy);
    Turn turn = {buffer, copy.output, dimension};
    return ir_rewrite(
        &(IrRewriter){.ctx = scheduler->ctx, .state = &turn, .on = {[IR_LOAD] = load_turned}},
        node);
}

/* A stage that would gather most of a buffer one number at a time, since padding or windows rule
 * squares out, is quicker from a transposed copy. */
static void turn_operand(Scheduler *scheduler, Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    const IrLoad *load = rule_largest_load(ctx, stage->value);
    const IrAxis *along = stage_last(stage->spatial);
    if (!load || !ir_as_int(ir_product(ctx, load->buffer->shape)) ||
        !ir_as_int(rule_count(scheduler, stage->spatial)) ||
        size_estimate(ctx, stage->spatial) < size_estimate(ctx, load->buffer->shape))
        return;
    for (int i = 0; i < load->indices.count - 1; i++) {
        const IrNode *stride, *rest;
        if (!arith_split_linear(scheduler->arith, load->indices.items[i], along->var, &stride,
                                &rest) ||
            !ir_is_int(stride, 1))
            continue;
        Stage copy = turning(scheduler, load->buffer, i);
        copy.spatial = rule_merge_axes(scheduler, &copy, copy.spatial);
        if (copy.spatial.count && find_squares(scheduler, &copy, &(Crossing){0}) &&
            rule_choose_flag(scheduler, stage, "choose_algorithm.turn_operand", true))
            stage->value = rule_turn_buffer(scheduler, stage->value, load->buffer, i);
        return;
    }
}

void rule_copy_ahead(Scheduler *scheduler, Stage *stage, const IrNode *weight, IrList axes) {
    IrContext *ctx = scheduler->ctx;
    Stage copy = {.name = "turned", .span = stage->span, .value = weight};
    IR_EACH (IrAxis, axis, axes)
        if (ir_contains(ctx, weight, axis_var(axis)))
            copy.spatial = ir_list_append(ctx, copy.spatial, &axis->node);
    stage_add_output(ctx, &copy);
    ir_push(ctx, &scheduler->ahead->buffers, &copy.output->node);
    Scheduler ahead = rule_enter(scheduler, scheduler->ahead, scheduler->ahead->is_in_parallel);
    rule_map(&ahead, copy);
    stage->value =
        ir_substitute(ctx, stage->value, weight, ir_load(ctx, copy.output, copy.indices));
}

void rule_map(Scheduler *scheduler, Stage stage) {
    IrContext *ctx = scheduler->ctx;
    stage.spatial = rule_merge_axes(scheduler, &stage, stage.spatial);
    const IrAxis *last = stage_last(stage.spatial);
    if (!last) {
        rule_emit(scheduler, ir_store(ctx, stage.output, stage.indices, stage.value));
        return;
    }
    Crossing crossing;
    if (!find_squares(scheduler, &stage, &crossing)) {
        turn_operand(scheduler, &stage);
    } else if (rule_choose_flag(scheduler, &stage, "choose_algorithm.squares", true)) {
        map_squares(scheduler, &stage, crossing);
        return;
    }
    const IrNode *body = ir_store(ctx, stage.output, stage.indices, stage.value);
    IrList outer = ir_list_slice(stage.spatial, 0, stage.spatial.count - 1);
    double work = rule_thread_work(scheduler, &stage);
    int64_t size = choose_chunk(scheduler, &stage, outer, work);
    if (size) {
        Pieces chunks = rule_cut(scheduler, last->extent, size, "chunk", last->var->name);
        body = ir_substitute(ctx, body, axis_var(last), chunks.position);
        outer = ir_list_append(ctx, outer, &chunks.outer->node);
        last = chunks.inner;
    }
    IrList guards = rule_guards(ctx, body);
    body = row_loop(scheduler, &stage, last, body);
    body = rule_unswitch(ctx, body, guards, IR_LIST(ctx, &last->node));
    rule_emit(scheduler, rule_task_nest(scheduler, &stage, outer, work, body));
}

bool rule_elementwise(Scheduler *scheduler, Stage stage, const Contraction *tiled) {
    (void)tiled;
    if (!stage.init)
        rule_map(scheduler, stage);
    return !stage.init;
}
