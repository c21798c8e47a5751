/* Products of matrices and other contractions. */
#include <ctype.h>
#include <string.h>

#include "ir/ops/stage.h"
#include "ir/print.h"
#include "support/words.h"

static IrList batch_of(IrList shape) {
    return ir_list_slice(shape, 0, shape.count > 2 ? shape.count - 2 : 0);
}

static void require_inner_extents(Op *op, const IrNode *left, const IrNode *right) {
    if (!op_may_equal(op, left, right))
        op_fail(op, "cannot multiply shapes %s and %s: the inner dimensions %s and %s differ",
                op_show_shape(op, op->inputs[0].shape), op_show_shape(op, op->inputs[1].shape),
                ir_show(op->ctx, left), ir_show(op->ctx, right));
}

/* A vector stands for a row on the left and a column on the right, and adds no axis. */
static const IrType *matmul_type(Op *op) {
    IrContext *ctx = op->ctx;
    op_require_min_rank(op, 0, 1);
    op_require_min_rank(op, 1, 1);
    IrList left = op->inputs[0].shape, right = op->inputs[1].shape;
    require_inner_extents(op, ir_list_last(left), right.items[batch_of(right).count]);
    IrList shape = op_broadcast(op, batch_of(left), batch_of(right));
    if (left.count > 1)
        shape = ir_list_append(ctx, shape, left.items[left.count - 2]);
    if (right.count > 1)
        shape = ir_list_append(ctx, shape, ir_list_last(right));
    return op_tensor_type(op, op_product_dtype(op), shape);
}

static void matmul_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    IrList left = op->inputs[0].shape, right = op->inputs[1].shape;
    OpStage *stage = op_output_stage(op, 0);
    int batch_rank = stage->index.count - (left.count > 1) - (right.count > 1);
    IrList batch = ir_list_slice(stage->shape, 0, batch_rank);
    const IrNode *k = op_reduce_axis(stage, ir_list_last(left));

    IrList row = op_broadcast_index(op, batch_of(left), batch, stage->index);
    if (left.count > 1)
        row = ir_list_append(ctx, row, stage->index.items[batch_rank]);
    IrList column =
        ir_list_append(ctx, op_broadcast_index(op, batch_of(right), batch, stage->index), k);
    if (right.count > 1)
        column = ir_list_append(ctx, column, ir_list_last(stage->index));
    op_contract(stage, op_read(op, &op->inputs[0], ir_list_append(ctx, row, k)),
                op_read(op, &op->inputs[1], column));
}

static const IrType *linear_type(Op *op) {
    op_require_min_rank(op, 0, 1);
    IrList data = op->inputs[0].shape, weight = op->inputs[1].shape;
    if (weight.count != 1)
        op_require_rank(op, 1, 2);
    require_inner_extents(op, ir_list_last(data), ir_list_last(weight));
    IrList shape = ir_list_concat(op->ctx, ir_list_slice(data, 0, data.count - 1),
                                  ir_list_slice(weight, 0, weight.count - 1));
    if (op->input_count > 2)
        op_require_broadcast(op, op->inputs[2].shape, shape);
    return op_tensor_type(op, op_product_dtype(op), shape);
}

static void linear_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    IrList data = op->inputs[0].shape, shape = op->result->shape;
    bool has_bias = op->input_count > 2;
    OpStage *stage = has_bias ? op_stage(op, "product", shape) : op_output_stage(op, 0);
    const IrNode *k = op_reduce_axis(stage, ir_list_last(data));
    IrList row = ir_list_slice(stage->index, 0, data.count - 1);
    IrList feature = ir_list_slice(stage->index, row.count, shape.count);
    const OpTensor *product =
        op_contract(stage, op_read(op, &op->inputs[0], ir_list_append(ctx, row, k)),
                    op_read(op, &op->inputs[1], ir_list_append(ctx, feature, k)));
    if (!has_bias)
        return;
    stage = op_output_stage(op, 0);
    const IrNode *bias = op_read_broadcast(op, &op->inputs[2], shape, stage->index);
    op_compute(stage, op_combine(ctx, IR_ADD, op_read(op, product, stage->index),
                                 ir_cast(ctx, product->dtype, bias)));
}

static const IrType *outer_type(Op *op) {
    op_require_rank(op, 0, 1);
    op_require_rank(op, 1, 1);
    return op_tensor_type(op, op_common_dtype(op, 0, 2),
                          ir_list_concat(op->ctx, op->inputs[0].shape, op->inputs[1].shape));
}

static const IrNode *outer_element(Op *op, IrList index) {
    return op_combine(op->ctx, IR_MUL, op_read(op, &op->inputs[0], ir_list_slice(index, 0, 1)),
                      op_read(op, &op->inputs[1], ir_list_slice(index, 1, 2)));
}

/* ---- R.einsum ---- */

/* A label is a letter, or for an axis under "..." its distance from the last such axis, from 1. */
enum { MOST_ELLIPSIS_AXES = 32, LABEL_COUNT = 128 };

typedef struct {
    const char **operands; /* The labels of each operand's axes. */
    const char *output;
    const IrNode *extents[LABEL_COUNT];
    int uses[LABEL_COUNT];
    int ellipsis_rank;
} Einsum;

