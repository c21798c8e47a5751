/* Operators that sort or search. Sorting is stable, and takes NaN as larger than any number. */
#include "ir/ops/order.h"
#include "ir/ops/parallel.h"

static const IrNode *is_less(IrContext *ctx, const IrNode *a, const IrNode *b) {
    if (dtype_is_bool(ir_dtype(a)))
        return ir_and(ctx, ir_not(ctx, a), b);
    return ir_or(ctx, ir_lt(ctx, a, b),
                 ir_and(ctx, op_is_nan(ctx, b), ir_not(ctx, op_is_nan(ctx, a))));
}

/* The position that comes `rank`th in a line. */
static const IrNode *read_order(Op *op, const OpTensor *order, IrList line, const IrNode *rank) {
    return op_read(op, order, ir_list_append(op->ctx, line, rank));
}

/* ---- sort, argsort, topk and median ---- */

static bool gives_values(const Op *op) {
    return op->info->variant && !op_string_is(op, "ret_type", "indices");
}

static bool gives_indices(const Op *op) {
    return op_has(op, "dtype") && !op_string_is(op, "ret_type", "values");
}

/* `variant` says whether the operator can give values, and a "dtype" that it can give indices. */
static const IrType *sort_type(Op *op) {
    IrContext *ctx = op->ctx;
    IrList shape = op->inputs[0].shape;
    int axis = op_axis(op, "axis", shape.count);
    if (op_has(op, "k") && op_int(op, "k") > 0) {
        const IrNode *k = ir_int64(ctx, op_int(op, "k"));
        if (!op_may_hold(op, ir_le(ctx, k, shape.items[axis])))
            op_fail(op, "'k' is larger than axis %d of %s", axis, op_show_shape(op, shape));
        shape = ir_list_with(ctx, shape, axis, k);
    }
    const IrType *values = op_with_shape(op, shape);
    const IrType *indices = op_tensor_type(op, op_dtype(op, "dtype", DTYPE_INT32), shape);
    if (gives_values(op) && gives_indices(op))
        return ir_tuple_type(ctx, IR_LIST(ctx, &values->node, &indices->node));
    return gives_values(op) ? values : indices;
}

static void sort_kernel(Op *op) {
    OpAxes axes = op_named_axes(op);
    const OpTensor *order = op_has(op, "k")
                                ? op_order_lines(&axes, op_int(op, "largest"), op_int(op, "k"))
                                : op_order_lines(&axes, op_int(op, "descending"), 0);
    for (int i = 0; i < gives_values(op) + gives_indices(op); i++) {
        OpStage *stage = op_output_stage(op, i);
        IrList line = op_kept_index(&axes, stage->index);
        const IrNode *position = read_order(
            op, order, line, stage->index.items[op_axis(op, "axis", stage->index.count)]);
        op_compute(stage,
                   i == 0 && gives_values(op) ? op_line_element(&axes, line, position) : position);
    }
}

/* Along a single axis, the result also says where the median is. */
static const IrType *median_type(Op *op) {
    OpAxes axes = op_named_axes(op);
    if (!op_may_hold(op, ir_binary_int(op->ctx, IR_GT, op_line_length(&axes), 0)))
        op_fail(op, "an empty axis has no median");
    const IrType *values = op_tensor_type(op, axes.tensor->dtype, op_reduced_shape(&axes));
    const IrType *indices = op_tensor_type(op, DTYPE_INT64, values->shape);
    if (op_list(op, "axis").count != 1)
        return values;
    return ir_tuple_type(op->ctx, IR_LIST(op->ctx, &values->node, &indices->node));
}

/* As in PyTorch, it is the lower of two middle elements, or a NaN if there is one. */
static void median_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    OpAxes axes = op_named_axes(op);
    const OpTensor *order = op_order_lines(&axes, false, 0);
    const IrNode *last = ir_add_int(ctx, op_line_length(&axes), -1);
    for (int i = 0; i < ir_output_types(ctx, op->result).count; i++) {
        OpStage *stage = op_output_stage(op, i);
        IrList line = op_int(op, "keepdims") ? op_kept_index(&axes, stage->index) : stage->index;
        const IrNode *largest = read_order(op, order, line, last);
        const IrNode *position =
            ir_select(ctx, op_is_nan(ctx, op_line_element(&axes, line, largest)), largest,
                      read_order(op, order, line, ir_binary_int(ctx, IR_FLOOR_DIV, last, 2)));
        op_compute(stage, i == 0 ? op_line_element(&axes, line, position) : position);
    }
}

