#include "tune/setup.h"

#include "driver/build.h"
#include "driver/pipeline.h"
#include "support/text.h"
#include "tune/import.h"

typedef struct {
    const char *name;
    const IrModule *module;
    const IrNode *entry;
} EntrySearch;

static void find_entry(IrContext *ctx, void *state) {
    EntrySearch *search = state;
    search->entry = model_find_entry(ctx, search->module, search->name);
}

/* A module with no clear entry is tuned all the same. */
static const IrNode *entry_of(IrContext *ctx, const IrModule *module, const char *name) {
    EntrySearch search = {name, module};
    if (!ir_try(ctx, find_entry, &search) && name)
        ir_throw(ctx, ctx->error);
    ctx->error = NULL;
    return search.entry;
}

/* The search must run at the sizes of the inputs that confirm its winners. A runner's inputs may
 * be on its machine alone. */
static BuildSettings with_sizes_of_inputs(IrContext *ctx, const Build *build,
                                          const IrNode *function, bool has_runner) {
    BuildSettings settings = *build->settings;
    InputSettings *inputs = &settings.inputs;
    if (!function || !inputs->files.count || (has_runner && !inputs_are_here(inputs->files)))
        return settings;
    IrEntryPoint entry = ir_entry_point(ctx, build->module, function);
    inputs_check_names(ctx, inputs, build->weights, &entry);
    inputs->dimensions = ctx->size_hints = inputs_dimensions(ctx, inputs, build->weights, &entry);
    return settings;
}

static const char *passes_from(IrContext *ctx, PassList passes, int first) {
    Text text = {.arena = ctx->arena};
    for (int i = first; i < passes.count; i++)
        text_format(&text, "%s%s", text.length ? "," : "", pass_step_text(ctx, passes.items[i]));
    return text_string(&text);
}

TuneSummary tune_model(IrContext *ctx, TuneOptions options) {
    Build build = build_read(ctx, options.settings, "model");
    inputs_check_dimensions(ctx, &build.settings->inputs, build.module, DIMENSIONS_ARE_MEASURED);
    const IrNode *entry = entry_of(ctx, build.module, build.settings->entry);
    BuildSettings settings = with_sizes_of_inputs(ctx, &build, entry, options.runner != NULL);
    options.settings = &settings;
    options.entry = ir_as_function(entry) ? ir_name(entry) : NULL;

    /* The passes before the rules run once, here. The workers run the others. */
    int rules = settings_pass_position(&settings, settings_rules(&settings));
    options.passes = passes_from(ctx, settings.passes, rules);
    /* Steps are for a kernel as it was written, while the default that they meet is inlined. */
    if (options.output) {
        options.passes = arena_format(ctx->arena, "InlineStages,%s", options.passes);
        options.entry = NULL;
        rules = options.records ? 0 : settings_pass_position(&settings, &pass_apply_schedule);
    }
    settings.passes.count = rules;
    const IrModule *module =
        pipeline_run(ctx, &settings, (Model){build.module, build.weights}, NULL);
    PassContext pass = {ctx, &settings.target, settings.strict_float, .module = module};
    if (options.records)
        options.spaces = tune_import(&pass, options.records);
    else if (options.output)
        VECTOR_PUSH(ctx->arena, &options.spaces, tune_space_read(&pass, settings.schedule));
    return tune_module(&pass, &options);
}
