#include <string.h>

#include "cmd/command.h"
#include "driver/inputs.h"
#include "driver/pipeline.h"
#include "driver/state.h"

/* A module of Relax operators alone is written alike by every release, so only the user knows which
 * is to read its kernels. */
static const IrModule *with_spelling(IrContext *ctx, const IrModule *module, const char *release) {
    IrModule draft = *module;
    draft.spelling = strcmp(release, "0.27") == 0 ? IR_SPELLING_0_27 : IR_SPELLING_0_21;
    return ir_as_module(ir_commit(ctx, &draft.node));
}

static void opt(IrContext *ctx, const Options *options) {
    Model model = model_read(ctx, &options->build.source);
    if (options->spelling)
        model.module = with_spelling(ctx, model.module, options->spelling);
    model.module = state_mark(ctx, model.module, &options->build);
    if (options->build.entry)
        model_find_entry(ctx, model.module, options->build.entry);
    inputs_check_dimensions(ctx, &options->build.inputs, model.module, DIMENSIONS_ARE_HINTS);
    model.module = pipeline_run(ctx, &options->build, model, NULL);
    model_write(ctx, model, options->output);
}

static void check_usage(IrContext *ctx, const Options *options) {
    if (options->spelling && !words_contain("0.21 0.27", options->spelling))
        ir_fail(ctx, IR_NO_SPAN, "--spelling must be 0.21 or 0.27");
    inputs_check_syntax(ctx, &options->build.inputs);
    command_warn_of_unread_inputs(ctx, options);
    command_check_ending(ctx, options->output, "a module", COMMAND_MODULE_ENDINGS);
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
    .option_groups = OPTIONS_OUTPUT | OPTIONS_PASS_LIST | OPTIONS_PASSES | OPTIONS_ENTRY |
                     OPTIONS_INPUTS | OPTIONS_SPELLING,
    .check_usage = check_usage,
    .run = opt,
};
