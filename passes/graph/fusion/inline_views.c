/* Has kernels read slices, splits and permutations where they lie, if those keep rows whole:
 *     q = R.call_tir(cls.slice, (qkv,), ...)
 *     y = R.call_tir(cls.attention, (q, k, v), ...)    =>    y = R.call_tir(cls.attention1, (qkv,))
 * The copy is left for any use that cannot do so. A plain reshape is not inlined, since
 * RewriteDataflowReshape makes it free; one of a slice becomes part of that slice. */
#include "ir/statement.h"
#include "ir/traversal/walk.h"
#include "passes/graph/fusion/kernel_view.h"
#include "passes/graph/rewriter.h"
#include "passes/stage/kernel_pattern.h"
#include "passes/stage/pipeline.h"

/* Each offset makes a kernel of its own, as at each step of an unrolled recurrence. */
enum { MOST_VARIANTS = 4 };

typedef struct {
    Map views;         /* A variable to an array with a KernelView for each of its tensors. */
    Map refused;       /* The kernels that do more than copy. */
    Map variants;      /* A kernel to the set of those that have taken its place. */
    IrVector fleeting; /* The views of tensors that are overwritten. They last until a write. */
    bool has_closures; /* A closure's body may run after any write. */
    bool has_changed;
} Inlining;

static bool is_evenly_strided(Arith *arith, const Stage *copy, IrList indices) {
    const IrNode *stride, *rest;
    IR_EACH (IrNode, index, indices)
        IR_EACH (IrAxis, axis, copy->spatial)
            if (!ir_is_pure(index) || !arith_split_linear(arith, index, axis->var, &stride, &rest))
                return false;
    return true;
}

static bool keeps_rows(IrContext *ctx, Arith *arith, const Stage *copy, const IrLoad *load) {
    const IrNode *stride, *rest, *offset = ir_buffer_offset(ctx, load->buffer, load->indices);
    return copy->spatial.count &&
           arith_split_linear(arith, offset, axes_last(copy->spatial)->var, &stride, &rest) &&
           ir_is_int(stride, 1);
}

/* Reads a statement that fills the parameter `output` with elements of an input. */
static bool read_view(IrContext *ctx, const KernelBinding *bound, const IrPrimFunc *kernel,
                      const IrNode *statement, int output, KernelView *out) {
    Arith *arith = arith_create(ctx);
    arith_enter(arith, &kernel->node);
    Stage copy;
    if (!stage_read(ctx, arith, statement, &copy) || copy.init || !ir_as_load(copy.value) ||
        &copy.output->node != kernel->parameters.items[output])
        return false;
    const IrLoad *load = ir_as_load(arith_simplify(arith, copy.value));
    int source = load ? ir_list_find(kernel->parameters, &load->buffer->node) : -1;
    if (source < 0 || ir_as_type(bound->operands.items[source]) ||
        !is_evenly_strided(arith, &copy, load->indices) || !keeps_rows(ctx, arith, &copy, load))
        return false;
    *out = (KernelView){bound->operands.items[source], copy.indices, load->indices};
    return true;
}

/* A view for each output of the call, or NULL. */
static const KernelView *read_views(IrContext *ctx, const KernelBinding *bound,
                                    const IrKernelCall *call) {
    const IrPrimFunc *kernel = kernel_instantiate(ctx, bound);
    IrList statements = ir_statements(ctx, kernel->body);
    if (statements.count != ir_output_types(ctx, call->node.type).count)
        return NULL;
    KernelView *views = ARENA_ARRAY(ctx->arena, KernelView, statements.count);
    for (int i = 0; i < statements.count; i++)
        if (!read_view(ctx, bound, kernel, statements.items[i], call->arguments.count + i,
                       &views[i]))
            return NULL;
    return kernel_is_reshape(ctx, kernel) ? NULL : views;
}

static bool bind_call(GraphRewriter *rewriter, const IrKernelCall *call, KernelBinding *out) {
    return kernel_bind(rewriter->ctx, ir_editor_find(rewriter->builder.module, call->kernel->name),
                       call, out);
}

