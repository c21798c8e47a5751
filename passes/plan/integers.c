/* Chooses the instruction for a product of quantised operands, and how each is stored for it.
 *
 * An instruction wants levels of one sign or the other, and adding 128 to both a level and its zero
 * point changes the sign's convention but not the value. Zero points stay out of the inner loop:
 *     sum (a - za)(b - zb)  =  sum a b  -  za sum (b - zb)  -  zb sum a
 * So the planner prefers the signs under which those two corrections cost least. */
#include "ir/traversal/walk.h"
#include "passes/plan/steps.h"

static const ArithBounds NIBBLE = {0, 15};

bool plan_sums_integers(const Scheduler *scheduler, const Stage *stage, QuantizedProduct *out) {
    return stage->init && plan_may_reorder(scheduler, stage) &&
           quantized_match_product(scheduler->arith, stage, NULL, out);
}

void plan_integer_total(const Scheduler *scheduler, Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    QuantizedProduct product;
    if (!plan_sums_integers(scheduler, stage, &product) || product.group ||
        dtype_is_integer(ir_dtype(stage->total)))
        return;
    const IrNode *term =
        ir_mul(ctx, quantized_steps(ctx, product.left), quantized_steps(ctx, product.right));
    quantized_sum_in_integers(ctx, stage, &product, term, ir_int(ctx, DTYPE_INT32, 0));
}

static bool spans_at_most(ArithBounds range, ArithBounds room) {
    return range.max - range.min <= room.max - room.min;
}

/* Moves the levels into `room`, if they are not there. Returns false if it is too small. */
static bool store_as(Arith *arith, Quantized *operand, DType dtype, ArithBounds room) {
    int64_t offset = arith_bounds_within(operand->range, room) ? 0 : room.min - operand->range.min;
    *operand = quantized_shift(arith, *operand, offset, dtype);
    return arith_bounds_within(operand->range, room);
}

/* The right operand is stored in as few bits as it needs, and widened in registers. */
static bool store_right(Arith *arith, PlannedIntegers *plan) {
    Quantized *right = &plan->product.right;
    plan->has_nibbles = quantized_has_nibbles(*right);
    if (plan->has_nibbles)
        return store_as(arith, right, DTYPE_UINT8, NIBBLE);
    DType dtype = plan->right_dtype;
    if (dtype.bits > 8 && spans_at_most(right->range, arith_dtype_bounds(DTYPE_UINT8)))
        dtype = right->range.min < 0 ? DTYPE_INT8 : DTYPE_UINT8;
    return store_as(arith, right, dtype, arith_dtype_bounds(dtype));
}

static int64_t magnitude(ArithBounds range) { return int_max(-range.min, range.max); }

/* Gives the left operand to the instruction's operand `side`. */
static bool fit(Arith *arith, PlannedIntegers *plan, int side) {
    DType left = dot_operand(plan->instruction, side);
    plan->right_dtype = dot_operand(plan->instruction, !side);
    if (!store_as(arith, &plan->product.left, left, arith_dtype_bounds(left)) ||
        !store_right(arith, plan))
        return false;
    int64_t pair = 2 * magnitude(plan->product.left.range) * magnitude(plan->product.right.range);
    plan->longest_run =
        dot_total(plan->instruction).bits == 16 ? INT16_MAX / int_max(pair, 1) : INT32_MAX;
    return plan->longest_run >= 2;
}

/* Sums of the right operand are made ahead of time, but with groups they are more to load than the
 * scales. Sums of the left one, and a copy of it, each cost a pass over it. */
static int extra_work(const PlannedIntegers *plan) {
    const QuantizedProduct *product = &plan->product;
    return 4 * (product->group && !ir_is_int(product->left.zero, 0)) +
           2 * !ir_is_int(product->right.zero, 0) + !ir_as_load(product->left.level);
}

