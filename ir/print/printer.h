/* What the parts of the printer share.
 *
 * Text goes to the current line, and `print_end_line` moves that to the output. So whatever is in
 * the middle of a line can still put a definition before it. */
#ifndef IRC_IR_PRINT_PRINTER_H
#define IRC_IR_PRINT_PRINTER_H

#include "ir/node.h"
#include "support/text.h"

/* A tree of more nodes than this may be a small graph with much sharing. */
enum { PRINT_LARGE_SIZE = 1024 };

/* One change to a map of names, which leaving a scope undoes. */
/* The names that the text of a Relax function needs for itself. */
#define PRINT_GRAPH_WORDS "T R cls metadata float"

typedef struct {
    Map *map;
    const void *key, *old_value;
} PrintUndo;

typedef struct {
    IrContext *ctx;
    IrSpelling spelling;
    bool is_brief; /* For ir_show: nothing has to parse back. */
    Text output, line;
    int indent;

    Map names;    /* A variable, buffer, global or shared expression to its text. */
    Map suffixes; /* Each name in scope to the next number that may make it unique. */
    VECTOR(PrintUndo) undo;
    const char *module_name;

    bool in_graph;       /* In a Relax function, where a bare integer is int64. */
    bool in_signature;   /* No definition can stand before this line. */
    bool quotes_symbols; /* They are declared only after this line. */
    bool in_expression;  /* An enclosing expression has named its shared parts already. */
    Map symbols;         /* The symbolic variables of the function at hand. */
    Map handles;         /* A parameter's buffer to the name of its T.handle. */
    Map loops;           /* A loop variable to its loop. */
    Map used, outputs;   /* Relax variables with a use, and with one after their dataflow block. */
    Map constant_positions; /* A constant to its index in the metadata plus one. */
} Printer;

static inline bool print_is_recent(const Printer *printer) {
    return printer->spelling == IR_SPELLING_0_27;
}

/* ---- writer.c ---- */

void print_text(Printer *printer, const char *text);
/* Writes a Python string literal. */
void print_quoted(Printer *printer, const char *text);
void print_dtype(Printer *printer, DType dtype);
/* Whether a brief line is long enough, in which case "..." stands for the part at hand. */
bool print_is_cut_short(Printer *printer);
void print_end_line(Printer *printer);
void print_line(Printer *printer, const char *text);

typedef void PrintFn(Printer *printer, const IrNode *node);
/* Writes the items between two brackets, with the comma that a tuple of one needs after "(". */
void print_list(Printer *printer, const char *brackets, IrList items, PrintFn *print);
/* Writes just the items and the commas between them. */
void print_items(Printer *printer, IrList items, PrintFn *print);
/* Writes a comma unless the line ends in an opening bracket. */
void print_separator(Printer *printer);
/* Starts a keyword argument. */
void print_keyword(Printer *printer, const char *name);

/* Names last until their scope is left, and never hide one another. */
int print_enter_scope(const Printer *printer);
void print_leave_scope(Printer *printer, int scope);
/* Takes a valid name that is close to `hint`. */
const char *print_new_name(Printer *printer, const char *hint);
/* Keeps the words, which spaces separate, from becoming names. */
void print_reserve(Printer *printer, const char *words);
/* From now on, `node` is written as `text`. */
void print_alias(Printer *printer, const IrNode *node, const char *text);
/* Names a variable or a buffer, and returns the name. */
const char *print_define(Printer *printer, const IrNode *node);
void print_name(Printer *printer, const IrNode *node);

/* Ends the line with a colon and indents. Returns the scope for `print_close_suite`. */
int print_open_suite(Printer *printer);
void print_close_suite(Printer *printer, int scope);

/* ---- expression.c ---- */

void print_expression(Printer *printer, const IrNode *node);
/* The digits of an integer, bool or float literal; a float that is not finite is a quoted word. */
void print_number(Printer *printer, const IrNode *literal);
void print_subscript(Printer *printer, const IrBuffer *buffer, IrList indices, PrintFn *print);

/* ---- value.c ---- */

void print_type(Printer *printer, const IrNode *node);
/* Whether the type repeats its parts so often that its text would dwarf the program. */
bool print_is_mostly_shared(Printer *printer, const IrType *type);
/* An attribute's value, as plain Python where there is such a form. */
void print_attribute(Printer *printer, const IrNode *node);
void print_dictionary(Printer *printer, IrList entries);
/* A literal as one of Python's own numbers. */
void print_plain_number(Printer *printer, const IrNode *literal);
/* A Relax value that fits on a line. */
void print_value(Printer *printer, const IrNode *node);
/* A line that passes `entries`, if there are any, to `function`. */
void print_attribute_line(Printer *printer, const char *function, IrList entries);

/* ---- buffer.c ---- */

/* Names a buffer that defines its own `data`, and returns the name. */
const char *print_define_buffer(Printer *printer, const IrBuffer *buffer);
/* Whether its offset is the variable that `offset_factor` implies. */
bool print_offset_is_implied(const IrBuffer *buffer);
/* Continues a call with the shape, the dtype, `data` unless NULL, and all that is not a default. */
void print_buffer_arguments(Printer *printer, const IrBuffer *buffer, const IrVar *data);

/* ---- statement.c, graph.c, function.c and metadata.c ---- */

void print_statement(Printer *printer, const IrNode *node);
void print_kernel_body(Printer *printer, const IrNode *body);

void print_binding(Printer *printer, const IrBinding *binding);
void print_scope(Printer *printer, const IrScope *scope);
/* Fills in `used` and `outputs`, which `print_scope` needs. */
void print_find_uses(Printer *printer, const IrNode *root);

/* A member of a module. */
void print_function(Printer *printer, const IrNode *function, const char *name);
void print_nested_function(Printer *printer, const IrFunction *function, const char *name);

void print_constant(Printer *printer, const IrConstant *constant);
/* Writes to `text` the line that defines the constants that were printed, if there were any. */
void print_metadata(Printer *printer, Text *text);

#endif
