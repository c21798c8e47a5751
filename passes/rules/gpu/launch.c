#include "passes/rules/gpu/launch.h"

#include "ir/traversal/walk.h"

enum { UNROLLED_TURNS = 4, LARGEST_JOINED_SIZE = 20000 };

Launch gpu_launch(Scheduler *scheduler) {
    return (Launch){.scheduler = scheduler,
                    .thread = axis_fixed(scheduler->arith, "thread", GPU_THREADS),
                    .is_whole = !scheduler->is_in_parallel};
}

static const IrBuffer *add_buffer(Launch *launch, const char *name, DType dtype, IrList shape,
                                  const int64_t *extents, const char *scope) {
    IrContext *ctx = launch->scheduler->ctx;
    for (; *extents; extents++)
        shape = ir_list_append(ctx, shape, ir_int64(ctx, *extents));
    const IrBuffer *buffer = ir_buffer(ctx, name, dtype, shape, scope);
    ir_push(ctx, &launch->buffers, &buffer->node);
    return buffer;
}

const IrBuffer *gpu_shared(Launch *launch, const char *name, DType dtype, const int64_t *extents) {
    return add_buffer(launch, name, dtype, IR_EMPTY, extents, "shared");
}

const IrBuffer *gpu_registers(Launch *launch, const char *name, DType dtype,
                              const int64_t *extents) {
    return add_buffer(launch, name, dtype, IR_LIST(launch->scheduler->ctx, launch->thread->extent),
                      extents, "local");
}

IrList gpu_own(const Launch *launch, IrList indices) {
    return ir_list_insert(launch->scheduler->ctx, indices, 0, axis_var(launch->thread));
}

const IrNode *gpu_bind(IrContext *ctx, IrDimension dimension, const IrAxis *axis,
                       const IrNode *body) {
    return ir_new_for(ctx, ctx->span,
                      (IrFor){.min = axis->min,
                              .extent = axis->extent,
                              .var = axis->var,
                              .body = body,
                              .loop_kind = IR_LOOP_THREAD_BINDING,
                              .thread = ir_dimension_tag(dimension)});
}

const IrNode *gpu_phase(const Launch *launch, const IrNode *body) {
    return gpu_bind(launch->scheduler->ctx, IR_THREAD_X, launch->thread, body);
}

static double shared_bytes(IrContext *ctx, const IrNode *statement) {
    double bytes = 0;
    IR_EACH (IrAllocate, allocate, ir_collect(ctx, statement, IR_ALLOCATE))
        if (ir_is_shared(allocate->buffer))
            bytes += size_bytes(ctx, allocate->buffer);
    return bytes;
}

/* The body of a launch that has a single block, and no warps. */
static const IrNode *lone_block(IrContext *ctx, const IrNode *statement) {
    const IrFor *block = ir_as_for(statement);
    if (!block || ir_dimension_of(block->thread) != IR_BLOCK_X || !ir_is_int(block->extent, 1) ||
        statement->size > LARGEST_JOINED_SIZE)
        return NULL;
    IR_EACH (IrFor, loop, ir_collect(ctx, block->body, IR_FOR))
        if (ir_dimension_of(loop->thread) == IR_THREAD_Y)
            return NULL;
    return block->body;
}

/* A barrier costs far less than a launch. */
static void join_lone_blocks(IrContext *ctx, IrVector *statements) {
    const IrNode *second =
        statements->count > 1 ? lone_block(ctx, statements->items[statements->count - 1]) : NULL;
    const IrNode *first = second ? lone_block(ctx, statements->items[statements->count - 2]) : NULL;
    if (!first || shared_bytes(ctx, first) + shared_bytes(ctx, second) > GPU_SHARED_BYTES / 2.)
        return;
    IrFor block = *ir_as_for(statements->items[--statements->count - 1]);
    block.body = ir_sequence(ctx, IR_LIST(ctx, first, second));
    statements->items[statements->count - 1] = ir_commit(ctx, &block.node);
}

