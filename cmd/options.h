/* The command line. One table in options.c drives both parsing and --help. */
#ifndef IRC_CMD_OPTIONS_H
#define IRC_CMD_OPTIONS_H

#include "passes/registry.h"
#include "support/words.h"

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
} OptionGroup;

typedef struct {
    /* As they were given. NULL, empty or zero where they were not. */
    const char *file, *module, *output, *target_text, *level, *name, *entry, *dump_folder, *test;
    const char *schedule, *database, *shard, *runner;
    Words pass_lists, disabled, dump_before, dump_after, emit, params, inputs, dimensions;
    int threads, runs, trials, seconds, trial_seconds;
    bool help, list_passes, list_operators, print_pipeline, dump_after_all, dump_diff, time_passes,
        check_each;
    bool strict_float, check_bounds, json, profile;

    /* What follows from those. */
    Target target;
    bool interprets;
    PassList passes; /* Without the disabled ones. */
    Map weights;     /* The tensors of --params by name, read just before the command runs. */
} Options;

/* Reads the arguments of a command; the first is its name. Fails for bad usage. */
Options options_parse(IrContext *ctx, unsigned groups, const char *default_passes, int count,
                      char **arguments);
/* Warns of each option that can have no effect beside the others. */
void options_warn_of_idle(IrContext *ctx, const Options *options);
void options_print_help(unsigned groups);
/* Whether one of `names`, which are passes or their aliases, names `pass`. */
bool options_name_pass(IrContext *ctx, Words names, const PassInfo *pass);

#endif
