/* Relax values and calls: the R.* functions that are not operators, and the way to those that are.
 */
#include <string.h>

#include "ir/ops/gradient.h"
#include "ir/ops/op.h"
#include "ir/types/relation.h"
#include "parser/builtin.h"

static IrList atoms(Translator *self, ValueList values) {
    IrVector nodes = {0};
    VECTOR_EACH (Value, value, values)
        ir_push(self->ctx, &nodes, relax_atom(self, relax_value(self, *value)));
    return ir_finish(nodes);
}

const IrNode *relax_value(Translator *self, Value value) {
    IrContext *ctx = self->ctx;
    if (value.kind == VALUE_LIST) {
        IrSpan outer = translator_enter(self, ctx->span);
        const IrNode *tuple = ir_tuple(ctx, atoms(self, value.items));
        translator_leave(self, outer);
        return tuple;
    }
    if (!value_is_given(value))
        return ir_tuple(ctx, IR_EMPTY);
    if (value_is_number(value))
        return convert_scalar(self, value);
    const IrNode *node =
        value.kind == VALUE_STRING ? ir_string(ctx, value.text) : value_node(value);
    if (!node || !(node->type || ir_as_string(node) || ir_as_form(node)))
        value_reject(ctx, value, "a Relax value");
    return node;
}

const IrNode *relax_result(Translator *self, Value value) {
    const IrNode *node = relax_atom(self, relax_value(self, value));
    if (!node->type)
        value_reject(self->ctx, value, "a Relax value");
    return node;
}

Value relax_call_operator(Translator *self, const Call *call) {
    IrList arguments = call_plain_arguments(self, call);
    /* TVM 0.27 prints the dtype that a view leaves as it is as a variable that holds null. */
    if (strcmp(call->path, "R.memory.view") == 0 && arguments.count > 2 &&
        map_has(&self->relax.nulls, arguments.items[2]))
        arguments = ir_list_with(self->ctx, arguments, 2, ir_tuple(self->ctx, IR_EMPTY));
    return VALUE_OF(op_apply(self->ctx, call->span, op_find(call->path), arguments,
                             call_keyword_entries(self, call)));
}

/* A PrimFunc passes another its buffers and scalars. */
static IrList kernel_arguments(Translator *self, const Call *call, const IrType *callable) {
    IrVector arguments = {0};
    for (int i = 0; i < call->rest.count; i++) {
        Value value = call->rest.items[i];
        const IrType *parameter = i < callable->rank ? ir_as_type(callable->fields.items[i]) : NULL;
        bool is_scalar = parameter && parameter->type_kind == IR_TYPE_SCALAR;
        ir_push(self->ctx, &arguments,
                ir_as_buffer(value_node(value))
                    ? value.node
                    : convert_scalar_for(self, value, is_scalar ? parameter->dtype : DTYPE_VOID));
    }
    return ir_finish(arguments);
}

static const IrType *output_type(Translator *self, Value value) {
    if (value.kind != VALUE_LIST)
        return type_expected(self, value);
    IrList types = types_expected(self, value.items);
    return types.count == 1 ? ir_as_type(types.items[0]) : ir_tuple_type(self->ctx, types);
}

/* The call states its own result. Any other keyword is carried along. */
static Value call_extern(Translator *self, const Call *call, const IrNode *callee) {
    IrContext *ctx = self->ctx;
    IrCall draft = {
        .node.type = ir_object_type(ctx), .callee = callee, .arguments = atoms(self, call->rest)};
    VECTOR_EACH (const Keyword, keyword, call->keywords) {
        if (!words_contain("sinfo_args ty_args", keyword->name))
            draft.attributes = ir_with_attribute(ctx, draft.attributes, keyword->name,
                                                 convert_plain(self, keyword->value));
        else if (value_items(ctx, keyword->value).count > 0)
            draft.node.type = output_type(self, keyword->value);
    }
    return VALUE_OF(ir_new_call(ctx, call->span, draft));
}

