/* Constants. One of rank 0 is written in place; the others are in the `metadata` table, which is
 * TVM's JSON graph: a list of nodes that refer to each other by index. */
#include "ir/print/printer.h"

#include <inttypes.h>
#include <math.h>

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

static int add_older_constant(Graph *graph, const Tensor *tensor) {
    Text *text = graph->text;
    int *extents = ARENA_ARRAY(text->arena, int, tensor->rank);
    for (int i = 0; i < tensor->rank; i++) {
        extents[i] = open_node(graph, "ir.IntImm");
        text_format(text,
                    ", \"attrs\": {\"dtype\": \"int64\", \"span\": \"null\", \"value\": \"%" PRId64
                    "\"}}",
                    tensor->shape[i]);
    }
    int values = add_array(graph, extents, tensor->rank);
    int shape_type = open_node(graph, "relax.ShapeStructInfo");
    text_format(text, ", \"attrs\": {\"ndim\": \"%d\", \"values\": \"%d\"}}", tensor->rank, values);
    int shape = open_node(graph, "relax.expr.ShapeExpr");
    text_format(text,
                ", \"attrs\": {\"span\": \"null\", \"struct_info_\": \"%d\", \"values\": \"%d\"}}",
                shape_type, values);
    int type = open_node(graph, "relax.TensorStructInfo");
    text_format(text,
                ", \"attrs\": {\"dtype\": \"%s\", \"ndim\": \"%d\", \"shape\": \"%d\", "
                "\"vdevice\": \"null\"}}",
                dtype_name(text->arena, tensor->dtype), tensor->rank, shape);
    int data = open_node(graph, "ffi.NDArray");
    text_append(text, ", \"repr_str\": \"");
    write_tensor(graph->printer, text, tensor);
    text_append(text, "\"}");
    int constant = open_node(graph, constant_key(graph->printer));
    text_format(text,
                ", \"attrs\": {\"data\": \"%d\", \"span\": \"null\", \"struct_info_\": \"%d\"}}",
                data, type);
    return constant;
}

static int add_recent_constant(Graph *graph, const Tensor *tensor) {
    Text *text = graph->text;
    int data = open_node(graph, "ffi.Tensor");
    text_append(text, ", \"data\": \"");
    write_tensor(graph->printer, text, tensor);
    text_append(text, "\"}");
    int constant = open_node(graph, constant_key(graph->printer));
    text_format(text, ", \"data\": {\"data\": %d}}", data);
    return constant;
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
