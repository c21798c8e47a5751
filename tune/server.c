/* The worker of `irc tune`. It answers each line of JSON with another. A request holds "settings"
 * and "passes" to compile with, and all but the first kind a "module":
 *
 *     target    the key of the target, as this machine sees it, if it can run such code
 *     plan      all the decisions that the rules make, given some, and the outline of the loops
 *     survey    the same for none, and the time of that default schedule
 *     prepare   runs the unscheduled kernel, and checks the default against it
 *     try       checks a schedule, and times it beside the default or a "yardstick" schedule
 *     offers    the choices that a function has, given some decisions
 *     compare   times the kernels in which those decisions differ from the "yardstick"
 *     profile   times each kernel within a function, without and with its attached decisions
 *
 * With a "function", decisions are about its groups and layouts, and it is run as a whole.
 * With a "space", decisions are for that schedule file. It may hold illegal schedules, so `plan`
 * and `try` may answer with a "refusal". Any other failure ends the process, since a bad kernel may
 * have damaged its memory. */
#include "tune/server.h"

#include <errno.h>
#include <malloc.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver/activity.h"
#include "driver/status.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "tune/subject.h"
#include "tune/variant.h"
#include "tune/worker.h"

/* More would take about as long to compile as a whole function. */
enum { MOST_CHANGED_KERNELS = 16, COMPARING_ROUNDS = 2 };
static const double survey_seconds = 0.02, most_other_bytes = 1 << 30;

typedef struct {
    IrContext *ctx; /* Outlives the requests. */
    FILE *answers;
    Map subjects; /* By the interned text of the recipe. */
    char *other_memory;
    size_t other_bytes;
    char *line;

    /* The request at hand, which has a context of its own. */
    const json_t *request;
    Recipe recipe;
    Decisions decisions;
    RecipePlan plan;
} Server;

static Subject *subject_of(Server *server, IrContext *ctx, const Recipe *recipe) {
    const char *key = ir_intern(server->ctx, recipe_key(ctx, recipe));
    if (!map_has(&server->subjects, key))
        map_put(server->ctx->arena, &server->subjects, key, subject_create(server->ctx, recipe));
    return map_get(&server->subjects, key);
}

static TuneTimer timer_of(Server *server, double seconds) {
    double wanted = tune_json_number(server->request, "other_bytes");
    size_t bytes = wanted > 0 && wanted < most_other_bytes ? (size_t)wanted : 0;
    if (bytes > server->other_bytes) {
        /* Pages that were never written would all be the same one. */
        server->other_bytes = bytes > 2 * server->other_bytes ? bytes : 2 * server->other_bytes;
        server->other_memory = arena_allocate(server->ctx->arena, server->other_bytes);
        memset(server->other_memory, 1, server->other_bytes);
    }
    return (TuneTimer){seconds, tune_json_number(server->request, "rival"),
                       bytes ? server->other_memory : NULL, bytes};
}

static json_t *answer_target(Server *server, IrContext *ctx) {
    const BuildSettings *settings = recipe_read(ctx, &server->recipe).settings;
    Recipe probe = server->recipe;
    probe.text = "@T.prim_func\ndef main(A: T.Buffer((1,), 'int32')):\n    A[0] = 0\n";
    subject_create(ctx, &probe);
    return json_pack("{ss}", "target",
                     tune_target_key(ctx, &settings->target, settings->strict_float));
}

static void plan(IrContext *ctx, void *state) {
    Server *server = state;
    server->plan = recipe_plan(ctx, &server->recipe, server->decisions);
}

static json_t *answer_plan(Server *server, IrContext *ctx) {
    if (ir_try(ctx, plan, server))
        return json_pack("{so so}", "decisions", tune_json_of_decisions(server->plan.made, true),
                         "outline",
                         tune_json_of_numbers(server->plan.outline.counts, TUNE_COUNT_KINDS));
    if (!*server->recipe.space)
        ir_throw(ctx, ctx->error);
    json_t *answer = json_pack("{ss}", "refusal", ctx->error);
    ctx->error = NULL;
    return answer;
}

static json_t *answer_survey(Server *server, IrContext *ctx) {
    TuneTimes times = subject_time(subject_of(server, ctx, &server->recipe), ctx->arena,
                                   (Decisions){0}, NULL, timer_of(server, survey_seconds));
    json_t *answer = answer_plan(server, ctx);
    json_object_set_new(answer, "before", json_real(times.before));
    return answer;
}

static json_t *answer_prepare(Server *server, IrContext *ctx) {
    subject_prepare(subject_of(server, ctx, &server->recipe));
    return json_object();
}

