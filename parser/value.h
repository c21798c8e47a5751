/* What a Python expression evaluates to: plain data, a piece of IR, or a name such as T.axis. */
#ifndef IRC_PARSER_VALUE_H
#define IRC_PARSER_VALUE_H

#include "parser/syntax.h"

typedef enum {
    VALUE_ABSENT, /* An argument that was not given. */
    VALUE_NONE,
    VALUE_BOOL,       /* integer */
    VALUE_INTEGER,    /* integer, whose magnitude is below 2^64 */
    VALUE_REAL,       /* real; for an integer that is too large, also its digits in `text` */
    VALUE_STRING,     /* text */
    VALUE_LIST,       /* items; a tuple too */
    VALUE_DICTIONARY, /* items: keys and values in turn */
    VALUE_LAMBDA,     /* syntax */
    VALUE_PATH,       /* text: a dotted name that is not yet called */
    VALUE_MODULE,     /* The class that is being read. */
    VALUE_METADATA,   /* items: as a dictionary, from a kind of constant to a list of them */
    VALUE_THREAD,     /* text: the tag of a T.env_thread; `node` is its variable once launched */
    VALUE_NODE,       /* node */
} ValueKind;

/* Holds every int64 and every uint64. */
typedef __int128 WideInteger;

typedef struct Value Value;
typedef VECTOR(Value) ValueList;

struct Value {
    ValueKind kind;
    IrSpan span;
    uint32_t weight;    /* The values within a list, at any depth. */
    bool is_definition; /* Assigning it names this very value, and binds no new variable. */
    const char *text;
    union {
        WideInteger integer;
        double real;
        ValueList items;
        const Syntax *syntax;
        const IrNode *node;
    };
};

#define VALUE_OF(pointer) ((Value){.kind = VALUE_NODE, .node = IR_NODE(pointer)})
#define VALUE_DEFINED(pointer) \
    ((Value){.kind = VALUE_NODE, .is_definition = true, .node = IR_NODE(pointer)})
#define VALUE_NOTHING ((Value){.kind = VALUE_NONE})

/* Whether an optional argument has a value other than None. */
static inline bool value_is_given(Value value) { return value.kind > VALUE_NONE; }
static inline bool value_is_number(Value value) {
    return value.kind >= VALUE_BOOL && value.kind <= VALUE_REAL;
}
/* NULL unless the value is a piece of IR. */
static inline const IrNode *value_node(Value value) {
    return value.kind == VALUE_NODE || value.kind == VALUE_THREAD ? value.node : NULL;
}

Value value_of_literal(IrContext *ctx, const Token *token);
Value value_of_string(const char *text);
/* Fails for a result that is out of range. */
Value value_of_integer(IrContext *ctx, IrSpan span, WideInteger integer);
/* Fails for a list that names would blow up to a size beyond all proportion. */
Value value_of_list(IrContext *ctx, IrSpan span, ValueList items);
Value value_of_nodes(IrContext *ctx, IrList nodes);

/* Fails with "expected EXPECTED, but found ...". */
_Noreturn void value_reject(IrContext *ctx, Value value, const char *expected);

/* Each of these fails for a value of another kind. */
const char *value_string(IrContext *ctx, Value value);
int64_t value_integer(IrContext *ctx, Value value, int64_t min, int64_t max);
double value_real(IrContext *ctx, Value value);
/* An absent value gives `fallback`. */
bool value_flag(IrContext *ctx, Value value, bool fallback);
/* Reads "float32", T.float32 or R.dtype("float32"). An absent value or None gives `fallback`. */
DType value_dtype(IrContext *ctx, Value value, DType fallback);
/* The items of a list, nothing for an absent value or None, or else the value alone. */
ValueList value_items(IrContext *ctx, Value value);

/* Whether a path, such as T.int32 or T.f16, names a dtype. */
bool value_path_dtype(const char *path, DType *dtype);
/* The dtype that a misspelt `word` may stand for, or NULL. */
const char *value_closest_dtype(const char *word);
/* A number as a literal of `dtype`. Fails if it does not fit. */
const IrNode *value_literal(IrContext *ctx, Value value, DType dtype);
bool value_fits(Value value, DType dtype);

#endif
