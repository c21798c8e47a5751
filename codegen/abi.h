/* The symbols that generated code exports. For the prefix "model" and a function main(x, w) with
 * num_input 1 and one result:
 *
 *   int model_main(const DLTensor *x, const DLTensor *w, DLTensor *out0);
 *   int model_main_prepare(const DLTensor *w, model_weights **prepared);
 *   int model_main_run(const model_weights *prepared, const DLTensor *x, DLTensor *out0);
 *   void model_free_weights(model_weights *prepared);
 *   void model_free(DLTensor *result);
 *   const char *model_last_error(void);
 *   void model_free_workspace(void);       also runs when the library is unloaded
 *
 * With a weights file, whose weights serve the run function of every function:
 *
 *   int model_load_weights(const char *path, model_weights **prepared);
 *
 * A function with a state takes it before its tensors:
 *
 *   int model_state_create(model_state **state);
 *   void model_state_free(model_state *state);
 *   int model_main_run(const model_weights *prepared, model_state *state, const DLTensor *x, ...);
 *
 * A PrimFunc f(a) that returns a number has two. Programs that call the first must keep building.
 *
 *   int model_f(const DLTensor *a);
 *   int model_f_result(const DLTensor *a, DLTensor *result);
 *
 * Each call, prepare and run has a twin, `int model_main__array(void **arguments)`, that takes the
 * same arguments as an array, for callers that learn the signature at run time. */
#ifndef IRC_CODEGEN_ABI_H
#define IRC_CODEGEN_ABI_H

#include "ir/types/signature.h"

typedef enum { ABI_CALL, ABI_PREPARE, ABI_RUN, ABI_RESULT } AbiRole;

/* The role that makes a whole call, with every weight and every result. */
AbiRole abi_whole_call(const IrEntryPoint *entry);
/* The entry point as ABI_CALL has it: without the number that a PrimFunc returns. */
IrEntryPoint abi_plain_entry(IrEntryPoint entry);

/* The symbol for one role of a public function. It is a C identifier, whatever the function's name,
 * and differs from every other symbol of the module. */
const char *abi_symbol(IrContext *ctx, const IrModule *module, const char *prefix,
                       const IrNode *function, AbiRole role);
#define ABI_ARRAY_SUFFIX "__array"
const char *abi_loader_symbol(Arena *arena, const char *prefix);

/* Whether PREFIX_name is a function or a type that the runtime gives the module. */
bool abi_is_module_symbol(const IrModule *module, const char *name);

/* `text` with an underscore for each character that a C identifier cannot have there. */
const char *abi_identifier(Arena *arena, const char *text);
/* Whether C, C++ or a common header has taken this lower-case identifier. */
bool abi_is_reserved(const char *identifier);

#endif
