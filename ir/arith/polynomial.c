/* Sums and products of polynomials, and the way back to an expression. */
#include "ir/arith/polynomial.h"

enum { TERM_LIMIT = 32, DEGREE_LIMIT = 8 };

static const Polynomial *finish(Arith *arith, const Term *terms, int count, int64_t constant) {
    Arena *arena = arith->arena;
    Polynomial result = {count ? arena_copy(arena, terms, (size_t)count * sizeof *terms) : NULL,
                         count, constant};
    return arena_copy(arena, &result, sizeof result);
}

const Polynomial *polynomial_constant(Arith *arith, int64_t value) {
    return finish(arith, NULL, 0, value);
}

const Polynomial *polynomial_term(Arith *arith, int64_t coefficient, IrList factors) {
    if (!factors.count || !coefficient)
        return polynomial_constant(arith, coefficient);
    return finish(arith, &(Term){coefficient, factors}, 1, 0);
}

/* Keeps clear of INT64_MIN, so that any coefficient can be negated. */
static bool accumulate(int64_t *sum, int64_t scale, int64_t value) {
    int64_t product;
    return !__builtin_mul_overflow(scale, value, &product) &&
           !__builtin_add_overflow(*sum, product, sum) && *sum != INT64_MIN;
}

const Polynomial *polynomial_add(Arith *arith, const Polynomial *a, int64_t scale,
                                 const Polynomial *b) {
    if (!a || !b)
        return NULL;
    Term terms[2 * TERM_LIMIT];
    int count = 0;
    VECTOR_EACH (const Term, term, *a)
        terms[count++] = *term;
    VECTOR_EACH (const Term, term, *b) {
        int i = 0;
        while (i < count && !ir_list_same(terms[i].factors, term->factors))
            i++;
        if (i == count)
            terms[count++] = (Term){0, term->factors};
        if (!accumulate(&terms[i].coefficient, scale, term->coefficient))
            return NULL;
        if (!terms[i].coefficient)
            terms[i] = terms[--count];
    }
    int64_t constant = a->constant;
    if (count > TERM_LIMIT || !accumulate(&constant, scale, b->constant))
        return NULL;
    return finish(arith, terms, count, constant);
}

const Polynomial *polynomial_shift(Arith *arith, const Polynomial *a, int64_t constant) {
    return constant ? polynomial_add(arith, a, 1, &(Polynomial){.constant = constant}) : a;
}

const Polynomial *polynomial_scale(Arith *arith, const Polynomial *a, int64_t scale) {
    return scale == 1 ? a : polynomial_add(arith, &(Polynomial){0}, scale, a);
}

static IrList merge_factors(Arith *arith, IrList a, IrList b) {
    const IrNode *merged[2 * DEGREE_LIMIT];
    int count = 0;
    for (int i = 0, j = 0; i < a.count || j < b.count;) {
        bool takes_first = j == b.count || (i < a.count && a.items[i]->id < b.items[j]->id);
        merged[count++] = takes_first ? a.items[i++] : b.items[j++];
    }
    return ir_list(arith->ctx, merged, count);
}

const Polynomial *polynomial_multiply(Arith *arith, const Polynomial *a, const Polynomial *b) {
    if (!a || !b || a->count * b->count > TERM_LIMIT)
        return NULL;
    const Polynomial *product = polynomial_scale(arith, a, b->constant);
    VECTOR_EACH (const Term, right, *b) {
        product = polynomial_add(arith, product, a->constant, &(Polynomial){right, 1, 0});
        VECTOR_EACH (const Term, left, *a) {
            if (left->factors.count + right->factors.count > DEGREE_LIMIT)
                return NULL;
            Term term = {left->coefficient, merge_factors(arith, left->factors, right->factors)};
            product =
                polynomial_add(arith, product, right->coefficient, &(Polynomial){&term, 1, 0});
        }
    }
    return product;
}

static bool remove_factors(Arith *arith, IrList *factors, IrList removed) {
    IR_EACH (IrNode, factor, removed) {
        int index = ir_list_find(*factors, factor);
        if (index < 0)
            return false;
        *factors = ir_list_without(arith->ctx, *factors, index);
    }
    return true;
}

const Polynomial *polynomial_quotient(Arith *arith, const Polynomial *a, Term divisor) {
    if (!a)
        return NULL;
    Term terms[TERM_LIMIT];
    int count = 0;
    int64_t constant = 0;
    if (!divisor.factors.count && divisor.coefficient > 0)
        constant = int_floor_div(a->constant, divisor.coefficient);
    VECTOR_EACH (const Term, term, *a) {
        IrList rest = term->factors;
        if (term->coefficient % divisor.coefficient ||
            !remove_factors(arith, &rest, divisor.factors))
            continue;
        if (rest.count)
            terms[count++] = (Term){term->coefficient / divisor.coefficient, rest};
        else
            constant = term->coefficient / divisor.coefficient;
    }
    return finish(arith, terms, count, constant);
}

