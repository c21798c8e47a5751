/* The mesh and the placement of an R.DTensor, as text in one spelling. */
#include "parser/distributed.h"

#include <stdio.h>
#include <string.h>

#include "ir/types/distributed.h"

static bool is_mesh_name(const char *text) {
    int end = 0;
    sscanf(text, "%*[A-Za-z0-9_][%*[0-9]]%n", &end);
    return end && !text[end];
}

static bool is_axis_placement(const char *text) {
    int end = 0;
    sscanf(text, "S[%*[0-9]]%n", &end);
    return (end && !text[end]) || strcmp(text, "R") == 0;
}

static void append_integers(IrContext *ctx, Text *text, IrSpan span, IrList integers) {
    for (int i = 0; i < integers.count; i++) {
        long long integer = ir_int_or(integers.items[i], -1);
        if (integer < 0)
            ir_fail(ctx, span, "the shape and the devices of a mesh must be whole numbers");
        text_format(text, "%s%lld", i ? ", " : "", integer);
    }
}

/* A list of integers, or a range of them. */
static void append_mesh_argument(IrContext *ctx, Text *text, IrSpan span, const IrNode *argument) {
    const IrForm *range = ir_as_form(argument);
    bool is_range = range && words_has_suffix(range->name, ".Range") && !range->keywords.count;
    if (!is_range && !ir_as_array(argument))
        ir_fail(ctx, span, "a mesh takes a shape, and a list or a range of devices");
    text_append(text, is_range ? "R.Range(" : "[");
    append_integers(ctx, text, span, is_range ? range->arguments : ir_as_array(argument)->items);
    text_append(text, is_range ? ")" : "]");
}

static const char *mesh_text(IrContext *ctx, Value mesh) {
    if (mesh.kind == VALUE_STRING && is_mesh_name(mesh.text))
        return arena_format(ctx->arena, "\"%s\"", mesh.text);
    const IrForm *form = ir_as_form(value_node(mesh));
    if (!form || !words_has_suffix(form->name, ".device_mesh"))
        value_reject(ctx, mesh, "a mesh such as \"mesh[0]\" or R.device_mesh(...)");
    static const char *const parameters[] = {"shape", "device_ids"};
    Text text = {.arena = ctx->arena};
    for (int i = 0; i < COUNT_OF(parameters); i++) {
        text_append(&text, i ? ", " : "R.device_mesh(");
        append_mesh_argument(ctx, &text, mesh.span,
                             i < form->arguments.count
                                 ? form->arguments.items[i]
                                 : ir_attribute(form->keywords, parameters[i]));
    }
    text_append(&text, ")");
    return text_string(&text);
}

static const char *placement_text(IrContext *ctx, Value placement) {
    Words axes = words_split(ctx->arena, value_string(ctx, placement), ", ");
    Text text = {.arena = ctx->arena};
    VECTOR_EACH (const char *, axis, axes) {
        if (!is_axis_placement(*axis))
            ir_fail(ctx, placement.span,
                    "a placement has R or S[axis] for each axis of the mesh, as in \"S[0], R\"");
        text_format(&text, "%s%s", text.length ? ", " : "", *axis);
    }
    return text_string(&text);
}

const IrType *distributed_type(IrContext *ctx, const IrType *tensor, Value mesh, Value placement) {
    const char *devices = mesh_text(ctx, mesh);
    return ir_distributed_type(ctx, tensor, devices, placement_text(ctx, placement));
}
