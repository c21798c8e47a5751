#include "parser/formula.h"

#include <string.h>

#include "ir/ops/op.h"
#include "parser/translator.h"

/* The reverse of `convert_plain`. */
static Value python_value(IrContext *ctx, const IrNode *node) {
    const IrInt *integer = ir_as_int(node);
    if (integer && (dtype_is_bool(ir_dtype(node)) || dtype_equal(ir_dtype(node), DTYPE_INT64)))
        return (Value){.kind = dtype_is_bool(ir_dtype(node)) ? VALUE_BOOL : VALUE_INTEGER,
                       .integer = integer->value};
    if (ir_as_float(node) && dtype_equal(ir_dtype(node), DTYPE_FLOAT64))
        return (Value){.kind = VALUE_REAL, .real = ir_as_float(node)->value};
    if (ir_as_string(node)) {
        const char *text = ir_as_string(node)->text;
        bool is_operator = words_has_prefix(text, "R.") && op_find(text);
        return is_operator ? (Value){.kind = VALUE_PATH, .text = text} : value_of_string(text);
    }
    if (!ir_as_array(node))
        return ir_as_none(node) ? VALUE_NOTHING : VALUE_OF(node);
    ValueList items = {0};
    IR_EACH (IrNode, item, ir_as_array(node)->items)
        VECTOR_PUSH(ctx->arena, &items, python_value(ctx, item));
    return value_of_list(ctx, ctx->span, items);
}

/* Only the names that the text uses are converted, since the others may be long lists. */
static void bind_used_names(Translator *self, const Map *names, const TokenList *scanned) {
    VECTOR_EACH (const Token, token, scanned->tokens) {
        const IrNode *value = map_get(names, token->text);
        if (value && !names_find(self, token->text))
            names_bind(self, token->text, python_value(self->ctx, value));
    }
}

const IrNode *parser_evaluate(ParserFormulas *formulas, IrScopeBuilder *builder, Map *names,
                              const char *text, IrSpan place) {
    IrContext *ctx = formulas->ctx;
    IR_ASSERT(strlen(text) <= place.end - place.begin);
    if (!formulas->tables)
        formulas->tables = ARENA_NEW(ctx->arena, ModuleReader);
    Translator self = {.ctx = ctx,
                       .module = formulas->tables,
                       .level = LEVEL_RELAX,
                       .relax = {.builder = builder, .formulas = formulas}};
    TokenList scanned = token_scan(ctx, text, strlen(text), place.begin);
    bind_used_names(&self, names, &scanned);
    int mark = names_mark(&self);
    const Token *tokens = scanned.tokens.items;
    SyntaxList statements = syntax_parse(ctx, tokens, tokens + scanned.tokens.count);
    Value value = VALUE_NOTHING;
    SYNTAX_EACH (statement, statements) {
        bool assigns = statement->kind == SYNTAX_ASSIGN;
        IR_ASSERT(assigns || statement->kind == SYNTAX_EXPRESSION);
        value = evaluate(&self, assigns ? statement->right : statement->left);
        if (assigns)
            names_destructure(&self, statement->left, value, names_alias);
    }
    for (int i = mark; i < self.name_stack.count; i++)
        map_put(ctx->arena, names, self.name_stack.items[i]->text,
                convert_plain(&self, self.name_stack.items[i]->value));
    return convert_plain(&self, value);
}
