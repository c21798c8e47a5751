/* Lines, lists, string literals and names. */
#include "ir/print/printer.h"

#include <string.h>

enum { LONGEST_BRIEF_LINE = 1000 };

void print_text(Printer *printer, const char *text) { text_append(&printer->line, text); }

void print_quoted(Printer *printer, const char *text) {
    print_text(printer, "\"");
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c == '"' || *c == '\\')
            text_format(&printer->line, "\\%c", *c);
        else if (*c == '\n')
            print_text(printer, "\\n");
        else if (*c < ' ' || *c == 0x7f)
            text_format(&printer->line, "\\x%02x", *c);
        else
            text_append_bytes(&printer->line, c, 1);
    }
    print_text(printer, "\"");
}

void print_dtype(Printer *printer, DType dtype) {
    print_quoted(printer, dtype_name(printer->ctx->arena, dtype));
}

bool print_is_cut_short(Printer *printer) {
    if (!printer->is_brief || printer->line.length < LONGEST_BRIEF_LINE)
        return false;
    print_text(printer, "...");
    return true;
}

void print_end_line(Printer *printer) {
    for (int i = 0; printer->line.length && i < printer->indent; i++)
        text_append(&printer->output, "    ");
    print_text(printer, "\n");
    text_append_bytes(&printer->output, printer->line.data, printer->line.length);
    printer->line.length = 0;
}

void print_line(Printer *printer, const char *text) {
    print_text(printer, text);
    print_end_line(printer);
}

void print_items(Printer *printer, IrList items, PrintFn *print) {
    for (int i = 0; i < items.count; i++) {
        if (i)
            print_text(printer, ", ");
        print(printer, items.items[i]);
    }
}

void print_list(Printer *printer, const char *brackets, IrList items, PrintFn *print) {
    text_append_bytes(&printer->line, brackets, 1);
    print_items(printer, items, print);
    if (items.count == 1 && brackets[0] == '(')
        print_text(printer, ",");
    print_text(printer, brackets + 1);
}

void print_separator(Printer *printer) {
    if (printer->line.data[printer->line.length - 1] != '(')
        print_text(printer, ", ");
}

void print_keyword(Printer *printer, const char *name) {
    print_separator(printer);
    print_text(printer, name);
    print_text(printer, "=");
}

/* ---- Names ---- */

int print_enter_scope(const Printer *printer) { return printer->undo.count; }

void print_leave_scope(Printer *printer, int scope) {
    while (printer->undo.count > scope) {
        PrintUndo undo = printer->undo.items[--printer->undo.count];
        map_put(printer->ctx->arena, undo.map, undo.key, undo.old_value);
    }
}

static void remember(Printer *printer, Map *map, const void *key) {
    VECTOR_PUSH(printer->ctx->arena, &printer->undo, (PrintUndo){map, key, map_get(map, key)});
}

static void set_suffix(Printer *printer, const char *name, intptr_t suffix) {
    remember(printer, &printer->suffixes, name);
    map_put_int(printer->ctx->arena, &printer->suffixes, name, suffix);
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

/* Bytes past ASCII belong to letters, since they came from a name in the source. */
static bool is_name_character(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || is_digit(c) || c == '_' ||
           (unsigned char)c > 0x7f;
}

static const char *valid_name(IrContext *ctx, const char *hint) {
    if (!hint || !*hint)
        return ir_intern(ctx, "v");
    const char *end = hint;
    while (is_name_character(*end))
        end++;
    if (!*end && !is_digit(*hint))
        return ir_intern(ctx, hint);
    char *name = arena_format(ctx->arena, "%s%s", is_digit(*hint) ? "v" : "", hint);
    for (char *c = name; *c; c++)
        if (!is_name_character(*c))
            *c = '_';
    return ir_intern(ctx, name);
}

const char *print_new_name(Printer *printer, const char *hint) {
    IrContext *ctx = printer->ctx;
    const char *base = valid_name(ctx, hint), *name = base;
    intptr_t suffix = map_get_int(&printer->suffixes, base);
    while (map_has(&printer->suffixes, name))
        name = ir_intern(ctx, arena_format(ctx->arena, "%s_%ld", base, (long)suffix++));
    if (name != base)
        set_suffix(printer, base, suffix);
    set_suffix(printer, name, 1);
    return name;
}

void print_reserve(Printer *printer, const char *words) {
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        set_suffix(printer, ir_intern_bytes(printer->ctx, words, length), 1);
    }
}

void print_alias(Printer *printer, const IrNode *node, const char *text) {
    remember(printer, &printer->names, node);
    map_put(printer->ctx->arena, &printer->names, node, text);
}

const char *print_define(Printer *printer, const IrNode *node) {
    const char *name = printer->is_brief ? ir_name(node) : print_new_name(printer, ir_name(node));
    print_alias(printer, node, name);
    return name;
}

void print_name(Printer *printer, const IrNode *node) {
    const char *name = map_get(&printer->names, node);
    /* Only a fragment, or a module that a pass has broken, has a name that nothing defines. */
    print_text(printer, name ? name : ir_name(node));
}

int print_open_suite(Printer *printer) {
    print_line(printer, ":");
    printer->indent++;
    return print_enter_scope(printer);
}

void print_close_suite(Printer *printer, int scope) {
    print_leave_scope(printer, scope);
    printer->indent--;
}
