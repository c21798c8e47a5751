/* The statements of a PrimFunc.
 *
 * Many statements of TensorIR own a body that Python does not indent: a let or an allocation covers
 * the rest of its suite. Such a statement waits in the suite as a draft until the suite closes. A
 * `with` or a `for` is then only a suite that starts with drafts. */
#include "ir/types/relation.h"
#include "parser/builtin.h"
#include "parser/grammar.h"

void tir_add(Translator *self, const IrNode *statement) {
    if (statement->id == 0 || !ir_is_nothing(statement))
        ir_push(self->ctx, self->tir.suite, statement);
}

const IrNode *tir_let(Translator *self, const char *name, const IrNode *value) {
    const IrVar *var = ir_var(self->ctx, name, value->type);
    TIR_OPEN(self, IR_LET, IrLet, .var = var, .value = value);
    return IR_NODE(var);
}

static const IrNode **body_of(IrNode *draft) {
    switch (draft->kind) {
    case IR_FOR:
        return &((IrFor *)draft)->body;
    case IR_LET:
        return &((IrLet *)draft)->body;
    case IR_ALLOCATE:
        return &((IrAllocate *)draft)->body;
    case IR_DECLARE:
        return &((IrDeclare *)draft)->body;
    case IR_ANNOTATE:
        return &((IrAnnotate *)draft)->body;
    default:
        IR_UNREACHABLE();
    }
}

void tir_open_suite(Translator *self, TirSuite *suite) {
    *suite = (TirSuite){.outer = self->tir.suite, .mark = names_mark(self)};
    self->tir.suite = &suite->statements;
}

const IrNode *tir_close_suite(Translator *self, TirSuite *suite, const char *why) {
    IrContext *ctx = self->ctx;
    IrVector *statements = &suite->statements;
    for (int i = statements->count - 1; i >= 0; i--) {
        if (statements->items[i]->id != 0)
            continue;
        IrNode *draft = (IrNode *)statements->items[i];
        IrList rest = ir_list(ctx, statements->items + i + 1, statements->count - i - 1);
        *body_of(draft) = ir_sequence(ctx, rest);
        statements->items[i] = ir_commit(ctx, draft);
        statements->count = i + 1;
    }
    names_hide(self, suite->mark, why);
    self->tir.suite = suite->outer;
    return ir_sequence(ctx, ir_finish(*statements));
}

const IrNode *tir_suite(Translator *self, SyntaxList statements, const char *why) {
    TirSuite suite;
    tir_open_suite(self, &suite);
    tir_statements(self, statements);
    return tir_close_suite(self, &suite, why);
}

static void add_evaluation(Translator *self, Value value) {
    const IrNode *node = value_node(value);
    if (value.kind == VALUE_NONE)
        return;
    if (value.kind == VALUE_PATH)
        call_reject_path(self, value);
    if (!ir_as_call(node))
        node = convert_scalar(self, value);
    if (!ir_is_int(node, 0))
        tir_add(self, ir_evaluate(self->ctx, node));
}

static void add_jump(Translator *self, IrJumpKind kind, Value value) {
    IrContext *ctx = self->ctx;
    const IrNode *result = NULL;
    if (value_is_given(value)) {
        const IrType *declared = self->tir.result;
        result = convert_scalar_for(self, value, declared ? declared->dtype : DTYPE_VOID);
        self->tir.result = declared ? declared : result->type;
    }
    tir_add(self, ir_new_jump(ctx, ctx->span, (IrJump){.jump_kind = kind, .value = result}));
}

/* The message is a string, or in newer text a kind of error and a list of strings. */
static void add_assertion(Translator *self, Value condition, Value message) {
    IrContext *ctx = self->ctx;
    if (message.kind == VALUE_LIST && message.items.count == 2)
        message = message.items.items[1];
    Text text = {.arena = ctx->arena};
    ValueList parts = value_items(ctx, message);
    VECTOR_EACH (Value, part, parts)
        text_append(&text, value_string(ctx, *part));
    IrAssert draft = {.condition = convert_condition(self, condition),
                      .message = text_string(&text)};
    tir_add(self, ir_new_assert(ctx, ctx->span, draft));
}

