/* The forms that the update of a reduction takes, for both its writers and its readers. */
#include "ir/analysis/reduction.h"

#include <math.h>

#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"

/* Substituting lets can double a body for each. */
enum { LARGEST_BODY = 2500 };

IrList ir_read_stores(IrContext *ctx, const IrNode *body) {
    for (const IrLet *let; (let = ir_as_let(body));) {
        if (let->value->effects & IR_HAS_EFFECT || body->size > LARGEST_BODY)
            return IR_EMPTY;
        body = ir_substitute(ctx, let->body, &let->var->node, let->value);
    }
    IR_EACH (IrNode, statement, ir_statements(ctx, body))
        if (!ir_as_store(statement) || ir_as_store(statement)->value->effects & IR_HAS_EFFECT)
            return IR_EMPTY;
    return ir_statements(ctx, body);
}

static bool loads_destination(const IrNode *node, const IrStore *store) {
    const IrLoad *load = ir_as_load(node);
    return load && load->buffer == store->buffer && load->mask == store->mask &&
           ir_list_same(load->indices, store->indices);
}

/* Returns the `rest` of T.Select(T.isnan(X[i]), X[i], rest), or NULL for another form. */
static const IrNode *without_nan_guard(const IrStore *store) {
    const IrSelect *select = ir_as_select(store->value);
    const IrIntrinsic *test = select ? ir_as_intrinsic(select->condition) : NULL;
    bool is_guard = test && test->intrinsic == IR_INTRINSIC_ISNAN &&
                    test->arguments.items[0] == select->if_true &&
                    loads_destination(select->if_true, store);
    return is_guard ? select->if_false : NULL;
}

static IrWalkStep stop_at_memory(const IrNode *node, void *data) {
    const IrLoad *load = ir_as_load(node);
    bool touches = node == data || (load && load->buffer->data == data);
    return touches ? IR_WALK_STOP : IR_WALK_ENTER;
}

bool ir_match_reduction(IrContext *ctx, const IrStore *store, IrReduction *out) {
    const IrNode *guarded = without_nan_guard(store);
    const IrBinary *update = ir_as_binary(guarded ? guarded : store->value);
    if (!update)
        return false;
    bool is_extreme = update->op == IR_MIN || update->op == IR_MAX;
    if (!is_extreme && update->op != IR_ADD && update->op != IR_MUL)
        return false;
    bool term_is_first = !loads_destination(update->left, store);
    if (term_is_first && !loads_destination(update->right, store))
        return false;
    if (guarded && (term_is_first || !is_extreme))
        return false;
    const IrNode *term = term_is_first ? update->left : update->right;
    if (!ir_walk(ctx, term, stop_at_memory, (void *)store->buffer->data))
        return false;
    *out = (IrReduction){update->op, guarded != NULL, term_is_first, term};
    return true;
}

const IrNode *ir_combine(IrContext *ctx, IrReduction reduction, const IrNode *accumulator,
                         const IrNode *term) {
    if (reduction.term_is_first)
        return ir_binary(ctx, reduction.combiner, term, accumulator);
    const IrNode *combined = ir_binary(ctx, reduction.combiner, accumulator, term);
    if (!reduction.keeps_nan || !dtype_is_float(ir_dtype(accumulator)))
        return combined;
    /* T.min and T.max give their second operand on NaN, so only the first needs a test. */
    return ir_select(ctx, ir_math(ctx, IR_INTRINSIC_ISNAN, accumulator), accumulator, combined);
}

const IrNode *ir_reduction_identity(IrContext *ctx, IrReduction reduction, DType dtype) {
    if (reduction.combiner == IR_ADD || reduction.combiner == IR_MUL)
        return ir_int(ctx, dtype, reduction.combiner == IR_MUL);
    bool is_minimum = reduction.combiner == IR_MIN;
    if (dtype_is_float(dtype))
        return ir_float(ctx, dtype, is_minimum ? INFINITY : -INFINITY);
    return is_minimum ? ir_highest(ctx, dtype) : ir_lowest(ctx, dtype);
}

const IrNode *ir_init_condition(IrContext *ctx, const IrBlock *block) {
    const IrNode *is_first = NULL;
    IR_EACH (IrAxis, axis, block->axes)
        if (axis->axis_kind == IR_AXIS_REDUCE)
            is_first = ir_and(ctx, is_first, ir_eq(ctx, &axis->var->node, axis->min));
    return is_first;
}
