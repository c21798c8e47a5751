/* Replaces each T.tvm_thread_allreduce with shuffles, shared memory and barriers. A group is
 * `count` threads that lie `stride` apart in the block:
 *     within one warp       a tree of shuffles, and one more that hands out the total
 *     whole warps           that tree in each warp, whose totals then meet in shared memory
 *     anything else         shared memory alone
 * Neighbours are combined first, so the reducer need not commute. */
#include "ir/analysis/allreduce.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "passes/gpu/converge.h"
#include "passes/gpu/unify_thread_binding.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"

/* Up to this many values in shared memory are combined one after another, by every thread. */
enum { MOST_SERIAL_STEPS = 8, MOST_THREADS = 1024 };

typedef struct {
    const IrNode *stride, *count;
} Group;

typedef struct {
    const GpuKernel *kernel;
    IrContext *ctx;
    const IrForm *reducer;        /* Of the statement at hand. */
    const IrNode *thread, *total; /* The thread's number in its block, and their count. */
    IrAllreduce allreduce;
    IrList partials; /* A load of each value that the thread holds. */
    IrVector buffers, steps;
} Lowering;

static const IrNode *number(const Lowering *lowering, int64_t value) {
    return ir_int(lowering->ctx, DTYPE_INT32, value);
}

static const IrNode *simplify(const Lowering *lowering, const IrNode *value) {
    return arith_simplify(lowering->kernel->arith, value);
}

static const IrNode *position_in(const Lowering *lowering, Group group) {
    IrContext *ctx = lowering->ctx;
    return ir_floor_mod(ctx, ir_floor_div(ctx, lowering->thread, group.stride), group.count);
}

static void add_step(Lowering *lowering, const IrNode *condition, const IrNode *statement) {
    condition = condition ? simplify(lowering, condition) : NULL;
    ir_push(lowering->ctx, &lowering->steps, ir_if(lowering->ctx, condition, statement, NULL));
}

/* A load of the first element of a new buffer for each value. */
static IrList create_buffers(Lowering *lowering, const char *name, int64_t size,
                             const char *scope) {
    IrContext *ctx = lowering->ctx;
    IrVector loads = {0};
    IR_EACH (IrNode, value, lowering->allreduce.values) {
        const IrBuffer *buffer =
            ir_buffer(ctx, name, ir_dtype(value), IR_LIST(ctx, number(lowering, size)), scope);
        ir_push(ctx, &lowering->buffers, &buffer->node);
        ir_push(ctx, &loads, ir_load(ctx, buffer, IR_LIST(ctx, number(lowering, 0))));
    }
    return ir_finish(loads);
}

static IrList elements_at(const Lowering *lowering, IrList loads, const IrNode *index) {
    IrVector moved = {0};
    IrList indices = IR_LIST(lowering->ctx, simplify(lowering, index));
    IR_EACH (IrLoad, load, loads)
        ir_push(lowering->ctx, &moved, ir_load(lowering->ctx, load->buffer, indices));
    return ir_finish(moved);
}

static const IrNode *combine_into(const Lowering *lowering, IrList targets, IrList others) {
    return gpu_store_all(lowering->ctx, targets,
                         ir_allreduce_step(lowering->ctx, &lowering->allreduce, targets, others));
}

/* ---- Within a warp ---- */

/* The lanes that exist: a block's last warp may be short. */
static const IrNode *warp_mask(const Lowering *lowering) {
    IrContext *ctx = lowering->ctx;
    DType dtype = {DTYPE_CODE_UINT, 32, 1};
    int64_t total = ir_as_int(lowering->total)->value, rest = total % IR_WARP_SIZE;
    const IrNode *is_short = ir_le(ctx, number(lowering, total - rest), lowering->thread);
    return simplify(lowering, ir_select(ctx, is_short, ir_int(ctx, dtype, ((int64_t)1 << rest) - 1),
                                        ir_int(ctx, dtype, UINT32_MAX)));
}

