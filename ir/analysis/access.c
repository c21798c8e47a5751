/* Lists the accesses of a statement. */
#include "ir/analysis/access.h"

#include "ir/analysis/digit.h"
#include "ir/analysis/footprint.h"
#include "ir/intrinsics/index_check.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

enum { INDEX_SIZE_LIMIT = 1000, CONDITION_LIMIT = 64 };

typedef struct {
    IrContext *ctx;
    IrAccesses accesses;
    IrAccess here;       /* What the accesses at this point have in common. */
    IrRewriter resolver; /* Replaces axes and lets by their values. */
    Map private_depths;  /* By `data`. */
    Map matches;         /* By `data`, the IrMatch that defines it. */
    bool may_have_left;  /* An assertion or a jump may have ended the run by now. */
} Collector;

static IrWalkStep visit(const IrNode *node, void *state);

static void collect(Collector *collector, const IrNode *node) {
    ir_walk(collector->ctx, node, visit, collector);
}

static void collect_list(Collector *collector, IrList nodes) {
    IR_EACH (IrNode, node, nodes)
        collect(collector, node);
}

static const IrNode *resolve(Collector *collector, const IrNode *expression) {
    return ir_rewrite(&collector->resolver, expression);
}

static void define(Collector *collector, const IrVar *var, const IrNode *value) {
    value = ir_cast(collector->ctx, ir_dtype(&var->node), resolve(collector, value));
    ir_replace(&collector->resolver, &var->node, value);
}

static void assume(Collector *collector, const IrNode *condition) {
    IrAccess *here = &collector->here;
    if (!ir_is_pure(condition) || ir_dtype(condition).lanes != 1 ||
        condition->size > INDEX_SIZE_LIMIT || here->conditions.count > CONDITION_LIMIT) {
        here->is_certain = false;
        return;
    }
    here->conditions = ir_list_append(collector->ctx, here->conditions, condition);
}

static void assume_all(Collector *collector, const IrNode *condition) {
    condition = resolve(collector, condition);
    IrVector parts = {0};
    if (condition->size > INDEX_SIZE_LIMIT)
        ir_push(collector->ctx, &parts, condition);
    else
        ir_split_conjunction(collector->ctx, condition, &parts);
    IR_EACH (IrNode, part, parts)
        assume(collector, part);
}

/* Turns a last index of the form ramp(base, stride) into base + stride * lane. */
static void spread_lanes(IrContext *ctx, IrAccess *access) {
    int last = access->indices.count - 1;
    const IrRamp *ramp = last >= 0 ? ir_as_ramp(access->indices.items[last]) : NULL;
    if (!ramp || !ir_is_known_index(ramp->base))
        return;
    const IrVar *lane = ir_scalar_var(ctx, "lane", ir_dtype(ramp->base));
    const IrNode *index = ir_add(ctx, ramp->base, ir_mul(ctx, &lane->node, ramp->stride));
    access->indices = ir_list_with(ctx, access->indices, last, index);
    access->loops = ir_list_append(
        ctx, access->loops,
        ir_loop(ctx, IR_LOOP_SERIAL, lane, ir_int64(ctx, ramp->lanes), ir_nothing(ctx)));
}

/* Restates an access to a matched buffer as one to its source. */
static void follow_match(Collector *collector, IrAccess *access, const IrMatch *match) {
    if (access->buffer != match->buffer) {
        collector->accesses.is_incomplete = true;
        return;
    }
    IrVector indices = {0};
    int dimension = access->indices.count - match->source->ranges.count;
    IR_EACH (IrRange, range, match->source->ranges) {
        const IrNode *index = resolve(collector, range->min);
        if (dimension >= 0)
            index = ir_add(collector->ctx, index, access->indices.items[dimension]);
        ir_push(collector->ctx, &indices, index);
        dimension++;
    }
    access->buffer = match->source->buffer;
    access->indices = ir_finish(indices);
}

static IrAccess *record(Collector *collector, const IrBuffer *buffer, IrList indices,
                        const IrNode *mask) {
    IrAccess access = collector->here;
    access.buffer = buffer;
    IrVector resolved = {0};
    IR_EACH (IrNode, index, indices)
        ir_push(collector->ctx, &resolved,
                ir_without_index_checks(collector->ctx, resolve(collector, index)));
    access.indices = ir_finish(resolved);
    access.is_certain &= !mask && !collector->may_have_left;
    spread_lanes(collector->ctx, &access);
    for (const IrMatch *match; (match = map_get(&collector->matches, access.buffer->data));) {
        follow_match(collector, &access, match);
        if (access.buffer != match->source->buffer)
            break;
    }
    access.shape = ir_rewrite_list(&collector->resolver, access.buffer->shape);
    access.private_depth = (int)map_get_int(&collector->private_depths, access.buffer->data);
    VECTOR_PUSH(collector->ctx->arena, &collector->accesses, access);
    return &collector->accesses.items[collector->accesses.count - 1];
}