static void add_if(Translator *self, const Syntax *syntax) {
    static const char why[] = "its branch has ended";
    Value condition = evaluate(self, syntax->left);
    bool truth;
    if (operator_truth(condition, &truth)) {
        tir_add(self, tir_suite(self, truth ? syntax->body : syntax->items, why));
        return;
    }
    IrIf draft = {.condition = convert_condition(self, condition)};
    draft.then = tir_suite(self, syntax->body, why);
    draft.otherwise = syntax->items.count ? tir_suite(self, syntax->items, why) : NULL;
    tir_add(self, ir_new_if(self->ctx, syntax->span, draft));
}

static void add_while(Translator *self, const Syntax *syntax) {
    IrWhile draft = {.condition = convert_condition(self, evaluate(self, syntax->left))};
    draft.body = tir_suite(self, syntax->body, "its loop has ended");
    tir_add(self, ir_new_while(self->ctx, syntax->span, draft));
}

static void add_for(Translator *self, const Syntax *syntax) {
    if (syntax->right->kind != SYNTAX_CALL)
        ir_fail(self->ctx, syntax->right->span, "expected a loop such as range(n) or T.grid(m, n)");
    TirSuite suite;
    tir_open_suite(self, &suite);
    Value vars = call_evaluate(self, syntax->right, syntax->left, syntax);
    names_destructure(self, syntax->left, vars, names_alias);
    tir_statements(self, syntax->body);
    tir_add(self, tir_close_suite(self, &suite, "its loop has ended"));
}

static void add_with(Translator *self, const Syntax *syntax) {
    const Syntax *first = syntax->items.items[0]->left;
    if (syntax->items.count == 1 && call_takes_body(self, first)) {
        call_evaluate(self, first, NULL, syntax);
        return;
    }
    TirSuite suite;
    tir_open_suite(self, &suite);
    SYNTAX_EACH (item, syntax->items) {
        int count = suite.statements.count;
        Value value = evaluate_for(self, item->left, item->right);
        if (suite.statements.count == count)
            ir_fail(self->ctx, item->left->span, "this opens no scope, so it cannot follow 'with'");
        if (item->right)
            names_destructure(self, item->right, value, names_alias);
    }
    tir_statements(self, syntax->body);
    tir_add(self, tir_close_suite(self, &suite, "its 'with' has ended"));
}

static void add_expression(Translator *self, const Syntax *syntax) {
    int count = self->tir.suite->count;
    Value value = evaluate(self, syntax);
    bool is_declaration = value.is_definition || ir_as_buffer(value_node(value));
    if (!is_declaration && self->tir.suite->count == count)
        add_evaluation(self, value);
}

static void add_statement(Translator *self, const Syntax *syntax) {
    switch (syntax->kind) {
    case SYNTAX_EXPRESSION:
        add_expression(self, syntax->left);
        break;
    case SYNTAX_ASSIGN:
        tir_assign(self, syntax);
        break;
    case SYNTAX_JUMP:
        add_jump(self,
                 syntax->token->kind == TOKEN_RETURN  ? IR_JUMP_RETURN
                 : syntax->token->kind == TOKEN_BREAK ? IR_JUMP_BREAK
                                                      : IR_JUMP_CONTINUE,
                 evaluate(self, syntax->left));
        break;
    case SYNTAX_ASSERT:
        add_assertion(self, evaluate(self, syntax->left), evaluate(self, syntax->right));
        break;
    case SYNTAX_IF:
        add_if(self, syntax);
        break;
    case SYNTAX_WHILE:
        add_while(self, syntax);
        break;
    case SYNTAX_FOR:
        add_for(self, syntax);
        break;
    case SYNTAX_WITH:
        add_with(self, syntax);
        break;
    default:
        ir_fail(self->ctx, syntax->span, "a PrimFunc cannot define a function or a class");
    }
}

void tir_statements(Translator *self, SyntaxList statements) {
    SYNTAX_EACH (statement, statements) {
        if (function_is_filler(statement))
            continue;
        IrSpan outer = translator_enter(self, statement->span);
        add_statement(self, statement);
        translator_leave(self, outer);
    }
}

