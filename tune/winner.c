#include "tune/winner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/graph.h"
#include "support/words.h"
#include "tune/task.h"

/* Those of the wanted decisions that the rules offer. */
static Decisions offered_part(const AutoScheduler *scheduler, const IrPrimFunc *kernel,
                              Decisions wanted) {
    Decisions made = auto_schedule_trace(scheduler, kernel, wanted, AUTO_EVERYTHING).choices.made,
              offered = {0};
    VECTOR_EACH (const Decision, decision, wanted) {
        const Decision *answer = decisions_find(made, decision->block, decision->name);
        if (answer && answer->value == decision->value)
            VECTOR_PUSH(scheduler->pass->ctx->arena, &offered, *decision);
    }
    return offered;
}

bool tune_is_offered(const AutoScheduler *scheduler, const IrPrimFunc *kernel, Decisions wanted) {
    return offered_part(scheduler, kernel, wanted).count == wanted.count;
}

/* Infinity for a schedule that has ever given other results, at any size. */
static double mean_confirmed_ratio(TuneRecords records, uint64_t hash, const char *sizes) {
    double sum = 0, count = 0;
    VECTOR_EACH (const TuneRecord, record, records) {
        if (record->outcome == TUNE_MEASURED || tune_hash_decisions(record->decisions) != hash)
            continue;
        if (record->outcome == TUNE_FAULT || record->outcome == TUNE_INEXACT)
            return INFINITY;
        if (record->outcome == TUNE_CONFIRMED && record->sizes == sizes) {
            sum += record->ratio;
            count++;
        }
    }
    return sum / count;
}

/* The hash settles a tie, so that the order of the lines does not. */
static int faster_first(const void *left, const void *right) {
    const TuneWinner *a = left, *b = right;
    uint64_t first = tune_hash_decisions(a->decisions), second = tune_hash_decisions(b->decisions);
    return a->ratio != b->ratio ? (a->ratio > b->ratio) - (a->ratio < b->ratio)
                                : (first > second) - (first < second);
}

typedef VECTOR(TuneWinner) Winners;

/* The fastest comes first. */
static Winners confirmed_at(Arena *arena, TuneRecords records, const char *sizes) {
    Winners winners = {0};
    VECTOR_EACH (const TuneRecord, record, records) {
        if (record->outcome != TUNE_CONFIRMED || record->sizes != sizes)
            continue;
        double ratio = mean_confirmed_ratio(records, tune_hash_decisions(record->decisions), sizes);
        if (ratio < TUNE_WINNING_RATIO)
            VECTOR_PUSH(arena, &winners, (TuneWinner){record->decisions, ratio});
    }
    if (winners.count)
        qsort(winners.items, (size_t)winners.count, sizeof *winners.items, faster_first);
    return winners;
}

TuneWinner tune_winner(const TuneDatabase *database, const AutoScheduler *scheduler,
                       const IrPrimFunc *kernel, const char *sizes) {
    TuneRecords records = tune_database_records(database, tune_kernel_key(scheduler, kernel));
    Winners winners = confirmed_at(database->ctx->arena, records, sizes);
    for (int i = 0; i < winners.count; i++)
        if (tune_is_offered(scheduler, kernel, winners.items[i].decisions))
            return winners.items[i];
    if (!winners.count)
        return (TuneWinner){.ratio = 1};
    return (TuneWinner){offered_part(scheduler, kernel, winners.items[0].decisions), 1, true};
}

/* How far the sizes of a record lie from those that --dim gives. A size that it does not give
 * counts as large, and a record with no sizes comes last. */
static double distance(IrContext *ctx, const char *sizes) {
    Words entries = words_split(ctx->arena, sizes, ",");
    double sum = entries.count ? 0 : INFINITY;
    VECTOR_EACH (const char *, entry, entries) {
        Words parts = words_split(ctx->arena, *entry, "=");
        if (parts.count != 2)
            return INFINITY;
        double wanted = size_asked(ctx, parts.items[0]);
        sum += fabs(log(fmax(wanted, 1) / fmax(strtod(parts.items[1], NULL), 1)));
    }
    return sum;
}

