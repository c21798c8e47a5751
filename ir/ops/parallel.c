#include "ir/ops/parallel.h"

#include "ir/traversal/rewrite.h"

enum {
    /* One thread is through a line of this length before a few launches have started. */
    SHORT_LINE = 64,
    PLENTY_OF_LINES = 1 << 14,
    CHUNK = 32, /* What one thread of a scan takes. */
    MOST_SCAN_LEVELS = 3,
};

static IrList counters(IrContext *ctx, int count) {
    IrVector all = {0};
    while (all.count < count)
        ir_push(ctx, &all, op_counter(ctx, "line"));
    return ir_finish(all);
}

OpLines op_lines(IrContext *ctx, IrList lines, const IrNode *length) {
    return (OpLines){lines, counters(ctx, lines.count), length};
}

bool op_wants_threads(const Op *op, IrList lines, const IrNode *length) {
    return op->lowering.has_many_threads && ir_int_or(length, INT64_MAX) > SHORT_LINE &&
           ir_int_or(ir_product(op->ctx, lines), 1) < PLENTY_OF_LINES;
}

/* Parallel loops of the variables `index` over `shape`. */
static const IrNode *in_parallel(IrContext *ctx, IrList index, IrList shape, const IrNode *body) {
    for (int i = index.count - 1; i >= 0; i--)
        body = ir_loop(ctx, IR_LOOP_PARALLEL, ir_as_var(index.items[i]), shape.items[i], body);
    return body;
}

/* The variables of lines serve several statements, and each loop needs one of its own. */
void op_add_steps(Op *op, const IrNode *statement) {
    ir_push(op->ctx, &op->statements, ir_clone(op->ctx, statement));
}

static const IrNode *along_lines(IrContext *ctx, OpLines lines, const IrNode *position,
                                 const IrNode *body) {
    return in_parallel(ctx, ir_list_append(ctx, lines.line, position),
                       ir_list_append(ctx, lines.lines, lines.length), body);
}

/* The load of a new variable of one thread, and the statement that gives `body` that variable. */
static const IrNode *variable(IrContext *ctx, const char *name, DType dtype) {
    return ir_load(ctx, ir_buffer(ctx, name, dtype, IR_EMPTY, NULL), IR_EMPTY);
}

static const IrNode *with_variable(IrContext *ctx, const IrNode *load, const IrNode *start,
                                   const IrNode *body) {
    return ir_allocate(ctx, ir_as_load(load)->buffer,
                       OP_STEPS(ctx, op_assign(ctx, load, start), body));
}

static const IrNode *of_line(Op *op, const OpTensor *tensor, OpLines lines, IrList index) {
    return op_read(op, tensor, ir_list_concat(op->ctx, lines.line, index));
}

/* ---- Sorting ---- */

/* An even number, so that the result ends in the half where the positions began. */
static const IrNode *merge_passes(IrContext *ctx, const IrNode *length) {
    int64_t literal, passes = 0;
    if (!ir_get_int(length, &literal)) {
        const IrNode *zeros =
            ir_math(ctx, IR_INTRINSIC_CLZ, ir_binary_int(ctx, IR_BIT_OR, length, 1));
        return ir_binary_int(ctx, IR_BIT_AND, ir_sub(ctx, ir_int64(ctx, 65), zeros), ~1);
    }
    for (int64_t rest = literal - 1; rest > 0; rest /= 4)
        passes += 2;
    return ir_int64(ctx, passes);
}

const OpTensor *op_start_order(Op *op, IrList lines, const IrNode *length) {
    IrContext *ctx = op->ctx;
    OpStage *start =
        op_stage(op, "order", ir_list_concat(ctx, lines, IR_LIST(ctx, ir_int64(ctx, 2), length)));
    return op_compute(start, ir_list_last(start->index));
}

static const IrNode *precedes(IrContext *ctx, OpOrder order, const IrNode *first,
                              const IrNode *second) {
    return ir_substitute_all(ctx, order.precedes, IR_LIST(ctx, order.first, order.second),
                             IR_LIST(ctx, first, second));
}

/* In each pass, an element finds by bisection how many of the neighbouring run go before it. That
 * and its place in its own run give its place in the two together. */
