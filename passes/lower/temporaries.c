/* Groups a function's uses of memory by temporary, and bounds them. */
#include "passes/lower/temporaries.h"

#include "ir/analysis/access.h"
#include "ir/analysis/access_walk.h"
#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/lower/conditions.h"
#include "passes/lower/threads.h"

typedef struct {
    IrContext *ctx;
    IrAccessWalk walk;
    Map by_data;
    bool repeats_a_buffer;
    LowerTemporaries found;
} Finder;

static bool is_thread(const IrAccessScope *scope) {
    const IrFor *loop = ir_as_for(scope->statement);
    return loop && scope->range &&
           (lower_is_virtual_thread(loop) ||
            lower_is_within_block(lower_dimension_of(&loop->node)));
}

/* Whether a thread's loop encloses `scope` and `value`, which is NULL if unknown, may depend on it.
 */
static bool depends_on_thread(IrContext *ctx, const IrAccessScope *scope, const IrNode *value) {
    for (; scope; scope = scope->parent)
        if (is_thread(scope) && (!value || ir_contains(ctx, value, &scope->var->node)))
            return true;
    return false;
}

/* The innermost link down to which all the threads of a block take one path. */
static const IrAccessScope *uniform_scope(IrContext *ctx, const IrAccessScope *scope) {
    const IrAccessScope *uniform = scope;
    for (; scope->parent; scope = scope->parent)
        if (depends_on_thread(ctx, scope->parent,
                              scope->range ? &scope->range->node : scope->condition))
            uniform = scope->parent;
    return uniform;
}

/* Returns `onto` with copies of the links of `scope` that are inside `outer`, or of only those that
 * are threads. */
static const IrAccessScope *repeat_links(IrRewriter *renamer, const IrAccessScope *onto,
                                         const IrAccessScope *scope, const IrAccessScope *outer,
                                         bool only_threads) {
    if (scope == outer)
        return onto;
    onto = repeat_links(renamer, onto, scope->parent, outer, only_threads);
    if (only_threads && !is_thread(scope))
        return onto;
    IrAccessScope copy = *scope;
    if (only_threads) {
        copy.var = ir_var(renamer->ctx, scope->var->name, scope->var->node.type);
        ir_replace(renamer, &scope->var->node, &copy.var->node);
    }
    copy.range = ir_as_range(ir_rewrite(renamer, IR_NODE(scope->range)));
    copy.guard = ir_rewrite(renamer, scope->guard);
    copy.condition = scope->condition ? copy.guard : NULL;
    return ir_scope_push(renamer->ctx, onto, copy);
}

static void add_access(IrContext *ctx, LowerTemporary *temporary, LowerAccess access) {
    if (ir_is_shared(temporary->buffer) && depends_on_thread(ctx, access.scope, NULL)) {
        IrRewriter renamer = {.ctx = ctx};
        const IrAccessScope *uniform = uniform_scope(ctx, access.scope);
        const IrAccessScope *threads = repeat_links(&renamer, uniform, uniform, NULL, true);
        access.scope = repeat_links(&renamer, threads, access.scope, uniform, false);
        access.indices = ir_rewrite_list(&renamer, access.indices);
    }
    VECTOR_PUSH(ctx->arena, &temporary->accesses, access);
}

static void add_temporary(Finder *finder, const IrBuffer *buffer) {
    IrContext *ctx = finder->ctx;
    LowerTemporary *temporary = ARENA_NEW(ctx->arena, LowerTemporary);
    *temporary = (LowerTemporary){.buffer = buffer, .scope = finder->walk.site.scope};
    temporary->escapes =
        ir_is_shared(buffer) &&
        depends_on_thread(ctx, temporary->scope,
                          ir_access_resolve(&finder->walk, ir_buffer_span(ctx, buffer)));
    finder->repeats_a_buffer |= map_has(&finder->by_data, buffer->data);
    map_put(ctx->arena, &finder->by_data, buffer->data, temporary);
    VECTOR_PUSH(ctx->arena, &finder->found.all, temporary);
}

