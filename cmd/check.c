#include "cmd/command.h"
#include "driver/describe.h"
#include "ir/analysis/proof.h"

static void check(IrContext *ctx, const Options *options) {
    Model model = model_read(ctx, &options->build.source);
    ir_refuse_provable_faults(ctx, model.module);
    if (options->summary)
        fputs(describe_model(ctx, model), stdout);
}

const Command command_check = {
    .name = "check",
    .usage = "FILE [--summary]",
    .summary = "parse, type and verify a module",
    .description = "Prints nothing for a well-formed module, and otherwise its first error.\n"
                   "Provable stray accesses and races count as errors.\n"
                   "\n"
                   "  irc check model.onnx --summary\n",
    .option_groups = OPTIONS_CHECK,
    .run = check,
};
