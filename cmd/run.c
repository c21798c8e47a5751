#include "cmd/command.h"
#include "driver/build.h"
#include "driver/elements.h"
#include "driver/inputs.h"
#include "driver/pipeline.h"
#include "ir/graph.h"
#include "ir/interp/interp.h"
#include "support/tensor_file.h"

/* For the interpreter, the only pass is the one that --quantize adds. */
static const Tensor *const *results_of(IrContext *ctx, const Options *options, Build build,
                                       const IrEntryPoint *entry, const Tensor *const *arguments) {
    if (!options->interprets)
        return build_run(ctx, &build, entry, arguments);
    const IrModule *module =
        build.settings->passes.count
            ? pipeline_run(ctx, build.settings, (Model){build.module, build.weights}, NULL)
            : build.module;
    return interp_run_with_state(ctx, module,
                                 ir_find_function(ctx, module, ir_name(entry->function)), arguments,
                                 inputs_state_length(ctx, &build.settings->inputs, entry));
}

static void show_errors(IrContext *ctx, const Options *options, Build build,
                        const IrEntryPoint *entry, const Tensor *const *arguments,
                        NamedTensors results) {
    BuildSettings *exact = arena_copy(ctx->arena, build.settings, sizeof *exact);
    exact->passes = (PassList){0};
    VECTOR_EACH (const PassStep, step, build.settings->passes)
        if (step->info != &pass_quantize_weights)
            VECTOR_PUSH(ctx->arena, &exact->passes, *step);
    exact->quantization = NULL;
    build.settings = exact;
    /* A state is narrowed as the module is read. */
    if (entry->states.count)
        build = build_read(ctx, exact, "model");
    const Tensor *const *expected = results_of(ctx, options, build, entry, arguments);
    VECTOR_EACH (const NamedTensor, result, results)
        printf("%s: %s\n", result->name, elements_error(ctx->arena, result->tensor, *expected++));
}

static void run(IrContext *ctx, const Options *options) {
    Build build = build_read(ctx, &options->build, "model");
    const IrNode *function = model_find_entry(ctx, build.module, options->build.entry);
    IrEntryPoint entry = ir_entry_point(ctx, build.module, function);
    if (ir_as_prim_func(function) && ir_as_prim_func(function)->result &&
        dtype_is_handle(ir_as_prim_func(function)->result->dtype))
        ir_report(ctx, function->span, "warning", "the handle that '%s' returns is dropped",
                  ir_name(function));
    inputs_check_names(ctx, &options->build.inputs, build.weights, &entry);
    const Tensor *const *arguments =
        inputs_gather(ctx, &options->build.inputs, build.weights, &entry);
    const Tensor *const *tensors = results_of(ctx, options, build, &entry, arguments);
    NamedTensors results = {0};
    for (int i = 0, count = ir_entry_result_count(&entry); i < count; i++)
        VECTOR_PUSH(ctx->arena, &results,
                    (NamedTensor){arena_format(ctx->arena, "out%d", i), tensors[i]});
    if (options->show_error)
        show_errors(ctx, options, build, &entry, arguments, results);
    if (options->output)
        driver_require(ctx, tensor_file_write(ctx->arena, options->output, results));
    else if (!options->show_error)
        VECTOR_EACH (const NamedTensor, result, results)
            printf("%s: %s\n", result->name, elements_summary(ctx->arena, result->tensor));
}

static void check_usage(IrContext *ctx, const Options *options) {
    inputs_check_syntax(ctx, &options->build.inputs);
    command_protect_inputs(ctx, options, options->output);
    command_check_ending(ctx, options->output, "tensors", "safetensors npz npy");
}

const Command command_run = {
    .name = "run",
    .usage = "FILE [-t TARGET] [-O0] [--entry NAME] [-i TENSORS]... [-o OUT]",
    .summary = "compile a module and call one of its functions",
    .description =
        "Matches tensors to parameters by name, and prints a summary of each result or writes\n"
        "them as out0, out1... to OUT.safetensors, OUT.npz or OUT.npy. With -t interp the\n"
        "reference interpreter runs the module as it is written, and checks every access.\n"
        "\n"
        "  irc run model.ir -i weights.safetensors -i x=image.npy -o logits.safetensors\n"
        "  irc run model.ir --dim n=128 -t interp\n",
    .option_groups = OPTIONS_OUTPUT | OPTIONS_PASSES | OPTIONS_CODE | OPTIONS_ENTRY |
                     OPTIONS_INPUTS | OPTIONS_INTERPRETER,
    .check_usage = check_usage,
    .run = run,
};
