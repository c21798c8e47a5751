/* The schedule of last resort, which is legal for any statement. A stage goes to the rules. In any
 * other nest, the loops whose iterations are independent become threads, and the rest run in order
 * within each. A loop or a condition around wide nests stays on the host, and launches those. What
 * is left runs on one thread. */
#include "passes/rules/gpu/loops.h"

#include <math.h>

#include "ir/analysis/dependence.h"
#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/lower/rewriting.h"
#include "passes/lower/threads.h"
#include "passes/rules/gpu/rules.h"

/* A launch costs about as much as this many iterations on one thread. */
enum { WIDE_NEST = 64, LARGEST_ANALYSED_SIZE = 4000 };

typedef struct {
    Scheduler *scheduler;
    bool may_alias; /* Two buffers may share memory in a way that no analysis sees. */
    bool has_failed;
    Map threads; /* Each loop that has been analysed, to the IrLoopSet of its nest, plus one. */
} Launcher;

void gpu_schedule_stages(Scheduler *scheduler, Pipeline pipeline, const IrNode *original) {
    IrContext *ctx = scheduler->ctx;
    /* A temporary that nothing writes may hold anything. */
    VECTOR_EACH (Stage, stage, pipeline.stages)
        stage->fills_when_empty |= pipeline_is_temporary(&pipeline, stage->output);
    const IrNode *is_written = pipeline_is_written(ctx, &pipeline);
    Plan plan = plan_pipeline(scheduler, pipeline);
    if (ir_is_int(is_written, 1)) {
        rule_plan(scheduler, &plan);
        return;
    }
    /* A reduction over nothing leaves its output alone, which only the written loops do. */
    Section usual = {0}, empty = {0};
    Scheduler inner = rule_enter(scheduler, &empty, false);
    gpu_emit_with_scratch(&inner, IR_EMPTY, original);
    inner = rule_enter(scheduler, &usual, false);
    rule_plan(&inner, &plan);
    rule_append(scheduler, usual, is_written, rule_close(ctx, empty));
}

/* The loops that stand directly within each other, and could do so in any order. */
static IrList perfect_nest(IrContext *ctx, const IrNode *statement) {
    IrList loops = IR_EMPTY;
    for (const IrFor *loop; (loop = ir_as_for(statement)) && loops.count < IR_LOOP_SET_LIMIT / 2;
         statement = loop->body) {
        const IrNode *bounds = ir_array(ctx, IR_LIST(ctx, loop->min, loop->extent));
        bool is_free = ir_is_pure(loop->min) && ir_is_pure(loop->extent);
        IR_EACH (IrFor, outer, loops)
            is_free = is_free && !ir_contains(ctx, bounds, &outer->var->node);
        if (!is_free || lower_has_loop_jump(ctx, loop))
            break;
        loops = ir_list_append(ctx, loops, statement);
    }
    return loops;
}

static bool carries_nothing(Scheduler *scheduler, IrPairs pairs, IrLoopSet threads, int position) {
    VECTOR_EACH (IrPair, pair, pairs)
        if (pair->depth <= position ||
            ir_may_differ(scheduler->ctx, scheduler->arith, *pair, threads, position))
            return false;
    return true;
}

static bool has_return(IrContext *ctx, const IrNode *statement) {
    IR_EACH (IrJump, jump, ir_collect(ctx, statement, IR_JUMP))
        if (jump->jump_kind == IR_JUMP_RETURN)
            return true;
    return false;
}

/* Those loops of the nest that can be its outermost, and run at once. A reduction's loop carries
 * nothing if a predicate leaves it one term, but as a thread it would ask for an allreduce. */
static IrLoopSet find_threads(Launcher *launcher, IrList nest) {
    Scheduler *scheduler = launcher->scheduler;
    IrContext *ctx = scheduler->ctx;
    if (!nest.count || has_return(ctx, nest.items[0]))
        return 0;
    if (map_has(&launcher->threads, nest.items[0]))
        return (IrLoopSet)map_get_int(&launcher->threads, nest.items[0]) - 1;
    IrAccesses accesses = {.is_incomplete = true};
    if (!launcher->may_alias && nest.items[0]->size <= LARGEST_ANALYSED_SIZE)
        accesses = ir_accesses(ctx, nest.items[0]);
    IrPairs pairs = accesses.is_incomplete ? (IrPairs){0}
                                           : ir_conflicting_pairs(ctx, scheduler->arith, &accesses);
    IrLoopSet threads = 0;
    bool is_outermost = true;
    for (int i = 0; i < nest.count; i++) {
        const IrFor *loop = ir_loop_at(nest, i);
        if (ir_is_int(loop->extent, 1))
            continue;
        if ((is_outermost && loop->loop_kind == IR_LOOP_PARALLEL) ||
            (!accesses.is_incomplete && !lower_drives_reduction(ctx, loop) &&
             carries_nothing(scheduler, pairs, threads, i)))
            threads |= ir_only_loop(i);
        else
            is_outermost = false;
    }
    map_put_int(ctx->arena, &launcher->threads, nest.items[0], (intptr_t)threads + 1);
    return threads;
}

static double nest_width(Launcher *launcher, const IrNode *statement) {
    IrContext *ctx = launcher->scheduler->ctx;
    IrList nest = perfect_nest(ctx, statement);
    IrLoopSet threads = find_threads(launcher, nest);
    double width = 1;
    for (int i = 0; i < nest.count; i++)
        if (ir_has_loop(threads, i))
            width *= size_estimate(ctx, IR_LIST(ctx, ir_loop_at(nest, i)->extent));
    return width;
}

