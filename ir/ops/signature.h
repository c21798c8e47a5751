/* An operator's signature, which is written much as in Python:
 *
 *     data, indices, axis: int = None, mode: fast|wrap|clip = 'fast' @0.27
 *
 * Operands come first. They have no annotation, for a tensor, or one of
 *     operand    a tensor or a scalar          tensors    a tuple of tensors
 *     scalar     a scalar                      scalars    a tuple of scalars
 *     shape      a shape                       tuple      a tuple of anything
 *     value      anything                      function   a function, or an extern's name
 *     text       a string                      typename   a dtype's name
 * `*name` takes all the remaining arguments, and an operand that is None is left out.
 *
 * Attributes are int, float, bool, str, dtype, ints, floats, types, any, a choice of words, or
 *     int_or_ints, optional_int    where an integer differs from a list, or None from the default
 *     sizes      a positive integer for each axis of the operator's window, or one for all
 *     offsets    the same, but zero is allowed
 *     padding    an integer before each axis and then one after each, or fewer that repeat
 *
 * A default is a literal, or the name of an earlier parameter; passing None selects it. `old/new`
 * names a parameter that TVM renamed, and `@0.21` or `@0.27` one that only that release has. */
#ifndef IRC_IR_OPS_SIGNATURE_H
#define IRC_IR_OPS_SIGNATURE_H

#include "ir/ops/define.h"

typedef struct OpParameter OpParameter;

typedef struct {
    const char *name;
    const char *description; /* Completes "must be ...". */
    bool is_operand;
    /* Returns the value in its one form, or NULL if it is not of this kind. */
    const IrNode *(*convert)(const Op *op, const IrNode *value);
} OpKind;

struct OpParameter {
    const char *name, *new_name;
    const char *annotation;
    const char *fallback; /* The default's text, or NULL. */
    const char *release;  /* NULL if both releases have the parameter. */
    const OpKind *kind;
    bool is_variadic;
};

typedef VECTOR(OpParameter) OpSignature;

const OpKind *op_find_kind(const char *annotation);
/* Matches a call's arguments to the signature, and sets the operands and attributes of `op`. */
void op_bind(Op *op, IrList arguments, IrList keywords);

#endif
