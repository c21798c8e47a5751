/* What the printer writes reads back as the same IR. */
#include "ir/print.h"

#include <math.h>

#include "ir/graph.h"
#include "ir/statement.h"
#include "ir/traversal/equal.h"
#include "support/text.h"
#include "tests/generate.h"
#include "tests/parse.h"
#include "tests/test.h"

static const char *assert_reads_back(const IrModule *module) {
    const char *printed = ir_print_module(ctx, module);
    const IrModule *reread = test_parse(printed);
    ck_assert_msg(ir_equal(ctx, &module->node, &reread->node), "differs: %.3000s", printed);
    ck_assert_msg(strcmp(ir_print_module(ctx, reread), printed) == 0, "unstable: %.3000s", printed);
    return printed;
}

static const IrModule *module_of(const IrNode *function, IrSpelling spelling) {
    IrModule module = {.functions = IR_LIST(ctx, function), .spelling = spelling};
    return ir_as_module(ir_new_module(ctx, IR_NO_SPAN, module));
}

static const IrModule *kernel_of(IrList parameters, const IrNode *body) {
    IrPrimFunc function = {.name = "main", .parameters = parameters, .body = body};
    return module_of(ir_new_prim_func(ctx, IR_NO_SPAN, function), IR_SPELLING_0_21);
}

/* A kernel that stores `value` in a buffer of its own. */
static const IrModule *kernel_storing(IrList parameters, const IrNode *value) {
    const IrBuffer *out = ir_buffer(ctx, "out", ir_dtype(value), IR_EMPTY, NULL);
    return kernel_of(ir_list_append(ctx, parameters, &out->node),
                     ir_store(ctx, out, IR_EMPTY, value));
}

/* Built without folding, so that every operator meets literals, identities and each other. */
static const IrNode *random_expression(uint64_t *seed, IrList vars, int depth) {
    DType dtype = ir_dtype(vars.items[0]);
    if (!depth || !test_random(seed, 0, 5))
        return test_random(seed, 0, 1) ? vars.items[test_random(seed, 0, vars.count - 1)]
                                       : ir_int(ctx, dtype, test_random(seed, -2, 2));
    IrBinary binary = {.op = (IrOperator)test_random(seed, IR_ADD, IR_OR)};
    binary.left = random_expression(seed, vars, depth - 1);
    binary.right = random_expression(seed, vars, depth - 1);
    if (dtype_is_float(dtype) && binary.op >= IR_MOD && binary.op <= IR_FLOOR_MOD)
        binary.op = IR_DIV;
    if (binary.op >= IR_AND) {
        binary.left = ir_lt(ctx, binary.left, vars.items[0]);
        binary.right = ir_not(ctx, ir_eq(ctx, vars.items[1], binary.right));
    }
    return ir_cast(ctx, dtype, ir_new_binary(ctx, IR_NO_SPAN, binary));
}

START_TEST(expressions_read_back) {
    const DType dtypes[] = {DTYPE_INT32, DTYPE_INT64, DTYPE_UINT8, DTYPE_FLOAT16, DTYPE_FLOAT32};
    IrList vars = IR_LIST(ctx, IR_NODE(ir_scalar_var(ctx, "a", dtypes[_i])),
                          IR_NODE(ir_scalar_var(ctx, "b", dtypes[_i])));
    for (uint64_t seed = 0, round = 0; round < 100; round++)
        assert_reads_back(kernel_storing(vars, random_expression(&seed, vars, 4)));
}
END_TEST

START_TEST(extreme_literals_read_back) {
    const DType floats[] = {DTYPE_FLOAT16, DTYPE_BFLOAT16, DTYPE_FLOAT32, DTYPE_FLOAT64};
    const double values[] = {-0.0,   0.1,  1.0 / 3,  1e-7,      1e-40,
                             5e-324, 1e22, INFINITY, -INFINITY, NAN};
    for (int i = 0; i < COUNT_OF(floats); i++) {
        assert_reads_back(kernel_storing(IR_EMPTY, ir_lowest(ctx, floats[i])));
        for (int j = 0; j < COUNT_OF(values); j++)
            assert_reads_back(kernel_storing(IR_EMPTY, ir_float(ctx, floats[i], values[j])));
    }
    const DType integers[] = {DTYPE_INT32, DTYPE_INT64, {DTYPE_CODE_UINT, 64, 1}, DTYPE_BOOL};
    for (int i = 0; i < COUNT_OF(integers); i++) {
        const IrNode *var = IR_NODE(ir_scalar_var(ctx, "a", integers[i]));
        assert_reads_back(
            kernel_storing(IR_LIST(ctx, var), ir_lt(ctx, ir_lowest(ctx, integers[i]), var)));
        assert_reads_back(kernel_storing(IR_EMPTY, ir_highest(ctx, integers[i])));
    }
}
END_TEST

START_TEST(names_become_valid_and_distinct) {
    const char *hints[] = {"x", "x", "x_1", "lambda", "T", "a.b", "9lives", ""};
    IrVector vars = {0};
    const IrNode *sum = ir_int(ctx, DTYPE_INT32, 0);
    for (int i = 0; i < COUNT_OF(hints); i++) {
        ir_push(ctx, &vars, IR_NODE(ir_scalar_var(ctx, hints[i], DTYPE_INT32)));
        sum = ir_add(ctx, sum, vars.items[i]);
    }
    ck_assert_ptr_nonnull(strstr(assert_reads_back(kernel_storing(ir_finish(vars), sum)),
                                 "x + x_1 + x_1_1 + lambda_1 + T_1 + a_b + v9lives + v\n"));
}
END_TEST

