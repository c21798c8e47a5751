#include "passes/stage/contraction.h"

#include "ir/attribute.h"
#include "ir/traversal/walk.h"

const IrBinary *contraction_product(const Stage *stage, const IrNode *term) {
    const IrBinary *product = ir_as_operation(term, IR_MUL);
    return stage->init && stage->reduction.combiner == IR_ADD && product &&
                   !ir_is_pure(product->left) && !ir_is_pure(product->right)
               ? product
               : NULL;
}

/* Takes a literal factor out of `*node`, and multiplies `*factor` by it. */
static void take_literal(IrContext *ctx, const IrNode **node, const IrNode **factor) {
    const IrBinary *product = ir_as_operation(*node, IR_MUL);
    for (int side = 0; product && side < 2; side++) {
        const IrNode *literal = side ? product->left : product->right;
        if (ir_as_int(literal) || ir_as_float(literal)) {
            *factor = *factor ? ir_mul(ctx, *factor, literal) : literal;
            *node = side ? product->right : product->left;
            return;
        }
    }
}

bool contraction_match_scaled(IrContext *ctx, const Stage *stage, ScaledProduct *out) {
    const IrNode *term = stage->value, *factor = NULL;
    take_literal(ctx, &term, &factor);
    const IrBinary *product = contraction_product(stage, term);
    if (!product)
        return false;
    *out = (ScaledProduct){product->left, product->right, factor};
    take_literal(ctx, &out->left, &out->factor);
    take_literal(ctx, &out->right, &out->factor);
    return out->factor;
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
    const IrBinary *product = contraction_product(stage, stage->value);
    if (!product || !stage->spatial.count || dtype_is_bool(ir_dtype(stage->value)))
        return false;
    bool swaps = ir_contains(ctx, product->left, IR_NODE(axes_last(stage->spatial)->var));
    *out = (Contraction){.left = swaps ? product->right : product->left,
                         .right = swaps ? product->left : product->right};
    return sort_axes(ctx, stage, out);
}

typedef struct {
    IrContext *ctx;
    IrList reduce;
    const IrNode *side, *excluded, *operand;
} OperandSearch;

static IrWalkStep visit_operand(const IrNode *node, void *state) {
    OperandSearch *search = state;
    IrContext *ctx = search->ctx;
    if (!ir_contains(ctx, node, search->side) || !axes_appear_in(ctx, node, search->reduce))
        return IR_WALK_SKIP;
    bool is_mixed = search->excluded && ir_contains(ctx, node, search->excluded);
    IR_EACH (IrNode, load, ir_collect(ctx, node, IR_LOAD))
        is_mixed |= !ir_contains(ctx, load, search->side);
    if (is_mixed)
        return ir_as_load(node) ? IR_WALK_SKIP : IR_WALK_ENTER;
    if (ir_is_pure(node) || dtype_is_bool(ir_dtype(node)))
        return IR_WALK_SKIP;
    search->operand = node;
    return IR_WALK_STOP;
}

/* The first part of `term` that moves with `side` and with the reduction, whose loads all move with
 * `side`, and that does not hold `excluded`. NULL if there is none. */
static const IrNode *find_operand(IrContext *ctx, const Stage *stage, const IrNode *term,
                                  const IrAxis *side, const IrNode *excluded) {
    OperandSearch search = {ctx, stage->reduce, axis_var(side), excluded};
    ir_walk(ctx, term, visit_operand, &search);
    return search.operand;
}

/* An operand under a lazy choice may not exist for every term, so it cannot be packed. */
static bool has_lazy_choice(IrContext *ctx, const IrNode *term, const IrNode *operand) {
    IR_EACH (IrSelect, select, ir_collect(ctx, term, IR_SELECT))
        if (select->is_lazy && ir_contains(ctx, &select->node, operand))
            return true;
    return false;
}

/* Takes `operand` out of the term. Returns false if there is none, or it cannot be packed. */
static bool take_operand(IrContext *ctx, Contraction *contraction, int side,
                         const IrNode *operand) {
    if (!operand || has_lazy_choice(ctx, contraction->term, operand))
        return false;
    *(side ? &contraction->right : &contraction->left) = operand;
    contraction->operands[side] = IR_NODE(ir_var(ctx, side ? "right" : "left", operand->type));
    contraction->term = ir_substitute(ctx, contraction->term, operand, contraction->operands[side]);
    return true;
}

