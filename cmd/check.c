#include "cmd/command.h"

static void check(IrContext *ctx, const Options *options) { command_read_module(ctx, options); }

const Command command_check = {
    .name = "check",
    .usage = "FILE",
    .summary = "parse, type and verify a module",
    .description = "Prints nothing for a well-formed module, and otherwise its first error.\n",
    .run = check,
};
