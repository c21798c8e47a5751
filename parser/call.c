/* Finds what a call means, and matches its arguments to the parameters as Python does. */
#include <string.h>

#include "ir/ops/op.h"
#include "parser/builtin.h"

static const Builtin *const tables[] = {
    scalar_builtins, type_builtins,   block_builtins,     buffer_builtins, loop_builtins,
    relax_builtins,  module_builtins, statement_builtins, python_builtins, intrinsic_builtins,
};

/* The names and namespaces of TIRx, TVM's language for hand-written GPU kernels. */
static const char tirx_names[] =
    "T.tile T.warp T.wg T.cta T.thread T.warpgroup T.device_entry T.kernel T.cta_id T.cluster_id "
    "T.warpgroup_id T.warp_id T.lane_id T.thread_id T.TileLayout T.S T.R T.layout";

static void index_builtins(IrContext *ctx, Map *builtins) {
    for (int i = 0; i < COUNT_OF(tables); i++) {
        for (const Builtin *row = tables[i]; row->paths; row++) {
            Words paths = words_split(ctx->arena, row->paths, " ");
            VECTOR_EACH (const char *, path, paths)
                map_put(ctx->arena, builtins, ir_intern(ctx, *path), row);
        }
    }
}

static const Builtin *find_builtin(Translator *self, const char *path) {
    IrContext *ctx = self->ctx;
    Map *builtins = &self->module->builtins;
    if (builtins->count == 0)
        index_builtins(ctx, builtins);
    const Builtin *known = map_get(builtins, path);
    if (known)
        return known;
    Builtin found = {path, "* **", relax_call_operator, IN_RELAX, 0};
    if (!op_find(path) && !scalar_find_builtin(path, &found))
        return NULL;
    known = arena_copy(ctx->arena, &found, sizeof found);
    map_put(ctx->arena, builtins, path, known);
    return known;
}

static const char *closest_path(Translator *self, const char *path) {
    const char *guess = NULL;
    VECTOR_EACH (const MapEntry, builtin, self->module->builtins)
        if (*(const char *)builtin->key == *path)
            guess = text_closer(path, guess, builtin->key);
    for (int i = 0; i < op_count() && *path == 'R'; i++) {
        const char *name = op_name(op_at(i));
        /* The commonest slip is the namespace: R.relu for R.nn.relu. */
        if (strrchr(path, '.') && strcmp(strrchr(name, '.'), strrchr(path, '.')) == 0)
            return name;
        guess = text_closer(path, guess, name);
    }
    const char *scalar = strncmp(path, "T.", 2) == 0 ? scalar_closest_name(path + 2) : NULL;
    return scalar ? text_closer(path, guess, script_path(self->ctx, "T", scalar)) : guess;
}

void call_reject_path(Translator *self, Value path) {
    IrContext *ctx = self->ctx;
    Words names = words_split(ctx->arena, tirx_names, " ");
    const char *dotted = arena_format(ctx->arena, "%s.", path.text);
    VECTOR_EACH (const char *, name, names)
        if (strncmp(dotted, *name, strlen(*name)) == 0 && dotted[strlen(*name)] == '.')
            ir_fail(ctx, path.span,
                    "%s belongs to TIRx, whose tile primitives, scopes and layouts irc does not "
                    "read; write plain loops or blocks",
                    path.text);
    if (find_builtin(self, path.text))
        ir_fail(ctx, path.span, "%s is a function, and must be called", path.text);
    if (strcmp(path.text, "R.emit_te") == 0 || !strchr("TRI", path.text[0]) || path.text[1] != '.')
        ir_fail(ctx, path.span, "%s is Python code, which irc does not run", path.text);
    ir_fail(ctx, path.span, "unknown %s '%s'%s", *path.text == 'R' ? "operator" : "function",
            path.text, words_suggestion(ctx->arena, closest_path(self, path.text)));
}

enum { CALL_PARAMETER_LIMIT = 16 };

typedef struct {
    const char *names[CALL_PARAMETER_LIMIT], *aliases[CALL_PARAMETER_LIMIT];
    int count, required;
    bool takes_rest, takes_keywords;
} Signature;