static bool match_formula(IrContext *ctx, const Stage *stage, Contraction *out) {
    const IrAxis *column = axes_last(stage->spatial);
    *out = (Contraction){.term = stage->value};
    if (!stage->init || !column || dtype_is_bool(ir_dtype(stage->value)) ||
        !take_operand(ctx, out, 1, find_operand(ctx, stage, stage->value, column, NULL)))
        return false;
    /* The roles follow from all that the columns share. A column may also have a scale of its own.
     */
    IrList shared = IR_EMPTY;
    IR_EACH (IrNode, load, ir_collect(ctx, out->term, IR_LOAD))
        if (!ir_contains(ctx, load, axis_var(column)))
            shared = ir_list_append(ctx, shared, load);
        else if (axes_appear_in(ctx, load, stage->reduce))
            return false;
    out->left = ir_array(ctx, shared);
    if (!sort_axes(ctx, stage, out) || !axes_appear_in(ctx, out->left, out->rows))
        return false;
    const IrAxis *row = axes_last(axes_used_by(ctx, out->left, out->rows));
    const IrNode *left = find_operand(ctx, stage, out->term, row, out->operands[1]);
    /* Without one, the left operand stays in the term. */
    if (left && !axes_appear_in(ctx, left, out->columns))
        take_operand(ctx, out, 0, left);
    return true;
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
    const IrBinary *product = contraction_product(stage, term);
    return (product && product->left != product->right) ||
           match_formula(ctx, stage, &(Contraction){0});
}

bool contraction_is_separable(IrContext *ctx, const Stage *stage, const Contraction *contraction) {
    return !contraction->term || (contraction->operands[0] &&
                                  !axes_appear_in(ctx, contraction->term, stage_axes(ctx, stage)));
}

const IrNode *contraction_term(IrContext *ctx, const Contraction *contraction, const IrNode *left,
                               const IrNode *right) {
    if (!contraction->term)
        return ir_mul(ctx, left, right);
    const IrNode *term = ir_substitute(ctx, contraction->term, contraction->operands[1], right);
    return contraction->operands[0] ? ir_substitute(ctx, term, contraction->operands[0], left)
                                    : term;
}

/* Whether a factor depends on `axis` only through `group`. Otherwise the division picks a scale or
 * a word of some packed weights. */
static bool has_grouped_factor(IrContext *ctx, const Stage *stage, const IrBinary *group) {
    const IrBinary *product = ir_as_binary(stage->value);
    IR_EACH (IrNode, factor, IR_LIST(ctx, product->left, product->right))
        if (ir_contains(ctx, factor, &group->node) &&
            !ir_contains(ctx, ir_substitute(ctx, factor, &group->node, group->right), group->left))
            return true;
    return false;
}

void contraction_split_groups(IrContext *ctx, Arith *arith, Stage *stage) {
    if (!stage->init || !ir_as_operation(stage->value, IR_MUL))
        return;
    IR_EACH (IrBinary, division, ir_collect(ctx, stage->value, IR_BINARY)) {
        int position = ir_list_find(ir_axis_vars(ctx, stage->spatial), division->left);
        const IrAxis *axis = position < 0 ? NULL : ir_as_axis(stage->spatial.items[position]);
        int64_t size = ir_int_or(division->right, 0),
                extent = axis ? ir_int_or(axis->extent, 0) : 0;
        if (division->op != IR_FLOOR_DIV || size < 2 || extent <= size || extent % size ||
            !has_grouped_factor(ctx, stage, division))
            continue;
        const IrAxis *group = axis_create(arith, "group", ir_int64(ctx, extent / size)),
                     *member = axis_create(arith, "member", division->right);
        const IrNode *whole =
            ir_add(ctx, ir_mul_int(ctx, IR_NODE(group->var), size), IR_NODE(member->var));
        stage_substitute(ctx, stage, IR_LIST(ctx, division->left), IR_LIST(ctx, whole));
        stage->value = arith_simplify(arith, stage->value);
        stage->spatial =
            ir_list_insert(ctx, ir_list_with(ctx, stage->spatial, position, &member->node),
                           position, &group->node);
    }
}
