#include "tune/space.h"

#include "ir/graph.h"
#include "passes/schedule/file.h"

TuneSample tune_space_sample(const PassContext *pass, File file, Decisions wanted) {
    IrContext *ctx = pass->ctx;
    ScheduleSampler *sampler = ARENA_NEW(ctx->arena, ScheduleSampler);
    sampler->choices = (Choices){ctx, wanted};
    ScheduleFileOptions options = {pass->strict_float, pass->target->gpu, .sampler = sampler};
    const IrModule *module = schedule_file_run(ctx, pass->module, file, options);
    return (TuneSample){module, sampler->choices.made, sampler};
}

TuneSpace tune_space_read(const PassContext *pass, const char *path) {
    IrContext *ctx = pass->ctx;
    TuneSpace space = {.file = schedule_file_read(ctx, path)};
    TuneSample first = tune_space_sample(pass, space.file, (Decisions){0});
    IR_EACH (IrNode, function, pass->module->functions) {
        if (function == ir_find_function(ctx, first.module, ir_name(function)))
            continue;
        if (space.kernel)
            ir_fail(ctx, IR_NO_SPAN, "'%s' schedules both '%s' and '%s'; tune one kernel at a time",
                    path, space.kernel->name, ir_name(function));
        space.kernel = ir_as_prim_func(function);
    }
    if (!space.kernel || !first.made.count)
        ir_fail(ctx, IR_NO_SPAN,
                "'%s' has no sampling step to search; to tune the kernels that it leaves alone, "
                "give --database and no -o",
                path);
    return space;
}

Decisions tune_space_sketch(IrContext *ctx, int position) {
    Decisions wanted = {0};
    VECTOR_PUSH(
        ctx->arena, &wanted,
        (Decision){ir_intern(ctx, SCHEDULE_SKETCH), ir_intern(ctx, SCHEDULE_POSITION), position});
    return wanted;
}
