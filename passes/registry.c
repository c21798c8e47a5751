#include "passes/registry.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ir/attribute.h"
#include "ir/expression.h"
#include "passes/pipelines.h"
#include "support/text.h"
#include "support/words.h"

static const PassInfo *const passes[] = {
#define PASS(name) &pass_##name,
#include "passes/list.h"
#undef PASS
    NULL,
};

const PassInfo *pass_at(int index) { return passes[index]; }

const PassInfo *pass_named(IrContext *ctx, const char *name) {
    for (const PassInfo *const *pass = passes; *pass; pass++)
        if (strcmp((*pass)->name, name) == 0 || words_contain((*pass)->aliases, name))
            return *pass;
    const char *closest = NULL;
    for (const PassInfo *const *pass = passes; *pass; pass++) {
        closest = text_closer(name, closest, (*pass)->name);
        closest = words_closer(ctx->arena, name, closest, (*pass)->aliases);
    }
    for (const PassPipeline *pipeline = pass_pipelines; pipeline->name; pipeline++)
        if (strcmp(name, pipeline->name) != 0)
            closest = text_closer(name, closest, pipeline->name);
    ir_fail(ctx, IR_NO_SPAN, "no pass is named '%s'%s", name,
            closest ? words_suggestion(ctx->arena, closest) : "; see 'irc opt --list-passes'");
}

enum { VALUE_DEPTH_LIMIT = 32 };

typedef struct {
    IrContext *ctx;
    const char *text, *at;
} Reader;

static _Noreturn void fail_expecting(const Reader *reader, const char *expected) {
    ir_fail(reader->ctx, IR_NO_SPAN, "expected %s after '%.*s' in the list of passes", expected,
            (int)(reader->at - reader->text), reader->text);
}

static char peek(Reader *reader) {
    while (isspace((unsigned char)*reader->at))
        reader->at++;
    return *reader->at;
}

static bool accept(Reader *reader, char mark) {
    bool is_there = peek(reader) == mark;
    reader->at += is_there;
    return is_there;
}

static void expect(Reader *reader, char mark) {
    if (!accept(reader, mark))
        fail_expecting(reader, arena_format(reader->ctx->arena, "'%c'", mark));
}

static bool is_at_quote(Reader *reader) { return peek(reader) == '"' || peek(reader) == '\''; }

/* Reads a bare word or a quoted string, in which a backslash protects the next character. */
static const char *read_word(Reader *reader, const char *expected) {
    if (!is_at_quote(reader)) {
        size_t length = strcspn(reader->at, ",()[]{}=:'\" \t\r\n");
        if (length == 0)
            fail_expecting(reader, expected);
        reader->at += length;
        return ir_intern_bytes(reader->ctx, reader->at - length, length);
    }
    Text word = {.arena = reader->ctx->arena};
    for (char quote = *reader->at++; *reader->at != quote; reader->at++) {
        reader->at += *reader->at == '\\';
        if (!*reader->at)
            fail_expecting(reader, "a closing quote");
        text_append_bytes(&word, reader->at, 1);
    }
    reader->at++;
    return ir_intern(reader->ctx, text_string(&word));
}

static const IrNode *value_of_word(IrContext *ctx, const char *word) {
    if (words_contain("True true False false", word))
        return ir_bool(ctx, tolower(word[0]) == 't');
    if (strcmp(word, "None") == 0)
        return ir_none(ctx);
    char *end;
    errno = 0;
    long long integer = strtoll(word, &end, 10);
    if (!*end && errno == 0)
        return ir_int64(ctx, integer);
    double number = strtod(word, &end);
    return *end ? ir_string(ctx, word) : ir_float(ctx, DTYPE_FLOAT64, number);
}

static const IrNode *read_value(Reader *reader, int depth);

/* Reads values up to `close`. With a `separator`, each follows a key and makes an entry. */
static IrList read_items(Reader *reader, char separator, char close, int depth) {
    IrContext *ctx = reader->ctx;
    IrVector items = {0};
    while (!accept(reader, close)) {
        const char *key = separator ? read_word(reader, "a name") : NULL;
        if (key)
            expect(reader, separator);
        const IrNode *value = read_value(reader, depth + 1);
        if (key && ir_attribute(ir_finish(items), key))
            ir_fail(ctx, IR_NO_SPAN, "'%s' is given twice in the list of passes", key);
        ir_push(ctx, &items, key ? ir_entry(ctx, key, value) : value);
        if (!accept(reader, ',') && peek(reader) != close)
            expect(reader, close);
    }
    return ir_finish(items);
}