/* Stores the values of another lane in `targets`. */
static void shuffle(Lowering *lowering, IrGpuOperation operation, const IrNode *lane,
                    IrList targets) {
    IrContext *ctx = lowering->ctx;
    const IrNode *size = number(lowering, IR_WARP_SIZE);
    for (int i = 0; i < targets.count; i++) {
        IrList arguments = IR_LIST(ctx, warp_mask(lowering), lowering->partials.items[i],
                                   simplify(lowering, lane), size, size);
        const IrLoad *target = ir_as_load(targets.items[i]);
        add_step(
            lowering, NULL,
            ir_store(ctx, target->buffer, target->indices, ir_gpu_call(ctx, operation, arguments)));
    }
}

/* Leaves at position 0 the total of `count` lanes, which is at most `most`. */
static void gather_in_warp(Lowering *lowering, const IrNode *position, const IrNode *count,
                           int64_t most, int64_t stride) {
    IrContext *ctx = lowering->ctx;
    IrList others = create_buffers(lowering, "other", 1, "local");
    const IrNode *lane = ir_binary_int(ctx, IR_FLOOR_MOD, lowering->thread, IR_WARP_SIZE);
    bool has_whole_warps = ir_as_int(lowering->total)->value % IR_WARP_SIZE == 0;
    /* In a whole tree, what the lanes near the end compute never reaches position 0. */
    bool is_whole_tree = has_whole_warps && ir_is_int(count, most) && !(most & (most - 1));
    for (int64_t distance = 1; distance < most; distance *= 2) {
        const IrNode *has_other = ir_lt(ctx, ir_add_int(ctx, position, distance), count);
        const IrNode *offset = number(lowering, distance * stride);
        if (has_whole_warps)
            shuffle(lowering, IR_GPU_SHUFFLE_DOWN, offset, others);
        else
            shuffle(lowering, IR_GPU_SHUFFLE,
                    ir_select(ctx, has_other, ir_add(ctx, lane, offset), lane), others);
        add_step(lowering, is_whole_tree ? NULL : has_other,
                 combine_into(lowering, lowering->partials, others));
    }
}

static void reduce_in_warp(Lowering *lowering, const IrNode *position, int64_t count,
                           int64_t stride) {
    IrContext *ctx = lowering->ctx;
    gather_in_warp(lowering, position, number(lowering, count), count, stride);
    const IrNode *first = ir_sub(ctx, lowering->thread, ir_mul_int(ctx, position, stride));
    shuffle(lowering, IR_GPU_SHUFFLE, ir_binary_int(ctx, IR_FLOOR_MOD, first, IR_WARP_SIZE),
            lowering->partials);
}

/* ---- Through shared memory ---- */

static void combine_serially(Lowering *lowering, IrList shared, const IrNode *first,
                             const IrNode *stride, int64_t count) {
    IrContext *ctx = lowering->ctx;
    add_step(lowering, NULL,
             gpu_store_all(ctx, lowering->partials, elements_at(lowering, shared, first)));
    for (int64_t i = 1; i < count; i++) {
        IrList next = elements_at(lowering, shared, ir_add(ctx, first, ir_mul_int(ctx, stride, i)));
        add_step(lowering, NULL, combine_into(lowering, lowering->partials, next));
    }
}

static void reduce_across_warps(Lowering *lowering, Group group, int64_t count, int64_t total) {
    IrContext *ctx = lowering->ctx;
    const IrNode *size = number(lowering, IR_WARP_SIZE);
    const IrNode *lane = ir_floor_mod(ctx, lowering->thread, size);
    const IrNode *warp = ir_floor_div(ctx, lowering->thread, size);
    const IrNode *lanes = ir_min(ctx, size, ir_sub(ctx, lowering->total, ir_mul(ctx, warp, size)));
    gather_in_warp(lowering, lane, simplify(lowering, lanes), IR_WARP_SIZE, 1);

    int64_t warps = (count + IR_WARP_SIZE - 1) / IR_WARP_SIZE;
    IrList shared = create_buffers(lowering, "warp_totals", total / count * warps, "shared");
    add_step(lowering, ir_binary_int(ctx, IR_EQ, lane, 0),
             gpu_store_all(ctx, elements_at(lowering, shared, warp), lowering->partials));
    add_step(lowering, NULL, gpu_barrier(ctx));
    const IrNode *first = ir_mul_int(ctx, ir_floor_div(ctx, lowering->thread, group.count), warps);
    if (warps <= MOST_SERIAL_STEPS || total % IR_WARP_SIZE) {
        combine_serially(lowering, shared, first, group.stride, warps);
        return;
    }
    const IrNode *own = ir_add(ctx, first, ir_binary_int(ctx, IR_MIN, lane, warps - 1));
    combine_serially(lowering, shared, own, group.stride, 1);
    reduce_in_warp(lowering, lane, warps, 1);
}

