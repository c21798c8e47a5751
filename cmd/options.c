#include "cmd/options.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "driver/state.h"
#include "tune/winner.h"

typedef enum {
    FLAG,
    TEXT,
    COUNT,    /* A positive integer. */
    REPEATED, /* Each use adds a word. */
    LIST,     /* Each use adds words that are separated by commas. */
} OptionKind;

typedef struct {
    unsigned group; /* 0 for every command. */
    char letter;
    const char *name, *value;
    OptionKind kind;
    size_t offset;
    const char *help;
} OptionInfo;

#define AT(field) offsetof(Options, field)
// clang-format off
static const OptionInfo option_table[] = {
    {OPTIONS_OUTPUT, 'o', "output", "OUT", TEXT, AT(output), "write to OUT; - is standard output"},
    {OPTIONS_PASS_LIST, 0, "passes", "LIST", REPEATED, AT(pass_lists),
     "run A,B,C(option=value) in order; pipelines count as passes"},
    {OPTIONS_SPELLING, 0, "spelling", "RELEASE", TEXT, AT(spelling),
     "print as TVM 0.21 or 0.27 does; by default, as the input is written"},
    {OPTIONS_PASS_LIST, 0, "list-passes", NULL, FLAG, AT(list_passes), "list the passes and pipelines"},
    {OPTIONS_PASS_LIST, 0, "list-operators", NULL, FLAG, AT(list_operators), "list the Relax operators"},
    {OPTIONS_PASS_LIST, 0, "list-onnx", NULL, FLAG, AT(list_onnx), "list the ONNX operators"},
    {OPTIONS_COMPILE, 0, "emit", "KINDS", LIST, AT(emit),
     "write any of obj,header,weights,shared,static,llvm,asm,ptx,schedule,signature"},
    {OPTIONS_COMPILE, 0, "name", "PREFIX", TEXT, AT(name),
     "start C names with PREFIX, not with the name of FILE"},
    {OPTIONS_CHECK, 0, "summary", NULL, FLAG, AT(summary),
     "print the inputs, results, weight sizes and operators"},
    {OPTIONS_REDUCE, 0, "test", "COMMAND", TEXT, AT(test), "the shell command that must keep failing"},
    {OPTIONS_TUNE, 0, "trials", "N", COUNT, AT(trials), "stop after N new schedules"},
    {OPTIONS_TUNE, 0, "seconds", "S", COUNT, AT(seconds), "finish in about S seconds; 60 without --trials"},
    {OPTIONS_TUNE, 0, "trial-seconds", "S", COUNT, AT(trial_seconds), "give up on a schedule after S seconds"},
    {OPTIONS_TUNE, 0, "import", "RECORDS", TEXT, AT(records), "measure the records of a MetaSchedule database"},
    {OPTIONS_TUNE, 0, "shard", "I/N", TEXT, AT(shard), "do only part I of N of the work"},
    {OPTIONS_TUNE, 0, "runner", "COMMAND", TEXT, AT(runner), "measure through COMMAND, such as 'ssh box' or srun"},
    {OPTIONS_BENCH, 0, "json", NULL, FLAG, AT(json), "print one JSON object"},
    {OPTIONS_BENCH, 0, "profile", NULL, FLAG, AT(profile), "also print the time and rates of each kernel"},
    {OPTIONS_BENCH, 0, "runs", "N", COUNT, AT(runs), "time N calls, not as many as fit in a second"},
    {OPTIONS_PASSES, 't', "target", "TARGET", TEXT, AT(build.target_text),
     "llvm (this CPU, the default), 'llvm -mcpu=...' or 'cuda -arch=...'"},
    {OPTIONS_CODE, 'O', "opt-level", "N", TEXT, AT(level),
     "-O0 lowers the program as written: no fusion, no schedule"},
    {OPTIONS_PASSES, 0, "threads", "N", COUNT, AT(threads),
     "use N threads, not OpenMP's choice; 1 needs no OpenMP"},
    {OPTIONS_CODE, 0, "params", "TENSORS", REPEATED, AT(build.source.weight_files),
     "prepare these weights now, and embed them in the code"},
    {OPTIONS_PASSES, 0, "quantize", "FORMAT", TEXT, AT(build.quantization),
     "narrow the weights to int8, int4, float16 or bfloat16"},
    {OPTIONS_PASSES, 0, "state", "IN=OUT", REPEATED, AT(build.states),
     "keep result OUT in the library, as input IN of the next call"},
    {OPTIONS_INTERPRETER, 0, "show-error", NULL, FLAG, AT(show_error),
     "compare the results with those without --quantize"},
    {OPTIONS_PASSES, 0, "schedule", "STEPS", TEXT, AT(build.schedule), "apply the steps of a schedule file"},
    {OPTIONS_PASSES, 0, "database", "FILE", TEXT, AT(build.database), "the schedules that 'irc tune' has found"},
    {OPTIONS_PASSES, 0, "strict-float", NULL, FLAG, AT(build.strict_float),
     "keep float operations in their written order, unfused"},
    {OPTIONS_CODE, 0, "check-bounds", NULL, FLAG, AT(build.check_bounds), "check every access at run time"},
    {OPTIONS_ENTRY, 0, "entry", "NAME", TEXT, AT(build.entry),
     "the function to use; main, or the only public one, by default"},
    {OPTIONS_INPUTS, 'i', "input", "TENSORS", REPEATED, AT(build.inputs.files),
     "FILE.safetensors, FILE.npz or NAME=FILE.npy; random if absent"},
    {OPTIONS_PASSES, 0, "dim", "NAME=SIZE", LIST, AT(build.inputs.dimensions),
     "the likely size of a symbolic dimension; sizes random inputs"},
    {OPTIONS_PASSES, 0, "print-pipeline", NULL, FLAG, AT(print_pipeline),
     "list the passes that would run, and stop"},
    {OPTIONS_PASSES, 0, "disable-pass", "PASS", LIST, AT(disabled), "leave PASS out"},
    {OPTIONS_PASSES, 0, "dump-before", "PASS", LIST, AT(dump_before), "print the input of PASS"},
    {OPTIONS_PASSES, 0, "dump-after", "PASS", LIST, AT(dump_after), "print the output of PASS"},
    {OPTIONS_PASSES, 0, "dump-after-all", NULL, FLAG, AT(dump_after_all),
     "print the output of every pass"},
    {OPTIONS_PASSES, 0, "dump-dir", "DIR", TEXT, AT(dump_folder),
     "write dumps to files in DIR, not to standard error"},
    {OPTIONS_PASSES, 0, "dump-diff", NULL, FLAG, AT(dump_diff), "show the lines that each pass changes"},
    {OPTIONS_PASSES, 0, "time-passes", NULL, FLAG, AT(time_passes), "show the time that each pass takes"},
    {OPTIONS_PASSES, 0, "check-each", NULL, FLAG, AT(build.check_each),
     "run the module after each pass; stop where a result changes"},
    {0, 0, "module", "NAME", TEXT, AT(build.source.module_name), "pick one of several modules in FILE"},
    {0, 'h', "help", NULL, FLAG, AT(help), "show this help"},
};
// clang-format on

