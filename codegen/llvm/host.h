/* Emitting Relax. A value stays in registers as far as its form is known at compile time, and is
 * boxed for the runtime only where it crosses a function or its form is not known. */
#ifndef IRC_CODEGEN_LLVM_HOST_H
#define IRC_CODEGEN_LLVM_HOST_H

#include "codegen/abi.h"
#include "codegen/llvm/emitter.h"
#include "ir/types/signature.h"
#include "support/words.h"

typedef struct HostValue HostValue;
typedef VECTOR(const HostValue *) HostValues;

/* Either `box` is set, or `kind` and the fields that it needs. */
struct HostValue {
    LLVMValueRef box;
    ValueKind kind;
    DType dtype;
    LLVMValueRef data; /* A number, or the address of elements or of a function. */
    LlvmValues shape;
    HostValues fields; /* Of a tuple, or the captures of a closure. */
};

/* value.c */
const HostValue *host_value(Emitter *emitter, HostValue value);
const HostValue *host_boxed(Emitter *emitter, LLVMValueRef box);
const HostValue *host_tuple(Emitter *emitter, HostValues fields);
const HostValue *host_scalar(Emitter *emitter, DType dtype, LLVMValueRef number);
LLVMValueRef host_box(Emitter *emitter, const HostValue *value);
/* The box, with any tensors in it copied from the GPU if that is where they lie. */
LLVMValueRef host_readable_box(Emitter *emitter, LLVMValueRef box);
const HostValue *host_field(Emitter *emitter, const HostValue *tuple, int index);
LLVMValueRef host_dtype_bits(Emitter *emitter, DType dtype);
/* Calls a function of the runtime that takes the worker first. */
LLVMValueRef host_runtime(Emitter *emitter, const char *name, LLVMTypeRef result,
                          LlvmValues arguments);
/* The bytes of a tensor, which fails at run time for a shape that none can have. */
LLVMValueRef host_byte_count(Emitter *emitter, DType dtype, LlvmValues shape);

/* match.c */
/* Values that must have certain types, as the parameters of one function do. */
typedef struct {
    const HostValue *value;
    const IrType *type;
    const char *subject;    /* For messages. */
    const IrBuffer *buffer; /* A PrimFunc's parameter, which may have strides; or NULL. */
    const IrNode *var;      /* A scalar parameter, which other types may use; or NULL. */
    Words field_subjects;   /* Better names for the fields of a tuple; may be empty. */
} Pattern;
typedef VECTOR(Pattern) Patterns;
/* Binds the symbolic variables that have no value yet, checks all the rest, and returns the values
 * with all that their types tell. */
HostValues host_match_all(Emitter *emitter, Patterns patterns);
const HostValue *host_match(Emitter *emitter, const HostValue *value, const IrType *type,
                            const char *subject);

/* graph.c */
const HostValue *host_emit(Emitter *emitter, const IrNode *node);
HostValues host_emit_all(Emitter *emitter, IrList nodes);
/* A bool, or a tensor of one, as a condition. */
LLVMValueRef host_condition(Emitter *emitter, const IrNode *node);
/* A new tensor, in the caller's own memory if `call` is one of the results. */
const HostValue *host_allocate(Emitter *emitter, DType dtype, LlvmValues shape, const IrNode *call);
void host_emit_function(Emitter *emitter, const IrFunction *function);

/* call.c */
LLVMValueRef host_declare_function(Emitter *emitter, const char *kind, const char *name);
/* Starts the body of a function that has the runtime's type Function, and returns its arguments. */
HostValues host_begin_function(Emitter *emitter, LLVMValueRef function, const char *name,
                               int count);
/* How a message names a parameter. */
const char *host_argument_subject(IrContext *ctx, const IrNode *function, const IrNode *parameter);
/* The address of a Relax function, or of one that wraps a PrimFunc. */
LLVMValueRef host_function_address(Emitter *emitter, const IrNode *function);
void host_emit_adapter(Emitter *emitter, const IrPrimFunc *kernel);
/* `result` is the type of the call. */
const HostValue *host_call(Emitter *emitter, const IrNode *callee, HostValues arguments,
                           const IrType *result);
/* The same for a callee that writes its results into tensors after its arguments. */
const HostValue *host_call_with_outputs(Emitter *emitter, const IrNode *callee,
                                        HostValues arguments, const IrType *result);

/* builtin.c */
const HostValue *host_builtin(Emitter *emitter, const IrCall *call);

/* entry.c */
/* Emits the C functions of a public function, and adds their symbols to `exports`. */
void host_emit_entry_point(Emitter *emitter, const IrNode *function, Map *exports);
/* For an external function that has the C name of an exported one. */
_Noreturn void host_fail_symbol_clash(Emitter *emitter, const char *symbol);
/* Starts an exported function that returns a status. */
LLVMValueRef host_begin_export(Emitter *emitter, const char *symbol, LLVMTypeRef *types, int count,
                               Map *exports);

/* stored_weights.c */
/* The last two fields of the runtime's Entry. Each is a null pointer without a weights file. */
LLVMValueRef host_weights_header(Emitter *emitter);
LLVMValueRef host_stored_weights(Emitter *emitter, const IrNode *function);
/* Emits PREFIX_load_weights. */
void host_emit_loader(Emitter *emitter, Map *exports);

/* ffi.c */
/* `description` is the runtime's Entry. */
void host_emit_ffi_export(Emitter *emitter, const IrEntryPoint *entry, LLVMValueRef description,
                          AbiRole role, Map *exports);
void host_emit_ffi_state(Emitter *emitter, Map *exports);

#endif
