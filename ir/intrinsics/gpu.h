/* What TensorIR says about a GPU: its threads, its memories, and the intrinsics through which the
 * threads of a block or a warp work together. */
#ifndef IRC_IR_INTRINSICS_GPU_H
#define IRC_IR_INTRINSICS_GPU_H

#include "ir/node.h"

/* A PrimFunc with this calling convention is a device kernel: a call of it is a launch. */
#define IR_KEY_CALLING_CONVENTION "calling_conv"
enum { IR_CALLING_CONVENTION_LAUNCH = 2, IR_WARP_SIZE = 32 };

/* A T.attr anywhere in a kernel: its threads may take only so many registers that this many blocks
 * fit on a multiprocessor. */
#define IR_KEY_RESIDENT_BLOCKS "tir.launch_bounds_min_blocks_per_sm"

/* A T.attr around stores from global to shared memory. They may take effect at any time until the
 * thread has awaited their group. */
#define IR_KEY_ASYNCHRONOUS "irc.asynchronous_copy"

bool ir_is_device_kernel(const IrPrimFunc *kernel);

typedef enum {
    IR_BLOCK_X,
    IR_BLOCK_Y,
    IR_BLOCK_Z,
    IR_THREAD_X,
    IR_THREAD_Y,
    IR_THREAD_Z,
    IR_NO_DIMENSION /* A virtual thread, an unknown tag, or none. */
} IrDimension;

/* `tag` may be NULL. */
IrDimension ir_dimension_of(const char *tag);
const char *ir_dimension_tag(IrDimension dimension);

/* Whether the threads of a block share this buffer. */
bool ir_is_shared(const IrBuffer *buffer);
/* Whether it holds a warp's fragments for the tensor cores. */
bool ir_is_fragment(const IrBuffer *buffer);

/* These are intrinsics of the kind IR_INTRINSIC_OTHER, with TVM's names and arguments where
 * it has them. */
typedef enum {
    IR_GPU_BARRIER,    /* (scope) */
    IR_GPU_SHUFFLE,    /* (mask, value, lane, width, warp size) */
    IR_GPU_SHUFFLE_UP, /* (mask, value, offset, width, warp size), as are the next two */
    IR_GPU_SHUFFLE_DOWN,
    IR_GPU_SHUFFLE_XOR,
    /* (dtype, row, is transposed). `row` loads 16 bytes of shared memory, and those of eight lanes
     * make a matrix. Each lane gets four bytes of each of the four matrices, as from ldmatrix. */
    IR_GPU_LOAD_MATRICES,
    /* (dtype, a, b, c): the lane's four elements of a * b + c, which has 16 rows and 8 columns. The
     * lane has 16 bytes of a and 8 of b, as for mma.sync. */
    IR_GPU_WARP_PRODUCT,
    IR_GPU_ACTIVE_MASK,
    IR_GPU_ALLREDUCE,     /* (count, values..., condition, results..., thread variables...) */
    IR_GPU_FILL_FRAGMENT, /* (fragments, m, n, k, index, value) */
    IR_GPU_LOAD_MATRIX,   /* (fragments, m, n, k, index, pointer, stride, layout) */
    IR_GPU_STORE_MATRIX,  /* The same. */
    IR_GPU_MULTIPLY,      /* (d, index, a, index, b, index, c, index): d = a * b + c */
    IR_GPU_POINTER,       /* (type annotation, data, offset, extent, 1 to read + 2 to write) */
    IR_GPU_COMMIT_COPIES, /* Closes a group of the thread's asynchronous copies. */
    IR_GPU_AWAIT_COPIES,  /* (count): waits for all but that many of its latest groups. */
    /* These two are one instruction each, on float32. */
    IR_GPU_POWER_OF_TWO, /* (dtype, x), which is 0 where it would be subnormal */
    IR_GPU_LARGER,       /* (dtype, x, y), which ignores a NaN */
    IR_GPU_NONE
} IrGpuOperation;

/* IR_GPU_NONE for any other node, and for a call with the wrong number of arguments. */
IrGpuOperation ir_gpu_operation(const IrNode *node);
const IrNode *ir_gpu_call(IrContext *ctx, IrGpuOperation operation, IrList arguments);
/* Whether the arguments of IR_GPU_LOAD_MATRICES or IR_GPU_WARP_PRODUCT have the right sizes. */
bool ir_fits_warp_operation(const IrIntrinsic *call);
/* Whether the result, and each argument after the dtype, is a float32. */
bool ir_is_on_float32(const IrIntrinsic *call);
/* The load that a store of `value` copies, or NULL. It may stand under lazy choices of zero, whose
 * conditions are joined to `*condition`. */
const IrLoad *ir_copied_load(IrContext *ctx, const IrNode *value, const IrNode **condition);

#endif
