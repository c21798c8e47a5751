/* Builds Relax values, scopes and modules. */
#ifndef IRC_IR_GRAPH_H
#define IRC_IR_GRAPH_H

#include "ir/expression.h"

const IrGlobal *ir_global(IrContext *ctx, const char *name);
const IrNode *ir_constant(IrContext *ctx, const Tensor *tensor);
/* R.const(value, dtype): a tensor of rank 0 from an integer or float literal. */
const IrNode *ir_scalar_constant(IrContext *ctx, const IrNode *literal);
/* The literal that a constant of rank 0 holds, or NULL for any other node. */
const IrNode *ir_constant_literal(IrContext *ctx, const IrNode *node);
const IrNode *ir_shape(IrContext *ctx, IrList dimensions);
const IrNode *ir_tuple(IrContext *ctx, IrList fields);
/* Picks the field directly out of a tuple that is written in place. */
const IrNode *ir_field(IrContext *ctx, const IrNode *tuple, int index);
/* Whether A-normal form lets `value` stand as an argument or a result. */
bool ir_is_atom(const IrNode *value);

/* The function of that name, or NULL. */
const IrNode *ir_find_function(IrContext *ctx, const IrModule *module, const char *name);
/* The attributes of a Relax function or a PrimFunc. */
IrList ir_function_attributes(const IrNode *function);
const IrNode *ir_function_with_attribute(IrContext *ctx, const IrNode *function, const char *key,
                                         const IrNode *value);
const IrNode *ir_function_with_privacy(IrContext *ctx, const IrNode *function, bool is_private);
bool ir_function_is_private(const IrNode *function);

/* Edits a module's functions, which keep their order. */
typedef struct {
    IrContext *ctx;
    const IrModule *original;
    IrVector functions; /* NULL where one was removed. */
    Map positions;      /* Name to index plus one. */
    Map suffixes;       /* Name to the last number that was appended to make it unique. */
    Map by_hash;        /* Structural hash to the name of a private function. */
} IrModuleEditor;

IrModuleEditor ir_edit_module(IrContext *ctx, const IrModule *module);
const IrNode *ir_editor_find(const IrModuleEditor *editor, const char *name);
/* Replaces the function of the same name, or appends it. */
void ir_editor_put(IrModuleEditor *editor, const IrNode *function);
/* Adds a function under its name, made unique with a number. For a private function that equals
 * one added before, returns that one instead. */
const IrGlobal *ir_editor_add(IrModuleEditor *editor, const IrNode *function);
void ir_editor_remove(IrModuleEditor *editor, const char *name);
/* Removes the private functions that no public one reaches. */
void ir_editor_remove_unused(IrModuleEditor *editor);
const IrModule *ir_editor_finish(IrModuleEditor *editor);

/* Collects the bindings of one scope. New bindings take ctx->span. */
typedef struct {
    IrContext *ctx;
    IrModuleEditor *module; /* Receives the kernels that the bindings call; may be NULL. */
    IrVector bindings;
    bool in_dataflow;
} IrScopeBuilder;

/* Binds `value` to a new variable of its type, and returns the variable. */
const IrNode *ir_emit(IrScopeBuilder *builder, const char *name, const IrNode *value);
/* Binds `value` to an existing variable, so that its uses need no rewriting. */
void ir_emit_as(IrScopeBuilder *builder, const IrVar *var, const IrNode *value);
/* Binds R.match_cast(value, type) to a new variable, and returns the variable. */
const IrNode *ir_emit_cast(IrScopeBuilder *builder, const char *name, const IrNode *value,
                           const IrType *type);
const IrScope *ir_finish_scope(IrScopeBuilder *builder, const IrNode *result);

/* Makes a private kernel from buffers and a body, adds it to the module, and returns a call of it.
 * `arguments` are the tensors for `inputs`. Buffer shapes and the body may use the caller's
 * symbolic variables: those that no buffer binds are passed as scalars. Its type is `result`. */
const IrNode *ir_call_new_kernel(IrModuleEditor *editor, const char *name, IrList arguments,
                                 IrList inputs, IrList outputs, const IrNode *body,
                                 const IrType *result);

#endif
