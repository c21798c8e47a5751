/* Symbolic bounds of an index while some variables sweep their ranges. */
#include "ir/arith/polynomial.h"
#include "ir/traversal/walk.h"

/* A larger expression gets constant bounds. */
enum { SIZE_LIMIT = 2000 };

typedef struct {
    IrContext *ctx;
    Arith *arith;
    const Map *ranges;
} Sweep;

static IrWalkStep stop_at_swept(const IrNode *node, void *ranges) {
    return ir_as_var(node) && map_has(ranges, node) ? IR_WALK_STOP : IR_WALK_ENTER;
}

static bool is_fixed(const Sweep *sweep, const IrNode *node) {
    return ir_is_pure(node) && ir_walk(sweep->ctx, node, stop_at_swept, (void *)sweep->ranges);
}

static bool has_sign(const Sweep *sweep, IrOperator op, const IrNode *value) {
    return value && arith_prove(sweep->arith, ir_binary_int(sweep->ctx, op, value, 0));
}

static const IrNode *both(const Sweep *sweep, IrOperator op, const IrNode *a, const IrNode *b) {
    return a && b ? ir_binary(sweep->ctx, op, a, b) : NULL;
}

static const IrNode *either(const Sweep *sweep, IrOperator op, const IrNode *a, const IrNode *b) {
    return a && b ? ir_binary(sweep->ctx, op, a, b) : a ? a : b;
}

static ArithInterval constant_interval(const Sweep *sweep, const IrNode *node) {
    ArithBounds bounds = arith_bounds(sweep->arith, node);
    DType dtype = dtype_element(ir_dtype(node));
    /* A huge bound says little, and arithmetic on it would overflow. */
    int64_t limit = (int64_t)1 << (dtype.bits > 32 ? 40 : 20);
    bool has_min = bounds.min > -limit, has_max = bounds.max < limit;
    return (ArithInterval){has_min ? ir_int(sweep->ctx, dtype, bounds.min) : NULL,
                           has_max ? ir_int(sweep->ctx, dtype, bounds.max) : NULL};
}

static ArithInterval interval_of(const Sweep *sweep, const IrNode *node);

static ArithInterval product_interval(const Sweep *sweep, ArithInterval a, ArithInterval b) {
    if (a.min && a.min == a.max && b.min != b.max)
        return product_interval(sweep, b, a);
    bool is_factor = b.min == b.max;
    if (has_sign(sweep, IR_GE, b.min) && (is_factor || has_sign(sweep, IR_GE, a.min)))
        return (ArithInterval){both(sweep, IR_MUL, a.min, b.min),
                               both(sweep, IR_MUL, a.max, b.max)};
    if (is_factor && has_sign(sweep, IR_LE, b.min))
        return (ArithInterval){both(sweep, IR_MUL, a.max, b.min),
                               both(sweep, IR_MUL, a.min, b.min)};
    return (ArithInterval){0};
}

static ArithInterval division_interval(const Sweep *sweep, IrOperator op, ArithInterval a,
                                       ArithInterval b) {
    if (b.min != b.max || !has_sign(sweep, IR_GE, b.min))
        return (ArithInterval){0};
    const IrNode *first = both(sweep, IR_FLOOR_DIV, a.min, b.min),
                 *last = both(sweep, IR_FLOOR_DIV, a.max, b.min);
    if (op == IR_FLOOR_DIV)
        return (ArithInterval){first, last};
    if (first && last && arith_prove_equal(sweep->arith, first, last))
        return (ArithInterval){both(sweep, op, a.min, b.min), both(sweep, op, a.max, b.min)};
    return (ArithInterval){ir_int(sweep->ctx, ir_dtype(b.min), 0),
                           ir_add_int(sweep->ctx, b.min, -1)};
}

static ArithInterval binary_interval(const Sweep *sweep, const IrBinary *binary) {
    IrOperator op = binary->op;
    ArithInterval a = interval_of(sweep, binary->left), b = interval_of(sweep, binary->right);
    switch (op) {
    case IR_ADD:
        return (ArithInterval){both(sweep, op, a.min, b.min), both(sweep, op, a.max, b.max)};
    case IR_SUB:
        return (ArithInterval){both(sweep, op, a.min, b.max), both(sweep, op, a.max, b.min)};
    case IR_MUL:
        return product_interval(sweep, a, b);
    case IR_FLOOR_DIV:
    case IR_FLOOR_MOD:
        return division_interval(sweep, op, a, b);
    case IR_MIN:
        return (ArithInterval){both(sweep, op, a.min, b.min), either(sweep, op, a.max, b.max)};
    case IR_MAX:
        return (ArithInterval){either(sweep, op, a.min, b.min), both(sweep, op, a.max, b.max)};
    default:
        return (ArithInterval){0};
    }
}

static ArithInterval structural_interval(const Sweep *sweep, const IrNode *node) {
    IrContext *ctx = sweep->ctx;
    const IrRange *range = map_get(sweep->ranges, node);
    if (range) {
        const IrNode *last = ir_add_int(ctx, ir_add(ctx, range->min, range->extent), -1);
        return (ArithInterval){interval_of(sweep, range->min).min,
                               interval_of(sweep, arith_simplify(sweep->arith, last)).max};
    }
    DType dtype = ir_dtype(node);
    if (!dtype_is_signed(dtype) || dtype.bits < 32 || node->size > SIZE_LIMIT)
        return (ArithInterval){0};
    if (ir_as_binary(node))
        return binary_interval(sweep, ir_as_binary(node));
    if (ir_as_broadcast(node))
        return interval_of(sweep, ir_as_broadcast(node)->value);
    if (ir_as_cast(node) && dtype_is_signed(ir_dtype(ir_as_cast(node)->value)) &&
        ir_dtype(ir_as_cast(node)->value).bits < dtype.bits)
        return interval_of(sweep, ir_as_cast(node)->value);
    const IrSelect *select = ir_as_select(node);
    const IrRamp *ramp = ir_as_ramp(node);
    if (!select && !ramp)
        return (ArithInterval){0};
    ArithInterval a = interval_of(sweep, select ? select->if_true : ramp->base);
    ArithInterval b = interval_of(
        sweep, select ? select->if_false
                      : ir_add(ctx, ramp->base, ir_mul_int(ctx, ramp->stride, ramp->lanes - 1)));
    return (ArithInterval){both(sweep, IR_MIN, a.min, b.min), both(sweep, IR_MAX, a.max, b.max)};
}

static const IrNode *finish_end(const Sweep *sweep, const IrNode *node, const IrNode *end) {
    return end ? arith_simplify(sweep->arith,
                                ir_cast(sweep->ctx, dtype_element(ir_dtype(node)), end))
               : NULL;
}

static ArithInterval interval_of(const Sweep *sweep, const IrNode *node) {
    if (ir_dtype(node).lanes == 1 && is_fixed(sweep, node))
        return (ArithInterval){node, node};
    ArithInterval interval = structural_interval(sweep, node);
    ArithInterval fallback =
        interval.min && interval.max ? interval : constant_interval(sweep, node);
    return (ArithInterval){finish_end(sweep, node, interval.min ? interval.min : fallback.min),
                           finish_end(sweep, node, interval.max ? interval.max : fallback.max)};
}

ArithInterval arith_interval(Arith *arith, const IrNode *expression, const Map *ranges) {
    return interval_of(&(Sweep){arith->ctx, arith, ranges}, arith_simplify(arith, expression));
}
