#include "ir/ops/stage.h"

#include <string.h>

#include "ir/analysis/reduction.h"
#include "ir/intrinsics/index_check.h"

static IrList add_axes(OpStage *stage, const char *prefix, IrAxisKind kind, IrList extents) {
    IrContext *ctx = stage->op->ctx;
    int first = stage->axes.count;
    IR_EACH (IrNode, extent, extents) {
        const char *name =
            arena_format(ctx->arena, "%s%d", prefix, stage->axes.count - stage->index.count);
        ir_push(ctx, &stage->axes, IR_NODE(ir_stage_axis(ctx, name, kind, extent)));
    }
    return ir_axis_vars(ctx, ir_list_slice(ir_finish(stage->axes), first, stage->axes.count));
}

OpStage *op_stage(Op *op, const char *name, IrList shape) {
    OpStage *stage = ARENA_NEW(op->ctx->arena, OpStage);
    *stage = (OpStage){.op = op, .name = name, .shape = shape};
    stage->index = add_axes(stage, "i", IR_AXIS_SPATIAL, shape);
    return stage;
}

OpStage *op_output_stage(Op *op, int output) {
    const OpTensor *target = &op->outputs[output];
    OpStage *stage = op_stage(op, strrchr(op->info->name, '.') + 1, target->shape);
    stage->target = target;
    return stage;
}

IrList op_reduce_axes(OpStage *stage, IrList extents) {
    return add_axes(stage, "k", IR_AXIS_REDUCE, extents);
}

const IrNode *op_reduce_axis(OpStage *stage, const IrNode *extent) {
    return op_reduce_axes(stage, IR_LIST(stage->op->ctx, extent)).items[0];
}

IrList op_ordered_axes(OpStage *stage, IrList extents) {
    return add_axes(stage, "j", IR_AXIS_OPAQUE, extents);
}

const IrNode *op_ordered_axis(OpStage *stage, const IrNode *extent) {
    return op_ordered_axes(stage, IR_LIST(stage->op->ctx, extent)).items[0];
}

const OpTensor *op_temporary(Op *op, const char *name, DType dtype, IrList shape) {
    OpTensor *tensor = ARENA_NEW(op->ctx->arena, OpTensor);
    *tensor = (OpTensor){.dtype = dtype, .shape = shape};
    tensor->buffer = ir_buffer(op->ctx, name, dtype, shape, NULL);
    ir_push(op->ctx, &op->temporaries, IR_NODE(tensor->buffer));
    return tensor;
}

const IrNode *op_write(Op *op, const OpTensor *tensor, IrList index, const IrNode *value) {
    return ir_store(op->ctx, tensor->buffer, index, ir_cast(op->ctx, tensor->dtype, value));
}

/* Blocks are found by name, so each of a kernel's has its own. */
static void end_stage(OpStage *stage, const IrNode *init, const IrNode *body) {
    Op *op = stage->op;
    IrContext *ctx = op->ctx;
    const char *name = ir_intern(ctx, stage->name);
    intptr_t uses = map_get_int(&op->stage_names, name);
    map_put_int(ctx->arena, &op->stage_names, name, uses + 1);
    if (uses)
        name = arena_format(ctx->arena, "%s_%d", name, (int)uses);
    ir_push(ctx, &op->statements, ir_stage(ctx, name, ir_finish(stage->axes), init, body));
}

void op_run(OpStage *stage, const IrNode *body) { end_stage(stage, NULL, body); }

const OpTensor *op_compute(OpStage *stage, const IrNode *value) {
    const OpTensor *target = stage->target;
    if (!target)
        target = op_temporary(stage->op, stage->name, ir_dtype(value), stage->shape);
    op_run(stage, op_write(stage->op, target, stage->index, value));
    return target;
}

/* Whether `extent` being zero leaves the kernel nothing to write. */
static bool empties_result(const Op *op, const IrNode *extent) {
    IR_EACH (IrType, output, ir_output_types(op->ctx, op->result))
        if (ir_list_find(output->shape, extent) < 0)
            return false;
    return !op->info->expand;
}

/* The condition under which a reduction has no terms, and so its block's init never runs. */
static const IrNode *has_no_terms(const OpStage *stage) {
    Op *op = stage->op;
    const IrNode *condition = ir_bool(op->ctx, false);
    IR_EACH (IrAxis, axis, stage->axes)
        if (axis->axis_kind == IR_AXIS_REDUCE && !empties_result(op, axis->extent) &&
            !op_prove(op, ir_binary_int(op->ctx, IR_GT, axis->extent, 0)))
            condition = ir_or(op->ctx, condition, ir_binary_int(op->ctx, IR_EQ, axis->extent, 0));
    return condition;
}

