#include "parser/value.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/expression.h"
#include "ir/print.h"
#include "parser/grammar.h"
#include "support/text.h"

/* Lists that no name repeats hold fewer values than the text has bytes. */
enum { LIST_WEIGHT_PER_BYTE = 16 };

static Value value_of_number(IrContext *ctx, const Token *token) {
    char *digits = arena_allocate(ctx->arena, token_length(token) + 1);
    for (size_t i = 0, count = 0; i < token_length(token); i++)
        if (token->text[i] != '_')
            digits[count++] = (char)tolower(token->text[i]);
    if (token->kind == TOKEN_REAL)
        return (Value){.kind = VALUE_REAL, .real = strtod(digits, NULL)};
    int base = digits[1] == 'x' ? 16 : digits[1] == 'o' ? 8 : digits[1] == 'b' ? 2 : 10;
    errno = 0;
    uint64_t integer = strtoull(base == 10 ? digits : digits + 2, NULL, base);
    if (errno == 0)
        return (Value){.kind = VALUE_INTEGER, .integer = integer};
    if (base != 10)
        ir_fail(ctx, token->span, "the integer %.80s does not fit in 64 bits", digits);
    return (Value){.kind = VALUE_REAL, .real = strtod(digits, NULL), .text = digits};
}

Value value_of_literal(IrContext *ctx, const Token *token) {
    switch (token->kind) {
    case TOKEN_NONE:
        return VALUE_NOTHING;
    case TOKEN_TRUE:
    case TOKEN_FALSE:
        return (Value){.kind = VALUE_BOOL, .integer = token->kind == TOKEN_TRUE};
    case TOKEN_STRING:
        return value_of_string(token_string_value(ctx, token));
    default:
        return value_of_number(ctx, token);
    }
}

Value value_of_string(const char *text) { return (Value){.kind = VALUE_STRING, .text = text}; }

Value value_of_integer(IrContext *ctx, IrSpan span, WideInteger integer) {
    if (integer > UINT64_MAX || integer < -(WideInteger)UINT64_MAX)
        ir_fail(ctx, span, "this integer does not fit in 64 bits");
    return (Value){.kind = VALUE_INTEGER, .span = span, .integer = integer};
}

Value value_of_list(IrContext *ctx, IrSpan span, ValueList items) {
    uint64_t weight = 0;
    VECTOR_EACH (Value, item, items)
        weight += 1 + (uint64_t)item->weight;
    uint64_t limit = (uint64_t)ctx->sources.items[ctx->sources.count - 1].length;
    if (weight > UINT32_MAX || weight > (limit + SYNTAX_DEPTH_LIMIT) * LIST_WEIGHT_PER_BYTE)
        ir_fail(ctx, span, "this list is too large");
    return (Value){.kind = VALUE_LIST, .span = span, .weight = (uint32_t)weight, .items = items};
}

Value value_of_nodes(IrContext *ctx, IrList nodes) {
    ValueList items = {0};
    IR_EACH (IrNode, node, nodes)
        VECTOR_PUSH(ctx->arena, &items, VALUE_OF(node));
    return value_of_list(ctx, ctx->span, items);
}

static const char *describe_node(IrContext *ctx, const IrNode *node) {
    if (ir_as_buffer(node))
        return arena_format(ctx->arena, "the buffer '%s'", ir_name(node));
    if (ir_as_region(node))
        return arena_format(ctx->arena, "a slice of '%s'", ir_as_region(node)->buffer->name);
    if (ir_as_global(node))
        return arena_format(ctx->arena, "the function '%s'", ir_name(node));
    if (ir_as_type(node))
        return arena_format(ctx->arena, "the type %s", ir_show(ctx, node));
    if (node->type)
        return arena_format(ctx->arena, "a value of type %s", ir_show(ctx, IR_NODE(node->type)));
    return ir_show(ctx, node);
}

static const char *describe(IrContext *ctx, Value value) {
    switch (value.kind) {
    case VALUE_ABSENT:
        return "nothing";
    case VALUE_NONE:
        return "None";
    case VALUE_BOOL:
        return value.integer ? "True" : "False";
    case VALUE_INTEGER:
        return arena_format(ctx->arena, "%s%" PRIu64, value.integer < 0 ? "-" : "",
                            (uint64_t)(value.integer < 0 ? -value.integer : value.integer));
    case VALUE_REAL:
        return value.text
                   ? arena_format(ctx->arena, "%s%.80s", value.real < 0 ? "-" : "", value.text)
                   : arena_format(ctx->arena, "the float %g", value.real);
    case VALUE_STRING:
        return arena_format(ctx->arena, "the string \"%.80s\"", value.text);
    case VALUE_LIST:
        return arena_format(ctx->arena, "a list of %d", value.items.count);
    case VALUE_DICTIONARY:
        return "a dictionary";
    case VALUE_LAMBDA:
        return "a lambda";
    case VALUE_MODULE:
        return "the module";
    case VALUE_METADATA:
        return "the metadata";
    case VALUE_THREAD:
        return "a thread that T.launch_thread has not launched here";
    case VALUE_PATH:
        return value.text;
    case VALUE_NODE:
        return describe_node(ctx, value.node);
    }
    IR_UNREACHABLE();
}

void value_reject(IrContext *ctx, Value value, const char *expected) {
    ir_fail(ctx, value.span, "expected %s, but found %s", expected, describe(ctx, value));
}