/* Whether launches from within the statement would have many more threads than it has itself. */
static bool holds_wider_nest(Launcher *launcher, const IrNode *statement) {
    double needed = WIDE_NEST * nest_width(launcher, statement);
    IR_EACH (IrNode, loop, ir_collect(launcher->scheduler->ctx, statement, IR_FOR))
        if (loop != statement && nest_width(launcher, loop) >= needed)
            return true;
    return false;
}

static const IrNode *make_serial(IrRewriter *rewriter, const IrNode *node) {
    IrFor loop = *ir_as_for(ir_rewrite_children(rewriter, node));
    if (loop.loop_kind == IR_LOOP_PARALLEL)
        loop.loop_kind = IR_LOOP_SERIAL;
    return ir_commit(rewriter->ctx, &loop.node);
}

static void launch_nest(Launcher *launcher, const IrNode *statement) {
    Scheduler *scheduler = launcher->scheduler;
    IrContext *ctx = scheduler->ctx;
    IrList nest = perfect_nest(ctx, statement), axes = IR_EMPTY;
    IrLoopSet threads = find_threads(launcher, nest);
    const IrNode *body = nest.count ? ir_loop_at(nest, nest.count - 1)->body : statement;
    for (int i = nest.count - 1; i >= 0; i--) {
        IrFor loop = *ir_loop_at(nest, i);
        if (!ir_has_loop(threads, i)) {
            loop.body = body;
            body = ir_commit(ctx, &loop.node);
            continue;
        }
        const IrAxis *axis = axis_create(scheduler->arith, loop.var->name,
                                         ir_binary_int(ctx, IR_MAX, loop.extent, 0));
        axes = ir_list_insert(ctx, axes, 0, &axis->node);
        body = ir_substitute(ctx, body, &loop.var->node, ir_add(ctx, axis_var(axis), loop.min));
    }
    if (size_estimate(ctx, axes) == 0)
        return;
    body = ir_rewrite(&(IrRewriter){.ctx = ctx, .on = {[IR_FOR] = make_serial}}, body);
    launcher->has_failed |= !gpu_emit_with_scratch(scheduler, axes, body);
}

/* Whether the statement calls a function, or jumps to a place outside itself. */
static bool needs_host(IrContext *ctx, const IrNode *statement) {
    return ir_contains_kind(ctx, statement, IR_CALL) || has_return(ctx, statement) ||
           lower_has_loop_jump(ctx, &(IrFor){.body = statement});
}

static void schedule_statement(Launcher *launcher, const IrNode *statement);

static const IrNode *schedule_child(IrRewriter *rewriter, const IrNode *node) {
    Launcher *launcher = rewriter->state;
    Scheduler *scheduler = launcher->scheduler;
    Section section = {0}, *outer = scheduler->section;
    scheduler->section = &section;
    schedule_statement(launcher, node);
    scheduler->section = outer;
    return rule_close(rewriter->ctx, section);
}

/* Leaves the statement itself to the host, and schedules the statements within it. */
static void schedule_children(Launcher *launcher, const IrNode *statement) {
    IrContext *ctx = launcher->scheduler->ctx;
    IrRewriter rewriter = {.ctx = ctx, .state = launcher};
    for (IrKind kind = IR_STORE; kind <= IR_BLOCK; kind++)
        rewriter.on[kind] = schedule_child;
    bool may_alias = launcher->may_alias;
    launcher->may_alias |= ir_as_block(statement) && ir_as_block(statement)->matches.count;
    statement = ir_rewrite_children(&rewriter, statement);
    launcher->may_alias = may_alias;
    if (ir_as_for(statement)) {
        IrFor loop = *ir_as_for(statement);
        loop.loop_kind = IR_LOOP_SERIAL;
        loop.attributes = IR_EMPTY;
        statement = ir_commit(ctx, &loop.node);
    }
    ir_push(ctx, &launcher->scheduler->section->statements, statement);
}

static void schedule_statement(Launcher *launcher, const IrNode *statement) {
    Scheduler *scheduler = launcher->scheduler;
    IrContext *ctx = scheduler->ctx;
    int mark = arith_mark(scheduler->arith);
    ctx->span = statement->span.end ? statement->span : ctx->span;
    IrKernelBody body = ir_open_body(ctx, statement);
    Stage stage;
    if (body.buffers.count || body.statements.count != 1) {
        ir_push_all(ctx, &scheduler->section->buffers, body.buffers);
        IR_EACH (IrNode, part, body.statements)
            schedule_statement(launcher, part);
    } else if (ir_as_assert(statement) && ir_is_pure(ir_as_assert(statement)->condition)) {
        ir_push(ctx, &scheduler->section->statements, statement);
    } else if (!launcher->may_alias && stage_read(ctx, scheduler->arith, statement, &stage)) {
        gpu_schedule_stages(scheduler, (Pipeline){.stages = {&stage, 1, 1}}, statement);
    } else {
        arith_restore(scheduler->arith, mark);
        if (needs_host(ctx, statement) || holds_wider_nest(launcher, statement))
            schedule_children(launcher, statement);
        else
            launch_nest(launcher, statement);
    }
    arith_restore(scheduler->arith, mark);
}

bool gpu_schedule_loops(Scheduler *scheduler, const IrNode *body, bool may_overlap) {
    IrContext *ctx = scheduler->ctx;
    Launcher launcher = {.scheduler = scheduler, .may_alias = may_overlap};
    IR_EACH (IrLet, let, ir_collect(ctx, body, IR_LET))
        launcher.may_alias |= dtype_is_handle(ir_dtype(let->value));
    /* A return, or a hidden alias, ties all of the body together. */
    if ((launcher.may_alias || has_return(ctx, body)) && !ir_contains_kind(ctx, body, IR_CALL) &&
        !holds_wider_nest(&launcher, body))
        launch_nest(&launcher, body);
    else
        schedule_statement(&launcher, body);
    return !launcher.has_failed;
}
