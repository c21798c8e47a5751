#include "passes/rules/gpu/warps.h"

#include "ir/attribute.h"
#include "passes/gpu/converge.h"
#include "passes/gpu/kernel.h"

enum { BANK_VECTORS = 8, THREADS_IN_ROW = 4 };

Warps warps_start(Launch *launch, int count) {
    Arith *arith = launch->scheduler->arith;
    return (Warps){launch, axis_fixed(arith, "warp", count),
                   axis_fixed(arith, "member", IR_WARP_SIZE)};
}

const IrNode *warps_close(const Warps *warps, IrList statements) {
    IrContext *ctx = warps->launch->scheduler->ctx;
    const IrNode *body =
        ir_close_body(ctx, (IrKernelBody){ir_finish(warps->registers), statements});
    return gpu_bind(ctx, IR_THREAD_Y, warps->warp, gpu_bind(ctx, IR_THREAD_X, warps->member, body));
}

const IrBuffer *warps_registers(Warps *warps, const char *name, DType dtype,
                                const int64_t *extents) {
    const IrBuffer *buffer = rule_buffer(warps->launch->scheduler, name, dtype, extents);
    ir_push(warps->launch->scheduler->ctx, &warps->registers, &buffer->node);
    return buffer;
}

const IrNode *warps_set_all(const Warps *warps, const IrBuffer *registers, const IrNode *value) {
    Scheduler *scheduler = warps->launch->scheduler;
    Stage all = stage_over(scheduler->ctx, scheduler->arith, registers->name, registers);
    return rule_nest(scheduler, IR_LOOP_UNROLLED, all.spatial,
                     ir_store(scheduler->ctx, registers, all.indices, value));
}

static const IrNode *quotient(IrContext *ctx, const IrNode *value, int64_t divisor) {
    return ir_binary_int(ctx, IR_FLOOR_DIV, value, divisor);
}

static const IrNode *rest(IrContext *ctx, const IrNode *value, int64_t divisor) {
    return ir_binary_int(ctx, IR_FLOOR_MOD, value, divisor);
}

static int vector_lanes(const Operand *operand) {
    return GPU_VECTOR_BYTES / dtype_bytes(ir_dtype(operand->value));
}

int warps_terms(const Operand *operand) { return 2 * vector_lanes(operand); }

void warps_add_slab(Warps *warps, Operand *operand, const char *name, int copies, int places,
                    int terms) {
    operand->slab = gpu_shared(warps->launch, name, ir_dtype(operand->value),
                               operand->runs_deep ? (int64_t[]){copies, places, terms, 0}
                                                  : (int64_t[]){copies, terms, places, 0});
}

/* The indices of the element at `offset` within a vector of a line. Lines that start in the same
 * bank have different rotations. */
static IrList slab_index(IrContext *ctx, const Operand *operand, const IrNode *copy,
                         const IrNode *line, const IrNode *vector, const IrNode *offset) {
    int64_t lanes = vector_lanes(operand),
            ring = int_gcd(ir_int_or(ir_list_last(operand->slab->shape), 0) / lanes, BANK_VECTORS);
    const IrNode *rotated = ir_add(ctx, vector, quotient(ctx, line, BANK_VECTORS / ring));
    vector = gpu_within(ctx, quotient(ctx, vector, ring), ring, rest(ctx, rotated, ring));
    return IR_LIST(ctx, copy, line, gpu_within(ctx, vector, lanes, offset));
}

/* One element of one thread's share of a fill. */
typedef struct {
    const IrAxis *turn, *lane;
    IrList axes; /* The line of the slab, and the run of `lane` within it. */
    const IrNode *value;
    IrList index;
} Share;

/* The value at `first + offset`. What is left of the axes is compared in 32 bits, once for all the
 * offsets. */
