/* Gives every kernel the same signature, through which it finds its arguments, its position and its
 * block's shared memory:
 *     void @add(ptr %status, ptr %a, i32 %n)  =>  i64 (ptr %thread, ptr %position, ...)
 * An address space means nothing to this machine's back end, so casts between them can stay. */
#include "codegen/simulator/rewrite.h"

#include <llvm-c/Transforms/PassBuilder.h>
#include <string.h>

#include "codegen/simulator/simulator.h"

#define TAG "irc.access"

/* A bound on what the register allocator adds to a frame for each byte of a value. */
enum { SPILL_FACTOR = 4, LARGEST_GRANULE = 8 };

LLVMValueRef rewrite_pointer(Emitter *emitter, const void *pointer) {
    return LLVMConstIntToPtr(emit_int64(emitter, (intptr_t)pointer), emitter->pointer);
}

LLVMValueRef rewrite_call(Emitter *emitter, void (*function)(void), LLVMTypeRef result,
                          LlvmValues arguments) {
    LLVMTypeRef *types = ARENA_ARRAY(emitter->ctx->arena, LLVMTypeRef, arguments.count);
    for (int i = 0; i < arguments.count; i++)
        types[i] = LLVMTypeOf(arguments.items[i]);
    unsigned count = (unsigned)arguments.count;
    return LLVMBuildCall2(emitter->builder, LLVMFunctionType(result, types, count, false),
                          rewrite_pointer(emitter, (const void *)function), arguments.items, count,
                          "");
}

LlvmValues rewrite_instructions(const Rewriter *rewriter) {
    Arena *arena = rewriter->emitter->ctx->arena;
    LLVMValueRef function = rewriter->emitter->frame.function;
    LlvmValues all = {0};
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block;
         block = LLVMGetNextBasicBlock(block))
        for (LLVMValueRef instruction = LLVMGetFirstInstruction(block); instruction;
             instruction = LLVMGetNextInstruction(instruction))
            VECTOR_PUSH(arena, &all, instruction);
    return all;
}

LLVMValueRef rewrite_root(LLVMValueRef pointer) {
    while (LLVMIsAGetElementPtrInst(pointer) || LLVMIsAAddrSpaceCastInst(pointer) ||
           LLVMIsAConstantExpr(pointer))
        pointer = LLVMGetOperand(pointer, 0);
    return pointer;
}

LLVMValueRef rewrite_accessed_pointer(LLVMValueRef instruction) {
    return LLVMIsALoadInst(instruction)    ? LLVMGetOperand(instruction, 0)
           : LLVMIsAStoreInst(instruction) ? LLVMGetOperand(instruction, 1)
                                           : NULL;
}

LLVMTypeRef rewrite_accessed_type(LLVMValueRef access) {
    return LLVMTypeOf(LLVMIsALoadInst(access) ? access : LLVMGetOperand(access, 0));
}

int rewrite_bytes(const Rewriter *rewriter, LLVMTypeRef type) {
    return (int)LLVMStoreSizeOfType(rewriter->layout, type);
}

static const char *metadata_text(Emitter *emitter, LLVMValueRef node, unsigned index) {
    unsigned length;
    const char *text = LLVMGetMDString(LLVMGetOperand(node, index), &length);
    return ir_intern_bytes(emitter->ctx, length ? text : "", length);
}

static LLVMValueRef find_tag(const Emitter *emitter, LLVMValueRef instruction) {
    return LLVMGetMetadata(instruction, LLVMGetMDKindIDInContext(emitter->llvm, TAG, strlen(TAG)));
}

void rewrite_follow_place(Rewriter *rewriter, LLVMValueRef instruction) {
    LLVMValueRef tag = find_tag(rewriter->emitter, instruction);
    if (tag)
        rewriter->place = metadata_text(rewriter->emitter, tag, 0);
}

