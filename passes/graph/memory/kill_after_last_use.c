/* Releases each allocation of a scope as soon as nothing needs its memory:
 *     a = R.builtin.alloc_tensor(...)
 *     cls.f(a, b)                        =>    the same, and then R.memory.kill_tensor(a)
 * A storage is released after the last tensor in it. So is the result of an elementwise operator;
 * for other tensors, run CallTIRRewrite first. */
#include "passes/pass.h"

#include "ir/ops/op.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/graph/function.h"
#include "passes/graph/memory/lifetime.h"

static const struct {
    const char *allocation, *release;
} releases[] = {
    {"R.builtin.alloc_tensor", "R.memory.kill_tensor"},
    {"R.memory.alloc_tensor", "R.memory.kill_tensor"},
    {"R.memory.alloc_storage", "R.memory.kill_storage"},
    {"R.vm.alloc_tensor", "R.vm.kill_object"},
    {"R.vm.alloc_storage", "R.vm.kill_object"},
};

typedef struct {
    IrContext *ctx;
    Map released; /* The variables that the function releases already. */
    int count;    /* The releases added. */
} Releases;

/* The operator that releases what `value` allocates, or NULL. */
static const char *release_for(const IrNode *value) {
    for (int i = 0; i < COUNT_OF(releases); i++)
        if (op_as_call(value, releases[i].allocation))
            return releases[i].release;
    const OpInfo *op = ir_as_call(value) ? ir_as_call(value)->op : NULL;
    return op && op_is_elementwise(op) && ir_is_tensor(value) ? "R.memory.kill_tensor" : NULL;
}

static IrWalkStep note_release(const IrNode *node, void *state) {
    Releases *found = state;
    for (int i = 0; i < COUNT_OF(releases); i++) {
        const IrCall *call = op_as_call(node, releases[i].release);
        if (call)
            map_add(found->ctx->arena, &found->released, call->arguments.items[0]);
    }
    return IR_WALK_ENTER;
}

static const IrNode *rewrite_scope(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Releases *found = rewriter->state;
    const IrScope *scope = ir_as_scope(ir_rewrite_children(rewriter, node));
    Lifetimes lifetimes = lifetimes_of_scope(ctx, scope);
    Map settled = {0};
    VECTOR_EACH (MapEntry, entry, lifetimes.by_variable)
        if (map_has(&found->released, entry->key))
            map_add(ctx->arena, &settled, entry->value);
    IrVector *dying = ARENA_ARRAY(ctx->arena, IrVector, lifetimes.end + 1);
    IrScopeBuilder builder = {.ctx = ctx};
    IrVector due = {0};
    for (int time = 0; time < lifetimes.end; time++) {
        const IrBinding *binding = ir_as_binding(scope->bindings.items[time]);
        const Lifetime *lifetime = lifetime_of(&lifetimes, &binding->var->node);
        if (release_for(binding->value) && !binding->in_dataflow && !map_has(&settled, lifetime))
            ir_push(ctx, &dying[lifetime->last], &binding->node);
        ir_push(ctx, &builder.bindings, &binding->node);
        ir_push_all(ctx, &due, ir_finish(dying[time]));
        /* A release is impure, and so waits for the end of a dataflow block. */
        if (time + 1 < lifetimes.end && ir_as_binding(scope->bindings.items[time + 1])->in_dataflow)
            continue;
        ctx->span = binding->node.span;
        while (due.count > 0) {
            const IrBinding *dead = ir_as_binding(due.items[--due.count]);
            IrList arguments = IR_LIST(ctx, &dead->var->node);
            ir_emit(&builder, "_", op_call(ctx, release_for(dead->value), arguments, IR_EMPTY));
            found->count++;
        }
    }
    return IR_NODE(ir_finish_scope(&builder, scope->result));
}

static const IrNode *rewrite_function(IrRewriter *rewriter, const IrNode *node) {
    const Releases *found = rewriter->state;
    int before = found->count;
    const IrNode *function = ir_rewrite_children(rewriter, node);
    return found->count == before ? node : graph_allow_effects(rewriter->ctx, function);
}

static const IrNode *run(const PassContext *pass, const IrFunction *function) {
    Releases found = {.ctx = pass->ctx};
    ir_walk(pass->ctx, &function->node, note_release, &found);
    IrRewriter rewriter = {.ctx = pass->ctx,
                           .state = &found,
                           .on = {[IR_FUNCTION] = rewrite_function, [IR_SCOPE] = rewrite_scope}};
    return ir_rewrite(&rewriter, &function->node);
}

const PassInfo pass_kill_after_last_use = {
    .name = "KillAfterLastUse",
    .summary = "Releases each tensor and storage that a function allocates after its last use.",
    .on_function = run,
};
