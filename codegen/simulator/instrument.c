/* Makes a kernel call the simulator before each access of shared or global memory, and follow what
 * it computes from uninitialised memory.
 *
 * Reading such memory is not yet a fault: a tile at an edge loads padding, computes on it, and
 * drops the results. So each value that may come from memory gets a companion of its own size, with
 * a Taint in every byte, and each private buffer a mirror for those. A taint is a fault when it
 * decides a branch or an address, or reaches the host. */
#include "codegen/simulator/rewrite.h"

typedef struct {
    Rewriter *rewriter;
    Emitter *emitter;
    LLVMBuilderRef builder;
    Map suspects; /* The values that may have a taint. */
    Map taints;   /* A suspect to its taint, and a private address to its mirror. */
    Map slots;    /* A type to two stack slots for it, to pass a value and a taint by address. */
} Instrumenter;

static bool is_vector(LLVMTypeRef type) { return LLVMGetTypeKind(type) == LLVMVectorTypeKind; }
static unsigned lanes_of(LLVMTypeRef type) { return is_vector(type) ? LLVMGetVectorSize(type) : 1; }
static LLVMTypeRef element_of(LLVMTypeRef type) {
    return is_vector(type) ? LLVMGetElementType(type) : type;
}

static LLVMTypeRef with_lanes_of(LLVMTypeRef element, LLVMTypeRef type) {
    return is_vector(type) ? LLVMVectorType(element, lanes_of(type)) : element;
}

static LLVMTypeRef taint_type(const Instrumenter *pass, LLVMTypeRef type) {
    unsigned bits = 8 * (unsigned)rewrite_bytes(pass->rewriter, element_of(type));
    return with_lanes_of(LLVMIntTypeInContext(pass->emitter->llvm, bits), type);
}

static void position_after(Instrumenter *pass, LLVMValueRef instruction) {
    LLVMPositionBuilderBefore(pass->builder, LLVMGetNextInstruction(instruction));
}

/* One Taint for the whole value. */
static LLVMValueRef summarise(Instrumenter *pass, LLVMValueRef taint) {
    LLVMTypeRef type = with_lanes_of(pass->emitter->int8, LLVMTypeOf(taint));
    taint = LLVMBuildIntCast2(pass->builder, taint, type, false, "");
    return is_vector(type) ? emit_llvm_intrinsic(pass->emitter, "llvm.vector.reduce.or", &type, 1,
                                                 LLVM_VALUES(taint))
                           : taint;
}

/* Lane by lane if the lanes agree. Every byte of a lane gets the Taint of its first. */
static LLVMValueRef convert(Instrumenter *pass, LLVMValueRef taint, LLVMTypeRef type) {
    LLVMTypeRef given = LLVMTypeOf(taint);
    if (given == type)
        return taint;
    if (lanes_of(given) != lanes_of(type) || is_vector(given) != is_vector(type))
        taint = emit_splat(pass->emitter, summarise(pass, taint), (int)lanes_of(type));
    LLVMTypeRef bytes = with_lanes_of(pass->emitter->int8, LLVMTypeOf(taint));
    LLVMTypeRef wide = with_lanes_of(element_of(type), bytes);
    taint = LLVMBuildIntCast2(pass->builder, taint, bytes, false, "");
    if (wide != bytes) {
        int shift = 64 - 8 * rewrite_bytes(pass->rewriter, element_of(type));
        taint = LLVMBuildMul(pass->builder, LLVMBuildZExt(pass->builder, taint, wide, ""),
                             emit_integer_like(wide, 0x0101010101010101 >> (shift > 0 ? shift : 0)),
                             "");
    }
    return LLVMBuildBitCast(pass->builder, taint, type, "");
}

static LLVMValueRef taint_of(Instrumenter *pass, LLVMValueRef value);

static LLVMValueRef taint_of_phi(Instrumenter *pass, LLVMValueRef phi, LLVMTypeRef type) {
    LLVMPositionBuilderBefore(pass->builder, phi);
    LLVMValueRef taint = LLVMBuildPhi(pass->builder, type, "");
    map_put(pass->emitter->ctx->arena, &pass->taints, phi, taint);
    for (unsigned i = 0; i < LLVMCountIncoming(phi); i++) {
        LLVMValueRef incoming = taint_of(pass, LLVMGetIncomingValue(phi, i));
        LLVMBasicBlockRef block = LLVMGetIncomingBlock(phi, i);
        LLVMAddIncoming(taint, &incoming, &block, 1);
    }
    return taint;
}

