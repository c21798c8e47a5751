/* Layouts such as "NHWC" and "NCHW16c", which let a rule be written once, in a standard order of
 * axes. A capital names an axis; a number and a small letter name an inner block of that axis. */
#ifndef IRC_IR_OPS_LAYOUT_H
#define IRC_IR_OPS_LAYOUT_H

#include "ir/ops/define.h"

enum { OP_LAYOUT_MOST_AXES = 5 };

typedef struct {
    Op *op;
    int rank, standard_rank;
    /* For each standard axis: where it is, and where its inner block of that size is, if any. */
    struct {
        int position, block_position;
        int64_t block;
    } axes[OP_LAYOUT_MOST_AXES];
} OpLayout;

/* Reads the attribute `key`. The standard order is the two `leading` letters, such as "NC", and
 * then the last `variant` letters of "DHW". */
OpLayout op_layout(Op *op, const char *key, const char *leading);
/* The shape of an operand in the standard order; fails if the rank is not the layout's. */
IrList op_standard_shape(const OpLayout *layout, int input);
IrList op_standard_index(const OpLayout *layout, IrList index);
/* From the standard order to the layout's. */
IrList op_layout_shape(const OpLayout *layout, IrList shape);
IrList op_layout_index(const OpLayout *layout, IrList index);

/* A stage with the operand padded along its spatial axes: element i of spatial axis a goes to
 * before[a] + i of extents[a], and `fill` elsewhere. Returns the operand if that changes nothing.
 */
const OpTensor *op_pad_spatially(const OpLayout *layout, int input, IrList before, IrList extents,
                                 const IrNode *fill);

#endif
