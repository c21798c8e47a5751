/* Rounds the axes of a sum of products up to multiples, so that tiles of it need no guards.
 *     C[i] += A[i, k] * B[k], k < 13    =>    A_pad[i, k] = A[i, k] if k < 13 else 0;  B_pad alike
 *                                             C[i] += A_pad[i, k] * B_pad[k], k < 16 */
#include "passes/schedule/primitives.h"

#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "passes/schedule/operands.h"

typedef struct {
    Schedule *schedule;
    ScheduleFormula formula;
    IrList axes, padded; /* The block's axes, as they are and as they will be. */
    IrList factors;      /* The distinct loads of the product. */
    const IrNode *unit;  /* The axis that stands for an index of 0. */
    IrVector copies;     /* The buffers that have been made. */
} Padding;

static bool collect_factors(IrContext *ctx, const IrNode *term, IrList *factors) {
    const IrBinary *product = ir_as_operation(term, IR_MUL);
    if (product)
        return collect_factors(ctx, product->left, factors) &&
               collect_factors(ctx, product->right, factors);
    if (ir_as_cast(term))
        return collect_factors(ctx, ir_as_cast(term)->value, factors);
    if (ir_list_find(*factors, term) < 0)
        *factors = ir_list_append(ctx, *factors, term);
    return ir_as_load(term) && !ir_as_load(term)->mask;
}

/* The position of the axis that `index` is, or -1. */
static int axis_of(const Padding *padding, const IrNode *index) {
    return ir_list_find(ir_axis_vars(padding->schedule->ctx, padding->axes), index);
}

static bool has_plain_indices(const Padding *padding, IrList indices) {
    for (int i = 0; i < indices.count; i++)
        if (!ir_is_int(indices.items[i], 0) && (axis_of(padding, indices.items[i]) < 0 ||
                                                ir_list_find(indices, indices.items[i]) != i))
            return false;
    return true;
}

static bool read_einsum(Padding *padding) {
    IrContext *ctx = padding->schedule->ctx;
    const IrBlock *block = padding->formula.nest.block;
    const IrStore *store = padding->formula.store;
    IrReduction sum;
    bool is_einsum = block->init && ir_as_store(block->init)->value->size == 1 &&
                     ir_match_reduction(ctx, store, &sum) && sum.combiner == IR_ADD &&
                     collect_factors(ctx, sum.term, &padding->factors) &&
                     has_plain_indices(padding, store->indices);
    IR_EACH (IrLoad, factor, is_einsum ? padding->factors : IR_EMPTY)
        is_einsum &= has_plain_indices(padding, factor->indices);
    if (!is_einsum)
        return schedule_refuse(padding->schedule,
                               "'%s' is not a sum of products of elements that its axes index",
                               block->name);
    IrList loops = ir_loop_vars(ctx, padding->formula.nest.loops);
    bool is_direct = !block->predicate && loops.count == block->axes.count;
    IR_EACH (IrAxis, axis, block->axes)
        is_direct &= ir_list_find(loops, axis->value) >= 0;
    return is_direct ||
           schedule_refuse(padding->schedule, "'%s' has not one loop for each axis", block->name);
}

static bool pad_axes(Padding *padding, IrList multiples) {
    Schedule *schedule = padding->schedule;
    IrContext *ctx = schedule->ctx;
    Arith *arith = schedule_facts(schedule, padding->formula.nest.top);
    if (multiples.count != padding->axes.count)
        return schedule_refuse(schedule, "'%s' has %d axes", padding->formula.nest.block->name,
                               padding->axes.count);
    IR_EACH (IrAxis, axis, padding->axes) {
        int64_t multiple = ir_int_or(multiples.items[padding->padded.count], 0);
        if (multiple < 1 || multiple > INT16_MAX)
            return schedule_refuse(schedule, "each padding must lie in [1, %d]", INT16_MAX);
        IrAxis draft = *axis;
        const IrNode *tiles =
            ir_ceil_div(ctx, axis->extent, ir_int(ctx, ir_dtype(axis->extent), multiple));
        draft.extent = arith_simplify(arith, ir_mul_int(ctx, tiles, multiple));
        bool grows = !arith_prove_equal(arith, draft.extent, axis->extent);
        padding->padded =
            ir_list_append(ctx, padding->padded, grows ? ir_commit(ctx, &draft.node) : &axis->node);
        /* A factor that is not zero in the padding may be infinite, and the product then NaN. */
        IR_EACH (IrLoad, factor, grows ? padding->factors : IR_EMPTY)
            if (axis->axis_kind == IR_AXIS_REDUCE &&
                ir_list_find(factor->indices, &axis->var->node) < 0)
                return schedule_refuse(schedule, "reduce axis '%s' does not index '%s'",
                                       axis->var->name, factor->buffer->name);
    }
    return true;
}

static IrList axes_at(const Padding *padding, IrList axes, IrList indices) {
    IrVector found = {0};
    IR_EACH (IrNode, index, indices)
        ir_push(padding->schedule->ctx, &found,
                ir_as_int(index) ? padding->unit : axes.items[axis_of(padding, index)]);
    return ir_finish(found);
}