static LLVMValueRef shuffle_like(Instrumenter *pass, LLVMValueRef shuffle,
                                 const LLVMValueRef *taints) {
    unsigned count = LLVMGetNumMaskElements(shuffle);
    LLVMValueRef *mask = ARENA_ARRAY(pass->emitter->ctx->arena, LLVMValueRef, count);
    for (unsigned i = 0; i < count; i++) {
        int lane = LLVMGetMaskValue(shuffle, i);
        mask[i] = emit_integer_like(pass->emitter->int32, lane < 0 ? 0 : lane);
    }
    return LLVMBuildShuffleVector(pass->builder, taints[0], taints[1], LLVMConstVector(mask, count),
                                  "");
}

/* An instruction that only moves values does the same to their taints. Returns NULL for others. */
static LLVMValueRef move_taints(Instrumenter *pass, LLVMValueRef value, LLVMTypeRef type,
                                const LLVMValueRef *taints) {
    LLVMBuilderRef builder = pass->builder;
    if (LLVMIsAExtractElementInst(value))
        return LLVMBuildExtractElement(builder, taints[0], LLVMGetOperand(value, 1), "");
    if (LLVMIsAInsertElementInst(value))
        return LLVMBuildInsertElement(builder, taints[0], taints[1], LLVMGetOperand(value, 2), "");
    if (LLVMIsAShuffleVectorInst(value))
        return shuffle_like(pass, value, taints);
    if (LLVMIsABitCastInst(value) &&
        rewrite_bytes(pass->rewriter, LLVMTypeOf(taints[0])) == rewrite_bytes(pass->rewriter, type))
        return LLVMBuildBitCast(builder, taints[0], type, "");
    if (!LLVMIsASelectInst(value))
        return NULL;
    return LLVMBuildOr(builder, convert(pass, taints[0], type),
                       LLVMBuildSelect(builder, LLVMGetOperand(value, 0), taints[1], taints[2], ""),
                       "");
}

static LLVMValueRef compute_taint(Instrumenter *pass, LLVMValueRef value, LLVMTypeRef type) {
    int count = LLVMGetNumOperands(value);
    LLVMValueRef *taints = ARENA_ARRAY(pass->emitter->ctx->arena, LLVMValueRef, count);
    for (int i = 0; i < count; i++)
        taints[i] = taint_of(pass, LLVMGetOperand(value, (unsigned)i));
    position_after(pass, value);
    LLVMValueRef taint = move_taints(pass, value, type, taints);
    if (taint)
        return taint;
    for (int i = 0; i < count; i++)
        if (!LLVMIsNull(taints[i])) {
            LLVMValueRef part = convert(pass, taints[i], type);
            taint = taint ? LLVMBuildOr(pass->builder, taint, part, "") : part;
        }
    return taint ? taint : LLVMConstNull(type);
}

/* Moves the builder. */
static LLVMValueRef taint_of(Instrumenter *pass, LLVMValueRef value) {
    LLVMTypeRef type = taint_type(pass, LLVMTypeOf(value));
    if (!map_has(&pass->suspects, value))
        return LLVMConstNull(type);
    LLVMValueRef taint = map_get(&pass->taints, value);
    if (!taint) {
        taint = LLVMIsAPHINode(value) ? taint_of_phi(pass, value, type)
                                      : compute_taint(pass, value, type);
        map_put(pass->emitter->ctx->arena, &pass->taints, value, taint);
    }
    return taint;
}

