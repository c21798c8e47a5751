/* Elements become unsigned keys of the same order. A short line is then sorted by counting the
 * smaller keys of each, which runs in vectors, and a long one by radix sort. A GPU merges long
 * lines on many threads. */
#include "ir/ops/order.h"

#include "ir/ops/parallel.h"

/* A line is short if it has no more elements than a digit has values. It is counted in whole
 * vectors of up to LANES keys. */
enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, LANES = 16 };

const IrNode *op_line_length(const OpAxes *axes) {
    return ir_product(axes->op->ctx, axes->reduced);
}

const IrNode *op_line_element(const OpAxes *axes, IrList kept, const IrNode *position) {
    IrContext *ctx = axes->op->ctx;
    IrList reduced = op_unflatten_index(ctx, axes->reduced, position);
    return op_read(axes->op, axes->tensor, op_interleave(ctx, axes->is_reduced, reduced, kept));
}

static const IrNode *key_of(IrContext *ctx, const IrNode *value) {
    DType dtype = ir_dtype(value), word = {DTYPE_CODE_UINT, dtype.bits > 32 ? 64 : 32, 1};
    if (!dtype_is_float(dtype) && !dtype_is_signed(dtype))
        return ir_cast(ctx, word, value);
    value = dtype_is_float(dtype) ? op_widen(ctx, value)
                                  : ir_cast(ctx, dtype.bits > 32 ? dtype : DTYPE_INT32, value);
    const IrNode *bits =
        ir_typed_intrinsic(ctx, IR_INTRINSIC_REINTERPRET, word, IR_LIST(ctx, value));
    const IrNode *middle = ir_int(ctx, word, (int64_t)(UINT64_C(1) << (word.bits - 1)));
    if (!dtype_is_float(dtype))
        return ir_binary(ctx, IR_BIT_XOR, bits, middle);
    /* Both zeros have the key `middle`. */
    const IrNode *key =
        ir_select(ctx, op_with(ctx, IR_LT, value, 0), ir_math(ctx, IR_INTRINSIC_BITWISE_NOT, bits),
                  ir_binary(ctx, IR_BIT_OR, bits, middle));
    return ir_select(ctx, op_is_nan(ctx, value), ir_highest(ctx, word), key);
}

/* A tensor with the kept axes, and then the positions. */
static const OpTensor *keys_of(const OpAxes *axes, bool is_descending) {
    IrContext *ctx = axes->op->ctx;
    OpStage *stage =
        op_stage(axes->op, "keys", ir_list_append(ctx, axes->kept, op_line_length(axes)));
    IrList kept = ir_list_slice(stage->index, 0, axes->kept.count);
    const IrNode *key = key_of(ctx, op_line_element(axes, kept, ir_list_last(stage->index)));
    return op_compute(stage, is_descending ? ir_math(ctx, IR_INTRINSIC_BITWISE_NOT, key) : key);
}

/* The sorting of the first `length` positions in one line of `order`. */
typedef struct {
    IrContext *ctx;
    OpStage *stage;
    const OpTensor *order;
    const IrNode *length;
    /* Each has two sides, which the passes read and write in turn. */
    const OpTensor *keys, *positions;
    const OpTensor *counts;
} Line;

static const IrNode *on_side(const Line *line, const OpTensor *tensor, const IrNode *side,
                             const IrNode *place) {
    return OP_OWN(line->stage, tensor, side, place);
}

static const IrNode *clear_counts(const Line *line, const IrNode *extent) {
    IrContext *ctx = line->ctx;
    const IrNode *i = op_counter(ctx, "value");
    return op_for(ctx, i, extent,
                  op_assign(ctx, OP_OWN(line->stage, line->counts, i), ir_int64(ctx, 0)));
}

static const IrNode *whole_vectors(IrContext *ctx, const IrNode *length) {
    return ir_mul_int(ctx, ir_ceil_div(ctx, length, ir_int64(ctx, LANES)), LANES);
}

