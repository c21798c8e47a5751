/* The owner of weights and other constants. It keeps equal contents once, and never copies them:
 * they go from where they lie straight to a file, or to the JIT by address. */
#ifndef IRC_CODEGEN_CONSTANTS_H
#define IRC_CODEGEN_CONSTANTS_H

#include <stdio.h>

#include "support/map.h"
#include "support/tensor.h"
#include "support/vector.h"

typedef struct {
    const Tensor *tensor; /* The first that had these bytes. Others may differ in shape or dtype. */
    int index;
    size_t offset; /* In what `constants_write` writes; a multiple of a cache line. */
} Constant;

/* A zeroed pool is empty. */
typedef struct {
    VECTOR(const Constant *) all;
    Map by_hash;
    size_t size; /* Of what `constants_write` writes. */
} ConstantPool;

/* Returns the constant with the tensor's bytes, which is added if it is new. */
const Constant *constants_add(Arena *arena, ConstantPool *pool, const Tensor *tensor);
/* Writes each constant at its offset from the stream's position. The stream records any error. */
void constants_write(const ConstantPool *pool, FILE *stream);
/* The symbol by which the code of a module refers to a constant outside it. */
const char *constants_symbol(Arena *arena, const char *prefix, const Constant *constant);

#endif
