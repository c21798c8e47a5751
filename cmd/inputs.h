/* Finds the tensors that a function is run on: in files by name, or else at random. */
#ifndef IRC_CMD_INPUTS_H
#define IRC_CMD_INPUTS_H

#include "cmd/options.h"
#include "ir/signature.h"

/* Reads FILE and NAME=FILE.npy arguments into a map from interned names to tensors. */
Map inputs_read(IrContext *ctx, Words files);
/* The tensor for a slot, under its name or its alias, or NULL. */
const Tensor *inputs_find(const Map *tensors, const IrSlot *slot);
/* Fails, saying that `option` gave no tensor for a slot of `function`. */
_Noreturn void inputs_fail_missing(IrContext *ctx, const char *option, const Map *tensors,
                                   const IrNode *function, const IrSlot *slot);
/* The type of a tensor as the value of a slot of type `declared`: a tensor, a shape or a scalar. */
const IrType *inputs_type_of(IrContext *ctx, const Tensor *tensor, const IrType *declared);

/* Fails for a --dim that is not NAME=SIZE. */
void inputs_check_usage(IrContext *ctx, const Options *options);
/* One tensor for each input and then each weight, from -i and --params. Without -i, the rest are
 * seeded random values. A buffer that a PrimFunc writes starts as zeros unless it is given. */
const Tensor *const *inputs_gather(IrContext *ctx, const Options *options,
                                   const IrEntryPoint *entry);

#endif
