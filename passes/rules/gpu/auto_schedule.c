/* Gives each kernel that has no GPU threads a schedule for the GPU. A kernel made of stages goes to
 * the rules of rules.h, and any other to those of loops.h. */
#include "passes/rules/gpu/auto_schedule.h"

#include "ir/attribute.h"
#include "ir/graph.h"
#include "ir/traversal/walk.h"
#include "passes/lower/place_allocations.h"
#include "passes/rules/gpu/loops.h"
#include "passes/rules/gpu/rules.h"
#include "passes/rules/gpu/shared_weights.h"

static bool has_threads(IrContext *ctx, const IrPrimFunc *kernel) {
    IR_EACH (IrFor, loop, ir_collect(ctx, kernel->body, IR_FOR))
        if (loop->thread)
            return true;
    return ir_is_device_kernel(kernel);
}

/* Why the kernel cannot run on a GPU, or NULL. */
static const char *find_obstacle(IrContext *ctx, const IrPrimFunc *kernel) {
    IR_EACH (IrIntrinsic, call, ir_collect(ctx, kernel->body, IR_INTRINSIC))
        if (call->intrinsic == IR_INTRINSIC_CALL_EXTERN ||
            call->intrinsic == IR_INTRINSIC_CALL_PURE_EXTERN)
            return "it calls an external function";
    return kernel->result ? "it returns a value" : NULL;
}

static const IrNode *leave_on_host(IrContext *ctx, const IrPrimFunc *kernel, const char *reason) {
    ir_report(ctx, kernel->node.span, "note", "'%s' runs on the host, since %s", kernel->name,
              reason);
    return &kernel->node;
}

/* Gives each iteration of a parallel loop the temporaries that only it uses, at their least size.
 */
static const IrPrimFunc *with_private_temporaries(const PassContext *pass,
                                                  const IrPrimFunc *kernel) {
    if (!lower_has_parallel_loop(pass->ctx, kernel->body))
        return kernel;
    const PassInfo *steps[] = {&pass_lower_init_block, &pass_place_allocations,
                               &pass_convert_blocks_to_opaque, &pass_compact_buffer_allocation};
    for (int i = 0; i < COUNT_OF(steps); i++)
        kernel = ir_as_prim_func(steps[i]->on_prim_func(pass, kernel));
    return kernel;
}

static bool writes_weights(const Pipeline *pipeline, const Map *weights) {
    VECTOR_EACH (const Stage, stage, pipeline->stages)
        if (map_has(weights, stage->output))
            return true;
    return false;
}

/* A tiled contraction cannot work in place. Saying so lets its loads be vectors. */
static const IrPrimFunc *with_distinct_buffers(Scheduler *scheduler, const IrPrimFunc *kernel,
                                               const Pipeline *pipeline) {
    IrContext *ctx = scheduler->ctx;
    Scheduler probe = plan_enter(scheduler, &(PlannedLoop){.is_in_parallel = true});
    VECTOR_EACH (const Stage, stage, pipeline->stages)
        if (plan_is_tiled(&probe, stage, &(Contraction){0}))
            return ir_as_prim_func(
                ir_function_with_attribute(ctx, &kernel->node, IR_KEY_NOALIAS, ir_bool(ctx, true)));
    return kernel;
}

const IrNode *gpu_schedule_kernel(const AutoScheduler *automatic, const IrPrimFunc *kernel,
                                  bool may_overlap, Choices *choices) {
    const PassContext *pass = automatic->pass;
    IrContext *ctx = pass->ctx;
    ctx->span = kernel->node.span;
    if (has_threads(ctx, kernel) || !(ir_contains_kind(ctx, kernel->body, IR_STORE) ||
                                      ir_contains_kind(ctx, kernel->body, IR_LOAD)))
        return &kernel->node;
    const char *obstacle = find_obstacle(ctx, kernel);
    if (obstacle)
        return leave_on_host(ctx, kernel, obstacle);
    const IrPrimFunc *prepared =
        gpu_with_global_temporaries(ctx, with_private_temporaries(pass, kernel));
    /* The pass may be named for a target that has no GPU. */
    Gpu gpu = target_gpu(pass->target);
    Target target = *pass->target;
    target.gpu = &gpu;
    Scheduler scheduler = auto_schedule_begin(automatic, prepared, &target, choices);
    Pipeline pipeline;
    int mark = arith_mark(scheduler.arith);
    if (!may_overlap && pipeline_read(ctx, scheduler.arith, prepared, &pipeline)) {
        if (!writes_weights(&pipeline, &automatic->weights))
            scheduler.weights = gpu_weights_to_pack(automatic, &target, prepared, &pipeline);
        prepared = with_distinct_buffers(&scheduler, prepared, &pipeline);
        gpu_schedule_stages(&scheduler, pipeline, prepared->body);
    } else {
        arith_restore(scheduler.arith, mark);
        if (!gpu_schedule_loops(&scheduler, prepared->body, may_overlap))
            return leave_on_host(ctx, kernel, "the size of one of its buffers depends on data");
    }
    return rule_close_kernel(&scheduler, prepared);
}

/* Adds the functions that `statement` calls, and those that they call. */
static void add_callees(IrContext *ctx, const IrModule *module, const IrNode *statement,
                        Map *callees) {
    IR_EACH (IrCall, call, ir_collect(ctx, statement, IR_CALL)) {
        const IrNode *callee = ir_as_global(call->callee)
                                   ? ir_find_function(ctx, module, ir_name(call->callee))
                                   : NULL;
        if (ir_as_prim_func(callee) && map_add(ctx->arena, callees, callee))
            add_callees(ctx, module, ir_as_prim_func(callee)->body, callees);
    }
}

/* What a GPU's thread calls runs on that thread, and cannot launch. */
static Map find_device_functions(IrContext *ctx, const IrModule *module) {
    Map callees = {0};
    IR_EACH (IrNode, function, module->functions)
        IR_EACH (IrFor, loop,
                 ir_as_prim_func(function) ? ir_collect(ctx, function, IR_FOR) : IR_EMPTY)
            if (loop->thread)
                add_callees(ctx, module, loop->body, &callees);
    return callees;
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    AutoScheduler scheduler = auto_scheduler_create(pass);
    Map device_functions = find_device_functions(ctx, module);
    IrModuleEditor editor = ir_edit_module(ctx, module);
    IR_EACH (IrNode, function, module->functions) {
        const IrPrimFunc *kernel = ir_as_prim_func(function);
        if (!kernel || map_has(&device_functions, function))
            continue;
        Decisions wanted = decisions_of(ctx, kernel);
        ir_editor_put(&editor,
                      wanted.count
                          ? auto_schedule_trace(&scheduler, kernel, wanted, AUTO_EVERYTHING).result
                          : gpu_schedule_kernel(&scheduler, kernel,
                                                map_has(&scheduler.overlapping, function), NULL));
    }
    return ir_editor_finish(&editor);
}

const PassInfo pass_auto_schedule_gpu = {
    .name = "AutoScheduleGPU",
    .aliases = "DefaultGPUSchedule",
    .summary = "Spreads each kernel that has no GPU threads over the blocks and threads of a GPU.",
    .is_required = true,
    .on_module = run,
};
