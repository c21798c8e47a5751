/* The loops, conditions and variables that enclose an access, as a chain of links. */
#ifndef IRC_IR_ANALYSIS_ACCESS_SCOPE_H
#define IRC_IR_ANALYSIS_ACCESS_SCOPE_H

#include "ir/arith/arith.h"

/* One link, from which `parent` leads outward. It is one of:
 *     a loop                       `statement` and `var`; `range` too if its bounds are pure
 *     a variable of unknown value  `var`
 *     a branch                     `guard`; `condition` too if that is a pure scalar
 *     anything else that runs its body an unknown number of times, such as a while loop
 * Accesses in the same loop or branch share its link, so links compare by address. */
typedef struct IrAccessScope IrAccessScope;
struct IrAccessScope {
    const IrAccessScope *parent;
    int depth;
    const IrNode *statement; /* The IrFor, IrWhile or IrPrimFunc, or else NULL. */
    const IrVar *var;
    const IrRange *range;
    const IrNode *guard, *condition;
};

/* Returns a copy of `link` that lies inside `parent`, which may be NULL. */
const IrAccessScope *ir_scope_push(IrContext *ctx, const IrAccessScope *parent, IrAccessScope link);
/* The innermost link that encloses both. */
const IrAccessScope *ir_scope_common(const IrAccessScope *a, const IrAccessScope *b);
/* Adds the facts of the links from just inside `outer`, which may be NULL, down to `scope`. */
void ir_scope_enter(Arith *arith, const IrAccessScope *scope, const IrAccessScope *outer);
/* Whether `expression` uses a variable of the links from just inside `outer` down to `scope`. */
bool ir_varies_within(IrContext *ctx, const IrNode *expression, const IrAccessScope *scope,
                      const IrAccessScope *outer);

#endif