Site *rewrite_add_site(Rewriter *rewriter, SiteKind kind, LLVMValueRef instruction) {
    IrContext *ctx = rewriter->emitter->ctx;
    LLVMValueRef tag = find_tag(rewriter->emitter, instruction);
    const char *name = tag ? metadata_text(rewriter->emitter, tag, 1) : "";
    Site *site = ARENA_NEW(ctx->arena, Site);
    *site = (Site){.kind = kind,
                   .number = rewriter->kernel->sites.count,
                   .place = rewriter->place,
                   .buffer = *name ? arena_format(ctx->arena, "'%s'", name) : "a buffer"};
    VECTOR_PUSH(ctx->arena, &rewriter->kernel->sites, site);
    return site;
}

void rewrite_describe_elements(Rewriter *rewriter, Site *site, int bytes) {
    Kernel *kernel = rewriter->kernel;
    while (bytes % kernel->granule)
        kernel->granule /= 2;
    int index = 0;
    while (index < kernel->origin_names.count &&
           strcmp(kernel->origin_names.items[index], site->buffer) != 0)
        index++;
    if (index == kernel->origin_names.count)
        VECTOR_PUSH(rewriter->emitter->ctx->arena, &kernel->origin_names, site->buffer);
    site->origin = (Taint)(1 << index % TAINT_BITS);
}

/* Returns `value` itself unless it is a constant address in shared memory. */
static LLVMValueRef rebase_on_shared(Rewriter *rewriter, LLVMValueRef global, LLVMValueRef value) {
    Emitter *emitter = rewriter->emitter;
    if (!LLVMIsConstant(value) || rewrite_root(value) != global)
        return value;
    LLVMValueRef base = rewriter->shared;
    if (value != global)
        base = rebase_on_shared(rewriter, global, LLVMGetOperand(value, 0));
    if (value == global || LLVMGetConstOpcode(value) == LLVMAddrSpaceCast)
        return LLVMBuildPointerCast(emitter->builder, base, LLVMTypeOf(value), "");
    LlvmValues rest = {0};
    for (int i = 1; i < LLVMGetNumOperands(value); i++)
        VECTOR_PUSH(emitter->ctx->arena, &rest, LLVMGetOperand(value, (unsigned)i));
    LLVMOpcode opcode = LLVMGetConstOpcode(value);
    if (opcode == LLVMGetElementPtr)
        return LLVMBuildGEP2(emitter->builder, LLVMGetGEPSourceElementType(value), base, rest.items,
                             (unsigned)rest.count, "");
    return rest.count ? LLVMBuildBinOp(emitter->builder, opcode, base, rest.items[0], "")
                      : LLVMBuildCast(emitter->builder, opcode, base, LLVMTypeOf(value), "");
}

static void replace_shared_memory(Rewriter *rewriter) {
    Emitter *emitter = rewriter->emitter;
    LLVMValueRef global = LLVMGetNamedGlobal(emitter->module, "irc_shared");
    LlvmValues instructions = global ? rewrite_instructions(rewriter) : (LlvmValues){0};
    VECTOR_EACH (LLVMValueRef, user, instructions) {
        LLVMPositionBuilderBefore(emitter->builder,
                                  LLVMIsAPHINode(*user) ? instructions.items[0] : *user);
        for (unsigned i = 0; i < (unsigned)LLVMGetNumOperands(*user); i++)
            LLVMSetOperand(*user, i, rebase_on_shared(rewriter, global, LLVMGetOperand(*user, i)));
    }
}

/* Gathers the low bits that must be zero, with no branch, and returns them. A checked kernel tests
 * each access by itself. */
