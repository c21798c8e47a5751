/* Elements become unsigned keys of the same order. A short line is then sorted by counting the
 * smaller keys of each, which runs in vectors, and a long one by radix sort. A GPU merges long
 * lines on many threads. The first few of a line are found one after another, by reductions. */
#include "ir/ops/order.h"

#include "ir/ops/parallel.h"

/* A line is short if it has no more elements than a digit has values. It is counted in whole
 * vectors of up to LANES keys, which meet RIVALS other keys at a step. */
enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, LANES = 16, RIVALS = 4 };
/* Up to this many ranks cost less as two reductions each than as a sort. */
enum { FEW_RANKS = 4 };
/* A search for small keys skips a run of this many if their least is too large. */
enum { RUN = 32 };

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

/* The lines of a tensor, and the direction to sort them in. */
typedef struct {
    const OpAxes *axes;
    bool is_descending;
} Keys;

static const IrNode *key_at(Keys keys, IrList kept, const IrNode *position) {
    IrContext *ctx = keys.axes->op->ctx;
    const IrNode *key = key_of(ctx, op_line_element(keys.axes, kept, position));
    return keys.is_descending ? ir_math(ctx, IR_INTRINSIC_BITWISE_NOT, key) : key;
}

/* A tensor with the kept axes, and then the positions. */
static const OpTensor *store_keys(Keys keys) {
    const OpAxes *axes = keys.axes;
    OpStage *stage =
        op_stage(axes->op, "keys", ir_list_append(axes->op->ctx, axes->kept, op_line_length(axes)));
    IrList kept = ir_list_slice(stage->index, 0, axes->kept.count);
    return op_compute(stage, key_at(keys, kept, ir_list_last(stage->index)));
}

const OpTensor *op_keys(const OpAxes *axes) { return store_keys((Keys){axes}); }

/* ---- Sorting one line ---- */

/* The sorting of `length` positions into one line of `order`. */
typedef struct {
    IrContext *ctx;
    OpStage *stage;
    const OpTensor *order;
    const IrNode *length;
    const IrNode *next, *position, *key; /* The last two are formulas of the first, a counter. */
    /* Each has two sides, which the passes of a radix sort read and write in turn. */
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

/* Adds the number of smaller keys to each of `ranks`. */
static const IrNode *count_smaller(const Line *line, const OpTensor *keys, const OpTensor *ranks) {
    IrContext *ctx = line->ctx;
    OpStage *stage = line->stage;
    const IrNode *i = op_counter(ctx, "lane"), *step = op_counter(ctx, "step"),
                 *rank = OP_OWN(stage, ranks, i), *total = rank;
    for (int rival = 0; rival < RIVALS; rival++) {
        const IrNode *other =
            OP_OWN(stage, keys, ir_add_int(ctx, ir_mul_int(ctx, step, RIVALS), rival));
        total = ir_add(ctx, total,
                       ir_cast(ctx, DTYPE_INT32, ir_lt(ctx, other, OP_OWN(stage, keys, i))));
    }
    return op_for(ctx, step, ir_ceil_div(ctx, line->length, ir_int64(ctx, RIVALS)),
                  op_for(ctx, i, whole_vectors(ctx, line->length), op_assign(ctx, rank, total)));
}

/* Equal keys have one rank, and take the places from there on in turn. */
static const IrNode *sort_by_rank(const Line *line) {
    IrContext *ctx = line->ctx;
    OpStage *stage = line->stage;
    IrList room = IR_LIST(ctx, whole_vectors(ctx, ir_list_last(line->counts->shape)));
    const OpTensor *keys = op_scratch(stage, "padded", ir_dtype(line->key), room),
                   *ranks = op_scratch(stage, "ranks", DTYPE_INT32, room),
                   *taken = op_scratch(stage, "taken", DTYPE_INT32, room);
    const IrNode *i = line->next, *zero = ir_int64(ctx, 0);
    const IrNode *key = OP_OWN(stage, keys, i);
    const IrNode *clear = op_for(ctx, i, whole_vectors(ctx, line->length),
                                 OP_STEPS(ctx, op_assign(ctx, key, ir_highest(ctx, keys->dtype)),
                                          op_assign(ctx, OP_OWN(stage, ranks, i), zero),
                                          op_assign(ctx, OP_OWN(stage, taken, i), zero))),
                 *load = op_for(ctx, i, line->length, op_assign(ctx, key, line->key));

    const IrNode *rank = ir_cast(ctx, DTYPE_INT64, OP_OWN(stage, ranks, i)),
                 *ties = OP_OWN(stage, taken, rank), *place = ir_add(ctx, rank, ties);
    const IrNode *put =
        OP_STEPS(ctx, op_assign(ctx, OP_OWN(stage, line->order, place), line->position),
                 op_increment(ctx, ties));
    return OP_STEPS(ctx, clear, load, count_smaller(line, keys, ranks),
                    op_for(ctx, i, line->length, put));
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
    const IrNode *i = line->next, *zero = ir_int64(ctx, 0),
                 *key = on_side(line, line->keys, zero, i);
    const IrNode *load = op_for(
        ctx, i, line->length,
        OP_STEPS(ctx, op_assign(ctx, on_side(line, line->positions, zero, i), line->position),
                 op_assign(ctx, key, line->key)));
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
        ctx, load, measure,
        op_for(ctx, pass, ir_int64(ctx, word.bits / DIGIT_BITS), ir_if(ctx, differs, step, NULL)),
        op_for(ctx, i, line->length, op_assign(ctx, OP_OWN(line->stage, line->order, i), sorted)));
}

