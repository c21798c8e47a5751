/* Python's names: those of the function, the constants of the script, and the predefined ones. */
#include <string.h>

#include "parser/translator.h"

static const char predefined[] =
    "T R I tvm tir tirx relax ir Tx np TypeVar range len int float bool min max abs tuple list";

Name *names_bind(Translator *self, const char *text, Value value) {
    Arena *arena = self->ctx->arena;
    Name *name = ARENA_NEW(arena, Name);
    value.is_definition = false;
    *name = (Name){.text = text,
                   .value = value,
                   .suite = self->tir.suite,
                   .shadowed = map_get(&self->names, text)};
    map_put(arena, &self->names, text, name);
    VECTOR_PUSH(arena, &self->name_stack, name);
    return name;
}

void names_alias(Translator *self, const Syntax *name, Value value) {
    names_bind(self, name->text, value);
}

void names_hide(Translator *self, int mark, const char *why) {
    while (self->name_stack.count > mark) {
        Name *name = self->name_stack.items[--self->name_stack.count];
        bool uncovers = name->shadowed && !name->shadowed->why_hidden;
        name->why_hidden = why;
        map_put(self->ctx->arena, &self->names, name->text, uncovers ? name->shadowed : name);
    }
}

const Name *names_find(const Translator *self, const char *text) {
    const Name *name = map_get(&self->names, text);
    return name && !name->why_hidden ? name : NULL;
}

const IrNode *names_symbol(Translator *self, const char *text, DType dtype) {
    text = ir_intern(self->ctx, text);
    const IrNode *symbol = map_get(&self->symbols, text);
    if (!symbol) {
        symbol = IR_NODE(ir_scalar_var(self->ctx, text, dtype));
        map_put(self->ctx->arena, &self->symbols, text, symbol);
    }
    return symbol;
}

void names_destructure(Translator *self, const Syntax *target, Value value, BindFn *bind) {
    IrContext *ctx = self->ctx;
    if (target->kind == SYNTAX_NAME) {
        bind(self, target, value);
        return;
    }
    if (target->kind != SYNTAX_TUPLE)
        ir_fail(ctx, target->span, "expected a name, or a tuple of names, to assign to");
    const IrNode *tuple = value_node(value);
    bool is_tuple = tuple && tuple->type && tuple->type->type_kind == IR_TYPE_TUPLE;
    ValueList items = value_items(ctx, value);
    int count = is_tuple ? tuple->type->fields.count : items.count;
    if (count != target->items.count)
        ir_fail(ctx, target->span, "%d name%s cannot take %d value%s", target->items.count,
                target->items.count == 1 ? "" : "s", count, count == 1 ? "" : "s");
    if (is_tuple)
        tuple = relax_atom(self, tuple);
    for (int i = 0; i < count; i++)
        names_destructure(self, target->items.items[i],
                          is_tuple ? VALUE_OF(ir_field(ctx, tuple, i)) : items.items[i], bind);
}

/* Runs an assignment of the script, out of sight of the function's own names. */
static const Name *run_assignment(Translator *self, const ScriptDefinition *definition,
                                  const char *text) {
    Translator *outside = ARENA_NEW(self->ctx->arena, Translator);
    *outside = (Translator){.ctx = self->ctx,
                            .module = self->module,
                            .level = self->level,
                            .symbols = self->symbols,
                            .constants = self->constants,
                            .place = {definition->block, definition->begin->span.begin}};
    SyntaxList statements = syntax_parse(self->ctx, definition->begin, definition->end);
    SYNTAX_EACH (statement, statements)
        if (statement->kind == SYNTAX_ASSIGN && statement->right)
            names_destructure(outside, statement->left,
                              evaluate_for(outside, statement->right, statement->left),
                              names_alias);
    self->symbols = outside->symbols;
    self->constants = outside->constants;
    return names_find(outside, text);
}

/* A constant is evaluated once for each function, since the symbols in it are the function's. */
static Value script_constant(Translator *self, const Syntax *use,
                             const ScriptDefinition *definition) {
    IrContext *ctx = self->ctx;
    const Name *name = map_get(&self->module->metadata, definition);
    name = name ? name : map_get(&self->constants, definition->name);
    if (!name && definition->begin)
        name = run_assignment(self, definition, use->text);
    if (!name) {
        const char *message = arena_format(
            ctx->arena, "'%s' comes from Python code, which irc does not run", use->text);
        ir_throw(ctx, arena_format(
                          ctx->arena, "%s%s", ir_diagnostic(ctx, use->span, "error", message),
                          ir_diagnostic(ctx, definition->name->span, "note", "it is set here")));
    }
    if (name->value.kind == VALUE_METADATA)
        map_put(ctx->arena, &self->module->metadata, definition, name);
    map_put(ctx->arena, &self->constants, definition->name, name);
    return name->value;
}

static _Noreturn void reject_name(Translator *self, const Syntax *name) {
    IrContext *ctx = self->ctx;
    const Name *hidden = map_get(&self->names, name->text);
    if (hidden)
        ir_fail(ctx, name->span, "'%s' is out of scope here: %s", name->text, hidden->why_hidden);
    if (strcmp(name->text, "metadata") == 0)
        ir_fail(ctx, name->span,
                "this constant's data is missing (\"Metadata omitted\"); print the module with "
                "mod.script(show_meta=True) to include it");
    if (strcmp(name->text, "cls") == 0 && self->module->class_name)
        ir_fail(ctx, name->span, "'cls' is not defined; begin the function with 'cls = %s'",
                self->module->class_name);
    const char *guess = NULL;
    VECTOR_EACH (Name *, visible, self->name_stack)
        guess = text_closer(name->text, guess, (*visible)->text);
    VECTOR_EACH (const MapEntry, symbol, self->symbols)
        guess = text_closer(name->text, guess, symbol->key);
    if (self->module->class_name)
        guess = text_closer(name->text, guess, self->module->class_name);
    ir_fail(ctx, name->span, "'%s' is not defined%s", name->text,
            words_suggestion(ctx->arena, guess));
}

Value names_look_up(Translator *self, const Syntax *syntax) {
    IrContext *ctx = self->ctx;
    const char *text = syntax->text;
    const IrNode *symbol = map_get(&self->symbols, text);
    const Name *name = names_find(self, text);
    if (name && name->is_mutable)
        return VALUE_OF(ir_load(ctx, ir_as_buffer(name->value.node),
                                IR_LIST(ctx, ir_int(ctx, DTYPE_INT32, 0))));
    bool is_namespace = !symbol && strcmp(text, "T") == 0;
    bool is_scalar = name && value_node(name->value) && ir_is_scalar(name->value.node);
    if (self->declares_symbols && !is_scalar && !is_namespace)
        return VALUE_OF(names_symbol(self, text, DTYPE_INT64));
    if (name && !(self->declares_symbols && is_namespace))
        return name->value;
    if (text == self->module->class_name)
        return (Value){.kind = VALUE_MODULE};
    const ScriptDefinition *definition = script_find(&self->module->script, text, self->place);
    if (definition && definition->import)
        return (Value){.kind = VALUE_PATH, .text = definition->import};
    if (definition)
        return script_constant(self, syntax, definition);
    if (symbol)
        return VALUE_OF(symbol);
    if (words_contain(predefined, text))
        return (Value){.kind = VALUE_PATH, .text = script_path(ctx, NULL, text)};
    if (map_has(&self->module->members, text) && !map_has(&self->names, text))
        return VALUE_OF(ir_global(ctx, text));
    reject_name(self, syntax);
}
