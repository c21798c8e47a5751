/* Scans: loops that store something for every value of a running total.
 *     for line, step:
 *         running[line] = running[line] + term
 *         output[line, step] = finish(running[line])
 * The lines are independent, but the steps are not, so a scan is no stage. */
#ifndef IRC_PASSES_STAGE_SCAN_H
#define IRC_PASSES_STAGE_SCAN_H

#include "passes/stage/stage.h"

typedef struct {
    /* Its spatial axes are the lines, and its one reduce axis the steps, which also index the
     * output. Its init is the load of the running total. */
    Stage stage;
    bool is_exclusive; /* The output is stored before the step's term is taken in. */
} Scan;

/* Declines whatever is not certain to be a scan. */
bool scan_read(Arith *arith, const IrNode *statement, Scan *out);

#endif