/* `line` lacks its scratch memory. Its positions must not be read from its order. */
static const IrNode *sort_line(Line line) {
    IrContext *ctx = line.ctx;
    const IrNode *room = ir_list_last(line.order->shape);
    IrList sides = IR_LIST(ctx, ir_int64(ctx, 2), room);
    line.keys = op_scratch(line.stage, "moved_keys", ir_dtype(line.key), sides);
    line.positions = op_scratch(line.stage, "positions", DTYPE_INT64, sides);
    line.counts = op_scratch(line.stage, "counts", DTYPE_INT64,
                             IR_LIST(ctx, ir_binary_int(ctx, IR_MIN, room, DIGITS)));
    if (ir_int_or(room, INT64_MAX) <= DIGITS)
        return sort_by_rank(&line);
    if (ir_as_int(line.length))
        return sort_by_digits(&line);
    return ir_if(ctx, ir_binary_int(ctx, IR_LE, ir_min(ctx, line.length, room), DIGITS),
                 sort_by_rank(&line), sort_by_digits(&line));
}

static const OpTensor *order_all(Keys keys) {
    Op *op = keys.axes->op;
    const IrNode *length = op_line_length(keys.axes), *i = op_counter(op->ctx, "next");
    OpStage *stage = op_stage(op, "sort", keys.axes->kept);
    const OpTensor *order = op_scratch(stage, "order", DTYPE_INT64, IR_LIST(op->ctx, length));
    op_run(stage,
           sort_line((Line){op->ctx, stage, order, length, i, i, key_at(keys, stage->index, i)}));
    return order;
}

/* ---- The first ranks ---- */

/* Sets `bound` to a key that `count` of the line's do not exceed, and as a rule not many more. The
 * keys are dealt into that many groups, and it is the largest of the groups' least. */
static const IrNode *find_bound(OpStage *stage, const OpTensor *keys, int64_t count,
                                const IrNode *bound) {
    IrContext *ctx = stage->op->ctx;
    const IrNode *groups = ir_int64(ctx, count), *group = op_counter(ctx, "group"),
                 *round = op_counter(ctx, "round");
    const IrNode *least =
        OP_OWN(stage, op_scratch(stage, "group_least", keys->dtype, IR_LIST(ctx, groups)), group);
    const IrNode *key = OP_OWN(stage, keys, ir_add(ctx, ir_mul_int(ctx, round, count), group));
    const IrNode *start = op_for(ctx, group, groups,
                                 op_assign(ctx, least, ir_highest(ctx, keys->dtype))),
                 *deal = op_for(ctx, group, groups, op_assign(ctx, least, ir_min(ctx, least, key))),
                 *widen =
                     op_for(ctx, group, groups, op_assign(ctx, bound, ir_max(ctx, bound, least)));
    deal = op_for(ctx, round, ir_floor_div(ctx, ir_list_last(keys->shape), groups), deal);
    return OP_STEPS(ctx, start, deal, op_assign(ctx, bound, ir_int64(ctx, 0)), widen);
}

