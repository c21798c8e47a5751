/* How types relate: fitting a value to a type, calls, branches and symbolic dimensions. */
#ifndef IRC_IR_TYPES_RELATION_H
#define IRC_IR_TYPES_RELATION_H

#include "ir/types/type.h"

/* Ordered, so that the fit of a whole is the least fit of its parts. */
typedef enum {
    IR_FIT_NEVER,  /* A proven conflict. */
    IR_FIT_MAYBE,  /* Only a check at run time can tell. */
    IR_FIT_ALWAYS, /* The value's type says all that the expected one does. */
} IrFit;

/* Whether a value of type `actual` is also of type `expected`. Both are in the same scope. */
IrFit ir_type_fit(IrContext *ctx, const IrType *actual, const IrType *expected);
/* The most precise type that the values of both types have. */
const IrType *ir_type_join(IrContext *ctx, const IrType *a, const IrType *b);

/* The symbolic variables that stand alone in a type, in a variable's type, or in a buffer's shape,
 * strides and offset, in order and without repeats. These are the ones that a parameter, a
 * match_cast or a matched buffer binds, unless they are in scope already. */
IrList ir_symbols_bound_by(IrContext *ctx, const IrNode *node);
/* Every symbolic variable that such a node mentions, except those that a callable binds itself. */
IrList ir_symbols_used_by(IrContext *ctx, const IrNode *node);

/* Forgets each shape that uses a variable outside the set `visible`; the rank stays. */
const IrType *ir_type_within(IrContext *ctx, const IrType *type, const Map *visible);
/* The same for each shape that uses one of `vars`. */
const IrType *ir_type_without(IrContext *ctx, const IrType *type, IrList vars);

/* The type of a parameter or an argument: a buffer is a tensor, and an integer has its value. */
const IrType *ir_parameter_type(IrContext *ctx, const IrNode *parameter);
/* The callable type of a Relax function, a PrimFunc or an extern. */
const IrType *ir_function_type(IrContext *ctx, const IrNode *function);

/* The values of a callee's symbolic variables at one call. A zeroed one is empty. */
typedef struct {
    Map values;  /* Variable to an expression of the caller. */
    Map symbols; /* The variables that the parameters bind, whether or not they got a value. */
} IrInstance;

/* Gives each variable that stands alone in `pattern`, and has no value yet, the matching dimension
 * of `actual`. */
void ir_instance_match(IrContext *ctx, IrInstance *instance, const IrType *pattern,
                       const IrType *actual);
/* A type of the callee in the caller's terms. Shapes that need a missing value are forgotten. */
const IrType *ir_instantiate(IrContext *ctx, const IrInstance *instance, const IrType *type);
/* Like `ir_type_fit`, for a `pattern` of the callee; its dimensions are judged one by one. */
IrFit ir_instance_fit(IrContext *ctx, const IrInstance *instance, const IrType *actual,
                      const IrType *pattern);
/* `pattern` as a message should show it: in the caller's terms if all its values are known. */
const IrType *ir_instance_expectation(IrContext *ctx, const IrInstance *instance,
                                      const IrType *pattern);

/* The type that calling a `callable` gives. Fails at `span`, speaking of the callee as `name`, for
 * the wrong number of arguments or for one that can never fit. */
const IrType *ir_call_result_type(IrContext *ctx, IrSpan span, const char *name,
                                  const IrType *callable, IrList arguments);

#endif
