/* A switch saves only the registers that a call preserves. swapcontext would also save the signal
 * mask, with a system call that costs more than most threads do between two barriers. */
#include "codegen/simulator/fiber.h"

#include <stdint.h>

#define FUNCTION(name, code) \
    __asm__(".pushsection .text\n.balign 16\n.globl " #name "\n.hidden " #name "\n.type " #name \
            ", %function\n" #name ":\n" code ".size " #name ", . - " #name "\n.popsection")

/* Calls `run` with `state`, both in the registers that `fiber_create` gave them. */
void fiber_start(void);

#if defined(__x86_64__)
struct FiberRegisters {
    void *state;
    void (*run)(void *);
    void *others[4];
    void (*resume)(void);
};

/* The CPU would predict a return to the other fiber's caller, so this ends with a jump. */
FUNCTION(fiber_switch, "push %rbp; push %r15; push %r14; push %r13; push %r12; push %rbx\n"
                       "mov %rsp, (%rdi); mov %rsi, %rsp\n"
                       "pop %rbx; pop %r12; pop %r13; pop %r14; pop %r15; pop %rbp\n"
                       "pop %rcx; jmp *%rcx\n");
FUNCTION(fiber_start, "mov %rbx, %rdi; call *%r12; ud2\n");
#elif defined(__aarch64__)
struct FiberRegisters {
    void *state;
    void (*run)(void *);
    void *others[9];
    void (*resume)(void);
    double floats[8];
};

#define EACH_PAIR(operation) \
    operation " x19, x20, [sp, 0]\n" operation " x21, x22, [sp, 16]\n" operation \
              " x23, x24, [sp, 32]\n" operation " x25, x26, [sp, 48]\n" operation \
              " x27, x28, [sp, 64]\n" operation " x29, x30, [sp, 80]\n" operation \
              " d8, d9, [sp, 96]\n" operation " d10, d11, [sp, 112]\n" operation \
              " d12, d13, [sp, 128]\n" operation " d14, d15, [sp, 144]\n"
#define SAVE "sub sp, sp, 160\n" EACH_PAIR("stp")
#define RESTORE EACH_PAIR("ldp") "add sp, sp, 160\n"
FUNCTION(fiber_switch, SAVE "mov x2, sp; str x2, [x0]; mov sp, x1\n" RESTORE "ret\n");
FUNCTION(fiber_start, "mov x0, x19; blr x20; brk 0\n");
#else
#error "irc runs on x86_64 and aarch64"
#endif

enum { STACK_ALIGNMENT = 16 };

Fiber fiber_create(char *stack, size_t bytes, void (*run)(void *), void *state) {
    char *top = stack + bytes - (uintptr_t)(stack + bytes) % STACK_ALIGNMENT;
    Fiber fiber = (Fiber)top - 1;
    *fiber = (struct FiberRegisters){.state = state, .run = run, .resume = fiber_start};
    return fiber;
}
