/* Constants. One of rank 0 is written in place; the others are in the `metadata` table, which is
 * TVM's JSON graph: a list of nodes that refer to each other by index. */
#include "ir/print/printer.h"

#include <inttypes.h>

#include "ir/graph.h"

static const uint64_t tensor_magic = 0xDD5E40F096B4A13F;

static const char *constant_key(const Printer *printer) {
    return print_is_recent(printer) ? "ir.GenericConst" : "relax.expr.Constant";
}

static bool has_data(const IrConstant *constant) {
    const Tensor *tensor = constant->tensor;
    return tensor && (tensor->data || !tensor_element_count(tensor));
}

void print_constant(Printer *printer, const IrConstant *constant) {
    IrContext *ctx = printer->ctx;
    const IrNode *literal = has_data(constant) && dtype_is_computable(constant->tensor->dtype)
                                ? ir_constant_literal(ctx, &constant->node)
                                : NULL;
    if (literal) {
        print_text(printer, "R.const(");
        print_plain_number(printer, literal);
        print_separator(printer);
        print_dtype(printer, ir_dtype(literal));
        print_text(printer, ")");
        return;
    }
    Map *positions = &printer->constant_positions;
    if (!map_has(positions, constant))
        map_put_int(ctx->arena, positions, constant, positions->count + 1);
    text_format(&printer->line, "metadata[\"%s\"][%ld]", constant_key(printer),
                (long)map_get_int(positions, constant) - 1);
}

/* ---- A tensor's bytes ---- */

typedef struct {
    Text *text;
    uint32_t bits;
    int bit_count, length;
    char pending[4096];
} Base64;

static void flush(Base64 *encoder) {
    text_append_bytes(encoder->text, encoder->pending, (size_t)encoder->length);
    encoder->length = 0;
}

static void encode(Base64 *encoder, const void *data, size_t size) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t i = 0; i < size; i++) {
        encoder->bits = encoder->bits << 8 | ((const uint8_t *)data)[i];
        for (encoder->bit_count += 8; encoder->bit_count >= 6; encoder->bit_count -= 6)
            encoder->pending[encoder->length++] =
                digits[encoder->bits >> (encoder->bit_count - 6) & 63];
        if (encoder->length > COUNT_OF(encoder->pending) - 2)
            flush(encoder);
    }
}

/* A zero byte pushes the last bits out; the digits that hold none of the data become padding. */
static void finish(Base64 *encoder) {
    int left = encoder->bit_count;
    flush(encoder);
    if (!left)
        return;
    encode(encoder, "", 1);
    encoder->length = 1;
    flush(encoder);
    text_append(encoder->text, left == 2 ? "==" : "=");
}

static void write_tensor(const Printer *printer, Text *text, const Tensor *tensor) {
    DType dtype = tensor->dtype;
    if (dtype_is_bool(dtype) && !print_is_recent(printer))
        dtype = (DType){DTYPE_CODE_UINT, 1, 1};
    uint64_t head[] = {tensor_magic, 0};
    int32_t device_and_rank[] = {1, 0, tensor->rank};
    uint64_t size = tensor_byte_count(tensor);
    Base64 encoder = {.text = text};
    encode(&encoder, head, sizeof head);
    encode(&encoder, device_and_rank, sizeof device_and_rank);
    encode(&encoder, &dtype, sizeof dtype);
    encode(&encoder, tensor->shape, sizeof(int64_t) * (size_t)tensor->rank);
    encode(&encoder, &size, sizeof size);
    encode(&encoder, tensor->data, size);
    finish(&encoder);
}

/* ---- The graph ---- */

typedef struct {
    const Printer *printer;
    Text *text;
    int count;
} Graph;

/* Starts a node, up to its type, and returns its index. */
static int open_node(Graph *graph, const char *type) {
    text_format(graph->text, "%s\n{\"%s\": \"%s\"", graph->count ? "," : "",
                print_is_recent(graph->printer) ? "type" : "type_key", type);
    return graph->count++;
}

static int add_array(Graph *graph, const int *items, int count) {
    int index = open_node(graph, "ffi.Array");
    text_append(graph->text, ", \"data\": [");
    for (int i = 0; i < count; i++)
        text_format(graph->text, i ? ", %d" : "%d", items[i]);
    text_append(graph->text, "]}");
    return index;
}

