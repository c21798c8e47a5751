/* Calls of T.exp, T.popcount, T.call_extern and the like. */
#include <math.h>
#include <string.h>

#include "codegen/cuda/device.h"
#include "codegen/llvm/math.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "ir/types/signature.h"

/* Those that are single instructions. The other float functions have the same names in libm. */
static const char *const llvm_names[IR_INTRINSIC_OTHER + 1] = {
    [IR_INTRINSIC_SQRT] = "llvm.sqrt",      [IR_INTRINSIC_FABS] = "llvm.fabs",
    [IR_INTRINSIC_FLOOR] = "llvm.floor",    [IR_INTRINSIC_CEIL] = "llvm.ceil",
    [IR_INTRINSIC_TRUNC] = "llvm.trunc",    [IR_INTRINSIC_ROUND] = "llvm.rint",
    [IR_INTRINSIC_NEARBYINT] = "llvm.rint", [IR_INTRINSIC_COPYSIGN] = "llvm.copysign",
    [IR_INTRINSIC_POPCOUNT] = "llvm.ctpop", [IR_INTRINSIC_FMA] = "llvm.fma",
};

static LLVMValueRef call_overloaded(Emitter *emitter, const char *name, LlvmValues arguments) {
    LLVMTypeRef type = LLVMTypeOf(arguments.items[0]);
    return emit_llvm_intrinsic(emitter, name, &type, 1, arguments);
}

static const char *c_symbol(Emitter *emitter, const char *name) {
    const char *symbol = emitter->is_on_device ? cuda_math_symbol(emitter->ctx, name) : name;
    if (!symbol)
        ir_fail(emitter->ctx, IR_NO_SPAN, "a GPU kernel cannot call the C function '%s'", name);
    return symbol;
}

static LLVMValueRef call_libm(Emitter *emitter, const char *name, DType dtype,
                              LlvmValues arguments) {
    LLVMBuilderRef builder = emitter->builder;
    if (dtype.lanes == 1) {
        name = arena_format(emitter->ctx->arena, "%s%s", name, dtype.bits == 32 ? "f" : "");
        return emit_call(emitter, c_symbol(emitter, name), emit_type(emitter, dtype), arguments);
    }
    LLVMValueRef result = LLVMGetPoison(emit_type(emitter, dtype)), scalars[2];
    for (int lane = 0; lane < dtype.lanes; lane++) {
        for (int i = 0; i < arguments.count; i++)
            scalars[i] =
                LLVMBuildExtractElement(builder, arguments.items[i], emit_int64(emitter, lane), "");
        LLVMValueRef value = call_libm(emitter, name, dtype_element(dtype),
                                       (LlvmValues){scalars, arguments.count, 0});
        result = LLVMBuildInsertElement(builder, result, value, emit_int64(emitter, lane), "");
    }
    return result;
}

bool emit_has_features(const Emitter *emitter) {
    const char *key = "target-features";
    return LLVMGetStringAttributeAtIndex(emitter->frame.function, LLVMAttributeFunctionIndex, key,
                                         (unsigned)strlen(key));
}

static bool has_avx512(const Emitter *emitter) {
    const Target *target = emitter->options->target;
    return target->vector_bytes == 64 && strstr(target->features, "+avx512f") &&
           emit_has_features(emitter);
}

/* `dtype` is float32 or float64, unless the function is one instruction. */
static LLVMValueRef float_function(Emitter *emitter, IrIntrinsicKind intrinsic, DType dtype,
                                   LlvmValues arguments) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef x = arguments.items[0], one = emit_float_like(LLVMTypeOf(x), 1);
    LLVMValueRef inlined = dtype.bits == 32 && !emitter->is_on_device
                               ? codegen_inline_math(builder, emitter->module, has_avx512(emitter),
                                                     intrinsic, arguments.items)
                               : NULL;
    if (inlined)
        return inlined;
    if (llvm_names[intrinsic])
        return call_overloaded(emitter, llvm_names[intrinsic], arguments);
    if (intrinsic == IR_INTRINSIC_RSQRT && !emitter->is_on_device)
        return LLVMBuildFDiv(builder, one,
                             float_function(emitter, IR_INTRINSIC_SQRT, dtype, arguments), "");
    if (intrinsic != IR_INTRINSIC_SIGMOID)
        return call_libm(emitter, ir_intrinsic_info(intrinsic)->name, dtype, arguments);
    LLVMValueRef negated = LLVMBuildFNeg(builder, x, "");
    LLVMValueRef power =
        float_function(emitter, IR_INTRINSIC_EXP, dtype, (LlvmValues){&negated, 1, 0});
    return LLVMBuildFDiv(builder, one, LLVMBuildFAdd(builder, one, power, ""), "");
}

