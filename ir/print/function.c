/* The heads of functions: decorators, signatures, and the declarations that open a body. */
#include "ir/print/printer.h"

#include "ir/traversal/walk.h"
#include "ir/types/relation.h"

/* Names the variables that no node defines, and returns those that need a declaration. */
static IrList define_symbols(Printer *printer, const IrNode *function) {
    IrContext *ctx = printer->ctx;
    IrList free = ir_free_variables(ctx, function);
    Map implied = {0};
    if (free.count && ir_as_prim_func(function))
        IR_EACH (IrBuffer, buffer, ir_collect(ctx, function, IR_BUFFER))
            if (print_offset_is_implied(buffer))
                map_add(ctx->arena, &implied, buffer->offset);
    IrVector symbols = {0};
    IR_EACH (IrNode, var, free) {
        if (!ir_as_var(var) || !ir_is_scalar(var) || map_has(&implied, var) ||
            map_has(&printer->names, var))
            continue;
        print_define(printer, var);
        map_add(ctx->arena, &printer->symbols, var);
        ir_push(ctx, &symbols, var);
    }
    return ir_finish(symbols);
}

static void print_declarations(Printer *printer, IrList symbols) {
    IR_EACH (IrNode, symbol, symbols) {
        print_name(printer, symbol);
        text_format(&printer->line, " = T.%s()", dtype_name(printer->ctx->arena, ir_dtype(symbol)));
        print_end_line(printer);
    }
}

/* Each option is a keyword argument, or NULL. */
static void print_decorator(Printer *printer, const char *name, const char *first,
                            const char *second) {
    print_text(printer, name);
    if (first && second)
        text_format(&printer->line, "(%s, %s)", first, second);
    else if (first || second)
        text_format(&printer->line, "(%s)", first ? first : second);
    print_end_line(printer);
}

/* Whether the buffer is a T.handle in the signature, and matched in the body. */
static bool needs_handle(IrContext *ctx, const IrBuffer *buffer) {
    return buffer->handle_name || ir_symbols_used_by(ctx, &buffer->node).count;
}

static void print_parameter(Printer *printer, const IrNode *parameter) {
    const IrBuffer *buffer = ir_as_buffer(parameter);
    const char *handle = buffer ? map_get(&printer->handles, buffer) : NULL;
    if (handle) {
        text_format(&printer->line, "%s: T.handle", handle);
        return;
    }
    print_name(printer, parameter);
    print_text(printer, buffer ? ": T.Buffer(" : ": ");
    if (buffer) {
        print_buffer_arguments(printer, buffer, NULL);
        print_text(printer, ")");
    } else {
        print_type(printer, &parameter->type->node);
    }
}

/* Returns the scope of the body. A result too large to write is left to be inferred. */
static int print_signature(Printer *printer, const char *name, IrList parameters,
                           const IrType *result, bool is_nested) {
    printer->in_signature = true;
    printer->quotes_symbols = !is_nested;
    text_format(&printer->line, "def %s(", name);
    print_items(printer, parameters, print_parameter);
    print_text(printer, ")");
    if (result && !print_is_mostly_shared(printer, result)) {
        print_text(printer, " -> ");
        print_type(printer, &result->node);
    }
    printer->in_signature = printer->quotes_symbols = false;
    return print_open_suite(printer);
}

static void define_handle(Printer *printer, const IrBuffer *buffer) {
    IrContext *ctx = printer->ctx;
    if (!buffer || printer->is_brief || !needs_handle(ctx, buffer))
        return;
    const char *hint = buffer->handle_name;
    if (!hint)
        hint = arena_format(ctx->arena, "var_%s", buffer->name);
    map_put(ctx->arena, &printer->handles, buffer, print_new_name(printer, hint));
}

/* Callers match tensors to parameters by name, so these choose their names first. */
static void define_parameters(Printer *printer, IrList parameters) {
    IR_EACH (IrNode, parameter, parameters) {
        if (ir_as_buffer(parameter))
            print_define_buffer(printer, ir_as_buffer(parameter));
        else
            print_define(printer, parameter);
    }
    IR_EACH (IrNode, parameter, parameters)
        define_handle(printer, ir_as_buffer(parameter));
}

static void print_prim_func(Printer *printer, const IrPrimFunc *function, const char *name) {
    print_reserve(printer, "T range");
    define_parameters(printer, function->parameters);
    IrList symbols = define_symbols(printer, &function->node);
    print_decorator(printer, "@T.prim_func", function->is_private ? "private=True" : NULL,
                    print_is_recent(printer) ? "s_tir=True" : NULL);
    int scope = print_signature(printer, name, function->parameters, function->result, false);
    print_attribute_line(printer, "T.func_attr", function->attributes);
    print_declarations(printer, symbols);
    IR_EACH (IrNode, parameter, function->parameters) {
        const char *handle = map_get(&printer->handles, parameter);
        if (!handle)
            continue;
        print_name(printer, parameter);
        text_format(&printer->line, " = T.match_buffer(%s", handle);
        print_buffer_arguments(printer, ir_as_buffer(parameter), NULL);
        print_line(printer, ")");
    }
    print_kernel_body(printer, function->body);
    print_close_suite(printer, scope);
}

/* The outermost function declares the symbolic variables of those within it too. */
static void print_graph(Printer *printer, const IrFunction *function, const char *name,
                        bool is_nested) {
    const IrNode *node = &function->node;
    define_parameters(printer, function->parameters);
    IrList symbols = is_nested ? IR_EMPTY : define_symbols(printer, node);
    print_decorator(printer, "@R.function", function->is_pure ? NULL : "pure=False",
                    function->is_private && !is_nested ? "private=True" : NULL);
    int scope = print_signature(printer, name, function->parameters, function->result, is_nested);
    print_declarations(printer, symbols);
    print_attribute_line(printer, "R.func_attr", function->attributes);
    if (!is_nested && ir_contains_kind(printer->ctx, node, IR_GLOBAL)) {
        print_text(printer, "cls = ");
        print_line(printer, printer->module_name);
    }
    print_scope(printer, function->body);
    print_close_suite(printer, scope);
}

void print_nested_function(Printer *printer, const IrFunction *function, const char *name) {
    int scope = print_enter_scope(printer);
    print_graph(printer, function, name, true);
    print_leave_scope(printer, scope);
}

void print_function(Printer *printer, const IrNode *function, const char *name) {
    int scope = print_enter_scope(printer);
    printer->in_graph = !ir_as_prim_func(function);
    printer->symbols = printer->handles = printer->loops = (Map){0};
    if (ir_as_prim_func(function)) {
        print_prim_func(printer, ir_as_prim_func(function), name);
    } else if (ir_as_function(function)) {
        print_reserve(printer, PRINT_GRAPH_WORDS);
        print_find_uses(printer, function);
        print_graph(printer, ir_as_function(function), name, false);
    } else {
        text_format(&printer->line, "%s = ", name);
        print_value(printer, function);
        print_end_line(printer);
    }
    print_leave_scope(printer, scope);
}