static void fill_if(Op *op, const IrNode *condition, const OpTensor *tensor, const IrNode *value) {
    OpStage *stage = op_stage(op, "no_terms", tensor->shape);
    op_run(stage, op_write(op, tensor, stage->index, value));
    const IrNode **last = &op->statements.items[op->statements.count - 1];
    *last = ir_if(op->ctx, condition, *last, NULL);
}

static bool needs_wide_total(const OpStage *stage, IrOperator combiner, const IrNode *term) {
    double terms = 1;
    IR_EACH (IrAxis, axis, stage->axes)
        terms *= axis->axis_kind == IR_AXIS_REDUCE ? (double)ir_int_or(axis->extent, 1) : 1;
    return stage->op->lowering.longest_sum && terms > stage->op->lowering.longest_sum &&
           combiner == IR_ADD && dtype_equal(ir_dtype(term), DTYPE_FLOAT32);
}

const OpTensor *op_reduce(OpStage *stage, IrOperator combiner, const IrNode *term) {
    Op *op = stage->op;
    IrContext *ctx = op->ctx;
    if (stage->axes.count == stage->index.count)
        return op_compute(stage, term);
    DType written = ir_dtype(term),
          dtype = needs_wide_total(stage, combiner, term) ? DTYPE_FLOAT64 : written;
    term = ir_cast(ctx, dtype, term);
    const IrNode *identity = op_identity(ctx, combiner, dtype);
    bool is_direct = stage->target && dtype_equal(stage->target->dtype, dtype);
    const OpTensor *total =
        is_direct ? stage->target : op_temporary(op, stage->name, dtype, stage->shape);

    const IrNode *is_empty = has_no_terms(stage);
    if (!ir_is_int(is_empty, 0))
        fill_if(op, is_empty, total, identity);
    if (!ir_is_int(is_empty, 1)) {
        const IrNode *next = (stage->may_lose_nan ? ir_binary : op_combine)(
            ctx, combiner, op_read(op, total, stage->index), term);
        end_stage(stage, op_write(op, total, stage->index, identity),
                  op_write(op, total, stage->index, next));
    }
    if (is_direct || (!stage->target && dtype_equal(dtype, written)))
        return total;
    OpStage *narrow = op_stage(op, "narrow", stage->shape);
    narrow->target = stage->target;
    return op_compute(narrow, ir_cast(ctx, written, op_read(op, total, narrow->index)));
}

const OpTensor *op_contract(OpStage *stage, const IrNode *left, const IrNode *right) {
    IrContext *ctx = stage->op->ctx;
    DType dtype = op_wide_dtype(stage->op->result->dtype);
    return op_reduce(
        stage, IR_ADD,
        op_combine(ctx, IR_MUL, ir_cast(ctx, dtype, left), ir_cast(ctx, dtype, right)));
}

DType op_wide_dtype(DType dtype) {
    return dtype_is_float(dtype) && dtype.bits < 32 ? DTYPE_FLOAT32 : dtype;
}

const IrNode *op_widen(IrContext *ctx, const IrNode *value) {
    return ir_cast(ctx, op_wide_dtype(ir_dtype(value)), value);
}

const IrNode *op_summand(IrContext *ctx, const IrNode *value) {
    return dtype_is_float(ir_dtype(value)) ? op_widen(ctx, value)
                                           : ir_cast(ctx, DTYPE_INT64, value);
}

const IrNode *op_average(IrContext *ctx, const IrNode *sum, const IrNode *count) {
    if (!dtype_is_float(ir_dtype(sum)))
        count = ir_binary_int(ctx, IR_MAX, count, 1);
    return ir_div(ctx, sum, ir_cast(ctx, ir_dtype(sum), count));
}

const IrNode *op_is_nan(IrContext *ctx, const IrNode *value) {
    return dtype_is_float(ir_dtype(value)) ? ir_math(ctx, IR_INTRINSIC_ISNAN, value)
                                           : ir_bool(ctx, false);
}

const IrNode *op_number(IrContext *ctx, const IrNode *like, double value) {
    return ir_float(ctx, ir_dtype(like), value);
}

const IrNode *op_with(IrContext *ctx, IrOperator operation, const IrNode *left, double right) {
    return ir_binary(ctx, operation, left, op_number(ctx, left, right));
}

static bool is_disjunction(IrOperator combiner) { return combiner == IR_ADD || combiner == IR_MAX; }

const IrNode *op_combine(IrContext *ctx, IrOperator combiner, const IrNode *a, const IrNode *b) {
    if (dtype_is_bool(ir_dtype(a)))
        return is_disjunction(combiner) ? ir_or(ctx, a, b) : ir_and(ctx, a, b);
    bool is_extreme = combiner == IR_MIN || combiner == IR_MAX;
    return ir_combine(ctx, (IrReduction){.combiner = combiner, .keeps_nan = is_extreme}, a, b);
}