static const IrNode *zero_past(Scheduler *scheduler, const IrNode *value, IrList axes,
                               const IrNode *first, const IrAxis *offset) {
    IrContext *ctx = scheduler->ctx;
    const IrNode *count = axes_count(ctx, axes), *position = ir_add(ctx, first, axis_var(offset)),
                 *exists = ir_lt(ctx, position, count);
    value = axes_at(ctx, value, axes, position);
    if (arith_prove(scheduler->arith, exists))
        return value;
    if (!ir_as_int(count)) {
        const IrNode *left =
            ir_max(ctx, ir_min(ctx, ir_sub(ctx, count, first), offset->extent), offset->min);
        exists = ir_lt(ctx, ir_cast(ctx, DTYPE_INT32, axis_var(offset)),
                       ir_cast(ctx, DTYPE_INT32, left));
    }
    return ir_if_then_else(ctx, exists, value, ir_int(ctx, ir_dtype(value), 0));
}

static Share share_of(const Warps *warps, const Operand *operand, Corner corner) {
    Scheduler *scheduler = warps->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    bool is_deep = operand->runs_deep;
    int lanes = gpu_operand_lanes(scheduler, operand), in_vector = vector_lanes(operand) / lanes;
    const IrAxis *line = axis_create(scheduler->arith, "line", operand->slab->shape.items[1]),
                 *run = gpu_pieces(scheduler, "run", operand->slab->shape.items[2], lanes);
    Share share = {.lane = axis_fixed(scheduler->arith, "lane", lanes),
                   .axes = IR_LIST(ctx, &line->node, &run->node)};
    share.turn = gpu_pieces(scheduler, "turn", axes_count(ctx, share.axes),
                            ir_int_or(warps->warp->extent, 1) * IR_WARP_SIZE);
    IrList along = is_deep ? operand->depth : operand->side;
    const IrNode *first_run = arith_simplify(
        scheduler->arith, quotient(ctx, is_deep ? corner.term : corner.place, lanes));
    share.value = gpu_in_vectors(scheduler, operand->value, &along, share.lane);
    share.value = zero_past(scheduler, share.value, along, first_run, run);
    share.value = zero_past(scheduler, share.value, is_deep ? operand->side : operand->depth,
                            is_deep ? corner.place : corner.term, line);
    share.index = slab_index(
        ctx, operand, corner.copy, axis_var(line), quotient(ctx, axis_var(run), in_vector),
        gpu_within(ctx, rest(ctx, axis_var(run), in_vector), lanes, axis_var(share.lane)));
    return share;
}

static const IrNode *over_share(const Warps *warps, const Share *share, IrLoopKind kind,
                                const IrNode *statement) {
    Scheduler *scheduler = warps->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    IrList threads = IR_LIST(ctx, &share->turn->node, &warps->warp->node, &warps->member->node);
    statement = rule_loop(scheduler, IR_LOOP_VECTORIZED, share->lane, statement);
    return rule_loop(scheduler, kind, share->turn,
                     gpu_at(scheduler, statement, share->axes, axes_position(ctx, threads)));
}

const IrNode *warps_fill(Warps *warps, const Operand *operand, Corner corner) {
    Scheduler *scheduler = warps->launch->scheduler;
    Share share = share_of(warps, operand, corner);
    const IrNode *store = ir_store(scheduler->ctx, operand->slab, share.index, share.value);
    if (!gpu_is_copied(scheduler, operand))
        return over_share(warps, &share, IR_LOOP_SERIAL, store);
    return gpu_annotate(scheduler->ctx, IR_KEY_ASYNCHRONOUS, 1,
                        over_share(warps, &share, IR_LOOP_UNROLLED, store));
}

Transfer warps_transfer(Warps *warps, const Operand *operand, Corner corner) {
    IrContext *ctx = warps->launch->scheduler->ctx;
    if (gpu_is_copied(warps->launch->scheduler, operand))
        return (Transfer){warps_fill(warps, operand, corner), ir_nothing(ctx)};
    Share share = share_of(warps, operand, corner);
    const IrBuffer *next = warps_registers(
        warps, "next", operand->slab->dtype,
        (int64_t[]){ir_int_or(share.turn->extent, 1), ir_int_or(share.lane->extent, 1), 0});
    IrList own = IR_LIST(ctx, axis_var(share.turn), axis_var(share.lane));
    return (Transfer){
        over_share(warps, &share, IR_LOOP_UNROLLED, ir_store(ctx, next, own, share.value)),
        over_share(warps, &share, IR_LOOP_UNROLLED,
                   ir_store(ctx, operand->slab, share.index, ir_load(ctx, next, own)))};
}

