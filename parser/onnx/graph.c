/* Imports graphs node by node. A call of one of the model's functions is imported in place. */
#include <string.h>

#include "ir/print.h"
#include "parser/onnx/importer.h"
#include "support/text.h"

static void import_node(OnnxImporter *importer, OnnxNames *names, const Onnx__Node *message);

void onnx_define(OnnxImporter *importer, OnnxNames *names, const char *name, const IrNode *value) {
    IrContext *ctx = importer->ctx;
    name = ir_intern(ctx, name);
    if (map_has(&names->values, name))
        ir_fail(ctx, IR_NO_SPAN, "'%s' is defined twice", onnx_shown(ctx, name));
    if (*name)
        map_put(ctx->arena, &names->values, name, value);
}

/* An IrNone for the empty name, and NULL for one that is not defined. */
static const IrNode *find_value(IrContext *ctx, const OnnxNames *names, const char *name) {
    name = ir_intern(ctx, name);
    for (; names && *name; names = names->outer)
        if (map_has(&names->values, name))
            return map_get(&names->values, name);
    return *name ? NULL : ir_none(ctx);
}

static const IrNode *require_value(IrContext *ctx, const OnnxNames *names, const char *name) {
    const IrNode *value = find_value(ctx, names, name);
    if (!value)
        ir_fail(ctx, IR_NO_SPAN, "'%s' is no input, initializer or output of an earlier node",
                onnx_shown(ctx, name));
    return value;
}

/* ---- Constants and weights ---- */

/* A constant or a new weight. A small tensor of floats is a weight only if `is_initializer`. */
static const IrNode *hold(OnnxImporter *importer, const char *name, const Tensor *tensor,
                          bool is_initializer) {
    IrContext *ctx = importer->ctx;
    if (onnx_is_narrow(tensor->dtype)) {
        Tensor bytes = onnx_narrow_bytes(ctx, *tensor);
        const Tensor *kept = arena_copy(ctx->arena, &bytes, sizeof bytes);
        return onnx_stored_narrow(importer, tensor, hold(importer, name, kept, is_initializer));
    }
    const IrNode *constant = ir_constant(ctx, tensor);
    IrList elements;
    bool is_small = ir_elements_of(&importer->elements, constant, &elements);
    if (importer->holds_constants ||
        (is_small && (!is_initializer || !dtype_is_float(tensor->dtype) || elements.count <= 1)))
        return constant;
    const IrNode *weight =
        IR_NODE(ir_var(ctx, onnx_unique_identifier(importer, name), constant->type));
    map_put(ctx->arena, &importer->weights, weight, tensor);
    if (is_small)
        ir_elements_set(&importer->elements, weight, elements);
    return weight;
}

const IrNode *onnx_constant(OnnxNode *node, const Tensor *tensor) {
    return hold(node->importer, node->label, tensor, false);
}

const Tensor *onnx_tensor(const OnnxNode *node, const IrNode *value) {
    return ir_as_constant(value) ? ir_as_constant(value)->tensor
                                 : map_get(&node->importer->weights, value);
}

/* A subgraph may be imported several times, and its weights are still held once. */
static void define_initializer(OnnxImporter *importer, OnnxNames *names, const Onnx__Tensor *dense,
                               const Onnx__SparseTensor *sparse) {
    IrContext *ctx = importer->ctx;
    const void *key = dense ? (const void *)dense : sparse;
    const char *name = dense ? dense->name : sparse->values ? sparse->values->name : "";
    if (!map_has(&importer->stored, key)) {
        const char *subject =
            arena_format(ctx->arena, "the initializer '%s'", onnx_shown(ctx, name));
        const Tensor *tensor = dense ? onnx_read_tensor(importer, dense, subject)
                                     : onnx_read_sparse_tensor(importer, sparse, subject);
        map_put(ctx->arena, &importer->stored, key, hold(importer, name, tensor, true));
    }
    onnx_define(importer, names, name, map_get(&importer->stored, key));
}