const IrNode *op_parallel_sort(Op *op, OpLines lines, const OpTensor *positions, OpOrder order,
                               int64_t count) {
    IrContext *ctx = op->ctx;
    const IrNode *pass = op_counter(ctx, "level"), *rank = op_counter(ctx, "rank"),
                 *bit = op_counter(ctx, "bit"), *passed = variable(ctx, "passed", DTYPE_INT64),
                 *one = ir_int64(ctx, 1), *kept = count > 0 ? ir_int64(ctx, count) : lines.length;
    const IrNode *width = ir_binary(ctx, IR_SHIFT_LEFT, one, pass),
                 *from = ir_binary_int(ctx, IR_FLOOR_MOD, pass, 2),
                 *offset = ir_binary(ctx, IR_BIT_AND, rank, ir_add_int(ctx, width, -1)),
                 *start = ir_sub(ctx, rank, offset),
                 *other_start = ir_binary(ctx, IR_BIT_XOR, start, width),
                 *other_length =
                     ir_min(ctx, ir_min(ctx, width, kept), ir_sub(ctx, lines.length, other_start)),
                 *trial = ir_add(ctx, passed, ir_binary(ctx, IR_SHIFT_RIGHT, width, bit));
    const IrNode *own = of_line(op, positions, lines, IR_LIST(ctx, from, rank)),
                 *other = of_line(
                     op, positions, lines,
                     IR_LIST(ctx, from, ir_add_int(ctx, ir_add(ctx, other_start, trial), -1))),
                 *goes_before = ir_if_then_else(ctx, ir_lt(ctx, start, other_start),
                                                precedes(ctx, order, other, own),
                                                ir_not(ctx, precedes(ctx, order, own, other))),
                 *search = op_for(
                     ctx, bit, ir_add_int(ctx, pass, 1),
                     ir_if(ctx, ir_le(ctx, trial, other_length),
                           ir_if(ctx, goes_before, op_assign(ctx, passed, trial), NULL), NULL));
    const IrNode *place = ir_add(ctx, offset, passed),
                 *target = of_line(op, positions, lines,
                                   IR_LIST(ctx, ir_sub(ctx, one, from),
                                           ir_add(ctx, ir_min(ctx, start, other_start), place))),
                 *move = with_variable(ctx, passed, ir_int64(ctx, 0),
                                       OP_STEPS(ctx, search,
                                                ir_if(ctx, ir_lt(ctx, place, kept),
                                                      op_assign(ctx, target, own), NULL)));
    return op_for(ctx, pass, merge_passes(ctx, lines.length),
                  along_lines(ctx, lines, rank, ir_if(ctx, ir_lt(ctx, offset, kept), move, NULL)));
}

/* ---- Scanning ---- */

OpScan op_start_scan(IrContext *ctx, const IrNode *identity) {
    return (OpScan){.position = op_counter(ctx, "position"),
                    .identity = identity,
                    .before = IR_NODE(ir_var(ctx, "before", identity->type)),
                    .after = IR_NODE(ir_var(ctx, "after", identity->type))};
}

/* Takes `count` positions from `first` in order, starting from the total `start`. `last` follows,
 * with `scan.after` as the total of them all. */
static const IrNode *scan_serially(Op *op, OpScan scan, const IrNode *first, const IrNode *count,
                                   const IrNode *start, const IrNode *last) {
    IrContext *ctx = op->ctx;
    const IrNode *total = variable(ctx, "total", ir_dtype(scan.identity)),
                 *step = op_counter(ctx, "step"),
                 *body = ir_let(ctx, ir_as_var(scan.before), total,
                                OP_STEPS(ctx,
                                         op_assign(ctx, total, scan.combine(op, total, scan.value)),
                                         scan.record));
    body =
        op_for(ctx, step, count, ir_substitute(ctx, body, scan.position, ir_add(ctx, first, step)));
    return with_variable(ctx, total, start,
                         ir_substitute(ctx, OP_STEPS(ctx, body, last), scan.after, total));
}

