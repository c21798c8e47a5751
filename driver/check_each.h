/* Runs the module after every pass, to find the first that changes a result. */
#ifndef IRC_DRIVER_CHECK_EACH_H
#define IRC_DRIVER_CHECK_EACH_H

#include "driver/settings.h"

typedef struct Checker Checker;

/* Runs the module before any pass. Fails if it does not run. */
Checker *checker_create(IrContext *ctx, const BuildSettings *settings, Model model);
/* Says how the results differ now that `pass` has made `after` from `before`; NULL if they do not.
 */
const char *checker_compare(Checker *checker, const char *pass, const IrModule *before,
                            const IrModule *after);

#endif