/* Words run along the longest reduce axis that is no window's, if there is one. */
static IrList order_terms(const Scheduler *scheduler, const Stage *stage, const IrNode *left) {
    IrContext *ctx = scheduler->ctx;
    IrList terms = plan_order_terms(scheduler, stage->reduce, operand_largest(ctx, left));
    int best = terms.count - 1;
    double longest = 0;
    for (int i = 0; i < terms.count; i++) {
        Stage along = {.reduce = ir_list_slice(terms, i, i + 1)};
        double length = size_estimate(ctx, along.reduce);
        if (length >= longest && !window_slides(ctx, &along, left, stage->spatial)) {
            best = i;
            longest = length;
        }
    }
    return axes_move_last(ctx, terms, best);
}

/* Tensor cores take bytes of either sign. A zero point costs nothing where the levels can take it
 * in, and groups, which they scale one instruction at a time, must have none. */
static bool store_as_bytes(Scheduler *scheduler, Quantized *operand, bool has_groups) {
    Arith *arith = scheduler->arith;
    ArithBounds zero = arith_bounds(arith, operand->zero),
                steps = {operand->range.min - zero.max, operand->range.max - zero.min};
    if (!ir_is_int(operand->zero, 0) &&
        arith_bounds_within(steps, arith_dtype_bounds(DTYPE_INT8)) &&
        (has_groups ||
         plan_reads_only_weights(scheduler, quantized_steps(scheduler->ctx, *operand)))) {
        const IrNode *level =
            ir_cast(scheduler->ctx, DTYPE_INT8, quantized_steps(scheduler->ctx, *operand));
        *operand =
            (Quantized){level, ir_int(scheduler->ctx, DTYPE_INT32, 0), operand->scale, steps};
    }
    DType dtype = operand->range.min < 0 ? DTYPE_INT8 : DTYPE_UINT8;
    return store_as(arith, operand, dtype, arith_dtype_bounds(dtype)) &&
           (!has_groups || ir_is_int(operand->zero, 0));
}

static bool fit_tensor_cores(Scheduler *scheduler, QuantizedProduct *product) {
    if (scheduler->is_in_parallel || !store_as_bytes(scheduler, &product->left, product->group) ||
        !store_as_bytes(scheduler, &product->right, product->group))
        return false;
    const GpuMultiply *instruction =
        target_gpu_multiply(scheduler->target->gpu, ir_dtype(product->left.level),
                            ir_dtype(product->right.level), DTYPE_INT32);
    return instruction && product->group % instruction->depth == 0;
}

bool plan_integer_tiles(Scheduler *scheduler, Stage stage, Contraction contraction, Group *out) {
    PlannedIntegers general = {contraction}, best = {0};
    if (contraction.term || !plan_sums_integers(scheduler, &stage, &general.product))
        return false;
    quantized_match_product(scheduler->arith, &stage, contraction.left, &general.product);
    if (scheduler->target->gpu) {
        bool fits = fit_tensor_cores(scheduler, &general.product);
        *out = (Group){METHOD_INTEGER_TILES, stage, .integers = general};
        return fits;
    }
    stage.reduce = order_terms(scheduler, &stage, general.product.left.level);
    IrList words = IR_LIST(scheduler->ctx, ir_list_last(stage.reduce));
    if (!axes_appear_in(scheduler->ctx, general.product.left.level, words) ||
        !axes_appear_in(scheduler->ctx, general.product.right.level, contraction.columns))
        return false;
    while ((general.instruction = target_next_dot(scheduler->target, general.instruction)))
        for (int side = 0; side < 2; side++) {
            PlannedIntegers plan = general;
            bool is_as_fast =
                !best.instruction ||
                (dtype_equal(dot_total(plan.instruction), dot_total(best.instruction)) &&
                 dot_operand(plan.instruction, 0).bits == best.right_dtype.bits);
            if (is_as_fast && fit(scheduler->arith, &plan, side) &&
                (!best.instruction || extra_work(&plan) < extra_work(&best)))
                best = plan;
        }
    *out = (Group){METHOD_INTEGER_TILES, stage, .integers = best};
    return best.instruction &&
           plan_choose_flag(scheduler, &stage, "choose_algorithm.integers", true);
}
