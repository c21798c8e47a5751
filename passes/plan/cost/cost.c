#include "passes/plan/cost/cost.h"

#include "ir/traversal/walk.h"

/* In additions. A function such as exp is a range reduction and a polynomial. */
enum { FUNCTION_COST = 16, DIVISION_COST = 4 };

static double cost_of_node(const IrNode *node) {
    if (ir_as_intrinsic(node) && ir_as_intrinsic(node)->intrinsic < IR_INTRINSIC_COPYSIGN)
        return FUNCTION_COST;
    return ir_as_operation(node, IR_DIV) ? DIVISION_COST : node->size > 1;
}

static IrWalkStep add_cost(const IrNode *node, void *total) {
    *(double *)total += cost_of_node(node);
    return ir_as_load(node) ? IR_WALK_SKIP : IR_WALK_ENTER;
}

static IrWalkStep add_arithmetic(const IrNode *node, void *total) {
    return ir_as_load(node) || ir_is_pure(node) ? IR_WALK_SKIP : add_cost(node, total);
}

double cost_of_formula(IrContext *ctx, const IrNode *node) {
    double total = 0;
    ir_walk(ctx, node, add_cost, &total);
    return total;
}

double cost_of_arithmetic(IrContext *ctx, const IrNode *node) {
    double total = 0;
    ir_walk(ctx, node, add_arithmetic, &total);
    return total;
}

double cost_evaluations(IrContext *ctx, const Stage *stage) {
    return size_estimate(ctx, stage_axes(ctx, stage));
}

double cost_of_stage(IrContext *ctx, const Stage *stage) {
    return size_estimate(ctx, stage->spatial) * (STORE_COST + cost_of_formula(ctx, stage->finish)) +
           cost_evaluations(ctx, stage) * cost_of_formula(ctx, stage->value);
}

double cost_of_bytes(const Target *target, double bytes, double footprint) {
    if (target->gpu)
        return bytes / gpu_rates.memory_rate;
    if (footprint <= 2 * cost_cache_share(target))
        return bytes / cpu_rates.level2_rate;
    return bytes /
           (footprint <= cpu_rates.level3_bytes ? cpu_rates.level3_rate : cpu_rates.memory_rate);
}