static void visit_load(Collector *collector, const IrLoad *load) {
    collect_list(collector, load->indices);
    collect(collector, load->mask);
    record(collector, load->buffer, load->indices, load->mask)->is_read = true;
}

static void visit_store(Collector *collector, const IrStore *store) {
    IrReduction reduction = {0};
    bool is_update = ir_match_reduction(collector->ctx, store, &reduction);
    collect(collector, is_update ? reduction.term : store->value);
    collect_list(collector, store->indices);
    collect(collector, store->mask);
    IrAccess *access = record(collector, store->buffer, store->indices, store->mask);
    access->is_write = true;
    access->is_read = access->is_update = is_update;
    access->reduction = reduction;
    access->value = resolve(collector, store->value);
}

static void visit_loop(Collector *collector, const IrFor *loop) {
    collect(collector, loop->min);
    collect(collector, loop->extent);
    if (collector->here.loops.count == IR_LOOP_SET_LIMIT - 1) {
        collector->accesses.is_incomplete = true;
        return;
    }
    IrFor resolved = *loop;
    resolved.min = resolve(collector, loop->min);
    resolved.extent = resolve(collector, loop->extent);
    bool is_same = resolved.min == loop->min && resolved.extent == loop->extent;
    const IrNode *header = is_same ? &loop->node : ir_commit(collector->ctx, &resolved.node);
    collector->here.loops = ir_list_append(collector->ctx, collector->here.loops, header);
    collect(collector, loop->body);
}

static void visit_arms(Collector *collector, const IrNode *condition, const IrNode *if_true,
                       const IrNode *if_false) {
    collect(collector, condition);
    IrAccess outside = collector->here;
    assume_all(collector, condition);
    collect(collector, if_true);
    collector->here = outside;
    if (!if_false)
        return;
    assume_all(collector, ir_not(collector->ctx, condition));
    collect(collector, if_false);
}

static void allocate(Collector *collector, const IrBuffer *buffer) {
    collect_list(collector, buffer->shape);
    map_put_int(collector->ctx->arena, &collector->private_depths, buffer->data,
                collector->here.loops.count);
}

static void bind_match(Collector *collector, const IrBlock *block, const IrMatch *match) {
    IrContext *ctx = collector->ctx;
    collect_list(collector, match->source->ranges);
    map_put(ctx->arena, &collector->matches, match->buffer->data, match);
    IrList shape = match->buffer->shape, ranges = match->source->ranges;
    for (int i = 1; i <= shape.count && i <= ranges.count; i++) {
        const IrVar *var = ir_as_var(shape.items[shape.count - i]);
        if (var && !map_has(&collector->resolver.replacements, var))
            define(collector, var, ir_as_range(ranges.items[ranges.count - i])->extent);
    }
    /* A matched offset differs between instances, yet would pass for a constant. */
    const IrNode *offset = match->buffer->offset;
    if (ir_as_var(offset) && ir_contains(ctx, block->body, offset))
        collector->accesses.is_incomplete = true;
}

static void visit_init(Collector *collector, const IrBlock *block) {
    IrAccess outside = collector->here;
    collector->here.is_init = true;
    IR_EACH (IrAxis, axis, block->axes)
        if (axis->axis_kind == IR_AXIS_REDUCE)
            assume_all(collector, ir_eq(collector->ctx, &axis->var->node, axis->min));
    collect(collector, block->init);
    collector->here = outside;
}

static void visit_block(Collector *collector, const IrBlock *block) {
    collect(collector, block->predicate);
    if (block->predicate)
        assume_all(collector, block->predicate);
    collector->here.block = block;
    IR_EACH (IrAxis, axis, block->axes) {
        collect(collector, axis->value);
        define(collector, axis->var, axis->value);
    }
    IR_EACH (IrBuffer, buffer, block->allocations)
        allocate(collector, buffer);
    IR_EACH (IrMatch, match, block->matches)
        bind_match(collector, block, match);
    if (block->init)
        visit_init(collector, block);
    collect(collector, block->body);
}

/* Returns false for a node that needs only its children visited. */
static bool visit_special(Collector *collector, const IrNode *node) {
    const IrSelect *select = ir_as_select(node);
    const IrIf *branch = ir_as_if(node);
    const IrLet *let = ir_as_let(node);
    switch (node->kind) {
    case IR_LOAD:
        visit_load(collector, ir_as_load(node));
        return true;
    case IR_STORE:
        visit_store(collector, ir_as_store(node));
        return true;
    case IR_FOR:
        visit_loop(collector, ir_as_for(node));
        return true;
    case IR_BLOCK:
        visit_block(collector, ir_as_block(node));
        return true;
    case IR_SELECT:
        visit_arms(collector, select->condition, select->if_true, select->if_false);
        return true;
    case IR_IF:
        visit_arms(collector, branch->condition, branch->then, branch->otherwise);
        return true;
    case IR_LET:
        collect(collector, let->value);
        define(collector, let->var, let->value);
        collect(collector, let->body);
        return true;
    case IR_WHILE:
        collector->here.is_certain = false;
        return ir_walk_children(collector->ctx, node, visit, collector);
    case IR_ALLOCATE:
        allocate(collector, ir_as_allocate(node)->buffer);
        collect(collector, ir_as_allocate(node)->body);
        return true;
    default:
        return false;
    }
}