/* Widens `used_in` to hold a use in `scope`. */
static void extend_lifetime(IrContext *ctx, LowerTemporary *temporary, const IrAccessScope *scope) {
    if (ir_is_shared(temporary->buffer))
        scope = uniform_scope(ctx, scope);
    if (scope->depth < temporary->scope->depth) {
        temporary->escapes = true;
        scope = temporary->scope;
    }
    temporary->used_in = temporary->used_in ? ir_scope_common(temporary->used_in, scope) : scope;
}

/* Restates an access with a vector as its last index as one to a single lane, in a loop over the
 * lanes. */
static void spread_lanes(IrContext *ctx, LowerAccess *access) {
    const IrNode *index = ir_list_last(access->indices);
    const IrRamp *ramp = ir_as_ramp(index);
    DType dtype = dtype_element(ir_dtype(index));
    IrAccessScope link = {.var = ir_scalar_var(ctx, "lane", dtype)};
    if (ramp)
        link.range = ir_range(ctx, ir_int(ctx, dtype, 0), ir_int(ctx, dtype, ramp->lanes));
    const IrNode *lane = &link.var->node;
    index = ramp ? ir_add(ctx, ramp->base, ir_mul(ctx, lane, ramp->stride)) : lane;
    access->scope = ir_scope_push(ctx, access->scope, link);
    access->indices = ir_list_with(ctx, access->indices, access->indices.count - 1, index);
}

static LowerAccess element_access(IrAccessWalk *walk, const IrUse *use) {
    LowerAccess access = {walk->site.scope, ir_access_resolve_list(walk, use->indices),
                          use->kind == IR_USE_STORE};
    if (use->mask)
        access.scope = ir_scope_push(walk->ctx, access.scope, (IrAccessScope){0});
    if (access.indices.count && ir_dtype(ir_list_last(access.indices)).lanes > 1)
        spread_lanes(walk->ctx, &access);
    return access;
}

/* Whether the block is one intrinsic that sets every element of the matched fragment. */
static bool fills(const IrBlock *block, const IrMatch *match) {
    const IrNode *call = ir_as_evaluate(block->body) ? ir_as_evaluate(block->body)->value : NULL;
    IrGpuOperation operation = ir_gpu_operation(call);
    return (operation == IR_GPU_FILL_FRAGMENT || operation == IR_GPU_LOAD_MATRIX) &&
           ir_as_intrinsic(call)->arguments.items[0] == &match->buffer->data->node;
}

/* Whether the buffer is one element or part of one row, which lie alike in every layout. */
static bool lies_in_a_row(const IrMatch *match) {
    IrList ranges = match->source->ranges;
    bool is_row =
        match->buffer->shape.count <= 1 && !match->buffer->strides.count && !match->buffer->offset;
    for (int i = 0; i + 1 < ranges.count; i++)
        is_row &= ir_is_int(ir_as_range(ranges.items[i])->extent, 1);
    return is_row && !lower_is_private(match->source->buffer) &&
           !ir_is_shared(match->source->buffer);
}

/* A buffer that takes its strides and offset from its region follows it to any layout. */
static bool follows_any_layout(const IrMatch *match) {
    bool follows = match->buffer->strides.count && ir_as_var(match->buffer->offset);
    IR_EACH (IrNode, stride, match->buffer->strides)
        follows &= stride->kind == IR_VAR;
    follows |= lies_in_a_row(match);
    IR_EACH (IrNode, range, match->source->ranges)
        follows &= ir_is_pure(range);
    return follows;
}

static LowerAccess region_access(IrAccessWalk *walk, const IrMatch *match) {
    IrContext *ctx = walk->ctx;
    const IrAccessScope *scope = walk->site.scope;
    IrVector indices = {0};
    IR_EACH (IrRange, range, ir_access_resolve_list(walk, match->source->ranges)) {
        DType dtype = ir_dtype(range->extent);
        const IrVar *var = ir_scalar_var(ctx, "element", dtype);
        const IrRange *elements = ir_range(ctx, ir_int(ctx, dtype, 0), range->extent);
        scope = ir_scope_push(ctx, scope, (IrAccessScope){.var = var, .range = elements});
        ir_push(ctx, &indices, ir_add(ctx, range->min, &var->node));
    }
    return (LowerAccess){scope, ir_finish(indices), fills(walk->site.block, match)};
}

