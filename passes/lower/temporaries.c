/* Gathers the uses of all of a function's temporaries in one walk, and bounds them. */
#include "passes/lower/temporaries.h"

#include "ir/attribute.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"
#include "passes/lower/rewriting.h"
#include "passes/lower/threads.h"

/* A larger value is left unknown, so that a chain of lets cannot grow exponentially. */
enum { LARGEST_INLINED_VALUE = 256 };

typedef struct {
    IrContext *ctx;
    IrRewriter values; /* Replaces axes and lets. */
    const LowerScope *scope;
    Map by_data;
    bool repeats_a_buffer;
    LowerTemporaries found;
} Collector;

static IrVisitFn visit;

static void walk(Collector *collector, const IrNode *node) {
    ir_walk(collector->ctx, node, visit, collector);
}

static void walk_list(Collector *collector, IrList nodes) {
    IR_EACH (IrNode, node, nodes)
        walk(collector, node);
}

static void push_scope(Collector *collector, LowerScope scope) {
    if (scope.var)
        ir_replace(&collector->values, &scope.var->node, NULL);
    scope.parent = collector->scope;
    scope.depth = scope.parent ? scope.parent->depth + 1 : 0;
    collector->scope = arena_copy(collector->ctx->arena, &scope, sizeof scope);
}

static void push_condition(Collector *collector, const IrNode *condition) {
    bool is_known = ir_is_pure(condition) && ir_dtype(condition).lanes == 1;
    condition = is_known ? ir_rewrite(&collector->values, condition) : NULL;
    push_scope(collector, (LowerScope){.condition = condition});
}

static void push_loop(Collector *collector, const IrFor *loop) {
    const IrNode *min = ir_rewrite(&collector->values, loop->min);
    const IrNode *extent = ir_rewrite(&collector->values, loop->extent);
    LowerScope scope = {.statement = &loop->node, .var = loop->var};
    if (ir_is_pure(min) && ir_is_pure(extent))
        scope.range = ir_range(collector->ctx, min, extent);
    push_scope(collector, scope);
}

static void bind_value(Collector *collector, const IrVar *var, const IrNode *value) {
    walk(collector, value);
    DType dtype = ir_dtype(&var->node);
    if (ir_is_pure(value) && dtype_is_integer(dtype)) {
        value = ir_cast(collector->ctx, dtype, ir_rewrite(&collector->values, value));
        if (value->size <= LARGEST_INLINED_VALUE) {
            ir_replace(&collector->values, &var->node, value);
            return;
        }
    }
    push_scope(collector, (LowerScope){.var = var});
}

static bool is_thread(const LowerScope *scope) {
    const IrFor *loop = ir_as_for(scope->statement);
    return loop && scope->range &&
           (lower_is_virtual_thread(loop) ||
            lower_is_within_block(lower_dimension_of(&loop->node)));
}

/* Whether a thread's loop encloses `scope` and `value`, which is NULL if unknown, may depend on it.
 */
static bool depends_on_thread(IrContext *ctx, const LowerScope *scope, const IrNode *value) {
    for (; scope; scope = scope->parent)
        if (is_thread(scope) && (!value || ir_contains(ctx, value, &scope->var->node)))
            return true;
    return false;
}

/* The innermost link down to which all the threads of a block take one path. */
static const LowerScope *uniform_scope(IrContext *ctx, const LowerScope *scope) {
    const LowerScope *uniform = scope;
    for (; scope->parent; scope = scope->parent)
        if (depends_on_thread(ctx, scope->parent,
                              scope->range ? &scope->range->node : scope->condition))
            uniform = scope->parent;
    return uniform;
}

/* Pushes copies of the links inside `outer`, or of only those that are threads. */
static void repeat_links(Collector *collector, IrRewriter *renamer, const LowerScope *scope,
                         const LowerScope *outer, bool only_threads) {
    if (scope == outer)
        return;
    repeat_links(collector, renamer, scope->parent, outer, only_threads);
    if (only_threads && !is_thread(scope))
        return;
    LowerScope copy = *scope;
    if (only_threads) {
        copy.var = ir_var(collector->ctx, scope->var->name, scope->var->node.type);
        ir_replace(renamer, &scope->var->node, &copy.var->node);
    }
    copy.range = ir_as_range(ir_rewrite(renamer, IR_NODE(scope->range)));
    copy.condition = ir_rewrite(renamer, scope->condition);
    push_scope(collector, copy);
}