static json_t *answer_try(Server *server, IrContext *ctx) {
    Subject *subject = subject_of(server, ctx, &server->recipe);
    Candidate candidate =
        subject_verify(subject, ctx, server->decisions,
                       json_is_true(json_object_get(server->request, "thorough")));
    if (!candidate.program)
        return json_pack("{ss}", "refusal", candidate.refusal);
    Decisions yardstick;
    tune_json_to_decisions(server->ctx, json_object_get(server->request, "yardstick"), &yardstick);
    TuneTimes times = subject_time(subject, ctx->arena, yardstick, candidate.program,
                                   timer_of(server, tune_json_number(server->request, "seconds")));
    return json_pack("{sf sf sb sb}", "before", times.before, "after", times.after, "is_exact",
                     candidate.is_exact, "differs", candidate.differs);
}

static json_t *answer_offers(Server *server, IrContext *ctx) {
    Decisions offers = tune_variant(ctx, &server->recipe, server->decisions).offers;
    return json_pack("{so}", "decisions", tune_json_of_decisions(offers, false));
}

typedef struct {
    Subject *subject;
    int calls;
    bool is_new;
    double milliseconds;
} ChangedKernel;
typedef VECTOR(ChangedKernel) ChangedKernels;

/* The yardstick's kernels come up again, so they are kept. Most new ones do not. */
static void add_changed(Server *server, IrContext *ctx, ChangedKernels *kernels, TuneTasks tasks,
                        const char *passes, bool is_new) {
    VECTOR_EACH (const TuneTask, task, tasks) {
        Recipe recipe = {ir_print_module(ctx, task->module), passes, server->recipe.settings, "",
                         ""};
        Subject *subject = is_new ? subject_create(ctx, &recipe) : subject_of(server, ctx, &recipe);
        VECTOR_PUSH(ctx->arena, kernels, (ChangedKernel){subject, task->calls, is_new, INFINITY});
    }
}

static json_t *answer_compare(Server *server, IrContext *ctx) {
    Decisions yardstick;
    tune_json_to_decisions(ctx, json_object_get(server->request, "yardstick"), &yardstick);
    TuneVariant before = tune_variant(ctx, &server->recipe, yardstick),
                after = tune_variant(ctx, &server->recipe, server->decisions);
    TuneTasks gone = tune_variant_excess(ctx, &before, &after),
              added = tune_variant_excess(ctx, &after, &before);
    if (added.count > MOST_CHANGED_KERNELS)
        return json_object();
    ChangedKernels kernels = {0};
    add_changed(server, ctx, &kernels, gone, before.kernel_passes, false);
    add_changed(server, ctx, &kernels, added, after.kernel_passes, true);
    TuneTimer timer = timer_of(server, survey_seconds / COMPARING_ROUNDS);
    for (int round = 0; round < COMPARING_ROUNDS; round++)
        VECTOR_EACH (ChangedKernel, kernel, kernels) {
            TuneTimes times =
                subject_time(kernel->subject, ctx->arena, (Decisions){0}, NULL, timer);
            kernel->milliseconds = fmin(kernel->milliseconds, times.before);
        }
    double sums[2] = {0};
    VECTOR_EACH (const ChangedKernel, kernel, kernels)
        sums[kernel->is_new] += kernel->calls * kernel->milliseconds;
    return json_pack("{sf sf}", "before", sums[0], "after", sums[1]);
}

static const IrModule *without_decisions(IrContext *ctx, const IrModule *module) {
    IrModuleEditor editor = ir_edit_module(ctx, module);
    IR_EACH (IrNode, function, module->functions)
        if (ir_as_prim_func(function))
            ir_editor_put(&editor, decisions_attach(ctx, function, (Decisions){0}));
    return ir_editor_finish(&editor);
}

static json_t *kernel_times(const TuneProfile *profile) {
    json_t *times = json_object();
    for (int i = 0; i < profile->kernels.count; i++)
        json_object_set_new(times, profile->kernels.items[i].key,
                            json_real(tune_profile_milliseconds(profile, i)));
    return times;
}

static json_t *answer_profile(Server *server, IrContext *ctx) {
    Build tuned = recipe_read(ctx, &server->recipe);
    const char *name = tune_json_text(server->request, "entry");
    const IrNode *function = tuned.module ? ir_find_function(ctx, tuned.module, name) : NULL;
    if (!function || !ir_is_entry_point(function))
        ir_fail(ctx, IR_NO_SPAN, "the request has no public function '%s'", name);
    IrEntryPoint entry = ir_entry_point(ctx, tuned.module, function);
    const Tensor *const *arguments = recipe_arguments(ctx, &tuned, &entry);
    Program *programs[2];
    TuneProfile *profiles[2];
    for (int i = 0; i < 2; i++) {
        Build *build = arena_copy(ctx->arena, &tuned, sizeof tuned);
        build->module = i ? tuned.module : without_decisions(ctx, tuned.module);
        profiles[i] = tune_profile_create(ctx->arena);
        build->codegen.observer = &profiles[i]->observer;
        programs[i] = build_load(ctx, build, name);
        activity_enter((Activity){.runs_code = true});
        program_bind(programs[i], arguments);
    }
    tune_profile_programs(programs, profiles, tune_json_number(server->request, "seconds"));
    return json_pack("{so so}", "before", kernel_times(profiles[0]), "after",
                     kernel_times(profiles[1]));
}

