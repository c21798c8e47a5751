/* Makes a job for each distinct kernel, and times its default schedule. */
#include <stdlib.h>
#include <string.h>

#include "driver/pipeline.h"
#include "ir/print.h"
#include "support/clock.h"
#include "tune/session.h"
#include "tune/winner.h"

static bool is_size_of(const char *dimension, const IrNode *symbol) {
    size_t length = strlen(ir_name(symbol));
    return strncmp(dimension, ir_name(symbol), length) == 0 && dimension[length] == '=';
}

/* What --dim says of the task's symbolic variables, as the database holds it. */
static const char *sizes_of(TuneSession *session, const TuneTask *task) {
    IrContext *ctx = session->ctx;
    Text sizes = {.arena = ctx->arena};
    IR_EACH (IrNode, symbol, task->symbols) {
        const char *name = ir_name(symbol), *given = NULL;
        VECTOR_EACH (const char *, dimension, session->options->settings->inputs.dimensions)
            if (is_size_of(*dimension, symbol))
                given = *dimension;
        if (given)
            text_format(&sizes, "%s%s", sizes.length ? "," : "", given);
        else if (map_add(ctx->arena, &session->unsized, name))
            ir_report(ctx, IR_NO_SPAN, "note",
                      "tuning for a small '%s'; --dim %s=SIZE gives the size that matters", name,
                      name);
    }
    return ir_intern(ctx, text_string(&sizes));
}

TuneJob tune_job(TuneSession *session, TuneTask task, const char *name) {
    int records = tune_database_records(session->database, task.key).count;
    uint64_t seed = hash_combine((uint64_t)session->options->shard, (uint64_t)records);
    return (TuneJob){.task = task,
                     .name = name,
                     .text = ir_print_module(session->ctx, task.module),
                     .sizes = sizes_of(session, &task),
                     .search = {session->ctx, {seed}},
                     .yardstick.ratio = 1,
                     .is_finished = true};
}

static void plan_module(TuneSession *session) {
    const TuneOptions *options = session->options;
    PassContext *pass = arena_copy(session->ctx->arena, session->pass, sizeof *pass);
    pass->module = session->unplanned;
    if (options->planning < options->rules) {
        Model decided = {tune_database_reader.decide_functions(pass, session->database)};
        pass->module = pipeline_run_part(session->ctx, options->settings, decided,
                                         options->planning, options->rules);
    }
    session->pass = pass;
    session->scheduler = auto_scheduler_create(pass);
}

static TuneTasks find_tasks(const TuneSession *session) {
    TuneSpaces spaces = session->options->spaces;
    TuneTasks tasks = spaces.count ? (TuneTasks){0} : tune_find_tasks(session->pass);
    VECTOR_EACH (const TuneSpace, space, spaces)
        VECTOR_PUSH(session->ctx->arena, &tasks,
                    tune_task_for_steps(session->pass, space->kernel, space->file.data));
    return tasks;
}

static TuneJob job_for(TuneSession *session, TuneTask task, const TuneSpace *space) {
    const char *name = ir_name(task.kernels.items[0]);
    VECTOR_EACH (const TuneJob, earlier, session->jobs)
        if (earlier->task.key == task.key) {
            TuneJob job = *earlier;
            job.milliseconds *= (double)task.calls / job.task.calls;
            job.task = task;
            job.name = name;
            return job;
        }
    TuneJob job = tune_job(session, task, name);
    job.space = space;
    job.search.has_no_start = space != NULL;
    return job;
}

/* Shards take the kernels in turn. Spare ones start over, and search with other seeds. */
void tune_make_jobs(TuneSession *session) {
    const TuneOptions *options = session->options;
    plan_module(session);
    TuneTasks tasks = find_tasks(session);
    int turns = options->shard_count < tasks.count ? options->shard_count : tasks.count;
    TuneJobs jobs = {0};
    session->calls = 0;
    session->bytes = 0;
    for (int i = 0; i < tasks.count; i++) {
        const TuneTask *task = &tasks.items[i];
        session->calls += task->calls;
        session->bytes += task->calls * task->bytes;
        const TuneSpace *space = options->spaces.count ? &options->spaces.items[i] : NULL;
        if (i % turns == options->shard % turns)
            VECTOR_PUSH(session->ctx->arena, &jobs, job_for(session, *task, space));
    }
    session->jobs = jobs;
}

static void resume(const TuneSession *session, TuneJob *job) {
    if (!job->space)
        tune_search_learn(&job->search, job->defaults, 1);
    TuneRecords records = tune_database_records(session->database, job->task.key);
    VECTOR_EACH (const TuneRecord, record, records)
        if (record->sizes == job->sizes && record->outcome != TUNE_CONFIRMED)
            tune_search_learn(&job->search, record->decisions,
                              record->outcome == TUNE_MEASURED ? record->ratio : INFINITY);
}

static int slower_first(const void *left, const void *right) {
    double a = ((const TuneJob *)left)->milliseconds, b = ((const TuneJob *)right)->milliseconds;
    return (a < b) - (a > b);
}

/* Takes at most half of the time. The kernels that it then leaves out have the least work. */
void tune_survey_jobs(TuneSession *session) {
    double limit = (clock_seconds() + session->deadline) / 2;
    int surveyed = 0, resumed = 0;
    VECTOR_EACH (TuneJob, job, session->jobs) {
        bool has_time =
            !tune_is_interrupted(session->worker) && !(surveyed && clock_seconds() > limit);
        if (has_time && job->survey_seconds <= 0 && tune_survey(session, job)) {
            resume(session, job);
            job->is_finished = false;
        }
        if (job->is_finished)
            continue;
        surveyed++;
        resumed += job->search.trials.count - !job->space;
    }
    if (!surveyed)
        return;
    qsort(session->jobs.items, (size_t)session->jobs.count, sizeof(TuneJob), slower_first);
    fprintf(stderr, "Tuning %d of %d kernels for %s", surveyed, session->jobs.count,
            session->database->target);
    fprintf(stderr, resumed ? ", after %d earlier trials\n" : "\n", resumed);
}
