/* Counting the operations of a kernel. */
#include <math.h>

#include "ir/analysis/work.h"
#include "tests/parse.h"
#include "tests/test.h"

static const struct {
    const char *body;
    double operations;
} cases[] = {
    {"for i, j in T.grid(100, 3): A[i + j] = A[i] * A[j] + 1.0", 600},
    {"for i in range(4): A[T.ramp(i * 8, 1, 8)] = T.exp(A[T.ramp(i * 8, 1, 8)])", 32},
    {"for i in range(10):\n        for j in range(i): A[j] = A[j] + 1.0", 45},
    {"for i in range(10):\n        if i < 3: A[i] = A[i] + 1.0", 3},
    {"if A[0] < 1.0:\n        A[0] = T.fma(A[0], A[1], A[2])\n    else:\n"
     "        for i in range(10): A[i] = A[i] + 1.0",
     2},
    {"for i in range(n): A[i] = A[0]", 0},
    {"for i in range(n): A[i] = A[i] + 1.0", NAN},
};

START_TEST(counts_float_operations) {
    const IrModule *module = test_parse(arena_format(
        ctx->arena, "@T.prim_func\ndef main(A: T.Buffer((128,), 'float32'), n: T.int32):\n    %s\n",
        cases[_i].body));
    double counted = ir_count_operations(ctx, ir_as_prim_func(module->functions.items[0])->body);
    if (isnan(cases[_i].operations))
        ck_assert_double_nan(counted);
    else
        ck_assert_double_eq(counted, cases[_i].operations);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, counts_float_operations, 0, COUNT_OF(cases));
}
