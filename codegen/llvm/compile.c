/* Divides a module into parts, emits each into an LLVM context of its own, and then optimises and
 * assembles them on several threads. The first part has the runtime and the Relax functions. */
#include "codegen/codegen.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codegen/llvm/host.h"
#include "codegen/llvm/runtime.h"
#include "ir/graph.h"
#include "ir/signature.h"

/* A part has kernels of about this many nodes. Smaller ones would not repay the linker. */
enum { PART_SIZE = 12000, PART_LIMIT = 12, THREAD_STACK_BYTES = 256 << 20 };

/* irc has already vectorised and unrolled, so LLVM only has to clean up. */
static const char pipeline[] =
    "globaldce,function(sroa,early-cse<memssa>,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(licm),early-cse<memssa>,simplifycfg)";

typedef struct {
    Emitter emitter;
    LLVMTargetMachineRef machine;
    LLVMMemoryBufferRef output;
    uint64_t size;
} Part;

typedef struct {
    Part *parts;
    int count;
    CodegenFormat format;
    atomic_int next;
} Batch;

static void dispose_part(void *state) {
    Part *part = state;
    if (part->output)
        LLVMDisposeMemoryBuffer(part->output);
    if (!part->emitter.llvm)
        return;
    LLVMDisposeBuilder(part->emitter.builder);
    LLVMDisposeTargetMachine(part->machine);
    LLVMContextDispose(part->emitter.llvm);
    part->emitter.llvm = NULL;
}

/* The machine is the architecture's baseline; each kernel names the real CPU. */
static LLVMTargetMachineRef create_machine(const char *triple, LLVMCodeGenOptLevel level) {
    LLVMTargetRef target;
    bool is_unknown = LLVMGetTargetFromTriple(triple, &target, NULL);
    IR_ASSERT(!is_unknown);
    return LLVMCreateTargetMachine(target, triple, "", "", level, LLVMRelocPIC,
                                   LLVMCodeModelDefault);
}

/* With `exports`, the part starts as the runtime. If it is to have no kernels, it takes LLVM's
 * quick register allocator: the good one is quadratic in the tensors that a function keeps alive.
 */
static void open_part(IrContext *ctx, Compilation *compilation, const Batch *batch, Part *part,
                      Map *exports) {
    const CodegenOptions *options = compilation->options;
    LLVMContextRef llvm = LLVMContextCreate();
    LLVMContextSetDiscardValueNames(llvm, batch->format == CODEGEN_OBJECT);
    Emitter *emitter = &part->emitter;
    *emitter = (Emitter){.ctx = ctx,
                         .compilation = compilation,
                         .options = options,
                         .llvm = llvm,
                         .builder = LLVMCreateBuilderInContext(llvm),
                         .int1 = LLVMInt1TypeInContext(llvm),
                         .int8 = LLVMInt8TypeInContext(llvm),
                         .int32 = LLVMInt32TypeInContext(llvm),
                         .int64 = LLVMInt64TypeInContext(llvm),
                         .pointer = LLVMPointerTypeInContext(llvm, 0),
                         .nothing = LLVMVoidTypeInContext(llvm)};
    part->machine = create_machine(options->target->triple, exports && batch->count > 1
                                                                ? LLVMCodeGenLevelNone
                                                                : LLVMCodeGenLevelDefault);
    arena_defer(ctx->arena, dispose_part, part);
    if (exports)
        emit_runtime(emitter, exports);
    else
        emitter->module = LLVMModuleCreateWithNameInContext(options->prefix, llvm);
    LLVMSetSourceFileName(emitter->module, options->prefix, strlen(options->prefix));
    LLVMSetTarget(emitter->module, options->target->triple);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(part->machine);
    LLVMSetModuleDataLayout(emitter->module, layout);
    LLVMDisposeTargetData(layout);
}

static int count_parts(const IrModule *module, CodegenFormat format) {
    uint64_t size = 0, kernels = 0;
    IR_EACH (IrNode, function, module->functions) {
        size += function->size;
        kernels += function->kind == IR_PRIM_FUNC;
    }
    uint64_t extra = size / PART_SIZE <= kernels ? size / PART_SIZE : kernels + 1;
    return format != CODEGEN_OBJECT ? 1 : extra < PART_LIMIT ? (int)extra + 1 : PART_LIMIT;
}

static void emit_kernels(Batch *batch, const IrModule *module) {
    IR_EACH (IrNode, function, module->functions) {
        if (!ir_as_prim_func(function))
            continue;
        Part *lightest = &batch->parts[batch->count - 1];
        for (Part *part = batch->parts + 1; part < batch->parts + batch->count; part++)
            lightest = part->size < lightest->size ? part : lightest;
        lightest->size += function->size;
        emit_kernel(&lightest->emitter, ir_as_prim_func(function));
    }
}

