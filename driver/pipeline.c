#include "driver/pipeline.h"

#include "driver/activity.h"
#include "driver/check_each.h"
#include "passes/manager.h"
#include "support/clock.h"

typedef struct {
    PassManager manager;
    const BuildSettings *settings;
    const IrModule *module, *unscheduled;
    Checker *checker;     /* NULL unless each pass is checked. */
    const void *database; /* NULL until it is needed. */
    double started;
} Pipeline;

static void check_results(const Pipeline *pipeline, const IrModule *output) {
    const char *pass = pipeline->manager.step->info->name;
    const char *difference =
        checker_compare(pipeline->checker, pass, pipeline->manager.input, output);
    if (!difference)
        return;
    fprintf(stderr, "irc: error: after %s, %s\n", pass, difference);
    activity_report_bug("a result was changed");
}

static PassContext context_of(const PassManager *manager) {
    return (PassContext){manager->ctx, manager->target, manager->strict_float,
                         .module = manager->input};
}

/* The database's decisions become attributes, so a dump or a reproducer needs no database. */
static void before_planning(Pipeline *pipeline) {
    const DatabaseReader *reader = pipeline->settings->database_reader;
    PassContext pass = context_of(&pipeline->manager);
    pipeline->database = reader->open(&pass, pipeline->settings->database);
    pipeline->manager.input = reader->decide_functions(&pass, pipeline->database);
}

static void before_rules(Pipeline *pipeline) {
    PassManager *manager = &pipeline->manager;
    PassContext pass = context_of(manager);
    if (pipeline->database)
        manager->input =
            pipeline->settings->database_reader->decide_kernels(&pass, pipeline->database);
    pipeline->unscheduled = manager->input;
}

static void before_pass(const PassManager *manager) {
    Pipeline *pipeline = manager->state;
    const BuildSettings *settings = pipeline->settings;
    if (settings->database &&
        manager->step == settings->passes.items + settings_planning_position(settings))
        before_planning(pipeline);
    if (manager->step->info == settings_rules(settings) && !pipeline->unscheduled)
        before_rules(pipeline);
    const BuildObserver *observer = settings->observer;
    if (observer)
        observer->before_pass(observer->state, manager);
    pipeline->started = clock_seconds();
}

static void after_pass(const PassManager *manager, const IrModule *output) {
    const Pipeline *pipeline = manager->state;
    const BuildObserver *observer = pipeline->settings->observer;
    if (observer)
        observer->after_pass(observer->state, manager, output, clock_seconds() - pipeline->started);
    if (pipeline->checker && output != manager->input)
        check_results(pipeline, output);
}

static void run_passes(IrContext *ctx, void *state) {
    (void)ctx;
    Pipeline *pipeline = state;
    pipeline->module =
        pass_manager_run(&pipeline->manager, pipeline->settings->passes, pipeline->module);
}

const IrModule *pipeline_run(IrContext *ctx, const BuildSettings *settings, Model model,
                             const IrModule **unscheduled) {
    Pipeline pipeline = {
        .manager = {ctx, &settings->target, settings->strict_float, before_pass, after_pass,
                    &pipeline},
        .settings = settings,
        .module = model.module,
        .checker = settings->check_each ? checker_create(ctx, settings, model) : NULL,
    };
    const BuildObserver *observer = settings->observer;
    if (observer)
        observer->start_passes(observer->state, settings->passes, model.module);
    Activity outer = activity_enter((Activity){.settings = settings, .passes = &pipeline.manager});
    bool succeeded = ir_try(ctx, run_passes, &pipeline);
    if (!succeeded && pipeline.manager.is_verifying) {
        fputs(ctx->error, stderr);
        activity_report_bug("an ill-formed module was made");
    }
    activity_enter(outer);
    if (!succeeded)
        ir_throw(ctx, arena_format(ctx->arena, "%sirc: note: while running %s\n", ctx->error,
                                   pipeline.manager.step->info->name));
    if (observer)
        observer->finish_passes(observer->state);
    if (unscheduled)
        *unscheduled = pipeline.unscheduled;
    return pipeline.module;
}

const IrModule *pipeline_run_part(IrContext *ctx, const BuildSettings *settings, Model model,
                                  int first, int end) {
    BuildSettings part = *settings;
    part.passes = (PassList){settings->passes.items + first, end - first};
    part.database = NULL;
    return pipeline_run(ctx, arena_copy(ctx->arena, &part, sizeof part), model, NULL);
}
