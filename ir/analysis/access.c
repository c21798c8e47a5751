/* Turns the uses that access_walk.c finds into a flat list of loads and stores. */
#include "ir/analysis/access.h"

#include "ir/analysis/access_walk.h"
#include "ir/analysis/digit.h"
#include "ir/analysis/footprint.h"
#include "ir/intrinsics/index_check.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"

enum { CONDITION_LIMIT = 64 };

/* A chain of scopes as two lists, which all the accesses in it share. */
typedef struct {
    IrList loops, conditions;
    bool is_certain, is_too_deep;
} Domain;

typedef struct {
    IrContext *ctx;
    IrAccessWalk walk;
    IrAccesses accesses;
    Map domains;        /* By scope. */
    Map private_depths; /* By `data`. */
    Map matches;        /* By `data`, the IrMatch that defines it. */
    bool may_have_left; /* An assertion or a jump may have ended the run by now. */
    /* The value of the store that is being walked, if that is the update of `reduction`. */
    const IrNode *update;
    IrReduction reduction;
} Collector;

static const IrNode *resolve(Collector *collector, const IrNode *expression) {
    return ir_access_resolve(&collector->walk, expression);
}

static void add_conditions(IrContext *ctx, Domain *domain, const IrNode *guard) {
    if (guard->size > IR_ACCESS_SIZE_LIMIT) {
        domain->is_certain = false;
        return;
    }
    IrVector parts = {0};
    ir_split_conjunction(ctx, guard, &parts);
    IR_EACH (IrNode, part, parts) {
        if (ir_is_pure(part) && ir_dtype(part).lanes == 1 &&
            domain->conditions.count <= CONDITION_LIMIT)
            domain->conditions = ir_list_append(ctx, domain->conditions, part);
        else
            domain->is_certain = false;
    }
}

static void add_loop(Collector *collector, Domain *domain, const IrFor *loop) {
    domain->is_too_deep |= domain->loops.count == IR_LOOP_SET_LIMIT - 1;
    if (domain->is_too_deep)
        return;
    IrFor resolved = *loop;
    resolved.min = resolve(collector, loop->min);
    resolved.extent = resolve(collector, loop->extent);
    bool is_same = resolved.min == loop->min && resolved.extent == loop->extent;
    const IrNode *header = is_same ? &loop->node : ir_commit(collector->ctx, &resolved.node);
    domain->loops = ir_list_append(collector->ctx, domain->loops, header);
}

/* `scope` encloses the walk's current site. */
static Domain domain_of(Collector *collector, const IrAccessScope *scope) {
    if (!scope)
        return (Domain){.is_certain = true};
    const Domain *known = map_get(&collector->domains, scope);
    if (known)
        return *known;
    Domain domain = domain_of(collector, scope->parent);
    if (ir_as_for(scope->statement))
        add_loop(collector, &domain, ir_as_for(scope->statement));
    else if (scope->guard)
        add_conditions(collector->ctx, &domain, scope->guard);
    else if (!scope->var)
        domain.is_certain = false;
    Arena *arena = collector->ctx->arena;
    map_put(arena, &collector->domains, scope, arena_copy(arena, &domain, sizeof domain));
    return domain;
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

static void add_access(Collector *collector, const IrUse *use) {
    IrContext *ctx = collector->ctx;
    const IrAccessSite *site = &collector->walk.site;
    Domain domain = domain_of(collector, site->scope);
    collector->accesses.is_incomplete |= domain.is_too_deep;
    if (domain.is_too_deep)
        return;
    IrVector indices = {0};
    IR_EACH (IrNode, index, use->indices)
        ir_push(ctx, &indices, ir_without_index_checks(ctx, resolve(collector, index)));
    IrAccess access = {
        .buffer = use->buffer,
        .indices = ir_finish(indices),
        .loops = domain.loops,
        .conditions = domain.conditions,
        .is_read = !use->is_write,
        .is_write = use->is_write,
        .is_init = site->is_init,
        .is_certain = domain.is_certain && !use->mask && !collector->may_have_left,
        .block = site->block,
        .span = site->span,
    };
    spread_lanes(ctx, &access);
    for (const IrMatch *match; (match = map_get(&collector->matches, access.buffer->data));) {
        follow_match(collector, &access, match);
        if (access.buffer != match->source->buffer)
            break;
    }
    access.shape = ir_access_resolve_list(&collector->walk, access.buffer->shape);
    access.private_depth = (int)map_get_int(&collector->private_depths, access.buffer->data);
    if (use->is_write) {
        access.is_read = access.is_update = collector->update != NULL;
        access.reduction = collector->reduction;
        access.value = resolve(collector, ir_as_store(use->node)->value);
    }
    VECTOR_PUSH(ctx->arena, &collector->accesses, access);
}

static void add_match(Collector *collector, const IrMatch *match) {
    map_put(collector->ctx->arena, &collector->matches, match->buffer->data, match);
    /* A matched offset differs between instances, yet would pass for a constant. */
    const IrNode *offset = match->buffer->offset;
    if (ir_as_var(offset) && ir_contains(collector->ctx, collector->walk.site.block->body, offset))
        collector->accesses.is_incomplete = true;
}

static void note_use(IrAccessWalk *walk, const IrUse *use) {
    Collector *collector = walk->state;
    if (use->kind == IR_USE_LOAD || use->kind == IR_USE_STORE)
        add_access(collector, use);
    else if (use->kind == IR_USE_MATCH)
        add_match(collector, ir_as_match(use->node));
    else if (use->kind == IR_USE_ALLOCATE)
        map_put_int(walk->ctx->arena, &collector->private_depths, use->data,
                    domain_of(collector, walk->site.scope).loops.count);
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

static IrWalkStep enter(IrAccessWalk *walk, const IrNode *node) {
    Collector *collector = walk->state;
    if (node->type && ir_is_pure(node))
        return IR_WALK_SKIP;
    /* An update's load of its total is listed with the store. */
    if (node == collector->update) {
        ir_access_walk(walk, collector->reduction.term);
        return IR_WALK_SKIP;
    }
    if (ir_is_statement(node)) {
        const IrStore *store = ir_as_store(node);
        collector->reduction = (IrReduction){0};
        bool is_update = store && ir_match_reduction(walk->ctx, store, &collector->reduction);
        collector->update = is_update ? store->value : NULL;
    }
    collector->accesses.is_incomplete |= ir_is_opaque(node) || takes_address(node);
    collector->may_have_left |= node->kind == IR_ASSERT_STATEMENT || node->kind == IR_JUMP;
    return IR_WALK_ENTER;
}

IrAccesses ir_accesses(IrContext *ctx, const IrNode *root) {
    Collector collector = {
        ctx,
        {ctx, &collector, note_use, enter, .replaces_all = true, .selects_are_branches = true}};
    ir_access_walk(&collector.walk, root);
    return collector.accesses;
}

bool ir_is_known_index(const IrNode *index) {
    DType dtype = ir_dtype(index);
    return ir_is_pure(index) && index->size <= IR_ACCESS_SIZE_LIMIT && dtype.lanes == 1 &&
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