static void note_use(IrAccessWalk *walk, const IrUse *use) {
    Finder *finder = walk->state;
    if (use->kind == IR_USE_ALLOCATE) {
        add_temporary(finder, use->buffer);
        return;
    }
    LowerTemporary *temporary = map_get(&finder->by_data, use->data);
    if (temporary && use->kind == IR_USE_RESULT)
        temporary->has_hidden_writes = true;
    if (!temporary || use->kind == IR_USE_RESULT)
        return;
    extend_lifetime(walk->ctx, temporary, walk->site.scope);
    const IrMatch *match = ir_as_match(use->node);
    bool is_direct = use->buffer == temporary->buffer;
    if (match && is_direct && follows_any_layout(match))
        add_access(walk->ctx, temporary, region_access(walk, match));
    else if (match || use->kind == IR_USE_POINTER || use->kind == IR_USE_VIEW)
        temporary->escapes = true;
    else if (is_direct)
        add_access(walk->ctx, temporary, element_access(walk, use));
    temporary->escapes |= use->kind == IR_USE_ADDRESS;
    temporary->has_hidden_writes |= match != NULL;
}

static void note_jump(IrAccessWalk *walk, const IrNode *statement) {
    ((Finder *)walk->state)->found.has_jumps |= statement->kind == IR_JUMP;
}

static bool allocates(const IrNode *node) {
    return node->kind == IR_ALLOCATE || (ir_as_block(node) && ir_as_block(node)->allocations.count);
}

static LowerTemporaries find(IrContext *ctx, const IrPrimFunc *function, bool sees_selects) {
    Finder finder = {
        .ctx = ctx,
        .walk = {ctx, &finder, note_use, .leave = note_jump, .largest_value = IR_ACCESS_SMALL_VALUE,
                 .selects_are_branches = sees_selects, .only_lazy_selects = true},
        .found.function = function,
    };
    if (!ir_has_statement(ctx, function->body, allocates))
        return finder.found;
    finder.walk.site.scope =
        ir_scope_push(ctx, NULL, (IrAccessScope){.statement = &function->node});
    ir_access_walk(&finder.walk, function->body);
    if (!finder.repeats_a_buffer)
        return finder.found;
    IrPrimFunc copy = *function;
    copy.body = ir_clone(ctx, function->body);
    return find(ctx, ir_as_prim_func(ir_commit(ctx, &copy.node)), sees_selects);
}

LowerTemporaries lower_find_temporaries(IrContext *ctx, const IrPrimFunc *function) {
    return find(ctx, function, false);
}

LowerTemporaries lower_find_guarded_temporaries(IrContext *ctx, const IrPrimFunc *function) {
    return find(ctx, function, true);
}

/* Returns whichever bound is provably further out (`op` is IR_LE for lower bounds), or NULL. */
static const IrNode *outer_bound(IrContext *ctx, Arith *arith, IrOperator op, const IrNode *a,
                                 const IrNode *b) {
    if (!a || a == b || arith_prove(arith, ir_binary(ctx, op, b, a)))
        return b;
    return arith_prove(arith, ir_binary(ctx, op, a, b)) ? a : NULL;
}

/* One access, while the loops between it and `scope` run. */
typedef struct {
    IrContext *ctx;
    Arith *arith;
    const LowerAccess *access;
    const IrAccessScope *scope;
    Map ranges;
} Sweep;

static bool is_fixed(const Sweep *sweep, const IrNode *bound) {
    return bound && !ir_varies_within(sweep->ctx, bound, sweep->access->scope, sweep->scope);
}

static ArithInterval sweep_index(Sweep *sweep, const IrNode *index) {
    for (const IrAccessScope *link = sweep->access->scope; link != sweep->scope;
         link = link->parent)
        if (link->range)
            map_put(sweep->ctx->arena, &sweep->ranges, link->var, link->range);
    return arith_interval(sweep->arith, index, &sweep->ranges);
}

