/* Replaces NVVM's intrinsics. A special register becomes a load. An operation between threads
 * stores its operands in the thread's Exchange, waits, and loads its results from there. */
#include "codegen/simulator/rewrite.h"

#include <dlfcn.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/words.h"

static const char *const special_registers[] = {"tid", "ntid", "ctaid", "nctaid"};

static const struct {
    const char *name;
    SiteKind kind;
} operations[] = {{"barrier0", SITE_BARRIER},
                  {"barrier.cta.sync.aligned.all", SITE_BARRIER},
                  {"cp.async.commit.group", SITE_COMMIT_COPIES},
                  {"cp.async.wait.group", SITE_AWAIT_COPIES},
                  {"activemask", SITE_ACTIVE_MASK},
                  {"bar.warp.sync", SITE_WARP_BARRIER},
                  {"shfl.sync.idx.i32", SITE_SHUFFLE},
                  {"shfl.sync.up.i32", SITE_SHUFFLE_UP},
                  {"shfl.sync.down.i32", SITE_SHUFFLE_DOWN},
                  {"shfl.sync.bfly.i32", SITE_SHUFFLE_XOR}};

static const struct {
    const char *name;
    DType dtype;
} fragment_types[] = {{"f16", {DTYPE_CODE_FLOAT, 16, 1}}, {"bf16", {DTYPE_CODE_BFLOAT, 16, 1}},
                      {"f32", {DTYPE_CODE_FLOAT, 32, 1}}, {"s8", {DTYPE_CODE_INT, 8, 1}},
                      {"u8", {DTYPE_CODE_UINT, 8, 1}},    {"s32", {DTYPE_CODE_INT, 32, 1}}};

