/* The end of a call: from values to the caller's DLTensors. */
#include "codegen/runtime/entry.h"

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
        const Value *given = irc_read_compact_tensor(worker, target, name);
        return (Destination){.data = given->data,
                             .bytes = irc_value_bytes(worker, given),
                             .is_usable = given->data != NULL,
                             .is_on_gpu = irc_is_on_gpu(target)};
    }
    if (target->device_type)
        irc_check_device(worker, target, name);
    bool prefers_gpu = kind == VALUE_ON_GPU || (kind == VALUE_TENSOR && worker->has_gpu_tensors);
    return (Destination){.is_usable = true,
                         .is_on_gpu =
                             target->device_type ? irc_is_on_gpu(target) : HAS_GPU && prefers_gpu};
}

/* A result that shares memory with an argument is computed elsewhere, and copied at the end. */
static void offer_destinations(const Reader *results, int64_t count, int64_t state_count,
                               const Value *arguments) {
    Worker *worker = results->worker;
    Destination *places = irc_allocate(worker, (count + state_count) * (int64_t)sizeof *places);
    for (int64_t i = count; i < count + state_count; i++)
        places[i] = (Destination){0};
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

/* The shape; the context, which freeing a result on a GPU needs; and the strides. */
static int64_t *copy_layout(Worker *worker, const Value *value) {
    int64_t rank = value->count,
            *layout = irc_system_allocate(worker, (2 * rank + 1) * (int64_t)sizeof(int64_t));
    layout[rank] = (intptr_t)worker->context;
    uint64_t stride = 1;
    for (int64_t axis = rank - 1; axis >= 0; stride *= (uint64_t)value->shape[axis--]) {
        layout[axis] = value->shape[axis];
        layout[rank + 1 + axis] = (int64_t)stride;
    }
    return layout;
}

static void stage_result(Worker *worker, DLTensor *result, const DLTensor *target, const char *name,
                         Destination *place) {
    const Value *value = irc_read_tensor(worker, result, name);
    int64_t bytes = irc_value_bytes(worker, value);
    if (!is_zeroed(target)) {
        const Value *given = irc_read_tensor(worker, target, name);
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
    if (place->is_ours)
        place->shape = copy_layout(worker, value);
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
    target->strides = place->shape + result->rank + 1;
    locate(worker, target, place->is_on_gpu);
    place->is_ours = false;
}

/* All that can fail comes first, so that a failed call leaves every zeroed result as it was. */
void irc_finish_call(Reader *reader, const Entry *entry, Value *arguments) {
    Worker *worker = reader->worker;
    int64_t count = irc_count_tensors(entry->results);
    reader->names =
        entry->names + irc_count_tensors(entry->inputs) + irc_count_tensors(entry->weights);
    reader->spelling = entry->results;
    offer_destinations(reader, count, entry->state_count, arguments);
    const Value *value = entry->function(worker, arguments);
    DLTensor **results = irc_allocate(worker, count * (int64_t)sizeof(DLTensor *)),
             **next = results;
    flatten(reader, value, &next);
    for (int64_t i = 0; i < count; i++)
        stage_result(worker, results[i], reader->tensors[i], reader->names[i],
                     &worker->destinations[i]);
    Value *const *states =
        worker->state ? fields_of(value) + value->count - entry->state_count : NULL;
    if (states)
        irc_state_stage(worker, states);
    for (int64_t i = 0; i < count; i++)
        copy_result(worker, results[i], &worker->destinations[i]);
    if (HAS_GPU) {
        irc_download_buffers(worker);
        irc_gpu_finish(worker);
    }
    if (states)
        irc_state_commit(worker, states);
    for (int64_t i = 0; i < count; i++)
        hand_over(worker, results[i], reader->tensors[i], &worker->destinations[i]);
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
