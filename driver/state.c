#include "driver/state.h"

#include <string.h>

#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/graph/functions/state.h"

static int count_stars(const char *text, const char *end) {
    int count = 0;
    for (; text < end; text++)
        count += *text == '*';
    return count;
}

void state_check_syntax(IrContext *ctx, Words patterns) {
    VECTOR_EACH (const char *, pattern, patterns) {
        const char *sign = strchr(*pattern, '=');
        int stars = sign ? count_stars(*pattern, sign) : 0;
        if (!sign || sign == *pattern || !sign[1] || stars > 1 ||
            stars != count_stars(sign, strchr(sign, '\0')))
            ir_fail(ctx, IR_NO_SPAN,
                    "--state takes IN=OUT, with one * on both sides or on neither, not '%s'",
                    *pattern);
    }
}

/* What the pattern's * stands for in `name`, which may be NULL; or NULL if they do not match. */
static const char *match(Arena *arena, const char *pattern, const char *name) {
    const char *star = strchr(pattern, '*');
    if (!name || !star)
        return name && strcmp(pattern, name) == 0 ? "" : NULL;
    size_t before = (size_t)(star - pattern), around = strlen(pattern) - 1;
    if (strlen(name) < around || strncmp(pattern, name, before) != 0 ||
        !words_has_suffix(name, star + 1))
        return NULL;
    return arena_string(arena, name + before, strlen(name) - around);
}

static const char *match_slot(Arena *arena, const char *pattern, const IrSlot *slot) {
    const char *text = match(arena, pattern, slot->alias);
    return text ? text : match(arena, pattern, slot->name);
}

static int find_result(IrContext *ctx, const IrEntryPoint *entry, const char *pattern,
                       const IrSlot *input, const char *text) {
    const char *star = strchr(pattern, '*'),
               *name = star ? arena_format(ctx->arena, "%.*s%s%s", (int)(star - pattern), pattern,
                                           text, star + 1)
                            : pattern;
    for (int i = 0; i < entry->results.count; i++) {
        const IrSlot *result = &entry->results.items[i];
        if (strcmp(result->name, name) == 0 || (result->alias && strcmp(result->alias, name) == 0))
            return i;
    }
    ir_fail(ctx, IR_NO_SPAN, "--state pairs the input '%s' with '%s', but no result has that name",
            input->alias ? input->alias : input->name, name);
}

static void add_pair(IrContext *ctx, const IrEntryPoint *entry, StatePairs *pairs, StatePair pair) {
    VECTOR_EACH (const StatePair, known, *pairs) {
        if (known->parameter == pair.parameter && known->result == pair.result)
            return;
        if (known->parameter == pair.parameter || known->result == pair.result)
            ir_fail(ctx, IR_NO_SPAN, "--state names '%s' twice",
                    known->result == pair.result ? entry->results.items[pair.result].name
                                                 : entry->inputs.items[pair.parameter].name);
    }
    VECTOR_PUSH(ctx->arena, pairs, pair);
}

static void add_pairs(IrContext *ctx, const IrEntryPoint *entry, const char *pattern,
                      StatePairs *pairs) {
    const char *sign = strchr(pattern, '='),
               *left = arena_string(ctx->arena, pattern, (size_t)(sign - pattern));
    bool has_matched = false;
    for (int i = 0; i < entry->inputs.count; i++) {
        const IrSlot *input = &entry->inputs.items[i];
        const char *text = match_slot(ctx->arena, left, input);
        if (text)
            add_pair(ctx, entry, pairs,
                     (StatePair){i, find_result(ctx, entry, sign + 1, input, text)});
        has_matched |= text != NULL;
    }
    if (!has_matched)
        ir_fail(ctx, IR_NO_SPAN, "--state names no input of '%s' with '%s'",
                ir_name(entry->function), left);
}

static bool has_tuple(IrList types) {
    IR_EACH (IrType, type, types)
        if (type->type_kind == IR_TYPE_TUPLE)
            return true;
    return false;
}

const IrModule *state_mark(IrContext *ctx, const IrModule *module, const BuildSettings *settings) {
    if (!settings->states.count)
        return module;
    IrEntryPoint entry =
        ir_entry_point(ctx, module, model_find_entry(ctx, module, settings->entry));
    const IrFunction *function = ir_as_function(entry.function);
    const char *name = ir_name(entry.function);
    if (!function || has_tuple(entry.input_types) || has_tuple(function->result->fields))
        ir_fail(ctx, entry.function->span,
                "--state needs a Relax function with no tuple among its inputs or its results");
    if (entry.states.count || ir_contains(ctx, &module->node, IR_NODE(ir_global(ctx, name))))
        ir_fail(ctx, entry.function->span, "--state cannot change '%s', %s", name,
                entry.states.count ? "which has a state already" : "which the module calls");
    StatePairs pairs = {0};
    VECTOR_EACH (const char *, pattern, settings->states)
        add_pairs(ctx, &entry, *pattern, &pairs);
    module = graph_keep_state(ctx, module, function, pairs, settings->quantization != NULL);
    ctx->span = IR_NO_SPAN;
    return module;
}