enum {
    OPTION_COUNT = COUNT_OF(option_table),
    FIRST_CODE = 256,
    LARGEST_COUNT = SETTINGS_MOST_THREADS
};

static bool is_offered(const OptionInfo *option, unsigned groups) {
    return !option->group || (option->group & groups);
}

void options_print_help(unsigned groups) {
    for (const OptionInfo *option = option_table; option < option_table + OPTION_COUNT; option++) {
        if (!is_offered(option, groups))
            continue;
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("%6s", "");
        width += printf("--%s", option->name);
        width += option->value ? printf("=%s", option->value) : 0;
        printf("%*s%s\n", 27 - width, "", option->help);
    }
}

void options_print_names(unsigned groups, const char *values) {
    for (const OptionInfo *option = option_table; option < option_table + OPTION_COUNT; option++) {
        if (!is_offered(option, groups) ||
            (values && !(option->value && words_contain(values, option->value))))
            continue;
        if (option->letter)
            printf(" -%c", option->letter);
        printf(" --%s", option->name);
    }
}

static int parse_count(IrContext *ctx, const OptionInfo *option, const char *text) {
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || value < 1 || value > LARGEST_COUNT)
        ir_fail(ctx, IR_NO_SPAN, "--%s takes a number from 1 to %d, not '%s'", option->name,
                LARGEST_COUNT, text);
    return (int)value;
}

