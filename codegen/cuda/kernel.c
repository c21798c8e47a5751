/* Device kernels: their parameters, threads and memory, and what a failed check does. */
#include <string.h>

#include "codegen/abi.h"
#include "codegen/cuda/device.h"
#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "ir/types/signature.h"

enum {
    SHARED_ALIGNMENT = 128,
    WIDEST_ACCESS = 16,
    LOCAL_BYTES_LIMIT = 512 << 10,
};

static Device *device_of(const Emitter *emitter) { return emitter->compilation->device; }

LLVMValueRef cuda_intrinsic(Emitter *emitter, const char *name, LlvmValues arguments) {
    name = arena_format(emitter->ctx->arena, "llvm.nvvm.%s", name);
    LLVMValueRef call = emit_llvm_intrinsic(emitter, name, NULL, 0, arguments);
    cuda_label_access(emitter, call, "");
    return call;
}

LLVMValueRef cuda_read_register(Emitter *emitter, const char *name, IrDimension dimension,
                                DType dtype) {
    name = arena_format(emitter->ctx->arena, "read.ptx.sreg.%s.%c", name, "xyz"[dimension % 3]);
    return emit_conversion(emitter, cuda_intrinsic(emitter, name, (LlvmValues){0}),
                           (DType){DTYPE_CODE_UINT, 32, 1}, dtype);
}

/* `continue` and `break` end the thread's turn. */
static void emit_turn(Emitter *emitter, const IrFor *loop, LLVMValueRef index) {
    Frame *frame = &emitter->frame;
    index = LLVMBuildAdd(emitter->builder, index, emit_expression(emitter, loop->min), "");
    map_put(emitter->ctx->arena, &frame->values, loop->var, index);
    arith_enter(frame->arith, &loop->node);
    LoopTargets outer = frame->loop;
    frame->loop.exit = frame->loop.next = emit_block(emitter, "ended");
    emit_statement(emitter, loop->body);
    emit_continue_in(emitter, frame->loop.next);
    frame->loop = outer;
}

/* The host launches no more blocks than a grid may have, so each takes several turns. */
static void emit_strided_turns(Emitter *emitter, const IrFor *loop, IrDimension dimension) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef first = cuda_read_register(emitter, "ctaid", dimension, DTYPE_INT64),
                 step = cuda_read_register(emitter, "nctaid", dimension, DTYPE_INT64),
                 extent = emit_size(emitter, loop->extent);
    LLVMBasicBlockRef from = LLVMGetInsertBlock(builder), body = emit_block(emitter, "turn"),
                      again = emit_block(emitter, "again"), done = emit_block(emitter, "done");
    emit_continue_in(emitter, body);
    LLVMValueRef index = LLVMBuildPhi(builder, emitter->int64, loop->var->name);
    emit_turn(emitter, loop, emit_conversion(emitter, index, DTYPE_INT64, ir_dtype(loop->min)));
    LLVMValueRef next = LLVMBuildNSWAdd(builder, index, step, "");
    LLVMBuildCondBr(builder, LLVMBuildICmp(builder, LLVMIntSLT, next, extent, ""), again, done);
    LLVMPositionBuilderAtEnd(builder, again);
    if (device_of(emitter)->kernel->shared_bytes)
        cuda_emit_barrier(emitter);
    LLVMBuildBr(builder, body);
    LLVMAddIncoming(index, (LLVMValueRef[]){first, next}, (LLVMBasicBlockRef[]){from, again}, 2);
    LLVMPositionBuilderAtEnd(builder, done);
}

