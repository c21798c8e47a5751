/* Turns each nest of loops over blocks and threads into one launch around the code of one thread:
 *     for b in thread_binding(8, "blockIdx.x"):              bx = launch_thread("blockIdx.x", 8)
 *         C[b] = 0                                           tx = launch_thread("threadIdx.x", 32)
 *         for i in thread_binding(32, "threadIdx.x"):   =>   if tx == 0: C[bx] = 0
 *             B[b, i] = C[b]                                 barrier; B[bx, tx] = C[bx]
 * A loop within another of the same dimension names the same thread again. A store outside the
 * threads' loops is left to the first thread, and a barrier takes the place of a loop's end where
 * global memory needs one; ThreadSync sees to shared memory. Blocks cannot wait for each other, so
 * a loop over blocks that does not hold the whole kernel becomes serial. */
#include "passes/gpu/unify_thread_binding.h"

#include "ir/attribute.h"
#include "ir/print.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "passes/gpu/cross_thread_reduction.h"
#include "passes/gpu/device_memory.h"
#include "passes/gpu/lasting_buffers.h"
#include "passes/gpu/own_totals.h"
#include "passes/gpu/thread_sync.h"
#include "passes/lower/place_allocations.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"

/* What the loops of one nest ask for. */
typedef struct {
    IrContext *ctx;
    Arith *arith;
    IrList outer; /* The variables that are in scope at the launch. */
    const IrFor *first[IR_NO_DIMENSION];
    const IrNode *extents[IR_NO_DIMENSION];
    bool is_exact[IR_NO_DIMENSION]; /* The extent is a loop's own, and not just a bound. */
    Map serial;                     /* Loops over blocks. */
    bool holds_everything;          /* Of the statement at hand. */
    GpuDimensions bound;
    const char *fault;
    IrSpan fault_span;
} Survey;

typedef struct {
    GpuKernel kernel;
    const IrNode *nest; /* As it was written. */
    const Survey *survey;
    GpuDimensions bound;
    const IrFor *innermost[IR_NO_DIMENSION]; /* The loop along each, as it was written. */
    Map virtual_threads; /* From a tag to the loop around the statement at hand. */
    Map own;             /* The `data` of the temporaries that each thread has a copy of. */
    Map moved;           /* Those that threads share, for `gpu_move_allocations`. */
    Map allocated_in;    /* From a `data` to the dimensions that are bound at its allocation. */
    Map threads_of;      /* From a variable to the dimensions that its value depends on. */
    Map reductions;      /* For `gpu_lower_reductions`. */
    bool is_in_reduction;
} Unifier;

/* ---- The extents of the launch ---- */

static void note_fault(Survey *survey, const IrFor *loop, const char *fault) {
    survey->fault_span = survey->fault ? survey->fault_span : loop->node.span;
    survey->fault = survey->fault ? survey->fault : fault;
}

/* A loop whose extent varies within the kernel runs in the first threads of a larger launch. */
static void note_extent(Survey *survey, const IrFor *loop, IrDimension dimension) {
    IrContext *ctx = survey->ctx;
    const IrNode *extent = arith_simplify(survey->arith, loop->extent);
    const IrNode *known = survey->extents[dimension];
    bool is_exact = ir_uses_only(ctx, extent, survey->outer);
    int64_t most = arith_bounds(survey->arith, extent).max;
    if (!is_exact && most >= INT32_MAX)
        note_fault(survey, loop,
                   arena_format(ctx->arena, "the extent of %s, %s, is not known at the launch",
                                loop->thread, ir_show(ctx, extent)));
    extent = is_exact ? extent : ir_int(ctx, ir_dtype(extent), most);
    /* What stands beside the loop needs a thread, even if the loop is empty. */
    if (!survey->holds_everything && !(survey->bound & gpu_only(dimension)) &&
        arith_bounds(survey->arith, extent).min < 1) {
        extent = ir_binary_int(ctx, IR_MAX, extent, 1);
        is_exact = false;
    }
    if (!known) {
        survey->first[dimension] = loop;
        survey->extents[dimension] = extent;
        survey->is_exact[dimension] = is_exact;
    } else if (!is_exact || !survey->is_exact[dimension]) {
        survey->extents[dimension] = ir_max(ctx, known, extent);
        survey->is_exact[dimension] = false;
    } else if (known != extent && !arith_prove_equal(survey->arith, known, extent)) {
        note_fault(survey, loop,
                   arena_format(ctx->arena,
                                "%s has the extent %s here, but %s earlier in the same kernel",
                                loop->thread, ir_show(ctx, extent), ir_show(ctx, known)));
    }
}

