/* Runs passes over a module, and verifies what each one returns. */
#ifndef IRC_PASSES_MANAGER_H
#define IRC_PASSES_MANAGER_H

#include "passes/registry.h"

typedef struct PassManager PassManager;
struct PassManager {
    IrContext *ctx;
    const Target *target;
    bool strict_float;

    /* The caller's view of each step. Either may be NULL. */
    void (*before)(const PassManager *manager);
    void (*after)(const PassManager *manager, const IrModule *output);
    void *state;

    /* The step in progress. After a failure or a crash, these say where it was. */
    const PassStep *step;
    const IrModule *input;
    const char *function; /* NULL in a pass over the whole module. */
    bool is_verifying;    /* A failure now is a bug in the pass, not in its input. */
};

/* Runs `passes` in order on a verified module. */
const IrModule *pass_manager_run(PassManager *manager, PassList passes, const IrModule *module);

#endif