static Value call_packed(Translator *self, const Call *call) {
    const IrNode *callee = value_node(call->arguments[0]);
    if (!ir_as_extern(callee))
        callee = ir_new_extern(self->ctx, call->span,
                               (IrExtern){.symbol = value_string(self->ctx, call->arguments[0])});
    return call_extern(self, call, callee);
}

Value relax_call_function(Translator *self, const Call *call, Value callee) {
    IrContext *ctx = self->ctx;
    IrCall draft = {.callee = value_node(callee)};
    if (ir_as_extern(draft.callee) && self->relax.builder)
        return call_extern(self, call, draft.callee);
    if (!draft.callee || !draft.callee->type || self->level == LEVEL_MODULE)
        value_reject(ctx, callee, "a function");
    if (call->keywords.count)
        ir_fail(ctx, call->keywords.items[0].span, "pass the arguments of '%s' by position",
                call->path);
    const IrType *callable = ir_as_global(draft.callee)
                                 ? function_member(self, ir_name(draft.callee), call->span)->type
                                 : draft.callee->type;
    if (self->level == LEVEL_TIR) {
        if (!ir_as_global(draft.callee))
            value_reject(ctx, callee, "a function");
        draft.arguments = kernel_arguments(self, call, callable);
        draft.node.type = callable->result;
    } else {
        draft.arguments = atoms(self, call->rest);

        draft.node.type =
            callable->type_kind == IR_TYPE_OBJECT
                ? callable
                : ir_call_result_type(ctx, call->span, call->path, callable, draft.arguments);
    }
    return VALUE_OF(ir_new_call(ctx, call->span, draft));
}

/* The members of a tuple or a shape, however it is written, or else the value alone. */
static IrList members_of(Translator *self, Value value) {
    IrContext *ctx = self->ctx;
    const IrNode *node = relax_result(self, value);
    if (node->type->type_kind != IR_TYPE_TUPLE)
        return IR_LIST(ctx, node);
    IrVector members = {0};
    for (int i = 0; i < node->type->fields.count; i++)
        ir_push(ctx, &members, relax_atom(self, ir_field(ctx, node, i)));
    return ir_finish(members);
}

static IrList trailing_scalars(Translator *self, Value value) {
    const IrType *type = value_node(value) ? value.node->type : NULL;
    if (type && type->has_shape && type->type_kind == IR_TYPE_SHAPE)
        return type->shape;
    return ir_as_shape(ir_shape(self->ctx, convert_shape(self, value)))->dimensions;
}

/* With the variant, an argument for the in-place indices comes before the output's. */
static Value call_kernel(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    const Value *given = call->arguments;
    IrKernelCall draft = {.kernel = ir_as_global(value_node(given[0]))};
    if (!draft.kernel)
        value_reject(ctx, given[0], "a PrimFunc of the module, such as cls.add");
    draft.arguments = members_of(self, given[1]);
    IrVector inplace = {0};
    ValueList indices = value_items(ctx, call->variant ? given[2] : VALUE_NOTHING);
    VECTOR_EACH (Value, index, indices)
        ir_push(ctx, &inplace,
                ir_int64(ctx, value_integer(ctx, *index, -1, draft.arguments.count - 1)));
    draft.inplace = ir_finish(inplace);
    draft.node.type = output_type(self, given[2 + call->variant]);
    draft.trailing = trailing_scalars(self, given[3 + call->variant]);
    return VALUE_OF(ir_new_kernel_call(ctx, call->span, draft));
}

static Value call_kernel_with_gradient(Translator *self, const Call *call) {
    const Value *given = call->arguments;
    Call plain = *call;
    plain.arguments = (Value[]){given[0], given[1], given[2], given[5]};
    const IrKernelCall *kernel_call = ir_as_kernel_call(call_kernel(self, &plain).node);
    const char *name = value_string(self->ctx, given[3]);
    if (value_is_given(given[4]) && given[4].kind != VALUE_DICTIONARY)
        value_reject(self->ctx, given[4], "a dictionary");
    return VALUE_OF(op_with_gradient(self->ctx, kernel_call, name, convert_plain(self, given[4])));
}

