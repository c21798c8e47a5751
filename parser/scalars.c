/* The T.* functions that make scalar and vector expressions. */
#include <math.h>
#include <string.h>

#include "parser/builtin.h"

/* Where a function's symbolic variables are declared, a name means the signature's variable. */
static Value declare_variable(Translator *self, const Call *call, DType dtype) {
    const char *name = call_target_name(call, NULL);
    bool is_local = self->tir.suite != self->tir.outermost;
    const IrNode *symbol = name && !is_local ? names_symbol(self, name, dtype) : NULL;
    if (symbol && dtype_equal(ir_dtype(symbol), dtype))
        return VALUE_DEFINED(symbol);
    return VALUE_DEFINED(ir_scalar_var(self->ctx, name ? name : "v", dtype));
}

static Value typed_value(Translator *self, Value value, DType dtype) {
    if (value_is_number(value) || value.kind == VALUE_STRING)
        return VALUE_OF(value_literal(self->ctx, value, dtype));
    return VALUE_OF(ir_cast(self->ctx, dtype, convert_scalar(self, value)));
}

/* T.int32() declares a variable, T.int32(1) is a literal and T.int32(x) a cast. */
static Value call_dtype(Translator *self, const Call *call) {
    DType dtype;
    value_path_dtype(call->path, &dtype);
    if (!value_is_given(call->arguments[0]))
        return declare_variable(self, call, dtype);
    return typed_value(self, call->arguments[0], dtype);
}

static Value declare(Translator *self, const Call *call) {
    return declare_variable(self, call, value_dtype(self->ctx, call->arguments[0], DTYPE_INT32));
}

/* In these two, the variant tells which argument is the dtype. */
static Value literal(Translator *self, const Call *call) {
    Value value = call->arguments[!call->variant], dtype = call->arguments[call->variant];
    if (!value_is_given(dtype))
        return VALUE_OF(convert_scalar(self, value));
    return typed_value(self, value, value_dtype(self->ctx, dtype, DTYPE_VOID));
}

static Value cast(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    Value value = call->arguments[!call->variant];
    if (value_node(value) && ir_is_tensor(value.node)) {
        Call on_tensor = {"R.astype", call->span, .rest = {call->arguments, 2, 2}};
        return relax_call_operator(self, &on_tensor);
    }
    DType dtype = value_dtype(ctx, call->arguments[call->variant], DTYPE_VOID);
    return VALUE_OF(ir_cast(ctx, dtype, convert_scalar_for(self, value, dtype)));
}

static Value operation(Translator *self, const Call *call) {
    return VALUE_OF(operator_scalar(self, call->variant, call->arguments[0], call->arguments[1]));
}

/* T.Add(a, b) and its like build exactly that node. */
static Value unfolded_operation(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    const IrNode *sides[2];
    convert_pair(self, call->arguments, sides);
    for (int i = 0; i < 2; i++)
        if (!value_is_number(call->arguments[1 - i]))
            sides[i] = convert_scalar_for(self, call->arguments[i], ir_dtype(sides[1 - i]));
    DType dtype = ir_promote(ctx, ir_dtype(sides[0]), ir_dtype(sides[1]));
    for (int i = 0; i < 2; i++)
        if (!dtype_equal(ir_dtype(sides[i]), dtype))
            sides[i] = ir_broadcast(ctx, ir_cast(ctx, dtype_element(dtype), sides[i]), dtype.lanes);
    return VALUE_OF(ir_new_binary(
        ctx, call->span, (IrBinary){.op = call->variant, .left = sides[0], .right = sides[1]}));
}

static Value connect_all(Translator *self, const Call *call) {
    const IrNode *result = convert_condition(self, call->arguments[0]);
    VECTOR_EACH (const Value, condition, call->rest)
        result = ir_binary(self->ctx, call->variant, result, convert_condition(self, *condition));
    return VALUE_OF(result);
}

static Value negation(Translator *self, const Call *call) {
    const IrNode *value = convert_condition(self, call->arguments[0]);
    return VALUE_OF(ir_new_not(self->ctx, call->span, (IrNot){.value = value}));
}

static Value ceil_division(Translator *self, const Call *call) {
    const IrNode *sides[2];
    convert_pair(self, call->arguments, sides);
    return VALUE_OF(ir_ceil_div(self->ctx, sides[0], sides[1]));
}

static Value selection(Translator *self, const Call *call) {
    const IrNode *condition = convert_condition(self, call->arguments[0]), *arms[2];
    convert_pair(self, call->arguments + 1, arms);
    return VALUE_OF(
        (call->variant ? ir_if_then_else : ir_select)(self->ctx, condition, arms[0], arms[1]));
}

static Value absolute(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    const IrNode *value = convert_scalar(self, call->arguments[0]);
    if (dtype_is_float(ir_dtype(value)))
        return VALUE_OF(ir_math(ctx, IR_INTRINSIC_FABS, value));
    if (!dtype_is_signed(ir_dtype(value)))
        return VALUE_OF(value);
    return VALUE_OF(
        ir_select(ctx, ir_binary_int(ctx, IR_GE, value, 0), value, ir_mul_int(ctx, value, -1)));
}

enum { LOWEST, HIGHEST, INFINITE };

