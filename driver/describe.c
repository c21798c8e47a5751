#include "driver/describe.h"

#include <ctype.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/abi.h"
#include "codegen/header.h"
#include "ir/expression.h"
#include "ir/ops/op.h"
#include "ir/traversal/walk.h"
#include "parser/onnx/onnx.h"
#include "support/text.h"

/* ---- For a person ---- */

/* A name from a file must not send commands to the terminal. */
static void add_line(Text *text, const char *line) {
    text_append(text, "    ");
    for (; *line; line++)
        text_append_bytes(text, iscntrl((unsigned char)*line) ? "?" : line, 1);
    text_append(text, "\n");
}

static void list_slots(IrContext *ctx, Text *text, const IrEntryPoint *entry, const char *title,
                       const IrSlots *slots) {
    if (slots->count)
        text_format(text, "%s of %s:\n", title, ir_name(entry->function));
    VECTOR_EACH (const IrSlot, slot, *slots)
        add_line(text, header_describe(ctx, entry, slot));
}

static const char *size_text(Arena *arena, double bytes) {
    static const char *const units[] = {"bytes", "kB", "MB", "GB", "TB"};
    int unit = 0;
    for (; bytes >= 1000 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1000;
    return arena_format(arena, "%.*f %s", unit > 0, bytes, units[unit]);
}

static void add_count(IrContext *ctx, Map *counts, const char *name, intptr_t count) {
    name = ir_intern(ctx, name);
    map_put_int(ctx->arena, counts, name, map_get_int(counts, name) + count);
}

/* One line for each dtype. A weight whose size is symbolic adds no elements. */
static void list_weights(IrContext *ctx, Text *text, const IrEntryPoint *entry) {
    Map tensors = {0}, elements = {0};
    VECTOR_EACH (const IrSlot, slot, entry->weights) {
        const char *dtype = dtype_name(ctx->arena, slot->type->dtype);
        add_count(ctx, &tensors, dtype, 1);
        add_count(ctx, &elements, dtype,
                  slot->type->has_shape ? ir_int_or(ir_product(ctx, slot->type->shape), 0) : 0);
    }
    if (tensors.count)
        text_format(text, "Weights of %s:\n", ir_name(entry->function));
    VECTOR_EACH (const MapEntry, kind, tensors) {
        DType dtype = DTYPE_VOID;
        dtype_parse(kind->key, &dtype);
        long count = map_get_int(&tensors, kind->key), total = map_get_int(&elements, kind->key);
        text_format(text, "    %s: %ld tensor%s, %ld elements, %s\n", (const char *)kind->key,
                    count, count == 1 ? "" : "s", total,
                    size_text(ctx->arena, (double)total * dtype_bytes(dtype)));
    }
}

typedef struct {
    const char *name;
    intptr_t count;
} Tally;

static int commoner_first(const void *left, const void *right) {
    const Tally *a = left, *b = right;
    return a->count != b->count ? (a->count < b->count) - (a->count > b->count)
                                : strcmp(a->name, b->name);
}

static void list_operators(IrContext *ctx, Text *text, Model model) {
    Map counts = model.onnx ? model.onnx->operator_counts : (Map){0};
    if (!model.onnx)
        IR_EACH (IrCall, call, ir_collect(ctx, IR_NODE(model.module), IR_CALL))
            if (call->op)
                add_count(ctx, &counts, op_name(call->op), 1);
    if (!counts.count)
        return;
    VECTOR(Tally) tallies = {0};
    VECTOR_EACH (const MapEntry, entry, counts)
        VECTOR_PUSH(ctx->arena, &tallies, (Tally){entry->key, map_get_int(&counts, entry->key)});
    qsort(tallies.items, (size_t)tallies.count, sizeof(Tally), commoner_first);
    text_append(text, "Operators:\n");
    VECTOR_EACH (const Tally, tally, tallies)
        text_format(text, "%8ld  %s\n", (long)tally->count, tally->name);
}

const char *describe_model(IrContext *ctx, Model model) {
    Text text = {.arena = ctx->arena};
    IR_EACH (IrNode, function, model.module->functions) {
        if (!ir_is_entry_point(function))
            continue;
        IrEntryPoint entry = ir_entry_point(ctx, model.module, function);
        list_slots(ctx, &text, &entry, "Inputs", &entry.inputs);
        list_slots(ctx, &text, &entry, "Results", &entry.results);
        list_weights(ctx, &text, &entry);
    }
    list_operators(ctx, &text, model);
    return text_string(&text);
}

/* ---- For a program ---- */

static const char *kind_of(const IrType *type) {
    return type->type_kind == IR_TYPE_SHAPE    ? "shape"
           : type->type_kind == IR_TYPE_SCALAR ? "scalar"
                                               : "tensor";
}

static json_t *slots_json(IrContext *ctx, const IrEntryPoint *entry, const IrSlots *slots) {
    json_t *list = json_array();
    VECTOR_EACH (const IrSlot, slot, *slots) {
        DType dtype = slot->type->dtype;
        json_array_append_new(
            list,
            json_pack("{s:o, s:o, s:s, s:s?, s:b, s:o}", "name", json_string_nocheck(slot->name),
                      "alias", slot->alias ? json_string_nocheck(slot->alias) : json_null(), "kind",
                      kind_of(slot->type), "dtype",
                      dtype_is_void(dtype) ? NULL : dtype_name(ctx->arena, dtype), "is_written",
                      slot->is_written, "description",
                      json_string_nocheck(header_describe(ctx, entry, slot))));
    }
    return list;
}

static json_t *files_json(IrContext *ctx, const Build *build) {
    Words groups[] = {build->data_files,
                      inputs_parts(ctx->arena, build->settings->source.weight_files)};
    json_t *list = json_array();
    for (int i = 0; i < COUNT_OF(groups); i++)
        VECTOR_EACH (const char *, path, groups[i])
            json_array_append_new(list, json_string_nocheck(*path));
    return list;
}

const char *describe_build(IrContext *ctx, const Build *build) {
    const IrNode *function = model_find_entry(ctx, build->module, build->settings->entry);
    IrEntryPoint entry = ir_entry_point(ctx, build->module, function);
    const char *prefix = build->codegen.prefix;
    const char *symbol = abi_symbol(ctx, build->module, prefix, function, abi_whole_call(&entry));
    json_t *json = json_pack(
        "{s:s, s:s, s:b, s:o, s:o, s:o, s:o}", "prefix", prefix, "function",
        symbol + strlen(prefix) + strlen("_"), "has_state", entry.states.count > 0, "inputs",
        slots_json(ctx, &entry, &entry.inputs), "weights", slots_json(ctx, &entry, &entry.weights),
        "results", slots_json(ctx, &entry, &entry.results), "files", files_json(ctx, build));
    char *text = json_dumps(json, JSON_INDENT(2));
    json_decref(json);
    if (!text)
        ir_fail(ctx, IR_NO_SPAN, "JSON cannot hold a tensor's or a file's name that is not UTF-8");
    arena_defer(ctx->arena, free, text);
    return arena_format(ctx->arena, "%s\n", text);
}
