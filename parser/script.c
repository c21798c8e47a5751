#include "parser/script.h"

#include <string.h>

#include "parser/grammar.h"
#include "support/words.h"

enum { SIZE_LIMIT = 1 << 30, PATH_LIMIT = 256 };

/* The body of a compound statement, or the file. */
struct ScriptBlock {
    ScriptBlock *scope; /* The body of the enclosing function or class, or the file. */
    const ScriptBlock *outer_scope;
    uint32_t begin, end;
    Map definitions; /* In a scope: each name to its last definition. */
};

typedef struct {
    Script *script;
    VECTOR(ScriptBlock *) open;
    ScriptBlock *coming; /* The block that the previous line opens. */
} Outliner;

static const struct {
    const char *path, *short_path;
} namespaces[] = {
    {"tvm.script.tir", "T"},
    {"tvm.script.tirx", "T"},
    {"tvm.script.s_tir", "T"},
    {"tvm.tir", "T"},
    {"tvm.tirx", "T"},
    {"tir", "T"},
    {"tirx", "T"},
    {"Tx", "T.tile"},
    {"tvm.script.relax", "R"},
    {"tvm.relax", "R"},
    {"relax", "R"},
    {"R.op", "R"},
    {"tvm.script.ir", "I"},
    {"tvm.ir", "I"},
    {"ir", "I"},
    {"tvm.script.ir_module", "I.ir_module"},
    {"tvm.script.parser", "tvm.script"},
    {"typing.TypeVar", "TypeVar"},
    {"numpy", "np"},
};

static const char decorators[] = "I.ir_module R.function T.prim_func";

const char *script_path(IrContext *ctx, const char *parent, const char *name) {
    char path[PATH_LIMIT];
    snprintf(path, sizeof path, "%s%s%s", parent ? parent : "", parent ? "." : "", name);
    for (int i = 0; i < COUNT_OF(namespaces); i++)
        if (strcmp(path, namespaces[i].path) == 0)
            return ir_intern(ctx, namespaces[i].short_path);
    return ir_intern(ctx, path);
}

const ScriptDefinition *script_find(const Script *script, const char *name, ScriptPlace place) {
    if (!place.block) /* A formula stands in no script. */
        return NULL;
    const ScriptBlock *scope = place.block->scope;
    const ScriptDefinition *found = map_get(&scope->definitions, name);
    while (found && (found->end ? found->end - 1 : found->name)->span.end > place.position)
        found = found->previous;
    bool is_certain = true;
    /* A function sees an outer name as it is when the function is called, which may be any time. */
    while (!found && (scope = scope->outer_scope)) {
        found = map_get(&scope->definitions, name);
        is_certain = !found || !found->previous || found->name->span.end <= place.position;
    }
    bool is_reached = found && (found->block == scope || (found->block->begin <= place.position &&
                                                          place.position < found->block->end));
    if (!found || found->import || (is_certain && is_reached))
        return found;
    return arena_copy(script->ctx->arena, &(ScriptDefinition){.name = found->name}, sizeof *found);
}

static ScriptBlock *current_block(const Outliner *outliner) {
    return outliner->open.items[outliner->open.count - 1];
}

static ScriptPlace place_of(const Outliner *outliner, const Token *token) {
    return (ScriptPlace){current_block(outliner), token->span.begin};
}

static void define(Outliner *outliner, ScriptDefinition definition) {
    Arena *arena = outliner->script->ctx->arena;
    definition.block = definition.block ? definition.block : current_block(outliner);
    Map *definitions = &definition.block->scope->definitions;
    definition.previous = map_get(definitions, definition.name->text);
    map_put(arena, definitions, definition.name->text,
            arena_copy(arena, &definition, sizeof definition));
}

static bool is_word(const Token *token, const char *word) {
    return token->kind == TOKEN_NAME && strcmp(token->text, word) == 0;
}

static int bracket_change(const Token *token) {
    int kind = token->kind;
    return (kind == '(' || kind == '[' || kind == '{') -
           (kind == ')' || kind == ']' || kind == '}');
}

/* Extends `path` by the dotted names at `*at`, and steps over them. */
static const char *read_path(IrContext *ctx, const char *path, const Token **at) {
    for (; (*at)->kind == TOKEN_NAME; ++*at) {
        path = script_path(ctx, path, (*at)->text);
        if ((++*at)->kind != '.')
            break;
    }
    return path;
}

