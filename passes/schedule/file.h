/* Schedule files: steps as lines of Python, in the style of TVM's traces.
 *     sch.work_on("matmul")
 *     i, j, k = sch.get_loops("C")
 *     j_0, j_1 = sch.split(j, factors=[None, 16]) */
#ifndef IRC_PASSES_SCHEDULE_FILE_H
#define IRC_PASSES_SCHEDULE_FILE_H

#include "passes/schedule/schedule.h"

/* Applies the steps in `text`, and marks the functions that they name as scheduled. Fails at the
 * first line that is malformed or refused. The strings must outlive `ctx`. */
const IrModule *schedule_file_apply(IrContext *ctx, const IrModule *module, const char *file_name,
                                    const char *text, size_t length, bool strict_float);
/* The lines that take `original` to where `schedule`, which was created from it, is now. */
const char *schedule_file_print(const Schedule *schedule, const IrPrimFunc *original);

#endif
