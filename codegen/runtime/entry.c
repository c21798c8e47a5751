/* The start of a call of a C function: from DLTensors to values. */
#include "codegen/runtime/entry.h"

int64_t irc_count_tensors(const char *spelling) {
    int64_t count = 0;
    for (; *spelling; spelling++)
        count += *spelling != '(' && *spelling != ')';
    return count;
}

/* The fields of the tuple whose opening has just been read. */
static int64_t count_fields(const char *spelling) {
    int64_t count = 0;
    for (int depth = 0; depth || *spelling != ')'; spelling++) {
        count += depth == 0;
        depth += (*spelling == '(') - (*spelling == ')');
    }
    return count;
}

void irc_check_device(Worker *worker, const DLTensor *tensor, const char *name) {
    if (irc_is_on_gpu(tensor) && tensor->device_id != worker->gpu_id)
        irc_fail(worker, "%s is on GPU %d, but the call runs on GPU %d", name, tensor->device_id,
                 worker->gpu_id);
    if (!irc_is_on_gpu(tensor) && tensor->device_type != DL_DEVICE_CPU &&
        tensor->device_type != DL_DEVICE_PINNED)
        irc_fail(worker, "%s is on a device of type %d, but must be on the CPU (type 1)%s", name,
                 tensor->device_type, HAS_GPU ? " or a CUDA GPU (type 2)" : "");
}

Value *irc_read_tensor(Worker *worker, const DLTensor *tensor, const char *name) {
    if (!tensor)
        irc_fail(worker, "%s is NULL", name);
    irc_check_device(worker, tensor, name);
    if (tensor->rank < 0 || (tensor->rank && !tensor->shape))
        irc_fail(worker, "%s has no shape", name);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] < 0)
            irc_fail(worker, "%s has a negative extent on axis %d", name, axis);
    char *data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    /* Before DLPack had a bool, it was an unsigned bit in a byte. */
    bool is_old_bool = tensor->dtype.code == DTYPE_CODE_UINT && tensor->dtype.bits == 1;
    Value *value =
        irc_box(worker, VALUE_TENSOR, pack_dtype(is_old_bool ? DTYPE_BOOL : tensor->dtype),
                tensor->rank, data, tensor->shape);
    if (irc_value_bytes(worker, value) && !data)
        irc_fail(worker, "%s has no data", name);
    if (!irc_is_compact(tensor->rank, tensor->shape, tensor->strides))
        value->strides = tensor->strides;
    return value;
}

Value *irc_read_compact_tensor(Worker *worker, const DLTensor *tensor, const char *name) {
    Value *value = irc_read_tensor(worker, tensor, name);
    irc_expect(worker, value, &(Expectation){.kind = VALUE_TENSOR, .count = -1, .subject = name});
    return value;
}

static Value *read_value(Reader *reader) {
    Worker *worker = reader->worker;
    char kind = *reader->spelling++;
    if (kind == VALUE_TUPLE) {
        Value *tuple = irc_box(worker, VALUE_TUPLE, 0, 0, NULL, NULL);
        tuple->data =
            irc_allocate(worker, count_fields(reader->spelling) * (int64_t)sizeof(Value *));
        while (*reader->spelling != ')')
            fields_of(tuple)[tuple->count++] = read_value(reader);
        reader->spelling++;
        return tuple;
    }
    const DLTensor *tensor = *reader->tensors++;
    const char *name = *reader->names++;
    Value *value =
        (kind == VALUE_STRIDED ? irc_read_tensor : irc_read_compact_tensor)(worker, tensor, name);
    if (HAS_GPU)
        value = irc_place_argument(worker, value, irc_is_on_gpu(tensor), kind, name);
    if (kind == VALUE_SCALAR && !value->count)
        value->kind = VALUE_SCALAR;
    return kind == VALUE_SHAPE ? irc_read_shape(worker, value) : value;
}

Value *irc_read_tuple(Reader *reader, const char *spelling) {
    reader->spelling = spelling;
    return read_value(reader);
}

Reader irc_open_call(Worker *worker, const Entry *entry, void **tensors, const char *inputs,
                     const char *weights, const char *results) {
    if (HAS_GPU)
        irc_gpu_open(worker, tensors,
                     irc_count_tensors(inputs) + irc_count_tensors(weights) +
                         irc_count_tensors(results));
    return (Reader){.worker = worker, .tensors = tensors, .names = entry->names};
}

Value *irc_read_weights(Reader *reader, const Entry *entry) {
    Value *weights = irc_read_tuple(reader, entry->weights);
    if (!entry->transform)
        return weights;
    return entry->transform(reader->worker,
                            irc_box(reader->worker, VALUE_TUPLE, 0, 1, (void *)&weights, NULL));
}

Value *irc_read_inputs(Reader *reader, const Entry *entry, State *state) {
    void *const *tensors = reader->tensors;
    Value *inputs = irc_read_tuple(reader, entry->inputs);
    if (!entry->state_count)
        return inputs;
    return irc_join(reader->worker, inputs, irc_state_open(reader->worker, entry, state, tensors));
}

static void call(Worker *worker, const Entry *entry, void **arguments) {
    State *state = entry->state_count ? *arguments++ : NULL;
    Reader reader =
        irc_open_call(worker, entry, arguments, entry->inputs, entry->weights, entry->results);
    const Value *inputs = irc_read_inputs(&reader, entry, state);
    irc_finish_call(&reader, entry, irc_join(worker, inputs, irc_read_weights(&reader, entry)));
}

int irc_call(const Entry *entry, void **arguments) {
    return irc_with_worker(call, entry, arguments);
}
