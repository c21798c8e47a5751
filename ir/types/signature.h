/* A public function as its callers see it: flat lists of named tensors. A shape is a 1-D int64
 * tensor, a scalar a 0-D tensor, and field 1 of tuple `p` is "p.1". */
#ifndef IRC_IR_TYPES_SIGNATURE_H
#define IRC_IR_TYPES_SIGNATURE_H

#include "ir/node.h"

typedef struct {
    const char *name;   /* Results are out0, out1... */
    const char *alias;  /* Its name in an ONNX file, the handle of a buffer, or NULL. */
    const IrType *type; /* Any kind but a tuple. A buffer appears as a tensor. */
    bool is_written;    /* A PrimFunc's buffer that is also a result. */
} IrSlot;
typedef VECTOR(IrSlot) IrSlots;

/* Where a dimension of a new state comes from. */
typedef struct {
    int input, axis; /* That of an input tensor; `input` is -1 for any other dimension. */
    int64_t size;    /* A literal, or -1 for an axis that grows from 0. */
} IrStateDimension;

/* A tensor that each call reads and replaces. It is in neither the inputs nor the results. */
typedef struct {
    const IrType *type;
    const IrStateDimension *dimensions;
} IrState;

typedef struct {
    const IrNode *function;
    /* Turns the tuple of original weights into the function's own; NULL if none were lifted. */
    const IrFunction *transform;
    bool has_weights; /* It has num_input, and so can be prepared and run. */
    /* Before flattening: the types of the inputs and of the original weights. */
    IrList input_types, weight_types;
    /* A PrimFunc's parameters are all inputs, and a number that it returns is its one result. */
    IrSlots inputs, weights, results;
    VECTOR(IrState) states;
    const IrModule *module;
} IrEntryPoint;

IrEntryPoint ir_entry_point(IrContext *ctx, const IrModule *module, const IrNode *function);
/* The inputs and then the weights. */
IrSlots ir_entry_arguments(IrContext *ctx, const IrEntryPoint *entry);
/* Sets `is_written` also for the inputs that the kernels of a lowered Relax function write. Those
 * are no results, so this is only for describing the function. */
void ir_mark_updated_inputs(IrContext *ctx, IrEntryPoint *entry);
/* The number of tensors that a run gives: the buffers that a PrimFunc writes, and the results. */
int ir_entry_result_count(const IrEntryPoint *entry);

/* The function's result without the states. */
const IrType *ir_entry_result_type(IrContext *ctx, const IrEntryPoint *entry);
/* Whether a public function of the module has a state. */
bool ir_module_has_state(const IrModule *module);

/* Whether `function` is a public Relax function or PrimFunc. */
bool ir_is_entry_point(const IrNode *function);
/* Its global_symbol, or else its name. */
const char *ir_exported_name(const IrNode *function);

#endif