/* Whether `node` runs the one statement in it at most once for each thread. */
static bool is_wrapper(const IrNode *node) {
    const IrFor *loop = ir_as_for(node);
    if (loop)
        return loop->thread || ir_is_int(loop->extent, 1);
    if (ir_as_if(node))
        return !ir_as_if(node)->otherwise;
    return lower_body_of(node) && !ir_as_while(node) &&
           !(ir_as_block(node) && ir_as_block(node)->init);
}

static IrWalkStep survey_statement(const IrNode *node, void *state) {
    Survey *survey = state;
    if (!ir_is_statement(node))
        return IR_WALK_SKIP;
    GpuDimensions bound = survey->bound;
    bool held_everything = survey->holds_everything;
    IrDimension dimension = lower_dimension_of(node);
    if (dimension < IR_THREAD_X && !held_everything && !(bound & gpu_only(dimension))) {
        map_add(survey->ctx->arena, &survey->serial, node);
        survey->holds_everything = false;
    } else if (dimension != IR_NO_DIMENSION) {
        note_extent(survey, ir_as_for(node), dimension);
        survey->bound |= gpu_only(dimension);
    }
    survey->holds_everything &= is_wrapper(node);
    int mark = arith_mark(survey->arith);
    arith_enter(survey->arith, node);
    ir_walk_children(survey->ctx, node, survey_statement, survey);
    arith_restore(survey->arith, mark);
    survey->bound = bound;
    survey->holds_everything = held_everything;
    return IR_WALK_SKIP;
}

static Survey survey_nest(IrContext *ctx, Arith *arith, const IrNode *nest) {
    Survey survey = {.ctx = ctx,
                     .arith = arith,
                     .outer = ir_free_variables(ctx, nest),
                     .holds_everything = true};
    survey_statement(nest, &survey);
    return survey;
}

void gpu_refuse_disagreement(IrContext *ctx, Arith *arith, const IrNode *nest) {
    Survey survey = survey_nest(ctx, arith, nest);
    if (survey.fault)
        ir_fail(ctx, survey.fault_span, "%s", survey.fault);
}

/* ---- Memory ---- */

static GpuDimensions dimensions_within(IrContext *ctx, const IrNode *statement) {
    GpuDimensions dimensions = 0;
    IR_EACH (IrNode, loop, ir_collect(ctx, statement, IR_FOR))
        dimensions |= gpu_only(lower_dimension_of(loop));
    return dimensions & GPU_ALL_DIMENSIONS;
}

/* Whether only one iteration of the threads' loops in `node` uses each value at `data`. */
static bool stays_in_one_thread(IrContext *ctx, const IrNode *node, const IrVar *data) {
    if (!lower_has_launch(ctx, node))
        return !lower_has_operation(ctx, node, IR_GPU_BARRIER);
    IrVector users = {0};
    IR_EACH (IrNode, statement, ir_statements(ctx, node))
        if (lower_uses_memory(ctx, statement, data))
            ir_push(ctx, &users, statement);
    if (users.count != 1)
        return users.count == 0;
    const IrNode *user = users.items[0];
    if (user != node)
        return stays_in_one_thread(ctx, user, data);
    const IrNode *body = lower_body_of(node);
    return body && is_wrapper(node) &&
           !(dimensions_within(ctx, body) & gpu_only(lower_dimension_of(node))) &&
           stays_in_one_thread(ctx, body, data);
}

/* Returns whether the buffer must leave the kernel, since threads share it. */
static bool note_allocation(Unifier *unifier, const IrBuffer *buffer, const IrNode *body) {
    IrContext *ctx = unifier->kernel.ctx;
    if (ir_is_shared(buffer))
        return false;
    GpuDimensions inner = dimensions_within(ctx, body);
    map_put_int(ctx->arena, &unifier->allocated_in, buffer->data, unifier->bound);
    bool is_shared = !lower_is_private(buffer) && inner &&
                     ((inner & unifier->bound) || !stays_in_one_thread(ctx, body, buffer->data));
    if (is_shared)
        map_put_int(ctx->arena, &unifier->moved, buffer->data, 1 + (unifier->bound & ~inner));
    else
        map_add(ctx->arena, &unifier->own, buffer->data);
    return is_shared;
}

static bool is_own(const Unifier *unifier, const IrBuffer *buffer) {
    return map_has(&unifier->own, buffer->data);
}

