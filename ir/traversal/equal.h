/* Structural equality and hashing: up to a one-to-one renaming of variables and buffers, free ones
 * included, and ignoring spans and the names of functions outside a module. */
#ifndef IRC_IR_TRAVERSAL_EQUAL_H
#define IRC_IR_TRAVERSAL_EQUAL_H

#include "ir/node.h"

bool ir_equal(IrContext *ctx, const IrNode *a, const IrNode *b);
/* Equal trees hash alike, in every run and every context. */
uint64_t ir_hash(IrContext *ctx, const IrNode *node);

#endif
