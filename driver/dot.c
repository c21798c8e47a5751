#include "driver/dot.h"

#include <string.h>

#include "driver/files.h"
#include "ir/attribute.h"
#include "ir/ops/op.h"
#include "ir/print.h"
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"
#include "passes/graph/weights/weights.h"
#include "passes/plan/kernels.h"
#include "support/process.h"
#include "support/text.h"

#define STYLE_TERMINAL "shape=box, style=\"rounded,filled,bold\", fillcolor=\"#fdf0c8\""
#define STYLE_WEIGHT "shape=plaintext, style=\"\", fontcolor=\"#666666\""
#define STYLE_STEP "shape=box, style=\"rounded,filled\", fillcolor=\"#ffffff\""
#define STYLE_GROUP "style=\"rounded,filled\"; color=\"#7ba3d0\"; fillcolor=\"#e4eefa\""
#define STYLE_ARM "style=\"rounded,dashed\"; color=\"#666666\""

typedef struct {
    IrContext *ctx;
    const IrModule *module;
    Text nodes, edges; /* An edge inside a box would pull both its ends in. */
    int last_number;
    Map numbers; /* A variable or a buffer to the number of the node that makes it. */
    Map drawn_edges, open_groups;
} Drawing;

/* As the contents of a quoted string, in which Graphviz also expands entities. */
static const char *escaped(Arena *arena, const char *label) {
    Text text = {.arena = arena};
    for (; *label; label++) {
        if (*label == '&')
            text_append(&text, "&amp;");
        else
            text_format(&text, "%s%c", strchr("\"\\", *label) ? "\\" : "",
                        (unsigned char)*label < ' ' ? ' ' : *label);
    }
    return text_string(&text);
}

static const char *show_type(IrContext *ctx, const IrType *type) {
    if (type->type_kind == IR_TYPE_TENSOR && type->has_shape && !dtype_is_void(type->dtype))
        return arena_format(ctx->arena, "%s %s", dtype_name(ctx->arena, type->dtype),
                            ir_show_list(ctx, type->shape));
    if (type->type_kind != IR_TYPE_TUPLE)
        return ir_show(ctx, &type->node);
    Text text = {.arena = ctx->arena};
    IR_EACH (IrType, field, type->fields)
        text_format(&text, "%s%s", text.length ? ", " : "", show_type(ctx, field));
    return arena_format(ctx->arena, "[%s]", text_string(&text));
}

static int add_node(Drawing *drawing, const char *style, const char *title, const IrType *type) {
    Arena *arena = drawing->ctx->arena;
    text_format(&drawing->nodes, "  n%d [label=\"%s\\n%s\", %s];\n", ++drawing->last_number,
                escaped(arena, title), escaped(arena, show_type(drawing->ctx, type)), style);
    return drawing->last_number;
}

static void name_node(Drawing *drawing, const IrNode *value, int number) {
    map_put_int(drawing->ctx->arena, &drawing->numbers, value, number);
}

static void add_edge(Drawing *drawing, int from, int to) {
    const char *edge =
        ir_intern(drawing->ctx, arena_format(drawing->ctx->arena, "  n%d -> n%d;\n", from, to));
    if (from && from != to && map_add(drawing->ctx->arena, &drawing->drawn_edges, edge))
        text_append(&drawing->edges, edge);
}

/* Draws an edge from the maker of each variable that `value` uses. */
static void connect(Drawing *drawing, const IrNode *value, int to) {
    IR_EACH (IrNode, var, ir_free_variables(drawing->ctx, value))
        add_edge(drawing, (int)map_get_int(&drawing->numbers, var), to);
}

static int draw_scope(Drawing *drawing, const IrScope *scope);

static int draw_box(Drawing *drawing, const char *style, const char *label, const IrScope *scope) {
    text_format(&drawing->nodes, "  subgraph cluster%d {\n  label=\"%s\"; %s;\n",
                ++drawing->last_number, escaped(drawing->ctx->arena, label), style);
    int result = draw_scope(drawing, scope);
    text_append(&drawing->nodes, "  }\n");
    return result;
}

static const char *title_of(IrContext *ctx, const IrNode *value) {
    const IrCall *call = ir_as_call(value);
    if (call && call->op)
        return op_name(call->op);
    if (call)
        return ir_as_extern(call->callee) ? ir_as_extern(call->callee)->symbol
                                          : ir_name(call->callee);
    if (ir_as_kernel_call(value))
        return ir_as_kernel_call(value)->kernel->name;
    if (ir_as_field(value))
        return arena_format(ctx->arena, "field %d", ir_as_field(value)->index);
    return ir_as_tuple(value) ? "tuple" : ir_as_function(value) ? "function" : "constant";
}

static int draw_value(Drawing *drawing, const IrNode *value);

