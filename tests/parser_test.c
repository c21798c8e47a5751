/* Texts that must mean the same, texts that must be refused, and the limits. */
#include <string.h>

#include "ir/print.h"
#include "ir/traversal/equal.h"
#include "parser/syntax.h"
#include "support/text.h"
#include "tests/parse.h"
#include "tests/test.h"

/* In both frames, the first line of a body is line 3, and starts in column 3. */
#define KERNEL(decorator, body) \
    decorator \
        "\ndef f(A: T.Buffer((8,)), K: T.Buffer((8,), 'int8'), D: T.Buffer((8,), 'float64'), " \
        "n: T.int32):\n  " body "\n"
#define OLDER(body) KERNEL("@T.prim_func", body)
#define NEWER(body) KERNEL("@T.prim_func(s_tir=True)", body)
#define GRAPH(body) \
    "@R.function\ndef f(x: R.Tensor(('n', 4), 'float32'), c: R.Tensor((), 'bool')):\n  " body "\n"

static const char *const synonyms[][2] = {
    /* Numbers follow Python until they meet a typed value. */
    {OLDER("A[-7 // 2 + 2 ** 3] = 1 / 2"), OLDER("A[4] = T.float32(0.5)")},
    {OLDER("A[-7 % 4 + (0x10 >> 3) + 0b1 + 1_0 - 0o12] = -2 ** 2"), OLDER("A[4] = -4.0")},
    {OLDER("A[0] = K[0] + 1"), OLDER("A[0] = T.Add(T.Cast('int32', K[0]), T.int32(1))")},
    {OLDER("T.evaluate(K[0] < 1)"), OLDER("T.evaluate(T.LT(K[0], T.int8(1)))")},
    {OLDER("T.evaluate(K[0] < 300)"), OLDER("T.evaluate(T.Cast('int32', K[0]) < 300)")},
    {OLDER("D[0] = D[1] * 0.1"), OLDER("D[0] = D[1] * T.float64(0.1)")},
    {OLDER("D[0] = 0.1"), OLDER("D[0] = T.f64(0.1)")},
    {OLDER("A[0] = 340282346638528859811704183484516925440"),
     OLDER("A[0] = T.max_value('float32')")},
    {OLDER("T.evaluate(-9223372036854775808)"), OLDER("T.evaluate(T.min_value('int64'))")},

    {OLDER("T.evaluate(0 < n <= 4)"), OLDER("T.evaluate(0 < n and n <= 4)")},
    {OLDER("A[0] = A[1] if n > 0 else 2.0"), OLDER("A[0] = T.if_then_else(n > 0, A[1], 2.0)")},
    {OLDER("T.evaluate(n | 1 ^ n & n << 2 + n)"),
     OLDER("T.evaluate(n | (1 ^ (n & (n << (2 + n)))))")},
    {OLDER("A[n] += 1; A[n] *= \\\n 2"), OLDER("A[n] = A[n] + 1\n  A[n] = A[n] * 2")},

    /* Slices, loops and scopes. */
    {OLDER("A[n + 1 : n + 5] = A[0:8:2]"), OLDER("A[T.Ramp(n + 1, 1, 4)] = A[T.ramp(0, 2, 4)]")},
    {OLDER("A.vstore([0], A.vload([4], 'float32x4'))"), OLDER("A[:4] = A[4:]")},
    {OLDER("for i, j in T.grid(*(2, 4)): A[i] = j"),
     OLDER("for i in range(2):\n    for j in T.serial(0, 4): A[i] = j")},
    {OLDER("for i in range(1, 8, 3): A[i] = 0"), OLDER("for i in range(3): A[i * 3 + 1] = 0")},
    {OLDER("for i in range(7, 0, -2): A[i] = 0"), OLDER("for i in range(4): A[i * -2 + 7] = 0")},
    {OLDER("t = T.env_thread('threadIdx.x')\n  T.launch_thread(t, 8)\n  A[t] = 0"),
     OLDER("with T.launch_thread('threadIdx.x', 8) as t: A[t] = 0")},
    {OLDER("p = T.allocate([4], 'int8', 'local')\n  B = T.Buffer(4, 'int8', data=p)\n  B[0] = 1"),
     NEWER("B = T.alloc_local((4,), 'int8')\n  B[0] = 1")},
    {NEWER("B = D.view(2, 4)\n  C = B.view('int32')\n  C[1, 7] = 0"),
     NEWER("B = T.decl_buffer((2, 4), 'float64', data=D.data)\n"
           "  C = T.decl_buffer((2, 8), 'int32', data=D.data)\n  C[1, 7] = 0")},
    {"@T.prim_func\ndef f(A: T.Buffer(('m', 'n'))):\n  m, n = T.int32(), T.int32()\n  A[m - 1, 0] "
     "= n",
     "@T.prim_func\ndef f(a: T.handle):\n  m = T.int32(); n = T.int32()\n"
     "  A = T.match_buffer(a, (m, n))\n  A[m - 1, 0] = n"},
    {OLDER("with T.block('root'):\n    B = T.alloc_buffer(4)\n    B[0] = 1"),
     NEWER("B = T.sblock_alloc_buffer(4)\n  B[0] = 1")},
    {OLDER("T.func_attr({'tir.noalias': True, 'global_symbol': 'f'})"),
     NEWER("T.func_attr({'tirx.noalias': T.bool(True)})")},

    /* Assigning again binds in the older spelling, and overwrites in the newer. */
    {OLDER("s = n\n  s = s + 1\n  A[0] = s"),
     NEWER("s: T.let = n\n  t = T.bind(s + 1)\n  A[0] = t")},
    {NEWER("s = n\n  for i in range(4): s += i\n  A[0] = s"),
     NEWER("s = T.alloc_local(1, 'int32')\n  s[0] = n\n  for i in range(4): s[0] += i\n"
           "  A[0] = s[0]")},
    {NEWER("a = n\n  b = 1\n  a, b = b, a"),
     NEWER("a = n\n  b = 1\n  x: T.let = b\n  y: T.let = a\n  a = x\n  b = y")},
    {NEWER("for i in range(2): s = i\n  for i in range(2): s = i"),
     OLDER("for i in range(2): s = i\n  for i in range(2): s = i")},

    /* Relax comes out in normal form, in Python's order of evaluation. */
    {GRAPH("return R.exp(x) * -x + 2"),
     GRAPH("a = R.exp(x)\n  b = R.negative(x)\n  p = R.multiply(a, b)\n"
           "  s = R.add(p, R.const(2, 'float32'))\n  return s")},
    {GRAPH("a, b = R.split(x, 2, axis=1)\n  return b"),
     GRAPH("t = R.split(x, 2, axis=1)\n  a = t[0]\n  b = t[-1]\n  return b")},
    {GRAPH("t: R.Tuple\n  R.tuple()\n  return t"), GRAPH("_ = R.tuple()\n  return R.tuple()")},
    {GRAPH("v = R.null_value()\n  return R.memory.view(x, R.shape([4]), v)"),
     GRAPH("v = R.null_value()\n  return R.memory.view(x, R.shape([4]))")},
    {GRAPH("if c: a = x; b = a; y = b\n  else: y = x\n  return y"),
     GRAPH("if c: y = x\n  else: y = x\n  return y")},
    {GRAPH("y: R.Tensor = R.exp(x)\n  return y"), GRAPH("return relax.op.exp(x)")},
    {GRAPH("n = T.int64()\n  return R.reshape(x, (n * 4,))"),
     GRAPH("return R.reshape(x, R.shape([x.shape[0] * 4]))")},
    {GRAPH("with R.dataflow():\n    y = R.exp(x)\n    return y"),
     GRAPH("with R.dataflow():\n    y = R.exp(x)\n    R.output(y)\n  return y")},
    {"n = TypeVar('n')\n@R.function\ndef f(x: R.Tensor((n, 'n * 2'))): return x",
     "@R.function\ndef f[m](x: R.Tensor((m, m * 2))): return x"},

    /* The file around a function. */
    {OLDER("\x1B[38;5;28mT\x1B[0m.evaluate(T.Cast('\x1B[33mint8\x1B[m', n))"),
     OLDER("T.evaluate(T.int8(n))")},
    {"\xEF\xBB\xBF\t@T.prim_func\r\n\tdef f(\xC3\xA9: T.Buffer(1)): # \xE9\r\n\t\t\xC3\xA9[0] = 1",
     "@T.prim_func\ndef f(A: T.Buffer(1)):\n  '''It's \"one\".'''\n  A[0] = 1\n"},
    {"from tvm.script import tir as K\nM, N = 2, 3\ndef make():\n  S: list = [M * N]\n"
     "  @K.prim_func\n  def f(A: K.Buffer(S, 'in' \"t\\x38\")): pass\n  return [f for _ in {1}]\nS "
     "= 9",
     "@T.prim_func\ndef f(A: T.Buffer((6,), 'int8')): pass"},
};