/* Equal keys have one rank, and take the places from there on in turn. */
static const IrNode *sort_by_rank(const Line *line) {
    IrContext *ctx = line->ctx;
    OpStage *stage = line->stage;
    IrList room = IR_LIST(ctx, whole_vectors(ctx, ir_list_last(line->counts->shape)));
    const OpTensor *ranks = op_scratch(stage, "ranks", DTYPE_INT32, room),
                   *padded = op_scratch(stage, "padded", line->keys->dtype, room);
    const IrNode *first = ir_int64(ctx, 0), *lanes = whole_vectors(ctx, line->length);

    const IrNode *i = op_counter(ctx, "lane");
    const IrNode *key =
        ir_if_then_else(ctx, ir_lt(ctx, i, line->length), on_side(line, line->keys, first, i),
                        ir_int(ctx, padded->dtype, 0));
    const IrNode *start = op_for(ctx, i, lanes,
                                 OP_STEPS(ctx, op_assign(ctx, OP_OWN(stage, padded, i), key),
                                          op_assign(ctx, OP_OWN(stage, ranks, i), first)));

    i = op_counter(ctx, "lane");
    const IrNode *other = op_counter(ctx, "other"), *rank = OP_OWN(stage, ranks, i);
    const IrNode *is_smaller =
        ir_lt(ctx, on_side(line, line->keys, first, other), OP_OWN(stage, padded, i));
    const IrNode *tally =
        op_assign(ctx, rank, ir_add(ctx, rank, ir_cast(ctx, DTYPE_INT32, is_smaller)));
    tally = op_for(ctx, other, line->length, op_for(ctx, i, lanes, tally));

    i = op_counter(ctx, "next");
    rank = ir_cast(ctx, DTYPE_INT64, OP_OWN(stage, ranks, i));
    const IrNode *taken = OP_OWN(stage, line->counts, rank);
    const IrNode *place = op_assign(ctx, OP_OWN(stage, line->order, ir_add(ctx, rank, taken)),
                                    on_side(line, line->positions, first, i));
    return OP_STEPS(ctx, start, tally, clear_counts(line, line->length),
                    op_for(ctx, i, line->length, OP_STEPS(ctx, place, op_increment(ctx, taken))));
}

/* The count of the keys that have the same digit as the one at `place`. */
static const IrNode *count_of_digit(const Line *line, const IrNode *side, const IrNode *place,
                                    const IrNode *least, const IrNode *shift) {
    IrContext *ctx = line->ctx;
    const IrNode *above = ir_sub(ctx, on_side(line, line->keys, side, place), least);
    const IrNode *digit =
        ir_binary_int(ctx, IR_BIT_AND, ir_binary(ctx, IR_SHIFT_RIGHT, above, shift), DIGITS - 1);
    return OP_OWN(line->stage, line->counts, ir_cast(ctx, DTYPE_INT64, digit));
}

/* Moves the elements from `side` to the other, in the order of one digit. */
static const IrNode *radix_pass(const Line *line, const IrNode *side, const IrNode *least,
                                const IrNode *shift) {
    IrContext *ctx = line->ctx;
    const IrNode *digits = ir_int64(ctx, DIGITS), *i = op_counter(ctx, "next");
    const IrNode *tally = op_for(ctx, i, line->length,
                                 op_increment(ctx, count_of_digit(line, side, i, least, shift)));

    i = op_counter(ctx, "digit");
    const IrNode *total = op_variable(line->stage, "total", DTYPE_INT64),
                 *count = OP_OWN(line->stage, line->counts, i);
    const IrNode *to_start = OP_STEPS(ctx, op_assign(ctx, total, ir_add(ctx, total, count)),
                                      op_assign(ctx, count, ir_sub(ctx, total, count)));
    to_start =
        OP_STEPS(ctx, op_assign(ctx, total, ir_int64(ctx, 0)), op_for(ctx, i, digits, to_start));

    i = op_counter(ctx, "next");
    const IrNode *place = op_counter(ctx, "place"), *other = ir_sub(ctx, ir_int64(ctx, 1), side);
    count = count_of_digit(line, side, i, least, shift);
    const IrNode *move = OP_STEPS(
        ctx, op_assign(ctx, count, ir_add_int(ctx, place, 1)),
        op_assign(ctx, on_side(line, line->keys, other, place), on_side(line, line->keys, side, i)),
        op_assign(ctx, on_side(line, line->positions, other, place),
                  on_side(line, line->positions, side, i)));
    return OP_STEPS(ctx, clear_counts(line, digits), tally, to_start,
                    op_for(ctx, i, line->length, ir_let(ctx, ir_as_var(place), count, move)));
}

