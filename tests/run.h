/* Runs modules on the interpreter, and passes over modules, for tests. Every function here fails
 * the test, with the diagnostic, if irc reports an error. */
#ifndef IRC_TESTS_RUN_H
#define IRC_TESTS_RUN_H

#include "codegen/codegen.h"
#include "ir/node.h"
#include "passes/target/target.h"
#include "tests/test.h"

/* A machine with AVX2, so that no test depends on the one that it runs on. */
extern const Target test_target;

typedef struct {
    const Tensor *const *items;
    int count;
} TestTensors;

/* Seeded random arguments for a function, or for the module's only one if `name` is NULL. Floats
 * lie in [-1, 1], integers are 1 or 2, and symbolic dimensions are 7, 5, 11, 3... in order. */
const Tensor *const *test_inputs(const IrModule *module, const char *name);
TestTensors test_run(const IrModule *module, const char *name, const Tensor *const *inputs);

/* Compiles `lowered`, which passes have made from `original`, and calls its `main`. */
TestTensors test_run_compiled(const IrModule *original, const IrModule *lowered,
                              const CodegenOptions *options, const Tensor *const *inputs);

/* Asserts that the results agree, to within what reordered float arithmetic explains. */
void test_assert_close(TestTensors actual, TestTensors expected);
/* Asserts that `after` verifies, and computes for `test_inputs` what `before` does. */
void test_assert_same_results(const IrModule *before, const IrModule *after, const char *name);

/* Applies a list such as "LegalizeOps,FuseOps", verifying the module after each pass. */
const IrModule *test_apply_passes(const IrModule *module, const char *passes);
const IrModule *test_apply_passes_for(const Target *target, const IrModule *module,
                                      const char *passes);
/* Gives `main` random decisions about its groups and layouts. */
const IrModule *test_decide_at_random(const IrModule *module, uint64_t *seed);

#endif
