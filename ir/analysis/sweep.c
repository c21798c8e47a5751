/* Reads each index as a number in mixed radix, and checks that no digit is missing or repeated. */
#include "ir/analysis/sweep.h"

#include "ir/analysis/digit.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"

/* The values min + stride * [0, extent). */
typedef struct {
    const IrNode *min, *stride, *extent;
} Progression;

typedef struct {
    IrSpace space;
    IrList loops, conditions;
    IrLoopSet used;
    Map absorbed;
    Map base_extents; /* Of each expression that is cut into digits. */
    IrDigits digits;
} Sweeper;

static bool follow(Sweeper *sweeper, const IrNode *node, Progression *out);

static Progression make_range(Sweeper *sweeper, const IrNode *min, const IrNode *extent) {
    const IrNode *one = ir_int64(sweeper->space.ctx, 1);
    return (Progression){ir_cast(sweeper->space.ctx, DTYPE_INT64, min), one,
                         ir_index_math(&sweeper->space, IR_MUL, extent, one)};
}

static bool is_point(Progression progression) { return ir_is_int(progression.extent, 1); }

static bool is_fixed(Sweeper *sweeper, const IrNode *node) {
    return ir_is_known_index(node) && !ir_varies(&sweeper->space, node);
}

static bool follow_loop(Sweeper *sweeper, const IrVar *var, Progression *out) {
    int position = 0;
    while (ir_loop_at(sweeper->loops, position)->var != var)
        position++;
    const IrFor *loop = ir_loop_at(sweeper->loops, position);
    if (ir_has_loop(sweeper->used, position) || !is_fixed(sweeper, loop->min) ||
        !is_fixed(sweeper, loop->extent))
        return false;
    sweeper->used |= ir_only_loop(position);
    *out = make_range(sweeper, loop->min, loop->extent);
    return true;
}

static const IrNode *base_extent(Sweeper *sweeper, const IrNode *base) {
    const IrNode *extent = map_get(&sweeper->base_extents, base);
    if (extent)
        return extent;
    Progression whole;
    if (!follow(sweeper, base, &whole) || !ir_is_int(whole.min, 0) || !ir_is_int(whole.stride, 1))
        return NULL;
    map_put(sweeper->space.ctx->arena, &sweeper->base_extents, base, whole.extent);
    return whole.extent;
}

static bool follow_digit(Sweeper *sweeper, const IrNode *node, Progression *out) {
    IrSpace *space = &sweeper->space;
    IrDigit digit = ir_digit(space, node);
    const IrNode *total = digit.base == node ? NULL : base_extent(sweeper, digit.base);
    if (!total)
        return false;
    if (!digit.upper || ir_is_at_most(space, total, digit.upper))
        digit.upper = total;
    const IrNode *extent = ir_exact_quotient(space, digit.upper, digit.lower);
    if (!extent)
        return false;
    if (digit.lower != digit.upper)
        VECTOR_PUSH(space->ctx->arena, &sweeper->digits, digit);
    *out = make_range(sweeper, ir_int64(space->ctx, 0), extent);
    return true;
}

/* Whether each step of `high` is filled exactly by all of `low`. */
static bool fits_below(const IrSpace *space, Progression low, Progression high) {
    return high.stride == ir_index_math(space, IR_MUL, low.stride, low.extent) &&
           ir_is_at_most(space, ir_int64(space->ctx, 0), low.extent);
}

static bool follow_sum(Sweeper *sweeper, const IrBinary *sum, Progression *out) {
    IrSpace *space = &sweeper->space;
    Progression left, right;
    if (!follow(sweeper, sum->left, &left) || !follow(sweeper, sum->right, &right) ||
        (sum->op == IR_SUB && !is_point(right)))
        return false;
    if (is_point(left) || is_point(right)) {
        *out = is_point(left) ? right : left;
    } else {
        bool right_is_low = fits_below(space, right, left);
        if (!right_is_low && !fits_below(space, left, right))
            return false;
        out->stride = right_is_low ? right.stride : left.stride;
        out->extent = ir_index_math(space, IR_MUL, left.extent, right.extent);
    }
    out->min = ir_index_math(space, sum->op, left.min, right.min);
    return true;
}

static bool follow_product(Sweeper *sweeper, const IrBinary *product, Progression *out) {
    bool is_scaled_left = is_fixed(sweeper, product->right);
    const IrNode *factor = is_scaled_left ? product->right : product->left;
    if (!is_fixed(sweeper, factor) ||
        !follow(sweeper, is_scaled_left ? product->left : product->right, out))
        return false;
    out->min = ir_index_math(&sweeper->space, IR_MUL, out->min, factor);
    out->stride = ir_index_math(&sweeper->space, IR_MUL, out->stride, factor);
    return true;
}

