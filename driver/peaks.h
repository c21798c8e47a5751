/* Measures the most that this machine can do, with the code that irc generates for a target. */
#ifndef IRC_DRIVER_PEAKS_H
#define IRC_DRIVER_PEAKS_H

#include "ir/context.h"
#include "passes/target/target.h"

/* Each a second, on all of the target's threads. */
typedef struct {
    double operations; /* In float32; a multiply-add is two. */
    double bytes;      /* Read from main memory. */
} Peaks;

Peaks peaks_measure(IrContext *ctx, const Target *target);

#endif
