/* Operators that keep the elements of one tensor, and change their shape, order or number. */
#include "ir/ops/stage.h"
#include "ir/print.h"
#include "ir/traversal/rewrite.h"

static const IrNode *read_input(Op *op, IrList index) { return op_read(op, &op->inputs[0], index); }

/* The element of the input at the same row-major position. */
static const IrNode *reshaped_element(Op *op, IrList index) {
    return read_input(op, op_reshape_index(op, op->inputs[0].shape, op->result->shape, index));
}

/* Works out a dimension of -1. In a list that has one, 0 copies the input's dimension. */
static void normalize_reshape(Op *op) {
    IrContext *ctx = op->ctx;
    const IrType *input = op->arguments.items[0]->type;
    const IrShape *written = ir_as_shape(op->arguments.items[1]);
    if (!written || !input->has_shape)
        return;
    IrList shape = written->dimensions;
    const IrNode *total = ir_product(ctx, input->shape), *zero = ir_int64(ctx, 0);
    int missing = ir_list_find(shape, ir_int64(ctx, -1));
    bool zero_copies = missing >= 0 || (ir_list_find(input->shape, zero) < 0 && ir_as_int(total));
    for (int i = 0; zero_copies && i < shape.count && i < input->rank; i++)
        if (shape.items[i] == zero)
            shape = ir_list_with(ctx, shape, i, input->shape.items[i]);
    if (missing >= 0) {
        IrList rest = ir_list_without(ctx, shape, missing), factors = input->shape;
        IR_EACH (IrNode, extent, input->shape)
            if (ir_list_find(rest, extent) >= 0) {
                rest = ir_list_without(ctx, rest, ir_list_find(rest, extent));
                factors = ir_list_without(ctx, factors, ir_list_find(factors, extent));
            }
        const IrNode *divisor = ir_product(ctx, rest);
        if (ir_int_or(divisor, 1) <= 0)
            op_fail(op, "the -1 in %s cannot be worked out", op_show_shape(op, shape));
        const IrNode *extent = ir_floor_div(ctx, ir_product(ctx, factors), divisor);
        shape = ir_list_with(ctx, shape, missing, op_simplify(op, extent));
    }
    op->arguments = ir_list_with(ctx, op->arguments, 1, ir_shape(ctx, shape));
}

/* A shape that is known only at run time may hold a -1 too. */
static void resolve_shape(Op *op) {
    IrContext *ctx = op->ctx;
    const IrNode *input = op->arguments.items[0], *shape = op->arguments.items[1];
    if (shape->type->has_shape || shape->type->rank < 1)
        return;
    const IrNode *sizes = op_emit_lowered(op, "R.shape_to_tensor", IR_LIST(ctx, shape));
    const IrNode *held =
        op_emit_lowered(op, "R.shape_to_tensor",
                        IR_LIST(ctx, op_emit_lowered(op, "R.shape_of", IR_LIST(ctx, input))));
    const IrNode *resolved = op_emit_lowered(op, "R.resolve_reshape", IR_LIST(ctx, sizes, held));
    op->arguments = ir_list_with(ctx, op->arguments, 1,
                                 op_emit_lowered(op, "R.tensor_to_shape", IR_LIST(ctx, resolved)));
}

static const IrType *resolve_reshape_type(Op *op) {
    for (int i = 0; i < 2; i++) {
        op_require_rank(op, i, 1);
        if (!ir_as_int(op->inputs[i].shape.items[0]) ||
            !dtype_equal(op->inputs[i].dtype, DTYPE_INT64))
            op_fail(op, "each operand must be a vector of int64 whose length is a literal");
    }
    return op_with_shape(op, op->inputs[0].shape);
}

/* The product of a vector's elements, with 1 for each -1. */
static const IrNode *product_of_sizes(Op *op, const OpTensor *sizes) {
    IrContext *ctx = op->ctx;
    const IrNode *product = ir_int64(ctx, 1);
    for (int64_t i = 0; i < ir_int_or(sizes->shape.items[0], 0); i++) {
        const IrNode *size = op_read(op, sizes, IR_LIST(ctx, ir_int64(ctx, i)));
        product =
            ir_mul(ctx, product,
                   ir_select(ctx, ir_binary_int(ctx, IR_EQ, size, -1), ir_int64(ctx, 1), size));
    }
    return product;
}

