/* Makes each kernel a function of its own, and leaves a call of it in the launcher:
 *     def main(A):                          def main_kernel(A): tx = launch_thread(...); A[tx] = 0
 *         tx = launch_thread(...)     =>    def main(A): main_kernel(A.data)
 *         A[tx] = 0
 * The launcher's memory is the device's, so its other stores become kernels of one thread. It keeps
 * the temporaries that kernels share, and takes those that are too large for a thread. A function
 * that still holds blocks waits until they go. */
#include <string.h>

#include "ir/analysis/access.h"
#include "ir/attribute.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "passes/gpu/device_memory.h"
#include "passes/gpu/thread_sync.h"
#include "passes/gpu/unify_thread_binding.h"
#include "passes/lower/flatten_buffer.h"
#include "passes/lower/place_allocations.h"
#include "passes/lower/rewriting.h"
#include "passes/pass.h"

typedef struct {
    IrModuleEditor *editor;
    const IrPrimFunc *launcher;
    Map owners; /* From a `data` to the parameter or the allocation that defines it. */
} Splitter;

/* ---- Statements between launches ---- */

static IrWalkStep stop_at_host_work(const IrNode *node, void *state) {
    (void)state;
    const IrIntrinsic *call = ir_as_intrinsic(node);
    bool is_external = call && (call->intrinsic == IR_INTRINSIC_CALL_EXTERN ||
                                call->intrinsic == IR_INTRINSIC_CALL_PURE_EXTERN ||
                                call->intrinsic == IR_INTRINSIC_OTHER);
    return is_external || node->kind == IR_CALL || node->kind == IR_JUMP ||
                   lower_dimension_of(node) != IR_NO_DIMENSION
               ? IR_WALK_STOP
               : IR_WALK_ENTER;
}

static const IrNode *in_one_thread(IrContext *ctx, const IrNode *body) {
    IrFor loop = *gpu_launch_loop(ctx, body->span, IR_THREAD_X, NULL);
    /* Unifying a bound loop makes the parallel loops in it serial. */
    loop.loop_kind = IR_LOOP_THREAD_BINDING;
    loop.body = body;
    return ir_commit(ctx, &loop.node);
}

/* TVM marks code for the device with T.attr(T.target("cuda"), "target", 0) or "device_scope". */
static const IrNode *launch_marked(IrRewriter *rewriter, const IrNode *node) {
    const IrAnnotate *mark = ir_as_annotate(node);
    bool is_for_device =
        strcmp(mark->key, "device_scope") == 0 ||
        (strcmp(mark->key, "target") == 0 && strstr(ir_show(rewriter->ctx, mark->subject), "cuda"));
    return is_for_device && ir_walk(rewriter->ctx, mark->body, stop_at_host_work, NULL)
               ? in_one_thread(rewriter->ctx, mark->body)
               : ir_rewrite_children(rewriter, node);
}

static const IrNode *launch_stores(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    if (lower_dimension_of(node) != IR_NO_DIMENSION)
        return node;
    if (ir_walk(ctx, node, stop_at_host_work, NULL))
        return ir_contains_kind(ctx, node, IR_STORE) ? in_one_thread(ctx, node) : node;
    if (!ir_as_sequence(node))
        return ir_rewrite_children(rewriter, node);
    IrList statements = ir_as_sequence(node)->statements;
    IrVector result = {0};
    for (int begin = 0, end; begin < statements.count; begin = end) {
        for (end = begin; end < statements.count &&
                          ir_walk(ctx, statements.items[end], stop_at_host_work, NULL);)
            end++;
        end += end == begin;
        ir_push(ctx, &result,
                ir_rewrite(rewriter, ir_sequence(ctx, ir_list_slice(statements, begin, end))));
    }
    return ir_sequence(ctx, ir_finish(result));
}

/* ---- Allocations of the launcher ---- */

typedef struct {
    const IrBuffer *buffer;
    bool is_scratch;
} Sinking;

/* Whether the conditions around each store to `buffer` leave only 0 for each of `indices`. */
static bool has_one_writer(const GpuKernel *kernel, const IrBuffer *buffer, const Map *indices) {
    IrAccesses accesses = ir_accesses(kernel->ctx, kernel->body);
    bool is_one = !accesses.is_incomplete;
    VECTOR_EACH (const IrAccess, access, accesses) {
        if (!access->is_write || access->buffer->data != buffer->data)
            continue;
        int mark = arith_mark(kernel->arith);
        IR_EACH (IrNode, loop, access->loops)
            arith_enter(kernel->arith, loop);
        IR_EACH (IrNode, condition, access->conditions)
            arith_assume(kernel->arith, arith_simplify(kernel->arith, condition));
        VECTOR_EACH (const MapEntry, index, *indices)
            is_one &= arith_prove(kernel->arith, ir_binary_int(kernel->ctx, IR_LT, index->key, 1));
        arith_restore(kernel->arith, mark);
    }
    return is_one;
}

