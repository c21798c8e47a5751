#include "driver/inputs.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver/files.h"
#include "driver/random_indices.h"
#include "ir/expression.h"
#include "ir/print.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "support/tensor_file.h"
#include "support/text.h"

enum { DEFAULT_DIMENSION = 8 };
static const double largest_made_bytes = 0x1p36;

/* The FILE of an argument that is FILE or NAME=FILE. */
static const char *path_of(const char *argument) {
    const char *equals = access(argument, F_OK) == 0 ? NULL : strchr(argument, '=');
    return equals ? equals + 1 : argument;
}

Words inputs_parts(Arena *arena, Words files) {
    Words parts = {0};
    VECTOR_EACH (const char *, file, files)
        tensor_file_parts(arena, path_of(*file), &parts);
    return parts;
}

bool inputs_are_here(Words files) {
    VECTOR_EACH (const char *, file, files)
        if (access(path_of(*file), F_OK) != 0)
            return false;
    return true;
}

static const char *stem_of(IrContext *ctx, const char *path) {
    return ir_intern(ctx, file_without_ending(ctx->arena, file_base_name(path)));
}

/* The name in NAME=FILE or NAME.npy; NULL for any other argument. */
static const char *name_of(IrContext *ctx, const char *argument) {
    const char *path = path_of(argument);
    if (path != argument)
        return ir_intern_bytes(ctx, argument, (size_t)(path - 1 - argument));
    return strcmp(file_ending(ctx->arena, path), "npy") == 0 ? stem_of(ctx, path) : NULL;
}

static void read_argument(IrContext *ctx, const char *argument, Map *tensors) {
    const char *path = path_of(argument);
    NamedTensors found = {0};
    driver_require(ctx, tensor_file_read(ctx->arena, path, &found));
    if (path != argument && found.count != 1)
        ir_fail(ctx, IR_NO_SPAN, "NAME=FILE needs a file of one tensor, but '%s' has %d", path,
                found.count);
    VECTOR_EACH (const NamedTensor, named, found) {
        const char *name = path != argument ? name_of(ctx, argument)
                           : named->name    ? ir_intern(ctx, named->name)
                                            : stem_of(ctx, path);
        const Tensor *earlier = map_get(tensors, name);
        if (earlier && path == argument && !tensor_identical(earlier, named->tensor))
            ir_report(ctx, IR_NO_SPAN, "warning", "'%s' replaces the earlier tensor '%s'", path,
                      name);
        map_put(ctx->arena, tensors, name, named->tensor);
    }
}

Map inputs_read(IrContext *ctx, Words files) {
    Map tensors = {0};
    VECTOR_EACH (const char *, file, files)
        read_argument(ctx, *file, &tensors);
    return tensors;
}

static const char *key_of(const Map *tensors, const IrSlot *slot) {
    return map_has(tensors, slot->name) || !slot->alias ? slot->name : slot->alias;
}

const Tensor *inputs_find(IrContext *ctx, const Map *tensors, const IrSlot *slot) {
    const Tensor *tensor = map_get(tensors, key_of(tensors, slot));
    if (tensor && tensor_file_fault(tensor))
        ir_fail(ctx, IR_NO_SPAN, "cannot use the tensor '%s': %s", key_of(tensors, slot),
                tensor_file_fault(tensor));
    return tensor;
}

static const Tensor *converted_exactly(IrContext *ctx, const IrSlot *slot, const Tensor *given) {
    DType from = given->dtype, to = slot->type->dtype;
    const char *subject =
        arena_format(ctx->arena, "the weight '%s' must be %s, but is %s", slot->name,
                     dtype_name(ctx->arena, to), dtype_name(ctx->arena, from));
    if (!dtype_is_computable(from) || !dtype_is_computable(to))
        ir_fail(ctx, IR_NO_SPAN,
                "%s; floats of 8 bits are not converted, since they need their scales", subject);
    Tensor *tensor = tensor_create(ctx->arena, to, given->rank, given->shape);
    for (int64_t i = 0, count = tensor_element_count(given); i < count; i++) {
        double value = dtype_load_float(from, (const char *)given->data + i * dtype_bytes(from));
        if (to.bits <= from.bits && !isnan(value) && dtype_round(to, value) != value)
            ir_fail(ctx, IR_NO_SPAN,
                    "%s, and converting it would round element %" PRId64 ", which is %.17g",
                    subject, i, value);
        dtype_store_float(to, (char *)tensor->data + i * dtype_bytes(to), value);
    }
    return tensor;
}