static void emit_launch(Launch *launch, BlockWork work) {
    Scheduler *scheduler = launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrNode *body =
        ir_close_body(ctx, (IrKernelBody){ir_finish(launch->buffers), IR_LIST(ctx, work.body)});
    IrList axes = IR_EMPTY;
    IR_EACH (IrAxis, axis, work.axes) {
        if (ir_is_int(axis->extent, 0))
            return;
        if (ir_is_int(axis->extent, 1))
            body = ir_substitute(ctx, body, axis_var(axis), axis->min);
        else
            axes = ir_list_append(ctx, axes, &axis->node);
    }
    /* Only x has room for any number of blocks, so the others take no axis that is known to be
     * long. */
    IrVector outer = {0};
    for (; axes.count > 1 && outer.count < 2 &&
           ir_int_or(ir_as_axis(axes.items[0])->extent, 0) <= UINT16_MAX;
         axes = ir_list_slice(axes, 1, axes.count))
        ir_push(ctx, &outer, axes.items[0]);
    const IrAxis *block = axis_create(scheduler->arith, "block", axes_count(ctx, axes));
    body = gpu_bind(ctx, IR_BLOCK_X, block, axes_at(ctx, body, axes, axis_var(block)));
    for (IrDimension dimension = IR_BLOCK_Y; outer.count; dimension++)
        body = gpu_bind(ctx, dimension, ir_as_axis(outer.items[--outer.count]), body);
    rule_emit(scheduler, body);
    join_lone_blocks(ctx, &scheduler->section->statements);
}

void gpu_emit(Launch *launch, BlockWork work) {
    Scheduler *scheduler = launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    if (launch->is_whole) {
        emit_launch(launch, work);
        return;
    }
    const IrNode *phases = rule_nest(scheduler, IR_LOOP_SERIAL, work.axes, work.body);
    rule_emit(scheduler,
              ir_close_body(ctx, (IrKernelBody){ir_finish(launch->buffers), IR_LIST(ctx, phases)}));
}

const IrAxis *gpu_pieces(Scheduler *scheduler, const char *name, const IrNode *count,
                         int64_t size) {
    return axis_create(scheduler->arith, name,
                       ir_ceil_div(scheduler->ctx, count, ir_int64(scheduler->ctx, size)));
}

const IrNode *gpu_within(IrContext *ctx, const IrNode *piece, int64_t size, const IrNode *offset) {
    return ir_add(ctx, ir_mul_int(ctx, piece, size), offset);
}

const IrNode *gpu_count(Scheduler *scheduler, IrList axes) {
    return axes_count(scheduler->ctx, axes_bounded(scheduler->arith, axes));
}

double gpu_estimate(Scheduler *scheduler, IrList axes) {
    return size_estimate(scheduler->ctx, axes_bounded(scheduler->arith, axes));
}

const IrNode *gpu_at(Scheduler *scheduler, const IrNode *statement, IrList axes,
                     const IrNode *position) {
    IrContext *ctx = scheduler->ctx;
    IrList bounded = axes_bounded(scheduler->arith, axes),
           digits = axes_digits(ctx, bounded, position);
    statement = ir_substitute_all(ctx, statement, ir_axis_vars(ctx, axes), digits);
    for (int i = 0; i < axes.count; i++)
        if (bounded.items[i] != axes.items[i])
            statement = ir_if(ctx, ir_lt(ctx, digits.items[i], ir_as_axis(axes.items[i])->extent),
                              statement, NULL);
    const IrNode *is_inside = ir_lt(ctx, position, axes_count(ctx, bounded));
    return ir_if(ctx, arith_prove(scheduler->arith, is_inside) ? NULL : is_inside, statement, NULL);
}

/* One turn of the threads, of the many that `*turn` counts. */
static const IrNode *take_turn(Launch *launch, IrList axes, const IrNode *statement,
                               const IrAxis **turn) {
    Scheduler *scheduler = launch->scheduler;
    *turn = gpu_pieces(scheduler, "turn", gpu_count(scheduler, axes), GPU_THREADS);
    return gpu_at(
        scheduler, statement, axes,
        gpu_within(scheduler->ctx, axis_var(*turn), GPU_THREADS, axis_var(launch->thread)));
}

const IrNode *gpu_share(Launch *launch, IrList axes, const IrNode *statement) {
    const IrAxis *turn;
    statement = take_turn(launch, axes, statement, &turn);
    bool is_short = ir_int_or(turn->extent, INT32_MAX) <= UNROLLED_TURNS;
    return gpu_phase(launch,
                     rule_loop(launch->scheduler, is_short ? IR_LOOP_UNROLLED : IR_LOOP_SERIAL,
                               turn, statement));
}

