/* Schedule files: steps as lines of Python, in the style of TVM's traces.
 *     sch.work_on("matmul")
 *     i, j, k = sch.get_loops("C")
 *     j_0, j_1 = sch.split(j, factors=[None, 16]) */
#ifndef IRC_PASSES_SCHEDULE_FILE_H
#define IRC_PASSES_SCHEDULE_FILE_H

#include "parser/syntax.h"
#include "passes/schedule/schedule.h"
#include "support/file.h"

/* The newest format, which a file may ask for with sch.require_version(1). */
enum { SCHEDULE_FILE_VERSION = 1 };

/* Part of a step that is no primitive, such as sch.tile_contraction("C", rows=6). Each such step
 * gives one setting with no parameter, and then one for each of its keywords. */
typedef struct {
    const char *step, *block, *parameter;
    int64_t value;
    const char *word; /* Stands for the value, if it is not NULL. */
    IrSpan span;
    bool may_be_stale; /* See `schedule_file_mismatch`. */
} ScheduleRuleSetting;
typedef VECTOR(ScheduleRuleSetting) ScheduleRuleSettings;

typedef struct {
    /* Runs those steps after a function's primitives, and returns the function. May be NULL. */
    const IrNode *(*apply)(void *state, const Schedule *schedule, ScheduleRuleSettings settings);
    void *state;
} ScheduleRules;

typedef struct {
    bool strict_float, is_for_gpu;
    ScheduleRules rules;
    /* Makes the decisions of the sampling steps, and picks one of the file's Python functions if it
     * has several. May be NULL. */
    ScheduleSampler *sampler;
} ScheduleFileOptions;

/* Applies the steps in `file`, and marks the functions that they name as scheduled. Fails at the
 * first line that is malformed or refused. The strings must outlive `ctx`. */
const IrModule *schedule_file_run(IrContext *ctx, const IrModule *module, File file,
                                  ScheduleFileOptions options);
/* Standard input can be read only once, so a file that has been run is not read again. */
File schedule_file_read(IrContext *ctx, const char *path);
/* The statements of a file. */
SyntaxList schedule_file_parse(IrContext *ctx, File file);
/* Marks as scheduled the PrimFuncs that the file has primitives for, so that the passes before it
 * leave their blocks as they were written. */
const IrModule *schedule_file_reserve(IrContext *ctx, const IrModule *module, File file);
/* The file that a sampler has just run, with its decisions filled in and no other sketch. */
const char *schedule_file_decided(IrContext *ctx, File file, const ScheduleSampler *sampler);
/* Reports a step that does not fit the module's kernels. That is an error, unless the file names
 * its version, as those that irc writes do: such a file outlives the passes and the rules that it
 * was written for, so it gets a warning that ends with `outcome`. */
void schedule_file_mismatch(IrContext *ctx, bool may_be_stale, IrSpan span, const char *message,
                            const char *outcome);
/* `schedule_file_run` with primitives alone. */
const IrModule *schedule_file_apply(IrContext *ctx, const IrModule *module, const char *file_name,
                                    const char *text, size_t length, bool strict_float);
/* The lines that take `original` to where `schedule`, which was created from it, is now. */
const char *schedule_file_print(const Schedule *schedule, const IrPrimFunc *original);

#endif
