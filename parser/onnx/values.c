/* The integers that decide shapes: known while importing, or else read when the model runs. */
#include <inttypes.h>

#include "ir/ops/stage.h"
#include "ir/print.h"
#include "ir/traversal/walk.h"
#include "parser/onnx/importer.h"

/* An integer from a tensor is held within this, so that sums of a few cannot overflow. */
#define LARGEST_INTEGER ((int64_t)1 << 60)

const IrNode *onnx_simplify(OnnxNode *node, const IrNode *expression) {
    return arith_simplify(node->importer->elements.arith, expression);
}

bool onnx_prove(OnnxNode *node, const IrNode *condition) {
    return arith_prove(node->importer->elements.arith, condition);
}

bool onnx_known(OnnxNode *node, const IrNode *value, IrList *elements) {
    if (value && ir_is_tensor(value))
        return ir_elements_of(&node->importer->elements, value, elements);
    *elements = !value               ? IR_EMPTY
                : ir_as_array(value) ? ir_as_array(value)->items
                                     : IR_LIST(node->ctx, value);
    IR_EACH (IrNode, element, *elements)
        if (!ir_is_scalar(element))
            return false;
    return true;
}

bool onnx_literals(OnnxNode *node, const IrNode *value, IrList *elements) {
    if (!onnx_known(node, value, elements))
        return false;
    IR_EACH (IrNode, element, *elements)
        if (!ir_as_int(element) && !ir_as_float(element))
            return false;
    return true;
}

/* Binds a new size to each of the `count` dimensions in `shape`. */
static IrList name_sizes(OnnxNode *node, const IrNode *shape, int count) {
    IrVector sizes = {0};
    while (sizes.count < count)
        ir_push(node->ctx, &sizes, onnx_new_size(node));
    onnx_emit_cast(node, shape, ir_shape_type(node->ctx, ir_finish(sizes)));
    return ir_finish(sizes);
}

/* Symbolic variables are never negative, so an integer is the difference of two. */
static IrList read_at_run_time(OnnxNode *node, const IrNode *tensor, int count) {
    IrContext *ctx = node->ctx;
    const IrNode *shape = ONNX(node,
                               "_held = R.clip(R.astype(R.flatten($), 'int64'), $, $)\n"
                               "R.tensor_to_shape(R.nn.relu(R.concat([_held, -_held])))",
                               tensor, -LARGEST_INTEGER, LARGEST_INTEGER);
    IrList parts = name_sizes(node, shape, 2 * count);
    IR_EACH (IrNode, part, parts)
        map_add(ctx->arena, &node->importer->data_sizes, part);
    IrVector integers = {0};
    for (int i = 0; i < count; i++)
        ir_push(ctx, &integers, ir_sub(ctx, parts.items[i], parts.items[count + i]));
    return ir_finish(integers);
}

/* The tensors whose elements, one after another, are those of `tensor`; none if it is computed. */
static IrList parts_of(OnnxNode *node, const IrNode *tensor) {
    const IrNode *call = map_get(&node->importer->definitions, tensor);
    if (OP_IS_ANY(call, "R.reshape", "R.flatten", "R.expand_dims", "R.squeeze"))
        return ir_list_slice(ir_as_call(call)->arguments, 0, 1);
    const IrTuple *joined = op_as_call(call, "R.concat") && tensor->type->rank == 1
                                ? ir_as_tuple(ir_as_call(call)->arguments.items[0])
                                : NULL;
    return joined ? joined->fields : IR_EMPTY;
}

/* A shape that is joined from known dimensions and one from data keeps the known ones. */
static IrList read_integers(OnnxNode *node, const IrNode *tensor) {
    IrContext *ctx = node->ctx;
    const IrArray *earlier = ir_as_array(onnx_recall(node, tensor));
    if (earlier)
        return earlier->items;
    int count = ir_is_tensor(tensor) ? ir_small_count(tensor->type) : -1;
    if (count < 0)
        onnx_fail(node, "expected at most %d integers, whose number is fixed, but got %s",
                  IR_MOST_KNOWN_ELEMENTS,
                  ir_show(ctx, tensor->type ? IR_NODE(tensor->type) : tensor));
    IrList integers = IR_EMPTY, parts = parts_of(node, tensor);
    IR_EACH (IrNode, part, parts)
        if (ir_small_count(part->type) < 0)
            parts = IR_EMPTY;
    IR_EACH (IrNode, part, parts)
        integers = ir_list_concat(ctx, integers, onnx_integers_of(node, part));
    if (integers.count != count)
        integers = read_at_run_time(node, tensor, count);
    onnx_learn(node, tensor, ir_array(ctx, integers));
    return integers;
}

IrList onnx_integers_of(OnnxNode *node, const IrNode *value) {
    IrList elements;
    if (!onnx_known(node, value, &elements))
        return read_integers(node, value);
    IrVector integers = {0};
    IR_EACH (IrNode, element, elements)
        ir_push(node->ctx, &integers,
                onnx_simplify(node, ir_cast(node->ctx, DTYPE_INT64, element)));
    return ir_finish(integers);
}

IrList onnx_integers(OnnxNode *node, const char *name) {
    return onnx_integers_of(node, onnx_get(node, name));
}

