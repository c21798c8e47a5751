/* Immutable lists of nodes, and the vector that builds them. */
#ifndef IRC_IR_LIST_H
#define IRC_IR_LIST_H

#include "ir/context.h"

typedef struct IrNode IrNode;

/* A zeroed list is empty. */
typedef struct {
    const IrNode *const *items;
    int count;
} IrList;
#define IR_EMPTY ((IrList){NULL, 0})

/* A list of the given nodes, in the context's arena. */
#define IR_LIST(ctx, ...) \
    ir_list(ctx, (const IrNode *[]){__VA_ARGS__}, \
            (int)(sizeof((const IrNode *[]){__VA_ARGS__}) / sizeof(const IrNode *)))

IrList ir_list(IrContext *ctx, const IrNode *const *items, int count);
IrList ir_list_append(IrContext *ctx, IrList list, const IrNode *item);
IrList ir_list_concat(IrContext *ctx, IrList first, IrList second);
/* The list with the item at `index` replaced, inserted or removed. */
IrList ir_list_with(IrContext *ctx, IrList list, int index, const IrNode *item);
IrList ir_list_insert(IrContext *ctx, IrList list, int index, const IrNode *item);
IrList ir_list_without(IrContext *ctx, IrList list, int index);
/* The items in [begin, end). */
IrList ir_list_slice(IrList list, int begin, int end);
/* The position of `item`, or -1. */
int ir_list_find(IrList list, const IrNode *item);
/* Whether the lists hold the very same nodes. */
bool ir_list_same(IrList a, IrList b);
static inline const IrNode *ir_list_last(IrList list) { return list.items[list.count - 1]; }

typedef VECTOR(const IrNode *) IrVector;

void ir_push(IrContext *ctx, IrVector *vector, const IrNode *item);
void ir_push_all(IrContext *ctx, IrVector *vector, IrList items);
/* Shares the vector's storage: later pushes are safe, but do not overwrite its items. */
static inline IrList ir_finish(IrVector vector) { return (IrList){vector.items, vector.count}; }

typedef struct {
    IrList list;
    int index;
    bool is_done;
} IrCursor;

static inline IrCursor ir_list_cursor(IrList list) { return (IrCursor){.list = list}; }
static inline IrCursor ir_vector_cursor(IrVector vector) {
    return ir_list_cursor(ir_finish(vector));
}
static inline const IrNode *ir_cursor_next(IrCursor *cursor) {
    while (cursor->index < cursor->list.count)
        if (cursor->list.items[cursor->index++])
            return cursor->list.items[cursor->index - 1];
    return NULL;
}

/* Declares `const Type *item` as each node of a list or a vector, which is evaluated once. */
#define IR_EACH(Type, item, nodes) \
    for (IrCursor item##_cursor = \
             _Generic(nodes, IrList: ir_list_cursor, IrVector: ir_vector_cursor)(nodes); \
         !item##_cursor.is_done; item##_cursor.is_done = true) \
        for (const Type *item; (item = (const Type *)ir_cursor_next(&item##_cursor));)

#endif