static const Signature *read_signature(Translator *self, const char *text) {
    IrContext *ctx = self->ctx;
    Signature *signature = map_get(&self->module->signatures, text);
    if (signature)
        return signature;
    signature = ARENA_NEW(ctx->arena, Signature);
    map_put(ctx->arena, &self->module->signatures, text, signature);
    Words words = words_split(ctx->arena, text, " ");
    for (int i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        if (*word == '*') {
            *(word[1] ? &signature->takes_keywords : &signature->takes_rest) = true;
            continue;
        }
        IR_ASSERT(signature->count < CALL_PARAMETER_LIMIT);
        signature->required += !strchr(word, '?');
        Words names = words_split(ctx->arena, word, "|?");
        signature->names[signature->count] = ir_intern(ctx, names.items[0]);
        signature->aliases[signature->count++] = ir_intern(ctx, names.items[names.count - 1]);
    }
    return signature;
}

static void match_keyword(Translator *self, Call *call, const Signature *signature,
                          const Syntax *keyword) {
    IrContext *ctx = self->ctx;
    Value value = evaluate(self, keyword->left);
    const char *guess = NULL;
    for (int i = 0; i < signature->count; i++) {
        if (keyword->text != signature->names[i] && keyword->text != signature->aliases[i])
            continue;
        if (call->arguments[i].kind != VALUE_ABSENT)
            ir_fail(ctx, keyword->span, "%s is given '%s' twice", call->path, keyword->text);
        call->arguments[i] = value;
        return;
    }
    if (signature->takes_keywords) {
        VECTOR_PUSH(ctx->arena, &call->keywords, (Keyword){keyword->text, keyword->span, value});
        return;
    }
    for (int i = 0; i < signature->count; i++)
        guess = text_closer(keyword->text, guess, signature->names[i]);
    ir_fail(ctx, keyword->span, "%s has no parameter '%s'%s", call->path, keyword->text,
            words_suggestion(ctx->arena, guess));
}

/* `object`, if present, is the first argument. */
static Call *match(Translator *self, const Syntax *syntax, const char *path, const char *text,
                   Value object) {
    IrContext *ctx = self->ctx;
    const Signature *signature = read_signature(self, text);
    Call *call = ARENA_NEW(ctx->arena, Call);
    *call = (Call){.path = path, .span = syntax->span, .syntax = syntax};
    call->arguments = ARENA_ARRAY(ctx->arena, Value, signature->count + 1);
    ValueList positional = {0};
    if (object.kind != VALUE_ABSENT)
        VECTOR_PUSH(ctx->arena, &positional, object);
    SyntaxList arguments = syntax->kind == SYNTAX_CALL ? syntax->items : (SyntaxList){0};
    int next = 0;
    for (; next < arguments.count && arguments.items[next]->kind != SYNTAX_KEYWORD; next++)
        evaluate_into(self, arguments.items[next], &positional);
    for (int i = 0; i < positional.count && i < signature->count; i++)
        call->arguments[i] = positional.items[i];
    if (positional.count > signature->count) {
        int extra = positional.count - signature->count;
        call->rest = (ValueList){positional.items + signature->count, extra, extra};
        if (!signature->takes_rest)
            ir_fail(ctx, call->rest.items[0].span, "%s takes at most %d argument%s", path,
                    signature->count, signature->count == 1 ? "" : "s");
    }
    for (; next < arguments.count; next++) {
        if (arguments.items[next]->kind != SYNTAX_KEYWORD)
            ir_fail(ctx, arguments.items[next]->span, "a positional argument follows a keyword");
        match_keyword(self, call, signature, arguments.items[next]);
    }
    for (int i = 0; i < signature->required; i++)
        if (call->arguments[i].kind == VALUE_ABSENT)
            ir_fail(ctx, syntax->span, "%s lacks its argument '%s'", path, signature->names[i]);
    return call;
}

Call *call_match(Translator *self, const Syntax *syntax, const char *path, const char *signature) {
    return match(self, syntax, path, signature, (Value){0});
}

