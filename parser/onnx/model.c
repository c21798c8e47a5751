/* Makes the function `main` of a model: its inputs, its weights and its results. */
#include <stdlib.h>
#include <string.h>

#include "ir/print.h"
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"
#include "parser/onnx/importer.h"
#include "parser/onnx/onnx.h"

/* Dimensions of one name are one variable. One without a name is called after its place. */
static const IrNode *read_dimension(OnnxImporter *importer, Map *symbols, const char *input,
                                    int axis, const Onnx__Dimension *dimension) {
    IrContext *ctx = importer->ctx;
    if (dimension->has_size && dimension->size >= 0)
        return ir_int64(ctx, dimension->size);
    bool has_name = *dimension->name && strcmp(dimension->name, "?") != 0;
    const char *name = ir_intern(ctx, has_name ? dimension->name
                                               : arena_format(ctx->arena, "%s_dim%d", input, axis));
    const IrNode *symbol = has_name ? map_get(symbols, name) : NULL;
    if (symbol)
        return symbol;
    symbol = IR_NODE(ir_scalar_var(ctx, onnx_unique_identifier(importer, name), DTYPE_INT64));
    if (has_name)
        map_put(ctx->arena, symbols, name, symbol);
    return symbol;
}

static const IrType *input_type(OnnxImporter *importer, Map *symbols, const Onnx__Value *input) {
    IrContext *ctx = importer->ctx;
    const char *subject = arena_format(ctx->arena, "the input '%s'", onnx_shown(ctx, input->name));
    const Onnx__Type *type = input->type;
    if (!type || !type->tensor)
        ir_fail(ctx, IR_NO_SPAN, "%s is %s, and irc takes only tensors", subject,
                !type                ? "untyped"
                : type->has_sequence ? "a sequence"
                : type->has_map      ? "a map"
                : type->has_optional ? "an optional value"
                                     : "no dense tensor");
    DType dtype = onnx_element_type(ctx, type->tensor->element_type, subject);
    if (dtype.bits < 8)
        ir_fail(ctx, IR_NO_SPAN, "%s is %s, and an input's elements must fill whole bytes", subject,
                dtype_name(ctx->arena, dtype));
    if (!type->tensor->shape || type->tensor->shape->n_dimensions > ONNX_RANK_LIMIT)
        ir_fail(ctx, IR_NO_SPAN, "%s must state its rank, which may be at most %d", subject,
                ONNX_RANK_LIMIT);
    IrVector shape = {0};
    ONNX_EACH (Onnx__Dimension, dimension, type->tensor->shape, dimensions)
        ir_push(ctx, &shape,
                read_dimension(importer, symbols, input->name, shape.count, dimension));
    arith_assume_shape(importer->elements.arith, ir_finish(shape));
    return ir_tensor_type(ctx, dtype, ir_finish(shape));
}

typedef VECTOR(const Onnx__Value *) Inputs;

/* An input that also has an initializer is a weight, as older exporters list all weights so. */
static Inputs true_inputs(IrContext *ctx, const Onnx__Graph *graph) {
    Map initialized = {0};
    ONNX_EACH (Onnx__Tensor, tensor, graph, initializers)
        map_add(ctx->arena, &initialized, ir_intern(ctx, tensor->name));
    Inputs inputs = {0};
    ONNX_EACH (Onnx__Value, input, graph, inputs)
        if (!map_has(&initialized, ir_intern(ctx, input->name)))
            VECTOR_PUSH(ctx->arena, &inputs, input);
    return inputs;
}

/* Those that are identifiers come first, so that no other input takes their names. */
static const char **name_inputs(OnnxImporter *importer, Inputs inputs) {
    IrContext *ctx = importer->ctx;
    const char **names = ARENA_ARRAY(ctx->arena, const char *, inputs.count);
    for (int i = 0; i < inputs.count; i++)
        if (strcmp(inputs.items[i]->name,
                   ir_printed_name(ctx, onnx_identifier(ctx, inputs.items[i]->name))) == 0)
            names[i] = onnx_unique_identifier(importer, inputs.items[i]->name);
    for (int i = 0; i < inputs.count; i++)
        if (!names[i])
            names[i] = onnx_unique_identifier(importer, inputs.items[i]->name);
    return names;
}

static void add_inputs(OnnxImporter *importer, OnnxNames *names, IrFunction *main) {
    IrContext *ctx = importer->ctx;
    Inputs inputs = true_inputs(ctx, importer->model->graph);
    const char **identifiers = name_inputs(importer, inputs);
    Map symbols = {0};
    IrVector parameters = {0}, aliases = {0};
    for (int i = 0; i < inputs.count; i++) {
        const char *name = inputs.items[i]->name;
        ir_push(
            ctx, &parameters,
            IR_NODE(ir_var(ctx, identifiers[i], input_type(importer, &symbols, inputs.items[i]))));
        onnx_define(importer, names, name, parameters.items[i]);
        if (strcmp(name, identifiers[i]) != 0)
            ir_push(ctx, &aliases, ir_entry(ctx, identifiers[i], ir_string(ctx, name)));
    }
    main->parameters = ir_finish(parameters);
    if (aliases.count)
        main->attributes = ir_with_attribute(
            ctx, main->attributes, IR_KEY_INPUT_NAMES,
            ir_new_dictionary(ctx, IR_NO_SPAN, (IrDictionary){.entries = ir_finish(aliases)}));
}