/* ---- unique and nonzero, whose shapes depend on their data ---- */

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

/* For each position, the first one that holds the same. */
static const OpTensor *find_leaders(const OpAxes *axes, const OpTensor *order) {
    Op *op = axes->op;
    IrContext *ctx = op->ctx;
    IrList shape = IR_LIST(ctx, op_line_length(axes));
    OpStage *compare = op_stage(op, "differs", shape);
    IrList column = op_reduce_axes(compare, axes->kept);
    const IrNode *rank = compare->index.items[0];
    const IrNode *before = ir_binary_int(ctx, IR_MAX, ir_add_int(ctx, rank, -1), 0);
    const IrNode *grows =
        is_less(ctx, op_line_element(axes, column, read_order(op, order, IR_EMPTY, before)),
                op_line_element(axes, column, read_order(op, order, IR_EMPTY, rank)));
    const OpTensor *differs = op_reduce(compare, IR_ADD, grows);

    const OpTensor *leaders = op_temporary(op, "leaders", DTYPE_INT64, shape);
    OpStage *stage = op_stage(op, "leaders", IR_EMPTY);
    rank = op_ordered_axis(stage, shape.items[0]);
    const IrNode *own = read_order(op, order, IR_EMPTY, rank);
    const IrNode *previous = read_order(op, order, IR_EMPTY, ir_add_int(ctx, rank, -1));
    const IrNode *leads =
        ir_or(ctx, ir_binary_int(ctx, IR_EQ, rank, 0), op_read(op, differs, IR_LIST(ctx, rank)));
    op_run(stage, op_write(op, leaders, IR_LIST(ctx, own),
                           ir_if_then_else(ctx, leads, own,
                                           op_read(op, leaders, IR_LIST(ctx, previous)))));
    return leaders;
}

static const IrNode *increment(Op *op, const OpTensor *counter, IrList index) {
    return op_write(op, counter, index, ir_add_int(op->ctx, op_read(op, counter, index), 1));
}

/* Outputs the number of distinct elements, and the group of each position. */
static void unique_groups_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    OpAxes axes = unique_axes(op);
    const OpTensor *order = op_order_rows(&axes), *leaders = find_leaders(&axes, order);
    const OpTensor *count = op_compute(op_output_stage(op, 0), ir_int64(ctx, 0));
    const OpTensor *groups = &op->outputs[1];

    OpStage *stage = op_stage(op, "groups", IR_EMPTY);
    const IrNode *position = op_ordered_axis(stage, groups->shape.items[0]);
    if (unique_option(op, UNIQUE_SORTED))
        position = read_order(op, order, IR_EMPTY, position);
    IrList own = IR_LIST(ctx, position), only = IR_LIST(ctx, ir_int64(ctx, 0));
    const IrNode *leader = op_read(op, leaders, own);
    IrList open_group = IR_LIST(ctx, op_write(op, groups, own, op_read(op, count, only)),
                                increment(op, count, only));
    op_run(stage, ir_if(ctx, ir_eq(ctx, leader, position), ir_sequence(ctx, open_group),
                        op_write(op, groups, own, op_read(op, groups, IR_LIST(ctx, leader)))));
}

