/* Types, attribute values, and the Relax values that fit on a line. */
#include "ir/print/printer.h"

#include <math.h>
#include <string.h>

#include "ir/ops/op.h"
#include "ir/traversal/walk.h"
#include "ir/types/distributed.h"
#include "support/words.h"

enum { MOST_REPEATS = 32 };

/* ---- Types ---- */

static void print_dimension(Printer *printer, const IrNode *dimension) {
    if (ir_as_int(dimension) && dtype_equal(ir_dtype(dimension), DTYPE_INT64)) {
        print_number(printer, dimension);
        return;
    }
    size_t begin = printer->line.length;
    print_expression(printer, dimension);
    if (!printer->quotes_symbols || printer->is_brief || ir_as_int(dimension))
        return;
    const char *text =
        arena_string(printer->ctx->arena, printer->line.data + begin, printer->line.length - begin);
    printer->line.length = begin;
    print_quoted(printer, text);
}

static void print_rank(Printer *printer, const IrType *type) {
    if (type->has_shape || type->rank < 0)
        return;
    print_keyword(printer, "ndim");
    text_format(&printer->line, "%d", type->rank);
}

static void print_tensor_type(Printer *printer, const IrType *type) {
    print_text(printer, ir_is_distributed(type) ? "R.DTensor" : "R.Tensor");
    if (type->rank < 0 && dtype_is_void(type->dtype) && !type->device)
        return;
    print_text(printer, "(");
    if (type->has_shape)
        print_list(printer, "()", type->shape, print_dimension);
    if (!dtype_is_void(type->dtype)) {
        print_keyword(printer, "dtype");
        print_dtype(printer, type->dtype);
    }
    print_rank(printer, type);
    if (ir_is_distributed(type)) {
        print_separator(printer);
        print_text(printer, type->device);
    } else if (type->device) {
        print_keyword(printer, "vdevice");
        print_quoted(printer, type->device);
    }
    print_text(printer, ")");
}

static void print_shape_type(Printer *printer, const IrType *type) {
    print_text(printer, "R.Shape");
    if (type->rank < 0)
        return;
    print_text(printer, "(");
    if (type->has_shape)
        print_list(printer, "[]", type->shape, print_dimension);
    print_rank(printer, type);
    print_text(printer, ")");
}

static void print_scalar_type(Printer *printer, const IrType *type) {
    if (type->value) {
        print_text(printer, "R.Prim(value=");
        print_dimension(printer, type->value);
    } else if (type->result) {
        print_text(printer, "T.handle(");
        print_dtype(printer, type->result->dtype);
        print_separator(printer);
        print_quoted(printer, type->device ? type->device : "global");
    } else if (printer->in_graph && !print_is_recent(printer)) {
        print_text(printer, "R.Prim(");
        print_dtype(printer, type->dtype);
    } else {
        text_format(&printer->line, "T.%s", dtype_name(printer->ctx->arena, type->dtype));
        return;
    }
    print_text(printer, ")");
}

/* Within another type, TVM reads a scalar's only in the older form. */
static void print_part_type(Printer *printer, const IrNode *node) {
    IrSpelling spelling = printer->spelling;
    if (ir_as_type(node)->type_kind == IR_TYPE_SCALAR)
        printer->spelling = IR_SPELLING_0_21;
    print_type(printer, node);
    printer->spelling = spelling;
}

static void print_callable_type(Printer *printer, const IrType *type) {
    print_text(printer, "R.Callable");
    bool has_result = type->result && type->result->type_kind != IR_TYPE_OBJECT;
    if (type->rank < 0 && !has_result && !type->is_pure)
        return;
    print_text(printer, "(");
    if (type->rank >= 0)
        print_list(printer, "()", type->fields, print_part_type);
    else
        print_text(printer, "None");
    print_separator(printer);
    print_part_type(printer, IR_NODE(type->result ? type->result : ir_object_type(printer->ctx)));
    print_text(printer, type->is_pure ? ", True)" : ", False)");
}

void print_type(Printer *printer, const IrNode *node) {
    const IrType *type = ir_as_type(node);
    if (print_is_cut_short(printer))
        return;
    switch (type->type_kind) {
    case IR_TYPE_OBJECT:
        print_text(printer, print_is_recent(printer) ? "R.Any" : "R.Object");
        break;
    case IR_TYPE_SCALAR:
        print_scalar_type(printer, type);
        break;
    case IR_TYPE_TENSOR:
        print_tensor_type(printer, type);
        break;
    case IR_TYPE_SHAPE:
        print_shape_type(printer, type);
        break;
    case IR_TYPE_TUPLE:
        print_text(printer, type->fields.count ? "R.Tuple(" : "R.Tuple");
        print_items(printer, type->fields, print_part_type);
        print_text(printer, type->fields.count ? ")" : "");
        break;
    case IR_TYPE_CALLABLE:
        print_callable_type(printer, type);
        break;
    }
}

typedef struct {
    Arena *arena;
    Map seen;
    uint64_t edges;
} GraphSize;

