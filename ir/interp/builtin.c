/* The operators that have no lowering: shapes, memory, closures, printing and assertions. */
#include "ir/interp/value.h"

#include <string.h>

#include "ir/attribute.h"
#include "ir/ops/op.h"
#include "ir/print.h"
#include "support/text.h"

typedef const IrNode *BuiltinFn(Machine *machine, const IrCall *call);

static const IrNode *argument(const IrCall *call, int position) {
    return call->arguments.items[position];
}

static IrList arguments_from(const IrCall *call, int position) {
    return ir_list_slice(call->arguments, position, call->arguments.count);
}

static const IrNode *nothing(Machine *machine, const IrCall *call) {
    (void)call;
    return ir_tuple(machine->ctx, IR_EMPTY);
}

static const IrNode *unchanged(Machine *machine, const IrCall *call) {
    (void)machine;
    return argument(call, 0);
}

static const IrNode *null_value(Machine *machine, const IrCall *call) {
    (void)call;
    return interp_new_storage(machine, 0);
}

/* ---- Shapes ---- */

static const IrNode *shape_of(Machine *machine, const IrCall *call) {
    return ir_shape(machine->ctx, argument(call, 0)->type->shape);
}

static const IrNode *shape_to_tensor(Machine *machine, const IrCall *call) {
    return interp_import(machine, interp_export(machine, argument(call, 0), "the shape"));
}

static const IrNode *tensor_to_shape(Machine *machine, const IrCall *call) {
    return interp_to_shape(machine, interp_export(machine, argument(call, 0), "the shape"));
}

static const IrNode *inspect(Machine *machine, const IrCall *call) {
    IrContext *ctx = machine->ctx;
    const IrType *type = argument(call, 0)->type;
    int64_t axis = call->arguments.count > 1 ? ir_int_or(argument(call, 1), -1) : 0;
    if (call->arguments.count > 1 && (axis < 0 || axis >= type->rank))
        INTERP_FAIL(machine, "axis %lld is out of range for rank %d", (long long)axis, type->rank);
    IrList inner = type->rank ? ir_list_slice(type->shape, (int)axis + 1, type->rank) : IR_EMPTY;
    const struct {
        const char *name;
        int64_t value;
    } fields[] = {
        {"dtype_code", type->dtype.code},
        {"dtype_bits", type->dtype.bits},
        {"dtype_lanes", type->dtype.lanes},
        {"ndim", type->rank},
        {"shape_i", type->rank ? ir_int_or(type->shape.items[axis], 0) : 0},
        {"stride_i", ir_int_or(ir_product(ctx, inner), 0)},
    };
    /* The rest are offsets, and a tensor's data starts at its first element. */
    int64_t value = 0;
    for (int i = 0; i < COUNT_OF(fields); i++)
        if (strstr(op_name(call->op), fields[i].name))
            value = fields[i].value;
    return ir_int(ctx, ir_dtype(&call->node), value);
}

/* ---- Memory ---- */

static const IrNode *allocate_tensor(Machine *machine, const IrCall *call) {
    return interp_new_tensor(machine, call->node.type);
}

/* The size counts bytes, whatever the dtype. */
static const IrNode *allocate_storage(Machine *machine, const IrCall *call) {
    const IrType *bytes = ir_tensor_type(machine->ctx, DTYPE_UINT8, argument(call, 0)->type->shape);
    return interp_new_storage(machine, interp_type_size(machine, bytes));
}

static const IrNode *place_at(Machine *machine, const IrCall *call, int64_t offset) {
    Pointer base = interp_pointer(machine, argument(call, 0));
    if (offset < 0 || !interp_holds(machine, base, offset))
        INTERP_FAIL(machine, "the offset %lld lies outside the memory", (long long)offset);
    return interp_tensor_at(machine, call->node.type, base + offset);
}

static const IrNode *place_tensor(Machine *machine, const IrCall *call) {
    return place_at(machine, call, ir_int_or(argument(call, 1), -1));
}

static const IrNode *view(Machine *machine, const IrCall *call) {
    return place_at(machine, call, ir_int_or(argument(call, 3), 0));
}

static const IrNode *reshape(Machine *machine, const IrCall *call) {
    return place_at(machine, call, 0);
}

static const IrNode *copy_tensor(Machine *machine, const IrCall *call) {
    return interp_import(machine, interp_export(machine, argument(call, 0), "the tensor"));
}

static const IrNode *append(Machine *machine, const IrCall *call) {
    IrContext *ctx = machine->ctx;
    return interp_closed_value(
        machine, op_call(ctx, "R.concat", IR_LIST(ctx, ir_tuple(ctx, call->arguments)), IR_EMPTY));
}

/* ---- Functions ---- */

static IrList tuple_argument(Machine *machine, const IrCall *call, int position) {
    const IrTuple *tuple = ir_as_tuple(argument(call, position));
    if (!tuple)
        INTERP_FAIL(machine, "%s needs a tuple of arguments", op_name(call->op));
    return tuple->fields;
}

static const IrNode *make_closure(Machine *machine, const IrCall *call) {
    return interp_new_closure(machine, (Closure){.function = argument(call, 0),
                                                 .captured = tuple_argument(machine, call, 1)});
}

static const IrNode *call_with_tuple(Machine *machine, const IrCall *call) {
    return interp_call(machine, argument(call, 0), tuple_argument(machine, call, 1));
}

static const IrNode *call_packed(Machine *machine, const IrCall *call) {
    return interp_call(machine, argument(call, 0), arguments_from(call, 1));
}

