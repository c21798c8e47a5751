/* Emitting for a GPU. Device kernels go through the shared emitter into a module of their own, and
 * the host's code launches them. The emitter calls these where the two targets differ.
 *
 *   kernel.c  threads, memory and failed checks;  warp.c  barriers and shuffles;  matrix.c  wmma
 *   warp_matrices.c  ldmatrix and mma;  copy.c  cp.async;  copier.c  a kernel of the runtime's
 *   staging.c  matrices that wmma cannot reach where they lie
 *   launch.c  the host's side;  ptx.c  libdevice and LLVM's back end */
#ifndef IRC_CODEGEN_CUDA_DEVICE_H
#define IRC_CODEGEN_CUDA_DEVICE_H

#include "codegen/llvm/module.h"
#include "ir/intrinsics/gpu.h"
#include "ir/statement.h"

enum { GLOBAL_SPACE = 1, SHARED_SPACE = 3 };

typedef struct {
    int index;
    const char *symbol;
    const IrFor *loops[IR_NO_DIMENSION]; /* NULL where the extent is 1. */
    IrList intrinsics;
    int64_t shared_bytes;
    bool needs_staging;
    int64_t staging_offset; /* Of the warps' tiles in shared memory, or -1 if they do not fit. */
    KernelChecks checks;
    Map buffers;    /* The `data` of each parameter and allocation whose alignment can be relied on,
                       to its buffer. */
    Map alignments; /* The same, to the most that an access has relied on. */
} DeviceKernel;

typedef struct {
    const char *format, *text;
} DeviceCheck;

struct Device {
    EmittedModule module;
    Map kernels;          /* A PrimFunc to its DeviceKernel. */
    DeviceKernel *kernel; /* The one that is being emitted. */
    Map callees;          /* The PrimFuncs that kernels call. */
    VECTOR(DeviceCheck) checks;
    Map constant_offsets; /* A tensor to its place among the constants, plus one. */
    int64_t constant_bytes;
};

/* kernel.c */
/* Emits every device kernel of the module. */
void cuda_emit_kernels(Device *device, const IrModule *module);
void cuda_emit_thread_loop(Emitter *emitter, const IrFor *loop);
/* `bytes` is the most that the buffer can need. */
LLVMValueRef cuda_allocate(Emitter *emitter, const IrBuffer *buffer, int64_t bytes);
/* Reserves shared memory for the whole kernel. Returns its offset, or -1 if there is no room. */
int64_t cuda_reserve_shared(Emitter *emitter, int64_t bytes);
LLVMValueRef cuda_shared_address(Emitter *emitter, int64_t offset);
LLVMValueRef cuda_read_register(Emitter *emitter, const char *name, IrDimension dimension,
                                DType dtype);
/* The alignment that an access of `bytes` at `offset`, which counts elements, may state. */
unsigned cuda_alignment(Emitter *emitter, const IrBuffer *buffer, const IrNode *offset,
                        unsigned bytes);
/* Names an access for the simulator's reports, under --check-bounds. */
void cuda_label_access(Emitter *emitter, LLVMValueRef access, const char *name);
/* Records the failure for the host, and ends the thread. */
void cuda_emit_failure(Emitter *emitter, DeviceCheck check, LlvmValues numbers);
/* Records the failure, and lets the thread go on with index 0, since other threads may wait for it
 * at a barrier. Only an axis that has no such element ends the thread. */
void cuda_emit_bad_index(Emitter *emitter, const char *subject, LLVMValueRef index,
                         LLVMValueRef extent);
/* Whether the thread has met no bad index so far. */
LLVMValueRef cuda_emit_is_sound(Emitter *emitter);
/* The symbol of a PrimFunc that a kernel calls. */
const char *cuda_callee_symbol(Emitter *emitter, const IrPrimFunc *callee);
LLVMValueRef cuda_intrinsic(Emitter *emitter, const char *name, LlvmValues arguments);

/* copier.c. NULL if the module needs none. It takes the target, the source and their bytes. */
const IrPrimFunc *cuda_copier(IrContext *ctx, const IrModule *module);

/* warp.c */
void cuda_emit_barrier(Emitter *emitter);
void cuda_emit_warp_barrier(Emitter *emitter);
LLVMValueRef cuda_emit_operation(Emitter *emitter, const IrIntrinsic *call);

/* Marks a call that a whole warp must run as one, and returns it. */
LLVMValueRef cuda_keep_together(Emitter *emitter, LLVMValueRef call);

/* warp_matrices.c */
LLVMValueRef cuda_emit_warp_operation(Emitter *emitter, const IrIntrinsic *call);

/* copy.c */
/* Whether the elements lie side by side, and are aligned to their whole size. */
bool cuda_is_aligned_vector(Emitter *emitter, IrPlace place, DType dtype);
/* Their address in `space`. They are in bounds unless `condition`, which may be NULL, is false. */
LLVMValueRef cuda_emit_vector_address(Emitter *emitter, IrPlace place, LLVMValueRef condition,
                                      unsigned space);
/* Returns false, having emitted nothing, if no instruction makes such a copy. */
bool cuda_emit_asynchronous_copy(Emitter *emitter, const IrStore *store);
void cuda_emit_copy_group(Emitter *emitter, const IrIntrinsic *call);

/* matrix.c */
LLVMValueRef cuda_allocate_fragments(Emitter *emitter, const IrBuffer *buffer, int64_t bytes);
void cuda_emit_matrix_operation(Emitter *emitter, const IrIntrinsic *call);

/* staging.c */
/* A matrix in memory. Its lines are its rows, or its columns if it is column-major. */
typedef struct {
    LLVMValueRef address, stride; /* The stride counts elements. */
    int lines, line_length, element_bytes;
    const char *name;
} MatrixPlace;
/* Reserves the tiles, once for each kernel. Warns and returns false if they do not fit. */
bool cuda_reserve_staging(Emitter *emitter);
/* A place of the same shape in this warp's own shared memory, whose stride suits every fragment. */
MatrixPlace cuda_staging_tile(Emitter *emitter, MatrixPlace like);
/* The lanes of the warp copy the matrix together, with a warp barrier before and after. */
void cuda_emit_matrix_copy(Emitter *emitter, MatrixPlace to, MatrixPlace from);

/* launch.c */
/* Whether this PrimFunc runs on the host with its buffers left on the GPU, rather than copied. */
bool cuda_is_launcher(IrContext *ctx, const IrModule *module, const IrPrimFunc *kernel);
/* Calls any PrimFunc from the host, with the values that `bound` gives its variables. */
LLVMValueRef cuda_emit_call(Emitter *emitter, const IrPrimFunc *kernel, const Map *bound);
/* A launcher's own load of `type`, or its store of `value`. */
LLVMValueRef cuda_emit_remote_access(Emitter *emitter, LLVMValueRef address, LLVMTypeRef type,
                                     LLVMValueRef value);
LLVMValueRef cuda_emit_constant(Emitter *emitter, const Tensor *tensor);
/* Gives the runtime its Image, once all else has been emitted. */
void cuda_emit_image(Emitter *emitter, CodegenBytes ptx);

/* ptx.c */
Device *cuda_create_device(IrContext *ctx, Compilation *compilation);
/* Makes room for the parameters of the kernel that is being emitted, or fails. */
void cuda_admit_parameters(Device *device, const IrPrimFunc *function);
/* The symbol of a function of C's math library in libdevice, or NULL if it has none. */
const char *cuda_math_symbol(IrContext *ctx, const char *name);
/* PTX, or for the simulator bitcode. */
CodegenBytes cuda_finish_device(Device *device);

#endif
