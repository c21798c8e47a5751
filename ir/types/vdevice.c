#include "ir/types/vdevice.h"

#include <stdlib.h>
#include <string.h>

#include "ir/attribute.h"
#include "ir/expression.h"
#include "support/words.h"

/* DLPack's number for the device of each kind of target. */
static const struct {
    const char *kind;
    int device_type;
} device_types[] = {{"llvm", 1},   {"c", 1},      {"cpu", 1},   {"cuda", 2},  {"nvptx", 2},
                    {"opencl", 4}, {"vulkan", 7}, {"metal", 8}, {"rocm", 10}, {"webgpu", 15}};

static int device_type_of(const char *kind) {
    for (int i = 0; kind && i < COUNT_OF(device_types); i++)
        if (!strcmp(device_types[i].kind, kind))
            return device_types[i].device_type;
    return 0;
}

/* An argument by its position, or by either of its names; NULL if it is not given. */
static const IrNode *form_argument(const IrForm *form, int position, const char *key,
                                   const char *other_key) {
    if (position < form->arguments.count)
        return form->arguments.items[position];
    const IrNode *value = ir_attribute(form->keywords, key);
    return value ? value : ir_attribute(form->keywords, other_key);
}

/* The kind of a target that is a string, a dictionary or T.target of either; NULL if it has none.
 */
static const char *target_kind(IrContext *ctx, const IrNode *target) {
    if (ir_as_form(target))
        return target_kind(ctx, form_argument(ir_as_form(target), 0, "target", "target_config"));
    if (ir_as_dictionary(target))
        return ir_string_attribute(ir_as_dictionary(target)->entries, "kind");
    const IrString *text = ir_as_string(target);
    return text ? ir_intern_bytes(ctx, text->text, strcspn(text->text, " :")) : NULL;
}

static IrList declared_vdevices(const IrModule *module) {
    return ir_list_attribute(module->global_infos, "vdevice");
}

static const char *vdevice_kind(IrContext *ctx, const IrNode *item) {
    const IrForm *vdevice = ir_as_form(item);
    return vdevice ? target_kind(ctx, form_argument(vdevice, 0, "target", "target")) : NULL;
}

const char *ir_hinted_vdevice(IrContext *ctx, const IrModule *module, const IrNode *hint) {
    const IrForm *device = ir_as_form(hint);
    const IrNode *type = device ? form_argument(device, 0, "dev_type", "device_type") : hint;
    int64_t device_type = ir_int_or(type, device_type_of(target_kind(ctx, type)));
    int64_t id = device ? ir_int_or(form_argument(device, 1, "dev_id", "index"), 0) : 0;
    Map counts = {0};
    IR_EACH (IrNode, item, declared_vdevices(module)) {
        const char *kind = vdevice_kind(ctx, item);
        if (!kind)
            continue;
        intptr_t position = map_get_int(&counts, kind);
        map_put_int(ctx->arena, &counts, kind, position + 1);
        if (device_type_of(kind) == device_type &&
            ir_int_or(form_argument(ir_as_form(item), 1, "vdevice_id", "vdevice_id"), 0) == id)
            return ir_intern(ctx, arena_format(ctx->arena, "%s:%ld", kind, (long)position));
    }
    return NULL;
}

int ir_vdevice_type(IrContext *ctx, const IrModule *module, const char *name) {
    static const char by_position[] = "vdevice:";
    if (!name || !words_has_prefix(name, by_position))
        return name ? device_type_of(target_kind(ctx, ir_string(ctx, name))) : 0;
    IrList declared = declared_vdevices(module);
    long position = strtol(name + strlen(by_position), NULL, 10);
    return position >= 0 && position < declared.count
               ? device_type_of(vdevice_kind(ctx, declared.items[position]))
               : 0;
}