static void add_access(Collector *collector, LowerTemporary *temporary, IrList indices,
                       bool is_write) {
    const LowerScope *scope = collector->scope;
    if (ir_is_shared(temporary->buffer) && depends_on_thread(collector->ctx, scope, NULL)) {
        IrRewriter renamer = {.ctx = collector->ctx};
        const LowerScope *uniform = collector->scope = uniform_scope(collector->ctx, scope);
        repeat_links(collector, &renamer, uniform, NULL, true);
        repeat_links(collector, &renamer, scope, uniform, false);
        indices = ir_rewrite_list(&renamer, indices);
    }
    VECTOR_PUSH(collector->ctx->arena, &temporary->accesses,
                (LowerAccess){collector->scope, indices, is_write});
}

static void add_temporary(Collector *collector, const IrBuffer *buffer) {
    Arena *arena = collector->ctx->arena;
    ir_walk_children(collector->ctx, &buffer->node, visit, collector);
    LowerTemporary *temporary = ARENA_NEW(arena, LowerTemporary);
    *temporary = (LowerTemporary){.buffer = buffer, .scope = collector->scope};
    temporary->escapes =
        ir_is_shared(buffer) &&
        depends_on_thread(collector->ctx, collector->scope,
                          ir_rewrite(&collector->values, ir_buffer_span(collector->ctx, buffer)));
    collector->repeats_a_buffer |= map_has(&collector->by_data, buffer->data);
    map_put(arena, &collector->by_data, buffer->data, temporary);
    VECTOR_PUSH(arena, &collector->found.all, temporary);
}

static LowerTemporary *note_use(Collector *collector, const IrVar *data) {
    LowerTemporary *temporary = map_get(&collector->by_data, data);
    if (!temporary)
        return NULL;
    const LowerScope *scope = collector->scope;
    if (ir_is_shared(temporary->buffer))
        scope = uniform_scope(collector->ctx, scope);
    if (scope->depth < temporary->scope->depth) {
        temporary->escapes = true;
        scope = temporary->scope;
    }
    temporary->used_in = temporary->used_in ? lower_common_scope(temporary->used_in, scope) : scope;
    return temporary;
}

static void note_escape(Collector *collector, const IrVar *data) {
    LowerTemporary *temporary = note_use(collector, data);
    if (temporary)
        temporary->escapes = true;
}

/* Returns the scalar index of one lane, having entered a loop over the lanes. */
static const IrNode *push_lanes(Collector *collector, const IrNode *index) {
    IrContext *ctx = collector->ctx;
    const IrRamp *ramp = ir_as_ramp(index);
    DType dtype = dtype_element(ir_dtype(index));
    LowerScope scope = {.var = ir_scalar_var(ctx, "lane", dtype)};
    if (ramp)
        scope.range = ir_range(ctx, ir_int(ctx, dtype, 0), ir_int(ctx, dtype, ramp->lanes));
    push_scope(collector, scope);
    const IrNode *lane = &scope.var->node;
    return ramp ? ir_add(ctx, ramp->base, ir_mul(ctx, lane, ramp->stride)) : lane;
}

static void note_access(Collector *collector, const IrBuffer *buffer, IrList indices,
                        const IrNode *mask, bool is_write) {
    walk_list(collector, indices);
    walk(collector, mask);
    LowerTemporary *temporary = note_use(collector, buffer->data);
    if (!temporary || temporary->buffer != buffer)
        return;
    indices = ir_rewrite_list(&collector->values, indices);
    if (mask)
        push_scope(collector, (LowerScope){0});
    if (indices.count && ir_dtype(ir_list_last(indices)).lanes > 1)
        indices = ir_list_with(collector->ctx, indices, indices.count - 1,
                               push_lanes(collector, ir_list_last(indices)));
    add_access(collector, temporary, indices, is_write);
}

/* Whether the block is one intrinsic that sets every element of the matched fragment. */
static bool fills(const IrBlock *block, const IrMatch *match) {
    const IrNode *call = ir_as_evaluate(block->body) ? ir_as_evaluate(block->body)->value : NULL;
    IrGpuOperation operation = ir_gpu_operation(call);
    return (operation == IR_GPU_FILL_FRAGMENT || operation == IR_GPU_LOAD_MATRIX) &&
           ir_as_intrinsic(call)->arguments.items[0] == &match->buffer->data->node;
}

