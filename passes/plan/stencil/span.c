#include "passes/plan/stencil/span.h"

#include "ir/analysis/digit.h"
#include "ir/traversal/walk.h"
#include "support/integer.h"

/* An index that strays further, or moves faster, counts as lying anywhere. */
enum { REACH_LIMIT = 256, SCALE_LIMIT = 64, INDEX_SIZE_LIMIT = 200 };

static const Span anywhere = {.axis = SPAN_ANYWHERE};

static int64_t divide_up(int64_t a, int64_t b) { return -int_floor_div(-a, b); }

static bool is_near(ArithBounds bounds) {
    return bounds.min >= -REACH_LIMIT && bounds.max <= REACH_LIMIT && bounds.min <= bounds.max;
}

/* Proofs see through symbolic sizes that plain bounds do not. */
static int64_t upper_bound(IrContext *ctx, Arith *arith, const IrNode *value) {
    int64_t high = arith_bounds(arith, value).max, low = -REACH_LIMIT;
    if (high <= REACH_LIMIT)
        return int_max(high, -INT32_MAX);
    if (!arith_prove(arith, ir_binary_int(ctx, IR_LE, value, REACH_LIMIT)))
        return INT32_MAX;
    for (high = REACH_LIMIT; low < high;) {
        int64_t middle = int_floor_div(low + high, 2);
        if (arith_prove(arith, ir_binary_int(ctx, IR_LE, value, middle)))
            high = middle;
        else
            low = middle + 1;
    }
    return high;
}

static bool has_choice(IrContext *ctx, const IrNode *index) {
    IR_EACH (IrBinary, binary, ir_collect(ctx, index, IR_BINARY))
        if (binary->op == IR_MIN || binary->op == IR_MAX || binary->op == IR_FLOOR_DIV)
            return true;
    return ir_contains_kind(ctx, index, IR_SELECT);
}

static ArithBounds stray(IrContext *ctx, Arith *arith, const IrNode *index, const IrNode *base);

static ArithBounds stray_given(IrContext *ctx, Arith *arith, const IrNode *condition,
                               const IrNode *index, const IrNode *base) {
    int mark = arith_mark(arith);
    arith_assume(arith, condition);
    ArithBounds bounds = stray(ctx, arith, index, base);
    arith_restore(arith, mark);
    return bounds;
}

static ArithBounds stray_of_pair(IrContext *ctx, Arith *arith, const IrBinary *pair,
                                 const IrNode *base) {
    int64_t (*pick)(int64_t, int64_t) = pair->op == IR_MIN ? int_min : int_max;
    ArithBounds a = stray(ctx, arith, pair->left, base), b = stray(ctx, arith, pair->right, base);
    return (ArithBounds){pick(a.min, b.min), pick(a.max, b.max)};
}

/* Bounds index - base. Bounds beyond INT32_MAX stand for none. */
static ArithBounds stray(IrContext *ctx, Arith *arith, const IrNode *index, const IrNode *base) {
    index = ir_without_index_casts(index);
    const IrSelect *select = ir_as_select(index);
    const IrBinary *binary = ir_as_binary(index), *quotient = ir_as_operation(base, IR_FLOOR_DIV);
    if (select) {
        ArithBounds a = stray_given(ctx, arith, select->condition, select->if_true, base),
                    b = stray_given(ctx, arith, ir_not(ctx, select->condition), select->if_false,
                                    base);
        return (ArithBounds){int_min(a.min, b.min), int_max(a.max, b.max)};
    }
    if (binary && (binary->op == IR_MIN || binary->op == IR_MAX))
        return stray_of_pair(ctx, arith, binary, base);
    if (binary && (binary->op == IR_ADD || binary->op == IR_SUB) && has_choice(ctx, binary->left) &&
        !has_choice(ctx, binary->right)) {
        ArithBounds a = stray(ctx, arith, binary->left, base),
                    b = stray(ctx, arith,
                              binary->op == IR_ADD ? binary->right
                                                   : ir_mul_int(ctx, binary->right, -1),
                              ir_int64(ctx, 0));
        if (is_near(b))
            return (ArithBounds){a.min + b.min, a.max + b.max};
    }
    int64_t divisor = quotient ? ir_int_or(quotient->right, 0) : 0;
    if (binary && binary->op == IR_FLOOR_DIV && divisor && ir_is_int(binary->right, divisor)) {
        ArithBounds bounds = stray(ctx, arith, binary->left, quotient->left);
        if (is_near(bounds))
            return (ArithBounds){int_floor_div(bounds.min, divisor),
                                 divide_up(bounds.max, divisor)};
    }
    const IrNode *distance =
        arith_simplify(arith, ir_sub(ctx, ir_cast(ctx, DTYPE_INT64, index), base));
    return (ArithBounds){-upper_bound(ctx, arith, ir_mul_int(ctx, distance, -1)),
                         upper_bound(ctx, arith, distance)};
}