static const IrNode *resolved_size(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    const IrNode *size = read_input(op, index);
    const IrNode *rest = ir_binary_int(ctx, IR_MAX, product_of_sizes(op, &op->inputs[0]), 1);
    return ir_select(ctx, ir_binary_int(ctx, IR_EQ, size, -1),
                     ir_floor_div(ctx, product_of_sizes(op, &op->inputs[1]), rest), size);
}

static const IrType *reshape_type(Op *op) {
    IrContext *ctx = op->ctx;
    IrList from = op->inputs[0].shape, to = op->inputs[1].shape;
    const IrType *type = op_with_shape(op, to);
    const IrNode *before = ir_product(ctx, from), *after = ir_product(ctx, to);
    if (!op_may_equal(op, before, after))
        op_fail(op, "shape %s has %s elements, but %s has %s", op_show_shape(op, from),
                ir_show(ctx, before), op_show_shape(op, to), ir_show(ctx, after));
    return type;
}

static const IrType *require_shape_type(Op *op) {
    op_require_shape(op, 0, op->inputs[1].shape);
    return op_with_shape(op, op->inputs[1].shape);
}

/* The first `variant` axes stay, and the rest become one. */
static const IrType *flatten_type(Op *op) {
    IrList shape = op->inputs[0].shape;
    int kept = op->info->variant;
    op_require_min_rank(op, 0, kept);
    const IrNode *rest = ir_product(op->ctx, ir_list_slice(shape, kept, shape.count));
    return op_with_shape(op, ir_list_append(op->ctx, ir_list_slice(shape, 0, kept), rest));
}

static const IrType *expand_dims_type(Op *op) {
    IrList shape = op->inputs[0].shape;
    int added = op_list(op, "axis").count;
    const bool *is_new = op_axis_set(op, "axis", shape.count + added);
    IrList ones = op_repeat(op->ctx, ir_int64(op->ctx, 1), added);
    return op_with_shape(op, op_interleave(op->ctx, is_new, ones, shape));
}

/* As in PyTorch, a named axis whose extent is a literal other than 1 stays. */
static const IrType *squeeze_type(Op *op) {
    IrList shape = op->inputs[0].shape;
    const bool *is_named = op_axis_set(op, "axis", shape.count);
    IrVector kept = {0};
    for (int i = 0; i < shape.count; i++) {
        const IrNode *extent = shape.items[i];
        if (!op_has(op, "axis") && !ir_as_int(extent))
            return ir_unshaped_tensor_type(op->ctx, op->inputs[0].dtype, -1);
        if (!is_named[i] || !op_may_equal(op, extent, ir_int64(op->ctx, 1)))
            ir_push(op->ctx, &kept, extent);
    }
    return op_with_shape(op, ir_finish(kept));
}

/* The input's axis that each of the output's comes from. */
static const int *permutation(Op *op) {
    int rank = op->inputs[0].shape.count;
    bool is_given = op_has(op, "axes");
    if (is_given && op_list(op, "axes").count != rank)
        op_fail(op, "'axes' has %d items, but shape %s has rank %d", op_list(op, "axes").count,
                op_show_shape(op, op->inputs[0].shape), rank);
    op_axis_set(op, "axes", rank);
    int *sources = ARENA_ARRAY(op->ctx->arena, int, rank + 1);
    for (int i = 0; i < rank; i++)
        sources[i] = is_given ? op_wrap_axis(op, op_int_at(op, "axes", i), rank) : rank - 1 - i;
    return sources;
}

static const IrType *permute_dims_type(Op *op) {
    const int *sources = permutation(op);
    IrVector shape = {0};
    for (int i = 0; i < op->inputs[0].shape.count; i++)
        ir_push(op->ctx, &shape, op->inputs[0].shape.items[sources[i]]);
    return op_with_shape(op, ir_finish(shape));
}