void inputs_convert_weights(IrContext *ctx, Map *tensors, IrSlots weights) {
    VECTOR_EACH (const IrSlot, slot, weights) {
        const Tensor *given = inputs_find(ctx, tensors, slot);
        DType wanted = slot->type->dtype;
        if (given && dtype_is_float(given->dtype) && dtype_is_float(wanted) && wanted.lanes == 1 &&
            !dtype_equal(given->dtype, wanted))
            map_put(ctx->arena, tensors, key_of(tensors, slot),
                    converted_exactly(ctx, slot, given));
    }
}

static const IrSlot *slot_named(IrSlots slots, const char *name) {
    VECTOR_EACH (const IrSlot, slot, slots)
        if (slot->name == name || slot->alias == name)
            return slot;
    return NULL;
}

void inputs_require_slots(IrContext *ctx, const char *option, Words files, IrSlots slots,
                          const char *role) {
    VECTOR_EACH (const char *, file, files) {
        const char *name = name_of(ctx, *file), *closest = NULL;
        if (!name || slot_named(slots, name))
            continue;
        VECTOR_EACH (const IrSlot, slot, slots)
            closest = text_closer(name, closest, slot->name);
        ir_fail(ctx, IR_NO_SPAN, "%s %s: no %s is called '%s'%s", option, *file, role, name,
                words_suggestion(ctx->arena, closest));
    }
}

static _Noreturn void fail_given_twice(IrContext *ctx, const char *name) {
    ir_fail(ctx, IR_NO_SPAN, "both -i and --params give '%s'; leave it out of one", name);
}

void inputs_check_names(IrContext *ctx, const InputSettings *settings, const Map *weights,
                        const IrEntryPoint *entry) {
    inputs_require_slots(ctx, "-i", settings->files, ir_entry_arguments(ctx, entry),
                         arena_format(ctx->arena, "parameter of '%s'", ir_name(entry->function)));
    VECTOR_EACH (const char *, file, settings->files) {
        const char *name = name_of(ctx, *file);
        if (name && slot_named(entry->weights, name) && weights && map_has(weights, name))
            fail_given_twice(ctx, name);
    }
}

_Noreturn void inputs_fail_missing(IrContext *ctx, const char *option, const Map *tensors,
                                   const IrNode *function, const IrSlot *slot) {
    const char *closest = NULL;
    VECTOR_EACH (const MapEntry, entry, *tensors)
        closest = text_closer(slot->name, closest, entry->key);
    ir_fail(ctx, IR_NO_SPAN, "%s gives no tensor for the parameter '%s' of '%s'%s", option,
            slot->name, ir_name(function),
            closest ? arena_format(ctx->arena, "; the closest name is '%s'", closest) : "");
}

static IrList int64_list(IrContext *ctx, const int64_t *values, int64_t count) {
    IrVector list = {0};
    for (int64_t i = 0; i < count; i++)
        ir_push(ctx, &list, ir_int64(ctx, values[i]));
    return ir_finish(list);
}

const IrType *inputs_type_of(IrContext *ctx, const Tensor *tensor, const IrType *declared) {
    DType dtype = tensor->dtype;
    if (declared->type_kind == IR_TYPE_SHAPE && tensor->rank == 1 &&
        dtype_equal(dtype, DTYPE_INT64))
        return ir_shape_type(ctx, int64_list(ctx, tensor->data, tensor->shape[0]));
    if (declared->type_kind != IR_TYPE_SCALAR || tensor->rank != 0)
        return ir_tensor_type(ctx, dtype, int64_list(ctx, tensor->shape, tensor->rank));
    IrType scalar = *ir_scalar_type(ctx, dtype);
    if (dtype_is_integer(dtype))
        scalar.value = ir_int(ctx, dtype, dtype_load_int(dtype, tensor->data));
    return ir_type(ctx, scalar);
}

/* Finds the size of each symbolic dimension. Sizes are matched by name, because a function and its
 * weight transform each have their own variables. */
