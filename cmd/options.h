/* The command line. One table in options.c drives both parsing and --help. */
#ifndef IRC_CMD_OPTIONS_H
#define IRC_CMD_OPTIONS_H

#include "driver/settings.h"

/* Each command takes the options of some of these groups. */
typedef enum {
    OPTIONS_OUTPUT = 1 << 0,
    OPTIONS_PASSES = 1 << 1, /* It runs passes, for a target. */
    OPTIONS_CODE = 1 << 2,   /* It generates code. */
    OPTIONS_INPUTS = 1 << 3, /* It may run the module. */
    OPTIONS_ENTRY = 1 << 4,
    OPTIONS_PASS_LIST = 1 << 5,
    OPTIONS_COMPILE = 1 << 6,
    OPTIONS_BENCH = 1 << 7,
    OPTIONS_REDUCE = 1 << 8,
    OPTIONS_INTERPRETER = 1 << 9, /* It takes -t interp. */
    OPTIONS_TUNE = 1 << 10,
    OPTIONS_CHECK = 1 << 11,
    OPTIONS_SPELLING = 1 << 12,
} OptionGroup;

/* The values of --quantize. */
#define OPTIONS_WEIGHT_FORMATS "int8 int4 float16 bfloat16"

typedef struct {
    BuildSettings build; /* What the driver is told. */
    bool interprets;     /* The target is 'interp'. */

    /* As they were given. NULL, empty or zero where they were not. */
    const char *output, *level, *name, *dump_folder, *test, *shard, *runner, *records, *spelling;
    Words pass_lists, disabled, dump_before, dump_after, emit;
    int threads, runs, trials, seconds, trial_seconds;
    bool help, list_passes, list_operators, list_onnx, print_pipeline, dump_after_all, dump_diff,
        time_passes;
    bool json, profile, summary, show_error;
} Options;

/* Reads the arguments of a command; the first is its name. Fails for bad usage. */
Options options_parse(IrContext *ctx, unsigned groups, const char *default_passes, int count,
                      char **arguments);
/* Warns of each option that can have no effect beside the others. */
void options_warn_of_idle(IrContext *ctx, const Options *options);
void options_print_help(unsigned groups);
/* Prints each spelling of the options of these groups, after a space. With `values`, only those of
 * options whose value the help calls by one of these words. */
void options_print_names(unsigned groups, const char *values);

#endif
