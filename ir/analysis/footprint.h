/* Which memory a statement touches, without saying where in it. Memory is named by a buffer's
 * `data`, and distinct parameters are taken not to overlap. */
#ifndef IRC_IR_ANALYSIS_FOOTPRINT_H
#define IRC_IR_ANALYSIS_FOOTPRINT_H

#include "ir/node.h"

/* A zeroed one is empty. Memory that is also reached by its address, or through a second view,
 * counts as read, written and `aliased`. */
typedef struct {
    Map reads, writes, aliased;
    bool has_effect; /* It calls out, asserts or jumps. */
} IrFootprint;

IrFootprint ir_footprint(IrContext *ctx, const IrNode *root);
IrFootprint ir_footprint_of_list(IrContext *ctx, IrList roots);
/* Leaves out the statements in `skipped`. */
IrFootprint ir_footprint_except(IrContext *ctx, const IrNode *root, IrList skipped);
/* The `data` of some memory that is in both sets, or NULL. */
const IrVar *ir_common_memory(const Map *a, const Map *b);
static inline bool ir_touches(const IrFootprint *footprint, const IrVar *data) {
    return map_has(&footprint->reads, data) || map_has(&footprint->writes, data);
}
/* Whether `node` itself, its children aside, does more than compute and access buffers. */
bool ir_is_opaque(const IrNode *node);

#endif