/* The next value of a 16-bit float is the next pattern of its bits. */
static LLVMValueRef next_half(Emitter *emitter, DType dtype, LLVMValueRef from,
                              LLVMValueRef toward) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef word = emit_type(emitter, (DType){DTYPE_CODE_UINT, 16, dtype.lanes});
    LLVMValueRef zero = LLVMConstNull(LLVMTypeOf(from));
    LLVMValueRef bits = LLVMBuildBitCast(builder, emit_to_memory(emitter, from, dtype), word, "");
    LLVMValueRef rises = LLVMBuildFCmp(builder, LLVMRealOLT, from, toward, "");
    LLVMValueRef shrinks =
        LLVMBuildXor(builder, rises, LLVMBuildFCmp(builder, LLVMRealOGT, from, zero, ""), "");
    bits = LLVMBuildAdd(
        builder, bits,
        LLVMBuildSelect(builder, shrinks, LLVMConstAllOnes(word), emit_integer_like(word, 1), ""),
        "");
    LLVMValueRef least = LLVMBuildSelect(builder, rises, emit_integer_like(word, 1),
                                         emit_integer_like(word, 0x8001), "");
    bits = LLVMBuildSelect(builder, LLVMBuildFCmp(builder, LLVMRealOEQ, from, zero, ""), least,
                           bits, "");
    LLVMValueRef next = emit_from_memory(
        emitter, LLVMBuildBitCast(builder, bits, emit_memory_type(emitter, dtype), ""), dtype);
    LLVMValueRef stays = LLVMBuildSelect(
        builder, LLVMBuildFCmp(builder, LLVMRealUNO, from, from, ""), from, toward, "");
    return LLVMBuildSelect(builder, LLVMBuildFCmp(builder, LLVMRealONE, from, toward, ""), next,
                           stays, "");
}

/* Converts 16-bit floats to float32, and returns the dtype that they then have. */
static DType widen(Emitter *emitter, DType dtype, LlvmValues arguments) {
    DType wide = dtype.bits < 32 ? dtype_with_lanes(DTYPE_FLOAT32, dtype.lanes) : dtype;
    VECTOR_EACH (LLVMValueRef, argument, arguments)
        *argument = emit_conversion(emitter, *argument, dtype, wide);
    return wide;
}

LLVMValueRef emit_library_call(Emitter *emitter, const char *name, DType dtype,
                               LlvmValues arguments) {
    DType wide = widen(emitter, dtype, arguments);
    return emit_conversion(emitter, call_libm(emitter, name, wide, arguments), wide, dtype);
}

static LLVMValueRef emit_float_function(Emitter *emitter, const IrIntrinsic *call,
                                        LlvmValues arguments) {
    DType dtype = ir_dtype(&call->node);
    if (call->intrinsic == IR_INTRINSIC_NEXTAFTER && dtype.bits == 16)
        return next_half(emitter, dtype, arguments.items[0], arguments.items[1]);
    /* A GPU has this instruction for float16 too. */
    if (call->intrinsic == IR_INTRINSIC_FMA && emitter->is_on_device &&
        dtype.code == DTYPE_CODE_FLOAT)
        return float_function(emitter, call->intrinsic, dtype, arguments);
    DType wide = widen(emitter, dtype, arguments);
    return emit_conversion(emitter, float_function(emitter, call->intrinsic, wide, arguments), wide,
                           dtype);
}

static LLVMValueRef emit_test(Emitter *emitter, IrIntrinsicKind intrinsic, LLVMValueRef x) {
    x = emit_comparable(emitter, x);
    if (intrinsic == IR_INTRINSIC_ISNAN)
        return LLVMBuildFCmp(emitter->builder, LLVMRealUNO, x, x, "");
    LLVMValueRef magnitude = call_overloaded(emitter, "llvm.fabs", LLVM_VALUES(x));
    return LLVMBuildFCmp(emitter->builder,
                         intrinsic == IR_INTRINSIC_ISINF ? LLVMRealOEQ : LLVMRealOLT, magnitude,
                         emit_float_like(LLVMTypeOf(x), INFINITY), "");
}

/* One test for NaN in all the lanes is far quicker than one at each step. */
static LLVMValueRef float_extreme(Emitter *emitter, const char *name, LLVMValueRef vector) {
    LLVMValueRef extreme = call_overloaded(emitter, name, LLVM_VALUES(vector));
    LLVMSetFastMathFlags(extreme, LLVMFastMathNoNaNs);
    LLVMValueRef has_nan =
        call_overloaded(emitter, "llvm.vector.reduce.or",
                        LLVM_VALUES(emit_test(emitter, IR_INTRINSIC_ISNAN, vector)));
    return LLVMBuildSelect(emitter->builder, has_nan, emit_float_like(LLVMTypeOf(extreme), NAN),
                           extreme, "");
}

