/* Threads share the iterations of a loop around several stages. */
#include "passes/rules/cpu/rules.h"

void cpu_rule_shared_loop(Scheduler *scheduler, const Group *group) {
    const PlannedLoop *loop = &group->loop;
    const IrNode *body = rule_loop_body(scheduler, loop);
    rule_emit(scheduler, rule_task_nest(scheduler, &group->stage, loop->axes, loop->work, body));
}