static void store(IrContext *ctx, Options *options, const OptionInfo *option, const char *value) {
    void *field = (char *)options + option->offset;
    switch (option->kind) {
    case FLAG:
        *(bool *)field = true;
        break;
    case TEXT:
        if (!*value)
            ir_fail(ctx, IR_NO_SPAN, "the option '--%s' needs a value", option->name);
        if (*(const char **)field && words_contain("output schedule database", option->name))
            ir_report(ctx, IR_NO_SPAN, "warning", "--%s takes one file, so '%s' is ignored",
                      option->name, *(const char **)field);
        *(const char **)field = value;
        break;
    case COUNT:
        *(int *)field = parse_count(ctx, option, value);
        break;
    case REPEATED:
        VECTOR_PUSH(ctx->arena, (Words *)field, value);
        break;
    case LIST: {
        Words words = words_split(ctx->arena, value, ",");
        VECTOR_EACH (const char *, word, words)
            VECTOR_PUSH(ctx->arena, (Words *)field, *word);
        break;
    }
    }
}

/* The option that getopt_long returned `code` for, or NULL. */
static const OptionInfo *option_of_code(int code, unsigned groups) {
    for (int i = 0; i < OPTION_COUNT && code; i++)
        if (is_offered(&option_table[i], groups) &&
            (code == FIRST_CODE + i || code == option_table[i].letter))
            return &option_table[i];
    return NULL;
}

static _Noreturn void fail_bad_option(IrContext *ctx, unsigned groups, const char *argument) {
    const OptionInfo *known = option_of_code(optopt, groups);
    if (known)
        ir_fail(ctx, IR_NO_SPAN, "the option '--%s' %s value", known->name,
                known->value ? "needs a" : "takes no");
    if (optopt)
        ir_fail(ctx, IR_NO_SPAN, "unknown option '-%c'", optopt);
    const char *name = arena_string(ctx->arena, argument, strcspn(argument, "=")), *closest = NULL;
    for (int i = 0; i < OPTION_COUNT; i++)
        if (is_offered(&option_table[i], groups))
            closest = words_closer(ctx->arena, name, closest,
                                   arena_format(ctx->arena, "--%s", option_table[i].name));
    ir_fail(ctx, IR_NO_SPAN, "unknown option '%s'%s", name, words_suggestion(ctx->arena, closest));
}

static void store_file(IrContext *ctx, Options *options, const char *argument) {
    if (options->build.source.path)
        ir_fail(ctx, IR_NO_SPAN, "expected one FILE, but got '%s' and '%s'",
                options->build.source.path, argument);
    options->build.source.path = argument;
}

static Options read_arguments(IrContext *ctx, unsigned groups, int count, char **arguments) {
    struct option long_options[OPTION_COUNT + 1] = {0}, *next = long_options;
    const char *letters = "-"; /* Returns FILE as code 1, whatever POSIXLY_CORRECT says. */
    for (int i = 0; i < OPTION_COUNT; i++) {
        const OptionInfo *option = &option_table[i];
        if (!is_offered(option, groups))
            continue;
        *next++ = (struct option){option->name, option->value ? required_argument : no_argument,
                                  NULL, FIRST_CODE + i};
        if (option->letter)
            letters = arena_format(ctx->arena, "%s%c%s", letters, option->letter,
                                   option->value ? ":" : "");
    }
    Options options = {.build.database_reader = &tune_database_reader};
    optind = 0;
    opterr = 0;
    for (int code; (code = getopt_long(count, arguments, letters, long_options, NULL)) != -1;) {
        const OptionInfo *option = option_of_code(code, groups);
        if (option)
            store(ctx, &options, option, optarg);
        else if (code == 1)
            store_file(ctx, &options, optarg);
        else
            fail_bad_option(ctx, groups, arguments[optind - 1]);
    }
    while (optind < count)
        store_file(ctx, &options, arguments[optind++]);
    return options;
}

