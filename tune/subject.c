#include "tune/subject.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "driver/activity.h"
#include "driver/elements.h"
#include "driver/status.h"
#include "ir/graph.h"
#include "tune/search.h"

/* One set of inputs, and what the kernel makes of it. */
typedef struct {
    const TuneHarness *harness;
    const Tensor *const *expected;   /* From the reference; NULL until it is needed. */
    const Tensor *const *by_default; /* With the default schedule, and checked. */
} Check;

struct Subject {
    IrContext *ctx;
    Recipe recipe;
    IrEntryPoint entry;
    const Tensor *const *arguments, *const *results;
    Program *standard, *reference;
    Map yardsticks; /* Programs, by the keys of their decisions. */
    const TuneHarness *for_timing;
    Check checks[2]; /* By TuneSetting. */
    bool has_nan;    /* In the first check, which may then prove little. */
};

static Program *load(const Subject *subject, IrContext *ctx, const Recipe *recipe,
                     Decisions decisions, bool checks_bounds) {
    Build build = recipe_decide(ctx, recipe, decisions);
    const char *name = ir_name(recipe_entry(ctx, recipe, build.module));
    build.codegen.check_bounds |= checks_bounds;
    build.codegen.hurries = true;
    Program *program = build_load(ctx, arena_copy(ctx->arena, &build, sizeof build), name);
    activity_enter((Activity){.runs_code = true});
    program_bind(program, subject->arguments);
    return program;
}

Subject *subject_create(IrContext *ctx, const Recipe *recipe) {
    Subject *subject = ARENA_NEW(ctx->arena, Subject);
    *subject = (Subject){ctx, recipe_copy(ctx->arena, recipe)};
    Build build = recipe_read_task(ctx, &subject->recipe);
    IrEntryPoint entry = subject->entry =
        ir_entry_point(ctx, build.module, recipe_entry(ctx, recipe, build.module));
    const Tensor *const *given = recipe_arguments(ctx, &build, &entry);
    int count = entry.inputs.count + entry.weights.count;
    const Tensor **arguments = ARENA_ARRAY(ctx->arena, const Tensor *, count);
    for (int i = 0; i < count; i++)
        arguments[i] = i < entry.inputs.count ? given[i] : tune_guarded_copy(ctx, given[i]);
    subject->arguments = arguments;
    Recipe automatic = subject->recipe;
    automatic.space = "";
    subject->standard = load(subject, ctx, &automatic, (Decisions){0}, false);
    program_run(subject->standard);
    subject->results = program_results(subject->standard, &entry);
    subject->for_timing = tune_harness_create(ctx, &entry, arguments, subject->results, TUNE_ROOMY);
    return subject;
}

static _Noreturn void report_wrong(const char *mistake) {
    fprintf(stderr, "irc: error: compared with the unscheduled kernel, %s\n", mistake);
    _exit(STATUS_BUG);
}

static const Tensor *const *run(const TuneHarness *harness, Program *program) {
    activity_enter((Activity){.runs_code = true});
    tune_harness_attach(harness, program);
    program_run(program);
    if (tune_harness_is_damaged(harness))
        report_wrong("memory outside the results was written");
    return tune_harness_results(harness);
}

static const Tensor *const *keep(const Subject *subject, const Tensor *const *results) {
    Arena *arena = subject->ctx->arena;
    int count = ir_entry_result_count(&subject->entry);
    const Tensor **copies = ARENA_ARRAY(arena, const Tensor *, count);
    for (int i = 0; i < count; i++) {
        Tensor *copy = tensor_create(arena, results[i]->dtype, results[i]->rank, results[i]->shape);
        if (tensor_byte_count(copy))
            memcpy(copy->data, results[i]->data, tensor_byte_count(copy));
        copies[i] = copy;
    }
    return copies;
}

static void run_check(const Subject *subject, const Check *check, Program *program,
                      Candidate *candidate) {
    const Tensor *const *results = run(check->harness, program);
    for (int i = 0, count = ir_entry_result_count(&subject->entry); i < count; i++) {
        if (check->by_default && tensor_identical(results[i], check->by_default[i]))
            continue;
        candidate->is_exact = false;
        Arena *arena = subject->ctx->arena;
        const char *difference = elements_difference(arena, results[i], check->expected[i]);
        if (difference && !*subject->recipe.function)
            report_wrong(arena_format(arena, "out%d%s", i, difference));
        candidate->differs |= difference != NULL;
    }
}

