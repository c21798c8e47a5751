/* What each step makes and what it refuses. Steps are given as schedule files, in which a loop of
 * the sample is $name. */
#include <string.h>

#include "ir/analysis/axes.h"
#include "ir/attribute.h"
#include "ir/print.h"
#include "ir/traversal/walk.h"
#include "passes/schedule/file.h"
#include "support/text.h"
#include "tests/schedule_samples.h"
#include "tests/test.h"

/* An outline shows a loop as name:extent{...}, after its kind; a block by its name, with ? for a
 * predicate; a bare store as =; and an allocation as [name]. */
typedef struct {
    const char *sample, *steps, *outline, *text;
} Outcome;

// clang-format off
#define TILED "a, x = sch.split($i, [2, 3]); b, y = sch.split($j, [2, 4]); c, z = sch.split($k, [2, 5]);" \
              "sch.reorder(a, b, c, x, y, z); sch.blockize(x);"
static const Outcome outcomes[] = {
    {"matmul", "sch.split($j, [None, 4])", "i:6{j_0:2{j_1:4{k:10{C}}}}", "j_0 * 4 + j_1"},
    {"matmul", "sch.split($k, [2, None, 3])", "k_0:2{k_1:2{k_2:3{C?}}}", NULL},
    {"softmax", "sch.split($k, [None, 4])", "k_0:(w + 3) // 4{k_1:4{out?}}", NULL},
    {"wavefront", "sch.split($s, [None, 3])", "s_1:3{=}", "r + (s_0 * 3 + s_1)"},
    {"matmul", "sch.split($j, [None, sch.sample_categorical([8, 4, 2], [0] + 2 * [1 / 2])])", "j_1:4{", NULL},
    {"matmul", "sch.fuse($i, $j)", "i_j_fused:48{k:10{C}}", "i_j_fused // 8"},
    {"softmax", "sch.parallel(sch.fuse($i, $j, $k))", "parallel i_j_k_fused:n * m * w{out}", NULL},
    {"matmul", "sch.loop_partition($y, [5, None])", "x:6{y_0:5{D} y_1:3{D_part1}}", NULL},
    {"softmax", "sch.loop_partition($k, [w // 4 * 4, None])", "{out} k_1:", NULL},

    {"matmul", "sch.reorder($k, $j, $i)", "k:10{j:8{i:6{C}}}", NULL},
    {"matmul", "a, b = sch.split($k, [None, 4]); sch.reorder(b, $j, a)", "k_1:4{j:8{k_0:3{C?}}}", NULL},
    {"wavefront", "sch.reorder($j, $i)", "j:7{i:6{=}}", NULL},
    {"horner", "sch.reorder($l, $k, $i)", "l:4{k:3{i:5{value}}}", NULL},

    {"matmul", "sch.parallel($i); sch.vectorize($j); sch.unroll($k)",
     "parallel i:6{vectorized j:8{unrolled k:10{C}}}", NULL},
    {"matmul", "a, b = sch.split(sch.fuse($i, $j), [None, 5]); sch.parallel(a); sch.vectorize(b)",
     "parallel i_j_fused_0:10{vectorized i_j_fused_1:5{", NULL},
    {"wavefront", "sch.parallel($j); sch.parallel($e)", "parallel e:4{=}", NULL},
    {"matmul", "sch.vectorize_reduction($k)", "j:8{C_init reduction k:10{C}}", NULL},
    {"moments", "sch.vectorize_reduction($s)", "q:3{sums_init r:5{reduction s:4{sums}}}", NULL},

    {"softmax", "sch.compute_inline('exp')", "[Top][Sum]", "T.exp(A[x, y, z] - Top[x, y]) / Sum"},
    {"reshape", "sch.compute_inline('flat')", "[Back]p:4", "A[y, x] * 3"},
    {"blur", "sch.compute_inline('pad'); sch.compute_inline('row')", "i:9{j:7{k:3{out}}}", NULL},
    {"reshape", "sch.reverse_compute_inline('out')", "p:4{q:6{back}}", "if x < 3"},

    {"softmax",
     "f = sch.fuse($i, $j); sch.compute_at('sum', f); sch.compute_at('exp', f)\n"
     "sch.compute_at('top', f); sch.parallel(f); sch.vectorize($k)",
     "parallel i_j_fused:n * m{[Top][Exp][Sum]ax2:w{top} ax2:w{exp} ax2:w{sum} vectorized k:w{out}}", NULL},
    {"blur",
     "a, b = sch.split($i, [None, 4]); sch.compute_at('row', a); sch.compute_at('pad', a)\n"
     "sch.parallel(a)",
     "parallel i_0:3{[Pad][Row]ax0:6{ax1:9{pad?}} ax0:6{ax1:7{row?}} i_1:4{", NULL},
    {"moments", "sch.compute_at('sums', $j)", "j:3{[Sum][Squares]ax2:5{ax3:4{sums}} out}", NULL},
    {"matmul", "a, b = sch.split($j, [None, 4]); sch.reverse_compute_at('D', a); sch.parallel($i)",
     "parallel i:6{j_0:2{j_1:4{k:10{C}} ax1:4{D}}}", NULL},
    {"softmax",
     "f = sch.fuse($i0, $j0); sch.reverse_compute_at('exp', f); sch.reverse_compute_at('sum', f)\n"
     "sch.reverse_compute_at('out', f); sch.parallel(f)",
     "{k0:w{top} ax2:w{exp} ax2:w{sum} ax2:w{out}}", NULL},

    {"matmul", "sch.compute_at(sch.cache_read('C', 'B', 'local'), $j)",
     "j:8{[B_local]ax0:10{B_local} k:10{C}}", NULL},
    {"matmul", "sch.cache_read(block='C', read_buffer_index=1, storage_scope='local')", "[B_local]", NULL},
    {"matmul", "sch.cache_write('D', 0, 'global')", "[D_global]", NULL},
    {"matmul", TILED "sch.cache_write('C_o', 0, 'local')", "{C_o}}} v0:6{v1:8{C_local}}", NULL},
    {"matmul", TILED "sch.annotate('C_o', 'note', 1); sch.unannotate(sch.decompose_reduction('C_o', c), 'note')",
     "j_0:2{C_o_init k_0:2{C_o}}", NULL},
    {"matmul", TILED "rows = 3; sch.transform_layout('C', lambda i, j: (i // rows, j // 4, i % rows, j % 4));"
     "sch.reverse_compute_at(sch.cache_write('C_o', 0, 'local'), a)", "{C_o}} ax1:2{ax2:3{ax3:4{C_local}}}", NULL},
    {"matmul", "sch.reverse_compute_at('D', $i); sch.compute_at('C', sch.get_loops('D')[1])", "i:6{ax1:8{[C]ax2:10{C} D}}", NULL},
    {"matmul", "sch.pad_einsum('C', [4, 1, 1]); sch.cache_write('C', 0, 'local');"
     "sch.transform_layout('C_pad', lambda i, j: (i // 4, j, i % 4)); sch.reverse_compute_inline('C_pad')", "{C_pad_local}", "< 6:"},
    {"matmul", "sch.parallel(sch.fuse(*sch.get_loops('C')[:-1]))", "parallel i_j_fused:48{", NULL},
    {"matmul", "*a, b = sch.get_loops('C'); sch.reorder(b, *a[1:9], a[0])", "k:10{j:8{i:6{C}}}", NULL},
    {"matmul", "a, *b, c, d = sch.get_loops('C'); sch.reorder(d, *b, c, a)", "k:10{j:8{i:6{C}}}", NULL},
    {"blur", "sch.reverse_compute_at(sch.cache_write('out', 'Out', 'local'), $j)",
     "j:7{k:3{out} Out_local}", NULL},
    {"matmul", "sch.reorder($k, $j); sch.decompose_reduction('C', $k)",
     "i:6{j:8{C_init} k:10{j:8{C}}}", NULL},
    {"empty_sum", "sch.decompose_reduction('sum', $i)", "i:3{sum_init?} i:3{", NULL},
    {"matmul", "a, b = sch.split($k, [None, 4]); sch.rfactor(b, factor_axis=-1); sch.vectorize(b)",
     "k_0:3{vectorized k_1:4{C_rf}}}} i:6{j:8{k_1:4{C}}}", "(6, 8, 4)"},
    {"empty_sum", "a, b = sch.split($k, [None, 2]); sch.rfactor(b, 0)", "k_1:2{sum?}", NULL},
    {"matmul", "sch.transform_layout('C', lambda i, j: (j, i))", "[C]", "C[vy, vx]"},
    {"blur", "sch.transform_layout('Pad', lambda y, x: (x // 4, y, x % 4))", "[Pad]", "(3, 11, 4)"},
    {"matmul",
     "sch.transform_layout('D', ('read', 0), lambda i, j: (j // 3, i, j % 3), pad_value=0.5)",
     "ax0:3{ax1:6{ax2:3{ax3:10{C}}}}", "< 8, 1.0, 0.5)"},
    {"blur", "sch.transform_layout('Pad', lambda i, j: (i, j // 4, j % 4), pad_value=0)", "ax0:11{ax1:3{ax2:4{pad}}}", NULL},
    {"matmul", "sch.reorder($j, $i); sch.transform_layout('C', lambda i, j: (j // 3, i, j % 3), pad_value=0.5)",
     "{buffer_C_padding}", "C[vy // 3, vx, vy % 3]"},
    {"matmul", "sch.transform_layout('C', lambda i, j: (j // 4, i, j % 4), pad_value=0.5)", "[C]i:6{j:8{k:10{C}}}", NULL},

    {"matmul", "a, b = sch.get_child_blocks(sch.get_block('root')); sch.unroll(sch.get_loops(b)[1])",
     "x:6{unrolled y:8{D}}", NULL},
    {"softmax", "a, b = sch.get_consumers('exp'); c, d = sch.get_producers(b); sch.compute_inline(c)",
     "[Top][Sum]", NULL},
    {"matmul", "b, = sch.get_output_blocks('root'); sch.add_unit_loop(b)", "y:8{u:1{D}}", NULL},
    {"matmul", "sch.decompose_reduction('C', $k); sch.unroll(sch.get_loops('C_update')[2])",
     "unrolled k:10{C}", NULL},
    {"matmul", "sch.annotate($i, 'stages', [0, 1]); sch.annotate('D', 'a', 2); sch.unannotate('D', 'a')",
     "i:6", "annotations={\"stages\": [0, 1]}"},
    {"matmul", "sch.annotate('root', 'meta_schedule.parallel', 4); sch.annotate('root', 'meta_schedule.vectorize', 8)",
     "parallel x_fused:6{vectorized y:8{D}}", NULL},
    {"matmul", "sch.compute_at('C', $x, preserve_unit_loops=True)", "x:6{[C]ax0:1{ax1:8{ax2:10{C}}} y:8", NULL},
    {"softmax", "sch.compute_at('exp', sch.sample_compute_location('exp', decision=-2))", "[Top][Sum]", NULL},
    {"softmax", "sch.cache_read('exp', 'A', 'local', consumer_blocks=['exp', 'top'])", "{A_local}}} i0:n",
     "T.exp(A_local["},
    {"softmax", "sch.cache_write('exp', 0, 'local', ['out'])", "{Exp_local}", "= Exp_local[x, y, z] / Sum"},
    {"matmul", "sch.transform_block_layout('C', lambda i, j, k: (k // 5, i * 8 + j, k % 5))",
     "ax0:2{ax1:48{ax2:5{C}}}", "B[v_v0 * 5 + v_v2, v_v1 % 8]"},
    {"matmul", "sch.reorder_block_iter_var('C', [2, 0, 1]); sch.compute_at('C', $x)", "ax0:10{ax2:8{C}}", NULL},
    {"matmul", "sch.merge($j, $y)", "i_m:6{j_m:8{k:10{C} D}}", NULL},
    {"matmul", "sch.reindex_cache_read('C', 1, 'local', lambda i, j, k: (j // 4, k, j % 4))", "[B_local]", "(2, 10, 4)"},
    {"matmul", "sch.reindex_cache_write('C', 0, 'local', lambda i, j, k: (j, i))", "[C_local]", "(8, 6)"},
    {"matmul", "sch.read_at($j, 'C', 1, 'local')", "j:8{[B_local]B_local k:10{C}}", "B_local[ax0, j] = B[ax0, j]"},
    {"matmul", "sch.write_at($i, 'C', 0, 'local')", "i:6{j:8{k:10{C}} C_local}", NULL},
    {"softmax", "sch.cache_read('exp', 'A', 'local')", "{A_local}}} i0:n", "T.max(Top[x, y], A_local["},
    {"softmax", "sch.blockize(['exp', 'sum'])", "{top}}} outer_exp_sum_ i:n", NULL},
    {"matmul", "sch.annotate('D', 'note', {'a': [1]})", "{D}", "{\"note\": {\"a\": [1]}}"},
    {"in_place", "a, b = sch.cache_inplace('count', 'Out', 'local')", "{Out_local_back}", NULL},
    {"biased", "sch.cache_index('sum', 'global')", "{index_0}", "A[x, index_var_0[y]]"},
    {"biased", "sch.fuse_reduction_epilogue('sum', 'out')", "i:6{k:8{sum}}", "Out[x] = B[x]"},
    {"blur", "sch.decompose_padding('pad', sch.get_loops('pad')[0])", ":9{pad_pad_const}} p:9{q:7{pad}}", NULL},
    {"blur", "sch.compute_at('row', $i); sch.rolling_buffer('row', 0)", "[Row]i:9{ax0:3{ax1:7{row?}}", "(3, 7)"},
    {"argmax", "a, b = sch.split($k, [None, 4]); sch.reorder(b, a); sch.rfactor(b, 0)", "[Out_rf][Top_rf]", NULL},
};

