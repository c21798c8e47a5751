/* A kernel's loops in a few lines, as the comment that ends its steps in a schedule file:
 *     # parallel panel < 8, tile < 64
 *     #   k < 512, unrolled row < 6, vectorized lane < 16: total */
#ifndef IRC_PASSES_RULES_OUTLINE_H
#define IRC_PASSES_RULES_OUTLINE_H

#include "ir/statement.h"

const char *outline_loops(IrContext *ctx, const IrPrimFunc *kernel);

#endif
