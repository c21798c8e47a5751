#define _XOPEN_SOURCE 700 /* sigaltstack */
#include "cmd/crash.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "driver/activity.h"
#include "driver/status.h"
#include "ir/print.h"
#include "support/file.h"
#include "support/text.h"

/* A signal handler has no argument, so this state is global. */
static struct {
    const char *program;
    atomic_bool is_reporting;
    char stack[16 << 20]; /* For the handler, so that it can report a stack overflow. */
} crash;

/* A damaged heap can make the report itself hang. */
enum { REPORT_SECONDS = 60 };

static void add_word(Text *command, const char *word) {
    text_format(command, "%s%s", command->length ? " " : "",
                words_shell_quote(command->arena, word));
}

static void add_each(Text *command, const char *option, Words values) {
    VECTOR_EACH (const char *, value, values)
        add_word(command, arena_format(command->arena, "%s=%s", option, *value));
}

static void add_shared_options(Text *command, const BuildSettings *settings) {
    if (settings->target_text)
        add_word(command, arena_format(command->arena, "--target=%s", settings->target_text));
    if (settings->target.threads)
        add_word(command, arena_format(command->arena, "--threads=%d", settings->target.threads));
    if (settings->strict_float)
        add_word(command, "--strict-float");
    if (!settings->check_each)
        return;
    add_word(command, "--check-each");
    if (settings->entry)
        add_word(command, arena_format(command->arena, "--entry=%s", settings->entry));
    add_each(command, "--dim", settings->inputs.dimensions);
    add_each(command, "--input", settings->inputs.files);
    if (settings->inputs.files.count)
        add_each(command, "--input", settings->source.weight_files);
}

/* Saves `module` and prints the `irc SUBCOMMAND` that fails on it in the same way. */
static void save_reproducer(IrContext *ctx, const IrModule *module, const char *subcommand,
                            Words flags) {
    Arena *arena = arena_create();
    const char *folder, *text = ir_print_module(ctx, module);
    const char *error = file_make_temporary_folder(arena, &folder);
    const char *path = error ? NULL : arena_format(arena, "%s/crash.ir", folder);
    if (error || (error = file_write(arena, (File){path, text, strlen(text)}))) {
        fprintf(stderr, "irc: note: its input could not be saved: %s\n", error);
        return;
    }
    Text command = {.arena = arena};
    add_word(&command, crash.program);
    add_word(&command, subcommand);
    add_word(&command, path);
    VECTOR_EACH (const char *, flag, flags)
        add_word(&command, *flag);
    add_shared_options(&command, activity_current().settings);
    fprintf(stderr, "irc: note: its input is saved; this command replays it:\n    %s\n",
            text_string(&command));
}

static void report_pass(const PassManager *manager) {
    IrContext *ctx = manager->ctx;
    fprintf(stderr, " in the pass %s", manager->step->info->name);
    if (manager->function)
        fprintf(stderr, ", on the function '%s'", manager->function);
    fputs("\n", stderr);
    const char *location = ir_location(ctx, ctx->span);
    if (location)
        fprintf(stderr, "%s: note: it was working here\n", location);
    const char *flag = arena_format(ctx->arena, "--passes=%s", pass_step_text(ctx, *manager->step));
    save_reproducer(ctx, manager->input, "opt", (Words){&flag, 1, 1});
}

static void report_code_generation(Activity activity) {
    fputs(" in code generation\n", stderr);
    const char *flags[] = {"-O0", "--emit=obj", "-o", "/dev/null", "--check-bounds"};
    int count = COUNT_OF(flags) - !activity.settings->check_bounds;
    save_reproducer(activity.ctx, activity.lowered, "compile", (Words){flags, count, count});
}

static void give_up(int signal_number) {
    (void)signal_number;
    _exit(STATUS_BUG);
}

static _Noreturn void report(const char *reason) {
    Activity activity = activity_current();
    if (atomic_exchange(&crash.is_reporting, true))
        sleep(1); /* Another thread may be reporting; if it is this one, the report crashed. */
    else if (activity.runs_code)
        fprintf(stderr,
                "irc: error: the compiled program crashed: %s\n"
                "irc: note: '-t interp' or '--check-bounds' finds a stray access\n",
                reason);
    else {
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = give_up}, NULL);
        alarm(REPORT_SECONDS);
        flockfile(stderr); /* The line of progress must not break in. */
        fprintf(stderr, "irc: internal error: %s", reason);
        if (activity.passes && activity.passes->step)
            report_pass(activity.passes);
        else if (activity.lowered)
            report_code_generation(activity);
        else
            fputs("\n", stderr);
    }
    _exit(activity.runs_code ? STATUS_FAILURE : STATUS_BUG);
}

/* Little of the report is safe in a signal handler, but the process has nothing left to lose. */
static void handle_fatal_signal(int signal_number) { report(strsignal(signal_number)); }

void crash_install(const char *program) {
    crash.program = program;
    activity_set_reporter(report);
    struct sigaction action = {.sa_handler = handle_fatal_signal,
                               .sa_flags = SA_ONSTACK | SA_NODEFER};
#ifdef __SANITIZE_ADDRESS__
    const int signals[] = {SIGABRT}; /* The sanitizer says more about the others. */
#else
    sigaltstack(&(stack_t){.ss_sp = crash.stack, .ss_size = sizeof crash.stack}, NULL);
    const int signals[] = {SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
#endif
    for (int i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &action, NULL);
}