/* The digits are those of a key's distance from the least, so close keys need few passes. */
static const IrNode *sort_by_digits(const Line *line) {
    IrContext *ctx = line->ctx;
    DType word = line->keys->dtype;
    const IrNode *least = op_variable(line->stage, "least", word),
                 *most = op_variable(line->stage, "most", word),
                 *passes = op_variable(line->stage, "passes", DTYPE_INT64);
    const IrNode *i = op_counter(ctx, "next"), *zero = ir_int64(ctx, 0),
                 *key = on_side(line, line->keys, zero, i);
    const IrNode *measure =
        OP_STEPS(ctx, op_assign(ctx, least, ir_highest(ctx, word)), op_assign(ctx, most, zero),
                 op_assign(ctx, passes, zero),
                 op_for(ctx, i, line->length,
                        OP_STEPS(ctx, op_assign(ctx, least, ir_min(ctx, least, key)),
                                 op_assign(ctx, most, ir_max(ctx, most, key)))));

    const IrNode *pass = op_counter(ctx, "pass"),
                 *shift = ir_cast(ctx, word, ir_mul_int(ctx, pass, DIGIT_BITS));
    const IrNode *differs = ir_binary_int(
        ctx, IR_NE, ir_binary(ctx, IR_SHIFT_RIGHT, ir_sub(ctx, most, least), shift), 0);
    const IrNode *step =
        OP_STEPS(ctx, radix_pass(line, ir_binary_int(ctx, IR_FLOOR_MOD, pass, 2), least, shift),
                 op_increment(ctx, passes));

    i = op_counter(ctx, "rank");
    const IrNode *sorted =
        on_side(line, line->positions, ir_binary_int(ctx, IR_FLOOR_MOD, passes, 2), i);
    return OP_STEPS(
        ctx, measure,
        op_for(ctx, pass, ir_int64(ctx, word.bits / DIGIT_BITS), ir_if(ctx, differs, step, NULL)),
        op_for(ctx, i, line->length, op_assign(ctx, OP_OWN(line->stage, line->order, i), sorted)));
}

/* Sorts the first `length` positions in the stage's line of `order`, by the line `kept` of `keys`.
 */
static const IrNode *sort_line(OpStage *stage, const OpTensor *order, const IrNode *length,
                               const OpTensor *keys, IrList kept) {
    IrContext *ctx = stage->op->ctx;
    const IrNode *room = ir_list_last(order->shape), *first = ir_int64(ctx, 0);
    IrList sides = IR_LIST(ctx, ir_int64(ctx, 2), room);
    Line line = {ctx,
                 stage,
                 order,
                 length,
                 op_scratch(stage, "moved_keys", keys->dtype, sides),
                 op_scratch(stage, "positions", DTYPE_INT64, sides),
                 op_scratch(stage, "counts", DTYPE_INT64,
                            IR_LIST(ctx, ir_binary_int(ctx, IR_MIN, room, DIGITS)))};
    const IrNode *i = op_counter(ctx, "next"), *position = OP_OWN(stage, order, i);
    const IrNode *load =
        OP_STEPS(ctx, op_assign(ctx, on_side(&line, line.positions, first, i), position),
                 op_assign(ctx, on_side(&line, line.keys, first, i),
                           op_read(stage->op, keys, ir_list_append(ctx, kept, position))));
    const IrNode *is_short = ir_binary_int(ctx, IR_LE, ir_min(ctx, length, room), DIGITS);
    const IrNode *sort = ir_int_or(room, INT64_MAX) <= DIGITS ? sort_by_rank(&line)
                         : ir_as_int(length)
                             ? sort_by_digits(&line)
                             : ir_if(ctx, is_short, sort_by_rank(&line), sort_by_digits(&line));
    return OP_STEPS(ctx, op_for(ctx, i, length, load), sort);
}

static const OpTensor *all_positions(const OpAxes *axes, IrList lines) {
    OpStage *stage =
        op_stage(axes->op, "order", ir_list_append(axes->op->ctx, lines, op_line_length(axes)));
    return op_compute(stage, ir_list_last(stage->index));
}

/* For each line, a key that `count` of its keys do not exceed, and as a rule not many more. The
 * keys are dealt into that many groups, and it is the largest of the groups' least. */
static const OpTensor *bounds_of(const OpAxes *axes, const OpTensor *keys, int64_t count) {
    Op *op = axes->op;
    IrContext *ctx = op->ctx;
    OpStage *groups =
        op_stage(op, "group_least", ir_list_append(ctx, axes->kept, ir_int64(ctx, count)));
    const IrNode *round =
        op_reduce_axis(groups, ir_binary_int(ctx, IR_FLOOR_DIV, op_line_length(axes), count));
    const IrNode *position =
        ir_add(ctx, ir_mul_int(ctx, round, count), ir_list_last(groups->index));
    const OpTensor *least =
        op_reduce(groups, IR_MIN,
                  op_read(op, keys, ir_list_with(ctx, groups->index, axes->kept.count, position)));
    OpStage *bound = op_stage(op, "bound", axes->kept);
    const IrNode *group = op_reduce_axis(bound, ir_int64(ctx, count));
    return op_reduce(bound, IR_MAX, OP_OWN(bound, least, group));
}

