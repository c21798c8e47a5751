/* The C functions of a module: from DLTensors to values, and back. */
#include "codegen/runtime/runtime.h"

/* Prepared weights, in memory of their own. */
typedef struct {
    const Entry *entry;
    Value *weights;
    Region region;
    Destination elements;
    void *context; /* Of a GPU. */
    uint64_t context_id;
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

static void check_device(Worker *worker, const DLTensor *tensor, const char *name) {
    if (irc_is_on_gpu(tensor) && tensor->device_id != worker->gpu_id)
        irc_fail(worker, "%s is on GPU %d, but the call runs on GPU %d", name, tensor->device_id,
                 worker->gpu_id);
    if (!irc_is_on_gpu(tensor) && tensor->device_type != DL_DEVICE_CPU &&
        tensor->device_type != DL_DEVICE_PINNED)
        irc_fail(worker, "%s is on a device of type %d, but must be on the CPU (type 1)%s", name,
                 tensor->device_type, HAS_GPU ? " or a CUDA GPU (type 2)" : "");
}

static Value *read_tensor(Worker *worker, const DLTensor *tensor, const char *name) {
    if (!tensor)
        irc_fail(worker, "%s is NULL", name);
    check_device(worker, tensor, name);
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
    const DLTensor *tensor = *reader->tensors++;
    const char *name = *reader->names++;
    Value *value =
        (kind == VALUE_STRIDED ? read_tensor : read_compact_tensor)(worker, tensor, name);
    if (HAS_GPU)
        value = irc_place_argument(worker, value, irc_is_on_gpu(tensor), kind, name);
    if (kind == VALUE_SCALAR && !value->count)
        value->kind = VALUE_SCALAR;
    return kind == VALUE_SHAPE ? irc_read_shape(worker, value) : value;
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

/* Zeroed, but perhaps for the device to allocate it on. */
static bool is_zeroed(const DLTensor *tensor) {
    return tensor && !tensor->data && !tensor->rank &&
           (!tensor->device_type || !tensor->dtype.bits);
}

static Destination choose_destination(Worker *worker, const DLTensor *target, char kind,
                                      const char *name) {
    if (!is_zeroed(target)) {
        const Value *given = read_compact_tensor(worker, target, name);
        return (Destination){.data = given->data,
                             .bytes = irc_value_bytes(worker, given),
                             .is_usable = given->data != NULL,
                             .is_on_gpu = irc_is_on_gpu(target)};
    }
    if (target->device_type)
        check_device(worker, target, name);
    bool prefers_gpu = kind == VALUE_ON_GPU || (kind == VALUE_TENSOR && worker->has_gpu_tensors);
    return (Destination){.is_usable = true,
                         .is_on_gpu =
                             target->device_type ? irc_is_on_gpu(target) : HAS_GPU && prefers_gpu};
}

/* A result that shares memory with an argument is computed elsewhere, and copied at the end. */
static void offer_destinations(const Reader *results, int64_t count, const Value *arguments) {
    Worker *worker = results->worker;
    Destination *places = irc_allocate(worker, count * (int64_t)sizeof *places);
    const char *kind = results->spelling;
    for (int64_t i = 0; i < count; i++) {
        while (*kind == '(' || *kind == ')')
            kind++;
        places[i] = choose_destination(worker, results->tensors[i], *kind++, results->names[i]);
        places[i].is_usable &=
            places[i].is_on_gpu == HAS_GPU && !overlaps(worker, arguments, &places[i]);
    }
    worker->destinations = worker->offered = places;
    worker->destination_count = count;
}

static void locate(const Worker *worker, DLTensor *tensor, bool is_on_gpu) {
    tensor->device_type = is_on_gpu ? DL_DEVICE_CUDA : DL_DEVICE_CPU;
    tensor->device_id = is_on_gpu ? worker->gpu_id : 0;
}

static void flatten(Reader *reader, const Value *value, DLTensor ***next) {
    if (*reader->spelling++ != VALUE_TUPLE) {
        DLTensor *tensor = *(*next)++ = irc_describe(reader->worker, value);
        locate(reader->worker, tensor, HAS_GPU && value->kind == VALUE_TENSOR);
        return;
    }
    for (int64_t i = 0; *reader->spelling != ')'; i++)
        flatten(reader, fields_of(value)[i], next);
    reader->spelling++;
}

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
        /* It may be an argument that a result is about to overwrite. */
        if (result->data != place->data && irc_is_on_gpu(result) == HAS_GPU &&
            (HAS_GPU ? place->is_on_gpu : worker->destination_count > 1)) {
            result->data = irc_allocate_elements(worker, bytes);
            irc_copy(worker, result->data, value->data, bytes, HAS_GPU ? WITHIN_GPU : WITHIN_HOST);
        }
    } else if (!place->data) {
        irc_fill_destination(worker, place, bytes);
    }
    if (place->is_ours) {
        /* The context, which freeing a result on a GPU needs, follows the shape. */
        place->shape = irc_system_allocate(worker, (value->count + 1) * (int64_t)sizeof(int64_t));
        memmove(place->shape, value->shape, (size_t)value->count * sizeof(int64_t));
        place->shape[value->count] = (intptr_t)worker->context;
    }
}

