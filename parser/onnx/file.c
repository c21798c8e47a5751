/* Decodes the bytes of a model with protobuf-c, and says what is wrong with a file that is none. */
#include <string.h>

#include "parser/onnx/importer.h"
#include "parser/onnx/onnx.h"

/* The tag of ir_version, which writers put first. As text it would be a backspace. */
enum { FIRST_BYTE = 0x08 };

bool onnx_is_model(Arena *arena, File file) {
    return strcmp(file_ending(arena, file.path), "onnx") == 0 ||
           (file.size > 1 && file.data[0] == FIRST_BYTE);
}

/* protobuf-c recurses once for each nested message, and has no limit of its own. It allocates at
 * each level, so the allocator is where the depth can be seen and refused. This is far more than
 * ONNX_DEPTH_LIMIT subgraphs take. */
enum { DECODING_STACK_BYTES = 1 << 20 };

typedef struct {
    Arena *arena;
    uintptr_t stack;
    bool is_too_deep;
} Decoding;

static void *allocate(void *state, size_t size) {
    Decoding *decoding = state;
    decoding->is_too_deep |=
        decoding->stack - (uintptr_t)__builtin_frame_address(0) > DECODING_STACK_BYTES;
    return decoding->is_too_deep ? NULL : arena_allocate(decoding->arena, size);
}

static void leave_to_arena(void *state, void *memory) {
    (void)state;
    (void)memory;
}

/* Moves `at` past a variable-length integer. Returns false if the file ends within it. */
static bool read_number(File file, size_t *at, uint64_t *number) {
    *number = 0;
    for (int shift = 0; *at < file.size; shift += 7) {
        unsigned char byte = (unsigned char)file.data[(*at)++];
        *number |= shift < 64 ? (uint64_t)(byte & 0x7f) << shift : 0;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* Whether the file starts as a model does, and ends within one of the model's fields. */
static bool is_truncated(File file) {
    enum { NUMBER = 0, BYTES = 2, WIRE_TYPE = 7 };
    for (size_t at = 0; at < file.size && file.data[0] == FIRST_BYTE;) {
        uint64_t tag, value;
        if (!read_number(file, &at, &tag) || !read_number(file, &at, &value))
            return true;
        if ((tag & WIRE_TYPE) != BYTES && (tag & WIRE_TYPE) != NUMBER)
            return false;
        if ((tag & WIRE_TYPE) == BYTES && value > file.size - at)
            return true;
        at += (tag & WIRE_TYPE) == BYTES ? value : 0;
    }
    return false;
}

const Onnx__Model *onnx_decode(IrContext *ctx, File file) {
    if (file.size > INT32_MAX)
        ir_fail(ctx, IR_NO_SPAN,
                "an ONNX file holds at most 2 GiB; save the weights as external data");
    if (is_truncated(file))
        ir_fail(ctx, IR_NO_SPAN, "the file is truncated: it ends after %zu bytes, within the model",
                file.size);
    Decoding decoding = {ctx->arena, (uintptr_t)__builtin_frame_address(0)};
    ProtobufCAllocator allocator = {allocate, leave_to_arena, &decoding};
    const Onnx__Model *model =
        onnx__model__unpack(&allocator, file.size, (const uint8_t *)file.data);
    if (decoding.is_too_deep)
        ir_fail(ctx, IR_NO_SPAN, "graphs are nested too deeply: the limit is %d levels",
                ONNX_DEPTH_LIMIT);
    if (!model || !model->graph)
        ir_fail(ctx, IR_NO_SPAN, "%s",
                !file.size ? "the file is empty"
                : model    ? "the model has no graph; the file may be truncated"
                           : "this is not an ONNX model, or it is damaged");
    if (!model->n_opsets)
        ir_fail(ctx, IR_NO_SPAN, "the model names no opset; the file may be truncated");
    return model;
}
