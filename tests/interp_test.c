/* The interpreter, against values that are written out in each case. */
#include "ir/interp/interp.h"

#include <math.h>

#include "ir/graph.h"
#include "ir/ops/op.h"
#include "ir/print.h"
#include "support/text.h"
#include "tests/parse.h"
#include "tests/run.h"

#define FORMAT(...) arena_format(ctx->arena, __VA_ARGS__)

static double element(const Tensor *tensor, int index) {
    const char *address = (const char *)tensor->data + index * dtype_bytes(tensor->dtype);
    return dtype_is_float(tensor->dtype) ? dtype_load_float(tensor->dtype, address)
                                         : (double)dtype_load_int(tensor->dtype, address);
}

static const char *show_elements(const Tensor *tensor) {
    Text text = {.arena = ctx->arena};
    for (int i = 0; i < tensor_element_count(tensor); i++)
        text_format(&text, i ? " %.9g" : "%.9g",
                    isnan(element(tensor, i)) ? NAN : element(tensor, i));
    return text_string(&text);
}

typedef struct {
    const IrModule *module;
    const Tensor *const *results;
} Attempt;

static void attempt_main(IrContext *context, void *state) {
    Attempt *attempt = state;
    attempt->results =
        interp_run(context, attempt->module, ir_find_function(context, attempt->module, "main"),
                   test_inputs(attempt->module, "main"));
}

/* The elements of the first result, or else the error. */
static const char *outcome(const char *text) {
    Attempt attempt = {test_parse(text)};
    return ir_try(ctx, attempt_main, &attempt) ? show_elements(attempt.results[0]) : ctx->error;
}

/* `body` has its lines indented by one space. `zero` hides values from the parser's folding. */
static const char *kernel_outcome(const char *dtype, int count, const char *body) {
    return outcome(FORMAT("@T.prim_func\ndef main(B: T.Buffer((%d,), '%s')):\n"
                          " zero: T.int32 = T.Cast('int32', B[0])\n%s\n",
                          count, dtype, body));
}

#define ASSERT_MENTIONS(text, part) \
    do { \
        const char *found = (text); \
        ck_assert_msg(strstr(found, part), "expected '%s' in: %s", part, found); \
    } while (0)

static const struct {
    const char *dtype, *expression, *value;
} scalar_cases[] = {
    {"int32", "(zero - 7) // 2", "-4"},
    {"int32", "(zero - 7) % 2", "1"},
    {"int32", "(zero + 7) % -2", "-1"},
    {"int32", "T.truncdiv(zero - 7, 2)", "-3"},
    {"int32", "T.truncmod(zero - 7, 2)", "-1"},
    {"int32", "(zero - 8) >> 1", "-4"},
    {"int32", "T.clz(zero + 1)", "31"},
    {"int32", "T.popcount(zero - 1)", "32"},
    {"int32", "T.Select(zero != 0, 1 // zero, 5)", "5"},
    {"int32", "T.Cast('int32', T.Cast('float32', zero) - 2.75)", "-2"},
    {"int32", "T.reinterpret('int32', T.Cast('float32', zero + 1))", "1.06535322e+09"},
    {"int8", "T.Cast('int8', zero + 100) + T.int8(100)", "-56"},
    {"uint8", "T.Cast('uint8', zero) - T.uint8(1)", "255"},
    {"bool", "T.Cast('uint64', zero - 1) > T.uint64(1)", "1"},
    {"bool", "T.Cast('bool', T.Cast('float32', zero) + 0.5)", "1"},
    {"float32", "T.round(T.Cast('float32', zero) + 2.5)", "2"},
    {"float32", "T.max(T.float32('nan'), T.Cast('float32', zero))", "0"},
    {"float32", "T.max(T.Cast('float32', zero), T.float32('nan'))", "nan"},
    {"float32", "T.Cast('float32', zero + 16777216) + 1.0", "16777216"},
    {"float32", "T.nextafter(T.Cast('float32', zero + 1), T.float32(0))", "0.99999994"},
    {"float32", "T.call_pure_extern('float32', 'sqrtf', T.Cast('float32', zero + 9))", "3"},
    {"float16", "T.Cast('float16', zero + 2048) + T.float16(1)", "2048"},
    {"int32", "T.vector_reduce_add(T.Ramp(zero, 2, 4))", "12"},
    {"int32", "T.Shuffle([T.Ramp(zero, 1, 2), T.Ramp(zero + 10, 1, 2)], [3])", "11"},
    {"int32", "T.reinterpret('int32', T.Cast('int8x4', T.Ramp(zero + 1, 0, 4)))", "16843009"},
};

START_TEST(computes_scalars) {
    const char *store = FORMAT(" B[0] = %s", scalar_cases[_i].expression);
    ck_assert_str_eq(kernel_outcome(scalar_cases[_i].dtype, 1, store), scalar_cases[_i].value);
}
END_TEST

