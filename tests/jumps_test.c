/* Which values lead to a jump, as operators, as kernels and as fused kernels. */
#include <string.h>

#include "ir/traversal/walk.h"
#include "passes/graph/jumps.h"
#include "tests/parse.h"
#include "tests/run.h"

#define ZERO "R.const(0.0)"
#define ONE "R.const(1.0)"

/* What `main` goes on to do with the product `y`. */
static const struct {
    const char *steps;
    bool leads_to_jump;
} cases[] = {
    {"z = y", false},
    {"z = R.floor(y / R.const(9.0))", true},
    {"z = R.astype(R.nn.relu(y + x), 'uint8')", true},
    {"z = R.astype(y, 'float16')", false},
    {"z = R.sign(y)", true},
    {"z = R.floor_mod(x, y)", true},
    {"z = R.greater(y, x)", true},
    {"z = R.quantize(y, " ONE ", R.const(0, 'int8'))", true},
    {"z = y + R.const(12582912.0) - R.const(12582912.0)", true},
    {"z = R.sqrt(" ONE " - y)", true},
    {"z = R.sqrt(y * y + " ONE ")", false},
    {"z = x / y", true},
    {"z = y / (" ONE " + R.exp(R.negative(y)))", false},
    {"z = (y, R.floor(x))", false},
    {"z = R.isnan(y)", false},

    {"z = R.round(R.flatten(R.concat((x, R.permute_dims(y)))))", true},
    {"z = R.round(R.split(y, 2)[1])", true},
    {"z = R.round(R.max(y, 0))", true},
    {"z = R.round(R.sum(y, 0))", false},
    {"z = R.round(R.matmul(y, x))", false},
    {"z = R.sum(R.round(y), 0)", true},

    {"z = R.nn.leakyrelu(R.nn.selu(R.nn.softplus(y, 2.0)))", false},
    {"z = R.nn.prelu(y, R.sum(x, 0))", false},
    {"z = R.maximum(y, x) * R.clip(y, 0, 6)", false},
    {"z = R.where(R.greater(y, " ZERO "), y, x * (R.exp(y) - " ONE "))", false},
    {"z = R.where(R.less(y, x), x, y)", false},
    {"z = R.where(R.greater(y, " ONE "), y, " ZERO ")", true},
    {"z = R.where(R.greater(y, " ZERO "), x, y)", true},
    {"z = R.floor(R.nn.leakyrelu(y))", true},

    {"z = R.floor(Module.twice(y))", true},
    {"z = Module.whole(y)", true},
    {"z = Module.twice(y) + Module.whole(x)", false},
    {"if c:\n   t = y + x\n  else:\n   t = x\n  z = R.ceil(t)", true},
    {"if c:\n   z = R.ceil(y)\n  else:\n   z = x", true},
    {"if c:\n   z = R.ceil(x)\n  else:\n   z = y", false},
    {"@R.function\n  def inner():\n   return y + x\n  z = R.ceil(inner())", true},
    {"z = R.call_pure_packed('unknown', y, sinfo_args=R.Object)", true},
};

#define MATRIX "R.Tensor((4, 4), 'float32')"

static const IrModule *module_around(const char *steps) {
    return test_parse(arena_format(ctx->arena,
                                   "@I.ir_module\nclass Module:\n"
                                   " @R.function(private=True)\n"
                                   " def twice(a: " MATRIX ") -> " MATRIX ":\n  return a + a\n"
                                   " @R.function(private=True)\n"
                                   " def whole(a: " MATRIX ") -> " MATRIX ":\n  return R.trunc(a)\n"
                                   " @R.function\n"
                                   " def main(x: " MATRIX ", w: R.Tensor((2, 4), 'float32'),\n"
                                   "          c: R.Tensor((), 'bool')):\n"
                                   "  y = R.matmul(R.permute_dims(w), w)\n  %s\n  return z\n",
                                   steps));
}

/* The first binding of `main` that has `name` in the name of its kernel, or else in its own. */
static const IrBinding *find_binding(const IrModule *module, const char *name) {
    IR_EACH (IrBinding, binding,
             ir_collect(ctx, ir_find_function(ctx, module, "main"), IR_BINDING)) {
        const IrKernelCall *call = ir_as_kernel_call(binding->value);
        if (strstr(call ? call->kernel->name : binding->var->name, name))
            return binding;
    }
    ck_abort_msg("there is no %s", name);
}

START_TEST(operators_lead_to_a_jump_or_not) {
    const IrModule *module = module_around(cases[_i].steps);
    ck_assert_msg(graph_leads_to_jump(graph_find_jumps(ctx, module),
                                      find_binding(module, "y")->var) == cases[_i].leads_to_jump,
                  "%s", cases[_i].steps);
}

START_TEST(fused_kernels_get_the_same_answer) {
    const IrModule *module = test_apply_passes(module_around(cases[_i].steps), "fuse");
    const char *kernel = ir_as_kernel_call(find_binding(module, "matmul")->value)->kernel->name;
    ck_assert_msg(graph_kernel_leads_to_jump(graph_find_jumps(ctx, module), kernel) ==
                      cases[_i].leads_to_jump,
                  "%s", cases[_i].steps);
}

/* Unfused, a comparison is a kernel of its own, which may count as a jump when it is none. */
START_TEST(separate_kernels_miss_no_jump) {
    static const char *const forms[] = {"LegalizeOps", "LegalizeOps,CallTIRRewrite"};
    for (int i = 0; cases[_i].leads_to_jump && i < COUNT_OF(forms); i++) {
        const IrModule *module = test_apply_passes(module_around(cases[_i].steps), forms[i]);
        ck_assert_msg(graph_kernel_leads_to_jump(graph_find_jumps(ctx, module), "matmul"), "%s",
                      cases[_i].steps);
    }
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, operators_lead_to_a_jump_or_not, 0, COUNT_OF(cases));
    tcase_add_loop_test(tests, fused_kernels_get_the_same_answer, 0, COUNT_OF(cases));
    tcase_add_loop_test(tests, separate_kernels_miss_no_jump, 0, COUNT_OF(cases));
}
