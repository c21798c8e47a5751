#include "cmd/trace.h"

#include "cmd/progress.h"
#include "driver/files.h"
#include "ir/print.h"
#include "support/diff.h"
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    IrContext *ctx;
    const Options *options;
    BuildObserver observer;
    PassList passes;
    double *seconds;     /* For each pass. */
    const char *printed; /* The module so far, for --dump-diff. */
    const char *step;
    Progress *progress;
} Trace;

/* From 1. */
static int pass_number(const Trace *trace, const PassStep *step) {
    return (int)(step - trace->passes.items) + 1;
}

static void dump(const Trace *trace, const PassStep *step, const char *when,
                 const IrModule *module) {
    IrContext *ctx = trace->ctx;
    const char *folder = trace->options->dump_folder, *pass = step->info->name;
    const char *text = ir_print_module(ctx, module);
    int number = pass_number(trace, step);
    if (!folder) {
        fprintf(stderr, "# IR %s %s (pass %d)\n%s\n", when, pass, number, text);
        return;
    }
    driver_require(ctx, file_make_folder(ctx->arena, folder));
    driver_write_text(ctx, arena_format(ctx->arena, "%s/%02d-%s-%s.ir", folder, number, when, pass),
                      text);
}

static void show_changes(Trace *trace, const PassStep *step, const IrModule *output) {
    IrContext *ctx = trace->ctx;
    const char *text = ir_print_module(ctx, output);
    bool in_colour = isatty(STDERR_FILENO) && !getenv("NO_COLOR");
    const char *hunks = diff_lines(ctx->arena, trace->printed, text, in_colour);
    if (*hunks)
        fprintf(stderr, "%s# Changed by %s (pass %d)%s\n%s", in_colour ? "\033[1m" : "",
                step->info->name, pass_number(trace, step), in_colour ? "\033[0m" : "", hunks);
    trace->printed = text;
}

static void start_passes(void *state, PassList passes, const IrModule *module) {
    Trace *trace = state;
    trace->passes = passes;
    trace->seconds = ARENA_ARRAY(trace->ctx->arena, double, passes.count);
    trace->printed = trace->options->dump_diff ? ir_print_module(trace->ctx, module) : NULL;
}

static void before_pass(void *state, const PassManager *manager) {
    const Trace *trace = state;
    progress_show(trace->progress, arena_format(trace->ctx->arena, "pass %d of %d, %s",
                                                pass_number(trace, manager->step),
                                                trace->passes.count, manager->step->info->name));
    if (settings_name_pass(trace->ctx, trace->options->dump_before, manager->step->info))
        dump(trace, manager->step, "before", manager->input);
}

static void after_pass(void *state, const PassManager *manager, const IrModule *output,
                       double seconds) {
    Trace *trace = state;
    const Options *options = trace->options;
    trace->seconds[pass_number(trace, manager->step) - 1] = seconds;
    if (options->dump_after_all ||
        settings_name_pass(trace->ctx, options->dump_after, manager->step->info))
        dump(trace, manager->step, "after", output);
    if (options->dump_diff && output != manager->input)
        show_changes(trace, manager->step, output);
}

static void print_time(const Trace *trace, const char *name, double seconds) {
    if (trace->options->time_passes)
        fprintf(stderr, "%10.2f ms         %s\n", seconds * 1e3, name);
}

static void before_step(void *state, const char *name) {
    Trace *trace = state;
    trace->step = name;
    progress_show(trace->progress, name);
}

static void after_step(void *state, double seconds) {
    const Trace *trace = state;
    progress_show(trace->progress, NULL);
    print_time(trace, trace->step, seconds);
}

static void finish_passes(void *state) {
    const Trace *trace = state;
    progress_show(trace->progress, NULL);
    if (!trace->options->time_passes)
        return;
    double total = 0;
    for (int i = 0; i < trace->passes.count; i++)
        total += trace->seconds[i];
    for (int i = 0; i < trace->passes.count; i++)
        fprintf(stderr, "%10.2f ms %5.1f%%  %s\n", trace->seconds[i] * 1e3,
                100 * trace->seconds[i] / total, trace->passes.items[i].info->name);
    print_time(trace, "all passes, with their verification", total);
}

const BuildObserver *trace_create(IrContext *ctx, const Options *options, unsigned groups) {
    Trace *trace = ARENA_NEW(ctx->arena, Trace);
    *trace = (Trace){
        ctx,
        options,
        {start_passes, before_pass, after_pass, finish_passes, before_step, after_step, trace}};
    /* A search has its own reports, and the interpreter compiles nothing. */
    if ((groups & OPTIONS_CODE) && !(groups & OPTIONS_TUNE) && !options->interprets)
        trace->progress = progress_start(ctx->arena);
    progress_show(trace->progress, "reading");
    return &trace->observer;
}
