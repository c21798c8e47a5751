#include "passes/stage/sizes.h"

#include <stdlib.h>
#include <string.h>

#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "support/integer.h"

/* Most tiles divide this, and it is a fair length for a sequence. */
enum { GUESSED_EXTENT = 120 };
/* No choice changes beyond this size, and a product of four such sizes does not overflow. */
enum { LARGEST_HINT = INT16_MAX };

/* The size that --dim gives a symbol, or else `guess`. */
static int64_t hint_for(const IrContext *ctx, const char *name, int64_t guess) {
    size_t length = strlen(name);
    VECTOR_EACH (const char *, text, ctx->size_hints)
        if (strncmp(*text, name, length) == 0 && (*text)[length] == '=')
            guess = int_max(0, int_min(strtoll(*text + length + 1, NULL, 10), LARGEST_HINT));
    return guess;
}

/* A negative `guess` leaves the symbols that have no hint. */
static const IrNode *with_hints(IrContext *ctx, const IrNode *extent, int64_t guess) {
    IR_EACH (IrVar, var, ir_collect(ctx, extent, IR_VAR)) {
        int64_t size = hint_for(ctx, var->name, guess);
        if (size >= 0)
            extent = ir_substitute(ctx, extent, &var->node, ir_int64(ctx, size));
    }
    return extent;
}

int64_t size_likely(IrContext *ctx, const IrNode *extent, int64_t guess) {
    if (ir_as_int(extent) || !ctx->size_hints.count)
        return ir_int_or(extent, guess);
    extent = with_hints(ctx, extent, -1);
    return ir_as_int(extent) ? int_max(ir_int_or(extent, 1), 1) : guess;
}

int64_t size_with_guess(IrContext *ctx, const IrNode *extent, int64_t guess) {
    return int_max(ir_int_or(with_hints(ctx, extent, guess), guess), 1);
}

static int64_t estimate_extent(IrContext *ctx, const IrNode *extent) {
    const IrBinary *limited = ir_as_operation(extent, IR_MIN);
    int64_t limit = limited ? ir_int_or(limited->right, GUESSED_EXTENT) : GUESSED_EXTENT;
    return size_likely(ctx, extent, limit > 0 && limit < GUESSED_EXTENT ? limit : GUESSED_EXTENT);
}

double size_estimate(IrContext *ctx, IrList extents) {
    double product = 1;
    IR_EACH (IrNode, item, extents)
        product *= (double)estimate_extent(ctx, ir_as_axis(item) ? ir_as_axis(item)->extent : item);
    return product;
}
