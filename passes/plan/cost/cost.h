/* The cost model: what formulas and bytes cost on the machines of passes/target. The other files in
 * this folder build on it, for one kind of loop each. */
#ifndef IRC_PASSES_PLAN_COST_COST_H
#define IRC_PASSES_PLAN_COST_COST_H

#include "passes/stage/stage.h"
#include "passes/target/target.h"

/* The operations that a store counts as. */
enum { STORE_COST = 2 };

/* A rough count of the operations in one evaluation of `node`, with each load as one. */
double cost_of_formula(IrContext *ctx, const IrNode *node);
/* The same without the loads, and without indices and the conditions on them. */
double cost_of_arithmetic(IrContext *ctx, const IrNode *node);
/* The evaluations of a stage's value, and the operations of the whole stage. */
double cost_evaluations(IrContext *ctx, const Stage *stage);
double cost_of_stage(IrContext *ctx, const Stage *stage);

/* The cycles that a core or a multiprocessor takes to move `bytes` of data whose whole size is
 * `footprint`. That size decides which cache of a CPU holds the data; INFINITY means none does. */
double cost_of_bytes(const Target *target, double bytes, double footprint);
/* The bytes that one user of the level 2 cache can count on. Two operands, the results and the
 * lines that are on their way out each take about as much. */
static inline double cost_cache_share(const Target *target) { return 0.25 * target->level2_bytes; }

#endif
