/* Gives each thread of a reduction a partial result, and combines those at the end:
 *     for tx in thread_binding(32):                 partial = 0
 *         for k in range(4):                 =>     for k in range(4): partial += A[k * 32 + tx]
 *             init: B[0] = 5                        allreduce(partial, tx)
 *             B[0] += A[k * 32 + tx]                if tx == 0: B[0] = 5 + partial
 * A block may update several results, each with a sum, a product, an extreme, a logical or bitwise
 * operator, or a choice between itself and a term, as argmax does. */
#include "passes/gpu/cross_thread_reduction.h"

#include "ir/analysis/allreduce.h"
#include "ir/analysis/reduction.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "passes/gpu/unify_thread_binding.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"

/* One block's reduction, in terms of the loops around it. */
typedef struct {
    const GpuKernel *kernel;
    IrContext *ctx;
    const IrBlock *block;
    GpuDimensions threads;
    IrRewriter values;   /* Replaces axes and lets. */
    IrVector path;       /* The statements from the outermost that is replaced down to the block. */
    IrVector reducing;   /* The variables, of loops and threads, that the reduction runs over. */
    IrVector loops;      /* Their loops. */
    IrVector spatial;    /* The other loops on the path. */
    const IrNode *guard; /* The conditions on the path under which there is a result. */
    IrVector results, updates, starts, terms; /* The first are loads. */
    IrVector inits; /* What the init stores in each result, whether or not it runs here. */
    IrAllreduce allreduce;
} Reduction;

static _Noreturn void refuse(const Reduction *reduction, const char *reason) {
    ir_fail(reduction->ctx, reduction->block->node.span,
            "block '%s' cannot be reduced across threads: %s", reduction->block->name, reason);
}

static bool uses_any(IrContext *ctx, const IrNode *root, IrList parts) {
    IR_EACH (IrNode, part, parts)
        if (ir_contains(ctx, root, part))
            return true;
    return false;
}

/* ---- The reducer ---- */

static bool reads_results(const Reduction *reduction, const IrNode *node) {
    IR_EACH (IrLoad, result, reduction->results)
        if (lower_uses_memory(reduction->ctx, node, result->buffer->data))
            return true;
    return false;
}

/* Reads lets and then stores, adding the element and the value of each store. */
static void read_stores(Reduction *reduction, const IrNode *node, IrVector *elements,
                        IrVector *values) {
    IrContext *ctx = reduction->ctx;
    for (const IrLet *let; (let = ir_as_let(node)); node = let->body)
        ir_replace(&reduction->values, &let->var->node, ir_rewrite(&reduction->values, let->value));
    IR_EACH (IrNode, statement, ir_statements(ctx, node)) {
        const IrStore *store = ir_as_store(statement);
        if (!store || store->mask)
            refuse(reduction, "it must be only lets followed by stores");
        if (uses_any(ctx, store->value, ir_finish(*elements)))
            refuse(reduction, "one store reads what another has just written");
        ir_push(ctx, elements, ir_load(ctx, store->buffer, store->indices));
        ir_push(ctx, values, ir_rewrite(&reduction->values, store->value));
    }
    for (int i = 0; i < elements->count; i++)
        elements->items[i] = ir_rewrite(&reduction->values, elements->items[i]);
}

/* Whether the init runs in these loops: others may have begun the reduction. */
static const IrNode *init_runs(Reduction *reduction) {
    IrContext *ctx = reduction->ctx;
    Arith *arith = reduction->kernel->arith;
    IrRewriter at_first = {.ctx = ctx};
    Map ranges = {0};
    IR_EACH (IrFor, loop, reduction->loops) {
        ir_replace(&at_first, &loop->var->node, loop->min);
        map_put(ctx->arena, &ranges, loop->var, ir_range(ctx, loop->min, loop->extent));
    }
    const IrNode *runs = ir_bool(ctx, true);
    IR_EACH (IrAxis, axis, reduction->block->axes) {
        const IrNode *value = ir_rewrite(&reduction->values, &axis->var->node);
        const IrNode *first = ir_rewrite(&at_first, value);
        if (axis->axis_kind != IR_AXIS_REDUCE || arith_prove_equal(arith, first, axis->min))
            continue;
        const IrNode *least = arith_interval(arith, value, &ranges).min;
        if (!least || !arith_prove_equal(arith, least, first))
            refuse(reduction, "its init may run after some of its updates");
        runs = ir_and(ctx, runs, ir_eq(ctx, first, axis->min));
    }
    return arith_simplify(arith, runs);
}