static int64_t most_threads(const Lowering *lowering, const IrNode *count) {
    int64_t most = arith_bounds(lowering->kernel->arith, count).max;
    return ir_as_int(count) || most < MOST_THREADS ? most : MOST_THREADS;
}

static void reduce_in_shared_memory(Lowering *lowering, Group group) {
    IrContext *ctx = lowering->ctx;
    const IrNode *thread = lowering->thread, *position = position_in(lowering, group);
    IrList shared =
        create_buffers(lowering, "partials", most_threads(lowering, lowering->total), "shared");
    IrList own = elements_at(lowering, shared, thread);
    add_step(lowering, NULL, gpu_store_all(ctx, own, lowering->partials));
    add_step(lowering, NULL, gpu_barrier(ctx));
    /* After each round, every `span`-th position holds the total of that many. */
    int64_t count = most_threads(lowering, group.count), span = 1;
    for (; span * (ir_as_int(group.count) ? MOST_SERIAL_STEPS : 1) < count; span *= 2) {
        const IrNode *leads =
            ir_binary_int(ctx, IR_EQ, ir_binary_int(ctx, IR_FLOOR_MOD, position, 2 * span), 0);
        const IrNode *has_other = ir_lt(ctx, ir_add_int(ctx, position, span), group.count);
        IrList other =
            elements_at(lowering, shared, ir_add(ctx, thread, ir_mul_int(ctx, group.stride, span)));
        add_step(lowering, ir_and(ctx, leads, has_other), combine_into(lowering, own, other));
        add_step(lowering, NULL, gpu_barrier(ctx));
    }
    combine_serially(lowering, shared, ir_sub(ctx, thread, ir_mul(ctx, position, group.stride)),
                     ir_mul_int(ctx, group.stride, span), (count + span - 1) / span);
}

static void reduce(Lowering *lowering, Group group) {
    int64_t total = ir_int_or(lowering->total, 0);
    int64_t count = ir_int_or(group.count, 0), stride = ir_int_or(group.stride, 0);
    bool may_shuffle = total > 0 && count > 0 && stride > 0;
    IR_EACH (IrNode, value, lowering->allreduce.values)
        may_shuffle &= ir_dtype(value).lanes == 1;
    if (count == 1)
        return;
    if (may_shuffle && (total <= IR_WARP_SIZE || IR_WARP_SIZE % (count * stride) == 0))
        reduce_in_warp(lowering, position_in(lowering, group), count, stride);
    else if (may_shuffle && stride == 1 && (count % IR_WARP_SIZE == 0 || count == total))
        reduce_across_warps(lowering, group, count, total);
    else
        reduce_in_shared_memory(lowering, group);
}

/* ---- The statement ---- */

/* How many neighbours along a dimension are in one group. */
static const IrNode *count_along(const Lowering *lowering, IrDimension dimension, int *matched) {
    IrContext *ctx = lowering->ctx;
    const IrNode *extent = ir_cast(ctx, DTYPE_INT32, gpu_extent(lowering->kernel, dimension));
    const IrNode *count = number(lowering, 1);
    IR_EACH (IrNode, thread, lowering->allreduce.threads) {
        int64_t period;
        const IrVar *var = ir_allreduce_thread(ctx, thread, &period);
        *matched +=
            var ? &var->node == gpu_index(lowering->kernel, dimension) : dimension == IR_THREAD_X;
        if (IR_NODE(var) != gpu_index(lowering->kernel, dimension))
            continue;
        count = period ? number(lowering, period) : extent;
        if (!ir_is_int(simplify(lowering, ir_floor_mod(ctx, extent, count)), 0) && period)
            ir_fail(ctx, ctx->span, "groups of %lld threads do not divide the block",
                    (long long)period);
    }
    return count;
}

