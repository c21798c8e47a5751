/* Repeated timings of one thing. */
#ifndef IRC_DRIVER_SAMPLES_H
#define IRC_DRIVER_SAMPLES_H

#include "support/vector.h"

typedef VECTOR(double) Samples;

/* Sorts the samples, of which there must be one at least, and returns their median. */
double samples_median(Samples samples);

#endif