/* What each result holds before the first update. */
static void read_starts(Reduction *reduction) {
    IrVector elements = {0}, values = {0};
    if (reduction->block->init)
        read_stores(reduction, reduction->block->init, &elements, &values);
    IR_EACH (IrNode, result, reduction->results) {
        int position = ir_list_find(ir_finish(elements), result);
        ir_push(reduction->ctx, &reduction->inits, position < 0 ? result : values.items[position]);
        ir_push(reduction->ctx, &reduction->starts,
                position < 0 ? result
                             : ir_if_then_else(reduction->ctx, init_runs(reduction),
                                               values.items[position], result));
    }
    IR_EACH (IrNode, element, elements)
        if (ir_list_find(ir_finish(reduction->results), element) < 0)
            refuse(reduction, "its init writes something other than its results");
}

static const IrNode *other_than(const IrNode *result, const IrNode *a, const IrNode *b) {
    return a == result ? b : b == result ? a : NULL;
}

/* Finds the term and the identity of one result. Returns its step, or NULL if it is a choice. */
static const IrNode *read_update(Reduction *reduction, int i, const IrNode **identity) {
    IrContext *ctx = reduction->ctx;
    const IrNode *result = reduction->results.items[i], *update = reduction->updates.items[i];
    const IrNode *left = reduction->allreduce.left.items[i],
                 *right = reduction->allreduce.right.items[i];
    const IrNode *store =
        ir_store(ctx, ir_as_load(result)->buffer, ir_as_load(result)->indices, update);
    const IrBinary *binary = ir_as_binary(update);
    const IrSelect *select = ir_as_select(update);
    const IrNode *term = NULL, *step = NULL;
    IrReduction usual;
    if (ir_match_reduction(ctx, ir_as_store(store), &usual)) {
        term = usual.term;
        step = ir_combine(ctx, usual, left, right);
        *identity = ir_reduction_identity(ctx, usual, ir_dtype(result));
    } else if (binary && binary->op >= IR_AND && binary->op <= IR_BIT_XOR) {
        term = other_than(result, binary->left, binary->right);
        step = ir_binary(ctx, binary->op, left, right);
        *identity =
            ir_int(ctx, ir_dtype(result), -(binary->op == IR_AND || binary->op == IR_BIT_AND));
    } else if (select) {
        /* A choice may meet its start any number of times. */
        term = other_than(result, select->if_true, select->if_false);
        *identity = reduction->inits.items[i];
    }
    if (!term || reads_results(reduction, term) ||
        !(ir_as_int(*identity) || ir_as_float(*identity) || ir_as_broadcast(*identity)))
        refuse(reduction, "its update is not a reducer that irc knows");
    ir_push(ctx, &reduction->terms, term);
    return step;
}

static void read_reducer(Reduction *reduction) {
    IrContext *ctx = reduction->ctx;
    read_stores(reduction, reduction->block->body, &reduction->results, &reduction->updates);
    read_starts(reduction);
    IrVector left = {0}, right = {0}, combined = {0}, identities = {0};
    IR_EACH (IrNode, result, reduction->results) {
        ir_push(ctx, &left, IR_NODE(ir_var(ctx, "x", result->type)));
        ir_push(ctx, &right, IR_NODE(ir_var(ctx, "y", result->type)));
    }
    IrAllreduce *allreduce = &reduction->allreduce;
    allreduce->left = ir_finish(left);
    allreduce->right = ir_finish(right);
    for (int i = 0; i < left.count; i++) {
        const IrNode *identity = NULL;
        ir_push(ctx, &combined, read_update(reduction, i, &identity));
        ir_push(ctx, &identities, identity);
    }
    IrList operands =
        ir_list_concat(ctx, ir_finish(reduction->results), ir_finish(reduction->terms));
    IrList parameters = ir_list_concat(ctx, allreduce->left, allreduce->right);
    for (int i = 0; i < left.count; i++) {
        if (!combined.items[i])
            combined.items[i] =
                ir_substitute_all(ctx, reduction->updates.items[i], operands, parameters);
        if (!ir_uses_only(ctx, combined.items[i], parameters))
            refuse(reduction, "its choice depends on more than its results and their terms");
    }
    allreduce->combined = ir_finish(combined);
    allreduce->identities = ir_finish(identities);
}