const char *value_string(IrContext *ctx, Value value) {
    if (ir_as_string(value_node(value)))
        return ir_as_string(value.node)->text;
    if (value.kind != VALUE_STRING)
        value_reject(ctx, value, "a string");
    return value.text;
}

int64_t value_integer(IrContext *ctx, Value value, int64_t min, int64_t max) {
    int64_t literal;
    if (ir_get_int(value_node(value), &literal))
        value = value_of_integer(ctx, value.span, literal);
    if (value.kind != VALUE_INTEGER && value.kind != VALUE_BOOL)
        value_reject(ctx, value, "a constant integer");
    if (value.integer < min || value.integer > max)
        value_reject(ctx, value,
                     arena_format(ctx->arena, "an integer from %" PRId64 " to %" PRId64, min, max));
    return (int64_t)value.integer;
}

double value_real(IrContext *ctx, Value value) {
    char *end = NULL;
    double parsed = value.kind == VALUE_STRING ? strtod(value.text, &end) : 0;
    if (end && end != value.text && *end == '\0')
        return parsed;
    if (!value_is_number(value))
        value_reject(ctx, value, "a number");
    return value.kind == VALUE_REAL ? value.real : (double)value.integer;
}

bool value_flag(IrContext *ctx, Value value, bool fallback) {
    return value_is_given(value) ? value_integer(ctx, value, 0, 1) : fallback;
}

bool value_path_dtype(const char *path, DType *dtype) {
    static const struct {
        const char *prefix, *meaning;
    } short_names[] = {{"T.f", "float"}, {"T.bf", "bfloat"}, {"T.i", "int"}, {"T.u", "uint"}};
    for (int i = 0; i < COUNT_OF(short_names); i++) {
        size_t length = strlen(short_names[i].prefix);
        if (strncmp(path, short_names[i].prefix, length) == 0 && isdigit(path[length] & 0x7F)) {
            char name[32];
            snprintf(name, sizeof name, "%s%s", short_names[i].meaning, path + length);
            return dtype_parse(name, dtype);
        }
    }
    return strncmp(path, "T.", 2) == 0 && dtype_parse(path + 2, dtype);
}

const char *value_closest_dtype(const char *word) {
    static const char *const common[] = {"bool",    "int8",    "int16",    "int32",  "int64",
                                         "uint8",   "uint16",  "uint32",   "uint64", "float16",
                                         "float32", "float64", "bfloat16", "handle"};
    const char *guess = NULL;
    for (int i = 0; i < COUNT_OF(common); i++)
        guess = text_closer(word, guess, common[i]);
    return guess;
}

static _Noreturn void reject_dtype(IrContext *ctx, Value value) {
    if (strstr(value.text, "vscale"))
        ir_fail(ctx, value.span, "irc has no scalable vectors, such as \"%s\"", value.text);
    const char *guess = value_closest_dtype(value.text);
    ir_fail(ctx, value.span, "unknown dtype \"%.80s\"%s", value.text,
            guess ? arena_format(ctx->arena, "; did you mean \"%s\"?", guess) : "");
}

DType value_dtype(IrContext *ctx, Value value, DType fallback) {
    DType dtype = DTYPE_VOID;
    const IrType *type = ir_as_type(value_node(value));
    if (!value_is_given(value))
        return fallback;
    if (type && type->type_kind == IR_TYPE_SCALAR)
        return type->dtype;
    if (value.kind == VALUE_PATH && value_path_dtype(value.text, &dtype))
        return dtype;
    const IrForm *form = ir_as_form(value_node(value));
    if (form && strcmp(form->name, "R.dtype") == 0)
        value = value_of_string(ir_as_string(form->arguments.items[0])->text);
    if (value.kind != VALUE_STRING)
        value_reject(ctx, value, "a dtype");
    if (*value.text && !dtype_parse(value.text, &dtype))
        reject_dtype(ctx, value);
    return dtype;
}

ValueList value_items(IrContext *ctx, Value value) {
    ValueList items = {0};
    if (value.kind == VALUE_LIST)
        return value.items;
    if (value_is_given(value))
        VECTOR_PUSH(ctx->arena, &items, value);
    return items;
}

bool value_fits(Value value, DType dtype) {
    if (dtype_is_float(dtype))
        return true;
    if (value.kind == VALUE_REAL || dtype_is_void(dtype) || dtype.bits > 64)
        return false;
    WideInteger count = (WideInteger)1 << (dtype_is_bool(dtype) ? 1 : dtype.bits);
    WideInteger min = dtype_is_signed(dtype) ? -count / 2 : 0;
    return value.integer >= min && value.integer < min + count;
}

const IrNode *value_literal(IrContext *ctx, Value value, DType dtype) {
    if (dtype_is_float(dtype))
        return ir_float(ctx, dtype, value_real(ctx, value));
    if (!value_is_number(value))
        value_reject(ctx, value, "a number");
    Value whole = value;
    if (value.kind == VALUE_REAL && !value.text && fabs(value.real) < 0x1p64)
        whole = value_of_integer(ctx, value.span, (WideInteger)value.real);
    if (!value_fits(whole, dtype) || dtype_is_handle(dtype))
        ir_fail(ctx, value.span, "%s does not fit in %s", describe(ctx, value),
                dtype_name(ctx->arena, dtype));
    return ir_int(ctx, dtype, (int64_t)(uint64_t)whole.integer);
}