static const IrNode *rewrite_allocate(IrRewriter *rewriter, const IrNode *node) {
    note_allocation(rewriter->state, ir_as_allocate(node)->buffer, ir_as_allocate(node)->body);
    return ir_rewrite_children(rewriter, node);
}

static const IrNode *rewrite_store(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const Unifier *unifier = rewriter->state;
    node = ir_rewrite_children(rewriter, node);
    if (unifier->is_in_reduction || is_own(unifier, ir_as_store(node)->buffer))
        return node;
    return ir_if(ctx, gpu_is_first_along(&unifier->kernel, ~unifier->bound), node, NULL);
}

/* A call is a store too, unless it takes memory of the thread's own. */
static const IrNode *rewrite_evaluate(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const Unifier *unifier = rewriter->state;
    node = ir_rewrite_children(rewriter, node);
    if (!ir_as_call(ir_as_evaluate(node)->value))
        return node;
    VECTOR_EACH (const MapEntry, own, unifier->own)
        if (lower_uses_memory(ctx, node, own->key))
            return node;
    return ir_if(ctx, gpu_is_first_along(&unifier->kernel, ~unifier->bound), node, NULL);
}

/* ---- Blocks ---- */

/* The threads of a block that a rewritten value depends on. */
static GpuDimensions threads_of(const Unifier *unifier, const IrNode *value) {
    GpuDimensions dimensions = 0;
    IR_EACH (IrNode, var, ir_collect(unifier->kernel.ctx, value, IR_VAR))
        dimensions |= (GpuDimensions)map_get_int(&unifier->threads_of, var);
    return dimensions;
}

/* The threads that each have their own result of a store in `block`. */
static GpuDimensions separate_threads(const Unifier *unifier, const IrBlock *block,
                                      const IrStore *store) {
    GpuDimensions separate =
        (GpuDimensions)map_get_int(&unifier->allocated_in, store->buffer->data);
    for (IrDimension along = IR_THREAD_X; along <= IR_THREAD_Z; along++) {
        const IrFor *loop = unifier->innermost[along];
        if (loop && gpu_has_own_total(unifier->kernel.ctx, unifier->nest, loop, block, store))
            separate |= gpu_only(along);
    }
    return separate;
}

/* The threads across which a block reduces. Those that each have their own result do not count. */
static GpuDimensions reducing_threads(IrRewriter *rewriter, const IrBlock *block) {
    IrContext *ctx = rewriter->ctx;
    Unifier *unifier = rewriter->state;
    GpuDimensions reducing = 0, separate = GPU_ALL_DIMENSIONS;
    IR_EACH (IrAxis, axis, block->axes) {
        GpuDimensions threads = threads_of(unifier, ir_rewrite(rewriter, axis->value));
        map_put_int(ctx->arena, &unifier->threads_of, axis->var, threads);
        reducing |= axis->axis_kind == IR_AXIS_REDUCE ? threads : 0;
    }
    if (!reducing || ir_contains_kind(ctx, block->body, IR_BLOCK))
        return 0;
    IR_EACH (IrStore, store, ir_collect(ctx, block->body, IR_STORE))
        separate &= separate_threads(unifier, block, store);
    return reducing & ~separate;
}

static const IrNode *rewrite_block(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Unifier *unifier = rewriter->state;
    IrBlock draft = lower_without_regions(ir_as_block(node));
    IrVector kept = {0}, moved = {0};
    IR_EACH (IrBuffer, buffer, draft.allocations)
        ir_push(ctx, note_allocation(unifier, buffer, node) ? &moved : &kept, &buffer->node);
    draft.allocations = ir_finish(kept);
    IR_EACH (IrMatch, match, draft.matches)
        if (is_own(unifier, match->source->buffer))
            map_add(ctx->arena, &unifier->own, match->buffer->data);
    GpuDimensions reducing = reducing_threads(rewriter, &draft);
    unifier->is_in_reduction = reducing != 0;
    node = ir_rewrite_children(rewriter, ir_commit(ctx, &draft.node));
    unifier->is_in_reduction = false;
    if (reducing)
        map_put_int(ctx->arena, &unifier->reductions, node, reducing);
    return ir_close_body(
        ctx, (IrKernelBody){ir_rewrite_list(rewriter, ir_finish(moved)), IR_LIST(ctx, node)});
}

/* ---- Loops ---- */

