/* The tables of passes and pipelines agree with each other. */
#include <string.h>

#include "ir/attribute.h"
#include "passes/pipelines.h"
#include "passes/registry.h"
#include "support/words.h"
#include "tests/test.h"

START_TEST(every_name_finds_its_own_pass) {
    const PassInfo *pass;
    for (int i = 0; (pass = pass_at(i)); i++) {
        Words names = words_split(ctx->arena, pass->aliases, " ");
        VECTOR_PUSH(ctx->arena, &names, pass->name);
        VECTOR_EACH (const char *, name, names)
            ck_assert_msg(pass_named(ctx, *name) == pass && !pass_find_pipeline(*name), "%s",
                          *name);
        ck_assert_int_eq(!!pass->on_module + !!pass->on_function + !!pass->on_prim_func, 1);
    }
}

START_TEST(every_pipeline_names_only_passes) {
    for (const PassPipeline *pipeline = pass_pipelines; pipeline->name; pipeline++)
        ck_assert_int_gt(pass_list_parse(ctx, pipeline->passes).count, 0);
}

static bool runs_in(PassList passes, const PassInfo *pass) {
    VECTOR_EACH (const PassStep, step, passes)
        if (step->info == pass)
            return true;
    return false;
}

START_TEST(every_required_pass_runs_without_optimisation) {
    PassList on_cpu = pass_list_parse(ctx, "O0");
    PassList on_gpu = pass_list_parse_for(ctx, "O0", &(Target){.gpu = &(Gpu){0}});
    const PassInfo *pass;
    for (int i = 0; (pass = pass_at(i)); i++) {
        bool runs = runs_in(on_gpu, pass) || runs_in(on_cpu, pass);
        ck_assert_msg(runs == (pass->is_required || pass->is_required_for_gpu), "%s", pass->name);
        ck_assert_msg(pass->is_required || !runs_in(on_cpu, pass), "%s", pass->name);
    }
}

START_TEST(options_print_and_parse_back) {
    PassList passes = pass_list_parse(ctx, "FuseTIR , BindSymbolicVars(n=-12, x=2.0, on=True, "
                                           "s='a,\\'b\"', w=NHWC, d={a.b: [1, None]})");
    ck_assert_int_eq(passes.count, 2);
    IrList options = passes.items[1].options;
    ck_assert_int_eq(ir_int_attribute(options, "n", 0), -12);
    ck_assert(ir_as_float(ir_attribute(options, "x"))->value == 2);
    ck_assert_str_eq(ir_string_attribute(options, "s"), "a,'b\"");
    ck_assert_str_eq(ir_string_attribute(options, "w"), "NHWC");
    PassList again = pass_list_parse(ctx, pass_step_text(ctx, passes.items[1]));
    ck_assert(ir_list_same(again.items[0].options, options));
}

static void parse(IrContext *context, void *text) { pass_list_parse(context, text); }

START_TEST(malformed_lists_are_refused) {
    const char *tails[] = {"(",      "(n",        "(n=", "(n=1", "(n='",    "(n='\\",
                           "(n=[1)", "(n=1,n=2)", ")",   ",,",   " FuseTIR"};
    for (int i = 0; i < COUNT_OF(tails); i++) {
        ck_assert(!ir_try(ctx, parse, arena_format(ctx->arena, "BindSymbolicVars%s", tails[i])));
        ck_assert_msg(strstr(ctx->error, "in the list of passes"), "%s", ctx->error);
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_name_finds_its_own_pass);
    tcase_add_test(tests, every_pipeline_names_only_passes);
    tcase_add_test(tests, every_required_pass_runs_without_optimisation);
    tcase_add_test(tests, options_print_and_parse_back);
    tcase_add_test(tests, malformed_lists_are_refused);
}
