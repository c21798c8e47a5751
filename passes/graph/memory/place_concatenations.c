/* Has kernels write straight into their part of a concatenation, along any axis:
 *     a = R.call_tir(cls.f, (x,), ...)               c0 = R.call_tir(cls.f1, (x,), ...)
 *     b = R.call_tir(cls.g, (a,), ...)          =>   c = R.call_tir_inplace(cls.g1, (c0, 4), ...)
 *     c = R.call_tir(cls.concat, (a, b), ...)
 * Other users of a part read it there, and so do those of a concatenation of neighbouring parts.
 * A concatenation stays as it is unless all its parts can be placed.
 *
 * It runs on scheduled kernels, since the rules take a kernel to fill its output. */
#include "ir/attribute.h"
#include "ir/traversal/rewrite.h"
#include "passes/graph/fusion/kernel_view.h"
#include "passes/graph/uses.h"
#include "passes/pass.h"
#include "passes/stage/kernel_pattern.h"

/* Where a tensor lies: in the concatenation `whole`, from the indices `corner`. */
typedef struct {
    const IrVar *whole;
    IrList corner;
} Place;

typedef struct {
    const IrBinding *binding;
    KernelBinding bound;
    bool is_dropped; /* A concatenation whose parts are all in place. */
} Call;
typedef VECTOR(Call *) Calls;

typedef struct {
    IrContext *ctx;
    IrModuleEditor editor;
    Map overwritten;
    Map uses;
    Map symbols; /* Those that the function's parameters bind. */
    Map calls;   /* A variable to the Call that gives it. */
    Map readers; /* A variable to the Calls that take it, once for each time. */
    Map places;
    Map latest; /* A concatenation to the variable that holds what has been written of it. */
} Placer;

static void find_calls(Placer *placer, const IrScope *scope) {
    IrContext *ctx = placer->ctx;
    const IrModule *module = placer->editor.original;
    IR_EACH (IrBinding, binding, scope->bindings) {
        Call call = {.binding = binding};
        if (binding->var->node.type != binding->value->type ||
            !kernel_bind_call(ctx, module, binding->value, &call.bound) ||
            !graph_is_movable(ctx, module, &placer->overwritten, binding))
            continue;
        Call *kept = arena_copy(ctx->arena, &call, sizeof call);
        map_put(ctx->arena, &placer->calls, binding->var, kept);
        IR_EACH (IrNode, argument, ir_as_kernel_call(binding->value)->arguments) {
            if (!map_has(&placer->readers, argument))
                map_put(ctx->arena, &placer->readers, argument, ARENA_NEW(ctx->arena, Calls));
            VECTOR_PUSH(ctx->arena, (Calls *)map_get(&placer->readers, argument), kept);
        }
    }
}

static KernelView *view_at(IrContext *ctx, const IrNode *tensor, IrList corner) {
    KernelView *view = ARENA_NEW(ctx->arena, KernelView);
    view->tensor = tensor;
    IR_EACH (IrNode, start, corner) {
        const IrNode *var = IR_NODE(ir_scalar_var(ctx, "i", DTYPE_INT64));
        view->position = ir_list_append(ctx, view->position, var);
        view->indices = ir_list_append(ctx, view->indices, ir_add(ctx, var, start));
    }
    return view;
}

/* Whether each operand of the call that is `operand` could lie at `place`. */
static bool accepts(Placer *placer, const Call *call, const IrNode *operand, Place place) {
    const KernelView *view = view_at(placer->ctx, &place.whole->node, place.corner);
    for (int i = 0; i < call->bound.operands.count; i++)
        if (call->bound.operands.items[i] == operand &&
            !kernel_accepts_view(placer->ctx, &call->bound, i, view))
            return false;
    return true;
}

/* Whether all the users of `tensor` but `user`, which may be NULL, could read it at `place`. */
static bool can_be_read_at(Placer *placer, const IrNode *tensor, Place place, const Call *user) {
    const Calls *readers = map_get(&placer->readers, tensor);
    if (!readers || readers->count != map_get_int(&placer->uses, tensor))
        return false;
    VECTOR_EACH (Call *const, reader, *readers)
        if (*reader != user && !(*reader)->is_dropped && !accepts(placer, *reader, tensor, place))
            return false;
    return true;
}