/* The loop's body, in which `index` counts its iterations. */
static const IrNode *rewrite_body_at(IrRewriter *rewriter, const IrFor *loop, const IrNode *index,
                                     const IrNode *launched) {
    IrContext *ctx = rewriter->ctx;
    Unifier *unifier = rewriter->state;
    const IrNode *min = ir_rewrite(rewriter, loop->min);
    const IrNode *extent = ir_rewrite(rewriter, loop->extent);
    index = ir_cast(ctx, ir_dtype(&loop->var->node), index);
    bool is_inlined = ir_is_pure(min);
    ir_replace(rewriter, &loop->var->node, is_inlined ? ir_add(ctx, min, index) : NULL);
    const IrNode *body = ir_rewrite(rewriter, loop->body);
    if (!is_inlined)
        body = ir_let(ctx, loop->var, ir_add(ctx, min, index), body);
    int64_t steps = ir_int_attribute(loop->attributes, GPU_KEY_UNROLL_STEPS, 0);
    if (steps > 0)
        body = gpu_annotate(ctx, GPU_KEY_UNROLL_STEPS, steps, body);
    bool is_whole = !launched || arith_prove(unifier->kernel.arith, ir_le(ctx, launched, extent));
    return is_whole ? body : ir_if(ctx, ir_lt(ctx, index, extent), body, NULL);
}

static const IrNode *rewrite_launch(IrRewriter *rewriter, const IrFor *loop) {
    IrContext *ctx = rewriter->ctx;
    Unifier *unifier = rewriter->state;
    IrDimension dimension = lower_dimension_of(&loop->node);
    if (lower_has_loop_jump(ctx, loop))
        ir_fail(ctx, loop->node.span, "a thread cannot break or continue a loop over %s",
                loop->thread);
    GpuDimensions bound = unifier->bound;
    const IrFor *outer = unifier->innermost[dimension];
    unifier->bound |= gpu_only(dimension);
    unifier->innermost[dimension] = loop;
    const IrNode *launched =
        unifier->survey->is_exact[dimension] ? NULL : gpu_extent(&unifier->kernel, dimension);
    const IrNode *body =
        rewrite_body_at(rewriter, loop, gpu_index(&unifier->kernel, dimension), launched);
    unifier->bound = bound;
    unifier->innermost[dimension] = outer;
    return lower_has_launch(ctx, loop->body) ? body : gpu_mark_phase(ctx, body);
}

static const IrNode *rewrite_virtual_thread(IrRewriter *rewriter, const IrFor *loop) {
    Unifier *unifier = rewriter->state;
    const IrFor *outer = map_get(&unifier->virtual_threads, loop->thread);
    if (outer && outer->extent == loop->extent && ir_is_int(outer->min, 0))
        return rewrite_body_at(rewriter, loop, &outer->var->node, NULL);
    map_put(rewriter->ctx->arena, &unifier->virtual_threads, loop->thread, loop);
    const IrNode *node = ir_rewrite_children(rewriter, &loop->node);
    map_put(rewriter->ctx->arena, &unifier->virtual_threads, loop->thread, outer);
    return node;
}

static const IrNode *rewrite_for(IrRewriter *rewriter, const IrNode *node) {
    const Unifier *unifier = rewriter->state;
    IrFor loop = *ir_as_for(node);
    if (lower_is_virtual_thread(&loop))
        return rewrite_virtual_thread(rewriter, ir_as_for(node));
    if (lower_dimension_of(node) != IR_NO_DIMENSION && !map_has(&unifier->survey->serial, node))
        return rewrite_launch(rewriter, ir_as_for(node));
    if (loop.thread || loop.loop_kind == IR_LOOP_PARALLEL) {
        loop.loop_kind = IR_LOOP_SERIAL;
        loop.thread = NULL;
        node = ir_commit(rewriter->ctx, &loop.node);
    }
    return ir_rewrite_children(rewriter, node);
}

/* An extent that reads memory is read once, by the launcher, into one of `vars`. */
static void create_loops(Unifier *unifier, IrVector *vars, IrVector *values) {
    IrContext *ctx = unifier->kernel.ctx;
    for (IrDimension dimension = IR_BLOCK_X; dimension < IR_NO_DIMENSION; dimension++) {
        const IrNode *extent = unifier->survey->extents[dimension];
        if (!extent)
            continue;
        if (!ir_is_pure(extent)) {
            ir_push(ctx, values, extent);
            extent = &ir_var(ctx, "extent", extent->type)->node;
            ir_push(ctx, vars, extent);
        }
        const IrFor *loop =
            gpu_launch_loop(ctx, unifier->survey->first[dimension]->node.span, dimension, extent);
        unifier->kernel.loops[dimension] = loop;
        if (lower_is_within_block(dimension) && !ir_is_int(extent, 1))
            map_put_int(ctx->arena, &unifier->threads_of, loop->var, gpu_only(dimension));
    }
}

