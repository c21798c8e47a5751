/* Text gives a range by its two ends, and the IR by its start and its extent. These two functions
 * are inverses, so a range that is printed reads back as it was. */
#ifndef IRC_IR_RANGE_H
#define IRC_IR_RANGE_H

#include "ir/node.h"

/* `end - begin`, without the terms that they share. Both have one dtype. */
const IrNode *ir_extent_between(IrContext *ctx, const IrNode *begin, const IrNode *end);
const IrNode *ir_range_end(IrContext *ctx, const IrNode *begin, const IrNode *extent);

#endif
