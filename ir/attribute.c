#include "ir/attribute.h"

#include <string.h>

#include "ir/expression.h"

const IrNode *ir_none(IrContext *ctx) { return ir_new_none(ctx, IR_NO_SPAN, (IrNone){0}); }

const IrNode *ir_string(IrContext *ctx, const char *text) {
    return ir_new_string(ctx, IR_NO_SPAN, (IrString){.text = text});
}

const IrNode *ir_array(IrContext *ctx, IrList items) {
    return ir_new_array(ctx, IR_NO_SPAN, (IrArray){.items = items});
}

const IrNode *ir_entry(IrContext *ctx, const char *key, const IrNode *value) {
    return ir_new_entry(ctx, IR_NO_SPAN, (IrEntry){.key = key, .value = value});
}

static int find_key(IrList entries, const char *key) {
    for (int i = 0; i < entries.count; i++)
        if (strcmp(ir_as_entry(entries.items[i])->key, key) == 0)
            return i;
    return -1;
}

const IrNode *ir_attribute(IrList entries, const char *key) {
    int index = find_key(entries, key);
    return index < 0 ? NULL : ir_as_entry(entries.items[index])->value;
}

int64_t ir_int_attribute(IrList entries, const char *key, int64_t fallback) {
    return ir_int_or(ir_attribute(entries, key), fallback);
}

const char *ir_string_attribute(IrList entries, const char *key) {
    const IrString *string = ir_as_string(ir_attribute(entries, key));
    return string ? string->text : NULL;
}

IrList ir_list_attribute(IrList entries, const char *key) {
    const IrArray *array = ir_as_array(ir_attribute(entries, key));
    return array ? array->items : IR_EMPTY;
}

IrList ir_with_attribute(IrContext *ctx, IrList entries, const char *key, const IrNode *value) {
    int index = find_key(entries, key);
    if (!value)
        return index < 0 ? entries : ir_list_without(ctx, entries, index);
    const IrNode *entry = ir_entry(ctx, key, value);
    return index < 0 ? ir_list_append(ctx, entries, entry)
                     : ir_list_with(ctx, entries, index, entry);
}