static const struct {
    const char *sample, *steps, *reason;
} refusals[] = {
    {"matmul", "sch.split($j, [2, 3])", "multiply to 6, which may not cover the extent 8"},
    {"matmul", "sch.split($j, [None, None])", "at most one None"},
    {"matmul", "sch.split($j, [None, 0])", "at least 1"},
    {"matmul", "sch.annotate($i, 'note', 1); sch.split($i, [None, 2])", "already bound or annotated"},
    {"matmul", "sch.split($k, [None, 4], disable_predication=True)", "needs a guard"},
    {"matmul", "sch.annotate($k, 'irc.vector_reduction', True)", "only irc may set it"},
    {"matmul", "sch.unannotate('root', 'note')", "no annotation 'note'"},
    {"matmul", "sch.get_block('C', func_name='other')", "there is no PrimFunc 'other'"},
    {"matmul", "sch.compute_at('C', $x, index=3)", "index must be -1, -2 or in [0, 0]"},
    {"matmul", "sch.transform_block_layout('C', lambda i, j, k: (i, j * 10 + k))", "of one kind"},
    {"matmul", "sch.transform_block_layout('C', lambda i, j, k: (i + j, k))", "onto a box"},
    {"horner", "sch.transform_block_layout('value', lambda i, k, l: (i, l, k))", "order of the reduction"},
    {"matmul", "sch.merge($j, $x)", "the same ranges"},
    {"matmul", "sch.fuse_reduction_epilogue('C', 'D')", "does not just add"},
    {"matmul", "sch.decompose_padding('D', $x)", "does not store T.if_then_else"},
    {"matmul", "sch.compute_at('C', $x); sch.rolling_buffer('C', 0)", "so that they overlap"},
    {"matmul", "sch.reindex_cache_read('C', 0, 'local', lambda i, j, k: (j, k))", "does not index 'A'"},
    {"matmul", "sch.unsafe_hide_buffer_access('C', 'read', [0])", "trusts no declaration"},
    {"argmax", "sch.vectorize_reduction($k)", "may carry a dependence"},
    {"matmul", "i = $i; sch.split(i, [None, 2]); sch.unroll(i)", "there is no loop 'i'"},
    {"matmul", "sch.fuse($i, $k)", "not the whole body"},
    {"wavefront", "sch.fuse($r, $s)", "the bounds of loop 's' depend on 'r'"},
    {"matmul", "sch.loop_partition($j, [5, 2])", "add up to the extent 8"},
    {"matmul", "sch.reorder($i, $x)", "directly nested"},
    {"matmul", "sch.reorder($i, $i)", "distinct"},
    {"wavefront", "sch.reorder($q, $p)", "between the read of A[p, q + 1] and the write of A[p + 1, q]"},
    {"wavefront", "sch.reorder($s, $r)", "the bounds of loop 's' depend on 'r'"},
    {"wavefront", "sch.parallel($j); sch.reorder($j, $i)", "loop 'j' may carry a dependence"},
    {"horner", "sch.reorder($k, $l)", "may reverse a dependence"},
    {"matmul", "sch.parallel($k)", "loop 'k' may carry a dependence"},
    {"scan", "sch.vectorize($q)", "the read of Run[p, q - 1] and the write of Run[p, q]"},
    {"in_place", "sch.parallel($j)", "the update of Out["},
    {"in_place", "sch.vectorize_reduction($j)", "the update of Out["},
    {"horner", "sch.vectorize_reduction($k)", "may carry a dependence"},
    {"softmax", "sch.unroll($k)", "not a constant"},
    {"matmul", "sch.compute_inline('C')", "has an init"},
    {"matmul", "sch.compute_inline('D')", "'D' outlives"},
    {"in_place", "sch.compute_inline('old')", "A may change"},
    {"scan", "sch.compute_inline('run')", "'Run' is read elsewhere"},
    {"matmul", "sch.reverse_compute_inline('D')", "does not pass from a single store"},
    {"blur", "sch.reverse_compute_inline('row')", "exactly one element"},
    {"in_place", "sch.reverse_compute_inline('new')", "would pass another use of 'A'"},
    {"softmax", "sch.compute_at('exp', $i)", "'Exp' is also read outside loop 'i'"},
    {"scan", "sch.compute_at('run', $j)", "a spatial axis of 'run' may carry a dependence"},
    {"horner", "sch.compute_at('value', $j)", "the order of the reduction"},
    {"in_place", "sch.compute_at('old', $i)", "would pass another use of 'A'"},
    {"matmul", "sch.compute_at('D', $i)", "comes before"},
    {"matmul", "sch.reverse_compute_at('D', $k)", "no iteration of loop 'k' finishes a tile"},
    {"in_place", "sch.reverse_compute_at('new', $p)", "may reverse a dependence"},
    {"matmul", "sch.cache_read('C', 'C', 'local')", "does not only read"},
    {"in_place", "sch.cache_write('count', 'Out', 'local')", "before it reads"},
    {"matmul", TILED "sch.decompose_reduction('C_o', c); sch.cache_write('C_o', 0, 'local')", "before it reads"},
    {"softmax", "sch.blockize(['top', 'sum'])", "follow one another"},
    {"matmul", "sch.cache_inplace('C', 'C', 'local')", "does not read what 'C' held"},
    {"matmul", "sch.set_scope('C', 0, 'local'); sch.bind($i, 'threadIdx.x')", "set_scope is refused: local memory does not reach"},
    {"matmul", "c = sch.cache_write('D', 0, 'local'); sch.reverse_compute_at(c, $x); sch.bind($x, 'blockIdx.x'); sch.bind($y, 'threadIdx.x')",
     "cache_write is refused: local memory does not reach across loop 'y'"},
    {"matmul", "sch.decompose_reduction('D', $x)", "has no init"},
    {"matmul", "sch.reorder($k, $j); sch.decompose_reduction('C', $j)", "loops of their own"},
    {"matmul", "sch.rfactor($j, 0)", "does not run a sum"},
    {"matmul", "sch.rfactor($k, 3)", "[-3, 2]"},
    {"matmul", "sch.transform_layout('C', lambda i, j: (i + j,))", "two elements"},
    {"matmul", "sch.transform_layout('C', lambda i, j: (i - 1, j))", "may be negative"},
    {"matmul", "sch.transform_layout('A', lambda i, j: (j, i))", "is a parameter"},

    {"matmul", "\nsch.splitt($i, [2, 3])", "steps.py:2:1: error: there is no step 'splitt'; did you mean 'split'?"},
    {"matmul", "sch.work_on('mian')", "did you mean 'main'?"},
    {"matmul", "a, b = sch.get_loops('C')", "2 names for 3 values"},
    {"matmul", "a, b, *c, d, e = sch.get_loops('C')", "5 names for 3 values"},
    {"softmax", "sch.get_loops('out')[:w]", "expected an integer"},
    {"softmax", "sch.get_loops('summ')", "there is no block 'summ'; did you mean 'sum'?"},
    {"matmul", "a = $i; sch.split(a, [2, 3]); sch.parallel(a)", "no loop 'i' any more"},
    {"matmul", "sch.split($i, factor=[2, 3])", "did you mean 'factors'?"},
    {"matmul", "sch.cache_read('C', 2, 'local')", "'C' reads 2 buffers"},
    {"matmul", "sch.cache_read('C', 'A', 'shraed')", "'shraed' is not one of global shared"},
    {"matmul", "sch.transform_layout('C', lambda i, j: (i * 2000000000, j * 2000000000))", "'C' would take"},
    {"matmul", "sch.sample_categorical([2, 4], [0.25] * 3)", "a number for each of the 2 candidates"},
    {"matmul", "sch.sample_categorical([2, 4], [0, 0.0])", "not all 0"},
    {"matmul", "[1, 2] * 2000000000", "at most 65536 items"},
    {"softmax", "sch.split($k, [w / 2, None])", "to divide an index, use //"},
    {"matmul", "sch.split($i)", "lacks its 'factors'"},
    {"matmul", "sch.split($i, [$j])", "expected a list of sizes"},
    {"matmul", "sch.parallel($i, $j)", "an argument too many"},
    {"matmul", "sch.parallel('C')", "expected a loop"},
    {"matmul", "sch.parallel(i)", "'i' is not defined"},
};

