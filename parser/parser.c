/* Picks a module out of a script, tells its spelling, and translates its functions. */
#include "parser/parser.h"

#include <string.h>

#include "parser/grammar.h"
#include "parser/translator.h"

typedef VECTOR(const ScriptUnit *) UnitList;

static const char *list_names(IrContext *ctx, UnitList units) {
    enum { MOST_SHOWN = 12 };
    Text text = {.arena = ctx->arena};
    for (int i = 0; i < units.count && i < MOST_SHOWN; i++)
        text_format(&text, "%s%s", i ? ", " : "", units.items[i]->name->text);
    text_append(&text, units.count > MOST_SHOWN ? ", ..." : "");
    return text_string(&text);
}

/* Picks one class or function, or else all the functions of a script that has no class. */
static UnitList choose_units(const Script *script, const char *name) {
    IrContext *ctx = script->ctx;
    UnitList all = {0}, classes = {0}, named = {0};
    VECTOR_EACH (const ScriptUnit, unit, script->units) {
        VECTOR_PUSH(ctx->arena, &all, unit);
        if (unit->is_class)
            VECTOR_PUSH(ctx->arena, &classes, unit);
        if (name && strcmp(unit->name->text, name) == 0)
            VECTOR_PUSH(ctx->arena, &named, unit);
    }
    if (!name && classes.count > 1)
        ir_fail(ctx, classes.items[1]->name->span,
                "this file has several modules (%s); pick one with --module NAME",
                list_names(ctx, classes));
    if (!name)
        return classes.count ? classes : all;
    if (named.count == 0)
        ir_fail(ctx, all.items[0]->name->span, "there is no module '%s'; this file has %s", name,
                list_names(ctx, all));
    if (named.count > 1)
        ir_report(ctx, named.items[named.count - 1]->name->span, "warning",
                  "%d modules are named '%s'; reading this one, the last", named.count, name);
    return (UnitList){named.items + named.count - 1, 1, 1};
}

static bool token_starts_with(const Token *token, const char *prefix) {
    return token_length(token) >= strlen(prefix) &&
           memcmp(token->text, prefix, strlen(prefix)) == 0;
}

static bool is_newer_sign(const Token *token) {
    static const char words[] = "s_tir sblock sblock_alloc_buffer sblock_attr out_ty ty_args tirx";
    if (token->kind == TOKEN_STRING)
        return token_starts_with(token, "\"tirx.") || token_starts_with(token, "\"ir.GenericConst");
    if (token->kind == TOKEN_NONE)
        return token[-1].kind == '=' && token_starts_with(token - 2, "out_dtype");
    if (token->kind != TOKEN_NAME)
        return false;
    return words_contain(words, token->text) ||
           (token[-1].kind == '.' && token[1].kind != '(' && words_contain("let Any", token->text));
}

/* Printed text has no version, so its spelling is told from what only newer releases write. */
static void detect_spelling(ModuleReader *module, UnitList units) {
    const Script *script = &module->script;
    bool is_newer = script->scanned.has_new_style_header || script->imports_tirx;
    bool has_blocks = false, has_s_tir = false;
    VECTOR_EACH (const ScriptUnit *, unit, units) {
        for (const Token *token = (*unit)->begin; token < (*unit)->end; token++) {
            if (!is_newer_sign(token))
                continue;
            is_newer = true;
            has_blocks |= strncmp(token->text, "sblock", 6) == 0;
            has_s_tir |= strncmp(token->text, "s_tir", 5) == 0;
        }
    }
    module->spelling = is_newer ? IR_SPELLING_0_27 : IR_SPELLING_0_21;
    /* TVM 0.24 has the newer names, but its assignments still bind. */
    module->has_mutable_scalars = is_newer && (has_s_tir || !has_blocks);
}

static void add_member(Translator *self, const Syntax *syntax) {
    IrContext *ctx = self->ctx;
    const Syntax *name = syntax->kind == SYNTAX_ASSIGN ? syntax->left : syntax;
    const Member *earlier = map_get(&self->module->members, name->text);
    if (earlier)
        ir_fail(ctx, name->span, "the function '%s' is already defined at %s", name->text,
                ir_location(ctx, earlier->syntax->span));
    Member member = {.syntax = syntax, .place = self->place};
    map_put(ctx->arena, &self->module->members, name->text,
            arena_copy(ctx->arena, &member, sizeof member));
}

static void read_class(Translator *self, const Syntax *class) {
    self->module->class_name = class->text;
    SYNTAX_EACH (statement, class->body) {
        bool names_extern =
            statement->kind == SYNTAX_ASSIGN && statement->left->kind == SYNTAX_NAME;
        if (statement->kind == SYNTAX_DEF || names_extern)
            add_member(self, statement);
        else if (statement->kind == SYNTAX_EXPRESSION)
            evaluate(self, statement->left);
        else if (!function_is_filler(statement))
            ir_fail(self->ctx, statement->span, "a module holds only functions and attributes");
    }
}

const IrModule *parser_read(IrContext *ctx, const char *file_name, const char *text, size_t length,
                            const char *module_name) {
    ModuleReader module = {.script = script_read(ctx, file_name, text, length)};
    Translator translator = {.ctx = ctx, .module = &module};
    UnitList units = choose_units(&module.script, module_name);
    detect_spelling(&module, units);
    VECTOR_EACH (const ScriptUnit *, unit, units) {
        const Syntax *definition = syntax_parse(ctx, (*unit)->begin, (*unit)->end).items[0];
        translator.place = (*unit)->place;
        if ((*unit)->is_class)
            read_class(&translator, definition);
        else
            add_member(&translator, definition);
    }
    IrVector functions = {0};
    VECTOR_EACH (const MapEntry, member, module.members)
        ir_push(ctx, &functions, function_member(&translator, member->key, IR_NO_SPAN)->function);
    IrModule draft = {.name = module.class_name,
                      .attributes = module.attributes,
                      .global_infos = module.global_infos,
                      .functions = ir_finish(functions),
                      .spelling = module.spelling};
    return ir_as_module(ir_new_module(ctx, units.items[0]->name->span, draft));
}
