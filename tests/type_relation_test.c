/* How Relax types fit, join and bind their symbols. */
#include "ir/types/relation.h"

#include "ir/expression.h"
#include "ir/print.h"
#include "tests/parse.h"
#include "tests/test.h"

/* Reads two types that share the symbolic variables n and m. */
static void read_types(const char *first, const char *second, const IrType *types[2]) {
    const IrModule *module = test_parse(arena_format(
        ctx->arena, "@R.function\ndef main(s: R.Shape(['n', 'm']), a: %s, b: %s):\n return s\n",
        first, second));
    for (int i = 0; i < 2; i++)
        types[i] = ir_as_function(module->functions.items[0])->parameters.items[i + 1]->type;
}

#define VECTOR_OF(length) "R.Tensor((" length ",), 'int8')"
#define MAPPING(from, to, is_pure) \
    "R.Callable((" VECTOR_OF(from) ",), " VECTOR_OF(to) ", " is_pure ")"

static const struct {
    const char *actual, *expected;
    IrFit fit;
    const char *join;
} cases[] = {
    {VECTOR_OF("3"), VECTOR_OF("4"), IR_FIT_NEVER, "R.Tensor(dtype=\"int8\", ndim=1)"},
    {VECTOR_OF("'n'"), VECTOR_OF("'m'"), IR_FIT_MAYBE, "R.Tensor(dtype=\"int8\", ndim=1)"},
    {VECTOR_OF("'n'"), VECTOR_OF("'n + 1'"), IR_FIT_NEVER, "R.Tensor(dtype=\"int8\", ndim=1)"},
    {VECTOR_OF("'n * 2'"), VECTOR_OF("'n + n'"), IR_FIT_ALWAYS,
     "R.Tensor((n * 2,), dtype=\"int8\")"},
    {VECTOR_OF("3"), "R.Tensor((3,), 'bool')", IR_FIT_NEVER, "R.Tensor((3,))"},
    {VECTOR_OF("3"), "R.Tensor(ndim=2)", IR_FIT_NEVER, "R.Tensor"},
    {VECTOR_OF("3"), "R.Tensor(ndim=1)", IR_FIT_ALWAYS, "R.Tensor(ndim=1)"},
    {"R.Tensor", VECTOR_OF("3"), IR_FIT_MAYBE, "R.Tensor"},
    {"R.Object", "R.Shape([2])", IR_FIT_MAYBE, "R.Object"},
    {"R.Shape([2])", VECTOR_OF("2"), IR_FIT_NEVER, "R.Object"},
    {"R.Prim(value='n')", "R.Prim('int64')", IR_FIT_ALWAYS, "R.Prim(\"int64\")"},
    {"R.Tuple(R.Shape([2]), R.Object)", "R.Tuple(R.Shape(['n']), R.Object)", IR_FIT_MAYBE,
     "R.Tuple(R.Shape(ndim=1), R.Object)"},
    {"R.Tuple(R.Object)", "R.Tuple(R.Object, R.Object)", IR_FIT_NEVER, "R.Object"},
    {MAPPING("'k'", "'k'", "True"), MAPPING("3", "3", "True"), IR_FIT_ALWAYS, NULL},
    {MAPPING("'k'", "'k'", "True"), MAPPING("3", "4", "True"), IR_FIT_NEVER,
     "R.Callable(None, R.Object, True)"},
    {MAPPING("3", "3", "False"), MAPPING("3", "3", "True"), IR_FIT_NEVER, NULL},
};

START_TEST(fits_and_joins) {
    const IrType *types[2];
    read_types(cases[_i].actual, cases[_i].expected, types);
    ck_assert_int_eq(ir_type_fit(ctx, types[0], types[1]), cases[_i].fit);
    const IrType *join = ir_type_join(ctx, types[0], types[1]);
    for (int i = 0; i < 2; i++)
        ck_assert_int_eq(ir_type_fit(ctx, types[i], join), IR_FIT_ALWAYS);
    if (cases[_i].join)
        ck_assert_str_eq(ir_show(ctx, &join->node), cases[_i].join);
}
END_TEST

START_TEST(finds_and_forgets_symbols) {
    const IrType *types[2];
    read_types("R.Tuple(R.Shape(['n', 'm + 1']), R.Shape(['n']))",
               MAPPING("'k'", "'k + m'", "True"), types);
    ck_assert_str_eq(ir_show_list(ctx, ir_symbols_bound_by(ctx, &types[0]->node)), "(n,)");
    ck_assert_str_eq(ir_show_list(ctx, ir_symbols_used_by(ctx, &types[0]->node)), "(n, m)");
    IrList captured = ir_symbols_used_by(ctx, &types[1]->node);
    ck_assert_str_eq(ir_show_list(ctx, captured), "(m,)");
    ck_assert_str_eq(ir_show(ctx, &ir_type_without(ctx, types[0], captured)->node),
                     "R.Tuple(R.Shape(ndim=2), R.Shape([n]))");
}
END_TEST

/* The callee's variables are replaced all at once, even where the caller's have the same names. */
START_TEST(instantiates_a_call) {
    const IrType *types[2];
    read_types("R.Callable((R.Shape(['n', 'm']),), R.Shape(['n + m', 'n']), True)",
               "R.Shape(['m', 4])", types);
    IrList arguments = IR_LIST(ctx, IR_NODE(ir_var(ctx, "x", types[1])));
    const IrType *result = ir_call_result_type(ctx, IR_NO_SPAN, "f", types[0], arguments);
    ck_assert_str_eq(ir_show(ctx, &result->node), "R.Shape([m + 4, m])");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, fits_and_joins, 0, COUNT_OF(cases));
    tcase_add_test(tests, finds_and_forgets_symbols);
    tcase_add_test(tests, instantiates_a_call);
}
