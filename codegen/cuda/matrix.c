/* The tensor cores, through wmma. A warp spreads each fragment of a matrix over its lanes in a way
 * that PTX keeps to itself, so here a fragment is only some 32-bit registers of each thread. */
#include <stdlib.h>
#include <string.h>

#include "codegen/cuda/device.h"
#include "ir/print.h"
#include "support/words.h"

enum {
    FRAGMENT_WORDS = 8,
    LEAST_FRAGMENT_ELEMENTS = 128,
    MATRIX_ALIGNMENT = 32,
    STRIDE_ALIGNMENT = 16
};
/* The positions of the arguments of a fill, a load or a store. */
enum { DATA, ROWS, COLUMNS, DEPTH, INDEX, POINTER, STRIDE, LAYOUT, VALUE = POINTER };

static const struct {
    const char *dtype, *name, *accumulators;
    int architecture;
} element_types[] = {{"float16", "f16", "f16 f32", 75}, {"bfloat16", "bf16", "f32", 80},
                     {"int8", "s8", "s32", 75},         {"uint8", "u8", "s32", 75},
                     {"float32", "f32", NULL, 75},      {"int32", "s32", NULL, 75}};

typedef struct {
    const IrBuffer *buffer;
    char role; /* a, b or c. */
    const char *type, *accumulators;
    const char *shape, *layout; /* As some load, store or fill of the buffer states them. */
    LLVMValueRef words;
} Fragment;

LLVMValueRef cuda_allocate_fragments(Emitter *emitter, const IrBuffer *buffer, int64_t bytes) {
    int64_t count = bytes / dtype_bytes(buffer->dtype) / LEAST_FRAGMENT_ELEMENTS + 1;
    return emit_stack_slot(emitter,
                           LLVMArrayType2(emitter->int32, (uint64_t)count * FRAGMENT_WORDS));
}

static const char *shape_of(IrContext *ctx, const IrIntrinsic *call) {
    const IrNode *const *sizes = call->arguments.items;
    const char *shape =
        arena_format(ctx->arena, "m%ldn%ldk%ld", (long)ir_int_or(sizes[ROWS], 0),
                     (long)ir_int_or(sizes[COLUMNS], 0), (long)ir_int_or(sizes[DEPTH], 0));
    if (!words_contain("m16n16k16 m32n8k16 m8n32k16", shape))
        ir_fail(ctx, IR_NO_SPAN, "T.%s takes the shapes 16x16x16, 32x8x16 and 8x32x16", call->name);
    return ir_intern(ctx, shape);
}

static const char *layout_of(IrContext *ctx, const IrIntrinsic *call) {
    const IrString *layout = ir_as_string(call->arguments.items[LAYOUT]);
    if (!layout || !words_contain("row_major col_major", layout->text))
        ir_fail(ctx, IR_NO_SPAN, "T.%s takes the layout \"row_major\" or \"col_major\"",
                call->name);
    return ir_intern_bytes(ctx, layout->text, 3);
}

static void settle(IrContext *ctx, const Fragment *fragment, const char **known, const char *seen) {
    if (*known && *known != seen)
        ir_fail(ctx, IR_NO_SPAN, "the fragments of '%s' are used both as %s and as %s",
                fragment->buffer->name, *known, seen);
    *known = seen;
}

static void infer_form(IrContext *ctx, const DeviceKernel *kernel, Fragment *fragment) {
    IR_EACH (IrIntrinsic, call, kernel->intrinsics) {
        IrGpuOperation operation = ir_gpu_operation(&call->node);
        if (operation < IR_GPU_FILL_FRAGMENT || operation > IR_GPU_STORE_MATRIX ||
            call->arguments.items[DATA] != IR_NODE(fragment->buffer->data))
            continue;
        settle(ctx, fragment, &fragment->shape, shape_of(ctx, call));
        if (operation == IR_GPU_LOAD_MATRIX && fragment->role != 'c')
            settle(ctx, fragment, &fragment->layout, layout_of(ctx, call));
    }
    if (!fragment->shape)
        ir_fail(ctx, IR_NO_SPAN, "the fragments of '%s' are never loaded or filled",
                fragment->buffer->name);
    fragment->layout = fragment->layout ? fragment->layout : "row";
}

