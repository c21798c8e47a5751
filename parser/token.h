/* Python's tokens, with indentation made explicit. The kinds are those of parser/grammar.y. */
#ifndef IRC_PARSER_TOKEN_H
#define IRC_PARSER_TOKEN_H

#include "ir/context.h"

typedef struct {
    int kind;
    IrSpan span;
    const char *text; /* Interned for a name; otherwise it points into the source, unterminated. */
} Token;

static inline size_t token_length(const Token *token) {
    return token->span.end - token->span.begin;
}

typedef struct {
    VECTOR(Token) tokens;      /* Every line ends in a NEWLINE, and the last token is END. */
    bool has_new_style_header; /* The comments name imports that only TVM 0.24 and later have. */
} TokenList;

/* Splits any Python text into tokens. `base` is the position of its first byte. */
TokenList token_scan(IrContext *ctx, const char *text, size_t length, uint32_t base);
/* TVM's show() colours its text for a terminal, even in the middle of a string. */
const char *token_without_colours(Arena *arena, const char *text, size_t *length);

/* The state that turns the scanner's matches into logical lines. */
typedef struct {
    IrContext *ctx;
    const char *text;
    uint32_t base;
    IrSpan match; /* What the scanner matched last. */
    int column;   /* The width of the blanks that begin the line. */
    bool is_within_line;
    VECTOR(int) indents;
    VECTOR(Token) brackets; /* Those that are open. */
    TokenList result;
} TokenLayout;

void token_add(TokenLayout *layout, int kind);
void token_add_blank(TokenLayout *layout, bool is_tab);
void token_open_bracket(TokenLayout *layout, char bracket);
void token_close_bracket(TokenLayout *layout, char opening, char closing);
void token_end_line(TokenLayout *layout);
void token_end_text(TokenLayout *layout);

/* Returns the value of a string token, with its escapes decoded. */
const char *token_string_value(IrContext *ctx, const Token *token);

#endif