START_TEST(synonyms_are_equal) {
    const IrModule *first = test_parse(synonyms[_i][0]), *second = test_parse(synonyms[_i][1]);
    ck_assert_msg(ir_equal(ctx, &first->node, &second->node), "%s\n%s", ir_print_module(ctx, first),
                  ir_print_module(ctx, second));
    ck_assert(ir_equal(ctx, &first->node, &test_parse(ir_print_module(ctx, first))->node));
}

static const char *const refusals[][2] = {
    {"", "1:1: error: found no TVMScript"},
    {">>> @T.prim_func\n... def f():\n...     pass\n",
     "1:5: error: a decorator must start its line"},
    {"# quoted\n> @R.function\n> def f():\n>     return ()\n",
     "2:3: error: a decorator must start its line"},
    {"x = a @ b\n@T.primfunc\ndef f():\n    pass\n",
     "2:1: error: found no TVMScript; did you mean 'T.prim_func'?"},
    {OLDER("A[0] = (1"), "3:10: error: this '(' is never closed"},
    {OLDER("A[0) = 1"), "3:6: error: this ')' does not match the '[' at test.ir:3:4"},
    {OLDER("A[0] = 'x"), "3:10: error: this string is never closed"},
    {OLDER("A[0] = \xE2\x80\x9Cx"), "3:10: error: the character '\xE2\x80\x9C' has no meaning"},
    {OLDER("for i in range(8)  # c\n    pass"), "3:20: error: expected ':', but found the end of"},
    {OLDER("if n:\n  pass"), "4:3: error: expected an indented block"},
    {OLDER("pass\n    pass"), "4:5: error: this line is indented"},
    {OLDER("pass\n pass"), "4:2: error: this line's indentation matches no"},
    {OLDER("A[0] = T.max(1 2)"), "3:18: error: expected ',' or ')', but found '2'"},
    {OLDER("A[0] = T.flor(1.5)"), "unknown function 'T.flor'; did you mean 'T.floor'?"},
    {OLDER("B = T.alloc_buffer(4, scop='local')"), "no parameter 'scop'; did you mean 'scope'?"},
    {OLDER("B = T.alloc_buffer(4, 'flaot32')"), "did you mean \"float32\"?"},
    {OLDER("total = n\n  A[0] = totl"),
     "4:10: error: 'totl' is not defined; did you mean 'total'?"},
    {OLDER("for i in range(8): pass\n  A[i] = 0"), "'i' is out of scope here: its loop has ended"},
    {OLDER("K[0] = T.int8(128)"), "3:17: error: 128 does not fit in int8"},
    {OLDER("T.evaluate(T.int63(1))"), "unknown function 'T.int63'"},
    {OLDER("A[n / 2] = 0"), "'/' on integers is ambiguous"},
    {OLDER("A[1 // 0] = 0"), "this divides by zero"},
    {OLDER("A[0:n] = 0"), "needs a constant length"},
    {OLDER("v = T.axis.spatial(8, n)"), "must stand directly in a 'with T.block(...)'"},
    {OLDER("T.grid(2, 2)"), "T.grid can only stand after 'for ... in'"},
    {OLDER("A[0] = R.exp(n)"), "R.exp can only stand in the body of a Relax function"},
    {NEWER("Tx.copy(A, D)"), "T.tile.copy belongs to TIRx"},
    {GRAPH("return R.relu(x)"), "did you mean 'R.nn.relu'?"},
    {GRAPH("return R.add(x, metadata['relax.expr.Constant'][0])"), "show_meta=True"},
    {GRAPH("return R.const([[1, 2], [3]])"),
     "3:27: error: expected a list of 2, but found a list of 1"},
    {GRAPH("y: R.Tensor(('n *', 4)) = x\n  return y"), "3:20: error: expected an expression"},
    {GRAPH("if c: y = x\n  return y"), "a Relax 'if' needs an 'else'"},
    {GRAPH("if c: y = x\n  else: z = x\n  return y"), "they assign 'y' and 'z'"},
    {GRAPH("y = x"), "'f' does not end in a 'return'"},
    {GRAPH("return R.emit_te(topi.exp, x)"), "R.emit_te is Python code, which irc does not run"},
    {"metadata = tvm.ir.load_json('{}')\n" GRAPH("return metadata['k'][0]"),
     "1:12: error: cannot read the metadata"},
    /* A constant is refused wherever only running the script could tell its value. */
    {"N = 4\nif big:\n  N = 8\n" OLDER("A[N] = 0"), "6:5: error: 'N' comes from Python code"},
    {"N = 4\nif big: N = 8\n" OLDER("A[N] = 0"), "5:5: error: 'N' comes from Python code"},
    {"N = 4\nfor N in [1]: pass\n" OLDER("A[N] = 0"), "'N' comes from Python code"},
    {"N = 4\nfor N in [1]:\n  pass\n" OLDER("A[N] = 0"), "'N' comes from Python code"},
    {"N = 4\nx = 1; N = g()\n" OLDER("A[N] = 0"), "'g' is not defined"},
    {"N = 4\ndef g():\n @T.prim_func\n def f(A: T.Buffer(N)): pass\nN = 8",
     "'N' comes from Python code"},
    {"S = [4]\nS.append(2)\n" OLDER("A[S[-1]] = 0"), "'S' comes from Python code"},
    {"N = 4\ndef g(N):\n @T.prim_func\n def f(A: T.Buffer(N)): pass", "'N' comes from Python code"},
};

