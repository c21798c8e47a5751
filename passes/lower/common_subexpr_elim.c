/* Binds each pure expression that is computed more than once, at the innermost statement that holds
 * all its uses:
 *     B[i * 8 + j] = A[i * 8 + j]    =>    shared = i * 8 + j; B[shared] = A[shared]
 * Expressions are interned, so equal ones are found by identity. Integer sums and products also
 * count as equal if they are one polynomial, as (i + j) * 8 and j * 8 + i * 8 are. */
#include "ir/arith/arith.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "passes/lower/conditions.h"
#include "passes/pass.h"

/* Multiplying out a larger expression may take long. */
enum { LARGEST_POLYNOMIAL = 64 };

typedef struct Place Place;
struct Place {
    const Place *parent;
    const IrNode *statement;
    int depth;
};

typedef struct {
    const IrNode *node;
    const Place *place; /* Holds all its uses. */
    int uses;           /* Counted up to two. */
    bool may_trap;
} Expression;

typedef struct {
    IrContext *ctx;
    const Place *place;
    Expression *user; /* The expression whose operands are being visited. */
    Map expressions;  /* From each way of writing one. */
    Arith *arith;
    Map unknowns;    /* From an operand of a polynomial to the variable that stands for it. */
    Map polynomials; /* From one that is multiplied out to its Expression. */
    VECTOR(Expression *) operands_first;
    Map vars;     /* From a shared expression to its variable. */
    Map bindings; /* From a statement to an IrVector of the expressions bound there, users first. */
} Eliminator;

/* Shapes, attributes and the heads of blocks stay as they are written. */
static bool is_computed(const IrNode *node) {
    return node->kind >= IR_BINARY && node->kind <= IR_INTRINSIC;
}

static void add_uses(Expression *expression, const Place *place, int uses) {
    const Place *other = expression->place ? expression->place : place;
    while (other != place) {
        if (other->depth > place->depth)
            other = other->parent;
        else
            place = place->parent;
    }
    expression->place = place;
    expression->uses = expression->uses + uses > 1 ? 2 : 1;
}

static bool is_ring_operation(const IrNode *node) {
    return ir_as_operation(node, IR_ADD) || ir_as_operation(node, IR_SUB) ||
           ir_as_operation(node, IR_MUL);
}

/* Puts a variable in the place of each operand that is no sum or product. The simplifier then only
 * regroups, which is exact also for values that wrap. */
static const IrNode *with_unknowns(Eliminator *eliminator, const IrNode *node) {
    IrContext *ctx = eliminator->ctx;
    if (ir_as_int(node))
        return node;
    if (is_ring_operation(node)) {
        const IrBinary *binary = ir_as_binary(node);
        const IrNode *left = with_unknowns(eliminator, binary->left);
        return ir_binary(ctx, binary->op, left, with_unknowns(eliminator, binary->right));
    }
    if (!map_has(&eliminator->unknowns, node))
        map_put(ctx->arena, &eliminator->unknowns, node, ir_var(ctx, "unknown", node->type));
    return map_get(&eliminator->unknowns, node);
}

/* NULL if `node` is no polynomial, or if an operand cancels out: that one may be out of scope where
 * the same polynomial is written without it. */
static const IrNode *polynomial_of(Eliminator *eliminator, const IrNode *node) {
    IrContext *ctx = eliminator->ctx;
    if (!is_ring_operation(node) || node->size > LARGEST_POLYNOMIAL ||
        !dtype_is_signed(ir_dtype(node)) || ir_dtype(node).lanes > 1 ||
        !lower_is_safe_anywhere(ctx, node))
        return NULL;
    const IrNode *written = with_unknowns(eliminator, node);
    const IrNode *polynomial = arith_simplify(eliminator->arith, written);
    IrList unknowns = ir_free_variables(ctx, polynomial);
    return unknowns.count && ir_uses_only(ctx, written, unknowns) ? polynomial : NULL;
}

/* Returns an earlier expression that is the same polynomial, or else adds this one. Its operands
 * are already there, so none of them can come to stand for it. */
static Expression *add_expression(Eliminator *eliminator, Expression *expression) {
    Arena *arena = eliminator->ctx->arena;
    const IrNode *polynomial = polynomial_of(eliminator, expression->node);
    if (polynomial && map_has(&eliminator->polynomials, polynomial))
        return map_get(&eliminator->polynomials, polynomial);
    if (polynomial)
        map_put(arena, &eliminator->polynomials, polynomial, expression);
    VECTOR_PUSH(arena, &eliminator->operands_first, expression);
    return expression;
}

static IrWalkStep find_expression(const IrNode *node, void *state) {
    Eliminator *eliminator = state;
    Arena *arena = eliminator->ctx->arena;
    if (!is_computed(node))
        return IR_WALK_SKIP;
    Expression *user = eliminator->user, *expression = map_get(&eliminator->expressions, node);
    if (!expression) {
        expression = ARENA_NEW(arena, Expression);
        *expression = (Expression){.node = node, .may_trap = lower_may_trap(node)};
        eliminator->user = expression;
        ir_walk_children(eliminator->ctx, node, find_expression, eliminator);
        eliminator->user = user;
        expression = add_expression(eliminator, expression);
        map_put(arena, &eliminator->expressions, node, expression);
    }
    if (user)
        user->may_trap |= expression->may_trap;
    else
        add_uses(expression, eliminator->place, 1);
    return IR_WALK_SKIP;
}