static const IrNode *permute_dims_element(Op *op, IrList index) {
    const int *sources = permutation(op);
    IrList source = index;
    for (int i = 0; i < index.count; i++)
        source = ir_list_with(op->ctx, source, sources[i], index.items[i]);
    return read_input(op, source);
}

static const IrType *broadcast_to_type(Op *op) {
    op_require_broadcast(op, op->inputs[0].shape, op->inputs[1].shape);
    return op_with_shape(op, op->inputs[1].shape);
}

static const IrNode *broadcast_to_element(Op *op, IrList index) {
    return op_read_broadcast(op, &op->inputs[0], op->result->shape, index);
}

static const IrType *flip_type(Op *op) {
    op_axis(op, "axis", op->inputs[0].shape.count);
    return op_same_type(op);
}

static const IrNode *mirror(IrContext *ctx, const IrNode *position, const IrNode *extent) {
    return ir_sub(ctx, ir_add_int(ctx, extent, -1), position);
}

static const IrNode *flip_element(Op *op, IrList index) {
    int axis = op_axis(op, "axis", index.count);
    const IrNode *source = mirror(op->ctx, index.items[axis], op->result->shape.items[axis]);
    return read_input(op, ir_list_with(op->ctx, index, axis, source));
}

static const IrType *reverse_sequence_type(Op *op) {
    IrList shape = op->inputs[0].shape;
    int batch = op_axis(op, "batch_axis", shape.count);
    if (batch == op_axis(op, "seq_axis", shape.count))
        op_fail(op, "'seq_axis' and 'batch_axis' must differ");
    op_require_integers(op, 1);
    op_require_shape(op, 1, ir_list_slice(shape, batch, batch + 1));
    return op_same_type(op);
}

static const IrNode *reverse_sequence_element(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    int axis = op_axis(op, "seq_axis", index.count), batch = op_axis(op, "batch_axis", index.count);
    const IrNode *given = op_read(op, &op->inputs[1], ir_list_slice(index, batch, batch + 1));
    const IrNode *length =
        ir_min(ctx, ir_cast(ctx, DTYPE_INT64, given), op->result->shape.items[axis]);
    const IrNode *position = index.items[axis];
    const IrNode *source =
        ir_select(ctx, ir_lt(ctx, position, length), mirror(ctx, position, length), position);
    return read_input(op, ir_list_with(ctx, index, axis, source));
}

static const IrType *repeat_type(Op *op) {
    IrContext *ctx = op->ctx;
    IrList shape = op->inputs[0].shape;
    int64_t repeats = op_int(op, "repeats");
    if (!op_has(op, "axis"))
        return op_with_shape(op, IR_LIST(ctx, ir_mul_int(ctx, ir_product(ctx, shape), repeats)));
    int axis = op_axis(op, "axis", shape.count);
    return op_with_shape(
        op, ir_list_with(ctx, shape, axis, ir_mul_int(ctx, shape.items[axis], repeats)));
}

static const IrNode *repeat_element(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    int axis = op_has(op, "axis") ? op_axis(op, "axis", index.count) : 0;
    const IrNode *source =
        ir_binary_int(ctx, IR_FLOOR_DIV, index.items[axis], op_int(op, "repeats"));
    return read_input(op, op_has(op, "axis")
                              ? ir_list_with(ctx, index, axis, source)
                              : op_unflatten_index(ctx, op->inputs[0].shape, source));
}

/* `list` with as many ones before it as make it `count` long. */
static IrList with_leading_ones(IrContext *ctx, IrList list, int count) {
    return ir_list_concat(ctx, op_repeat(ctx, ir_int64(ctx, 1), count - list.count), list);
}

static const IrType *tile_type(Op *op) {
    IrContext *ctx = op->ctx;
    IrList shape = with_leading_ones(ctx, op->inputs[0].shape, op_list(op, "repeats").count);
    IrList repeats = with_leading_ones(ctx, op_list(op, "repeats"), shape.count);
    IrVector tiled = {0};
    for (int i = 0; i < shape.count; i++)
        ir_push(ctx, &tiled, ir_mul(ctx, shape.items[i], repeats.items[i]));
    return op_with_shape(op, ir_finish(tiled));
}

