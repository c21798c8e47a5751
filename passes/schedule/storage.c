/* Steps that say where a temporary is kept: set_scope and storage_align. */
#include "passes/schedule/primitives.h"

#include <string.h>

#include "ir/analysis/dependence.h"
#include "ir/attribute.h"
#include "ir/intrinsics/gpu.h"
#include "ir/traversal/rewrite.h"
#include "passes/schedule/bind.h"
#include "passes/schedule/operands.h"

static const IrBuffer *need_temporary(Schedule *schedule, const char *block, int64_t index) {
    const IrBuffer *buffer = schedule_need_operand(schedule, block, true, index);
    if (!buffer)
        return NULL;
    IrFootprint all = ir_footprint(schedule->ctx, schedule->function->body);
    IrAccesses accesses;
    if (ir_list_find(schedule->function->parameters, &buffer->node) >= 0)
        schedule_refuse(schedule, "'%s' is a parameter, which its callers allocate", buffer->name);
    else if (map_has(&all.aliased, buffer->data))
        schedule_refuse(schedule, "'%s' has another view", buffer->name);
    else if (schedule_need_accesses(schedule, &schedule_block(schedule, block)->node, &accesses))
        return buffer;
    return NULL;
}

/* A bound loop around `pair.a` whose iterations have a copy each of `buffer`, and between which the
 * pair may pass a value; or NULL. */
static const IrFor *crossed_loop(IrContext *ctx, Arith *arith, IrPair pair,
                                 const IrBuffer *buffer) {
    for (int i = pair.a->private_depth; i < pair.a->loops.count; i++) {
        const IrFor *loop = ir_loop_at(pair.a->loops, i);
        if (loop->thread && !(ir_is_shared(buffer) && schedule_is_within_block(loop)) &&
            (i >= pair.depth || ir_may_differ(ctx, arith, pair, 0, i)))
            return loop;
    }
    return NULL;
}

static bool check_reach(Schedule *schedule, const IrBuffer *buffer) {
    IrContext *ctx = schedule->ctx;
    if (strcmp(buffer->scope, "global") == 0)
        return true;
    const IrNode *body = schedule->function->body;
    IrAccesses accesses = ir_accesses(ctx, body);
    Arith *arith = schedule_facts(schedule, body);
    IrPairs pairs = ir_conflicting_pairs(ctx, arith, &accesses);
    VECTOR_EACH (const IrPair, pair, pairs) {
        if (pair->a->buffer != buffer || pair->a->block == pair->b->block)
            continue;
        const IrFor *loop = crossed_loop(ctx, arith, *pair, buffer);
        if (loop || (loop = crossed_loop(ctx, arith, ir_flip_pair(*pair), buffer)))
            return schedule_refuse(schedule,
                                   "%s memory does not reach across loop '%s', as is needed "
                                   "between %s",
                                   buffer->scope, loop->var->name, ir_show_pair(ctx, *pair));
    }
    return true;
}

bool schedule_set_scope(Schedule *schedule, const char *block, int64_t index, const char *scope) {
    IrContext *ctx = schedule->ctx;
    const IrBuffer *buffer = need_temporary(schedule, block, index);
    if (!buffer || !schedule_need_scope(schedule, scope))
        return false;
    IrBuffer draft = *buffer;
    draft.scope = scope;
    draft.data = ir_var(ctx, buffer->data->name, ir_pointer_type(ctx, buffer->dtype, scope));
    const IrNode *moved = ir_commit(ctx, &draft.node);
    const IrPrimFunc *original = schedule->function;
    schedule_set_body(schedule, ir_substitute(ctx, original->body, &buffer->node, moved));
    if (check_reach(schedule, ir_as_buffer(moved)))
        return schedule_record(
            schedule, "set_scope",
            IR_LIST(ctx, ir_string(ctx, block), ir_int64(ctx, index), ir_string(ctx, scope)),
            IR_EMPTY);
    schedule->function = original;
    return false;
}

bool schedule_storage_align(Schedule *schedule, const char *name, int64_t index, int64_t axis,
                            int64_t factor, int64_t offset) {
    IrContext *ctx = schedule->ctx;
    const IrBuffer *buffer = need_temporary(schedule, name, index);
    if (!buffer)
        return false;
    int rank = buffer->shape.count;
    if (axis < -rank || axis >= rank)
        return schedule_refuse(schedule, "'%s' has %d dimensions", buffer->name, rank);
    if (factor < 1 || factor > INT16_MAX || offset < 0)
        return schedule_refuse(schedule, "expected a factor in [1, %d] and no negative offset",
                               INT16_MAX);
    const IrBlock *block = schedule_block(schedule, name);
    IrList rule =
        IR_LIST(ctx, ir_int(ctx, DTYPE_INT32, index),
                ir_int(ctx, DTYPE_INT32, axis < 0 ? axis + rank : axis),
                ir_int(ctx, DTYPE_INT32, factor), ir_int(ctx, DTYPE_INT32, offset % factor));
    const IrArray *known = ir_as_array(ir_attribute(block->attributes, "buffer_dim_align"));
    IrList rules = IR_LIST(ctx, ir_array(ctx, rule));
    IR_EACH (IrNode, item, known ? known->items : IR_EMPTY) {
        IrList other = ir_as_array(item) ? ir_as_array(item)->items : IR_EMPTY;
        if (other.count < 2 || other.items[0] != rule.items[0] || other.items[1] != rule.items[1])
            rules = ir_list_insert(ctx, rules, rules.count - 1, item);
    }
    IrBlock aligned = *block;
    aligned.attributes =
        ir_with_attribute(ctx, block->attributes, "buffer_dim_align", ir_array(ctx, rules));
    schedule_replace(schedule, &block->node, ir_commit(ctx, &aligned.node));
    return schedule_record(schedule, "storage_align",
                           IR_LIST(ctx, ir_string(ctx, name), ir_int64(ctx, index),
                                   ir_int64(ctx, axis), ir_int64(ctx, factor),
                                   ir_int64(ctx, offset)),
                           IR_EMPTY);
}
