/* Finds vectors of offsets whose lanes lie at fixed distances from each other. */
#ifndef IRC_CODEGEN_LLVM_LANE_PATTERN_H
#define IRC_CODEGEN_LLVM_LANE_PATTERN_H

#include "ir/node.h"

/* Lane i is base + distances[i]. The distances run from 0 to span - 1. */
typedef struct {
    const IrNode *base;
    int64_t *distances, span;
} LanePattern;

bool lane_pattern_find(IrContext *ctx, const IrNode *offsets, LanePattern *out);
/* The most lanes, a power of two, for which each such group of the `lanes` lies side by side. */
int lane_pattern_run(LanePattern pattern, int lanes);

#endif