typedef struct {
    IrContext *ctx;
    Map stated; /* By --dim: the name of a symbolic variable to a literal. */
    Map known;  /* Likewise, from the given tensors and then from --dim or the default. */
} Sizes;

static Map parse_dimensions(IrContext *ctx, Words dimensions) {
    Map sizes = {0};
    VECTOR_EACH (const char *, dimension, dimensions) {
        const char *equals = strchr(*dimension, '=');
        char *end = NULL;
        errno = 0;
        long long size = equals ? strtoll(equals + 1, &end, 10) : -1;
        if (size < 0 || errno || *end || end == equals + 1)
            ir_fail(ctx, IR_NO_SPAN, "--dim takes NAME=SIZE, not '%s'", *dimension);
        map_put(ctx->arena, &sizes, ir_intern_bytes(ctx, *dimension, (size_t)(equals - *dimension)),
                ir_int64(ctx, size));
    }
    return sizes;
}

void inputs_check_syntax(IrContext *ctx, const InputSettings *settings) {
    parse_dimensions(ctx, settings->dimensions);
}

/* The names of the integer variables in `root` that no loop or block defines. */
static Map dimension_names(IrContext *ctx, const IrNode *root) {
    Map counters = {0}, names = {0};
    IR_EACH (IrFor, loop, ir_collect(ctx, root, IR_FOR))
        map_add(ctx->arena, &counters, loop->var);
    IR_EACH (IrAxis, axis, ir_collect(ctx, root, IR_AXIS))
        map_add(ctx->arena, &counters, axis->var);
    IR_EACH (IrNode, var, ir_collect(ctx, root, IR_VAR))
        if (ir_is_scalar(var) && dtype_is_integer(ir_dtype(var)) && !map_has(&counters, var))
            map_add(ctx->arena, &names, ir_name(var));
    return names;
}

/* `subject` names where `root`'s variables are, for the message. */
static void check_dimensions_in(IrContext *ctx, const Map *stated, const IrNode *root,
                                const char *subject, DimensionUse use) {
    Map names = stated->count ? dimension_names(ctx, root) : (Map){0};
    VECTOR_EACH (const MapEntry, size, *stated) {
        if (map_has(&names, size->key))
            continue;
        const char *name = size->key, *closest = NULL;
        VECTOR_EACH (const MapEntry, known, names)
            closest = text_closer(name, closest, known->key);
        const char *message = arena_format(ctx->arena, "no %s has the dimension '%s'%s", subject,
                                           name, words_suggestion(ctx->arena, closest));
        if (use == DIMENSIONS_ARE_MEASURED)
            ir_fail(ctx, IR_NO_SPAN, "%s", message);
        ir_report(ctx, IR_NO_SPAN, "warning", "%s", message);
    }
}

void inputs_check_dimensions(IrContext *ctx, const InputSettings *settings, const IrModule *module,
                             DimensionUse use) {
    Map stated = parse_dimensions(ctx, settings->dimensions);
    check_dimensions_in(ctx, &stated, &module->node, "function", use);
}

static void learn_size(Sizes *sizes, const IrNode *declared, const IrNode *actual) {
    declared = ir_as_cast(declared) ? ir_as_cast(declared)->value : declared;
    if (ir_as_var(declared) && actual)
        map_put(sizes->ctx->arena, &sizes->known, ir_name(declared), actual);
}

static void learn_sizes(Sizes *sizes, const IrType *declared, const Tensor *tensor) {
    const IrType *actual = inputs_type_of(sizes->ctx, tensor, declared);
    learn_size(sizes, declared->value, actual->value);
    for (int axis = 0; axis < declared->shape.count && axis < actual->shape.count; axis++)
        learn_size(sizes, declared->shape.items[axis], actual->shape.items[axis]);
}

static int64_t evaluate(Sizes *sizes, const IrSlot *slot, const IrNode *expression) {
    IrContext *ctx = sizes->ctx;
    IR_EACH (IrVar, var, ir_collect(ctx, expression, IR_VAR)) {
        if (!map_has(&sizes->known, var->name)) {
            ir_report(ctx, IR_NO_SPAN, "note", "taking %s=%d; --dim %s=SIZE chooses another",
                      var->name, DEFAULT_DIMENSION, var->name);
            learn_size(sizes, &var->node, ir_int64(ctx, DEFAULT_DIMENSION));
        }
        expression = ir_substitute(ctx, expression, &var->node, map_get(&sizes->known, var->name));
    }
    int64_t value = ir_int_or(expression, -1);
    if (value < 0)
        ir_fail(ctx, IR_NO_SPAN, "cannot make a value for '%s', which has the size %s", slot->name,
                ir_show(ctx, expression));
    return value;
}

