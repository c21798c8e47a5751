#include "cmd/command.h"
#include "ir/analysis/proof.h"

static void check(IrContext *ctx, const Options *options) {
    ir_refuse_provable_faults(ctx, model_read(ctx, &options->build.source).module);
}

const Command command_check = {
    .name = "check",
    .usage = "FILE",
    .summary = "parse, type and verify a module",
    .description = "Prints nothing for a well-formed module, and otherwise its first error.\n"
                   "Provable stray accesses and races count as errors.\n",
    .run = check,
};
