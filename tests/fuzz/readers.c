/* The libFuzzer target for everything that reads a user's file. Any input may be refused, but none
 * may crash, and a module that is accepted must print as text that is accepted too. */
#include <stdlib.h>
#include <string.h>

#include "ir/print.h"
#include "ir/verify.h"
#include "parser/onnx/onnx.h"
#include "parser/parser.h"
#include "support/tensor_file.h"

static void read_and_print(IrContext *ctx, void *state) {
    File *file = state;
    const IrModule *module = onnx_is_model(ctx->arena, *file)
                                 ? onnx_read(ctx, *file).module
                                 : parser_read(ctx, file->path, file->data, file->size, NULL);
    ir_verify(ctx, module);
    file->data = ir_print_module(ctx, module);
    file->size = strlen(file->data);
}

static void read_tensors(Arena *arena, File file) {
    const Tensor *tensor;
    safetensors_decode(arena, file, &(NamedTensors){0});
    npy_decode(arena, file, &tensor);
    if (file.size >= 2 && memcmp(file.data, "PK", 2) == 0)
        npz_decode(arena, file, &(NamedTensors){0});
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    IrContext *ctx = ir_context_create();
    /* The readers may rely on a zero after the data, but on nothing beyond it. */
    char *terminated = calloc(size + 1, 1);
    File file = {"input", memcpy(terminated, data, size), size};
    read_tensors(ctx->arena, file);
    if (ir_try(ctx, read_and_print, &file) && !ir_try(ctx, read_and_print, &file)) {
        fprintf(stderr, "irc cannot read what it printed:\n%s%s", file.data, ctx->error);
        abort();
    }
    ir_context_destroy(ctx);
    free(terminated);
    return 0;
}
