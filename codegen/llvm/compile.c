/* Divides a module into parts, emits each into an LLVM context of its own, and then optimises and
 * assembles them on several threads. The first part has the runtime and the Relax functions. A
 * GPU's kernels are a module apart, whose PTX that part then holds. */
#include "codegen/codegen.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "codegen/cuda/device.h"
#include "codegen/llvm/host.h"
#include "codegen/llvm/runtime.h"
#include "ir/graph.h"
#include "ir/types/signature.h"

/* A part has kernels of about this many nodes. Smaller ones would not repay the linker. */
enum { PART_SIZE = 12000, PART_LIMIT = 12, THREAD_STACK_BYTES = 256 << 20 };

/* irc has already vectorised and unrolled, so LLVM only has to clean up. Unswitching moves the
 * check of an index out of the loops that do not change it. */
static const char pipeline[] =
    "globaldce,function(sroa,early-cse<memssa>,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(licm,simple-loop-unswitch<no-nontrivial;trivial>),early-cse<memssa>,simplifycfg)";

typedef struct {
    EmittedModule module;
    uint64_t size;
} Part;

typedef struct {
    Part *parts;
    int count;
    CodegenFormat format;
    atomic_int next;
} Batch;

static void dispose_part(void *part) { module_close(&((Part *)part)->module); }

/* With `exports`, the part starts as the runtime. If it is to have no kernels, it takes LLVM's
 * quick register allocator: the good one is quadratic in the tensors that a function keeps alive.
 */
static void open_part(IrContext *ctx, Compilation *compilation, const Batch *batch, Part *part,
                      Map *exports) {
    LLVMCodeGenOptLevel level =
        exports && batch->count > 1 ? LLVMCodeGenLevelNone : LLVMCodeGenLevelDefault;
    /* The machine is the architecture's baseline; each kernel names the real CPU. */
    LLVMTargetMachineRef machine =
        module_machine(compilation->options->target->triple, "", "", level);
    part->module = module_open(ctx, compilation, machine, batch->format != CODEGEN_OBJECT);
    arena_defer(ctx->arena, dispose_part, part);
    if (exports)
        emit_runtime(&part->module.emitter, exports);
    module_name(&part->module);
}

static bool is_host_kernel(const IrNode *function, const Target *target) {
    return ir_as_prim_func(function) &&
           !(target->gpu && ir_is_device_kernel(ir_as_prim_func(function)));
}

static int count_parts(const IrModule *module, const CodegenOptions *options,
                       CodegenFormat format) {
    const Target *target = options->target;
    uint64_t size = 0, kernels = 0;
    IR_EACH (IrNode, function, module->functions) {
        size += is_host_kernel(function, target) || ir_as_function(function) ? function->size : 0;
        kernels += is_host_kernel(function, target);
    }
    uint64_t extra = size / PART_SIZE <= kernels ? size / PART_SIZE : kernels + 1;
    extra += options->hurries && !extra;
    return format != CODEGEN_OBJECT ? 1 : extra < PART_LIMIT ? (int)extra + 1 : PART_LIMIT;
}

static void emit_kernels(Batch *batch, const IrModule *module, const Target *target) {
    IR_EACH (IrNode, function, module->functions) {
        if (!is_host_kernel(function, target))
            continue;
        Part *lightest = &batch->parts[batch->count - 1];
        for (Part *part = batch->parts + 1; part < batch->parts + batch->count; part++)
            lightest = part->size < lightest->size ? part : lightest;
        lightest->size += function->size;
        Emitter *emitter = &lightest->module.emitter;
        ir_open_scratch(emitter->ctx);
        emit_kernel(emitter, ir_as_prim_func(function));
        ir_close_scratch(emitter->ctx);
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
    if (emitter->options->weights_file)
        host_emit_loader(emitter, exports);
    if (emitter->options->exports_ffi && ir_module_has_state(module))
        host_emit_ffi_state(emitter, exports);
    for (int i = 0; i < emitter->adapters.count; i++)
        host_emit_adapter(emitter, emitter->adapters.items[i].key);
}

static const char *symbol_of(IrContext *ctx, LLVMValueRef function) {
    size_t length;
    return ir_intern(ctx, LLVMGetValueName2(function, &length));
}

/* The private symbols that one part takes from another. */
static Map find_imports(IrContext *ctx, const Batch *batch) {
    Map imports = {0};
    for (int i = 0; i < batch->count; i++)
        for (LLVMValueRef function = LLVMGetFirstFunction(batch->parts[i].module.emitter.module);
             function; function = LLVMGetNextFunction(function)) {
            const char *symbol = symbol_of(ctx, function);
            if (LLVMIsDeclaration(function) && words_has_prefix(symbol, PRIVATE_OPENING))
                map_add(ctx->arena, &imports, symbol);
        }
    return imports;
}

/* Hides those, and makes local all else that is not exported. */
static void settle_linkage(IrContext *ctx, const Batch *batch, const Map *exports) {
    Map imports = find_imports(ctx, batch);
    for (int i = 0; i < batch->count; i++)
        for (LLVMValueRef function = LLVMGetFirstFunction(batch->parts[i].module.emitter.module);
             function; function = LLVMGetNextFunction(function)) {
            const char *symbol = symbol_of(ctx, function);
            if (map_has(&imports, symbol))
                LLVMSetVisibility(function, LLVMHiddenVisibility);
            else if (!LLVMIsDeclaration(function) && !map_has(exports, symbol))
                LLVMSetLinkage(function, LLVMInternalLinkage);
        }
}

static void *finish_parts(void *state) {
    Batch *batch = state;
    for (int index; (index = batch->next++) < batch->count;)
        module_finish(&batch->parts[index].module, pipeline, batch->format);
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
    Compilation compilation = {
        .module = module, .options = options, .holds_constants = format != CODEGEN_OBJECT};
    Batch batch = {.count = count_parts(module, options, format), .format = format};
    batch.parts = ARENA_ARRAY(ctx->arena, Part, batch.count);
    Map exports = {0};
    for (int i = 0; i < batch.count; i++)
        open_part(ctx, &compilation, &batch, &batch.parts[i], i == 0 ? &exports : NULL);
    const Gpu *gpu = options->target->gpu;
    if (gpu) {
        compilation.device = cuda_create_device(ctx, &compilation);
        cuda_emit_kernels(compilation.device, module);
    }
    emit_kernels(&batch, module, options->target);
    Emitter *host = &batch.parts[0].module.emitter;
    emit_host(host, module, &exports);
    ctx->span = outer_span;
    CodegenBytes device = gpu ? cuda_finish_device(compilation.device) : (CodegenBytes){0};
    if (gpu)
        cuda_emit_image(host, gpu->is_simulated ? (CodegenBytes){"", 0} : device);
    settle_linkage(ctx, &batch, &exports);
    for (int i = 0; i < batch.count; i++)
        emit_half_conversions(&batch.parts[i].module.emitter);
    finish_in_parallel(&batch);

    CodegenBytes *outputs = ARENA_ARRAY(ctx->arena, CodegenBytes, batch.count);
    for (int i = 0; i < batch.count; i++)
        outputs[i] = module_output(&batch.parts[i].module);
    return (CodegenOutput){outputs, batch.count, device, compilation.outside};
}