/* Each chunk is totalled, those totals are scanned, and each chunk starts again from the result. */
static void scan_in_chunks(Op *op, OpLines lines, OpScan scan, int levels) {
    IrContext *ctx = op->ctx;
    const IrNode *nothing = ir_nothing(ctx), *size = ir_int64(ctx, CHUNK);
    if (!levels || ir_int_or(lines.length, INT64_MAX) <= SHORT_LINE) {
        op_add_steps(op, in_parallel(ctx, lines.line, lines.lines,
                                     scan_serially(op, scan, ir_int64(ctx, 0), lines.length,
                                                   scan.identity, nothing)));
        return;
    }
    OpLines chunks = {lines.lines, lines.line,
                      op_simplify(op, ir_ceil_div(ctx, lines.length, size))};
    OpScan outer = op_start_scan(ctx, scan.identity), unrecorded = scan;
    const OpTensor *totals = op_temporary(op, "totals", ir_dtype(scan.identity),
                                          ir_list_append(ctx, lines.lines, chunks.length));
    outer.value = of_line(op, totals, lines, IR_LIST(ctx, outer.position));
    outer.combine = scan.combine;
    outer.record = op_assign(ctx, outer.value, outer.before);
    unrecorded.record = nothing;
    const IrNode *first = ir_mul(ctx, outer.position, size),
                 *count = ir_min(ctx, size, ir_sub(ctx, lines.length, first));
    op_add_steps(op, along_lines(ctx, chunks, outer.position,
                                 scan_serially(op, unrecorded, first, count, scan.identity,
                                               op_assign(ctx, outer.value, scan.after))));
    scan_in_chunks(op, chunks, outer, levels - 1);
    op_add_steps(op, along_lines(ctx, chunks, outer.position,
                                 scan_serially(op, scan, first, count, outer.value, nothing)));
}

void op_parallel_scan(Op *op, OpLines lines, OpScan scan) {
    scan_in_chunks(op, lines, scan, MOST_SCAN_LEVELS);
}

/* ---- Scattering ---- */

/* The positions are sorted by their targets, and the first of each target runs all of its updates.
 */
void op_parallel_updates(Op *op, OpLines lines, const IrNode *position, const IrNode *target,
                         IrList inner, IrList inner_shape, const IrNode *update) {
    IrContext *ctx = op->ctx;
    const OpTensor *targets = op_temporary(op, "targets", DTYPE_INT64,
                                           ir_list_append(ctx, lines.lines, lines.length)),
                   *positions = op_start_order(op, lines.lines, lines.length);
    const IrNode *key = of_line(op, targets, lines, IR_LIST(ctx, position)),
                 *second = op_counter(ctx, "second");
    op_add_steps(op, along_lines(ctx, lines, position, op_assign(ctx, key, target)));
    OpOrder order = {position, second, ir_lt(ctx, key, ir_substitute(ctx, key, position, second))};
    op_add_steps(op, op_parallel_sort(op, lines, positions, order, 0));

    const IrNode *rank = op_counter(ctx, "rank"), *next = variable(ctx, "next", DTYPE_INT64),
                 *sorted = of_line(op, positions, lines, IR_LIST(ctx, ir_int64(ctx, 0), rank)),
                 *own = ir_substitute(ctx, key, position, sorted),
                 *leads = ir_if_then_else(
                     ctx, ir_binary_int(ctx, IR_GT, rank, 0),
                     ir_ne(ctx, ir_substitute(ctx, own, rank, ir_add_int(ctx, rank, -1)), own),
                     ir_bool(ctx, true)),
                 *follows = ir_if_then_else(ctx, ir_lt(ctx, next, lines.length),
                                            ir_eq(ctx, ir_substitute(ctx, own, rank, next), own),
                                            ir_bool(ctx, false));
    update = ir_let(ctx, ir_as_var(position), ir_substitute(ctx, sorted, rank, next), update);
    const IrNode *run = ir_new_while(
        ctx, ctx->span,
        (IrWhile){.condition = follows, .body = OP_STEPS(ctx, update, op_increment(ctx, next))});
    op_add_steps(
        op, along_lines(ctx, lines, rank,
                        in_parallel(ctx, inner, inner_shape,
                                    ir_if(ctx, leads, with_variable(ctx, next, rank, run), NULL))));
}
