/* Boxed values: making, checking and calling them. */
#include "codegen/runtime/runtime.h"

/* Copies a shape, fields and a scalar, so that those may lie on the caller's stack. */
Value *irc_box(Worker *worker, int64_t kind, int64_t dtype, int64_t count, void *data,
               const int64_t *shape) {
    Region *region = &worker->values;
    int64_t list_bytes = count * (int64_t)sizeof(int64_t);
    if (kind == VALUE_TENSOR || kind == VALUE_SHAPE)
        shape = irc_duplicate(worker, region, shape, list_bytes);
    else if (kind == VALUE_TUPLE || kind == VALUE_CLOSURE)
        data = irc_duplicate(worker, region, data, list_bytes);
    else if (kind == VALUE_SCALAR)
        data = irc_duplicate(worker, region, data, dtype_bytes(unpack_dtype(dtype)));
    Value *value = irc_allocate(worker, sizeof *value);
    *value = (Value){kind, dtype, count, data, shape, NULL};
    return value;
}

/* One tuple with the fields of both. */
Value *irc_join(Worker *worker, const Value *first, const Value *second) {
    Value *joined = irc_box(worker, VALUE_TUPLE, 0, 0, NULL, NULL);
    joined->data = irc_allocate(worker, (first->count + second->count) * (int64_t)sizeof(Value *));
    for (int64_t i = 0; i < first->count + second->count; i++)
        fields_of(joined)[joined->count++] =
            i < first->count ? fields_of(first)[i] : fields_of(second)[i - first->count];
    return joined;
}

static bool is_integral(int64_t dtype) {
    return dtype_is_integer(unpack_dtype(dtype)) || dtype_is_bool(unpack_dtype(dtype));
}

static bool fits(const Value *value, const Expectation *expected) {
    /* A number may come as a tensor of rank 0, and an integer at any width. */
    if (expected->kind == VALUE_SCALAR)
        return (value->kind == VALUE_SCALAR || (value->kind == VALUE_TENSOR && !value->count)) &&
               (value->dtype == expected->dtype ||
                (is_integral(value->dtype) && is_integral(expected->dtype)));
    bool is_strided = expected->kind == VALUE_STRIDED && value->kind == VALUE_TENSOR;
    if ((value->kind != expected->kind && !is_strided) ||
        (expected->dtype && value->dtype != expected->dtype) ||
        (expected->count >= 0 && value->count != expected->count))
        return false;
    for (int64_t i = 0; expected->shape && i < value->count; i++)
        if (expected->shape[i] >= 0 && expected->shape[i] != value->shape[i])
            return false;
    return true;
}

void irc_expect(Worker *worker, const Value *value, const Expectation *expected) {
    if (!fits(value, expected))
        irc_mismatch(worker, value, expected, NULL);
    if (value->strides && expected->kind != VALUE_STRIDED)
        irc_fail(worker, "%s must be compact, but its strides are not those of a row-major tensor",
                 expected->subject);
}

bool irc_is_compact(int64_t rank, const int64_t *shape, const int64_t *strides) {
    bool is_compact = true;
    int64_t step = 1;
    for (int64_t i = rank - 1; strides && i >= 0; i--) {
        is_compact &= shape[i] == 1 || strides[i] == step;
        step = (int64_t)((uint64_t)step * (uint64_t)shape[i]);
    }
    return is_compact || step == 0;
}

int64_t irc_stride(const Value *tensor, int64_t axis) {
    int64_t step = 1;
    for (int64_t i = axis + 1; i < tensor->count; i++)
        step *= tensor->shape[i];
    return tensor->strides ? tensor->strides[axis] : step;
}

/* A dimension, or with `is_stride` a stride, whose axis has yet to be checked. */
int64_t irc_inspect(Worker *worker, const Value *tensor, int64_t axis, int64_t is_stride) {
    if (axis < 0 || axis >= tensor->count)
        irc_fail(worker, "axis %ld is out of range for a tensor of rank %ld", axis, tensor->count);
    return is_stride ? irc_stride(tensor, axis) : tensor->shape[axis];
}

int64_t irc_value_bytes(Worker *worker, const Value *value) {
    return irc_count_bytes(worker, "", dtype_bytes(unpack_dtype(value->dtype)), value->count,
                           value->shape);
}

int64_t irc_read_int(const Value *value, int64_t index) {
    DType dtype = unpack_dtype(value->dtype);
    uint64_t bits = 0;
    memmove(&bits, (const char *)value->data + index * (dtype.bits / 8), dtype.bits / 8);
    int unused = 64 - dtype.bits;
    return dtype_is_signed(dtype) ? (int64_t)(bits << unused) >> unused : (int64_t)bits;
}

Value *irc_readable(Worker *worker, Value *value) {
    if (!HAS_GPU || (value->kind != VALUE_TENSOR && value->kind != VALUE_TUPLE))
        return value;
    Value *copy =
        irc_box(worker, value->kind, value->dtype, value->count, value->data, value->shape);
    if (value->kind == VALUE_TENSOR) {
        int64_t bytes = irc_value_bytes(worker, value);
        copy->data = irc_allocate(worker, bytes);
        irc_copy(worker, copy->data, value->data, bytes, FROM_GPU);
    }
    for (int64_t i = 0; value->kind == VALUE_TUPLE && i < value->count; i++)
        fields_of(copy)[i] = irc_readable(worker, fields_of(value)[i]);
    return copy;
}