static void return_misalignment(Rewriter *rewriter) {
    Emitter *emitter = rewriter->emitter;
    LLVMBuilderRef builder = emitter->builder;
    LlvmValues instructions = rewrite_instructions(rewriter);
    LLVMPositionBuilderBefore(builder, instructions.items[0]);
    LLVMValueRef total = LLVMBuildAlloca(builder, emitter->int64, "");
    LLVMBuildStore(builder, emit_int64(emitter, 0), total);
    VECTOR_EACH (LLVMValueRef, instruction, instructions) {
        LLVMPositionBuilderBefore(builder, *instruction);
        LLVMValueRef pointer = rewrite_accessed_pointer(*instruction);
        if (LLVMIsAReturnInst(*instruction)) {
            LLVMBuildRet(builder, LLVMBuildLoad2(builder, emitter->int64, total, ""));
            LLVMInstructionEraseFromParent(*instruction);
        } else if (pointer &&
                   LLVMGetTypeKind(rewrite_accessed_type(*instruction)) == LLVMVectorTypeKind) {
            LLVMValueRef mask = emit_int64(emitter, LLVMGetAlignment(*instruction) - 1);
            LLVMSetAlignment(*instruction, 1);
            if (rewriter->kernel->is_checked || LLVMIsAAllocaInst(rewrite_root(pointer)))
                continue;
            LLVMValueRef bits = LLVMBuildAnd(
                builder, LLVMBuildPtrToInt(builder, pointer, emitter->int64, ""), mask, "");
            LLVMValueRef earlier = LLVMBuildLoad2(builder, emitter->int64, total, "");
            LLVMBuildStore(builder, LLVMBuildOr(builder, earlier, bits, ""), total);
        }
    }
}

static size_t measure_slots(const Rewriter *rewriter) {
    size_t bytes = 0;
    LlvmValues instructions = rewrite_instructions(rewriter);
    VECTOR_EACH (LLVMValueRef, slot, instructions)
        if (LLVMIsAAllocaInst(*slot))
            bytes += LLVMABISizeOfType(rewriter->layout, LLVMGetAllocatedType(*slot)) *
                     LLVMConstIntGetZExtValue(LLVMGetOperand(*slot, 0));
    return bytes;
}

static size_t measure_values(const Rewriter *rewriter) {
    size_t bytes = 0;
    LlvmValues instructions = rewrite_instructions(rewriter);
    VECTOR_EACH (LLVMValueRef, value, instructions)
        if (LLVMIsAAllocaInst(*value))
            bytes += LLVMGetAlignment(*value);
        else if (LLVMTypeIsSized(LLVMTypeOf(*value)))
            bytes += SPILL_FACTOR * LLVMABISizeOfType(rewriter->layout, LLVMTypeOf(*value));
    return bytes;
}

static Parameter describe_parameter(const Rewriter *rewriter, LLVMValueRef function,
                                    unsigned index) {
    LLVMTypeRef type = LLVMTypeOf(LLVMGetParam(function, index));
    LLVMAttributeRef alignment = LLVMGetEnumAttributeAtIndex(
        function, index + 1, LLVMGetEnumAttributeKindForName("align", strlen("align")));
    Parameter parameter = {rewrite_bytes(rewriter, type)};
    IR_ASSERT(parameter.bytes <= (int)sizeof(uint64_t));
    if (LLVMGetTypeKind(type) == LLVMPointerTypeKind)
        parameter.alignment = alignment ? (int)LLVMGetEnumAttributeValue(alignment) : 1;
    return parameter;
}

static void move_body(Rewriter *rewriter, LLVMValueRef original) {
    Emitter *emitter = rewriter->emitter;
    LLVMValueRef function = emitter->frame.function;
    for (LLVMBasicBlockRef block; (block = LLVMGetFirstBasicBlock(original));) {
        LLVMRemoveBasicBlockFromParent(block);
        LLVMAppendExistingBasicBlock(function, block);
    }
    LLVMPositionBuilderBefore(emitter->builder,
                              LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(function)));
    for (unsigned i = 0; i < LLVMCountParams(original); i++) {
        LLVMValueRef parameter = LLVMGetParam(original, i);
        LLVMValueRef argument =
            emit_load_at(emitter, LLVMTypeOf(parameter), rewriter->arguments, i * sizeof(uint64_t));
        LLVMReplaceAllUsesWith(parameter, argument);
        rewriter->status = i == 0 ? argument : rewriter->status;
        VECTOR_PUSH(emitter->ctx->arena, &rewriter->kernel->parameters,
                    describe_parameter(rewriter, original, i));
    }
}