static void copy_result(Worker *worker, const DLTensor *result, const Destination *place) {
    if (place->data != result->data)
        irc_copy(worker, place->data, result->data, place->bytes,
                 (irc_is_on_gpu(result) ? FROM_GPU : 0) | (place->is_on_gpu ? TO_GPU : 0));
}

static void hand_over(const Worker *worker, const DLTensor *result, DLTensor *target,
                      Destination *place) {
    if (!place->is_ours)
        return;
    *target = *result;
    target->data = place->data;
    target->shape = place->shape;
    locate(worker, target, place->is_on_gpu);
    place->is_ours = false;
}

/* All that can fail comes first, so that a failed call leaves every zeroed result as it was. */
static void finish_call(Reader *reader, const Entry *entry, Value *arguments) {
    Worker *worker = reader->worker;
    int64_t count = count_tensors(entry->results);
    reader->names = entry->names + count_tensors(entry->inputs) + count_tensors(entry->weights);
    reader->spelling = entry->results;
    offer_destinations(reader, count, arguments);
    const Value *value = entry->function(worker, arguments);
    DLTensor **results = irc_allocate(worker, count * (int64_t)sizeof(DLTensor *)),
             **next = results;
    flatten(reader, value, &next);
    for (int64_t i = 0; i < count; i++)
        stage_result(worker, results[i], reader->tensors[i], reader->names[i],
                     &worker->destinations[i]);
    for (int64_t i = 0; i < count; i++)
        copy_result(worker, results[i], &worker->destinations[i]);
    if (HAS_GPU) {
        irc_download_buffers(worker);
        irc_gpu_finish(worker);
    }
    for (int64_t i = 0; i < count; i++)
        hand_over(worker, results[i], reader->tensors[i], &worker->destinations[i]);
}

/* Starts to read as many tensors as three spellings have. */
static Reader open_call(Worker *worker, const Entry *entry, void **tensors, const char *inputs,
                        const char *weights, const char *results) {
    if (HAS_GPU)
        irc_gpu_open(worker, tensors,
                     count_tensors(inputs) + count_tensors(weights) + count_tensors(results));
    return (Reader){.worker = worker, .tensors = tensors, .names = entry->names};
}

static Value *read_weights(Reader *reader, const Entry *entry) {
    Value *weights = read_tuple(reader, entry->weights);
    if (!entry->transform)
        return weights;
    return entry->transform(reader->worker,
                            irc_box(reader->worker, VALUE_TUPLE, 0, 1, (void *)&weights, NULL));
}

static void call(Worker *worker, const Entry *entry, void **arguments) {
    Reader reader =
        open_call(worker, entry, arguments, entry->inputs, entry->weights, entry->results);
    const Value *inputs = read_tuple(&reader, entry->inputs);
    finish_call(&reader, entry, irc_join(worker, inputs, read_weights(&reader, entry)));
}

