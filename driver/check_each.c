#include "driver/check_each.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "codegen/program.h"
#include "codegen/target.h"
#include "driver/elements.h"
#include "driver/inputs.h"
#include "ir/graph.h"
#include "ir/interp/interp.h"
#include "ir/intrinsics/gpu.h"
#include "ir/traversal/walk.h"
#include "ir/types/relation.h"
#include "passes/manager.h"

/* With more elements than this in its arguments, a module runs as -O0 code. */
enum { INTERPRETED_ELEMENTS = 1 << 15 };

/* One run of one module. */
typedef struct {
    const IrModule *module;
    const char *name;
    IrEntryPoint signature; /* Says which of a PrimFunc's buffers are results. */
    const Target *target;
    const Tensor *const *arguments, *const *results;
} Trial;

struct Checker {
    IrContext *ctx;
    const BuildSettings *settings;
    const Map *weights;
    Trial expected;
};

static bool is_small(IrContext *ctx, const Trial *trial) {
    int64_t elements = 0;
    for (int i = 0, count = ir_entry_arguments(ctx, &trial->signature).count; i < count; i++)
        elements += tensor_element_count(trial->arguments[i]);
    return elements <= INTERPRETED_ELEMENTS;
}

/* A CPU runs thread loops in order, which is right only while the threads do not work together. */
static IrWalkStep stop_at_gpu_code(const IrNode *node, void *state) {
    (void)state;
    bool is_launch = ir_as_for(node) && ir_as_for(node)->loop_kind == IR_LOOP_LAUNCH_THREAD;
    return is_launch || ir_gpu_operation(node) != IR_GPU_NONE ? IR_WALK_STOP : IR_WALK_ENTER;
}

static const Tensor *const *run_compiled(IrContext *ctx, const Trial *trial) {
    Target host = target_parse(ctx, "llvm");
    if (!ir_walk(ctx, &trial->module->node, stop_at_gpu_code, NULL)) {
        Gpu gpu = target_gpu(trial->target);
        gpu.is_simulated = true;
        host.gpu = arena_copy(ctx->arena, &gpu, sizeof gpu);
    }
    PassManager manager = {.ctx = ctx, .target = &host};
    const IrModule *lowered =
        pass_manager_run(&manager, pass_list_parse_for(ctx, "O0", &host), trial->module);
    CodegenOptions options = {.target = &host, .prefix = "model", .check_bounds = true};
    Program *program =
        program_load(ctx, lowered, ir_find_function(ctx, lowered, trial->name), &options);
    program_bind(program, trial->arguments);
    program_run(program);
    return program_results(program, &trial->signature);
}

static const Tensor *const *interpret(IrContext *ctx, const Trial *trial, const IrNode *function) {
    const Tensor *const *given = interp_run(ctx, trial->module, function, trial->arguments);
    if (!ir_as_prim_func(function))
        return given;
    /* A pass may have removed the only write to a buffer, which then keeps what it held. */
    IrEntryPoint now = ir_entry_point(ctx, trial->module, function);
    VECTOR(const Tensor *) results = {0};
    for (int i = 0; i < now.inputs.count; i++) {
        const Tensor *tensor = now.inputs.items[i].is_written ? *given++ : trial->arguments[i];
        if (trial->signature.inputs.items[i].is_written)
            VECTOR_PUSH(ctx->arena, &results, tensor);
    }
    if (now.results.count)
        VECTOR_PUSH(ctx->arena, &results, *given);
    return results.items;
}

static void run_trial(IrContext *ctx, void *state) {
    Trial *trial = state;
    trial->results = is_small(ctx, trial)
                         ? interpret(ctx, trial, ir_find_function(ctx, trial->module, trial->name))
                         : run_compiled(ctx, trial);
}

