#include "passes/graph/weights/transform.h"

#include "ir/attribute.h"
#include "ir/types/relation.h"
#include "passes/graph/function.h"
#include "passes/graph/uses.h"
#include "passes/graph/weights/weights.h"

GraphWeightEditor graph_edit_weights(IrContext *ctx, const IrModule *module) {
    return (GraphWeightEditor){ir_edit_module(ctx, module), graph_count_uses(ctx, &module->node),
                               graph_find_overwritten(ctx, module)};
}

static const char *usual_name(IrContext *ctx, const char *function_name) {
    return ir_intern(ctx, arena_format(ctx->arena, "%s_" GRAPH_TRANSFORM_SUFFIX, function_name));
}

static const IrType *weights_type(IrContext *ctx, const IrFunction *function) {
    return ir_tuple_type(ctx, ir_types_of(ctx, graph_weights(function)));
}

static bool gives_weights(IrContext *ctx, const IrFunction *transform, const IrFunction *function) {
    const IrType *given = transform->body->result->type, *taken = weights_type(ctx, function);
    return given->type_kind == IR_TYPE_TUPLE && ir_type_fit(ctx, given, taken) != IR_FIT_NEVER;
}

IrList graph_find_transforms(IrModuleEditor *editor, const IrFunction *function) {
    IrContext *ctx = editor->ctx;
    const char *names[] = {ir_string_attribute(function->attributes, IR_KEY_TRANSFORM),
                           usual_name(ctx, function->name)};
    IrList transforms = IR_EMPTY;
    for (int i = 0; i < COUNT_OF(names); i++) {
        const IrNode *found = names[i] ? ir_editor_find(editor, names[i]) : NULL;
        if (ir_as_function(found) && ir_list_find(transforms, found) < 0 &&
            gives_weights(ctx, ir_as_function(found), function))
            transforms = ir_list_append(ctx, transforms, found);
    }
    return transforms;
}

const IrFunction *graph_add_transform(IrModuleEditor *editor, const IrFunction *function) {
    IrContext *ctx = editor->ctx;
    const char *name = usual_name(ctx, function->name);
    while (ir_editor_find(editor, name))
        name = usual_name(ctx, name);
    const IrNode *parameter = IR_NODE(ir_var(ctx, "params", weights_type(ctx, function)));
    IrFunction identity = {.name = name,
                           .parameters = IR_LIST(ctx, parameter),
                           .attributes =
                               IR_LIST(ctx, ir_entry(ctx, IR_KEY_NUM_INPUT, ir_int64(ctx, 0))),
                           .body = ir_finish_scope(&(IrScopeBuilder){.ctx = ctx}, parameter),
                           .is_pure = true};
    ir_editor_put(editor, IR_NODE(graph_copy_function(ctx, graph_infer_function(ctx, identity))));

    IrVector names = {0};
    IR_EACH (IrNode, weight, graph_weights(function))
        ir_push(ctx, &names, ir_string(ctx, ir_name(weight)));
    const IrNode *marked =
        ir_function_with_attribute(ctx, &function->node, IR_KEY_TRANSFORM, ir_string(ctx, name));
    return ir_as_function(ir_function_with_attribute(ctx, marked, IR_KEY_WEIGHT_NAMES,
                                                     ir_array(ctx, ir_finish(names))));
}

static const IrFunction *extend(IrModuleEditor *editor, const IrFunction *transform,
                                const IrFunction *step, const Map *overwritten) {
    IrContext *ctx = editor->ctx;
    IrScopeBuilder builder = {.ctx = ctx, .module = editor, .in_dataflow = true};
    ir_push_all(ctx, &builder.bindings, transform->body->bindings);
    IrVector weights = {0};
    IR_EACH (IrVar, parameter, step->parameters) {
        const IrNode *weight = ir_field(ctx, transform->body->result, weights.count);
        ir_push(ctx, &weights,
                ir_is_atom(weight) ? weight : ir_emit(&builder, parameter->name, weight));
    }
    IrFunction draft = *transform;
    draft.body = ir_finish_scope(&builder, graph_inline(&builder, step, ir_finish(weights)));
    return graph_remove_dead(ctx, editor->original, overwritten, &(Map){0},
                             graph_infer_function(ctx, draft));
}

void graph_extend_transforms(GraphWeightEditor *weights, const IrFunction *function,
                             const IrFunction *step) {
    IrModuleEditor *editor = &weights->editor;
    IR_EACH (IrFunction, transform, graph_find_transforms(editor, function))
        ir_editor_put(editor, IR_NODE(extend(editor, transform, step, &weights->overwritten)));
}

bool graph_can_change_weights(GraphWeightEditor *weights, const IrFunction *function) {
    IrModuleEditor *editor = &weights->editor;
    IrContext *ctx = editor->ctx;
    if (!graph_has_weights(function))
        return false;
    IR_EACH (IrNode, changed,
             ir_list_append(ctx, graph_find_transforms(editor, function), &function->node))
        if (map_has(&weights->uses, ir_global(ctx, ir_name(changed))))
            return false;
    const IrNode *type = IR_NODE(weights_type(ctx, function));
    Map bound = {0};
    IR_EACH (IrNode, symbol, ir_symbols_bound_by(ctx, type))
        map_add(ctx->arena, &bound, symbol);
    /* A scalar weight that a type mentions cannot move into a tuple. */
    Map mentioned =
        graph_count_uses(ctx, IR_NODE(ir_tuple_type(ctx, ir_types_of(ctx, function->parameters))));
    IR_EACH (IrNode, weight, graph_weights(function))
        if (map_has(&mentioned, weight))
            return false;
    return graph_uses_only(ctx, type, &bound);
}
