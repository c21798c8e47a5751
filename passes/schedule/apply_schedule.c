/* Applies a schedule file (passes/schedule/file.h). This is what --schedule runs. */
#include "passes/pass.h"

#include "ir/attribute.h"
#include "passes/schedule/file.h"
#include "support/file.h"

static const IrModule *apply_schedule(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    File file = {.path = ir_string_attribute(pass->options, "file")};
    if (!file.path)
        return module;
    const char *error = file_read(ctx->arena, &file);
    if (error)
        ir_fail(ctx, IR_NO_SPAN, "%s", error);
    return schedule_file_apply(ctx, module, file.path, file.data, file.size, pass->strict_float);
}

const PassInfo pass_apply_schedule = {
    .name = "ApplySchedule",
    .summary = "Applies the steps of a schedule file, and refuses one that is not legal.",
    .options = "file",
    .on_module = apply_schedule,
};
