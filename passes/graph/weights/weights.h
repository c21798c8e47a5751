/* A function's weights, and what can be computed from them ahead of its calls. */
#ifndef IRC_PASSES_GRAPH_WEIGHTS_WEIGHTS_H
#define IRC_PASSES_GRAPH_WEIGHTS_WEIGHTS_H

#include "ir/graph.h"

/* How the name of a function that prepares weights ends. */
#define GRAPH_TRANSFORM_SUFFIX "transform_params"

/* Whether the function has num_input, and is not itself one that prepares weights. */
bool graph_has_weights(const IrFunction *function);
/* The parameters before and after num_input. Without weights, all are inputs. */
IrList graph_inputs(const IrFunction *function);
IrList graph_weights(const IrFunction *function);
/* The function with other weights after its inputs, and another body. */
const IrFunction *graph_with_weights(IrContext *ctx, const IrFunction *function, IrList weights,
                                     const IrScope *body);

/* The set of variables known before any binding: the symbolic variables that the weights bind, and
 * the weights whose types need no others and that are never overwritten. */
Map graph_known_ahead(IrContext *ctx, const IrFunction *function, const Map *overwritten);
/* Whether every variable that `node` uses is in the set `known`. */
bool graph_uses_only(IrContext *ctx, const IrNode *node, const Map *known);
/* Whether a binding can be computed wherever the variables in the set `known` are. */
bool graph_needs_only(IrContext *ctx, const IrModule *module, const Map *overwritten,
                      const IrBinding *binding, const Map *known);

/* What is left of a scope once the tensors that are known ahead are given to it. */
typedef struct {
    const IrScope *body;
    IrList lifted; /* Those tensors, where `body` uses them; it no longer binds them. */
    Map uses;      /* The set of all the variables that it needs. */
} GraphRemainder;

/* A variable in the set `known` is lifted unless it is in the set `remade` too. */
GraphRemainder graph_remainder(IrContext *ctx, const IrScope *scope, const Map *known,
                               const Map *remade);

#endif