static Value match_cast(Translator *self, const Call *call) {
    const IrNode *value = relax_result(self, call->arguments[0]);
    return VALUE_DEFINED(relax_bind_cast(self, call_target_name(call, "cast"), value,
                                         type_expected(self, call->arguments[1])));
}

static Value emit(Translator *self, const Call *call) {
    Value annotation = call->arguments[1];
    return VALUE_DEFINED(
        relax_bind(self, call_target_name(call, "value"), relax_value(self, call->arguments[0]),
                   value_is_given(annotation) ? type_expected(self, annotation) : NULL));
}

static Value output(Translator *self, const Call *call) {
    if (!self->relax.outputs)
        ir_fail(self->ctx, call->span, "R.output must stand in a 'with R.dataflow()' block");
    VECTOR_EACH (const Value, argument, call->rest) {
        ValueList values = value_items(self->ctx, *argument);
        VECTOR_EACH (Value, value, values)
            map_add(self->ctx->arena, self->relax.outputs, relax_value(self, *value));
    }
    return VALUE_NOTHING;
}

static Value make_tuple(Translator *self, const Call *call) {
    return VALUE_OF(ir_tuple(self->ctx, atoms(self, call->rest)));
}

static Value tuple_field(Translator *self, const Call *call) {
    const IrNode *tuple = relax_result(self, call->arguments[0]);
    return VALUE_OF(ir_field(self->ctx, tuple,
                             (int)value_integer(self->ctx, call->arguments[1], 0, INT32_MAX)));
}

static Value make_shape(Translator *self, const Call *call) {
    return VALUE_OF(ir_shape(self->ctx, convert_shape(self, call->arguments[0])));
}

static Value make_scalar(Translator *self, const Call *call) {
    return VALUE_OF(convert_scalar_for(self, call->arguments[0],
                                       value_dtype(self->ctx, call->arguments[1], DTYPE_VOID)));
}

static Value make_string(Translator *self, const Call *call) {
    return VALUE_OF(ir_string(self->ctx, value_string(self->ctx, call->arguments[0])));
}

static Value make_dtype(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    const char *name = dtype_name(ctx->arena, value_dtype(ctx, call->arguments[0], DTYPE_VOID));
    IrForm form = {.name = "R.dtype", .arguments = IR_LIST(ctx, ir_string(ctx, name))};
    return VALUE_OF(ir_new_form(ctx, call->span, form));
}

static Value make_extern(Translator *self, const Call *call) {
    IrExtern draft = {.symbol = value_string(self->ctx, call->arguments[0])};
    draft.name = self->level == LEVEL_MODULE ? call_target_name(call, NULL) : NULL;
    return VALUE_OF(ir_new_extern(self->ctx, call->span, draft));
}

const Builtin relax_builtins[] = {
    {"R.call_tir", "gvar|func args out_sinfo|out_ty tir_vars?", call_kernel, IN_RELAX, false},
    {"R.call_tir_inplace", "gvar|func args inplace_indices out_sinfo|out_ty tir_vars?", call_kernel,
     IN_RELAX, true},
    {"R.call_tir_with_grad", "gvar args out_sinfo|out_ty te_grad_name te_grad_kwargs? tir_vars?",
     call_kernel_with_gradient, IN_RELAX},
    {"R.call_packed", "func * **", call_packed, IN_RELAX},
    {"R.match_cast", "value struct_info|ty", match_cast, IN_RELAX},
    {"R.emit", "value annotate_struct_info|annotate_ty?", emit, IN_RELAX},
    {"R.output", "*", output, IN_RELAX},
    {"R.tuple", "*", make_tuple},
    {"R.TupleGetItem", "tuple_value index", tuple_field, IN_RELAX},
    {"R.shape R.ShapeExpr", "value", make_shape},
    {"R.prim_value R.PrimValue", "value dtype?", make_scalar},
    {"R.const", "value dtype?", constant_from_lists},
    {"R.str R.StringImm", "value", make_string},
    {"R.dtype R.DataTypeImm", "value", make_dtype},
    {"R.ExternFunc", "global_symbol struct_info|ty?", make_extern},
    {"R.device tvm.cpu tvm.cuda tvm.device", "* **", call_keep_as_written},
    {0},
};
