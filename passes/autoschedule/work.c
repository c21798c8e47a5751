/* Rough counts of operations, and whether they repay threads. */
#include "passes/autoschedule/rules.h"

#include "ir/walk.h"

/* Starting threads costs about as much as this many operations on single elements. */
#define THREAD_WORK 6e4
enum { ASSUMED_THREADS = 4, FUNCTION_COST = 16 };

static IrWalkStep add_cost(const IrNode *node, void *total) {
    bool is_slow =
        ir_as_intrinsic(node) ? ir_as_intrinsic(node)->intrinsic < IR_INTRINSIC_COPYSIGN : false;
    *(double *)total += is_slow                         ? FUNCTION_COST
                        : ir_as_operation(node, IR_DIV) ? 4
                                                        : node->size > 1;
    return ir_as_load(node) ? IR_WALK_SKIP : IR_WALK_ENTER;
}

double rule_cost(IrContext *ctx, const IrNode *node) {
    double total = 0;
    ir_walk(ctx, node, add_cost, &total);
    return total;
}

double rule_work(IrContext *ctx, const Stage *stage) {
    return stage_estimate(stage->spatial) *
           (2 + rule_cost(ctx, stage->finish) +
            stage_estimate(stage->reduce) * rule_cost(ctx, stage->value));
}

double rule_statement_work(IrContext *ctx, const IrNode *statement) {
    const IrFor *loop = ir_as_for(statement);
    const IrBlock *block = ir_as_block(statement);
    if (loop || block)
        return loop ? stage_estimate(IR_LIST(ctx, loop->extent)) *
                          rule_statement_work(ctx, loop->body)
                    : rule_statement_work(ctx, block->body);
    if (ir_as_allocate(statement))
        return rule_statement_work(ctx, ir_as_allocate(statement)->body);
    double work = 0;
    if (ir_as_sequence(statement))
        IR_EACH (IrNode, part, ir_as_sequence(statement)->statements)
            work += rule_statement_work(ctx, part);
    return work + (ir_as_sequence(statement) ? 0 : statement->size);
}

bool rule_is_worth_threads(const Scheduler *scheduler, double work) {
    return !scheduler->is_in_parallel && scheduler->target->threads != 1 && work >= THREAD_WORK;
}

int rule_threads(const Scheduler *scheduler) {
    return scheduler->is_in_parallel    ? 1
           : scheduler->target->threads ? scheduler->target->threads
                                        : ASSUMED_THREADS;
}
