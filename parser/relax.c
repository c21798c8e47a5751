/* The statements of a Relax function, which come out in A-normal form. */
#include <string.h>

#include "ir/ops/op.h"
#include "ir/print.h"
#include "ir/types/relation.h"
#include "parser/builtin.h"
#include "parser/formula.h"
#include "parser/grammar.h"

static void add_statements(Translator *self, SyntaxList statements);

static void note_bound(Translator *self, const IrNode *symbol) {
    if (map_add(self->ctx->arena, &self->relax.bound, symbol))
        ir_push(self->ctx, &self->relax.bound_in_order, symbol);
}

/* A scalar variable can serve as a dimension, just as the symbols in a type can. */
static void note_symbols(Translator *self, const IrNode *var) {
    IR_EACH (IrNode, symbol, ir_symbols_bound_by(self->ctx, var))
        note_bound(self, symbol);
    if (ir_is_scalar(var))
        note_bound(self, var);
}

/* Takes the symbols that were bound since `mark` out of scope, and out of `type`. */
static const IrType *unbind_symbols(Translator *self, int mark, const IrType *type) {
    RelaxState *relax = &self->relax;
    IrList gone =
        ir_list_slice(ir_finish(relax->bound_in_order), mark, relax->bound_in_order.count);
    IR_EACH (IrNode, symbol, gone)
        map_put(self->ctx->arena, &relax->bound, symbol, NULL);
    relax->bound_in_order.count = mark;
    return gone.count ? ir_type_without(self->ctx, type, gone) : type;
}

/* An annotation holds, unless what was inferred says all that it does and more. */
static const IrType *refine(IrContext *ctx, const IrType *annotation, const IrType *inferred) {
    if (!annotation || annotation == inferred)
        return inferred;
    bool says_more = ir_type_fit(ctx, inferred, annotation) == IR_FIT_ALWAYS &&
                     ir_type_fit(ctx, annotation, inferred) != IR_FIT_ALWAYS;
    return says_more && !annotation->device ? inferred : annotation;
}

static IrScopeBuilder *builder_of(Translator *self) {
    if (!self->relax.builder)
        ir_fail(self->ctx, self->ctx->span, "this must stand in the body of a Relax function");
    return self->relax.builder;
}

const IrNode *relax_bind(Translator *self, const char *name, const IrNode *value,
                         const IrType *annotation) {
    IrContext *ctx = self->ctx;
    if (!value->type)
        value_reject(ctx, VALUE_OF(value), "a Relax value");
    if (annotation && annotation != value->type &&
        ir_type_fit(ctx, ir_parameter_type(ctx, value), annotation) == IR_FIT_NEVER)
        ir_fail(ctx, ctx->span, "'%s' is annotated as %s, but its value is %s", name,
                ir_show(ctx, IR_NODE(annotation)), ir_show(ctx, IR_NODE(value->type)));
    const IrVar *var = ir_var(ctx, name, refine(ctx, annotation, value->type));
    ir_emit_as(builder_of(self), var, value);
    if (op_as_call(value, "R.null_value"))
        map_add(ctx->arena, &self->relax.nulls, var);
    if (ir_is_scalar(&var->node))
        note_bound(self, &var->node);
    return IR_NODE(var);
}

const IrNode *relax_bind_cast(Translator *self, const char *name, const IrNode *value,
                              const IrType *type) {
    const IrNode *var = ir_emit_cast(builder_of(self), name, value, type);
    note_symbols(self, var);
    return var;
}

const IrNode *relax_atom(Translator *self, const IrNode *value) {
    bool is_computed = value->kind >= IR_FIELD && value->kind <= IR_BRANCH;
    if (is_computed && self->relax.formulas)
        return self->relax.formulas->emit(self->relax.formulas->state, value);
    return is_computed ? relax_bind(self, builder_of(self)->in_dataflow ? "lv" : "gv", value, NULL)
                       : value;
}

/* Whether assigning the value makes a binding; plain data and dimensions only get a name. */
static bool needs_binding(Value value) {
    const IrNode *node = value_node(value);
    if (node)
        return node->type && node->kind > IR_INTRINSIC ? !ir_as_global(node) && !ir_as_extern(node)
                                                       : ir_as_var(node) && !ir_is_scalar(node);
    if (value.kind != VALUE_LIST)
        return false;
    VECTOR_EACH (Value, item, value.items)
        if (needs_binding(*item))
            return true;
    return false;
}