static void check_place(Translator *self, Place place, Value path, const Syntax *statement) {
    bool is_loop = statement && statement->kind == SYNTAX_FOR;
    const struct {
        bool holds;
        const char *where;
    } places[] = {
        [ANYWHERE] = {true, NULL},
        [IN_MODULE] = {self->level == LEVEL_MODULE, "directly in a module"},
        [IN_RELAX] = {self->relax.builder != NULL, "in the body of a Relax function"},
        [IN_TIR] = {self->tir.suite != NULL, "in the body of a PrimFunc"},
        [IN_FOR] = {is_loop, "after 'for ... in', in a PrimFunc"},
        [IN_WITH] = {statement && !is_loop, "alone after 'with', in a PrimFunc"},
    };
    if (is_loop && place != IN_FOR)
        value_reject(self->ctx, path, "a loop such as range(n) or T.grid(m, n)");
    if (!places[place].holds)
        ir_fail(self->ctx, path.span, "%s can only stand %s", path.text, places[place].where);
}

bool call_takes_body(Translator *self, const Syntax *syntax) {
    Value callee = evaluate(self, syntax->kind == SYNTAX_CALL ? syntax->left : NULL);
    const Builtin *builtin = callee.kind == VALUE_PATH ? find_builtin(self, callee.text) : NULL;
    return builtin && builtin->place == IN_WITH;
}

Value call_evaluate(Translator *self, const Syntax *syntax, const Syntax *target,
                    const Syntax *statement) {
    IrContext *ctx = self->ctx;
    const Syntax *head = syntax->left;
    Value object = {0}, callee = {0};
    if (head->kind == SYNTAX_ATTRIBUTE)
        object = evaluate(self, head->left);
    if (value_node(object)) {
        callee = (Value){.kind = VALUE_PATH, .text = script_path(ctx, "", head->text)};
        if (!find_builtin(self, callee.text))
            value_reject(ctx, object,
                         arena_format(ctx->arena, "something with a method '%s'", head->text));
    } else {
        callee = object.kind ? access_attribute(self, object, head) : evaluate(self, head);
        object = (Value){0};
    }
    callee.span = head->span;
    if (callee.kind != VALUE_PATH) {
        check_place(self, ANYWHERE, callee, statement);
        const char *name = head->text ? head->text : "the function";
        return relax_call_function(self, match(self, syntax, name, "* **", object), callee);
    }
    const Builtin *builtin = find_builtin(self, callee.text);
    if (!builtin)
        call_reject_path(self, callee);
    check_place(self, builtin->place, callee, statement);
    Call *call = match(self, syntax, callee.text, builtin->signature, object);
    call->variant = builtin->variant;
    call->target = target;
    call->body = statement ? &statement->body : NULL;
    return builtin->function(self, call);
}

const char *call_target_name_at(const Call *call, int index, int count, const char *fallback) {
    const Syntax *target = call->target;
    if (target && target->kind == SYNTAX_TUPLE && target->items.count == count)
        target = target->items.items[index];
    return target && target->kind != SYNTAX_ATTRIBUTE && target->text ? target->text : fallback;
}

const char *call_target_name(const Call *call, const char *fallback) {
    return call_target_name_at(call, 0, 1, fallback);
}

IrList call_keyword_entries(Translator *self, const Call *call) {
    IrVector entries = {0};
    VECTOR_EACH (const Keyword, keyword, call->keywords)
        ir_push(self->ctx, &entries,
                ir_entry(self->ctx, keyword->name, convert_plain(self, keyword->value)));
    return ir_finish(entries);
}

IrList call_plain_arguments(Translator *self, const Call *call) {
    IrVector arguments = {0};
    VECTOR_EACH (const Value, argument, call->rest)
        ir_push(self->ctx, &arguments, convert_plain(self, *argument));
    return ir_finish(arguments);
}

Value call_keep_as_written(Translator *self, const Call *call) {
    IrForm form = {.name = call->path, .arguments = call_plain_arguments(self, call)};
    form.keywords = call_keyword_entries(self, call);
    return VALUE_OF(ir_new_form(self->ctx, call->span, form));
}
