/* Moves each allocation into the innermost loop that holds all its uses and carries none of its
 * values from one iteration to the next:
 *     T = alloc(8, 8)                      for i in range(8):
 *     for i in range(8):            =>         T = alloc(8, 8)
 *         T[i, 0] = ...; ... T[i, 0]           T[i, 0] = ...; ... T[i, 0]
 * A parallel loop carries nothing by definition, and needs its temporaries to be private. Nor does
 * a GPU's launch, for the buffers that each block or thread has a copy of. */
#include "passes/lower/place_allocations.h"

#include "ir/analysis/dependence.h"
#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/lower/coverage.h"
#include "passes/lower/rewriting.h"
#include "passes/lower/threads.h"
#include "passes/pass.h"

typedef struct {
    IrContext *ctx;
    Arith *arith;
    bool has_jumps, only_scratch;
    Map moved;    /* The buffers that leave their place. */
    Map arrivals; /* From a loop to an IrVector of the buffers that its body now allocates. */
    Map serial;   /* The parallel loops whose iterations must share a temporary. */
} Plan;

/* The search for one temporary's loop. */
typedef struct {
    const IrNode *home;
    bool is_launched;
} Descent;

enum { LARGEST_PRIVATE_COPY = 256, MOST_COMPARED_ACCESSES = 32 };

/* `plan->arith` holds the facts of `loop`. */
static bool iterations_are_disjoint(Plan *plan, const LowerTemporary *temporary,
                                    const IrAccessScope *loop) {
    for (int i = 0; i < temporary->buffer->shape.count; i++) {
        const IrRange *range = lower_touched_range(plan->ctx, plan->arith, temporary, loop, i);
        const IrNode *stride, *rest;
        if (range && arith_split_linear(plan->arith, range->min, loop->var, &stride, &rest) &&
            arith_prove(plan->arith, ir_le(plan->ctx, range->extent, stride)))
            return true;
    }
    return false;
}

/* The slower, exact test, which also sees through a loop that was fused from several. */
static bool iterations_never_meet(Plan *plan, const LowerTemporary *temporary, const IrFor *loop) {
    IrAccesses all = ir_accesses(plan->ctx, &loop->node), own = {0};
    VECTOR_EACH (const IrAccess, access, all)
        if (access->buffer->data == temporary->buffer->data)
            VECTOR_PUSH(plan->ctx->arena, &own, *access);
    if (all.is_incomplete || own.count > MOST_COMPARED_ACCESSES)
        return false;
    IrPairs pairs = ir_conflicting_pairs(plan->ctx, plan->arith, &own);
    VECTOR_EACH (const IrPair, pair, pairs)
        if (ir_may_differ(plan->ctx, plan->arith, *pair, 0, 0))
            return false;
    return true;
}

static bool carries_nothing(Plan *plan, const LowerTemporary *temporary,
                            const IrAccessScope *scope) {
    const IrFor *loop = ir_as_for(scope->statement);
    if (loop->loop_kind == IR_LOOP_PARALLEL || ir_is_int(loop->extent, 1))
        return true;
    if (temporary->escapes)
        return false;
    /* The threads of a launch run side by side, so one may overwrite what another has written
     * before that one reads it back. */
    bool may_interleave = loop->loop_kind == IR_LOOP_LAUNCH_THREAD &&
                          lower_is_within_block(lower_dimension_of(&loop->node));
    return iterations_are_disjoint(plan, temporary, scope) ||
           (!plan->has_jumps &&
            lower_writes_before_reading(plan->ctx, plan->arith, temporary, scope) &&
            (!may_interleave || iterations_never_meet(plan, temporary, loop)));
}

/* An allocation inside a loop would keep it from being vectorized, or threads from sharing it. */
static bool may_hold(const IrFor *loop, const IrBuffer *buffer) {
    if (!loop || loop->loop_kind == IR_LOOP_VECTORIZED ||
        ir_attribute(loop->attributes, IR_KEY_VECTOR_REDUCTION))
        return false;
    return !loop->thread || lower_dimension_of(&loop->node) < IR_THREAD_X || !ir_is_shared(buffer);
}

static bool is_copied_by(const Descent *descent, const IrFor *loop, const IrBuffer *buffer) {
    return loop && descent->is_launched &&
           (loop->loop_kind == IR_LOOP_LAUNCH_THREAD || lower_is_virtual_thread(loop)) &&
           (ir_is_shared(buffer) || lower_is_private(buffer));
}

