/* Switches between stacks on one thread, with no system call. */
#ifndef IRC_CODEGEN_SIMULATOR_FIBER_H
#define IRC_CODEGEN_SIMULATOR_FIBER_H

#include <stddef.h>

/* A suspended computation: the place on its stack where its registers are. */
typedef struct FiberRegisters *Fiber;

/* The first switch to the result calls `run`, which must neither return nor jump away. To abandon a
 * fiber, free its stack. */
Fiber fiber_create(char *stack, size_t bytes, void (*run)(void *), void *state);
/* Suspends the caller into `from`, and resumes `to`. */
void fiber_switch(Fiber *from, Fiber to);

#endif