/* Stores one step of the reducer into the elements that the loads in `targets` name. */
static const IrNode *store_step(const Reduction *reduction, IrList targets, IrList left,
                                IrList right) {
    return gpu_store_all(reduction->ctx, targets,
                         ir_allreduce_step(reduction->ctx, &reduction->allreduce, left, right));
}

/* ---- The loops and conditions around the block ---- */

static IrWalkStep find_path(const IrNode *node, void *state) {
    Reduction *reduction = state;
    if (!ir_is_statement(node))
        return IR_WALK_SKIP;
    ir_push(reduction->ctx, &reduction->path, node);
    if (node == &reduction->block->node ||
        !ir_walk_children(reduction->ctx, node, find_path, state))
        return IR_WALK_STOP;
    reduction->path.count--;
    return IR_WALK_SKIP;
}

static void resolve_axes(Reduction *reduction) {
    IrRewriter *values = &reduction->values;
    IR_EACH (IrNode, node, reduction->path) {
        const IrLet *let = ir_as_let(node);
        if (let && ir_is_pure(let->value))
            ir_replace(values, &let->var->node, ir_rewrite(values, let->value));
        IR_EACH (IrAxis, axis, ir_as_block(node) ? ir_as_block(node)->axes : IR_EMPTY)
            ir_replace(
                values, &axis->var->node,
                ir_cast(values->ctx, ir_dtype(&axis->var->node), ir_rewrite(values, axis->value)));
    }
}

static bool is_reduced_over(Reduction *reduction, const IrVar *var) {
    IR_EACH (IrAxis, axis, reduction->block->axes)
        if (axis->axis_kind == IR_AXIS_REDUCE &&
            ir_contains(reduction->ctx, ir_rewrite(&reduction->values, &axis->var->node),
                        &var->node))
            return true;
    return false;
}

/* For `thread < extent`, that some thread passes it: a reduction over nothing stores no result. */
static const IrNode *for_any_thread(const Reduction *reduction, const IrNode *condition) {
    const IrBinary *test = ir_as_operation(condition, IR_LT);
    const IrCast *cast = test ? ir_as_cast(test->left) : NULL;
    if (!test || ir_list_find(reduction->allreduce.threads, cast ? cast->value : test->left) < 0)
        return condition;
    return ir_binary_int(reduction->ctx, IR_GT, test->right, 0);
}

static void add_to_guard(Reduction *reduction, const IrNode *condition) {
    IrContext *ctx = reduction->ctx;
    IrVector parts = {0};
    ir_split_conjunction(ctx, ir_rewrite(&reduction->values, condition), &parts);
    IR_EACH (IrNode, part, parts) {
        const IrNode *needed = for_any_thread(reduction, part);
        if (!uses_any(ctx, needed, ir_finish(reduction->reducing)))
            reduction->guard = ir_and(ctx, reduction->guard, needed);
    }
}

static void add_reducing_loop(Reduction *reduction, const IrFor *loop) {
    ir_push(reduction->ctx, &reduction->loops, &loop->node);
    ir_push(reduction->ctx, &reduction->reducing, &loop->var->node);
}

/* Cuts the path down to the outermost statement that the reduction runs over. */
static void read_path(Reduction *reduction) {
    IrContext *ctx = reduction->ctx;
    IrList path = ir_finish(reduction->path);
    int first = path.count - 1;
    for (IrDimension along = IR_THREAD_X; along <= IR_THREAD_Z; along++)
        if (reduction->threads & gpu_only(along))
            add_reducing_loop(reduction, reduction->kernel->loops[along]);
    reduction->allreduce.threads =
        ir_list(ctx, reduction->reducing.items, reduction->reducing.count);
    for (int i = path.count - 1; i >= 0; i--) {
        const IrFor *loop = ir_as_for(path.items[i]);
        if (loop && is_reduced_over(reduction, loop->var)) {
            add_reducing_loop(reduction, loop);
            first = i;
        }
        if (ir_as_if(path.items[i]) &&
            uses_any(ctx, ir_as_if(path.items[i])->condition, reduction->allreduce.threads))
            first = i;
    }
    for (int i = first; i < path.count; i++) {
        const IrFor *loop = ir_as_for(path.items[i]);
        const IrIf *branch = ir_as_if(path.items[i]);
        if (loop && !is_reduced_over(reduction, loop->var))
            ir_push(ctx, &reduction->spatial, &loop->node);
        else if (loop && ir_is_pure(loop->extent) &&
                 ir_uses_only(ctx, loop->extent, ir_free_variables(ctx, path.items[first])))
            add_to_guard(reduction, ir_binary_int(ctx, IR_GT, loop->extent, 0));
        if (branch)
            add_to_guard(reduction, branch->then == path.items[i + 1]
                                        ? branch->condition
                                        : ir_not(ctx, branch->condition));
        if (ir_as_block(path.items[i]) && ir_as_block(path.items[i])->predicate)
            add_to_guard(reduction, ir_as_block(path.items[i])->predicate);
    }
    reduction->path.items += first;
    reduction->path.count -= first;
}