static void emit_host(Emitter *emitter, const IrModule *module, Map *exports) {
    IrContext *ctx = emitter->ctx;
    IR_EACH (IrNode, function, module->functions)
        if (ir_as_function(function) && ir_is_entry_point(function))
            map_put(ctx->arena, &emitter->compilation->transforms,
                    ir_entry_point(ctx, module, function).transform, function);
    IR_EACH (IrNode, function, module->functions) {
        if (ir_as_function(function))
            host_emit_function(emitter, ir_as_function(function));
        if (ir_is_entry_point(function) && !map_has(&emitter->compilation->transforms, function))
            host_emit_entry_point(emitter, function, exports);
    }
    for (int i = 0; i < emitter->adapters.count; i++)
        host_emit_adapter(emitter, emitter->adapters.items[i].key);
}

/* Hides what one part takes from another, and makes local all else that is not exported. */
static void settle_linkage(IrContext *ctx, const Batch *batch, const char *prefix,
                           const Map *exports) {
    Map imports = {0};
    for (int settles = 0; settles < 2; settles++)
        for (const Part *part = batch->parts; part < batch->parts + batch->count; part++)
            for (LLVMValueRef function = LLVMGetFirstFunction(part->emitter.module); function;
                 function = LLVMGetNextFunction(function)) {
                size_t length;
                const char *symbol = ir_intern(ctx, LLVMGetValueName2(function, &length));
                bool is_private = strncmp(symbol, prefix, strlen(prefix)) == 0 &&
                                  symbol[strlen(prefix)] == '.' && !LLVMGetIntrinsicID(function);
                if (!settles && is_private && LLVMIsDeclaration(function))
                    map_add(ctx->arena, &imports, symbol);
                else if (settles && map_has(&imports, symbol))
                    LLVMSetVisibility(function, LLVMHiddenVisibility);
                else if (settles && !LLVMIsDeclaration(function) && !map_has(exports, symbol))
                    LLVMSetLinkage(function, LLVMInternalLinkage);
            }
}

/* Runs on any thread, so it must not touch the IrContext. */
static void finish_part(Part *part, CodegenFormat format) {
    LLVMModuleRef module = part->emitter.module;
    LLVMVerifyModule(module, LLVMAbortProcessAction, NULL);
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(module, pipeline, part->machine, options);
    LLVMDisposePassBuilderOptions(options);
    IR_ASSERT(!error);
    LLVMMemoryBufferRef output;
    char *text = NULL;
    if (format == CODEGEN_LLVM) {
        text = LLVMPrintModuleToString(module);
        output = LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), "");
    } else {
        bool has_failed = LLVMTargetMachineEmitToMemoryBuffer(
            part->machine, module, format == CODEGEN_OBJECT ? LLVMObjectFile : LLVMAssemblyFile,
            &text, &output);
        IR_ASSERT(!has_failed);
    }
    LLVMDisposeMessage(text);
    dispose_part(part);
    part->output = output;
}

static void *finish_parts(void *state) {
    Batch *batch = state;
    for (int index; (index = batch->next++) < batch->count;)
        finish_part(&batch->parts[index], batch->format);
    return NULL;
}

static void finish_in_parallel(Batch *batch) {
    pthread_t threads[PART_LIMIT];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    int started = 0;
    while (started + 1 < batch->count && started + 1 < sysconf(_SC_NPROCESSORS_ONLN) &&
           pthread_create(&threads[started], &attributes, finish_parts, batch) == 0)
        started++;
    finish_parts(batch);
    while (started)
        pthread_join(threads[--started], NULL);
    pthread_attr_destroy(&attributes);
}

CodegenOutput codegen_compile(IrContext *ctx, const IrModule *module, const CodegenOptions *options,
                              CodegenFormat format) {
    IrSpan outer_span = ctx->span;
    IrModuleEditor editor = ir_edit_module(ctx, module);
    ir_editor_remove_unused(&editor);
    module = ir_editor_finish(&editor);
    Compilation compilation = {.module = module, .options = options};
    Batch batch = {.count = count_parts(module, format), .format = format};
    batch.parts = ARENA_ARRAY(ctx->arena, Part, batch.count);
    Map exports = {0};
    for (int i = 0; i < batch.count; i++)
        open_part(ctx, &compilation, &batch, &batch.parts[i], i == 0 ? &exports : NULL);
    emit_kernels(&batch, module);
    emit_host(&batch.parts[0].emitter, module, &exports);
    ctx->span = outer_span;
    settle_linkage(ctx, &batch, options->prefix, &exports);
    finish_in_parallel(&batch);

    CodegenBytes *outputs = ARENA_ARRAY(ctx->arena, CodegenBytes, batch.count);
    for (int i = 0; i < batch.count; i++)
        outputs[i] = (CodegenBytes){LLVMGetBufferStart(batch.parts[i].output),
                                    LLVMGetBufferSize(batch.parts[i].output)};
    return (CodegenOutput){.parts = outputs, .count = batch.count};
}