/* Moves the builder. A private buffer starts with the taint `origin`. */
static LLVMValueRef mirror_of(Instrumenter *pass, LLVMValueRef pointer, Taint origin) {
    Emitter *emitter = pass->emitter;
    LLVMValueRef mirror = map_get(&pass->taints, pointer);
    if (mirror)
        return mirror;
    LLVMValueRef base =
        LLVMIsAAllocaInst(pointer) ? NULL : mirror_of(pass, LLVMGetOperand(pointer, 0), origin);
    position_after(pass, pointer);
    mirror = LLVMInstructionClone(pointer);
    LLVMInsertIntoBuilder(pass->builder, mirror);
    if (base) {
        LLVMSetOperand(mirror, 0, base);
    } else {
        int64_t bytes = rewrite_bytes(pass->rewriter, LLVMGetAllocatedType(pointer)) *
                        LLVMConstIntGetSExtValue(LLVMGetOperand(pointer, 0));
        LLVMValueRef size = emit_int64(emitter, bytes);
        LLVMBuildMemSet(pass->builder, mirror, emit_integer_like(emitter->int8, origin), size, 1);
        LLVMBuildMemSet(pass->builder, pointer, LLVMConstAllOnes(emitter->int8), size, 1);
    }
    map_put(emitter->ctx->arena, &pass->taints, pointer, mirror);
    return mirror;
}

static const LLVMValueRef *slots_for(Instrumenter *pass, LLVMTypeRef type) {
    Emitter *emitter = pass->emitter;
    LLVMValueRef *slots = map_get(&pass->slots, type);
    if (!slots) {
        slots = ARENA_ARRAY(emitter->ctx->arena, LLVMValueRef, 2);
        LLVMPositionBuilderBefore(pass->builder, LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(
                                                     emitter->frame.function)));
        for (int i = 0; i < 2; i++)
            slots[i] = LLVMBuildAlloca(pass->builder, type, "");
        map_put(emitter->ctx->arena, &pass->slots, type, slots);
    }
    return slots;
}

static bool is_private(const Instrumenter *pass, LLVMValueRef root) {
    return LLVMIsAAllocaInst(root) || root == pass->rewriter->thread;
}

/* Whether this is an access of memory that may be uninitialised or another thread's. */
static bool needs_check(const Instrumenter *pass, LLVMValueRef instruction) {
    const Rewriter *rewriter = pass->rewriter;
    LLVMValueRef pointer = rewrite_accessed_pointer(instruction);
    LLVMValueRef root = pointer ? rewrite_root(pointer) : NULL;
    return root && root != rewriter->position && root != rewriter->arguments &&
           root != rewriter->status && !LLVMIsAGlobalVariable(root);
}

static const Site *describe_access(Instrumenter *pass, LLVMValueRef access) {
    Rewriter *rewriter = pass->rewriter;
    LLVMTypeRef type = rewrite_accessed_type(access);
    LLVMValueRef root = rewrite_root(rewrite_accessed_pointer(access));
    Site *site = rewrite_add_site(rewriter, SITE_MEMORY, access);
    site->bytes = rewrite_bytes(rewriter, type);
    site->alignment = (int)LLVMGetAlignment(access);
    if (!is_private(pass, root))
        rewrite_describe_elements(rewriter, site, rewrite_bytes(rewriter, element_of(type)));
    else if (!map_has(&pass->taints, root))
        rewrite_describe_elements(rewriter, site, 0);
    return site;
}

/* Returns where the taint of the access is kept. Leaves the builder before the access. */
static LLVMValueRef find_taint_place(Instrumenter *pass, LLVMValueRef access, const Site *site) {
    LLVMValueRef pointer = rewrite_accessed_pointer(access);
    LLVMValueRef place = is_private(pass, rewrite_root(pointer))
                             ? mirror_of(pass, pointer, site->origin)
                             : slots_for(pass, rewrite_accessed_type(access))[0];
    LLVMPositionBuilderBefore(pass->builder, access);
    return place;
}

static void check_load(Instrumenter *pass, LLVMValueRef load) {
    Emitter *emitter = pass->emitter;
    const Site *site = describe_access(pass, load);
    LLVMValueRef pointer = rewrite_accessed_pointer(load),
                 place = find_taint_place(pass, load, site);
    if (!is_private(pass, rewrite_root(pointer)))
        rewrite_call(
            emitter, (void (*)(void))thread_check_load, emitter->nothing,
            LLVM_VALUES(pass->rewriter->thread, rewrite_pointer(emitter, site), pointer, place));
    LLVMValueRef taint =
        LLVMBuildLoad2(pass->builder, taint_type(pass, LLVMTypeOf(load)), place, "");
    LLVMSetAlignment(taint, 1);
    map_put(emitter->ctx->arena, &pass->taints, load, taint);
}