static void choose_target(IrContext *ctx, unsigned groups, Options *options) {
    BuildSettings *build = &options->build;
    options->interprets = build->target_text && strcmp(build->target_text, "interp") == 0;
    if (options->interprets && !(groups & OPTIONS_INTERPRETER))
        ir_fail(ctx, IR_NO_SPAN, "only 'irc run' takes the target 'interp'");
    if (options->interprets)
        build->target_text = NULL;
    settings_choose_target(ctx, build, options->threads);
}

static void choose_passes(IrContext *ctx, unsigned groups, Options *options) {
    if (options->level && !words_contain("0 1 2 3", options->level))
        ir_fail(ctx, IR_NO_SPAN, "-O takes 0, 1, 2 or 3, not '%s'", options->level);
    bool generates_code = (groups & OPTIONS_CODE) && !options->interprets;
    if (generates_code)
        VECTOR_PUSH(ctx->arena, &options->pass_lists,
                    options->level && *options->level == '0' ? "O0" : "default");
    /* A misspelt name is bad usage even when no pass runs. */
    settings_name_pass(ctx, options->dump_before, NULL);
    settings_name_pass(ctx, options->dump_after, NULL);
    settings_name_pass(ctx, options->disabled, NULL);

    settings_add_passes(ctx, &options->build, options->pass_lists, options->disabled,
                        generates_code);
    if (options->build.quantization &&
        !words_contain(OPTIONS_WEIGHT_FORMATS, options->build.quantization))
        ir_fail(ctx, IR_NO_SPAN, "--quantize takes int8, int4, float16 or bfloat16, not '%s'",
                options->build.quantization);
    state_check_syntax(ctx, options->build.states);
    if (options->show_error && !options->build.quantization)
        ir_fail(ctx, IR_NO_SPAN, "--show-error needs --quantize");
    if (options->build.quantization)
        settings_add_quantization(ctx, &options->build);
    if (options->build.schedule && options->interprets)
        ir_report(ctx, IR_NO_SPAN, "warning",
                  "the interpreter runs the module as it is written, without --schedule; give it "
                  "the output of 'irc opt --schedule'");
    else if (options->build.schedule)
        settings_add_schedule(ctx, &options->build);
}

static bool runs_pass(const Options *options, const PassInfo *pass) {
    return settings_pass_position(&options->build, pass) < options->build.passes.count;
}

static void warn_of_absent_passes(IrContext *ctx, const Options *options, Words names) {
    VECTOR_EACH (const char *, name, names)
        if (!runs_pass(options, pass_named(ctx, *name)))
            ir_report(ctx, IR_NO_SPAN, "warning", "%s does not run, so there is no dump of it",
                      *name);
}

void options_warn_of_idle(IrContext *ctx, const Options *options) {
    bool dumps = options->dump_before.count || options->dump_after.count || options->dump_after_all;
    const struct {
        bool is_idle;
        const char *message;
    } cases[] = {
        {options->dump_folder && !dumps,
         "--dump-dir does nothing without --dump-before, --dump-after or --dump-after-all"},
        {options->interprets && (options->build.check_each || options->dump_after_all ||
                                 options->dump_diff || options->time_passes),
         "the interpreter runs no passes, so there are none to check, dump or time"},
        {options->build.database &&
             settings_planning_position(&options->build) == options->build.passes.count,
         "--database does nothing without the pass AutoSchedule"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        if (cases[i].is_idle)
            ir_report(ctx, IR_NO_SPAN, "warning", "%s", cases[i].message);
    warn_of_absent_passes(ctx, options, options->dump_before);
    warn_of_absent_passes(ctx, options, options->dump_after);
}

Options options_parse(IrContext *ctx, unsigned groups, const char *default_passes, int count,
                      char **arguments) {
    Options options = read_arguments(ctx, groups, count, arguments);
    if (options.help || options.list_passes || options.list_operators || options.list_onnx)
        return options;
    if (!options.build.source.path && !options.print_pipeline)
        ir_fail(ctx, IR_NO_SPAN, "no FILE was given");
    if (default_passes && !options.pass_lists.count)
        VECTOR_PUSH(ctx->arena, &options.pass_lists, default_passes);
    if (groups & OPTIONS_PASSES) {
        choose_target(ctx, groups, &options);
        choose_passes(ctx, groups, &options);
    }
    return options;
}
