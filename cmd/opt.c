#include "cmd/command.h"
#include "cmd/pipeline.h"
#include "ir/print.h"
#include "passes/pipelines.h"

static void list_passes(void) {
    puts("Passes (* marks those that code generation depends on):");
    const PassInfo *pass;
    for (int i = 0; (pass = pass_at(i)); i++) {
        printf("  %s%s\n      %s\n", pass->name, pass->is_required ? " *" : "", pass->summary);
        if (pass->options)
            printf("      Options: %s\n", pass->options);
        if (pass->aliases)
            printf("      Also called: %s\n", pass->aliases);
    }
    puts("\nPipelines:");
    for (const PassPipeline *pipeline = pass_pipelines; pipeline->name; pipeline++)
        printf("  %s\n      %s\n", pipeline->name, pipeline->summary);
}

static void opt(IrContext *ctx, const Options *options) {
    if (options->list_passes) {
        list_passes();
        return;
    }
    const IrModule *module = pipeline_run(ctx, options, command_read_module(ctx, options));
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
    .option_groups = OPTIONS_OUTPUT | OPTIONS_OPT | OPTIONS_PASSES | OPTIONS_ENTRY | OPTIONS_INPUTS,
    .run = opt,
};
