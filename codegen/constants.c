#include "codegen/constants.h"

#include <string.h>

#include "support/cache_line.h"

static size_t padding_after(size_t bytes) { return -bytes & (CACHE_LINE - 1); }

/* The two ends tell nearly all weights apart, and leave the rest of a mapped file unread. */
static uint64_t hash_ends(const Tensor *tensor) {
    enum { END_BYTES = 1024 };
    size_t bytes = tensor_byte_count(tensor), end = bytes < END_BYTES ? bytes : END_BYTES;
    const char *data = tensor->data;
    return hash_combine(hash_combine(bytes, hash_bytes(data, end)),
                        hash_bytes(data + bytes - end, end));
}

static bool have_same_bytes(const Tensor *a, const Tensor *b) {
    size_t bytes = tensor_byte_count(a);
    return bytes == tensor_byte_count(b) &&
           (a->data == b->data || memcmp(a->data, b->data, bytes) == 0);
}

const Constant *constants_add(Arena *arena, ConstantPool *pool, const Tensor *tensor) {
    /* Constants with one hash take consecutive keys. */
    uintptr_t key = hash_ends(tensor);
    for (const Constant *known; (known = map_get(&pool->by_hash, (const void *)key)); key++)
        if (have_same_bytes(known->tensor, tensor))
            return known;
    Constant *constant = ARENA_NEW(arena, Constant);
    *constant = (Constant){tensor, pool->all.count, pool->size};
    VECTOR_PUSH(arena, &pool->all, constant);
    map_put(arena, &pool->by_hash, (const void *)key, constant);
    pool->size += tensor_byte_count(tensor) + padding_after(tensor_byte_count(tensor));
    return constant;
}

void constants_write(const ConstantPool *pool, FILE *stream) {
    static const char zeros[CACHE_LINE];
    for (int i = 0; i < pool->all.count && !ferror(stream); i++) {
        const Tensor *tensor = pool->all.items[i]->tensor;
        size_t bytes = tensor_byte_count(tensor);
        fwrite(tensor->data, 1, bytes, stream);
        fwrite(zeros, 1, padding_after(bytes), stream);
    }
}

/* The dots keep it apart from every C identifier. */
const char *constants_symbol(Arena *arena, const char *prefix, const Constant *constant) {
    return arena_format(arena, "irc.%s.constant.%d", prefix, constant->index);
}
