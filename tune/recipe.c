#include "tune/recipe.h"

#include <string.h>

#include "driver/pipeline.h"
#include "ir/analysis/gpu_proof.h"
#include "ir/graph.h"
#include "ir/verify.h"
#include "parser/parser.h"
#include "support/text.h"
#include "tune/space.h"
#include "tune/task.h"
#include "tune/worker.h"

static json_t *append_words(json_t *array, Words words) {
    VECTOR_EACH (const char *, word, words)
        json_array_append_new(array, json_string(*word));
    return array;
}

static Words words_of(Arena *arena, const json_t *array) {
    Words words = {0};
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_is_string(json_array_get(array, i)))
            VECTOR_PUSH(arena, &words, json_string_value(json_array_get(array, i)));
    return words;
}

json_t *recipe_settings(const BuildSettings *settings, bool with_inputs, const char *model) {
    json_t *inputs = json_array(), *weights = json_array();
    if (with_inputs && (model || settings->inputs.files.count)) {
        append_words(inputs, settings->inputs.files);
        append_words(model ? weights : inputs, settings->source.weight_files);
    }
    return json_pack("{ss? si sb sb so so ss? so}", "target", settings->target_text, "threads",
                     settings->target.threads, "strict_float", settings->strict_float,
                     "check_bounds", settings->check_bounds, "dimensions",
                     append_words(json_array(), settings->inputs.dimensions), "inputs", inputs,
                     "model", with_inputs ? model : NULL, "weights", weights);
}

const char *recipe_passes(IrContext *ctx, PassList passes, int first) {
    Text text = {.arena = ctx->arena};
    for (int i = first; i < passes.count; i++)
        text_format(&text, "%s%s", text.length ? "," : "", pass_step_text(ctx, passes.items[i]));
    return text_string(&text);
}

static const BuildSettings *read_settings(IrContext *ctx, const Recipe *recipe) {
    const json_t *json = recipe->settings;
    BuildSettings settings = {
        .source = {.path = json_string_value(json_object_get(json, "model")),
                   .weight_files = words_of(ctx->arena, json_object_get(json, "weights"))},
        .inputs = {words_of(ctx->arena, json_object_get(json, "inputs")),
                   words_of(ctx->arena, json_object_get(json, "dimensions"))},
        .target_text = json_string_value(json_object_get(json, "target")),
        .strict_float = json_is_true(json_object_get(json, "strict_float")),
        .check_bounds = json_is_true(json_object_get(json, "check_bounds")),
    };
    double threads = tune_json_number(json, "threads");
    if (threads < 0 || threads > SETTINGS_MOST_THREADS)
        ir_fail(ctx, IR_NO_SPAN, "the request asks for %g threads", threads);
    settings_choose_target(ctx, &settings, (int)threads);
    settings.passes = pass_list_parse_for(ctx, recipe->passes, &settings.target);
    return arena_copy(ctx->arena, &settings, sizeof settings);
}

Recipe recipe_copy(Arena *arena, const Recipe *recipe) {
    return (Recipe){
        arena_format(arena, "%s", recipe->text), arena_format(arena, "%s", recipe->passes),
        tune_json_own(arena, json_deep_copy(recipe->settings)),
        arena_format(arena, "%s", recipe->space), arena_format(arena, "%s", recipe->function)};
}

const char *recipe_key(IrContext *ctx, const Recipe *recipe) {
    return tune_json_line(ctx, ctx->arena,
                          json_pack("[s s s s o?]", recipe->function, recipe->space, recipe->text,
                                    recipe->passes, json_deep_copy(recipe->settings)));
}

Build recipe_read(IrContext *ctx, const Recipe *recipe) {
    Build build = build_start(read_settings(ctx, recipe), "model");
    if (*recipe->text) {
        build.module = parser_read(ctx, TUNE_MODULE_NAME, recipe->text, strlen(recipe->text), NULL);
        ir_verify(ctx, build.module);
    }
    return build;
}

const IrNode *recipe_entry(IrContext *ctx, const Recipe *recipe, const IrModule *module) {
    return *recipe->function ? ir_find_function(ctx, module, recipe->function)
                             : tune_task_entry(module);
}

Build recipe_read_task(IrContext *ctx, const Recipe *recipe) {
    Build build = recipe_read(ctx, recipe);
    const IrNode *entry = build.module ? recipe_entry(ctx, recipe, build.module) : NULL;
    if (!entry || !ir_is_entry_point(entry) || !tune_task_kernel(build.module))
        ir_fail(ctx, IR_NO_SPAN, "the request has no kernel to run");
    return build;
}

const Tensor *const *recipe_arguments(IrContext *ctx, const Build *build,
                                      const IrEntryPoint *entry) {
    const BuildSettings *settings = build->settings;
    const Map *own = settings->source.path ? model_read(ctx, &settings->source).weights : NULL;
    Map weights = own ? *own : (Map){0};
    inputs_convert_weights(ctx, &weights, entry->weights);
    return inputs_gather(ctx, &settings->inputs, &weights, entry);
}

static PassContext pass_of(IrContext *ctx, const Build *build) {
    return (PassContext){ctx, &build->settings->target, build->settings->strict_float,
                         .module = build->module};
}

static TuneSample sample(const PassContext *pass, const Recipe *recipe, Decisions wanted) {
    return tune_space_sample(pass, (File){"space", recipe->space, strlen(recipe->space)}, wanted);
}

Build recipe_decide(IrContext *ctx, const Recipe *recipe, Decisions decisions) {
    Build build = recipe_read_task(ctx, recipe);
    PassContext pass = pass_of(ctx, &build);
    if (*recipe->space) {
        build.module = sample(&pass, recipe, decisions).module;
        if (pass.target->gpu)
            ir_refuse_provable_gpu_faults(ctx, build.module);
        return build;
    }
    build.module = tune_with_decisions(ctx, build.module, recipe->function, decisions);
    return build;
}

/* The later passes unroll, which is slow, and the outline can do without. */
static TuneOutline outline_of(IrContext *ctx, const BuildSettings *settings,
                              const IrModule *module) {
    const char *name = tune_task_kernel(module)->name;
    int end = settings_pass_position(settings, &pass_vectorize_loop);
    module =
        pipeline_run_part(ctx, settings, (Model){module}, 0, end + (end < settings->passes.count));
    const IrPrimFunc *kernel = ir_as_prim_func(ir_find_function(ctx, module, name));
    return kernel ? tune_outline(ctx, &settings->target, kernel) : (TuneOutline){0};
}

RecipePlan recipe_plan(IrContext *ctx, const Recipe *recipe, Decisions wanted) {
    Build build = recipe_read_task(ctx, recipe);
    PassContext pass = pass_of(ctx, &build);
    if (*recipe->space) {
        TuneSample drawn = sample(&pass, recipe, wanted);
        RecipePlan plan = {drawn.made};
        if (!pass.target->gpu)
            plan.outline = outline_of(ctx, build.settings, drawn.module);
        return plan;
    }
    AutoScheduler scheduler = auto_scheduler_create(&pass);
    return (RecipePlan){
        auto_schedule_trace(&scheduler, tune_task_kernel(build.module), wanted, AUTO_EVERYTHING)
            .choices.made};
}
