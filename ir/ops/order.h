/* Sorts the positions of a tensor along its reduced axes, flattened. Sorting is stable, and takes
 * NaN as larger than any number. */
#ifndef IRC_IR_OPS_ORDER_H
#define IRC_IR_OPS_ORDER_H

#include "ir/ops/reduce.h"

const IrNode *op_line_length(const OpAxes *axes);
/* The element at `position` in the line that `kept` indexes. */
const IrNode *op_line_element(const OpAxes *axes, IrList kept, const IrNode *position);
/* Gives a tensor with the kept axes and then the positions, of unsigned integers that compare as
 * the elements sort. */
const OpTensor *op_keys(const OpAxes *axes);

/* Gives a tensor with the kept axes and then one of ranks, which holds each line's positions in
 * order. A positive `count`, which no line may be shorter than, asks for only so many ranks. */
const OpTensor *op_order_lines(const OpAxes *axes, bool is_descending, int64_t count);
/* Gives one vector of positions, in dictionary order of all the elements at each. */
const OpTensor *op_order_rows(const OpAxes *axes);

#endif
