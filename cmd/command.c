#include "cmd/command.h"

#include <string.h>

#include "ir/graph.h"
#include "ir/types/signature.h"
#include "ir/verify.h"
#include "parser/parser.h"
#include "passes/graph/weights/weights.h"
#include "support/text.h"

void command_require(IrContext *ctx, const char *error) {
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "%s", error);
}

const IrModule *command_read_module(IrContext *ctx, const Options *options) {
    File file = {.path = options->file};
    command_require(ctx, file_read(ctx->arena, &file));
    const char *name = strcmp(file.path, "-") == 0 ? "<stdin>" : file.path;
    const IrModule *module = parser_read(ctx, name, file.data, file.size, options->module);
    ir_verify(ctx, module);
    ctx->span = IR_NO_SPAN;
    return module;
}

/* The functions that a user may mean to run: of several kinds, the Relax ones. */
static IrList likely_entries(IrContext *ctx, const IrModule *module) {
    IrVector graphs = {0}, kernels = {0};
    IR_EACH (IrNode, function, module->functions)
        if (ir_is_entry_point(function) &&
            !words_has_suffix(ir_name(function), GRAPH_TRANSFORM_SUFFIX))
            ir_push(ctx, ir_as_function(function) ? &graphs : &kernels, function);
    return ir_finish(graphs.count ? graphs : kernels);
}

const IrNode *command_find_entry(IrContext *ctx, const Options *options, const IrModule *module) {
    const char *name = options->entry ? options->entry : "main";
    const IrNode *named = ir_find_function(ctx, module, name);
    if (named && ir_is_entry_point(named))
        return named;
    Text names = {.arena = ctx->arena};
    IR_EACH (IrNode, function, module->functions) {
        if (!ir_is_entry_point(function))
            continue;
        if (strcmp(ir_exported_name(function), name) == 0)
            return function;
        text_format(&names, "%s%s", names.length ? ", " : "", ir_name(function));
    }
    IrList likely = likely_entries(ctx, module);
    if (!options->entry && likely.count == 1)
        return likely.items[0];
    ir_fail(ctx, named ? named->span : IR_NO_SPAN, "the module has no public function '%s'%s%s",
            name, names.length ? "; --entry takes: " : "", text_string(&names));
}

void command_check_ending(IrContext *ctx, const char *path, const char *content,
                          const char *endings) {
    static const char well_known[] =
        "a bc bmp c csv cu cubin dll dot dylib eps gguf gif gv gz h h5 html ir jpeg jpg json ll "
        "mat "
        "npy npz o obj onnx pdf pickle pkl png ps pt pth ptx py s safetensors schedule so svg tar "
        "tif tiff txt webp zip";
    const char *ending = path ? file_ending(ctx->arena, path) : "";
    if (*ending && words_contain(well_known, ending) && !words_contain(endings, ending))
        ir_fail(ctx, IR_NO_SPAN, "cannot write %s as '%s'; the ending may be: %s", content, path,
                endings);
}

void command_write_text(IrContext *ctx, const char *path, const char *text) {
    command_require(ctx, file_write(ctx->arena, (File){path ? path : "-", text, strlen(text)}));
}
