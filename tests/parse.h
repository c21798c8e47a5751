/* TVMScript text for unit tests, read in the test's context. */
#ifndef IRC_TESTS_PARSE_H
#define IRC_TESTS_PARSE_H

#include "ir/node.h"

/* Parses and verifies a module, or one decorated function. Fails the test on any error. */
const IrModule *test_parse(const char *text);
/* The diagnostic that parsing and verifying gives, for the file "test.ir". Fails the test if there
 * is none. */
const char *test_parse_error(const char *text);

#endif
