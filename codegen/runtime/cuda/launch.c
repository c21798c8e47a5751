/* Runs kernels: on the GPU, or on the host over copies of their buffers. */
#include "codegen/runtime/cuda/workspace.h"

/* Gives an operand the copy of an earlier one at the same address, if there is one. */
static bool shares_copy(Operand *operands, int64_t index) {
    Operand *operand = &operands[index];
    for (const Operand *other = operands; other < operand; other++)
        if (other->original == operand->value && other->bytes >= operand->bytes) {
            operand->original = operand->value;
            operand->value = other->value;
            return true;
        }
    return false;
}

static void replace_with_copy(Worker *worker, Operand *operand, void *copy, Sides sides) {
    irc_copy(worker, copy, operand->value, operand->bytes, sides);
    operand->original = operand->value;
    operand->value = copy;
}

static void copy_back(Worker *worker, const Operand *operands, int64_t count, Sides sides) {
    for (const Operand *operand = operands; operand < operands + count; operand++)
        if (operand->original && operand->is_written)
            irc_copy(worker, operand->original, operand->value, operand->bytes, sides);
}

/* A vector access needs more alignment than a caller or a view promises. Returns the first copy. */
static void *align_operands(Worker *worker, Operand *operands, int64_t count) {
    void *first = NULL;
    for (Operand *operand = operands; operand < operands + count; operand++) {
        if (!operand->alignment || (uintptr_t)operand->value % (uintptr_t)operand->alignment == 0)
            continue;
        replace_with_copy(worker, operand, irc_push_gpu_scratch(worker, operand->bytes),
                          WITHIN_GPU);
        first = first ? first : operand->value;
    }
    return first;
}

/* `extents` has the blocks and then the threads. A kernel whose blocks may pass the grid's limits
 * goes round a loop for the rest. */
void irc_launch(Worker *worker, int64_t index, const int64_t *extents, Operand *operands,
                int64_t count) {
    Workspace *workspace = worker->workspace;
    const ImageKernel *kernel = irc_image.kernels[index];
    unsigned sizes[6];
    for (int i = 0; i < 6; i++) {
        if (extents[i] <= 0)
            return;
        int64_t limit = i >= 3 ? INT32_MAX : grid_limit(i);
        sizes[i] = (unsigned)(extents[i] < limit ? extents[i] : limit);
    }
    if ((double)extents[3] * (double)extents[4] * (double)extents[5] > BLOCK_THREAD_LIMIT)
        irc_fail(worker, "kernel '%s' needs %ld x %ld x %ld threads in a block, but may have %d",
                 kernel->name, extents[3], extents[4], extents[5], BLOCK_THREAD_LIMIT);
    void *copies = align_operands(worker, operands, count);
    QueuedLaunch *launch = irc_queue_launch(worker, count + 1);
    launch->kernel = index;
    memmove(launch->sizes, sizes, sizeof sizes);
    launch->arguments[0] = workspace->failure;
    for (int64_t i = 0; i < count; i++)
        launch->arguments[i + 1] = operands[i].value;
    if (workspace->unseen < kernel->checks)
        workspace->unseen = kernel->checks;
    if (!copies)
        return;
    copy_back(worker, operands, count, WITHIN_GPU);
    irc_pop_gpu_scratch(worker, copies);
}

/* Beside a longer copy, a break in the graph costs little. */
void irc_gpu_append(Worker *worker, void *to, void *from, int64_t bytes) {
    enum { LONGEST_BY_KERNEL = 1 << 20 };
    int64_t extents[] = {(bytes + COPIER_THREADS - 1) / COPIER_THREADS, 1, 1, COPIER_THREADS, 1, 1};
    Operand operands[] = {{to}, {from}, {0}};
    __builtin_memcpy((void *)&operands[2].value, &bytes, sizeof bytes);
    if (bytes > LONGEST_BY_KERNEL)
        irc_copy(worker, to, from, bytes, WITHIN_GPU);
    else
        irc_launch(worker, COPIER_KERNEL, extents, operands, 3);
}

void irc_bring_to_host(Worker *worker, Operand *operands, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (operands[i].bytes > 0 && !shares_copy(operands, i))
            replace_with_copy(worker, &operands[i], irc_allocate(worker, operands[i].bytes),
                              FROM_GPU);
}

void irc_return_to_gpu(Worker *worker, const Operand *operands, int64_t count) {
    copy_back(worker, operands, count, TO_GPU);
}

/* An external function has worked on `copy`, the host's copy of `value`. */
void irc_write_back(Worker *worker, const Value *value, const DLTensor *copy) {
    if (value->kind == VALUE_TENSOR)
        irc_copy(worker, value->data, copy->data, irc_value_bytes(worker, value), TO_GPU);
}

void irc_load_remote(Worker *worker, const void *remote, void *local, int64_t bytes) {
    irc_copy(worker, local, remote, bytes, FROM_GPU);
}

void irc_store_remote(Worker *worker, void *remote, const void *local, int64_t bytes) {
    irc_copy(worker, remote, local, bytes, TO_GPU);
}