/* A buffer that takes its strides and offset from its region follows it to any layout. */
static void note_match(Collector *collector, const IrBlock *block, const IrMatch *match) {
    IrContext *ctx = collector->ctx;
    const IrBuffer *source = match->source->buffer;
    bool follows = match->buffer->strides.count && ir_as_var(match->buffer->offset);
    IR_EACH (IrNode, stride, match->buffer->strides)
        follows &= stride->kind == IR_VAR;
    IR_EACH (IrNode, range, match->source->ranges)
        follows &= ir_is_pure(range);
    LowerTemporary *temporary = follows ? note_use(collector, source->data) : NULL;
    if (!temporary || temporary->buffer != source) {
        walk(collector, &match->node);
        return;
    }
    const LowerScope *outer = collector->scope;
    IrVector indices = {0};
    IR_EACH (IrRange, range, ir_rewrite_list(&collector->values, match->source->ranges)) {
        DType dtype = ir_dtype(range->extent);
        const IrVar *var = ir_scalar_var(ctx, "element", dtype);
        push_scope(
            collector,
            (LowerScope){.var = var, .range = ir_range(ctx, ir_int(ctx, dtype, 0), range->extent)});
        ir_push(ctx, &indices, ir_add(ctx, range->min, &var->node));
    }
    add_access(collector, temporary, ir_finish(indices), fills(block, match));
    collector->scope = outer;
}

static void walk_under(Collector *collector, const IrNode *condition, const IrNode *body) {
    const LowerScope *outer = collector->scope;
    if (condition)
        push_condition(collector, condition);
    walk(collector, body);
    collector->scope = outer;
}

static void visit_block(Collector *collector, const IrBlock *block) {
    walk(collector, block->predicate);
    if (block->predicate)
        push_condition(collector, block->predicate);
    IR_EACH (IrAxis, axis, block->axes) {
        walk(collector, axis->min);
        walk(collector, axis->extent);
        bind_value(collector, axis->var, axis->value);
    }
    IR_EACH (IrBuffer, buffer, block->allocations)
        add_temporary(collector, buffer);
    IR_EACH (IrMatch, match, block->matches)
        note_match(collector, block, match);
    IR_EACH (IrMatch, match, block->matches)
        IR_EACH (IrVar, symbol, ir_symbols_bound_by(collector->ctx, &match->buffer->node))
            if (!map_has(&collector->values.replacements, symbol))
                push_scope(collector, (LowerScope){.var = symbol});
    walk_list(collector, block->attributes);
    walk_under(collector, lower_init_condition(collector->ctx, block), block->init);
    walk(collector, block->body);
}

/* Returns false for a statement that opens no scope. */
static bool visit_statement(Collector *collector, const IrNode *node) {
    const IrFor *loop = ir_as_for(node);
    const IrIf *branch = ir_as_if(node);
    const IrLet *let = ir_as_let(node);
    const IrAllocate *allocate = ir_as_allocate(node);
    if (loop) {
        walk(collector, loop->min);
        walk(collector, loop->extent);
        walk_list(collector, loop->attributes);
        push_loop(collector, loop);
        walk(collector, loop->body);
    } else if (branch) {
        walk(collector, branch->condition);
        walk_under(collector, branch->condition, branch->then);
        if (branch->otherwise)
            walk_under(collector, ir_not(collector->ctx, branch->condition), branch->otherwise);
    } else if (let) {
        bind_value(collector, let->var, let->value);
        walk(collector, let->body);
    } else if (allocate) {
        add_temporary(collector, allocate->buffer);
        walk(collector, allocate->body);
    } else if (node->kind == IR_WHILE) {
        push_scope(collector, (LowerScope){.statement = node});
        ir_walk_children(collector->ctx, node, visit, collector);
    } else if (node->kind == IR_BLOCK) {
        visit_block(collector, ir_as_block(node));
    } else {
        return false;
    }
    return true;
}

