#include "passes/plan/scheduler.h"

#include <math.h>

#include "ir/traversal/walk.h"
#include "passes/plan/cost/cost.h"

/* For code that leaves the number to OpenMP. */
enum { ASSUMED_THREADS = 4 };

Scheduler plan_scheduler(const PassContext *pass, Arith *arith) {
    return (Scheduler){pass->ctx, arith, pass->target, pass->strict_float};
}

int64_t plan_choose(const Scheduler *scheduler, const Stage *stage, const char *name,
                    int64_t preferred, Candidates candidates) {
    return choices_ask(scheduler->choices, stage->name, name, preferred, candidates);
}

bool plan_choose_flag(const Scheduler *scheduler, const Stage *stage, const char *name,
                      bool preferred) {
    return plan_choose(scheduler, stage, name, preferred, CANDIDATES(0, 1));
}

bool plan_reads_only_weights(const Scheduler *scheduler, const IrNode *node) {
    IR_EACH (IrLoad, load, ir_collect(scheduler->ctx, node, IR_LOAD))
        if (!scheduler->weights || !map_has(scheduler->weights, load->buffer))
            return false;
    return true;
}

bool plan_may_reorder(const Scheduler *scheduler, const Stage *stage) {
    return !scheduler->strict_float || !dtype_is_float(ir_dtype(stage->total));
}

IrList plan_order_terms(const Scheduler *scheduler, IrList axes, const IrLoad *load) {
    return scheduler->strict_float ? axes : operand_order_axes(scheduler->ctx, load, axes);
}

int plan_threads(const Scheduler *scheduler) {
    const Target *target = scheduler->target;
    if (scheduler->is_in_parallel)
        return 1;
    return target->gpu       ? target->gpu->processors
           : target->threads ? target->threads
                             : ASSUMED_THREADS;
}

double plan_thread_work(const Scheduler *scheduler, const Stage *stage) {
    double work = cost_of_stage(scheduler->ctx, stage), enough = cpu_rates.thread_start_work;
    IR_EACH (IrAxis, axis, stage_axes(scheduler->ctx, stage))
        if (!ir_as_int(axis->extent) &&
            (double)arith_bounds(scheduler->arith, axis->extent).max > enough)
            return fmax(work, enough);
    return work;
}

bool plan_is_worth_threads(const Scheduler *scheduler, double work) {
    return !scheduler->is_in_parallel && scheduler->target->threads != 1 &&
           work >= cpu_rates.thread_start_work;
}