/* Whether the nest needs no change. Its blocks may hold a reduction across threads. */
static bool is_unified(IrContext *ctx, const IrNode *nest) {
    GpuKernel kernel = {.ctx = ctx};
    if (!gpu_open_kernel(&kernel, nest))
        return false;
    IR_EACH (IrBlock, block, ir_collect(ctx, kernel.body, IR_BLOCK))
        IR_EACH (IrAxis, axis, block->axes)
            for (IrDimension along = IR_THREAD_X; along <= IR_THREAD_Z; along++)
                if (axis->axis_kind == IR_AXIS_REDUCE && kernel.loops[along] &&
                    ir_contains(ctx, axis->value, gpu_index(&kernel, along)))
                    return false;
    return true;
}

typedef struct {
    const Target *target;
    bool only_reductions;
} Request;

static const IrNode *unify_nest(IrContext *ctx, Arith *arith, const IrNode *nest, void *state) {
    const Request *request = state;
    if (is_unified(ctx, nest))
        return nest;
    Survey survey = survey_nest(ctx, arith, nest);
    if (survey.fault)
        return nest;
    Unifier unifier = {.kernel = {.ctx = ctx, .arith = arith, .span = nest->span},
                       .nest = nest,
                       .survey = &survey};
    GpuKernel *kernel = &unifier.kernel;
    IR_EACH (IrBuffer, buffer, ir_collect(ctx, nest, IR_BUFFER))
        if (lower_is_private(buffer))
            map_add(ctx->arena, &unifier.own, buffer->data);
    IrVector vars = {0}, values = {0};
    create_loops(&unifier, &vars, &values);
    gpu_enter_kernel(kernel);
    IrRewriter rewriter = {.ctx = ctx,
                           .state = &unifier,
                           .on = {[IR_FOR] = rewrite_for,
                                  [IR_STORE] = rewrite_store,
                                  [IR_EVALUATE] = rewrite_evaluate,
                                  [IR_ALLOCATE] = rewrite_allocate,
                                  [IR_BLOCK] = rewrite_block}};
    kernel->body = ir_rewrite(&rewriter, nest);
    if (request->only_reductions && !unifier.reductions.count)
        return nest;
    kernel->body = gpu_lower_reductions(kernel, &unifier.reductions, &unifier.own);
    kernel->body = gpu_sync_phases(kernel, &unifier.own);
    /* A CPU refuses a barrier, but would run a kernel that lacks one, wrongly. */
    if (!request->target->gpu)
        kernel->body = gpu_sync_shared_memory(kernel);
    nest = gpu_move_allocations(kernel, &unifier.moved);
    for (int i = 0; i < vars.count; i++)
        nest = ir_let(ctx, ir_as_var(vars.items[i]), values.items[i], nest);
    return nest;
}

static const IrPrimFunc *unify_nests(IrContext *ctx, const IrPrimFunc *function, Request request) {
    IR_EACH (IrFor, loop, ir_collect(ctx, function->body, IR_FOR)) {
        if (loop->loop_kind == IR_LOOP_THREAD_BINDING && !lower_is_virtual_thread(loop)) {
            function = gpu_globalize_lasting_buffers(ctx, lower_place_scratch(ctx, function));
            break;
        }
    }
    return gpu_rewrite_nests(ctx, function, unify_nest, &request);
}

const IrPrimFunc *gpu_unify_thread_binding(const PassContext *pass, const IrPrimFunc *function) {
    return unify_nests(pass->ctx, function, (Request){pass->target, false});
}

const IrPrimFunc *gpu_unify_reductions(const PassContext *pass, const IrPrimFunc *function) {
    if (!ir_collect(pass->ctx, function->body, IR_BLOCK).count)
        return function;
    return unify_nests(pass->ctx, function, (Request){pass->target, true});
}

static const IrNode *unify(const PassContext *pass, const IrPrimFunc *function) {
    return &gpu_unify_thread_binding(pass, function)->node;
}

const PassInfo pass_unify_thread_binding = {
    .name = "UnifyThreadBinding",
    .aliases = "LiftThreadBinding",
    .summary = "Turns each nest of thread loops into one launch around the code of one thread.",
    .is_required_for_gpu = true,
    .on_prim_func = unify,
};
