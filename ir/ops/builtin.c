/* The operators that code generation or a pass gives a meaning to. Only their types are here. */
#include <string.h>

#include "ir/ops/signature.h"
#include "ir/print.h"
#include "ir/types/distributed.h"

static const IrType *operand_type(const Op *op, int position) {
    return op->arguments.items[position]->type;
}

static const IrType *nothing_type(Op *op) { return ir_tuple_type(op->ctx, IR_EMPTY); }
static const IrType *object_type(Op *op) { return ir_object_type(op->ctx); }

static const IrType *unchanged_type(Op *op) {
    return operand_type(op, 0) ? operand_type(op, 0) : object_type(op);
}

/* The result that the call states. */
static const IrType *stated_type(Op *op) {
    IrList types = op_list(op, op_list(op, "out_sinfo").count ? "out_sinfo" : "sinfo_args");
    if (types.count == 0)
        return object_type(op);
    return types.count == 1 ? ir_as_type(types.items[0]) : ir_tuple_type(op->ctx, types);
}

/* A tensor or a shape with the dimensions of `like`. */
static const IrType *shaped_like(Op *op, IrTypeKind kind, DType dtype, const IrType *like) {
    return ir_type(op->ctx, (IrType){.type_kind = kind,
                                     .dtype = dtype,
                                     .rank = like->rank,
                                     .has_shape = like->has_shape,
                                     .shape = like->shape});
}

static DType named_dtype(const IrNode *name, DType fallback) {
    DType dtype;
    return ir_as_string(name) && dtype_parse(ir_as_string(name)->text, &dtype) ? dtype : fallback;
}

/* The operand at `variant` is the shape, and the next one the dtype. */
static const IrType *allocation_type(Op *op) {
    DType dtype = named_dtype(op->arguments.items[op->info->variant + 1], DTYPE_VOID);
    return shaped_like(op, IR_TYPE_TENSOR, dtype, operand_type(op, op->info->variant));
}

/* An empty tuple stands for an operand that was not given. */
static bool is_absent(const IrNode *operand) {
    const IrType *type = operand->type;
    return type && type->type_kind == IR_TYPE_TUPLE && type->fields.count == 0;
}

static void normalize_view(Op *op) {
    static const char *const kinds[] = {"", "shape", "typename", "scalar"};
    for (int i = 1; i < COUNT_OF(kinds); i++) {
        const IrNode *given = op->arguments.items[i];
        const OpKind *kind = op_find_kind(kinds[i]);
        const IrNode *value =
            is_absent(given) ? ir_tuple(op->ctx, IR_EMPTY) : kind->convert(op, given);
        if (!value)
            op_fail(op, "operand %d must be %s", i + 1, kind->description);
        op->arguments = ir_list_with(op->ctx, op->arguments, i, value);
    }
}

static const IrNode *byte_count(IrContext *ctx, const IrType *type) {
    return ir_mul_int(ctx, ir_product(ctx, type->shape), dtype_bytes(type->dtype));
}

static const IrType *view_type(Op *op) {
    IrContext *ctx = op->ctx;
    const IrType *data = operand_type(op, 0);
    const IrNode *shape = op->arguments.items[1], *offset = op->arguments.items[3];
    IrType draft =
        *shaped_like(op, IR_TYPE_TENSOR, named_dtype(op->arguments.items[2], data->dtype),
                     is_absent(shape) ? data : shape->type);
    draft.device = data->device;
    const IrType *view = ir_type(ctx, draft);
    if (data->has_shape && view->has_shape && !dtype_is_void(data->dtype)) {
        const IrNode *end = byte_count(ctx, view);
        if (!is_absent(offset))
            end = ir_add(ctx, end, offset);
        if (!op_may_hold(op, ir_le(ctx, end, byte_count(ctx, data))))
            op_fail(op, "the view %s reaches past the end of %s", ir_show(ctx, IR_NODE(view)),
                    ir_show(ctx, IR_NODE(data)));
    }
    return view;
}

static const IrType *shape_of_type(Op *op) {
    return shaped_like(op, IR_TYPE_SHAPE, DTYPE_VOID, operand_type(op, 0));
}

static const IrType *shape_to_tensor_type(Op *op) {
    int rank = operand_type(op, 0)->rank;
    if (rank < 0)
        return ir_unshaped_tensor_type(op->ctx, DTYPE_INT64, 1);
    return ir_tensor_type(op->ctx, DTYPE_INT64, IR_LIST(op->ctx, ir_int64(op->ctx, rank)));
}

