/* T.checked_index(index, extent, wraps, "model.ir:5:9: R.take") is `index` if that lies in
 * [0, extent), and otherwise fails the call. With `wraps`, a negative index counts from the end.
 *
 * The check is an expression, so it moves with the access that it guards through fusion and
 * scheduling, and carries its own place in the source. Passes treat it as a load: they may repeat
 * it, or drop it where its value is not needed, but never evaluate it where the program would not.
 */
#ifndef IRC_IR_INTRINSICS_INDEX_CHECK_H
#define IRC_IR_INTRINSICS_INDEX_CHECK_H

#include "ir/node.h"

/* What follows the subject in a failure's message. It takes the index and the extent. */
#define IR_INDEX_FAILURE ": index %ld is out of bounds for an axis of extent %ld"

typedef struct {
    const IrNode *index;  /* An integer or a vector of them, whose dtype the result has. */
    const IrNode *extent; /* An int64. */
    bool wraps;           /* Only for an int64 index. */
    const char *subject;  /* The place in the source, and what is indexed there. */
} IrIndexCheck;

const IrNode *ir_checked_index(IrContext *ctx, IrIndexCheck check);
/* Formats a subject. */
const char *ir_index_subject(IrContext *ctx, IrSpan span, const char *name);
/* Returns false for any other node, and for a call of T.checked_index that is ill-formed. */
bool ir_match_index_check(const IrNode *node, IrIndexCheck *out);
/* The value of a check that passes. */
const IrNode *ir_checked_value(IrContext *ctx, IrIndexCheck check);

/* The distinct checks in `root`. */
IrList ir_index_checks(IrContext *ctx, const IrNode *root);
/* For a `value` that replaces a load at `indices`, as when a stage is inlined. Makes it run those
 * of their checks that it does not hold, since it may ignore an axis. */
const IrNode *ir_keep_index_checks(IrContext *ctx, const IrNode *value, IrList indices);
/* What `root` computes when all its checks pass. */
const IrNode *ir_without_index_checks(IrContext *ctx, const IrNode *root);

#endif