static const IrNode *call_with_outputs(Machine *machine, const IrCall *call) {
    IrContext *ctx = machine->ctx;
    IrVector outputs = {0};
    IR_EACH (IrType, type, ir_output_types(ctx, call->node.type))
        ir_push(ctx, &outputs, interp_new_tensor(machine, type));
    interp_call(machine, argument(call, 0),
                ir_list_concat(ctx, tuple_argument(machine, call, 1), ir_finish(outputs)));
    return call->node.type->type_kind == IR_TYPE_TUPLE ? ir_tuple(ctx, ir_finish(outputs))
                                                       : outputs.items[0];
}

/* A shape at the end holds the kernel's scalar arguments. */
static const IrNode *call_dynamic_kernel(Machine *machine, const IrCall *call) {
    IrList arguments = tuple_argument(machine, call, 1);
    const IrShape *scalars = arguments.count ? ir_as_shape(ir_list_last(arguments)) : NULL;
    if (scalars)
        arguments = ir_list_concat(machine->ctx, ir_list_slice(arguments, 0, arguments.count - 1),
                                   scalars->dimensions);
    return interp_call(machine, argument(call, 0), arguments);
}

/* ---- Messages ---- */

/* Writes the part of the tensor from `*next` on that spans the axes from `axis` on. */
static void format_elements(Machine *machine, Text *text, const Tensor *tensor, int axis,
                            int64_t *next) {
    if (axis == tensor->rank) {
        text_append(text,
                    ir_show(machine->ctx, interp_element_literal(machine, tensor, (*next)++)));
        return;
    }
    text_append(text, "[");
    for (int64_t i = 0; i < tensor->shape[axis]; i++) {
        text_append(text, i ? ", " : "");
        format_elements(machine, text, tensor, axis + 1, next);
    }
    text_append(text, "]");
}

static void format_value(Machine *machine, Text *text, const IrNode *value) {
    const IrTuple *tuple = ir_as_tuple(value);
    if (tuple) {
        text_append(text, "(");
        for (int i = 0; i < tuple->fields.count; i++) {
            text_append(text, i ? ", " : "");
            format_value(machine, text, tuple->fields.items[i]);
        }
        text_append(text, ")");
    } else if (ir_is_tensor(value) || ir_as_shape(value)) {
        format_elements(machine, text, interp_export(machine, value, "the value"), 0,
                        &(int64_t){0});
    } else {
        text_append(text,
                    ir_as_string(value) ? ir_as_string(value)->text : ir_show(machine->ctx, value));
    }
}

/* Each {} of the format takes a value; those left over follow it, with spaces between. */
static const char *format_message(Machine *machine, const IrCall *call, IrList values) {
    const char *format = ir_string_attribute(call->attributes, "format"), *hole;
    Text text = {.arena = machine->scratch};
    int used = 0;
    for (; used < values.count && (hole = strstr(format, "{}")); format = hole + 2) {
        text_append_bytes(&text, format, (size_t)(hole - format));
        format_value(machine, &text, values.items[used++]);
    }
    text_append(&text, format);
    for (; used < values.count; used++) {
        text_append(&text, text.length ? " " : "");
        format_value(machine, &text, values.items[used]);
    }
    return text_string(&text);
}

static const IrNode *print(Machine *machine, const IrCall *call) {
    puts(format_message(machine, call, call->arguments));
    return nothing(machine, call);
}

static const IrNode *assert_true(Machine *machine, const IrCall *call) {
    if (interp_is_true(machine, argument(call, 0)))
        return nothing(machine, call);
    const char *message = format_message(machine, call, arguments_from(call, 1));
    INTERP_FAIL(machine, "assertion failed%s%s", *message ? ": " : "", message);
}

/* A name that ends in a dot or an underscore stands for all that start with it. */
static const struct {
    const char *name;
    BuiltinFn *run;
} builtins[] = {
    {"R.reshape", reshape},
    {"R.shape_of", shape_of},
    {"R.shape_to_tensor", shape_to_tensor},
    {"R.tensor_to_shape", tensor_to_shape},
    {"R.inspect.", inspect},
    {"R.builtin.alloc_tensor", allocate_tensor},
    {"R.memory.alloc_storage", allocate_storage},
    {"R.vm.alloc_storage", allocate_storage},
    {"R.memory.alloc_tensor", place_tensor},
    {"R.vm.alloc_tensor", place_tensor},
    {"R.memory.view", view},
    {"R.memory.ensure_zero_offset", unchanged},
    {"R.memory.kill_", nothing},
    {"R.vm.kill_", nothing},
    {"R.to_vdevice", copy_tensor},
    {"R.hint_on_device", unchanged},
    {"R.builtin.stop_lift_params", unchanged},
    {"R.builtin.append", append},
    {"R.null_value", null_value},
    {"R.make_closure", make_closure},
    {"R.invoke_", call_with_tuple},
    {"R.call_builtin_with_ctx", call_with_tuple},
    {"R.call_packed", call_packed},
    {"R.call_pure_packed", call_packed},
    {"R.call_inplace_packed", call_packed},
    {"R.call_dps_packed", call_with_outputs},
    {"R.vm.call_tir_dyn", call_dynamic_kernel},
    {"R.print", print},
    {"R.assert_op", assert_true},
    {"R.require", assert_true},
};

const IrNode *interp_builtin(Machine *machine, const IrCall *call) {
    const char *name = op_name(call->op);
    if (machine->forbids_effects && !op_is_pure(call->op))
        INTERP_FAIL(machine, "%s has an effect", name);
    for (int i = 0; i < COUNT_OF(builtins); i++) {
        size_t length = strlen(builtins[i].name);
        bool is_prefix = strchr("._", builtins[i].name[length - 1]);
        if (strncmp(name, builtins[i].name, length + !is_prefix) == 0)
            return builtins[i].run(machine, call);
    }
    INTERP_FAIL(machine, "irc cannot run this call of %s", name);
}