/* The labels of one term, in which "..." stands for `ellipsis_rank` axes. */
static const char *read_labels(Op *op, const char *term, size_t length, int ellipsis_rank) {
    char *labels = ARENA_ARRAY(op->ctx->arena, char, length + MOST_ELLIPSIS_AXES + 1),
         *end = labels;
    bool has_ellipsis = false;
    for (size_t i = 0; i < length; i++) {
        if (!has_ellipsis && words_has_prefix(term + i, "...")) {
            for (int back = ellipsis_rank; back > 0; back--)
                *end++ = (char)back;
            has_ellipsis = true;
            i += 2;
        } else if (term[i] > 0 && isalpha(term[i])) {
            *end++ = term[i];
        } else if (term[i] != ' ') {
            op_fail(op, "the subscripts '%s' are malformed", op_string(op, "subscripts"));
        }
    }
    return labels;
}

static void read_operand(Op *op, Einsum *einsum, int input, const char *term, size_t length) {
    IrList shape = op->inputs[input].shape;
    int hidden = shape.count - (int)strlen(read_labels(op, term, length, 0));
    const char *labels = read_labels(op, term, length, hidden > MOST_ELLIPSIS_AXES ? 0 : hidden);
    if ((int)strlen(labels) != shape.count)
        op_fail(op, "the subscripts '%.*s' do not fit shape %s", (int)length, term,
                op_show_shape(op, shape));
    einsum->operands[input] = labels;
    einsum->ellipsis_rank = hidden > einsum->ellipsis_rank ? hidden : einsum->ellipsis_rank;
    for (int i = 0; i < shape.count; i++) {
        const IrNode **extent = &einsum->extents[(int)labels[i]];
        IrList own = ir_list_slice(shape, i, i + 1);
        *extent = (*extent ? op_broadcast(op, IR_LIST(op->ctx, *extent), own) : own).items[0];
        einsum->uses[(int)labels[i]]++;
    }
}

/* With no "->", the result has the axes under "..." and then the letters that occur once. */
static const char *implicit_output(Op *op, const Einsum *einsum) {
    char *term = ARENA_ARRAY(op->ctx->arena, char, LABEL_COUNT), *end = term + 3;
    memset(term, '.', 3);
    for (int label = 'A'; label <= 'z'; label++)
        if (einsum->uses[label] == 1)
            *end++ = (char)label;
    return term;
}

static Einsum read_einsum(Op *op) {
    Einsum einsum = {.operands = ARENA_ARRAY(op->ctx->arena, const char *, op->input_count)};
    const char *text = op_string(op, "subscripts"), *term = text;
    for (int i = 0; i < op->input_count; i++) {
        size_t length = strcspn(term, ",-");
        bool is_last = i == op->input_count - 1;
        if (is_last == (term[length] == ','))
            op_fail(op, "the subscripts '%s' do not name %d operands", text, op->input_count);
        read_operand(op, &einsum, i, term, length);
        term += length + !is_last;
    }
    term = *term ? term + 2 * (term[1] == '>') : implicit_output(op, &einsum);
    einsum.output = read_labels(op, term, strlen(term), einsum.ellipsis_rank);
    for (const char *label = einsum.output; *label; label++)
        if (!einsum.uses[(int)*label] || strchr(label + 1, *label))
            op_fail(op, "the result's subscript '%c' is repeated or in no operand", *label);
    return einsum;
}

static IrList by_labels(IrContext *ctx, const IrNode *const *table, const char *labels) {
    IrVector items = {0};
    for (; *labels; labels++)
        ir_push(ctx, &items, table[(int)*labels]);
    return ir_finish(items);
}

static const IrType *einsum_type(Op *op) {
    Einsum einsum = read_einsum(op);
    return op_tensor_type(op, op_common_dtype(op, 0, op->input_count),
                          by_labels(op->ctx, einsum.extents, einsum.output));
}

static void einsum_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    Einsum einsum = read_einsum(op);
    OpStage *stage = op_output_stage(op, 0);
    const IrNode *positions[LABEL_COUNT] = {0}, *product = NULL;
    for (int i = 0; i < stage->index.count; i++)
        positions[(int)einsum.output[i]] = stage->index.items[i];
    for (int i = 0; i < op->input_count; i++) {
        const char *labels = einsum.operands[i];
        for (const char *label = labels; *label; label++)
            if (!positions[(int)*label])
                positions[(int)*label] = op_reduce_axis(stage, einsum.extents[(int)*label]);
        const IrNode *factor = op_widen(
            ctx, op_read_broadcast(op, &op->inputs[i], by_labels(ctx, einsum.extents, labels),
                                   by_labels(ctx, positions, labels)));
        product = product ? op_combine(ctx, IR_MUL, product, factor) : factor;
    }
    op_reduce(stage, IR_ADD, product);
}

OP_FAMILY(algebra) = {
    {"R.matmul", "x1, x2, out_dtype: dtype = 'void'", matmul_type, .kernel = matmul_kernel},
    {"R.linear", "data, weight, bias = None, out_dtype: dtype = 'void'", linear_type,
     .kernel = linear_kernel},
    {"R.outer", "x1, x2", outer_type, .element = outer_element},
    {"R.einsum", "operands: tensors, subscripts: str", einsum_type, .kernel = einsum_kernel},
    {0},
};