static double random_fraction(const IrSlot *slot, int64_t index) {
    uint64_t bits = hash_combine(hash_bytes(slot->name, strlen(slot->name)), (uint64_t)index);
    return (double)(hash_combine(bits, 0) >> 11) * 0x1p-53;
}

/* The values suit a network. Integers are small enough for indices, and no divisor is zero. A
 * vector of weights may be a variance, so it is positive; other weights keep activations near one.
 */
static void fill_randomly(const IrSlot *slot, bool is_weight, Tensor *tensor) {
    DType dtype = dtype_element(tensor->dtype);
    int64_t count = tensor_element_count(tensor) * tensor->dtype.lanes;
    double high = 1, low = is_weight && tensor->rank <= 1 ? 0.25 : -1;
    if (is_weight && tensor->rank > 1 && count > 0) {
        high = sqrt(3 * (double)tensor->shape[0] / (double)count);
        low = -high;
    }
    for (int64_t i = 0; i < count; i++) {
        void *element = (char *)tensor->data + i * dtype_bytes(dtype);
        double fraction = random_fraction(slot, i);
        if (dtype_is_float(dtype))
            dtype_store_float(dtype, element, low + (high - low) * fraction);
        else
            dtype_store_int(dtype, element, !dtype_is_bool(dtype) + (fraction < 0.5));
    }
}

static const Tensor *make_tensor(Sizes *sizes, const IrSlot *slot, bool is_weight) {
    IrContext *ctx = sizes->ctx;
    const IrType *type = slot->type;
    DType dtype = dtype_is_void(type->dtype) ? DTYPE_FLOAT32 : type->dtype;
    bool is_scalar = type->type_kind == IR_TYPE_SCALAR, is_shape = type->type_kind == IR_TYPE_SHAPE;
    int rank = is_scalar ? 0 : type->rank;
    if ((!is_scalar && !is_shape && type->type_kind != IR_TYPE_TENSOR) || rank < 0 ||
        dtype_is_handle(dtype) || !dtype_is_computable(dtype_element(dtype)))
        ir_fail(ctx, IR_NO_SPAN, "cannot make a value of type %s for '%s'; give one with -i",
                ir_show(ctx, &type->node), slot->name);

    int64_t *shape = ARENA_ARRAY(ctx->arena, int64_t, rank);
    double bytes = dtype_bytes(dtype);
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] =
            type->has_shape ? evaluate(sizes, slot, type->shape.items[axis]) : DEFAULT_DIMENSION;
        bytes *= (double)shape[axis];
    }
    if (is_shape)
        return arena_copy(ctx->arena,
                          &(Tensor){DTYPE_INT64, 1,
                                    arena_copy(ctx->arena, &(int64_t){rank}, sizeof(int64_t)),
                                    shape},
                          sizeof(Tensor));
    if (bytes > largest_made_bytes)
        ir_fail(ctx, IR_NO_SPAN, "'%s' would take %.3g bytes", slot->name, bytes);
    Tensor *tensor = tensor_create(ctx->arena, dtype, rank, shape);
    if (type->value && dtype_is_integer(dtype))
        dtype_store_int(dtype, tensor->data, evaluate(sizes, slot, type->value));
    else if (!slot->is_written)
        fill_randomly(slot, is_weight, tensor);
    return tensor;
}

