#include "cmd/command.h"

#include <sys/stat.h>

/* `input` may be NULL. */
static void protect_input(IrContext *ctx, const char *output, const char *input) {
    struct stat a, b;
    if (input && stat(output, &a) == 0 && stat(input, &b) == 0 && S_ISREG(a.st_mode) &&
        a.st_dev == b.st_dev && a.st_ino == b.st_ino)
        ir_fail(ctx, IR_NO_SPAN, "the output would replace the input '%s'", input);
}

static void protect_tensors(IrContext *ctx, const char *output, Words files) {
    Words parts = inputs_parts(ctx->arena, files);
    VECTOR_EACH (const char *, part, parts)
        protect_input(ctx, output, *part);
}

void command_protect_inputs(IrContext *ctx, const Options *options, const char *output) {
    if (!output)
        return;
    protect_input(ctx, output, options->build.source.path);
    protect_input(ctx, output, options->build.schedule);
    protect_input(ctx, output, options->build.database);
    protect_input(ctx, output, options->records);
    protect_tensors(ctx, output, options->build.source.weight_files);
    protect_tensors(ctx, output, options->build.inputs.files);
}

void command_warn_of_unread_inputs(IrContext *ctx, const Options *options) {
    if (options->build.inputs.files.count && !options->build.check_each)
        ir_report(ctx, IR_NO_SPAN, "warning", "this command reads -i only with --check-each");
}

void command_check_ending(IrContext *ctx, const char *path, const char *content,
                          const char *endings) {
    static const char well_known[] =
        "a bc bmp c csv cu cubin dll dot dylib eps gguf gif gv gz h h5 html ir jpeg jpg json ll "
        "mat "
        "npy npz o obj onnx pdf pickle pkl png ps pt pth ptx py s safetensors schedule so svg tar "
        "tif tiff txt webp zip";
    const char *ending = path ? file_ending(ctx->arena, path) : "";
    if (*ending && words_contain(well_known, ending) && !words_contain(endings, ending))
        ir_fail(ctx, IR_NO_SPAN, "cannot write %s as '%s'; the ending may be: %s", content, path,
                endings);
}
