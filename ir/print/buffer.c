/* The arguments with which T.Buffer, T.match_buffer, T.alloc_buffer and T.decl_buffer describe a
 * buffer. */
#include "ir/print/printer.h"

#include <string.h>

#include "ir/types/type.h"

enum { DEFAULT_ALIGNMENT = 64 };

bool print_offset_is_implied(const IrBuffer *buffer) {
    DType implied = buffer->shape.count ? ir_dtype(buffer->shape.items[0]) : DTYPE_INT32;
    return buffer->offset_factor && ir_as_var(buffer->offset) &&
           dtype_equal(ir_dtype(buffer->offset), implied);
}

static void alias_member(Printer *printer, const IrNode *node, const char *buffer,
                         const char *member) {
    print_alias(printer, node, arena_format(printer->ctx->arena, "%s.%s", buffer, member));
}

const char *print_define_buffer(Printer *printer, const IrBuffer *buffer) {
    const char *name = print_define(printer, &buffer->node);
    if (!map_has(&printer->names, buffer->data))
        alias_member(printer, &buffer->data->node, name, "data");
    return name;
}

static void print_offset(Printer *printer, const IrBuffer *buffer) {
    if (print_offset_is_implied(buffer) && !map_has(&printer->names, buffer->offset)) {
        const char *name = map_get(&printer->names, buffer);
        alias_member(printer, buffer->offset, name ? name : buffer->name, "elem_offset");
    } else if (buffer->offset) {
        print_keyword(printer, "elem_offset");
        print_expression(printer, buffer->offset);
    }
}

void print_buffer_arguments(Printer *printer, const IrBuffer *buffer, const IrVar *data) {
    print_separator(printer);
    print_list(printer, "()", buffer->shape, print_expression);
    print_separator(printer);
    print_dtype(printer, buffer->dtype);
    if (data) {
        print_keyword(printer, "data");
        print_name(printer, &data->node);
    }
    if (buffer->strides.count) {
        print_keyword(printer, "strides");
        print_list(printer, "()", buffer->strides, print_expression);
    }
    print_offset(printer, buffer);
    if (strcmp(buffer->scope, "global") != 0) {
        print_keyword(printer, "scope");
        print_quoted(printer, buffer->scope);
    }
    if (buffer->alignment > 0 && buffer->alignment != DEFAULT_ALIGNMENT)
        text_format(&printer->line, ", align=%d", buffer->alignment);
    if (buffer->offset_factor)
        text_format(&printer->line, ", offset_factor=%d", buffer->offset_factor);
}
