#include "cmd/command.h"
#include "cmd/dot.h"
#include "cmd/inputs.h"
#include "cmd/pipeline.h"
#include "support/process.h"

#define PICTURE_ENDINGS "svg png pdf jpg jpeg gif webp ps eps"

static File render(IrContext *ctx, const char *dot, const char *format) {
    const char *folder;
    command_require(ctx, file_make_scratch_folder(ctx->arena, &folder));
    const char *source = arena_format(ctx->arena, "%s/graph.dot", folder);
    File picture = {.path = arena_format(ctx->arena, "%s/picture", folder)};
    command_write_text(ctx, source, dot);
    const char *error = process_require(
        ctx->arena, (const char *[]){"dot", "-T", format, "-o", picture.path, source, NULL});
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "pictures are drawn by Graphviz: %s", error);
    command_require(ctx, file_read(ctx->arena, &picture));
    return picture;
}

static void graph(IrContext *ctx, const Options *options) {
    const IrModule *module = command_read_module(ctx, options);
    inputs_check_dimensions(ctx, options, module, DIMENSIONS_ARE_HINTS);
    module = pipeline_run(ctx, options, module, NULL);
    const char *dot = dot_draw(ctx, module, command_find_entry(ctx, options, module));
    const char *ending = options->output ? file_ending(ctx->arena, options->output) : "";
    if (!*ending || !words_contain(PICTURE_ENDINGS, ending)) {
        command_write_text(ctx, options->output, dot);
        return;
    }
    File picture = render(ctx, dot, ending);
    picture.path = options->output;
    command_require(ctx, file_write(ctx->arena, picture));
}

static void check_usage(IrContext *ctx, const Options *options) {
    inputs_check_usage_and_output(ctx, options);
    inputs_warn_if_unread(ctx, options);
    command_check_ending(ctx, options->output, "a graph", "dot gv txt " PICTURE_ENDINGS);
}

const Command command_graph = {
    .name = "graph",
    .usage = "FILE [-o OUT.dot|OUT.svg|OUT.png|OUT.pdf]",
    .summary = "draw a function with its shapes and fused groups",
    .description =
        "Prints Graphviz's DOT, or has Graphviz draw the picture that -o names.\n"
        "The function is drawn after the pipeline 'group', or after --passes; --passes= draws\n"
        "it as it is written.\n"
        "\n"
        "  irc graph model.ir -o model.svg\n",
    .option_groups =
        OPTIONS_OUTPUT | OPTIONS_PASS_LIST | OPTIONS_PASSES | OPTIONS_ENTRY | OPTIONS_INPUTS,
    .default_passes = "group",
    .check_usage = check_usage,
    .run = graph,
};
