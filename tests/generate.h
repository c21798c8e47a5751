/* Seeded generators of valid modules, as text, whose entry is `main`. Every access is in bounds, no
 * result depends on unwritten memory, and none is sensitive to the order of float operations. */
#ifndef IRC_TESTS_GENERATE_H
#define IRC_TESTS_GENERATE_H

#include <stdint.h>

/* Relax: symbolic and empty shapes, weights, tuples, branches, closures, calls and kernels. */
const char *test_generate_graph(uint64_t seed);
/* TensorIR: blocks, reductions, split and annotated loops, views, lets and recurrences. */
const char *test_generate_kernel(uint64_t seed);

#endif