static const IrNode *tile_element(Op *op, IrList index) {
    IrList shape = op->inputs[0].shape;
    IrVector source = {0};
    for (int i = 0, added = index.count - shape.count; i < shape.count; i++) {
        const IrNode *position = index.items[added + i];
        bool repeats = !op_prove_equal(op, shape.items[i], op->result->shape.items[added + i]);
        ir_push(op->ctx, &source,
                repeats ? ir_floor_mod(op->ctx, position, shape.items[i]) : position);
    }
    return read_input(op, ir_finish(source));
}

static const IrType *pixel_shuffle_type(Op *op) {
    IrContext *ctx = op->ctx;
    op_require_min_rank(op, 0, 3);
    IrList shape = op->inputs[0].shape, batch = ir_list_slice(shape, 0, shape.count - 3);
    const IrNode *const *image = shape.items + batch.count;
    const IrNode *factor = ir_int64(ctx, op_positive(op, "upscale_factor"));
    const IrNode *area = ir_mul(ctx, factor, factor);
    if (!op_may_equal(op, ir_floor_mod(ctx, image[0], area), ir_int64(ctx, 0)))
        op_fail(op, "the channels of %s are not a multiple of %s", op_show_shape(op, shape),
                ir_show(ctx, area));
    IrList scaled = IR_LIST(ctx, ir_floor_div(ctx, image[0], area), ir_mul(ctx, image[1], factor),
                            ir_mul(ctx, image[2], factor));
    return op_with_shape(op, ir_list_concat(ctx, batch, scaled));
}

static const IrNode *pixel_shuffle_element(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    IrList batch = ir_list_slice(index, 0, index.count - 3);
    const IrNode *const *at = index.items + batch.count;
    const IrNode *factor = ir_int64(ctx, op_int(op, "upscale_factor"));
    const IrNode *channel = op_flatten_index(
        ctx, op_repeat(ctx, factor, 3),
        IR_LIST(ctx, at[0], ir_floor_mod(ctx, at[1], factor), ir_floor_mod(ctx, at[2], factor)));
    IrList source =
        IR_LIST(ctx, channel, ir_floor_div(ctx, at[1], factor), ir_floor_div(ctx, at[2], factor));
    return read_input(op, ir_list_concat(ctx, batch, source));
}

/* ---- R.layout_transform ---- */

static const IrLambda *index_map(Op *op) {
    const IrNode *value = ir_attribute(op->attributes, "index_map");
    const IrForm *form = ir_as_form(value);
    const IrLambda *map =
        ir_as_lambda(form && form->arguments.count ? form->arguments.items[0] : value);
    if (!map)
        op_fail(op, "'index_map' must be a lambda");
    op_require_rank(op, 0, map->parameters.count);
    return map;
}

/* Where the element at `index` goes. */
static IrList mapped_index(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    const IrLambda *map = index_map(op);
    IrList parts = ir_as_array(map->body)   ? ir_as_array(map->body)->items
                   : ir_as_tuple(map->body) ? ir_as_tuple(map->body)->fields
                                            : IR_LIST(ctx, map->body);
    IrVector mapped = {0};
    IR_EACH (IrNode, part, parts) {
        if (!ir_is_scalar(part) || !dtype_is_integer(ir_dtype(part)))
            op_fail(op, "'index_map' must give integers");
        ir_push(ctx, &mapped,
                ir_cast(ctx, DTYPE_INT64, ir_substitute_all(ctx, part, map->parameters, index)));
    }
    return ir_finish(mapped);
}

/* A remainder takes its whole range, even if that leaves padding. */
static const IrNode *mapped_extent(Op *op, const IrNode *position, const Map *ranges) {
    const IrBinary *remainder = ir_as_operation(position, IR_FLOOR_MOD);
    if (remainder && ir_as_int(remainder->right))
        return remainder->right;
    ArithInterval interval = arith_interval(op_arith(op), position, ranges);
    const IrNode *is_natural = interval.min ? ir_binary_int(op->ctx, IR_GE, interval.min, 0) : NULL;
    if (!interval.max || !is_natural || !op_prove(op, is_natural))
        op_fail(op, "cannot bound the index %s", ir_show(op->ctx, position));
    return ir_add_int(op->ctx, interval.max, 1);
}

