/* The values of Relax at run time, which are themselves IR: a scalar is a literal, a shape holds
 * literals, and a tuple holds values. A tensor is a constant, or a variable whose type has a
 * literal shape; a storage or a closure is a variable too. So the operators' own rules can check
 * and lower a call for the very values that it gets. */
#ifndef IRC_IR_INTERP_VALUE_H
#define IRC_IR_INTERP_VALUE_H

#include "ir/interp/machine.h"

typedef struct Environment Environment;

typedef struct {
    const IrNode *function;         /* A Relax function, or a global. */
    const Environment *environment; /* Where a nested function was defined. */
    IrList captured;                /* Passed after the arguments. */
} Closure;

/* ---- value.c ---- */

/* Returns an unwritten tensor of a type with a literal shape. */
const IrNode *interp_new_tensor(Machine *machine, const IrType *type);
/* Returns a tensor over the memory at `pointer`, or fails if that is too small. */
const IrNode *interp_tensor_at(Machine *machine, const IrType *type, Pointer pointer);
/* Returns an equal tensor that shares no memory with `tensor`. */
const IrNode *interp_copy_tensor(Machine *machine, const IrNode *tensor);
/* Returns a tensor that reads as `tensor`, and never changes it. */
const IrNode *interp_import(Machine *machine, const Tensor *tensor);
/* Copies a tensor, a shape or a scalar to the context's arena. Fails, speaking of it as `name`, if
 * any element is flawed. */
const Tensor *interp_export(Machine *machine, const IrNode *value, const char *name);
const IrNode *interp_new_storage(Machine *machine, int64_t size);
const IrNode *interp_new_closure(Machine *machine, Closure closure);

/* The address of a tensor or a storage. */
Pointer interp_pointer(Machine *machine, const IrNode *value);
/* The size of a tensor of this type. */
int64_t interp_type_size(Machine *machine, const IrType *type);
/* The literal that element `index` of a tensor holds. */
const IrNode *interp_element_literal(Machine *machine, const Tensor *tensor, int64_t index);
/* The shape that a vector of integers holds. */
const IrNode *interp_to_shape(Machine *machine, const Tensor *tensor);
/* Whether a scalar, or the one element of a tensor, is not zero. */
bool interp_is_true(Machine *machine, const IrNode *value);

/* ---- graph.c ---- */

/* Calls a global, a closure or a function of the module. */
const IrNode *interp_call(Machine *machine, const IrNode *callee, IrList arguments);
/* Evaluates a binding's value that uses no variable. */
const IrNode *interp_closed_value(Machine *machine, const IrNode *value);
/* The types of `parameters`, with the symbols that `arguments` settle replaced. An argument may be
 * NULL. */
IrList interp_parameter_types(Machine *machine, IrList parameters, IrList arguments);

/* ---- builtin.c ---- */

/* Runs a call, whose operands are values, of an operator that has no lowering. */
const IrNode *interp_builtin(Machine *machine, const IrCall *call);

#endif
