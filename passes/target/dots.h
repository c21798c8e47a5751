/* The instructions that multiply narrow integers and add neighbouring products: T.vector_dot. */
#ifndef IRC_PASSES_TARGET_DOTS_H
#define IRC_PASSES_TARGET_DOTS_H

#include "passes/target/target.h"

typedef struct {
    const char *feature;
    int vector_bytes;
    const char *operands[2], *total; /* The dtypes of their lanes. */
    const char *name;                /* Of LLVM's intrinsic; NULL leaves the choice to LLVM. */
    bool takes_total;                /* Otherwise an addition follows. */
} DotInstruction;

/* The target's next instruction for whole vectors after `previous`, or its first for NULL. The
 * fastest come first, and the last takes int16 operands on any CPU. Returns NULL after that. */
const DotInstruction *target_next_dot(const Target *target, const DotInstruction *previous);

/* The dtype of one lane of operand 0 or 1, and of the totals. */
DType dot_operand(const DotInstruction *instruction, int index);
DType dot_total(const DotInstruction *instruction);

#endif
