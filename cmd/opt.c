#include "cmd/command.h"
#include "cmd/inputs.h"
#include "cmd/pipeline.h"
#include "ir/print.h"

static void opt(IrContext *ctx, const Options *options) {
    const IrModule *module = pipeline_run(ctx, options, command_read_module(ctx, options), NULL);
    command_write_text(ctx, options->output, ir_print_module(ctx, module));
}

const Command command_opt = {
    .name = "opt",
    .usage = "FILE [--passes=A,B,C(option=value)] [-o OUT]",
    .summary = "run passes on a module and print it",
    .description = "Runs any passes in any order, verifies after each, and prints the module.\n"
                   "With no passes it prints the module as irc understood it.\n"
                   "\n"
                   "  irc opt model.ir --passes=LegalizeOps,AnnotateTIROpPattern,FuseOps\n"
                   "  irc opt model.ir --passes=default --dump-diff -o /dev/null\n",
    .option_groups =
        OPTIONS_OUTPUT | OPTIONS_PASS_LIST | OPTIONS_PASSES | OPTIONS_ENTRY | OPTIONS_INPUTS,
    .check_usage = inputs_check_usage,
    .run = opt,
};