int64_t polynomial_coefficient(const Polynomial *a, IrList factors) {
    VECTOR_EACH (const Term, term, *a)
        if (ir_list_same(term->factors, factors))
            return term->coefficient;
    return 0;
}

bool polynomial_equal(const Polynomial *a, const Polynomial *b) {
    if (!a || !b || a->count != b->count || a->constant != b->constant)
        return false;
    VECTOR_EACH (const Term, term, *a)
        if (polynomial_coefficient(b, term->factors) != term->coefficient)
            return false;
    return true;
}

static bool is_inner(Arith *arith, const IrNode *a, const IrNode *b) {
    int first = arith_level(arith, a), second = arith_level(arith, b);
    return first != second ? first > second : a->id > b->id;
}

int term_innermost_factor(Arith *arith, const Term *term) {
    int best = 0;
    for (int i = 1; i < term->factors.count; i++)
        if (is_inner(arith, term->factors.items[i], term->factors.items[best]))
            best = i;
    return best;
}

static const IrNode *innermost(Arith *arith, const Term *term) {
    return term->factors.items[term_innermost_factor(arith, term)];
}

static bool is_inner_term(Arith *arith, const Term *a, const Term *b) {
    if (innermost(arith, a) != innermost(arith, b))
        return is_inner(arith, innermost(arith, a), innermost(arith, b));
    if (a->factors.count != b->factors.count)
        return a->factors.count > b->factors.count;
    for (int i = 0; i < a->factors.count; i++)
        if (a->factors.items[i] != b->factors.items[i])
            return a->factors.items[i]->id > b->factors.items[i]->id;
    return false;
}

const Term *polynomial_innermost_term(Arith *arith, const Polynomial *a) {
    const Term *best = a->items;
    VECTOR_EACH (const Term, term, *a)
        if (term != best && is_inner_term(arith, term, best))
            best = term;
    return best;
}

/* Within one scope, larger strides come first, as in a row-major index. */
static bool precedes(Arith *arith, const Term *a, const Term *b) {
    int first = arith_level(arith, innermost(arith, a)),
        second = arith_level(arith, innermost(arith, b));
    if (first != second)
        return first < second;
    if (a->factors.count != b->factors.count)
        return a->factors.count > b->factors.count;
    if (a->coefficient != b->coefficient)
        return a->coefficient > b->coefficient;
    return is_inner_term(arith, b, a);
}

static const IrNode *build_term(Arith *arith, const Term *term, int64_t coefficient) {
    IrContext *ctx = arith->ctx;
    int inner = term_innermost_factor(arith, term);
    const IrNode *product = ir_cast(ctx, arith->dtype, term->factors.items[inner]), *stride = NULL;
    for (int i = 0; i < term->factors.count; i++)
        if (i != inner) {
            const IrNode *factor = ir_cast(ctx, arith->dtype, term->factors.items[i]);
            stride = stride ? ir_mul(ctx, stride, factor) : factor;
        }
    return stride ? ir_mul(ctx, product, ir_mul_int(ctx, stride, coefficient))
                  : ir_mul_int(ctx, product, coefficient);
}

static bool fits(DType dtype, int64_t value) {
    return value != INT64_MIN && dtype_wrap(dtype, value) == value &&
           dtype_wrap(dtype, -value) == -value;
}

const IrNode *polynomial_build(Arith *arith, const Polynomial *a) {
    if (!a || !fits(arith->dtype, a->constant))
        return NULL;
    IrContext *ctx = arith->ctx;
    const Term *order[TERM_LIMIT];
    bool adds_a_term = false;
    for (int i = 0; i < a->count; i++) {
        int place = i;
        for (; place > 0 && precedes(arith, &a->items[i], order[place - 1]); place--)
            order[place] = order[place - 1];
        order[place] = &a->items[i];
        adds_a_term |= a->items[i].coefficient > 0;
        if (!fits(arith->dtype, a->items[i].coefficient))
            return NULL;
    }
    /* 7 - i reads better than i * -1 + 7. */
    bool leads_with_constant = !adds_a_term && (a->constant > 0 || !a->count);
    const IrNode *sum = leads_with_constant ? ir_int(ctx, arith->dtype, a->constant) : NULL;
    for (int i = 0; i < a->count; i++) {
        int64_t coefficient = order[i]->coefficient;
        bool subtracts = sum && coefficient < 0;
        const IrNode *term = build_term(arith, order[i], subtracts ? -coefficient : coefficient);
        sum = sum ? ir_binary(ctx, subtracts ? IR_SUB : IR_ADD, sum, term) : term;
    }
    return leads_with_constant ? sum : ir_add_int(ctx, sum, a->constant);
}
