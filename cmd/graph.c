#include "cmd/command.h"
#include "cmd/dot.h"
#include "cmd/inputs.h"
#include "cmd/pipeline.h"
#include "support/process.h"

static File render_svg(IrContext *ctx, const char *dot) {
    const char *folder;
    command_require(ctx, file_make_scratch_folder(ctx->arena, &folder));
    const char *source = arena_format(ctx->arena, "%s/graph.dot", folder);
    File picture = {.path = arena_format(ctx->arena, "%s/graph.svg", folder)};
    command_write_text(ctx, source, dot);
    const char *error = process_require(
        ctx->arena, (const char *[]){"dot", "-Tsvg", "-o", picture.path, source, NULL});
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "SVG is drawn by Graphviz: %s", error);
    command_require(ctx, file_read(ctx->arena, &picture));
    return picture;
}

static void graph(IrContext *ctx, const Options *options) {
    const IrModule *module = pipeline_run(ctx, options, command_read_module(ctx, options), NULL);
    const char *dot = dot_draw(ctx, module, command_find_entry(ctx, options, module));
    bool wants_svg = options->output && words_has_suffix(options->output, ".svg");
    command_write_text(ctx, options->output, wants_svg ? render_svg(ctx, dot).data : dot);
}

const Command command_graph = {
    .name = "graph",
    .usage = "FILE [-o OUT.dot|OUT.svg]",
    .summary = "draw a function with its shapes and fused groups",
    .description =
        "Prints Graphviz's DOT, or with -o OUT.svg has Graphviz draw it. The function is drawn\n"
        "after the pipeline 'group', or after --passes; --passes= draws it as it is written.\n"
        "\n"
        "  irc graph model.ir -o model.svg\n",
    .option_groups =
        OPTIONS_OUTPUT | OPTIONS_PASS_LIST | OPTIONS_PASSES | OPTIONS_ENTRY | OPTIONS_INPUTS,
    .default_passes = "group",
    .check_usage = inputs_check_usage_and_output,
    .run = graph,
};