Value *irc_read_shape(Worker *worker, const Value *vector) {
    if (vector->kind != VALUE_TENSOR || vector->count != 1 || !is_integral(vector->dtype))
        irc_mismatch(worker, vector,
                     &(Expectation){.subject = "a shape's tensor", .text = "a vector of integers"},
                     NULL);
    int64_t rank = vector->shape[0], *shape = irc_allocate(worker, rank * (int64_t)sizeof *shape);
    for (int64_t i = 0; i < rank; i++)
        shape[i] = irc_read_int(vector, i);
    return irc_box(worker, VALUE_SHAPE, 0, rank, NULL, shape);
}

Value *irc_shape_of(Worker *worker, const Value *tensor) {
    return irc_box(worker, VALUE_SHAPE, 0, tensor->count, NULL, tensor->shape);
}

static Value *readable_vector(Worker *worker, const Value *shape) {
    return irc_box(worker, VALUE_TENSOR, pack_dtype(DTYPE_INT64), 1, (void *)shape->shape,
                   &shape->count);
}

Value *irc_shape_to_tensor(Worker *worker, const Value *shape) {
    Value *vector = readable_vector(worker, shape);
    vector->data = irc_as_elements(worker, vector->data, irc_value_bytes(worker, vector));
    return vector;
}

/* A tensor of another shape or dtype over the bytes of `source` from `offset`. With an offset of -1
 * it must cover them exactly. */
Value *irc_view(Worker *worker, const Value *source, const Value *shape, int64_t dtype,
                int64_t offset) {
    bool is_whole = offset == -1;
    offset += is_whole;
    Value *view = irc_box(worker, VALUE_TENSOR, dtype ? dtype : source->dtype, shape->count,
                          (char *)source->data + offset, shape->shape);
    int64_t bytes = irc_value_bytes(worker, view), available = irc_value_bytes(worker, source);
    if (offset < 0 || bytes > available - offset || (is_whole && bytes != available))
        irc_fail(worker, "cannot view %ld bytes as %ld bytes at offset %ld", available, bytes,
                 offset);
    return view;
}

/* The bytes of the elements, or -1 unless the value is only compact tensors and tuples. */
static int64_t movable_bytes(Worker *worker, const Value *value) {
    if (value->kind != VALUE_TUPLE)
        return value->kind == VALUE_TENSOR && !value->strides ? irc_value_bytes(worker, value) : -1;
    int64_t total = 0;
    for (int64_t i = 0; i < value->count; i++) {
        int64_t bytes = movable_bytes(worker, fields_of(value)[i]);
        if (bytes < 0)
            return -1;
        total += bytes;
    }
    return total;
}

static Value *copy_into(Worker *worker, Region *region, const Value *value) {
    Value *copy = irc_duplicate(worker, region, value, sizeof *value);
    int64_t list_bytes = value->count * (int64_t)sizeof(int64_t);
    bool is_tuple = value->kind == VALUE_TUPLE;
    copy->data = irc_duplicate(worker, region, value->data,
                               is_tuple ? list_bytes : irc_value_bytes(worker, value));
    copy->shape = is_tuple ? NULL : irc_duplicate(worker, region, value->shape, list_bytes);
    for (int64_t i = 0; is_tuple && i < value->count; i++)
        fields_of(copy)[i] = copy_into(worker, region, fields_of(value)[i]);
    return copy;
}

/* Takes back what a pure call allocated after `mark`, and returns a copy of its result. It waits
 * until that is much more than the result, so that the copies cost little beside the work. */
Value *irc_keep_only(Worker *worker, const char *mark, Value *result) {
    enum { WASTE_RATIO = 8, LEAST_WASTE = 1 << 16 };
    int64_t bytes = HAS_GPU ? -1 : movable_bytes(worker, result);
    if (bytes < 0 || !irc_region_exceeds(&worker->values, mark, WASTE_RATIO * bytes + LEAST_WASTE))
        return result;
    Value *held = copy_into(worker, &worker->scratch, result);
    irc_region_release(&worker->values, mark);
    result = copy_into(worker, &worker->values, held);
    irc_region_release(&worker->scratch, (const char *)held);
    return result;
}

Value *irc_field(Worker *worker, const Value *tuple, int64_t index) {
    if (tuple->kind != VALUE_TUPLE || index < 0 || index >= tuple->count)
        irc_fail(worker, "the value is not a tuple with a field %ld", index);
    return fields_of(tuple)[index];
}

Value *irc_invoke(Worker *worker, const Value *closure, const Value *arguments) {
    if (closure->kind != VALUE_CLOSURE)
        irc_mismatch(worker, closure, &(Expectation){.subject = "the callee", .text = "a function"},
                     NULL);
    return ((Function *)(uintptr_t)closure->shape)(worker, irc_join(worker, arguments, closure));
}

/* A value as the C interface shows it. */
DLTensor *irc_describe(Worker *worker, const Value *value) {
    if (value->kind == VALUE_SHAPE)
        value = readable_vector(worker, value);
    if (value->kind != VALUE_TENSOR && value->kind != VALUE_SCALAR)
        irc_mismatch(worker, value,
                     &(Expectation){.subject = "a value that is passed to C",
                                    .text = "a tensor, a shape or a number"},
                     NULL);
    DLTensor *tensor = irc_allocate(worker, sizeof *tensor);
    *tensor = (DLTensor){.data = value->data,
                         .device_type = DL_DEVICE_CPU,
                         .rank = (int32_t)value->count,
                         .dtype = unpack_dtype(value->dtype),
                         .shape = value->shape};
    return tensor;
}