static void check_store(Instrumenter *pass, LLVMValueRef store) {
    Emitter *emitter = pass->emitter;
    const Site *site = describe_access(pass, store);
    LLVMValueRef value = LLVMGetOperand(store, 0), taint = taint_of(pass, value);
    LLVMValueRef pointer = rewrite_accessed_pointer(store);
    LLVMValueRef place = find_taint_place(pass, store, site);
    LLVMSetAlignment(LLVMBuildStore(pass->builder, taint, place), 1);
    if (is_private(pass, rewrite_root(pointer)))
        return;
    LLVMValueRef copy = slots_for(pass, LLVMTypeOf(value))[1];
    LLVMBuildStore(pass->builder, value, copy);
    rewrite_call(
        emitter, (void (*)(void))thread_check_store, emitter->nothing,
        LLVM_VALUES(pass->rewriter->thread, rewrite_pointer(emitter, site), pointer, copy, place));
}

static void check_uses(Instrumenter *pass, LLVMValueRef user) {
    Emitter *emitter = pass->emitter;
    for (int i = 0; i < LLVMGetNumOperands(user); i++) {
        LLVMValueRef operand = LLVMGetOperand(user, (unsigned)i);
        if (!map_has(&pass->suspects, operand))
            continue;
        LLVMValueRef taint = taint_of(pass, operand);
        LLVMPositionBuilderBefore(pass->builder, user);
        const Site *site = rewrite_add_site(pass->rewriter, SITE_MEMORY, user);
        taint = LLVMBuildZExt(pass->builder, summarise(pass, taint), emitter->int32, "");
        rewrite_call(emitter, (void (*)(void))thread_check_use, emitter->nothing,
                     LLVM_VALUES(pass->rewriter->thread, rewrite_pointer(emitter, site), taint));
    }
}

static bool is_number(LLVMValueRef value) {
    LLVMTypeRef element = element_of(LLVMTypeOf(value));
    LLVMTypeKind kind = LLVMGetTypeKind(element);
    return LLVMTypeIsSized(element) && kind != LLVMPointerTypeKind && kind != LLVMStructTypeKind;
}

static void find_suspects(Instrumenter *pass, LlvmValues instructions) {
    Arena *arena = pass->emitter->ctx->arena;
    VECTOR_EACH (LLVMValueRef, load, instructions)
        if (is_number(*load) && needs_check(pass, *load))
            map_add(arena, &pass->suspects, *load);
    for (int i = 0; i < pass->suspects.count; i++)
        for (LLVMUseRef use = LLVMGetFirstUse((LLVMValueRef)pass->suspects.items[i].key); use;
             use = LLVMGetNextUse(use))
            if (is_number(LLVMGetUser(use)))
                map_add(arena, &pass->suspects, LLVMGetUser(use));
}

void rewrite_add_checks(Rewriter *rewriter) {
    Emitter *emitter = rewriter->emitter;
    Instrumenter pass = {rewriter, emitter, emitter->builder};
    LlvmValues instructions = rewrite_instructions(rewriter);
    LLVMPositionBuilderBefore(pass.builder, instructions.items[0]);
    map_put(
        emitter->ctx->arena, &pass.taints, rewriter->thread,
        emit_offset(emitter, rewriter->thread, emit_int64(emitter, offsetof(Exchange, taints))));
    find_suspects(&pass, instructions);
    /* The loads go first, since a loop carries their taints back to earlier instructions. */
    rewriter->place = "";
    VECTOR_EACH (LLVMValueRef, load, instructions) {
        rewrite_follow_place(rewriter, *load);
        if (LLVMIsALoadInst(*load) && needs_check(&pass, *load))
            check_load(&pass, *load);
    }
    VECTOR_EACH (LLVMValueRef, user, instructions) {
        rewrite_follow_place(rewriter, *user);
        if (LLVMIsAStoreInst(*user) && needs_check(&pass, *user))
            check_store(&pass, *user);
        else if (LLVMIsATerminatorInst(*user) || LLVMIsAGetElementPtrInst(*user))
            check_uses(&pass, *user);
    }
}
