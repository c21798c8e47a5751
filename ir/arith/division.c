/* Floor division and remainder of polynomials. The canonical order is to divide first:
 *     x % 64 // 8   =>   x // 8 % 8 */
#include "ir/arith/polynomial.h"
#include "support/integer.h"

/* The operands of a term that is a multiple of one quotient or remainder. */
typedef struct {
    const Polynomial *dividend, *divisor;
} Division;

static bool match_any_sign(Arith *arith, const IrNode *atom, IrOperator op, Division *division) {
    const IrBinary *binary = ir_as_operation(atom, op);
    if (!binary || !ir_is_pure(atom))
        return false;
    *division = (Division){polynomial_of(arith, binary->left), polynomial_of(arith, binary->right)};
    return !polynomial_is_constant(division->divisor) || division->divisor->constant;
}

static bool is_positive(Arith *arith, Division division) {
    ArithBounds bounds = polynomial_bounds(arith, division.divisor);
    return bounds.min >= 0 && bounds.max > 0;
}

static bool match_atom(Arith *arith, const IrNode *atom, IrOperator op, Division *division) {
    return match_any_sign(arith, atom, op, division) && is_positive(arith, *division);
}

static bool match_term(Arith *arith, const Term *term, IrOperator op, Division *division) {
    return term->factors.count == 1 && match_atom(arith, term->factors.items[0], op, division);
}

static const Polynomial *without(Arith *arith, const Polynomial *a, const Term *term) {
    return polynomial_add(arith, a, -1, &(Polynomial){term, 1, 0});
}

static bool is_zero(const Polynomial *a) { return polynomial_is_constant(a) && a->constant == 0; }

/* Whether 0 <= a < b. */
static bool is_below(Arith *arith, const Polynomial *a, const Polynomial *b) {
    return polynomial_at_least(arith, a, 0) &&
           polynomial_at_least(arith, polynomial_add(arith, b, -1, a), 1);
}

/* a = quotient * b + rest. Any quotient would be valid; this one leaves a simple rest. */
typedef struct {
    const Polynomial *quotient, *rest;
    bool is_complete; /* The rest is the remainder. */
} Split;

static Split split_by(Arith *arith, const Polynomial *a, const Polynomial *quotient,
                      const Polynomial *b) {
    const Polynomial *rest = polynomial_add(arith, a, -1, polynomial_multiply(arith, quotient, b));
    return (Split){quotient, rest, is_zero(rest) || is_below(arith, rest, b)};
}

/* The rest may lie within one period of the literal `b`, though not the first. */
static Split within_period(Arith *arith, const Polynomial *a, Split parts, const Polynomial *b) {
    if (parts.is_complete || !parts.rest)
        return parts;
    ArithBounds bounds = polynomial_bounds(arith, parts.rest);
    int64_t period = int_floor_div(bounds.min, b->constant);
    if (bounds.min == INT64_MIN || bounds.max == INT64_MAX ||
        period != int_floor_div(bounds.max, b->constant))
        return parts;
    return split_by(arith, a, polynomial_shift(arith, parts.quotient, period), b);
}

/* Rounds each coefficient to a multiple of the divisor. That reads a matrix at another width, as
 * the relative positions of attention do: i * 9 + j is i * 10 + (j - i). */
static const Polynomial *nearest_quotient(Arith *arith, const Polynomial *a, int64_t divisor) {
    const Polynomial *quotient = polynomial_constant(arith, 0);
    VECTOR_EACH (const Term, term, *a) {
        int64_t whole = int_floor_div(term->coefficient, divisor),
                rest = term->coefficient % divisor + (term->coefficient % divisor < 0) * divisor;
        quotient = polynomial_add(arith, quotient, whole + (rest > divisor / 2),
                                  polynomial_term(arith, 1, term->factors));
    }
    return quotient;
}