/* ---- Graphs and functions ---- */

static OnnxNames *nested_names(IrContext *ctx, OnnxNames draft, int outer_depth) {
    draft.depth = outer_depth + 1;
    if (draft.depth > ONNX_DEPTH_LIMIT)
        ir_fail(ctx, IR_NO_SPAN,
                "graphs and functions are nested too deeply: the limit is %d levels",
                ONNX_DEPTH_LIMIT);
    return arena_copy(ctx->arena, &draft, sizeof draft);
}

typedef struct {
    OnnxImporter *importer;
    OnnxNames *names;
    Map producers; /* The name of each output to its node. */
    Map started;   /* A set of nodes. */
} NodeOrder;

/* Nodes should come in order, but tools such as ONNX Runtime's float16 converter append theirs. */
static void import_in_order(NodeOrder *order, const Onnx__Node *node) {
    IrContext *ctx = order->importer->ctx;
    if (!node || !map_add(ctx->arena, &order->started, node))
        return;
    for (size_t i = 0; i < node->n_inputs; i++)
        if (!find_value(ctx, order->names, node->inputs[i]))
            import_in_order(order, map_get(&order->producers, ir_intern(ctx, node->inputs[i])));
    import_node(order->importer, order->names, node);
}

IrList onnx_import_body(OnnxImporter *importer, OnnxNames *names, const Onnx__Graph *graph) {
    IrContext *ctx = importer->ctx;
    ONNX_EACH (Onnx__Tensor, tensor, graph, initializers)
        define_initializer(importer, names, tensor, NULL);
    ONNX_EACH (Onnx__SparseTensor, tensor, graph, sparse_initializers)
        define_initializer(importer, names, NULL, tensor);
    NodeOrder order = {importer, names};
    ONNX_EACH (Onnx__Node, node, graph, nodes)
        for (size_t i = 0; i < node->n_outputs; i++)
            map_put(ctx->arena, &order.producers, ir_intern(ctx, node->outputs[i]), node);
    ONNX_EACH (Onnx__Node, node, graph, nodes)
        import_in_order(&order, node);
    IrVector outputs = {0};
    ONNX_EACH (Onnx__Value, output, graph, outputs) {
        const IrNode *value = require_value(ctx, names, output->name);
        if (ir_as_none(value))
            ir_fail(ctx, IR_NO_SPAN, "the output '%s' has no value", onnx_shown(ctx, output->name));
        if (ir_as_array(value))
            ir_fail(ctx, IR_NO_SPAN, "the output '%s' is a sequence, and irc gives only tensors",
                    onnx_shown(ctx, output->name));
        ir_push(ctx, &outputs, onnx_output_value(importer, output->name, value));
    }
    return ir_finish(outputs);
}

IrList onnx_import_graph(OnnxNode *node, const char *name, IrList inputs) {
    IrContext *ctx = node->ctx;
    const OnnxAttribute *attribute = map_get(&node->graphs, ir_intern(ctx, name));
    if (!attribute)
        onnx_fail(node, "'%s' must be a graph", name);
    const Onnx__Graph *graph = attribute->message->graph;
    if (graph->n_inputs != (size_t)inputs.count)
        onnx_fail(node, "'%s' must take %d inputs, but takes %zu", name, inputs.count,
                  graph->n_inputs);
    const OnnxNames *outer = attribute->names;
    OnnxNames *names = nested_names(
        ctx, (OnnxNames){outer, .function = outer->function, .attributes = outer->attributes},
        node->outer->depth);
    for (int i = 0; i < inputs.count; i++)
        onnx_define(node->importer, names, graph->inputs[i]->name, inputs.items[i]);
    return onnx_import_body(node->importer, names, graph);
}

static void put_attribute(IrContext *ctx, Map *attributes, const OnnxNames *names,
                          const Onnx__Attribute *message) {
    const OnnxAttribute *attribute =
        *message->reference
            ? (names->attributes ? map_get(names->attributes, ir_intern(ctx, message->reference))
                                 : NULL)
            : arena_copy(ctx->arena, &(OnnxAttribute){message, names}, sizeof(OnnxAttribute));
    if (attribute)
        map_put(ctx->arena, attributes, ir_intern(ctx, message->name), attribute);
}

