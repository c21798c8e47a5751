/* Mutates an ONNX model field by field. A change of random bytes nearly always breaks the encoding,
 * and so would never reach the operators. */
#include <math.h>
#include <string.h>

#include "parser/onnx/onnx.h"
#include "parser/onnx/onnx.pb-c.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);

/* One value in the model. */
typedef struct {
    const ProtobufCFieldDescriptor *field;
    void *address;
    size_t *count; /* Of the repeated field that it is in, or NULL. */
} Site;

typedef struct {
    Arena *arena;
    uint64_t state;
    VECTOR(Site) sites;
    Words words; /* The model's strings. */
} Mutator;

static int pick(Mutator *mutator, int count) {
    mutator->state = hash_combine(mutator->state, 1);
    return (int)((mutator->state >> 16) % (uint64_t)count);
}

static size_t value_size(ProtobufCType type) {
    bool is_narrow = type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_FLOAT;
    return type == PROTOBUF_C_TYPE_BYTES ? sizeof(ProtobufCBinaryData) : is_narrow ? 4 : 8;
}

static void find_sites(Mutator *mutator, ProtobufCMessage *message) {
    for (unsigned i = 0; message && i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        char *member = (char *)message + field->offset;
        void *quantifier = (char *)message + field->quantifier_offset;
        size_t *count = field->label == PROTOBUF_C_LABEL_REPEATED ? quantifier : NULL;
        if (!count && field->quantifier_offset && !*(protobuf_c_boolean *)quantifier)
            continue;
        for (size_t at = 0; at < (count ? *count : 1); at++) {
            void *address = count ? *(char **)member + at * value_size(field->type) : member;
            VECTOR_PUSH(mutator->arena, &mutator->sites, (Site){field, address, count});
            if (field->type == PROTOBUF_C_TYPE_MESSAGE)
                find_sites(mutator, *(ProtobufCMessage **)address);
            if (field->type == PROTOBUF_C_TYPE_STRING)
                VECTOR_PUSH(mutator->arena, &mutator->words, *(const char **)address);
        }
    }
}

static int64_t any_integer(Mutator *mutator) {
    static const int64_t extremes[] = {INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, 1LL << 32, 100};
    enum { SMALL = 12, BELOW_ZERO = 3 };
    return pick(mutator, 4) ? pick(mutator, SMALL) - BELOW_ZERO
                            : extremes[pick(mutator, COUNT_OF(extremes))];
}

static const char *any_word(Mutator *mutator, const char *field) {
    if (strcmp(field, "op_type") != 0)
        return mutator->words.items[pick(mutator, mutator->words.count)];
    Words rows = words_split(mutator->arena, onnx_list_operators(mutator->arena), "\n");
    const char *name =
        words_split(mutator->arena, rows.items[pick(mutator, rows.count)], "\t").items[0];
    return strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
}

static void mutate(Mutator *mutator, Site site) {
    static const float reals[] = {0, -1, 0.5F, 3, 1e30F, 1e-30F, INFINITY, NAN};
    ProtobufCType type = site.field->type;
    int64_t integer = any_integer(mutator);
    const ProtobufCBinaryData *bytes = type == PROTOBUF_C_TYPE_BYTES ? site.address : NULL;
    if (site.count && *site.count && (type == PROTOBUF_C_TYPE_MESSAGE || !pick(mutator, 4)))
        --*site.count;
    else if (type == PROTOBUF_C_TYPE_STRING)
        *(const char **)site.address = any_word(mutator, site.field->name);
    else if (type == PROTOBUF_C_TYPE_FLOAT)
        *(float *)site.address = reals[pick(mutator, COUNT_OF(reals))];
    else if (bytes && bytes->len >= sizeof integer)
        memcpy(bytes->data +
                   sizeof integer * (size_t)pick(mutator, (int)(bytes->len / sizeof integer)),
               &integer, sizeof integer);
    else if (!bytes && type != PROTOBUF_C_TYPE_MESSAGE)
        memcpy(site.address, &integer, value_size(type));
}

static void *allocate(void *arena, size_t size) { return arena_allocate(arena, size); }
static void leave_to_arena(void *arena, void *memory) {}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    Mutator mutator = {arena_create(), seed};
    ProtobufCAllocator allocator = {allocate, leave_to_arena, mutator.arena};
    Onnx__Model *model = pick(&mutator, 8) ? onnx__model__unpack(&allocator, size, data) : NULL;
    if (model && model->graph) {
        find_sites(&mutator, &model->base);
        mutate(&mutator, mutator.sites.items[pick(&mutator, mutator.sites.count)]);
    }
    bool fits = model && model->graph && onnx__model__get_packed_size(model) <= most;
    size = fits ? onnx__model__pack(model, data) : LLVMFuzzerMutate(data, size, most);
    arena_destroy(mutator.arena);
    return size;
}
