/* Numerical algorithms that no formula of other operators can say: the fast Fourier transform,
 * determinants and random numbers. */
#include "ir/ops/steps.h"

/* ---- R.fft ---- */

static const IrType *fft_type(Op *op) {
    IrContext *ctx = op->ctx;
    op_require_min_rank(op, 0, 1);
    op_require_shape(op, 1, op->inputs[0].shape);
    op_common_dtype(op, 0, 2);
    const IrNode *length = ir_list_last(op->inputs[0].shape);
    const IrNode *lower_bits = ir_binary(ctx, IR_BIT_AND, length, ir_add_int(ctx, length, -1));
    if (!op_may_hold(op, ir_binary_int(ctx, IR_EQ, lower_bits, 0)))
        op_fail(op, "the last dimension of %s must be a power of two",
                op_show_shape(op, op->inputs[0].shape));
    const IrNode *part = IR_NODE(op_same_type(op));
    return ir_tuple_type(ctx, IR_LIST(ctx, part, part));
}

/* One part of exp(-2 pi i k / length), for each k below half of the length. */
static const OpTensor *twiddles(Op *op, IrIntrinsicKind part, const IrNode *length) {
    IrContext *ctx = op->ctx;
    OpStage *stage =
        op_stage(op, "twiddle", IR_LIST(ctx, ir_binary_int(ctx, IR_FLOOR_DIV, length, 2)));
    const IrNode *turns = ir_div(ctx, ir_cast(ctx, DTYPE_FLOAT64, stage->index.items[0]),
                                 ir_cast(ctx, DTYPE_FLOAT64, length));
    return op_compute(stage, ir_cast(ctx, op_wide_dtype(op->inputs[0].dtype),
                                     ir_math(ctx, part, op_with(ctx, IR_MUL, turns, -2 * OP_PI))));
}

/* Stockham's form needs no bit reversal. Its passes read and write two copies in turn. */
static void fft_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    IrList shape = op->inputs[0].shape;
    int last = shape.count - 1;
    const IrNode *length = shape.items[last], *half = ir_binary_int(ctx, IR_FLOOR_DIV, length, 2);
    const IrNode *passes =
        ir_cast(ctx, DTYPE_INT64,
                ir_math(ctx, IR_INTRINSIC_POPCOUNT,
                        ir_binary_int(ctx, IR_MAX, ir_add_int(ctx, length, -1), 0)));
    const OpTensor *cosines = twiddles(op, IR_INTRINSIC_COS, length),
                   *sines = twiddles(op, IR_INTRINSIC_SIN, length);
    OpStage *stage = op_stage(op, "fft", ir_list_slice(shape, 0, last));
    const IrNode *pass = op_counter(ctx, "step"), *j = op_counter(ctx, "j");
    const IrNode *from = ir_binary_int(ctx, IR_FLOOR_MOD, pass, 2),
                 *to = ir_sub(ctx, ir_int64(ctx, 1), from);
    const IrNode *span = ir_binary(ctx, IR_SHIFT_LEFT, ir_int64(ctx, 1), pass);
    const IrNode *k = ir_binary(ctx, IR_BIT_AND, j, ir_add_int(ctx, span, -1));
    const IrNode *target = ir_sub(ctx, ir_mul_int(ctx, j, 2), k);
    IrList angle = IR_LIST(ctx, ir_mul(ctx, k, ir_binary(ctx, IR_SHIFT_RIGHT, half, pass)));

    const OpTensor *work[2];
    const IrNode *odd[2];
    for (int part = 0; part < 2; part++) {
        work[part] = op_scratch(stage, part ? "imaginary" : "real", cosines->dtype,
                                IR_LIST(ctx, ir_int64(ctx, 2), length));
        odd[part] = OP_OWN(stage, work[part], from, ir_add(ctx, j, half));
    }
    IrVector first = {0}, butterfly = {0}, final = {0};
    for (int part = 0; part < 2; part++) {
        const IrNode *turned = ir_binary(ctx, part ? IR_ADD : IR_SUB,
                                         ir_mul(ctx, odd[part], op_read(op, cosines, angle)),
                                         ir_mul(ctx, odd[!part], op_read(op, sines, angle)));
        const IrNode *even = OP_OWN(stage, work[part], from, j), *i = op_counter(ctx, "i"),
                     *o = op_counter(ctx, "i");
        ir_push(ctx, &first,
                op_for(ctx, i, length,
                       op_assign(ctx, OP_OWN(stage, work[part], ir_int64(ctx, 0), i),
                                 OP_OWN(stage, &op->inputs[part], i))));
        ir_push(ctx, &butterfly,
                op_assign(ctx, OP_OWN(stage, work[part], to, target), ir_add(ctx, even, turned)));
        ir_push(ctx, &butterfly,
                op_assign(ctx, OP_OWN(stage, work[part], to, ir_add(ctx, target, span)),
                          ir_sub(ctx, even, turned)));
        ir_push(ctx, &final,
                op_for(ctx, o, length,
                       op_assign(ctx, OP_OWN(stage, &op->outputs[part], o),
                                 OP_OWN(stage, work[part],
                                        ir_binary_int(ctx, IR_FLOOR_MOD, passes, 2), o))));
    }
    op_run(stage, OP_STEPS(ctx, ir_sequence(ctx, ir_finish(first)),
                           op_for(ctx, pass, passes,
                                  op_for(ctx, j, half, ir_sequence(ctx, ir_finish(butterfly)))),
                           ir_sequence(ctx, ir_finish(final))));
}