void cuda_emit_thread_loop(Emitter *emitter, const IrFor *loop) {
    IrDimension dimension = ir_dimension_of(loop->thread);
    const DeviceKernel *kernel = device_of(emitter)->kernel;
    if (!kernel || kernel->loops[dimension] != loop)
        ir_fail(emitter->ctx, loop->node.span, "%s is bound again inside a kernel's threads",
                loop->thread);
    DType dtype = ir_dtype(loop->min);
    int64_t most = dtype.bits < 64 && dtype_is_signed(dtype) ? INT32_MAX : INT64_MAX,
            bound = arith_bounds(emitter->frame.arith, loop->extent).max;
    if (dimension >= IR_THREAD_X)
        emit_turn(emitter, loop, cuda_read_register(emitter, "tid", dimension, dtype));
    else if ((bound < most ? bound : most) <= grid_limit(dimension))
        emit_turn(emitter, loop, cuda_read_register(emitter, "ctaid", dimension, dtype));
    else
        emit_strided_turns(emitter, loop, dimension);
}

int64_t cuda_reserve_shared(Emitter *emitter, int64_t bytes) {
    DeviceKernel *kernel = device_of(emitter)->kernel;
    int64_t offset = (kernel->shared_bytes + SHARED_ALIGNMENT - 1) & -SHARED_ALIGNMENT;
    if (bytes > emitter->options->target->gpu->shared_bytes - offset)
        return -1;
    kernel->shared_bytes = offset + bytes;
    return offset;
}

LLVMValueRef cuda_shared_address(Emitter *emitter, int64_t offset) {
    LLVMValueRef all = LLVMGetNamedGlobal(emitter->module, "irc_shared");
    if (!all) {
        all = LLVMAddGlobalInAddressSpace(emitter->module, LLVMArrayType2(emitter->int8, 0),
                                          "irc_shared", SHARED_SPACE);
        LLVMSetAlignment(all, SHARED_ALIGNMENT);
    }
    return emit_offset(emitter, LLVMBuildAddrSpaceCast(emitter->builder, all, emitter->pointer, ""),
                       emit_int64(emitter, offset));
}

static LLVMValueRef allocate_shared(Emitter *emitter, const IrBuffer *buffer, int64_t bytes) {
    int64_t offset = cuda_reserve_shared(emitter, bytes);
    if (offset < 0)
        ir_fail(emitter->ctx, IR_NO_SPAN,
                "'%s' does not fit in a block's %d bytes of shared memory", buffer->name,
                emitter->options->target->gpu->shared_bytes);
    return cuda_shared_address(emitter, offset);
}

LLVMValueRef cuda_allocate(Emitter *emitter, const IrBuffer *buffer, int64_t bytes) {
    DeviceKernel *kernel = device_of(emitter)->kernel;
    if (!kernel && (ir_is_shared(buffer) || ir_is_fragment(buffer)))
        ir_fail(emitter->ctx, IR_NO_SPAN, "'%s' must be allocated by the kernel, not by its callee",
                buffer->name);
    if (kernel)
        map_put(emitter->ctx->arena, &kernel->buffers, buffer->data, buffer);
    if (ir_is_shared(buffer))
        return allocate_shared(emitter, buffer, bytes);
    if (bytes > LOCAL_BYTES_LIMIT)
        ir_fail(emitter->ctx, IR_NO_SPAN,
                "'%s' belongs to one GPU thread, so its size must be a constant of at most %d KiB",
                buffer->name, LOCAL_BYTES_LIMIT >> 10);
    if (ir_is_fragment(buffer))
        return cuda_allocate_fragments(emitter, buffer, bytes);
    DType element = dtype_element(buffer->dtype);
    LLVMValueRef slot =
        emit_stack_slot(emitter, LLVMArrayType2(emit_memory_type(emitter, element),
                                                (uint64_t)(bytes / dtype_bytes(element))));
    LLVMSetAlignment(slot, WIDEST_ACCESS);
    return slot;
}

unsigned cuda_alignment(Emitter *emitter, const IrBuffer *buffer, const IrNode *offset,
                        unsigned bytes) {
    IrContext *ctx = emitter->ctx;
    DeviceKernel *kernel = device_of(emitter)->kernel;
    unsigned element = (unsigned)dtype_bytes(dtype_element(buffer->dtype));
    unsigned alignment =
        kernel && map_has(&kernel->buffers, buffer->data) ? WIDEST_ACCESS : element;
    while (alignment > element &&
           (bytes % alignment ||
            !ir_is_int(arith_simplify(emitter->frame.arith, ir_binary_int(ctx, IR_FLOOR_MOD, offset,
                                                                          alignment / element)),
                       0)))
        alignment /= 2;
    if (alignment > element && alignment > map_get_int(&kernel->alignments, buffer->data))
        map_put_int(ctx->arena, &kernel->alignments, buffer->data, alignment);
    return alignment;
}