const IrNode *warps_commit(IrContext *ctx) {
    return ir_evaluate(ctx, ir_gpu_call(ctx, IR_GPU_COMMIT_COPIES, IR_EMPTY));
}

const IrNode *warps_await(IrContext *ctx, int pending) {
    const IrNode *wait =
        ir_gpu_call(ctx, IR_GPU_AWAIT_COPIES, IR_LIST(ctx, ir_int(ctx, DTYPE_INT32, pending)));
    return ir_sequence(ctx, IR_LIST(ctx, ir_evaluate(ctx, wait), gpu_barrier(ctx)));
}

/* `indices`, and then a vector of `lanes` from `first`. */
static IrList with_vector(IrContext *ctx, IrList indices, int first, int lanes) {
    return ir_list_append(ctx, indices,
                          ir_ramp(ctx, ir_int64(ctx, first), ir_int64(ctx, 1), lanes));
}

static const IrNode *dtype_of(IrContext *ctx, const IrNode *value) {
    return ir_string(ctx, dtype_name(ctx->arena, ir_dtype(value)));
}

/* Eight threads name the lines of each quarter of the fragment. The quarters of the left operand go
 * first along its side, and those of the right one first along the terms. */
const IrNode *warps_load(const Warps *warps, IrPlace registers, const Operand *operand, int side,
                         Corner corner) {
    IrContext *ctx = warps->launch->scheduler->ctx;
    int lanes = vector_lanes(operand);
    bool is_deep = operand->runs_deep, goes_down_first = is_deep == (side == ROWS);
    const IrNode *member = axis_var(warps->member), *quarter = quotient(ctx, member, HALF_FRAGMENT),
                 *halves[] = {quotient(ctx, quarter, 2), rest(ctx, quarter, 2)};
    const IrNode *line = ir_add(ctx, is_deep ? corner.place : corner.term,
                                gpu_within(ctx, halves[goes_down_first], HALF_FRAGMENT,
                                           rest(ctx, member, HALF_FRAGMENT))),
                 *vector = ir_add(ctx, quotient(ctx, is_deep ? corner.term : corner.place, lanes),
                                  halves[!goes_down_first]);
    IrList index = slab_index(ctx, operand, corner.copy, line, vector, ir_int64(ctx, 0));
    index = ir_list_with(ctx, index, 2, ir_ramp(ctx, index.items[2], ir_int64(ctx, 1), lanes));
    const IrNode *row = ir_load(ctx, operand->slab, index);
    return ir_store(ctx, registers.buffer, with_vector(ctx, registers.indices, 0, lanes),
                    ir_gpu_call(ctx, IR_GPU_LOAD_MATRICES,
                                IR_LIST(ctx, dtype_of(ctx, row), row, ir_bool(ctx, !is_deep))));
}

/* One instruction, which adds to the four totals in the row `index` of `totals`. */
static const IrNode *add_product(IrContext *ctx, const IrBuffer *totals, IrList index, IrPlace left,
                                 const IrNode *right) {
    int lanes = GPU_VECTOR_BYTES / dtype_bytes(left.buffer->dtype);
    index = with_vector(ctx, index, 0, 2 * PAIR);
    const IrNode *total = ir_load(ctx, totals, index);
    IrList arguments =
        IR_LIST(ctx, dtype_of(ctx, total),
                ir_load(ctx, left.buffer, with_vector(ctx, left.indices, 0, lanes)), right, total);
    return ir_store(ctx, totals, index, ir_gpu_call(ctx, IR_GPU_WARP_PRODUCT, arguments));
}

const IrNode *warps_multiply(IrContext *ctx, const IrBuffer *totals, const IrNode *row,
                             const IrNode *column, IrPlace left, IrPlace right) {
    int lanes = GPU_VECTOR_BYTES / dtype_bytes(left.buffer->dtype) / 2;
    IrVector halves = {0};
    for (int half = 0; half < 2; half++) {
        IrList index = IR_LIST(ctx, row, gpu_within(ctx, column, 2, ir_int64(ctx, half)));
        const IrNode *columns =
            ir_load(ctx, right.buffer, with_vector(ctx, right.indices, half * lanes, lanes));
        ir_push(ctx, &halves, add_product(ctx, totals, index, left, columns));
    }
    return ir_sequence(ctx, ir_finish(halves));
}

