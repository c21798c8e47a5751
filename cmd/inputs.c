#include "cmd/inputs.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cmd/command.h"
#include "ir/expression.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/walk.h"
#include "support/tensor_file.h"
#include "support/text.h"

enum { DEFAULT_DIMENSION = 8 };
static const double largest_made_bytes = 0x1p36;

/* The FILE of an argument that is FILE or NAME=FILE. */
static const char *path_of(const char *argument) {
    const char *equals = access(argument, F_OK) == 0 ? NULL : strchr(argument, '=');
    return equals ? equals + 1 : argument;
}

bool inputs_are_here(Words files) {
    VECTOR_EACH (const char *, file, files)
        if (access(path_of(*file), F_OK) != 0)
            return false;
    return true;
}

/* `input` may be NULL. */
static void protect_input(IrContext *ctx, const char *output, const char *input) {
    struct stat a, b;
    if (input && stat(output, &a) == 0 && stat(input, &b) == 0 && S_ISREG(a.st_mode) &&
        a.st_dev == b.st_dev && a.st_ino == b.st_ino)
        ir_fail(ctx, IR_NO_SPAN, "the output would replace the input '%s'", input);
}

void inputs_protect(IrContext *ctx, const Options *options, const char *output) {
    protect_input(ctx, output, options->file);
    protect_input(ctx, output, options->schedule);
    protect_input(ctx, output, options->database);
    VECTOR_EACH (const char *, weights, options->params)
        protect_input(ctx, output, path_of(*weights));
    VECTOR_EACH (const char *, tensors, options->inputs)
        protect_input(ctx, output, path_of(*tensors));
}

static void read_argument(IrContext *ctx, const char *argument, Map *tensors) {
    const char *path = path_of(argument), *equals = path == argument ? NULL : path - 1;
    NamedTensors found = {0};
    command_require(ctx, tensor_file_read(ctx->arena, path, &found));
    if (equals && found.count != 1)
        ir_fail(ctx, IR_NO_SPAN, "NAME=FILE needs a file of one tensor, but '%s' has %d", path,
                found.count);
    VECTOR_EACH (const NamedTensor, named, found) {
        const char *name =
            named->name ? named->name : file_without_ending(ctx->arena, file_base_name(path));
        name = equals ? arena_string(ctx->arena, argument, (size_t)(equals - argument)) : name;
        map_put(ctx->arena, tensors, ir_intern(ctx, name), named->tensor);
    }
}

Map inputs_read(IrContext *ctx, Words files) {
    Map tensors = {0};
    VECTOR_EACH (const char *, file, files)
        read_argument(ctx, *file, &tensors);
    return tensors;
}