/* ---- R.det ---- */

static const IrType *determinant_type(Op *op) {
    op_require_min_rank(op, 0, 2);
    IrList shape = op->inputs[0].shape;
    if (!op_may_equal(op, shape.items[shape.count - 2], ir_list_last(shape)))
        op_fail(op, "the matrices of %s are not square", op_show_shape(op, shape));
    return op_with_shape(op, ir_list_slice(shape, 0, shape.count - 2));
}

/* Swaps row `k` with the later one that is largest in column `k`. A swap negates `product`. */
static const IrNode *choose_pivot(OpStage *stage, const OpTensor *matrix, const IrNode *k,
                                  const IrNode *product) {
    IrContext *ctx = stage->op->ctx;
    const IrNode *size = ir_list_last(matrix->shape), *i = op_counter(ctx, "i"),
                 *j = op_counter(ctx, "j");
    const IrNode *best = op_variable(stage, "best", DTYPE_INT64),
                 *held = op_variable(stage, "held", DTYPE_FLOAT64);
    const IrNode *row = ir_add(ctx, k, i), *upper = OP_OWN(stage, matrix, k, j),
                 *lower = OP_OWN(stage, matrix, best, j);
    const IrNode *is_larger =
        ir_lt(ctx, ir_math(ctx, IR_INTRINSIC_FABS, OP_OWN(stage, matrix, best, k)),
              ir_math(ctx, IR_INTRINSIC_FABS, OP_OWN(stage, matrix, row, k)));
    const IrNode *swap = OP_STEPS(ctx, op_assign(ctx, held, upper), op_assign(ctx, upper, lower),
                                  op_assign(ctx, lower, held));
    return OP_STEPS(ctx, op_assign(ctx, best, k),
                    op_for(ctx, i, ir_sub(ctx, size, k),
                           ir_if(ctx, is_larger, op_assign(ctx, best, row), NULL)),
                    ir_if(ctx, ir_ne(ctx, best, k),
                          OP_STEPS(ctx, op_for(ctx, j, size, swap),
                                   op_assign(ctx, product, op_with(ctx, IR_MUL, product, -1))),
                          NULL));
}