/* Dimensions that continue one another make one group. Others are reduced in turn. */
static void reduce_all_dimensions(Lowering *lowering) {
    IrContext *ctx = lowering->ctx;
    const IrNode *stride = number(lowering, 1);
    Group group = {stride, stride};
    int matched = 0;
    for (IrDimension dimension = IR_THREAD_X; dimension <= IR_THREAD_Z; dimension++) {
        const IrNode *count = count_along(lowering, dimension, &matched);
        if (!arith_prove_equal(lowering->kernel->arith, ir_mul(ctx, group.stride, group.count),
                               stride)) {
            reduce(lowering, group);
            group = (Group){stride, number(lowering, 1)};
        }
        group.count = ir_mul(ctx, group.count, count);
        stride =
            ir_mul(ctx, stride, ir_cast(ctx, DTYPE_INT32, gpu_extent(lowering->kernel, dimension)));
    }
    if (matched != lowering->allreduce.threads.count)
        ir_fail(ctx, ctx->span, "T.tvm_thread_allreduce can only reduce across threadIdx");
    reduce(lowering, group);
}

static const IrNode *rewrite_evaluate(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    Lowering lowering = *(Lowering *)rewriter->state;
    if (ir_gpu_operation(ir_as_evaluate(node)->value) != IR_GPU_ALLREDUCE)
        return node;
    IrAllreduce allreduce = lowering.allreduce =
        ir_read_allreduce(ctx, lowering.reducer, ir_as_evaluate(node)->value);
    IrList partials = lowering.partials = create_buffers(&lowering, "total", 1, "local");
    reduce_all_dimensions(&lowering);
    IrList steps = IR_LIST(
        ctx, gpu_together(ctx, gpu_store_all(ctx, partials, allreduce.identities)),
        ir_if(ctx, allreduce.condition, gpu_store_all(ctx, partials, allreduce.values), NULL),
        gpu_together(ctx, ir_sequence(ctx, ir_finish(lowering.steps))),
        gpu_store_all(ctx, allreduce.results, partials));
    return ir_close_body(ctx, (IrKernelBody){ir_finish(lowering.buffers), steps});
}

static const IrNode *rewrite_annotate(IrRewriter *rewriter, const IrNode *node) {
    Lowering *lowering = rewriter->state;
    const IrForm *outer = lowering->reducer;
    if (!ir_reducer_of(node))
        return ir_rewrite_children(rewriter, node);
    lowering->reducer = ir_reducer_of(node);
    node = ir_rewrite(rewriter, ir_as_annotate(node)->body);
    lowering->reducer = outer;
    return node;
}

static const IrNode *lower_kernel(const GpuKernel *kernel, void *state) {
    (void)state;
    IrContext *ctx = kernel->ctx;
    Lowering lowering = {.kernel = kernel, .ctx = ctx};
    lowering.thread = number(&lowering, 0);
    lowering.total = number(&lowering, 1);
    for (IrDimension dimension = IR_THREAD_X; dimension <= IR_THREAD_Z; dimension++) {
        const IrNode *index = ir_cast(ctx, DTYPE_INT32, gpu_index(kernel, dimension));
        lowering.thread = ir_add(ctx, ir_mul(ctx, index, lowering.total), lowering.thread);
        lowering.total =
            ir_mul(ctx, lowering.total, ir_cast(ctx, DTYPE_INT32, gpu_extent(kernel, dimension)));
    }
    IrRewriter rewriter = {
        .ctx = ctx,
        .state = &lowering,
        .on = {[IR_EVALUATE] = rewrite_evaluate, [IR_ANNOTATE] = rewrite_annotate}};
    GpuKernel changed = *kernel;
    changed.body = ir_rewrite(&rewriter, kernel->body);
    return gpu_close_kernel(kernel, gpu_converge(&changed));
}

static const IrNode *lower_allreduces(const PassContext *pass, const IrPrimFunc *function) {
    if (!lower_has_operation(pass->ctx, function->body, IR_GPU_ALLREDUCE))
        return &function->node;
    function = gpu_unify_thread_binding(pass, function);
    return &gpu_rewrite_kernels(pass->ctx, function, lower_kernel, NULL)->node;
}

const PassInfo pass_lower_thread_allreduce = {
    .name = "LowerThreadAllreduce",
    .summary = "Replaces each allreduce with warp shuffles, shared memory and barriers.",
    .is_required_for_gpu = true,
    .on_prim_func = lower_allreduces,
};
