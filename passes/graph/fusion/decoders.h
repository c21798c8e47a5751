/* Finds the maps that widen narrow stored tensors, such as casts, R.dequantize or a hand-written
 * unpacking, and reads each chain of them as one formula. */
#ifndef IRC_PASSES_GRAPH_FUSION_DECODERS_H
#define IRC_PASSES_GRAPH_FUSION_DECODERS_H

#include "passes/graph/rewriter.h"
#include "passes/stage/pipeline.h"

typedef struct {
    GraphRewriter *rewriter;
    Arith *arith;
    IrModuleEditor scratch; /* It receives the kernels of the operators that are read. */
    Map buffers, tensors;   /* From each tensor to the buffer that formulas read, and back. */
    Map stored_bytes;       /* For each variable, a double: the size of its narrowest source. */
} Decoders;

/* The stages of a call of an operator or a kernel, in terms of the buffers of its operands.
 * `outputs` receives the buffers of its results. Returns false if it is not made of stages. */
bool decoders_read_call(Decoders *decoders, const IrNode *value, Pipeline *out, IrList *outputs);
/* Whether `tensor` comes from narrower ones by maps alone. This is quick, and reads no kernel of an
 * operator. */
bool decoders_may_give(Decoders *decoders, const IrNode *tensor);
/* The same for the binding at hand, which then is one more step of a decoder. */
bool decoders_go_on(Decoders *decoders, const IrBinding *binding);
/* A map that fills the tensor's buffer from those narrower ones, or false if none is cheap. */
bool decoders_read(Decoders *decoders, const IrNode *tensor, Stage *out);

#endif
