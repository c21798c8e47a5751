/* The translation of syntax to IR, shared by the files of this folder.
 *
 * Expressions are evaluated as Python would, to a Value. A call of T.*, R.* or I.* looks up its
 * meaning in a table of builtins; see parser/builtin.h. */
#ifndef IRC_PARSER_TRANSLATOR_H
#define IRC_PARSER_TRANSLATOR_H

#include "ir/attribute.h"
#include "ir/graph.h"
#include "ir/statement.h"
#include "parser/script.h"
#include "parser/value.h"
#include "support/text.h"
#include "support/words.h"

/* A function of the module. It is translated when it is first needed, which may be for its type. */
typedef struct {
    const Syntax *syntax;
    const IrNode *function;
    const IrType *type; /* From its signature, while the body is being translated. */
    const IrVar *var;   /* Through which a nested function calls itself. */
    ScriptPlace place;  /* Where it stands in the script. */
    bool is_started, is_recursive;
} Member;

typedef struct {
    Script script;
    const char *class_name;
    Map members;  /* By name. */
    Map metadata; /* ScriptDefinition to the Name of its weights, which are decoded once. */
    Map builtins, signatures; /* What call.c has looked up so far. */
    IrList attributes, global_infos;
    IrSpelling spelling;
    bool has_mutable_scalars; /* Assigning a TensorIR variable again overwrites it. */
    int depth;
} ModuleReader;

/* A name in scope. A hidden one remembers why, to explain a later use. */
typedef struct Name {
    const char *text;
    Value value;
    bool is_mutable;       /* The value is a buffer whose one element the name stands for. */
    const IrVector *suite; /* In a PrimFunc, where it was bound. */
    const char *why_hidden;
    struct Name *shadowed;
} Name;

typedef enum { LEVEL_MODULE, LEVEL_RELAX, LEVEL_TIR } Level;

/* The header of the TensorIR block, or the implicit root block, that is being read. */
typedef struct {
    IrBlock draft;
    IrVector axes, allocations, matches, reads, writes;
    const IrVector *suite; /* The statements that stand directly in the block. */
    bool is_root, has_reads, has_writes;
} OpenBlock;

typedef struct {
    /* The statements so far of the innermost indented block, or NULL in a signature. One whose body
     * is still NULL extends over all that follow. */
    IrVector *suite;
    OpenBlock *block;
    IrVector parameters;
    Map parameter_positions; /* Variable to index plus one. */
    Map loops;               /* Variable to the IrRange of its loop. */
    Map reassigned;          /* The targets of assignments that declare a mutable scalar. */
    const IrType *result;
    const IrBuffer *raw_buffer; /* Stands for the memory of the last T.allocate. */
    const IrVector *outermost;  /* The suite of the function itself. */
} TirState;

typedef struct {
    IrScopeBuilder *builder;       /* NULL in a signature. */
    Map *outputs;                  /* The names given to R.output in the open dataflow block. */
    const Syntax *returning_block; /* A dataflow block that held the `return`. */
    Map bound;                     /* The symbolic variables that have a value here. */
    IrVector bound_in_order;
    Map nulls;                             /* The variables that hold R.null_value(). */
    const struct ParserFormulas *formulas; /* While a formula is evaluated, it binds the calls. */
} RelaxState;

/* The state of one function of the module. */
typedef struct {
    IrContext *ctx;
    ModuleReader *module;
    Level level;
    Map names;
    VECTOR(Name *) name_stack;
    Map symbols;           /* Name to symbolic variable. */
    bool declares_symbols; /* Within a quoted dimension, where an unknown name is a new symbol. */
    ScriptPlace place;     /* Where in the script the names outside the function are looked up. */
    Map constants;         /* The token that a ScriptDefinition defines, to its Name. */
    IrList attributes;
    TirState tir;
    RelaxState relax;
} Translator;

/* names.c */

/* Scopes form a stack: take a mark on entering one, and hide the names since then on leaving. */
static inline int names_mark(const Translator *self) { return self->name_stack.count; }
void names_hide(Translator *self, int mark, const char *why);
Name *names_bind(Translator *self, const char *text, Value value);
/* The name if the function has bound it and it is in scope, or else NULL. */
const Name *names_find(const Translator *self, const char *text);
/* Looks in the function, then in the script, then among the predefined names. */
Value names_look_up(Translator *self, const Syntax *syntax);
/* The symbolic variable of that name, which is created on its first mention. */
const IrNode *names_symbol(Translator *self, const char *text, DType dtype);
/* Matches a name, or a tuple of names, with `value`, and calls `bind` for each. */
typedef void BindFn(Translator *self, const Syntax *name, Value value);
void names_destructure(Translator *self, const Syntax *target, Value value, BindFn *bind);
/* Binds a name to the value itself. */
BindFn names_alias;

/* evaluate.c */

/* Gives an absent value for NULL. In Relax, calls are bound, so that the result is an atom. */
Value evaluate(Translator *self, const Syntax *syntax);
/* Evaluates what will be assigned to `target`, after which new variables and buffers are named.
 * The result may be a Relax call that is not yet bound. */
Value evaluate_for(Translator *self, const Syntax *syntax, const Syntax *target);
/* Evaluates a list of expressions, spreading those with a star. */
void evaluate_into(Translator *self, const Syntax *syntax, ValueList *values);
/* Evaluates a string such as "n * 2" as an expression. */
Value evaluate_quoted(Translator *self, Value string);
/* Makes a lambda whose parameters have `types`, repeated as needed. */
const IrNode *evaluate_lambda(Translator *self, Value lambda, IrList types);
/* Guard a recursive step against text that nests too deeply, and point errors at `span`. */
IrSpan translator_enter(Translator *self, IrSpan span);
void translator_leave(Translator *self, IrSpan outer_span);