const IrNode *warps_sum_terms(IrContext *ctx, const IrBuffer *totals, const IrNode *row,
                              IrPlace left) {
    DType dtype = left.buffer->dtype;
    const IrNode *ones =
        ir_broadcast(ctx, ir_float(ctx, dtype, 1), GPU_VECTOR_BYTES / dtype_bytes(dtype) / 2);
    return add_product(ctx, totals, IR_LIST(ctx, row, ir_int64(ctx, 0)), left, ones);
}

const IrNode *warps_own_row(const Warps *warps) {
    return quotient(warps->launch->scheduler->ctx, axis_var(warps->member), THREADS_IN_ROW);
}

const IrNode *warps_own_column(const Warps *warps) {
    IrContext *ctx = warps->launch->scheduler->ctx;
    return ir_mul_int(ctx, rest(ctx, axis_var(warps->member), THREADS_IN_ROW), PAIR);
}

/* The spare columns put the four rows that are stored at once in different banks. */
Strips warps_add_strips(const Warps *warps, const IrBuffer *totals) {
    Arith *arith = warps->launch->scheduler->arith;
    IrContext *ctx = arith_context(arith);
    int64_t width = ir_int_or(totals->shape.items[1], 0) * HALF_FRAGMENT;
    Strips strips = {totals, axis_fixed(arith, "row", FRAGMENT),
                     axis_fixed(arith, "quad", width / QUAD), axis_fixed(arith, "lane", QUAD)};
    const IrBuffer *shared = gpu_shared(
        warps->launch, "strips", totals->dtype,
        (int64_t[]){ir_int_or(warps->warp->extent, 1), FRAGMENT, width + HALF_FRAGMENT, 0});
    strips.total =
        ir_load(ctx, shared,
                IR_LIST(ctx, axis_var(warps->warp), axis_var(strips.row),
                        gpu_within(ctx, axis_var(strips.quad), QUAD, axis_var(strips.lane))));
    return strips;
}

static const IrNode *store_strip(const Warps *warps, const Strips *strips, const IrNode *strip) {
    Scheduler *scheduler = warps->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrAxis *block = axis_create(scheduler->arith, "block", strips->totals->shape.items[1]),
                 *half = axis_fixed(scheduler->arith, "half", 2),
                 *lane = axis_fixed(scheduler->arith, "lane", PAIR);
    IrList from = IR_LIST(ctx, strip, axis_var(block),
                          gpu_within(ctx, axis_var(half), PAIR, axis_var(lane))),
           to = IR_LIST(ctx, axis_var(warps->warp),
                        gpu_within(ctx, axis_var(half), HALF_FRAGMENT, warps_own_row(warps)),
                        gpu_within(ctx, axis_var(block), HALF_FRAGMENT,
                                   ir_add(ctx, warps_own_column(warps), axis_var(lane))));
    const IrNode *store =
        ir_store(ctx, ir_as_load(strips->total)->buffer, to, ir_load(ctx, strips->totals, from));
    return rule_nest(scheduler, IR_LOOP_UNROLLED, IR_LIST(ctx, &block->node, &half->node),
                     rule_loop(scheduler, IR_LOOP_VECTORIZED, lane, store));
}

const IrNode *warps_over_strips(const Warps *warps, const Strips *strips, const IrAxis *strip,
                                const IrNode *statement) {
    Scheduler *scheduler = warps->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    IrList quads = IR_LIST(ctx, &strips->row->node, &strips->quad->node);
    const IrAxis *turn = gpu_pieces(scheduler, "turn", axes_count(ctx, quads), IR_WARP_SIZE);
    statement = axes_at(ctx, statement, quads,
                        gpu_within(ctx, axis_var(turn), IR_WARP_SIZE, axis_var(warps->member)));
    IrList steps = IR_LIST(ctx, store_strip(warps, strips, axis_var(strip)),
                           rule_loop(scheduler, IR_LOOP_SERIAL, turn, statement));
    return rule_loop(scheduler, IR_LOOP_UNROLLED, strip, ir_sequence(ctx, steps));
}
