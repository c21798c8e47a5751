#include <string.h>

#include "cmd/build.h"
#include "cmd/command.h"
#include "cmd/inputs.h"
#include "codegen/abi.h"
#include "codegen/header.h"
#include "codegen/link.h"
#include "codegen/weights_file.h"

typedef enum {
    EMIT_OBJECT,
    EMIT_SHARED,
    EMIT_STATIC,
    EMIT_HEADER,
    EMIT_LLVM,
    EMIT_ASSEMBLY,
    EMIT_PTX,
    EMIT_SCHEDULE,
    EMIT_WEIGHTS
} EmitKind;

static const struct {
    const char *name, *ending;
    const char *other_endings; /* Well-known ones that also suit it. */
} emit_kinds[] = {
    [EMIT_OBJECT] = {"obj", ".o", " obj"},
    [EMIT_SHARED] = {"shared", ".so", ""},
    [EMIT_STATIC] = {"static", ".a", ""},
    [EMIT_HEADER] = {"header", ".h", " txt"},
    [EMIT_LLVM] = {"llvm", ".ll", " ir txt"},
    [EMIT_ASSEMBLY] = {"asm", ".s", " txt"},
    [EMIT_PTX] = {"ptx", ".ptx", " s txt"},
    [EMIT_SCHEDULE] = {"schedule", ".schedule", " py txt"},
    [EMIT_WEIGHTS] = {"weights", ".weights", ""},
};
enum { EMIT_KIND_COUNT = COUNT_OF(emit_kinds) };

/* The path of each kind of output; NULL for one that is not wanted. */
typedef struct {
    const char *paths[EMIT_KIND_COUNT];
} Plan;