static void run(Worker *worker, const Entry *entry, void **arguments) {
    const Prepared *prepared = arguments[0];
    if (!prepared || prepared->entry != entry)
        irc_fail(worker, "the weights were not prepared for this function");
    Reader reader = open_call(worker, entry, arguments + 1, entry->inputs, "", entry->results);
    if (prepared->context_id != worker->context_id)
        irc_fail(worker, "the weights were prepared in another CUDA context");
    finish_call(&reader, entry,
                irc_join(worker, read_tuple(&reader, entry->inputs), prepared->weights));
}

static int64_t padded_bytes(Worker *worker, const Value *tensor) {
    return (irc_value_bytes(worker, tensor) + CACHE_LINE - 1) & -CACHE_LINE;
}

static bool has_fields(const Value *value) {
    return value->kind == VALUE_TUPLE || value->kind == VALUE_CLOSURE;
}

static int64_t count_element_bytes(Worker *worker, const Value *value) {
    int64_t bytes = value->kind == VALUE_TENSOR ? padded_bytes(worker, value) : 0;
    for (int64_t i = 0; has_fields(value) && i < value->count; i++)
        bytes += count_element_bytes(worker, fields_of(value)[i]);
    return bytes;
}

/* Copies a value into the worker's scratch region, and its tensors' elements to `*elements`. */
static Value *keep(Worker *worker, const Value *value, char **elements) {
    Region *region = &worker->scratch;
    int64_t list_bytes = value->count * (int64_t)sizeof(int64_t);
    Value *copy = irc_duplicate(worker, region, value, sizeof *value);
    if (has_fields(value)) {
        copy->data = irc_region_allocate(worker, region, list_bytes);
        for (int64_t i = 0; i < value->count; i++)
            fields_of(copy)[i] = keep(worker, fields_of(value)[i], elements);
        return copy;
    }
    copy->shape = irc_duplicate(worker, region, value->shape, list_bytes);
    if (value->kind == VALUE_SCALAR)
        copy->data = irc_duplicate(worker, region, value->data, irc_value_bytes(worker, value));
    if (value->kind == VALUE_TENSOR) {
        copy->data = *elements;
        *elements += padded_bytes(worker, value);
        irc_copy(worker, copy->data, value->data, irc_value_bytes(worker, value),
                 HAS_GPU ? WITHIN_GPU : WITHIN_HOST);
    }
    return copy;
}

static void prepare(Worker *worker, const Entry *entry, void **arguments) {
    Prepared **out = arguments[count_tensors(entry->weights)];
    if (!out)
        irc_fail(worker, "the place for the prepared weights is NULL");
    *out = NULL;
    Reader reader = open_call(worker, entry, arguments, "", entry->weights, "");
    reader.names += count_tensors(entry->inputs);
    const Value *weights = read_weights(&reader, entry);
    /* Until the end, the worker owns the region and the elements, and frees them if it fails. */
    irc_region_free(&worker->scratch);
    Prepared *prepared = irc_region_allocate(worker, &worker->scratch, sizeof *prepared);
    *prepared = (Prepared){.entry = entry,
                           .elements.is_on_gpu = HAS_GPU,
                           .context = worker->context,
                           .context_id = worker->context_id};
    worker->destinations = &prepared->elements;
    worker->destination_count = 1;
    irc_fill_destination(worker, &prepared->elements, count_element_bytes(worker, weights));
    prepared->weights = keep(worker, weights, &(char *){prepared->elements.data});
    if (HAS_GPU) {
        irc_gpu_wait(worker);
        irc_gpu_finish(worker);
        irc_region_free(irc_gpu_values(worker));
    }
    worker->destination_count = 0;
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
    if (!prepared)
        return;
    irc_lasting_free(prepared->elements.data, HAS_GPU, prepared->context);
    irc_region_free(&(Region){.first = prepared->region.first});
}

void irc_free(DLTensor *result) {
    if (!result)
        return;
    bool is_on_gpu = irc_is_on_gpu(result) && result->data;
    irc_lasting_free(result->data, is_on_gpu,
                     is_on_gpu ? (void *)(intptr_t)result->shape[result->rank] : NULL);
    free((void *)result->shape);
    *result = (DLTensor){0};
}