/* Global memory moves into a launch only to become a few registers of each thread. */
static bool suits_a_thread(Plan *plan, const LowerTemporary *temporary,
                           const IrAccessScope *scope) {
    double size = 1;
    for (int i = 0; i < temporary->buffer->shape.count; i++) {
        const IrRange *range = lower_touched_range(plan->ctx, plan->arith, temporary, scope, i);
        size *= (double)arith_bounds(plan->arith,
                                     range ? range->extent : temporary->buffer->shape.items[i])
                    .max;
    }
    return size <= LARGEST_PRIVATE_COPY &&
           !lower_has_launch(plan->ctx, ir_as_for(scope->statement)->body);
}

static bool threads_meet_in(Plan *plan, const LowerTemporary *temporary,
                            const IrAccessScope *scope) {
    const IrFor *loop = ir_as_for(scope->statement);
    return lower_has_operation(plan->ctx, loop->body, IR_GPU_BARRIER) ||
           (lower_drives_reduction(plan->ctx, loop) && !carries_nothing(plan, temporary, scope));
}

static bool is_scratch_of(Plan *plan, const LowerTemporary *temporary, const IrAccessScope *scope) {
    IrContext *ctx = plan->ctx;
    const IrFor *loop = ir_as_for(scope->statement);
    IrDimension dimension = lower_dimension_of(IR_NODE(loop));
    if (dimension == IR_NO_DIMENSION || loop->loop_kind != IR_LOOP_THREAD_BINDING ||
        ir_is_int(loop->extent, 1) ||
        (lower_is_within_block(dimension) && threads_meet_in(plan, temporary, scope)))
        return false;
    VECTOR_EACH (const LowerAccess, access, temporary->accesses)
        if (access->is_write && (lower_is_repeated_by(ctx, access, loop) ||
                                 !ir_is_pure(ir_array(ctx, access->indices))))
            return true;
    return false;
}

static bool is_launch(const IrAccessScope *scope) {
    const IrFor *loop = ir_as_for(scope->statement);
    return loop && loop->loop_kind == IR_LOOP_LAUNCH_THREAD;
}

/* Follows the links from the allocation down to `scope`, adding their facts and making each loop
 * that can take the buffer its home. Returns false once a loop could not. */
static bool descend(Plan *plan, const LowerTemporary *temporary, const IrAccessScope *scope,
                    Descent *descent) {
    if (scope == temporary->scope) {
        ir_scope_enter(plan->arith, scope, NULL);
        for (; scope; scope = scope->parent)
            descent->is_launched |= is_launch(scope);
        return ir_is_pure(ir_buffer_span(plan->ctx, temporary->buffer));
    }
    bool is_moving = descend(plan, temporary, scope->parent, descent);
    ir_scope_enter(plan->arith, scope, scope->parent);
    if (!scope->statement)
        return is_moving;
    const IrFor *loop = ir_as_for(scope->statement);
    const IrBuffer *buffer = temporary->buffer;
    if (plan->only_scratch) {
        bool is_scratch = is_moving && is_scratch_of(plan, temporary, scope);
        descent->home = is_scratch ? &loop->node : descent->home;
        return is_scratch ||
               (is_moving && loop && (loop->thread || carries_nothing(plan, temporary, scope)));
    }
    descent->is_launched |= is_launch(scope);
    if (is_moving && (is_copied_by(descent, loop, buffer) ||
                      (may_hold(loop, buffer) && carries_nothing(plan, temporary, scope)))) {
        if (!descent->is_launched || ir_is_shared(buffer) || lower_is_private(buffer) ||
            suits_a_thread(plan, temporary, scope))
            descent->home = &loop->node;
        return true;
    }
    if (loop && loop->loop_kind == IR_LOOP_PARALLEL &&
        (temporary->escapes || !(iterations_are_disjoint(plan, temporary, scope) ||
                                 iterations_never_meet(plan, temporary, loop))))
        map_add(plan->ctx->arena, &plan->serial, loop);
    return false;
}

