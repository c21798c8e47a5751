#include "passes/plan/stencil/stencil.h"

#include "passes/plan/stencil/group.h"

/* The formula of each node, with the inlined stages in place of their loads. */
static Stage *inlined_stages(const StencilPlan *plan) {
    const StencilGraph *graph = plan->graph;
    IrContext *ctx = graph->scheduler->ctx;
    Stage *stages = ARENA_ARRAY(ctx->arena, Stage, graph->nodes.count);
    for (int i = 0; i < graph->nodes.count; i++)
        stages[i] = graph->nodes.items[i].stage;
    for (int i = 0; i < graph->nodes.count; i++)
        if (plan->of[i].place == PLACE_INLINE)
            VECTOR_EACH (const StencilRead, read, graph->nodes.items[i].reads)
                stage_inline(ctx, &stages[read->reader], &stages[i]);
    return stages;
}

bool rule_stencils(Scheduler *scheduler, const Pipeline *pipeline,
                   void (*alone)(Scheduler *, Stage)) {
    IrContext *ctx = scheduler->ctx;
    StencilGraph graph;
    if (!stencil_read_graph(scheduler, pipeline, &graph) ||
        !rule_choose_flag(scheduler, &pipeline->stages.items[pipeline->stages.count - 1],
                          "choose_algorithm.stencils", true))
        return false;
    StencilPlan plan = stencil_search(&graph);
    const Stage *stages = inlined_stages(&plan);
    for (int i = 0; i < graph.nodes.count; i++) {
        if (plan.of[i].place != PLACE_ROOT || !stages[i].value)
            continue;
        ctx->span = stages[i].span;
        if (graph.nodes.items[i].is_temporary)
            ir_push(ctx, &scheduler->section->buffers, &stages[i].output->node);
        if (stencil_is_alone(&plan, i))
            alone(scheduler, stages[i]);
        else
            (scheduler->target->gpu ? stencil_emit_gpu : stencil_emit_cpu)(&plan, stages, i);
    }
    return true;
}
