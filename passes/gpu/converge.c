#include "passes/gpu/converge.h"

#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "passes/lower/conditions.h"
#include "passes/lower/rewriting.h"

static const char together_key[] = "irc.together";

typedef struct {
    const GpuKernel *kernel;
    IrContext *ctx;
    Map varying;
    Map threads; /* Their ranges. */
} Converger;

const IrNode *gpu_together(IrContext *ctx, const IrNode *statement) {
    return gpu_annotate(ctx, together_key, 1, statement);
}

const IrNode *gpu_barrier(IrContext *ctx) {
    IrList scope = IR_LIST(ctx, ir_string(ctx, "shared"));
    return ir_evaluate(ctx, ir_gpu_call(ctx, IR_GPU_BARRIER, scope));
}

static IrWalkStep stop_at_mark(const IrNode *node, void *state) {
    (void)state;
    if (gpu_is_annotated(node, together_key))
        return IR_WALK_STOP;
    return ir_is_statement(node) ? IR_WALK_ENTER : IR_WALK_SKIP;
}

static bool has_mark(IrContext *ctx, const IrNode *node) {
    return !ir_walk(ctx, node, stop_at_mark, NULL);
}

static bool varies(const Converger *converger, const IrNode *node) {
    return lower_varies(converger->ctx, &converger->varying, node);
}

static const IrNode *drop_barrier(IrRewriter *rewriter, const IrNode *node) {
    if (!gpu_is_annotated(node, together_key))
        return ir_rewrite_children(rewriter, node);
    const IrEvaluate *evaluate = ir_as_evaluate(ir_as_annotate(node)->body);
    if (!evaluate || ir_gpu_operation(evaluate->value) != IR_GPU_BARRIER)
        ir_fail(rewriter->ctx, *(IrSpan *)rewriter->state,
                "threads reduce together in this loop, but may leave it at different times");
    return ir_nothing(rewriter->ctx);
}

/* A barrier may be there only for want of a proof, so a loop that cannot hold one goes without. */
static const IrNode *run_apart(const Converger *converger, const IrNode *active,
                               const IrNode *loop) {
    IrContext *ctx = converger->ctx;
    IrSpan span = loop->span.end ? loop->span : converger->kernel->span;
    loop = ir_rewrite(
        &(IrRewriter){.ctx = ctx, .state = &span, .on = {[IR_ANNOTATE] = drop_barrier}}, loop);
    ir_report(ctx, span, "warning",
              "threads may leave this loop at different times, so it gets no barrier, and they "
              "must not pass values to each other in it");
    return ir_if(ctx, active, loop, NULL);
}

/* Whether only some threads may break or continue. */
static bool jumps_apart(const Converger *converger, const IrNode *active, const IrNode *body) {
    IrContext *ctx = converger->ctx;
    IR_EACH (IrJump, jump, ir_collect(ctx, body, IR_JUMP)) {
        if (jump->jump_kind == IR_JUMP_RETURN)
            continue;
        IR_EACH (IrIf, branch, ir_collect(ctx, body, IR_IF))
            if (varies(converger, branch->condition) &&
                ir_contains(ctx, &branch->node, &jump->node))
                return true;
        if (active)
            return true;
    }
    return false;
}

/* Each of these runs `node` in the threads for which the pure `active` holds; NULL is all. */
static const IrNode *converge(Converger *converger, const IrNode *active, const IrNode *node);

/* A value that idle threads must not compute is zero in them. */
static const IrNode *when_active(IrContext *ctx, const IrNode *active, const IrNode *value) {
    if (!active || dtype_is_handle(ir_dtype(value)) || lower_is_safe_anywhere(ctx, value))
        return value;
    return ir_if_then_else(ctx, active, value, ir_int(ctx, ir_dtype(value), 0));
}

static const IrNode *converge_sequence(Converger *converger, const IrNode *active,
                                       IrList statements) {
    IrContext *ctx = converger->ctx;
    IrVector result = {0};
    for (int begin = 0, end; begin < statements.count; begin = end) {
        for (end = begin; end < statements.count && !has_mark(ctx, statements.items[end]);)
            end++;
        end += end == begin;
        const IrNode *run = ir_sequence(ctx, ir_list_slice(statements, begin, end));
        ir_push(ctx, &result, converge(converger, active, run));
    }
    return ir_sequence(ctx, ir_finish(result));
}

