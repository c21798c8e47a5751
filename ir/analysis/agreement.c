/* Solves "index of a == index of b" from the highest digit down. A term on both sides must have the
 * same value in both if one step of it is more than all the other terms can make up. */
#include "ir/analysis/agreement.h"

#include "ir/analysis/digit.h"
#include "ir/traversal/rewrite.h"

typedef struct {
    const IrNode *atom, *coefficient;
} Term;

typedef struct {
    VECTOR(Term) terms;
    const IrNode *constant; /* Whatever does not vary. */
} Sum;

typedef struct {
    const IrNode *left, *right;
} Equation;

typedef struct {
    IrSpace space;
    const IrAccess *a, *b;
    int depth;
    IrLoopSet agreed;
    VECTOR(Equation) equations;
    Map equal; /* Varying expressions that have one value on both sides. */
    IrDigits digits;
} Solver;

static Term *find_term(const Sum *sum, const IrNode *atom) {
    VECTOR_EACH (Term, term, sum->terms)
        if (term->atom == atom)
            return term;
    return NULL;
}

/* Adds node * scale. */
static void add_to_sum(const IrSpace *space, Sum *sum, const IrNode *node, const IrNode *scale) {
    IrContext *ctx = space->ctx;
    node = ir_without_index_casts(node);
    const IrBinary *binary = ir_as_binary(node), *product = ir_as_operation(node, IR_MUL);
    if (!ir_varies(space, node)) {
        sum->constant = ir_add(ctx, sum->constant, ir_mul(ctx, node, scale));
    } else if (binary && (binary->op == IR_ADD || binary->op == IR_SUB)) {
        add_to_sum(space, sum, binary->left, scale);
        add_to_sum(space, sum, binary->right,
                   ir_mul_int(ctx, scale, binary->op == IR_ADD ? 1 : -1));
    } else if (product && !ir_varies(space, product->right)) {
        add_to_sum(space, sum, product->left, ir_index_math(space, IR_MUL, scale, product->right));
    } else if (product && !ir_varies(space, product->left)) {
        add_to_sum(space, sum, product->right, ir_index_math(space, IR_MUL, scale, product->left));
    } else if (find_term(sum, node)) {
        Term *term = find_term(sum, node);
        term->coefficient = ir_index_math(space, IR_ADD, term->coefficient, scale);
    } else {
        VECTOR_PUSH(ctx->arena, &sum->terms, (Term){node, scale});
    }
}

static Sum as_sum(const IrSpace *space, const IrNode *index) {
    Sum sum = {.constant = ir_int64(space->ctx, 0)};
    add_to_sum(space, &sum, index, ir_int64(space->ctx, 1));
    return sum;
}

static bool is_shared(const Term *term, const Sum *other) {
    const Term *twin = find_term(other, term->atom);
    return twin && twin->coefficient == term->coefficient;
}

/* One side without `atom`, and without the terms that cancel against the `other` side. */
static const IrNode *remainder_of(Solver *solver, const Sum *sum, const Sum *other,
                                  const IrNode *atom) {
    IrContext *ctx = solver->space.ctx;
    const IrNode *rest = sum->constant == other->constant ? ir_int64(ctx, 0) : sum->constant;
    VECTOR_EACH (const Term, term, sum->terms)
        if (term->atom != atom && !(map_has(&solver->equal, term->atom) && is_shared(term, other)))
            rest = ir_add(ctx, rest, ir_mul(ctx, term->atom, term->coefficient));
    return rest;
}

/* Whether `left`, in a, and `right`, in b, always differ by less than `step`. */
static bool is_within(Solver *solver, const IrNode *left, const IrNode *right, const IrNode *step) {
    IrSpace *space = &solver->space;
    IrContext *ctx = space->ctx;
    if (ir_int_or(step, 0) < 0)
        step = ir_mul_int(ctx, step, -1);
    const IrNode *limit = ir_add_int(ctx, step, -1);
    if (left == right && left->kind == IR_INT)
        return ir_is_at_most(space, ir_int64(ctx, 0), limit);
    ArithInterval a = ir_index_interval(ctx, space->arith, solver->a, left, solver->agreed);
    ArithInterval b = left == right && ir_list_same(solver->a->loops, solver->b->loops)
                          ? a
                          : ir_index_interval(ctx, space->arith, solver->b, right, solver->agreed);
    return a.min && a.max && b.min && b.max &&
           ir_is_at_most(space, ir_sub(ctx, a.max, b.min), limit) &&
           ir_is_at_most(space, ir_sub(ctx, b.max, a.min), limit);
}