void onnx_require(OnnxNode *node, const IrNode *condition, const char *message) {
    condition = onnx_simplify(node, condition);
    if (ir_is_int(condition, false))
        onnx_fail(node, "%s", message);
    if (ir_is_int(condition, true) || onnx_recall(node, condition))
        return;
    ONNX(node, "R.require($, format=$)", condition, message);
    onnx_learn(node, condition, condition);
    arith_assume(node->importer->elements.arith, condition);
}

IrList onnx_axes(OnnxNode *node, const char *name, int rank) {
    IrContext *ctx = node->ctx;
    IrVector axes = {0};
    const IrNode *are_sound = ir_bool(ctx, true);
    IR_EACH (IrNode, given, onnx_integers(node, name)) {
        const IrNode *axis = onnx_simplify(node, ir_select(ctx, ir_binary_int(ctx, IR_LT, given, 0),
                                                           ir_add_int(ctx, given, rank), given));
        are_sound = ir_and(ctx, are_sound, op_is_within(ctx, axis, ir_int64(ctx, rank)));
        IR_EACH (IrNode, earlier, axes)
            are_sound = ir_and(ctx, are_sound, ir_ne(ctx, axis, earlier));
        ir_push(ctx, &axes, axis);
    }
    onnx_require(node, are_sound,
                 arena_format(ctx->arena, "'%s' must name distinct axes of a tensor of rank %d",
                              name, rank));
    return ir_finish(axes);
}

const IrNode *onnx_has_axis(OnnxNode *node, IrList axes, int axis) {
    const IrNode *found = ir_bool(node->ctx, false);
    IR_EACH (IrNode, named, axes)
        found = ir_or(node->ctx, found, ir_binary_int(node->ctx, IR_EQ, named, axis));
    return onnx_simplify(node, found);
}

static bool depends_on_data(OnnxNode *node, const IrNode *extent) {
    IR_EACH (IrNode, var, ir_collect(node->ctx, extent, IR_VAR))
        if (map_has(&node->importer->data_sizes, var))
            return true;
    return false;
}

const IrNode *onnx_name_size(OnnxNode *node, const IrNode *extent) {
    if (!onnx_recall(node, extent)) {
        const IrNode *shape = ir_shape(node->ctx, IR_LIST(node->ctx, extent));
        onnx_learn(node, extent, name_sizes(node, shape, 1).items[0]);
    }
    return onnx_recall(node, extent);
}

const IrNode *onnx_size(OnnxNode *node, const IrNode *extent) {
    /* In nodes. Each later operator would repeat, and might multiply, a longer formula. */
    enum { LONGEST_FORMULA = 48 };
    extent = onnx_simplify(node, extent);
    if (ir_int_or(extent, 0) < 0)
        onnx_fail(node, "a dimension would be %" PRId64, ir_int_or(extent, 0));
    if (extent->size <= LONGEST_FORMULA && (ir_as_var(extent) || !depends_on_data(node, extent)))
        return extent;
    if (!onnx_recall(node, extent))
        onnx_require(node, ir_binary_int(node->ctx, IR_GE, extent, 0),
                     "a dimension would be negative");
    return onnx_name_size(node, extent);
}

IrList onnx_sizes(OnnxNode *node, IrList extents) {
    IrVector sizes = {0};
    IR_EACH (IrNode, extent, extents)
        ir_push(node->ctx, &sizes, onnx_size(node, extent));
    return ir_finish(sizes);
}

/* Each axis of the longer shape that `axes` does not name has its place in the shorter one. Returns
 * the condition that `axis` has the place `place`. */
static const IrNode *has_place(OnnxNode *node, IrList axes, int axis, int place) {
    IrContext *ctx = node->ctx;
    const IrNode *named_before = ir_int64(ctx, 0);
    IR_EACH (IrNode, named, axes)
        named_before = ir_add(ctx, named_before,
                              ir_cast(ctx, DTYPE_INT64, ir_binary_int(ctx, IR_LT, named, axis)));
    return ir_and(ctx, ir_not(ctx, onnx_has_axis(node, axes, axis)),
                  ir_binary_int(ctx, IR_EQ, named_before, axis - place));
}

IrList onnx_without_axes(OnnxNode *node, IrList shape, IrList axes) {
    IrVector kept = {0};
    for (int place = 0; place < shape.count - axes.count; place++) {
        const IrNode *extent = shape.items[place];
        for (int axis = place + 1; axis <= place + axes.count; axis++)
            extent =
                ir_select(node->ctx, has_place(node, axes, axis, place), shape.items[axis], extent);
        ir_push(node->ctx, &kept, onnx_size(node, extent));
    }
    return ir_finish(kept);
}

IrList onnx_with_axes(OnnxNode *node, IrList old, IrList axes) {
    IrContext *ctx = node->ctx;
    int rank = old.count + axes.count;
    IrVector shape = {0};
    for (int axis = 0; axis < rank; axis++) {
        const IrNode *extent = ir_int64(ctx, 1);
        for (int place = 0; place < old.count && place <= axis; place++)
            extent = ir_select(ctx, has_place(node, axes, axis, place), old.items[place], extent);
        ir_push(ctx, &shape, onnx_size(node, extent));
    }
    return ir_finish(shape);
}
