#include "driver/model.h"

#include <string.h>
#include <sys/stat.h>

#include "driver/files.h"
#include "driver/inputs.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "ir/types/signature.h"
#include "ir/verify.h"
#include "parser/onnx/onnx.h"
#include "parser/parser.h"
#include "passes/graph/weights/weights.h"
#include "support/text.h"

static void destroy_arena(void *arena) {
    if (*(Arena **)arena)
        arena_destroy(*(Arena **)arena);
}

static Model read_onnx(IrContext *ctx, File file) {
    OnnxModel onnx = onnx_read(ctx, file);
    Map *weights = onnx.weights.count ? ARENA_NEW(ctx->arena, Map) : NULL;
    VECTOR_EACH (const NamedTensor, weight, onnx.weights)
        map_put(ctx->arena, weights, weight->name, weight->tensor);
    return (Model){onnx.module, weights, arena_copy(ctx->arena, &onnx, sizeof onnx)};
}

static Model read_module(IrContext *ctx, const ModelSource *source) {
    /* The file is given up once it is read, so that the weights in it are not in memory twice. */
    Arena **mapping = arena_copy(ctx->arena, &(Arena *){arena_create()}, sizeof(Arena *));
    arena_defer(ctx->arena, destroy_arena, (void *)mapping);
    File file = {.path = source->path};
    driver_require(ctx, file_map(*mapping, &file));
    const char *name = strcmp(file.path, "-") == 0 ? "<stdin>" : file.path;
    if (file_is_pointer(file))
        ir_fail(ctx, IR_NO_SPAN, "'%s' " FILE_IS_POINTER, name);
    Model model =
        onnx_is_model(ctx->arena, file)
            ? read_onnx(ctx, file)
            : (Model){parser_read(ctx, name, arena_string(ctx->arena, file.data, file.size),
                                  file.size, source->module_name)};
    arena_destroy(*mapping);
    *mapping = NULL;
    return model;
}

Model model_read(IrContext *ctx, const ModelSource *source) {
    Map given = inputs_read(ctx, source->weight_files);
    Model model = read_module(ctx, source);
    if (source->weight_files.count) {
        /* Those that are given replace an ONNX file's own. */
        for (int i = 0; model.weights && i < model.weights->count; i++)
            if (!map_has(&given, model.weights->items[i].key))
                map_put(ctx->arena, &given, model.weights->items[i].key,
                        model.weights->items[i].value);
        model.weights = arena_copy(ctx->arena, &given, sizeof given);
    }
    ir_verify(ctx, model.module);
    ctx->span = IR_NO_SPAN;
    return model;
}

void model_write(IrContext *ctx, Model model, const char *path) {
    const char *text = ir_print_module(ctx, model.module);
    struct stat status;
    bool is_stream =
        !path || strcmp(path, "-") == 0 || (stat(path, &status) == 0 && !S_ISREG(status.st_mode));
    if (!model.onnx || is_stream) {
        driver_write_text(ctx, path, text);
        return;
    }
    NamedTensors weights = {0};
    for (int i = 0; model.weights && i < model.weights->count; i++)
        VECTOR_PUSH(ctx->arena, &weights,
                    (NamedTensor){model.weights->items[i].key, model.weights->items[i].value});
    File files[] = {
        {path, text, strlen(text)},
        {arena_format(ctx->arena, "%s.safetensors", file_without_ending(ctx->arena, path))}};
    /* The user did not name this file, and a downloaded model often has its own of that name. */
    File old = files[1];
    if (!file_map(ctx->arena, &old) && !safetensors_is_signed(old))
        ir_fail(
            ctx, IR_NO_SPAN,
            "the weights would replace '%s', which irc did not write; choose another name with -o",
            old.path);
    driver_require(ctx, safetensors_encode_signed(ctx->arena, weights, &files[1]));
    driver_require(ctx, file_write_all(ctx->arena, files, COUNT_OF(files)));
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
