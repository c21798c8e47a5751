#include <string.h>

#include "cmd/command.h"
#include "codegen/abi.h"
#include "driver/inputs.h"
#include "driver/outputs.h"

static const struct {
    const char *name, *ending;
    const char *other_endings; /* Well-known ones that also suit it. */
} emit_kinds[EMIT_KIND_COUNT] = {
    [EMIT_OBJECT] = {"obj", ".o", " obj"},
    [EMIT_SHARED] = {"shared", ".so", ""},
    [EMIT_STATIC] = {"static", ".a", ""},
    [EMIT_HEADER] = {"header", ".h", " txt"},
    [EMIT_LLVM] = {"llvm", ".ll", " ir txt"},
    [EMIT_ASSEMBLY] = {"asm", ".s", " txt"},
    [EMIT_PTX] = {"ptx", ".ptx", " s txt"},
    [EMIT_SCHEDULE] = {"schedule", ".schedule", " py txt"},
    [EMIT_WEIGHTS] = {"weights", ".weights", ""},
    [EMIT_SIGNATURE] = {"signature", ".json", " txt"},
};

void command_print_emit_kinds(void) {
    for (int kind = 0; kind < EMIT_KIND_COUNT; kind++)
        printf(" %s", emit_kinds[kind].name);
}

static int kind_named(IrContext *ctx, const char *name) {
    for (int kind = 0; kind < EMIT_KIND_COUNT; kind++)
        if (strcmp(emit_kinds[kind].name, name) == 0)
            return kind;
    ir_fail(ctx, IR_NO_SPAN,
            "--emit takes obj, header, weights, shared, static, llvm, asm, ptx, schedule or "
            "signature, not '%s'",
            name);
}

/* Returns -1 for any other ending. */
static int kind_with_ending(const char *path) {
    for (int kind = 0; kind < EMIT_KIND_COUNT; kind++)
        if (words_has_suffix(path, emit_kinds[kind].ending))
            return kind;
    return -1;
}

static const char *input_stem(Arena *arena, const Options *options) {
    bool has_name = strcmp(options->build.source.path, "-") != 0;
    return has_name ? file_without_ending(arena, file_base_name(options->build.source.path))
                    : "model";
}

static Words wanted_kinds(IrContext *ctx, const Options *options) {
    if (options->emit.count)
        return options->emit;
    int kind = options->output ? kind_with_ending(options->output) : EMIT_OBJECT;
    if (kind < 0)
        ir_fail(ctx, IR_NO_SPAN,
                "the ending of '%s' is none of .o, .so, .a, .h, .ll, .s, .ptx, .schedule, "
                ".weights and .json; choose with --emit",
                options->output);
    return words_split(ctx->arena,
                       arena_format(ctx->arena, "%s %s %s", emit_kinds[kind].name,
                                    kind < EMIT_HEADER ? "header" : "",
                                    kind == EMIT_OBJECT && options->build.target.gpu ? "ptx" : ""),
                       " ");
}

static OutputPaths plan_outputs(IrContext *ctx, const Options *options) {
    Words kinds = wanted_kinds(ctx, options);
    const char *stem = options->output ? options->output : input_stem(ctx->arena, options);
    if (options->output && kind_with_ending(stem) >= 0)
        stem = file_without_ending(ctx->arena, stem);
    if (kinds.count > 1 && strcmp(stem, "-") == 0)
        ir_fail(ctx, IR_NO_SPAN, "standard output takes only one kind of output");
    OutputPaths outputs = {0};
    VECTOR_EACH (const char *, name, kinds) {
        int kind = kind_named(ctx, *name);
        if (kind == EMIT_PTX && !options->build.target.gpu)
            ir_fail(ctx, IR_NO_SPAN, "PTX is for a GPU; add -t cuda");
        outputs.paths[kind] = options->output && kinds.count == 1
                                  ? options->output
                                  : arena_format(ctx->arena, "%s%s", stem, emit_kinds[kind].ending);
        command_protect_inputs(ctx, options, outputs.paths[kind]);
        command_check_ending(ctx, outputs.paths[kind], arena_format(ctx->arena, "--emit=%s", *name),
                             arena_format(ctx->arena, "%s%s", emit_kinds[kind].ending + 1,
                                          emit_kinds[kind].other_endings));
    }
    return outputs;
}

static void check_usage(IrContext *ctx, const Options *options) {
    if (options->name && strcmp(options->name, abi_identifier(ctx->arena, options->name)) != 0)
        ir_fail(ctx, IR_NO_SPAN, "--name takes a C identifier, not '%s'", options->name);
    if (options->build.target.gpu && options->build.target.gpu->is_simulated)
        ir_fail(ctx, IR_NO_SPAN, "the simulator only runs modules; compile with -t cuda");
    plan_outputs(ctx, options);
    inputs_check_syntax(ctx, &options->build.inputs);
    command_warn_of_unread_inputs(ctx, options);
}

static void compile(IrContext *ctx, const Options *options) {
    OutputPaths outputs = plan_outputs(ctx, options);
    const char *name = options->name ? options->name : input_stem(ctx->arena, options);
    Build build = build_read(ctx, &options->build, abi_identifier(ctx->arena, name));
    if (outputs.paths[EMIT_WEIGHTS] && !build.weights)
        ir_fail(ctx, IR_NO_SPAN, "--emit=weights needs the weights; add --params");
    if (options->build.entry)
        model_find_entry(ctx, build.module, options->build.entry);
    inputs_check_dimensions(ctx, &options->build.inputs, build.module, DIMENSIONS_ARE_HINTS);
    outputs_write(ctx, &build, &outputs);
}

const Command command_compile = {
    .name = "compile",
    .usage = "FILE [-t TARGET] [-O0] [--params WEIGHTS] [--emit=KIND,...] [-o OUT]",
    .summary = "compile a module to an object file or a library, and a C header",
    .description =
        "Writes NAME.o and NAME.h for NAME.ir, in the current folder. Without --emit, the\n"
        "ending of -o chooses: .o, .so and .a come with a header; .h, .ll and .s come alone.\n"
        "\n"
        "  irc compile model.ir --params weights.safetensors\n"
        "  cc app.c model.o -fopenmp -lm\n",
    .option_groups = OPTIONS_OUTPUT | OPTIONS_COMPILE | OPTIONS_PASSES | OPTIONS_CODE |
                     OPTIONS_ENTRY | OPTIONS_INPUTS,
    .check_usage = check_usage,
    .run = compile,
};