static IrList call_function(OnnxNode *node, const Onnx__Function *function, IrList inputs,
                            Map *attributes) {
    IrContext *ctx = node->ctx;
    OnnxNames *names = nested_names(
        ctx, (OnnxNames){.function = function, .attributes = attributes}, node->outer->depth);
    ONNX_EACH (Onnx__Attribute, fallback, function, defaults)
        if (!map_has(attributes, ir_intern(ctx, fallback->name)))
            put_attribute(ctx, attributes, names, fallback);
    if ((size_t)inputs.count > function->n_inputs)
        onnx_fail(node, "the function takes only %zu inputs", function->n_inputs);
    for (size_t i = 0; i < function->n_inputs; i++)
        onnx_define(node->importer, names, function->inputs[i],
                    i < (size_t)inputs.count ? inputs.items[i] : ir_none(ctx));
    ONNX_EACH (Onnx__Node, inner, function, nodes)
        import_node(node->importer, names, inner);
    IrVector outputs = {0};
    for (size_t i = 0; i < function->n_outputs && i < (size_t)node->output_count; i++)
        ir_push(ctx, &outputs, require_value(ctx, names, function->outputs[i]));
    return ir_finish(outputs);
}

/* ---- Nodes ---- */

/* The line under an error: "y = Add(a: float32 (n, 3), b: float32 (4,))". */
static const char *describe(IrContext *ctx, const OnnxNames *names, const Onnx__Node *message) {
    enum { MOST_SHOWN = 12 };
    Text text = {.arena = ctx->arena};
    for (size_t i = 0; i < message->n_outputs && i < MOST_SHOWN; i++)
        text_format(&text, "%s%s", i ? ", " : "", onnx_shown(ctx, message->outputs[i]));
    text_format(&text, " = %s(", onnx_shown(ctx, message->op_type));
    for (size_t i = 0; i < message->n_inputs && i < MOST_SHOWN; i++) {
        const IrNode *value = find_value(ctx, names, message->inputs[i]);
        text_format(&text, "%s%s", i ? ", " : "",
                    ir_as_none(value) ? "None" : onnx_shown(ctx, message->inputs[i]));
        if (value && ir_is_tensor(value))
            text_format(&text, ": %s %s", dtype_name(ctx->arena, ir_dtype(value)),
                        ir_show_list(ctx, value->type->shape));
    }
    text_append(&text, message->n_inputs > MOST_SHOWN ? ", ...)" : ")");
    return text_string(&text);
}

static OnnxNode start_node(OnnxImporter *importer, const OnnxNames *names,
                           const Onnx__Node *message) {
    IrContext *ctx = importer->ctx;
    if (++importer->node_count > ONNX_NODE_LIMIT)
        ir_fail(ctx, IR_NO_SPAN, "the model has more than the limit of %d nodes", ONNX_NODE_LIMIT);
    const char *output = message->n_outputs ? message->outputs[0] : "";
    OnnxNode node = {.ctx = ctx,
                     .opset = onnx_opset(importer, names->function, message->domain),
                     .output_count = (int)message->n_outputs,
                     .importer = importer,
                     .outer = names,
                     .label = onnx_identifier(ctx, output)};
    const char *op_name = onnx_full_name(ctx, message->domain, message->op_type);
    node.op = onnx_find_operator(importer, op_name, node.opset);
    if (node.op)
        map_put_int(ctx->arena, &importer->operator_counts, op_name,
                    map_get_int(&importer->operator_counts, op_name) + 1);
    while (node.output_count && !*message->outputs[node.output_count - 1])
        node.output_count--;
    const char *place = arena_format(ctx->arena, "%s: node '%s' (%s, opset %d)", importer->path,
                                     onnx_shown(ctx, *message->name ? message->name : output),
                                     onnx_shown(ctx, op_name), node.opset);
    node.span = ir_add_place(ctx, place, describe(ctx, names, message), ONNX_FORMULA_LIMIT);
    return node;
}