static const struct {
    const char *body, *outcome;
} statement_cases[] = {
    /* A vector is read before any lane is stored, and a masked lane is not accessed. */
    {" B[T.Ramp(0, 1, 4)] = T.Ramp(1, 1, 4)\n B[T.Ramp(1, 1, 3)] = B[T.Ramp(0, 1, 3)]", "1 1 2 3"},
    {" B.vstore([T.Ramp(2, 1, 4)], T.Ramp(5, 1, 4), predicate=T.Ramp(2, 1, 4) < 4)", "0 0 5 6"},
    {" for i in range(9):\n  if i == 1:\n   continue\n  if i == 3:\n   break\n  B[i] = 7",
     "7 0 7 0"},
    /* The init runs at the start of the reduce axis, wherever the loop puts that. */
    {" for k in range(3):\n  with T.block('b'):\n   v = T.axis.reduce(3, 2 - k)\n"
     "   with T.init():\n    B[0] = 100\n   B[0] = B[0] + v + 1",
     "101 0 0 0"},
    {" square = T.decl_buffer((2, 2), 'int32', data=B.data)\n with T.block('b'):\n"
     "  column = T.match_buffer(square[0:2, 1:2], (2, 1), 'int32')\n  column[1, 0] = 9",
     "0 0 0 9"},
    /* An unwritten element may be read, as long as nothing comes of it. */
    {" t = T.alloc_buffer((2,), 'int32')\n t[0] = 3\n t[1] = t[1] + 1\n B[0] = t[0]", "3 0 0 0"},
    {" t = T.alloc_buffer((2,), 'int32')\n B[2] = t[1] * 2",
     "element 2 of result 0 depends on memory that was never written"},
    {" t = T.alloc_buffer((2,), 'int32')\n B[t[0]] = 1",
     "'t[0]' depends on memory that was never written"},
    {" for i in range(2):\n  t = T.decl_buffer((1,), 'int32')\n  if i == 0:\n   t[0] = 1\n  B[i] = "
     "t[0]",
     "element 1 of result 0"},
    {" B[1] = 1 // zero", "depends on a division by zero"},
    {" B[zero + 4] = 1", "4:2: error: index (4,) is out of bounds for 'B', whose shape is (4,)"},
    {" long = T.decl_buffer((4,), 'int32', data=B.data, elem_offset=2)\n long[zero + 2] = 1",
     "lies outside the memory"},
    {" assert zero == 1, 'not one'\n B[0] = 1", "assertion failed: not one"},
    /* Each thread has its own `mine`, and reads what the last one wrote before the barrier. */
    {" mine = T.decl_buffer((1,), 'int32', scope='local')\n x = T.launch_thread('threadIdx.x', 4)\n"
     " tile = T.decl_buffer((4,), 'int32', scope='shared')\n mine[0] = 10 * x\n"
     " for step in range(2):\n  tile[x] = x + step\n  T.tvm_storage_sync('shared')\n"
     "  mine[0] = mine[0] + tile[3 - x]\n  T.tvm_storage_sync('shared')\n B[x] = mine[0]",
     "7 15 23 31"},
    {" x = T.launch_thread('threadIdx.x', 4)\n if x < 2:\n  T.tvm_storage_sync('shared')\n B[x] = "
     "1",
     "only some of the threads"},
};

START_TEST(runs_statements) {
    ASSERT_MENTIONS(kernel_outcome("int32", 4, statement_cases[_i].body),
                    statement_cases[_i].outcome);
}
END_TEST

/* `1.0 * ` keeps the interpreter from its shortcut for sums of products. */
static const char *dot_outcome(const char *factors, const char *scale) {
    return outcome(FORMAT("@T.prim_func\ndef main(A: T.Buffer((4, 9), 'float32'), W: T.Buffer((4, "
                          "3), 'float32'), B: T.Buffer((4,), 'float32')):\n"
                          " t = T.alloc_buffer((3,))\n t[0] = 1.0\n"
                          " for i, c, u, k in T.grid(4, 4, 1, 3):\n  with T.block('b'):\n"
                          "   vi, vc, vu, vk = T.axis.remap('SRRR', [i, c, u, k])\n   with "
                          "T.init():\n    B[vi] = 0.5\n"
                          "   B[vi] = B[vi] + %s(%s)\n",
                          scale, factors));
}