/* Threads that store to the same elements of a local buffer can only mean copies of their own. */
static const IrNode *test_for_scratch(const GpuKernel *kernel, void *state) {
    Sinking *sinking = state;
    Map threads = {0};
    for (int i = 0; i < IR_NO_DIMENSION; i++)
        if (!ir_is_int(gpu_extent(kernel, i), 1) &&
            (i < IR_THREAD_X || !ir_is_shared(sinking->buffer)))
            map_add(kernel->ctx->arena, &threads, gpu_index(kernel, i));
    bool has_several = threads.count && !has_one_writer(kernel, sinking->buffer, &threads);
    lower_find_varying(kernel->ctx, kernel->body, &(Map){0}, &threads);
    IR_EACH (IrStore, store, ir_collect(kernel->ctx, kernel->body, IR_STORE))
        if (has_several && store->buffer->data == sinking->buffer->data)
            sinking->is_scratch |=
                !lower_varies(kernel->ctx, &threads, ir_array(kernel->ctx, store->indices));
    return gpu_close_kernel(kernel, kernel->body);
}

static const IrNode *allocate_within(const GpuKernel *kernel, void *state) {
    IrContext *ctx = kernel->ctx;
    const IrBuffer *buffer = ((Sinking *)state)->buffer;
    const IrNode *body = kernel->body;
    if (!lower_uses_memory(ctx, body, buffer->data))
        return gpu_close_kernel(kernel, body);
    IR_EACH (IrNode, used, ir_free_variables(ctx, body))
        if (ir_as_buffer(used) && ir_as_buffer(used)->data == buffer->data && used != &buffer->node)
            body = ir_new_declare(ctx, ctx->span,
                                  (IrDeclare){.buffer = ir_as_buffer(used), .body = body});
    return gpu_close_kernel(kernel, ir_clone(ctx, ir_allocate(ctx, buffer, body)));
}

/* A buffer that is not global, around launches: it either carries values from one to the next, in
 * global memory, or is scratch space in each. */
static const IrNode *settle_allocation(IrRewriter *rewriter, const IrNode *node) {
    IrContext *ctx = rewriter->ctx;
    const IrAllocate *allocate = ir_as_allocate(ir_rewrite_children(rewriter, node));
    Sinking sinking = {allocate->buffer, ir_is_fragment(allocate->buffer)};
    if (ir_is_shared(allocate->buffer) || lower_is_private(allocate->buffer)) {
        const IrPrimFunc *inside = ir_as_prim_func(ir_new_prim_func(
            ctx, node->span, (IrPrimFunc){.name = "inside", .body = allocate->body}));
        gpu_rewrite_kernels(ctx, inside, test_for_scratch, &sinking);
        if (sinking.is_scratch)
            allocate = ir_as_allocate(
                lower_with_body(ctx, &allocate->node,
                                gpu_rewrite_kernels(ctx, inside, allocate_within, &sinking)->body));
    }
    return gpu_make_global(ctx, &allocate->node, allocate->buffer);
}

static const IrNode *note_allocations(const GpuKernel *kernel, void *settled) {
    IR_EACH (IrAllocate, allocate, ir_collect(kernel->ctx, kernel->body, IR_ALLOCATE))
        if (!ir_is_shared(allocate->buffer) ||
            ir_as_int(ir_buffer_span(kernel->ctx, allocate->buffer)))
            map_add(kernel->ctx->arena, settled, allocate->buffer);
    return gpu_close_kernel(kernel, kernel->body);
}

/* Before a buffer becomes global, it must have had its chance to move into a kernel, and its
 * barriers, since nothing will show afterwards that it needs them. */
static const IrPrimFunc *prepare_allocations(IrContext *ctx, const IrPrimFunc *function) {
    Map settled = {0};
    gpu_rewrite_kernels(ctx, function, note_allocations, &settled);
    IR_EACH (IrAllocate, allocate, ir_collect(ctx, function->body, IR_ALLOCATE))
        if ((ir_is_shared(allocate->buffer) || lower_is_private(allocate->buffer)) &&
            !map_has(&settled, allocate->buffer))
            return gpu_sync_kernels(ctx, lower_place_allocations(ctx, function));
    return function;
}

static const IrNode *keep_launch(IrRewriter *rewriter, const IrNode *node) {
    return lower_dimension_of(node) == IR_NO_DIMENSION ? ir_rewrite_children(rewriter, node) : node;
}

static const IrNode *bound_allocations(const GpuKernel *kernel, void *state) {
    (void)state;
    return gpu_bound_allocations(kernel);
}