static void read_import(Outliner *outliner, const Token *at, const Token *end) {
    IrContext *ctx = outliner->script->ctx;
    const char *package = NULL;
    if (is_word(at++, "from"))
        package = read_path(ctx, NULL, &at);
    while (at < end) {
        if (at->kind != TOKEN_NAME || is_word(at, "import")) {
            at++;
            continue;
        }
        const Token *name = at;
        outliner->script->imports_tirx |= is_word(name, "tirx");
        const char *path = read_path(ctx, package, &at);
        if (at->kind == TOKEN_AS && at[1].kind == TOKEN_NAME) {
            name = at + 1;
            at += 2;
        } else {
            path = script_path(ctx, package, name->text);
        }
        define(outliner, (ScriptDefinition){.name = name, .import = path});
    }
}

/* Defines the names in [begin, end) that stand outside attributes, like `model`. */
static void define_names(Outliner *outliner, const Token *begin, const Token *end,
                         ScriptDefinition model) {
    for (const Token *at = begin; at < end; at++) {
        if (at->kind == TOKEN_NAME && (at == begin || at[-1].kind != '.')) {
            model.name = at;
            define(outliner, model);
        }
    }
}

/* Notes the names that a simple statement assigns, or whose values it may change. */
static void read_statement(Outliner *outliner, const Token *begin, const Token *end) {
    const Token *colon = NULL, *sign = NULL;
    int depth = 0, signs = 0;
    bool is_plain = true;
    for (const Token *at = begin; at < end; depth += bracket_change(at++)) {
        if (depth == 0 && at->kind == ':' && !colon && !sign)
            colon = at;
        if (depth == 0 && (at->kind == '=' || at->kind == TOKEN_UPDATE))
            sign = at, signs++;
        if (!colon && !sign && (at->kind == '.' || (at->kind == '[' && at > begin)))
            is_plain = false;
    }
    if (sign && is_plain && signs == 1)
        define_names(outliner, begin, colon ? colon : sign,
                     (ScriptDefinition){.begin = begin, .end = end});
    else if (sign && is_plain)
        define_names(outliner, begin, sign, (ScriptDefinition){0});
    else if (begin->kind == TOKEN_NAME && !is_plain) {
        /* `shape[0] = 1` and `shape.append(2)` change a list. */
        const ScriptDefinition *changed =
            script_find(outliner->script, begin->text, place_of(outliner, begin));
        if (changed && changed->begin)
            define(outliner, (ScriptDefinition){.name = begin});
    }
}

static void read_statements(Outliner *outliner, const Token *begin, const Token *end) {
    for (const Token *at = begin; at < end; at++) {
        if (at->kind == ';' || at->kind == TOKEN_NEWLINE) {
            read_statement(outliner, begin, at + 1);
            begin = at + 1;
        }
    }
}

static bool opens_block(const Token *first) {
    int kind = first->kind;
    return kind == TOKEN_IF || kind == TOKEN_ELIF || kind == TOKEN_ELSE || kind == TOKEN_FOR ||
           kind == TOKEN_WHILE || kind == TOKEN_WITH || kind == TOKEN_DEF || kind == TOKEN_CLASS ||
           (kind == TOKEN_NAME && words_contain("try except finally async", first->text));
}

/* Reads the first line of a compound statement, and a body that stands on that line too. */
static void read_header(Outliner *outliner, const Token *begin, const Token *end) {
    Arena *arena = outliner->script->ctx->arena;
    bool is_scope = begin->kind == TOKEN_DEF || begin->kind == TOKEN_CLASS;
    ScriptBlock *block = outliner->coming = ARENA_NEW(arena, ScriptBlock);
    block->scope = is_scope ? block : current_block(outliner)->scope;
    block->outer_scope = current_block(outliner)->scope;
    block->begin = begin->span.begin;
    block->end = end[-1].span.end;
    bool is_target = begin->kind == TOKEN_FOR;
    const Token *at = begin + 1;
    for (int depth = 0; at < end && (depth > 0 || at->kind != ':'); depth += bracket_change(at++)) {
        int before = at[-1].kind;
        bool is_parameter =
            begin->kind == TOKEN_DEF && depth == 1 && (before == '(' || before == ',');
        is_target &= at->kind != TOKEN_IN;
        if (at->kind != TOKEN_NAME)
            continue;
        if (is_scope && at == begin + 1)
            define(outliner, (ScriptDefinition){.name = at});
        else if (is_parameter || before == TOKEN_AS || is_target)
            define(outliner, (ScriptDefinition){.name = at, .block = block});
    }
    VECTOR_PUSH(arena, &outliner->open, block);
    read_statements(outliner, at < end ? at + 1 : end, end);
    outliner->open.count--;
}

static const Token *line_end(const Token *at) {
    while (at->kind != TOKEN_NEWLINE)
        at++;
    return at + 1;
}