/* Lists the positions whose keys are within the bound, and counts them in `found`. */
static const IrNode *list_within(OpStage *stage, const OpTensor *keys, const IrNode *bound,
                                 const OpTensor *list, const IrNode *found) {
    IrContext *ctx = stage->op->ctx;
    const IrNode *length = ir_list_last(keys->shape), *run = op_counter(ctx, "run"),
                 *i = op_counter(ctx, "next"), *start = ir_mul_int(ctx, run, RUN),
                 *size = ir_binary_int(ctx, IR_MIN, ir_sub(ctx, length, start), RUN),
                 *position = ir_add(ctx, start, i), *key = OP_OWN(stage, keys, position),
                 *least = op_variable(stage, "run_least", keys->dtype);
    const IrNode *measure = op_for(ctx, i, size, op_assign(ctx, least, ir_min(ctx, least, key)));
    /* Each position is written, and then kept or not, so that no branch depends on one key. */
    const IrNode *kept = ir_add(ctx, found, ir_cast(ctx, DTYPE_INT64, ir_le(ctx, key, bound)));
    const IrNode *consider =
        op_for(ctx, i, size,
               OP_STEPS(ctx, op_assign(ctx, OP_OWN(stage, list, found), position),
                        op_assign(ctx, found, kept)));
    return OP_STEPS(
        ctx, op_assign(ctx, found, ir_int64(ctx, 0)),
        op_for(ctx, run, ir_ceil_div(ctx, length, ir_int64(ctx, RUN)),
               OP_STEPS(ctx, op_assign(ctx, least, ir_highest(ctx, keys->dtype)), measure,
                        ir_if(ctx, ir_le(ctx, least, bound), consider, NULL))));
}

/* Sorts only the positions whose keys are within a bound. */
static const OpTensor *order_first(Keys source, int64_t count) {
    Op *op = source.axes->op;
    IrContext *ctx = op->ctx;
    OpStage *stage = op_stage(op, "select", source.axes->kept);
    const IrNode *i = op_counter(ctx, "next"), *key = key_at(source, stage->index, i),
                 *length = op_counter(ctx, "length");
    IrList room = IR_LIST(ctx, op_line_length(source.axes));
    const OpTensor *keys = op_scratch(stage, "keys", ir_dtype(key), room),
                   *list = op_scratch(stage, "list", DTYPE_INT64, room),
                   *order = op_scratch(stage, "order", DTYPE_INT64, room);
    const IrNode *bound = op_variable(stage, "bound", keys->dtype),
                 *found = op_variable(stage, "found", DTYPE_INT64),
                 *position = OP_OWN(stage, list, i);
    const IrNode *load = op_for(ctx, i, room.items[0], op_assign(ctx, OP_OWN(stage, keys, i), key));
    Line line = {ctx, stage, order, length, i, position, OP_OWN(stage, keys, position)};
    op_run(stage, OP_STEPS(ctx, load, find_bound(stage, keys, count, bound),
                           list_within(stage, keys, bound, list, found),
                           ir_let(ctx, ir_as_var(length), ir_binary_int(ctx, IR_MAX, found, count),
                                  sort_line(line))));
    return order;
}

/* For each line, the key and the position of one rank. Both are NULL before the first. */
typedef struct {
    const OpTensor *key, *position;
} Rank;

/* A reduction over the elements of each line that come after some rank. */
typedef struct {
    OpStage *stage;
    const IrNode *key, *position, *comes_after;
} Search;

