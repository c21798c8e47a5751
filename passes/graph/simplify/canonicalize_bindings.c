/* Looks through bindings that compute nothing:
 *     t = (a, b); c = t[0]; d = R.match_cast(c, <a's type>); e = R.exp(d)    =>    e = R.exp(a)
 * A tuple that is rebuilt from all the fields of another becomes that other. A symbolic dimension
 * that a cast takes from a literal becomes that literal. */
#include "passes/graph/rewriter.h"

#include "ir/types/relation.h"
#include "ir/verify.h"
#include "passes/graph/function.h"

/* The tuple whose fields, in order, make up `tuple`; or NULL. */
static const IrNode *source_of_fields(GraphRewriter *rewriter, const IrTuple *tuple) {
    const IrNode *source = NULL;
    for (int i = 0; i < tuple->fields.count; i++) {
        const IrField *field = ir_as_field(graph_resolve(rewriter, tuple->fields.items[i]));
        if (!field || field->index != i || (source && field->tuple != source))
            return NULL;
        source = field->tuple;
    }
    return source && source->type == tuple->node.type ? source : NULL;
}

static const IrNode *canonicalize(GraphRewriter *rewriter, const IrBinding *binding) {
    const IrNode *value = binding->value;
    const IrField *field = ir_as_field(value);
    const IrTuple *tuple = field ? ir_as_tuple(graph_resolve(rewriter, field->tuple)) : NULL;
    if (tuple)
        value = tuple->fields.items[field->index];
    else if (ir_as_tuple(value) && source_of_fields(rewriter, ir_as_tuple(value)))
        value = source_of_fields(rewriter, ir_as_tuple(value));
    if (!ir_is_atom(value) || !value->type)
        return NULL;
    return ir_type_fit(rewriter->ctx, value->type, binding->var->node.type) == IR_FIT_ALWAYS ? value
                                                                                             : NULL;
}

/* Has `literals` replace each symbol that the cast takes from a literal, unless it is in `seen`. */
static void note_literals(IrRewriter *literals, const IrBinding *cast, const Map *seen) {
    IrInstance instance = {0};
    ir_instance_match(literals->ctx, &instance, cast->var->node.type, cast->value->type);
    VECTOR_EACH (MapEntry, entry, instance.values)
        if (ir_as_int(entry->value) && !map_has(seen, entry->key))
            ir_replace(literals, entry->key,
                       ir_cast(literals->ctx, ir_dtype(entry->key), entry->value));
}

/* Only the outermost scope is searched, since two arms may each give a symbol their own value. */
static const IrNode *with_literals(IrContext *ctx, const IrFunction *function) {
    IrRewriter literals = {.ctx = ctx};
    Map seen = {0};
    IR_EACH (IrNode, parameter, function->parameters) {
        map_add(ctx->arena, &seen, parameter);
        graph_add_uses(ctx, &seen, IR_NODE(parameter->type));
    }
    IR_EACH (IrBinding, binding, function->body->bindings) {
        if (binding->is_cast)
            note_literals(&literals, binding, &seen);
        graph_add_uses(ctx, &seen, &binding->node);
        graph_add_uses(ctx, &seen, IR_NODE(binding->var->node.type));
    }
    return literals.replacements.count ? ir_rewrite(&literals, &function->node) : NULL;
}

typedef struct {
    const IrModule *module;
    const IrFunction *function;
} Folding;

/* Fails if the literals do not suit some call or cast, which may be in an arm that never runs. */
static void fold_dimensions(IrContext *ctx, void *state) {
    Folding *folding = state;
    const IrFunction *function = ir_as_function(with_literals(ctx, folding->function));
    if (!function)
        return;
    IrModuleEditor editor = ir_edit_module(ctx, folding->module);
    ir_editor_put(&editor, IR_NODE(graph_sharpen_types(ctx, function)));
    const IrModule *folded = ir_editor_finish(&editor);
    ir_verify(ctx, folded);
    folding->module = folded;
}

static const IrModule *canonicalize_bindings(const PassContext *pass, const IrModule *module) {
    Folding folding = {module};
    IR_EACH (IrNode, function, module->functions)
        if ((folding.function = ir_as_function(function)))
            ir_try(pass->ctx, fold_dimensions, &folding);
    pass->ctx->error = NULL;
    return graph_rewrite(pass, folding.module, (GraphRules){.rule = canonicalize});
}

const PassInfo pass_canonicalize_bindings = {
    .name = "CanonicalizeBindings",
    .summary = "Replaces aliases, fields of known tuples and needless casts with their values.",
    .on_module = canonicalize_bindings,
};