static LLVMValueRef emit_reduction(Emitter *emitter, const IrIntrinsic *call, LLVMValueRef vector) {
    static const char *const names[][3] = {{"fadd", "add", "add"},
                                           {"fmul", "mul", "mul"},
                                           {"fmin", "smin", "umin"},
                                           {"fmax", "smax", "umax"}};
    DType dtype = ir_dtype(&call->node);
    if (ir_dtype(call->arguments.items[0]).lanes == 1)
        return vector;
    int row = (int)(call->intrinsic - IR_INTRINSIC_REDUCE_ADD);
    const char *name = row == 0 && dtype_is_bool(dtype) ? "or"
                                                        : names[row][dtype_is_float(dtype)    ? 0
                                                                     : dtype_is_signed(dtype) ? 1
                                                                                              : 2];
    name = arena_format(emitter->ctx->arena, "llvm.vector.reduce.%s", name);
    if (!dtype_is_float(dtype))
        return call_overloaded(emitter, name, LLVM_VALUES(vector));
    if (call->intrinsic >= IR_INTRINSIC_REDUCE_MIN)
        return float_extreme(emitter, name, vector);
    LLVMTypeRef type = LLVMTypeOf(vector);
    LLVMValueRef start = emit_float_like(emit_type(emitter, dtype), row ? 1 : -0.0);
    LLVMValueRef result = emit_llvm_intrinsic(emitter, name, &type, 1, LLVM_VALUES(start, vector));
    LLVMSetFastMathFlags(result, LLVMFastMathAllowReassoc);
    return emit_conversion(emitter, result, dtype.code == DTYPE_CODE_BFLOAT ? DTYPE_FLOAT32 : dtype,
                           dtype);
}

static LLVMValueRef emit_reinterpretation(Emitter *emitter, const IrIntrinsic *call) {
    const IrNode *argument = call->arguments.items[0];
    DType from = ir_is_scalar(argument) ? ir_dtype(argument) : DTYPE_VOID,
          to = ir_dtype(&call->node);
    LLVMValueRef value = emit_expression(emitter, argument);
    if (dtype_is_handle(from) || dtype_is_handle(to))
        return emit_conversion(emitter, value, from, to);
    if (dtype_bytes(from) != dtype_bytes(to))
        ir_fail(emitter->ctx, IR_NO_SPAN, "%s changes the number of bits",
                ir_show(emitter->ctx, &call->node));
    LLVMValueRef bits = LLVMBuildBitCast(emitter->builder, emit_to_memory(emitter, value, from),
                                         emit_memory_type(emitter, to), "");
    return emit_from_memory(emitter, bits, to);
}

static LLVMValueRef emit_element_use(Emitter *emitter, const IrIntrinsic *call) {
    const IrLoad *element = ir_as_load(call->arguments.items[0]);
    if (!element)
        ir_fail(emitter->ctx, IR_NO_SPAN, "T.%s needs an element of a buffer", call->name);
    LLVMValueRef address = emit_address(emitter, element->buffer, element->indices);
    if (call->intrinsic == IR_INTRINSIC_ADDRESS_OF || emitter->compilation->device)
        return address;
    /* For reading, into the second level of the data cache. */
    LLVMTypeRef type = emitter->int32;
    return call_overloaded(emitter, "llvm.prefetch",
                           LLVM_VALUES(address, emit_integer_like(type, 0),
                                       emit_integer_like(type, 2), emit_integer_like(type, 1)));
}

LLVMValueRef emit_integer_argument(Emitter *emitter, const IrIntrinsic *call, int index) {
    const IrNode *argument = call->arguments.items[index];
    if (!ir_is_scalar(argument) || !dtype_is_integer(ir_dtype(argument)) ||
        ir_dtype(argument).lanes != 1)
        ir_fail(emitter->ctx, IR_NO_SPAN, "argument %d of T.%s must be an integer", index + 1,
                call->name);
    return emit_size(emitter, argument);
}

/* On x86-64, clang relies on the caller to widen a bool, a char or a short to 32 bits. */
static LLVMValueRef widen_arguments(Emitter *emitter, LLVMValueRef call, IrList arguments) {
    for (int i = 0; i < arguments.count; i++) {
        DType dtype =
            ir_is_scalar(arguments.items[i]) ? ir_dtype(arguments.items[i]) : DTYPE_HANDLE;
        if (dtype.lanes == 1 && dtype.bits < 32 &&
            (dtype_is_integer(dtype) || dtype_is_bool(dtype)))
            emit_attribute(emitter, call, (unsigned)i + 1,
                           dtype_is_signed(dtype) ? "signext" : "zeroext");
    }
    return call;
}