static LLVMMetadataRef metadata_text(Emitter *emitter, const char *text) {
    return LLVMMDStringInContext2(emitter->llvm, text, strlen(text));
}

void cuda_label_access(Emitter *emitter, LLVMValueRef access, const char *name) {
    static const char kind[] = "irc.access";
    if (!emitter->options->check_bounds)
        return;
    LLVMMetadataRef parts[] = {metadata_text(emitter, emit_place(emitter)),
                               metadata_text(emitter, name)};
    LLVMSetMetadata(
        access, LLVMGetMDKindIDInContext(emitter->llvm, kind, sizeof kind - 1),
        LLVMMetadataAsValue(emitter->llvm, LLVMMDNodeInContext2(emitter->llvm, parts, 2)));
}

static void note_checks(Device *device, KernelChecks checks) {
    if (device->kernel && device->kernel->checks < checks)
        device->kernel->checks = checks;
}

/* Only the first failure is kept. */
static void record_failure(Emitter *emitter, DeviceCheck check, LlvmValues numbers) {
    LLVMBuilderRef builder = emitter->builder;
    Device *device = device_of(emitter);
    IR_ASSERT(numbers.count <= FAILURE_NUMBERS);
    VECTOR_PUSH(emitter->ctx->arena, &device->checks, check);
    LLVMValueRef failure = emitter->frame.worker;
    LLVMValueRef claim = LLVMBuildAtomicCmpXchg(
        builder, failure, emit_int64(emitter, 0), emit_int64(emitter, device->checks.count),
        LLVMAtomicOrderingMonotonic, LLVMAtomicOrderingMonotonic, false);
    LLVMBasicBlockRef first = emit_block(emitter, "first"), end = emit_block(emitter, "failed");
    LLVMBuildCondBr(builder, LLVMBuildExtractValue(builder, claim, 1, ""), first, end);
    LLVMPositionBuilderAtEnd(builder, first);
    for (int64_t i = 0; i < numbers.count; i++)
        LLVMBuildStore(builder, numbers.items[i],
                       emit_offset(emitter, failure, emit_int64(emitter, (i + 1) * 8)));
    emit_continue_in(emitter, end);
}

void cuda_emit_failure(Emitter *emitter, DeviceCheck check, LlvmValues numbers) {
    note_checks(device_of(emitter), CHECKS_AWAITED);
    record_failure(emitter, check, numbers);
    emit_return(emitter, NULL, DTYPE_VOID);
}

static LLVMValueRef stray_flag(Emitter *emitter) {
    Frame *frame = &emitter->frame;
    if (!frame->has_strayed) {
        LLVMBasicBlockRef current = LLVMGetInsertBlock(emitter->builder);
        frame->has_strayed = emit_stack_slot(emitter, emitter->int8);
        LLVMPositionBuilderBefore(emitter->builder, LLVMGetNextInstruction(frame->has_strayed));
        LLVMBuildStore(emitter->builder, LLVMConstNull(emitter->int8), frame->has_strayed);
        LLVMPositionBuilderAtEnd(emitter->builder, current);
    }
    return frame->has_strayed;
}

void cuda_emit_bad_index(Emitter *emitter, const char *subject, LLVMValueRef index,
                         LLVMValueRef extent) {
    LLVMBuilderRef builder = emitter->builder;
    note_checks(device_of(emitter), CHECKS_DEFERRED);
    record_failure(emitter, (DeviceCheck){"%s" IR_INDEX_FAILURE, subject},
                   LLVM_VALUES(index, extent));
    LLVMBuildStore(builder, emit_integer_like(emitter->int8, 1), stray_flag(emitter));
    LLVMBasicBlockRef rest = emit_begin_failure(
        emitter, LLVMBuildICmp(builder, LLVMIntSGT, extent, emit_int64(emitter, 0), ""));
    emit_return(emitter, NULL, DTYPE_VOID);
    LLVMPositionBuilderAtEnd(builder, rest);
}

