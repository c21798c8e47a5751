/* The functions that prepare another's weights, and how they follow a change to those weights.
 *
 * Two functions can prepare the weights of `f`: the one that IR_KEY_TRANSFORM names, whose inputs
 * `irc run` takes, and `f_transform_params`. They are one and the same unless the module came with
 * an `f_transform_params` that irc did not make. */
#ifndef IRC_PASSES_GRAPH_WEIGHTS_TRANSFORM_H
#define IRC_PASSES_GRAPH_WEIGHTS_TRANSFORM_H

#include "ir/graph.h"

typedef struct {
    IrModuleEditor editor;
    Map uses, overwritten; /* Of the module as it was. */
} GraphWeightEditor;

GraphWeightEditor graph_edit_weights(IrContext *ctx, const IrModule *module);

/* Those that exist and whose result fits the weights of `function`. */
IrList graph_find_transforms(IrModuleEditor *editor, const IrFunction *function);

/* Adds a transform that hands the weights on unchanged, and returns `function` with the attributes
 * that name it and the weights. */
const IrFunction *graph_add_transform(IrModuleEditor *editor, const IrFunction *function);

/* Makes each transform of `function` go on to call `step`, which takes the present weights as its
 * parameters and returns the tuple of the new ones. */
void graph_extend_transforms(GraphWeightEditor *weights, const IrFunction *function,
                             const IrFunction *step);

/* Whether the weights may be replaced: the function has them, their types need no variable from its
 * inputs, and the module calls neither it nor one of its transforms. */
bool graph_can_change_weights(GraphWeightEditor *weights, const IrFunction *function);

#endif