static const char *const reorderings[] = {
    "sch.vectorize_reduction($s)", "sch.reorder($s, $r)",
};
// clang-format on

typedef struct {
    const IrModule *module;
    const char *steps;
    bool strict_float;
} Application;

static const char *expand_loops(const char *steps) {
    Text text = {.arena = ctx->arena};
    while (*steps) {
        size_t length = *steps == '$' ? strspn(steps + 1, "abcdefghijklmnopqrstuvwxyz012") : 0;
        if (length)
            text_format(&text, "sch.get_loop('%.*s')", (int)length, steps + 1);
        else
            text_append_bytes(&text, steps, 1);
        steps += length + 1;
    }
    return text_string(&text);
}

static void apply(IrContext *context, void *state) {
    Application *application = state;
    const char *text = expand_loops(application->steps);
    application->module = schedule_file_apply(context, application->module, "steps.py", text,
                                              strlen(text), application->strict_float);
}

static IrWalkStep outline(const IrNode *node, void *text) {
    static const char *const kinds[] = {"", "parallel ", "vectorized ", "unrolled "};
    const IrFor *loop = ir_as_for(node);
    if (loop) {
        bool is_reduction = ir_attribute(loop->attributes, IR_KEY_VECTOR_REDUCTION);
        text_format(text, "%s%s:%s{", is_reduction ? "reduction " : kinds[loop->loop_kind],
                    loop->var->name, ir_show(ctx, loop->extent));
        ir_walk(ctx, loop->body, outline, text);
        text_append(text, "}");
    } else if (node->kind == IR_SEQUENCE) {
        IrList statements = ir_as_sequence(node)->statements;
        for (int i = 0; i < statements.count; i++) {
            text_append(text, i ? " " : "");
            ir_walk(ctx, statements.items[i], outline, text);
        }
    } else if (node->kind == IR_BLOCK) {
        text_format(text, "%s%s", ir_name(node), ir_as_block(node)->predicate ? "?" : "");
    } else if (node->kind == IR_ALLOCATE) {
        text_format(text, "[%s]", ir_as_allocate(node)->buffer->name);
        return IR_WALK_ENTER;
    } else {
        text_append(text, node->kind == IR_STORE ? "=" : "");
        return IR_WALK_ENTER;
    }
    return IR_WALK_SKIP;
}

