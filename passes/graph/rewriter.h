/* Rewrites the bindings of Relax functions one at a time, in order, nested scopes first.
 *
 * A rule sees each binding with its operands already rewritten. It returns NULL to keep it, or else
 * the variable's new value, after emitting any bindings that the value needs. A variable, a
 * constant or a shape of the same type takes the variable's place in all its uses. The bindings
 * that the rules leave unused are removed. */
#ifndef IRC_PASSES_GRAPH_REWRITER_H
#define IRC_PASSES_GRAPH_REWRITER_H

#include "ir/ops/op.h"
#include "passes/graph/uses.h"
#include "passes/pass.h"

typedef struct GraphRewriter GraphRewriter;
typedef const IrNode *GraphRule(GraphRewriter *rewriter, const IrBinding *binding);

typedef struct {
    GraphRule *rule;
    /* Runs before each function of the module is rewritten; may be NULL. */
    void (*prepare)(GraphRewriter *rewriter);
    void *state; /* The pass's own data. */
} GraphRules;

struct GraphRewriter {
    IrContext *ctx;
    const PassContext *pass;
    void *state;
    const IrFunction *function; /* The function of the module that is being rewritten. */
    IrScopeBuilder builder;     /* Of the scope at hand; `builder.module` takes new functions. */
    Map overwritten;            /* See `graph_find_overwritten`. */
    Map uses;                   /* As in `function`, and handed on when a variable is replaced. */
    Map definitions;            /* Variable to its rewritten binding. */
    Map visible;                /* The variables in scope, to a GraphOrigin. */
    Map ahead;                  /* The variables that `graph_is_known_ahead` holds for. */
};

typedef enum { GRAPH_NOT_VISIBLE, GRAPH_VALUE, GRAPH_SYMBOL } GraphOrigin;

const IrModule *graph_rewrite(const PassContext *pass, const IrModule *module, GraphRules rules);

/* Binds `value` ahead of the binding at hand, and returns the variable. */
const IrNode *graph_emit(GraphRewriter *rewriter, const char *name, const IrNode *value);
/* The same for a call of an operator with no keywords, such as "R.add". */
#define GRAPH_EMIT_CALL(rewriter, name, op, ...) \
    graph_emit(rewriter, name, \
               op_call((rewriter)->ctx, op, IR_LIST((rewriter)->ctx, __VA_ARGS__), IR_EMPTY))

/* Rewrites the bindings of `scope` as if they stood ahead of the one at hand; returns its result.
 */
const IrNode *graph_emit_scope(GraphRewriter *rewriter, const IrScope *scope);

/* What `value` is bound to, or else `value`: for an atom that is no variable, a parameter or a
 * match_cast. */
const IrNode *graph_resolve(const GraphRewriter *rewriter, const IrNode *value);
/* The binding's value if it calls that operator (any, for NULL), is movable, and has operands and a
 * result whose tensors have a known shape and dtype. Otherwise NULL. */
const IrCall *graph_match(GraphRewriter *rewriter, const IrBinding *binding, const char *op);
/* The same for the binding of `value`, which may be any atom. */
const IrCall *graph_producer(GraphRewriter *rewriter, const IrNode *value, const char *op);
bool graph_has_one_use(const GraphRewriter *rewriter, const IrNode *var);
/* Whether the atom `value` depends only on weights and constants, so that LiftTransformParams or
 * FoldConstant can compute it ahead of the calls. */
bool graph_is_known_ahead(GraphRewriter *rewriter, const IrNode *value);
/* Whether a rule may give the binding at hand a value that is rounded at other places. It may not
 * with --strict-float, or if the value leads to a jump, as jumps.h defines that. */
bool graph_may_change_rounding(GraphRewriter *rewriter);

/* Whether `value` is a tensor whose shape and dtype are known. */
bool graph_is_shaped_tensor(const IrNode *value);
/* Whether each type says all that the other does. */
bool graph_types_agree(IrContext *ctx, const IrType *a, const IrType *b);
/* The number of elements in a tensor of constant shape; otherwise, or on overflow, -1. */
int64_t graph_element_count(const IrType *type);
/* The same for all the fields of a flat tuple too; a shape or a scalar counts as 0. */
int64_t graph_total_elements(const IrType *type);

#endif