/* ---- Outlining ---- */

static bool is_flat(const IrBuffer *buffer) {
    return buffer->shape.count == 1 && !buffer->strides.count && !buffer->offset;
}

/* The parameter through which a kernel reaches the memory at `data`: a flat buffer, or else the
 * pointer itself. `used` holds the buffers that the kernel names. */
static const IrNode *parameter_for(IrContext *ctx, const Splitter *splitter, const IrVar *data,
                                   IrList used) {
    const IrBuffer *owner = map_get(&splitter->owners, data), *only = NULL;
    int count = 0;
    IR_EACH (IrNode, node, used)
        if (ir_as_buffer(node) && ir_as_buffer(node)->data == data && !count++)
            only = ir_as_buffer(node);
    if (count == 1 && is_flat(only))
        return &only->node;
    owner = owner ? owner : count == 1 ? only : NULL;
    const IrBuffer *flat = !owner ? NULL : is_flat(owner) ? owner : lower_flat_view(ctx, owner);
    return flat ? &flat->node : &data->node;
}

static const IrNode *outline(const GpuKernel *kernel, void *state) {
    const Splitter *splitter = state;
    IrContext *ctx = kernel->ctx;
    IrList used = ir_free_variables(ctx, gpu_close_kernel(kernel, kernel->body));
    IrVector parameters = {0}, arguments = {0};
    bool has_no_alias = ir_int_attribute(splitter->launcher->attributes, IR_KEY_NOALIAS, 0);
    IR_EACH (IrNode, node, used) {
        const IrVar *data = ir_as_buffer(node) ? ir_as_buffer(node)->data : ir_as_var(node);
        if (!dtype_is_handle(ir_dtype(&data->node)) ||
            ir_list_find(ir_finish(arguments), &data->node) >= 0)
            continue;
        ir_push(ctx, &arguments, &data->node);
        ir_push(ctx, &parameters, parameter_for(ctx, splitter, data, used));
        has_no_alias &= map_has(&splitter->owners, data);
    }
    const IrNode *body = kernel->body;
    IR_EACH (IrNode, node, used)
        if (ir_as_buffer(node) && ir_list_find(ir_finish(parameters), node) < 0)
            body = ir_new_declare(ctx, kernel->span,
                                  (IrDeclare){.buffer = ir_as_buffer(node), .body = body});
    IrPrimFunc device = {.name = arena_format(ctx->arena, "%s_kernel", splitter->launcher->name),
                         .parameters = ir_finish(parameters),
                         .attributes =
                             IR_LIST(ctx, ir_entry(ctx, IR_KEY_CALLING_CONVENTION,
                                                   ir_int64(ctx, IR_CALLING_CONVENTION_LAUNCH))),
                         .body = gpu_close_kernel(kernel, body),
                         .is_private = true};
    if (has_no_alias)
        device.attributes =
            ir_with_attribute(ctx, device.attributes, IR_KEY_NOALIAS, ir_bool(ctx, true));
    IrList scalars = ir_free_variables(ctx, ir_new_prim_func(ctx, kernel->span, device));
    device.parameters = ir_list_concat(ctx, device.parameters, scalars);
    const IrNode *function = ir_clone(ctx, ir_new_prim_func(ctx, kernel->span, device));
    IrCall call = {.node.type = ir_scalar_type(ctx, DTYPE_VOID),
                   .callee = IR_NODE(ir_editor_add(splitter->editor, function)),
                   .arguments = ir_list_concat(ctx, ir_finish(arguments), scalars)};
    return ir_evaluate(ctx, ir_new_call(ctx, kernel->span, call));
}

/* Drops the views and the temporaries that only the kernels used. */
static const IrNode *drop_unused(IrRewriter *rewriter, const IrNode *node) {
    node = ir_rewrite_children(rewriter, node);
    const IrNode *body = lower_body_of(node);
    bool is_used = ir_as_declare(node)
                       ? ir_contains(rewriter->ctx, body, IR_NODE(ir_as_declare(node)->buffer))
                       : lower_uses_memory(rewriter->ctx, body, ir_as_allocate(node)->buffer->data);
    return is_used ? node : body;
}

