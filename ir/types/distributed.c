#include "ir/types/distributed.h"

#include "ir/traversal/walk.h"
#include "ir/types/type.h"
#include "support/words.h"

static const char mesh_keyword[] = "device_mesh=";

static bool names_mesh(const char *device) {
    return device && words_has_prefix(device, mesh_keyword);
}

const IrType *ir_distributed_type(IrContext *ctx, const IrType *tensor, const char *mesh,
                                  const char *placement) {
    IrType draft = *tensor;
    draft.device =
        arena_format(ctx->arena, "%s%s, placement=\"%s\"", mesh_keyword, mesh, placement);
    return ir_type(ctx, draft);
}

bool ir_is_distributed(const IrType *type) {
    return type->type_kind == IR_TYPE_TENSOR && names_mesh(type->device);
}

const IrType *ir_type_on_device(IrContext *ctx, IrSpan span, const IrType *tensor,
                                const char *device) {
    if (names_mesh(device))
        ir_fail(ctx, span, "a mesh is not a virtual device; use R.DTensor");
    IrType draft = *tensor;
    draft.device = device;
    return ir_type(ctx, draft);
}

typedef struct {
    IrContext *ctx;
    IrSpan span; /* Of the function or the binding around the type at hand. */
    Map seen;
} Search;

static IrWalkStep refuse_type(const IrNode *node, void *state) {
    Search *search = state;
    const IrType *type = ir_as_type(node);
    if (ir_as_function(node) || ir_as_binding(node))
        search->span = node->span;
    if (type && ir_is_distributed(type))
        ir_fail(search->ctx, search->span,
                "irc cannot compile or run an R.DTensor, which is spread over several devices");
    if (type)
        return map_add(search->ctx->arena, &search->seen, type) ? IR_WALK_ENTER : IR_WALK_SKIP;
    if (ir_as_prim_func(node))
        return IR_WALK_SKIP;
    if (node->type)
        ir_walk(search->ctx, &node->type->node, refuse_type, search);
    return IR_WALK_ENTER;
}

void ir_refuse_distributed(IrContext *ctx, const IrModule *module) {
    ir_walk(ctx, &module->node, refuse_type, &(Search){.ctx = ctx});
}