static void assign_name(Translator *self, const Syntax *target, Value value,
                        const IrType *annotation) {
    bool is_data = value.kind == VALUE_STRING || (value_node(value) && !value.node->type);
    if (!value.is_definition && !is_data && (annotation || needs_binding(value))) {
        bool is_number = value_is_number(value) && annotation->type_kind == IR_TYPE_SCALAR;
        const IrNode *node = is_number ? convert_scalar_for(self, value, annotation->dtype)
                                       : relax_value(self, value);
        value = VALUE_OF(relax_bind(self, target->text, node, annotation));
    }
    names_alias(self, target, value);
}

static void assign_untyped(Translator *self, const Syntax *target, Value value) {
    assign_name(self, target, value, NULL);
}

/* TVM prints a variable that holds the empty tuple as `name: R.Tuple`, and never assigns it. */
static void declare_empty(Translator *self, const Syntax *syntax) {
    const IrNode *empty = ir_tuple(self->ctx, IR_EMPTY);
    if (type_expected(self, evaluate(self, syntax->extra)) != empty->type)
        ir_fail(self->ctx, syntax->span, "'%s' needs a value", syntax->left->text);
    names_alias(self, syntax->left, VALUE_OF(empty));
}

static void add_assignment(Translator *self, const Syntax *syntax) {
    const Syntax *target = syntax->left;
    if (syntax->extra && target->kind != SYNTAX_NAME)
        ir_fail(self->ctx, target->span, "only a name can have an annotation");
    if (!syntax->right) {
        declare_empty(self, syntax);
        return;
    }
    Value value = evaluate_for(self, syntax->right, target);
    if (syntax->extra)
        assign_name(self, target, value, type_expected(self, evaluate(self, syntax->extra)));
    else
        names_destructure(self, target, value, assign_untyped);
}

static void add_expression(Translator *self, const Syntax *syntax) {
    Value value = evaluate_for(self, syntax, NULL);
    if (value.kind == VALUE_PATH)
        call_reject_path(self, value);
    if (!value.is_definition && needs_binding(value) && !ir_as_var(value_node(value)))
        names_bind(self, ir_intern(self->ctx, "_"),
                   VALUE_OF(relax_bind(self, "_", relax_value(self, value), NULL)));
}

static void add_dataflow(Translator *self, const Syntax *syntax) {
    IrContext *ctx = self->ctx;
    const Syntax *head = syntax->items.items[0]->left;
    Value callee = evaluate(self, head->kind == SYNTAX_CALL ? head->left : head);
    if (syntax->items.count > 1 || head->kind != SYNTAX_CALL || callee.kind != VALUE_PATH ||
        strcmp(callee.text, "R.dataflow") != 0)
        ir_fail(ctx, head->span, "the only 'with' in a Relax function is 'with R.dataflow():'");
    if (self->relax.builder->in_dataflow)
        ir_fail(ctx, head->span, "dataflow blocks cannot be nested");
    Map outputs = {0};
    int mark = names_mark(self);
    self->relax.outputs = &outputs;
    self->relax.builder->in_dataflow = true;
    add_statements(self, syntax->body);
    self->relax.builder->in_dataflow = false;
    self->relax.outputs = NULL;
    /* Names for anything but the block's own variables stay too. */
    VECTOR(const Name *) kept = {0};
    for (int i = mark; i < self->name_stack.count; i++) {
        const Name *name = self->name_stack.items[i];
        if (name == names_find(self, name->text) &&
            (syntax == self->relax.returning_block || !needs_binding(name->value) ||
             map_has(&outputs, value_node(name->value))))
            VECTOR_PUSH(ctx->arena, &kept, name);
    }
    names_hide(self, mark, "its dataflow block does not give it to R.output");
    for (int i = 0; i < kept.count; i++)
        names_bind(self, kept.items[i]->text, kept.items[i]->value);
}

/* The name that the last of `statements` binds. */
static const char *last_name(Translator *self, SyntaxList statements) {
    const Syntax *last = statements.items[statements.count - 1];
    while (last->kind == SYNTAX_IF || last->kind == SYNTAX_WITH) {
        bool ends_in_output = last->kind == SYNTAX_WITH && last->body.count > 1;
        last = last->body.items[last->body.count - 1 - ends_in_output];
    }
    if (last->kind == SYNTAX_EXPRESSION)
        return ir_intern(self->ctx, "_");
    if (last->kind == SYNTAX_DEF)
        return last->text;
    if (last->kind != SYNTAX_ASSIGN || last->left->kind != SYNTAX_NAME)
        ir_fail(self->ctx, last->span,
                "each branch of a Relax 'if' must end by assigning its result to one name");
    return last->left->text;
}

