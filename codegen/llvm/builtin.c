/* The Relax operators that remain after lowering: memory, shapes, closures and messages. */
#include <string.h>

#include "codegen/llvm/host.h"
#include "ir/attribute.h"
#include "ir/ops/op.h"
#include "ir/print.h"

typedef struct {
    Emitter *emitter;
    const IrCall *call;
    int variant;
} Builtin;

static const IrNode *argument(const Builtin *builtin, int index) {
    return builtin->call->arguments.items[index];
}

static const HostValue *operand(const Builtin *builtin, int index) {
    return host_emit(builtin->emitter, argument(builtin, index));
}

static LLVMValueRef readable_box(const Builtin *builtin, const HostValue *value) {
    return host_readable_box(builtin->emitter, host_box(builtin->emitter, value));
}

static const HostValue *typed_operand(const Builtin *builtin, int index, const IrType *type) {
    Emitter *emitter = builtin->emitter;
    const HostValue *value = operand(builtin, index);
    const char *place = value->box ? emit_place(emitter) : "";
    return host_match(emitter, value, type,
                      arena_format(emitter->ctx->arena, "%soperand %d of %s", place, index + 1,
                                   op_name(builtin->call->op)));
}

static const HostValue *tensor_operand(const Builtin *builtin, int index) {
    return typed_operand(builtin, index,
                         ir_unshaped_tensor_type(builtin->emitter->ctx, DTYPE_VOID, -1));
}

static LLVMValueRef integer_operand(const Builtin *builtin, int index) {
    return typed_operand(builtin, index, ir_scalar_type(builtin->emitter->ctx, DTYPE_INT64))->data;
}

static HostValues operands_from(const Builtin *builtin, int first) {
    return host_emit_all(builtin->emitter, ir_list_slice(builtin->call->arguments, first,
                                                         builtin->call->arguments.count));
}

static LlvmValues shape_operand(const Builtin *builtin, int index) {
    const HostValue *shape = operand(builtin, index);
    if (shape->kind != VALUE_SHAPE)
        ir_fail(builtin->emitter->ctx, IR_NO_SPAN, "%s needs a shape of known rank",
                op_name(builtin->call->op));
    return shape->shape;
}

static HostValues tuple_operand(const Builtin *builtin, int index) {
    const HostValue *tuple = operand(builtin, index);
    if (tuple->kind != VALUE_TUPLE)
        ir_fail(builtin->emitter->ctx, IR_NO_SPAN, "%s needs a tuple of known length",
                op_name(builtin->call->op));
    return tuple->fields;
}

static const HostValue *from_runtime(Emitter *emitter, const char *name, LlvmValues arguments) {
    return host_boxed(emitter, host_runtime(emitter, name, emitter->pointer, arguments));
}

static const HostValue *nothing(const Builtin *builtin) {
    return host_tuple(builtin->emitter, (HostValues){0});
}
static const HostValue *identity(const Builtin *builtin) { return operand(builtin, 0); }
static const HostValue *null_value(const Builtin *builtin) {
    return host_emit(builtin->emitter, ir_none(builtin->emitter->ctx));
}

static const HostValue *new_tensor(const Builtin *builtin) {
    const IrNode *call = &builtin->call->node;
    return host_allocate(builtin->emitter, ir_dtype(call), shape_operand(builtin, 0), call);
}

/* A storage is a vector of bytes. Its size is a count of elements of the dtype at `variant`. */
static const HostValue *new_storage(const Builtin *builtin) {
    Emitter *emitter = builtin->emitter;
    const IrString *name = ir_as_string(argument(builtin, builtin->variant));
    DType dtype = DTYPE_UINT8;
    if (name)
        dtype_parse(name->text, &dtype);
    LlvmValues size = {0};
    VECTOR_PUSH(emitter->ctx->arena, &size,
                host_byte_count(emitter, dtype, shape_operand(builtin, 0)));
    return host_allocate(emitter, DTYPE_UINT8, size, NULL);
}

/* Shares the bytes of `source` from `offset`, or with no offset all of them. */
static const HostValue *view_of(Emitter *emitter, const HostValue *source, const HostValue *shape,
                                DType dtype, LLVMValueRef offset) {
    LLVMBuilderRef builder = emitter->builder;
    if (source->box || shape->box) {
        LLVMValueRef boxes[] = {host_box(emitter, source), host_box(emitter, shape)};
        return from_runtime(emitter, "view",
                            LLVM_VALUES(boxes[0], boxes[1], host_dtype_bits(emitter, dtype),
                                        offset ? offset : emit_int64(emitter, -1)));
    }
    HostValue view = {.kind = VALUE_TENSOR,
                      .dtype = dtype_is_void(dtype) ? source->dtype : dtype,
                      .shape = shape->shape,
                      .data = source->data};
    LLVMValueRef bytes = host_byte_count(emitter, view.dtype, view.shape),
                 available = host_byte_count(emitter, source->dtype, source->shape);
    LLVMValueRef fits = LLVMBuildICmp(builder, LLVMIntEQ, bytes, available, "");
    if (offset) {
        fits = LLVMBuildAnd(builder, LLVMBuildICmp(builder, LLVMIntULE, offset, available, ""),
                            LLVMBuildICmp(builder, LLVMIntSLE, bytes,
                                          LLVMBuildSub(builder, available, offset, ""), ""),
                            "");
        view.data = emit_offset(emitter, view.data, offset);
    }
    emit_check(emitter, fits, "", "cannot view %ld bytes as %ld bytes at offset %ld",
               LLVM_VALUES(available, bytes, offset ? offset : emit_int64(emitter, 0)));
    return host_value(emitter, view);
}

