#include "ir/intern.h"

#include <string.h>

#include "support/map.h"

static void free_table(void *table) { arena_destroy(((IrInternTable *)table)->arena); }

static void grow(IrContext *ctx, IrInternTable *table, const IrInternRules *rules) {
    IrInternTable old = *table;
    table->capacity = old.capacity ? 2 * old.capacity : 1024;
    table->arena = arena_create();
    table->slots = ARENA_ARRAY(table->arena, const void *, table->capacity);
    for (uint32_t i = 0; i < old.capacity; i++) {
        if (!old.slots[i])
            continue;
        uint32_t slot = rules->hash(old.slots[i]);
        while (table->slots[slot % table->capacity])
            slot++;
        table->slots[slot % table->capacity] = old.slots[i];
    }
    if (old.arena)
        arena_destroy(old.arena);
    else
        arena_defer(ctx->arena, free_table, table);
}

const void **ir_intern_slot(IrContext *ctx, IrInternTable *table, const IrInternRules *rules,
                            uint32_t hash, const void *key) {
    if (2 * table->count >= table->capacity)
        grow(ctx, table, rules);
    uint32_t mask = table->capacity - 1, slot = hash & mask;
    while (table->slots[slot] && !rules->matches(table->slots[slot], key))
        slot = (slot + 1) & mask;
    table->count += !table->slots[slot];
    return &table->slots[slot];
}

typedef struct {
    const char *text;
    size_t length;
    uint32_t hash;
} Name;

static uint32_t hash_name(const void *member) { return ((const Name *)member)->hash; }

static bool name_matches(const void *member, const void *key) {
    const Name *a = member, *b = key;
    return a->hash == b->hash && a->length == b->length &&
           (a->text == b->text || memcmp(a->text, b->text, a->length) == 0);
}

const char *ir_intern_bytes(IrContext *ctx, const char *text, size_t length) {
    static const IrInternRules rules = {hash_name, name_matches};
    Name name = {length ? text : "", length, (uint32_t)hash_bytes(text, length)};
    const void **slot = ir_intern_slot(ctx, &ctx->names, &rules, name.hash, &name);
    if (!*slot) {
        name.text = arena_string(ctx->arena, text, length);
        *slot = arena_copy(ctx->arena, &name, sizeof name);
    }
    return ((const Name *)*slot)->text;
}

const char *ir_intern(IrContext *ctx, const char *text) {
    return text ? ir_intern_bytes(ctx, text, strlen(text)) : NULL;
}
