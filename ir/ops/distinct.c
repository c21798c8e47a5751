/* unique and nonzero, whose shapes depend on their data. Each has a kernel that counts, and one
 * that fills a result of that size. */
#include "ir/ops/order.h"
#include "ir/ops/parallel.h"

/* ---- unique. All NaNs are equal, and so are the two zeros ---- */

enum { UNIQUE_SORTED = 1, UNIQUE_INDEX, UNIQUE_INVERSE, UNIQUE_COUNTS, UNIQUE_AXIS };

static int64_t unique_option(Op *op, int input) {
    int64_t value;
    if (!ir_get_int(op->inputs[input].scalar, &value))
        op_fail(op, "operand %d must be a literal", input + 1);
    return value;
}

static OpAxes unique_axes(Op *op) {
    int rank = op->inputs[0].shape.count;
    if (op->arguments.count <= UNIQUE_AXIS)
        return op_named_axes(op);
    int axis = op_wrap_axis(op, unique_option(op, UNIQUE_AXIS), rank);
    return op_axes(op, &op->inputs[0], op_single_axis(op, axis, rank));
}

static const IrType *vector_type(Op *op, const IrNode *length) {
    return op_tensor_type(op, DTYPE_INT64, IR_LIST(op->ctx, length));
}

static const IrType *unique_type_for(Op *op, const IrNode *count, const IrNode *length) {
    IrContext *ctx = op->ctx;
    OpAxes axes = unique_axes(op);
    IrList shape = IR_LIST(ctx, count);
    if (axes.kept.count)
        shape = op_interleave(ctx, axes.is_reduced, shape, axes.kept);
    IrList types = IR_LIST(ctx, IR_NODE(op_tensor_type(op, axes.tensor->dtype, shape)));
    for (int option = UNIQUE_INDEX; option <= UNIQUE_COUNTS; option++)
        if (unique_option(op, option))
            types = ir_list_append(
                ctx, types, IR_NODE(vector_type(op, option == UNIQUE_INVERSE ? length : count)));
    return types.count == 1 ? ir_as_type(types.items[0]) : ir_tuple_type(ctx, types);
}

static const IrType *unique_type(Op *op) {
    unique_option(op, UNIQUE_SORTED);
    return unique_type_for(op, op_unknown(op), op_unknown(op));
}

/* 2^64 over the golden ratio. A product with it spreads neighbouring keys far apart. */
static const uint64_t scrambler = 0x9E3779B97F4A7C15;

/* The sorting of positions into groups that hold the same, through a hash table. With an axis, a
 * position holds a *row* of elements. */
typedef struct {
    const OpAxes *axes;
    OpStage *stage;
    const OpTensor *keys;
    const OpTensor *table; /* The first position of a group, or -1. Under half of it is in use. */
    const IrNode *position, *slot;
} Grouping;

static const IrNode *key_at(const Grouping *grouping, const IrNode *position,
                            const IrNode *column) {
    IrContext *ctx = grouping->stage->op->ctx;
    IrList index = op_unflatten_index(ctx, grouping->axes->kept, column);
    return op_own(grouping->stage, grouping->keys, ir_list_append(ctx, index, position));
}

/* Sets the slot to where the search for the position's row starts. */
static const IrNode *choose_slot(const Grouping *grouping) {
    IrContext *ctx = grouping->stage->op->ctx;
    DType word = {DTYPE_CODE_UINT, 64, 1};
    const IrNode *hash = op_variable(grouping->stage, "hash", word),
                 *column = op_counter(ctx, "column");
    const IrNode *mixed = ir_binary(
        ctx, IR_BIT_XOR, hash, ir_cast(ctx, word, key_at(grouping, grouping->position, column)));
    /* A product carries only upward, so the high half first joins the low one. */
    mixed = ir_binary(ctx, IR_BIT_XOR, mixed, ir_binary_int(ctx, IR_SHIFT_RIGHT, mixed, 32));
    const IrNode *positive = ir_cast(ctx, DTYPE_INT64, ir_binary_int(ctx, IR_SHIFT_RIGHT, hash, 1));
    return OP_STEPS(
        ctx, op_assign(ctx, hash, ir_int64(ctx, 0)),
        op_for(ctx, column, ir_product(ctx, grouping->axes->kept),
               op_assign(ctx, hash, ir_mul(ctx, mixed, ir_int(ctx, word, (int64_t)scrambler)))),
        op_assign(ctx, grouping->slot,
                  ir_floor_mod(ctx, positive, grouping->table->shape.items[0])));
}

