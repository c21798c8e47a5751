/* What a subcommand is, and the steps that several of them share. */
#ifndef IRC_CMD_COMMAND_H
#define IRC_CMD_COMMAND_H

#include "cmd/options.h"
#include "driver/files.h"

#define COMMAND_MODULE_ENDINGS "ir py txt"

typedef struct {
    const char *name;
    const char *usage;       /* What follows the name. */
    const char *summary;     /* One line. */
    const char *description; /* Whole lines, for --help. */
    unsigned option_groups;
    const char *default_passes; /* Without --passes; may be NULL. */
    /* A failure here is bad usage. May be NULL. */
    void (*check_usage)(IrContext *ctx, const Options *options);
    void (*run)(IrContext *ctx, const Options *options);
} Command;

extern const Command command_compile, command_opt, command_check, command_run, command_bench,
    command_tune, command_reduce, command_graph, command_measure;

/* Prints the kinds that --emit takes, each after a space. */
void command_print_emit_kinds(void);

/* Fails if `output`, which may be NULL, is a file that the command reads. */
void command_protect_inputs(IrContext *ctx, const Options *options, const char *output);
/* For a command that runs the module only under --check-each. */
void command_warn_of_unread_inputs(IrContext *ctx, const Options *options);
/* Fails if `path`, which may be NULL, ends like a well-known format that is not among `endings`. */
void command_check_ending(IrContext *ctx, const char *path, const char *content,
                          const char *endings);

#endif