static void agree_on_loop(Solver *solver, int position) {
    solver->agreed |= ir_only_loop(position);
    const IrVar *var = ir_loop_at(solver->a->loops, position)->var;
    map_put(solver->space.ctx->arena, &solver->space.varying, var, NULL);
}

/* Whether the digits of `base` that are known to be equal leave it no room to differ. */
static bool digits_settle(Solver *solver, const IrNode *base) {
    const IrNode *modulus = ir_int64(solver->space.ctx, 1);
    for (int round = 0; round < solver->digits.count; round++) {
        VECTOR_EACH (IrDigit, digit, solver->digits) {
            if (digit->base != base || !ir_exact_quotient(&solver->space, modulus, digit->lower))
                continue;
            if (!digit->upper)
                return true;
            if (digit->lower == modulus ||
                ir_int_or(digit->upper, 0) > ir_int_or(modulus, INT64_MAX))
                modulus = digit->upper;
        }
    }
    return !ir_is_int(modulus, 1) && is_within(solver, base, base, modulus);
}

static void learn_equal(Solver *solver, const IrNode *atom) {
    Arena *arena = solver->space.ctx->arena;
    map_add(arena, &solver->equal, atom);
    for (int i = 0; i < solver->depth; i++)
        if (IR_NODE(ir_loop_at(solver->a->loops, i)->var) == atom)
            agree_on_loop(solver, i);
    IrDigit digit = ir_digit(&solver->space, atom);
    if (digit.base == atom)
        return;
    VECTOR_PUSH(arena, &solver->digits, digit);
    if (digits_settle(solver, digit.base))
        VECTOR_PUSH(arena, &solver->equations, (Equation){digit.base, digit.base});
}

/* Returns whether anything was learnt. */
static bool solve(Solver *solver, Equation equation) {
    Sum left = as_sum(&solver->space, equation.left);
    Sum right = equation.left == equation.right ? left : as_sum(&solver->space, equation.right);
    bool has_learnt = false;
    VECTOR_EACH (Term, term, left.terms) {
        if (map_has(&solver->equal, term->atom) || !is_shared(term, &right) ||
            !is_within(solver, remainder_of(solver, &left, &right, term->atom),
                       remainder_of(solver, &right, &left, term->atom), term->coefficient))
            continue;
        learn_equal(solver, term->atom);
        has_learnt = true;
    }
    return has_learnt;
}

/* A loop that runs once agrees as soon as its start does. */
static bool agree_on_unit_loops(Solver *solver) {
    IrLoopSet before = solver->agreed;
    for (int i = 0; i < solver->depth; i++) {
        const IrFor *loop = ir_loop_at(solver->a->loops, i);
        if (ir_int_or(loop->extent, 2) <= 1 && ir_is_pure(loop->min) &&
            !ir_varies(&solver->space, loop->min))
            agree_on_loop(solver, i);
    }
    return solver->agreed != before;
}

/* One side may have been simplified, and so have lost the variables of loops that run once. */
static const IrNode *without_unit_loops(const Solver *solver, const IrNode *index) {
    for (int i = 0; i < solver->depth; i++) {
        const IrFor *loop = ir_loop_at(solver->a->loops, i);
        if (ir_is_int(loop->extent, 1) && ir_as_int(loop->min))
            index = ir_substitute(solver->space.ctx, index, &loop->var->node, loop->min);
    }
    return index;
}

IrLoopSet ir_agreeing_loops(IrContext *ctx, Arith *arith, const IrAccess *a, const IrAccess *b,
                            IrLoopSet given) {
    Solver solver = {.space = {ctx, arith, {0}}, .a = a, .b = b, .depth = ir_common_depth(a, b)};
    IR_EACH (IrFor, loop, ir_list_concat(ctx, a->loops, b->loops))
        map_add(ctx->arena, &solver.space.varying, loop->var);
    for (int i = 0; i < solver.depth; i++)
        if (ir_has_loop(given, i))
            agree_on_loop(&solver, i);
    for (int i = 0; a->buffer == b->buffer && i < a->indices.count; i++) {
        Equation equation = {a->indices.items[i], b->indices.items[i]};
        if (ir_is_known_index(equation.left) && ir_is_known_index(equation.right))
            VECTOR_PUSH(ctx->arena, &solver.equations,
                        equation.left == equation.right
                            ? equation
                            : (Equation){without_unit_loops(&solver, equation.left),
                                         without_unit_loops(&solver, equation.right)});
    }
    for (bool has_learnt = true; has_learnt && solver.agreed != ir_first_loops(solver.depth);) {
        has_learnt = agree_on_unit_loops(&solver);
        for (int i = 0; i < solver.equations.count; i++)
            has_learnt |= solve(&solver, solver.equations.items[i]);
    }
    return solver.agreed;
}
