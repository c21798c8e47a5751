/* Moves the work on a model's embedded weights into a function that `compile` runs, compiled:
 *     f(x):  t = R.permute_dims(metadata[0]); return R.matmul(x, t)
 * becomes
 *     f(x):  t = cls.f_constants()[0]; return R.matmul(x, t)
 *     f_constants():  return (R.permute_dims(metadata[0]),)
 * A function with num_input is left to LiftTransformParams, which takes this work along. */
#include "ir/attribute.h"
#include "passes/graph/function.h"
#include "passes/graph/rewriter.h"
#include "passes/graph/weights/weights.h"

enum {
    /* How many times larger than the constants that it comes from a result may be, as when it is
     * padded or transformed for Winograd's algorithm. */
    GROWTH_LIMIT = 8,
    /* Fewer elements do not repay the compiling of a second program. */
    SMALLEST_WORTH_LIFTING = 1 << 12,
};

typedef struct {
    IrContext *ctx;
    IrModuleEditor editor;
    Map overwritten;
} Lifting;

/* The bindings that depend on constants alone. */
typedef struct {
    IrScopeBuilder builder;
    Map origins;  /* Each variable to one more than the elements of the constants behind it. */
    int64_t work; /* The elements that their calls compute. */
} Constants;

static bool calls_constants(const Lifting *lifting, const IrNode *value) {
    const IrNode *callee = ir_as_call(value) ? ir_as_call(value)->callee : NULL;
    const IrNode *function =
        ir_as_global(callee) ? ir_editor_find(&lifting->editor, ir_name(callee)) : NULL;
    return function && ir_attribute(ir_function_attributes(function), IR_KEY_IS_CONSTANT);
}

/* The elements of the constants behind `value`, or -1 if compiling cannot run it. */
static int64_t origin_size(const Lifting *lifting, const Constants *constants,
                           const IrNode *value) {
    if (calls_constants(lifting, value))
        return graph_total_elements(value->type);
    const IrCall *call = ir_as_call(value);
    if (call && (!call->op || op_is_collective(call->op)))
        return -1;
    int64_t largest = 0, sum = 0;
    IR_EACH (IrNode, operand, graph_operands(lifting->ctx, value)) {
        const IrConstant *constant = ir_as_constant(operand);
        if (ir_as_extern(operand) || ir_as_global(operand) || (constant && !constant->tensor->data))
            return -1;
        int64_t inherited = map_get_int(&constants->origins, operand) - 1;
        largest = inherited > largest ? inherited : largest;
        sum += constant ? graph_total_elements(operand->type) : 0;
    }
    return largest + sum;
}

static Constants find_constants(const Lifting *lifting, const IrFunction *function) {
    IrContext *ctx = lifting->ctx;
    Constants constants = {.builder = {.ctx = ctx}};
    IR_EACH (IrBinding, binding, function->body->bindings) {
        if (!graph_needs_only(ctx, lifting->editor.original, &lifting->overwritten, binding,
                              &constants.origins))
            continue;
        int64_t origin = origin_size(lifting, &constants, binding->value);
        int64_t size = graph_total_elements(binding->var->node.type);
        if (origin < 0 || size < 0 || size > GROWTH_LIMIT * origin + SMALLEST_WORTH_LIFTING)
            continue;
        /* What comes from no constant, as R.arange does, counts as one itself. */
        origin = origin ? origin : size;
        map_put_int(ctx->arena, &constants.origins, binding->var, origin + 1);
        ir_push(ctx, &constants.builder.bindings, &binding->node);
        bool is_call = ir_as_call(binding->value) || ir_as_kernel_call(binding->value);
        if (is_call && !calls_constants(lifting, binding->value))
            constants.work += size > origin ? size : origin;
    }
    return constants;
}

/* Adds the function that returns `values`, and returns a call of it. */
static const IrNode *call_new_function(Lifting *lifting, const IrFunction *owner,
                                       Constants *constants, IrList values) {
    IrContext *ctx = lifting->ctx;
    IrFunction draft = {
        .name = graph_unused_name(&lifting->editor,
                                  arena_format(ctx->arena, "%s_constants", owner->name)),
        .attributes = IR_LIST(ctx, ir_entry(ctx, IR_KEY_IS_CONSTANT, ir_bool(ctx, true))),
        .body = ir_finish_scope(&constants->builder, ir_tuple(ctx, values)),
        .is_private = true,
        .is_pure = true};
    const IrFunction *function =
        graph_remove_dead(ctx, lifting->editor.original, &lifting->overwritten, &(Map){0},
                          graph_infer_function(ctx, draft));
    ir_editor_put(&lifting->editor, IR_NODE(graph_copy_function(ctx, function)));
    return ir_new_call(
        ctx, ctx->span,
        (IrCall){.node.type = function->result, .callee = IR_NODE(ir_global(ctx, draft.name))});
}

static void lift(Lifting *lifting, const IrFunction *function) {
    IrContext *ctx = lifting->ctx;
    Constants constants = find_constants(lifting, function);
    if (constants.work <= SMALLEST_WORTH_LIFTING)
        return;
    GraphRemainder remainder = graph_remainder(ctx, function->body, &constants.origins, &(Map){0});
    if (!remainder.lifted.count)
        return;
    IrScopeBuilder body = {
        .ctx = ctx, .in_dataflow = ir_as_binding(function->body->bindings.items[0])->in_dataflow};
    const IrNode *tuple = ir_emit(
        &body, "constants", call_new_function(lifting, function, &constants, remainder.lifted));
    for (int i = 0; i < remainder.lifted.count; i++)
        ir_emit_as(&body, ir_as_var(remainder.lifted.items[i]), ir_field(ctx, tuple, i));
    ir_push_all(ctx, &body.bindings, remainder.body->bindings);
    IrFunction draft = *function;
    draft.body = ir_finish_scope(&body, remainder.body->result);
    ir_editor_put(&lifting->editor, ir_commit(ctx, &draft.node));
}

static const IrModule *lift_constants(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    Lifting lifting = {ctx, ir_edit_module(ctx, module), graph_find_overwritten(ctx, module)};
    IR_EACH (IrNode, node, module->functions) {
        IrList attributes = ir_function_attributes(node);
        ctx->span = node->span;
        if (ir_as_function(node) && !ir_attribute(attributes, IR_KEY_NUM_INPUT) &&
            !ir_attribute(attributes, IR_KEY_IS_CONSTANT) && !ir_attribute(attributes, "Primitive"))
            lift(&lifting, ir_as_function(node));
    }
    return ir_editor_finish(&lifting.editor);
}

const PassInfo pass_lift_constants = {
    .name = "LiftConstants",
    .summary = "Moves the work on large constants into a function that runs at compile time.",
    .on_module = lift_constants,
};
