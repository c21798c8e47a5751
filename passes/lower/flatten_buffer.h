/* One-dimensional views of buffers. */
#ifndef IRC_PASSES_LOWER_FLATTEN_BUFFER_H
#define IRC_PASSES_LOWER_FLATTEN_BUFFER_H

#include "ir/node.h"

/* A new buffer over all of `buffer`'s memory from its `data` on. Returns NULL if the layout reads
 * memory, and so is known only where the buffer is defined. */
const IrBuffer *lower_flat_buffer(IrContext *ctx, const IrBuffer *buffer, const char *name);
/* The same, named after `buffer`, to stand beside it. */
const IrBuffer *lower_flat_view(IrContext *ctx, const IrBuffer *buffer);
/* Makes each access to a key of `views` go through the flat buffer that is its value, and declares
 * the views that are used around the statement. */
const IrNode *lower_access_through_views(IrContext *ctx, const IrNode *statement, const Map *views);

#endif