static const IrNode *padding_of(Op *op) {
    if (!op_has(op, "pad_value"))
        return ir_int64(op->ctx, 0);
    const IrNode *given = ir_attribute(op->attributes, "pad_value");
    const IrNode *padding = ir_is_scalar(given) ? given : ir_constant_literal(op->ctx, given);
    if (!padding)
        op_fail(op, "'pad_value' must be a number");
    return padding;
}

static const IrType *layout_transform_type(Op *op) {
    IrContext *ctx = op->ctx;
    Map ranges = {0};
    IrVector index = {0}, shape = {0};
    padding_of(op);
    IR_EACH (IrNode, extent, op->inputs[0].shape) {
        const IrVar *var = ir_scalar_var(ctx, "i", DTYPE_INT64);
        map_put(ctx->arena, &ranges, var, ir_range(ctx, ir_int64(ctx, 0), extent));
        ir_push(ctx, &index, IR_NODE(var));
    }
    IR_EACH (IrNode, position, mapped_index(op, ir_finish(index)))
        ir_push(ctx, &shape, mapped_extent(op, position, &ranges));
    return op_with_shape(op, ir_finish(shape));
}

/* Writing each element to its place needs no inverse of the map. */
static void layout_transform_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    IrList shape = op->inputs[0].shape;
    if (!op_prove_equal(op, ir_product(ctx, shape), ir_product(ctx, op->result->shape)))
        op_compute(op_output_stage(op, 0), padding_of(op));
    OpStage *stage = op_stage(op, "place", IR_EMPTY);
    IrList index = op_ordered_axes(stage, shape);
    op_run(stage, op_write(op, &op->outputs[0], mapped_index(op, index), read_input(op, index)));
}

OP_FAMILY(reshape) = {
    {"R.reshape", "x, shape: shape", reshape_type, .element = reshaped_element,
     .normalize = normalize_reshape, .prepare = resolve_shape, .traits = OP_SHAPED_BY_OPERAND},
    /* irc's own. It works out the -1 among `sizes`, for a tensor whose shape is `held`. */
    {"R.resolve_reshape", "sizes, held", resolve_reshape_type, .element = resolved_size},
    /* irc's own. It checks what a match_cast would, and can be fused. */
    {"R.require_shape", "x, shape: shape", require_shape_type, .element = read_input},
    {"R.flatten", "x", flatten_type, .element = reshaped_element},
    {"R.nn.batch_flatten", "data", flatten_type, .element = reshaped_element, .variant = 1},
    {"R.expand_dims", "x, axis: ints", expand_dims_type, .element = reshaped_element},
    {"R.squeeze", "x, axis: ints = None", squeeze_type, .element = reshaped_element},
    {"R.permute_dims", "x, axes: ints = None", permute_dims_type, .element = permute_dims_element},
    {"R.broadcast_to", "x, shape: shape", broadcast_to_type, .element = broadcast_to_element,
     .traits = OP_SHAPED_BY_OPERAND},
    {"R.flip", "data, axis: int", flip_type, .element = flip_element},
    {"R.reverse_sequence", "data, seq_lengths, seq_axis: int = 1, batch_axis: int = 0",
     reverse_sequence_type, .element = reverse_sequence_element},
    {"R.repeat", "data, repeats: int, axis: int = None", repeat_type, .element = repeat_element},
    {"R.tile", "data, repeats: ints", tile_type, .element = tile_element},
    {"R.nn.pixel_shuffle", "data, upscale_factor: int", pixel_shuffle_type,
     .element = pixel_shuffle_element},
    {"R.layout_transform",
     "x, index_map: any, pad_value: any = None, axis_separators: ints = [] @0.21, "
     "input_axis_separators: ints = [] @0.21",
     layout_transform_type, .kernel = layout_transform_kernel},
    {0},
};
