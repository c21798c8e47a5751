/* The interpreter's memory, in which every byte knows whether it holds a sound value. */
#include "ir/interp/machine.h"

#include <string.h>

enum { LARGEST_SIZE_CLASS = 35, CALL_DEPTH_LIMIT = 100000 };

const char *interp_flaw_name(uint8_t flaws) {
    return flaws & FLAW_UNWRITTEN ? "memory that was never written" : "a division by zero";
}

void interp_enter_call(Machine *machine) {
    interp_spend(machine, 1);
    if (++machine->call_depth > CALL_DEPTH_LIMIT)
        INTERP_FAIL(machine, "calls nest more than %d deep", CALL_DEPTH_LIMIT);
}

/* Blocks are at least as large as the link that chains the free ones. */
static int size_class(int64_t size) {
    return size <= 16 ? 4 : 64 - __builtin_clzll((uint64_t)size - 1);
}

static uint8_t *take_block(Machine *machine, int64_t size) {
    int class = size_class(size);
    if (class > LARGEST_SIZE_CLASS)
        INTERP_FAIL(machine, "the interpreter cannot allocate %lld bytes", (long long)size);
    void *block = machine->spare[class];
    if (!block)
        return arena_allocate(machine->scratch, (size_t)1 << class);
    machine->spare[class] = *(void **)block;
    return block;
}

static void give_block(Machine *machine, void *block, int64_t size) {
    *(void **)block = machine->spare[size_class(size)];
    machine->spare[size_class(size)] = block;
}

static Pointer add_memory(Machine *machine, Memory memory) {
    if (machine->memories.count >> (63 - POINTER_OFFSET_BITS))
        INTERP_FAIL(machine, "the run makes too many tensors for the interpreter");
    VECTOR_PUSH(machine->scratch, &machine->memories, memory);
    return (Pointer)machine->memories.count << POINTER_OFFSET_BITS;
}

Pointer interp_allocate(Machine *machine, int64_t size) {
    interp_spend(machine, size / 64);
    Memory memory = {
        .data = take_block(machine, size), .flaws = take_block(machine, size), .size = size};
    memset(memory.flaws, FLAW_UNWRITTEN, (size_t)size);
    return add_memory(machine, memory);
}

Pointer interp_borrow(Machine *machine, const void *data, int64_t size) {
    return add_memory(machine, (Memory){.data = (uint8_t *)data, .size = size});
}

Pointer interp_copy(Machine *machine, Pointer original) {
    Pointer pointer = interp_allocate(machine, interp_memory(machine, original)->size);
    Memory *copy = interp_memory(machine, pointer), *source = interp_memory(machine, original);
    memcpy(copy->data, source->data, (size_t)source->size);
    memcpy(copy->flaws, source->flaws, (size_t)source->size);
    copy->is_per_thread = source->is_per_thread;
    memcpy(copy->fragment_sizes, source->fragment_sizes, sizeof copy->fragment_sizes);
    return pointer;
}

void *interp_workspace(Machine *machine, size_t size) {
    Pointer pointer = interp_allocate(machine, (int64_t)size);
    Memory *memory = interp_memory(machine, pointer);
    memory->is_workspace = true;
    return memset(memory->data, 0, size);
}

void interp_release(Machine *machine, int count) {
    while (machine->memories.count > count) {
        Memory *memory = &machine->memories.items[--machine->memories.count];
        if (memory->flaws) {
            give_block(machine, memory->data, memory->size);
            give_block(machine, memory->flaws, memory->size);
        }
    }
}

int64_t interp_byte_count(Machine *machine, IrSpan span, DType dtype, const int64_t *shape,
                          int rank) {
    int64_t size = dtype_bytes(dtype);
    for (int i = 0; i < rank; i++) {
        if (shape[i] < 0)
            ir_fail(machine->ctx, span, "dimension %d has the negative extent %lld", i,
                    (long long)shape[i]);
        if (__builtin_mul_overflow(size, shape[i], &size))
            ir_fail(machine->ctx, span, "the size of this tensor does not fit in 64 bits");
    }
    return size;
}

void interp_take_ownership(Machine *machine, Memory *memory) {
    size_t size = (size_t)memory->size;
    memory->data = memcpy(take_block(machine, memory->size), memory->data, size);
    memory->flaws = memset(take_block(machine, memory->size), 0, size);
}
