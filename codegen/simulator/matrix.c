/* The wmma instructions. A GPU does not say which lane holds which element of a fragment; here each
 * holds an equal run of them. An accumulator's go by rows. An operand's stay in the order of
 * memory, so multiplying it with another layout than it was loaded with goes wrong, as it may on a
 * GPU. */
#include "codegen/simulator/launch.h"

#include <string.h>

enum { ADDRESS_ALIGNMENT = 32, ELEMENT_LIMIT = 32 * 16 };

static int elements_in_lane(const Fragment *fragment) {
    return fragment->rows * fragment->columns / IR_WARP_SIZE;
}

static int bytes_in_lane(const Fragment *fragment) {
    return elements_in_lane(fragment) * dtype_bytes(fragment->dtype);
}

/* An operand of float16 always has eight registers, and repeats its elements to fill them. */
static int register_bytes(const Fragment *fragment) {
    bool repeats = !fragment->is_accumulator && dtype_equal(fragment->dtype, DTYPE_FLOAT16);
    return repeats ? 8 * (int)sizeof(uint32_t) : bytes_in_lane(fragment);
}

/* The position, by rows, of an element of the whole warp's fragment. */
static int position_of(const Fragment *fragment, int element) {
    if (fragment->is_accumulator || !fragment->is_column_major)
        return element;
    return element % fragment->rows * fragment->columns + element / fragment->rows;
}

typedef struct {
    char *address;
    int32_t stride;
} Tile;

/* A store has the fragment between its address and its stride. */
static Tile tile_of(const Thread *thread) {
    const Site *site = thread->site;
    const char *operands = thread->exchange.data;
    Tile tile;
    memcpy(&tile.address, operands, sizeof tile.address);
    operands +=
        sizeof tile.address + (site->kind == SITE_STORE_MATRIX ? register_bytes(&site->a) : 0);
    memcpy(&tile.stride, operands, sizeof tile.stride);
    return tile;
}

static bool check_tile(Block *block, const Thread *thread, Tile first) {
    const Site *site = thread->site;
    Tile tile = tile_of(thread);
    const char *fault = NULL;
    if (tile.address != first.address || tile.stride != first.stride)
        fault = "another address or stride than the rest of its warp";
    else if ((uintptr_t)tile.address % ADDRESS_ALIGNMENT)
        fault = "an address that is not a multiple of 32";
    else if ((int64_t)tile.stride * site->bytes % register_bytes(&site->a))
        fault = "a stride that is not a multiple of a thread's bytes of the fragment";
    return !fault ||
           block_fail(block, RESULT_MISALIGNED_ADDRESS, site, "%s gives a matrix in %s %s",
                      block_name_own_thread(block, thread->index).text, site->buffer, fault);
}

static char *address_of(const Site *site, Tile tile, int element) {
    int position = position_of(&site->a, element);
    int64_t row = position / site->a.columns, column = position % site->a.columns;
    return tile.address + site->bytes * (site->a.is_column_major ? column * tile.stride + row
                                                                 : row * tile.stride + column);
}

static bool load(Thread *thread, Tile tile) {
    const Site *site = thread->site;
    Exchange *result = &thread->exchange;
    int count = elements_in_lane(&site->a), first = thread->index % IR_WARP_SIZE * count;
    for (int i = 0; i < count; i++) {
        const char *address = address_of(site, tile, first + i);
        int offset = i * site->bytes;
        if (thread->block->shadow && !shadow_load(thread, site, address, result->taints + offset))
            return false;
        memcpy(result->data + offset, address, (size_t)site->bytes);
    }
    for (int period = count * site->bytes, i = period; i < register_bytes(&site->a); i++) {
        result->data[i] = result->data[i - period];
        result->taints[i] = result->taints[i - period];
    }
    return true;
}

static bool store(const Thread *thread, Tile tile) {
    const Site *site = thread->site;
    int count = elements_in_lane(&site->a), first = thread->index % IR_WARP_SIZE * count;
    for (int i = 0; i < count; i++) {
        char *address = address_of(site, tile, first + i);
        int offset = (int)sizeof tile.address + i * site->bytes;
        const char *value = thread->exchange.data + offset;
        if (thread->block->shadow &&
            !shadow_store(thread, site, address, value, thread->exchange.taints + offset))
            return false;
        memcpy(address, value, (size_t)site->bytes);
    }
    return true;
}

/* By rows. A double holds each product exactly, and each sum of integers. */
typedef struct {
    double values[ELEMENT_LIMIT];
    Taint taints[ELEMENT_LIMIT];
} Matrix;

/* Returns the offset of the next operand. */
static int gather(Matrix *matrix, const Fragment *fragment, Thread *const *lanes, int offset) {
    int count = elements_in_lane(fragment), bytes = dtype_bytes(fragment->dtype);
    for (int lane = 0; lane < IR_WARP_SIZE; lane++)
        for (int i = 0; i < count; i++) {
            const Exchange *operands = &lanes[lane]->exchange;
            const char *element = operands->data + offset + i * bytes;
            int position = position_of(fragment, lane * count + i);
            matrix->taints[position] = operands->taints[offset + i * bytes];
            matrix->values[position] = dtype_is_float(fragment->dtype)
                                           ? dtype_load_float(fragment->dtype, element)
                                           : (double)dtype_load_int(fragment->dtype, element);
        }
    return offset + register_bytes(fragment);
}

static void multiply(Thread *const *lanes) {
    const Site *site = lanes[0]->site;
    Matrix a, b, c;
    gather(&c, &site->c, lanes, gather(&b, &site->b, lanes, gather(&a, &site->a, lanes, 0)));
    int depth = site->a.columns, columns = site->d.columns;
    for (int row = 0; row < site->d.rows; row++)
        for (int k = 0; k < depth; k++)
            for (int column = 0; column < columns; column++) {
                int left = row * depth + k, right = k * columns + column;
                c.values[row * columns + column] += a.values[left] * b.values[right];
                c.taints[row * columns + column] |= a.taints[left] | b.taints[right];
            }
    int count = elements_in_lane(&site->d), bytes = dtype_bytes(site->d.dtype);
    for (int element = 0; element < count * IR_WARP_SIZE; element++) {
        Exchange *result = &lanes[element / count]->exchange;
        int offset = element % count * bytes;
        memset(result->taints + offset, c.taints[element], (size_t)bytes);
        if (dtype_is_float(site->d.dtype))
            dtype_store_float(site->d.dtype, result->data + offset, c.values[element]);
        else
            dtype_store_int(site->d.dtype, result->data + offset, (int64_t)c.values[element]);
    }
}

bool matrix_operate(Block *block, Thread *const *lanes) {
    SiteKind kind = lanes[0]->site->kind;
    if (kind == SITE_MULTIPLY) {
        multiply(lanes);
        return true;
    }
    Tile tile = tile_of(lanes[0]);
    for (int lane = 0; lane < IR_WARP_SIZE; lane++)
        if (!check_tile(block, lanes[lane], tile) ||
            !(kind == SITE_LOAD_MATRIX ? load(lanes[lane], tile) : store(lanes[lane], tile)))
            return false;
    return true;
}
