/* Weights that are prepared once or loaded from a file, and calls that use them. */
#include "codegen/runtime/entry.h"

struct Prepared {
    /* Either the weights of one function, or a file with those of all. */
    const Entry *entry;
    Value *weights;
    const WeightsHeader *file;
    Mapping mapping; /* For a GPU, the file is copied to `elements` instead. */
    Region region;
    Destination elements;
    void *context; /* Of a GPU. */
    uint64_t context_id;
};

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

static void clear_place(Worker *worker, Prepared **out) {
    if (!out)
        irc_fail(worker, "the place for the prepared weights is NULL");
    *out = NULL;
}

/* Until `finish`, the worker owns the region and the elements, and frees them if it fails. */
static Prepared *start(Worker *worker) {
    irc_region_free(&worker->scratch);
    Prepared *prepared = irc_region_allocate(worker, &worker->scratch, sizeof *prepared);
    *prepared = (Prepared){.elements.is_on_gpu = HAS_GPU,
                           .context = worker->context,
                           .context_id = worker->context_id};
    worker->destinations = &prepared->elements;
    worker->destination_count = 1;
    return prepared;
}

static Prepared *finish(Worker *worker, Prepared *prepared) {
    if (HAS_GPU) {
        irc_gpu_wait(worker);
        irc_gpu_finish(worker);
        irc_region_free(irc_gpu_values(worker));
    }
    worker->destination_count = 0;
    prepared->region = worker->scratch;
    worker->scratch = (Region){0};
    irc_region_free(&worker->values);
    return prepared;
}

static void prepare(Worker *worker, const Entry *entry, void **arguments) {
    Prepared **out = arguments[irc_count_tensors(entry->weights)];
    clear_place(worker, out);
    Reader reader = irc_open_call(worker, entry, arguments, "", entry->weights, "");
    reader.names += irc_count_tensors(entry->inputs);
    const Value *weights = irc_read_weights(&reader, entry);
    Prepared *prepared = start(worker);
    prepared->entry = entry;
    irc_fill_destination(worker, &prepared->elements, count_element_bytes(worker, weights));
    prepared->weights = keep(worker, weights, &(char *){prepared->elements.data});
    *out = finish(worker, prepared);
}

static void load_file(Worker *worker, const Entry *entry, void **arguments) {
    const char *path = arguments[0];
    Prepared **out = arguments[1];
    clear_place(worker, out);
    if (!path)
        irc_fail(worker, "the path of the weights is NULL");
    irc_map_weights(worker, path, entry->file);
    if (HAS_GPU)
        irc_gpu_open(worker, NULL, 0);
    Prepared *prepared = start(worker);
    prepared->file = entry->file;
    if (HAS_GPU) {
        irc_fill_destination(worker, &prepared->elements, worker->mapping.bytes);
        irc_copy(worker, prepared->elements.data, worker->mapping.data, worker->mapping.bytes,
                 TO_GPU);
    } else {
        prepared->mapping = worker->mapping;
        worker->mapping = (Mapping){0};
    }
    *out = finish(worker, prepared);
}

/* A copy of `stored` whose tensors point into the file that lies at `base`. */
static Value *locate(Worker *worker, const Value *stored, char *base) {
    Value *value =
        irc_box(worker, stored->kind, stored->dtype, stored->count, stored->data, stored->shape);
    if (value->kind == VALUE_TENSOR)
        value->data = base + (intptr_t)stored->data;
    for (int64_t i = 0; has_fields(value) && i < value->count; i++)
        fields_of(value)[i] = locate(worker, fields_of(stored)[i], base);
    return value;
}

static const Value *weights_for(Worker *worker, const Entry *entry, const Prepared *prepared) {
    if (prepared && prepared->entry == entry)
        return prepared->weights;
    if (!prepared || !entry->stored || prepared->file != entry->file)
        irc_fail(worker, "the weights were not prepared for this function");
    return locate(worker, entry->stored,
                  HAS_GPU ? prepared->elements.data : prepared->mapping.data);
}

static void run(Worker *worker, const Entry *entry, void **arguments) {
    const Prepared *prepared = *arguments++;
    State *state = entry->state_count ? *arguments++ : NULL;
    const Value *weights = weights_for(worker, entry, prepared);
    Reader reader = irc_open_call(worker, entry, arguments, entry->inputs, "", entry->results);
    if (prepared->context_id != worker->context_id)
        irc_fail(worker, "the weights were prepared in another CUDA context");
    irc_finish_call(&reader, entry,
                    irc_join(worker, irc_read_inputs(&reader, entry, state), weights));
}

int irc_prepare(const Entry *entry, void **arguments) {
    return irc_with_worker(prepare, entry, arguments);
}
int irc_run(const Entry *entry, void **arguments) { return irc_with_worker(run, entry, arguments); }

int irc_load_weights(const WeightsHeader *file, const char *path, Prepared **prepared) {
    return irc_with_worker(load_file, &(Entry){.file = file}, (void *[]){(void *)path, prepared});
}

void irc_free_weights(Prepared *prepared) {
    if (!prepared)
        return;
    irc_unmap(&prepared->mapping);
    irc_lasting_free(prepared->elements.data, HAS_GPU, prepared->context);
    irc_region_free(&(Region){.first = prepared->region.first});
}
