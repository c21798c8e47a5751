/* Writes out the shapes that a program computes with tensor operators. For x of shape (n, 8, 4):
 *     s = R.take(R.shape_to_tensor(R.shape_of(x)), R.const([0]))
 *     y = R.reshape(x, R.tensor_to_shape(R.concat((s, R.const([32])))))
 * becomes
 *     y = R.reshape(x, R.shape([n, 32]))
 * Later types are inferred again, so that those operators can be fused and scheduled. The bindings
 * that computed the shape are left to DeadCodeElimination. */
#include "ir/analysis/elements.h"
#include "ir/types/relation.h"
#include "passes/graph/function.h"
#include "passes/graph/rewriter.h"

typedef struct {
    IrRewriter rewriter;
    IrElements elements;
    const Map *overwritten;
    Map bound; /* The symbolic variables that have a value so far. */
    const IrFunction *function;
} Folding;

static void bind_symbols(Folding *folding, const IrNode *var) {
    IrContext *ctx = folding->rewriter.ctx;
    IR_EACH (IrNode, symbol, ir_symbols_bound_by(ctx, var))
        map_add(ctx->arena, &folding->bound, symbol);
    if (ir_is_scalar(var))
        map_add(ctx->arena, &folding->bound, var);
    else if (ir_is_tensor(var))
        arith_assume_shape(folding->elements.arith, var->type->shape);
}

/* The shape that a call of R.tensor_to_shape gives, or NULL. One with a negative dimension is left
 * to fail when it runs. */
static const IrNode *known_shape(Folding *folding, const IrNode *value) {
    IrContext *ctx = folding->rewriter.ctx;
    const IrCall *call = op_as_call(value, "R.tensor_to_shape");
    IrList elements;
    if (!call || !ir_elements_of(&folding->elements, call->arguments.items[0], &elements))
        return NULL;
    IrVector dimensions = {0};
    IR_EACH (IrNode, element, elements) {
        const IrNode *dimension = ir_cast(ctx, DTYPE_INT64, element);
        if (!arith_prove(folding->elements.arith, ir_binary_int(ctx, IR_GE, dimension, 0)))
            return NULL;
        ir_push(ctx, &dimensions, dimension);
    }
    return ir_shape(ctx, ir_finish(dimensions));
}

/* A cast that named the dimensions of a value now has them at hand, and only checks the rest. */
static void settle_symbols(Folding *folding, const IrBinding *cast) {
    const IrNode *value = ir_rewrite(&folding->rewriter, cast->value);
    IrList names = cast->var->node.type->shape;
    if (value->type == cast->value->type || !value->type->has_shape ||
        value->type->shape.count != names.count)
        return;
    for (int i = 0; i < names.count; i++)
        if (ir_as_var(names.items[i]) &&
            map_add(folding->rewriter.ctx->arena, &folding->bound, names.items[i]))
            ir_replace(&folding->rewriter, names.items[i], value->type->shape.items[i]);
}

/* Returns NULL for a binding whose uses now hold its value. */
static const IrNode *fold_binding(Folding *folding, const IrBinding *original) {
    IrRewriter *rewriter = &folding->rewriter;
    if (original->is_cast)
        settle_symbols(folding, original);
    bool has_changes = rewriter->replacements.count > 0;
    const IrBinding *binding =
        has_changes ? ir_as_binding(ir_rewrite(rewriter, &original->node)) : original;
    const IrNode *var = &binding->var->node, *value = binding->value;
    const IrNode *shape =
        ir_as_shape(value) && binding != original ? value : known_shape(folding, value);
    if (shape && ir_type_fit(rewriter->ctx, shape->type, var->type) == IR_FIT_ALWAYS) {
        ir_replace(rewriter, &original->var->node, shape);
        return NULL;
    }
    IrList elements;
    if (value->type == var->type && !map_has(folding->overwritten, original->var) &&
        ir_elements_of(&folding->elements, value, &elements))
        ir_elements_set(&folding->elements, var, elements);
    bind_symbols(folding, var);
    return &binding->node;
}

static void fold_function(IrContext *ctx, void *state) {
    Folding *folding = state;
    IrFunction draft = *folding->function;
    IR_EACH (IrNode, parameter, draft.parameters)
        bind_symbols(folding, parameter);
    IrScopeBuilder body = {.ctx = ctx};
    IR_EACH (IrBinding, binding, draft.body->bindings) {
        const IrNode *folded = fold_binding(folding, binding);
        if (folded)
            ir_push(ctx, &body.bindings, folded);
    }
    if (!folding->rewriter.replacements.count)
        return;
    draft.body = ir_finish_scope(&body, ir_rewrite(&folding->rewriter, draft.body->result));
    const IrFunction *inferred = graph_infer_function(ctx, draft);
    bool says_more = ir_type_fit(ctx, inferred->result, draft.result) == IR_FIT_ALWAYS;
    folding->function = says_more ? inferred : ir_as_function(ir_commit(ctx, &draft.node));
}

static bool computes_shapes(const IrFunction *function) {
    IR_EACH (IrBinding, binding, function->body->bindings)
        if (op_as_call(binding->value, "R.tensor_to_shape"))
            return true;
    return false;
}

static const IrModule *fold_shape_arithmetic(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    IrModuleEditor editor = ir_edit_module(ctx, module);
    IR_EACH (IrNode, node, module->functions) {
        if (!ir_as_function(node) || !computes_shapes(ir_as_function(node)))
            continue;
        Map overwritten = graph_find_overwritten(ctx, module);
        Folding folding = {.rewriter = {.ctx = ctx, .on = {[IR_BINDING] = graph_sharpen_binding}},
                           .elements = {ctx, arith_create(ctx)},
                           .overwritten = &overwritten,
                           .function = ir_as_function(node)};
        /* A shape that turns out not to suit its operator is left for the program to report. */
        if (ir_try(ctx, fold_function, &folding))
            ir_editor_put(&editor, &folding.function->node);
        ctx->error = NULL;
    }
    return ir_editor_finish(&editor);
}

const PassInfo pass_fold_shape_arithmetic = {
    .name = "FoldShapeArithmetic",
    .summary = "Replaces shapes that tensor operators compute with symbolic ones.",
    .on_module = fold_shape_arithmetic,
};
