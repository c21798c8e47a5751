/* Groups tokens into logical lines and blocks, and decodes strings. */
#include "parser/token.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "parser/grammar.h"
#include "support/text.h"

enum { TAB_WIDTH = 8 };

static Token matched_token(TokenLayout *layout, int kind) {
    Token token = {kind, layout->match, layout->text + (layout->match.begin - layout->base)};
    if (kind == TOKEN_NAME)
        token.text = ir_intern_bytes(layout->ctx, token.text, token_length(&token));
    return token;
}

static void push(TokenLayout *layout, int kind) {
    VECTOR_PUSH(layout->ctx->arena, &layout->result.tokens, matched_token(layout, kind));
}

static int *current_indent(TokenLayout *layout) {
    return &layout->indents.items[layout->indents.count - 1];
}

/* The outermost level is wherever the text puts it, so that an indented paste reads the same. */
static void indent_to(TokenLayout *layout, int column) {
    if (layout->indents.count == 0 || column > *current_indent(layout)) {
        if (layout->indents.count > 0)
            push(layout, TOKEN_INDENT);
        VECTOR_PUSH(layout->ctx->arena, &layout->indents, column);
    }
    for (; layout->indents.count > 1 && column < *current_indent(layout); layout->indents.count--)
        push(layout, TOKEN_DEDENT);
    if (column > *current_indent(layout))
        ir_fail(layout->ctx, layout->match, "this line's indentation matches no enclosing block");
    *current_indent(layout) = column;
}

void token_add(TokenLayout *layout, int kind) {
    if (!layout->is_within_line)
        indent_to(layout, layout->column);
    layout->is_within_line = true;
    push(layout, kind);
}

void token_add_blank(TokenLayout *layout, bool is_tab) {
    if (!layout->is_within_line && layout->column < INT32_MAX - TAB_WIDTH)
        layout->column += is_tab ? TAB_WIDTH - layout->column % TAB_WIDTH : 1;
}

void token_open_bracket(TokenLayout *layout, char bracket) {
    token_add(layout, bracket);
    VECTOR_PUSH(layout->ctx->arena, &layout->brackets, matched_token(layout, bracket));
}

void token_close_bracket(TokenLayout *layout, char opening, char closing) {
    IrContext *ctx = layout->ctx;
    if (layout->brackets.count == 0)
        ir_fail(ctx, layout->match, "this '%c' closes nothing", closing);
    Token open = layout->brackets.items[--layout->brackets.count];
    if (open.kind != opening)
        ir_fail(ctx, layout->match, "this '%c' does not match the '%c' at %s", closing, open.kind,
                ir_location(ctx, open.span));
    token_add(layout, closing);
}

void token_end_line(TokenLayout *layout) {
    if (layout->brackets.count > 0)
        return;
    if (layout->is_within_line) {
        /* An error about the end of a line points just past its last token, not past a comment. */
        uint32_t end = layout->result.tokens.items[layout->result.tokens.count - 1].span.end;
        VECTOR_PUSH(layout->ctx->arena, &layout->result.tokens,
                    (Token){TOKEN_NEWLINE, {end, end}, ""});
    }
    layout->is_within_line = false;
    layout->column = 0;
}

void token_end_text(TokenLayout *layout) {
    if (layout->brackets.count > 0) {
        Token open = layout->brackets.items[layout->brackets.count - 1];
        ir_fail(layout->ctx, open.span, "this '%c' is never closed", open.kind);
    }
    token_end_line(layout);
    int count = layout->result.tokens.count;
    layout->match =
        count ? layout->result.tokens.items[count - 1].span : (IrSpan){layout->base, layout->base};
    indent_to(layout, 0);
    push(layout, TOKEN_END);
}

static void append_utf8(Text *text, unsigned long code) {
    static const unsigned char leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    unsigned char bytes[4] = {(unsigned char)(leads[trailing] | code >> 6 * trailing)};
    for (int i = 1; i <= trailing; i++)
        bytes[i] = 0x80 | (code >> 6 * (trailing - i) & 0x3F);
    text_append_bytes(text, bytes, (size_t)trailing + 1);
}

/* Decodes the escape that follows a backslash at `at`, and returns where it ends. */
static const char *decode_escape(Text *text, const char *at, const char *end) {
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    const char *letter = strchr(letters, *at);
    if (letter) {
        text_append_bytes(text, &meanings[letter - letters], 1);
        return at + 1;
    }
    if (*at == '\n' || *at == '\r')
        return at + 1 + (at[0] == '\r' && at[1] == '\n');
    bool is_octal = *at >= '0' && *at <= '7';
    int width = is_octal ? 3 : *at == 'x' ? 2 : *at == 'u' ? 4 : *at == 'U' ? 8 : 0;
    const char *first = is_octal ? at : at + 1;
    char digits[9] = {0}, *after;
    for (int i = 0; i < width && first + i < end && isxdigit((unsigned char)first[i]); i++)
        digits[i] = first[i];
    unsigned long code = strtoul(digits, &after, is_octal ? 8 : 16);
    /* As in Python, an unknown escape stands for itself. So does NUL, which names cannot hold. */
    if (code == 0 || code > 0x10FFFF) {
        text_append(text, "\\");
        return at;
    }
    append_utf8(text, code);
    return first + (after - digits);
}

const char *token_string_value(IrContext *ctx, const Token *token) {
    const char *at = token->text, *end = at + token_length(token);
    bool is_raw = false;
    for (; *at != '"' && *at != '\''; at++) {
        is_raw |= tolower(*at) == 'r';
        if (tolower(*at) == 'f')
            ir_fail(ctx, token->span, "irc runs no Python, so it cannot format an f-string");
    }
    int quotes = end - at >= 6 && at[1] == at[0] && at[2] == at[0] ? 3 : 1;
    at += quotes;
    end -= quotes;
    size_t capacity = (size_t)(end - at) + 2;
    Text text = {ctx->arena, arena_allocate(ctx->arena, capacity), 0, capacity};
    while (at < end) {
        const char *escape = is_raw ? NULL : memchr(at, '\\', (size_t)(end - at));
        text_append_bytes(&text, at, (size_t)((escape ? escape : end) - at));
        at = escape ? decode_escape(&text, escape + 1, end) : end;
    }
    return text_string(&text);
}

const char *token_without_colours(Arena *arena, const char *text, size_t *length) {
    if (!memchr(text, '\x1B', *length))
        return text;
    const char *copy = arena_string(arena, text, *length), *end = copy + *length;
    char *plain = arena_allocate(arena, *length + 1);
    *length = 0;
    for (const char *at = copy; at < end; at++) {
        const char *last =
            at[0] == '\x1B' && at[1] == '[' ? at + 2 + strspn(at + 2, "0123456789;") : at;
        if (last > at && (*last == 'm' || *last == 'K'))
            at = last;
        else
            plain[(*length)++] = *at;
    }
    return plain;
}
