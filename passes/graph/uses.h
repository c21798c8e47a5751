/* What Relax bindings use, and what they may do besides giving a value. */
#ifndef IRC_PASSES_GRAPH_USES_H
#define IRC_PASSES_GRAPH_USES_H

#include "ir/graph.h"

/* Maps each variable, symbolic ones included, and each global to the number of times that `root`
 * uses it; read it with `map_get_int`. A binding is no use of its variable, but a parameter counts
 * as one. */
Map graph_count_uses(IrContext *ctx, const IrNode *root);
/* Adds the uses in `root` to `uses`. */
void graph_add_uses(IrContext *ctx, Map *uses, const IrNode *root);

/* The arguments of a call of either kind, with tuples that are written in place flattened. For any
 * other value, the atoms that it is made of or reads a field from. */
IrList graph_operands(IrContext *ctx, const IrNode *value);

/* Whether `value` may stand in a pure function. A call that works in place counts as pure. */
bool graph_is_pure(IrContext *ctx, const IrModule *module, const IrNode *value);

/* Whether `value` is a call that may write to an operand, itself or through what it calls. */
bool graph_may_write(const IrNode *value);

/* The set of variables whose memory may change after they are bound: those that any function of the
 * module writes in place or hands to an impure call, and all that may share memory with them. */
Map graph_find_overwritten(IrContext *ctx, const IrModule *module);

/* Whether a binding is a call or an atom that is pure and touches no overwritten variable. Such a
 * binding may be moved, repeated, shared with an equal one or computed ahead of time. */
bool graph_is_movable(IrContext *ctx, const IrModule *module, const Map *overwritten,
                      const IrBinding *binding);

/* Removes the bindings that have no effect and that neither the result nor a variable of the set
 * `kept` depends on. A match_cast or R.require is a check, and stays. */
const IrFunction *graph_remove_dead(IrContext *ctx, const IrModule *module, const Map *overwritten,
                                    const Map *kept, const IrFunction *function);

#endif
