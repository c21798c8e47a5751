/* A user's space of schedules for one kernel: a schedule file with sampling steps, or with several
 * Python functions to choose from. */
#ifndef IRC_TUNE_SPACE_H
#define IRC_TUNE_SPACE_H

#include "passes/pass.h"
#include "passes/schedule/sample.h"
#include "support/file.h"

typedef struct {
    const IrPrimFunc *kernel;
    File file;
    /* For MetaSchedule's records, their count: each function is then tried as it stands, and must
     * beat the default. Otherwise 0. */
    int record_count;
} TuneSpace;
typedef VECTOR(TuneSpace) TuneSpaces;

/* One schedule of a space. */
typedef struct {
    const IrModule *module; /* With the steps applied. */
    Decisions made;
    const ScheduleSampler *sampler; /* For `schedule_file_decided`. */
} TuneSample;

/* Fails if a step is refused. What `wanted` leaves open is as the file has it. */
TuneSample tune_space_sample(const PassContext *pass, File file, Decisions wanted);
/* Reads the file, and finds the kernel that it is for. */
TuneSpace tune_space_read(const PassContext *pass, const char *path);
/* The decision that picks one of a file's functions. */
Decisions tune_space_sketch(IrContext *ctx, int position);

#endif
