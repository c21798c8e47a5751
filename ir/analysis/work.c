#include "ir/analysis/work.h"

#include <math.h>

#include "ir/expression.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "support/integer.h"

/* How many times a statement is counted, over all the sampled loops around it. */
enum { SAMPLE_LIMIT = 64 };

typedef struct {
    IrContext *ctx;
    int64_t samples;
    double total;
} Count;

typedef struct {
    IrContext *ctx;
    const IrNode *var;
} Search;

static IrWalkStep stop_at_control(const IrNode *node, void *state) {
    const Search *search = state;
    const IrNode *control = ir_as_for(node)  ? ir_as_for(node)->extent
                            : ir_as_if(node) ? ir_as_if(node)->condition
                            : ir_as_let(node) && ir_is_pure(ir_as_let(node)->value)
                                ? ir_as_let(node)->value
                                : NULL;
    if (control && ir_contains(search->ctx, control, search->var))
        return IR_WALK_STOP;
    return ir_is_statement(node) ? IR_WALK_ENTER : IR_WALK_SKIP;
}

/* Other integer arithmetic is left out, since most of it finds addresses. */
static double count_node(const IrNode *node) {
    const IrIntrinsic *call = ir_as_intrinsic(node);
    if (call && call->intrinsic == IR_INTRINSIC_DOT)
        return 2.0 * ir_dtype(call->arguments.items[0]).lanes;
    if (!dtype_is_float(ir_dtype(node)))
        return 0;
    return ir_dtype(node).lanes * (call && call->intrinsic == IR_INTRINSIC_FMA ? 2 : 1);
}

static double count_expression(IrContext *ctx, const IrNode *value) {
    double total = 0;
    IR_EACH (IrNode, node,
             ir_list_concat(ctx, ir_collect(ctx, value, IR_BINARY),
                            ir_collect(ctx, value, IR_INTRINSIC)))
        total += count_node(node);
    return total;
}

static double count(IrContext *ctx, const IrNode *statement, int64_t samples);

static double count_loop(IrContext *ctx, const IrFor *loop, int64_t budget) {
    const IrNode *var = &loop->var->node;
    int64_t extent;
    if (!ir_get_int(loop->extent, &extent))
        return count(ctx, loop->body, budget) == 0 ? 0 : NAN;
    if (extent <= 0)
        return 0;
    if (ir_walk(ctx, loop->body, stop_at_control, &(Search){ctx, var}))
        return (double)extent * count(ctx, loop->body, budget);
    int64_t samples = int_min(extent, budget);
    double total = 0, share = (double)extent / (double)samples;
    for (int64_t i = 0; i < samples; i++) {
        const IrNode *value = ir_add_int(ctx, loop->min, (int64_t)(((double)i + 0.5) * share));
        total += share * count(ctx, ir_substitute(ctx, loop->body, var, value), budget / samples);
    }
    return total;
}

/* A branch that the data decide counts as its first arm that does any work, since rules put the
 * usual case first. */
static double count_branch(IrContext *ctx, const IrIf *branch, int64_t samples) {
    double then = ir_is_int(branch->condition, 0) ? 0 : count(ctx, branch->then, samples);
    double otherwise = ir_is_int(branch->condition, 1) ? 0 : count(ctx, branch->otherwise, samples);
    return then != 0 ? then : otherwise;
}

static IrWalkStep add_node(const IrNode *node, void *state) {
    Count *sum = state;
    IrContext *ctx = sum->ctx;
    const IrLet *let = ir_as_let(node);
    if (ir_as_for(node))
        sum->total += count_loop(ctx, ir_as_for(node), sum->samples);
    else if (ir_as_if(node))
        sum->total += count_branch(ctx, ir_as_if(node), sum->samples);
    else if (ir_as_while(node))
        sum->total = NAN;
    else if (let && ir_as_int(let->value))
        sum->total +=
            count(ctx, ir_substitute(ctx, let->body, &let->var->node, let->value), sum->samples);
    else if (ir_is_statement(node))
        return IR_WALK_ENTER;
    else if (ir_is_scalar(node))
        sum->total += count_expression(ctx, node);
    return IR_WALK_SKIP;
}

static double count(IrContext *ctx, const IrNode *statement, int64_t samples) {
    Count sum = {.ctx = ctx, .samples = samples};
    ir_walk(ctx, statement, add_node, &sum);
    return sum.total;
}

double ir_count_operations(IrContext *ctx, const IrNode *statement) {
    return count(ctx, statement, SAMPLE_LIMIT);
}