START_TEST(loop_bounds_read_back) {
    const IrNode *a = IR_NODE(ir_scalar_var(ctx, "a", DTYPE_INT32)),
                 *b = IR_NODE(ir_scalar_var(ctx, "b", DTYPE_INT32));
    IrList vars = IR_LIST(ctx, a, b);
    const IrBuffer *out = ir_buffer(ctx, "out", DTYPE_INT32, IR_EMPTY, NULL);
    for (uint64_t seed = 0, round = 0; round < 300; round++) {
        IrFor loop = {.min = random_expression(&seed, vars, 1),
                      .var = ir_scalar_var(ctx, "i", DTYPE_INT32)};
        loop.extent = random_expression(&seed, vars, 1);
        if (round % 2)
            loop.extent = ir_sub(ctx, loop.extent, loop.min);
        loop.body = ir_store(ctx, out, IR_EMPTY, &loop.var->node);
        assert_reads_back(
            kernel_of(IR_LIST(ctx, a, b, &out->node), ir_new_for(ctx, IR_NO_SPAN, loop)));
    }
}
END_TEST

START_TEST(sharing_keeps_the_text_short) {
    const IrNode *var = IR_NODE(ir_scalar_var(ctx, "a", DTYPE_FLOAT32)), *value = var;
    for (int i = 0; i < 100; i++)
        value =
            i % 2 ? ir_mul(ctx, value, value) : ir_select(ctx, ir_lt(ctx, var, value), value, var);
    ck_assert_uint_lt(strlen(assert_reads_back(kernel_storing(IR_LIST(ctx, var), value))), 20000);
    ck_assert_uint_lt(strlen(ir_show(ctx, value)), 5000);
}
END_TEST

START_TEST(nested_tuples_keep_the_text_short) {
    Text text = {.arena = ctx->arena};
    text_append(&text, "@R.function\ndef main(t: R.Tensor(('n',), 'int8')):\n");
    for (int i = 0; i < 60; i++)
        text_append(&text, "    t = (t, t)\n");
    text_append(&text, "    return t\n");
    ck_assert_uint_lt(strlen(assert_reads_back(test_parse(text_string(&text)))), 100000);
}
END_TEST

/* The lengths cover each kind of base64 padding. */
START_TEST(constants_read_back) {
    IrVector constants = {0};
    for (int64_t length = 0; length < 5; length++) {
        Tensor *tensor = tensor_create(ctx->arena, length % 2 ? DTYPE_BOOL : DTYPE_UINT8, 2,
                                       (int64_t[]){1, length});
        memset(tensor->data, length % 2 ? 1 : 0xfb, (size_t)length);
        ir_push(ctx, &constants, ir_constant(ctx, tensor));
    }
    ir_push(ctx, &constants, ir_scalar_constant(ctx, ir_float(ctx, DTYPE_FLOAT16, -INFINITY)));
    ir_push(ctx, &constants, ir_scalar_constant(ctx, ir_lowest(ctx, DTYPE_INT64)));
    const IrNode *result = ir_tuple(ctx, ir_finish(constants));
    IrFunction function = {.name = "main",
                           .result = result->type,
                           .is_pure = true,
                           .body = ir_finish_scope(&(IrScopeBuilder){.ctx = ctx}, result)};
    assert_reads_back(module_of(ir_new_function(ctx, IR_NO_SPAN, function), (IrSpelling)_i));
}
END_TEST

START_TEST(generated_modules_read_back) {
    for (uint64_t seed = 0; seed < 60; seed++) {
        IrModule module =
            *test_parse(seed % 2 ? test_generate_graph(seed) : test_generate_kernel(seed));
        module.spelling = (IrSpelling)_i;
        assert_reads_back(ir_as_module(ir_commit(ctx, &module.node)));
    }
}
END_TEST

START_TEST(showing_is_brief) {
    const IrNode *n = IR_NODE(ir_scalar_var(ctx, "n", DTYPE_INT64));
    IrList shape = IR_LIST(ctx, ir_int64(ctx, 1), ir_mul_int(ctx, ir_add_int(ctx, n, 1), 2));
    ck_assert_str_eq(ir_show_list(ctx, shape), "(1, (n + 1) * 2)");
    ck_assert_str_eq(ir_show(ctx, IR_NODE(ir_tensor_type(ctx, DTYPE_BOOL, shape))),
                     "R.Tensor((1, (n + 1) * 2), dtype=\"bool\")");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, expressions_read_back, 0, 5);
    tcase_add_test(tests, extreme_literals_read_back);
    tcase_add_test(tests, names_become_valid_and_distinct);
    tcase_add_test(tests, loop_bounds_read_back);
    tcase_add_test(tests, sharing_keeps_the_text_short);
    tcase_add_test(tests, nested_tuples_keep_the_text_short);
    tcase_add_loop_test(tests, constants_read_back, IR_SPELLING_0_21, IR_SPELLING_0_27 + 1);
    tcase_add_loop_test(tests, generated_modules_read_back, IR_SPELLING_0_21, IR_SPELLING_0_27 + 1);
    tcase_add_test(tests, showing_is_brief);
}
