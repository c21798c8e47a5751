/* Applies each way of shrinking to all its sites, then to halves, quarters and so on, and keeps
 * every well-formed result that is shorter and still fails. It ends when no way helps. */
#include "driver/reduce.h"

#include <math.h>
#include <string.h>

#include "driver/files.h"
#include "driver/shrink.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "parser/parser.h"
#include "support/clock.h"
#include "support/process.h"

enum { SHELL_CANNOT_RUN = 126, SHELL_NOT_FOUND = 127 };

typedef struct {
    IrContext *ctx;
    const ReduceSettings *settings;
    const char *script;
    int status;           /* What the command gives for the original. */
    double seconds_limit; /* A candidate may loop forever. 0 is no limit. */
    const char *best;
    Map tried; /* Hashes of texts. */
    int test_count;
} Reducer;

/* The file is the script's first argument, so its name is never read as shell code. */
static const char *script_for(Arena *arena, const char *command) {
    Text script = {.arena = arena};
    for (const char *mark; (mark = strstr(command, "{}")); command = mark + 2)
        text_format(&script, "%.*s\"$1\"", (int)(mark - command), command);
    text_append(&script, command);
    if (!strstr(text_string(&script), "$1"))
        text_append(&script, " \"$1\"");
    return text_string(&script);
}

/* The command gets a $TMPDIR of its own, so that the reproducers of its crashes do not pile up. */
static int run_test(Reducer *reducer, const char *text) {
    Arena *arena = arena_create();
    const char *folder;
    ProcessResult result = {.error = file_make_scratch_folder(arena, &folder)};
    if (!result.error) {
        const char *path = arena_format(arena, "%s/candidate.ir", folder);
        const char *command[] = {"env",
                                 arena_format(arena, "TMPDIR=%s", folder),
                                 "timeout",
                                 "--signal=KILL",
                                 arena_format(arena, "%.0f", reducer->seconds_limit),
                                 "sh",
                                 "-c",
                                 reducer->script,
                                 "sh",
                                 path,
                                 NULL};
        result.error = file_write(arena, (File){path, text, strlen(text)});
        result = result.error ? result : process_run(arena, command);
    }
    const char *error = result.error ? ir_intern(reducer->ctx, result.error) : NULL;
    arena_destroy(arena);
    driver_require(reducer->ctx, error);
    reducer->test_count++;
    return result.status;
}

static const IrModule *read_verified(IrContext *ctx, const char *text) {
    const IrModule *module = parser_read(ctx, "candidate", text, strlen(text), NULL);
    ir_verify(ctx, module);
    return module;
}

typedef struct {
    const char *text;
    ShrinkRequest request;
} Candidate;

static void make_candidate(IrContext *ctx, void *state) {
    Candidate *candidate = state;
    const IrModule *module =
        shrink_module(ctx, read_verified(ctx, candidate->text), &candidate->request);
    ir_verify(ctx, module);
    candidate->text = ir_print_module(ctx, module);
    read_verified(ctx, candidate->text);
}

static void destroy_context(void *ctx) { ir_context_destroy(ctx); }

static bool is_untried(Reducer *reducer, const char *text) {
    uintptr_t hash = (uintptr_t)hash_bytes(text, strlen(text)) | 1;
    return map_add(reducer->ctx->arena, &reducer->tried, (const void *)hash);
}

/* Each candidate is made in a context of its own, so memory does not grow with their number.
 * Returns its text if it is worth testing, and otherwise NULL. */
static const char *propose(Reducer *reducer, Arena *arena, ShrinkRequest *request) {
    IrContext *scratch = ir_context_create();
    arena_defer(arena, destroy_context, scratch);
    Candidate candidate = {reducer->best, *request};
    bool is_well_formed = ir_try(scratch, make_candidate, &candidate);
    *request = candidate.request;
    bool is_shorter = is_well_formed && strlen(candidate.text) < strlen(reducer->best);
    return is_shorter && is_untried(reducer, candidate.text) ? candidate.text : NULL;
}

static void keep(Reducer *reducer, const char *text) {
    reducer->best = arena_string(reducer->ctx->arena, text, strlen(text));
    /* An interrupted reduction leaves its best result. */
    if (reducer->settings->progress_path)
        driver_write_text(reducer->ctx, reducer->settings->progress_path, reducer->best);
}

static bool attempt(Reducer *reducer, ShrinkRequest *request) {
    Arena *arena = arena_create();
    const char *text = propose(reducer, arena, request);
    bool still_fails = text && run_test(reducer, text) == reducer->status;
    if (still_fails)
        keep(reducer, text);
    arena_destroy(arena);
    return still_fails;
}

static int count_sites(Reducer *reducer, int way) {
    ShrinkRequest nowhere = {.way = way};
    attempt(reducer, &nowhere);
    return nowhere.site_count;
}

static void shrink_one_way(Reducer *reducer, int way) {
    int count = count_sites(reducer, way);
    for (int chunk = count; chunk > 0; chunk = chunk > 1 ? (chunk + 1) / 2 : 0) {
        for (int begin = 0; begin < count;) {
            if (attempt(reducer,
                        &(ShrinkRequest){.way = way, .begin = begin, .end = begin + chunk}))
                count = count_sites(reducer, way);
            else
                begin += chunk;
        }
    }
}

Reduction reduce_module(IrContext *ctx, const ReduceSettings *settings) {
    const char *original = ir_print_module(ctx, model_read(ctx, &settings->source).module);
    Reducer reducer = {
        .ctx = ctx, .settings = settings, .script = script_for(ctx->arena, settings->test)};
    double started = clock_seconds();
    reducer.status = run_test(&reducer, original);
    reducer.seconds_limit = ceil(10 + 10 * (clock_seconds() - started));
    if (reducer.status == 0)
        ir_fail(ctx, IR_NO_SPAN, "the test succeeds on '%s', so there is no failure to keep",
                settings->source.path);
    if (reducer.status == SHELL_CANNOT_RUN || reducer.status == SHELL_NOT_FOUND)
        ir_fail(ctx, IR_NO_SPAN, "the shell cannot run the test '%s'", settings->test);

    keep(&reducer, original);
    for (const char *before = NULL; before != reducer.best;) {
        before = reducer.best;
        for (int way = 0; way < shrink_way_count(); way++)
            shrink_one_way(&reducer, way);
    }
    return (Reduction){original, reducer.best, reducer.test_count, reducer.status};
}
