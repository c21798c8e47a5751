/* Moves the init of a reduction into a block of its own.
 *     for k: init: S = 0; S += A[k]    =>    S = 0; for k: S += A[k] */
#include "passes/schedule/primitives.h"

#include "ir/analysis/dependence.h"
#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/reduction.h"
#include "support/words.h"

static bool is_init_of(IrContext *ctx, const IrAccess *access, const IrBlock *block) {
    return access->is_init &&
           (access->block == block || ir_contains(ctx, block->init, &access->block->node));
}

/* Checks that whatever meets the init does so later in the same iteration of the spatial loops. */
static bool check_init_is_first(Schedule *schedule, const Reduction *reduction) {
    IrContext *ctx = schedule->ctx;
    IrAccesses accesses;
    if (!schedule_need_accesses(schedule, reduction->loops.items[0], &accesses))
        return false;
    IrPairs pairs = ir_conflicting_pairs(ctx, reduction->arith, &accesses);
    VECTOR_EACH (IrPair, pair, pairs) {
        bool is_first = is_init_of(ctx, pair->a, reduction->block);
        if (!is_first && !is_init_of(ctx, pair->b, reduction->block))
            continue;
        bool is_unsafe = !is_first;
        for (int i = 0; i < pair->depth && i < reduction->loops.count && !is_unsafe; i++)
            is_unsafe = !ir_has_loop(reduction->reducing, i) &&
                        ir_may_differ(ctx, reduction->arith, *pair, 0, i);
        if (is_unsafe)
            return schedule_refuse(schedule, "moving the init may reverse a dependence between %s",
                                   ir_show_pair(ctx, *pair));
    }
    return true;
}

static bool check_movable_init(Schedule *schedule, const IrBlock *block) {
    if (!block->init)
        return schedule_refuse(schedule, "'%s' has no init", block->name);
    return !(block->allocations.count || block->matches.count) ||
           schedule_refuse(schedule, "the init of '%s' may use buffers of its block", block->name);
}

/* Allocates around the loop the buffers that the init writes and that live within it. The check on
 * the init then shows whether iterations would share an element. */
static bool hoist_totals(Schedule *schedule, const char *name, const IrVar *var) {
    IrContext *ctx = schedule->ctx;
    const IrNode *init = schedule_block(schedule, name)->init;
    IrKernelBody around = {0};
    IR_EACH (IrAllocate, allocate,
             ir_collect(ctx, schedule_loop(schedule, var)->body, IR_ALLOCATE)) {
        if (!ir_contains(ctx, init, &allocate->buffer->node))
            continue;
        IR_EACH (IrFor, loop, ir_collect(ctx, &schedule_loop(schedule, var)->node, IR_FOR))
            if (ir_contains(ctx, ir_array(ctx, allocate->buffer->shape), &loop->var->node))
                return schedule_refuse(schedule, "the shape of '%s' depends on loop '%s'",
                                       allocate->buffer->name, loop->var->name);
        around.buffers = ir_list_append(ctx, around.buffers, &allocate->buffer->node);
    }
    if (!around.buffers.count)
        return true;
    schedule_edit(schedule, IR_EMPTY, IR_EMPTY, around.buffers);
    around.statements = IR_LIST(ctx, &schedule_loop(schedule, var)->node);
    schedule_splice_all(schedule, around.statements.items[0], around);
    return true;
}

const char *schedule_decompose_reduction(Schedule *schedule, const char *name, const IrVar *var) {
    IrContext *ctx = schedule->ctx;
    const IrFor *loop = schedule_need_loop(schedule, var);
    const IrBlock *block = loop ? schedule_need_block(schedule, name) : NULL;
    if (!block)
        return NULL;
    if (!ir_contains(ctx, loop->body, &block->node)) {
        schedule_refuse(schedule, "'%s' is not within loop '%s'", name, var->name);
        return NULL;
    }
    if (!check_movable_init(schedule, block) || !hoist_totals(schedule, name, var))
        return NULL;
    loop = schedule_loop(schedule, var);
    block = schedule_block(schedule, name);
    IrList path = schedule_path(schedule, &block->node);
    path = ir_list_slice(path, ir_list_find(path, &loop->node), path.count);
    Reduction reduction;
    if (!schedule_analyse_reduction(schedule, path, &reduction) ||
        !check_init_is_first(schedule, &reduction))
        return NULL;
    IrBlock init = schedule_spatial_block(ctx, &reduction), update = *block;
    init.name = schedule_derived_name(schedule, name, "init");
    init.body = ir_rewrite(&reduction.to_start, block->init);
    /* As in TVM, the init inherits the annotations. irc's own speak of the update alone. */
    IR_EACH (IrEntry, entry, block->attributes)
        if (!words_has_prefix(entry->key, "irc."))
            init.attributes = ir_list_append(ctx, init.attributes, &entry->node);
    update.init = NULL;
    update.has_regions = false;
    update.reads = update.writes = IR_EMPTY;
    const IrNode *before =
        ir_clone(ctx, schedule_wrap(ctx, reduction.spatial_loops, ir_commit(ctx, &init.node)));
    const IrNode *after =
        ir_substitute(ctx, &loop->node, &block->node, ir_commit(ctx, &update.node));
    schedule_replace(schedule, &loop->node, ir_sequence(ctx, IR_LIST(ctx, before, after)));
    return init.name;
}