static Split split(Arith *arith, const Polynomial *a, const Polynomial *b) {
    Term leading = b->count ? *polynomial_innermost_term(arith, b) : (Term){b->constant, IR_EMPTY};
    Split parts = split_by(arith, a, polynomial_quotient(arith, a, leading), b);
    if (parts.is_complete || !parts.rest)
        return parts;
    if (b->count > 1 || (b->count && b->constant))
        return split_by(arith, a, polynomial_constant(arith, 0), b);
    if (b->count || b->constant < 0)
        return parts;
    parts = within_period(arith, a, parts, b);
    if (parts.is_complete)
        return parts;
    Split skewed =
        within_period(arith, a, split_by(arith, a, nearest_quotient(arith, a, b->constant), b), b);
    return skewed.is_complete ? skewed : parts;
}

/* Finds a factor of the divisor by which `a` splits completely: (i * 4 + j) // 12 is i // 3. */
static const Polynomial *find_factor(Arith *arith, const Polynomial *a, const Polynomial *b,
                                     Split *parts) {
    if (b->count > 1 || (b->count && b->constant))
        return NULL;
    Term whole = b->count ? b->items[0] : (Term){b->constant, IR_EMPTY};
    VECTOR_EACH (const Term, term, *a) {
        IrVector shared = {0};
        IR_EACH (IrNode, factor, whole.factors)
            if (ir_list_find(term->factors, factor) >= 0 &&
                ir_list_find(ir_finish(shared), factor) < 0)
                ir_push(arith->ctx, &shared, factor);
        int64_t number = int_gcd(whole.coefficient, term->coefficient);
        const Polynomial *factor = polynomial_term(arith, number, ir_finish(shared));
        if ((number == 1 && !shared.count) || polynomial_equal(factor, b) ||
            !polynomial_at_least(arith, factor, 0))
            continue;
        *parts = split(arith, a, factor);
        if (parts->is_complete)
            return factor;
    }
    return NULL;
}

/* a / b if b divides it as a polynomial, or else NULL. */
static const Polynomial *exact_quotient(Arith *arith, const Polynomial *a, const Polynomial *b) {
    if (!a)
        return NULL;
    Split parts = split(arith, a, b);
    return is_zero(parts.rest) ? parts.quotient : NULL;
}

static const Polynomial *divide_rest(Arith *arith, const Polynomial *a, const Polynomial *b) {
    Split parts;
    const Polynomial *factor = find_factor(arith, a, b, &parts);
    if (factor)
        return polynomial_floor_div(arith, parts.quotient, exact_quotient(arith, b, factor));
    Division inner;
    if (a->count == 1 && a->items[0].coefficient == 1) {
        if (match_term(arith, a->items, IR_FLOOR_DIV, &inner))
            return polynomial_floor_div(
                arith, polynomial_add(arith, inner.dividend, a->constant, inner.divisor),
                polynomial_multiply(arith, inner.divisor, b));
        const Polynomial *count = !a->constant && match_term(arith, a->items, IR_FLOOR_MOD, &inner)
                                      ? exact_quotient(arith, inner.divisor, b)
                                      : NULL;
        if (count)
            return polynomial_floor_mod(arith, polynomial_floor_div(arith, inner.dividend, b),
                                        count);
    }
    return polynomial_operation(arith, IR_FLOOR_DIV, a, b);
}

const Polynomial *polynomial_floor_div(Arith *arith, const Polynomial *a, const Polynomial *b) {
    if (!a || !b || is_zero(b))
        return NULL;
    Split parts = split(arith, a, b);
    if (parts.is_complete)
        return parts.quotient;
    if (!parts.rest || !polynomial_at_least(arith, b, 0))
        return polynomial_operation(arith, IR_FLOOR_DIV, a, b);
    return polynomial_add(arith, parts.quotient, 1, divide_rest(arith, parts.rest, b));
}

