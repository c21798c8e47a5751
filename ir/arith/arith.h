/* The fast tier of arithmetic: simplifies and bounds index expressions, using what is in scope.
 *
 * Signed 32- and 64-bit arithmetic is taken not to overflow, and divisors not to be zero. Other
 * dtypes only have their literals folded. A failed proof means "not known", never "false". */
#ifndef IRC_IR_ARITH_ARITH_H
#define IRC_IR_ARITH_ARITH_H

#include "ir/expression.h"

typedef struct Arith Arith;

/* Returns an analyser that knows nothing yet. */
/* It lives in `ir_scratch`, so one that a pass creates ends with that pass. */
Arith *arith_create(IrContext *ctx);
IrContext *arith_context(const Arith *arith);

/* Facts form a stack: take a mark, add facts on entering a scope, and restore on leaving it. Facts
 * that read memory are ignored. */
int arith_mark(const Arith *arith);
void arith_restore(Arith *arith, int mark);
/* `var` lies in [min, min + extent). */
void arith_bind_range(Arith *arith, const IrVar *var, const IrNode *min, const IrNode *extent);
/* The same without assuming that the range holds anything, for facts that outlive the loop. */
void arith_bind_index(Arith *arith, const IrVar *var, const IrNode *min, const IrNode *extent);
/* `var` has the bounds of `value`; it is not replaced by it. */
void arith_bind_value(Arith *arith, const IrVar *var, const IrNode *value);
void arith_assume(Arith *arith, const IrNode *condition);
/* No dimension of `shape` is negative. */
void arith_assume_shape(Arith *arith, IrList shape);
/* Adds what holds inside `node`: a loop's range, a let, a block's axes and predicate, or the shapes
 * of a function's parameters. Other nodes add nothing. */
void arith_enter(Arith *arith, const IrNode *node);

/* Simplifies an expression of any dtype. Equal integer polynomials give the same node. Sums list
 * the variables of outer scopes first and the constant last, which exposes loop invariants. */
const IrNode *arith_simplify(Arith *arith, const IrNode *expression);
IrList arith_simplify_list(Arith *arith, IrList expressions);
bool arith_prove(Arith *arith, const IrNode *condition);
bool arith_prove_equal(Arith *arith, const IrNode *a, const IrNode *b);
/* Whether every lane of `value` lies in [min, end). Unlike `arith_prove`, it also bounds values
 * from memory. */
bool arith_prove_within(Arith *arith, const IrNode *value, const IrNode *min, const IrNode *end);

/* Inclusive bounds; INT64_MIN and INT64_MAX stand for none. */
typedef struct {
    int64_t min, max;
} ArithBounds;
ArithBounds arith_bounds(Arith *arith, const IrNode *expression);
ArithBounds arith_dtype_bounds(DType dtype);
static inline bool arith_bounds_within(ArithBounds inner, ArithBounds outer) {
    return outer.min <= inner.min && inner.max <= outer.max;
}

/* Writes `expression` as stride * var + rest, with `var` in neither. Returns false if it cannot. */
bool arith_split_linear(Arith *arith, const IrNode *expression, const IrVar *var,
                        const IrNode **stride, const IrNode **rest);

/* Inclusive symbolic bounds; NULL stands for none. */
typedef struct {
    const IrNode *min, *max;
} ArithInterval;
/* Bounds `expression` while the variables in `ranges` (IrVar to IrRange) sweep their ranges, in
 * terms of the other variables. A range may use other swept variables. The bounds may be loose. */
ArithInterval arith_interval(Arith *arith, const IrNode *expression, const Map *ranges);

#endif
