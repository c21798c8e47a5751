/* Each line is [workload, [trace, seconds of each run, target, arguments]]. The workloads are in
 * another file, as TVM's own trees. A kernel is found by its arguments instead: a trace that was
 * made for another kernel with the same buffers is either refused, or as right as any. */
#include "tune/import.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "ir/attribute.h"
#include "ir/print.h"
#include "passes/schedule/file.h"
#include "support/text.h"
#include "tune/trace_json.h"

/* MetaSchedule keeps every trial, and only its fastest are worth measuring again. */
enum { MOST_RECORDS = 16 };
/* It gives a trial that failed this time, or more. */
static const double failed_seconds = 1e9;

typedef struct {
    const json_t *trace, *arguments;
    double seconds;
    int line;
} Record;
typedef VECTOR(Record) Records;

static int faster_first(const void *left, const void *right) {
    const Record *a = left, *b = right;
    return a->seconds != b->seconds ? (a->seconds > b->seconds) - (a->seconds < b->seconds)
                                    : a->line - b->line;
}

static double mean_seconds(const json_t *runs) {
    double sum = 0;
    for (size_t i = 0; i < json_array_size(runs); i++)
        sum += json_number_value(json_array_get(runs, i));
    return json_array_size(runs) ? sum / (double)json_array_size(runs) : failed_seconds;
}

/* The records that ran on this kind of machine, the fastest first. */
static Records read_records(const PassContext *pass, File file) {
    IrContext *ctx = pass->ctx;
    Records records = {0};
    int line = 0, read = 0, damaged = 0;
    for (const char *at = file.data, *last = at + file.size, *end; at < last; at = end + 1) {
        end = at + strcspn(at, "\n");
        const json_t *row = tune_json_own(ctx->arena, json_loadb(at, (size_t)(end - at), 0, NULL));
        const json_t *fields = json_array_get(row, 1);
        Record record = {json_array_get(fields, 0), json_array_get(fields, 3),
                         mean_seconds(json_array_get(fields, 1)), ++line};
        bool is_for_cpu = strcmp(tune_json_text(json_array_get(fields, 2), "kind"), "llvm") == 0;
        read += json_is_array(record.trace);
        damaged += !json_is_array(record.trace) && at + strspn(at, " \t\r") < end;
        if (record.seconds < failed_seconds && is_for_cpu == !pass->target->gpu)
            VECTOR_PUSH(ctx->arena, &records, record);
    }
    if (!read)
        ir_fail(ctx, IR_NO_SPAN, "'%s' holds none of MetaSchedule's tuning records", file.path);
    if (damaged)
        ir_report(ctx, IR_NO_SPAN, "note", "skipped %d torn or damaged line%s of '%s'", damaged,
                  damaged == 1 ? "" : "s", file.path);
    if (records.count)
        qsort(records.items, (size_t)records.count, sizeof(Record), faster_first);
    return records;
}

/* An argument is ["TENSOR", dtype, shape]. */
static bool describes(IrContext *ctx, const json_t *argument, const IrBuffer *buffer) {
    const char *dtype = json_string_value(json_array_get(argument, 1));
    const json_t *shape = json_array_get(argument, 2);
    bool is_same = buffer && dtype && strcmp(dtype, dtype_name(ctx->arena, buffer->dtype)) == 0 &&
                   json_array_size(shape) == (size_t)buffer->shape.count;
    for (int i = 0; is_same && i < buffer->shape.count; i++)
        is_same =
            ir_is_int(buffer->shape.items[i], json_integer_value(json_array_get(shape, (size_t)i)));
    return is_same;
}

static bool is_for(IrContext *ctx, const Record *record, const IrPrimFunc *kernel) {
    bool is_same = json_array_size(record->arguments) == (size_t)kernel->parameters.count;
    for (int i = 0; is_same && i < kernel->parameters.count; i++)
        is_same = describes(ctx, json_array_get(record->arguments, (size_t)i),
                            ir_as_buffer(kernel->parameters.items[i]));
    return is_same;
}

typedef struct {
    const PassContext *pass;
    File file;
} Attempt;

static void apply(IrContext *ctx, void *state) {
    (void)ctx;
    const Attempt *attempt = state;
    tune_space_sample(attempt->pass, attempt->file, (Decisions){0});
}

/* The record as a function of a schedule file. If it does not apply, NULL, and the reason. */
static const char *as_steps(const PassContext *pass, const Record *record, const IrPrimFunc *kernel,
                            const char **reason) {
    IrContext *ctx = pass->ctx;
    const char *steps = tune_trace_steps(ctx, record->trace);
    if (!steps) {
        *reason =
            arena_format(ctx->arena, "line %d has a step that irc cannot read\n", record->line);
        return NULL;
    }
    const char *text =
        arena_format(ctx->arena, "def record_%d(sch):\n    sch.work_on(%s)\n%s", record->line,
                     ir_show(ctx, ir_string(ctx, kernel->name)), steps);
    Attempt attempt = {pass,
                       {arena_format(ctx->arena, "record_%d", record->line), text, strlen(text)}};
    if (ir_try(ctx, apply, &attempt))
        return text;
    *reason = ctx->error;
    ctx->error = NULL;
    return NULL;
}

static TuneSpace space_for(const PassContext *pass, Records records, const IrPrimFunc *kernel) {
    IrContext *ctx = pass->ctx;
    TuneSpace space = {kernel};
    Text text = {.arena = ctx->arena};
    const char *reason = NULL;
    VECTOR_EACH (const Record, record, records) {
        const char *steps = space.record_count < MOST_RECORDS && is_for(ctx, record, kernel)
                                ? as_steps(pass, record, kernel, &reason)
                                : NULL;
        text_append(&text, steps ? steps : "");
        space.record_count += steps != NULL;
    }
    if (reason && !space.record_count)
        ir_report(ctx, IR_NO_SPAN, "warning",
                  "no record for the buffers of '%s' applies to it:\n%.*s", kernel->name,
                  (int)strlen(reason) - 1, reason);
    space.file = (File){"records", text_string(&text), text.length};
    return space;
}

TuneSpaces tune_import(const PassContext *pass, const char *path) {
    IrContext *ctx = pass->ctx;
    struct stat status;
    File file = {stat(path, &status) == 0 && S_ISDIR(status.st_mode)
                     ? arena_format(ctx->arena, "%s/database_tuning_record.json", path)
                     : path};
    const char *error = file_read(ctx->arena, &file);
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "%s", error);
    Records records = read_records(pass, file);
    TuneSpaces spaces = {0};
    IR_EACH (IrNode, function, pass->module->functions) {
        TuneSpace space = ir_as_prim_func(function)
                              ? space_for(pass, records, ir_as_prim_func(function))
                              : (TuneSpace){0};
        if (space.record_count)
            VECTOR_PUSH(ctx->arena, &spaces, space);
    }
    if (!spaces.count)
        ir_fail(ctx, IR_NO_SPAN,
                "'%s' has no record for a PrimFunc of this module on a %s; give the module that "
                "TVM tuned, as it was after fusion",
                file.path, pass->target->gpu ? "GPU" : "CPU");
    return spaces;
}
