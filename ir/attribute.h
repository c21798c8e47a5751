/* Attribute values, and lists of IrEntry that hold them by key. */
#ifndef IRC_IR_ATTRIBUTE_H
#define IRC_IR_ATTRIBUTE_H

#include "ir/node.h"

/* The attributes through which a function records what has been done to it. */
/* The count of leading parameters that are inputs; the rest are weights. */
#define IR_KEY_NUM_INPUT "num_input"
/* The function that turns a tuple of the original weights into this function's weights. */
#define IR_KEY_TRANSFORM "irc.transform_params"
/* The names of those original weights, as an array of strings. */
#define IR_KEY_WEIGHT_NAMES "irc.weight_names"
/* A dictionary from the names of parameters to what a model's file calls them, where that differs.
 */
#define IR_KEY_INPUT_NAMES "irc.input_names"
/* What that file calls the results, as an array of strings. */
#define IR_KEY_OUTPUT_NAMES "irc.output_names"
/* The count of last inputs, and of last results, that are a state which the library keeps. */
#define IR_KEY_STATE "irc.state"
/* This function takes nothing, and `compile` replaces each call of it with its result. */
#define IR_KEY_IS_CONSTANT "irc.is_constant"
/* Automatic scheduling leaves this PrimFunc alone. */
#define IR_KEY_IS_SCHEDULED "tir.is_scheduled"
/* No buffer that this PrimFunc writes overlaps another of its parameters. */
#define IR_KEY_NOALIAS "tir.noalias"

/* On a serial loop whose only carried dependences are reductions: it may be run in vectors. */
#define IR_KEY_VECTOR_REDUCTION "irc.vector_reduction"
/* On a vectorized loop: a lazy choice takes a mask, even if all the lanes choose alike. */
#define IR_KEY_PREFERS_MASKS "irc.prefers_masks"
/* On a loop: it and the loops within are unrolled while that makes at most this many statements. */
#define IR_KEY_UNROLL_STEPS "pragma_auto_unroll_max_step"

const IrNode *ir_none(IrContext *ctx);
const IrNode *ir_string(IrContext *ctx, const char *text);
const IrNode *ir_array(IrContext *ctx, IrList items);
const IrNode *ir_entry(IrContext *ctx, const char *key, const IrNode *value);

/* The value under `key`, or NULL. */
const IrNode *ir_attribute(IrList entries, const char *key);
int64_t ir_int_attribute(IrList entries, const char *key, int64_t fallback);
/* NULL if the value is absent or not a string. */
const char *ir_string_attribute(IrList entries, const char *key);
/* Empty if the value is absent or not an array. */
IrList ir_list_attribute(IrList entries, const char *key);
/* Sets `key`, keeping its place if it was there. A NULL value removes it. */
IrList ir_with_attribute(IrContext *ctx, IrList entries, const char *key, const IrNode *value);

#endif
