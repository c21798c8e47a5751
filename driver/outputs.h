/* Writes the files that a build can give: objects, libraries, a header and so on. */
#ifndef IRC_DRIVER_OUTPUTS_H
#define IRC_DRIVER_OUTPUTS_H

#include "driver/build.h"

typedef enum {
    EMIT_OBJECT,
    EMIT_SHARED,
    EMIT_STATIC,
    EMIT_HEADER,
    EMIT_LLVM,
    EMIT_ASSEMBLY,
    EMIT_PTX,
    EMIT_SCHEDULE,
    EMIT_WEIGHTS,
    EMIT_SIGNATURE,
} EmitKind;
enum { EMIT_KIND_COUNT = EMIT_SIGNATURE + 1 };

/* The path of each kind of output; NULL for one that is not wanted. */
typedef struct {
    const char *paths[EMIT_KIND_COUNT];
} OutputPaths;

/* Lowers and compiles a build that has just been read. Writes all of the files, or none. */
void outputs_write(IrContext *ctx, Build *build, const OutputPaths *outputs);

#endif
