#include "ir/list.h"

#include <string.h>

/* The list with `removed` items at `index` replaced by `inserted`. */
static IrList splice(IrContext *ctx, IrList list, int index, int removed, IrList inserted) {
    IR_ASSERT(index >= 0 && index + removed <= list.count);
    int count = list.count - removed + inserted.count;
    const IrNode **items = ARENA_ARRAY(ctx->arena, const IrNode *, count), **next = items;
    for (int i = 0; i < index; i++)
        *next++ = list.items[i];
    for (int i = 0; i < inserted.count; i++)
        *next++ = inserted.items[i];
    for (int i = index + removed; i < list.count; i++)
        *next++ = list.items[i];
    return (IrList){items, count};
}

IrList ir_list(IrContext *ctx, const IrNode *const *items, int count) {
    return count ? splice(ctx, IR_EMPTY, 0, 0, (IrList){items, count}) : IR_EMPTY;
}

IrList ir_list_append(IrContext *ctx, IrList list, const IrNode *item) {
    return ir_list_insert(ctx, list, list.count, item);
}

IrList ir_list_concat(IrContext *ctx, IrList first, IrList second) {
    return splice(ctx, first, first.count, 0, second);
}

IrList ir_list_with(IrContext *ctx, IrList list, int index, const IrNode *item) {
    return splice(ctx, list, index, 1, (IrList){&item, 1});
}

IrList ir_list_insert(IrContext *ctx, IrList list, int index, const IrNode *item) {
    return splice(ctx, list, index, 0, (IrList){&item, 1});
}

IrList ir_list_without(IrContext *ctx, IrList list, int index) {
    return splice(ctx, list, index, 1, IR_EMPTY);
}

IrList ir_list_slice(IrList list, int begin, int end) {
    IR_ASSERT(begin >= 0 && end <= list.count);
    return begin < end ? (IrList){list.items + begin, end - begin} : IR_EMPTY;
}

int ir_list_find(IrList list, const IrNode *item) {
    for (int i = 0; i < list.count; i++)
        if (list.items[i] == item)
            return i;
    return -1;
}

bool ir_list_same(IrList a, IrList b) {
    return a.count == b.count &&
           (a.count == 0 ||
            memcmp(a.items, b.items, (size_t)a.count * sizeof(const IrNode *)) == 0);
}

void ir_push(IrContext *ctx, IrVector *vector, const IrNode *item) {
    VECTOR_PUSH(ctx->arena, vector, item);
}

void ir_push_all(IrContext *ctx, IrVector *vector, IrList items) {
    for (int i = 0; i < items.count; i++)
        ir_push(ctx, vector, items.items[i]);
}