const IrNode *tir_function(Translator *self, const Syntax *definition, Decoration decoration,
                           Member *member) {
    IrContext *ctx = self->ctx;
    TirState *tir = &self->tir;
    Value result = evaluate(self, definition->left);
    tir->result = value_is_given(result) ? type_expected(self, result) : NULL;
    if (tir->result && tir->result->type_kind != IR_TYPE_SCALAR)
        value_reject(ctx, result, "a scalar type or None");
    if (tir->result && dtype_is_void(tir->result->dtype))
        tir->result = NULL;
    tir->parameters = function_parameters(self, definition);
    function_bind_parameters(self, ir_finish(tir->parameters));
    for (int i = 0; i < tir->parameters.count; i++)
        map_put_int(ctx->arena, &tir->parameter_positions, tir->parameters.items[i], i + 1);
    member->type =
        ir_type(ctx, (IrType){.type_kind = IR_TYPE_CALLABLE,
                              .rank = -1,
                              .result = tir->result ? tir->result : ir_tuple_type(ctx, IR_EMPTY)});
    if (self->module->has_mutable_scalars)
        tir_find_reassigned(self, definition->body);
    OpenBlock root = {.draft.name = "root", .is_root = true};
    IrPrimFunc draft = {.name = definition->text, .is_private = decoration.is_private};
    draft.body = tir_block(self, &root, definition->body);
    draft.parameters = ir_finish(tir->parameters);
    draft.result = tir->result;
    draft.attributes = function_attributes(self, definition);
    return ir_new_prim_func(ctx, definition->span, draft);
}

static Value evaluation(Translator *self, const Call *call) {
    add_evaluation(self, call->arguments[0]);
    return VALUE_NOTHING;
}

static Value jump(Translator *self, const Call *call) {
    add_jump(self, call->variant, call->arguments[0]);
    return VALUE_NOTHING;
}

static Value assertion(Translator *self, const Call *call) {
    add_assertion(self, call->arguments[0], call->arguments[1]);
    return VALUE_NOTHING;
}

static Value annotation(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    const Value *given = call->arguments;
    if (given[1].kind != VALUE_ABSENT) {
        TIR_OPEN(self, IR_ANNOTATE, IrAnnotate, .subject = convert_plain(self, given[0]),
                 .key = value_string(ctx, given[1]), .value = convert_plain(self, given[2]));
        return VALUE_NOTHING;
    }
    IR_EACH (IrEntry, entry, convert_entries(self, IR_EMPTY, given[0]))
        TIR_OPEN(self, IR_ANNOTATE, IrAnnotate, .subject = ir_int64(ctx, 0), .key = entry->key,
                 .value = entry->value);
    return VALUE_NOTHING;
}

/* A buffer is allocated where it is declared, so this only leaves a mark. */
static Value realization(Translator *self, const Call *call) {
    TIR_OPEN(self, IR_ANNOTATE, IrAnnotate,
             .subject = IR_NODE(access_region(self, call->arguments[0])->buffer),
             .key = "realize_scope", .value = convert_plain(self, call->arguments[1]));
    return VALUE_NOTHING;
}

const Builtin statement_builtins[] = {
    {"T.evaluate", "value", evaluation, IN_TIR},
    {"T.ret T.thread_return", "val? dtype?", jump, IN_TIR, IR_JUMP_RETURN},
    {"T.break_loop", "val?", jump, IN_TIR, IR_JUMP_BREAK},
    {"T.continue_loop", "val?", jump, IN_TIR, IR_JUMP_CONTINUE},
    {"T.Assert", "condition message error_kind?", assertion, IN_TIR},
    {"T.attr", "node attr_key? value?", annotation, IN_TIR},
    {"T.realize", "buffer_slice storage_scope condition?", realization, IN_TIR},
    {"T.LetStmt T.bind T.Bind", "value type_annotation? var?", tir_bind, IN_TIR},
    {"T.iter_var T.Range I.Range R.Range", "* **", call_keep_as_written},
    {0},
};
