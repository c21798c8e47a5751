/* What the searches for provable faults share: their budget, and the witness that a message shows.
 */
#ifndef IRC_IR_ANALYSIS_PROVER_H
#define IRC_IR_ANALYSIS_PROVER_H

#include "ir/analysis/dependence.h"

typedef struct {
    IrContext *ctx;
    Arith *arith; /* What holds throughout the function. */
    IrAccesses accesses;
    PolyhedronBudget budget;
} Prover;

/* The values to show in a message, and after a proof what they are. */
typedef struct {
    VECTOR(PolyhedronValue) values;
    int64_t *results;
} Witness;

/* Adds values to the witness, and returns the position of the first. */
int witness_ask(IrContext *ctx, Witness *witness, int side, IrList expressions);
/* "i = 1, j = 0" for variables, and else "1, 0". */
const char *witness_show(IrContext *ctx, const Witness *witness, int first, int count,
                         bool are_vars);

/* As `polyhedron_prove`. */
bool prover_prove(Prover *prover, Polyhedron *set, Witness *witness);
/* Fails if the pair meets in different iterations of the loop at `position`, in the same one of the
 * loops in `same`. */
void prover_refuse_race(Prover *prover, IrPair pair, int position, IrLoopSet same);

typedef void ProverCheck(Prover *prover, const IrPrimFunc *function);
/* Runs each check on each PrimFunc, with a new budget. `checks` ends with NULL. */
void prover_check_module(IrContext *ctx, const IrModule *module, ProverCheck *const *checks);

#endif