/* Converts each tensor whose dtype is `from`. */
static IrList converted(OnnxNode *node, IrList values, DType from, DType to) {
    IrVector results = {0};
    IR_EACH (IrNode, value, values)
        ir_push(node->ctx, &results,
                ir_is_tensor(value) && dtype_equal(ir_dtype(value), from)
                    ? ONNX(node, "R.astype($, $)", value, to)
                    : value);
    return ir_finish(results);
}

/* The dtype that ONNX_WIDENS applies to, or void. */
static DType narrow_dtype(const OnnxNode *node, IrList inputs) {
    IR_EACH (IrNode, input, inputs)
        if ((node->op->traits & ONNX_WIDENS) && ir_is_tensor(input) &&
            dtype_is_float(ir_dtype(input)))
            return ir_dtype(input).bits == 16 ? ir_dtype(input) : DTYPE_VOID;
    return DTYPE_VOID;
}

static IrList apply_operator(OnnxNode *node, IrList inputs, const Map *attributes) {
    IrContext *ctx = node->ctx;
    for (int i = 0; i < inputs.count; i++)
        if (!ir_as_array(inputs.items[i]) == (i == 0 && (node->op->traits & ONNX_TAKES_SEQUENCE)))
            onnx_fail(node, "input %d must%s be a sequence", i + 1,
                      ir_as_array(inputs.items[i]) ? " not" : "");
    DType narrow = narrow_dtype(node, inputs);
    onnx_bind(node, converted(node, inputs, narrow, DTYPE_FLOAT32), attributes);
    const IrNode *result = onnx_convert(node);
    if (node->op->traits & ONNX_GIVES_SEQUENCE)
        return IR_LIST(ctx, result);
    IrVector outputs = {0};
    if (ir_as_array(result))
        ir_push_all(ctx, &outputs, ir_as_array(result)->items);
    else if (!result->type || result->type->type_kind != IR_TYPE_TUPLE)
        ir_push(ctx, &outputs, result);
    else
        for (int i = 0; i < result->type->fields.count && i < node->output_count; i++)
            ir_push(ctx, &outputs, onnx_emit(node, ir_field(ctx, result, i)));
    return dtype_is_void(narrow) ? ir_finish(outputs)
                                 : converted(node, ir_finish(outputs), DTYPE_FLOAT32, narrow);
}

static void import_node(OnnxImporter *importer, OnnxNames *names, const Onnx__Node *message) {
    IrContext *ctx = importer->ctx;
    IrSpan outer = ctx->span;
    OnnxNode node = start_node(importer, names, message);
    ctx->span = node.span;
    IrVector inputs = {0};
    for (size_t i = 0; i < message->n_inputs; i++)
        ir_push(ctx, &inputs, require_value(ctx, names, message->inputs[i]));
    Map *attributes = ARENA_NEW(ctx->arena, Map);
    ONNX_EACH (Onnx__Attribute, attribute, message, attributes)
        put_attribute(ctx, attributes, names, attribute);
    const Onnx__Function *function = node.op ? NULL : onnx_find_function(importer, message);
    if (!node.op && !function)
        onnx_fail(&node, "irc does not support this operator");
    IrList outputs = function ? call_function(&node, function, ir_finish(inputs), attributes)
                              : apply_operator(&node, ir_finish(inputs), attributes);
    for (int i = 0; i < node.output_count; i++) {
        if (!*message->outputs[i])
            continue;
        if (i >= outputs.count ||
            !(ir_is_tensor(outputs.items[i]) || ir_as_array(outputs.items[i])))
            onnx_fail(&node, "the operator gives no tensor for output %d", i + 1);
        onnx_define(importer, names, message->outputs[i], outputs.items[i]);
    }
    ctx->span = outer;
}
