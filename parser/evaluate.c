/* Evaluates expressions in Python's order. */
#include <string.h>

#include "parser/builtin.h"
#include "parser/grammar.h"

IrSpan translator_enter(Translator *self, IrSpan span) {
    if (++self->module->depth > SYNTAX_DEPTH_LIMIT)
        ir_fail(self->ctx, span, "this is nested too deeply: the limit is %d levels",
                SYNTAX_DEPTH_LIMIT);
    IrSpan outer = self->ctx->span;
    self->ctx->span = span;
    return outer;
}

void translator_leave(Translator *self, IrSpan outer_span) {
    self->module->depth--;
    self->ctx->span = outer_span;
}

static Value evaluate_string(Translator *self, const Syntax *syntax) {
    if (syntax->items.count == 1)
        return value_of_literal(self->ctx, syntax->items.items[0]->token);
    Text text = {.arena = self->ctx->arena};
    SYNTAX_EACH (part, syntax->items)
        text_append(&text, value_of_literal(self->ctx, part->token).text);
    return value_of_string(text_string(&text));
}

void evaluate_into(Translator *self, const Syntax *syntax, ValueList *values) {
    Arena *arena = self->ctx->arena;
    if (syntax->kind != SYNTAX_STARRED) {
        VECTOR_PUSH(arena, values, evaluate(self, syntax));
        return;
    }
    Value list = evaluate(self, syntax->left);
    if (ir_as_shape(value_node(list)))
        list = value_of_nodes(self->ctx, ir_as_shape(list.node)->dimensions);
    if (list.kind != VALUE_LIST)
        value_reject(self->ctx, list, "a list after '*'");
    VECTOR_EACH (Value, item, list.items)
        VECTOR_PUSH(arena, values, *item);
}

static Value atomized(Translator *self, Value value) {
    if (value.kind == VALUE_NODE && value.node->type && self->level == LEVEL_RELAX)
        value.node = relax_atom(self, value.node);
    return value;
}

static Value evaluate_tuple(Translator *self, const Syntax *syntax, const Syntax *target) {
    bool is_parallel =
        target && target->kind == SYNTAX_TUPLE && target->items.count == syntax->items.count;
    ValueList items = {0};
    for (int i = 0; i < syntax->items.count; i++) {
        const Syntax *item = syntax->items.items[i];
        if (is_parallel && item->kind != SYNTAX_STARRED)
            VECTOR_PUSH(self->ctx->arena, &items,
                        atomized(self, evaluate_for(self, item, target->items.items[i])));
        else
            evaluate_into(self, item, &items);
    }
    return value_of_list(self->ctx, syntax->span, items);
}

static Value evaluate_dictionary(Translator *self, const Syntax *syntax) {
    ValueList items = {0};
    SYNTAX_EACH (pair, syntax->items) {
        evaluate_into(self, pair->left, &items);
        evaluate_into(self, pair->right, &items);
    }
    Value dictionary = value_of_list(self->ctx, syntax->span, items);
    dictionary.kind = VALUE_DICTIONARY;
    return dictionary;
}

static Value evaluate_binary(Translator *self, const Syntax *syntax) {
    Value left = evaluate(self, syntax->left);
    int kind = syntax->token->kind;
    bool truth;
    if ((kind == TOKEN_AND || kind == TOKEN_OR) && operator_truth(left, &truth))
        return truth == (kind == TOKEN_OR) ? left : evaluate(self, syntax->right);
    return operator_binary(self, syntax->token, left, evaluate(self, syntax->right));
}

static Value evaluate_comparison(Translator *self, const Syntax *syntax) {
    static const Token conjunction = {TOKEN_AND, {0, 3}, "and"};
    Value left = evaluate(self, syntax->left), result = {0};
    SYNTAX_EACH (link, syntax->items) {
        Value right = evaluate(self, link->left);
        Value holds = operator_binary(self, link->token, left, right);
        result = result.kind ? operator_binary(self, &conjunction, result, holds) : holds;
        left = right;
    }
    return result;
}

static Value evaluate_conditional(Translator *self, const Syntax *syntax) {
    Value condition = evaluate(self, syntax->extra);
    bool truth;
    if (operator_truth(condition, &truth))
        return evaluate(self, truth ? syntax->left : syntax->right);
    const IrNode *test = convert_condition(self, condition), *arms[2];
    Value values[2] = {evaluate(self, syntax->left)};
    values[1] = evaluate(self, syntax->right);
    convert_pair(self, values, arms);
    return VALUE_OF(ir_if_then_else(self->ctx, test, arms[0], arms[1]));
}

