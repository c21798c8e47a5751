/* A read is covered by an earlier store when the store's own loops fill a whole box of elements,
 * the read lies in that box, and the store's conditions hold. */
#include "passes/lower/coverage.h"

#include "ir/analysis/sweep.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

/* Beyond this many accesses, trying every pair is not worth its time. */
enum { MOST_ACCESSES = 128 };

typedef struct {
    IrContext *ctx;
    Arith *arith; /* Holds the facts at the read. */
    const IrBuffer *buffer;
    const LowerAccess *write, *read;
    const IrAccessScope
        *common; /* The loops inside this one have finished by the time of the read. */
} Pair;

/* What the store is under. */
typedef struct {
    IrVector finished_loops, conditions;
} Nest;

static bool moves_store(const Pair *pair, const IrVar *var) {
    IR_EACH (IrNode, index, pair->write->indices)
        if (ir_contains(pair->ctx, index, &var->node))
            return true;
    return false;
}

/* Gathers the links inside `outer`. A loop that does not move the store is taken at its first
 * iteration, which is when an init runs. Returns false for a link that is not understood. */
static bool gather_nest(const Pair *pair, const IrAccessScope *outer, Nest *nest) {
    IrContext *ctx = pair->ctx;
    IrRewriter at_first = {.ctx = ctx};
    IrVector conditions = {0};
    for (const IrAccessScope *link = pair->write->scope; link != outer; link = link->parent) {
        bool is_finished = link->depth > pair->common->depth;
        const IrRange *range = link->range;
        if (link->condition) {
            ir_push(ctx, &conditions, link->condition);
        } else if (!range) {
            if (!link->var || link->statement || !is_finished)
                return false;
        } else if (ir_varies_within(ctx, &range->node, link, outer)) {
            return false;
        } else if (!moves_store(pair, link->var)) {
            ir_replace(&at_first, &link->var->node, range->min);
            ir_push(ctx, &conditions, ir_binary_int(ctx, IR_GT, range->extent, 0));
        } else if (is_finished) {
            IrFor loop = {.min = range->min,
                          .extent = range->extent,
                          .var = link->var,
                          .body = ir_nothing(ctx)};
            ir_push(ctx, &nest->finished_loops, ir_new_for(ctx, IR_NO_SPAN, loop));
        }
    }
    IR_EACH (IrNode, condition, conditions)
        ir_split_conjunction(ctx, ir_rewrite(&at_first, condition), &nest->conditions);
    return true;
}

static bool holds(const Pair *pair, const IrNode *condition) {
    return !ir_varies_within(pair->ctx, condition, pair->write->scope, pair->common) &&
           arith_prove(pair->arith, condition);
}

/* A valid read lies within the buffer, so a box that reaches an end needs no proof on that side. */
static bool box_holds_read(const Pair *pair, IrList box) {
    IrContext *ctx = pair->ctx;
    for (int i = 0; i < box.count; i++) {
        const IrRange *range = ir_as_range(box.items[i]);
        const IrNode *read = pair->read->indices.items[i];
        const IrNode *end = ir_add(ctx, range->min, range->extent);
        if (ir_varies_within(ctx, &range->node, pair->write->scope, pair->common))
            return false;
        if (!ir_is_int(range->min, 0) && !arith_prove(pair->arith, ir_le(ctx, range->min, read)))
            return false;
        if (!arith_prove(pair->arith, ir_le(ctx, pair->buffer->shape.items[i], end)) &&
            !arith_prove(pair->arith, ir_lt(ctx, read, end)))
            return false;
    }
    return true;
}

static bool covers(const Pair *pair, const IrAccessScope *outer) {
    Nest nest = {0};
    IrSweep sweep;
    if (!gather_nest(pair, outer, &nest) ||
        !ir_sweep(pair->ctx, pair->arith, ir_finish(nest.finished_loops), pair->write->indices,
                  ir_finish(nest.conditions), &sweep) ||
        sweep.other.count || sweep.used != ir_first_loops(nest.finished_loops.count))
        return false;
    IR_EACH (IrNode, condition, sweep.fixed)
        if (!holds(pair, condition))
            return false;
    return box_holds_read(pair, sweep.box);
}

bool lower_writes_before_reading(IrContext *ctx, Arith *arith, const LowerTemporary *temporary,
                                 const IrAccessScope *scope) {
    if (temporary->accesses.count > MOST_ACCESSES)
        return false;
    VECTOR_EACH (const LowerAccess, read, temporary->accesses) {
        if (read->is_write)
            continue;
        int mark = arith_mark(arith);
        ir_scope_enter(arith, read->scope, scope);
        bool is_covered = false;
        for (const LowerAccess *write = temporary->accesses.items; write < read && !is_covered;
             write++) {
            const IrAccessScope *common = ir_scope_common(write->scope, read->scope);
            Pair pair = {ctx, arith, temporary->buffer, write, read, common};
            is_covered = write->is_write &&
                         (covers(&pair, common) || (common != scope && covers(&pair, scope)));
        }
        arith_restore(arith, mark);
        if (!is_covered)
            return false;
    }
    return true;
}