/* The rest of a function's name, or NULL if it starts otherwise. */
static const char *name_after(LLVMValueRef function, const char *prefix) {
    size_t length;
    const char *name = LLVMGetValueName2(function, &length);
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

static bool read_special_register(Rewriter *rewriter, LLVMValueRef call, const char *name) {
    Emitter *emitter = rewriter->emitter;
    for (int i = 0; i < COUNT_OF(special_registers) * 3; i++) {
        char known[32];
        snprintf(known, sizeof known, "read.ptx.sreg.%s.%c", special_registers[i / 3], 'x' + i % 3);
        if (strcmp(name, known) == 0) {
            LLVMReplaceAllUsesWith(call, emit_load_at(emitter, emitter->int32, rewriter->position,
                                                      (size_t)i * sizeof(uint32_t)));
            return true;
        }
    }
    return false;
}

static LLVMValueRef exchange_at(Rewriter *rewriter, int offset) {
    return emit_offset(rewriter->emitter, rewriter->thread, emit_int64(rewriter->emitter, offset));
}

static LLVMValueRef load_result(Rewriter *rewriter, LLVMTypeRef type, unsigned index) {
    return LLVMBuildLoad2(rewriter->emitter->builder, type,
                          exchange_at(rewriter, (int)index * rewrite_bytes(rewriter, type)), "");
}

static void exchange(Rewriter *rewriter, LLVMValueRef call, const Site *site) {
    Emitter *emitter = rewriter->emitter;
    int offset = 0;
    for (unsigned i = 0; i < LLVMGetNumArgOperands(call); i++) {
        LLVMValueRef operand = LLVMGetOperand(call, i);
        LLVMBuildStore(emitter->builder, operand, exchange_at(rewriter, offset));
        offset += rewrite_bytes(rewriter, LLVMTypeOf(operand));
    }
    IR_ASSERT(offset <= EXCHANGE_BYTES);
    rewrite_call(emitter, (void (*)(void))(site->kind < SITE_BARRIER ? thread_copy : thread_wait),
                 emitter->nothing, LLVM_VALUES(rewriter->thread, rewrite_pointer(emitter, site)));
    for (LLVMUseRef use; (use = LLVMGetFirstUse(call));) {
        LLVMValueRef user = LLVMGetUser(use);
        if (LLVMIsAExtractValueInst(user)) {
            LLVMReplaceAllUsesWith(user,
                                   load_result(rewriter, LLVMTypeOf(user), *LLVMGetIndices(user)));
            LLVMInstructionEraseFromParent(user);
        } else {
            LLVMReplaceAllUsesWith(call, load_result(rewriter, LLVMTypeOf(call), 0));
        }
    }
}

static bool operate(Rewriter *rewriter, LLVMValueRef call, const char *name) {
    for (int i = 0; i < COUNT_OF(operations); i++) {
        if (strcmp(name, operations[i].name) != 0)
            continue;
        Site *site = rewrite_add_site(rewriter, operations[i].kind, call);
        if (site->kind >= SITE_SHUFFLE) {
            site->buffer = "a lane outside a shuffle";
            rewrite_describe_elements(rewriter, site, 0);
        }
        exchange(rewriter, call, site);
        return true;
    }
    return false;
}

/* `role` is a, b, c or d, and `shape` has m, n and k. The dtype is void for an unknown type. */
static Fragment describe_fragment(const int *shape, char role, const char *layout,
                                  const char *type) {
    Fragment fragment = {.rows = shape[role == 'b' ? 2 : 0],
                         .columns = shape[role == 'a' ? 2 : 1],
                         .is_accumulator = role >= 'c',
                         .is_column_major = strcmp(layout, "col") == 0};
    for (int i = 0; i < COUNT_OF(fragment_types); i++)
        if (strcmp(type, fragment_types[i].name) == 0)
            fragment.dtype = fragment_types[i].dtype;
    return fragment;
}

/* The parts are two layouts, and then the types of d and c if the operands are float16, or else the
 * type of the operands. */
static bool describe_product(Site *site, const int *shape, const char *const *parts, int count) {
    const char *operands = count == 4 ? "f16" : parts[2];
    const char *sums = strcmp(operands, "bf16") == 0 ? "f32" : "s32";
    site->kind = SITE_MULTIPLY;
    site->a = describe_fragment(shape, 'a', parts[0], operands);
    site->b = describe_fragment(shape, 'b', parts[1], operands);
    site->d = describe_fragment(shape, 'd', "row", count == 4 ? parts[2] : sums);
    site->c = describe_fragment(shape, 'c', "row", count == 4 ? parts[3] : sums);
    return !dtype_is_void(site->a.dtype) && !dtype_is_void(site->c.dtype);
}

/* wmma.m16n16k16.load.a.row.stride.f16.p0, or wmma.m16n16k16.mma.row.col.f32.f32 */
static bool operate_on_matrices(Rewriter *rewriter, LLVMValueRef call, const char *name) {
    Words words = words_split(rewriter->emitter->ctx->arena, name, ".");
    const char *const *parts = words.items;
    if (words.count < 6 || !words_contain("m16n16k16 m32n8k16 m8n32k16", parts[1]))
        return false;
    int rows = (int)strtol(parts[1] + 1, NULL, 10), shape[] = {rows, 16 * 16 / rows, 16};
    Site *site = rewrite_add_site(rewriter, SITE_LOAD_MATRIX, call);
    if (strcmp(parts[2], "mma") == 0) {
        if (words.count > 7 || !describe_product(site, shape, parts + 3, words.count - 3))
            return false;
    } else {
        if (words.count != 8)
            return false;
        site->kind = strcmp(parts[2], "load") == 0 ? SITE_LOAD_MATRIX : SITE_STORE_MATRIX;
        site->a = describe_fragment(shape, *parts[3], parts[4], parts[6]);
        site->bytes = site->alignment = dtype_bytes(site->a.dtype);
        if (!site->bytes)
            return false;
        rewrite_describe_elements(rewriter, site, site->bytes);
    }
    exchange(rewriter, call, site);
    return true;
}

/* mma.m16n8k16.row.col.f32.f32, whose operands are float16, or mma.m16n8k32.row.col.u8.s8 */
static bool multiply_in_warp(Rewriter *rewriter, LLVMValueRef call, const char *name) {
    static const char opening[] = "mma.m16n8k";
    Words words = words_split(rewriter->emitter->ctx->arena, name, ".");
    if (!words_has_prefix(name, opening) || words.count < 5 || words.count > 6)
        return false;
    int shape[] = {16, 8, (int)strtol(name + strlen(opening), NULL, 10)};
    const char *left = words.items[4], *right = words.items[words.count - 1];
    if (strcmp(left, "f32") == 0)
        left = right = "f16";
    Site *site = rewrite_add_site(rewriter, SITE_WARP_PRODUCT, call);
    site->a = describe_fragment(shape, 'a', "row", left);
    site->b = describe_fragment(shape, 'b', "col", right);
    site->c = describe_fragment(shape, 'c', "row", dtype_is_float(site->a.dtype) ? "f32" : "s32");
    exchange(rewriter, call, site);
    return true;
}

/* ldmatrix.sync.aligned.m8n8.x4.trans.b16.p3, or cp.async.cg.shared.global.16.s */
static bool move_vector(Rewriter *rewriter, LLVMValueRef call, const char *name) {
    static const char copy_opening[] = "cp.async.c?.shared.global.";
    bool is_copy = words_has_prefix(name, "cp.async.c") && words_has_suffix(name, ".s");
    if (!is_copy && !words_has_prefix(name, "ldmatrix.sync.aligned.m8n8.x4."))
        return false;
    Site *site = rewrite_add_site(rewriter, is_copy ? SITE_COPY : SITE_LOAD_MATRICES, call);
    site->bytes = site->alignment =
        is_copy ? (int)strtol(name + strlen(copy_opening), NULL, 10) : GPU_VECTOR_BYTES;
    site->a.is_column_major = strstr(name, ".trans.") != NULL;
    rewrite_describe_elements(rewriter, site, site->bytes);
    exchange(rewriter, call, site);
    return true;
}

void rewrite_intrinsics(Rewriter *rewriter) {
    Emitter *emitter = rewriter->emitter;
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(emitter->frame.function); block;
         block = LLVMGetNextBasicBlock(block))
        for (LLVMValueRef call = LLVMGetFirstInstruction(block), next; call; call = next) {
            rewrite_follow_place(rewriter, call);
            const char *name =
                LLVMIsACallInst(call) ? name_after(LLVMGetCalledValue(call), "llvm.nvvm.") : NULL;
            LLVMPositionBuilderBefore(emitter->builder, call);
            bool is_replaced =
                name &&
                (read_special_register(rewriter, call, name) || operate(rewriter, call, name) ||
                 multiply_in_warp(rewriter, call, name) || move_vector(rewriter, call, name) ||
                 operate_on_matrices(rewriter, call, name));
            next = LLVMGetNextInstruction(call);
            if (is_replaced)
                LLVMInstructionEraseFromParent(call);
        }
}

