#include "tune/setup.h"

#include <string.h>

#include "driver/build.h"
#include "driver/pipeline.h"
#include "tune/import.h"
#include "tune/recipe.h"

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

/* An ONNX file holds its own weights. A runner is known to have files only if -i names some. */
static const char *file_with_weights(const Build *build, bool has_runner) {
    const BuildSettings *settings = build->settings;
    bool is_at_hand =
        strcmp(settings->source.path, "-") != 0 && (!has_runner || settings->inputs.files.count);
    return build->is_onnx && is_at_hand ? settings->source.path : NULL;
}

TuneSummary tune_model(IrContext *ctx, TuneOptions options) {
    Build build = build_read(ctx, options.settings, "model");
    inputs_check_dimensions(ctx, &build.settings->inputs, build.module, DIMENSIONS_ARE_MEASURED);
    const IrNode *entry = entry_of(ctx, build.module, build.settings->entry);
    BuildSettings settings = with_sizes_of_inputs(ctx, &build, entry, options.runner != NULL);
    options.settings = &settings;
    options.entry = ir_as_function(entry) ? ir_name(entry) : NULL;

    options.model = file_with_weights(&build, options.runner != NULL);

    options.planning = settings_planning_position(&settings);
    options.rules = settings_pass_position(&settings, settings_rules(&settings));
    options.passes = recipe_passes(ctx, settings.passes, options.rules);
    /* Steps are for a kernel as it was written, while the default that they meet is inlined. */
    if (options.output) {
        options.passes = arena_format(ctx->arena, "InlineStages,%s", options.passes);
        options.entry = NULL;
        options.planning = options.rules =
            options.records ? 0 : settings_pass_position(&settings, &pass_apply_schedule);
    }
    const IrModule *module = pipeline_run_part(ctx, &settings, (Model){build.module, build.weights},
                                               0, options.planning);
    PassContext pass = {ctx, &settings.target, settings.strict_float, .module = module};
    if (options.records)
        options.spaces = tune_import(&pass, options.records);
    else if (options.output)
        VECTOR_PUSH(ctx->arena, &options.spaces, tune_space_read(&pass, settings.schedule));
    return tune_module(&pass, &options);
}
