/* The built-in tensor intrinsics, for a GPU's tensor cores. */
#ifndef IRC_PASSES_SCHEDULE_WMMA_H
#define IRC_PASSES_SCHEDULE_WMMA_H

#include "ir/node.h"

/* The rows and the columns of a fragment. */
enum { SCHEDULE_WMMA_SIZE = 16 };

/* A module with the PrimFuncs NAME_desc and NAME_impl, or NULL if no intrinsic has that name. */
const IrModule *schedule_wmma_intrinsic(IrContext *ctx, const char *name);

#endif