/* Sorts only the positions whose keys are within the bound. */
static const OpTensor *order_first(const OpAxes *axes, const OpTensor *keys, int64_t count) {
    Op *op = axes->op;
    IrContext *ctx = op->ctx;
    const OpTensor *bounds = bounds_of(axes, keys, count);
    OpStage *stage = op_stage(op, "select", axes->kept);
    const OpTensor *order =
        op_scratch(stage, "order", DTYPE_INT64, IR_LIST(ctx, op_line_length(axes)));
    const IrNode *found = op_variable(stage, "found", DTYPE_INT64), *i = op_counter(ctx, "next"),
                 *length = op_counter(ctx, "length");
    /* Each position is written, and then kept or not, so that no branch depends on the data. */
    const IrNode *is_within = ir_le(ctx, OP_OWN(stage, keys, i), op_own(stage, bounds, IR_EMPTY));
    const IrNode *consider =
        OP_STEPS(ctx, op_assign(ctx, OP_OWN(stage, order, found), i),
                 op_assign(ctx, found, ir_add(ctx, found, ir_cast(ctx, DTYPE_INT64, is_within))));
    op_run(stage, OP_STEPS(ctx, op_assign(ctx, found, ir_int64(ctx, 0)),
                           op_for(ctx, i, op_line_length(axes), consider),
                           ir_let(ctx, ir_as_var(length), found,
                                  sort_line(stage, order, length, keys, stage->index))));
    return order;
}

/* The first `count` ranks of the positions that `op_parallel_sort` has sorted. */
static const OpTensor *sorted_side(Op *op, const OpTensor *positions, IrList lines,
                                   const IrNode *count) {
    OpStage *stage = op_stage(op, "sorted", ir_list_append(op->ctx, lines, count));
    return op_compute(
        stage, op_read(op, positions,
                       ir_list_insert(op->ctx, stage->index, lines.count, ir_int64(op->ctx, 0))));
}

static OpOrder by_keys(Op *op, const OpTensor *keys, IrList kept) {
    IrContext *ctx = op->ctx;
    const IrNode *first = op_counter(ctx, "first"), *second = op_counter(ctx, "second");
    return (OpOrder){first, second,
                     ir_lt(ctx, op_read(op, keys, ir_list_append(ctx, kept, first)),
                           op_read(op, keys, ir_list_append(ctx, kept, second)))};
}

static const OpTensor *order_on_threads(const OpAxes *axes, const OpTensor *keys, int64_t count) {
    Op *op = axes->op;
    OpLines lines = op_lines(op->ctx, axes->kept, op_line_length(axes));
    const OpTensor *positions = op_start_order(op, lines.lines, lines.length);
    op_add_steps(op, op_parallel_sort(op, lines, positions, by_keys(op, keys, lines.line), count));
    return sorted_side(op, positions, lines.lines,
                       count > 0 ? ir_int64(op->ctx, count) : lines.length);
}

const OpTensor *op_order_lines(const OpAxes *axes, bool is_descending, int64_t count) {
    const OpTensor *keys = keys_of(axes, is_descending);
    if (op_wants_threads(axes->op, axes->kept, op_line_length(axes)))
        return order_on_threads(axes, keys, count);
    if (count > 0)
        return order_first(axes, keys, count);
    const OpTensor *order = all_positions(axes, axes->kept);
    OpStage *stage = op_stage(axes->op, "sort", axes->kept);
    op_run(stage, sort_line(stage, order, op_line_length(axes), keys, stage->index));
    return order;
}

/* Stable sorts by each column, from the last, leave the rows in dictionary order. */
const OpTensor *op_order_rows(const OpAxes *axes) {
    Op *op = axes->op;
    IrContext *ctx = op->ctx;
    const OpTensor *keys = keys_of(axes, false);
    const IrNode *columns = ir_product(ctx, axes->kept), *done = op_counter(ctx, "column"),
                 *length = op_line_length(axes);
    IrList column =
        op_unflatten_index(ctx, axes->kept, ir_sub(ctx, ir_add_int(ctx, columns, -1), done));
    if (op_wants_threads(op, IR_EMPTY, length)) {
        const OpTensor *positions = op_start_order(op, IR_EMPTY, length);
        const IrNode *sort = op_parallel_sort(op, op_lines(ctx, IR_EMPTY, length), positions,
                                              by_keys(op, keys, column), 0);
        op_add_steps(op, op_for(ctx, done, columns, sort));
        return sorted_side(op, positions, IR_EMPTY, length);
    }
    const OpTensor *order = all_positions(axes, IR_EMPTY);
    OpStage *stage = op_stage(op, "sort", IR_EMPTY);
    op_run(stage, op_for(ctx, done, columns, sort_line(stage, order, length, keys, column)));
    return order;
}
