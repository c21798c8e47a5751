/* What the parts of the verifier share. Errors point at ctx->span, which follows the statement or
 * binding at hand. */
#ifndef IRC_IR_VERIFY_VERIFIER_H
#define IRC_IR_VERIFY_VERIFIER_H

#include "ir/node.h"

typedef struct {
    IrContext *ctx;
    const IrModule *module;
    Map function_types; /* By function. */

    /* The rest belongs to one function of the module. */
    const IrNode *function; /* The innermost. */
    Map visibility;         /* Of each variable and buffer that has been defined. */
    IrVector definitions;   /* Those in scope, innermost last. */
    Map checked_types;      /* Types whose variables are all in scope. */
    int loop_depth;
} Verifier;

#define VERIFY_FAIL(verifier, ...) ir_fail((verifier)->ctx, (verifier)->ctx->span, __VA_ARGS__)

/* ---- scope.c ---- */

/* Points errors at `node`, if it has a place in the source. */
void verify_locate(Verifier *verifier, const IrNode *node);
static inline int verify_enter_scope(const Verifier *verifier) {
    return verifier->definitions.count;
}
void verify_leave_scope(Verifier *verifier, int scope);
void verify_define(Verifier *verifier, const IrNode *node);
/* Defines the symbolic variables that stand alone in `node`, unless they are in scope. */
void verify_define_symbols(Verifier *verifier, const IrNode *node);
/* Defines a function's parameters and all that they bind. */
void verify_parameters(Verifier *verifier, IrList parameters);

/* Checks an expression or an atom, which may be NULL. */
void verify_operand(Verifier *verifier, const IrNode *node);
void verify_operands(Verifier *verifier, IrList nodes);
void verify_type(Verifier *verifier, const IrType *type);
/* Checks the shape, the strides and the offset. */
void verify_layout(Verifier *verifier, const IrBuffer *buffer);

/* ---- call.c ---- */

const IrNode *verify_find_function(Verifier *verifier, const IrGlobal *global);
/* The type of a global's function, or else the value's own. */
const IrType *verify_callee_type(Verifier *verifier, const IrNode *callee);
/* Checks a call of a function against it. The arguments are already checked. */
void verify_call(Verifier *verifier, const IrCall *call);
void verify_kernel_call(Verifier *verifier, const IrKernelCall *call);

/* ---- graph.c and statement.c ---- */

void verify_function(Verifier *verifier, const IrFunction *function);
void verify_prim_func(Verifier *verifier, const IrPrimFunc *function);

#endif