/* An arm has to end in an assignment, even where it has nothing left to compute. */
static const IrNode *unwrap_copy(IrScopeBuilder *builder, const IrNode *result) {
    IrVector *bindings = &builder->bindings;
    const IrBinding *last =
        bindings->count ? ir_as_binding(bindings->items[bindings->count - 1]) : NULL;
    if (!last || IR_NODE(last->var) != result || last->is_cast || !ir_is_atom(last->value) ||
        last->value->type != result->type)
        return result;
    bindings->count--;
    return unwrap_copy(builder, last->value);
}

/* Translates one arm, and joins its type into `*type`. */
static const IrScope *translate_arm(Translator *self, SyntaxList statements, const char *name,
                                    const IrType **type) {
    IrContext *ctx = self->ctx;
    IrScopeBuilder builder = {.ctx = ctx}, *outer = self->relax.builder;
    int names = names_mark(self), symbols = self->relax.bound_in_order.count;
    self->relax.builder = &builder;
    add_statements(self, statements);
    Syntax use = {.span = statements.items[statements.count - 1]->span, .text = name};
    const IrNode *result = relax_result(self, names_look_up(self, &use));
    result = unwrap_copy(&builder, result);
    const IrType *visible = unbind_symbols(self, symbols, result->type);
    *type = *type ? ir_type_join(ctx, *type, visible) : visible;
    names_hide(self, names, "only the last name that both branches assign outlives an 'if'");
    self->relax.builder = outer;
    return ir_finish_scope(&builder, result);
}

static void add_if(Translator *self, const Syntax *syntax) {
    IrContext *ctx = self->ctx;
    Value condition = evaluate(self, syntax->left);
    bool truth;
    if (operator_truth(condition, &truth)) {
        add_statements(self, truth ? syntax->body : syntax->items);
        return;
    }
    if (self->relax.builder->in_dataflow)
        ir_fail(ctx, syntax->span, "an 'if' cannot stand in a dataflow block");
    if (syntax->items.count == 0)
        ir_fail(ctx, syntax->span, "a Relax 'if' needs an 'else'");
    const char *name = last_name(self, syntax->body), *other = last_name(self, syntax->items);
    if (name != other)
        ir_fail(ctx, syntax->span,
                "both branches must end by assigning the same name, but they assign '%s' and '%s'",
                name, other);
    IrBranch draft = {.condition = relax_result(self, condition)};
    draft.then = translate_arm(self, syntax->body, name, &draft.node.type);
    draft.otherwise = translate_arm(self, syntax->items, name, &draft.node.type);
    names_bind(self, name,
               VALUE_OF(relax_bind(self, name, ir_new_branch(ctx, syntax->span, draft), NULL)));
}

static void add_function(Translator *self, const Syntax *definition) {
    Decoration decoration = function_decoration(self, definition);
    if (decoration.level != LEVEL_RELAX)
        ir_fail(self->ctx, definition->span, "a PrimFunc must stand directly in the module");
    decoration.is_private = true;
    Member nested = {0};
    const IrNode *function = relax_function(self, definition, decoration, &nested);
    const IrVar *var =
        nested.var ? nested.var
                   : ir_var(self->ctx, definition->text, ir_function_type(self->ctx, function));
    ir_emit_as(self->relax.builder, var, function);
    names_bind(self, definition->text, VALUE_OF(var));
}

static void add_statement(Translator *self, const Syntax *syntax) {
    switch (syntax->kind) {
    case SYNTAX_EXPRESSION:
        add_expression(self, syntax->left);
        break;
    case SYNTAX_ASSIGN:
        add_assignment(self, syntax);
        break;
    case SYNTAX_WITH:
        add_dataflow(self, syntax);
        break;
    case SYNTAX_IF:
        add_if(self, syntax);
        break;
    case SYNTAX_DEF:
        add_function(self, syntax);
        break;
    case SYNTAX_JUMP:
        ir_fail(self->ctx, syntax->span,
                "a Relax function has one 'return', as its last statement");
    case SYNTAX_ASSERT:
        ir_fail(self->ctx, syntax->span, "Relax has no 'assert'; call R.assert_op");
    default:
        ir_fail(self->ctx, syntax->span,
                "Relax has no loops or classes; use recursion, or call a PrimFunc");
    }
}

