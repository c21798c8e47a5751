/* Checks each index that depends on data, unless it is provably in range:
 *     B[i] = A[P[i]]    =>    B[i] = A[T.checked_index(P[i], 10, False, "f.ir:7:9: buffer 'A'")]
 * Data is what comes from memory, from a call, or from a scalar parameter that sizes no buffer.
 *
 * The pass runs first, while each buffer has its own axes and each statement its own line. The
 * kernels of operators come later, and have the checks that they need. */
#include "ir/attribute.h"
#include "ir/intrinsics/index_check.h"
#include "ir/traversal/walk.h"
#include "passes/lower/conditions.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"

typedef struct {
    IrContext *ctx;
    Arith *arith;
    Map data; /* The variables whose values depend on data. */
} Checker;

/* A checked index is sound, and so is the arithmetic that lowering does on it. */
static IrWalkStep stop_at_data(const IrNode *node, void *state) {
    const Checker *checker = state;
    const IrIntrinsic *call = ir_as_intrinsic(node);
    if (call && call->intrinsic == IR_INTRINSIC_CHECKED_INDEX)
        return IR_WALK_SKIP;
    bool is_data = node->kind == IR_LOAD || node->kind == IR_CALL ||
                   (call && ir_intrinsic_info(call->intrinsic)->effects) ||
                   map_has(&checker->data, node);
    return is_data ? IR_WALK_STOP : IR_WALK_ENTER;
}

static bool is_data(Checker *checker, const IrNode *value) {
    return !ir_walk(checker->ctx, value, stop_at_data, checker);
}

static void note_value(Checker *checker, const IrVar *var, const IrNode *value) {
    if (is_data(checker, value))
        map_add(checker->ctx->arena, &checker->data, var);
}

/* An extent that is read from memory may have changed since the buffer was made. */
static const IrNode *checked(Checker *checker, const IrBuffer *buffer, const IrNode *index,
                             const IrNode *extent) {
    IrContext *ctx = checker->ctx;
    if (!is_data(checker, index) || !ir_is_pure(extent) ||
        arith_prove_within(checker->arith, index, ir_int64(ctx, 0), extent))
        return index;
    const char *name = arena_format(ctx->arena, "buffer '%s'", buffer->name);
    return ir_checked_index(
        ctx, (IrIndexCheck){index, extent, .subject = ir_index_subject(ctx, ctx->span, name)});
}

/* A lane that the mask turns off may hold any index. */
static const IrNode *under_mask(IrContext *ctx, const IrNode *mask, const IrNode *index) {
    if (ir_dtype(mask).lanes > 1 && ir_dtype(mask).lanes != ir_dtype(index).lanes)
        mask = lower_any_lane(ctx, mask);
    return ir_if_then_else(ctx, mask, index, ir_int(ctx, ir_dtype(index), 0));
}

static const IrNode *rewrite_access(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    node = ir_rewrite_children(rewriter, node);
    const IrNode *mask = ir_as_load(node) ? ir_as_load(node)->mask : ir_as_store(node)->mask;
    IrPlace place = ir_place_of(node);
    for (int i = 0; i < place.indices.count; i++) {
        const IrNode *index = checked(rewriter->state, place.buffer, place.indices.items[i],
                                      place.buffer->shape.items[i]);
        if (index == place.indices.items[i])
            continue;
        place.indices =
            ir_list_with(ctx, place.indices, i, mask ? under_mask(ctx, mask, index) : index);
        node = ir_with_place(ctx, node, place);
    }
    return node;
}

/* A matched region must start where all of it fits. */
static const IrNode *rewrite_match(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    node = ir_rewrite_children(rewriter, node);
    IrMatch match = *ir_as_match(node);
    IrRegion region = *match.source;
    for (int i = 0; i < region.ranges.count; i++) {
        const IrRange *range = ir_as_range(region.ranges.items[i]);
        const IrNode *starts =
            ir_add_int(ctx, ir_sub(ctx, region.buffer->shape.items[i], range->extent), 1);
        const IrNode *min = checked(rewriter->state, region.buffer, range->min, starts);
        region.ranges =
            ir_list_with(ctx, region.ranges, i, IR_NODE(ir_range(ctx, min, range->extent)));
    }
    if (ir_list_same(region.ranges, match.source->ranges))
        return node;
    match.source = ir_as_region(ir_commit(ctx, &region.node));
    return ir_commit(ctx, &match.node);
}