static LLVMValueRef emit_external_call(Emitter *emitter, const IrIntrinsic *call) {
    IrContext *ctx = emitter->ctx;
    const IrString *symbol = call->arguments.count ? ir_as_string(call->arguments.items[0]) : NULL;
    if (!symbol || !*symbol->text || strchr(symbol->text, '.'))
        ir_fail(ctx, IR_NO_SPAN, "T.%s needs the name of a C function first", call->name);
    IrList arguments = ir_list_slice(call->arguments, 1, call->arguments.count);
    const IrPrimFunc *kernel =
        ir_as_prim_func(ir_find_function(ctx, emitter->compilation->module, symbol->text));
    LLVMTypeRef type = emit_type(emitter, ir_dtype(&call->node));
    /* It may give the stream work of its own. */
    if (!kernel && emitter->frame.is_launcher)
        emit_runtime_call(emitter, "gpu_flush", emitter->nothing,
                          emit_after_worker(emitter, (LlvmValues){0}));
    /* The function may want OpenMP's threads for itself. */
    if (!kernel && call->intrinsic == IR_INTRINSIC_CALL_EXTERN && !emitter->is_on_device &&
        !emitter->frame.is_in_parallel && emitter->options->target->threads != 1)
        emit_runtime_call(emitter, "release_threads", emitter->nothing,
                          emit_after_worker(emitter, (LlvmValues){0}));
    if (!kernel)
        return widen_arguments(emitter,
                               emit_call(emitter, c_symbol(emitter, symbol->text), type,
                                         emit_each(emitter, arguments, emit_expression)),
                               arguments);
    LLVMValueRef result = emit_nested_kernel_call(emitter, kernel, arguments);
    if (type == emitter->nothing)
        return result;
    return kernel->result
               ? emit_conversion(emitter, result, kernel->result->dtype, ir_dtype(&call->node))
               : LLVMConstNull(type);
}

static LLVMValueRef emit_thread_count(Emitter *emitter) {
    if (emitter->is_on_device)
        ir_fail(emitter->ctx, IR_NO_SPAN, "T.thread_count cannot be compiled for a GPU");
    const IrNode *threads = ir_int64(emitter->ctx, emitter->options->target->threads);
    return ir_is_int(threads, 0)
               ? emit_runtime_call(emitter, "thread_count", emit_type(emitter, DTYPE_INT64),
                                   (LlvmValues){0})
               : emit_expression(emitter, threads);
}

static LLVMValueRef emit_given(Emitter *emitter, const IrIntrinsic *call) {
    if (call->intrinsic == IR_INTRINSIC_OTHER && emitter->is_on_device)
        return cuda_emit_operation(emitter, call);
    if (call->intrinsic == IR_INTRINSIC_OTHER)
        ir_fail(emitter->ctx, IR_NO_SPAN, "T.%s cannot be compiled for a CPU", call->name);
    IrIndexCheck check;
    if (ir_match_index_check(&call->node, &check))
        return emit_checked_index(emitter, check);
    if (call->intrinsic == IR_INTRINSIC_REINTERPRET)
        return emit_reinterpretation(emitter, call);
    if (call->intrinsic == IR_INTRINSIC_THREAD_COUNT)
        return emit_thread_count(emitter);
    return call->intrinsic <= IR_INTRINSIC_PREFETCH ? emit_element_use(emitter, call)
                                                    : emit_external_call(emitter, call);
}

LLVMValueRef emit_intrinsic(Emitter *emitter, const IrIntrinsic *call) {
    IrSignature signature = ir_intrinsic_info(call->intrinsic)->signature;
    if (signature == IR_SIGNATURE_GIVEN)
        return emit_given(emitter, call);
    LlvmValues arguments = emit_each(emitter, call->arguments, emit_expression);
    IR_ASSERT(arguments.count);
    LLVMValueRef x = arguments.items[0];
    if (signature == IR_SIGNATURE_FLOAT)
        return emit_float_function(emitter, call, arguments);
    if (signature == IR_SIGNATURE_TEST)
        return emit_test(emitter, call->intrinsic, x);
    if (signature == IR_SIGNATURE_REDUCTION)
        return emit_reduction(emitter, call, x);
    if (signature == IR_SIGNATURE_DOT)
        return emit_dot(emitter, call, arguments);
    if (call->intrinsic == IR_INTRINSIC_CLZ)
        return call_overloaded(emitter, "llvm.ctlz", LLVM_VALUES(x, LLVMConstNull(emitter->int1)));
    if (call->intrinsic == IR_INTRINSIC_BITWISE_NOT)
        return LLVMBuildNot(emitter->builder, x, "");
    return llvm_names[call->intrinsic]
               ? call_overloaded(emitter, llvm_names[call->intrinsic], arguments)
               : x;
}