/* Returns `candidate` if it is provably further in than `bound`, and otherwise `bound`. */
static const IrNode *inner_bound(const Sweep *sweep, IrOperator op, const IrNode *bound,
                                 const IrNode *candidate) {
    IrContext *ctx = sweep->ctx;
    return is_fixed(sweep, candidate) &&
                   arith_prove(sweep->arith, ir_binary(ctx, op, bound, candidate))
               ? arith_simplify(sweep->arith, ir_cast(ctx, ir_dtype(bound), candidate))
               : bound;
}

/* Where `condition` holds, its margin is not negative, so the index lies between index - margin and
 * index + margin. The loops may cancel out of those: i < 8 has the margin 7 - i. */
static ArithInterval narrow_by(const Sweep *sweep, const IrNode *condition, const IrNode *index,
                               ArithInterval bounds) {
    IrContext *ctx = sweep->ctx;
    const IrNode *slack = lower_slack(ctx, condition);
    if (!slack || !lower_is_safe_anywhere(ctx, slack))
        return bounds;
    const IrNode *margin = ir_add_int(ctx, slack, -1);
    ArithInterval below = arith_interval(sweep->arith, ir_sub(ctx, index, margin), &sweep->ranges);
    ArithInterval above = arith_interval(sweep->arith, ir_add(ctx, index, margin), &sweep->ranges);
    return (ArithInterval){inner_bound(sweep, IR_LT, bounds.min, below.min),
                           inner_bound(sweep, IR_GT, bounds.max, above.max)};
}

static ArithInterval narrow_by_guards(const Sweep *sweep, const IrNode *index,
                                      ArithInterval bounds) {
    IrVector conditions = {0};
    for (const IrAccessScope *link = sweep->access->scope; link != sweep->scope;
         link = link->parent)
        if (link->condition)
            ir_split_conjunction(sweep->ctx, arith_simplify(sweep->arith, link->condition),
                                 &conditions);
    IR_EACH (IrNode, condition, conditions)
        bounds = narrow_by(sweep, condition, index, bounds);
    return bounds;
}

static const IrRange *touched_range(IrContext *ctx, Arith *arith, const LowerTemporary *temporary,
                                    const IrAccessScope *scope, int dimension, bool uses_guards) {
    ArithInterval all = {0};
    VECTOR_EACH (const LowerAccess, access, temporary->accesses) {
        Sweep sweep = {ctx, arith, access, scope};
        const IrNode *index = access->indices.items[dimension];
        ArithInterval one = sweep_index(&sweep, index);
        if (!is_fixed(&sweep, one.min) || !is_fixed(&sweep, one.max))
            return NULL;
        if (uses_guards && ir_is_known_index(index))
            one = narrow_by_guards(&sweep, index, one);
        all.min = outer_bound(ctx, arith, IR_LE, all.min, one.min);
        all.max = outer_bound(ctx, arith, IR_GE, all.max, one.max);
        if (!all.min || !all.max)
            return NULL;
    }
    if (!all.min)
        return NULL;
    const IrNode *extent = ir_add_int(ctx, ir_sub(ctx, all.max, all.min), 1);
    const IrNode *min = ir_cast(ctx, ir_dtype(extent), all.min);
    return ir_range(ctx, arith_simplify(arith, min), arith_simplify(arith, extent));
}

const IrRange *lower_touched_range(IrContext *ctx, Arith *arith, const LowerTemporary *temporary,
                                   const IrAccessScope *scope, int dimension) {
    return touched_range(ctx, arith, temporary, scope, dimension, false);
}

const IrRange *lower_guarded_range(IrContext *ctx, Arith *arith, const LowerTemporary *temporary,
                                   int dimension) {
    return touched_range(ctx, arith, temporary, temporary->scope, dimension, true);
}

bool lower_is_repeated_by(IrContext *ctx, const LowerAccess *access, const IrFor *loop) {
    return !ir_is_int(loop->extent, 1) &&
           !ir_contains(ctx, ir_array(ctx, access->indices), &loop->var->node);
}