static void find_type(Emitter *emitter, Fragment *fragment) {
    IrContext *ctx = emitter->ctx;
    const char *dtype = dtype_name(ctx->arena, fragment->buffer->dtype);
    int architecture = emitter->options->target->gpu->architecture;
    for (int i = 0; i < COUNT_OF(element_types); i++) {
        bool suits = fragment->role == 'c' ? words_contain("f16 f32 s32", element_types[i].name)
                                           : element_types[i].accumulators != NULL;
        if (suits && strcmp(element_types[i].dtype, dtype) == 0 &&
            architecture >= element_types[i].architecture) {
            fragment->type = element_types[i].name;
            fragment->accumulators = element_types[i].accumulators;
            return;
        }
    }
    ir_fail(ctx, IR_NO_SPAN, "the tensor cores of sm_%d take no %s of %s, as '%s' is", architecture,
            fragment->buffer->scope, dtype, fragment->buffer->name);
}

/* The fragment that two arguments name. Its role must be one of `roles`. */
static Fragment find_fragment(Emitter *emitter, const IrIntrinsic *call, int data, int index,
                              const char *roles) {
    IrContext *ctx = emitter->ctx;
    const DeviceKernel *kernel = emitter->compilation->device->kernel;
    const IrBuffer *buffer = kernel ? map_get(&kernel->buffers, call->arguments.items[data]) : NULL;
    Fragment fragment = {.buffer = buffer, .role = 'c'};
    if (buffer && strstr(buffer->scope, "matrix_"))
        fragment.role = buffer->scope[strlen(buffer->scope) - 1];
    if (!buffer || !ir_is_fragment(buffer) || !strchr(roles, fragment.role))
        ir_fail(ctx, IR_NO_SPAN, "%s is not the kind of fragment that T.%s takes there",
                ir_show(ctx, call->arguments.items[data]), call->name);
    find_type(emitter, &fragment);
    infer_form(ctx, kernel, &fragment);
    LLVMValueRef all = emit_expression(emitter, &buffer->node),
                 position = emit_integer_argument(emitter, call, index);
    LLVMValueRef count = emit_int64(
        emitter, (int64_t)LLVMGetArrayLength2(LLVMGetAllocatedType(all)) / FRAGMENT_WORDS);
    if (emitter->options->check_bounds)
        emit_check(emitter, LLVMBuildICmp(emitter->builder, LLVMIntULT, position, count, ""),
                   arena_format(ctx->arena, "buffer '%s'", buffer->name), " has no fragment %ld",
                   LLVM_VALUES(position));
    fragment.words = LLVMBuildGEP2(emitter->builder, LLVMArrayType2(emitter->int32, FRAGMENT_WORDS),
                                   all, &position, 1, "");
    return fragment;
}

static int size_in_shape(const Fragment *fragment, char dimension) {
    return (int)strtol(strchr(fragment->shape, dimension) + 1, NULL, 10);
}

/* Only accumulators, and float16 operands, which the lanes hold twice, have other counts. */
static int count_words(const Fragment *fragment) {
    int bytes = dtype_bytes(fragment->buffer->dtype);
    if (fragment->role == 'c')
        return 2 * bytes;
    if (strcmp(fragment->type, "f16") == 0)
        return FRAGMENT_WORDS;
    return size_in_shape(fragment, fragment->role == 'a' ? 'm' : 'n') * 16 * bytes /
           (4 * IR_WARP_SIZE);
}

static LLVMValueRef word_address(Emitter *emitter, const Fragment *fragment, int64_t index) {
    return emit_offset(emitter, fragment->words, emit_int64(emitter, index * 4));
}

static void read_words(Emitter *emitter, const Fragment *fragment, LlvmValues *arguments) {
    LLVMTypeRef type = strcmp(fragment->type, "f16") == 0
                           ? LLVMVectorType(LLVMHalfTypeInContext(emitter->llvm), 2)
                       : strcmp(fragment->type, "f32") == 0 ? LLVMFloatTypeInContext(emitter->llvm)
                                                            : emitter->int32;
    for (int i = 0; i < count_words(fragment); i++)
        VECTOR_PUSH(emitter->ctx->arena, arguments,
                    LLVMBuildLoad2(emitter->builder, type, word_address(emitter, fragment, i), ""));
}

static void write_words(Emitter *emitter, const Fragment *fragment, LLVMValueRef result) {
    int count = count_words(fragment);
    for (int i = 0; i < count; i++)
        LLVMBuildStore(emitter->builder,
                       count > 1 ? LLVMBuildExtractValue(emitter->builder, result, (unsigned)i, "")
                                 : result,
                       word_address(emitter, fragment, i));
}

