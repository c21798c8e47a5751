/* The elements of small tensors, as scalar expressions of symbolic dimensions.
 *
 * Exported models compute shapes with tensor operators. For x of shape (n, 8, 4):
 *     s = R.shape_to_tensor(R.shape_of(x))             [n, 8, 4]
 *     t = R.concat((R.take(s, [0]), R.const([32])))    [n, 32]
 * An element comes from the operator's own lowering, so no operator is described twice. */
#ifndef IRC_IR_ANALYSIS_ELEMENTS_H
#define IRC_IR_ANALYSIS_ELEMENTS_H

#include "ir/arith/arith.h"

/* A larger tensor is data, and no list of dimensions, axes or pads. */
enum { IR_MOST_KNOWN_ELEMENTS = 64 };

typedef struct {
    IrContext *ctx;
    Arith *arith; /* Simplifies the elements. The owner tells it which symbols are sizes. */
    Map known;    /* Each variable to an IrArray of its elements. */
} IrElements;

/* The number of elements of a tensor that is small enough to be followed, or else -1. */
int ir_small_count(const IrType *type);
/* Gives the elements, in row-major order, of a constant, a variable or a call. */
bool ir_elements_of(IrElements *elements, const IrNode *value, IrList *result);
/* Records those of a variable. */
void ir_elements_set(IrElements *elements, const IrNode *var, IrList items);
/* The constant of that type that holds `items`, or NULL unless they are all literals. */
const IrNode *ir_elements_constant(IrContext *ctx, const IrType *type, IrList items);

#endif
