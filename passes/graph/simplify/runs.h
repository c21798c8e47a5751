/* Rewrites whole runs of neighbouring bindings, for passes that reorder or regroup them. */
#ifndef IRC_PASSES_GRAPH_SIMPLIFY_RUNS_H
#define IRC_PASSES_GRAPH_SIMPLIFY_RUNS_H

#include "passes/pass.h"

typedef struct {
    /* Returns the bindings that replace a run. */
    IrList (*rewrite)(IrContext *ctx, IrList run, const void *state);
    const void *state;
    bool takes_casts;    /* A match_cast does not end a run. */
    bool crosses_blocks; /* Nor does the edge of a dataflow block. */
} GraphRunRules;

/* Rewrites each longest run of movable bindings, in every scope of every Relax function. */
const IrModule *graph_rewrite_runs(IrContext *ctx, const IrModule *module, GraphRunRules rules);

#endif