/* Moves the slot down, and round the end, until it is free or stands for the same row. */
static const IrNode *probe(const Grouping *grouping) {
    OpStage *stage = grouping->stage;
    IrContext *ctx = stage->op->ctx;
    const IrNode *slot = grouping->slot, *first = OP_OWN(stage, grouping->table, slot),
                 *differs = op_variable(stage, "differs", DTYPE_BOOL),
                 *column = op_counter(ctx, "column");
    const IrNode *is_other = ir_binary(ctx, IR_NE, key_at(grouping, first, column),
                                       key_at(grouping, grouping->position, column));
    const IrNode *compare = op_for(ctx, column, ir_product(ctx, grouping->axes->kept),
                                   op_assign(ctx, differs, ir_or(ctx, differs, is_other)));
    const IrNode *next =
        ir_select(ctx, ir_binary_int(ctx, IR_GT, slot, 0), slot, grouping->table->shape.items[0]);
    const IrNode *step =
        OP_STEPS(ctx, op_assign(ctx, differs, ir_bool(ctx, false)),
                 ir_if(ctx, ir_binary_int(ctx, IR_GE, first, 0), compare, NULL),
                 ir_if(ctx, differs, op_assign(ctx, slot, ir_add_int(ctx, next, -1)), NULL));
    return OP_STEPS(ctx, op_assign(ctx, differs, ir_bool(ctx, true)),
                    ir_new_while(ctx, ctx->span, (IrWhile){.condition = differs, .body = step}));
}

/* Outputs the number of groups, and the group of each position. Groups are numbered as they first
 * appear. */
static void unique_groups_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    OpAxes axes = unique_axes(op);
    const IrNode *length = op_line_length(&axes), *zero = ir_int64(ctx, 0);
    const IrNode *count = op_read(op, op_compute(op_output_stage(op, 0), zero), IR_LIST(ctx, zero));
    IrList slots = IR_LIST(ctx, ir_add_int(ctx, ir_mul_int(ctx, length, 2), 1));
    const OpTensor *table = op_compute(op_stage(op, "table", slots), ir_int64(ctx, -1));
    const OpTensor *keys = op_keys(&axes);

    OpStage *stage = op_stage(op, "groups", IR_EMPTY);
    Grouping grouping = {&axes,
                         stage,
                         keys,
                         table,
                         op_counter(ctx, "position"),
                         op_variable(stage, "slot", DTYPE_INT64)};
    const IrNode *first = OP_OWN(stage, table, grouping.slot),
                 *group = OP_OWN(stage, &op->outputs[1], grouping.position);
    const IrNode *open = OP_STEPS(ctx, op_assign(ctx, first, grouping.position),
                                  op_assign(ctx, group, count), op_increment(ctx, count)),
                 *join = op_assign(ctx, group, OP_OWN(stage, &op->outputs[1], first));
    op_run(stage, op_for(ctx, grouping.position, length,
                         OP_STEPS(ctx, choose_slot(&grouping), probe(&grouping),
                                  ir_if(ctx, ir_binary_int(ctx, IR_LT, first, 0), open, join))));
}

/* For each group, its first position and its size. */
typedef struct {
    const OpTensor *firsts, *counts;
} Tally;

static Tally tally_groups(Op *op, const OpTensor *groups, IrList shape) {
    IrContext *ctx = op->ctx;
    Tally tally = {op_compute(op_stage(op, "firsts", shape), groups->shape.items[0]),
                   op_compute(op_stage(op, "counts", shape), ir_int64(ctx, 0))};
    OpStage *stage = op_stage(op, "tally", IR_EMPTY);
    IrList position = op_ordered_axes(stage, groups->shape);
    IrList group = IR_LIST(ctx, op_read(op, groups, position));
    const IrNode *first = op_read(op, tally.firsts, group);
    op_run(stage, OP_STEPS(ctx, op_assign(ctx, first, ir_min(ctx, first, position.items[0])),
                           op_increment(ctx, op_read(op, tally.counts, group))));
    return tally;
}

