/* Makes, copies and inlines whole Relax functions. */
#ifndef IRC_PASSES_GRAPH_FUNCTION_H
#define IRC_PASSES_GRAPH_FUNCTION_H

#include "ir/graph.h"

/* Returns `draft` as a function whose result type is that of its body, as far as its parameters can
 * express it. */
const IrFunction *graph_infer_function(IrContext *ctx, IrFunction draft);
/* A copy that shares no variable with the original, symbolic ones included. */
const IrFunction *graph_copy_function(IrContext *ctx, const IrFunction *function);
/* Lets a function hold impure calls while its callers still take it as pure. */
const IrNode *graph_allow_effects(IrContext *ctx, const IrNode *function);

/* Emits a copy of the function's body, with the checks that a call would make, and returns the atom
 * that holds its result. The builder must have a module. */
const IrNode *graph_inline(IrScopeBuilder *builder, const IrFunction *function, IrList arguments);

/* The symbolic variables among `needed` that none of `parameters` is or binds. */
IrList graph_unbound_symbols(IrContext *ctx, IrList parameters, IrList needed);
/* A parameter of type R.Shape that binds `symbols`. Its argument is `ir_shape(ctx, symbols)`. */
const IrNode *graph_symbols_parameter(IrContext *ctx, IrList symbols);
/* The symbolic variables that `root` mentions and `parameters` bind. */
IrList graph_symbols_from(IrContext *ctx, IrList parameters, const IrNode *root);

/* The set of the globals that the module's Relax functions mention other than to call them. */
Map graph_find_escaping(IrContext *ctx, const IrModule *module);
/* `stem`, or else `stem` and a number, such that no function of the module has that name. */
const char *graph_unused_name(IrModuleEditor *editor, const char *stem);

#endif