static const IrNode *for_each_result(const Reduction *reduction, const IrNode *body) {
    for (int i = reduction->spatial.count - 1; i >= 0; i--) {
        IrFor loop = *ir_as_for(reduction->spatial.items[i]);
        loop.loop_kind = IR_LOOP_SERIAL;
        loop.thread = NULL;
        loop.body = body;
        body = ir_commit(reduction->ctx, &loop.node);
    }
    return ir_clone(reduction->ctx, body);
}

/* A load of a new partial result for each result. */
static IrList create_partials(const Reduction *reduction) {
    IrContext *ctx = reduction->ctx;
    IrVector shape = {0}, indices = {0}, partials = {0};
    IR_EACH (IrFor, loop, reduction->spatial) {
        ir_push(ctx, &shape, loop->extent);
        ir_push(ctx, &indices, ir_sub(ctx, &loop->var->node, loop->min));
    }
    IR_EACH (IrLoad, result, reduction->results) {
        const char *name = arena_format(ctx->arena, "%s_partial", result->buffer->name);
        const IrBuffer *buffer =
            ir_buffer(ctx, name, ir_dtype(&result->node), ir_finish(shape), "local");
        ir_push(ctx, &partials, ir_load(ctx, buffer, ir_finish(indices)));
    }
    return ir_finish(partials);
}

/* Of the threads that hold one total, the first stores it; a buffer of their own takes it in all.
 */
static const IrNode *store_totals(const Reduction *reduction, IrList partials, const Map *own) {
    IrContext *ctx = reduction->ctx;
    const GpuKernel *kernel = reduction->kernel;
    IrList results = ir_finish(reduction->results);
    GpuDimensions alike = 0;
    IR_EACH (IrLoad, result, results) {
        if (uses_any(ctx, &result->node, ir_finish(reduction->reducing)))
            refuse(reduction, "one loop runs over both its results and their terms");
        for (IrDimension along = IR_THREAD_X; along <= IR_THREAD_Z; along++)
            if (!map_has(own, result->buffer->data) && kernel->loops[along] &&
                !ir_contains(ctx, &result->node, gpu_index(kernel, along)))
                alike |= gpu_only(along);
    }
    const IrNode *stores =
        ir_list_same(ir_finish(reduction->starts), reduction->allreduce.identities)
            ? gpu_store_all(ctx, results, partials)
            : store_step(reduction, results, ir_finish(reduction->starts), partials);
    return ir_if(ctx, ir_and(ctx, reduction->guard, gpu_is_first_along(kernel, alike)), stores,
                 NULL);
}

static const IrNode *replace_loops(Reduction *reduction, const Map *own) {
    IrContext *ctx = reduction->ctx;
    const IrNode *loops = reduction->path.items[0];
    IrList partials = reduction->allreduce.values = reduction->allreduce.results =
        create_partials(reduction);
    IrBlock block = lower_without_regions(reduction->block);
    block.axes = IR_EMPTY;
    block.init = NULL;
    block.body = store_step(reduction, partials, partials, ir_finish(reduction->terms));
    const IrNode *updates =
        ir_substitute(ctx, loops, &reduction->block->node, ir_commit(ctx, &block.node));
    if (reads_results(reduction, updates))
        refuse(reduction, "its loops use its results before they are complete");
    const IrNode *start = gpu_store_all(ctx, partials, reduction->allreduce.identities);
    const IrNode *finish =
        ir_sequence(ctx, IR_LIST(ctx, ir_allreduce_statement(ctx, reduction->allreduce),
                                 store_totals(reduction, partials, own)));
    IrVector buffers = {0};
    IR_EACH (IrLoad, partial, partials)
        ir_push(ctx, &buffers, &partial->buffer->node);
    IrList steps = IR_LIST(ctx, for_each_result(reduction, start), updates,
                           for_each_result(reduction, finish));
    return ir_close_body(ctx, (IrKernelBody){ir_finish(buffers), steps});
}

