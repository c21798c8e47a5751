#include "ir/interp/value.h"

#include <string.h>

#include "ir/interp/scalar.h"
#include "ir/print.h"

static const int64_t *literal_shape(Machine *machine, const IrType *type) {
    int64_t *shape = ARENA_ARRAY(machine->scratch, int64_t, type->shape.count + 1);
    bool is_known =
        type->type_kind == IR_TYPE_TENSOR && type->has_shape && !dtype_is_void(type->dtype);
    for (int i = 0; i < type->shape.count; i++)
        is_known &= ir_get_int(type->shape.items[i], &shape[i]);
    if (!is_known)
        INTERP_FAIL(machine, "a tensor with a known shape and dtype is needed here, not %s",
                    ir_show(machine->ctx, &type->node));
    return shape;
}

int64_t interp_type_size(Machine *machine, const IrType *type) {
    return interp_byte_count(machine, machine->ctx->span, type->dtype, literal_shape(machine, type),
                             type->rank);
}

static const IrNode *new_variable(Machine *machine, const char *name, const IrType *type,
                                  Pointer pointer) {
    const IrNode *var = &ir_var(machine->ctx, name, type)->node;
    map_put_int(machine->scratch, &machine->pointers, var, (intptr_t)pointer);
    return var;
}

const IrNode *interp_tensor_at(Machine *machine, const IrType *type, Pointer pointer) {
    if (!interp_holds(machine, pointer, interp_type_size(machine, type)))
        INTERP_FAIL(machine, "%s does not fit in the memory that it is placed in",
                    ir_show(machine->ctx, &type->node));
    /* All devices are one here. */
    return new_variable(machine, "tensor", ir_tensor_type(machine->ctx, type->dtype, type->shape),
                        pointer);
}

const IrNode *interp_new_tensor(Machine *machine, const IrType *type) {
    return interp_tensor_at(machine, type,
                            interp_allocate(machine, interp_type_size(machine, type)));
}

const IrNode *interp_copy_tensor(Machine *machine, const IrNode *tensor) {
    Pointer pointer = interp_pointer(machine, tensor);
    if (!interp_memory(machine, pointer)->flaws)
        interp_take_ownership(machine, interp_memory(machine, pointer));
    return interp_tensor_at(machine, tensor->type,
                            interp_copy(machine, pointer) + pointer_offset(pointer));
}

const IrNode *interp_new_storage(Machine *machine, int64_t size) {
    return new_variable(machine, "storage", ir_object_type(machine->ctx),
                        interp_allocate(machine, size));
}

const IrNode *interp_new_closure(Machine *machine, Closure closure) {
    const IrNode *var = &ir_var(machine->ctx, "closure", ir_object_type(machine->ctx))->node;
    map_put(machine->scratch, &machine->closures, var,
            arena_copy(machine->scratch, &closure, sizeof closure));
    return var;
}

static Pointer borrow(Machine *machine, const Tensor *tensor) {
    if (!tensor || (!tensor->data && tensor_element_count(tensor)))
        INTERP_FAIL(machine, "this constant has no data, since the module was printed without its "
                             "metadata; print it with show_meta=True");
    return interp_borrow(machine, tensor->data, (int64_t)tensor_byte_count(tensor));
}

const IrNode *interp_import(Machine *machine, const Tensor *tensor) {
    IrContext *ctx = machine->ctx;
    IrVector shape = {0};
    for (int i = 0; i < tensor->rank; i++)
        ir_push(ctx, &shape, ir_int64(ctx, tensor->shape[i]));
    return interp_tensor_at(machine, ir_tensor_type(ctx, tensor->dtype, ir_finish(shape)),
                            borrow(machine, tensor));
}

Pointer interp_pointer(Machine *machine, const IrNode *value) {
    if (ir_as_constant(value) && !map_has(&machine->pointers, value))
        map_put_int(machine->scratch, &machine->pointers, value,
                    (intptr_t)borrow(machine, ir_as_constant(value)->tensor));
    Pointer pointer = map_get_int(&machine->pointers, value);
    if (!pointer)
        INTERP_FAIL(machine, "a tensor is needed here, not %s", ir_show(machine->ctx, value));
    return pointer;
}

static const Tensor *export_literals(Machine *machine, DType dtype, int rank, IrList literals) {
    Tensor *tensor = tensor_create(machine->ctx->arena, dtype, rank, &(int64_t){literals.count});
    for (int i = 0; i < literals.count; i++)
        scalar_store(dtype, (char *)tensor->data + (size_t)i * (size_t)dtype_bytes(dtype),
                     scalar_from_literal(literals.items[i]));
    return tensor;
}

const Tensor *interp_export(Machine *machine, const IrNode *value, const char *name) {
    if (ir_as_shape(value))
        return export_literals(machine, DTYPE_INT64, 1, ir_as_shape(value)->dimensions);
    if (ir_as_int(value) || ir_as_float(value))
        return export_literals(machine, ir_dtype(value), 0, (IrList){&value, 1});
    if (!ir_is_tensor(value))
        INTERP_FAIL(machine, "%s is not a tensor, a shape or a scalar", name);
    Pointer pointer = interp_pointer(machine, value);
    const Memory *memory = interp_memory(machine, pointer);
    const IrType *type = value->type;
    int64_t size = interp_type_size(machine, type), begin = pointer_offset(pointer);
    for (int64_t i = 0; memory->flaws && i < size; i++)
        if (memory->flaws[begin + i])
            INTERP_FAIL(machine, "element %lld of %s depends on %s",
                        (long long)(i / dtype_bytes(type->dtype)), name,
                        interp_flaw_name(memory->flaws[begin + i]));
    Tensor *tensor =
        tensor_create(machine->ctx->arena, type->dtype, type->rank, literal_shape(machine, type));
    if (size)
        memcpy(tensor->data, memory->data + begin, (size_t)size);
    return tensor;
}

const IrNode *interp_element_literal(Machine *machine, const Tensor *tensor, int64_t index) {
    DType dtype = tensor->dtype;
    if (!dtype_is_computable(dtype) || dtype.lanes != 1)
        INTERP_FAIL(machine, "irc cannot compute with %s", dtype_name(machine->scratch, dtype));
    return scalar_to_literal(machine->ctx, dtype,
                             scalar_load(dtype, (char *)tensor->data + index * dtype_bytes(dtype)));
}

const IrNode *interp_to_shape(Machine *machine, const Tensor *tensor) {
    IrContext *ctx = machine->ctx;
    if (tensor->rank != 1 || !dtype_is_integer(tensor->dtype))
        INTERP_FAIL(machine, "a shape must be a vector of integers, not a tensor of rank %d and %s",
                    tensor->rank, dtype_name(ctx->arena, tensor->dtype));
    IrVector dimensions = {0};
    for (int64_t i = 0; i < tensor->shape[0]; i++)
        ir_push(ctx, &dimensions,
                ir_cast(ctx, DTYPE_INT64, interp_element_literal(machine, tensor, i)));
    return ir_shape(ctx, ir_finish(dimensions));
}

bool interp_is_true(Machine *machine, const IrNode *value) {
    const Tensor *tensor = interp_export(machine, value, "the condition");
    if (tensor_element_count(tensor) != 1)
        INTERP_FAIL(machine, "a condition must have one element, but this one is %s",
                    ir_show(machine->ctx, &value->type->node));
    Scalar element = scalar_from_literal(interp_element_literal(machine, tensor, 0));
    return scalar_cast(DTYPE_BOOL, tensor->dtype, element).integer;
}
