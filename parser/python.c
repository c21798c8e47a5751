/* The few of Python's own functions that TVMScript is written with. */
#include "parser/builtin.h"

static Value to_float(Translator *self, const Call *call) {
    return (Value){.kind = VALUE_REAL, .real = value_real(self->ctx, call->arguments[0])};
}

static Value to_int(Translator *self, const Call *call) {
    Value number = call->arguments[0];
    if (number.kind == VALUE_REAL)
        number = VALUE_OF(value_literal(self->ctx, number, DTYPE_INT64));
    number.span = call->arguments[0].span;
    return value_of_integer(self->ctx, call->span,
                            value_integer(self->ctx, number, INT64_MIN, INT64_MAX));
}

static Value to_list(Translator *self, const Call *call) {
    Value list = call->arguments[0];
    if (ir_as_shape(value_node(list)))
        return value_of_nodes(self->ctx, ir_as_shape(list.node)->dimensions);
    if (list.kind != VALUE_LIST)
        value_reject(self->ctx, list, "a list");
    return list;
}

static Value length(Translator *self, const Call *call) {
    return value_of_integer(self->ctx, call->span, to_list(self, call).items.count);
}

static Value extreme(Translator *self, const Call *call) {
    Value a = call->arguments[0], b = call->arguments[1];
    if (!value_is_number(a) || !value_is_number(b))
        return VALUE_OF(operator_scalar(self, call->variant, a, b));
    double x = value_real(self->ctx, a), y = value_real(self->ctx, b);
    return (call->variant == IR_MIN ? y < x : y > x) ? b : a;
}

/* The value itself, which assigning only names. */
static Value substitute(Translator *self, const Call *call) {
    (void)self;
    Value value = call->arguments[0];
    value.is_definition = true;
    return value;
}

static Value type_variable(Translator *self, const Call *call) {
    return VALUE_DEFINED(names_symbol(self, value_string(self->ctx, call->arguments[0]),
                                      value_dtype(self->ctx, call->arguments[1], DTYPE_INT64)));
}

const Builtin python_builtins[] = {
    {"float", "x", to_float},
    {"int", "x", to_int},
    {"tuple list", "x", to_list},
    {"len", "x", length},
    {"min", "a b", extreme, ANYWHERE, IR_MIN},
    {"max", "a b", extreme, ANYWHERE, IR_MAX},
    {"T.meta_var I.meta_var", "value", substitute},
    {"TypeVar T.Var T.SizeVar I.Var", "name dtype|ty? bound?", type_variable},
    {0},
};