/* Cuts the progression of `node` short at each condition `node < bound`. */
static void apply_limits(Sweeper *sweeper, const IrNode *node, Progression *progression) {
    IrSpace *space = &sweeper->space;
    IR_EACH (IrNode, condition, sweeper->conditions) {
        const IrBinary *limit = ir_as_operation(condition, IR_LT);
        if (!limit || ir_without_index_casts(limit->left) != node ||
            !is_fixed(sweeper, limit->right) || !ir_is_int(progression->stride, 1))
            continue;
        const IrNode *room = ir_index_math(space, IR_SUB, limit->right, progression->min);
        progression->extent = ir_is_at_most(space, room, progression->extent)
                                  ? room
                                  : ir_index_math(space, IR_MIN, progression->extent, room);
        map_add(space->ctx->arena, &sweeper->absorbed, condition);
    }
}

static bool follow_varying(Sweeper *sweeper, const IrNode *node, Progression *out) {
    if (node->kind == IR_VAR)
        return follow_loop(sweeper, ir_as_var(node), out);
    const IrBinary *binary = ir_as_binary(node);
    if (binary && (binary->op == IR_ADD || binary->op == IR_SUB))
        return follow_sum(sweeper, binary, out);
    if (binary && binary->op == IR_MUL)
        return follow_product(sweeper, binary, out);
    return follow_digit(sweeper, node, out);
}

static bool follow(Sweeper *sweeper, const IrNode *node, Progression *out) {
    if (!ir_is_known_index(node))
        return false;
    node = ir_without_index_casts(node);
    if (!ir_varies(&sweeper->space, node)) {
        *out = make_range(sweeper, node, ir_int64(sweeper->space.ctx, 1));
        return true;
    }
    if (!follow_varying(sweeper, node, out))
        return false;
    apply_limits(sweeper, node, out);
    return true;
}

/* Whether the digits of `base` run from 1 to its extent, with none left over. */
static bool digits_make_whole(Sweeper *sweeper, const IrNode *base, const IrNode *extent) {
    int count = 0;
    VECTOR_EACH (IrDigit, digit, sweeper->digits)
        count += digit->base == base;
    const IrNode *reached = ir_int64(sweeper->space.ctx, 1);
    for (; count > 0; count--) {
        const IrNode *next = NULL;
        VECTOR_EACH (IrDigit, digit, sweeper->digits)
            if (digit->base == base && digit->lower == reached)
                next = digit->upper;
        if (!next)
            return false;
        reached = next;
    }
    return reached == extent;
}

/* Replaces the variable of each loop that runs once by its start, and marks the rest as varying. */
static void drop_unit_loops(Sweeper *sweeper, IrList *values) {
    IrContext *ctx = sweeper->space.ctx;
    IrRewriter rewriter = {.ctx = ctx};
    for (int i = 0; i < sweeper->loops.count; i++) {
        const IrFor *loop = ir_loop_at(sweeper->loops, i);
        map_add(ctx->arena, &sweeper->space.varying, loop->var);
        if (ir_is_int(loop->extent, 1) && is_fixed(sweeper, loop->min)) {
            sweeper->used |= ir_only_loop(i);
            ir_replace(&rewriter, &loop->var->node, loop->min);
        }
    }
    if (!sweeper->used)
        return;
    *values = ir_rewrite_list(&rewriter, *values);
    sweeper->conditions = ir_rewrite_list(&rewriter, sweeper->conditions);
}

static void sort_conditions(Sweeper *sweeper, IrSweep *out) {
    IR_EACH (IrNode, condition, sweeper->conditions) {
        IrList *list = map_has(&sweeper->absorbed, condition)  ? &out->absorbed
                       : ir_varies(&sweeper->space, condition) ? &out->other
                                                               : &out->fixed;
        if (!ir_is_int(condition, 1))
            *list = ir_list_append(sweeper->space.ctx, *list, condition);
    }
}

bool ir_sweep(IrContext *ctx, Arith *arith, IrList loops, IrList values, IrList conditions,
              IrSweep *out) {
    if (loops.count > IR_LOOP_SET_LIMIT)
        return false;
    Sweeper sweeper = {.space = {ctx, arith, {0}}, .loops = loops, .conditions = conditions};
    drop_unit_loops(&sweeper, &values);
    IrVector box = {0};
    IR_EACH (IrNode, value, values) {
        Progression swept;
        if (!follow(&sweeper, value, &swept) || (!is_point(swept) && !ir_is_int(swept.stride, 1)))
            return false;
        ir_push(ctx, &box, &ir_range(ctx, swept.min, swept.extent)->node);
    }
    VECTOR_EACH (MapEntry, entry, sweeper.base_extents)
        if (!digits_make_whole(&sweeper, entry->key, entry->value))
            return false;
    *out = (IrSweep){.box = ir_finish(box), .used = sweeper.used, .values = values};
    sort_conditions(&sweeper, out);
    return true;
}
