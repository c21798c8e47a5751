/* Gives a symbol of its own to each dimension of a kernel's parameters that is a quotient:
 *     x: T.Buffer(((h + 5) // 16 - 2, 64))    =>    x: T.Buffer((extent, 64))
 * Strided layers leave such dimensions in every index of the layers after them, and simplifying
 * those would take most of a compilation. It runs after scheduling, which reads the sizes that
 * --dim gives the first symbols. */
#include "ir/expression.h"
#include "ir/traversal/rewrite.h"
#include "ir/types/signature.h"
#include "passes/pass.h"

/* The dimension `whole`, which is `quotient + offset`. */
typedef struct {
    const IrNode *whole, *quotient;
    int64_t offset;
} Extent;

static bool match_extent(const IrNode *dimension, Extent *out) {
    const IrBinary *sum = ir_as_operation(dimension, IR_ADD),
                   *difference = ir_as_operation(dimension, IR_SUB),
                   *shift = sum ? sum : difference;
    bool is_shifted = shift && ir_as_int(shift->right);
    *out = (Extent){dimension, is_shifted ? shift->left : dimension,
                    is_shifted ? ir_int_or(shift->right, 0) * (sum ? 1 : -1) : 0};
    return ir_as_operation(out->quotient, IR_FLOOR_DIV);
}

static bool find_extent(const IrPrimFunc *kernel, Extent *out) {
    IR_EACH (IrNode, parameter, kernel->parameters)
        IR_EACH (IrNode, dimension,
                 ir_as_buffer(parameter) ? ir_as_buffer(parameter)->shape : IR_EMPTY)
            if (match_extent(dimension, out))
                return true;
    return false;
}

/* The caller's check of the dimension moves into the kernel. */
static const IrPrimFunc *with_name(IrContext *ctx, const IrPrimFunc *kernel, Extent extent) {
    const IrNode *name = IR_NODE(ir_var(ctx, "extent", extent.whole->type));
    IrPrimFunc named = *ir_as_prim_func(
        ir_substitute_all(ctx, &kernel->node, IR_LIST(ctx, extent.quotient, extent.whole),
                          IR_LIST(ctx, ir_add_int(ctx, name, -extent.offset), name)));
    IrAssert check = {.condition = ir_binary(ctx, IR_EQ, name, extent.whole),
                      .message = "a tensor does not have the shape that the kernel declares"};
    named.body =
        ir_sequence(ctx, IR_LIST(ctx, ir_new_assert(ctx, kernel->node.span, check), named.body));
    return ir_as_prim_func(ir_commit(ctx, &named.node));
}

static const IrNode *name_extents(const PassContext *pass, const IrPrimFunc *kernel) {
    for (Extent extent; kernel->is_private && find_extent(kernel, &extent);)
        kernel = with_name(pass->ctx, kernel, extent);
    return &kernel->node;
}

const PassInfo pass_name_extents = {
    .name = "NameExtents",
    .summary = "Gives a kernel's dimensions that are quotients symbols of their own.",
    .on_prim_func = name_extents,
};
