/* R.DTensor, which irc reads and prints but does not compile. It is a tensor type whose `device` is
 * the text of its last two arguments: device_mesh="mesh[0]", placement="S[0], R". */
#ifndef IRC_IR_TYPES_DISTRIBUTED_H
#define IRC_IR_TYPES_DISTRIBUTED_H

#include "ir/node.h"

/* `mesh` is Python text. Both are printed as they are, so the caller must have checked them. */
const IrType *ir_distributed_type(IrContext *ctx, const IrType *tensor, const char *mesh,
                                  const char *placement);
bool ir_is_distributed(const IrType *type);
/* The tensor on a virtual device, whose name must not pass for a mesh. */
const IrType *ir_type_on_device(IrContext *ctx, IrSpan span, const IrType *tensor,
                                const char *device);
/* Fails where the module first mentions a distributed tensor. */
void ir_refuse_distributed(IrContext *ctx, const IrModule *module);

#endif
