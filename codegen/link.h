/* Joins the object parts of a module into one file, with the system's linkers. */
#ifndef IRC_CODEGEN_LINK_H
#define IRC_CODEGEN_LINK_H

#include "codegen/codegen.h"
#include "support/file.h"

typedef enum { LINK_OBJECT, LINK_SHARED, LINK_STATIC } LinkKind;

/* Returns the file, still without a path, and leaves nothing on disk. Fails if a tool is missing.
 */
File link_parts(IrContext *ctx, const CodegenOptions *options, CodegenOutput objects,
                LinkKind kind);

#endif
