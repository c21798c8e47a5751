#include "cmd/command.h"
#include "tune/server.h"

static void measure(IrContext *ctx, const Options *options) {
    tune_serve(ctx, options->build.source.path);
}

const Command command_measure = {
    .name = "measure",
    .usage = "FILE",
    .summary = "check and time schedules for tune, or replay a trial that it saved",
    .description = "Answers the requests in FILE, which are lines of JSON from 'irc tune'.\n",
    .run = measure,
};
