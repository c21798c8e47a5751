/* Steps that say how a temporary is kept: set_scope, unsafe_set_dtype and storage_align. */
#include "passes/schedule/primitives.h"

#include <string.h>

#include "ir/analysis/agreement.h"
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

/* `access`, as if its loop at `position` were `loop`, and stood at `depth`. */
static IrAccess with_loop_at(IrContext *ctx, IrAccess access, int position, const IrFor *loop,
                             int depth) {
    IrList from = IR_LIST(ctx, &ir_loop_at(access.loops, position)->var->node);
    IrList to = IR_LIST(ctx, &loop->var->node);
    access.indices = ir_substitute_in_list(ctx, access.indices, from, to);
    access.conditions = ir_substitute_in_list(ctx, access.conditions, from, to);
    access.loops =
        ir_list_insert(ctx, ir_list_without(ctx, access.loops, position), depth, &loop->node);
    return access;
}

/* Whether a loop around only `pair.a` has a twin around `pair.b`, which the same threads run, and
 * the two accesses meet only within one thread. */
static bool stays_in_thread(IrContext *ctx, Arith *arith, IrPair pair, int position) {
    const IrFor *loop = ir_loop_at(pair.a->loops, position);
    for (int i = pair.depth; strstr(loop->thread, "threadIdx") && i < pair.b->loops.count; i++) {
        const IrFor *twin = ir_loop_at(pair.b->loops, i);
        if (twin->thread != loop->thread || !ir_as_int(loop->extent) ||
            !arith_prove_equal(arith, twin->extent, loop->extent))
            continue;
        IrAccess a = with_loop_at(ctx, *pair.a, position, loop, pair.depth),
                 b = with_loop_at(ctx, *pair.b, i, loop, pair.depth);
        IrPair joined = {&a, &b, pair.depth + 1, ir_agreeing_loops(ctx, arith, &a, &b, 0)};
        return !ir_may_differ(ctx, arith, joined, 0, pair.depth);
    }
    return false;
}

/* A bound loop around `pair.a` whose iterations have a copy each of the buffer, and between which
 * the pair may pass a value; or NULL. */
static const IrFor *crossed_loop(IrContext *ctx, Arith *arith, IrPair pair) {
    for (int i = pair.a->private_depth; i < pair.a->loops.count; i++) {
        const IrFor *loop = ir_loop_at(pair.a->loops, i);
        if (loop->thread && !(ir_is_shared(pair.a->buffer) && schedule_is_within_block(loop)) &&
            (i < pair.depth ? ir_may_differ(ctx, arith, pair, 0, i)
                            : !stays_in_thread(ctx, arith, pair, i)))
            return loop;
    }
    return NULL;
}

static bool is_in_one_launch(IrPair pair) {
    IR_EACH (IrFor, loop, ir_list_slice(pair.a->loops, 0, pair.depth))
        if (loop->thread)
            return true;
    return false;
}

bool schedule_check_reach(Schedule *schedule, const ScheduleDoubt *doubt) {
    IrContext *ctx = schedule->ctx;
    const IrNode *body = schedule->function->body;
    IrAccesses all = ir_accesses(ctx, body), accesses = {0};
    VECTOR_EACH (const IrAccess, access, all)
        if (access->buffer->data == doubt->data)
            VECTOR_PUSH(ctx->arena, &accesses, *access);
    Arith *arith = schedule_facts(schedule, body);
    IrPairs pairs = ir_conflicting_pairs(ctx, arith, &accesses);
    VECTOR_EACH (const IrPair, pair, pairs) {
        const IrBuffer *buffer = pair->a->buffer;
        if (strcmp(buffer->scope, "global") == 0 || pair->a->block == pair->b->block ||
            (doubt->may_span_launches && !is_in_one_launch(*pair)))
            continue;
        const IrFor *loop = crossed_loop(ctx, arith, *pair);
        if (loop || (loop = crossed_loop(ctx, arith, ir_flip_pair(*pair))))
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
    schedule_set_body(schedule, ir_substitute(ctx, schedule->function->body, &buffer->node, moved));
    VECTOR_PUSH(ctx->arena, &schedule->doubts, (ScheduleDoubt){draft.data, "set_scope", ctx->span});
    return true;
}

typedef struct {
    const IrBuffer *from, *to;
    bool met_vector;
} Retyping;

static const IrNode *retype_access(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Retyping *retyping = rewriter->state;
    IrPlace place = ir_place_of(node);
    if (place.buffer != retyping->from)
        return ir_rewrite_children(rewriter, node);
    const IrStore *store = ir_as_store(node);
    IrList indices = ir_rewrite_list(rewriter, place.indices);
    retyping->met_vector |= ir_dtype(store ? store->value : node).lanes > 1 ||
                            (store ? store->mask : ir_as_load(node)->mask);
    return retyping->met_vector ? node
           : store ? ir_store(ctx, retyping->to, indices, ir_rewrite(rewriter, store->value))
                   : ir_cast(ctx, place.buffer->dtype, ir_load(ctx, retyping->to, indices));
}

bool schedule_set_dtype(Schedule *schedule, const char *block, int64_t index, const char *name) {
    IrContext *ctx = schedule->ctx;
    const IrBuffer *buffer = need_temporary(schedule, block, index);
    DType dtype;
    if (!buffer)
        return false;
    if (!dtype_parse(name, &dtype) || dtype.lanes != 1 ||
        !(dtype_is_float(dtype) || dtype_is_integer(dtype)))
        return schedule_refuse(schedule, "'%s' is not the dtype of a number", name);
    Retyping retyping = {buffer, ir_buffer(ctx, buffer->name, dtype, buffer->shape, buffer->scope)};
    IrRewriter rewriter = {.ctx = ctx,
                           .state = &retyping,
                           .on = {[IR_LOAD] = retype_access, [IR_STORE] = retype_access}};
    ir_replace(&rewriter, &buffer->node, &retyping.to->node);
    const IrNode *body = ir_rewrite(&rewriter, schedule->function->body);
    if (retyping.met_vector)
        return schedule_refuse(schedule, "'%s' is accessed in vectors", buffer->name);
    schedule_set_body(schedule, body);
    return true;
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
    return true;
}