static const IrNode *split(const PassContext *pass, IrModuleEditor *editor,
                           const IrPrimFunc *function) {
    IrContext *ctx = pass->ctx;
    IrRewriter launcher = {.ctx = ctx};
    for (IrKind kind = IR_STORE; kind <= IR_BLOCK; kind++)
        launcher.on[kind] = launch_stores;
    function =
        gpu_unify_thread_binding(pass, ir_as_prim_func(lower_rewrite_body(&launcher, function)));
    function = prepare_allocations(ctx, function);
    IrRewriter settler = {.ctx = ctx,
                          .on = {[IR_FOR] = keep_launch, [IR_ALLOCATE] = settle_allocation}};
    function = ir_as_prim_func(lower_rewrite_body(&settler, function));
    function = gpu_rewrite_kernels(ctx, function, bound_allocations, NULL);

    Splitter splitter = {.editor = editor, .launcher = function};
    IR_EACH (IrNode, parameter, function->parameters)
        if (ir_as_buffer(parameter))
            map_put(ctx->arena, &splitter.owners, ir_as_buffer(parameter)->data, parameter);
    IR_EACH (IrAllocate, allocate, ir_collect(ctx, function->body, IR_ALLOCATE))
        map_put(ctx->arena, &splitter.owners, allocate->buffer->data, allocate->buffer);
    function = gpu_rewrite_kernels(ctx, function, outline, &splitter);
    IrRewriter dropper = {.ctx = ctx,
                          .on = {[IR_DECLARE] = drop_unused, [IR_ALLOCATE] = drop_unused}};
    return lower_rewrite_body(&dropper, function);
}

/* Passes that ran on a device kernel may have put views around its launch, or emptied it. */
static const IrNode *restore_form(IrContext *ctx, const IrNode *node) {
    GpuKernel kernel = {.ctx = ctx};
    if (lower_dimension_of(node) != IR_NO_DIMENSION)
        return node;
    if (!lower_has_launch(ctx, node))
        return in_one_thread(ctx, node);
    if ((!ir_as_declare(node) && !ir_as_allocate(node)) ||
        !gpu_open_kernel(&kernel, restore_form(ctx, lower_body_of(node))))
        return node;
    return gpu_close_kernel(&kernel, lower_with_body(ctx, node, kernel.body));
}

static bool targets(IrContext *ctx, const IrPrimFunc *function, const char *kind) {
    const IrNode *target = ir_attribute(function->attributes, "target");
    return target && strstr(ir_show(ctx, target), kind);
}

static bool may_be_called_on_device(IrContext *ctx, const IrModule *module,
                                    const IrPrimFunc *callee) {
    IR_EACH (IrNode, node, module->functions) {
        const IrPrimFunc *caller = ir_as_prim_func(node);
        if (caller && ir_contains(ctx, caller->body, IR_NODE(ir_global(ctx, callee->name))) &&
            (targets(ctx, caller, "cuda") || lower_has_launch(ctx, caller->body)))
            return true;
    }
    return false;
}

/* TVM also marks a whole function for the device, by a target that has no host. It becomes a
 * launcher, so that its callers and its exported name stay as they are. */
static const IrPrimFunc *launch_whole(IrContext *ctx, const IrModule *module,
                                      const IrPrimFunc *function) {
    if (!targets(ctx, function, "cuda") || targets(ctx, function, "host") || function->result ||
        ir_is_device_kernel(function) || !ir_contains_kind(ctx, function->body, IR_STORE) ||
        ir_contains_kind(ctx, function->body, IR_BLOCK) ||
        !ir_walk(ctx, function->body, stop_at_host_work, NULL) ||
        may_be_called_on_device(ctx, module, function))
        return function;
    IrPrimFunc draft = *function;
    draft.body = in_one_thread(ctx, function->body);
    return ir_as_prim_func(ir_commit(ctx, &draft.node));
}

static const IrModule *split_host_device(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    IrModuleEditor editor = ir_edit_module(ctx, module);
    IR_EACH (IrNode, node, module->functions) {
        const IrPrimFunc *function = ir_as_prim_func(node);
        ctx->span = node->span;
        IrRewriter marks = {.ctx = ctx,
                            .on = {[IR_FOR] = keep_launch, [IR_ANNOTATE] = launch_marked}};
        if (function && ir_contains_kind(ctx, function->body, IR_ANNOTATE))
            function = ir_as_prim_func(ir_rewrite(&marks, node));
        function = function ? launch_whole(ctx, module, function) : NULL;
        if (function && ir_is_device_kernel(function)) {
            IrPrimFunc draft = *gpu_unify_thread_binding(pass, function);
            draft.body = restore_form(ctx, draft.body);
            function = ir_as_prim_func(ir_commit(ctx, &draft.node));
            ir_editor_put(&editor, &gpu_unify_thread_binding(pass, function)->node);
        } else if (function && lower_has_launch(ctx, function->body) &&
                   !ir_collect(ctx, function->body, IR_BLOCK).count) {
            ir_editor_put(&editor, split(pass, &editor, function));
        }
    }
    return ir_editor_finish(&editor);
}

const PassInfo pass_split_host_device = {
    .name = "SplitHostDevice",
    .summary = "Makes each GPU kernel a function of its own, which a call launches.",
    .is_required_for_gpu = true,
    .on_module = split_host_device,
};
