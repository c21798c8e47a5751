/* Exports the functions that the runtime looks up in the driver. The runtime's headers clash with
 * the C library's, so this stands apart from driver_library.c. */
#include "codegen/runtime/cuda/driver.h"

typedef void JitFunction(void);
JitFunction *stand_in_function(const char *symbol);

/* dlsym runs the resolver of an indirect function, so each library finds the latest GPU. */
#define EXPORT(field, symbol, parameters) \
    JitFunction *resolve_##field(void) { return stand_in_function(symbol); } \
    JitFunction exported_##field __asm__(symbol) __attribute__((ifunc("resolve_" #field)));
DRIVER_FUNCTIONS(EXPORT)