LLVMValueRef cuda_emit_is_sound(Emitter *emitter) {
    return LLVMBuildIsNull(emitter->builder,
                           emit_load_at(emitter, emitter->int8, stray_flag(emitter), 0), "");
}

/* Older LLVM reads a kernel's limits from this list, and not from its attributes. */
static void annotate(Emitter *emitter, const char *key, int64_t value) {
    if (LLVM_VERSION_MAJOR >= 21)
        return;
    LLVMMetadataRef parts[] = {LLVMValueAsMetadata(emitter->frame.function),
                               metadata_text(emitter, key),
                               LLVMValueAsMetadata(emit_integer_like(emitter->int32, value))};
    LLVMAddNamedMetadataOperand(
        emitter->module, "nvvm.annotations",
        LLVMMetadataAsValue(emitter->llvm, LLVMMDNodeInContext2(emitter->llvm, parts, 3)));
}

/* Tells ptxas how many registers a thread can have, and that it may take them all. */
static void annotate_launch(Emitter *emitter, const IrPrimFunc *function,
                            const DeviceKernel *kernel) {
    enum { MOST_RESIDENT_BLOCKS = 16 };
    int64_t extents[3];
    bool is_constant = true;
    for (int i = 0; i < 3; i++) {
        const IrFor *loop = kernel->loops[IR_THREAD_X + i];
        extents[i] = loop ? ir_int_or(loop->extent, 0) : 1;
        is_constant = is_constant && extents[i] > 0 && extents[i] <= BLOCK_THREAD_LIMIT;
    }
    Arena *arena = emitter->ctx->arena;
    LLVMValueRef entry = emitter->frame.function;
    LLVMSetFunctionCallConv(entry, LLVMPTXKernelCallConv);
    const char *limits = "";
    for (int i = 0; i < (is_constant ? 3 : 1); i++) {
        int64_t limit = is_constant ? extents[i] : BLOCK_THREAD_LIMIT;
        limits = arena_format(arena, "%s%s%ld", limits, i ? "," : "", limit);
        annotate(emitter, arena_format(arena, "maxntid%c", "xyz"[i]), limit);
    }
    emit_text_attribute(emitter, entry, "nvvm.maxntid", limits);
    int64_t blocks = 1;
    IR_EACH (IrAnnotate, hint, ir_collect(emitter->ctx, function->body, IR_ANNOTATE))
        if (strcmp(hint->key, IR_KEY_RESIDENT_BLOCKS) == 0 && ir_int_or(hint->value, 0) > blocks &&
            ir_int_or(hint->value, 0) <= MOST_RESIDENT_BLOCKS)
            blocks = ir_int_or(hint->value, 0);
    annotate(emitter, "minctasm", blocks);
    emit_text_attribute(emitter, entry, "nvvm.minctasm", arena_format(arena, "%ld", blocks));
}

/* LLVM moves accesses of a `noalias` pointer across barriers, so where threads may pass values
 * through a buffer, it does not get that. With `readonly`, loads use the read-only cache. */
static void describe_parameters(Emitter *emitter, const IrPrimFunc *function,
                                DeviceKernel *kernel) {
    IrContext *ctx = emitter->ctx;
    if (!emit_has_distinct_pointers(ctx, function))
        return;
    bool has_barrier = false;
    IR_EACH (IrNode, call, kernel->intrinsics)
        has_barrier |= ir_gpu_operation(call) == IR_GPU_BARRIER;
    IrSlots slots = ir_entry_point(ctx, emitter->compilation->module, &function->node).inputs;
    for (int i = 0; i < slots.count; i++) {
        const IrBuffer *buffer = ir_as_buffer(function->parameters.items[i]);
        if (!buffer)
            continue;
        map_put(ctx->arena, &kernel->buffers, buffer->data, buffer);
        if (!slots.items[i].is_written || !has_barrier)
            emit_attribute(emitter, emitter->frame.function, (unsigned)i + 2, "noalias");
        if (!slots.items[i].is_written)
            emit_attribute(emitter, emitter->frame.function, (unsigned)i + 2, "readonly");
    }
}

