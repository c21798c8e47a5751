/* Says what a model takes and gives: to a person, and to a program that calls its library. */
#ifndef IRC_DRIVER_DESCRIBE_H
#define IRC_DRIVER_DESCRIBE_H

#include "driver/build.h"

/* The inputs, results and weights of each public function, and how often each operator occurs. */
const char *describe_model(IrContext *ctx, Model model);
/* After `build_lower`: JSON with the entry function's tensors, and the other files that were read.
 */
const char *describe_build(IrContext *ctx, const Build *build);

#endif