/* The groups in the order of the results. */
static const OpTensor *order_groups(const OpAxes *axes, const OpTensor *firsts) {
    Op *op = axes->op;
    IrContext *ctx = op->ctx;
    if (!unique_option(op, UNIQUE_SORTED)) {
        OpStage *stage = op_stage(op, "order", firsts->shape);
        return op_compute(stage, stage->index.items[0]);
    }
    int rank = axes->kept.count + 1;
    OpStage *stage = op_stage(op, "distinct", ir_list_concat(ctx, axes->kept, firsts->shape));
    const IrNode *first = op_read(op, firsts, ir_list_slice(stage->index, rank - 1, rank));
    const OpTensor *distinct =
        op_compute(stage, op_line_element(axes, ir_list_slice(stage->index, 0, rank - 1), first));
    OpAxes rows = op_axes(op, distinct, op_single_axis(op, rank - 1, rank));
    return op_order_rows(&rows);
}

static const OpTensor *invert(Op *op, const OpTensor *order) {
    const OpTensor *ranks = op_temporary(op, "ranks", DTYPE_INT64, order->shape);
    OpStage *stage = op_stage(op, "ranks", IR_EMPTY);
    IrList rank = op_ordered_axes(stage, order->shape);
    op_run(stage, op_write(op, ranks, IR_LIST(op->ctx, op_read(op, order, rank)), rank.items[0]));
    return ranks;
}

static const IrNode *look_up(Op *op, const OpTensor *table, const OpTensor *places, IrList index) {
    return op_read(op, table, IR_LIST(op->ctx, op_read(op, places, index)));
}

/* The last input holds the group of each position. */
static void unique_kernel(Op *op) {
    OpAxes axes = unique_axes(op);
    const OpTensor *groups = &op->inputs[op->input_count - 1];
    IrList shape = op->outputs[0].shape;
    int axis = axes.kept.count ? op_wrap_axis(op, unique_option(op, UNIQUE_AXIS), shape.count) : 0;
    Tally tally = tally_groups(op, groups, ir_list_slice(shape, axis, axis + 1));
    const OpTensor *order = order_groups(&axes, tally.firsts);

    OpStage *values = op_output_stage(op, 0);
    const IrNode *first =
        look_up(op, tally.firsts, order, ir_list_slice(values->index, axis, axis + 1));
    op_compute(values,
               op_line_element(&axes, ir_list_without(op->ctx, values->index, axis), first));
    for (int option = UNIQUE_INDEX, output = 1; option <= UNIQUE_COUNTS; option++) {
        if (!unique_option(op, option))
            continue;
        OpStage *stage = op_output_stage(op, output++);
        op_compute(stage, option == UNIQUE_INVERSE
                              ? look_up(op, invert(op, order), groups, stage->index)
                              : look_up(op, option == UNIQUE_INDEX ? tally.firsts : tally.counts,
                                        order, stage->index));
    }
}

static const IrNode *unique_expand(Op *op) {
    IrContext *ctx = op->ctx;
    OpAxes axes = unique_axes(op);
    const IrNode *length = op_line_length(&axes);
    IrList types =
        IR_LIST(ctx, IR_NODE(vector_type(op, ir_int64(ctx, 1))), IR_NODE(vector_type(op, length)));
    const IrNode *grouped = ir_emit(
        op->builder, "grouped",
        op_kernel_call(op, "unique_groups", ir_tuple_type(ctx, types), unique_groups_kernel));
    const IrNode *count = op_name_dimensions(op, ir_field(ctx, grouped, 0)).items[0];
    op_add_input(op, "groups", ir_field(ctx, grouped, 1));
    return op_kernel_call(op, "unique", unique_type_for(op, count, length), unique_kernel);
}

/* ---- nonzero ---- */