/* The tensors that -i and --params give, or NULL for each other slot. Learns their sizes. */
static const Tensor **find_given(Sizes *sizes, const InputSettings *settings, const Map *weights,
                                 const IrEntryPoint *entry) {
    IrContext *ctx = sizes->ctx;
    Map inputs = inputs_read(ctx, settings->files);
    inputs_convert_weights(ctx, &inputs, entry->weights);
    IrSlots slots = ir_entry_arguments(ctx, entry);
    const Tensor **tensors = ARENA_ARRAY(ctx->arena, const Tensor *, slots.count);
    for (int i = 0; i < slots.count; i++) {
        const IrSlot *slot = &slots.items[i];
        const Tensor *input = inputs_find(ctx, &inputs, slot),
                     *weight = weights && i >= entry->inputs.count ? inputs_find(ctx, weights, slot)
                                                                   : NULL;
        if (input && weight && !tensor_identical(input, weight))
            fail_given_twice(ctx, slot->name);
        tensors[i] = weight ? weight : input;
        if (tensors[i])
            learn_sizes(sizes, slot->type, tensors[i]);
        else if (settings->files.count && !slot->is_written)
            inputs_fail_missing(ctx, "-i", &inputs, entry->function, slot);
    }
    return tensors;
}

/* Adds the sizes of --dim to those of the tensors. Returns a message if they disagree. */
static const char *add_stated_sizes(Sizes *sizes) {
    const char *conflict = NULL;
    VECTOR_EACH (const MapEntry, stated, sizes->stated) {
        int64_t size = ir_int_or(stated->value, 0);
        if (!map_has(&sizes->known, stated->key))
            map_put(sizes->ctx->arena, &sizes->known, stated->key, stated->value);
        int64_t actual = ir_int_or(map_get(&sizes->known, stated->key), 0);
        if (actual != size)
            conflict = arena_format(sizes->ctx->arena,
                                    "the inputs have %s=%" PRId64 ", but --dim gives another size",
                                    (const char *)stated->key, actual);
    }
    return conflict;
}

Words inputs_dimensions(IrContext *ctx, const InputSettings *settings, const Map *weights,
                        const IrEntryPoint *entry) {
    Sizes sizes = {ctx, parse_dimensions(ctx, settings->dimensions)};
    find_given(&sizes, settings, weights, entry);
    driver_require(ctx, add_stated_sizes(&sizes));
    Words dimensions = {0};
    VECTOR_EACH (const MapEntry, known, sizes.known) {
        int64_t size = ir_int_or(known->value, 0);
        if (size >= 0)
            VECTOR_PUSH(ctx->arena, &dimensions,
                        arena_format(ctx->arena, "%s=%" PRId64, (const char *)known->key, size));
    }
    return dimensions;
}

int64_t inputs_state_length(IrContext *ctx, const InputSettings *settings,
                            const IrEntryPoint *entry) {
    Map stated = parse_dimensions(ctx, settings->dimensions);
    VECTOR_EACH (const IrState, state, entry->states)
        for (int axis = 0; axis < state->type->rank; axis++) {
            const IrVar *extent = ir_as_var(state->type->shape.items[axis]);
            if (extent && state->dimensions[axis].size < 0 && map_has(&stated, extent->name))
                return ir_int_or(map_get(&stated, extent->name), 0);
        }
    return 0;
}

const Tensor *const *inputs_gather(IrContext *ctx, const InputSettings *settings,
                                   const Map *weights, const IrEntryPoint *entry) {
    Sizes sizes = {ctx, parse_dimensions(ctx, settings->dimensions)};
    IrList types = ir_list_concat(ctx, entry->input_types, entry->weight_types);
    VECTOR_EACH (const IrState, state, entry->states)
        types = ir_list_append(ctx, types, IR_NODE(state->type));
    check_dimensions_in(ctx, &sizes.stated, IR_NODE(ir_tuple_type(ctx, types)),
                        arena_format(ctx->arena, "parameter of '%s'", ir_name(entry->function)),
                        DIMENSIONS_ARE_HINTS);
    const Tensor **tensors = find_given(&sizes, settings, weights, entry);
    const char *conflict = add_stated_sizes(&sizes);
    if (conflict)
        ir_report(ctx, IR_NO_SPAN, "warning", "%s", conflict);
    IrSlots slots = ir_entry_arguments(ctx, entry);
    const Tensor **made = ARENA_ARRAY(ctx->arena, const Tensor *, slots.count);
    for (int i = 0; i < slots.count; i++)
        if (!tensors[i])
            tensors[i] = made[i] = make_tensor(&sizes, &slots.items[i], i >= entry->inputs.count);
    random_indices_limit(ctx, entry, made);
    return tensors;
}