/* An element whose address is taken is not accessed, and may lie past the end. */
static const IrNode *rewrite_intrinsic(IrRewriter *rewriter, const IrNode *node) {
    IrIntrinsic call = *ir_as_intrinsic(node);
    if (call.intrinsic != IR_INTRINSIC_ADDRESS_OF && call.intrinsic != IR_INTRINSIC_PREFETCH)
        return ir_rewrite_children(rewriter, node);
    call.arguments = IR_LIST(rewriter->ctx, ir_rewrite_children(rewriter, call.arguments.items[0]));
    return ir_commit(rewriter->ctx, &call.node);
}

/* T.Select may guard a load, so an arm that can now fail must run only when it is chosen. */
static const IrNode *rewrite_select(IrRewriter *rewriter, const IrNode *node) {
    const IrSelect *original = ir_as_select(node);
    node = ir_rewrite_children(rewriter, node);
    const IrSelect *select = ir_as_select(node);
    if (!select || (select->if_true == original->if_true && select->if_false == original->if_false))
        return node;
    return ir_if_then_else(rewriter->ctx, select->condition, select->if_true, select->if_false);
}

/* So may the left side of `j < n and A[j] > 0`. */
static const IrNode *rewrite_binary(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const IrBinary *original = ir_as_binary(node);
    node = ir_rewrite_children(rewriter, node);
    const IrBinary *binary = ir_as_binary(node);
    if (!binary || (binary->op != IR_AND && binary->op != IR_OR) ||
        binary->right == original->right)
        return node;
    const IrNode *decided = ir_int(ctx, ir_dtype(node), binary->op == IR_OR);
    return binary->op == IR_AND ? ir_if_then_else(ctx, binary->left, binary->right, decided)
                                : ir_if_then_else(ctx, binary->left, decided, binary->right);
}

static const IrNode *rewrite_if(IrRewriter *rewriter, const IrNode *node) {
    Arith *arith = ((Checker *)rewriter->state)->arith;
    IrIf branch = *ir_as_if(node);
    branch.then = lower_rewrite_assuming(rewriter, arith, branch.condition, branch.then);
    branch.otherwise = lower_rewrite_assuming(
        rewriter, arith, ir_not(rewriter->ctx, branch.condition), branch.otherwise);
    branch.condition = ir_rewrite(rewriter, branch.condition);
    return ir_commit(rewriter->ctx, &branch.node);
}

static const IrNode *rewrite_scope(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Checker *checker = rewriter->state;
    const IrFor *loop = ir_as_for(node);
    if (loop)
        note_value(checker, loop->var, ir_array(ctx, IR_LIST(ctx, loop->min, loop->extent)));
    if (ir_as_let(node))
        note_value(checker, ir_as_let(node)->var, ir_as_let(node)->value);
    IR_EACH (IrAxis, axis, ir_as_block(node) ? ir_as_block(node)->axes : IR_EMPTY)
        note_value(checker, axis->var, axis->value);
    return lower_rewrite_inside(rewriter, checker->arith, node);
}

static void note_scalar_parameters(Checker *checker, const IrPrimFunc *function) {
    IrContext *ctx = checker->ctx;
    IrVector sizes = {0};
    IR_EACH (IrNode, parameter, function->parameters)
        if (ir_as_buffer(parameter))
            ir_push(ctx, &sizes, ir_buffer_span(ctx, ir_as_buffer(parameter)));
    const IrNode *all_sizes = ir_array(ctx, ir_finish(sizes));
    IR_EACH (IrNode, parameter, function->parameters)
        if (ir_as_var(parameter) && !ir_contains(ctx, all_sizes, parameter))
            map_add(ctx->arena, &checker->data, parameter);
}

static const IrNode *check_indices(const PassContext *pass, const IrPrimFunc *function) {
    Checker checker = {.ctx = pass->ctx, .arith = arith_create(pass->ctx)};
    IrRewriter rewriter = {.ctx = pass->ctx,
                           .state = &checker,
                           .on = {[IR_BUFFER] = ir_keep,
                                  [IR_REGION] = ir_keep,
                                  [IR_LOAD] = rewrite_access,
                                  [IR_STORE] = rewrite_access,
                                  [IR_MATCH] = rewrite_match,
                                  [IR_INTRINSIC] = rewrite_intrinsic,
                                  [IR_SELECT] = rewrite_select,
                                  [IR_BINARY] = rewrite_binary,
                                  [IR_IF] = rewrite_if,
                                  [IR_FOR] = rewrite_scope,
                                  [IR_LET] = rewrite_scope,
                                  [IR_BLOCK] = rewrite_scope}};
    note_scalar_parameters(&checker, function);
    arith_enter(checker.arith, &function->node);
    return lower_rewrite_body(&rewriter, function);
}

const PassInfo pass_check_indices = {
    .name = "CheckIndices",
    .summary = "Makes a kernel fail if an index that depends on data is out of bounds.",
    .is_required = true,
    .on_prim_func = check_indices,
};
