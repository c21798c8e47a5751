/* The launch of a group on a GPU: a block for each tile, whose threads fill each member in shared
 * memory in turn, and then compute the root. */
#include "passes/plan/stencil/group.h"
#include "passes/rules/gpu/rules.h"

static const IrNode *phase(Launch *launch, const StencilPart *part) {
    Scheduler *scheduler = launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    Stage stage = part->stage;
    IrVector axes = {0};
    const IrNode *is_needed = NULL;
    for (int i = 0; i < stencil_rank(part->node); i++) {
        if (!part->axes[i])
            continue;
        const IrAxis *offset =
            axis_fixed(scheduler->arith, part->axes[i]->var->name, part->most[i]);
        const IrNode *index = ir_add(ctx, part->begin[i], axis_var(offset));
        stage_substitute(ctx, &stage, IR_LIST(ctx, axis_var(part->axes[i])), IR_LIST(ctx, index));
        is_needed = ir_and(ctx, is_needed, ir_lt(ctx, index, part->end[i]));
        ir_push(ctx, &axes, &offset->node);
    }
    const IrNode *element = rule_elements(scheduler, &stage, IR_EMPTY);
    return gpu_share(launch, ir_finish(axes), ir_if(ctx, is_needed, element, NULL));
}

void gpu_rule_stencil(Scheduler *scheduler, const Group *planned) {
    IrContext *ctx = scheduler->ctx;
    StencilGroup group =
        stencil_group(scheduler, planned->stencil, (StencilStorage){"shared", 1, 0});
    Launch launch = gpu_launch(scheduler);
    ir_push_all(ctx, &launch.buffers, group.buffers);
    IrVector phases = {0};
    VECTOR_EACH (const StencilPart, part, group.parts)
        ir_push(ctx, &phases, phase(&launch, part));
    gpu_emit(&launch, (BlockWork){group.grid, ir_sequence(ctx, ir_finish(phases))});
}
