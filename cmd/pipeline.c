#include "cmd/pipeline.h"

#include <stdlib.h>
#include <unistd.h>

#include "cmd/check_each.h"
#include "cmd/command.h"
#include "cmd/crash.h"
#include "ir/print.h"
#include "passes/manager.h"
#include "support/clock.h"
#include "support/diff.h"
#include "tune/winner.h"

typedef struct {
    PassManager manager;
    const Options *options;
    const IrModule *module, *unscheduled;
    Checker *checker;    /* For --check-each. */
    const char *printed; /* The module so far, for --dump-diff. */
    double started;
    double *seconds; /* For each step. */
} Pipeline;

static int step_index(const Pipeline *pipeline) {
    return (int)(pipeline->manager.step - pipeline->options->passes.items);
}

static void dump(const Pipeline *pipeline, const char *when, const IrModule *module) {
    IrContext *ctx = pipeline->manager.ctx;
    const char *folder = pipeline->options->dump_folder, *pass = pipeline->manager.step->info->name;
    const char *text = ir_print_module(ctx, module);
    int number = step_index(pipeline) + 1;
    if (!folder) {
        fprintf(stderr, "# IR %s %s (pass %d)\n%s\n", when, pass, number, text);
        return;
    }
    command_require(ctx, file_make_folder(ctx->arena, folder));
    command_write_text(
        ctx, arena_format(ctx->arena, "%s/%02d-%s-%s.ir", folder, number, when, pass), text);
}

static void show_changes(Pipeline *pipeline, const IrModule *output) {
    IrContext *ctx = pipeline->manager.ctx;
    const char *text = ir_print_module(ctx, output);
    bool in_colour = isatty(STDERR_FILENO) && !getenv("NO_COLOR");
    const char *hunks = diff_lines(ctx->arena, pipeline->printed, text, in_colour);
    if (*hunks)
        fprintf(stderr, "%s# Changed by %s (pass %d)%s\n%s", in_colour ? "\033[1m" : "",
                pipeline->manager.step->info->name, step_index(pipeline) + 1,
                in_colour ? "\033[0m" : "", hunks);
    pipeline->printed = text;
}

static void check_results(const Pipeline *pipeline, const IrModule *output) {
    const char *pass = pipeline->manager.step->info->name;
    const char *difference =
        checker_compare(pipeline->checker, pass, pipeline->manager.input, output);
    if (!difference)
        return;
    fprintf(stderr, "irc: error: after %s, %s\n", pass, difference);
    crash_report("a result was changed");
}

/* The database's decisions become attributes, so a dump or a reproducer needs no database. */
static void meet_rules(Pipeline *pipeline) {
    PassManager *manager = &pipeline->manager;
    PassContext pass = {manager->ctx, manager->target, manager->strict_float,
                        .module = manager->input};
    if (pipeline->options->database && !manager->target->gpu)
        manager->input = tune_database_apply(&pass, pipeline->options->database);
    pipeline->unscheduled = manager->input;
}

static void before_pass(const PassManager *manager) {
    Pipeline *pipeline = manager->state;
    const PassInfo *rules = manager->target->gpu ? &pass_auto_schedule_gpu : &pass_auto_schedule;
    if (manager->step->info == rules && !pipeline->unscheduled)
        meet_rules(pipeline);
    if (options_name_pass(manager->ctx, pipeline->options->dump_before, manager->step->info))
        dump(pipeline, "before", manager->input);
    pipeline->started = clock_seconds();
}

static void after_pass(const PassManager *manager, const IrModule *output) {
    Pipeline *pipeline = manager->state;
    const Options *options = pipeline->options;
    pipeline->seconds[step_index(pipeline)] = clock_seconds() - pipeline->started;
    if (options->dump_after_all ||
        options_name_pass(manager->ctx, options->dump_after, manager->step->info))
        dump(pipeline, "after", output);
    if (options->dump_diff && output != manager->input)
        show_changes(pipeline, output);
    if (options->check_each && output != manager->input)
        check_results(pipeline, output);
}

void pipeline_print_time(double seconds, const char *work) {
    fprintf(stderr, "%10.2f ms         %s\n", seconds * 1e3, work);
}

static void print_times(const Pipeline *pipeline) {
    PassList passes = pipeline->options->passes;
    double total = 0;
    for (int i = 0; i < passes.count; i++)
        total += pipeline->seconds[i];
    for (int i = 0; i < passes.count; i++)
        fprintf(stderr, "%10.2f ms %5.1f%%  %s\n", pipeline->seconds[i] * 1e3,
                100 * pipeline->seconds[i] / total, passes.items[i].info->name);
    pipeline_print_time(total, "all passes, with their verification");
}

static void run_passes(IrContext *ctx, void *state) {
    (void)ctx;
    Pipeline *pipeline = state;
    pipeline->module =
        pass_manager_run(&pipeline->manager, pipeline->options->passes, pipeline->module);
}

const IrModule *pipeline_run(IrContext *ctx, const Options *options, const IrModule *module,
                             const IrModule **unscheduled) {
    Pipeline pipeline = {
        .manager = {ctx, &options->target, options->strict_float, before_pass, after_pass,
                    &pipeline},
        .options = options,
        .module = module,
        .checker = options->check_each ? checker_create(ctx, options, module) : NULL,
        .printed = options->dump_diff ? ir_print_module(ctx, module) : NULL,
        .seconds = ARENA_ARRAY(ctx->arena, double, options->passes.count),
    };
    CrashScene outer = crash_enter((CrashScene){.options = options, .passes = &pipeline.manager});
    bool succeeded = ir_try(ctx, run_passes, &pipeline);
    if (!succeeded && pipeline.manager.is_verifying) {
        fputs(ctx->error, stderr);
        crash_report("an ill-formed module was made");
    }
    crash_enter(outer);
    if (!succeeded)
        ir_throw(ctx, arena_format(ctx->arena, "%sirc: note: while running %s\n", ctx->error,
                                   pipeline.manager.step->info->name));
    if (options->time_passes)
        print_times(&pipeline);
    if (unscheduled)
        *unscheduled = pipeline.unscheduled;
    return pipeline.module;
}