static Value evaluate_kind(Translator *self, const Syntax *syntax, const Syntax *target) {
    switch (syntax->kind) {
    case SYNTAX_NAME:
        return names_look_up(self, syntax);
    case SYNTAX_LITERAL:
        return value_of_literal(self->ctx, syntax->token);
    case SYNTAX_STRING:
        return evaluate_string(self, syntax);
    case SYNTAX_TUPLE:
        return evaluate_tuple(self, syntax, target);
    case SYNTAX_DICTIONARY:
        return evaluate_dictionary(self, syntax);
    case SYNTAX_ATTRIBUTE:
        return access_attribute(self, evaluate(self, syntax->left), syntax);
    case SYNTAX_CALL:
        return call_evaluate(self, syntax, target, NULL);
    case SYNTAX_SUBSCRIPT:
        return access_subscript(self, evaluate(self, syntax->left), syntax->right);
    case SYNTAX_UNARY:
        return operator_unary(self, syntax->token, evaluate(self, syntax->left));
    case SYNTAX_BINARY:
        return evaluate_binary(self, syntax);
    case SYNTAX_COMPARISON:
        return evaluate_comparison(self, syntax);
    case SYNTAX_CONDITIONAL:
        return evaluate_conditional(self, syntax);
    case SYNTAX_LAMBDA:
        return (Value){.kind = VALUE_LAMBDA, .syntax = syntax};
    default:
        ir_fail(self->ctx, syntax->span, "a %s cannot stand here",
                syntax->kind == SYNTAX_SLICE ? "slice" : "starred expression");
    }
}

Value evaluate_for(Translator *self, const Syntax *syntax, const Syntax *target) {
    if (!syntax)
        return (Value){.kind = VALUE_ABSENT};
    IrSpan outer = translator_enter(self, syntax->span);
    Value value = evaluate_kind(self, syntax, target);
    value.span = syntax->span;
    translator_leave(self, outer);
    return value;
}

Value evaluate(Translator *self, const Syntax *syntax) {
    return atomized(self, evaluate_for(self, syntax, NULL));
}

/* Errors point into the string where it stands in the source, unless escapes have moved its text.
 */
Value evaluate_quoted(Translator *self, Value string) {
    IrContext *ctx = self->ctx;
    size_t length = strlen(string.text);
    bool is_verbatim = string.span.end - string.span.begin == length + 2;
    uint32_t base =
        is_verbatim ? string.span.begin + 1 : ir_add_source(ctx, "<string>", string.text, length);
    TokenList scanned = token_scan(ctx, string.text, length, base);
    const Token *tokens = scanned.tokens.items;
    SyntaxList lines = {0};
    if (scanned.tokens.count > 1)
        lines = syntax_parse(ctx, tokens, tokens + scanned.tokens.count);
    if (lines.count != 1 || lines.items[0]->kind != SYNTAX_EXPRESSION)
        value_reject(ctx, string, "an expression such as \"n * 2\"");
    bool outer = self->declares_symbols;
    self->declares_symbols = true;
    Value value = evaluate(self, lines.items[0]->left);
    self->declares_symbols = outer;
    return value;
}

const IrNode *evaluate_lambda(Translator *self, Value lambda, IrList types) {
    IrContext *ctx = self->ctx;
    if (lambda.kind != VALUE_LAMBDA)
        value_reject(ctx, lambda, "a lambda");
    int mark = names_mark(self);
    IrVector parameters = {0};
    SYNTAX_EACH (parameter, lambda.syntax->items) {
        const IrType *type = ir_as_type(types.items[parameters.count % types.count]);
        ir_push(ctx, &parameters, IR_NODE(ir_var(ctx, parameter->text, type)));
        names_bind(self, parameter->text, VALUE_OF(parameters.items[parameters.count - 1]));
    }
    Value result = evaluate(self, lambda.syntax->left);
    IrVector results = {0};
    ValueList items = value_items(ctx, result);
    VECTOR_EACH (Value, item, items)
        ir_push(ctx, &results, convert_scalar_for(self, *item, ir_as_type(types.items[0])->dtype));
    names_hide(self, mark, "it is a parameter of a lambda");
    bool is_single = result.kind != VALUE_LIST && results.count == 1;
    const IrNode *body = is_single ? results.items[0] : ir_array(ctx, ir_finish(results));
    return ir_new_lambda(ctx, lambda.span,
                         (IrLambda){.parameters = ir_finish(parameters), .body = body});
}