/* The fused group that `call` calls, unless that is being drawn already; or else NULL. */
static const IrFunction *group_called(const Drawing *drawing, const IrCall *call) {
    const IrGlobal *global = call ? ir_as_global(call->callee) : NULL;
    const IrFunction *callee =
        global ? ir_as_function(ir_find_function(drawing->ctx, drawing->module, global->name))
               : NULL;
    bool is_group = callee && ir_attribute(callee->attributes, FUSION_KEY_PRIMITIVE);
    return is_group && !map_has(&drawing->open_groups, callee) ? callee : NULL;
}

static int draw_group(Drawing *drawing, const IrFunction *group, IrList arguments) {
    for (int i = 0; i < arguments.count; i++)
        name_node(drawing, group->parameters.items[i],
                  ir_as_shape(arguments.items[i]) ? 0 : draw_value(drawing, arguments.items[i]));
    map_add(drawing->ctx->arena, &drawing->open_groups, group);
    int result = draw_box(drawing, STYLE_GROUP, "fused", group->body);
    map_put(drawing->ctx->arena, &drawing->open_groups, group, NULL);
    return result;
}

static int draw_branch(Drawing *drawing, const IrBranch *branch) {
    int then = draw_box(drawing, STYLE_ARM, "then", branch->then);
    int otherwise = draw_box(drawing, STYLE_ARM, "else", branch->otherwise);
    int number = add_node(drawing, STYLE_STEP, "if", branch->node.type);
    connect(drawing, branch->condition, number);
    add_edge(drawing, then, number);
    add_edge(drawing, otherwise, number);
    return number;
}

/* Returns the number of the node that makes `value`. */
static int draw_value(Drawing *drawing, const IrNode *value) {
    if (ir_as_var(value))
        return (int)map_get_int(&drawing->numbers, value);
    if (ir_as_branch(value))
        return draw_branch(drawing, ir_as_branch(value));
    const IrFunction *group = group_called(drawing, ir_as_call(value));
    if (group)
        return draw_group(drawing, group, ir_as_call(value)->arguments);
    const IrType *type = value->type ? value->type : ir_object_type(drawing->ctx);
    int number = add_node(drawing, STYLE_STEP, title_of(drawing->ctx, value), type);
    connect(drawing, value, number);
    return number;
}

static int draw_scope(Drawing *drawing, const IrScope *scope) {
    IR_EACH (IrBinding, binding, scope->bindings)
        name_node(drawing, IR_NODE(binding->var), draw_value(drawing, binding->value));
    return draw_value(drawing, scope->result);
}

static void draw_variables(Drawing *drawing, IrList variables, const char *style) {
    IR_EACH (IrNode, variable, variables)
        if (!map_has(&drawing->numbers, variable))
            name_node(drawing, variable,
                      add_node(drawing, style, ir_name(variable),
                               ir_parameter_type(drawing->ctx, variable)));
}

static void draw_function(Drawing *drawing, const IrFunction *function) {
    draw_variables(drawing, graph_inputs(function), STYLE_TERMINAL);
    draw_variables(drawing, graph_weights(function), STYLE_WEIGHT);
    int result = draw_scope(drawing, function->body);
    add_edge(drawing, result, add_node(drawing, STYLE_TERMINAL, "result", function->result));
}

static void draw_kernel(Drawing *drawing, const IrPrimFunc *kernel) {
    draw_variables(drawing, kernel->parameters, STYLE_TERMINAL);
    draw_variables(drawing, ir_collect(drawing->ctx, kernel->body, IR_BUFFER), STYLE_STEP);
    IR_EACH (IrStore, store, ir_collect(drawing->ctx, kernel->body, IR_STORE))
        connect(drawing, &store->node, (int)map_get_int(&drawing->numbers, store->buffer));
}

const char *dot_draw(IrContext *ctx, const IrModule *module, const IrNode *function) {
    Drawing drawing = {.ctx = ctx,
                       .module = module,
                       .nodes = {.arena = ctx->arena},
                       .edges = {.arena = ctx->arena}};
    if (ir_as_function(function))
        draw_function(&drawing, ir_as_function(function));
    else
        draw_kernel(&drawing, ir_as_prim_func(function));
    return arena_format(
        ctx->arena,
        "digraph \"%s\" {\n"
        "  graph [fontname=Helvetica, fontsize=10, labeljust=l, labelloc=b, ranksep=0.25];\n"
        "  node [fontname=Helvetica, fontsize=11];\n"
        "  edge [arrowsize=0.7];\n"
        "%s%s}\n",
        escaped(ctx->arena, ir_name(function)), text_string(&drawing.nodes),
        text_string(&drawing.edges));
}

File dot_render(IrContext *ctx, const char *dot, const char *format) {
    const char *folder;
    driver_require(ctx, file_make_scratch_folder(ctx->arena, &folder));
    const char *source = arena_format(ctx->arena, "%s/graph.dot", folder);
    File picture = {.path = arena_format(ctx->arena, "%s/picture", folder)};
    driver_write_text(ctx, source, dot);
    const char *error = process_require(
        ctx->arena, (const char *[]){"dot", "-T", format, "-o", picture.path, source, NULL});
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "pictures are drawn by Graphviz: %s", error);
    driver_require(ctx, file_read(ctx->arena, &picture));
    return picture;
}
