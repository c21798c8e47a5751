/* Finds the tensors that a function is run on: in files by name, or else at random. */
#ifndef IRC_CMD_INPUTS_H
#define IRC_CMD_INPUTS_H

#include "cmd/options.h"
#include "ir/types/signature.h"

/* Reads FILE and NAME=FILE.npy arguments into a map from interned names to tensors. */
Map inputs_read(IrContext *ctx, Words files);
/* Whether the files of all such arguments exist. */
bool inputs_are_here(Words files);
/* The tensor for a slot, under its name or its alias, or NULL. */
const Tensor *inputs_find(const Map *tensors, const IrSlot *slot);
/* Fails, saying that `option` gave no tensor for a slot of `function`. */
_Noreturn void inputs_fail_missing(IrContext *ctx, const char *option, const Map *tensors,
                                   const IrNode *function, const IrSlot *slot);
/* The type of a tensor as the value of a slot of type `declared`: a tensor, a shape or a scalar. */
const IrType *inputs_type_of(IrContext *ctx, const Tensor *tensor, const IrType *declared);

/* Fails for a --dim that is not NAME=SIZE. */
void inputs_check_usage(IrContext *ctx, const Options *options);
/* For a command that runs the module only under --check-each. */
void inputs_warn_if_unread(IrContext *ctx, const Options *options);
/* A --dim that no function has gets a warning, or an error if timings would be of another size. */
typedef enum { DIMENSIONS_ARE_HINTS, DIMENSIONS_ARE_MEASURED } DimensionUse;
void inputs_check_dimensions(IrContext *ctx, const Options *options, const IrModule *module,
                             DimensionUse use);
/* Fails if one of `files` is NAME=FILE or NAME.npy, and no slot has that name. */
void inputs_require_slots(IrContext *ctx, const char *option, Words files, IrSlots slots,
                          const char *role);
/* Fails for a tensor that -i names, but that the function would not get. */
void inputs_check_names(IrContext *ctx, const Options *options, const IrEntryPoint *entry);
/* Fails if `output` is a file that the command reads. */
void inputs_protect(IrContext *ctx, const Options *options, const char *output);
/* `inputs_check_usage`, and `inputs_protect` for -o. */
void inputs_check_usage_and_output(IrContext *ctx, const Options *options);
/* --dim, with the sizes that the tensors of -i have, as NAME=SIZE. Fails if they disagree. */
Words inputs_dimensions(IrContext *ctx, const Options *options, const IrEntryPoint *entry);
/* One tensor for each input and then each weight, from -i and --params. Without -i, the rest are
 * seeded random values. A buffer that a PrimFunc writes starts as zeros unless it is given. */
const Tensor *const *inputs_gather(IrContext *ctx, const Options *options,
                                   const IrEntryPoint *entry);

#endif