static void emit_fill(Emitter *emitter, const IrIntrinsic *call) {
    Fragment fragment = find_fragment(emitter, call, DATA, INDEX, "abc");
    DType dtype = fragment.buffer->dtype;
    const IrNode *value = call->arguments.items[VALUE];
    if (!ir_is_scalar(value) || ir_dtype(value).lanes != 1)
        ir_fail(emitter->ctx, IR_NO_SPAN, "T.%s fills with a number", call->name);
    LLVMValueRef bits = emit_to_memory(
        emitter, emit_conversion(emitter, emit_expression(emitter, value), ir_dtype(value), dtype),
        dtype);
    bits = LLVMBuildBitCast(emitter->builder, emit_splat(emitter, bits, 32 / dtype.bits),
                            emitter->int32, "");
    for (int i = 0; i < count_words(&fragment); i++)
        LLVMBuildStore(emitter->builder, bits, word_address(emitter, &fragment, i));
}

/* The variable that a pointer is computed from, or NULL. */
static const IrNode *data_of(const IrNode *pointer) {
    const IrIntrinsic *call = ir_as_intrinsic(pointer);
    if (ir_gpu_operation(pointer) == IR_GPU_POINTER)
        return call->arguments.items[1];
    if (call && call->intrinsic == IR_INTRINSIC_ADDRESS_OF && ir_as_load(call->arguments.items[0]))
        return IR_NODE(ir_as_load(call->arguments.items[0])->buffer->data);
    return ir_as_var(pointer) ? pointer : NULL;
}

/* The buffer behind the pointer of a load or a store, or NULL if the kernel does not know it. */
static const IrBuffer *find_memory(Emitter *emitter, const IrIntrinsic *call) {
    IrContext *ctx = emitter->ctx;
    DeviceKernel *kernel = emitter->compilation->device->kernel;
    const IrNode *pointer = call->arguments.items[POINTER], *data = data_of(pointer);
    if (!data || !dtype_is_handle(ir_dtype(pointer)))
        ir_fail(ctx, IR_NO_SPAN, "T.%s needs a pointer into a buffer", call->name);
    map_put_int(ctx->arena, &kernel->alignments, data, MATRIX_ALIGNMENT);
    const IrBuffer *memory = map_get(&kernel->buffers, data);
    if (memory && strncmp(memory->scope, "local", 5) == 0)
        ir_fail(ctx, IR_NO_SPAN, "T.%s needs shared or global memory, but '%s' is local",
                call->name, memory->name);
    return memory;
}

static MatrixPlace emit_place_of(Emitter *emitter, const IrIntrinsic *call,
                                 const Fragment *fragment) {
    IrContext *ctx = emitter->ctx;
    int bytes = dtype_bytes(fragment->buffer->dtype), multiple = STRIDE_ALIGNMENT / bytes;
    if (ir_int_or(call->arguments.items[STRIDE], 0) % multiple)
        ir_fail(ctx, IR_NO_SPAN, "the stride of T.%s must be a multiple of %d elements, not %s",
                call->name, multiple, ir_show(ctx, call->arguments.items[STRIDE]));
    int rows = size_in_shape(fragment, fragment->role == 'b' ? 'k' : 'm'),
        columns = size_in_shape(fragment, fragment->role == 'a' ? 'k' : 'n');
    bool is_row_major = strcmp(layout_of(ctx, call), "row") == 0;
    LLVMValueRef address = emit_expression(emitter, call->arguments.items[POINTER]),
                 stride = emit_integer_argument(emitter, call, STRIDE);
    return (MatrixPlace){.address = address,
                         .stride = stride,
                         .lines = is_row_major ? rows : columns,
                         .line_length = is_row_major ? columns : rows,
                         .element_bytes = bytes,
                         .name = ir_name(data_of(call->arguments.items[POINTER]))};
}

/* The PTX ISA wants each line aligned to the bytes of a thread's fragment. A program promises only
 * the 16 bytes of CUDA C++, and TVM's schedules pad their lines to odd multiples of that. */
static bool stride_suits_wmma(Emitter *emitter, const IrIntrinsic *call, const Fragment *fragment) {
    int bytes = count_words(fragment) * (int)sizeof(uint32_t);
    const IrNode *excess = ir_binary_int(emitter->ctx, IR_FLOOR_MOD, call->arguments.items[STRIDE],
                                         bytes / dtype_bytes(fragment->buffer->dtype));
    return bytes <= STRIDE_ALIGNMENT || ir_is_int(arith_simplify(emitter->frame.arith, excess), 0);
}