static const Polynomial *reduce_rest(Arith *arith, const Polynomial *a, const Polynomial *b) {
    Division inner;
    VECTOR_EACH (const Term, term, *a)
        if (match_term(arith, term, IR_FLOOR_MOD, &inner) &&
            exact_quotient(arith, inner.divisor, b))
            return polynomial_floor_mod(
                arith,
                polynomial_add(arith, without(arith, a, term), term->coefficient, inner.dividend),
                b);
    Split parts;
    const Polynomial *factor = find_factor(arith, a, b, &parts);
    if (!factor)
        return polynomial_operation(arith, IR_FLOOR_MOD, a, b);
    const Polynomial *high =
        polynomial_floor_mod(arith, parts.quotient, exact_quotient(arith, b, factor));
    return polynomial_add(arith, polynomial_multiply(arith, high, factor), 1, parts.rest);
}

const Polynomial *polynomial_floor_mod(Arith *arith, const Polynomial *a, const Polynomial *b) {
    if (!a || !b || is_zero(b))
        return NULL;
    Split parts = split(arith, a, b);
    if (parts.is_complete)
        return parts.rest;
    if (!parts.rest || !polynomial_at_least(arith, b, 0))
        return polynomial_operation(arith, IR_FLOOR_MOD, a, b);
    return reduce_rest(arith, parts.rest, b);
}

static bool has_division(const Term *term) {
    IR_EACH (IrNode, factor, term->factors)
        if (ir_as_operation(factor, IR_FLOOR_DIV) || ir_as_operation(factor, IR_FLOOR_MOD))
            return true;
    return false;
}

static int count_divisions(const Polynomial *a) {
    int count = 0;
    VECTOR_EACH (const Term, term, *a)
        count += has_division(term);
    return count;
}

/* Rewrites `a` by the identity low + high * divisor = whole, times `scale`, if that is simpler. */
static const Polynomial *try_identity(Arith *arith, const Polynomial *a, const Term *low_term,
                                      const Polynomial *scale, const Polynomial *high_part,
                                      const Polynomial *whole) {
    const Polynomial *change =
        polynomial_multiply(arith, scale, polynomial_add(arith, whole, -1, high_part));
    const Polynomial *result = polynomial_add(arith, without(arith, a, low_term), 1, change);
    return result && count_divisions(result) < count_divisions(a) ? result : NULL;
}

static const Polynomial *rejoin_at(Arith *arith, const Polynomial *a, const Term *term,
                                   int position) {
    Division low;
    if (!match_any_sign(arith, term->factors.items[position], IR_FLOOR_MOD, &low))
        return NULL;
    const Polynomial *scale = polynomial_term(arith, term->coefficient,
                                              ir_list_without(arith->ctx, term->factors, position));
    const Polynomial *quotient = polynomial_floor_div(arith, low.dividend, low.divisor);
    const Polynomial *result = try_identity(
        arith, a, term, scale, polynomial_multiply(arith, quotient, low.divisor), low.dividend);
    if (result || !is_positive(arith, low))
        return result;
    /* (x // 4 + s) % 8 * 4 + x % 4 is (x + s * 4) % 32. */
    VECTOR_EACH (const Term, other, *a)
        IR_EACH (IrNode, factor, other->factors) {
            Division high;
            if (result || other == term || !match_atom(arith, factor, IR_FLOOR_MOD, &high))
                continue;
            const Polynomial *shift = polynomial_add(arith, high.dividend, -1, quotient);
            if (!shift || count_divisions(shift))
                continue;
            const Polynomial *whole = polynomial_add(
                arith, low.dividend, 1, polynomial_multiply(arith, shift, low.divisor));
            const Polynomial *period = polynomial_multiply(arith, low.divisor, high.divisor);
            result = try_identity(
                arith, a, term, scale,
                polynomial_multiply(arith, polynomial_atom(arith, factor), low.divisor),
                polynomial_floor_mod(arith, whole, period));
        }
    return result;
}

const Polynomial *polynomial_rejoin(Arith *arith, const Polynomial *a) {
    if (!a || count_divisions(a) < 2)
        return a;
    VECTOR_EACH (const Term, term, *a)
        for (int i = 0; i < term->factors.count; i++) {
            const Polynomial *joined = rejoin_at(arith, a, term, i);
            if (joined)
                return polynomial_rejoin(arith, joined);
        }
    return a;
}