static const IrNode *read_value(Reader *reader, int depth) {
    IrContext *ctx = reader->ctx;
    if (depth > VALUE_DEPTH_LIMIT)
        fail_expecting(reader, "a simpler value");
    if (accept(reader, '['))
        return ir_array(ctx, read_items(reader, 0, ']', depth));
    if (accept(reader, '{'))
        return ir_new_dictionary(ctx, IR_NO_SPAN,
                                 (IrDictionary){.entries = read_items(reader, ':', '}', depth)});
    bool is_quoted = is_at_quote(reader);
    const char *word = read_word(reader, "a value");
    return is_quoted ? ir_string(ctx, word) : value_of_word(ctx, word);
}

static void check_options(IrContext *ctx, PassStep step) {
    const char *known = step.info->options;
    if (words_contain(known, "*"))
        return;
    IR_EACH (IrEntry, option, step.options) {
        if (!known)
            ir_fail(ctx, IR_NO_SPAN, "%s takes no options", step.info->name);
        if (!words_contain(known, option->key))
            ir_fail(ctx, IR_NO_SPAN, "%s has no option '%s'; its options are: %s", step.info->name,
                    option->key, known);
    }
}

static void read_list(IrContext *ctx, const char *text, bool is_for_gpu, bool only_required,
                      PassList *list) {
    Reader reader = {ctx, text, text};
    while (peek(&reader)) {
        const char *name = read_word(&reader, "the name of a pass");
        const PassPipeline *pipeline = pass_find_pipeline(name);
        if (pipeline) {
            bool differs = is_for_gpu && pipeline->gpu_passes;
            read_list(ctx, differs ? pipeline->gpu_passes : pipeline->passes, is_for_gpu,
                      only_required || pipeline->only_required, list);
        } else {
            PassStep step = {.info = pass_named(ctx, name)};
            if (accept(&reader, '('))
                step.options = read_items(&reader, '=', ')', 0);
            check_options(ctx, step);
            if (!only_required || step.info->is_required ||
                (is_for_gpu && step.info->is_required_for_gpu))
                VECTOR_PUSH(ctx->arena, list, step);
        }
        if (peek(&reader))
            expect(&reader, ',');
    }
}

PassList pass_list_parse_for(IrContext *ctx, const char *text, const Target *target) {
    PassList list = {0};
    read_list(ctx, text, target && target->gpu, false, &list);
    return list;
}

PassList pass_list_parse(IrContext *ctx, const char *text) {
    return pass_list_parse_for(ctx, text, NULL);
}

static void write_quoted(Text *text, const char *string) {
    text_append(text, "\"");
    for (; *string; string++)
        text_format(text, "%s%c", strchr("\"\\", *string) ? "\\" : "", *string);
    text_append(text, "\"");
}

static void write_value(Text *text, const IrNode *value);

static void write_items(Text *text, IrList items, const char *brackets, char separator) {
    text_append_bytes(text, brackets, 1);
    for (int i = 0; i < items.count; i++) {
        const IrEntry *entry = ir_as_entry(items.items[i]);
        text_append(text, i ? "," : "");
        if (entry) {
            write_quoted(text, entry->key);
            text_append_bytes(text, &separator, 1);
        }
        write_value(text, entry ? entry->value : items.items[i]);
    }
    text_append(text, brackets + 1);
}

static void write_value(Text *text, const IrNode *value) {
    if (ir_as_array(value))
        write_items(text, ir_as_array(value)->items, "[]", 0);
    else if (ir_as_dictionary(value))
        write_items(text, ir_as_dictionary(value)->entries, "{}", ':');
    else if (ir_as_string(value))
        write_quoted(text, ir_as_string(value)->text);
    else if (ir_as_float(value))
        text_format(text, "%#.17g", ir_as_float(value)->value);
    else if (!ir_as_int(value))
        text_append(text, "None");
    else if (dtype_is_bool(ir_dtype(value)))
        text_append(text, ir_as_int(value)->value ? "True" : "False");
    else
        text_format(text, "%" PRId64, ir_as_int(value)->value);
}

const char *pass_step_text(IrContext *ctx, PassStep step) {
    Text text = {.arena = ctx->arena};
    text_append(&text, step.info->name);
    if (step.options.count)
        write_items(&text, step.options, "()", '=');
    return text_string(&text);
}
