#include "tune/database.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/file.h"
#include "tune/json.h"

static const char *const outcome_names[] = {
    [TUNE_MEASURED] = "measured", [TUNE_CONFIRMED] = "confirmed", [TUNE_INEXACT] = "inexact",
    [TUNE_TIMEOUT] = "timeout",   [TUNE_FAULT] = "fault",         [TUNE_ESTIMATED] = "estimated"};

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
        map_put(arena, &database->other_targets, record.kernel, record.target);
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

/* Whether the line starts as a record does, for as far as it goes. */
static bool starts_as_record(const char *line, const char *end) {
    static const char start[] = "{\"version\":";
    size_t length = (size_t)(end - line);
    return memcmp(line, start, length < strlen(start) ? length : strlen(start)) == 0;
}

static void read_records(TuneDatabase *database) {
    IrContext *ctx = database->ctx;
    File file = {.path = database->path};
    const char *error = file_read(ctx->arena, &file);
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "%s", error);
    int counts[LINE_KIND_COUNT] = {0};
    bool has_foreign_line = false;
    for (const char *line = file.data, *last = file.data + file.size; line < last;) {
        const char *end = memchr(line, '\n', (size_t)(last - line));
        read_line(database, line, end ? end : last, counts);
        has_foreign_line |= !starts_as_record(line, end ? end : last);
        line = end ? end + 1 : last;
    }
    /* Another kind of file must not be appended to. */
    if (has_foreign_line && counts[LINE_DAMAGED] && !counts[LINE_READ] && !counts[LINE_NEWER])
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
        struct stat status;
        if (fstat(database->descriptor, &status) == 0 && !S_ISREG(status.st_mode))
            return database; /* A device or a pipe holds no records, and may never end. */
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