/* A padded buffer for `buffer` at `indices`, or NULL if none of them grows. */
static const IrBuffer *padded_buffer(Padding *padding, const IrBuffer *buffer, IrList indices) {
    IrContext *ctx = padding->schedule->ctx;
    IrList axes = axes_at(padding, padding->padded, indices);
    if (ir_list_same(axes, axes_at(padding, padding->axes, indices)))
        return NULL;
    Arith *arith = schedule_facts(padding->schedule, padding->formula.nest.top);
    IrVector shape = {0};
    IR_EACH (IrAxis, axis, axes)
        ir_push(ctx, &shape, arith_simplify(arith, ir_binary_int(ctx, IR_MAX, axis->extent, 0)));
    const IrBuffer *copy = ir_buffer(ctx, arena_format(ctx->arena, "%s_pad", buffer->name),
                                     buffer->dtype, ir_finish(shape), buffer->scope);
    ir_push(ctx, &padding->copies, &copy->node);
    return copy;
}

static const IrNode *fill_nest(Padding *padding, const IrBuffer *copy, const IrLoad *factor) {
    IrContext *ctx = padding->schedule->ctx;
    const IrNode *is_inside = NULL;
    IR_EACH (IrAxis, axis, axes_at(padding, padding->axes, factor->indices))
        if (&axis->node != padding->unit && ir_list_find(padding->padded, &axis->node) < 0)
            is_inside = ir_and(ctx, is_inside, ir_lt(ctx, &axis->var->node, axis->extent));
    const IrNode *value =
        ir_if_then_else(ctx, is_inside, &factor->node, ir_int(ctx, copy->dtype, 0));
    return schedule_copy_nest(padding->schedule, &padding->formula, copy->name,
                              axes_at(padding, padding->padded, factor->indices),
                              ir_store(ctx, copy, factor->indices, value));
}

/* `block` over the padded axes, in the loops that it had. */
static const IrNode *grown_nest(const Padding *padding, IrBlock block) {
    IrContext *ctx = padding->schedule->ctx;
    block.axes = padding->padded;
    block.has_regions = false;
    block.reads = block.writes = IR_EMPTY;
    IrVector loops = {0};
    IR_EACH (IrFor, loop, padding->formula.nest.loops)
        IR_EACH (IrAxis, axis, padding->padded)
            if (axis->value == &loop->var->node) {
                IrFor grown = *loop;
                grown.extent = ir_cast(ctx, ir_dtype(loop->extent), axis->extent);
                ir_push(ctx, &loops, ir_commit(ctx, &grown.node));
            }
    return schedule_wrap(ctx, ir_finish(loops), ir_commit(ctx, &block.node));
}

static const IrNode *padded_nests(Padding *padding) {
    IrContext *ctx = padding->schedule->ctx;
    const IrStore *store = padding->formula.store;
    IrVector nests = {0};
    IrRewriter to_copies = {.ctx = ctx};
    IR_EACH (IrLoad, factor, padding->factors) {
        const IrBuffer *copy = padded_buffer(padding, factor->buffer, factor->indices);
        if (!copy)
            continue;
        ir_push(ctx, &nests, fill_nest(padding, copy, factor));
        ir_replace(&to_copies, &factor->node, ir_load(ctx, copy, factor->indices));
    }
    const IrBuffer *result = padded_buffer(padding, store->buffer, store->indices);
    if (result)
        ir_replace(&to_copies, &store->buffer->node, &result->node);
    IrBlock block = *padding->formula.nest.block;
    block.init = ir_rewrite(&to_copies, block.init);
    block.body = ir_rewrite(&to_copies, &store->node);
    ir_push(ctx, &nests, grown_nest(padding, block));
    if (result)
        ir_push(ctx, &nests,
                schedule_copy_nest(padding->schedule, &padding->formula, result->name,
                                   axes_at(padding, padding->axes, store->indices),
                                   ir_store(ctx, store->buffer, store->indices,
                                            ir_load(ctx, result, store->indices))));
    return ir_sequence(ctx, ir_finish(nests));
}

bool schedule_pad_einsum(Schedule *schedule, const char *block, IrList multiples) {
    IrContext *ctx = schedule->ctx;
    Padding padding = {.schedule = schedule,
                       .unit = IR_NODE(ir_stage_axis(ctx, "v", IR_AXIS_SPATIAL, ir_int64(ctx, 1)))};
    if (!schedule_read_formula(schedule, block, &padding.formula))
        return false;
    padding.axes = padding.formula.nest.block->axes;
    if (!read_einsum(&padding) || !pad_axes(&padding, multiples))
        return false;
    IrList nests = IR_LIST(ctx, padded_nests(&padding));
    schedule_splice_all(schedule, padding.formula.nest.top,
                        (IrKernelBody){ir_finish(padding.copies), nests});
    /* Two factors may be of one buffer, and their blocks of one name. */
    schedule->function = schedule_create(ctx, schedule->function).function;
    return true;
}
