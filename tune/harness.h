/* Memory that shows a kernel's mistakes. Each tensor lies against a page that faults, with poison
 * on its other side, and results start as values that no correct run leaves behind by chance. */
#ifndef IRC_TUNE_HARNESS_H
#define IRC_TUNE_HARNESS_H

#include "codegen/program.h"

typedef enum {
    /* The inputs as given, NaN in the results, and the faulting page after each tensor. */
    TUNE_POISONED,
    /* Positive inputs, numbers in the results, and the page before. It shows what NaN would hide:
     * a logarithm, or a kernel that adds to its result. */
    TUNE_SEEDED,
    TUNE_ROOMY, /* The same at a cache line, for timing. */
} TuneSetting;

typedef struct TuneHarness TuneHarness;

/* A copy of the tensor that ends where a faulting page begins. It lives as long as the arena. */
const Tensor *tune_guarded_copy(IrContext *ctx, const Tensor *tensor);

/* `results` gives only the types of those of a Relax function. */
TuneHarness *tune_harness_create(IrContext *ctx, const IrEntryPoint *entry,
                                 const Tensor *const *inputs, const Tensor *const *results,
                                 TuneSetting setting);
/* Resets the memory, and has the bound program use it from now on. */
void tune_harness_attach(const TuneHarness *harness, Program *program);
/* Whether anything was written other than the results. */
bool tune_harness_is_damaged(const TuneHarness *harness);
/* In the order of `program_results`. The next run changes them. */
const Tensor *const *tune_harness_results(const TuneHarness *harness);
/* Reads the inputs and the results, which brings them into the cache. */
void tune_harness_warm(const TuneHarness *harness);

/* Reads one byte of each cache line. */
void tune_touch(const void *data, size_t size);

#endif
