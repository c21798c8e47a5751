/* Runs CUDA code without a GPU. The kernels are compiled for this machine, and the real host code
 * finds a stand-in where it looks for NVIDIA's driver.
 *
 *   simulator.c  builds the object;  rewrite.h  the kernels;  driver.h  the stand-in
 *   launch.h  runs a grid, and checks it */
#ifndef IRC_CODEGEN_SIMULATOR_SIMULATOR_H
#define IRC_CODEGEN_SIMULATOR_SIMULATOR_H

#include "codegen/jit.h"

/* `device` is an NVPTX module, as bitcode or as text. Makes `object`, to be loaded beside the host
 * code, for which it defines dlopen and dlsym. Everything is freed with the context. */
Simulator *simulator_create(IrContext *ctx, const CodegenOptions *options, CodegenBytes device,
                            CodegenBytes *object);
/* Call it with the address of this symbol, once the object is loaded. */
#define SIMULATOR_TABLE "irc.simulator.table"
void simulator_attach(Simulator *simulator, const void *table);

/* The first fault of a kernel, starting with its place if that is known; or NULL. */
const char *simulator_fault(const Simulator *simulator);
/* A note for each kernel that has used shared memory since the last report, if the target asks. */
void simulator_report_conflicts(IrContext *ctx, Simulator *simulator);
/* Whether kernels call the simulator at each access. */
static inline bool simulator_is_checked(const CodegenOptions *options) {
    return options->check_bounds || options->target->gpu->counts_conflicts;
}

/* The rest is for tests of the host code. */

/* A function of the driver by its symbol, such as "cuMemAlloc_v2"; or NULL. */
JitFunction *simulator_driver_function(Simulator *simulator, const char *name);
/* Describes something that was created or pushed and is still there, or returns NULL. */
const char *simulator_leak(Simulator *simulator);

typedef struct {
    bool has_no_driver;
    int calls;          /* Counts the calls of the driver. */
    int failing_call;   /* The one that brings the count to this number fails. */
    const char *failed; /* Its name, once it has. */
} SimulatorTrouble;
SimulatorTrouble *simulator_trouble(Simulator *simulator);

#endif
