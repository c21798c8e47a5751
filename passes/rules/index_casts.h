/* The rules count in int64, so each use of a kernel's own int32 variables becomes a cast. */
#ifndef IRC_PASSES_RULES_INDEX_CASTS_H
#define IRC_PASSES_RULES_INDEX_CASTS_H

#include "ir/statement.h"

/* Computes indices and comparisons in int64, wherever that is proved to give the same values. */
const IrNode *without_narrowing_casts(IrContext *ctx, const IrNode *body);

#endif
