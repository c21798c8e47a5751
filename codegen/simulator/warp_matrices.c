/* ldmatrix and mma.sync, with the layouts of the PTX ISA's "Matrix Fragments for mma.m16n8k16" and
 * its neighbours. */
#include "codegen/simulator/launch.h"

#include <string.h>

enum { SIDE = 8, WORD = 4, MATRICES = 4, MOST_ROWS = 16, MOST_TERMS = 32 };

static bool read_row(Block *block, const Thread *thread, char *data, Taint *taints) {
    const Site *site = thread->site;
    const char *address;
    memcpy((void *)&address, thread->exchange.data, sizeof address);
    if ((uintptr_t)address % GPU_VECTOR_BYTES ||
        (uintptr_t)address - (uintptr_t)block->shared.data >= block->shared.bytes)
        return block_fail(block, RESULT_MISALIGNED_ADDRESS, site,
                          "%s gives a row of %s that is misaligned or outside shared memory",
                          block_name_own_thread(block, thread->index).text, site->buffer);
    banks_note(thread, site, address);
    memcpy(data, address, GPU_VECTOR_BYTES);
    return !block->shadow || shadow_load(thread, site, address, taints);
}

static bool load_matrices(Block *block, Thread *const *lanes) {
    char rows[IR_WARP_SIZE][GPU_VECTOR_BYTES];
    Taint taints[IR_WARP_SIZE][GPU_VECTOR_BYTES] = {0};
    for (int lane = 0; lane < IR_WARP_SIZE; lane++)
        if (!read_row(block, lanes[lane], rows[lane], taints[lane]))
            return false;
    bool is_transposed = lanes[0]->site->a.is_column_major;
    for (ptrdiff_t matrix = 0; matrix < MATRICES; matrix++)
        for (ptrdiff_t element = 0; element < (ptrdiff_t)SIDE * SIDE; element++) {
            ptrdiff_t row = matrix * SIDE + (is_transposed ? element % SIDE : element / SIDE),
                      from = 2 * (is_transposed ? element / SIDE : element % SIDE),
                      to = matrix * WORD + element % 2 * 2;
            Exchange *result = &lanes[element / 2]->exchange;
            memcpy(result->data + to, &rows[row][from], 2);
            memcpy(result->taints + to, &taints[row][from], 2);
        }
    return true;
}

/* The rows of a, or the columns of b. A float holds each element exactly. */
typedef struct {
    float values[MOST_ROWS][MOST_TERMS];
    Taint taints[MOST_ROWS];
} Lines;

/* Returns the offset of the next operand. */
static int gather(Lines *lines, Thread *const *lanes, int offset, DType dtype, int count,
                  int depth) {
    int bytes = dtype_bytes(dtype), in_word = WORD / bytes, blocks = count / SIDE,
        elements = count * depth / IR_WARP_SIZE;
    memset(lines->taints, 0, sizeof lines->taints);
    for (int lane = 0; lane < IR_WARP_SIZE; lane++)
        for (int i = 0, at = offset; i < elements; i++, at += bytes) {
            const Exchange *operands = &lanes[lane]->exchange;
            int word = i / in_word, line = (lane >> 2) + word % blocks * SIDE,
                term = (word / blocks * 4 + lane % 4) * in_word + i % in_word;
            lines->taints[line] |= operands->taints[at];
            lines->values[line][term] = dtype_is_float(dtype)
                                            ? (float)dtype_load_float(dtype, operands->data + at)
                                            : (float)dtype_load_int(dtype, operands->data + at);
        }
    return offset + elements * bytes;
}

static void multiply(Thread *const *lanes) {
    const Site *site = lanes[0]->site;
    Lines a, b;
    int depth = site->a.columns, offset = gather(&a, lanes, 0, site->a.dtype, site->a.rows, depth);
    offset = gather(&b, lanes, offset, site->b.dtype, site->b.columns, depth);
    DType dtype = site->c.dtype;
    for (int lane = 0; lane < IR_WARP_SIZE; lane++)
        for (int i = 0, at = 0; i < 4; i++, at += WORD) {
            Exchange *own = &lanes[lane]->exchange;
            int row = (lane >> 2) + (i < 2 ? 0 : SIDE), column = lane % 4 * 2 + (i & 1);
            double sum = 0;
            for (int term = 0; term < depth; term++)
                sum += (double)a.values[row][term] * b.values[column][term];
            const char *earlier = own->data + offset + at;
            if (dtype_is_float(dtype))
                dtype_store_float(dtype, own->data + at, sum + dtype_load_float(dtype, earlier));
            else
                dtype_store_int(dtype, own->data + at,
                                (int64_t)sum + dtype_load_int(dtype, earlier));
            memset(own->taints + at, own->taints[offset + at] | a.taints[row] | b.taints[column],
                   WORD);
        }
}

bool warp_matrices_operate(Block *block, Thread *const *lanes) {
    if (lanes[0]->site->kind == SITE_LOAD_MATRICES)
        return load_matrices(block, lanes);
    multiply(lanes);
    return true;
}