static float reciprocal_root_of_float(float x) { return 1 / sqrtf(x); }
static double reciprocal_root_of_double(double x) { return 1 / sqrt(x); }

static float flushed_power_of_two(float x) { return exp2f(x) < FLT_MIN ? 0 : exp2f(x); }

/* What a GPU has and the C library may lack. */
static const struct {
    const char *name;
    void (*function)(void);
} extra_functions[] = {{"rsqrtf", (void (*)(void))reciprocal_root_of_float},
                       {"rsqrt", (void (*)(void))reciprocal_root_of_double},
                       {"ex2.approx.ftz.f", (void (*)(void))flushed_power_of_two}};

static const void *find_library_function(const char *name) {
    for (int i = 0; i < COUNT_OF(extra_functions); i++)
        if (strcmp(name, extra_functions[i].name) == 0)
            return (const void *)extra_functions[i].function;
    void *library = dlopen("libm.so.6", RTLD_NOW),
         *function = library ? dlsym(library, name) : NULL;
    if (library)
        dlclose(library); /* irc itself keeps it loaded. */
    return function;
}

void rewrite_library_calls(Emitter *emitter) {
    for (LLVMValueRef function = LLVMGetFirstFunction(emitter->module); function;
         function = LLVMGetNextFunction(function)) {
        if (!LLVMIsDeclaration(function) || !LLVMGetFirstUse(function) ||
            (name_after(function, "llvm.") && !name_after(function, "llvm.nvvm.")))
            continue;
        const char *name = name_after(function, "__nv_");
        name = name ? name : name_after(function, "llvm.nvvm.");
        const void *address = name ? find_library_function(name) : NULL;
        if (!address)
            ir_fail(emitter->ctx, IR_NO_SPAN, "the simulator cannot run a kernel that calls '%s'",
                    name_after(function, ""));
        LLVMReplaceAllUsesWith(function, rewrite_pointer(emitter, address));
    }
}