static void assert_has(const char *text, const char *part) {
    ck_assert_msg(strstr(text, part), "expected \"%s\" in:\n%.3000s", part, text);
}

START_TEST(step_makes) {
    const Outcome *outcome = &outcomes[_i];
    const IrModule *before = test_sample(outcome->sample);
    Application application = {before, outcome->steps, false};
    ck_assert_msg(ir_try(ctx, apply, &application), "%s", ctx->error);
    const IrNode *function = application.module->functions.items[0];
    Text text = {.arena = ctx->arena};
    ir_walk(ctx, function, outline, &text);
    assert_has(text_string(&text), outcome->outline);
    if (outcome->text)
        assert_has(ir_show(ctx, function), outcome->text);
    test_assert_schedule_holds(before, application.module);
}
END_TEST

START_TEST(step_refuses) {
    Application application = {test_sample(refusals[_i].sample), refusals[_i].steps, false};
    ck_assert_msg(!ir_try(ctx, apply, &application), "accepted: %s", application.steps);
    assert_has(ctx->error, refusals[_i].reason);
}
END_TEST

START_TEST(strict_float_keeps_the_order_of_a_sum) {
    const IrModule *module = test_sample("moments");
    ck_assert(ir_try(ctx, apply, &(Application){module, reorderings[_i], false}));
    ck_assert(!ir_try(ctx, apply, &(Application){module, reorderings[_i], true}));
    ck_assert(ir_try(ctx, apply, &(Application){module, "sch.reorder($r, $s, $q)", true}));
}
END_TEST

static bool axis_kinds_hold(const char *sample, const char *block) {
    Schedule schedule =
        schedule_create(ctx, ir_as_prim_func(test_sample(sample)->functions.items[0]));
    return ir_axis_kinds_hold(ctx, schedule_block(&schedule, block));
}

START_TEST(axis_kinds_are_checked) {
    ck_assert(axis_kinds_hold("matmul", "C"));
    ck_assert(axis_kinds_hold("softmax", "top"));
    ck_assert(axis_kinds_hold("moments", "sums"));
    ck_assert(!axis_kinds_hold("scan", "run"));
    ck_assert(!axis_kinds_hold("horner", "value"));
    ck_assert(!axis_kinds_hold("in_place", "count"));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, step_makes, 0, COUNT_OF(outcomes));
    tcase_add_loop_test(tests, step_refuses, 0, COUNT_OF(refusals));
    tcase_add_loop_test(tests, strict_float_keeps_the_order_of_a_sum, 0, COUNT_OF(reorderings));
    tcase_add_test(tests, axis_kinds_are_checked);
}
