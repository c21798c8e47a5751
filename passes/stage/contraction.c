#include "passes/stage/contraction.h"

#include "ir/attribute.h"
#include "ir/traversal/walk.h"

static const IrBinary *as_product(const Stage *stage, const IrNode *term) {
    const IrBinary *product = ir_as_operation(term, IR_MUL);
    return stage->init && stage->reduction.combiner == IR_ADD && product &&
                   !ir_is_pure(product->left) && !ir_is_pure(product->right)
               ? product
               : NULL;
}

/* Gives each spatial axis its role, by the operands that depend on it. */
static bool sort_axes(IrContext *ctx, const Stage *stage, Contraction *out) {
    for (int i = stage->spatial.count - 1; i >= 0; i--) {
        const IrAxis *axis = ir_as_axis(stage->spatial.items[i]);
        bool is_left = ir_contains(ctx, out->left, IR_NODE(axis->var)),
             is_right = ir_contains(ctx, out->right, IR_NODE(axis->var));
        bool is_trailing = !out->rows.count && !out->batch.count;
        IrList *role = !is_right                 ? &out->rows
                       : !is_left && is_trailing ? &out->columns
                                                 : &out->batch;
        *role = ir_list_insert(ctx, *role, 0, &axis->node);
    }
    return out->columns.count > 0;
}

bool contraction_match(IrContext *ctx, const Stage *stage, Contraction *out) {
    const IrBinary *product = as_product(stage, stage->value);
    if (!product || !stage->spatial.count || dtype_is_bool(ir_dtype(stage->value)))
        return false;
    bool swaps = ir_contains(ctx, product->left, IR_NODE(stage_last(stage->spatial)->var));
    *out = (Contraction){.left = swaps ? product->right : product->left,
                         .right = swaps ? product->left : product->right};
    return sort_axes(ctx, stage, out);
}

typedef struct {
    IrContext *ctx;
    IrList reduce;
    const IrNode *column, *right;
} OperandSearch;

/* Finds the first part of a term that moves with the column and with the reduction, and whose
 * loads all move with the column. */
static IrWalkStep find_right_operand(const IrNode *node, void *state) {
    OperandSearch *search = state;
    if (!ir_contains(search->ctx, node, search->column) ||
        !stage_uses_any(search->ctx, node, search->reduce))
        return IR_WALK_SKIP;
    IR_EACH (IrNode, load, ir_collect(search->ctx, node, IR_LOAD))
        if (!ir_contains(search->ctx, load, search->column))
            return ir_as_load(node) ? IR_WALK_SKIP : IR_WALK_ENTER;
    search->right = node;
    return IR_WALK_STOP;
}

/* An operand under a lazy choice may not exist for every term, so it cannot be packed. */
static bool has_lazy_choice(IrContext *ctx, const IrNode *term, const IrNode *operand) {
    IR_EACH (IrSelect, select, ir_collect(ctx, term, IR_SELECT))
        if (select->is_lazy && ir_contains(ctx, &select->node, operand))
            return true;
    return false;
}

static bool match_formula(IrContext *ctx, const Stage *stage, Contraction *out) {
    if (!stage->init || !stage->spatial.count || dtype_is_bool(ir_dtype(stage->value)))
        return false;
    OperandSearch search = {ctx, stage->reduce, IR_NODE(stage_last(stage->spatial)->var)};
    ir_walk(ctx, stage->value, find_right_operand, &search);
    if (!search.right || ir_is_pure(search.right) || dtype_is_bool(ir_dtype(search.right)))
        return false;
    const IrNode *placeholder = IR_NODE(ir_var(ctx, "right", search.right->type));
    const IrNode *term = ir_substitute(ctx, stage->value, search.right, placeholder);
    /* The left operand is what the columns share. A column may also have a scale of its own. */
    IrList shared = IR_EMPTY;
    IR_EACH (IrNode, load, ir_collect(ctx, term, IR_LOAD))
        if (!ir_contains(ctx, load, search.column))
            shared = ir_list_append(ctx, shared, load);
        else if (stage_uses_any(ctx, load, stage->reduce))
            return false;
    *out = (Contraction){
        .left = ir_array(ctx, shared), .right = search.right, .placeholder = placeholder};
    bool is_contraction = !has_lazy_choice(ctx, term, placeholder) && sort_axes(ctx, stage, out) &&
                          stage_uses_any(ctx, out->left, out->rows);
    out->left = term;
    return is_contraction;
}

/* In a * b * scale[0], the outer product has no rows, and the formula is the better reading. */
bool contraction_match_any(IrContext *ctx, const Stage *stage, Contraction *out) {
    bool is_product = contraction_match(ctx, stage, out);
    Contraction formula;
    if ((is_product && out->rows.count) || !match_formula(ctx, stage, &formula))
        return is_product;
    *out = formula;
    return true;
}

bool contraction_combines_operands(IrContext *ctx, const Stage *stage) {
    const IrNode *term = stage->value;
    while (ir_as_cast(term))
        term = ir_as_cast(term)->value;
    const IrBinary *product = as_product(stage, term);
    return (product && product->left != product->right) ||
           match_formula(ctx, stage, &(Contraction){0});
}

const IrNode *contraction_term(IrContext *ctx, const Contraction *contraction, const IrNode *left,
                               const IrNode *right) {
    return contraction->placeholder ? ir_substitute(ctx, left, contraction->placeholder, right)
                                    : ir_mul(ctx, left, right);
}

void contraction_split_groups(IrContext *ctx, Arith *arith, Stage *stage) {
    if (!stage->init || !ir_as_operation(stage->value, IR_MUL))
        return;
    IR_EACH (IrBinary, division, ir_collect(ctx, stage->value, IR_BINARY)) {
        int position = ir_list_find(ir_axis_vars(ctx, stage->spatial), division->left);
        const IrAxis *axis = position < 0 ? NULL : ir_as_axis(stage->spatial.items[position]);
        int64_t size = ir_int_or(division->right, 0),
                extent = axis ? ir_int_or(axis->extent, 0) : 0;
        if (division->op != IR_FLOOR_DIV || size < 2 || extent <= size || extent % size)
            continue;
        const IrAxis *group = stage_axis(ctx, arith, "group", ir_int64(ctx, extent / size)),
                     *member = stage_axis(ctx, arith, "member", division->right);
        const IrNode *whole =
            ir_add(ctx, ir_mul_int(ctx, IR_NODE(group->var), size), IR_NODE(member->var));
        stage_substitute(ctx, stage, IR_LIST(ctx, division->left), IR_LIST(ctx, whole));
        stage->value = arith_simplify(arith, stage->value);
        stage->spatial =
            ir_list_insert(ctx, ir_list_with(ctx, stage->spatial, position, &member->node),
                           position, &group->node);
    }
}
