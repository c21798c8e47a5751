/* The exact tier of arithmetic: sets of instances of one or two accesses, decided by isl.
 *
 * What is not affine is left unconstrained, so a set only grows, and is no longer exact. */
#ifndef IRC_IR_ANALYSIS_POLYHEDRON_H
#define IRC_IR_ANALYSIS_POLYHEDRON_H

#include "ir/analysis/access.h"

typedef struct Polyhedron Polyhedron;

/* An expression as the first (0) or the second (1) access evaluates it. */
typedef struct {
    int side;
    const IrNode *expression;
} PolyhedronValue;

/* Every instance of `first`, paired with every instance of `second` unless that is NULL. `arith`
 * bounds the variables that no loop of theirs defines: the parameters. */
Polyhedron *polyhedron_create(IrContext *ctx, Arith *arith, const IrAccess *first,
                              const IrAccess *second);
/* Keeps the points where the comparison `op` holds. */
void polyhedron_require(Polyhedron *set, PolyhedronValue left, IrOperator op,
                        PolyhedronValue right);
/* Ends the premise: what is required from here on is the claim of `polyhedron_prove`. */
void polyhedron_begin_claim(Polyhedron *set);

/* False also when isl gives up. */
bool polyhedron_is_empty(Polyhedron *set);

/* A cap on isl's work that several proofs share. Set `operations`, and leave the rest zero. */
typedef struct {
    unsigned long operations;
    struct isl_ctx *isl;
    bool is_spent;
} PolyhedronBudget;

/* Whether the set is exact, and the claim holds somewhere for every choice of parameters at which
 * the premise does, of which there is one. If so, evaluates `values` at an early such point. */
bool polyhedron_prove(Polyhedron *set, PolyhedronBudget *budget, const PolyhedronValue *values,
                      int count, int64_t *results);
/* The parameters met so far. */
IrList polyhedron_parameters(const Polyhedron *set);

#endif
