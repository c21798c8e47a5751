/* Prints IR as TVMScript. */
#ifndef IRC_IR_PRINT_H
#define IRC_IR_PRINT_H

#include "ir/node.h"

/* The module in its own spelling, constants included. It parses back to an equal module. */
const char *ir_print_module(IrContext *ctx, const IrModule *module);
/* Any node, briefly, for a message or a test: bare literals, and variables by their own names. */
const char *ir_show(IrContext *ctx, const IrNode *node);
/* A shape or an index as "(1, n, 3)". */
const char *ir_show_list(IrContext *ctx, IrList list);
/* The name that a variable called `hint` is printed under, unless another has taken that. */
const char *ir_printed_name(IrContext *ctx, const char *hint);

#endif
