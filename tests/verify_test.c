/* The faults that only a pass can make. Those that text can hold are in testdata/verify. */
#include "ir/verify.h"

#include "ir/graph.h"
#include "ir/statement.h"
#include "ir/traversal/rewrite.h"
#include "ir/traversal/walk.h"
#include "tests/parse.h"
#include "tests/test.h"

static void verify(IrContext *context, void *module) { ir_verify(context, module); }

static void assert_refused(const IrModule *module, const IrNode *from, const IrNode *to,
                           const char *message) {
    const IrNode *broken = ir_substitute(ctx, &module->node, from, to);
    ck_assert(!ir_try(ctx, verify, (void *)broken));
    ck_assert_msg(strstr(ctx->error, message), "%s", ctx->error);
}

static const IrNode *nth(const IrModule *module, IrKind kind, int index) {
    return ir_collect(ctx, &module->node, kind).items[index];
}

START_TEST(refuses_broken_kernels) {
    const IrModule *module = test_parse("@T.prim_func\ndef main(A: T.Buffer((4,), 'int32')):\n"
                                        " for i in range(4):\n  A[i] = 1\n"
                                        " for j in range(4):\n  A[j] = 2\n");
    const IrNode *first = nth(module, IR_STORE, 0), *second = nth(module, IR_STORE, 1);
    assert_refused(module, second, first, "'i' is used outside its scope");
    assert_refused(module, first, second, "'j' has no value here");
    assert_refused(module, first, nth(module, IR_FOR, 0), "'i' is defined again");
    const IrBuffer *stray = ir_buffer(ctx, "stray", DTYPE_INT32, IR_EMPTY, NULL);
    assert_refused(module, first, ir_store(ctx, stray, IR_EMPTY, ir_int64(ctx, 0)),
                   "'stray' is used, but");
}
END_TEST

START_TEST(refuses_broken_graphs) {
    const IrModule *module =
        test_parse("@I.ir_module\nclass Module:\n @R.function\n"
                   " def main(x: R.Tensor((4,), 'int32')) -> R.Tensor((4,), 'int32'):\n"
                   "  y = R.abs(x)\n  z = Module.main(y)\n  return z\n");
    const IrNode *first = nth(module, IR_CALL, 0), *second = nth(module, IR_CALL, 1);
    assert_refused(module, first, second, "'y' is used, but");
    assert_refused(module, nth(module, IR_GLOBAL, 0), IR_NODE(ir_global(ctx, "gone")),
                   "no function named 'gone'");
    assert_refused(module, first, ir_shape(ctx, IR_EMPTY), "'y' is declared as R.Tensor");
    IrCall nested = *ir_as_call(second);
    nested.arguments = IR_LIST(ctx, first);
    assert_refused(module, second, ir_commit(ctx, &nested.node), "must be bound to a variable");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, refuses_broken_kernels);
    tcase_add_test(tests, refuses_broken_graphs);
}