static bool is_script_decorator(const Outliner *outliner, const Token *at) {
    const Script *script = outliner->script;
    const ScriptDefinition *root =
        at->kind == TOKEN_NAME ? script_find(script, at->text, place_of(outliner, at)) : NULL;
    const char *path = NULL;
    if (root && root->import) {
        path = root->import;
        at += at[1].kind == '.' ? 2 : 1;
    }
    path = read_path(script->ctx, path, &at);
    return path && words_contain(decorators, path);
}

/* Records the definition under the decorator at `begin`, and returns where it ends. */
static const Token *read_unit(Outliner *outliner, const Token *begin) {
    Script *script = outliner->script;
    const Token *at = begin;
    while (at->kind == '@')
        at = line_end(at);
    if ((at->kind != TOKEN_DEF && at->kind != TOKEN_CLASS) || at[1].kind != TOKEN_NAME)
        ir_fail(script->ctx, at->span,
                "expected 'def' or 'class' and a name, indented like the decorator");
    ScriptUnit unit = {.begin = begin, .name = at + 1, .is_class = at->kind == TOKEN_CLASS};
    at = line_end(at);
    for (int depth = 0; depth > 0 || at->kind == TOKEN_INDENT; at++)
        depth += (at->kind == TOKEN_INDENT) - (at->kind == TOKEN_DEDENT);
    unit.end = at;
    unit.place = place_of(outliner, begin);
    VECTOR_PUSH(script->ctx->arena, &script->units, unit);
    return at;
}

static const Token *read_line(Outliner *outliner, const Token *begin) {
    const Token *end = line_end(begin);
    outliner->coming = NULL;
    if (begin->kind == '@' && is_script_decorator(outliner, begin + 1))
        return read_unit(outliner, begin);
    if (is_word(begin, "import") || is_word(begin, "from"))
        read_import(outliner, begin, end);
    else if (end->kind == TOKEN_INDENT || opens_block(begin))
        read_header(outliner, begin, end);
    else
        read_statements(outliner, begin, end);
    return end;
}

static void open_block(Outliner *outliner) {
    Arena *arena = outliner->script->ctx->arena;
    ScriptBlock *block = outliner->coming ? outliner->coming : ARENA_NEW(arena, ScriptBlock);
    if (!block->scope)
        block->scope = outliner->open.count ? current_block(outliner)->scope : block;
    block->end = UINT32_MAX;
    VECTOR_PUSH(arena, &outliner->open, block);
    outliner->coming = NULL;
}

/* Points at the first thing that was nearly a decorator, or else at `start`. */
static _Noreturn void fail_without_units(const Outliner *outliner, IrSpan start) {
    IrContext *ctx = outliner->script->ctx;
    VECTOR_EACH (const Token, token, outliner->script->scanned.tokens) {
        if (token->kind != '@')
            continue;
        const Token *end = token + 1;
        const char *path = read_path(ctx, NULL, &end);
        IrSpan span = {token->span.begin, end[-1].span.end};
        if (path && words_contain(decorators, path) &&
            token > outliner->script->scanned.tokens.items && token[-1].kind != TOKEN_NEWLINE &&
            token[-1].kind != TOKEN_INDENT && token[-1].kind != TOKEN_DEDENT)
            ir_fail(ctx, span,
                    "a decorator must start its line; remove the prompts, quote marks or line "
                    "numbers from every line");
        const char *closest = path ? words_closer(ctx->arena, path, NULL, decorators) : NULL;
        if (closest && strcmp(closest, path) != 0)
            ir_fail(ctx, span, "found no TVMScript%s", words_suggestion(ctx->arena, closest));
    }
    ir_fail(ctx, start, "found no TVMScript: expected @I.ir_module, @R.function or @T.prim_func");
}

Script script_read(IrContext *ctx, const char *file_name, const char *text, size_t length) {
    if (length > SIZE_LIMIT)
        ir_fail(ctx, IR_NO_SPAN, "%s is larger than the limit of 1 GiB; pass weights with --params",
                file_name);
    text = token_without_colours(ctx->arena, text, &length);
    uint32_t base = ir_add_source(ctx, file_name, text, length);
    Script script = {.ctx = ctx, .scanned = token_scan(ctx, text, length, base)};
    Outliner outliner = {.script = &script};
    open_block(&outliner);
    for (const Token *at = script.scanned.tokens.items; at->kind != TOKEN_END;) {
        if (at->kind == TOKEN_INDENT) {
            open_block(&outliner);
            at++;
        } else if (at->kind == TOKEN_DEDENT) {
            outliner.open.items[--outliner.open.count]->end = (at++)->span.begin;
        } else {
            at = read_line(&outliner, at);
        }
    }
    if (script.units.count == 0)
        fail_without_units(&outliner, (IrSpan){base, base});
    return script;
}
