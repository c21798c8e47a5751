/* If, Loop and Scan. */
#include "parser/onnx/converter.h"

static const IrNode *branch(OnnxNode *node) {
    return ir_array(node->ctx,
                    onnx_branch(node, onnx_get(node, "condition"), "then_branch", "else_branch"));
}

/* ---- Loop ---- */

/* A step runs only if the condition held, so that is what the body gets. */
static IrList loop_step(OnnxNode *node, const IrNode *index, IrList carried) {
    IrList counters =
        ir_as_array(ONNX(node, "[R.full([], $, 'int64'), R.const(True)]", index))->items;
    return onnx_import_graph(node, "body", ir_list_concat(node->ctx, counters, carried));
}

/* The one integer in a tensor as a size, which is 0 if that is negative. */
static const IrNode *count_in(OnnxNode *node, const IrNode *tensor) {
    IrList count = onnx_integers_of(node, tensor);
    if (count.count != 1)
        onnx_fail(node, "the trip count must be one integer");
    return onnx_size(node, ir_binary_int(node->ctx, IR_MAX, count.items[0], 0));
}

static const IrNode *loop(OnnxNode *node) {
    const IrNode *count = onnx_get(node, "trip_count");
    OnnxLoop loop = {count ? count_in(node, count) : ir_int64(node->ctx, INT64_MAX),
                     onnx_get(node, "condition"), onnx_list(node, "initial"), loop_step};
    return ir_array(node->ctx, onnx_loop(node, loop));
}

/* ---- Scan ---- */

/* The item of a list attribute, which is all zeros by default, as an index into `range` things. It
 * may count from the end. */
static int item_of(OnnxNode *node, const char *name, int position, int range) {
    IrList items = onnx_list(node, name);
    int64_t item = !items.count             ? 0
                   : position < items.count ? ir_int_or(items.items[position], range)
                                            : range;
    if (item < -range || item >= range)
        onnx_fail(node, "'%s' has no fitting item for tensor %d", name, position + 1);
    return (int)(item < 0 ? item + range : item);
}

static int carried_count(OnnxNode *node) {
    IrList values = onnx_list(node, "values");
    int64_t scanned = onnx_int(node, "num_scan_inputs");
    if (scanned < 1 || scanned > values.count)
        onnx_fail(node, "'num_scan_inputs' must be from 1 to the number of inputs");
    IR_EACH (IrNode, value, values)
        if (!ir_is_tensor(value))
            onnx_fail(node, "an input is missing");
    return values.count - (int)scanned;
}

/* Puts the condition that is always true before a step's results. */
static IrList going_on(OnnxNode *node, IrList results) {
    return ir_list_concat(node->ctx, IR_LIST(node->ctx, ONNX(node, "R.const(True)")), results);
}

static IrList scan_step(OnnxNode *node, const IrNode *index, IrList carried) {
    IrList inputs = carried, scanned = onnx_list(node, "scanned");
    for (int i = 0; i < scanned.count; i++) {
        bool is_reversed = item_of(node, "scan_input_directions", i, 2);
        int axis = item_of(node, "scan_input_axes", i, scanned.items[i]->type->rank);
        const IrNode *at = is_reversed ? ONNX(node, "length - 1 - $", index) : index;
        inputs = ir_list_append(node->ctx, inputs,
                                ONNX(node, "R.take($, $, $)", scanned.items[i], at, axis));
    }
    return going_on(node, onnx_import_graph(node, "body", inputs));
}

/* The extent that the tensors must share along the axes that an attribute names. */
static const IrNode *common_extent(OnnxNode *node, IrList tensors, const char *axes) {
    const IrNode *common = NULL;
    for (int i = 0; i < tensors.count; i++) {
        IrList shape = tensors.items[i]->type->shape;
        const IrNode *extent = shape.items[item_of(node, axes, i, shape.count)];
        common = common ? common : extent;
        onnx_require(node, ir_eq(node->ctx, extent, common),
                     "the scanned axes must have one length");
    }
    return common;
}

/* `length` may be NULL for all of the inputs. */
static IrList scan_values(OnnxNode *node, IrList values, const IrNode *length) {
    IrContext *ctx = node->ctx;
    int carried = carried_count(node);
    IrList scanned = ir_list_slice(values, carried, values.count);
    const IrNode *whole = common_extent(node, scanned, "scan_input_axes");
    if (length)
        onnx_require(node, ir_le(ctx, length, whole), "a sequence is longer than its axis");
    onnx_set(node, "scanned", ir_array(ctx, scanned));
    onnx_set(node, "length", length ? length : whole);
    IrList results = onnx_loop(node, (OnnxLoop){onnx_get(node, "length"),
                                                .initial = ir_list_slice(values, 0, carried),
                                                .step = scan_step});
    for (int i = carried; i < results.count; i++) {
        const IrNode *rows = results.items[i];
        int rank = rows->type->rank, axis = item_of(node, "scan_output_axes", i - carried, rank);
        if (length)
            rows = ONNX(node, "R.concat([$, R.zeros($, $)])", rows,
                        ir_list_with(ctx, rows->type->shape, 0, ir_sub(ctx, whole, length)),
                        ir_dtype(rows));
        if (item_of(node, "scan_output_directions", i - carried, 2))
            rows = ONNX(node, "R.flip($, 0)", rows);
        if (axis)
            rows = ONNX(node, "R.permute_dims($, $ + [0] + $)", rows, onnx_range(node, 1, axis + 1),
                        onnx_range(node, axis + 1, rank));
        results = ir_list_with(ctx, results, i, rows);
    }
    return results;
}

static const IrNode *scan(OnnxNode *node) {
    return ir_array(node->ctx, scan_values(node, onnx_list(node, "values"), NULL));
}

static IrList batch_step(OnnxNode *node, const IrNode *index, IrList carried) {
    (void)carried;
    IrVector values = {0};
    IR_EACH (IrNode, value, onnx_list(node, "values"))
        ir_push(node->ctx, &values, ONNX(node, "R.take($, $, 0)", value, index));
    const IrNode *length = onnx_get(node, "lengths")
                               ? count_in(node, ONNX(node, "R.take(lengths, $, 0)", index))
                               : NULL;
    return going_on(node, scan_values(node, ir_finish(values), length));
}

/* In opset 8, every tensor has a batch axis first. */
static const IrNode *scan_batch(OnnxNode *node) {
    carried_count(node);
    onnx_set(node, "scan_input_directions", onnx_get(node, "directions"));
    const IrNode *batch = common_extent(node, onnx_list(node, "values"), "scan_input_axes");
    return ir_array(node->ctx, onnx_loop(node, (OnnxLoop){batch, .step = batch_step}));
}

ONNX_FAMILY(control) = {
    {"If", "condition", "then_branch, else_branch", .convert = branch},
    {"Loop", "trip_count = None, condition = None, *initial", "body", .convert = loop},
    {"Scan", "lengths = None, *values", "body, num_scan_inputs, directions = None",
     .convert = scan_batch},
    {"Scan", "*values",
     "body, num_scan_inputs, scan_input_axes = None, scan_input_directions = None, "
     "scan_output_axes = None, scan_output_directions = None",
     .convert = scan, .since = 9},
    {0},
};