static const HostValue *any_shape_operand(const Builtin *builtin, int index) {
    return typed_operand(
        builtin, index,
        ir_type(builtin->emitter->ctx, (IrType){.type_kind = IR_TYPE_SHAPE, .rank = -1}));
}

static const HostValue *placed_tensor(const Builtin *builtin) {
    const HostValue *storage = tensor_operand(builtin, 0), *shape = any_shape_operand(builtin, 2);
    return view_of(builtin->emitter, storage, shape, ir_dtype(&builtin->call->node),
                   integer_operand(builtin, 1));
}

static const HostValue *reshape(const Builtin *builtin) {
    const HostValue *source = tensor_operand(builtin, 0);
    return view_of(builtin->emitter, source, any_shape_operand(builtin, 1), DTYPE_VOID, NULL);
}

static const HostValue *shape_of(const Builtin *builtin) {
    Emitter *emitter = builtin->emitter;
    const HostValue *tensor = tensor_operand(builtin, 0);
    if (tensor->box)
        return from_runtime(emitter, "shape_of", LLVM_VALUES(tensor->box));
    return host_value(emitter, (HostValue){.kind = VALUE_SHAPE, .shape = tensor->shape});
}

/* An empty tuple stands for an operand that was left out. */
static const HostValue *view(const Builtin *builtin) {
    const HostValue *source = tensor_operand(builtin, 0);
    const HostValue *shape =
        ir_as_tuple(argument(builtin, 1)) ? shape_of(builtin) : any_shape_operand(builtin, 1);
    LLVMValueRef offset = ir_as_tuple(argument(builtin, 3)) ? emit_int64(builtin->emitter, 0)
                                                            : integer_operand(builtin, 3);
    return view_of(builtin->emitter, source, shape, ir_dtype(&builtin->call->node), offset);
}

static const HostValue *append(const Builtin *builtin) {
    Emitter *emitter = builtin->emitter;
    LLVMValueRef rows = host_box(emitter, tensor_operand(builtin, 0)),
                 more = host_box(emitter, tensor_operand(builtin, 1));
    return from_runtime(emitter, "append", LLVM_VALUES(rows, more));
}

static const HostValue *shape_to_tensor(const Builtin *builtin) {
    LLVMValueRef shape = host_box(builtin->emitter, any_shape_operand(builtin, 0));
    return from_runtime(builtin->emitter, "shape_to_tensor", LLVM_VALUES(shape));
}

static const HostValue *tensor_to_shape(const Builtin *builtin) {
    LLVMValueRef tensor = readable_box(builtin, operand(builtin, 0));
    return from_runtime(builtin->emitter, "read_shape", LLVM_VALUES(tensor));
}

static LLVMValueRef format_of(const Builtin *builtin) {
    const char *format = ir_string_attribute(builtin->call->attributes, "format");
    return emit_string(builtin->emitter, format ? format : "");
}

static const HostValue *print(const Builtin *builtin) {
    Emitter *emitter = builtin->emitter;
    LLVMValueRef values = readable_box(builtin, host_tuple(emitter, operands_from(builtin, 0)));
    host_runtime(emitter, "print", emitter->nothing, LLVM_VALUES(format_of(builtin), values));
    return nothing(builtin);
}

static const HostValue *assertion(const Builtin *builtin) {
    Emitter *emitter = builtin->emitter;
    const HostValue *tuple = host_tuple(emitter, operands_from(builtin, 1));
    LLVMBasicBlockRef rest =
        emit_begin_failure(emitter, host_condition(emitter, argument(builtin, 0)));
    LLVMValueRef opening = emit_string(
        emitter, arena_format(emitter->ctx->arena, "%sassertion failed", emit_place(emitter)));
    LLVMValueRef values = readable_box(builtin, tuple);
    host_runtime(emitter, "fail_assertion", emitter->nothing,
                 LLVM_VALUES(opening, format_of(builtin), values));
    emit_end_failure(emitter, rest);
    return nothing(builtin);
}

static const HostValue *make_closure(const Builtin *builtin) {
    HostValue closure = *operand(builtin, 0);
    if (closure.kind != VALUE_CLOSURE || closure.fields.count)
        ir_fail(builtin->emitter->ctx, IR_NO_SPAN,
                "a closure must be made from a function of the module");
    closure.fields = tuple_operand(builtin, 1);
    return host_value(builtin->emitter, closure);
}