const Tensor *inputs_find(const Map *tensors, const IrSlot *slot) {
    const Tensor *tensor = map_get(tensors, slot->name);
    return tensor || !slot->alias ? tensor : map_get(tensors, slot->alias);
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

/* Sizes go by name, since a function and its transform each have variables of their own. */
typedef struct {
    IrContext *ctx;
    const IrNode *function;
    Map sizes; /* The name of a symbolic variable to a literal. */
} Maker;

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

void inputs_check_usage(IrContext *ctx, const Options *options) {
    parse_dimensions(ctx, options->dimensions);
}

void inputs_check_usage_and_output(IrContext *ctx, const Options *options) {
    inputs_check_usage(ctx, options);
    if (options->output)
        inputs_protect(ctx, options, options->output);
}

/* `subject` names where `root`'s variables are, for the message. */
static void warn_of_dimensions_outside(IrContext *ctx, const Options *options, const IrNode *root,
                                       const char *subject) {
    Map sizes = parse_dimensions(ctx, options->dimensions), names = {0};
    IR_EACH (IrVar, var, sizes.count ? ir_collect(ctx, root, IR_VAR) : IR_EMPTY)
        map_add(ctx->arena, &names, var->name);
    VECTOR_EACH (const MapEntry, size, sizes)
        if (!map_has(&names, size->key))
            ir_report(ctx, IR_NO_SPAN, "warning", "no %s has the dimension '%s'", subject,
                      (const char *)size->key);
}

void inputs_warn_of_unknown_dimensions(IrContext *ctx, const Options *options,
                                       const IrModule *module) {
    warn_of_dimensions_outside(ctx, options, &module->node, "function");
}

static void learn_size(Maker *maker, const IrNode *declared, const IrNode *actual) {
    declared = ir_as_cast(declared) ? ir_as_cast(declared)->value : declared;
    if (ir_as_var(declared) && actual)
        map_put(maker->ctx->arena, &maker->sizes, ir_name(declared), actual);
}

static void learn_sizes(Maker *maker, const IrType *declared, const Tensor *tensor) {
    const IrType *actual = inputs_type_of(maker->ctx, tensor, declared);
    learn_size(maker, declared->value, actual->value);
    for (int axis = 0; axis < declared->shape.count && axis < actual->shape.count; axis++)
        learn_size(maker, declared->shape.items[axis], actual->shape.items[axis]);
}

static int64_t evaluate(Maker *maker, const IrSlot *slot, const IrNode *expression) {
    IrContext *ctx = maker->ctx;
    IR_EACH (IrVar, var, ir_collect(ctx, expression, IR_VAR)) {
        if (!map_has(&maker->sizes, var->name)) {
            ir_report(ctx, IR_NO_SPAN, "note", "taking %s=%d; --dim %s=SIZE chooses another",
                      var->name, DEFAULT_DIMENSION, var->name);
            learn_size(maker, &var->node, ir_int64(ctx, DEFAULT_DIMENSION));
        }
        expression = ir_substitute(ctx, expression, &var->node, map_get(&maker->sizes, var->name));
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

static const Tensor *make_tensor(Maker *maker, const IrSlot *slot, bool is_weight) {
    IrContext *ctx = maker->ctx;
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
            type->has_shape ? evaluate(maker, slot, type->shape.items[axis]) : DEFAULT_DIMENSION;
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
        dtype_store_int(dtype, tensor->data, evaluate(maker, slot, type->value));
    else if (!slot->is_written)
        fill_randomly(slot, is_weight, tensor);
    return tensor;
}

/* The tensors that -i and --params give, or NULL for each other slot. Learns their sizes. */
static const Tensor **find_given(Maker *maker, const Options *options, const IrEntryPoint *entry) {
    IrContext *ctx = maker->ctx;
    Map inputs = inputs_read(ctx, options->inputs), weights = inputs_read(ctx, options->params);
    IrSlots slots = ir_entry_arguments(ctx, entry);
    const Tensor **tensors = ARENA_ARRAY(ctx->arena, const Tensor *, slots.count);
    for (int i = 0; i < slots.count; i++) {
        const IrSlot *slot = &slots.items[i];
        tensors[i] = i >= entry->inputs.count ? inputs_find(&weights, slot) : NULL;
        tensors[i] = tensors[i] ? tensors[i] : inputs_find(&inputs, slot);
        if (tensors[i])
            learn_sizes(maker, slot->type, tensors[i]);
        else if (options->inputs.count && !slot->is_written)
            inputs_fail_missing(ctx, "-i", &inputs, entry->function, slot);
    }
    return tensors;
}

Words inputs_dimensions(IrContext *ctx, const Options *options, const IrEntryPoint *entry) {
    Map stated = parse_dimensions(ctx, options->dimensions);
    Maker maker = {ctx, entry->function, parse_dimensions(ctx, options->dimensions)};
    find_given(&maker, options, entry);
    Words dimensions = {0};
    VECTOR_EACH (const MapEntry, known, maker.sizes) {
        const char *name = known->key;
        int64_t size = ir_int_or(map_get(&maker.sizes, name), 0);
        if (map_has(&stated, name) && ir_int_or(map_get(&stated, name), 0) != size)
            ir_fail(ctx, IR_NO_SPAN, "the inputs have %s=%" PRId64 ", but --dim gives another size",
                    name, size);
        if (size >= 0)
            VECTOR_PUSH(ctx->arena, &dimensions,
                        arena_format(ctx->arena, "%s=%" PRId64, name, size));
    }
    return dimensions;
}

const Tensor *const *inputs_gather(IrContext *ctx, const Options *options,
                                   const IrEntryPoint *entry) {
    IrList types = ir_list_concat(ctx, entry->input_types, entry->weight_types);
    warn_of_dimensions_outside(
        ctx, options, IR_NODE(ir_tuple_type(ctx, types)),
        arena_format(ctx->arena, "parameter of '%s'", ir_name(entry->function)));
    Maker maker = {ctx, entry->function, parse_dimensions(ctx, options->dimensions)};
    const Tensor **tensors = find_given(&maker, options, entry);
    IrSlots slots = ir_entry_arguments(ctx, entry);
    for (int i = 0; i < slots.count; i++)
        if (!tensors[i])
            tensors[i] = make_tensor(&maker, &slots.items[i], i >= entry->inputs.count);
    return tensors;
}
