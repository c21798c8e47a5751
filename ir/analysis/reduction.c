/* The forms that the update of a reduction takes, for both its writers and its readers. */
#include "ir/analysis/reduction.h"

#include <math.h>

#include "ir/attribute.h"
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

/* The term of `X[i] = T.Select(condition, X[i], term)`, or NULL. */
static const IrNode *chosen_term(const IrStore *store, const IrNode **condition) {
    const IrSelect *select = ir_as_select(store->value);
    if (!select || store->mask || !loads_destination(select->if_true, store))
        return NULL;
    *condition = select->condition;
    return select->if_false;
}

static bool orders(const IrNode *condition, const IrNode *total, const IrNode *term) {
    const IrBinary *test = ir_as_binary(condition);
    return test && (test->op == IR_LT || test->op == IR_GT) &&
           ((test->left == total && test->right == term) ||
            (test->left == term && test->right == total));
}

static bool is_choice(IrContext *ctx, IrChoice *choice) {
    const IrNode *keeps_position = NULL, *is_better = NULL;
    choice->position_term = chosen_term(choice->position, &keeps_position);
    choice->extreme_term = chosen_term(choice->extreme, &is_better);
    const IrBinary *either = ir_as_operation(keeps_position, IR_OR);
    const IrBinary *tie = either ? ir_as_operation(either->right, IR_AND) : NULL;
    if (!tie || !choice->extreme_term || either->left != is_better)
        return false;
    const IrNode *extreme = ir_as_select(choice->extreme->value)->if_true;
    const IrNode *terms = ir_array(ctx, IR_LIST(ctx, choice->position_term, choice->extreme_term));
    return orders(is_better, extreme, choice->extreme_term) &&
           tie->left == ir_eq(ctx, extreme, choice->extreme_term) &&
           orders(tie->right, ir_as_select(choice->position->value)->if_true,
                  choice->position_term) &&
           choice->position->buffer->data != choice->extreme->buffer->data &&
           ir_walk(ctx, terms, stop_at_memory, (void *)choice->position->buffer->data) &&
           ir_walk(ctx, terms, stop_at_memory, (void *)choice->extreme->buffer->data);
}

bool ir_match_choice(IrContext *ctx, const IrNode *body, IrChoice *out) {
    IrList stores = ir_read_stores(ctx, body);
    if (stores.count != 2)
        return false;
    *out = (IrChoice){ir_as_store(stores.items[0]), ir_as_store(stores.items[1])};
    if (is_choice(ctx, out))
        return true;
    /* The extreme may be stored first only if the position was computed before that. */
    *out = (IrChoice){ir_as_store(stores.items[1]), ir_as_store(stores.items[0])};
    return ir_as_var(ir_as_store(ir_list_last(ir_collect(ctx, body, IR_STORE)))->value) &&
           is_choice(ctx, out);
}

static const IrNode *store_maximum(IrContext *ctx, const IrStore *store, const IrNode *term) {
    return ir_store(ctx, store->buffer, store->indices,
                    ir_max(ctx, ir_load(ctx, store->buffer, store->indices), term));
}

const IrNode *ir_choice_as_maxima(IrContext *ctx, const IrBlock *block) {
    IrChoice choice;
    if (!ir_match_choice(ctx, block->body, &choice))
        return &block->node;
    IrBlock plain = *block;
    plain.body =
        ir_sequence(ctx, IR_LIST(ctx, store_maximum(ctx, choice.position, choice.position_term),
                                 store_maximum(ctx, choice.extreme, choice.extreme_term)));
    return ir_commit(ctx, &plain.node);
}

const IrNode *ir_init_condition(IrContext *ctx, const IrBlock *block) {
    const IrNode *is_first = NULL;
    IR_EACH (IrAxis, axis, block->axes)
        if (axis->axis_kind == IR_AXIS_REDUCE)
            is_first = ir_and(ctx, is_first, ir_eq(ctx, &axis->var->node, axis->min));
    return is_first;
}