static void emit_function(Emitter *emitter, const IrPrimFunc *function, const char *symbol,
                          DeviceKernel *kernel) {
    emitter->ctx->span = function->node.span;
    device_of(emitter)->kernel = kernel;
    emit_begin_prim_func(emitter, function, symbol, false);
    emit_attribute(emitter, emitter->frame.function, LLVMAttributeFunctionIndex, "convergent");
    if (kernel) {
        cuda_admit_parameters(device_of(emitter), function);
        annotate_launch(emitter, function, kernel);
        describe_parameters(emitter, function, kernel);
    } else {
        LLVMSetLinkage(emitter->frame.function, LLVMInternalLinkage);
    }
    emit_statement(emitter, function->body);
    emit_return(emitter, NULL, DTYPE_VOID);
}

/* PTX takes only identifiers, and the number keeps those of two names apart. */
static const char *symbol_of(IrContext *ctx, const char *role, const IrPrimFunc *function,
                             intptr_t number) {
    return arena_format(ctx->arena, "%s%ld_%s", role, (long)number,
                        abi_identifier(ctx->arena, function->name));
}

const char *cuda_callee_symbol(Emitter *emitter, const IrPrimFunc *callee) {
    Device *device = device_of(emitter);
    if (ir_is_device_kernel(callee))
        ir_fail(emitter->ctx, IR_NO_SPAN, "a GPU kernel cannot launch the kernel '%s'",
                callee->name);
    note_checks(device, CHECKS_AWAITED); /* The callee may have any. */
    if (!map_has(&device->callees, callee))
        map_put(emitter->ctx->arena, &device->callees, callee,
                symbol_of(emitter->ctx, "f", callee, device->callees.count));
    return map_get(&device->callees, callee);
}

static DeviceKernel *add_kernel(Device *device, const IrPrimFunc *function) {
    IrContext *ctx = device->module.emitter.ctx;
    if (function->result && !dtype_is_void(function->result->dtype))
        ir_fail(ctx, function->node.span, "the GPU kernel '%s' cannot return a value",
                function->name);
    DeviceKernel *kernel = ARENA_NEW(ctx->arena, DeviceKernel);
    kernel->index = device->kernels.count;
    kernel->symbol = symbol_of(ctx, "k", function, kernel->index);
    kernel->intrinsics = ir_collect(ctx, function->body, IR_INTRINSIC);
    IR_EACH (IrFor, loop, ir_collect(ctx, function->body, IR_FOR)) {
        IrDimension dimension = ir_dimension_of(loop->thread);
        if (dimension != IR_NO_DIMENSION && !kernel->loops[dimension])
            kernel->loops[dimension] = loop;
    }
    map_put(ctx->arena, &device->kernels, function, kernel);
    return kernel;
}

void cuda_emit_kernels(Device *device, const IrModule *module) {
    IrContext *ctx = device->module.emitter.ctx;
    const IrPrimFunc *copier = cuda_copier(ctx, module);
    IR_EACH (IrNode, member,
             copier ? ir_list_insert(ctx, module->functions, COPIER_KERNEL, &copier->node)
                    : module->functions) {
        const IrPrimFunc *function = ir_as_prim_func(member);
        if (!function || !ir_is_device_kernel(function))
            continue;
        DeviceKernel *kernel = add_kernel(device, function);
        emit_function(&device->module.emitter, function, kernel->symbol, kernel);
    }
    for (int i = 0; i < device->callees.count; i++)
        emit_function(&device->module.emitter, device->callees.items[i].key,
                      device->callees.items[i].value, NULL);
}
