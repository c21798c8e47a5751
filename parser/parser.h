/* Reads TVMScript. */
#ifndef IRC_PARSER_PARSER_H
#define IRC_PARSER_PARSER_H

#include "ir/node.h"

/* Returns the typed module in `text`, or fails with a located error. The result is not yet
 * verified. `module_name` picks one of several modules, and may be NULL. The strings must outlive
 * `ctx`. */
const IrModule *parser_read(IrContext *ctx, const char *file_name, const char *text, size_t length,
                            const char *module_name);

#endif
