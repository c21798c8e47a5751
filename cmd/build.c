#include "cmd/build.h"

#include <string.h>

#include "cmd/command.h"
#include "cmd/crash.h"
#include "cmd/params.h"
#include "cmd/pipeline.h"
#include "ir/analysis/gpu_proof.h"
#include "ir/analysis/proof.h"
#include "ir/graph.h"
#include "ir/types/distributed.h"
#include "passes/autoschedule/auto_schedule.h"
#include "passes/schedule/file.h"
#include "support/clock.h"
#include "support/text.h"

Build build_start(const Options *options, const char *prefix) {
    return (Build){
        .options = options,
        .codegen = {.target = &options->target,
                    .prefix = prefix,
                    .check_bounds = options->check_bounds},
    };
}

Build build_read(IrContext *ctx, const Options *options, const char *prefix) {
    Build build = build_start(options, prefix);
    build.module = command_read_module(ctx, options);
    ir_refuse_distributed(ctx, build.module);
    ir_refuse_provable_faults(ctx, build.module);
    if (options->target.gpu)
        ir_refuse_provable_gpu_faults(ctx, build.module);
    if (options->params.count)
        build.module = params_mark(ctx, build.module, options);
    return build;
}

/* Returns the time. A crash from here on is replayed from the module as it is now. */
static double begin_step(IrContext *ctx, const Build *build) {
    crash_enter((CrashScene){.options = build->options, .ctx = ctx, .lowered = build->module});
    return clock_seconds();
}

static void end_step(const Build *build, double started, const char *name) {
    crash_enter((CrashScene){0});
    if (build->options->time_passes)
        pipeline_print_time(clock_seconds() - started, name);
}

void build_lower(IrContext *ctx, Build *build) {
    build->module = pipeline_run(ctx, build->options, build->module, &build->unscheduled);
    double started = begin_step(ctx, build);
    build->module = params_embed_constants(ctx, build->module, &build->codegen);
    const Map *weights = &build->options->weights;
    if (build->stores_weights)
        build->codegen.weights_file = params_store(ctx, build->module, weights, &build->codegen);
    else if (build->options->params.count)
        build->module = params_embed(ctx, build->module, weights, &build->codegen);
    end_step(build, started, "preparing the weights");
}

CodegenOutput build_generate(IrContext *ctx, const Build *build, CodegenFormat format) {
    double started = begin_step(ctx, build);
    CodegenOutput output = codegen_compile(ctx, build->module, &build->codegen, format);
    end_step(build, started, "code generation");
    return output;
}

const char *build_schedule_file(IrContext *ctx, const Build *build) {
    const Options *options = build->options;
    const char *version =
        arena_format(ctx->arena, "sch.require_version(%d)\n", SCHEDULE_FILE_VERSION);
    Text text = {.arena = ctx->arena};
    /* The steps that were given come first, as they were written. */
    VECTOR_EACH (const IrSource, source, ctx->sources)
        if (options->schedule && strcmp(source->name, options->schedule) == 0)
            text_append_bytes(&text, source->text, source->length);
    const char *given = text_string(&text);
    PassContext pass = {ctx, &options->target, options->strict_float, .module = build->unscheduled};
    return arena_format(ctx->arena, "%s%s%s%s", strstr(given, version) ? "" : version, given,
                        !*given || words_has_suffix(given, "\n") ? "" : "\n",
                        build->unscheduled ? auto_schedule_print(&pass) : "");
}

Program *build_load(IrContext *ctx, Build *build, const char *name) {
    build_lower(ctx, build);
    double started = begin_step(ctx, build);
    Program *program = program_load(ctx, build->module, ir_find_function(ctx, build->module, name),
                                    &build->codegen);
    end_step(build, started, "code generation");
    return program;
}