/* operators.c */

Value operator_unary(Translator *self, const Token *token, Value operand);
Value operator_binary(Translator *self, const Token *token, Value left, Value right);
const IrNode *operator_scalar(Translator *self, IrOperator op, Value left, Value right);
/* Whether `value` is plain data, which Python itself would test, and if so whether it is true. */
bool operator_truth(Value value, bool *truth);

/* convert.c */

const IrNode *convert_scalar(Translator *self, Value value);
/* The same, but a Python number keeps its precision if it is to be converted to `dtype`. */
const IrNode *convert_scalar_for(Translator *self, Value value, DType dtype);
/* Converts the two operands of one operation. */
void convert_pair(Translator *self, const Value values[2], const IrNode *nodes[2]);
const IrNode *convert_condition(Translator *self, Value value);
/* An integer, which may be a quoted expression. */
const IrNode *convert_dimension(Translator *self, Value value);
IrList convert_shape(Translator *self, Value value);
IrList convert_scalars(Translator *self, Value list);
/* [begin, end) in one dtype. Without `begin` it starts at zero. */
const IrRange *convert_range(Translator *self, Value begin, Value end);
/* Any value as an attribute or an operator's argument: see op_apply. */
const IrNode *convert_plain(Translator *self, Value value);
/* Adds the items of a dictionary to `entries`. */
IrList convert_entries(Translator *self, IrList entries, Value dictionary);

/* types.c */

/* NULL if `value` does not denote a type. */
const IrType *type_denoted(Translator *self, Value value);
const IrType *type_expected(Translator *self, Value value);
IrList types_expected(Translator *self, ValueList values);

/* access.c */

Value access_attribute(Translator *self, Value object, const Syntax *syntax);
Value access_subscript(Translator *self, Value object, const Syntax *subscript);
/* The load that a slice stands for, whose last index is then a ramp. */
const IrNode *access_region_load(Translator *self, const IrRegion *region);
/* The region that a buffer, a slice or an element stands for. */
const IrRegion *access_region(Translator *self, Value value);

/* function.c */

/* What the decorator says about a function. */
typedef struct {
    Level level;
    bool is_private, is_pure;
} Decoration;
Decoration function_decoration(Translator *self, const Syntax *definition);
/* Returns variables, and in TensorIR buffers too. */
IrVector function_parameters(Translator *self, const Syntax *definition);
/* Comes after the whole signature, in which a parameter named R must not yet hide the namespace. */
void function_bind_parameters(Translator *self, IrList parameters);
/* The function's attributes, less a global_symbol that only repeats its name. */
IrList function_attributes(Translator *self, const Syntax *definition);
/* The function of the module that has this name, translated unless that is under way. */
const Member *function_member(Translator *self, const char *name, IrSpan span);
/* Whether a statement does nothing: `pass` or a docstring. */
bool function_is_filler(const Syntax *statement);

/* tir.c */

const IrNode *tir_function(Translator *self, const Syntax *definition, Decoration decoration,
                           Member *member);
/* Appends a statement. A draft, made by TIR_OPEN, takes the rest of the suite as its body. */
void tir_add(Translator *self, const IrNode *statement);
#define TIR_OPEN(self, KIND, Struct, ...) \
    tir_add(self, \
            arena_copy((self)->ctx->arena, \
                       &(Struct){.node = {.kind = KIND, .span = (self)->ctx->span}, __VA_ARGS__}, \
                       sizeof(Struct)))
/* Binds `value` to a new variable for the rest of the suite. */
const IrNode *tir_let(Translator *self, const char *name, const IrNode *value);

/* An indented block. Closing it gives one statement, and hides its names for the reason `why`. */
typedef struct {
    IrVector statements, *outer;
    int mark;
} TirSuite;
void tir_open_suite(Translator *self, TirSuite *suite);
void tir_statements(Translator *self, SyntaxList statements);
const IrNode *tir_close_suite(Translator *self, TirSuite *suite, const char *why);
/* Those three in a row. */
const IrNode *tir_suite(Translator *self, SyntaxList statements, const char *why);

/* tir_assignment.c */

void tir_assign(Translator *self, const Syntax *syntax);
/* Fills in `reassigned` for a function's body. */
void tir_find_reassigned(Translator *self, SyntaxList body);

/* blocks.c */

/* Translates the body of a block whose header is still empty. */
const IrNode *tir_block(Translator *self, OpenBlock *block, SyntaxList statements);

/* relax.c */

const IrNode *relax_function(Translator *self, const Syntax *definition, Decoration decoration,
                             Member *member);
/* Binds a value to a new variable. `annotation` may be NULL. */
const IrNode *relax_bind(Translator *self, const char *name, const IrNode *value,
                         const IrType *annotation);
const IrNode *relax_bind_cast(Translator *self, const char *name, const IrNode *value,
                              const IrType *type);
/* Binds `value` to a variable unless it is an atom. */
const IrNode *relax_atom(Translator *self, const IrNode *value);

/* relax_values.c */

/* Any value as a Relax argument, which may be a string, or a call that is not yet bound. */
const IrNode *relax_value(Translator *self, Value value);
/* The same as an atom that has a type. */
const IrNode *relax_result(Translator *self, Value value);

#endif