/* A schedule that wins at one size may lose at another. There must be records. */
static const char *nearest_sizes(IrContext *ctx, TuneRecords records) {
    const char *nearest = records.items[0].sizes;
    VECTOR_EACH (const TuneRecord, record, records) {
        if (record->sizes == nearest)
            continue;
        double own = distance(ctx, record->sizes), least = distance(ctx, nearest);
        if (own < least || (own == least && strcmp(record->sizes, nearest) < 0))
            nearest = record->sizes;
    }
    return nearest;
}

TuneWinner tune_function_winner(const TuneDatabase *database, const IrNode *function) {
    IrContext *ctx = database->ctx;
    TuneRecords records = tune_database_records(database, tune_function_key(ctx, function));
    Winners winners = records.count ? confirmed_at(ctx->arena, records, nearest_sizes(ctx, records))
                                    : (Winners){0};
    return winners.count ? winners.items[0] : (TuneWinner){.ratio = 1};
}

static const IrNode *with_winner(const TuneDatabase *database, const AutoScheduler *scheduler,
                                 const IrPrimFunc *kernel, TuneRecords records) {
    IrContext *ctx = database->ctx;
    const char *sizes = nearest_sizes(ctx, records);
    TuneWinner winner = tune_winner(database, scheduler, kernel, sizes);
    if (winner.is_stale)
        ir_report(ctx, IR_NO_SPAN, "warning", "'%s' %s the one in '%s'%s%s", kernel->name,
                  winner.decisions.count
                      ? "gets part of its schedule: the rules offer only some decisions of"
                      : "keeps its default schedule: the rules do not offer",
                  database->path, *sizes ? ", which was tuned with --dim " : "", sizes);
    return winner.decisions.count ? decisions_attach(ctx, &kernel->node, winner.decisions)
                                  : &kernel->node;
}

static const void *open_database(const PassContext *pass, const char *path) {
    const char *target = tune_target_key(pass->ctx, pass->target, pass->strict_float);
    return tune_database_open(pass->ctx, path, target, false);
}

static const IrModule *decide_functions(const PassContext *pass, const void *database) {
    IrModuleEditor editor = ir_edit_module(pass->ctx, pass->module);
    IR_EACH (IrNode, function, pass->module->functions) {
        if (!ir_as_function(function) || !ir_is_entry_point(function))
            continue;
        Decisions decisions = tune_function_winner(database, function).decisions;
        if (decisions.count)
            ir_editor_put(&editor, decisions_attach(pass->ctx, function, decisions));
    }
    return ir_editor_finish(&editor);
}

static const IrModule *decide_kernels(const PassContext *pass, const void *opened) {
    IrContext *ctx = pass->ctx;
    const TuneDatabase *database = opened;
    const char *path = database->path, *other = NULL;
    AutoScheduler scheduler = auto_scheduler_create(pass);
    IrModuleEditor editor = ir_edit_module(ctx, pass->module);
    int kernels = 0, known = 0;
    IR_EACH (IrNode, function, pass->module->functions) {
        const IrPrimFunc *kernel = ir_as_prim_func(function);
        if (!kernel || !auto_schedule_applies(&scheduler, kernel))
            continue;
        const char *key = tune_kernel_key(&scheduler, kernel);
        TuneRecords records = tune_database_records(database, key);
        kernels++;
        known += records.count > 0;
        other = other ? other : map_get(&database->other_targets, key);
        if (records.count)
            ir_editor_put(&editor, with_winner(database, &scheduler, kernel, records));
    }
    if (!known && other)
        ir_report(ctx, IR_NO_SPAN, "warning", "'%s' was tuned for '%s', and has nothing for '%s'",
                  path, other, database->target);
    else if (!known && kernels)
        ir_report(ctx, IR_NO_SPAN, "warning",
                  "'%s' has none of these kernels; tune this module, with the same --params", path);
    return ir_editor_finish(&editor);
}

const DatabaseReader tune_database_reader = {open_database, decide_functions, decide_kernels};
