/* Keeps random integers within the axes that they may index. */
#ifndef IRC_DRIVER_RANDOM_INDICES_H
#define IRC_DRIVER_RANDOM_INDICES_H

#include "ir/types/signature.h"

/* Lowers the elements of each integer tensor in `made` to the last position of the shortest axis
 * that the module indexes with data. There is one for each argument of `entry`, or NULL. */
void random_indices_limit(IrContext *ctx, const IrEntryPoint *entry, const Tensor *const *made);

#endif