static IrWalkStep visit(const IrNode *node, void *state) {
    Collector *collector = state;
    const LowerScope *outer = collector->scope;
    const IrLoad *load = ir_as_load(node);
    const IrStore *store = ir_as_store(node);
    const IrIntrinsic *call = ir_as_intrinsic(node);
    if (load) {
        note_access(collector, load->buffer, load->indices, load->mask, false);
    } else if (store) {
        walk(collector, store->value);
        note_access(collector, store->buffer, store->indices, store->mask, true);
    } else if (!visit_statement(collector, node)) {
        if (node->kind == IR_VAR)
            note_escape(collector, ir_as_var(node));
        if (node->kind == IR_BUFFER)
            note_escape(collector, ir_as_buffer(node)->data);
        if (call && call->intrinsic == IR_INTRINSIC_ADDRESS_OF &&
            ir_as_load(call->arguments.items[0]))
            note_escape(collector, ir_as_load(call->arguments.items[0])->buffer->data);
        collector->found.has_jumps |= node->kind == IR_JUMP;
        return IR_WALK_ENTER;
    }
    collector->scope = outer;
    return IR_WALK_SKIP;
}

static bool allocates(const IrNode *node) {
    return node->kind == IR_ALLOCATE || (ir_as_block(node) && ir_as_block(node)->allocations.count);
}

LowerTemporaries lower_find_temporaries(IrContext *ctx, const IrPrimFunc *function) {
    Collector collector = {.ctx = ctx, .values = {.ctx = ctx}, .found.function = function};
    if (!ir_has_statement(ctx, function->body, allocates))
        return collector.found;
    push_scope(&collector, (LowerScope){.statement = &function->node});
    walk(&collector, function->body);
    if (!collector.repeats_a_buffer)
        return collector.found;
    IrPrimFunc copy = *function;
    copy.body = ir_clone(ctx, function->body);
    return lower_find_temporaries(ctx, ir_as_prim_func(ir_commit(ctx, &copy.node)));
}

const LowerScope *lower_common_scope(const LowerScope *a, const LowerScope *b) {
    while (a != b) {
        if (a->depth > b->depth)
            a = a->parent;
        else
            b = b->parent;
    }
    return a;
}

void lower_enter_scope(Arith *arith, const LowerScope *scope, const LowerScope *outer) {
    if (scope == outer)
        return;
    lower_enter_scope(arith, scope->parent, outer);
    if (scope->range)
        arith_bind_range(arith, scope->var, scope->range->min, scope->range->extent);
    else if (scope->condition)
        arith_assume(arith, scope->condition);
    else if (!scope->parent)
        arith_enter(arith, scope->statement);
}

bool lower_varies_within(IrContext *ctx, const IrNode *expression, const LowerScope *scope,
                         const LowerScope *outer) {
    for (; scope != outer; scope = scope->parent)
        if (scope->var && ir_contains(ctx, expression, &scope->var->node))
            return true;
    return !ir_is_pure(expression);
}

/* Returns whichever bound is provably further out (`op` is IR_LE for lower bounds), or NULL. */
static const IrNode *outer_bound(IrContext *ctx, Arith *arith, IrOperator op, const IrNode *a,
                                 const IrNode *b) {
    if (!a || a == b || arith_prove(arith, ir_binary(ctx, op, b, a)))
        return b;
    return arith_prove(arith, ir_binary(ctx, op, a, b)) ? a : NULL;
}

const IrRange *lower_touched_range(IrContext *ctx, Arith *arith, const LowerTemporary *temporary,
                                   const LowerScope *scope, int dimension) {
    ArithInterval all = {0};
    VECTOR_EACH (const LowerAccess, access, temporary->accesses) {
        Map ranges = {0};
        for (const LowerScope *inner = access->scope; inner != scope; inner = inner->parent)
            if (inner->range)
                map_put(ctx->arena, &ranges, inner->var, inner->range);
        ArithInterval one = arith_interval(arith, access->indices.items[dimension], &ranges);
        if (!one.min || !one.max || lower_varies_within(ctx, one.min, access->scope, scope) ||
            lower_varies_within(ctx, one.max, access->scope, scope))
            return NULL;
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

bool lower_is_repeated_by(IrContext *ctx, const LowerAccess *access, const IrFor *loop) {
    return !ir_is_int(loop->extent, 1) &&
           !ir_contains(ctx, ir_array(ctx, access->indices), &loop->var->node);
}
