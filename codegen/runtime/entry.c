/* The C functions of a module: from DLTensors to values, and back. */
#include "codegen/runtime/runtime.h"

/* Prepared weights, in memory of their own. */
typedef struct {
    const Entry *entry;
    Value *weights;
    Region region;
} Prepared;

/* Steps through the spelling of a signature, with its tensors and their names. */
typedef struct {
    Worker *worker;
    const char *spelling;
    void **tensors;
    const char *const *names;
} Reader;

static int64_t count_tensors(const char *spelling) {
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

static Value *read_tensor(Worker *worker, const DLTensor *tensor, const char *name) {
    if (!tensor)
        irc_fail(worker, "%s is NULL", name);
    if (tensor->device_type != DL_DEVICE_CPU)
        irc_fail(worker, "%s is on a device of type %d, but must be on the CPU (type 1)", name,
                 tensor->device_type);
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

static Value *read_compact_tensor(Worker *worker, const DLTensor *tensor, const char *name) {
    Value *value = read_tensor(worker, tensor, name);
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
    Value *value = (kind == VALUE_STRIDED ? read_tensor : read_compact_tensor)(
        worker, *reader->tensors++, *reader->names++);
    if (kind == VALUE_SCALAR && !value->count)
        value->kind = VALUE_SCALAR;
    return kind == VALUE_SHAPE ? irc_tensor_to_shape(worker, value) : value;
}

static Value *read_tuple(Reader *reader, const char *spelling) {
    reader->spelling = spelling;
    return read_value(reader);
}

static bool overlaps(Worker *worker, const Value *value, const Destination *place) {
    for (int64_t i = 0; value->kind == VALUE_TUPLE && i < value->count; i++)
        if (overlaps(worker, fields_of(value)[i], place))
            return true;
    uintptr_t begin = (uintptr_t)value->data, other = (uintptr_t)place->data;
    return value->kind == VALUE_TENSOR && begin < other + (uintptr_t)place->bytes &&
           other < begin + (uintptr_t)irc_value_bytes(worker, value);
}

static bool is_zeroed(const DLTensor *tensor) {
    return tensor && !tensor->data && !tensor->device_type && !tensor->rank;
}

/* A result that shares memory with an argument is computed elsewhere, and copied at the end. */
static void offer_destinations(const Reader *results, int64_t count, const Value *arguments) {
    Worker *worker = results->worker;
    Destination *places = irc_allocate(worker, count * (int64_t)sizeof *places);
    for (int64_t i = 0; i < count; i++) {
        places[i] = (Destination){.is_usable = true};
        if (is_zeroed(results->tensors[i]))
            continue;
        const Value *given = read_compact_tensor(worker, results->tensors[i], results->names[i]);
        places[i] = (Destination){.data = given->data, .bytes = irc_value_bytes(worker, given)};
        places[i].is_usable = places[i].data && !overlaps(worker, arguments, &places[i]);
    }
    worker->destinations = worker->offered = places;
    worker->destination_count = count;
}

static void flatten(Reader *reader, const Value *value, DLTensor ***next) {
    if (*reader->spelling++ != VALUE_TUPLE) {
        *(*next)++ = irc_describe(reader->worker, value);
        return;
    }
    for (int64_t i = 0; *reader->spelling != ')'; i++)
        flatten(reader, fields_of(value)[i], next);
    reader->spelling++;
}

/* Does all that can fail, so that a failed call leaves every zeroed result as it was. */
static void stage_result(Worker *worker, DLTensor *result, const DLTensor *target, const char *name,
                         Destination *place) {
    const Value *value = read_tensor(worker, result, name);
    int64_t bytes = irc_value_bytes(worker, value);
    if (!is_zeroed(target)) {
        const Value *given = read_tensor(worker, target, name);
        bool is_same = given->dtype == value->dtype && given->count == value->count;
        for (int64_t i = 0; is_same && i < value->count; i++)
            is_same = given->shape[i] == value->shape[i];
        if (!is_same)
            irc_mismatch_result(worker, given, value, name);
        /* It may be an argument that another result is about to overwrite. */
        if (result->data != place->data && worker->destination_count > 1)
            result->data = irc_duplicate(worker, &worker->values, result->data, bytes);
    } else if (!place->data) {
        *place = (Destination){irc_system_allocate(worker, bytes), bytes, true, true, NULL};
    }
    if (place->is_ours) {
        place->shape = irc_system_allocate(worker, value->count * (int64_t)sizeof(int64_t));
        memmove(place->shape, value->shape, (size_t)value->count * sizeof(int64_t));
    }
}

static void deliver_result(const DLTensor *result, DLTensor *target, Destination *place) {
    if (place->bytes && place->data != result->data)
        memmove(place->data, result->data, (size_t)place->bytes);
    if (place->is_ours) {
        *target = *result;
        target->data = place->data;
        target->shape = place->shape;
        place->is_ours = false;
    }
}

static void finish_call(Reader *reader, const Entry *entry, Value *arguments) {
    Worker *worker = reader->worker;
    int64_t count = count_tensors(entry->results);
    reader->names = entry->names + count_tensors(entry->inputs) + count_tensors(entry->weights);
    offer_destinations(reader, count, arguments);
    const Value *value = entry->function(worker, arguments);
    DLTensor **results = irc_allocate(worker, count * (int64_t)sizeof(DLTensor *)),
             **next = results;
    reader->spelling = entry->results;
    flatten(reader, value, &next);
    for (int64_t i = 0; i < count; i++)
        stage_result(worker, results[i], reader->tensors[i], reader->names[i],
                     &worker->destinations[i]);
    for (int64_t i = 0; i < count; i++)
        deliver_result(results[i], reader->tensors[i], &worker->destinations[i]);
}

static Value *read_weights(Reader *reader, const Entry *entry) {
    Value *weights = read_tuple(reader, entry->weights);
    if (!entry->transform)
        return weights;
    return entry->transform(reader->worker,
                            irc_box(reader->worker, VALUE_TUPLE, 0, 1, (void *)&weights, NULL));
}

static void call(Worker *worker, const Entry *entry, void **arguments) {
    Reader reader = {.worker = worker, .tensors = arguments, .names = entry->names};
    const Value *inputs = read_tuple(&reader, entry->inputs);
    finish_call(&reader, entry, irc_join(worker, inputs, read_weights(&reader, entry)));
}

static void run(Worker *worker, const Entry *entry, void **arguments) {
    const Prepared *prepared = arguments[0];
    if (!prepared || prepared->entry != entry)
        irc_fail(worker, "the weights were not prepared for this function");
    Reader reader = {.worker = worker, .tensors = arguments + 1, .names = entry->names};
    finish_call(&reader, entry,
                irc_join(worker, read_tuple(&reader, entry->inputs), prepared->weights));
}

/* Copies a value into the worker's scratch region, or with `size` only adds up what that takes. */
static Value *keep(Worker *worker, const Value *value, int64_t *size) {
    bool has_fields = value->kind == VALUE_TUPLE || value->kind == VALUE_CLOSURE;
    bool has_elements = value->kind == VALUE_TENSOR || value->kind == VALUE_SCALAR;
    int64_t list_bytes = value->count * (int64_t)sizeof(int64_t);
    int64_t bytes = has_elements ? irc_value_bytes(worker, value) : has_fields ? list_bytes : 0;
    Value *copy = NULL;
    if (size) {
        *size += bytes + list_bytes + 256;
    } else {
        copy = irc_duplicate(worker, &worker->scratch, value, sizeof *value);
        if (has_fields || has_elements)
            copy->data = irc_duplicate(worker, &worker->scratch, value->data, bytes);
        if (!has_fields)
            copy->shape = irc_duplicate(worker, &worker->scratch, value->shape, list_bytes);
    }
    for (int64_t i = 0; has_fields && i < value->count; i++) {
        Value *field = keep(worker, fields_of(value)[i], size);
        if (copy)
            fields_of(copy)[i] = field;
    }
    return copy;
}

static void prepare(Worker *worker, const Entry *entry, void **arguments) {
    Prepared **out = arguments[count_tensors(entry->weights)];
    if (!out)
        irc_fail(worker, "the place for the prepared weights is NULL");
    *out = NULL;
    Reader reader = {.worker = worker,
                     .tensors = arguments,
                     .names = entry->names + count_tensors(entry->inputs)};
    const Value *weights = read_weights(&reader, entry);
    /* All goes into one block, which then passes from the worker to the caller. */
    int64_t size = 256;
    keep(worker, weights, &size);
    irc_region_free(&worker->scratch);
    irc_region_allocate(worker, &worker->scratch, size);
    irc_region_rewind(&worker->scratch);
    Prepared *prepared = irc_region_allocate(worker, &worker->scratch, sizeof *prepared);
    prepared->entry = entry;
    prepared->weights = keep(worker, weights, NULL);
    prepared->region = worker->scratch;
    worker->scratch = (Region){0};
    irc_region_free(&worker->values);
    *out = prepared;
}

int irc_call(const Entry *entry, void **arguments) {
    return irc_with_worker(call, entry, arguments);
}
int irc_prepare(const Entry *entry, void **arguments) {
    return irc_with_worker(prepare, entry, arguments);
}
int irc_run(const Entry *entry, void **arguments) { return irc_with_worker(run, entry, arguments); }

void irc_free_weights(Prepared *prepared) {
    Region region = prepared ? prepared->region : (Region){0};
    irc_region_free(&region);
}

void irc_free(DLTensor *result) {
    if (!result)
        return;
    free(result->data);
    free((void *)result->shape);
    *result = (DLTensor){0};
}
