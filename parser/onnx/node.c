/* The inputs and attributes of one node, under the names that its row gives them. */
#include <inttypes.h>
#include <string.h>

#include "ir/ops/define.h"
#include "parser/onnx/importer.h"
#include "support/text.h"

void onnx_fail(const OnnxNode *node, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *message = arena_vformat(node->ctx->arena, format, arguments);
    va_end(arguments);
    ir_fail(node->ctx, node->span, "%s", message);
}

/* ---- Formulas ---- */

const IrNode *onnx_node_argument(IrContext *ctx, const IrNode *value) {
    return value ? value : ir_none(ctx);
}
const IrNode *onnx_real_argument(IrContext *ctx, double value) {
    return ir_float(ctx, DTYPE_FLOAT64, value);
}
const IrNode *onnx_dtype_argument(IrContext *ctx, DType dtype) {
    return ir_string(ctx, dtype_name(ctx->arena, dtype));
}

const IrNode *onnx_evaluate(OnnxNode *node, const char *formula, const IrNode *const *arguments) {
    IrContext *ctx = node->ctx;
    Text text = {.arena = ctx->arena};
    int count = 0;
    for (const char *hole; (hole = strchr(formula, '$')); formula = hole + 1) {
        const char *name = arena_format(ctx->arena, "_%d", count);
        onnx_set(node, name, arguments[count++]);
        text_format(&text, "%.*s%s", (int)(hole - formula), formula, name);
    }
    text_append(&text, formula);
    ParserFormulas *formulas = &node->importer->formulas;
    void *outer = formulas->state;
    formulas->state = node;
    const IrNode *value =
        parser_evaluate(formulas, onnx_builder(node), &node->names, text_string(&text), node->span);
    formulas->state = outer;
    return value;
}

IrList onnx_range(const OnnxNode *node, int begin, int end) {
    IrVector integers = {0};
    for (int i = begin; i < end; i++)
        ir_push(node->ctx, &integers, ir_int64(node->ctx, i));
    return ir_finish(integers);
}

/* ---- Matching a node with its row ---- */

/* The numbers of the kinds of attribute. */
enum { REAL = 1, INTEGER, TEXT, TENSOR, GRAPH, REALS, INTEGERS, TEXTS, SPARSE_TENSOR = 11 };

static const IrNode *tensor_attribute(OnnxNode *node, const Onnx__Attribute *message) {
    OnnxImporter *importer = node->importer;
    if (!map_has(&importer->stored, message)) {
        const Tensor *tensor =
            message->tensor
                ? onnx_read_tensor(importer, message->tensor, "the tensor")
                : onnx_read_sparse_tensor(importer, message->sparse_tensor, "the tensor");
        map_put(node->ctx->arena, &importer->stored, message, onnx_constant(node, tensor));
    }
    return map_get(&importer->stored, message);
}

static const IrNode *list_attribute(IrContext *ctx, const Onnx__Attribute *message) {
    IrVector items = {0};
    for (size_t i = 0; message->kind == REALS && i < message->n_reals; i++)
        ir_push(ctx, &items, ir_float(ctx, DTYPE_FLOAT64, message->reals[i]));
    for (size_t i = 0; message->kind == INTEGERS && i < message->n_integers; i++)
        ir_push(ctx, &items, ir_int64(ctx, message->integers[i]));
    for (size_t i = 0; message->kind == TEXTS && i < message->n_texts; i++)
        ir_push(ctx, &items, ir_string(ctx, onnx_shown(ctx, message->texts[i])));
    return ir_array(ctx, ir_finish(items));
}

static const IrNode *attribute_value(OnnxNode *node, const char *name, const OnnxAttribute *given) {
    IrContext *ctx = node->ctx;
    const Onnx__Attribute *message = given->message;
    int kind = message->kind;
    if (kind == REAL || kind == INTEGER)
        return kind == REAL ? ir_float(ctx, DTYPE_FLOAT64, message->real)
                            : ir_int64(ctx, message->integer);
    if (kind == TEXT)
        return ir_string(ctx, onnx_shown(ctx, message->text));
    if (kind == REALS || kind == INTEGERS || kind == TEXTS)
        return list_attribute(ctx, message);
    if ((kind == TENSOR && message->tensor) || (kind == SPARSE_TENSOR && message->sparse_tensor))
        return tensor_attribute(node, message);
    if (kind != GRAPH || !message->graph)
        onnx_fail(node, "the attribute '%s' holds nothing that irc reads", name);
    map_put(ctx->arena, &node->graphs, name, given);
    return ir_string(ctx, "graph");
}

typedef struct {
    const char *name, *fallback; /* The default's text, or NULL. */
    bool is_variadic;
} Parameter;
typedef VECTOR(Parameter) Parameters;

static Parameters read_parameters(IrContext *ctx, const char *list) {
    Parameters parameters = {0};
    for (const char *at = list; at && *at;) {
        const char *comma = strstr(at, ", "), *end = comma ? comma : at + strlen(at);
        Parameter parameter = {.is_variadic = *at == '*'};
        at += parameter.is_variadic;
        size_t length = strcspn(at, " ,");
        parameter.name = ir_intern_bytes(ctx, at, length);
        if (at + length < end)
            parameter.fallback =
                ir_intern_bytes(ctx, at + length + 3, (size_t)(end - at) - length - 3);
        VECTOR_PUSH(ctx->arena, &parameters, parameter);
        at = comma ? comma + 2 : NULL;
    }
    return parameters;
}

