/* The golden files pin what each graph pass prints. This checks what the results compute, for every
 * pass on the modules that were written for all the others too. */
#include <glob.h>

#include "ir/attribute.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "support/file.h"
#include "tests/parse.h"
#include "tests/run.h"

static const struct {
    const char *folder, *passes;
} subjects[] = {
    {"adjust_matmul_order", "AdjustMatmulOrder"},
    {"attach_global_symbol", "AttachGlobalSymbol"},
    {"bind_params", "BindParams"},
    {"bind_symbolic_vars", "BindSymbolicVars"},
    {"bundle_model_params", "LiftTransformParams,BundleModelParams"},
    {"canonicalize_bindings", "CanonicalizeBindings"},
    {"combine_parallel_matmul", "CombineParallelMatmul"},
    {"convert_layout", "ConvertLayout"},
    {"convert_to_dataflow", "ConvertToDataflow"},
    {"dead_code_elimination", "DeadCodeElimination"},
    {"decompose_ops_for_inference", "DecomposeOpsForInference"},
    {"eliminate_common_subexpr", "EliminateCommonSubexpr"},
    {"expand_tuple_arguments", "ExpandTupleArguments"},
    {"fold_constant", "FoldConstant"},
    {"fold_scale_and_shift", "FoldScaleAndShift"},
    {"fuse_attention", "FuseAttention"},
    {"inline_private_functions", "InlinePrivateFunctions"},
    {"lambda_lift", "LambdaLift"},
    {"lift_constants", "LiftConstants"},
    {"lift_transform_params", "LiftTransformParams"},
    {"normalize", "Normalize"},
    {"realize_vdevice", "RealizeVDevice"},
    {"remove_purity_checking", "RemovePurityChecking"},
    {"remove_redundant_reshape", "RemoveRedundantReshape"},
    {"remove_unused_outputs", "RemoveUnusedOutputs"},
    {"remove_unused_parameters", "RemoveUnusedParameters"},
    {"reorder_permute_dims_after_concat", "ReorderPermuteDimsAfterConcat"},
    {"share_attention_heads", "ShareAttentionHeads"},
    {"simplify_operators", "SimplifyOperators"},
    {"to_non_dataflow", "ToNonDataflow"},
    {"topological_sort", "TopologicalSort(order=breadth-first,direction=from-outputs)"},
};

/* Each form of a module that the passes may meet. */
static const char *const preparations[] = {"", "LegalizeOps", "LegalizeOps,CallTIRRewrite"};

static void check_every_pass(const IrModule *original) {
    for (int i = 0; i < COUNT_OF(preparations); i++) {
        const IrModule *prepared = test_apply_passes(original, preparations[i]);
        for (int j = 0; j < COUNT_OF(subjects); j++) {
            const char *passes = subjects[j].passes;
            const IrModule *after = test_apply_passes(test_apply_passes(prepared, passes), passes);
            test_assert_same_results(original, test_parse(ir_print_module(ctx, after)), "main");
        }
    }
}

START_TEST(passes_keep_results) {
    glob_t found;
    const char *pattern = arena_format(ctx->arena, "testdata/passes/%s/*.ir", subjects[_i].folder);
    ck_assert_int_eq(glob(pattern, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        File file = {.path = found.gl_pathv[i]};
        ck_assert_ptr_null(file_read(ctx->arena, &file));
        check_every_pass(test_parse(file.data));
    }
    globfree(&found);
}
END_TEST

/* Both weights are square, so that a transpose too many or too few changes no shape. */
static const char *const two_layers =
    "@I.ir_module\n"
    "class Module:\n"
    "    @R.function\n"
    "    def main(x: R.Tensor((2, 3), 'float32'), a: R.Tensor((3, 3), 'float32'),\n"
    "             b: R.Tensor((3, 3), 'float32')):\n"
    "        R.func_attr({'num_input': 1})\n"
    "        hidden = R.matmul(x, R.permute_dims(a))\n"
    "        return R.matmul(hidden, R.exp(R.permute_dims(b)))\n";

static const char *const lifting_orders[] = {
    "LiftTransformParams",
    "LiftTransformParams,LiftTransformParams",
    "LegalizeOps,AnnotateTIROpPattern,FuseOps,LiftTransformParams,FuseTIR",
    "LegalizeOps,AnnotateTIROpPattern,FuseOps,FuseTIR,LiftTransformParams",
};

START_TEST(transformed_weights_give_the_old_result) {
    const IrModule *old = test_parse(two_layers);
    const IrModule *lifted = test_apply_passes(old, lifting_orders[_i]);
    const Tensor *const *inputs = test_inputs(old, "main");
    TestTensors weights = test_run(lifted, "main_transform_params", inputs + 1);
    ck_assert_int_eq(weights.count, 2);
    ck_assert(!tensor_identical(weights.items[0], inputs[1]));

    /* Without the attribute, main takes the transformed weights as they are. */
    IrModuleEditor editor = ir_edit_module(ctx, lifted);
    ir_editor_put(&editor, ir_function_with_attribute(ctx, ir_editor_find(&editor, "main"),
                                                      IR_KEY_TRANSFORM, NULL));
    const Tensor *arguments[] = {inputs[0], weights.items[0], weights.items[1]};
    test_assert_close(test_run(ir_editor_finish(&editor), "main", arguments),
                      test_run(old, "main", inputs));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, passes_keep_results, 0, COUNT_OF(subjects));
    tcase_add_loop_test(tests, transformed_weights_give_the_old_result, 0,
                        COUNT_OF(lifting_orders));
}
