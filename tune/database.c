#include "tune/database.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "ir/graph.h"
#include "support/file.h"
#include "tune/json.h"
#include "tune/task.h"

static const char *const outcome_names[] = {[TUNE_MEASURED] = "measured",
                                            [TUNE_CONFIRMED] = "confirmed",
                                            [TUNE_INEXACT] = "inexact",
                                            [TUNE_TIMEOUT] = "timeout",
                                            [TUNE_FAULT] = "fault"};

uint64_t tune_hash_decisions(Decisions decisions) {
    uint64_t hash = 0;
    VECTOR_EACH (const Decision, decision, decisions) {
        hash = hash_combine(hash, hash_bytes(decision->block, strlen(decision->block)));
        hash = hash_combine(hash, hash_bytes(decision->name, strlen(decision->name)));
        hash = hash_combine(hash, (uint64_t)decision->value);
    }
    return hash | 1;
}

static void remember(TuneDatabase *database, TuneRecord record) {
    Arena *arena = database->ctx->arena;
    if (record.target != database->target) {
        database->other_target = record.target;
        return;
    }
    if (!map_has(&database->records, record.kernel))
        map_put(arena, &database->records, record.kernel, ARENA_NEW(arena, TuneRecords));
    TuneRecords *records = map_get(&database->records, record.kernel);
    VECTOR_PUSH(arena, records, record);
}

typedef enum { LINE_READ, LINE_DAMAGED, LINE_NEWER, LINE_KIND_COUNT } LineKind;

static LineKind read_record(TuneDatabase *database, const json_t *object) {
    IrContext *ctx = database->ctx;
    double version = tune_json_number(object, "version");
    if (version != TUNE_DATABASE_VERSION)
        return version > TUNE_DATABASE_VERSION ? LINE_NEWER : LINE_DAMAGED;
    int outcome = 0;
    while (outcome < COUNT_OF(outcome_names) &&
           strcmp(outcome_names[outcome], tune_json_text(object, "outcome")) != 0)
        outcome++;
    TuneRecord record = {ir_intern(ctx, tune_json_text(object, "kernel")),
                         ir_intern(ctx, tune_json_text(object, "target")),
                         ir_intern(ctx, tune_json_text(object, "name")),
                         ir_intern(ctx, tune_json_text(object, "sizes")),
                         (TuneOutcome)outcome,
                         tune_json_number(object, "ratio"),
                         tune_json_number(object, "ms")};
    if (outcome == COUNT_OF(outcome_names) || (outcome <= TUNE_CONFIRMED && record.ratio <= 0) ||
        !tune_json_to_decisions(ctx, json_object_get(object, "decisions"), &record.decisions))
        return LINE_DAMAGED;
    remember(database, record);
    return LINE_READ;
}

/* Concatenation may have joined a record to a torn line, so each brace is tried as its start. */
static void read_line(TuneDatabase *database, const char *line, const char *end, int *counts) {
    bool is_damaged = false;
    while ((line += strspn(line, " \t\r")) < end) {
        json_error_t error;
        json_t *object =
            *line == '{' ? json_loadb(line, (size_t)(end - line), JSON_DISABLE_EOF_CHECK, &error)
                         : NULL;
        if (object)
            counts[read_record(database, object)]++;
        is_damaged |= !object;
        line += object ? error.position : 1;
        json_decref(object);
    }
    counts[LINE_DAMAGED] += is_damaged;
}

static void read_records(TuneDatabase *database) {
    IrContext *ctx = database->ctx;
    File file = {.path = database->path};
    const char *error = file_read(ctx->arena, &file);
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "%s", error);
    int counts[LINE_KIND_COUNT] = {0};
    for (const char *line = file.data, *last = file.data + file.size; line < last;) {
        const char *end = memchr(line, '\n', (size_t)(last - line));
        read_line(database, line, end ? end : last, counts);
        line = end ? end + 1 : last;
    }
    /* Another kind of file must not be appended to. A lone torn record starts as all do. */
    static const char start[] = "{\"version\":";
    if (counts[LINE_DAMAGED] && !counts[LINE_READ] && !counts[LINE_NEWER] &&
        strncmp(file.data, start, strcspn(file.data, "\n") < strlen(start) ? 1 : strlen(start)) !=
            0)
        ir_fail(ctx, IR_NO_SPAN, "'%s' is not a tuning database", file.path);
    if (counts[LINE_DAMAGED])
        ir_report(ctx, IR_NO_SPAN, "note", "skipped %d torn or damaged line%s of '%s'",
                  counts[LINE_DAMAGED], counts[LINE_DAMAGED] == 1 ? "" : "s", file.path);
    if (counts[LINE_NEWER])
        ir_report(ctx, IR_NO_SPAN, "warning",
                  "skipped the records of '%s' that are newer than version %d", file.path,
                  TUNE_DATABASE_VERSION);
}

static _Noreturn void fail_to_write(const TuneDatabase *database) {
    ir_fail(database->ctx, IR_NO_SPAN, "cannot write '%s': %s", database->path, strerror(errno));
}

static void close_file(void *state) { close(((const TuneDatabase *)state)->descriptor); }