static const struct {
    const char *name;
    json_t *(*answer)(Server *server, IrContext *ctx);
} requests[] = {
    {"target", answer_target},   {"plan", answer_plan},       {"survey", answer_survey},
    {"prepare", answer_prepare}, {"try", answer_try},         {"profile", answer_profile},
    {"offers", answer_offers},   {"compare", answer_compare},
};

static void read_request(IrContext *ctx, Server *server) {
    const json_t *request = server->request =
        tune_json_own(ctx->arena, json_loads(server->line, 0, NULL));
    if (tune_json_number(request, "protocol") != TUNE_PROTOCOL_VERSION)
        ir_fail(ctx, IR_NO_SPAN, "expected a request from the 'irc tune' of this release");
    server->recipe =
        (Recipe){tune_json_text(request, "module"), tune_json_text(request, "passes"),
                 json_object_get(request, "settings"), tune_json_text(request, "space"),
                 tune_json_text(request, "function")};
    tune_json_to_decisions(ctx, json_object_get(request, "decisions"), &server->decisions);
    double limit = tune_json_number(request, "limit");
    alarm(limit > 0 && limit <= INT32_MAX ? (unsigned)limit : 0);
}

static void serve(IrContext *ctx, void *state) {
    Server *server = state;
    read_request(ctx, server);
    const char *name = tune_json_text(server->request, "request");
    int kind = 0;
    while (kind < COUNT_OF(requests) && strcmp(requests[kind].name, name) != 0)
        kind++;
    if (kind == COUNT_OF(requests))
        ir_fail(ctx, IR_NO_SPAN, "there is no request '%s'", name);
    json_t *answer = requests[kind].answer(server, ctx);
    activity_enter((Activity){0});
    alarm(0);
    json_object_set_new(answer, "protocol", json_integer(TUNE_PROTOCOL_VERSION));
    fputs(tune_json_line(ctx, ctx->arena, answer), server->answers);
    fflush(server->answers);
}

static void close_stream(void *stream) { fclose(stream); }
static void free_line(void *server) { free(((Server *)server)->line); }
static void destroy_context(void *state) {
    IrContext **ctx = state;
    if (*ctx)
        ir_context_destroy(*ctx);
}

/* Keeps standard output for the answers, and drops what the programs print. */
static FILE *take_output(IrContext *ctx) {
    FILE *answers = fdopen(dup(STDOUT_FILENO), "w");
    if (!answers || !freopen("/dev/null", "w", stdout))
        ir_fail(ctx, IR_NO_SPAN, "cannot write to standard output: %s", strerror(errno));
    arena_defer(ctx->arena, close_stream, answers);
    return answers;
}

static void *exit_on_hangup(void *descriptor) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    struct pollfd end = {(int)(intptr_t)descriptor, 0, 0};
    while (poll(&end, 1, -1) < 0 && errno == EINTR)
        continue;
    if (end.revents & (POLLHUP | POLLERR))
        _exit(STATUS_FAILURE);
    return NULL;
}

/* A request may take an hour, which is wasted once the tuner has been killed. */
static void watch_reader(FILE *answers) {
    pthread_t thread;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the thread outlives any memory that could hold it.
    if (pthread_create(&thread, NULL, exit_on_hangup, (void *)(intptr_t)fileno(answers)) == 0)
        pthread_detach(thread);
}

/* Each request frees its context, and faulting those pages in again takes a quarter of a plan. */
static void keep_freed_memory(void) {
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

void tune_serve(IrContext *ctx, const char *path) {
    FILE *input = strcmp(path, "-") == 0 ? stdin : fopen(path, "r");
    if (!input)
        ir_fail(ctx, IR_NO_SPAN, "cannot read '%s': %s", path, strerror(errno));
    arena_defer(ctx->arena, close_stream, input);
    Server *server = ARENA_NEW(ctx->arena, Server);
    *server = (Server){.ctx = ctx, .answers = take_output(ctx)};
    arena_defer(ctx->arena, free_line, server);
    watch_reader(server->answers);
    keep_freed_memory();
    ctx->messages = NULL;
    IrContext **scratch = ARENA_NEW(ctx->arena, IrContext *);
    arena_defer(ctx->arena, destroy_context, scratch);
    for (size_t capacity = 0; getline(&server->line, &capacity, input) > 0;) {
        if (*server->line == '\n')
            continue;
        *scratch = ir_context_create();
        if (!ir_try(*scratch, serve, server))
            ir_throw(ctx, arena_format(ctx->arena, "%s", (*scratch)->error));
        destroy_context(scratch);
        *scratch = NULL;
    }
}
