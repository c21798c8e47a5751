#include "passes/plan/cost/work.h"

#include <math.h>

#include "ir/traversal/walk.h"
#include "passes/plan/cost/cost.h"

/* Threads gain nothing near the work that starting them costs, so a loop that can choose at run
 * time waits for a clear gain. */
static double enough_work(void) { return 4 * cpu_rates.thread_start_work; }

typedef struct {
    IrContext *ctx;
    Arith *arith;
    IrList known; /* The variables that have a value before the statement runs. */
    const IrNode *total;
} Counter;

static const IrNode *count_operations(Counter counter, const IrNode *statement);

static const IrNode *count_iterations(const Counter *counter, const IrFor *loop) {
    IrContext *ctx = counter->ctx;
    if (!ir_as_int(loop->extent) && ir_is_pure(loop->extent) &&
        ir_uses_only(ctx, loop->extent, counter->known))
        return ir_cast(ctx, DTYPE_FLOAT64, loop->extent);
    double most = (double)arith_bounds(counter->arith, loop->extent).max;
    return ir_float(ctx, DTYPE_FLOAT64, fmin(most, enough_work()));
}

/* Literals are folded, so that the count of loops with literal extents is one. */
static const IrNode *combine(IrContext *ctx, IrOperator op, const IrNode *a, const IrNode *b) {
    const IrFloat *left = ir_as_float(a), *right = ir_as_float(b);
    if (!left || !right)
        return ir_binary(ctx, op, a, b);
    return ir_float(ctx, DTYPE_FLOAT64,
                    op == IR_ADD ? left->value + right->value : left->value * right->value);
}

static IrWalkStep add_operations(const IrNode *node, void *state) {
    Counter *counter = state;
    IrContext *ctx = counter->ctx;
    const IrStore *store = ir_as_store(node);
    const IrEvaluate *evaluate = ir_as_evaluate(node);
    const IrIntrinsic *call = evaluate ? ir_as_intrinsic(evaluate->value) : NULL;
    bool is_unbounded =
        node->kind == IR_WHILE || (evaluate && !(call && call->intrinsic == IR_INTRINSIC_PREFETCH));
    const IrNode *count;
    if (ir_as_for(node))
        count = combine(ctx, IR_MUL, count_iterations(counter, ir_as_for(node)),
                        count_operations(*counter, ir_as_for(node)->body));
    else if (store || is_unbounded)
        count = ir_float(ctx, DTYPE_FLOAT64,
                         store ? ir_dtype(store->value).lanes *
                                     (STORE_COST + cost_of_formula(ctx, store->value))
                               : enough_work());
    else
        return ir_is_statement(node) ? IR_WALK_ENTER : IR_WALK_SKIP;
    counter->total = counter->total ? combine(ctx, IR_ADD, counter->total, count) : count;
    return IR_WALK_SKIP;
}

static const IrNode *count_operations(Counter counter, const IrNode *statement) {
    counter.total = NULL;
    ir_walk(counter.ctx, statement, add_operations, &counter);
    return counter.total ? counter.total : ir_float(counter.ctx, DTYPE_FLOAT64, 0);
}

static const IrNode *statement_work(IrContext *ctx, Arith *arith, const IrNode *statement) {
    return count_operations((Counter){ctx, arith, ir_free_variables(ctx, statement)}, statement);
}

static double likely_value(IrContext *ctx, const IrNode *work) {
    const IrBinary *binary = ir_as_binary(work);
    if (ir_as_float(work))
        return ir_as_float(work)->value;
    if (!binary)
        return size_estimate(ctx, IR_LIST(ctx, ir_as_cast(work) ? ir_as_cast(work)->value : work));
    double left = likely_value(ctx, binary->left), right = likely_value(ctx, binary->right);
    return binary->op == IR_ADD ? left + right : left * right;
}

double work_of_statement(IrContext *ctx, const IrNode *statement) {
    return likely_value(ctx, statement_work(ctx, arith_create(ctx), statement));
}

const IrNode *work_repays_threads(IrContext *ctx, Arith *arith, const IrFor *loop) {
    const IrNode *work = statement_work(ctx, arith, &loop->node);
    return ir_as_float(work) ? NULL : ir_le(ctx, ir_float(ctx, DTYPE_FLOAT64, enough_work()), work);
}
