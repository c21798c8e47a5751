/* Random graphs keep their results through fusion and memory planning, in any order. */
#include "support/text.h"
#include "tests/parse.h"
#include "tests/run.h"

/* The shapes (n, 6), (6, n), (n * 6,) and (6,). */
typedef enum { TALL, WIDE, FLAT, ROW, SHAPE_COUNT } Shape;

/* In `text`, @ is the new variable, and A and B are operands of the shapes given. */
static const struct {
    Shape result, a, b;
    const char *text;
} steps[] = {
    {TALL, TALL, TALL, "@ = R.add(A, B)"},
    {TALL, TALL, ROW, "@ = R.multiply(A, B)"},
    {TALL, TALL, TALL, "@ = R.tanh(A)"},
    {TALL, TALL, TALL, "@ = R.matmul(A, w)"},
    {TALL, TALL, TALL, "@ = R.nn.softmax(A)"},
    {TALL, TALL, TALL, "@ = A"},
    {TALL, WIDE, TALL, "@ = R.permute_dims(A)"},
    {TALL, FLAT, TALL, "@ = R.reshape(A, (n, 6))"},
    {WIDE, TALL, TALL, "@ = R.permute_dims(A)"},
    {WIDE, TALL, TALL, "@ = R.reshape(A, (6, n))"},
    {WIDE, WIDE, WIDE, "@ = R.subtract(A, B)"},
    {FLAT, TALL, TALL, "@ = R.flatten(A)"},
    {FLAT, FLAT, FLAT, "@ = R.maximum(A, B)"},
    {ROW, TALL, TALL, "@ = R.mean(A, axis=0)"},
    {ROW, ROW, ROW, "@ = R.add(A, R.const(0.5))"},
    {TALL, TALL, TALL, "@_pair = (A, B)\n        @ = @_pair[1]"},
    {TALL, TALL, TALL,
     "@_halves = R.split(A, 2, axis=1)\n        @ = R.concat((@_halves[1], @_halves[0]), axis=1)"},
    {TALL, TALL, TALL,
     "if flag:\n            @ = A\n        else:\n            @ = R.sin(R.add(A, R.cos(B)))"},
};

static const char *const passes[] = {
    "SinkReshapes",
    "LegalizeOps",
    "AnnotateTIROpPattern",
    "FuseOps",
    "FuseTIR",
    "RewriteDataflowReshape",
    "ConvertToDataflow",
    "DataflowUseInplaceCalls",
    "CallTIRRewrite",
    "StaticPlanBlockMemory",
    "KillAfterLastUse",
};

typedef VECTOR(const char *) Names;

/* Mostly a recent value, which makes chains, and sometimes any. */
static const char *pick(uint64_t *seed, Names names) {
    bool is_recent = test_random(seed, 0, 3) > 0 && names.count > 2;
    return names.items[test_random(seed, is_recent ? names.count - 2 : 0, names.count - 1)];
}

static void append_step(Text *text, uint64_t *seed, Names *values, const char *name) {
    int step = (int)test_random(seed, 0, COUNT_OF(steps) - 1);
    const char *a = pick(seed, values[steps[step].a]), *b = pick(seed, values[steps[step].b]);
    text_append(text, "        ");
    for (const char *c = steps[step].text; *c; c++)
        if (*c == '@' || *c == 'A' || *c == 'B')
            text_append(text, *c == '@' ? name : *c == 'A' ? a : b);
        else
            text_append_bytes(text, c, 1);
    text_append(text, "\n");
    VECTOR_PUSH(ctx->arena, &values[steps[step].result], name);
}

static const IrModule *random_graph(uint64_t *seed) {
    Text text = {.arena = ctx->arena};
    text_append(&text,
                "@I.ir_module\nclass Module:\n    @R.function\n"
                "    def main(x: R.Tensor(('n', 6), 'float32'), r: R.Tensor((6,), 'float32'),"
                " w: R.Tensor((6, 6), 'float32')):\n"
                "        n = T.int64()\n"
                "        flag = R.less(R.sum(r), R.sum(w))\n"
                "        t = R.permute_dims(x)\n"
                "        f = R.flatten(x)\n");
    static const char *const first[SHAPE_COUNT] = {"x", "t", "f", "r"};
    Names values[SHAPE_COUNT] = {0};
    for (int shape = 0; shape < SHAPE_COUNT; shape++)
        VECTOR_PUSH(ctx->arena, &values[shape], first[shape]);
    for (int i = 0; i < 24; i++)
        append_step(&text, seed, values, arena_format(ctx->arena, "v%d", i));
    text_append(&text, "        return (x");
    for (int shape = 0; shape < SHAPE_COUNT; shape++)
        text_format(&text, ", %s", pick(seed, values[shape]));
    text_append(&text, ")\n");
    return test_parse(text_string(&text));
}

START_TEST(in_the_usual_order) {
    uint64_t seed = (uint64_t)_i + 1;
    const IrModule *before = random_graph(&seed), *after = before;
    for (int i = 0; i < COUNT_OF(passes); i++) {
        after = test_apply_passes(after, passes[i]);
        test_assert_same_results(before, after, "main");
    }
}
END_TEST

START_TEST(in_any_order) {
    uint64_t seed = (uint64_t)_i + 1000;
    const IrModule *before = random_graph(&seed), *after = before;
    for (int i = 0; i < 24; i++)
        after = test_apply_passes(after, passes[test_random(&seed, 0, COUNT_OF(passes) - 1)]);
    test_assert_same_results(before, after, "main");
}
END_TEST

START_TEST(with_any_decisions) {
    uint64_t seed = (uint64_t)_i + 2000;
    const IrModule *before = random_graph(&seed), *decided = test_decide_at_random(before, &seed);
    test_assert_same_results(before, test_apply_passes(decided, "rewrite, fuse, schedule, plan"),
                             "main");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, with_any_decisions, 0, test_setting("IRC_TEST_CASES", 9));
    tcase_add_loop_test(tests, in_the_usual_order, 0, 20);
    tcase_add_loop_test(tests, in_any_order, 0, 60);
}
