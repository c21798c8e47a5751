/* Where the time of a call goes, kernel by kernel. */
#ifndef IRC_CMD_PROFILE_H
#define IRC_CMD_PROFILE_H

#include "codegen/codegen.h"

typedef struct {
    const IrPrimFunc *kernel;
    int64_t calls;
    double seconds;
} KernelTally;

typedef struct {
    IrContext *ctx;
    KernelObserver observer; /* For CodegenOptions. */
    Map tallies;             /* Kernel to KernelTally. Empty it to forget the calls so far. */
    KernelTally *running;
    double started;
} Profile;

Profile *profile_create(IrContext *ctx);
/* Prints a table of the kernels, slowest first, as means over `runs` calls of the function. */
void profile_print(const Profile *profile, int runs);

#endif