static const IrType *tensor_to_shape_type(Op *op) {
    const IrType *vector = operand_type(op, 0);
    if ((vector->rank >= 0 && vector->rank != 1) || dtype_is_float(vector->dtype))
        op_fail(op, "the operand must be a vector of integers, not %s",
                ir_show(op->ctx, IR_NODE(vector)));
    int64_t length = vector->has_shape ? ir_int_or(vector->shape.items[0], -1) : -1;
    return ir_type(op->ctx, (IrType){.type_kind = IR_TYPE_SHAPE,
                                     .rank = length > INT16_MAX ? -1 : (int)length});
}

/* TVM's own passes turn R.tensor_to_shape into a call of its virtual machine. */
static void normalize_packed_call(Op *op) {
    const IrExtern *callee = op->arguments.count == 2 ? ir_as_extern(op->arguments.items[0]) : NULL;
    if (!callee || strcmp(callee->symbol, "vm.builtin.tensor_to_shape") != 0)
        return;
    op->info = op_find("R.tensor_to_shape");
    op->arguments = ir_list_slice(op->arguments, 1, 2);
    op->attributes = IR_EMPTY;
}

static const IrType *to_vdevice_type(Op *op) {
    return ir_type_on_device(op->ctx, op->span, operand_type(op, 0), op_string(op, "dst_vdevice"));
}

/* Python's form passes the values as one list, and may pass the format after it. */
static void normalize_assert(Op *op) {
    const IrNode *last = ir_list_last(op->arguments);
    if (op->arguments.count == 3 && ir_as_string(last) && op_string_is(op, "format", "")) {
        op->attributes = ir_with_attribute(op->ctx, op->attributes, "format", last);
        op->arguments.count--;
    }
    const IrTuple *values = ir_as_tuple(ir_list_last(op->arguments));
    if (op->arguments.count == 2 && values)
        op->arguments = ir_list_insert(op->ctx, values->fields, 0, op->arguments.items[0]);
}

static const IrType *assert_type(Op *op) {
    const IrType *condition = operand_type(op, 0);
    bool is_bool = dtype_is_bool(condition->dtype) || dtype_is_void(condition->dtype);
    if (!is_bool || (condition->type_kind == IR_TYPE_TENSOR && condition->rank > 0))
        op_fail(op, "the condition must be one bool, not %s", ir_show(op->ctx, IR_NODE(condition)));
    return nothing_type(op);
}

/* `variant` is the width of the field in DLPack's tensor, and negative if it is signed. */
static const IrType *inspect_type(Op *op) {
    int bits = op->info->variant;
    return ir_scalar_type(op->ctx, (DType){bits < 0 ? DTYPE_CODE_INT : DTYPE_CODE_UINT,
                                           (uint8_t)(bits < 0 ? -bits : bits), 1});
}

static const IrType *append_type(Op *op) {
    op_require_min_rank(op, 0, 1);
    IrList shape = op->inputs[0].shape;
    op_require_rank(op, 1, shape.count);
    const IrNode *added = op->inputs[1].shape.items[0];
    op_require_shape(op, 1, ir_list_with(op->ctx, shape, 0, added));
    return op_tensor_type(op, op_common_dtype(op, 0, 2),
                          ir_list_with(op->ctx, shape, 0, ir_add(op->ctx, shape.items[0], added)));
}

#define PURE .traits = OP_RAW | OP_BUILTIN
#define IMPURE .traits = OP_RAW | OP_BUILTIN | OP_IMPURE
#define STATED "sinfo_args/ty_args: types = []"
#define DISTRIBUTED_CALL \
    "func: function, args: tuple, out_sinfo/out_ty: types, tir_vars: any = None @0.21", \
        stated_type, .traits = OP_RAW
#define PLACED_TENSOR \
    "storage: value, offset: scalar, shape: shape, dtype: typename, " \
    "runtime_device_ind: scalar = 0 @0.27"

