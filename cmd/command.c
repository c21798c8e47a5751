#include "cmd/command.h"

#include <string.h>

#include "ir/verify.h"
#include "parser/parser.h"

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

void command_write_text(IrContext *ctx, const char *path, const char *text) {
    command_require(ctx, file_write(ctx->arena, (File){path ? path : "-", text, strlen(text)}));
}