static void bind_inputs(OnnxNode *node, Parameters parameters, IrList inputs) {
    for (int i = 0; i < parameters.count; i++) {
        const Parameter *parameter = &parameters.items[i];
        if (parameter->is_variadic) {
            IrList rest = i < inputs.count ? ir_list_slice(inputs, i, inputs.count) : IR_EMPTY;
            onnx_set(node, parameter->name, ir_array(node->ctx, rest));
            return;
        }
        if (i < inputs.count && !ir_as_none(inputs.items[i]))
            onnx_set(node, parameter->name, inputs.items[i]);
    }
    for (int i = parameters.count; i < inputs.count; i++)
        if (!ir_as_none(inputs.items[i]))
            onnx_fail(node, "the operator takes at most %d input%s", parameters.count,
                      parameters.count == 1 ? "" : "s");
}

static void bind_attributes(OnnxNode *node, Parameters parameters, const Map *given) {
    VECTOR_EACH (const MapEntry, entry, *given) {
        bool is_known = false;
        VECTOR_EACH (const Parameter, parameter, parameters)
            is_known |= parameter->name == entry->key;
        if (!is_known)
            onnx_fail(node, "irc does not know the attribute '%s'",
                      onnx_shown(node->ctx, entry->key));
        onnx_set(node, entry->key, attribute_value(node, entry->key, entry->value));
    }
}

static void bind_defaults(OnnxNode *node, Parameters parameters, const char *kind) {
    IrContext *ctx = node->ctx;
    VECTOR_EACH (const Parameter, parameter, parameters) {
        bool is_given = onnx_get(node, parameter->name);
        bool may_be_none = parameter->fallback && strcmp(parameter->fallback, "None") == 0;
        if (!is_given && !parameter->fallback)
            onnx_fail(node, "the %s '%s' is missing", kind, parameter->name);
        if (!is_given)
            onnx_set(node, parameter->name, may_be_none ? NULL : ONNX(node, parameter->fallback));
        if (may_be_none)
            onnx_set(node, arena_format(ctx->arena, "has_%s", parameter->name),
                     ir_bool(ctx, is_given));
    }
}

void onnx_bind(OnnxNode *node, IrList inputs, const Map *given) {
    Parameters formals = read_parameters(node->ctx, node->op->inputs);
    Parameters attributes = read_parameters(node->ctx, node->op->attributes);
    bind_inputs(node, formals, inputs);
    bind_attributes(node, attributes, given);
    bind_defaults(node, formals, "input");
    bind_defaults(node, attributes, "attribute");
}

const IrNode *onnx_convert(OnnxNode *node) {
    return node->op->convert ? node->op->convert(node) : ONNX(node, node->op->formula);
}

const IrNode *onnx_apply(OnnxNode *node, const char *name, int opset) {
    const OnnxOperator *own = node->op;
    node->op = onnx_find_operator(node->importer, name, opset);
    IR_ASSERT(node->op);
    onnx_bind(node, IR_EMPTY, &(Map){0});
    const IrNode *result = onnx_convert(node);
    node->op = own;
    return result;
}

/* ---- Reading them ---- */

const IrNode *onnx_get(const OnnxNode *node, const char *name) {
    const IrNode *value = map_get(&node->names, ir_intern(node->ctx, name));
    return ir_as_none(value) ? NULL : value;
}

void onnx_set(OnnxNode *node, const char *name, const IrNode *value) {
    map_put(node->ctx->arena, &node->names, ir_intern(node->ctx, name),
            onnx_node_argument(node->ctx, value));
}

IrList onnx_list(const OnnxNode *node, const char *name) {
    const IrNode *value = onnx_get(node, name);
    if (value && !ir_as_array(value))
        onnx_fail(node, "'%s' must be a list", name);
    return value ? ir_as_array(value)->items : IR_EMPTY;
}

IrList onnx_shape(const OnnxNode *node, const char *name) {
    const IrNode *value = onnx_get(node, name);
    if (!value || !ir_is_tensor(value))
        onnx_fail(node, "'%s' must be a tensor", name);
    return value->type->shape;
}

static const IrNode *one_literal(OnnxNode *node, const char *name) {
    IrList elements;
    if (!onnx_literals(node, onnx_get(node, name), &elements) || elements.count != 1)
        onnx_fail(node, "'%s' must be one constant number", name);
    return elements.items[0];
}

int64_t onnx_int(OnnxNode *node, const char *name) {
    int64_t value;
    if (!ir_get_int(one_literal(node, name), &value))
        onnx_fail(node, "'%s' must be an integer", name);
    return value;
}

double onnx_float(OnnxNode *node, const char *name) {
    double value = 0;
    op_get_number(one_literal(node, name), &value);
    return value;
}

int onnx_axis(OnnxNode *node, const char *name, int rank) {
    int64_t axis = onnx_int(node, name);
    if (axis < -rank || axis >= rank)
        onnx_fail(node, "'%s' is %" PRId64 ", which is out of range for rank %d", name, axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

const char *onnx_string(const OnnxNode *node, const char *name) {
    const IrString *string = ir_as_string(onnx_get(node, name));
    if (!string)
        onnx_fail(node, "'%s' must be a string", name);
    return string->text;
}

int onnx_choice(const OnnxNode *node, const char *name, const char *choices) {
    const char *given = onnx_string(node, name);
    Words words = words_split(node->ctx->arena, choices, " ");
    for (int i = 0; i < words.count; i++)
        if (strcmp(words.items[i], given) == 0)
            return i;
    onnx_fail(node, "'%s' is '%s', but must be one of: %s", name, given, choices);
}

DType onnx_dtype(OnnxNode *node, const char *name, DType fallback) {
    return onnx_get(node, name) ? onnx_element_type(node->ctx, onnx_int(node, name), "the result")
                                : fallback;
}