/* The last input holds the group of each position. */
static void unique_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    OpAxes axes = unique_axes(op);
    const OpTensor *groups = &op->inputs[op->input_count - 1];
    OpStage *values = op_output_stage(op, 0);
    int axis =
        axes.kept.count ? op_wrap_axis(op, unique_option(op, UNIQUE_AXIS), values->index.count) : 0;
    IrList shape = ir_list_slice(values->shape, axis, axis + 1);
    const OpTensor *firsts = op_compute(op_stage(op, "firsts", shape), groups->shape.items[0]);
    const OpTensor *counts = op_compute(op_stage(op, "counts", shape), ir_int64(ctx, 0));

    OpStage *tally = op_stage(op, "tally", IR_EMPTY);
    IrList position = op_ordered_axes(tally, groups->shape);
    IrList group = IR_LIST(ctx, op_read(op, groups, position));
    const IrNode *earliest = ir_min(ctx, op_read(op, firsts, group), position.items[0]);
    op_run(tally, ir_sequence(ctx, IR_LIST(ctx, op_write(op, firsts, group, earliest),
                                           increment(op, counts, group))));

    const IrNode *first = op_read(op, firsts, ir_list_slice(values->index, axis, axis + 1));
    op_compute(values, op_line_element(&axes, ir_list_without(ctx, values->index, axis), first));
    const OpTensor *extras[] = {firsts, groups, counts};
    for (int option = UNIQUE_INDEX, output = 1; option <= UNIQUE_COUNTS; option++)
        if (unique_option(op, option)) {
            OpStage *copy = op_output_stage(op, output++);
            op_compute(copy, op_read(op, extras[option - UNIQUE_INDEX], copy->index));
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

/* Makes `index` the result's column `place`, if its element is not zero. */
static const IrNode *record_nonzero(Op *op, IrList index, const IrNode *place, const IrNode *then) {
    IrContext *ctx = op->ctx;
    IrVector record = {0};
    IR_EACH (IrNode, position, index.count ? index : IR_LIST(ctx, ir_int64(ctx, 0))) {
        IrList target = IR_LIST(ctx, ir_int64(ctx, record.count), place);
        ir_push(ctx, &record, op_write(op, &op->outputs[0], target, position));
    }
    ir_push(ctx, &record, then);
    return ir_if(ctx, is_nonzero(op, index), ir_sequence(ctx, ir_finish(record)), NULL);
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
        scan.record = record_nonzero(op, index, scan.before, ir_nothing(ctx));
        op_parallel_scan(op, op_lines(ctx, IR_EMPTY, ir_product(ctx, shape)), scan);
        return;
    }
    const OpTensor *found = op_compute(op_stage(op, "found", IR_EMPTY), ir_int64(ctx, 0));
    OpStage *stage = op_stage(op, "nonzero", IR_EMPTY);
    op_run(stage, record_nonzero(op, op_ordered_axes(stage, shape), op_read(op, found, IR_EMPTY),
                                 increment(op, found, IR_EMPTY)));
}

static const IrNode *nonzero_expand(Op *op) {
    const IrType *one_count = vector_type(op, ir_int64(op->ctx, 1));
    IrList count = op_name_dimensions(
        op, op_kernel_call(op, "count_nonzero", one_count, count_nonzero_kernel));
    return op_kernel_call(op, "nonzero", nonzero_type_for(op, count.items[0]), nonzero_kernel);
}

/* ---- Searching ---- */

static const IrType *bucketize_type(Op *op) {
    op_require_rank(op, 1, 1);
    return op_tensor_type(op, op_int(op, "out_int32") ? DTYPE_INT32 : DTYPE_INT64,
                          op->inputs[0].shape);
}

/* Whether the value is not beyond that boundary. A NaN is beyond them all. */
static const IrNode *is_before(Op *op, IrList index, const IrNode *boundary) {
    return ir_binary(op->ctx, op_int(op, "right") ? IR_LT : IR_LE,
                     op_read_wide(op, &op->inputs[0], index),
                     op_read_wide(op, &op->inputs[1], IR_LIST(op->ctx, boundary)));
}

/* Settles the bits of each result, from the highest. */
static void search_boundaries(Op *op) {
    IrContext *ctx = op->ctx;
    const IrNode *length = op->inputs[1].shape.items[0];
    const IrNode *steps = ir_sub(ctx, ir_int64(ctx, 64), ir_math(ctx, IR_INTRINSIC_CLZ, length));
    const OpTensor *counts = op_compute(op_output_stage(op, 0), ir_int64(ctx, 0));
    OpStage *stage = op_stage(op, "search", op->result->shape);
    const IrNode *bit = ir_sub(ctx, ir_add_int(ctx, steps, -1), op_ordered_axis(stage, steps));
    const IrNode *count = ir_cast(ctx, DTYPE_INT64, op_read(op, counts, stage->index));
    const IrNode *tried = ir_min(
        ctx, ir_add(ctx, count, ir_binary(ctx, IR_SHIFT_LEFT, ir_int64(ctx, 1), bit)), length);
    const IrNode *is_too_far = is_before(op, stage->index, ir_add_int(ctx, tried, -1));
    op_run(stage, op_write(op, counts, stage->index, ir_select(ctx, is_too_far, count, tried)));
}

