#include "driver/files.h"

#include <string.h>

void driver_require(IrContext *ctx, const char *error) {
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "%s", error);
}

void driver_write_text(IrContext *ctx, const char *path, const char *text) {
    driver_require(ctx, file_write(ctx->arena, (File){path ? path : "-", text, strlen(text)}));
}
