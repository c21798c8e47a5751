/* Picks the subcommand, runs it on a deep stack, and turns its outcome into an exit status. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "cmd/command.h"
#include "cmd/completion.h"
#include "cmd/crash.h"
#include "cmd/interrupt.h"
#include "cmd/trace.h"
#include "codegen/target.h"
#include "driver/activity.h"
#include "driver/status.h"
#include "ir/ops/op.h"
#include "parser/onnx/onnx.h"
#include "passes/pipelines.h"
#include "support/text.h"

#define IRC_VERSION "0.1.0"

static const Command *const commands[] = {&command_compile, &command_opt,   &command_check,
                                          &command_run,     &command_bench, &command_tune,
                                          &command_reduce,  &command_graph, &command_measure};

/* Only the pages that are touched take memory. */
static const size_t stack_bytes_per_level = 8192;

typedef struct {
    int count;
    char **arguments;
    const Command *command; /* NULL if there is nothing to run. */
    Options options;
    ExitStatus status;
} Invocation;

static void print_overview(void) {
    puts(
        "irc compiles ONNX and TVMScript to native code.\n\nUsage: irc COMMAND FILE [OPTION]...\n");
    for (int i = 0; i < COUNT_OF(commands); i++)
        printf("  %-9s%s\n", commands[i]->name, commands[i]->summary);
    puts("\nFILE may be - for standard input. 'irc COMMAND --help' lists a command's options.\n"
         "'irc --host' prints this machine's target, and 'irc --completion' a script for bash.");
}

static void print_help(const Command *command) {
    printf("Usage: irc %s %s\n\n%s\nOptions:\n", command->name, command->usage,
           command->description);
    options_print_help(command->option_groups);
}

static void list_operators(void) {
    puts("Operators (* marks those that are read and printed, but cannot run):");
    for (int i = 0; i < op_count(); i++) {
        const OpInfo *op = op_at(i);
        printf("  %s(%s)%s\n", op_name(op), op_signature(op), op_can_run(op) ? "" : " *");
    }
}

static void list_passes(void) {
    puts("Passes (* marks those that code generation depends on, and + those that only a GPU's "
         "does):");
    const PassInfo *pass;
    for (int i = 0; (pass = pass_at(i)); i++) {
        const char *mark = pass->is_required ? " *" : pass->is_required_for_gpu ? " +" : "";
        printf("  %s%s\n      %s\n", pass->name, mark, pass->summary);
        if (pass->options)
            printf("      Options: %s\n", pass->options);
        if (pass->aliases)
            printf("      Also called: %s\n", pass->aliases);
    }
    puts("\nPipelines:");
    for (const PassPipeline *pipeline = pass_pipelines; pipeline->name; pipeline++)
        printf("  %s\n      %s\n", pipeline->name, pipeline->summary);
}

static const Command *command_named(IrContext *ctx, const char *name) {
    const char *closest = NULL;
    for (int i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(commands[i]->name, name) == 0)
            return commands[i];
        closest = text_closer(name, closest, commands[i]->name);
    }
    ir_fail(ctx, IR_NO_SPAN, "unknown command '%s'%s", name, words_suggestion(ctx->arena, closest));
}

static void read_command_line(IrContext *ctx, void *state) {
    Invocation *invocation = state;
    if (invocation->count < 2)
        ir_fail(ctx, IR_NO_SPAN, "no command was given");
    const char *name = invocation->arguments[1];
    if (strcmp(name, "--version") == 0) {
        puts("irc " IRC_VERSION);
    } else if (strcmp(name, "--completion") == 0) {
        completion_print(commands, COUNT_OF(commands));
    } else if (strcmp(name, "--host") == 0) {
        Target host = target_parse(ctx, "llvm");
        printf("llvm -mtriple=%s -mcpu=%s -mattr=%s\n", host.triple, host.cpu, host.features);
    } else if (words_contain("--help -h help", name)) {
        if (invocation->count > 2)
            print_help(command_named(ctx, invocation->arguments[2]));
        else
            print_overview();
    } else {
        const Command *command = invocation->command = command_named(ctx, name);
        invocation->options = options_parse(ctx, command->option_groups, command->default_passes,
                                            invocation->count - 1, invocation->arguments + 1);
        if (command->check_usage && invocation->options.build.source.path &&
            !invocation->options.help)
            command->check_usage(ctx, &invocation->options);
    }
}

static void run_command(IrContext *ctx, void *state) {
    Invocation *invocation = state;
    Options *options = &invocation->options;
    if (options->help) {
        print_help(invocation->command);
    } else if (options->list_passes) {
        list_passes();
    } else if (options->list_operators) {
        list_operators();
    } else if (options->list_onnx) {
        fputs(onnx_list_operators(ctx->arena), stdout);
    } else if (options->print_pipeline) {
        VECTOR_EACH (const PassStep, step, options->build.passes)
            puts(pass_step_text(ctx, *step));
    } else if (invocation->command) {
        options_warn_of_idle(ctx, options);
        options->build.observer = trace_create(ctx, options, invocation->command->option_groups);
        invocation->command->run(ctx, options);
    }
    activity_enter((Activity){0});
    if (fflush(stdout) != 0 || ferror(stdout))
        ir_fail(ctx, IR_NO_SPAN, "cannot write to standard output: %s", strerror(errno));
}

static void *invoke(void *state) {
    Invocation *invocation = state;
    crash_install(invocation->arguments[0]);
    interrupt_install();
    IrContext *ctx = ir_context_create();
    ctx->messages = stderr;
    if (!ir_try(ctx, read_command_line, invocation)) {
        const Command *command = invocation->command;
        fprintf(stderr, "%sTry 'irc %s%s--help'.\n", ctx->error, command ? command->name : "",
                command ? " " : "");
        invocation->status = STATUS_USAGE;
    } else if (!ir_try(ctx, run_command, invocation)) {
        fflush(stdout);
        fputs(ctx->error, stderr);
        invocation->status = STATUS_FAILURE;
    }
    ir_context_destroy(ctx);
    return NULL;
}

int main(int count, char **arguments) {
    Invocation invocation = {.count = count, .arguments = arguments};
    signal(SIGXFSZ, SIG_IGN); /* A file size limit is then an error like a full disk. */
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, IR_DEPTH_LIMIT * stack_bytes_per_level);
    pthread_t thread;
    if (pthread_create(&thread, &attributes, invoke, &invocation) == 0) {
        /* Signals go to the command's thread, which holds them back while it replaces files. */
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_BLOCK, &all, NULL);
        pthread_join(thread, NULL);
    } else {
        invoke(&invocation); /* Address space is limited, and ordinary modules need little stack. */
    }
    pthread_attr_destroy(&attributes);
    return (int)invocation.status;
}
