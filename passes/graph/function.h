/* Makes, copies and inlines whole Relax functions. */
#ifndef IRC_PASSES_GRAPH_FUNCTION_H
#define IRC_PASSES_GRAPH_FUNCTION_H

#include "ir/graph.h"
#include "ir/traversal/rewrite.h"

/* Applies a rewriter to each Relax function of the module. */
const IrModule *graph_rewrite_functions(IrRewriter *rewriter, const IrModule *module);

/* Returns `draft` as a function whose result type is that of its body, as far as its parameters can
 * express it. */
const IrFunction *graph_infer_function(IrContext *ctx, IrFunction draft);
/* Infers the type of each call of an operator again, and gives its variable that type where it says
 * more; simplifies dimensions. Fails for operands that turn out not to suit their operator. */
const IrFunction *graph_sharpen_types(IrContext *ctx, const IrFunction *function);
/* The handler of bindings that does the inferring. */
IrRewriteFn graph_sharpen_binding;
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
/* Maps a global to its function, for the private Relax functions that are only ever called by name
 * and have no weights: those whose signature a pass may change. */
Map graph_find_internal(IrContext *ctx, const IrModule *module);
/* `stem`, or else `stem` and a number, such that no function of the module has that name. */
const char *graph_unused_name(IrModuleEditor *editor, const char *stem);

#endif
