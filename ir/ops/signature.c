/* Reads signatures, matches a call's arguments to one, and spells the call out again. */
#include "ir/ops/signature.h"

#include <stdlib.h>
#include <string.h>

#include "ir/print.h"
#include "support/text.h"

/* Ends `text` at `separator`, and returns what followed it or else NULL. */
static char *cut(char *text, const char *separator) {
    char *found = strstr(text, separator);
    if (!found)
        return NULL;
    *found = '\0';
    return found + strlen(separator);
}

static OpSignature read_signature(Arena *arena, const OpInfo *info) {
    OpSignature signature = {0};
    char *next = arena_string(arena, info->signature, strlen(info->signature));
    while (next && *next) {
        char *text = next;
        next = cut(text, ", ");
        OpParameter parameter = {.is_variadic = text[0] == '*', .release = cut(text, " @")};
        parameter.fallback = cut(text, " = ");
        const char *annotation = cut(text, ": ");
        const char *new_name = cut(text, "/");
        parameter.annotation = annotation ? annotation : "";
        parameter.kind = op_find_kind(parameter.annotation);
        parameter.name = text + parameter.is_variadic;
        parameter.new_name = new_name ? new_name : parameter.name;
        VECTOR_PUSH(arena, &signature, parameter);
    }
    return signature;
}

static bool is_kind(const OpParameter *parameter, const char *name) {
    return strcmp(parameter->annotation, name) == 0;
}

static int find_parameter(OpSignature signature, const char *name) {
    for (int i = 0; i < signature.count; i++)
        if (!strcmp(signature.items[i].name, name) || !strcmp(signature.items[i].new_name, name))
            return i;
    return -1;
}

/* Returns NULL for the name of a parameter. */
static const IrNode *read_literal(IrContext *ctx, const char *text) {
    if (text[0] == '\'')
        return ir_string(ctx, ir_intern_bytes(ctx, text + 1, strlen(text) - 2));
    if (text[0] == '[')
        return ir_array(ctx, IR_EMPTY);
    if (strcmp(text, "None") == 0)
        return ir_none(ctx);
    if (strcmp(text, "True") == 0 || strcmp(text, "False") == 0)
        return ir_bool(ctx, text[0] == 'T');
    if (text[0] >= 'a')
        return NULL;
    return strpbrk(text, ".e") ? ir_float(ctx, DTYPE_FLOAT64, strtod(text, NULL))
                               : ir_int64(ctx, strtoll(text, NULL, 10));
}

static void check_choice(const Op *op, const OpParameter *parameter, const char *word) {
    Arena *arena = op->ctx->arena;
    const char *choices = arena_format(arena, "|%s|", parameter->annotation);
    if (strchr(word, '|') || !strstr(choices, arena_format(arena, "|%s|", word)))
        op_fail(op, "'%s' must be one of %s, not '%s'", parameter->name, parameter->annotation,
                word);
}

static const IrNode *convert(const Op *op, const OpParameter *parameter, const IrNode *value) {
    const IrNode *converted = parameter->kind->convert(op, value);
    if (!converted)
        op_fail(op, "'%s' must be %s, not %s", parameter->name, parameter->kind->description,
                ir_show(op->ctx, ir_as_var(value) ? IR_NODE(value->type) : value));
    if (strchr(parameter->annotation, '|'))
        check_choice(op, parameter, ir_as_string(converted)->text);
    return converted;
}

static _Noreturn void fail_keyword(const Op *op, OpSignature signature, const char *key) {
    const char *closest = NULL;
    VECTOR_EACH (OpParameter, parameter, signature)
        closest = text_closer(key, closest, parameter->name);
    if (closest)
        op_fail(op, "there is no parameter '%s'; did you mean '%s'?", key, closest);
    op_fail(op, "there is no parameter '%s'", key);
}

/* The value given for each parameter, or NULL; an array for a variadic one. */
static const IrNode **match_arguments(const Op *op, OpSignature signature, IrList arguments,
                                      IrList keywords) {
    const IrNode **given = ARENA_ARRAY(op->ctx->arena, const IrNode *, signature.count + 1);
    for (int i = 0; i < arguments.count; i++) {
        if (i == signature.count)
            op_fail(op, "takes at most %d argument%s, but got %d", signature.count,
                    signature.count == 1 ? "" : "s", arguments.count);
        if (signature.items[i].is_variadic) {
            given[i] = ir_array(op->ctx, ir_list_slice(arguments, i, arguments.count));
            break;
        }
        given[i] = arguments.items[i];
    }
    IR_EACH (IrEntry, keyword, keywords) {
        int position = find_parameter(signature, keyword->key);
        if (position < 0)
            fail_keyword(op, signature, keyword->key);
        if (given[position])
            op_fail(op, "'%s' is given twice", keyword->key);
        given[position] = keyword->value;
    }
    return given;
}