static Value limit(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    DType dtype = value_dtype(ctx, call->arguments[0], DTYPE_VOID);
    bool is_number = dtype_is_integer(dtype) || dtype_is_bool(dtype);
    if (!dtype_is_float(dtype) && (call->variant == INFINITE || !is_number))
        value_reject(ctx, call->arguments[0], "a dtype that has such a value");
    if (call->variant == INFINITE)
        return VALUE_OF(ir_float(ctx, dtype, INFINITY));
    return VALUE_OF((call->variant == LOWEST ? ir_lowest : ir_highest)(ctx, dtype));
}

static int lane_count(Translator *self, Value lanes) {
    if (value_node(lanes) && lanes.node->effects)
        ir_fail(self->ctx, lanes.span, "irc has no scalable vectors: the lanes must be a constant");
    return (int)value_integer(self->ctx, lanes, 1, UINT16_MAX);
}

static Value ramp(Translator *self, const Call *call) {
    const IrNode *base = convert_dimension(self, call->arguments[0]);
    const IrNode *stride = convert_scalar_for(self, call->arguments[1], ir_dtype(base));
    return VALUE_OF(ir_ramp(self->ctx, base, stride, lane_count(self, call->arguments[2])));
}

static Value broadcast(Translator *self, const Call *call) {
    return VALUE_OF(ir_broadcast(self->ctx, convert_scalar(self, call->arguments[0]),
                                 lane_count(self, call->arguments[1])));
}

static Value shuffle(Translator *self, const Call *call) {
    IrShuffle draft = {.vectors = convert_scalars(self, call->arguments[0])};
    draft.indices = convert_scalars(self, call->arguments[1]);
    return VALUE_OF(ir_new_shuffle(self->ctx, call->span, draft));
}

/* The parameters take their dtypes from the identity elements. */
static Value reducer(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    IrList identities = convert_scalars(self, call->arguments[1]);
    if (identities.count == 0)
        value_reject(ctx, call->arguments[1], "a list of identity elements");
    const IrNode *combiner =
        evaluate_lambda(self, call->arguments[0], ir_types_of(ctx, identities));
    return VALUE_OF(
        ir_new_form(ctx, call->span,
                    (IrForm){.name = call->path,
                             .arguments = IR_LIST(ctx, combiner, ir_array(ctx, identities))}));
}

static Value index_map(Translator *self, const Call *call) {
    return VALUE_OF(convert_plain(self, call->arguments[0]));
}

const Builtin scalar_builtins[] = {
    {"T.var", "dtype name?", declare},
    {"T.IntImm T.FloatImm", "dtype value", literal, ANYWHERE, 0},
    {"T.const", "value dtype?", literal, ANYWHERE, 1},
    {"T.Cast", "dtype value", cast, ANYWHERE, 0},
    {"T.cast .astype", "value dtype", cast, ANYWHERE, 1},
    {"T.div", "a b", operation, ANYWHERE, IR_DIV},
    {"T.indexdiv", "a b", operation, ANYWHERE, IR_FLOOR_DIV},
    {"T.indexmod", "a b", operation, ANYWHERE, IR_FLOOR_MOD},
    {".equal", "a b", operation, ANYWHERE, IR_EQ},
    {"T.all", "first *", connect_all, ANYWHERE, IR_AND},
    {"T.any", "first *", connect_all, ANYWHERE, IR_OR},
    {"T.Not", "a", negation},
    {"T.ceildiv", "lhs rhs", ceil_division},
    {"T.Select", "condition true_value false_value", selection, ANYWHERE, false},
    {"T.if_then_else", "cond t f dtype?", selection, ANYWHERE, true},
    {"T.abs abs", "x dtype?", absolute},
    {"T.min_value", "dtype", limit, ANYWHERE, LOWEST},
    {"T.max_value", "dtype", limit, ANYWHERE, HIGHEST},
    {"T.infinity", "dtype", limit, ANYWHERE, INFINITE},
    {"T.Ramp T.ramp", "base stride lanes", ramp},
    {"T.Broadcast T.broadcast", "value lanes", broadcast},
    {"T.Shuffle", "vectors indices", shuffle},
    {"T.comm_reducer", "combiner identity", reducer},
    {"T.index_map", "mapping inverse_index_map? index_dtype?", index_map},
    {0},
};

bool scalar_find_builtin(const char *path, Builtin *builtin) {
    DType dtype;
    if (strncmp(path, "T.", 2) != 0)
        return false;
    if (value_path_dtype(path, &dtype)) {
        *builtin = (Builtin){path, "expr? is_size_var?", call_dtype};
        return true;
    }
    for (int op = 0; op < IR_OPERATOR_COUNT; op++) {
        const IrOperatorInfo *info = ir_operator_info(op);
        bool folds = words_contain(info->function, path + 2);
        if (folds || words_contain(info->constructor, path + 2)) {
            *builtin = (Builtin){path, "a|x b|y dtype?", folds ? operation : unfolded_operation,
                                 ANYWHERE, op};
            return true;
        }
    }
    return intrinsic_find_builtin(path, builtin);
}

const char *scalar_closest_name(const char *word) {
    const char *guess = value_closest_dtype(word);
    for (int op = 0; op < IR_OPERATOR_COUNT; op++)
        if (ir_operator_info(op)->function)
            guess = text_closer(word, guess, ir_operator_info(op)->function);
    for (int kind = 0; kind < IR_INTRINSIC_OTHER; kind++)
        guess = text_closer(word, guess, ir_intrinsic_info(kind)->name);
    return guess;
}
