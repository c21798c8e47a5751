#include "driver/samples.h"

#include <stdlib.h>

static int compare_samples(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double samples_median(Samples samples) {
    qsort(samples.items, (size_t)samples.count, sizeof *samples.items, compare_samples);
    return (samples.items[(samples.count - 1) / 2] + samples.items[samples.count / 2]) / 2;
}
