/* One launch for several stages, with a block for each iteration of their loop. */
#include "passes/rules/gpu/rules.h"

void gpu_rule_shared_loop(Scheduler *scheduler, const Group *group) {
    Launch launch = gpu_launch(scheduler);
    gpu_emit(&launch, (BlockWork){group->loop.axes, rule_loop_body(scheduler, &group->loop)});
}
