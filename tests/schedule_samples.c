#include "tests/schedule_samples.h"

#include <string.h>

#include "ir/expression.h"
#include "ir/intrinsics/gpu.h"
#include "ir/traversal/rewrite.h"
#include "tests/parse.h"
#include "tests/run.h"

// clang-format off
static const struct {
    const char *name, *text;
} samples[] = {
    {"matmul",
     "def main(A: T.Buffer((6, 10), 'float32'), B: T.Buffer((10, 8), 'float32'),\n"
     "         D: T.Buffer((6, 8), 'float32')):\n"
     "    C = T.alloc_buffer((6, 8))\n"
     "    for i, j, k in T.grid(6, 8, 10):\n"
     "        with T.block('C'):\n"
     "            vi, vj, vk = T.axis.remap('SSR', [i, j, k])\n"
     "            with T.init():\n"
     "                C[vi, vj] = T.float32(1)\n"
     "            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]\n"
     "    for x, y in T.grid(6, 8):\n"
     "        with T.block('D'):\n"
     "            vx, vy = T.axis.remap('SS', [x, y])\n"
     "            D[vx, vy] = T.max(C[vx, vy], T.float32(0))\n"},
    {"softmax",
     "def main(a: T.handle, out: T.handle):\n"
     "    n, m, w = T.int64(), T.int64(), T.int64()\n"
     "    A = T.match_buffer(a, (n, m, w))\n"
     "    Out = T.match_buffer(out, (n, m, w))\n"
     "    Top = T.alloc_buffer((n, m))\n"
     "    Exp = T.alloc_buffer((n, m, w))\n"
     "    Sum = T.alloc_buffer((n, m, 1))\n"
     "    for i0, j0, k0 in T.grid(n, m, w):\n"
     "        with T.block('top'):\n"
     "            x, y, z = T.axis.remap('SSR', [i0, j0, k0])\n"
     "            with T.init():\n"
     "                Top[x, y] = T.float32(-9)\n"
     "            Top[x, y] = T.max(Top[x, y], A[x, y, z])\n"
     "    for i1, j1, k1 in T.grid(n, m, w):\n"
     "        with T.block('exp'):\n"
     "            x, y, z = T.axis.remap('SSS', [i1, j1, k1])\n"
     "            Exp[x, y, z] = T.exp(A[x, y, z] - Top[x, y])\n"
     "    for i2, j2, k2 in T.grid(n, m, w):\n"
     "        with T.block('sum'):\n"
     "            x, y, z = T.axis.remap('SSR', [i2, j2, k2])\n"
     "            with T.init():\n"
     "                Sum[x, y, 0] = T.float32(0)\n"
     "            Sum[x, y, 0] = Sum[x, y, 0] + Exp[x, y, z]\n"
     "    for i, j, k in T.grid(n, m, w):\n"
     "        with T.block('out'):\n"
     "            x, y, z = T.axis.remap('SSS', [i, j, k])\n"
     "            Out[x, y, z] = Exp[x, y, z] / Sum[x, y, 0]\n"},
    {"blur",
     "def main(A: T.Buffer((9, 7), 'float32'), Out: T.Buffer((9, 7), 'float32')):\n"
     "    Pad = T.alloc_buffer((11, 9))\n"
     "    Row = T.alloc_buffer((11, 7))\n"
     "    for p, q in T.grid(11, 9):\n"
     "        with T.block('pad'):\n"
     "            y, x = T.axis.remap('SS', [p, q])\n"
     "            Pad[y, x] = T.if_then_else(1 <= y and y < 10 and 1 <= x and x < 8, A[y - 1,\n"
     "                     x - 1], T.float32(0))\n"
     "    for r, s in T.grid(11, 7):\n"
     "        with T.block('row'):\n"
     "            y, x = T.axis.remap('SS', [r, s])\n"
     "            Row[y, x] = Pad[y, x] + Pad[y, x + 1] + Pad[y, x + 2]\n"
     "    for i, j, k in T.grid(9, 7, 3):\n"
     "        with T.block('out'):\n"
     "            y, x, d = T.axis.remap('SSR', [i, j, k])\n"
     "            with T.init():\n"
     "                Out[y, x] = T.float32(0)\n"
     "            Out[y, x] = Out[y, x] + Row[y + d, x]\n"},
    {"reshape",
     "def main(A: T.Buffer((4, 6), 'int32'), Out: T.Buffer((3, 4), 'int32')):\n"
     "    Flat = T.alloc_buffer((24,), 'int32')\n"
     "    Back = T.alloc_buffer((4, 6), 'int32')\n"
     "    for f in range(24):\n"
     "        with T.block('flat'):\n"
     "            v = T.axis.spatial(24, f)\n"
     "            Flat[v] = A[v // 6, v % 6] * 3 + v\n"
     "    for p, q in T.grid(4, 6):\n"
     "        with T.block('back'):\n"
     "            y, x = T.axis.remap('SS', [p, q])\n"
     "            Back[y, x] = Flat[y * 6 + x]\n"
     "    for i, j in T.grid(3, 4):\n"
     "        with T.block('out'):\n"
     "            y, x = T.axis.remap('SS', [i, j])\n"
     "            Out[y, x] = Back[x, y] - 1\n"},
    {"wavefront",
     "def main(A: T.Buffer((7, 8), 'int32')):\n"
     "    for i, j in T.grid(6, 7):\n"
     "        A[i + 1, j + 1] = A[i, j] * 2 + j\n"
     "    for p, q in T.grid(6, 7):\n"
     "        A[p + 1, q] = A[p, q + 1] * 2 + q\n"
     "    for e in range(4):\n"
     "        A[0, e * 2] = A[0, 7 - e * 2] + e\n"
     "    for r in range(7):\n"
     "        for s in range(r, 8):\n"
     "            A[r, s] = A[r, s] + r\n"},
    {"scan",
     "def main(A: T.Buffer((4, 9), 'int32'), Out: T.Buffer((4, 9), 'int32')):\n"
     "    Run = T.alloc_buffer((4, 9), 'int32')\n"
     "    for p, q in T.grid(4, 9):\n"
     "        with T.block('run'):\n"
     "            y, x = T.axis.remap('SS', [p, q])\n"
     "            Run[y, x] = T.if_then_else(x == 0, 0, Run[y, x - 1]) + A[y, x]\n"
     "    for i, j in T.grid(4, 9):\n"
     "        with T.block('out'):\n"
     "            y, x = T.axis.remap('SS', [i, j])\n"
     "            Out[y, x] = Run[y, 8 - x]\n"},
    {"horner",
     "def main(A: T.Buffer((5, 3, 4), 'int32'), Out: T.Buffer((5,), 'int32')):\n"
     "    Value = T.alloc_buffer((5,), 'int32')\n"
     "    for i, l, k in T.grid(5, 4, 3):\n"
     "        with T.block('value'):\n"
     "            x, y, z = T.axis.remap('SRR', [i, k, l])\n"
     "            with T.init():\n"
     "                Value[x] = 0\n"
     "            Value[x] = Value[x] * 2 + A[x, y, z] * (y + 1)\n"
     "    for j in range(5):\n"
     "        with T.block('out'):\n"
     "            x = T.axis.spatial(5, j)\n"
     "            Out[x] = Value[x] + 1\n"},
    {"in_place",
     "def main(A: T.Buffer((8,), 'int32'), Out: T.Buffer((8,), 'int32')):\n"
     "    Old = T.alloc_buffer((8,), 'int32')\n"
     "    for p in range(8):\n"
     "        with T.block('old'):\n"
     "            x = T.axis.spatial(8, p)\n"
     "            Old[x] = A[7 - x] + x\n"
     "    for i in range(8):\n"
     "        with T.block('new'):\n"
     "            x = T.axis.spatial(8, i)\n"
     "            A[x] = Old[x] * 2\n"
     "    for j in range(8):\n"
     "        with T.block('count'):\n"
     "            x = T.axis.spatial(8, j)\n"
     "            Out[A[x] % 3] = Out[A[x] % 3] + x\n"},
    {"empty_sum",
     "def main(a: T.handle, Out: T.Buffer((3,), 'int32')):\n"
     "    n = T.int32()\n"
     "    A = T.match_buffer(a, (3, n), 'int32')\n"
     "    for i, k in T.grid(3, n - 7):\n"
     "        with T.block('sum'):\n"
     "            x, y = T.axis.remap('SR', [i, k])\n"
     "            with T.init():\n"
     "                Out[x] = 5\n"
     "            Out[x] = Out[x] + A[x, y]\n"},
    {"argmax",
     "def main(A: T.Buffer((4, 10), 'int32'), Out: T.Buffer((4,), 'int32')):\n"
     "    Top = T.alloc_buffer((4,), 'int32')\n"
     "    for i, k in T.grid(4, 10):\n"
     "        with T.block('best'):\n"
     "            x, y = T.axis.remap('SR', [i, k])\n"
     "            with T.init():\n"
     "                Out[x] = -1\n"
     "                Top[x] = -9\n"
     "            at = T.Select(Top[x] > A[x, y] % 3 or Top[x] == A[x, y] % 3 and Out[x] < y, Out[x], y)\n"
     "            top = T.Select(Top[x] > A[x, y] % 3, Top[x], A[x, y] % 3)\n"
     "            Out[x] = at\n"
     "            Top[x] = top\n"},
    {"biased",
     "def main(A: T.Buffer((6, 8)), B: T.Buffer((6,)), Out: T.Buffer((6,))):\n"
     "    Sum = T.alloc_buffer((6,))\n"
     "    for i, k in T.grid(6, 8):\n"
     "        with T.block('sum'):\n"
     "            x, y = T.axis.remap('SR', [i, k])\n"
     "            with T.init():\n"
     "                Sum[x] = T.float32(0)\n"
     "            Sum[x] = Sum[x] + A[x, y // 2 * 2]\n"
     "    for j in range(6):\n"
     "        with T.block('out'):\n"
     "            z = T.axis.spatial(6, j)\n"
     "            Out[z] = Sum[z] + B[z]\n"},
    {"moments",
     "def main(A: T.Buffer((2, 3, 5, 4), 'float32'), Out: T.Buffer((2, 3), 'float32')):\n"
     "    Sum = T.alloc_buffer((2, 3))\n"
     "    Squares = T.alloc_buffer((2, 3))\n"
     "    for p, q, r, s in T.grid(2, 3, 5, 4):\n"
     "        with T.block('sums'):\n"
     "            x, y, z, w = T.axis.remap('SSRR', [p, q, r, s])\n"
     "            with T.init():\n"
     "                Sum[x, y] = T.float32(0)\n"
     "                Squares[x, y] = T.float32(0)\n"
     "            Sum[x, y] = Sum[x, y] + A[x, y, z, w]\n"
     "            Squares[x, y] = Squares[x, y] + A[x, y, z, w] * A[x, y, z, w]\n"
     "    for i, j in T.grid(2, 3):\n"
     "        with T.block('out'):\n"
     "            x, y = T.axis.remap('SS', [i, j])\n"
     "            Out[x, y] = Squares[x, y] - Sum[x, y]\n"},
};
// clang-format on