static int kind_named(IrContext *ctx, const char *name) {
    for (int kind = 0; kind < EMIT_KIND_COUNT; kind++)
        if (strcmp(emit_kinds[kind].name, name) == 0)
            return kind;
    ir_fail(
        ctx, IR_NO_SPAN,
        "--emit takes obj, header, weights, shared, static, llvm, asm, ptx or schedule, not '%s'",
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
    bool has_name = strcmp(options->file, "-") != 0;
    return has_name ? file_without_ending(arena, file_base_name(options->file)) : "model";
}

static Words wanted_kinds(IrContext *ctx, const Options *options) {
    if (options->emit.count)
        return options->emit;
    int kind = options->output ? kind_with_ending(options->output) : EMIT_OBJECT;
    if (kind < 0)
        ir_fail(ctx, IR_NO_SPAN,
                "the ending of '%s' is none of .o, .so, .a, .h, .ll, .s, .ptx, .schedule and "
                ".weights; "
                "choose with --emit",
                options->output);
    return words_split(ctx->arena,
                       arena_format(ctx->arena, "%s %s %s", emit_kinds[kind].name,
                                    kind < EMIT_HEADER ? "header" : "",
                                    kind == EMIT_OBJECT && options->target.gpu ? "ptx" : ""),
                       " ");
}

static Plan plan_outputs(IrContext *ctx, const Options *options) {
    Words kinds = wanted_kinds(ctx, options);
    const char *stem = options->output ? options->output : input_stem(ctx->arena, options);
    if (options->output && kind_with_ending(stem) >= 0)
        stem = file_without_ending(ctx->arena, stem);
    if (kinds.count > 1 && strcmp(stem, "-") == 0)
        ir_fail(ctx, IR_NO_SPAN, "standard output takes only one kind of output");
    Plan plan = {0};
    VECTOR_EACH (const char *, name, kinds) {
        int kind = kind_named(ctx, *name);
        if (kind == EMIT_PTX && !options->target.gpu)
            ir_fail(ctx, IR_NO_SPAN, "PTX is for a GPU; add -t cuda");
        if (kind == EMIT_WEIGHTS && !options->params.count)
            ir_fail(ctx, IR_NO_SPAN, "--emit=weights needs the weights; add --params");
        plan.paths[kind] = options->output && kinds.count == 1
                               ? options->output
                               : arena_format(ctx->arena, "%s%s", stem, emit_kinds[kind].ending);
        inputs_protect(ctx, options, plan.paths[kind]);
        command_check_ending(ctx, plan.paths[kind], arena_format(ctx->arena, "--emit=%s", *name),
                             arena_format(ctx->arena, "%s%s", emit_kinds[kind].ending + 1,
                                          emit_kinds[kind].other_endings));
    }
    return plan;
}

static void check_usage(IrContext *ctx, const Options *options) {
    if (options->name && strcmp(options->name, abi_identifier(ctx->arena, options->name)) != 0)
        ir_fail(ctx, IR_NO_SPAN, "--name takes a C identifier, not '%s'", options->name);
    if (options->target.gpu && options->target.gpu->is_simulated)
        ir_fail(ctx, IR_NO_SPAN, "the simulator only runs modules; compile with -t cuda");
    plan_outputs(ctx, options);
    inputs_check_usage(ctx, options);
    inputs_warn_if_unread(ctx, options);
}

/* Only a shared library has TVM-FFI's symbols, which would clash between two models' objects. */
static File emit_shared(IrContext *ctx, Build build, CodegenOutput *objects) {
    build.codegen.exports_ffi = true;
    CodegenOutput own = build_generate(ctx, &build, CODEGEN_OBJECT);
    objects->device = own.device;
    return link_parts(ctx, &build.codegen, own, LINK_SHARED);
}

static File file_of(CodegenBytes bytes) { return (File){.data = bytes.data, .size = bytes.size}; }

/* `objects` is generated once, for all the kinds that need it. */
static File emit(IrContext *ctx, const Build *build, EmitKind kind, CodegenOutput *objects) {
    if (kind == EMIT_SHARED)
        return emit_shared(ctx, *build, objects);
    if (kind == EMIT_WEIGHTS)
        return weights_file_output(build->codegen.weights_file);
    if (kind == EMIT_HEADER || kind == EMIT_SCHEDULE) {
        const char *text = kind == EMIT_SCHEDULE
                               ? build_schedule_file(ctx, build)
                               : header_write(ctx, build->module, &build->codegen);
        return (File){.data = text, .size = strlen(text)};
    }
    if (kind == EMIT_LLVM || kind == EMIT_ASSEMBLY)
        return file_of(
            build_generate(ctx, build, kind == EMIT_LLVM ? CODEGEN_LLVM : CODEGEN_ASSEMBLY)
                .parts[0]);
    if (kind == EMIT_PTX ? !objects->device.data : !objects->count)
        *objects = build_generate(ctx, build, CODEGEN_OBJECT);
    return kind == EMIT_PTX ? file_of(objects->device)
                            : link_parts(ctx, &build->codegen, *objects,
                                         kind == EMIT_STATIC ? LINK_STATIC : LINK_OBJECT);
}

static void compile(IrContext *ctx, const Options *options) {
    Plan plan = plan_outputs(ctx, options);
    const char *name = options->name ? options->name : input_stem(ctx->arena, options);
    Build build = build_read(ctx, options, abi_identifier(ctx->arena, name));
    if (options->entry)
        command_find_entry(ctx, options, build.module);
    inputs_check_dimensions(ctx, options, build.module, DIMENSIONS_ARE_HINTS);
    build.stores_weights = plan.paths[EMIT_WEIGHTS] != NULL;
    build_lower(ctx, &build);
    CodegenOutput objects = {0};
    VECTOR(File) files = {0};
    for (int kind = 0; kind < EMIT_KIND_COUNT; kind++) {
        if (!plan.paths[kind])
            continue;
        File file = emit(ctx, &build, (EmitKind)kind, &objects);
        file.path = plan.paths[kind];
        VECTOR_PUSH(ctx->arena, &files, file);
    }
    command_require(ctx, file_write_all(ctx->arena, files.items, files.count));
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