static Search search_after(Op *op, const OpTensor *keys, const char *name, Rank last) {
    IrContext *ctx = op->ctx;
    const IrNode *length = ir_list_last(keys->shape);
    OpStage *stage = op_stage(op, name, ir_list_without(ctx, keys->shape, keys->shape.count - 1));
    const IrNode *position = op_reduce_axis(stage, length);
    Search search = {stage, OP_OWN(stage, keys, position),
                     ir_cast(ctx, op_position_dtype(length), position), ir_bool(ctx, true)};
    if (last.key) {
        const IrNode *key = op_read(op, last.key, stage->index);
        const IrNode *is_later =
            ir_lt(ctx, op_read(op, last.position, stage->index), search.position);
        search.comes_after = ir_or(ctx, ir_lt(ctx, key, search.key),
                                   ir_and(ctx, ir_eq(ctx, key, search.key), is_later));
    }
    return search;
}

static const OpTensor *least_where(OpStage *stage, const IrNode *condition, const IrNode *value) {
    IrContext *ctx = stage->op->ctx;
    return op_reduce(stage, IR_MIN,
                     ir_select(ctx, condition, value, ir_highest(ctx, ir_dtype(value))));
}

static Rank next_rank(Op *op, const OpTensor *keys, Rank last) {
    Search search = search_after(op, keys, "least", last);
    const OpTensor *least = least_where(search.stage, search.comes_after, search.key);
    search = search_after(op, keys, "position", last);
    const IrNode *matches = ir_eq(op->ctx, search.key, op_read(op, least, search.stage->index));
    return (Rank){least, least_where(search.stage, ir_and(op->ctx, matches, search.comes_after),
                                     search.position)};
}

static const OpTensor *order_few(Op *op, const OpTensor *keys, int64_t count) {
    IrContext *ctx = op->ctx;
    int last = keys->shape.count - 1;
    OpStage *stage =
        op_stage(op, "order", ir_list_with(ctx, keys->shape, last, ir_int64(ctx, count)));
    IrList line = ir_list_slice(stage->index, 0, last);
    const IrNode *chosen = NULL;
    Rank rank = {0};
    for (int i = 0; i < count; i++) {
        rank = next_rank(op, keys, rank);
        const IrNode *position = op_read(op, rank.position, line),
                     *is_own = ir_binary_int(ctx, IR_EQ, ir_list_last(stage->index), i);
        chosen = chosen ? ir_select(ctx, is_own, position, chosen) : position;
    }
    return op_compute(stage, ir_cast(ctx, DTYPE_INT64, chosen));
}

/* ---- On many threads ---- */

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
    Keys keys = {axes, is_descending};
    const IrNode *length = op_line_length(axes);
    if (count > 0 && count <= FEW_RANKS)
        return order_few(axes->op, store_keys(keys), count);
    if (op_wants_threads(axes->op, axes->kept, length))
        return order_on_threads(axes, store_keys(keys), count);
    /* With fewer than two keys in a group, a bound would exclude hardly any. */
    return count > 0 && count <= ir_int_or(length, INT64_MAX) / 2 ? order_first(keys, count)
                                                                  : order_all(keys);
}

/* Stable sorts by each column, from the last, leave the rows in dictionary order. */
const OpTensor *op_order_rows(const OpAxes *axes) {
    Op *op = axes->op;
    IrContext *ctx = op->ctx;
    const OpTensor *keys = op_keys(axes);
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
    OpStage *stage = op_stage(op, "order", IR_LIST(ctx, length));
    const OpTensor *order = op_compute(stage, stage->index.items[0]);
    stage = op_stage(op, "sort", IR_EMPTY);
    const IrNode *i = op_counter(ctx, "next"),
                 *position =
                     OP_OWN(stage, op_scratch(stage, "before", DTYPE_INT64, order->shape), i);
    const IrNode *save = op_for(ctx, i, length, op_assign(ctx, position, OP_OWN(stage, order, i)));
    Line line = {ctx,
                 stage,
                 order,
                 length,
                 i,
                 position,
                 op_read(op, keys, ir_list_append(ctx, column, position))};
    op_run(stage, op_for(ctx, done, columns, OP_STEPS(ctx, save, sort_line(line))));
    return order;
}