/* Whether `node` takes the address of memory, or hands it to code that cannot be seen. */
static bool takes_address(const IrNode *node) {
    const IrIntrinsic *call = ir_as_intrinsic(node);
    if (!call)
        return false;
    IR_EACH (IrNode, argument, call->arguments)
        if (argument->kind == IR_VAR && dtype_is_handle(ir_dtype(argument)))
            return true;
    return call->intrinsic == IR_INTRINSIC_ADDRESS_OF;
}

/* A large expression that is shared between the arms of nested selects would be listed once for
 * each path to it. It is listed once instead, without the conditions within its statement. */
static bool is_too_large(const IrNode *node) {
    return !ir_is_statement(node) && node->size > INDEX_SIZE_LIMIT;
}

static void visit_large(Collector *collector, const IrNode *node) {
    collector->here.is_certain = false;
    IR_EACH (IrLoad, load, ir_collect(collector->ctx, node, IR_LOAD))
        record(collector, load->buffer, load->indices, load->mask)->is_read = true;
    IrFootprint footprint = ir_footprint(collector->ctx, node);
    collector->accesses.is_incomplete |= footprint.has_effect || footprint.aliased.count;
}

static IrWalkStep visit(const IrNode *node, void *state) {
    Collector *collector = state;
    if (node->type && ir_is_pure(node))
        return IR_WALK_SKIP;
    collector->accesses.is_incomplete |= ir_is_opaque(node) || takes_address(node);
    collector->may_have_left |= node->kind == IR_ASSERT_STATEMENT || node->kind == IR_JUMP;
    const IrIntrinsic *call = ir_as_intrinsic(node);
    if (call &&
        (call->intrinsic == IR_INTRINSIC_ADDRESS_OF || call->intrinsic == IR_INTRINSIC_PREFETCH))
        return IR_WALK_SKIP;
    IrAccess outside = collector->here;
    if (ir_is_statement(node) && node->span.end)
        collector->here.span = node->span;
    if (is_too_large(node))
        visit_large(collector, node);
    else if (!visit_special(collector, node))
        ir_walk_children(collector->ctx, node, visit, collector);
    collector->here = outside;
    return IR_WALK_SKIP;
}

IrAccesses ir_accesses(IrContext *ctx, const IrNode *root) {
    Collector collector = {.ctx = ctx, .here = {.is_certain = true}, .resolver = {.ctx = ctx}};
    collect(&collector, root);
    return collector.accesses;
}

bool ir_is_known_index(const IrNode *index) {
    DType dtype = ir_dtype(index);
    return ir_is_pure(index) && index->size <= INDEX_SIZE_LIMIT && dtype.lanes == 1 &&
           dtype_is_signed(dtype) && dtype.bits >= 32;
}

bool ir_is_in_reduction(const IrAccess *access) {
    IR_EACH (IrAxis, axis, access->block ? access->block->axes : IR_EMPTY)
        if (axis->axis_kind == IR_AXIS_REDUCE)
            return true;
    return false;
}

int ir_common_depth(const IrAccess *a, const IrAccess *b) {
    int depth = 0;
    while (depth < a->loops.count && depth < b->loops.count &&
           a->loops.items[depth] == b->loops.items[depth])
        depth++;
    return depth;
}

IrList ir_loop_vars(IrContext *ctx, IrList loops) {
    IrVector vars = {0};
    IR_EACH (IrFor, loop, loops)
        ir_push(ctx, &vars, &loop->var->node);
    return ir_finish(vars);
}

ArithInterval ir_index_interval(IrContext *ctx, Arith *arith, const IrAccess *access,
                                const IrNode *index, IrLoopSet fixed) {
    if (!ir_is_known_index(index))
        return (ArithInterval){NULL, NULL};
    Map ranges = {0};
    for (int i = 0; i < access->loops.count; i++) {
        const IrFor *loop = ir_loop_at(access->loops, i);
        if (!ir_has_loop(fixed, i))
            map_put(ctx->arena, &ranges, loop->var, ir_range(ctx, loop->min, loop->extent));
    }
    if (!ir_uses_any(ctx, index, &ranges))
        return (ArithInterval){index, index};
    ArithInterval interval = arith_interval(arith, index, &ranges);
    return (ArithInterval){interval.min && ir_is_pure(interval.min) ? interval.min : NULL,
                           interval.max && ir_is_pure(interval.max) ? interval.max : NULL};
}
