/* Shortens the tuple that a private function returns to the fields that its callers read:
 *     def f(x): return (a, b, c)        def f(x): return (b,)
 *     t = cls.f(x); y = t[1]      =>    t = cls.f(x); y = t[0]
 * A caller that uses the tuple whole, to return it or to pass it on, uses every field. */
#include "ir/traversal/walk.h"
#include "passes/graph/function.h"
#include "passes/graph/uses.h"
#include "passes/pass.h"

typedef struct {
    int count;
    bool *is_read;
    int *positions; /* Of each field that is read, in the shorter tuple. NULL if all are. */
} Outputs;

typedef struct {
    Map of_function; /* Global to Outputs. */
    Map of_var;      /* The variable of a call to the callee's Outputs. */
} Shortening;

static bool is_tuple(const IrType *type) { return type && type->type_kind == IR_TYPE_TUPLE; }

static void find_candidates(IrContext *ctx, const IrModule *module, Shortening *shortening) {
    Map internal = graph_find_internal(ctx, module), uses = graph_count_uses(ctx, &module->node);
    VECTOR_EACH (MapEntry, entry, internal) {
        const IrFunction *function = entry->value;
        if (!map_has(&uses, entry->key) || !is_tuple(function->result) ||
            !is_tuple(function->body->result->type))
            continue;
        Outputs *outputs = ARENA_NEW(ctx->arena, Outputs);
        outputs->count = function->result->fields.count;
        outputs->is_read = ARENA_ARRAY(ctx->arena, bool, outputs->count);
        map_put(ctx->arena, &shortening->of_function, entry->key, outputs);
    }
}

static void find_reads(IrContext *ctx, const IrModule *module, Shortening *shortening) {
    Map other_uses = graph_count_uses(ctx, &module->node);
    IR_EACH (IrBinding, binding, ir_collect(ctx, &module->node, IR_BINDING)) {
        const IrCall *call = ir_as_call(binding->value);
        const IrField *field = ir_as_field(binding->value);
        Outputs *made = call && !call->op ? map_get(&shortening->of_function, call->callee) : NULL;
        Outputs *read = field ? map_get(&shortening->of_var, field->tuple) : NULL;
        if (made)
            map_put(ctx->arena, &shortening->of_var, binding->var, made);
        if (made && (binding->is_cast || !is_tuple(binding->var->node.type)))
            map_add(ctx->arena, &other_uses, binding->var);
        if (read && is_tuple(field->tuple->type)) {
            read->is_read[field->index] = true;
            map_put_int(ctx->arena, &other_uses, field->tuple,
                        map_get_int(&other_uses, field->tuple) - 1);
        }
    }
    VECTOR_EACH (MapEntry, entry, shortening->of_var) {
        const Outputs *outputs = entry->value;
        for (int i = 0; i < outputs->count && map_has(&other_uses, entry->key); i++)
            outputs->is_read[i] = true;
    }
}

static void number_fields(IrContext *ctx, Outputs *outputs) {
    int *positions = ARENA_ARRAY(ctx->arena, int, outputs->count), kept = 0;
    for (int i = 0; i < outputs->count; i++)
        positions[i] = outputs->is_read[i] ? kept++ : -1;
    outputs->positions = kept < outputs->count ? positions : NULL;
}

static const Outputs *shortened(const Map *map, const void *key) {
    const Outputs *outputs = map_get(map, key);
    return outputs && outputs->positions ? outputs : NULL;
}

static const IrType *shorten_type(IrContext *ctx, const Outputs *outputs, const IrType *type) {
    IrVector fields = {0};
    for (int i = 0; i < outputs->count; i++)
        if (outputs->is_read[i])
            ir_push(ctx, &fields, type->fields.items[i]);
    return ir_tuple_type(ctx, ir_finish(fields));
}

static const IrNode *shorten_call(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const Shortening *shortening = rewriter->state;
    const IrVar *var = ir_as_binding(node)->var;
    const Outputs *outputs = shortened(&shortening->of_var, var);
    if (!outputs)
        return ir_rewrite_children(rewriter, node);
    IrBinding draft = *ir_as_binding(node);
    IrCall call = *ir_as_call(draft.value);
    call.node.type = shorten_type(ctx, outputs, var->node.type);
    draft.value = ir_commit(ctx, &call.node);
    draft.var = ir_var(ctx, var->name, call.node.type);
    ir_replace(rewriter, &var->node, &draft.var->node);
    return ir_commit(ctx, &draft.node);
}

static const IrNode *renumber_field(IrRewriter *rewriter, const IrNode *node) {
    const Shortening *shortening = rewriter->state;
    const IrField *field = ir_as_field(node);
    const Outputs *outputs = shortened(&shortening->of_var, field->tuple);
    return outputs ? ir_field(rewriter->ctx, ir_rewrite(rewriter, field->tuple),
                              outputs->positions[field->index])
                   : node;
}

static const IrNode *shorten_result(IrContext *ctx, const Outputs *outputs,
                                    const IrFunction *function) {
    IrScopeBuilder builder = {.ctx = ctx};
    ir_push_all(ctx, &builder.bindings, function->body->bindings);
    const IrNode *tuple = function->body->result;
    IR_EACH (IrBinding, binding, function->body->bindings)
        if (&binding->var->node == tuple && ir_as_tuple(binding->value) && !binding->is_cast)
            tuple = binding->value;
    IrVector fields = {0};
    for (int i = 0; i < outputs->count; i++) {
        if (!outputs->is_read[i])
            continue;
        const IrNode *field = ir_field(ctx, tuple, i);
        ir_push(ctx, &fields, ir_is_atom(field) ? field : ir_emit(&builder, "output", field));
    }
    IrFunction draft = *function;
    draft.result = shorten_type(ctx, outputs, function->result);
    draft.body = ir_finish_scope(&builder, ir_tuple(ctx, ir_finish(fields)));
    return ir_commit(ctx, &draft.node);
}

static const IrModule *remove_unused_outputs(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    Shortening shortening = {0};
    find_candidates(ctx, module, &shortening);
    find_reads(ctx, module, &shortening);
    VECTOR_EACH (MapEntry, entry, shortening.of_function)
        number_fields(ctx, (Outputs *)entry->value);
    IrRewriter rewriter = {.ctx = ctx,
                           .state = &shortening,
                           .on = {[IR_BINDING] = shorten_call, [IR_FIELD] = renumber_field}};
    module = graph_rewrite_functions(&rewriter, module);

    IrModuleEditor editor = ir_edit_module(ctx, module);
    Map overwritten = graph_find_overwritten(ctx, module);
    VECTOR_EACH (MapEntry, entry, shortening.of_function) {
        if (!shortened(&shortening.of_function, entry->key))
            continue;
        const IrNode *function = ir_editor_find(&editor, ir_name(entry->key));
        function = shorten_result(ctx, entry->value, ir_as_function(function));
        ir_editor_put(&editor, IR_NODE(graph_remove_dead(ctx, module, &overwritten, &(Map){0},
                                                         ir_as_function(function))));
    }
    return ir_editor_finish(&editor);
}

const PassInfo pass_remove_unused_outputs = {
    .name = "RemoveUnusedOutputs",
    .summary = "Drops the fields of a private function's result that no caller reads.",
    .on_module = remove_unused_outputs,
};