enum { SPARSE = 32 }; /* A tensor is sparse if fewer than one in so many elements count. */

static const IrType *nonzero_type_for(Op *op, const IrNode *count) {
    int rank = op->inputs[0].shape.count;
    return op_tensor_type(op, DTYPE_INT64,
                          IR_LIST(op->ctx, ir_int64(op->ctx, rank ? rank : 1), count));
}

static const IrType *nonzero_type(Op *op) { return nonzero_type_for(op, op_unknown(op)); }

static const IrNode *is_nonzero(Op *op, IrList index) {
    return ir_cast(op->ctx, DTYPE_BOOL, op_read(op, &op->inputs[0], index));
}

static void count_nonzero_kernel(Op *op) {
    OpStage *stage = op_output_stage(op, 0);
    const IrNode *counts = is_nonzero(op, op_reduce_axes(stage, op->inputs[0].shape));
    op_reduce(stage, IR_ADD, ir_cast(op->ctx, DTYPE_INT64, counts));
}

/* Makes `index` the result's column `place`. */
static const IrNode *record_index(Op *op, IrList index, const IrNode *place) {
    IrContext *ctx = op->ctx;
    IrVector record = {0};
    IR_EACH (IrNode, position, index.count ? index : IR_LIST(ctx, ir_int64(ctx, 0))) {
        IrList target = IR_LIST(ctx, ir_int64(ctx, record.count), place);
        ir_push(ctx, &record, op_write(op, &op->outputs[0], target, position));
    }
    return ir_sequence(ctx, ir_finish(record));
}

static const IrNode *add_count(Op *op, const IrNode *total, const IrNode *count) {
    return ir_add(op->ctx, total, count);
}

static void nonzero_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    IrList shape = op->inputs[0].shape;
    if (op_wants_threads(op, IR_EMPTY, ir_product(ctx, shape))) {
        OpScan scan = op_start_scan(ctx, ir_int64(ctx, 0));
        IrList index = op_unflatten_index(ctx, shape, scan.position);
        scan.value = ir_cast(ctx, DTYPE_INT64, is_nonzero(op, index));
        scan.combine = add_count;
        scan.record = ir_if(ctx, is_nonzero(op, index), record_index(op, index, scan.before), NULL);
        op_parallel_scan(op, op_lines(ctx, IR_EMPTY, ir_product(ctx, shape)), scan);
        return;
    }
    const IrNode *found =
        op_read(op, op_compute(op_stage(op, "found", IR_EMPTY), ir_int64(ctx, 0)), IR_EMPTY);
    OpStage *stage = op_stage(op, "nonzero", IR_EMPTY);
    IrList index = op_ordered_axes(stage, shape);
    /* Unless few are kept, each index is written and then kept or not, since a branch on the
     * element would be hard to predict. */
    const IrNode *count = op->outputs[0].shape.items[1], *is_kept = is_nonzero(op, index);
    const IrNode *is_sparse = ir_lt(ctx, ir_mul_int(ctx, count, SPARSE), ir_product(ctx, shape));
    const IrNode *advance =
        op_assign(ctx, found, ir_add(ctx, found, ir_cast(ctx, DTYPE_INT64, is_kept)));
    op_run(stage, ir_if(ctx, ir_select(ctx, is_sparse, is_kept, ir_lt(ctx, found, count)),
                        OP_STEPS(ctx, record_index(op, index, found), advance), NULL));
}

static const IrNode *nonzero_expand(Op *op) {
    const IrType *one_count = vector_type(op, ir_int64(op->ctx, 1));
    IrList count = op_name_dimensions(
        op, op_kernel_call(op, "count_nonzero", one_count, count_nonzero_kernel));
    return op_kernel_call(op, "nonzero", nonzero_type_for(op, count.items[0]), nonzero_kernel);
}

OP_FAMILY(distinct) = {
    {"R.unique",
     "x, sorted: scalar = 1, return_index: scalar = 0, return_inverse: scalar = 0, "
     "return_counts: scalar = 0, axis: scalar = None",
     unique_type, .expand = unique_expand},
    {"R.nonzero", "x", nonzero_type, .expand = nonzero_expand},
    {0},
};
