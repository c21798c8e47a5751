/* What a subcommand is, and the steps that several of them share. */
#ifndef IRC_CMD_COMMAND_H
#define IRC_CMD_COMMAND_H

#include "cmd/options.h"
#include "support/file.h"

typedef enum { STATUS_SUCCESS, STATUS_FAILURE, STATUS_USAGE, STATUS_BUG = 70 } ExitStatus;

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

/* Reads, parses and verifies FILE. */
const IrModule *command_read_module(IrContext *ctx, const Options *options);
/* The public function that --entry names, or else main, or else the only one. */
const IrNode *command_find_entry(IrContext *ctx, const Options *options, const IrModule *module);
/* Fails with the message that a function of support/ returned, unless it is NULL. */
void command_require(IrContext *ctx, const char *error);
/* Fails if `path`, which may be NULL, ends like a well-known format that is not among `endings`. */
void command_check_ending(IrContext *ctx, const char *path, const char *content,
                          const char *endings);
/* Writes a whole file. A NULL path is standard output. */
void command_write_text(IrContext *ctx, const char *path, const char *text);

#endif
