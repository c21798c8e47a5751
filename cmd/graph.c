#include "cmd/command.h"
#include "driver/dot.h"
#include "driver/inputs.h"
#include "driver/pipeline.h"
#include "driver/state.h"

#define PICTURE_ENDINGS "svg png pdf jpg jpeg gif webp ps eps"

static void graph(IrContext *ctx, const Options *options) {
    Model model = model_read(ctx, &options->build.source);
    model.module = state_mark(ctx, model.module, &options->build);
    inputs_check_dimensions(ctx, &options->build.inputs, model.module, DIMENSIONS_ARE_HINTS);
    const IrModule *module = pipeline_run(ctx, &options->build, model, NULL);
    const char *dot = dot_draw(ctx, module, model_find_entry(ctx, module, options->build.entry));
    const char *ending = options->output ? file_ending(ctx->arena, options->output) : "";
    if (!*ending || !words_contain(PICTURE_ENDINGS, ending)) {
        driver_write_text(ctx, options->output, dot);
        return;
    }
    File picture = dot_render(ctx, dot, ending);
    picture.path = options->output;
    driver_require(ctx, file_write(ctx->arena, picture));
}

static void check_usage(IrContext *ctx, const Options *options) {
    inputs_check_syntax(ctx, &options->build.inputs);
    command_protect_inputs(ctx, options, options->output);
    command_warn_of_unread_inputs(ctx, options);
    command_check_ending(ctx, options->output, "a graph", "dot gv txt " PICTURE_ENDINGS);
}

const Command command_graph = {
    .name = "graph",
    .usage = "FILE [-o OUT.dot|OUT.svg|OUT.png|OUT.pdf]",
    .summary = "draw a function with its shapes and fused groups",
    .description =
        "Prints Graphviz's DOT, or has Graphviz draw the picture that -o names.\n"
        "The function is drawn with the groups that compile fuses, or after --passes; --passes=\n"
        "draws it as it is written.\n"
        "\n"
        "  irc graph model.ir -o model.svg\n",
    .option_groups =
        OPTIONS_OUTPUT | OPTIONS_PASS_LIST | OPTIONS_PASSES | OPTIONS_ENTRY | OPTIONS_INPUTS,
    .default_passes = "rewrite, group",
    .check_usage = check_usage,
    .run = graph,
};