static void add_statements(Translator *self, SyntaxList statements) {
    SYNTAX_EACH (statement, statements) {
        if (function_is_filler(statement))
            continue;
        IrSpan outer = translator_enter(self, statement->span);
        add_statement(self, statement);
        translator_leave(self, outer);
    }
}

/* Removes the `return` that ends the statements, or their last dataflow block, and returns it. */
static const Syntax *take_return(Translator *self, SyntaxList *statements) {
    const Syntax *last = statements->items[statements->count - 1];
    if (last->kind == SYNTAX_JUMP && last->token->kind == TOKEN_RETURN) {
        statements->count--;
        return last;
    }
    if (last->kind != SYNTAX_WITH)
        return NULL;
    Syntax *block = arena_copy(self->ctx->arena, last, sizeof *last);
    self->relax.returning_block = block;
    statements->items[statements->count - 1] = block;
    return take_return(self, &block->body);
}

/* Translates the body, and settles the result type in `draft`. */
static const IrScope *translate_body(Translator *self, const Syntax *definition, IrFunction *draft,
                                     const Member *member) {
    IrContext *ctx = self->ctx;
    SyntaxList statements = definition->body;
    const Syntax *last = take_return(self, &statements);
    int symbols = self->relax.bound_in_order.count;
    add_statements(self, statements);
    if (!last)
        ir_fail(ctx, definition->span, "'%s' does not end in a 'return'", definition->text);
    IrSpan outer = translator_enter(self, last->span);
    const IrNode *result = relax_result(self, evaluate(self, last->left));
    if (draft->result &&
        ir_type_fit(ctx, ir_parameter_type(ctx, result), draft->result) == IR_FIT_NEVER)
        ir_fail(ctx, last->span, "this returns %s, but '%s' is declared to return %s",
                ir_show(ctx, IR_NODE(result->type)), definition->text,
                ir_show(ctx, IR_NODE(draft->result)));
    const IrType *inferred = unbind_symbols(self, symbols, result->type);
    /* Calls that the body makes of the function itself have relied on its signature. */
    if (!draft->result || !(member->var || member->is_recursive))
        draft->result = refine(ctx, draft->result, inferred);
    const IrScope *scope = ir_finish_scope(self->relax.builder, result);
    translator_leave(self, outer);
    return scope;
}

/* NULL if it is left to be inferred, as a bare R.Tuple leaves its fields. */
static const IrType *declared_result(Translator *self, const Syntax *definition) {
    Value annotation = evaluate(self, definition->left);
    if (!definition->left ||
        (annotation.kind == VALUE_PATH && strcmp(annotation.text, "R.Tuple") == 0))
        return NULL;
    return ir_type_within(self->ctx, type_expected(self, annotation), &self->relax.bound);
}

const IrNode *relax_function(Translator *self, const Syntax *definition, Decoration decoration,
                             Member *member) {
    IrContext *ctx = self->ctx;
    IrScopeBuilder builder = {.ctx = ctx}, *outer_builder = self->relax.builder;
    Map *outer_outputs = self->relax.outputs;
    IrList outer_attributes = self->attributes;
    int names = names_mark(self), symbols = self->relax.bound_in_order.count;
    self->attributes = IR_EMPTY;
    self->relax.builder = NULL;
    self->relax.outputs = NULL;

    IrFunction draft = {.node.kind = IR_FUNCTION,
                        .name = definition->text,
                        .parameters = ir_finish(function_parameters(self, definition)),
                        .is_private = decoration.is_private,
                        .is_pure = decoration.is_pure};
    IR_EACH (IrNode, parameter, draft.parameters)
        note_symbols(self, parameter);
    draft.result = declared_result(self, definition);
    member->type = ir_function_type(ctx, &draft.node);
    /* A nested function that states its result can call itself, so that type is final. */
    if (outer_builder && draft.result) {
        member->var = ir_var(ctx, definition->text, member->type);
        names_bind(self, definition->text, VALUE_OF(member->var));
    }
    function_bind_parameters(self, draft.parameters);
    self->relax.builder = &builder;
    draft.body = translate_body(self, definition, &draft, member);
    draft.attributes = function_attributes(self, definition);

    unbind_symbols(self, symbols, ir_object_type(ctx));
    names_hide(self, names, "it belongs to a nested function");
    self->attributes = outer_attributes;
    self->relax.builder = outer_builder;
    self->relax.outputs = outer_outputs;
    return ir_new_function(ctx, definition->span, draft);
}