static const IrNode *lower_reduction(const GpuKernel *kernel, const IrBlock *block,
                                     GpuDimensions threads, const Map *own) {
    IrContext *ctx = kernel->ctx;
    Reduction reduction = {kernel, ctx, block, threads, .values = {.ctx = ctx}};
    find_path(kernel->body, &reduction);
    resolve_axes(&reduction);
    read_path(&reduction);
    read_reducer(&reduction);
    const IrNode *body =
        ir_substitute(ctx, kernel->body, reduction.path.items[0], replace_loops(&reduction, own));
    if (!ir_uses_only(ctx, gpu_close_kernel(kernel, body),
                      ir_free_variables(ctx, gpu_close_kernel(kernel, kernel->body))))
        refuse(&reduction, "its results depend on something that its own loops define");
    return body;
}

const IrNode *gpu_lower_reductions(const GpuKernel *kernel, const Map *reductions, const Map *own) {
    GpuKernel changed = *kernel;
    VECTOR_EACH (const MapEntry, entry, *reductions)
        changed.body = lower_reduction(&changed, entry->key,
                                       (GpuDimensions)map_get_int(reductions, entry->key), own);
    return changed.body;
}

/* ---- Without a GPU ---- */

static bool reduces_across_threads(IrContext *ctx, const IrNode *nest) {
    Map varying = {0};
    IR_EACH (IrFor, loop, ir_collect(ctx, nest, IR_FOR))
        if (lower_is_within_block(lower_dimension_of(&loop->node)) && !ir_is_int(loop->extent, 1))
            map_add(ctx->arena, &varying, loop->var);
    lower_find_varying(ctx, nest, &(Map){0}, &varying);
    IR_EACH (IrAxis, axis, ir_collect(ctx, nest, IR_AXIS))
        if (axis->axis_kind == IR_AXIS_REDUCE && lower_varies(ctx, &varying, axis->value))
            return true;
    return false;
}

static const IrNode *unbind_threads(IrRewriter *rewriter, const IrNode *node) {
    node = ir_rewrite_children(rewriter, node);
    if (!lower_is_within_block(lower_dimension_of(node)))
        return node;
    IrFor loop = *ir_as_for(node);
    loop.loop_kind = IR_LOOP_SERIAL;
    loop.thread = NULL;
    return ir_commit(rewriter->ctx, &loop.node);
}

/* Threads that wait for each other cannot run one after another, so they set `*must_lower`. */
static const IrNode *serialise(IrContext *ctx, Arith *arith, const IrNode *nest, void *must_lower) {
    (void)arith;
    if (!reduces_across_threads(ctx, nest))
        return nest;
    IR_EACH (IrNode, call, ir_collect(ctx, nest, IR_INTRINSIC))
        if (ir_gpu_operation(call) < IR_GPU_POINTER) {
            *(bool *)must_lower = true;
            return nest;
        }
    return ir_rewrite(&(IrRewriter){.ctx = ctx, .on = {[IR_FOR] = unbind_threads}}, nest);
}

const IrPrimFunc *gpu_settle_reductions(const PassContext *pass, const IrPrimFunc *function) {
    bool must_lower = pass->target->gpu != NULL;
    if (!must_lower)
        function = gpu_rewrite_nests(pass->ctx, function, serialise, &must_lower);
    return must_lower ? gpu_unify_reductions(pass, function) : function;
}

static const IrNode *lower_reductions(const PassContext *pass, const IrPrimFunc *function) {
    return &gpu_unify_reductions(pass, function)->node;
}

const PassInfo pass_lower_cross_thread_reduction = {
    .name = "LowerCrossThreadReduction",
    .summary = "Turns each reduction over threads into an allreduce, and unifies its kernel.",
    .is_required_for_gpu = true,
    .on_prim_func = lower_reductions,
};
