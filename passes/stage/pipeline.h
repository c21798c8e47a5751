/* A kernel made only of stages, each the one writer of a buffer that only later stages read. */
#ifndef IRC_PASSES_STAGE_PIPELINE_H
#define IRC_PASSES_STAGE_PIPELINE_H

#include "passes/stage/stage.h"

typedef struct {
    IrList temporaries;
    Stages stages;
} Pipeline;

bool pipeline_read(IrContext *ctx, Arith *arith, const IrPrimFunc *kernel, Pipeline *out);
/* The reverse, for stages that have no epilogue. Unused temporaries are left out. */
const IrNode *pipeline_write(IrContext *ctx, const Pipeline *pipeline);
/* The condition under which every block writes its output, as its formula always does. */
const IrNode *pipeline_is_written(IrContext *ctx, const Pipeline *pipeline);

static inline bool pipeline_is_temporary(const Pipeline *pipeline, const IrBuffer *buffer) {
    return ir_list_find(pipeline->temporaries, &buffer->node) >= 0;
}
static inline Stage *pipeline_last(const Pipeline *pipeline) {
    return &pipeline->stages.items[pipeline->stages.count - 1];
}
/* For each buffer, the positions of the stages that load it. */
typedef VECTOR(int) StagePositions;
Map pipeline_readers(IrContext *ctx, const Pipeline *pipeline);
/* The position of the only stage that loads `buffer`, or -1. */
int pipeline_only_reader(const Map *readers, const IrBuffer *buffer);

/* Computes the map at `position` in its readers, updates `readers`, and sets its output to NULL. */
void pipeline_inline(IrContext *ctx, Pipeline *pipeline, Map *readers, int position);
/* Drops the stages whose output has been set to NULL. */
void pipeline_compact(Pipeline *pipeline);
/* A copy that may be changed alone. */
Pipeline pipeline_copy(IrContext *ctx, const Pipeline *pipeline);
/* A copy of `count` stages from `first`. Its temporaries are those that only these stages use. */
Pipeline pipeline_part(IrContext *ctx, const Pipeline *pipeline, const Map *readers, int first,
                       int count);
/* `stage_relocate` for a temporary, in every stage. */
void pipeline_relocate(IrContext *ctx, Pipeline *pipeline, Storage storage);
/* An estimate of the temporaries' bytes. */
double pipeline_temporary_bytes(IrContext *ctx, const Pipeline *pipeline);

/* For each stage, the spatial axis that runs in step with `axis` of the last one. The list is empty
 * if one value of that axis needs other values from an earlier stage. */
IrList pipeline_shared_axes(Arith *arith, const Pipeline *pipeline, const IrAxis *axis);
/* Leaves each stage one piece of its axis in `axes`, where NULL leaves it whole. The piece is at
 * `position`, in terms of `inner`, and temporaries shrink to `size` elements along it. With a NULL
 * `inner` it is one element, and temporaries lose the dimension. */
void pipeline_restrict(IrContext *ctx, Pipeline *pipeline, IrList axes, const IrNode *position,
                       const IrAxis *inner, int64_t size);

#endif
