/* Moves the checks of shapes that open a private kernel out to its calls:
 *     y = R.call_tir(cls.matmul, (a, b), ...), where matmul starts with `assert k == k_1`
 * becomes
 *     R.require(n == m); y = R.call_tir(cls.matmul, (a, b), ...)
 * A kernel with an assert cannot be fused, and models with symbolic sizes have many. */
#include <string.h>

#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "passes/graph/kernel_call.h"
#include "passes/graph/rewriter.h"

static bool is_shape_check(const IrNode *statement) {
    const IrAssert *check = ir_as_assert(statement);
    /* A brace would mean something in a format. */
    return check && ir_is_pure(check->condition) && check->message &&
           !strpbrk(check->message, "{}");
}

static IrList opening_checks(IrContext *ctx, const IrPrimFunc *kernel) {
    IrList statements = ir_open_body(ctx, kernel->body).statements;
    int count = 0;
    while (count < statements.count && is_shape_check(statements.items[count]))
        count++;
    return ir_list_slice(statements, 0, count);
}

/* Work on a weight may move ahead of the call, and so of its checks, if they are about its shape.
 */
static bool takes_symbolic_weight(GraphRewriter *rewriter, const IrKernelCall *call) {
    IR_EACH (IrNode, operand, ir_list_concat(rewriter->ctx, call->arguments, call->trailing))
        if (graph_is_known_ahead(rewriter, operand) &&
            ir_contains_kind(rewriter->ctx,
                             ir_is_tensor(operand) ? IR_NODE(operand->type) : operand, IR_VAR))
            return true;
    return false;
}

/* `state` counts, for each kernel with checks, the calls that could take them over. */
static const IrNode *count_call(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    const IrKernelCall *call = ir_as_kernel_call(binding->value);
    const IrPrimFunc *kernel =
        call ? ir_as_prim_func(ir_find_function(ctx, rewriter->pass->module, call->kernel->name))
             : NULL;
    KernelBinding bound;
    if (kernel && kernel->is_private && opening_checks(ctx, kernel).count &&
        !ir_attribute(rewriter->function->attributes, "Primitive") &&
        kernel_bind(ctx, &kernel->node, call, &bound) && !takes_symbolic_weight(rewriter, call))
        map_put_int(ctx->arena, rewriter->state, call->kernel,
                    map_get_int(rewriter->state, call->kernel) + 1);
    return NULL;
}

/* `state` is the set of kernels that give up their checks. */
static const IrNode *hoist(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    const IrKernelCall *call = ir_as_kernel_call(binding->value);
    KernelBinding bound;
    if (!call || !map_has(rewriter->state, call->kernel) ||
        !kernel_bind_call(ctx, rewriter->pass->module, binding->value, &bound))
        return NULL;
    IR_EACH (IrAssert, check, opening_checks(ctx, kernel_instantiate(ctx, &bound)))
        graph_emit(rewriter, "check",
                   op_call(ctx, "R.require",
                           IR_LIST(ctx, check->condition, ir_string(ctx, check->message)),
                           IR_EMPTY));
    return NULL;
}

static const IrNode *without_checks(IrContext *ctx, const IrPrimFunc *kernel) {
    IrKernelBody body = ir_open_body(ctx, kernel->body);
    body.statements =
        ir_list_slice(body.statements, opening_checks(ctx, kernel).count, body.statements.count);
    IrPrimFunc draft = *kernel;
    draft.body = ir_close_body(ctx, body);
    return ir_commit(ctx, &draft.node);
}

static const IrModule *hoist_shape_checks(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    Map calls = {0}, chosen = {0};
    graph_rewrite(pass, module, (GraphRules){.rule = count_call, .state = &calls});
    if (!calls.count)
        return module;
    Map uses = graph_count_uses(ctx, &module->node), named = {0};
    /* A string may name a kernel too, as in call_extern. */
    IR_EACH (IrString, string, ir_collect(ctx, &module->node, IR_STRING))
        map_add(ctx->arena, &named, string->text);
    IR_EACH (IrExtern, external, ir_collect(ctx, &module->node, IR_EXTERN))
        map_add(ctx->arena, &named, external->symbol);
    VECTOR_EACH (const MapEntry, kernel, calls)
        if (map_get_int(&calls, kernel->key) == map_get_int(&uses, kernel->key) &&
            !map_has(&named, ir_name(kernel->key)))
            map_add(ctx->arena, &chosen, kernel->key);
    IrModuleEditor editor = ir_edit_module(
        ctx, graph_rewrite(pass, module, (GraphRules){.rule = hoist, .state = &chosen}));
    VECTOR_EACH (const MapEntry, kernel, chosen)
        ir_editor_put(
            &editor,
            without_checks(ctx, ir_as_prim_func(ir_editor_find(&editor, ir_name(kernel->key)))));
    return ir_editor_finish(&editor);
}

const PassInfo pass_hoist_shape_checks = {
    .name = "HoistShapeChecks",
    .summary = "Moves a kernel's checks of shapes out to its calls, so that it can be fused.",
    .on_module = hoist_shape_checks,
};
