/* The functions of T, R and I. Each file of builtins exports a table; call.c searches them all. */
#ifndef IRC_PARSER_BUILTIN_H
#define IRC_PARSER_BUILTIN_H

#include "parser/translator.h"

typedef struct {
    const char *name;
    IrSpan span;
    Value value;
} Keyword;
typedef VECTOR(Keyword) KeywordList;

typedef struct {
    const char *path; /* As in "T.axis.spatial". */
    IrSpan span;
    int variant;          /* From the builtin's row. */
    const Syntax *target; /* What the result is assigned to, or NULL. */
    const Syntax *syntax;
    const SyntaxList *body; /* For a builtin that stands IN_WITH. */
    Value *arguments;       /* One for each named parameter. */
    ValueList rest;         /* For `*`. */
    KeywordList keywords;   /* For `**`. */
} Call;

typedef Value BuiltinFn(Translator *self, const Call *call);

/* Where a builtin may be called. */
typedef enum { ANYWHERE, IN_MODULE, IN_RELAX, IN_TIR, IN_FOR, IN_WITH } Place;

typedef struct {
    /* Its spellings, separated by blanks. A method is ".name", and takes its object first. */
    const char *paths;
    /* The parameters, separated by blanks. `a|b` has two spellings, and `a?` may be left out. `*`
     * takes the remaining positional arguments, and `**` the unknown keywords. */
    const char *signature;
    BuiltinFn *function;
    Place place;
    int variant;
} Builtin;

/* Each ends in a zeroed row. */
extern const Builtin python_builtins[], module_builtins[], type_builtins[], relax_builtins[],
    scalar_builtins[], intrinsic_builtins[], buffer_builtins[], block_builtins[], loop_builtins[],
    statement_builtins[];

/* Finds the builtin for a T.name that is in no table: a dtype, an operator or an intrinsic. */
bool scalar_find_builtin(const char *path, Builtin *builtin);
bool intrinsic_find_builtin(const char *path, Builtin *builtin);
/* Folds text_closer over the names of those. `word` lacks the "T.", as does the result. */
const char *scalar_closest_name(const char *word);
/* Applies a Relax operator, or calls a function value. */
BuiltinFn relax_call_operator;
Value relax_call_function(Translator *self, const Call *call, Value callee);

/* Builtins whose rows stand in another file's table. */
BuiltinFn constant_from_lists, constant_table, tir_bind;
/* The block whose header the call adds to. Fails unless the call stands directly in one. */
OpenBlock *tir_header(Translator *self, const Call *call);

/* Whether `syntax` calls a builtin that translates the body of its `with` itself. */
bool call_takes_body(Translator *self, const Syntax *syntax);
/* Evaluates a call. `statement` is the `for` or such a `with` that it heads, or NULL. */
Value call_evaluate(Translator *self, const Syntax *syntax, const Syntax *target,
                    const Syntax *statement);
/* Evaluates the arguments of `syntax`, a call or a bare name, and matches them to `signature`. */
Call *call_match(Translator *self, const Syntax *syntax, const char *path, const char *signature);
/* The name that the call's result, or with `count` results the one at `index`, is assigned to. */
const char *call_target_name(const Call *call, const char *fallback);
const char *call_target_name_at(const Call *call, int index, int count, const char *fallback);
/* Fails for a dotted name that means nothing where it stands. */
_Noreturn void call_reject_path(Translator *self, Value path);
/* The call as an IrForm, for values that irc only carries along. */
BuiltinFn call_keep_as_written;
/* The keywords of a call as IrEntry. */
IrList call_keyword_entries(Translator *self, const Call *call);
IrList call_plain_arguments(Translator *self, const Call *call);

#endif