static void bind_variadic(const Op *op, const OpParameter *parameter, const IrNode *given,
                          IrVector *operands) {
    if (!given || ir_as_none(given))
        return;
    IR_EACH (IrNode, item, ir_as_array(given) ? ir_as_array(given)->items : IR_LIST(op->ctx, given))
        ir_push(op->ctx, operands, convert(op, parameter, item));
}

void op_bind(Op *op, IrList arguments, IrList keywords) {
    IrContext *ctx = op->ctx;
    OpSignature signature = read_signature(ctx->arena, op->info);
    const IrNode **values = match_arguments(op, signature, arguments, keywords);
    IrVector operands = {0}, attributes = {0};
    for (int i = 0; i < signature.count; i++) {
        const OpParameter *parameter = &signature.items[i];
        if (parameter->is_variadic) {
            bind_variadic(op, parameter, values[i], &operands);
            continue;
        }
        if (!values[i] && !parameter->fallback)
            op_fail(op, "the argument '%s' is missing", parameter->name);
        bool is_unset = ir_as_none(values[i]) && !is_kind(parameter, "optional_int");
        if (parameter->fallback && (!values[i] || is_unset))
            values[i] = read_literal(ctx, parameter->fallback);
        if (!values[i])
            values[i] = values[find_parameter(signature, parameter->fallback)];
        if (!parameter->fallback || !ir_as_none(values[i]))
            values[i] = convert(op, parameter, values[i]);
        if (!parameter->kind->is_operand)
            ir_push(ctx, &attributes, ir_entry(ctx, parameter->name, values[i]));
        else if (!ir_as_none(values[i]))
            ir_push(ctx, &operands, values[i]);
    }
    op->arguments = ir_finish(operands);
    op->attributes = ir_finish(attributes);
}

/* Whether the parameter is the other release's, and leaving it out loses nothing. */
static bool is_left_out(const Op *op, const OpParameter *parameter, const IrNode *value,
                        IrSpelling spelling) {
    const char *release = spelling == IR_SPELLING_0_21 ? "0.21" : "0.27";
    if (!parameter->release || strcmp(parameter->release, release) == 0)
        return false;
    const IrNode *fallback = read_literal(op->ctx, parameter->fallback);
    return value == fallback || value == parameter->kind->convert(op, fallback);
}

static const IrNode *spell_operand(IrContext *ctx, const OpParameter *parameter,
                                   const IrNode *value) {
    const IrExtern *external = ir_as_extern(value);
    if (external && !external->name && is_kind(parameter, "function"))
        return ir_string(ctx, external->symbol);
    if (strcmp(parameter->name, "dtype") == 0 && ir_as_string(value))
        return ir_new_form(ctx, IR_NO_SPAN,
                           (IrForm){.name = "R.dtype", .arguments = IR_LIST(ctx, value)});
    return value;
}

static const IrNode *spell_attribute(IrContext *ctx, const OpParameter *parameter,
                                     const IrNode *value, IrSpelling spelling) {
    bool is_new = spelling == IR_SPELLING_0_27;
    if (is_new && is_kind(parameter, "dtype") && value == ir_string(ctx, "void"))
        value = ir_none(ctx);
    if (is_kind(parameter, "types") && ir_as_array(value)->items.count == 1)
        value = ir_as_array(value)->items.items[0];
    return ir_entry(ctx, is_new ? parameter->new_name : parameter->name, value);
}

OpSpelling op_spell(IrContext *ctx, const IrCall *call, IrSpelling spelling) {
    Op op = {.ctx = ctx, .info = call->op};
    OpSignature signature = read_signature(ctx->arena, call->op);
    IrVector arguments = {0}, keywords = {0};
    int next = 0;
    VECTOR_EACH (OpParameter, parameter, signature) {
        if (parameter->is_variadic) {
            ir_push_all(ctx, &arguments,
                        ir_list_slice(call->arguments, next, call->arguments.count));
        } else if (!parameter->kind->is_operand) {
            const IrNode *value = ir_attribute(call->attributes, parameter->name);
            if (!is_left_out(&op, parameter, value, spelling))
                ir_push(ctx, &keywords, spell_attribute(ctx, parameter, value, spelling));
        } else if (next < call->arguments.count) {
            const IrNode *value = call->arguments.items[next++];
            if (!is_left_out(&op, parameter, value, spelling))
                ir_push(ctx, &arguments, spell_operand(ctx, parameter, value));
        }
    }
    return (OpSpelling){call->op->name, ir_finish(arguments), ir_finish(keywords)};
}