static IrWalkStep find_in_statement(const IrNode *node, void *state) {
    Eliminator *eliminator = state;
    if (!ir_is_statement(node))
        return find_expression(node, state);
    const Place *outer = eliminator->place;
    Place place = {outer, node, outer ? outer->depth + 1 : 0};
    eliminator->place = arena_copy(eliminator->ctx->arena, &place, sizeof place);
    if (ir_as_block(node))
        find_in_statement(ir_as_block(node)->body, state);
    else
        ir_walk_children(eliminator->ctx, node, find_in_statement, state);
    eliminator->place = outer;
    return IR_WALK_SKIP;
}

static IrWalkStep pass_on_uses(const IrNode *node, void *state) {
    Eliminator *eliminator = state;
    if (is_computed(node))
        add_uses(map_get(&eliminator->expressions, node), eliminator->user->place,
                 eliminator->user->uses);
    return IR_WALK_SKIP;
}

/* A vector stays in place: a ramp that is out of sight would make its access a gather. */
static bool is_worth_binding(const Expression *expression) {
    const IrNode *node = expression->node;
    return expression->uses > 1 && node->size > 2 && ir_is_pure(node) && !expression->may_trap &&
           ir_dtype(node).lanes == 1 && !dtype_is_handle(ir_dtype(node));
}

/* Users are decided before their operands, since binding one leaves a single use of each operand.
 */
static void choose_bindings(Eliminator *eliminator) {
    IrContext *ctx = eliminator->ctx;
    for (int i = eliminator->operands_first.count - 1; i >= 0; i--) {
        Expression *expression = eliminator->operands_first.items[i];
        if (!expression->uses) /* It is only part of another way to write a polynomial. */
            continue;
        const IrNode *node = expression->node, *statement = expression->place->statement;
        if (is_worth_binding(expression)) {
            map_put(ctx->arena, &eliminator->vars, node, ir_var(ctx, "shared", node->type));
            if (!map_has(&eliminator->bindings, statement))
                map_put(ctx->arena, &eliminator->bindings, statement,
                        ARENA_NEW(ctx->arena, IrVector));
            ir_push(ctx, map_get(&eliminator->bindings, statement), node);
            expression->uses = 1;
        }
        eliminator->user = expression;
        ir_walk_children(ctx, node, pass_on_uses, eliminator);
    }
}

static const IrNode *rewrite_statement(IrRewriter *rewriter, const IrNode *node) {
    if (!ir_as_block(node))
        return ir_rewrite_children(rewriter, node);
    IrBlock block = *ir_as_block(node);
    block.body = ir_rewrite(rewriter, block.body);
    return ir_commit(rewriter->ctx, &block.node);
}

static const IrNode *rewrite_node(IrRewriter *rewriter, const IrNode *node) {
    const Eliminator *eliminator = rewriter->state;
    if (is_computed(node)) {
        const Expression *expression = map_get(&eliminator->expressions, node);
        node = expression ? expression->node : node;
        const IrNode *var = map_get(&eliminator->vars, node);
        return var ? var : ir_rewrite_children(rewriter, node);
    }
    if (!ir_is_statement(node))
        return node;
    const IrVector *bindings = map_get(&eliminator->bindings, node);
    node = rewrite_statement(rewriter, node);
    for (int i = 0; bindings && i < bindings->count; i++)
        node = ir_let(rewriter->ctx, map_get(&eliminator->vars, bindings->items[i]),
                      ir_rewrite_children(rewriter, bindings->items[i]), node);
    return node;
}

static const IrNode *eliminate(const PassContext *pass, const IrPrimFunc *function) {
    Eliminator eliminator = {.ctx = pass->ctx, .arith = arith_create(pass->ctx)};
    /* In a copy, no two statements define the same variable. */
    IrPrimFunc draft = *function;
    draft.body = ir_clone(pass->ctx, function->body);
    find_in_statement(draft.body, &eliminator);
    choose_bindings(&eliminator);
    if (eliminator.vars.count == 0)
        return &function->node;
    IrRewriter rewriter = {.ctx = pass->ctx, .state = &eliminator};
    for (int kind = 0; kind < IR_KIND_COUNT; kind++)
        rewriter.on[kind] = rewrite_node;
    draft.body = ir_rewrite(&rewriter, draft.body);
    return ir_commit(pass->ctx, &draft.node);
}

const PassInfo pass_common_subexpr_elim = {
    .name = "CommonSubexprElimTIR",
    .aliases = "CommonSubexprElim",
    .summary = "Binds each pure scalar expression that is computed more than once.",
    .on_prim_func = eliminate,
};