static IrWalkStep count_edges(const IrNode *node, void *state) {
    GraphSize *size = state;
    size->edges += 1 + (ir_as_type(node) ? (uint64_t)ir_as_type(node)->fields.count : 0);
    return map_add(size->arena, &size->seen, node) ? IR_WALK_ENTER : IR_WALK_SKIP;
}

bool print_is_mostly_shared(Printer *printer, const IrType *type) {
    if (type->node.size <= PRINT_LARGE_SIZE)
        return false;
    GraphSize size = {.arena = printer->ctx->arena};
    ir_walk(printer->ctx, &type->node, count_edges, &size);
    return type->node.size > size.edges * MOST_REPEATS;
}

/* ---- Attributes ---- */

static void print_entry(Printer *printer, const IrNode *node) {
    const char *key = ir_as_entry(node)->key;
    if (print_is_recent(printer) && words_has_prefix(key, "tir."))
        key = arena_format(printer->ctx->arena, "tirx.%s", key + 4);
    print_quoted(printer, key);
    print_text(printer, ": ");
    print_attribute(printer, ir_as_entry(node)->value);
}

void print_dictionary(Printer *printer, IrList entries) {
    print_list(printer, "{}", entries, print_entry);
}

void print_attribute_line(Printer *printer, const char *function, IrList entries) {
    if (!entries.count)
        return;
    text_format(&printer->line, "%s(", function);
    print_dictionary(printer, entries);
    print_line(printer, ")");
}

/* Continues a call with entries as keyword arguments. */
static void print_keywords(Printer *printer, IrList entries) {
    IR_EACH (IrEntry, entry, entries) {
        print_keyword(printer, entry->key);
        print_attribute(printer, entry->value);
    }
}

static void print_lambda(Printer *printer, const IrLambda *lambda) {
    int scope = print_enter_scope(printer);
    bool was_in_expression = printer->in_expression;
    printer->in_expression = true; /* Its parameters are not in scope before the line. */
    IR_EACH (IrNode, parameter, lambda->parameters)
        print_define(printer, parameter);
    print_text(printer, lambda->parameters.count ? "lambda " : "lambda");
    print_items(printer, lambda->parameters, print_name);
    print_text(printer, ": ");
    if (ir_as_array(lambda->body))
        print_list(printer, "()", ir_as_array(lambda->body)->items, print_expression);
    else
        print_expression(printer, lambda->body);
    printer->in_expression = was_in_expression;
    print_leave_scope(printer, scope);
}

/* Whether the literal is one of Python's own numbers. */
static bool is_plain_number(const IrNode *node) {
    if (ir_as_float(node))
        return dtype_equal(ir_dtype(node), DTYPE_FLOAT64);
    return ir_as_int(node) &&
           (dtype_is_bool(ir_dtype(node)) || dtype_equal(ir_dtype(node), DTYPE_INT64));
}

void print_plain_number(Printer *printer, const IrNode *literal) {
    bool is_word = ir_as_float(literal) && !isfinite(ir_as_float(literal)->value);
    print_text(printer, is_word ? "float(" : "");
    print_number(printer, literal);
    print_text(printer, is_word ? ")" : "");
}

/* The identities give the reducer its dtypes, so they are expressions and not Python's numbers. */
static void print_reducer_argument(Printer *printer, const IrNode *node) {
    if (ir_as_array(node))
        print_list(printer, "[]", ir_as_array(node)->items, print_expression);
    else
        print_attribute(printer, node);
}

void print_attribute(Printer *printer, const IrNode *node) {
    if (is_plain_number(node)) {
        print_plain_number(printer, node);
    } else if (ir_as_int(node) && !printer->is_brief) {
        text_format(&printer->line, "T.%s(", dtype_name(printer->ctx->arena, ir_dtype(node)));
        print_number(printer, node);
        print_text(printer, ")");
    } else if (ir_as_none(node)) {
        print_text(printer, "None");
    } else if (ir_as_string(node)) {
        print_quoted(printer, ir_as_string(node)->text);
    } else if (ir_as_array(node)) {
        print_list(printer, "[]", ir_as_array(node)->items, print_attribute);
    } else if (ir_as_entry(node)) {
        print_entry(printer, node);
    } else if (ir_as_dictionary(node)) {
        print_dictionary(printer, ir_as_dictionary(node)->entries);
    } else if (ir_as_form(node)) {
        text_format(&printer->line, "%s(", ir_as_form(node)->name);
        bool is_reducer = strcmp(ir_as_form(node)->name, "T.comm_reducer") == 0;
        print_items(printer, ir_as_form(node)->arguments,
                    is_reducer ? print_reducer_argument : print_attribute);
        print_keywords(printer, ir_as_form(node)->keywords);
        print_text(printer, ")");
    } else if (ir_as_lambda(node)) {
        print_lambda(printer, ir_as_lambda(node));
    } else if (ir_as_type(node)) {
        print_type(printer, node);
    } else if (node->kind >= IR_VAR && node->kind <= IR_REGION) {
        print_expression(printer, node);
    } else {
        print_value(printer, node);
    }
}