START_TEST(refusals_say_where_and_why) {
    const char *error = test_parse_error(refusals[_i][0]);
    ck_assert_msg(strstr(error, refusals[_i][1]), "wanted %s, got %s", refusals[_i][1], error);
}

static const char *repeated(const char *piece, int count) {
    Text text = {.arena = ctx->arena};
    for (int i = 0; i < count; i++)
        text_append(&text, piece);
    return text_string(&text);
}

START_TEST(deep_nesting_is_refused) {
    const char *open = repeated("(", 5 * SYNTAX_DEPTH_LIMIT);
    const char *close = repeated(")", 5 * SYNTAX_DEPTH_LIMIT);
    const char *text = arena_format(ctx->arena, OLDER("A[0] = %s1%s"), open, close);
    ck_assert(strstr(test_parse_error(text), "nested too deeply"));
}

START_TEST(lists_cannot_double_without_end) {
    const char *text = arena_format(ctx->arena, OLDER("a = (1,)%s"), repeated("; a = (a, a)", 64));
    ck_assert(strstr(test_parse_error(text), "this list is too large"));
}

START_TEST(long_strings_are_one_token) {
    const char *filler = repeated("0123456\\\"9\"\"cde\n", 1 << 18);
    const char *text = arena_format(ctx->arena, OLDER("\"\"\"%s\"\"\"\n  A[0] = 1"), filler);
    ck_assert(ir_equal(ctx, &test_parse(text)->node, &test_parse(OLDER("A[0] = 1"))->node));
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, synonyms_are_equal, 0, COUNT_OF(synonyms));
    tcase_add_loop_test(tests, refusals_say_where_and_why, 0, COUNT_OF(refusals));
    tcase_add_test(tests, deep_nesting_is_refused);
    tcase_add_test(tests, lists_cannot_double_without_end);
    tcase_add_test(tests, long_strings_are_one_token);
}