TuneDatabase *tune_database_open(IrContext *ctx, const char *path, const char *target,
                                 bool to_write) {
    TuneDatabase *database = ARENA_NEW(ctx->arena, TuneDatabase);
    *database = (TuneDatabase){ctx, path, target, .descriptor = -1};
    if (to_write) {
        database->descriptor = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
        if (database->descriptor < 0)
            fail_to_write(database);
        arena_defer(ctx->arena, close_file, database);
    }
    read_records(database);
    return database;
}

TuneRecords tune_database_records(const TuneDatabase *database, const char *kernel) {
    const TuneRecords *records = map_get(&database->records, kernel);
    return records ? *records : (TuneRecords){0};
}

/* One write to the end is atomic on a local disk. The lock extends that to NFS, where it exists. */
static void set_lock(int descriptor, short type) {
    fcntl(descriptor, F_SETLKW, &(struct flock){.l_type = type, .l_whence = SEEK_SET});
}

static bool append_line(Arena *arena, int descriptor, const char *line) {
    off_t size = lseek(descriptor, 0, SEEK_END);
    char last;
    if (size > 0 && pread(descriptor, &last, 1, size - 1) == 1 && last != '\n')
        line = arena_format(arena, "\n%s", line);
    for (ssize_t written; *line; line += written)
        if ((written = write(descriptor, line, strlen(line))) < 0)
            return false;
    return true;
}

void tune_database_append(TuneDatabase *database, TuneRecord record) {
    IrContext *ctx = database->ctx;
    record.target = database->target;
    const char *line = tune_json_line(
        ctx, ctx->arena,
        json_pack("{si ss ss ss ss ss sf sf so}", "version", TUNE_DATABASE_VERSION, "kernel",
                  record.kernel, "target", record.target, "name", record.name, "sizes",
                  record.sizes, "outcome", outcome_names[record.outcome], "ratio", record.ratio,
                  "ms", record.milliseconds, "decisions",
                  tune_json_of_decisions(record.decisions, false)));
    set_lock(database->descriptor, F_WRLCK);
    if (!append_line(ctx->arena, database->descriptor, line))
        fail_to_write(database);
    set_lock(database->descriptor, F_UNLCK);
    remember(database, record);
}

/* Returns 0 for a schedule that has ever been found at fault. */
static double mean_confirmed_ratio(TuneRecords records, uint64_t hash) {
    double sum = 0, count = 0;
    VECTOR_EACH (const TuneRecord, record, records) {
        if (record->outcome == TUNE_MEASURED || tune_hash_decisions(record->decisions) != hash)
            continue;
        if (record->outcome == TUNE_FAULT)
            return 0;
        sum += record->outcome == TUNE_CONFIRMED ? record->ratio : 0;
        count += record->outcome == TUNE_CONFIRMED;
    }
    return sum / count;
}

bool tune_database_winner(const TuneDatabase *database, const char *kernel, TuneRecord *out) {
    TuneRecords records = tune_database_records(database, kernel);
    *out = (TuneRecord){.ratio = TUNE_WINNING_RATIO};
    VECTOR_EACH (const TuneRecord, record, records) {
        if (record->outcome != TUNE_CONFIRMED)
            continue;
        uint64_t hash = tune_hash_decisions(record->decisions);
        double ratio = mean_confirmed_ratio(records, hash);
        /* The hash settles a tie, so that the order of the lines does not. */
        if (ratio > 0 && (ratio < out->ratio || (ratio == out->ratio && out->kernel &&
                                                 hash < tune_hash_decisions(out->decisions)))) {
            *out = *record;
            out->ratio = ratio;
        }
    }
    return out->kernel != NULL;
}

/* Whether the rules still offer each of the decisions. Those of another release may not. */
static bool is_current(const AutoScheduler *scheduler, const IrPrimFunc *kernel, Decisions wanted) {
    Decisions made = auto_schedule_trace(scheduler, kernel, wanted, AUTO_EVERYTHING).choices.made;
    VECTOR_EACH (const Decision, decision, wanted) {
        const Decision *answer = decisions_find(made, decision->block, decision->name);
        if (!answer || answer->value != decision->value)
            return false;
    }
    return true;
}

const IrModule *tune_database_apply(const PassContext *pass, const char *path) {
    IrContext *ctx = pass->ctx;
    const char *target = tune_target_key(ctx, pass->target, pass->strict_float);
    const TuneDatabase *database = tune_database_open(ctx, path, target, false);
    if (!database->records.count && database->other_target)
        ir_report(ctx, IR_NO_SPAN, "warning", "'%s' was tuned for '%s', and has nothing for '%s'",
                  path, database->other_target, target);
    AutoScheduler scheduler = auto_scheduler_create(pass);
    IrModuleEditor editor = ir_edit_module(ctx, pass->module);
    IR_EACH (IrNode, function, pass->module->functions) {
        const IrPrimFunc *kernel = ir_as_prim_func(function);
        TuneRecord winner;
        if (!kernel || !auto_schedule_applies(&scheduler, kernel) ||
            !tune_database_winner(database, tune_kernel_key(&scheduler, kernel), &winner))
            continue;
        if (is_current(&scheduler, kernel, winner.decisions))
            ir_editor_put(&editor, decisions_attach(ctx, function, winner.decisions));
        else
            ir_report(ctx, IR_NO_SPAN, "warning",
                      "'%s' keeps its default schedule: the rules no longer offer the one in '%s'",
                      kernel->name, path);
    }
    return ir_editor_finish(&editor);
}