static LLVMValueRef rewrite_kernel(Emitter *emitter, Kernel *kernel, LLVMValueRef original) {
    LLVMTypeRef types[] = {emitter->pointer, emitter->pointer, emitter->pointer, emitter->pointer};
    LLVMValueRef function = LLVMAddFunction(
        emitter->module, "", LLVMFunctionType(emitter->int64, types, COUNT_OF(types), false));
    emitter->frame = (Frame){.function = function};
    Rewriter rewriter = {.emitter = emitter,
                         .kernel = kernel,
                         .layout = LLVMGetModuleDataLayout(emitter->module),
                         .thread = LLVMGetParam(function, 0),
                         .position = LLVMGetParam(function, 1),
                         .arguments = LLVMGetParam(function, 2),
                         .shared = LLVMGetParam(function, 3),
                         .place = ""};
    move_body(&rewriter, original);
    LLVMDeleteFunction(original);
    kernel->private_bytes = measure_slots(&rewriter);
    replace_shared_memory(&rewriter);
    rewrite_intrinsics(&rewriter);
    if (kernel->is_checked)
        rewrite_add_checks(&rewriter);
    return_misalignment(&rewriter);
    if (emitter->options->target->gpu->counts_conflicts)
        kernel->bank_counts = ARENA_ARRAY(emitter->ctx->arena, BankCounts, kernel->sites.count + 1);
    kernel->spill_bytes =
        measure_slots(&rewriter) - kernel->private_bytes + measure_values(&rewriter);
    return function;
}

/* The attribute, if there is one, has up to three numbers: "32,2". */
static void read_sizes(IrContext *ctx, LLVMValueRef function, const char *key, uint32_t *sizes) {
    LLVMAttributeRef attribute = LLVMGetStringAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                                                               key, (unsigned)strlen(key));
    if (!attribute)
        return;
    unsigned length;
    const char *text = LLVMGetStringAttributeValue(attribute, &length);
    sscanf(arena_string(ctx->arena, text, length), "%u,%u,%u", &sizes[0], &sizes[1], &sizes[2]);
}

static Kernel *describe_kernel(Emitter *emitter, LLVMValueRef function) {
    IrContext *ctx = emitter->ctx;
    size_t length;
    Kernel *kernel = ARENA_NEW(ctx->arena, Kernel);
    *kernel = (Kernel){.name = ir_intern(ctx, LLVMGetValueName2(function, &length)),
                       .is_checked = simulator_is_checked(emitter->options),
                       .granule = LARGEST_GRANULE};
    read_sizes(ctx, function, "nvvm.maxntid", kernel->most_threads);
    read_sizes(ctx, function, "nvvm.reqntid", kernel->required_threads);
    return kernel;
}

/* Only a kernel knows its thread, so whatever it calls becomes part of it. */
static void flatten(Emitter *emitter, const Map *kernels) {
    for (LLVMValueRef function = LLVMGetFirstFunction(emitter->module); function;
         function = LLVMGetNextFunction(function)) {
        if (!LLVMIsDeclaration(function) && !map_has(kernels, function))
            emit_attribute(emitter, function, LLVMAttributeFunctionIndex, "alwaysinline");
    }
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMErrorRef error = LLVMRunPasses(emitter->module, "always-inline", NULL, options);
    LLVMDisposePassBuilderOptions(options);
    IR_ASSERT(!error);
}

Kernels rewrite_kernels(Emitter *emitter, LlvmValues *functions) {
    Arena *arena = emitter->ctx->arena;
    Map originals = {0};
    for (LLVMValueRef function = LLVMGetFirstFunction(emitter->module); function;
         function = LLVMGetNextFunction(function))
        if (LLVMGetFunctionCallConv(function) == LLVMPTXKernelCallConv)
            map_put(arena, &originals, function, describe_kernel(emitter, function));
    flatten(emitter, &originals);
    Kernels kernels = {0};
    VECTOR_EACH (const MapEntry, entry, originals) {
        VECTOR_PUSH(arena, &kernels, *(const Kernel *)entry->value);
        Kernel *kernel = &kernels.items[kernels.count - 1];
        VECTOR_PUSH(arena, functions, rewrite_kernel(emitter, kernel, (LLVMValueRef)entry->key));
    }
    rewrite_library_calls(emitter);
    return kernels;
}
