#include "tests/parse.h"

#include <string.h>

#include "ir/verify.h"
#include "parser/parser.h"
#include "tests/test.h"

typedef struct {
    const char *text;
    const IrModule *module;
} Reading;

static void parse_and_verify(IrContext *context, void *state) {
    Reading *reading = state;
    size_t length = strlen(reading->text);
    const char *text = arena_string(context->arena, reading->text, length);
    reading->module = parser_read(context, "test.ir", text, length, NULL);
    ir_verify(context, reading->module);
}

const IrModule *test_parse(const char *text) {
    Reading reading = {.text = text};
    if (!ir_try(ctx, parse_and_verify, &reading))
        ck_abort_msg("%.2000s", ctx->error);
    return reading.module;
}

const char *test_parse_error(const char *text) {
    if (ir_try(ctx, parse_and_verify, &(Reading){.text = text}))
        ck_abort_msg("expected an error in:\n%.2000s", text);
    return ctx->error;
}
