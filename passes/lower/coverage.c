/* A read is covered by an earlier store when the store's own loops fill a whole box of elements,
 * the read lies in that box, and the store's conditions hold for the element that is read. */
#include "passes/lower/coverage.h"

#include "ir/rewrite.h"
#include "ir/walk.h"
#include "passes/lower/conditions.h"

/* Beyond this many pairs of accesses the proof is not worth its time. */
enum { MOST_ACCESS_PAIRS = 1 << 14 };

typedef struct {
    IrContext *ctx;
    Arith *arith; /* Holds the facts at the read. */
    const IrBuffer *buffer;
    const LowerAccess *write, *read;
    const LowerScope *common; /* The loops inside this one have finished by the time of the read. */
} Pair;

static int count_dimensions_using(const Pair *pair, const IrVar *var) {
    int count = 0;
    IR_EACH (IrNode, index, pair->write->indices)
        count += ir_contains(pair->ctx, index, &var->node);
    return count;
}

static bool is_settled(const Pair *pair, const IrNode *expression) {
    return !lower_varies_within(pair->ctx, expression, pair->write->scope, pair->common);
}

/* Whether the element that is read is at most `limit`. A valid read lies within the buffer. */
static bool reads_up_to(const Pair *pair, int dimension, const IrNode *limit) {
    IrContext *ctx = pair->ctx;
    const IrNode *last = ir_add_int(ctx, pair->buffer->shape.items[dimension], -1);
    return arith_prove(pair->arith, ir_le(ctx, last, limit)) ||
           arith_prove(pair->arith, ir_le(ctx, pair->read->indices.items[dimension], limit));
}

/* The finished loop that moves `index` by the smallest positive constant, or NULL. */
static const LowerScope *finest_loop(const Pair *pair, const IrNode *index, int64_t *step) {
    const LowerScope *finest = NULL;
    for (const LowerScope *loop = pair->write->scope; loop != pair->common; loop = loop->parent) {
        const IrNode *stride, *rest;
        if (!loop->range || !ir_contains(pair->ctx, index, &loop->var->node) ||
            !arith_split_linear(pair->arith, index, loop->var, &stride, &rest))
            continue;
        int64_t value = ir_int_or(stride, -1);
        if (value >= 0 && (!finest || value < *step)) {
            finest = loop;
            *step = value;
        }
    }
    return finest;
}

static bool covers_dimension(const Pair *pair, int dimension) {
    IrContext *ctx = pair->ctx;
    const IrNode *first = pair->write->indices.items[dimension];
    const IrNode *count = ir_int64(ctx, 1);
    int64_t step = 0;
    for (const LowerScope *loop; (loop = finest_loop(pair, first, &step));) {
        if (!arith_prove(pair->arith, ir_le(ctx, ir_int64(ctx, step), count)))
            return false;
        const IrNode *moves = ir_cast(ctx, DTYPE_INT64, ir_add_int(ctx, loop->range->extent, -1));
        count = ir_add(ctx, count, ir_mul_int(ctx, moves, step));
        first = ir_substitute(ctx, first, &loop->var->node, loop->range->min);
    }
    const IrNode *read = pair->read->indices.items[dimension];
    return is_settled(pair, first) &&
           (ir_is_int(first, 0) || arith_prove(pair->arith, ir_le(ctx, first, read))) &&
           reads_up_to(pair, dimension, ir_add_int(ctx, ir_add(ctx, first, count), -1));
}

/* A condition on the finished loops is understood when it is an upper bound on one index. */
static bool holds_for_read(const Pair *pair, const IrNode *condition) {
    IrContext *ctx = pair->ctx;
    if (is_settled(pair, condition))
        return arith_prove(pair->arith, condition);
    const IrNode *slack = lower_slack(ctx, condition);
    if (!slack)
        return false;
    const IrNode *room = ir_add_int(ctx, slack, -1);
    for (int i = 0; i < pair->write->indices.count; i++) {
        const IrNode *limit =
            arith_simplify(pair->arith, ir_add(ctx, pair->write->indices.items[i], room));
        if (is_settled(pair, limit) && reads_up_to(pair, i, limit))
            return true;
    }
    return false;
}

/* Whether the store runs for the element that is read, judging the links inside `outer`. A loop
 * that does not move the store is taken at its first iteration, which is when an init runs. */
static bool store_runs(const Pair *pair, const LowerScope *outer) {
    IrContext *ctx = pair->ctx;
    IrRewriter at_first = {.ctx = ctx};
    IrVector conditions = {0};
    for (const LowerScope *link = pair->write->scope; link != outer; link = link->parent) {
        bool is_finished = link->depth > pair->common->depth;
        if (link->condition) {
            ir_split_conjunction(ctx, link->condition, &conditions);
        } else if (link->range) {
            int uses = count_dimensions_using(pair, link->var);
            const IrNode *bounds = ir_add(ctx, link->range->min, link->range->extent);
            if (lower_varies_within(ctx, bounds, link, outer) || (is_finished && uses > 1))
                return false;
            if (is_finished)
                ir_push(ctx, &conditions, ir_binary_int(ctx, IR_GT, link->range->extent, 0));
            if (uses == 0)
                ir_replace(&at_first, &link->var->node, link->range->min);
        } else if (!link->var || link->statement || !is_finished) {
            return false;
        }
    }
    IR_EACH (IrNode, condition, conditions)
        if (!holds_for_read(pair, ir_rewrite(&at_first, condition)))
            return false;
    return true;
}

static bool covers(const Pair *pair, const LowerScope *scope) {
    if (!store_runs(pair, pair->common) && !store_runs(pair, scope))
        return false;
    for (int i = 0; i < pair->write->indices.count; i++)
        if (!covers_dimension(pair, i))
            return false;
    return true;
}

bool lower_writes_before_reading(IrContext *ctx, Arith *arith, const LowerTemporary *temporary,
                                 const LowerScope *scope) {
    if ((int64_t)temporary->accesses.count * temporary->accesses.count > MOST_ACCESS_PAIRS)
        return false;
    VECTOR_EACH (const LowerAccess, read, temporary->accesses) {
        if (read->is_write)
            continue;
        int mark = arith_mark(arith);
        lower_enter_scope(arith, read->scope, scope);
        bool is_covered = false;
        for (const LowerAccess *write = temporary->accesses.items; write < read && !is_covered;
             write++) {
            const LowerScope *common = lower_common_scope(write->scope, read->scope);
            Pair pair = {ctx, arith, temporary->buffer, write, read, common};
            is_covered = write->is_write && covers(&pair, scope);
        }
        arith_restore(arith, mark);
        if (!is_covered)
            return false;
    }
    return true;
}
