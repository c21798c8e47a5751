/* The entry points of ir/print.h, and the frame of a module. */
#include "ir/print.h"

#include "ir/attribute.h"
#include "ir/graph.h"
#include "ir/print/printer.h"
#include "ir/traversal/walk.h"

static const char python_keywords[] =
    "False None True and as assert async await break class continue def del elif else except "
    "finally for from global if import in is lambda nonlocal not or pass raise return try while "
    "with yield";

static Printer create_printer(IrContext *ctx) {
    return (Printer){.ctx = ctx,
                     .output = {.arena = ctx->arena},
                     .line = {.arena = ctx->arena},
                     .module_name = "Module"};
}

/* The imports are comments, as TVM has them; they also tell the parser which spelling follows. */
static void print_imports(Printer *printer) {
    print_line(printer, "# from tvm.script import ir as I");
    print_line(printer, print_is_recent(printer) ? "# from tvm.script import tirx as T"
                                                 : "# from tvm.script import tir as T");
    print_line(printer, "# from tvm.script import relax as R");
    print_end_line(printer);
}

/* Functions are members of the class, so their names are free for variables. */
static void name_functions(Printer *printer, const IrModule *module) {
    IrContext *ctx = printer->ctx;
    const char **names = ARENA_ARRAY(ctx->arena, const char *, module->functions.count);
    int scope = print_enter_scope(printer);
    for (int i = 0; i < module->functions.count; i++)
        names[i] = print_new_name(printer, ir_name(module->functions.items[i]));
    print_leave_scope(printer, scope);
    for (int i = 0; i < module->functions.count; i++)
        print_alias(printer, &ir_global(ctx, ir_name(module->functions.items[i]))->node, names[i]);
}

static void print_functions(Printer *printer, const IrModule *module) {
    for (int i = 0; i < module->functions.count; i++) {
        const IrNode *function = module->functions.items[i];
        if (i)
            print_end_line(printer);
        print_function(printer, function,
                       map_get(&printer->names, ir_global(printer->ctx, ir_name(function))));
    }
}

static bool needs_class(IrContext *ctx, const IrModule *module) {
    return module->name || module->attributes.count || module->global_infos.count ||
           module->functions.count != 1 || ir_as_extern(module->functions.items[0]) ||
           ir_contains_kind(ctx, module->functions.items[0], IR_GLOBAL);
}

static void print_module(Printer *printer, const IrModule *module) {
    print_reserve(printer, python_keywords);
    name_functions(printer, module);
    if (!needs_class(printer->ctx, module)) {
        print_functions(printer, module);
        return;
    }
    printer->module_name = print_new_name(printer, module->name ? module->name : "Module");
    print_line(printer, "@I.ir_module");
    text_format(&printer->line, "class %s", printer->module_name);
    int scope = print_open_suite(printer);
    print_attribute_line(printer, "I.module_attrs", module->attributes);
    print_attribute_line(printer, "I.module_global_infos", module->global_infos);
    print_functions(printer, module);
    if (!module->functions.count)
        print_line(printer, "pass");
    print_close_suite(printer, scope);
}

const char *ir_print_module(IrContext *ctx, const IrModule *module) {
    Printer printer = create_printer(ctx);
    printer.spelling = module->spelling;
    print_imports(&printer);
    print_module(&printer, module);
    if (!printer.constant_positions.count)
        return text_string(&printer.output);
    Text text = {.arena = ctx->arena};
    print_metadata(&printer, &text);
    text_append(&text, text_string(&printer.output));
    return text_string(&text);
}

static void show(Printer *printer, const IrNode *node) {
    printer->in_graph = node->kind >= IR_GLOBAL || ir_as_type(node);
    if (ir_as_module(node)) {
        print_module(printer, ir_as_module(node));
    } else if (ir_as_function(node) || ir_as_prim_func(node)) {
        print_function(printer, node, ir_name(node) ? ir_name(node) : "function");
    } else if (ir_as_scope(node)) {
        print_find_uses(printer, node);
        print_scope(printer, ir_as_scope(node));
    } else if (ir_as_binding(node)) {
        print_binding(printer, ir_as_binding(node));
    } else if (node->kind >= IR_AXIS && node->kind <= IR_BLOCK) {
        print_statement(printer, node);
    } else if (node->kind >= IR_VAR && node->kind <= IR_REGION) {
        print_expression(printer, node);
    } else {
        print_attribute(printer, node);
    }
}

static const char *finish_showing(Printer *printer) {
    Text *lines = &printer->output;
    return lines->length ? arena_string(lines->arena, lines->data, lines->length - 1)
                         : text_string(&printer->line);
}

const char *ir_show(IrContext *ctx, const IrNode *node) {
    Printer printer = create_printer(ctx);
    printer.is_brief = true;
    show(&printer, node ? node : ir_none(ctx));
    return finish_showing(&printer);
}

const char *ir_show_list(IrContext *ctx, IrList list) {
    Printer printer = create_printer(ctx);
    printer.is_brief = true;
    print_list(&printer, "()", list, show);
    return finish_showing(&printer);
}

const char *ir_printed_name(IrContext *ctx, const char *hint) {
    Printer printer = create_printer(ctx);
    print_reserve(&printer, python_keywords);
    print_reserve(&printer, PRINT_GRAPH_WORDS " Module");
    return print_new_name(&printer, hint);
}
