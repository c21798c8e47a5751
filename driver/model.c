#include "driver/model.h"

#include "driver/files.h"
#include "driver/inputs.h"
#include "ir/graph.h"
#include "ir/types/signature.h"
#include "ir/verify.h"
#include "parser/parser.h"
#include "passes/graph/weights/weights.h"
#include "support/text.h"
#include <string.h>

Model model_read(IrContext *ctx, const ModelSource *source) {
    Model model = {0};
    if (source->weight_files.count) {
        Map weights = inputs_read(ctx, source->weight_files);
        model.weights = arena_copy(ctx->arena, &weights, sizeof weights);
    }
    File file = {.path = source->path};
    driver_require(ctx, file_read(ctx->arena, &file));
    const char *name = strcmp(file.path, "-") == 0 ? "<stdin>" : file.path;
    model.module = parser_read(ctx, name, file.data, file.size, source->module_name);
    ir_verify(ctx, model.module);
    ctx->span = IR_NO_SPAN;
    return model;
}

/* The public Relax functions, or the public PrimFuncs if there are none. */
static IrList likely_entries(IrContext *ctx, const IrModule *module) {
    IrVector graphs = {0}, kernels = {0};
    IR_EACH (IrNode, function, module->functions)
        if (ir_is_entry_point(function) &&
            !words_has_suffix(ir_name(function), GRAPH_TRANSFORM_SUFFIX))
            ir_push(ctx, ir_as_function(function) ? &graphs : &kernels, function);
    return ir_finish(graphs.count ? graphs : kernels);
}

const IrNode *model_find_entry(IrContext *ctx, const IrModule *module, const char *wanted) {
    const char *name = wanted ? wanted : "main";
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
    if (!wanted && likely.count == 1)
        return likely.items[0];
    ir_fail(ctx, named ? named->span : IR_NO_SPAN, "the module has no public function '%s'%s%s",
            name, names.length ? "; --entry takes: " : "", text_string(&names));
}