static Program *load_reference(Subject *subject) {
    IrContext *ctx = subject->ctx;
    if (*subject->recipe.function)
        return subject->standard;
    Recipe as_written = subject->recipe;
    as_written.passes = "O0";
    as_written.space = "";
    /* On a GPU even -O0 takes the rules, so the CPU gives the results. */
    if (recipe_read(ctx, &as_written).settings->target.gpu) {
        json_t *settings = tune_json_own(ctx->arena, json_deep_copy(as_written.settings));
        json_object_del(settings, "target");
        as_written.settings = settings;
    }
    return load(subject, ctx, &as_written, (Decisions){0}, true);
}

static const Check *need_check(Subject *subject, TuneSetting setting) {
    IrContext *ctx = subject->ctx;
    Check *check = &subject->checks[setting];
    if (check->expected)
        return check;
    if (!subject->reference)
        subject->reference = load_reference(subject);
    check->harness =
        tune_harness_create(ctx, &subject->entry, subject->arguments, subject->results, setting);
    check->expected = keep(subject, run(check->harness, subject->reference));
    run_check(subject, check, subject->standard, &(Candidate){0});
    check->by_default = keep(subject, tune_harness_results(check->harness));
    return check;
}

static bool has_nan(const Tensor *tensor) {
    DType dtype = dtype_element(tensor->dtype);
    for (size_t at = 0; dtype_is_float(dtype) && at < tensor_byte_count(tensor);
         at += (size_t)dtype_bytes(dtype))
        if (isnan(dtype_load_float(dtype, (const char *)tensor->data + at)))
            return true;
    return false;
}

void subject_prepare(Subject *subject) {
    if (subject->checks[TUNE_POISONED].expected)
        return;
    const Check *check = need_check(subject, TUNE_POISONED);
    for (int i = 0, count = ir_entry_result_count(&subject->entry); i < count; i++)
        subject->has_nan |= has_nan(check->expected[i]);
    /* A function may fail on the second inputs, which must not be blamed on a candidate. */
    if (subject->has_nan || *subject->recipe.function)
        need_check(subject, TUNE_SEEDED);
}

typedef struct {
    const Subject *subject;
    Decisions decisions;
    Program *program;
} Loading;

static void load_candidate(IrContext *ctx, void *state) {
    Loading *loading = state;
    loading->program =
        load(loading->subject, ctx, &loading->subject->recipe, loading->decisions, false);
}

Candidate subject_verify(Subject *subject, IrContext *ctx, Decisions decisions, bool is_thorough) {
    subject_prepare(subject);
    Loading loading = {subject, decisions};
    if (!ir_try(ctx, load_candidate, &loading)) {
        if (!*subject->recipe.space)
            ir_throw(ctx, ctx->error);
        Candidate refused = {.refusal = ctx->error};
        ctx->error = NULL;
        return refused;
    }
    Candidate candidate = {loading.program, .is_exact = true};
    run_check(subject, need_check(subject, TUNE_POISONED), candidate.program, &candidate);
    if (is_thorough || subject->has_nan)
        run_check(subject, need_check(subject, TUNE_SEEDED), candidate.program, &candidate);
    /* No page guards the temporaries and the packed weights. */
    if (is_thorough)
        run_check(subject, need_check(subject, TUNE_POISONED),
                  load(subject, ctx, &subject->recipe, decisions, true), &(Candidate){0});
    return candidate;
}

static Program *need_yardstick(Subject *subject, Decisions decisions) {
    if (!decisions.count)
        return subject->standard;
    const void *key = tune_search_key(decisions);
    if (!map_has(&subject->yardsticks, key))
        map_put(subject->ctx->arena, &subject->yardsticks, key,
                load(subject, subject->ctx, &subject->recipe, decisions, false));
    return map_get(&subject->yardsticks, key);
}

TuneTimes subject_time(Subject *subject, Arena *arena, Decisions yardstick, Program *program,
                       TuneTimer timer) {
    Program *before = need_yardstick(subject, yardstick);
    activity_enter((Activity){.runs_code = true});
    return tune_time_kernels(arena, subject->for_timing, before, program ? program : before, timer);
}
