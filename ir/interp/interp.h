/* The reference interpreter, which defines what a module means.
 *
 * It runs both levels as they are written, checks every access, and knows which elements were never
 * written. It shares the operators' lowerings with the compiler, but no pass or schedule. */
#ifndef IRC_IR_INTERP_INTERP_H
#define IRC_IR_INTERP_INTERP_H

#include "ir/node.h"

/* Runs a Relax function or a PrimFunc of `module`, with tensors flattened as ir/types/signature.h
 * says. `arguments` has one tensor for each of the entry point's inputs and then each of its
 * weights; they are the original weights, and are never modified. A PrimFunc's buffer that is only
 * written may be NULL if the other arguments settle its shape: it then starts as zeros.
 *
 * Returns one tensor for each of the entry point's results, in the context's arena. Fails with a
 * located error for an argument that does not fit, a failed check, a stray access, or a result that
 * depends on memory that was never written. R.print writes to standard output. */
const Tensor *const *interp_run(IrContext *ctx, const IrModule *module, const IrNode *function,
                                const Tensor *const *arguments);
/* The same from a state that has that many rows of zeros. */
const Tensor *const *interp_run_with_state(IrContext *ctx, const IrModule *module,
                                           const IrNode *function, const Tensor *const *arguments,
                                           int64_t state_length);

/* Evaluates a binding's value whose operands are constants, literal shapes, scalar literals or
 * tuples of those, and returns the result in the same form. Returns NULL, and never fails, if it
 * cannot: for an error at run time, an effect, or more than `step_limit` loop iterations. An
 * operator's sum of more than `longest_sum` terms has a float64 total; zero is no limit. */
const IrNode *interp_evaluate(IrContext *ctx, const IrModule *module, const IrNode *value,
                              int64_t step_limit, int longest_sum);

#endif