/* Standard output may be carrying the module, so what the program prints is dropped. */
static bool try_quietly(IrContext *ctx, Trial *trial) {
    fflush(stdout);
    int saved = dup(STDOUT_FILENO), nowhere = open("/dev/null", O_WRONLY);
    dup2(nowhere, STDOUT_FILENO);
    bool succeeded = ir_try(ctx, run_trial, trial);
    fflush(stdout);
    dup2(saved, STDOUT_FILENO);
    close(saved);
    close(nowhere);
    return succeeded;
}

/* Runs `module` on arguments for `signature`. Later passes must keep its results. */
static void expect(Checker *checker, const IrModule *module, IrEntryPoint signature) {
    IrContext *ctx = checker->ctx;
    checker->expected = (Trial){
        module, ir_name(signature.function), signature, &checker->settings->target,
        .arguments = inputs_gather(ctx, &checker->settings->inputs, checker->weights, &signature)};
    if (!try_quietly(ctx, &checker->expected))
        ir_throw(ctx,
                 arena_format(
                     ctx->arena, "%s%s", ctx->error,
                     ir_diagnostic(
                         ctx, IR_NO_SPAN, "note",
                         "--check-each needs inputs that the module runs on; see -i and --dim")));
}

Checker *checker_create(IrContext *ctx, const BuildSettings *settings, Model model) {
    Checker *checker =
        arena_copy(ctx->arena, &(Checker){ctx, settings, model.weights}, sizeof(Checker));
    IrEntryPoint entry =
        ir_entry_point(ctx, model.module, model_find_entry(ctx, model.module, settings->entry));
    inputs_check_names(ctx, &settings->inputs, model.weights, &entry);
    expect(checker, model.module, entry);
    return checker;
}

static bool accepts(IrContext *ctx, IrSlots slots, const Tensor *const *arguments) {
    IrInstance instance = {0};
    for (int i = 0; i < slots.count; i++) {
        const IrType *declared = slots.items[i].type,
                     *actual = inputs_type_of(ctx, arguments[i], declared);
        ir_instance_match(ctx, &instance, declared, actual);
        if (ir_instance_fit(ctx, &instance, actual, declared) == IR_FIT_NEVER)
            return false;
    }
    return true;
}

static const char *compare_results(IrContext *ctx, const Trial *actual, const Trial *expected) {
    for (int i = 0, count = ir_entry_result_count(&expected->signature); i < count; i++) {
        const char *difference =
            elements_difference(ctx->arena, actual->results[i], expected->results[i]);
        if (difference)
            return arena_format(ctx->arena, "out%d%s", i, difference);
    }
    return NULL;
}

/* Arguments are matched by position, so a pass may rename, bundle or lift them. If it narrows their
 * types, both modules run on new ones. If it binds some, to values that only it knows, the check
 * starts over. */
const char *checker_compare(Checker *checker, const char *pass, const IrModule *before,
                            const IrModule *after) {
    IrContext *ctx = checker->ctx;
    const Trial *expected = &checker->expected;
    const IrNode *function = ir_find_function(ctx, after, expected->name);
    if (!function)
        return arena_format(ctx->arena, "the function '%s' is gone", expected->name);
    IrEntryPoint signature = ir_entry_point(ctx, after, function);
    if (signature.results.count != expected->signature.results.count)
        return arena_format(ctx->arena, "there were %d results and are now %d",
                            expected->signature.results.count, signature.results.count);
    IrSlots slots = ir_entry_arguments(ctx, &signature);
    if (slots.count != ir_entry_arguments(ctx, &expected->signature).count) {
        ir_report(ctx, IR_NO_SPAN, "note",
                  "%s changed the parameters of '%s', so --check-each starts again after it", pass,
                  expected->name);
        expect(checker, after, signature);
        return NULL;
    }
    if (!accepts(ctx, slots, expected->arguments))
        expect(checker, before, signature);
    Trial actual = *expected;
    actual.module = after;
    if (try_quietly(ctx, &actual))
        return compare_results(ctx, &actual, expected);
    return arena_format(ctx->arena, "the module no longer runs:\n%.*s", (int)strlen(ctx->error) - 1,
                        ctx->error);
}
