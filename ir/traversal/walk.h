/* Read-only traversal.
 *
 * A walk goes into a variable's type and a buffer's shape only where they are defined. Within one
 * statement or binding, a large shared subexpression is visited once, so that no walk is
 * exponential; a count of uses is therefore a lower bound. */
#ifndef IRC_IR_TRAVERSAL_WALK_H
#define IRC_IR_TRAVERSAL_WALK_H

#include "ir/node.h"

typedef enum { IR_WALK_ENTER, IR_WALK_SKIP, IR_WALK_STOP } IrWalkStep;
typedef IrWalkStep IrVisitFn(const IrNode *node, void *state);

/* Visits parents before children, in the order of ir/fields.h. `root` may be NULL. Returns false if
 * `visit` stopped the walk. */
bool ir_walk(IrContext *ctx, const IrNode *root, IrVisitFn *visit, void *state);
/* The same without visiting `root`, for a visitor that has work to do after the children. */
bool ir_walk_children(IrContext *ctx, const IrNode *root, IrVisitFn *visit, void *state);

/* The distinct nodes of one kind, in order of first visit. */
IrList ir_collect(IrContext *ctx, const IrNode *root, IrKind kind);
/* Whether `part` (a variable, a buffer or any other node) occurs in `root`. */
bool ir_contains(IrContext *ctx, const IrNode *root, const IrNode *part);
bool ir_contains_kind(IrContext *ctx, const IrNode *root, IrKind kind);
/* Whether `test` holds for a statement in `root`. It is quick, since it enters no expression. */
bool ir_has_statement(IrContext *ctx, const IrNode *root, bool (*test)(const IrNode *statement));
/* The variables and buffers that `root` uses and no node in it defines, in order of first use.
 * Symbolic dimensions have no defining node, so they are included. */
IrList ir_free_variables(IrContext *ctx, const IrNode *root);
/* Whether each of those is in `allowed`. */
bool ir_uses_only(IrContext *ctx, const IrNode *root, IrList allowed);

#endif
