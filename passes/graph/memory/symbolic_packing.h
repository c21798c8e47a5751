/* Packs blocks whose sizes are known only at run time. */
#ifndef IRC_PASSES_GRAPH_MEMORY_SYMBOLIC_PACKING_H
#define IRC_PASSES_GRAPH_MEMORY_SYMBOLIC_PACKING_H

#include "ir/arith/arith.h"

/* The limits of a block's `count`, and of the number of units. */
#define PACKING_LARGEST_COUNT ((int64_t)1 << 40)
enum { PACKING_MOST_UNITS = 12 };

typedef struct {
    int first, last; /* Alive at both of these times, and between them. */
    int64_t count;   /* The size is `count` times the unit of index `unit`. */
    int unit;
    const IrNode *offset; /* The result. */
} SymbolicBlock;

/* Sets each offset, and returns the size of the range. `units` are int64 expressions that are never
 * negative, and `blocks` are in order of `first`. Blocks that are alive together overlap for no
 * values of the units. Offsets keep any alignment that all the sizes have. */
const IrNode *pack_symbolic(IrContext *ctx, Arith *arith, IrList units, SymbolicBlock *blocks,
                            int count);

#endif