START_TEST(sums_products_as_written) {
    const char *factors[] = {"A[vc, vi * 2 + vk] * W[3 - vc, vk - vu]", "A[vc, vk * vk] * W[vc, 0]",
                             "B[vc] * W[vc, vk]", "A[vc, vi] * t[vk]"};
    for (int i = 0; i < COUNT_OF(factors); i++)
        ck_assert_str_eq(dot_outcome(factors[i], ""), dot_outcome(factors[i], "1.0 * "));
    ASSERT_MENTIONS(dot_outcome("A[vc, vi + vc + vk + 1] * W[vc, vk]", ""),
                    "index (3, 9) is out of bounds");
}
END_TEST

START_TEST(evaluates_a_shared_expression_once) {
    Text body = {.arena = ctx->arena};
    text_append(&body, " e = T.meta_var(zero + 1)\n");
    for (int i = 0; i < 80; i++)
        text_append(&body, " e = T.meta_var((e + e) % 7)\n");
    text_append(&body, " B[0] = e");
    ck_assert_str_eq(kernel_outcome("int32", 1, text_string(&body)), "4");
}
END_TEST

/* `x` has the shape (7, 5). */
static const struct {
    const char *body, *outcome;
} graph_cases[] = {
    {" return R.shape([n * m, n - m])", "35 2"},
    {" y = R.match_cast(R.shape_of(x), R.Shape([k, m]))\n return R.arange(k, 10, dtype='int32')",
     "7 8 9"},
    {" y = R.match_cast(x, R.Tensor((k, k), 'float32'))\n return y",
     "which here is R.Tensor((7, 7)"},
    {" y = R.add(x, R.permute_dims(x))\n return R.shape_of(y)",
     "4:2: error: R.add: shapes (7, 5) and (5, 7)"},
    {" @R.function\n def count(i: R.Tensor((), 'int64')) -> R.Tensor((), 'int64'):\n"
     "  if R.less(i, R.const(1, 'int64')):\n   r = R.sum(R.shape_to_tensor(R.shape([n])))\n"
     "  else:\n   r = R.add(i, count(R.subtract(i, R.const(1, 'int64'))))\n  return r\n"
     " return count(R.const(4, 'int64'))",
     "17"},
    {" R.assert_op(R.prim_value(n < m), R.shape([n, m]), format='bad {}')\n return x",
     "assertion failed: bad [7, 5]"},
    {" y = R.memory.view(R.const([1, 2, 3, 4], 'int16'), R.shape([2]), relative_byte_offset=4)\n "
     "return y",
     "3 4"},
    {" y = R.builtin.alloc_tensor(R.shape([2]), 'int32', 0)\n return y", "never written"},
    {" y = R.call_packed('mine', x, sinfo_args=R.Tensor((2,), 'int32'))\n return y",
     "external function 'mine'"},
};

START_TEST(runs_graphs) {
    ASSERT_MENTIONS(
        outcome(FORMAT("@R.function(pure=False)\ndef main(x: R.Tensor(('n', 'm'), 'float32')):\n"
                       " n, m, k = T.int64(), T.int64(), T.int64()\n%s\n",
                       graph_cases[_i].body)),
        graph_cases[_i].outcome);
}
END_TEST

START_TEST(leaves_its_arguments_alone) {
    const IrModule *module =
        test_parse("@T.prim_func\ndef main(A: T.Buffer((2,), 'int32')):\n A[0] = A[0] + 5\n");
    const Tensor *const *inputs = test_inputs(module, "main");
    ck_assert_str_eq(show_elements(test_run(module, "main", inputs).items[0]), "5 0");
    ck_assert_str_eq(show_elements(inputs[0]), "0 0");
}
END_TEST

static const IrNode *evaluate(const char *call, int64_t step_limit) {
    const IrModule *module =
        test_parse(FORMAT("@R.function(pure=False)\ndef main():\n y = %s\n return y\n", call));
    const IrScope *body = ir_as_function(module->functions.items[0])->body;
    return interp_evaluate(ctx, module, ir_as_binding(body->bindings.items[0])->value, step_limit,
                           0);
}

START_TEST(evaluates_constants_within_limits) {
    const IrNode *sums = evaluate("R.cumsum(R.const([1, 2, 3], 'int32'))", 1000);
    ck_assert_str_eq(show_elements(ir_as_constant(sums)->tensor), "1 3 6");
    ck_assert_ptr_null(evaluate("R.ones((100, 100), 'int32')", 1000));
    ck_assert_ptr_null(evaluate("R.print(R.const(1, 'int32'))", 1000));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, computes_scalars, 0, COUNT_OF(scalar_cases));
    tcase_add_loop_test(tests, runs_statements, 0, COUNT_OF(statement_cases));
    tcase_add_test(tests, evaluates_a_shared_expression_once);
    tcase_add_loop_test(tests, runs_graphs, 0, COUNT_OF(graph_cases));
    tcase_add_test(tests, sums_products_as_written);
    tcase_add_test(tests, leaves_its_arguments_alone);
    tcase_add_test(tests, evaluates_constants_within_limits);
}