static const IrNode *converge_if(Converger *converger, const IrNode *active, const IrIf *branch) {
    IrContext *ctx = converger->ctx;
    const IrNode *condition = when_active(ctx, active, branch->condition);
    const IrNode *otherwise = branch->otherwise ? branch->otherwise : ir_nothing(ctx);
    if (!varies(converger, condition))
        return ir_if(ctx, condition, converge(converger, active, branch->then),
                     branch->otherwise ? converge(converger, active, otherwise) : NULL);
    /* The arms may overwrite what the condition reads. */
    const IrVar *var = ir_is_pure(condition) ? NULL : ir_scalar_var(ctx, "is_taken", DTYPE_BOOL);
    const IrNode *is_taken = var ? &var->node : condition;
    if (var)
        map_add(ctx->arena, &converger->varying, var);
    const IrNode *arms = ir_sequence(
        ctx, IR_LIST(ctx, converge(converger, ir_and(ctx, active, is_taken), branch->then),
                     converge(converger, ir_and(ctx, active, ir_not(ctx, is_taken)), otherwise)));
    return var ? ir_let(ctx, var, condition, arms) : arms;
}

/* Every thread runs as many iterations as the busiest. */
static const IrNode *converge_for(Converger *converger, const IrNode *active,
                                  const IrFor *original) {
    IrContext *ctx = converger->ctx;
    IrFor loop = *original;
    const IrNode *runs = active;
    loop.min = when_active(ctx, active, loop.min);
    loop.extent = when_active(ctx, active, loop.extent);
    if (varies(converger, loop.extent)) {
        const IrNode *most =
            arith_interval(converger->kernel->arith, loop.extent, &converger->threads).max;
        if (!most || varies(converger, most) || !ir_is_pure(loop.min) || !ir_is_pure(loop.extent))
            return run_apart(converger, active, &original->node);
        runs = ir_and(ctx, active, ir_lt(ctx, &loop.var->node, ir_add(ctx, loop.min, loop.extent)));
        loop.extent = most;
    }
    if (jumps_apart(converger, runs, loop.body))
        return run_apart(converger, active, &original->node);
    loop.body = converge(converger, runs, loop.body);
    return ir_commit(ctx, &loop.node);
}

/* The idle threads enter the block too, so its axes may leave their domains. */
static const IrNode *converge_block(Converger *converger, const IrNode *active,
                                    const IrBlock *block) {
    IrContext *ctx = converger->ctx;
    IrBlock draft = lower_without_regions(block);
    lower_fold_init(ctx, &draft);
    if (!active && !varies(converger, draft.predicate)) {
        draft.body = converge(converger, NULL, draft.body);
        return ir_commit(ctx, &draft.node);
    }
    const IrNode *body = ir_if(ctx, draft.predicate, draft.body, NULL);
    draft.body = converge(converger, active, body);
    draft.predicate = NULL;
    draft.axes = IR_EMPTY;
    body = ir_commit(ctx, &draft.node);
    for (int i = block->axes.count - 1; i >= 0; i--) {
        const IrAxis *axis = ir_as_axis(block->axes.items[i]);
        body = ir_let(ctx, axis->var, when_active(ctx, active, axis->value), body);
    }
    return body;
}

static const IrNode *converge(Converger *converger, const IrNode *active, const IrNode *node) {
    IrContext *ctx = converger->ctx;
    if (!has_mark(ctx, node))
        return ir_is_nothing(node) ? node : ir_if(ctx, active, node, NULL);
    if (gpu_is_annotated(node, together_key))
        return ir_as_annotate(node)->body;
    if (ir_as_sequence(node))
        return converge_sequence(converger, active, ir_as_sequence(node)->statements);
    if (ir_as_if(node))
        return converge_if(converger, active, ir_as_if(node));
    if (ir_as_for(node))
        return converge_for(converger, active, ir_as_for(node));
    if (ir_as_block(node))
        return converge_block(converger, active, ir_as_block(node));
    const IrLet *let = ir_as_let(node);
    if (let) {
        const IrNode *value = when_active(ctx, active, let->value);
        if (value != let->value)
            map_add(ctx->arena, &converger->varying, let->var);
        return ir_let(ctx, let->var, value, converge(converger, active, let->body));
    }
    const IrWhile *loop = ir_as_while(node);
    if (loop &&
        (active || varies(converger, loop->condition) || jumps_apart(converger, NULL, loop->body)))
        return run_apart(converger, active, node);
    return lower_with_body(ctx, node, converge(converger, active, lower_body_of(node)));
}

const IrNode *gpu_converge(const GpuKernel *kernel) {
    IrContext *ctx = kernel->ctx;
    if (!has_mark(ctx, kernel->body))
        return kernel->body;
    Converger converger = {kernel, ctx, gpu_find_varying(kernel), {0}};
    for (IrDimension dimension = IR_THREAD_X; dimension <= IR_THREAD_Z; dimension++) {
        const IrFor *loop = kernel->loops[dimension];
        if (loop)
            map_put(ctx->arena, &converger.threads, loop->var,
                    ir_range(ctx, loop->min, loop->extent));
    }
    return converge(&converger, NULL, kernel->body);
}
