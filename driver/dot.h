/* Draws the flow of data through a function, in Graphviz's DOT language. */
#ifndef IRC_DRIVER_DOT_H
#define IRC_DRIVER_DOT_H

#include "ir/node.h"
#include "support/file.h"

/* For a Relax function, a node is a binding, and a box holds a fused group or an arm of a branch.
 * For a PrimFunc, a node is a buffer, with an edge from each buffer that a store to it reads. */
const char *dot_draw(IrContext *ctx, const IrModule *module, const IrNode *function);
/* Has Graphviz draw a picture in a format such as "svg". */
File dot_render(IrContext *ctx, const char *dot, const char *format);

#endif
