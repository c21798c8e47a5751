/* Reads a statement of a kernel as a nest: perfect serial loops around one store. */
#ifndef IRC_PASSES_GRAPH_KERNEL_NEST_H
#define IRC_PASSES_GRAPH_KERNEL_NEST_H

#include "ir/arith/arith.h"

typedef struct {
    Arith *arith;         /* Knows the ranges of the loops. */
    IrVector loops;       /* Without those that run once. */
    const IrStore *store; /* In terms of those loops. */
    bool has_init;
} Nest;

bool nest_read(IrContext *ctx, const IrPrimFunc *kernel, const IrNode *node, Nest *nest);
/* Whether two lists of integers are sure to be equal within the nest. */
bool nest_lists_equal(IrContext *ctx, const Nest *nest, IrList a, IrList b);
/* Whether each loop sweeps one axis of the buffer, so that every element is written once. */
bool nest_fills_buffer(IrContext *ctx, const Nest *nest);
/* False for NULL, and for a buffer with strides or an offset. */
bool kernel_is_compact(const IrBuffer *buffer);

#endif
