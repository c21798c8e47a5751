/* --check-each: runs the module after every pass, and blames the first that changes a result. */
#ifndef IRC_CMD_CHECK_EACH_H
#define IRC_CMD_CHECK_EACH_H

#include "cmd/options.h"

typedef struct Checker Checker;

/* Runs the module before any pass. Fails if it does not run. */
Checker *checker_create(IrContext *ctx, const Options *options, const IrModule *module);
/* Says how the results differ now that `pass` has made `after` from `before`; NULL if they do not.
 */
const char *checker_compare(Checker *checker, const char *pass, const IrModule *before,
                            const IrModule *after);

#endif
