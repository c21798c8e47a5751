#include "ir/analysis/access_scope.h"

#include "ir/traversal/walk.h"

const IrAccessScope *ir_scope_push(IrContext *ctx, const IrAccessScope *parent,
                                   IrAccessScope link) {
    link.parent = parent;
    link.depth = parent ? parent->depth + 1 : 0;
    return arena_copy(ctx->arena, &link, sizeof link);
}

const IrAccessScope *ir_scope_common(const IrAccessScope *a, const IrAccessScope *b) {
    while (a != b) {
        if (a->depth > b->depth)
            a = a->parent;
        else
            b = b->parent;
    }
    return a;
}

void ir_scope_enter(Arith *arith, const IrAccessScope *scope, const IrAccessScope *outer) {
    if (scope == outer)
        return;
    ir_scope_enter(arith, scope->parent, outer);
    if (scope->range)
        arith_bind_range(arith, scope->var, scope->range->min, scope->range->extent);
    else if (scope->condition)
        arith_assume(arith, scope->condition);
    else if (!scope->parent)
        arith_enter(arith, scope->statement);
}

bool ir_varies_within(IrContext *ctx, const IrNode *expression, const IrAccessScope *scope,
                      const IrAccessScope *outer) {
    for (; scope != outer; scope = scope->parent)
        if (scope->var && ir_contains(ctx, expression, &scope->var->node))
            return true;
    return !ir_is_pure(expression);
}
