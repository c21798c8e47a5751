/* Applies a schedule file (passes/schedule/file.h), which is what --schedule runs. A step that is
 * not a primitive names an automatic rule, and its arguments are the decisions that it wants. */
#include "ir/analysis/gpu_proof.h"
#include "ir/attribute.h"
#include "ir/expression.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "passes/rules/auto_schedule.h"
#include "passes/rules/choice_names.h"
#include "passes/schedule/file.h"
#include "passes/schedule/steps.h"
#include "support/text.h"
#include "support/words.h"

static const char options_hint[] = "; the choices depend on the target, --threads and --dim";

static Decisions wanted_by(IrContext *ctx, ScheduleRuleSettings settings) {
    Decisions wanted = {0};
    VECTOR_EACH (const ScheduleRuleSetting, setting, settings) {
        const char *name =
            ir_intern(ctx, arena_format(ctx->arena, "%s.%s", setting->step,
                                        setting->parameter ? setting->parameter : ""));
        if (setting->parameter && decisions_find(wanted, setting->block, name))
            ir_fail(ctx, setting->span, "'%s' is already set for '%s'", setting->parameter,
                    setting->block);
        Decision decision = {.block = setting->block, .name = name, .value = setting->value};
        if (setting->word)
            decision.value = choice_value_of(ctx, &decision, setting->word);
        VECTOR_PUSH(ctx->arena, &wanted, decision);
    }
    return wanted;
}

static void append_once(Text *list, Map *listed, const char *word) {
    if (map_add(list->arena, listed, word))
        text_format(list, "%s%s", list->length ? ", " : "", word);
}

static void report_mismatch(IrContext *ctx, const ScheduleRuleSetting *setting, const char *message,
                            const char *outcome) {
    schedule_file_mismatch(ctx, setting->may_be_stale, setting->span, message, outcome);
}

/* Whether the rules took the step that `wanted` belongs to. */
static bool check_step(IrContext *ctx, Decisions made, const Decision *wanted,
                       const ScheduleRuleSetting *setting) {
    Text steps = {.arena = ctx->arena}, blocks = {.arena = ctx->arena};
    Map listed_steps = {0}, listed_blocks = {0};
    VECTOR_EACH (const Decision, decision, made) {
        if (decisions_share_step(decision, wanted))
            return true;
        append_once(&blocks, &listed_blocks, decision->block);
        if (decision->block == wanted->block)
            append_once(&steps, &listed_steps, decision_step(ctx, decision));
    }
    const char *message =
        steps.length
            ? arena_format(ctx->arena, "there is no step '%s' for '%s', whose rules are: %s%s",
                           setting->step, wanted->block, text_string(&steps), options_hint)
            : arena_format(
                  ctx->arena,
                  "%s is refused: '%s' is not a stage that the automatic rules schedule%s%s",
                  setting->step, wanted->block, blocks.length ? "; they schedule: " : "",
                  text_string(&blocks));
    report_mismatch(ctx, setting, message, "the step is skipped");
    return false;
}

/* A parameter can lose its meaning through the value of another, so only a typo is an error. */
static void report_unasked(IrContext *ctx, Decisions made, const Decision *wanted,
                           const ScheduleRuleSetting *setting) {
    const char *closest = NULL;
    VECTOR_EACH (const Decision, decision, made)
        if (decisions_share_step(decision, wanted) && !decision->is_wanted)
            closest = text_closer(setting->parameter, closest, decision_parameter(decision));
    if (closest)
        report_mismatch(ctx, setting,
                        arena_format(ctx->arena, "%s has no parameter '%s'%s", setting->step,
                                     setting->parameter, words_suggestion(ctx->arena, closest)),
                        "it is skipped");
    else
        ir_report(ctx, setting->span, "warning",
                  "%s makes no choice '%s' for '%s', so this has no effect", setting->step,
                  setting->parameter, wanted->block);
}

static void check_setting(IrContext *ctx, Decisions made, const Decision *wanted,
                          const ScheduleRuleSetting *setting) {
    const Decision *decision = decisions_find(made, wanted->block, wanted->name);
    if (!decision) {
        report_unasked(ctx, made, wanted, setting);
        return;
    }
    if (decision->value == wanted->value)
        return;
    const char *given = setting->word ? ir_show(ctx, ir_string(ctx, setting->word))
                                      : choice_show(ctx, decision, wanted->value);
    report_mismatch(ctx, setting,
                    arena_format(ctx->arena, "%s is refused: here '%s' takes one of %s, not %s%s",
                                 setting->step, setting->parameter,
                                 choice_show_candidates(ctx, decision), given, options_hint),
                    "the nearest value is used");
}

/* The rules would write over loops that the file has shaped. */
static bool shapes_loops(const Schedule *schedule) {
    VECTOR_EACH (const ScheduleStep, step, schedule->steps)
        IR_EACH (IrNode, argument, step->arguments)
            if (argument->kind == IR_VAR ||
                schedule_find_step(step->name)->parameters[0].kind == STEP_LOOPS)
                return true;
    return false;
}

static const IrNode *apply_rules(void *state, const Schedule *schedule,
                                 ScheduleRuleSettings settings) {
    const AutoScheduler *scheduler = state;
    IrContext *ctx = schedule->ctx;
    const char *name = schedule->function->name;
    if (!auto_schedule_is_safe(
            scheduler, ir_as_prim_func(ir_find_function(ctx, scheduler->pass->module, name))))
        ir_fail(ctx, settings.items[0].span, "%s is refused: the buffers of '%s' may overlap",
                settings.items[0].step, name);
    Decisions wanted = wanted_by(ctx, settings);
    AutoTrace trace = auto_schedule_trace(scheduler, schedule->function, wanted,
                                          shapes_loops(schedule) ? AUTO_NAMED_STAGES : AUTO_STAGES);
    bool is_taken = false; /* The step whose parameters come next. */
    for (int i = 0; i < wanted.count; i++)
        if (!settings.items[i].parameter)
            is_taken = check_step(ctx, trace.choices.made, &wanted.items[i], &settings.items[i]);
        else if (is_taken)
            check_setting(ctx, trace.choices.made, &wanted.items[i], &settings.items[i]);
    return trace.result;
}

static File read_steps(const PassContext *pass) {
    const char *path = ir_string_attribute(pass->options, "file");
    return path ? schedule_file_read(pass->ctx, path) : (File){0};
}

static const IrModule *reserve_kernels(const PassContext *pass, const IrModule *module) {
    File file = read_steps(pass);
    return file.path ? schedule_file_reserve(pass->ctx, module, file) : module;
}

const PassInfo pass_reserve_kernels = {
    .name = "ReserveKernels",
    .summary = "Keeps the PrimFuncs that a schedule file has steps for as they were written.",
    .options = "file",
    .on_module = reserve_kernels,
};

static const IrModule *apply_schedule(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    File file = read_steps(pass);
    if (!file.path)
        return module;
    AutoScheduler scheduler = auto_scheduler_create(pass);
    ScheduleFileOptions options = {
        pass->strict_float, pass->target->gpu, {apply_rules, &scheduler}};
    module = schedule_file_run(ctx, module, file, options);
    /* Steps that are each legal may together leave a thread reading another's local buffer. */
    if (pass->target->gpu)
        ir_refuse_provable_gpu_faults(ctx, module);
    return module;
}

const PassInfo pass_apply_schedule = {
    .name = "ApplySchedule",
    .summary = "Applies the steps of a schedule file, and refuses one that is not legal.",
    .options = "file",
    .on_module = apply_schedule,
};
