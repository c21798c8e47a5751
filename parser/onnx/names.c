/* ONNX names are any bytes. This makes them fit for messages and for TVMScript. */
#include <ctype.h>
#include <string.h>

#include "ir/print.h"
#include "parser/onnx/importer.h"
#include "support/text.h"

enum { LONGEST_NAME = 200 };

const char *onnx_shown(IrContext *ctx, const char *name) {
    char *shown = arena_format(ctx->arena, "%.*s%s", LONGEST_NAME, name,
                               strnlen(name, LONGEST_NAME + 1) > LONGEST_NAME ? "..." : "");
    for (char *byte = shown; *byte; byte++)
        if (iscntrl((unsigned char)*byte))
            *byte = '?';
    return shown;
}

const char *onnx_identifier(IrContext *ctx, const char *name) {
    static const char exporters_suffix[] = "_output_0";
    size_t length = strlen(name);
    if (length > strlen(exporters_suffix) && words_has_suffix(name, exporters_suffix))
        length -= strlen(exporters_suffix);
    Text text = {.arena = ctx->arena};
    bool has_gap = false;
    for (size_t i = 0; i < length && text.length < LONGEST_NAME; i++) {
        bool is_kept = isalnum((unsigned char)name[i]) || name[i] == '_';
        if (is_kept && (text.length ? has_gap : isdigit((unsigned char)name[i])))
            text_append(&text, text.length ? "_" : "v");
        if (is_kept)
            text_append_bytes(&text, name + i, 1);
        has_gap = !is_kept;
    }
    return ir_intern(ctx, text.length ? text_string(&text) : "v");
}

const char *onnx_unique_identifier(OnnxImporter *importer, const char *name) {
    IrContext *ctx = importer->ctx;
    const char *base = ir_printed_name(ctx, onnx_identifier(ctx, name)), *unique = base;
    intptr_t suffix = map_get_int(&importer->taken_names, base);
    while (map_has(&importer->taken_names, unique))
        unique = ir_intern(ctx, arena_format(ctx->arena, "%s_%ld", base, (long)suffix++));
    map_put_int(ctx->arena, &importer->taken_names, base, suffix);
    map_put_int(ctx->arena, &importer->taken_names, unique, 1);
    return unique;
}