/* The metadata may say that the inputs after the first few are weights, which a caller prepares. */
static void read_input_count(OnnxImporter *importer, IrFunction *main) {
    IrContext *ctx = importer->ctx;
    ONNX_EACH (Onnx__Entry, entry, importer->model, metadata) {
        if (strcmp(entry->key, "irc.num_input") != 0)
            continue;
        char *end;
        long count = strtol(entry->value, &end, 10);
        if (*end || end == entry->value || count < 0 || count > main->parameters.count)
            ir_fail(ctx, IR_NO_SPAN, "the metadata 'irc.num_input' must be a number from 0 to %d",
                    main->parameters.count);
        main->attributes =
            ir_with_attribute(ctx, main->attributes, IR_KEY_NUM_INPUT, ir_int64(ctx, count));
        importer->holds_constants = true;
    }
}

static void name_outputs(OnnxImporter *importer, IrFunction *main) {
    IrContext *ctx = importer->ctx;
    IrVector names = {0};
    ONNX_EACH (Onnx__Value, output, importer->model->graph, outputs)
        ir_push(ctx, &names, ir_string(ctx, output->name));
    main->attributes = ir_with_attribute(ctx, main->attributes, IR_KEY_OUTPUT_NAMES,
                                         ir_array(ctx, ir_finish(names)));
}

/* The weights that only served to compute shapes are left out. */
static NamedTensors add_weights(OnnxImporter *importer, IrFunction *main) {
    IrContext *ctx = importer->ctx;
    Map used = {0};
    IR_EACH (IrNode, var, ir_collect(ctx, IR_NODE(main->body), IR_VAR))
        map_add(ctx->arena, &used, var);
    NamedTensors weights = {0};
    IrVector parameters = {0};
    ir_push_all(ctx, &parameters, main->parameters);
    VECTOR_EACH (const MapEntry, weight, importer->weights)
        if (map_has(&used, weight->key)) {
            ir_push(ctx, &parameters, weight->key);
            VECTOR_PUSH(ctx->arena, &weights, (NamedTensor){ir_name(weight->key), weight->value});
        }
    if (weights.count)
        main->attributes = ir_with_attribute(ctx, main->attributes, IR_KEY_NUM_INPUT,
                                             ir_int64(ctx, main->parameters.count));
    main->parameters = ir_finish(parameters);
    return weights;
}

static const IrType *result_type(IrContext *ctx, const IrFunction *main) {
    Map visible = {0};
    IR_EACH (IrNode, parameter, main->parameters)
        IR_EACH (IrNode, symbol, ir_symbols_bound_by(ctx, parameter))
            map_add(ctx->arena, &visible, symbol);
    return ir_type_within(ctx, main->body->result->type, &visible);
}

static const IrNode *emit_for_formula(void *node, const IrNode *value) {
    return onnx_emit(node, value);
}

OnnxModel onnx_read(IrContext *ctx, File file) {
    const char *name = strcmp(file.path, "-") == 0 ? "<stdin>" : file.path;
    IrSpan span = ctx->span = ir_add_place(ctx, name, "", 1);
    OnnxImporter importer = {.ctx = ctx,
                             .path = name,
                             .model = onnx_decode(ctx, file),
                             .formulas = {ctx, emit_for_formula},
                             .elements = {ctx, arith_create(ctx)}};
    onnx_index_operators(&importer);
    onnx_check_operators(&importer);
    importer.editor =
        ir_edit_module(ctx, ir_as_module(ir_new_module(ctx, span, (IrModule){.name = "Module"})));

    OnnxNames names = {0};
    OnnxNode whole = {.ctx = ctx, .importer = &importer};
    IrFunction main = {.name = "main", .is_pure = true};
    add_inputs(&importer, &names, &main);
    read_input_count(&importer, &main);
    name_outputs(&importer, &main);
    onnx_open_scope(&whole);
    IrList outputs = onnx_import_body(&importer, &names, importer.model->graph);
    if (!outputs.count)
        ir_fail(ctx, span, "the graph has no outputs");
    main.body =
        onnx_close_scope(&whole, outputs.count == 1 ? outputs.items[0] : ir_tuple(ctx, outputs));
    main.result = result_type(ctx, &main);
    OnnxModel model = {.weights = add_weights(&importer, &main),
                       .operator_counts = importer.operator_counts};
    VECTOR_EACH (const MapEntry, entry, importer.files)
        VECTOR_PUSH(ctx->arena, &model.data_files, entry->key);
    ir_editor_put(&importer.editor, ir_new_function(ctx, span, main));
    ir_editor_remove_unused(&importer.editor);
    model.module = ir_editor_finish(&importer.editor);
    return model;
}