static void emit_instruction(Emitter *emitter, const IrIntrinsic *call, const Fragment *fragment,
                             MatrixPlace place, bool is_shared) {
    IrContext *ctx = emitter->ctx;
    bool is_load = ir_gpu_operation(&call->node) == IR_GPU_LOAD_MATRIX;
    /* Only a pointer that is known to be shared gets the instruction that loads whole matrices. */
    if (is_shared && !emitter->options->target->gpu->is_simulated)
        place.address =
            LLVMBuildAddrSpaceCast(emitter->builder, place.address,
                                   LLVMPointerTypeInContext(emitter->llvm, SHARED_SPACE), "");
    LLVMTypeRef pointer_type = LLVMTypeOf(place.address);
    LlvmValues arguments = {0};
    VECTOR_PUSH(ctx->arena, &arguments, place.address);
    if (!is_load)
        read_words(emitter, fragment, &arguments);
    VECTOR_PUSH(ctx->arena, &arguments,
                LLVMBuildTrunc(emitter->builder, place.stride, emitter->int32, ""));
    const char *name =
        arena_format(ctx->arena, "llvm.nvvm.wmma.%s.%s.%c.%s.stride.%s", fragment->shape,
                     is_load ? "load" : "store", is_load ? fragment->role : 'd',
                     layout_of(ctx, call), fragment->type);
    LLVMValueRef result = cuda_keep_together(
        emitter, emit_llvm_intrinsic(emitter, name, &pointer_type, 1, arguments));
    cuda_label_access(emitter, result, place.name);
    if (is_load)
        write_words(emitter, fragment, result);
}

static void emit_transfer(Emitter *emitter, const IrIntrinsic *call, bool is_load) {
    Fragment fragment = find_fragment(emitter, call, DATA, INDEX, is_load ? "abc" : "c");
    const IrBuffer *memory = find_memory(emitter, call);
    MatrixPlace place = emit_place_of(emitter, call, &fragment);
    /* A kernel with no room for the tiles gets the instruction that CUDA C++ would give it. */
    if (stride_suits_wmma(emitter, call, &fragment) || !cuda_reserve_staging(emitter)) {
        emit_instruction(emitter, call, &fragment, place, memory && ir_is_shared(memory));
        return;
    }
    MatrixPlace tile = cuda_staging_tile(emitter, place);
    if (is_load) {
        cuda_emit_matrix_copy(emitter, tile, place);
        emit_instruction(emitter, call, &fragment, tile, true);
    } else {
        cuda_emit_warp_barrier(emitter); /* Other lanes may still be reading the tile. */
        emit_instruction(emitter, call, &fragment, tile, true);
        cuda_emit_matrix_copy(emitter, place, tile);
    }
}

static void emit_multiply(Emitter *emitter, const IrIntrinsic *call) {
    IrContext *ctx = emitter->ctx;
    Fragment d = find_fragment(emitter, call, 0, 1, "c"),
             a = find_fragment(emitter, call, 2, 3, "a"),
             b = find_fragment(emitter, call, 4, 5, "b"),
             c = find_fragment(emitter, call, 6, 7, "c");
    if (a.shape != d.shape || b.shape != d.shape || c.shape != d.shape || a.type != b.type ||
        !words_contain(a.accumulators, c.type) || !words_contain(a.accumulators, d.type))
        ir_fail(ctx, IR_NO_SPAN,
                "the tensor cores cannot compute '%s' from '%s', '%s' and '%s': their shapes or "
                "dtypes do not go together",
                d.buffer->name, a.buffer->name, b.buffer->name, c.buffer->name);
    LlvmValues arguments = {0};
    read_words(emitter, &a, &arguments);
    read_words(emitter, &b, &arguments);
    read_words(emitter, &c, &arguments);
    const char *types =
        strcmp(a.type, "f16") == 0 ? arena_format(ctx->arena, "%s.%s", d.type, c.type) : a.type;
    const char *name =
        arena_format(ctx->arena, "wmma.%s.mma.%s.%s.%s", d.shape, a.layout, b.layout, types);
    write_words(emitter, &d, cuda_keep_together(emitter, cuda_intrinsic(emitter, name, arguments)));
}

void cuda_emit_matrix_operation(Emitter *emitter, const IrIntrinsic *call) {
    IrGpuOperation operation = ir_gpu_operation(&call->node);
    if (operation == IR_GPU_FILL_FRAGMENT)
        emit_fill(emitter, call);
    else if (operation == IR_GPU_MULTIPLY)
        emit_multiply(emitter, call);
    else
        emit_transfer(emitter, call, operation == IR_GPU_LOAD_MATRIX);
}
