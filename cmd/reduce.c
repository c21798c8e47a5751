#include "driver/reduce.h"
#include "cmd/command.h"
#include <string.h>

static int count_lines(const char *text) {
    int count = 0;
    for (; *text; text++)
        count += *text == '\n';
    return count;
}

static void reduce(IrContext *ctx, const Options *options) {
    bool writes_file = options->output && strcmp(options->output, "-") != 0;
    ReduceSettings settings = {options->build.source, options->test,
                               writes_file ? options->output : NULL};
    Reduction result = reduce_module(ctx, &settings);
    driver_write_text(ctx, options->output, result.smallest);
    fprintf(stderr, "irc: reduced %d lines to %d in %d tests; the test still exits with %d\n",
            count_lines(result.original), count_lines(result.smallest), result.test_count,
            result.status);
}

static void check_usage(IrContext *ctx, const Options *options) {
    if (!options->test)
        ir_fail(ctx, IR_NO_SPAN, "reduce needs --test COMMAND");
    command_check_ending(ctx, options->output, "a module", COMMAND_MODULE_ENDINGS);
}

const Command command_reduce = {
    .name = "reduce",
    .usage = "FILE --test COMMAND [-o OUT]",
    .summary = "shrink a module while a command keeps failing on it",
    .description =
        "Prints the smallest module it finds on which COMMAND fails with the same status as on\n"
        "FILE. Every module that it tries is well-formed. COMMAND is run by sh, with the\n"
        "module's path in place of {}, or else at its end.\n"
        "\n"
        "  irc reduce broken.ir --test 'irc check'\n"
        "  irc reduce broken.ir --test '! irc run {} 2>&1 | grep -q bounds'\n",
    .option_groups = OPTIONS_OUTPUT | OPTIONS_REDUCE,
    .check_usage = check_usage,
    .run = reduce,
};