const IrNode *op_identity(IrContext *ctx, IrOperator combiner, DType dtype) {
    if (dtype_is_bool(dtype))
        return ir_bool(ctx, !is_disjunction(combiner));
    return ir_reduction_identity(ctx, (IrReduction){.combiner = combiner}, dtype);
}

const IrNode *op_read(Op *op, const OpTensor *tensor, IrList index) {
    return tensor->scalar ? tensor->scalar : ir_load(op->ctx, tensor->buffer, index);
}

const IrNode *op_read_wide(Op *op, const OpTensor *tensor, IrList index) {
    return op_widen(op->ctx, op_read(op, tensor, index));
}

IrList op_broadcast_index(Op *op, IrList from, IrList to, IrList index) {
    IrContext *ctx = op->ctx;
    IrVector source = {0};
    for (int i = 0, skipped = to.count - from.count; i < from.count; i++) {
        const IrNode *extent = from.items[i], *position = index.items[skipped + i];
        if (!op_prove_equal(op, extent, to.items[skipped + i]))
            position =
                ir_select(ctx, ir_binary_int(ctx, IR_EQ, extent, 1), ir_int64(ctx, 0), position);
        ir_push(ctx, &source, position);
    }
    return ir_finish(source);
}

const IrNode *op_read_broadcast(Op *op, const OpTensor *tensor, IrList shape, IrList index) {
    return op_read(op, tensor, op_broadcast_index(op, tensor->shape, shape, index));
}

const IrNode *op_flatten_index(IrContext *ctx, IrList shape, IrList index) {
    const IrNode *position = ir_int64(ctx, 0);
    for (int i = 0; i < shape.count; i++)
        position = ir_add(ctx, ir_mul(ctx, position, shape.items[i]), index.items[i]);
    return position;
}

IrList op_unflatten_index(IrContext *ctx, IrList shape, const IrNode *position) {
    const IrNode **index = ARENA_ARRAY(ctx->arena, const IrNode *, shape.count + 1);
    for (int i = shape.count - 1; i > 0; i--) {
        /* An empty tensor is never indexed, but the expression must still be well formed. */
        const IrNode *extent = ir_is_int(shape.items[i], 0) ? ir_int64(ctx, 1) : shape.items[i];
        index[i] = ir_floor_mod(ctx, position, extent);
        position = ir_floor_div(ctx, position, extent);
    }
    index[0] = position;
    return (IrList){index, shape.count};
}

/* Finds the shortest runs at the start of two shapes that hold as many elements. */
static void match_runs(Op *op, IrList from, IrList to, int *from_count, int *to_count) {
    for (int total = 1; total < from.count + to.count; total++)
        for (int taken = 0; taken <= total; taken++) {
            *from_count = taken;
            *to_count = total - taken;
            if (*from_count <= from.count && *to_count <= to.count &&
                op_prove_equal(op, ir_product(op->ctx, ir_list_slice(from, 0, *from_count)),
                               ir_product(op->ctx, ir_list_slice(to, 0, *to_count))))
                return;
        }
    *from_count = from.count;
    *to_count = to.count;
}

/* Axes that are not merged or split keep a plain index. */
IrList op_reshape_index(Op *op, IrList from, IrList to, IrList index) {
    IrContext *ctx = op->ctx;
    if (ir_list_same(from, to))
        return index;
    IrVector source = {0};
    while (from.count) {
        int from_count, to_count;
        match_runs(op, from, to, &from_count, &to_count);
        const IrNode *position = op_flatten_index(ctx, ir_list_slice(to, 0, to_count), index);
        ir_push_all(ctx, &source,
                    op_unflatten_index(ctx, ir_list_slice(from, 0, from_count), position));
        from = ir_list_slice(from, from_count, from.count);
        to = ir_list_slice(to, to_count, to.count);
        index = ir_list_slice(index, to_count, index.count);
    }
    return ir_finish(source);
}

const IrNode *op_is_within(IrContext *ctx, const IrNode *position, const IrNode *extent) {
    return ir_and(ctx, ir_le(ctx, ir_int64(ctx, 0), position), ir_lt(ctx, position, extent));
}

const IrNode *op_clamp(IrContext *ctx, const IrNode *position, const IrNode *extent) {
    return ir_binary_int(ctx, IR_MAX, ir_min(ctx, position, ir_add_int(ctx, extent, -1)), 0);
}

const IrNode *op_checked(Op *op, const IrNode *position, const IrNode *extent, bool wraps) {
    IrContext *ctx = op->ctx;
    IrIndexCheck check = {ir_cast(ctx, DTYPE_INT64, position), extent,
                          wraps && dtype_is_signed(ir_dtype(position)),
                          ir_index_subject(ctx, op->span, op->info->name)};
    const IrNode *checked = ir_checked_index(ctx, check);
    /* A position that is provably sound must be plain by the time that fusion looks at it. */
    return ir_is_pure(position) ? op_simplify(op, checked) : checked;
}