static void plan_temporary(Plan *plan, const LowerTemporary *temporary) {
    Arena *arena = plan->ctx->arena;
    Descent descent = {0};
    int mark = arith_mark(plan->arith);
    descend(plan, temporary, temporary->used_in, &descent);
    arith_restore(plan->arith, mark);
    const IrNode *home = descent.home;
    if (!home || !map_add(arena, &plan->moved, temporary->buffer))
        return;
    if (!map_has(&plan->arrivals, home))
        map_put(arena, &plan->arrivals, home, ARENA_NEW(arena, IrVector));
    ir_push(plan->ctx, map_get(&plan->arrivals, home), &temporary->buffer->node);
}

static const IrNode *rewrite_for(IrRewriter *rewriter, const IrNode *node) {
    const Plan *plan = rewriter->state;
    const IrVector *arrivals = map_get(&plan->arrivals, node);
    const IrNode *rewritten = ir_rewrite_children(rewriter, node);
    if (!arrivals && !map_has(&plan->serial, node))
        return rewritten;
    IrFor loop = *ir_as_for(rewritten);
    if (map_has(&plan->serial, node))
        loop.loop_kind = IR_LOOP_SERIAL;
    for (int i = arrivals ? arrivals->count - 1 : -1; i >= 0; i--)
        loop.body = ir_allocate(plan->ctx, ir_as_buffer(arrivals->items[i]), loop.body);
    return ir_commit(plan->ctx, &loop.node);
}

static const IrNode *rewrite_allocate(IrRewriter *rewriter, const IrNode *node) {
    const Plan *plan = rewriter->state;
    const IrAllocate *allocate = ir_as_allocate(node);
    return map_has(&plan->moved, allocate->buffer) ? ir_rewrite(rewriter, allocate->body)
                                                   : ir_rewrite_children(rewriter, node);
}

static const IrNode *rewrite_block(IrRewriter *rewriter, const IrNode *node) {
    const Plan *plan = rewriter->state;
    IrBlock block = lower_without_regions(ir_as_block(node));
    IrVector kept = {0};
    IR_EACH (IrNode, buffer, block.allocations)
        if (!map_has(&plan->moved, buffer))
            ir_push(plan->ctx, &kept, buffer);
    block.allocations = ir_finish(kept);
    return ir_rewrite_children(rewriter, ir_commit(plan->ctx, &block.node));
}

static const IrPrimFunc *place(IrContext *ctx, const IrPrimFunc *function, bool only_scratch) {
    LowerTemporaries temporaries = lower_find_temporaries(ctx, function);
    if (temporaries.all.count == 0)
        return function;
    Plan plan = {.ctx = ctx,
                 .arith = arith_create(ctx),
                 .has_jumps = temporaries.has_jumps,
                 .only_scratch = only_scratch};
    VECTOR_EACH (LowerTemporary *, temporary, temporaries.all)
        if ((*temporary)->used_in && !(only_scratch && (ir_is_shared((*temporary)->buffer) ||
                                                        lower_is_private((*temporary)->buffer))))
            plan_temporary(&plan, *temporary);
    if (plan.moved.count == 0 && plan.serial.count == 0)
        return function;
    IrRewriter rewriter = {
        .ctx = ctx,
        .state = &plan,
        .on = {
            [IR_FOR] = rewrite_for, [IR_ALLOCATE] = rewrite_allocate, [IR_BLOCK] = rewrite_block}};
    return ir_as_prim_func(ir_rewrite(&rewriter, &temporaries.function->node));
}

const IrPrimFunc *lower_place_allocations(IrContext *ctx, const IrPrimFunc *function) {
    return place(ctx, function, false);
}

const IrPrimFunc *lower_place_scratch(IrContext *ctx, const IrPrimFunc *function) {
    return place(ctx, function, true);
}

static bool is_parallel_loop(const IrNode *node) {
    return ir_as_for(node) && ir_as_for(node)->loop_kind == IR_LOOP_PARALLEL;
}

bool lower_has_parallel_loop(IrContext *ctx, const IrNode *statement) {
    return ir_has_statement(ctx, statement, is_parallel_loop);
}

static const IrNode *run(const PassContext *pass, const IrPrimFunc *function) {
    return &lower_place_allocations(pass->ctx, function)->node;
}

const PassInfo pass_place_allocations = {
    .name = "PlanAndUpdateBufferAllocationLocation",
    .summary = "Moves each allocation into the innermost loop that carries none of its values.",
    .is_required = true,
    .on_prim_func = run,
};