/* ---- Relax values ---- */

static void print_scalar_value(Printer *printer, const IrNode *node) {
    print_text(printer, "R.prim_value(");
    if (ir_as_int(node) && dtype_equal(ir_dtype(node), DTYPE_INT64))
        print_number(printer, node);
    else
        print_expression(printer, node);
    print_text(printer, ")");
}

static void print_operator_call(Printer *printer, const IrCall *call) {
    OpSpelling spelling = op_spell(printer->ctx, call, printer->spelling);
    print_text(printer, spelling.name);
    print_text(printer, "(");
    for (int i = 0; i < spelling.arguments.count; i++) {
        /* The name of an external function is a plain string, not a Relax one. */
        bool is_symbol = i == 0 && call->arguments.count && ir_as_extern(call->arguments.items[0]);
        print_separator(printer);
        (is_symbol ? print_attribute : print_value)(printer, spelling.arguments.items[i]);
    }
    print_keywords(printer, spelling.keywords);
    print_text(printer, ")");
}

static void print_function_call(Printer *printer, const IrCall *call) {
    const IrExtern *external = ir_as_extern(call->callee);
    if (external) {
        print_text(printer, "R.call_packed(");
        print_quoted(printer, external->symbol);
    } else {
        print_value(printer, call->callee);
        print_text(printer, "(");
    }
    IR_EACH (IrNode, argument, call->arguments) {
        print_separator(printer);
        print_value(printer, argument);
    }
    print_keywords(printer, call->attributes);
    if (external) {
        print_keyword(printer, print_is_recent(printer) ? "ty_args" : "sinfo_args");
        print_list(printer, "()", IR_LIST(printer->ctx, IR_NODE(call->node.type)), print_type);
    }
    print_text(printer, ")");
}

static void print_kernel_call(Printer *printer, const IrKernelCall *call) {
    const IrType *type = call->node.type;
    print_text(printer, call->inplace.count ? "R.call_tir_inplace(" : "R.call_tir(");
    print_value(printer, &call->kernel->node);
    print_separator(printer);
    print_list(printer, "()", call->arguments, print_value);
    print_keyword(printer, print_is_recent(printer) ? "out_ty" : "out_sinfo");
    /* A list of one type would mean that type, and not a tuple. */
    if (type->type_kind == IR_TYPE_TUPLE && type->fields.count != 1)
        print_list(printer, "[]", type->fields, print_type);
    else
        print_type(printer, &type->node);
    if (call->inplace.count) {
        print_keyword(printer, "inplace_indices");
        print_list(printer, "[]", call->inplace, print_number);
    }
    if (call->trailing.count) {
        print_keyword(printer, "tir_vars");
        print_text(printer, "R.shape(");
        print_list(printer, "[]", call->trailing, print_dimension);
        print_text(printer, ")");
    }
    print_text(printer, ")");
}

void print_value(Printer *printer, const IrNode *node) {
    if (print_is_cut_short(printer))
        return;
    if (ir_as_var(node) && !map_has(&printer->symbols, node)) {
        print_name(printer, node);
    } else if (node->kind >= IR_VAR && node->kind <= IR_INTRINSIC) {
        print_scalar_value(printer, node);
    } else if (ir_as_string(node)) {
        print_text(printer, "R.str(");
        print_attribute(printer, node);
        print_text(printer, ")");
    } else if (ir_as_global(node)) {
        text_format(&printer->line, "%s.", printer->in_graph ? "cls" : printer->module_name);
        print_name(printer, node);
    } else if (ir_as_extern(node)) {
        print_text(printer, "R.ExternFunc(");
        print_quoted(printer, ir_as_extern(node)->symbol);
        print_text(printer, ")");
    } else if (ir_as_constant(node)) {
        print_constant(printer, ir_as_constant(node));
    } else if (ir_as_shape(node)) {
        print_text(printer, "R.shape(");
        print_list(printer, "[]", ir_as_shape(node)->dimensions, print_dimension);
        print_text(printer, ")");
    } else if (ir_as_tuple(node) && !ir_as_tuple(node)->fields.count) {
        print_text(printer, "R.tuple()");
    } else if (ir_as_tuple(node)) {
        print_list(printer, "()", ir_as_tuple(node)->fields, print_value);
    } else if (ir_as_field(node)) {
        print_value(printer, ir_as_field(node)->tuple);
        text_format(&printer->line, "[%d]", ir_as_field(node)->index);
    } else if (ir_as_call(node)) {
        (ir_as_call(node)->op ? print_operator_call : print_function_call)(printer,
                                                                           ir_as_call(node));
    } else if (ir_as_kernel_call(node)) {
        print_kernel_call(printer, ir_as_kernel_call(node));
    } else if (node->kind <= IR_REGION) {
        print_attribute(printer, node);
    } else {
        /* A branch or a function inside another value, which the verifier refuses. */
        print_text(printer, "...");
    }
}