const int test_sample_count = COUNT_OF(samples);

const char *test_sample_name(int index) { return samples[index].name; }

const IrModule *test_sample(const char *name) {
    for (int i = 0; i < COUNT_OF(samples); i++)
        if (strcmp(samples[i].name, name) == 0)
            return test_parse(arena_format(ctx->arena, "@T.prim_func\n%s", samples[i].text));
    ck_abort_msg("there is no sample '%s'", name);
    return NULL;
}

static const IrNode *reverse_loop(IrRewriter *rewriter, const IrNode *node) {
    node = ir_rewrite_children(rewriter, node);
    IrFor loop = *ir_as_for(node);
    if (loop.loop_kind != IR_LOOP_PARALLEL && loop.loop_kind != IR_LOOP_VECTORIZED &&
        ir_dimension_of(loop.thread) > IR_BLOCK_Z)
        return node;
    const IrNode *last = ir_add_int(ctx, ir_add(ctx, loop.min, loop.extent), -1);
    const IrNode *mirrored = ir_sub(ctx, ir_add(ctx, loop.min, last), &loop.var->node);
    loop.body = ir_substitute(ctx, loop.body, &loop.var->node, mirrored);
    return ir_commit(ctx, &loop.node);
}

void test_assert_schedule_holds(const IrModule *before, const IrModule *after) {
    test_assert_same_results(before, after, NULL);
    IrRewriter reverser = {.ctx = ctx, .on = {[IR_FOR] = reverse_loop}};
    const IrModule *reversed = ir_as_module(ir_rewrite(&reverser, &after->node));
    if (reversed != after)
        test_assert_same_results(before, reversed, NULL);
}
