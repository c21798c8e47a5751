/* A pipeline reduced to numbers, for the search: what each stage costs, and who reads it where. */
#ifndef IRC_PASSES_PLAN_STENCIL_GRAPH_H
#define IRC_PASSES_PLAN_STENCIL_GRAPH_H

#include "passes/plan/plan.h"
#include "passes/plan/stencil/span.h"

/* A dimension with a literal extent of at most this, such as colours, is never cut. */
enum { STENCIL_SMALL_EXTENT = 4 };

typedef struct {
    int reader; /* A position among the nodes. */
    Spans spans;
    double sites;  /* The distinct elements that one element of the reader loads. */
    double copies; /* The same before equal loads are merged, which sets the size of the text. */
} StencilRead;
typedef VECTOR(StencilRead) StencilReads;

typedef struct {
    Stage stage; /* An input has only the `output`. Short reductions are unrolled. */
    bool is_temporary;
    bool is_foreign;   /* It is left to the other rules, as a contraction or a transpose is. */
    int row, column;   /* The dimensions along which it slides and runs in vectors; -1 for none. */
    double operations; /* For one element, besides loads. */
    double extents[STENCIL_RANK_LIMIT]; /* Estimates, where they are symbolic. */
    StencilReads reads;                 /* Of it, by later stages. */
} StencilNode;

typedef struct {
    Scheduler *scheduler;
    VECTOR(StencilNode) nodes; /* The inputs, and then the stages in their order. */
} StencilGraph;

/* Returns false unless the pipeline has stencils that the other rules would serve badly. */
bool stencil_read_graph(Scheduler *scheduler, const Pipeline *pipeline, StencilGraph *out);
/* Appends `read`, or merges it with that of the same reader. */
void stencil_add_read(Arena *arena, StencilReads *reads, StencilRead read);

/* An estimate, for the whole buffer. */
double stencil_bytes(const StencilNode *node);

static inline int stencil_rank(const StencilNode *node) { return node->stage.output->shape.count; }
/* The literal extent of a dimension, or INT32_MAX. */
static inline int64_t stencil_limit(const StencilNode *node, int dimension) {
    return ir_int_or(node->stage.output->shape.items[dimension], INT32_MAX);
}

#endif
