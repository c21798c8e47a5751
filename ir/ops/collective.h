/* What the operators on distributed tensors share with the collective ones. */
#ifndef IRC_IR_OPS_COLLECTIVE_H
#define IRC_IR_OPS_COLLECTIVE_H

#include "ir/ops/define.h"

/* The type of one worker's part, when "num_workers" divide the operand along "axis". */
const IrType *op_shard_type(Op *op);

#endif
