/* What every unit test shares. Each *_test.c file is a program, and defines `add_tests`. */
#ifndef IRC_TESTS_TEST_H
#define IRC_TESTS_TEST_H

#include <check.h>

#include "ir/context.h"

/* A fresh context for each test. */
extern IrContext *ctx;

void add_tests(TCase *tests);

/* A seeded generator, so that property tests repeat. Returns a value in [low, high]. */
int64_t test_random(uint64_t *seed, int64_t low, int64_t high);
/* The number in an environment variable. */
int test_setting(const char *name, int fallback);

#endif
