/* Builds the simulator's object: the rewritten kernels, and for each function of the driver an
 * entry that passes this simulator to it. So two programs in one process share nothing. */
#include "codegen/simulator/simulator.h"

#include <llvm-c/IRReader.h>
#include <string.h>
#include <unistd.h>

#include "codegen/llvm/module.h"
#include "codegen/simulator/driver.h"
#include "codegen/simulator/rewrite.h"

/* These and LLVM's quickest back end: a better one costs more than it saves, even on a whole
 * network. */
static const char pipeline[] = "globaldce,function(sroa,early-cse,simplifycfg)";

static void close_module(void *module) { module_close(module); }

static EmittedModule *read_module(IrContext *ctx, const CodegenOptions *options,
                                  CodegenBytes device) {
    const Target *host = options->target;
    EmittedModule *module = ARENA_NEW(ctx->arena, EmittedModule);
    *module = module_open(
        ctx, arena_copy(ctx->arena, &(Compilation){.options = options}, sizeof(Compilation)),
        module_machine(host->triple, host->cpu, host->features, LLVMCodeGenLevelNone), true);
    arena_defer(ctx->arena, close_module, module);
    char *message;
    if (LLVMParseIRInContext(
            module->emitter.llvm,
            LLVMCreateMemoryBufferWithMemoryRangeCopy(device.data, device.size, ""),
            &module->emitter.module, &message)) {
        const char *copy = ir_intern(ctx, message);
        LLVMDisposeMessage(message);
        ir_fail(ctx, IR_NO_SPAN, "the simulator cannot read the kernels: %s", copy);
    }
    module_name(module);
    return module;
}

/* Starts a function, and returns `first`, unless that is NULL, followed by its parameters. */
static LlvmValues begin_entry(Emitter *emitter, const char *name, LLVMTypeRef result,
                              const char *parameters, const void *first) {
    Arena *arena = emitter->ctx->arena;
    unsigned count = (unsigned)strlen(parameters);
    LLVMTypeRef *types = ARENA_ARRAY(arena, LLVMTypeRef, count);
    for (unsigned i = 0; i < count; i++)
        types[i] = parameters[i] == 'i' ? emitter->int32 : emitter->pointer;
    LLVMValueRef function =
        LLVMAddFunction(emitter->module, name, LLVMFunctionType(result, types, count, false));
    emitter->frame = (Frame){.function = function};
    LLVMPositionBuilderAtEnd(emitter->builder, emit_block(emitter, ""));
    LlvmValues arguments = {0};
    if (first)
        VECTOR_PUSH(arena, &arguments, rewrite_pointer(emitter, first));
    for (unsigned i = 0; i < count; i++)
        VECTOR_PUSH(arena, &arguments, LLVMGetParam(function, i));
    return arguments;
}

static LLVMValueRef emit_driver_entry(Emitter *emitter, Driver *driver,
                                      const DriverFunction *function) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef type = emitter->int32;
    LlvmValues arguments = begin_entry(emitter, "", type, function->parameters, driver);
    LLVMValueRef self = arguments.items[0];
    LLVMValueRef refusal = rewrite_call(emitter, (JitFunction *)driver_enter, type,
                                        LLVM_VALUES(self, rewrite_pointer(emitter, function)));
    LLVMBasicBlockRef outcomes[] = {emit_block(emitter, ""), emit_block(emitter, "")};
    LLVMBuildCondBr(builder, LLVMBuildIsNull(builder, refusal, ""), outcomes[0], outcomes[1]);
    for (int is_refused = 0; is_refused < 2; is_refused++) {
        LLVMPositionBuilderAtEnd(builder, outcomes[is_refused]);
        LLVMValueRef result =
            is_refused ? refusal : rewrite_call(emitter, function->function, type, arguments);
        LLVMBuildRet(builder, rewrite_call(emitter, (JitFunction *)driver_leave, type,
                                           LLVM_VALUES(self, result)));
    }
    return emitter->frame.function;
}

static void emit_loader_entry(Emitter *emitter, const char *name, const char *parameters,
                              JitFunction *function, const Driver *driver) {
    LlvmValues arguments = begin_entry(emitter, name, emitter->pointer, parameters, driver);
    LLVMBuildRet(emitter->builder, rewrite_call(emitter, function, emitter->pointer, arguments));
}

static void emit_table(Emitter *emitter, LlvmValues functions) {
    VECTOR_EACH (LLVMValueRef, function, functions) {
        LLVMSetLinkage(*function, LLVMPrivateLinkage);
        emit_attribute(emitter, *function, LLVMAttributeFunctionIndex, "nounwind");
    }
    LLVMValueRef table = emit_global(
        emitter, LLVMConstArray2(emitter->pointer, functions.items, (uint64_t)functions.count));
    LLVMSetLinkage(table, LLVMExternalLinkage);
    LLVMSetValueName2(table, SIMULATOR_TABLE, strlen(SIMULATOR_TABLE));
}

static Driver *create_driver(IrContext *ctx, const CodegenOptions *options) {
    Driver *driver = ARENA_NEW(ctx->arena, Driver);
    int threads = options->target->threads;
    *driver = (Driver){.arena = arena_create(),
                       .gpu = target_gpu(options->target),
                       .cores = threads ? threads : (int)sysconf(_SC_NPROCESSORS_ONLN),
                       .is_checked = simulator_is_checked(options)};
    driver->tainted_stores.arena = driver->arena;
    pthread_mutex_init(&driver->lock, NULL);
    arena_defer(ctx->arena, driver_dispose, driver);
    return driver;
}

Simulator *simulator_create(IrContext *ctx, const CodegenOptions *options, CodegenBytes device,
                            CodegenBytes *object) {
    Driver *driver = create_driver(ctx, options);
    EmittedModule *module = read_module(ctx, options, device);
    Emitter *emitter = &module->emitter;
    LlvmValues functions = {0};
    driver->kernels = rewrite_kernels(emitter, &functions);
    for (int i = 0; i < driver_function_count; i++)
        VECTOR_PUSH(ctx->arena, &functions,
                    emit_driver_entry(emitter, driver, &driver_functions[i]));
    emit_loader_entry(emitter, "dlopen", "p", (JitFunction *)driver_open, driver);
    emit_loader_entry(emitter, "dlsym", "pp", (JitFunction *)driver_find, NULL);
    emit_table(emitter, functions);
    module_finish(module, pipeline, CODEGEN_OBJECT);
    *object = module_output(module);
    return driver;
}

void simulator_attach(Simulator *simulator, const void *table) {
    JitFunction *const *functions = table;
    VECTOR_EACH (Kernel, kernel, simulator->kernels)
        kernel->function = (KernelFunction *)*functions++;
    simulator->entries = functions;
}

void simulator_report_conflicts(IrContext *ctx, Simulator *simulator) {
    VECTOR_EACH (const Kernel, kernel, simulator->kernels) {
        BankCounts sum = {0};
        for (int i = 0; kernel->bank_counts && i < kernel->sites.count; i++) {
            sum.accesses += kernel->bank_counts[i].accesses;
            sum.conflicts += kernel->bank_counts[i].conflicts;
            kernel->bank_counts[i] = (BankCounts){0};
        }
        if (sum.accesses)
            ir_report(ctx, IR_NO_SPAN, "note",
                      "the kernel '%s' has %ld bank conflicts in %ld accesses of shared memory",
                      kernel->name, sum.conflicts, sum.accesses);
    }
}