OP_FAMILY(builtin) = {
    {"R.shape_of", "expr", shape_of_type, PURE},
    {"R.shape_to_tensor", "expr: shape", shape_to_tensor_type, PURE},
    {"R.tensor_to_shape", "expr", tensor_to_shape_type, PURE},
    {"R.null_value", "", object_type, PURE},
    {"R.print", "*values: value, format: str = ''", nothing_type, IMPURE},
    {"R.assert_op", "condition: operand, *format_args: value, format: str = ''", assert_type,
     .normalize = normalize_assert, IMPURE},
    /* Like R.match_cast, it may stand in a pure function, and no pass removes it. */
    {"R.require", "condition: operand, format: str = ''", assert_type, PURE},

    {"R.make_closure", "func: function, args: tuple", object_type, PURE},
    {"R.invoke_closure", "closure: function, args: tuple, " STATED, stated_type, IMPURE},
    {"R.invoke_pure_closure", "closure: function, args: tuple, " STATED, stated_type, PURE},
    {"R.call_packed", "func: function, *args: value, " STATED, stated_type,
     IMPURE | OP_CALLS_OPERAND},
    {"R.call_pure_packed", "func: function, *args: value, " STATED, stated_type, PURE,
     .normalize = normalize_packed_call},
    {"R.call_inplace_packed", "func: function, *args: value, inplace_indices: ints, " STATED,
     stated_type, PURE},
    {"R.call_dps_packed", "func: function, args: tuple, out_sinfo/out_ty: types", stated_type,
     PURE},
    {"R.call_builtin_with_ctx", "func: function, args: tuple, " STATED, stated_type,
     .traits = OP_RAW | OP_IMPURE},
    {"R.call_py_func", "py_func_name: text, args: tuple, out_sinfo/out_ty: types = [], " STATED,
     stated_type, .traits = OP_RAW},
    {"R.call_tir_with_grad",
     "gvar: function, args: tuple, out_sinfo/out_ty: types, te_grad_name: str, te_grad_kwargs: any "
     "= None, tir_vars: any = None @0.21",
     stated_type, PURE},
    {"R.dist.call_tir", DISTRIBUTED_CALL},
    {"R.dist.call_tir_local_view", DISTRIBUTED_CALL},
    {"R.vm.call_tir_dyn", "func: function, args: tuple", nothing_type, IMPURE},

    {"R.to_vdevice", "data, dst_vdevice: str", to_vdevice_type, PURE},
    {"R.hint_on_device", "data, dst_vdevice: any, memory_scope: str = 'global' @0.27",
     unchanged_type, PURE},
    {"R.builtin.stop_lift_params", "x: value", unchanged_type, PURE, .alias = "R.stop_lift_params"},

    /* A concatenation along the first axis, which lets a state grow where it lies. */
    {"R.builtin.append", "rows, more", append_type, .traits = OP_BUILTIN},

    {"R.builtin.alloc_tensor",
     "shape: shape, dtype: typename, runtime_device_index: scalar = 0, "
     "storage_scope: text = 'global'",
     allocation_type, PURE},
    {"R.memory.alloc_storage",
     "size: shape, virtual_device_index: scalar = 0, storage_scope: text = 'global', "
     "dtype: typename = 'uint8'",
     object_type, PURE},
    {"R.memory.alloc_tensor", PLACED_TENSOR, allocation_type, PURE, .variant = 2},
    {"R.memory.kill_storage", "storage: value", nothing_type, IMPURE},
    {"R.memory.kill_tensor", "tensor: value", nothing_type, IMPURE},
    {"R.memory.view",
     "data, shape: value = [], dtype: value = [], relative_byte_offset: value = []", view_type,
     .normalize = normalize_view, PURE},
    {"R.memory.ensure_zero_offset", "data", unchanged_type, PURE},
    {"R.vm.alloc_storage",
     "shape: shape, runtime_device_index: scalar = 0, dtype: typename = 'uint8', "
     "storage_scope: text = 'global'",
     object_type, PURE},
    {"R.vm.alloc_tensor", PLACED_TENSOR, allocation_type, PURE, .variant = 2},
    {"R.vm.kill_object", "obj: value", nothing_type, IMPURE},

    {"R.inspect.tensor_dtype_code", "tensor", inspect_type, PURE, .variant = 8},
    {"R.inspect.tensor_dtype_bits", "tensor", inspect_type, PURE, .variant = 8},
    {"R.inspect.tensor_dtype_lanes", "tensor", inspect_type, PURE, .variant = 16},
    {"R.inspect.tensor_ndim", "tensor", inspect_type, PURE, .variant = -32},
    {"R.inspect.tensor_shape_i", "tensor, axis: scalar", inspect_type, PURE, .variant = -64},
    {"R.inspect.tensor_stride_i", "tensor, axis: scalar", inspect_type, PURE, .variant = -64},
    {"R.inspect.tensor_byte_offset", "tensor", inspect_type, PURE, .variant = 64},
    {"R.inspect.tensor_elem_offset", "tensor", inspect_type, PURE, .variant = 64},
    {0},
};