/* Gaussian elimination in float64. The determinant is the product of the pivots. */
static void determinant_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    OpStage *copy = op_stage(op, "matrix", op->inputs[0].shape), *stage = op_output_stage(op, 0);
    const OpTensor *matrix =
        op_compute(copy, ir_cast(ctx, DTYPE_FLOAT64, op_read(op, &op->inputs[0], copy->index)));
    const IrNode *size = ir_list_last(matrix->shape),
                 *product = op_variable(stage, "product", DTYPE_FLOAT64);
    const IrNode *k = op_counter(ctx, "k"), *i = op_counter(ctx, "i"), *j = op_counter(ctx, "j");
    const IrNode *next = ir_add_int(ctx, k, 1), *rest = ir_sub(ctx, size, next);
    const IrNode *row = ir_add(ctx, next, i), *column = ir_add(ctx, next, j);
    const IrNode *pivot = OP_OWN(stage, matrix, k, k), *factor = OP_OWN(stage, matrix, row, k),
                 *element = OP_OWN(stage, matrix, row, column);
    const IrNode *subtract = op_assign(
        ctx, element, ir_sub(ctx, element, ir_mul(ctx, factor, OP_OWN(stage, matrix, k, column))));
    const IrNode *eliminate =
        op_for(ctx, i, rest,
               OP_STEPS(ctx, op_assign(ctx, factor, ir_div(ctx, factor, pivot)),
                        op_for(ctx, j, rest, subtract)));
    const IrNode *step = OP_STEPS(ctx, choose_pivot(stage, matrix, k, product),
                                  op_assign(ctx, product, ir_mul(ctx, product, pivot)),
                                  ir_if(ctx, op_with(ctx, IR_NE, pivot, 0), eliminate, NULL));
    op_run(stage,
           OP_STEPS(ctx, op_assign(ctx, product, ir_int64(ctx, 1)), op_for(ctx, k, size, step),
                    op_write(op, stage->target, stage->index, product)));
}

/* ---- R.random_uniform ---- */

static const IrType *random_type(Op *op) {
    DType dtype = op_dtype(op, "dtype", DTYPE_FLOAT32);
    if (!dtype_equal(dtype, DTYPE_FLOAT32) && !dtype_equal(dtype, DTYPE_FLOAT64))
        op_fail(op, "the dtype must be float32 or float64");
    return op_tensor_type(op, dtype, op->inputs[0].shape);
}

static const IrNode *times(IrContext *ctx, const IrNode *bits, uint64_t factor) {
    return ir_binary_int(ctx, IR_MUL, bits, (int64_t)factor);
}

static const IrNode *folded(IrContext *ctx, const IrNode *bits, int shift) {
    return ir_binary(ctx, IR_BIT_XOR, bits, ir_binary_int(ctx, IR_SHIFT_RIGHT, bits, shift));
}

/* The finaliser of the generator SplitMix64. */
static const IrNode *scrambled(IrContext *ctx, const IrNode *bits) {
    bits = times(ctx, folded(ctx, bits, 30), 0xBF58476D1CE4E5B9);
    return folded(ctx, times(ctx, folded(ctx, bits, 27), 0x94D049BB133111EB), 31);
}

/* Element i is the output i + 1 of SplitMix64, which needs none of the earlier ones. It keeps as
 * many bits as the dtype holds exactly, so it lies in [0, 1). */
static const IrNode *random_element(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    DType dtype = op->result->dtype, word = {DTYPE_CODE_UINT, 64, 1};
    int digits = dtype.bits == 64 ? 53 : 24;
    const IrNode *count =
        ir_cast(ctx, word, ir_add_int(ctx, op_flatten_index(ctx, op->result->shape, index), 1));
    const IrNode *state =
        ir_add_int(ctx, times(ctx, count, 0x9E3779B97F4A7C15), op_int(op, "seed"));
    const IrNode *kept = ir_binary_int(ctx, IR_SHIFT_RIGHT, scrambled(ctx, state), 64 - digits);
    return op_with(ctx, IR_MUL, ir_cast(ctx, dtype, kept), 1 / (double)((int64_t)1 << digits));
}

OP_FAMILY(numeric) = {
    {"R.fft", "real, imaginary", fft_type, .kernel = fft_kernel, .traits = OP_FLOATS},
    {"R.det", "x", determinant_type, .kernel = determinant_kernel, .traits = OP_FLOATS},
    {"R.random_uniform", "shape: shape, seed: int, dtype: dtype = 'float32'", random_type,
     .element = random_element},
    {0},
};