static bool can_be_written_at(Placer *placer, const IrNode *tensor, Place place) {
    const Call *producer = map_get(&placer->calls, tensor);
    return producer && !map_has(&placer->places, tensor) &&
           tensor->type->device == place.whole->node.type->device &&
           accepts(placer, producer, &tensor->type->node, place);
}

static Place place_after(IrContext *ctx, Place place, const IrNode *part, int axis) {
    const IrNode *end = ir_add(ctx, place.corner.items[axis], part->type->shape.items[axis]);
    return (Place){place.whole, ir_list_with(ctx, place.corner, axis, end)};
}

static void set_place(Placer *placer, const IrNode *tensor, Place place) {
    Arena *arena = placer->ctx->arena;
    map_put(arena, &placer->places, tensor, arena_copy(arena, &place, sizeof place));
}

/* Whether the parts lie one after another from `place` already. */
static bool lie_in_order(Placer *placer, IrList parts, int axis, Place place) {
    IR_EACH (IrNode, part, parts) {
        const Place *actual = map_get(&placer->places, part);
        if (!actual || actual->whole != place.whole || !ir_list_same(actual->corner, place.corner))
            return false;
        place = place_after(placer->ctx, place, part, axis);
    }
    return true;
}

static bool place_parts(Placer *placer, const Call *call, IrList parts, int axis, Place first) {
    IrContext *ctx = placer->ctx;
    Place place = first;
    for (int i = 0; i < parts.count; i++) {
        const IrNode *part = parts.items[i];
        if (ir_list_find(parts, part) < i || !can_be_written_at(placer, part, place) ||
            !can_be_read_at(placer, part, place, call))
            return false;
        place = place_after(ctx, place, part, axis);
    }
    IR_EACH (IrNode, part, parts) {
        set_place(placer, part, first);
        first = place_after(ctx, first, part, axis);
    }
    return true;
}

/* The tensors that the call joins along `axis`; none if it is not such a call. */
static IrList parts_of(Placer *placer, const Call *call, int64_t axis) {
    const IrNode *whole = call->binding->value;
    if (axis < 0 || !ir_is_tensor(whole) || axis >= whole->type->rank)
        return IR_EMPTY;
    /* The tensor is allocated with its first part, when any other symbol may not be known yet. */
    IR_EACH (IrNode, symbol, ir_symbols_used_by(placer->ctx, &whole->type->node))
        if (!map_has(&placer->symbols, symbol))
            return IR_EMPTY;
    IrVector parts = {0};
    IR_EACH (IrNode, argument, ir_as_kernel_call(whole)->arguments) {
        if (!ir_is_tensor(argument))
            continue;
        if (argument->type->rank != whole->type->rank ||
            !dtype_equal(ir_dtype(argument), ir_dtype(whole)))
            return IR_EMPTY;
        ir_push(placer->ctx, &parts, argument);
    }
    return ir_finish(parts);
}

static void place_concatenation(Placer *placer, Call *call) {
    IrContext *ctx = placer->ctx;
    const IrNode *var = &call->binding->var->node;
    int64_t axis = ir_int_attribute(call->bound.kernel->attributes, KERNEL_KEY_CONCATENATES, -1);
    IrList parts = parts_of(placer, call, axis);
    if (!parts.count)
        return;
    const Place *own = map_get(&placer->places, var),
                *first = map_get(&placer->places, parts.items[0]);
    if (first) {
        call->is_dropped = !own && lie_in_order(placer, parts, (int)axis, *first) &&
                           can_be_read_at(placer, var, *first, NULL);
        if (call->is_dropped)
            set_place(placer, var, *first);
        return;
    }
    Place alone = {.whole = call->binding->var};
    while (alone.corner.count < var->type->rank)
        alone.corner = ir_list_append(ctx, alone.corner, ir_int64(ctx, 0));
    call->is_dropped = place_parts(placer, call, parts, (int)axis, own ? *own : alone);
}

/* A literal start becomes an argument, so that equal kernels stay equal. It is counted in steps of
 * a power of two, from which the kernel can still tell that its vectors are aligned. */
static IrList corner_from_arguments(IrRewriter *arguments, IrList corner) {
    enum { LARGEST_STEP = 16 };
    IrContext *ctx = arguments->ctx;
    for (int i = 0; i < corner.count; i++) {
        int64_t start = ir_int_or(corner.items[i], 0), step = LARGEST_STEP;
        if (!start)
            continue;
        while (start % step)
            step /= 2;
        const IrNode *steps = IR_NODE(ir_scalar_var(ctx, "start", DTYPE_INT64));
        ir_replace(arguments, steps, ir_int64(ctx, start / step));
        corner = ir_list_with(ctx, corner, i, ir_mul_int(ctx, steps, step));
    }
    return corner;
}