/* Adds an object with no span and the given fields. Node 0 is None. */
static int add_record(Graph *graph, const char *type, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static int add_record(Graph *graph, const char *type, const char *format, ...) {
    int index = open_node(graph, type);
    va_list arguments;
    va_start(arguments, format);
    const char *fields = arena_vformat(graph->text->arena, format, arguments);
    va_end(arguments);
    text_format(graph->text, ", \"%s\": {\"span\": %s, %s}}",
                print_is_recent(graph->printer) ? "data" : "attrs",
                print_is_recent(graph->printer) ? "0" : "\"null\"", fields);
    return index;
}

static int add_tensor(Graph *graph, const char *type, const char *field, const Tensor *tensor) {
    int index = open_node(graph, type);
    text_format(graph->text, ", \"%s\": \"", field);
    write_tensor(graph->printer, graph->text, tensor);
    text_append(graph->text, "\"}");
    return index;
}

static int add_older_constant(Graph *graph, const Tensor *tensor) {
    Arena *arena = graph->text->arena;
    int *extents = ARENA_ARRAY(arena, int, tensor->rank);
    for (int i = 0; i < tensor->rank; i++)
        extents[i] =
            add_record(graph, "ir.IntImm", "\"dtype\": \"int64\", \"value\": \"%" PRId64 "\"",
                       tensor->shape[i]);
    int values = add_array(graph, extents, tensor->rank);
    int shape_type = add_record(graph, "relax.ShapeStructInfo",
                                "\"ndim\": \"%d\", \"values\": \"%d\"", tensor->rank, values);
    int shape = add_record(graph, "relax.expr.ShapeExpr",
                           "\"struct_info_\": \"%d\", \"values\": \"%d\"", shape_type, values);
    int type =
        add_record(graph, "relax.TensorStructInfo",
                   "\"dtype\": \"%s\", \"ndim\": \"%d\", \"shape\": \"%d\", \"vdevice\": \"null\"",
                   dtype_name(arena, tensor->dtype), tensor->rank, shape);
    int data = add_tensor(graph, "ffi.NDArray", "repr_str", tensor);
    return add_record(graph, constant_key(graph->printer),
                      "\"data\": \"%d\", \"struct_info_\": \"%d\"", data, type);
}

static int add_dtype(Graph *graph, DType dtype) {
    return add_record(graph, "ir.PrimType", "\"dtype\": \"%s\"",
                      dtype_name(graph->text->arena, dtype));
}

static int add_recent_constant(Graph *graph, const Tensor *tensor) {
    int *extents = ARENA_ARRAY(graph->text->arena, int, tensor->rank);
    int index_type = add_dtype(graph, DTYPE_INT64);
    for (int i = 0; i < tensor->rank; i++) {
        int number = open_node(graph, "int");
        text_format(graph->text, ", \"data\": %" PRId64 "}", tensor->shape[i]);
        extents[i] =
            add_record(graph, "ir.IntImm", "\"ty\": %d, \"value\": %d", index_type, number);
    }
    int values = add_array(graph, extents, tensor->rank);
    int shape_type =
        add_record(graph, "relax.ShapeType", "\"values\": %d, \"ndim\": %d", values, tensor->rank);
    int shape =
        add_record(graph, "relax.expr.ShapeExpr", "\"ty\": %d, \"values\": %d", shape_type, values);
    int dtype = add_dtype(graph, tensor->dtype);
    int type = add_record(graph, "relax.TensorType",
                          "\"shape\": %d, \"dtype\": %d, \"vdevice\": 0, \"ndim\": %d", shape,
                          dtype, tensor->rank);
    int data = add_tensor(graph, "ffi.Tensor", "data", tensor);
    return add_record(graph, constant_key(graph->printer), "\"ty\": %d, \"value\": %d", type, data);
}

static void add_root(Graph *graph, int array) {
    const char *key = constant_key(graph->printer);
    if (print_is_recent(graph->printer)) {
        int name = open_node(graph, "ffi.String");
        text_format(graph->text, ", \"data\": \"%s\"}", key);
        int root = open_node(graph, "ffi.Map");
        text_format(graph->text, ", \"data\": [%d, %d]}\n], \"root_index\": %d}", name, array,
                    root);
    } else {
        int root = open_node(graph, "ffi.Map");
        text_format(graph->text,
                    ", \"keys\": [\"%s\"], \"data\": [%d]}\n], \"root\": %d, \"b64ndarrays\": [], "
                    "\"attrs\": {\"tvm_version\": \"0.21.0\"}}",
                    key, array, root);
    }
}

void print_metadata(Printer *printer, Text *text) {
    const Map *positions = &printer->constant_positions;
    if (!positions->count)
        return;
    VECTOR_EACH (MapEntry, entry, *positions) {
        if (!has_data(entry->key)) {
            text_append(text, "# Metadata omitted.\n");
            return;
        }
    }
    text_append(text, "metadata = tvm.ir.load_json(\"\"\"{\"nodes\": [");
    Graph graph = {.printer = printer, .text = text};
    open_node(&graph, print_is_recent(printer) ? "None" : "");
    text_append(text, "}");
    int *constants = ARENA_ARRAY(text->arena, int, positions->count);
    for (int i = 0; i < positions->count; i++)
        constants[i] = (print_is_recent(printer) ? add_recent_constant : add_older_constant)(
            &graph, ((const IrConstant *)positions->items[i].key)->tensor);
    add_root(&graph, add_array(&graph, constants, positions->count));
    text_append(text, "\"\"\")\n");
}