/* With `variant`, the arguments are in one tuple. */
static const HostValue *call(const Builtin *builtin) {
    HostValues arguments = builtin->variant ? tuple_operand(builtin, 1) : operands_from(builtin, 1);
    return host_call(builtin->emitter, argument(builtin, 0), arguments, builtin->call->node.type);
}

static const HostValue *call_with_outputs(const Builtin *builtin) {
    return host_call_with_outputs(builtin->emitter, argument(builtin, 0), tuple_operand(builtin, 1),
                                  builtin->call->node.type);
}

static const HostValue *as_result(const Builtin *builtin, LLVMValueRef number) {
    DType dtype = ir_dtype(&builtin->call->node);
    return host_scalar(builtin->emitter, dtype,
                       emit_conversion(builtin->emitter, number, DTYPE_INT64, dtype));
}

/* `variant` is the bit of the packed dtype at which the field starts, or -1 for the rank. */
static const HostValue *inspect_field(const Builtin *builtin) {
    Emitter *emitter = builtin->emitter;
    LLVMValueRef box = host_box(emitter, tensor_operand(builtin, 0));
    if (builtin->variant < 0)
        return as_result(builtin,
                         emit_load_at(emitter, emitter->int64, box, offsetof(Value, count)));
    LLVMValueRef dtype = emit_load_at(emitter, emitter->int64, box, offsetof(Value, dtype));
    return as_result(
        builtin, LLVMBuildLShr(emitter->builder, dtype, emit_int64(emitter, builtin->variant), ""));
}

static const HostValue *inspect_axis(const Builtin *builtin) {
    Emitter *emitter = builtin->emitter;
    LLVMValueRef box = host_box(emitter, tensor_operand(builtin, 0)),
                 axis = integer_operand(builtin, 1);
    return as_result(builtin,
                     host_runtime(emitter, "inspect", emitter->int64,
                                  LLVM_VALUES(box, axis, emit_int64(emitter, builtin->variant))));
}

/* A tensor's pointer is always that of its first element. */
static const HostValue *inspect_offset(const Builtin *builtin) {
    return as_result(builtin, emit_int64(builtin->emitter, 0));
}

static const struct {
    const char *name;
    const HostValue *(*emit)(const Builtin *builtin);
    int variant;
} builtins[] = {
    {"R.memory.alloc_tensor", placed_tensor, 0},
    {"R.builtin.alloc_tensor", new_tensor, 0},
    {"R.reshape", reshape, 0},
    {"R.memory.alloc_storage", new_storage, 3},
    {"R.memory.view", view, 0},
    {"R.memory.ensure_zero_offset", identity, 0},
    {"R.memory.kill_storage", nothing, 0},
    {"R.memory.kill_tensor", nothing, 0},
    {"R.vm.alloc_storage", new_storage, 2},
    {"R.vm.alloc_tensor", placed_tensor, 0},
    {"R.vm.kill_object", nothing, 0},
    {"R.vm.call_tir_dyn", call, 1},
    {"R.shape_of", shape_of, 0},
    {"R.shape_to_tensor", shape_to_tensor, 0},
    {"R.tensor_to_shape", tensor_to_shape, 0},
    {"R.null_value", null_value, 0},
    {"R.print", print, 0},
    {"R.assert_op", assertion, 0},
    {"R.require", assertion, 0},
    {"R.make_closure", make_closure, 0},
    {"R.invoke_closure", call, 1},
    {"R.invoke_pure_closure", call, 1},
    {"R.call_packed", call, 0},
    {"R.call_pure_packed", call, 0},
    {"R.call_dps_packed", call_with_outputs, 0},
    {"R.to_vdevice", identity, 0},
    {"R.hint_on_device", identity, 0},
    {"R.builtin.stop_lift_params", identity, 0},
    {"R.builtin.append", append, 0},
    {"R.inspect.tensor_dtype_code", inspect_field, 0},
    {"R.inspect.tensor_dtype_bits", inspect_field, 8},
    {"R.inspect.tensor_dtype_lanes", inspect_field, 16},
    {"R.inspect.tensor_ndim", inspect_field, -1},
    {"R.inspect.tensor_shape_i", inspect_axis, 0},
    {"R.inspect.tensor_stride_i", inspect_axis, 1},
    {"R.inspect.tensor_byte_offset", inspect_offset, 0},
    {"R.inspect.tensor_elem_offset", inspect_offset, 0},
};

const HostValue *host_builtin(Emitter *emitter, const IrCall *call) {
    IrContext *ctx = emitter->ctx;
    const char *name = op_name(call->op);
    for (int i = 0; i < COUNT_OF(builtins); i++)
        if (strcmp(builtins[i].name, name) == 0)
            return builtins[i].emit(&(Builtin){emitter, call, builtins[i].variant});
    IR_EACH (IrNode, operand, call->arguments)
        if (ir_is_tensor(operand) && (operand->type->rank < 0 || dtype_is_void(ir_dtype(operand))))
            ir_fail(ctx, call->node.span,
                    "%s cannot be compiled for %s; give its rank and dtype with R.match_cast", name,
                    ir_show(ctx, IR_NODE(operand->type)));
    ir_fail(ctx, call->node.span, "irc cannot compile %s", name);
}