/* The call with its operands in their places, or NULL if none of them has one. */
static const IrNode *placed_call(Placer *placer, const Call *call) {
    IrContext *ctx = placer->ctx;
    IrList operands = call->bound.operands;
    const KernelView **views = ARENA_ARRAY(ctx->arena, const KernelView *, operands.count);
    IrRewriter arguments = {.ctx = ctx};
    bool has_view = false;
    for (int i = 0; i < operands.count; i++) {
        bool is_output = ir_as_type(operands.items[i]) != NULL;
        const Place *place =
            map_get(&placer->places, is_output ? &call->binding->var->node : operands.items[i]);
        if (!place)
            continue;
        const IrNode *latest = map_get(&placer->latest, place->whole);
        views[i] = view_at(ctx, latest ? latest : &place->whole->node.type->node,
                           corner_from_arguments(&arguments, place->corner));
        has_view = true;
    }
    return has_view
               ? ir_rewrite(&arguments, kernel_call_with_views(&placer->editor, &call->bound, views,
                                                               call->binding->value->type))
               : NULL;
}

static void rewrite_binding(Placer *placer, IrScopeBuilder *builder, const IrBinding *binding) {
    IrContext *ctx = placer->ctx;
    const Call *call = map_get(&placer->calls, binding->var);
    const Place *place = map_get(&placer->places, binding->var);
    ctx->span = binding->node.span;
    builder->in_dataflow = binding->in_dataflow;
    if (call && call->is_dropped) {
        if (!place)
            ir_emit_as(builder, binding->var, map_get(&placer->latest, binding->var));
        return;
    }
    const IrNode *value = call ? placed_call(placer, call) : NULL;
    if (!value)
        ir_push(ctx, &builder->bindings, &binding->node);
    else if (place)
        map_put(ctx->arena, &placer->latest, place->whole,
                ir_emit(builder, place->whole->name, value));
    else
        ir_emit_as(builder, binding->var, value);
}

static const IrNode *rewrite_function(Placer *placer, IrFunction function) {
    IrContext *ctx = placer->ctx;
    IrList bindings = function.body->bindings;
    placer->uses = graph_count_uses(ctx, &function.body->node);
    placer->symbols = placer->calls = placer->readers = placer->places = (Map){0};
    IR_EACH (IrNode, parameter, function.parameters)
        IR_EACH (IrNode, symbol, ir_symbols_bound_by(ctx, parameter))
            map_add(ctx->arena, &placer->symbols, symbol);
    find_calls(placer, function.body);
    /* From the end, so that the largest concatenation of some parts is the one that holds them. */
    for (int i = bindings.count - 1; i >= 0; i--) {
        Call *call = map_get(&placer->calls, ir_as_binding(bindings.items[i])->var);
        if (call)
            place_concatenation(placer, call);
    }
    if (!placer->places.count)
        return NULL;
    IrScopeBuilder builder = {.ctx = ctx};
    IR_EACH (IrBinding, binding, bindings)
        rewrite_binding(placer, &builder, binding);
    function.body = ir_finish_scope(&builder, function.body->result);
    return ir_commit(ctx, &function.node);
}

static bool has_concatenation(const IrModule *module) {
    IR_EACH (IrNode, function, module->functions)
        if (ir_attribute(ir_function_attributes(function), KERNEL_KEY_CONCATENATES))
            return true;
    return false;
}

static const IrModule *run(const PassContext *pass, const IrModule *module) {
    IrContext *ctx = pass->ctx;
    if (!has_concatenation(module))
        return module;
    Placer placer = {.ctx = ctx,
                     .editor = ir_edit_module(ctx, module),
                     .overwritten = graph_find_overwritten(ctx, module)};
    IR_EACH (IrNode, function, module->functions) {
        const IrNode *placed =
            ir_as_function(function) ? rewrite_function(&placer, *ir_as_function(function)) : NULL;
        if (placed)
            ir_editor_put(&placer.editor, placed);
    }
    ir_editor_remove_unused(&placer.editor);
    return ir_editor_finish(&placer.editor);
}

const PassInfo pass_place_concatenations = {
    .name = "PlaceConcatenations",
    .summary = "Has kernels write straight into their part of a concatenation.",
    .on_module = run,
};
