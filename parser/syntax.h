/* The syntax tree of the part of Python that TVMScript is written in. */
#ifndef IRC_PARSER_SYNTAX_H
#define IRC_PARSER_SYNTAX_H

#include "ir/node.h"
#include "parser/token.h"

/* How deeply expressions, statements and the functions that they call may nest. */
enum { SYNTAX_DEPTH_LIMIT = 20000 };

/* Each comment shows where the parts go. Parts in brackets may be NULL. */
typedef enum {
    SYNTAX_NAME,        /* text */
    SYNTAX_LITERAL,     /* token: a number, None, True or False */
    SYNTAX_STRING,      /* items: literals that stand side by side */
    SYNTAX_TUPLE,       /* (items), and a list too */
    SYNTAX_DICTIONARY,  /* {items}, which are pairs */
    SYNTAX_PAIR,        /* left: right, or `left as [right]` */
    SYNTAX_KEYWORD,     /* text=left */
    SYNTAX_STARRED,     /* *left */
    SYNTAX_ATTRIBUTE,   /* left.text */
    SYNTAX_CALL,        /* left(items) */
    SYNTAX_SUBSCRIPT,   /* left[right] */
    SYNTAX_SLICE,       /* [left]:[right]:[extra] */
    SYNTAX_UNARY,       /* token left */
    SYNTAX_BINARY,      /* left token right */
    SYNTAX_COMPARISON,  /* left items, which are unary: `a`, then `< b`, then `< c` */
    SYNTAX_CONDITIONAL, /* left if extra else right */
    SYNTAX_LAMBDA,      /* lambda items: left */
    SYNTAX_PARAMETER,   /* text: [left] */

    SYNTAX_EXPRESSION, /* left */
    SYNTAX_ASSIGN,     /* left: [extra] = [right] */
    SYNTAX_PASS,
    SYNTAX_JUMP,   /* token [left]: return, break or continue */
    SYNTAX_ASSERT, /* assert left, [right] */
    SYNTAX_IF,     /* if left: body else: items */
    SYNTAX_WHILE,  /* while left: body */
    SYNTAX_FOR,    /* for left in right: body */
    SYNTAX_WITH,   /* with items: body, where the items are pairs */
    SYNTAX_DEF,    /* @[extra] def text[[right]](items) -> [left]: body */
    SYNTAX_CLASS,  /* @[extra] class text: body */
} SyntaxKind;

typedef struct Syntax Syntax;
typedef VECTOR(const Syntax *) SyntaxList;

struct Syntax {
    SyntaxKind kind;
    IrSpan span; /* Of a compound statement, its first line; of a definition, its name. */
    const char *text;
    const Token *token;
    const Syntax *left, *right, *extra;
    SyntaxList items, body;
};

#define SYNTAX_EACH(item, list) \
    for (const Syntax *const *item##_at = (list).items, *item; \
         item##_at && item##_at < (list).items + (list).count && (item = *item##_at, true); \
         item##_at++)

/* Parses the whole statements in [begin, end). */
SyntaxList syntax_parse(IrContext *ctx, const Token *begin, const Token *end);

#endif
