#include "tests/run.h"

#include "codegen/program.h"
#include "driver/elements.h"
#include "driver/inputs.h"
#include "ir/graph.h"
#include "ir/interp/interp.h"
#include "ir/print.h"
#include "ir/traversal/walk.h"
#include "ir/verify.h"
#include "passes/manager.h"
#include "passes/plan/function_choices.h"

const Target test_target = {.triple = "x86_64-unknown-linux-gnu",
                            .cpu = "haswell",
                            .features = "",
                            .vector_bytes = 32,
                            .vector_registers = 16,
                            .level1_bytes = 32 << 10,
                            .level2_bytes = 256 << 10};

typedef struct {
    const IrModule *module;
    const char *text; /* The function's name, or the passes. */
    const Tensor *const *inputs;
    TestTensors results;
    const IrModule *lowered;
    const CodegenOptions *options;
    const Target *target;
} Job;

/* Check limits the length of a message, so the module goes to standard error. */
static Job must_succeed(void (*action)(IrContext *, void *), Job job) {
    if (!ir_try(ctx, action, &job)) {
        const char *error = ctx->error;
        fputs(ir_print_module(ctx, job.module), stderr);
        ck_abort_msg("%.2000s", error);
    }
    return job;
}

static IrEntryPoint entry_point(const Job *job) {
    const IrNode *function =
        job->text ? ir_find_function(ctx, job->module, job->text) : job->module->functions.items[0];
    if (!function)
        ir_fail(ctx, IR_NO_SPAN, "the module has no function named '%s'", job->text);
    return ir_entry_point(ctx, job->module, function);
}

static void make_inputs(IrContext *context, void *state) {
    static const int sizes[] = {7, 5, 11, 3, 13};
    Job *job = state;
    IrEntryPoint entry = entry_point(job);
    IrSlots slots = ir_entry_arguments(context, &entry);
    InputSettings settings = {0};
    Map names = {0};
    VECTOR_EACH (IrSlot, slot, slots)
        IR_EACH (IrVar, var, ir_collect(context, &slot->type->node, IR_VAR))
            if (map_add(context->arena, &names, var->name))
                VECTOR_PUSH(context->arena, &settings.dimensions,
                            arena_format(context->arena, "%s=%d", var->name,
                                         sizes[(names.count - 1) % COUNT_OF(sizes)]));
    job->inputs = inputs_gather(context, &settings, NULL, &entry);
}

const Tensor *const *test_inputs(const IrModule *module, const char *name) {
    return must_succeed(make_inputs, (Job){.module = module, .text = name}).inputs;
}

static void interpret(IrContext *context, void *state) {
    Job *job = state;
    IrEntryPoint entry = entry_point(job);
    job->results = (TestTensors){interp_run(context, job->module, entry.function, job->inputs),
                                 ir_entry_result_count(&entry)};
}

TestTensors test_run(const IrModule *module, const char *name, const Tensor *const *inputs) {
    return must_succeed(interpret, (Job){.module = module, .text = name, .inputs = inputs}).results;
}

static void run_compiled(IrContext *context, void *state) {
    Job *job = state;
    IrEntryPoint entry = entry_point(job);
    Program *program = program_load(
        context, job->lowered, ir_find_function(context, job->lowered, job->text), job->options);
    program_bind(program, job->inputs);
    program_run(program);
    job->results = (TestTensors){program_results(program, &entry), ir_entry_result_count(&entry)};
}

TestTensors test_run_compiled(const IrModule *original, const IrModule *lowered,
                              const CodegenOptions *options, const Tensor *const *inputs) {
    Job job = {.module = original,
               .text = "main",
               .inputs = inputs,
               .lowered = lowered,
               .options = options};
    return must_succeed(run_compiled, job).results;
}

void test_assert_close(TestTensors actual, TestTensors expected) {
    ck_assert_int_eq(actual.count, expected.count);
    for (int i = 0; i < actual.count; i++) {
        const char *difference =
            elements_difference(ctx->arena, actual.items[i], expected.items[i]);
        ck_assert_msg(!difference, "result %d: %s", i, difference);
    }
}

static void verify(IrContext *context, void *state) { ir_verify(context, ((Job *)state)->module); }

void test_assert_same_results(const IrModule *before, const IrModule *after, const char *name) {
    must_succeed(verify, (Job){.module = after});
    const Tensor *const *inputs = test_inputs(before, name);
    TestTensors expected = test_run(before, name, inputs);
    test_assert_close(test_run(after, name, inputs), expected);
}

static void apply_passes(IrContext *context, void *state) {
    Job *job = state;
    PassManager manager = {.ctx = context, .target = job->target};
    job->module = pass_manager_run(&manager, pass_list_parse_for(context, job->text, job->target),
                                   job->module);
}

const IrModule *test_apply_passes_for(const Target *target, const IrModule *module,
                                      const char *passes) {
    return must_succeed(apply_passes, (Job){.module = module, .text = passes, .target = target})
        .module;
}

const IrModule *test_apply_passes(const IrModule *module, const char *passes) {
    return test_apply_passes_for(&test_target, module, passes);
}

static const IrModule *with_main(const IrModule *module, const IrNode *function) {
    IrModuleEditor editor = ir_edit_module(ctx, module);
    ir_editor_put(&editor, function);
    return ir_editor_finish(&editor);
}

/* Other groups make other kernels, so a second round decides about the layouts of those. */
const IrModule *test_decide_at_random(const IrModule *module, uint64_t *seed) {
    const IrNode *function = ir_find_function(ctx, module, "main");
    Decisions decisions = {0};
    for (int round = 0; round < 2; round++) {
        const IrModule *planned =
            test_apply_passes(with_main(module, function_ask_for_offers(ctx, function)),
                              "rewrite, fuse, ChooseLayouts");
        Offers offers = function_choices_read(ctx, ir_find_function(ctx, planned, "main")).offers;
        VECTOR_EACH (Offer, offer, offers) {
            offer->decision.value = test_random(seed, 0, 2) > 0;
            if (!decisions_find(decisions, offer->decision.block, offer->decision.name))
                VECTOR_PUSH(ctx->arena, &decisions, offer->decision);
        }
        function = decisions_attach(ctx, function, decisions);
    }
    return with_main(module, function);
}