/* Counts the boundaries that the value is beyond. A few are quicker to compare one by one. */
static void bucketize_kernel(Op *op) {
    enum { FEW = 64 };
    IrContext *ctx = op->ctx;
    const IrNode *length = op->inputs[1].shape.items[0];
    if (ir_int_or(length, INT64_MAX) > FEW) {
        search_boundaries(op);
        return;
    }
    OpStage *stage = op_output_stage(op, 0);
    const IrNode *is_beyond =
        ir_not(ctx, is_before(op, stage->index, op_reduce_axis(stage, length)));
    op_reduce(stage, IR_ADD, ir_cast(ctx, op->result->dtype, is_beyond));
}

static const IrType *multinomial_type(Op *op) {
    op_require_rank(op, 0, 2);
    op_require_rank(op, 1, 2);
    op_require_integers(op, 2);
    IrList shape = IR_LIST(op->ctx, op->inputs[1].shape.items[0], ir_int64(op->ctx, 1));
    op_require_shape(op, 1, shape);
    op_require_shape(op, 2, shape);
    if (!op_may_hold(op, ir_binary_int(op->ctx, IR_GT, op->inputs[0].shape.items[0], 0)))
        op_fail(op, "there are no probabilities to sample from");
    return op_tensor_type(op, op_dtype(op, "dtype", DTYPE_INT64), shape);
}

/* The first class whose cumulative probability exceeds the sample, or else the last. */
static void multinomial_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    IrList table = op->inputs[0].shape, shape = op->result->shape;
    const OpTensor *chosen = op_compute(op_output_stage(op, 0), ir_int64(ctx, 0));
    const OpTensor *mass = op_compute(op_stage(op, "mass", shape),
                                      ir_float(ctx, op_wide_dtype(op->inputs[0].dtype), 0));
    OpStage *stage = op_stage(op, "sample", shape);
    IrList at = stage->index;
    const IrNode *class = op_ordered_axis(stage, table.items[1]);
    const IrNode *row = op_checked(op, op_read(op, &op->inputs[2], at), table.items[0], true);
    const IrNode *probability = op_read_wide(op, &op->inputs[0], IR_LIST(ctx, row, class));
    const IrNode *so_far = op_read(op, mass, at);
    const IrNode *is_reached = ir_le(ctx, so_far, op_read_wide(op, &op->inputs[1], at));
    op_run(
        stage,
        ir_sequence(ctx, IR_LIST(ctx, ir_if(ctx, is_reached, op_write(op, chosen, at, class), NULL),
                                 op_write(op, mass, at, ir_add(ctx, so_far, probability)))));
}

OP_FAMILY(sort) = {
    {"R.sort", "x, axis: int = -1, descending: bool = False", sort_type, .kernel = sort_kernel,
     .variant = true},
    {"R.argsort", "data, axis: int = -1, descending: bool = False, dtype: dtype = 'int32'",
     sort_type, .kernel = sort_kernel},
    {"R.topk",
     "data, k: int = 1, axis: int = -1, ret_type: both|values|indices = 'both', "
     "largest: bool = True, dtype: dtype = 'int32'",
     sort_type, .kernel = sort_kernel, .variant = true},
    {"R.median", "x, axis: ints = None, keepdims: bool = False", median_type,
     .kernel = median_kernel},
    {"R.unique",
     "x, sorted: scalar = 1, return_index: scalar = 0, return_inverse: scalar = 0, "
     "return_counts: scalar = 0, axis: scalar = None",
     unique_type, .expand = unique_expand},
    {"R.nonzero", "x", nonzero_type, .expand = nonzero_expand},
    {"R.bucketize", "input_tensor, boundaries, out_int32: bool = False, right: bool = False",
     bucketize_type, .kernel = bucketize_kernel},
    {"R.multinomial_from_uniform", "prob, uniform_sample, sample_indices, dtype: dtype = 'int64'",
     multinomial_type, .kernel = multinomial_kernel, .traits = OP_FLOATS},
    {0},
};