BlockWork gpu_spread(Launch *launch, IrList axes, const IrNode *statement) {
    if (!launch->is_whole)
        return (BlockWork){.body = gpu_share(launch, axes, statement)};
    const IrAxis *turn;
    statement = take_turn(launch, axes, statement, &turn);
    return (BlockWork){IR_LIST(launch->scheduler->ctx, &turn->node), gpu_phase(launch, statement)};
}

void gpu_emit_each(Scheduler *scheduler, IrList axes, const IrNode *statement) {
    Launch launch = gpu_launch(scheduler);
    gpu_emit(&launch, gpu_spread(&launch, axes, statement));
}

int gpu_lanes(Scheduler *scheduler, const IrNode *node, IrList axes, int most) {
    IrContext *ctx = scheduler->ctx;
    const IrAxis *axis = axes_last(axes);
    if (!axis)
        return 1;
    IR_EACH (IrSelect, select, ir_collect(ctx, node, IR_SELECT))
        if (select->is_lazy && ir_contains(ctx, select->condition, axis_var(axis)))
            return 1;
    IrList loads = ir_collect(ctx, node, IR_LOAD);
    if (ir_as_store(node))
        loads = ir_list_append(ctx, loads,
                               ir_load(ctx, ir_as_store(node)->buffer, ir_as_store(node)->indices));
    int lanes = most;
    IR_EACH (IrLoad, load, loads) {
        const IrNode *stride = operand_stride(scheduler->arith, load, axis);
        if (ir_is_int(stride, 0))
            continue;
        /* Lanes may share an element, but neighbouring threads do a scattered access better. */
        if (!ir_is_int(stride, 1)) {
            lanes = (int)int_gcd(lanes, operand_sharing(scheduler->arith, &load->node, axis));
            continue;
        }
        while (lanes * dtype_bytes(load->buffer->dtype) > GPU_VECTOR_BYTES)
            lanes /= 2;
    }
    while (lanes > 1 &&
           !arith_prove_equal(scheduler->arith,
                              ir_binary_int(ctx, IR_FLOOR_MOD, axis->extent, lanes), axis->min))
        lanes /= 2;
    return lanes;
}

const IrNode *gpu_in_vectors(Scheduler *scheduler, const IrNode *node, IrList *axes,
                             const IrAxis *lane) {
    IrContext *ctx = scheduler->ctx;
    int64_t lanes = ir_int_or(lane->extent, 1);
    if (lanes == 1)
        return node;
    const IrAxis *last = axes_last(*axes),
                 *vector = axis_create(scheduler->arith, last->var->name,
                                       ir_floor_div(ctx, last->extent, lane->extent));
    *axes = ir_list_with(ctx, *axes, axes->count - 1, &vector->node);
    return ir_substitute(ctx, node, axis_var(last),
                         gpu_within(ctx, axis_var(vector), lanes, axis_var(lane)));
}

const IrNode *gpu_assign(IrContext *ctx, const IrNode *load, const IrNode *value) {
    return ir_store(ctx, ir_as_load(load)->buffer, ir_as_load(load)->indices, value);
}

static const IrNode *if_inside(Scheduler *scheduler, const IrNode *statement, IrList axes,
                               const IrNode *position) {
    const IrNode *is_inside = ir_lt(scheduler->ctx, position, axes_count(scheduler->ctx, axes));
    return ir_if(scheduler->ctx, arith_prove(scheduler->arith, is_inside) ? NULL : is_inside,
                 axes_at(scheduler->ctx, statement, axes, position), NULL);
}

const IrNode *gpu_store_quad(Scheduler *scheduler, const IrNode *store, const IrList sides[2],
                             const IrNode *row, const IrNode *quad, const IrAxis *lane) {
    IrList columns = sides[1];
    int lanes = (int)ir_int_or(lane->extent, 1);
    if (gpu_lanes(scheduler, store, columns, lanes) == lanes) {
        store = gpu_in_vectors(scheduler, store, &columns, lane);
        store = if_inside(scheduler, rule_loop(scheduler, IR_LOOP_VECTORIZED, lane, store), columns,
                          quad);
    } else {
        store = if_inside(scheduler, store, columns,
                          gpu_within(scheduler->ctx, quad, lanes, axis_var(lane)));
        store = rule_loop(scheduler, IR_LOOP_UNROLLED, lane, store);
    }
    return if_inside(scheduler, store, sides[0], row);
}

double gpu_capacity(const Launch *launch) {
    return launch->is_whole ? 2. * GPU_THREADS * plan_threads(launch->scheduler) : GPU_THREADS;
}
