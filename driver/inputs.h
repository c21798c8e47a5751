/* Finds the tensors that a function is run on: in files by name, or else at random.
 * A tensor file is given as FILE or as NAME=FILE.npy. `weights` may always be NULL. */
#ifndef IRC_DRIVER_INPUTS_H
#define IRC_DRIVER_INPUTS_H

#include "ir/types/signature.h"
#include "support/words.h"

typedef struct {
    Words files;      /* If there are none, the inputs are random. */
    Words dimensions; /* NAME=SIZE, for symbolic dimensions. */
} InputSettings;

/* Reads tensor files into a map from interned names to tensors. */
Map inputs_read(IrContext *ctx, Words files);
/* The paths of all the files that such arguments stand for. */
Words inputs_parts(Arena *arena, Words files);
/* Whether all of the files exist on this machine. */
bool inputs_are_here(Words files);
/* The tensor for a slot, under its name or its alias, or NULL. Fails for one that could not be
 * read. */
const Tensor *inputs_find(IrContext *ctx, const Map *tensors, const IrSlot *slot);
/* Gives the tensor of each of these slots the slot's float dtype, and fails if that would round. */
void inputs_convert_weights(IrContext *ctx, Map *tensors, IrSlots weights);
/* Fails, saying that `option` gave no tensor for a slot of `function`. */
_Noreturn void inputs_fail_missing(IrContext *ctx, const char *option, const Map *tensors,
                                   const IrNode *function, const IrSlot *slot);
/* The type of a tensor as the value of a slot of type `declared`: a tensor, a shape or a scalar. */
const IrType *inputs_type_of(IrContext *ctx, const Tensor *tensor, const IrType *declared);

/* Fails for a dimension that is not NAME=SIZE. */
void inputs_check_syntax(IrContext *ctx, const InputSettings *settings);
/* Reports a dimension that no function has. It is a warning for a hint, and an error for a
 * measurement, which would otherwise be of the wrong size. */
typedef enum { DIMENSIONS_ARE_HINTS, DIMENSIONS_ARE_MEASURED } DimensionUse;
void inputs_check_dimensions(IrContext *ctx, const InputSettings *settings, const IrModule *module,
                             DimensionUse use);
/* Fails if one of `files` is NAME=FILE or NAME.npy, and no slot has that name. */
void inputs_require_slots(IrContext *ctx, const char *option, Words files, IrSlots slots,
                          const char *role);
/* Fails for a named input tensor that the function would not get. */
void inputs_check_names(IrContext *ctx, const InputSettings *settings, const Map *weights,
                        const IrEntryPoint *entry);
/* The stated dimensions and those of the given tensors, as NAME=SIZE. Fails if they disagree. */
Words inputs_dimensions(IrContext *ctx, const InputSettings *settings, const Map *weights,
                        const IrEntryPoint *entry);
/* The size that --dim gives the first axis of a state that grows, or else 0. */
int64_t inputs_state_length(IrContext *ctx, const InputSettings *settings,
                            const IrEntryPoint *entry);
/* One tensor for each input and then each weight. Without input files, the missing ones are seeded
 * random values. A buffer that a PrimFunc writes starts as zeros unless it is given. */
const Tensor *const *inputs_gather(IrContext *ctx, const InputSettings *settings,
                                   const Map *weights, const IrEntryPoint *entry);

#endif
