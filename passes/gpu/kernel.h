/* A kernel in the form that UnifyThreadBinding leaves: one T.launch_thread for each dimension that
 * is used, around the code of one thread. */
#ifndef IRC_PASSES_GPU_KERNEL_H
#define IRC_PASSES_GPU_KERNEL_H

#include "ir/arith/arith.h"
#include "passes/lower/threads.h"

/* A set of dimensions. */
typedef int GpuDimensions;
static inline GpuDimensions gpu_only(IrDimension dimension) { return 1 << dimension; }
enum { GPU_ALL_BLOCKS = (1 << IR_THREAD_X) - 1, GPU_ALL_DIMENSIONS = (1 << IR_NO_DIMENSION) - 1 };

typedef struct {
    IrContext *ctx;
    Arith *arith; /* What holds at the body. */
    IrSpan span;
    const IrFor *loops[IR_NO_DIMENSION]; /* NULL where unused. Their bodies mean nothing. */
    const IrNode *body;
} GpuKernel;

/* Fills in the span, the loops and the body. Returns false if `node` has another form. */
bool gpu_open_kernel(GpuKernel *kernel, const IrNode *node);
/* The kernel's loops around `body`. */
const IrNode *gpu_close_kernel(const GpuKernel *kernel, const IrNode *body);
/* A launch with a new variable and no body yet. A NULL `extent` is 1. */
const IrFor *gpu_launch_loop(IrContext *ctx, IrSpan span, IrDimension dimension,
                             const IrNode *extent);
/* Adds the ranges of the loops to the facts. */
void gpu_enter_kernel(const GpuKernel *kernel);

/* The index and the extent along a dimension: 0 and 1 where it is unused. */
const IrNode *gpu_index(const GpuKernel *kernel, IrDimension dimension);
const IrNode *gpu_extent(const GpuKernel *kernel, IrDimension dimension);
/* The condition that a thread is the first of its block along `dimensions`; NULL for always. */
const IrNode *gpu_is_first_along(const GpuKernel *kernel, GpuDimensions dimensions);
/* The variables and memories of the kernel that may differ within a block, for `lower_varies`. */
Map gpu_find_varying(const GpuKernel *kernel);

typedef const IrNode *GpuNestFn(IrContext *ctx, Arith *arith, const IrNode *nest, void *state);
/* Replaces each outermost loop over a dimension, whatever its form, with what `change` returns. */
const IrPrimFunc *gpu_rewrite_nests(IrContext *ctx, const IrPrimFunc *function, GpuNestFn *change,
                                    void *state);

typedef const IrNode *GpuKernelFn(const GpuKernel *kernel, void *state);
/* The same for only those that have the form of a kernel. */
const IrPrimFunc *gpu_rewrite_kernels(IrContext *ctx, const IrPrimFunc *function,
                                      GpuKernelFn *change, void *state);

/* Computes all the values, and then stores each in the element that its load in `targets` names. */
const IrNode *gpu_store_all(IrContext *ctx, IrList targets, IrList values);

/* T.attr(0, key, value) around `body`, and the test for one. */
const IrNode *gpu_annotate(IrContext *ctx, const char *key, int64_t value, const IrNode *body);
bool gpu_is_annotated(const IrNode *node, const char *key);

/* On a loop, or around statements: unroll the loops within that run at most this many statements.
 */
#define GPU_KEY_UNROLL_STEPS "pragma_auto_unroll_max_step"

#endif