/* The one dimension of the reader whose variable `index` uses, or SPAN_ANYWHERE. */
static int only_axis(IrContext *ctx, const Stage *reader, const IrNode *index) {
    int axis = SPAN_ANYWHERE;
    for (int i = 0; i < reader->indices.count; i++)
        if (ir_as_var(reader->indices.items[i]) &&
            ir_contains(ctx, index, reader->indices.items[i])) {
            if (axis != SPAN_ANYWHERE)
                return SPAN_ANYWHERE;
            axis = i;
        }
    return axis;
}

/* The scales that the index may have: 1, and each literal that it multiplies or divides by. */
typedef VECTOR(Span) Scales;
static Scales likely_scales(IrContext *ctx, const IrNode *index, int axis) {
    Scales scales = {0};
    VECTOR_PUSH(ctx->arena, &scales, (Span){axis, 1, 1, 0, 0});
    IR_EACH (IrBinary, binary, ir_collect(ctx, index, IR_BINARY)) {
        int64_t factor = ir_int_or(binary->right, ir_int_or(binary->left, 0));
        if (factor > 1 && factor <= SCALE_LIMIT &&
            (binary->op == IR_MUL || binary->op == IR_FLOOR_DIV))
            VECTOR_PUSH(ctx->arena, &scales,
                        binary->op == IR_MUL ? (Span){axis, factor, 1, 0, 0}
                                             : (Span){axis, 1, factor, 0, 0});
    }
    return scales;
}

Span span_of(IrContext *ctx, Arith *arith, const Stage *reader, const IrNode *index) {
    int axis = only_axis(ctx, reader, index);
    if (axis == SPAN_ANYWHERE || !ir_is_pure(index) || index->size > INDEX_SIZE_LIMIT ||
        !dtype_is_signed(ir_dtype(index)) || ir_dtype(index).bits < 32)
        return anywhere;
    Span best = anywhere;
    Scales scales = likely_scales(ctx, index, axis);
    VECTOR_EACH (Span, scale, scales) {
        const IrNode *base = ir_binary_int(
            ctx, IR_FLOOR_DIV, ir_mul_int(ctx, reader->indices.items[axis], scale->multiplier),
            scale->divisor);
        ArithBounds bounds = stray(ctx, arith, index, base);
        if (is_near(bounds) &&
            (best.axis == SPAN_ANYWHERE || bounds.max - bounds.min < best.high - best.low))
            best = (Span){axis, scale->multiplier, scale->divisor, bounds.min, bounds.max};
    }
    return best;
}

Spans spans_identity(void) {
    Spans spans;
    for (int i = 0; i < STENCIL_RANK_LIMIT; i++)
        spans.along[i] = (Span){i, 1, 1, 0, 0};
    return spans;
}

Spans spans_union(Spans a, Spans b) {
    for (int i = 0; i < STENCIL_RANK_LIMIT; i++) {
        Span *span = &a.along[i], other = b.along[i];
        if (span->axis != other.axis || span->multiplier != other.multiplier ||
            span->divisor != other.divisor)
            span->axis = SPAN_ANYWHERE;
        span->low = int_min(span->low, other.low);
        span->high = int_max(span->high, other.high);
    }
    return a;
}

static Span compose(Span outer, Span inner) {
    if (outer.axis == SPAN_ANYWHERE)
        return anywhere;
    Span span = {outer.axis, outer.multiplier * inner.multiplier, outer.divisor * inner.divisor,
                 inner.low, inner.high};
    /* The outer quotient was rounded down, by less than one. */
    span.low +=
        int_floor_div(inner.multiplier * ((outer.low - 1) * outer.divisor + 1), span.divisor);
    span.high += divide_up(inner.multiplier * outer.high, inner.divisor);
    for (int64_t factor = int_min(span.multiplier, span.divisor); factor > 1; factor--)
        if (span.multiplier % factor == 0 && span.divisor % factor == 0) {
            span.multiplier /= factor;
            span.divisor /= factor;
        }
    return int_max(span.multiplier, span.divisor) <= SCALE_LIMIT &&
                   is_near((ArithBounds){span.low, span.high})
               ? span
               : anywhere;
}

Spans spans_compose(const Spans *outer, Spans inner) {
    for (Span *span = inner.along; span < inner.along + STENCIL_RANK_LIMIT; span++)
        if (span->axis != SPAN_ANYWHERE)
            *span = compose(outer->along[span->axis], *span);
    return inner;
}

int64_t span_length(Span span, int64_t count) {
    return divide_up(span.multiplier * (count - 1), span.divisor) + span.high - span.low + 1;
}