/* The call with those of its arguments that are views read in place. */
static const IrKernelCall *read_in_place(GraphRewriter *rewriter, const IrKernelCall *call) {
    IrContext *ctx = rewriter->ctx;
    Inlining *inlining = rewriter->state;
    KernelBinding bound;
    const KernelView **views = NULL;
    for (int i = 0; i < call->arguments.count; i++) {
        const KernelView *view = map_get(&inlining->views, call->arguments.items[i]);
        if (!view || !bind_call(rewriter, call, &bound) ||
            !kernel_accepts_view(ctx, &bound, i, view))
            continue;
        views = views ? views : ARENA_ARRAY(ctx->arena, const KernelView *, bound.operands.count);
        views[i] = view;
    }
    inlining->has_changed |= views != NULL;
    return views ? ir_as_kernel_call(kernel_call_with_views(rewriter->builder.module, &bound, views,
                                                            call->node.type))
                 : call;
}

/* Returns whether the call only gives views. */
static bool note_views(GraphRewriter *rewriter, const IrVar *var, const IrKernelCall *call) {
    IrContext *ctx = rewriter->ctx;
    Inlining *inlining = rewriter->state;
    KernelBinding bound;
    if (map_has(&inlining->refused, call->kernel) || !bind_call(rewriter, call, &bound))
        return false;
    const KernelView *views = read_views(ctx, &bound, call);
    if (views)
        map_put(ctx->arena, &inlining->views, var, views);
    else
        map_add(ctx->arena, &inlining->refused, call->kernel);
    return views != NULL;
}

static bool admit_variant(IrContext *ctx, Inlining *inlining, const IrGlobal *kernel,
                          const IrGlobal *variant) {
    if (!map_has(&inlining->variants, kernel))
        map_put(ctx->arena, &inlining->variants, kernel, ARENA_NEW(ctx->arena, Map));
    Map *variants = map_get(&inlining->variants, kernel);
    if (variants->count < MOST_VARIANTS)
        map_add(ctx->arena, variants, variant);
    return map_has(variants, variant);
}

static void start_function(GraphRewriter *rewriter) {
    Inlining *inlining = rewriter->state;
    inlining->has_closures =
        ir_contains_kind(rewriter->ctx, &rewriter->function->body->node, IR_FUNCTION);
}

/* Whether the binding may give or take views. It ends those that it may spoil. */
static bool takes_part(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    Inlining *inlining = rewriter->state;
    if (graph_is_movable(ctx, rewriter->pass->module, &rewriter->overwritten, binding) &&
        !inlining->fleeting.count)
        return true;
    if (!graph_is_pure(ctx, rewriter->pass->module, binding->value) ||
        graph_may_write(binding->value)) {
        VECTOR_EACH (const IrNode *, var, inlining->fleeting)
            map_put(ctx->arena, &inlining->views, *var, NULL);
        inlining->fleeting.count = 0;
        return false;
    }
    if (inlining->has_closures || map_has(&rewriter->overwritten, binding->var))
        return false;
    ir_push(ctx, &inlining->fleeting, &binding->var->node);
    return true;
}

static const IrNode *inline_views(GraphRewriter *rewriter, const IrBinding *binding) {
    IrContext *ctx = rewriter->ctx;
    Inlining *inlining = rewriter->state;
    const IrField *field = ir_as_field(binding->value);
    const IrKernelCall *call = ir_as_kernel_call(binding->value);
    if (!takes_part(rewriter, binding) || (!field && !call) ||
        binding->var->node.type != binding->value->type)
        return NULL;
    if (field) {
        const KernelView *parts = map_get(&inlining->views, field->tuple);
        if (parts)
            map_put(ctx->arena, &inlining->views, binding->var, &parts[field->index]);
        return NULL;
    }
    const IrKernelCall *direct = read_in_place(rewriter, call);
    bool is_view = note_views(rewriter, binding->var, direct);
    if (direct == call || (!is_view && !admit_variant(ctx, inlining, call->kernel, direct->kernel)))
        return NULL;
    return &direct->node;
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    Inlining inlining = {0};
    module = graph_rewrite(
        pass, module,
        (GraphRules){.rule = inline_views, .prepare = start_function, .state = &inlining});
    if (!inlining.has_changed)
        return module;
    IrModuleEditor editor = ir_edit_module(pass->ctx, module);
    ir_editor_remove_unused(&editor);
    return ir_editor_finish(&editor);
}

const PassInfo pass_inline_views = {
    .name = "InlineViews",
    .summary = "Has kernels read slices, splits and permutations of whole rows where they lie.",
    .on_module = run,
};
