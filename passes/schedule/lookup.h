/* Finds blocks, loops and buffers as TVM's traces name them. Lists of blocks hold IrString. */
#ifndef IRC_PASSES_SCHEDULE_LOOKUP_H
#define IRC_PASSES_SCHEDULE_LOOKUP_H

#include "passes/schedule/schedule.h"

/* The block around a function's body, which the IR leaves implicit. */
#define SCHEDULE_ROOT "root"

bool schedule_is_root(const Schedule *schedule, const IrNode *target);
/* The name that irc has for a block. TVM renames a reduction to NAME_update when its init moves
 * out. */
const char *schedule_own_name(const Schedule *schedule, const char *block);
/* The statement of a loop or a block, and the body for the root. NULL is a refusal. */
const IrNode *schedule_need_target(Schedule *schedule, const IrNode *target);

/* The loop variables (for IR_FOR) or the buffers (IR_BUFFER) of that name, in program order. */
IrList schedule_named(const Schedule *schedule, IrKind kind, const char *name);

/* The outermost blocks within a statement. */
IrList schedule_child_blocks(const Schedule *schedule, const IrNode *statement);
/* The blocks within a statement that write memory from outside their parent block. */
IrList schedule_output_blocks(const Schedule *schedule, const IrNode *statement);
/* The other blocks with the same parent, as nodes. */
IrList schedule_blocks_beside(const Schedule *schedule, const IrBlock *block);
/* Of the blocks with the same parent, the earlier ones that write what the block touches, and the
 * later ones that touch what it writes. */
IrList schedule_producers(const Schedule *schedule, const IrBlock *block);
IrList schedule_consumers(const Schedule *schedule, const IrBlock *block);

/* Whether the loop's variable gives a value to an axis of that kind. */
bool schedule_drives(IrContext *ctx, const IrVar *loop, const IrBlock *block, IrAxisKind kind);
/* The first block within the loop that it drives such an axis of, or NULL. */
const IrBlock *schedule_driven_block(IrContext *ctx, const IrFor *loop, IrAxisKind kind);

#endif
