/* Small kernels for the tests of scheduling. */
#ifndef IRC_TESTS_SCHEDULE_SAMPLES_H
#define IRC_TESTS_SCHEDULE_SAMPLES_H

#include "ir/node.h"

extern const int test_sample_count;
const char *test_sample_name(int index);
/* A module of one PrimFunc. */
const IrModule *test_sample(const char *name);

/* Asserts that `after` computes what `before` does, also with its parallel and vectorized loops run
 * backwards. */
void test_assert_schedule_holds(const IrModule *before, const IrModule *after);

#endif
