#include "ir/statement.h"

#include "ir/traversal/walk.h"

const IrBuffer *ir_buffer(IrContext *ctx, const char *name, DType dtype, IrList shape,
                          const char *scope) {
    scope = scope ? scope : "global";
    IrBuffer buffer = {.name = name,
                       .dtype = dtype,
                       .shape = shape,
                       .scope = scope,
                       .data = ir_var(ctx, name, ir_pointer_type(ctx, dtype, scope))};
    return ir_as_buffer(ir_new_buffer(ctx, ctx->span, buffer));
}

static const IrNode *wide(IrContext *ctx, const IrNode *value) {
    return ir_cast(ctx, DTYPE_INT64, value);
}

/* Adds a scalar to an index. A ramp stays a ramp, so that a contiguous access is seen as one. */
static const IrNode *shift_index(IrContext *ctx, const IrNode *base, const IrNode *index,
                                 const IrNode *stride) {
    const IrRamp *ramp = ir_as_ramp(index);
    if (!ramp)
        return ir_add(ctx, base, ir_mul(ctx, index, stride));
    return ir_ramp(ctx, shift_index(ctx, base, ramp->base, stride),
                   ir_mul(ctx, ramp->stride, stride), ramp->lanes);
}

const IrNode *ir_buffer_offset(IrContext *ctx, const IrBuffer *buffer, IrList indices) {
    const IrNode *offset = buffer->offset ? wide(ctx, buffer->offset) : ir_int64(ctx, 0);
    for (int i = 0; i < indices.count; i++) {
        const IrNode *stride =
            buffer->strides.count
                ? wide(ctx, buffer->strides.items[i])
                : ir_product(ctx, ir_list_slice(buffer->shape, i + 1, indices.count));
        offset = shift_index(ctx, offset, wide(ctx, indices.items[i]), stride);
    }
    return offset;
}

const IrNode *ir_buffer_span(IrContext *ctx, const IrBuffer *buffer) {
    const IrNode *count = ir_product(ctx, buffer->shape);
    if (!buffer->strides.count)
        return buffer->offset ? ir_add(ctx, wide(ctx, buffer->offset), count) : count;
    IrVector last = {0};
    IR_EACH (IrNode, extent, buffer->shape)
        ir_push(ctx, &last, ir_add_int(ctx, extent, -1));
    const IrNode *end = ir_add_int(ctx, ir_buffer_offset(ctx, buffer, ir_finish(last)), 1);
    return ir_select(ctx, ir_binary_int(ctx, IR_GT, count, 0), end, ir_int64(ctx, 0));
}

static bool is_pointer_let(const IrNode *node) {
    return ir_as_let(node) && dtype_is_handle(ir_dtype(ir_as_let(node)->value));
}

bool ir_copies_pointer(IrContext *ctx, const IrNode *body) {
    return ir_has_statement(ctx, body, is_pointer_let);
}

const IrRange *ir_range(IrContext *ctx, const IrNode *min, const IrNode *extent) {
    return ir_as_range(ir_new_range(ctx, IR_NO_SPAN, (IrRange){.min = min, .extent = extent}));
}

IrPlace ir_place_of(const IrNode *access) {
    const IrLoad *load = ir_as_load(access);
    const IrStore *store = ir_as_store(access);
    return load ? (IrPlace){load->buffer, load->indices} : (IrPlace){store->buffer, store->indices};
}

const IrNode *ir_with_place(IrContext *ctx, const IrNode *access, IrPlace place) {
    if (ir_as_load(access)) {
        IrLoad load = *ir_as_load(access);
        load.buffer = place.buffer;
        load.indices = place.indices;
        return ir_commit(ctx, &load.node);
    }
    IrStore store = *ir_as_store(access);
    store.buffer = place.buffer;
    store.indices = place.indices;
    return ir_commit(ctx, &store.node);
}

const IrNode *ir_store(IrContext *ctx, const IrBuffer *buffer, IrList indices,
                       const IrNode *value) {
    /* The load checks the indices, and has the dtype of what they select. */
    value = ir_cast(ctx, ir_dtype(ir_load(ctx, buffer, indices)), value);
    return ir_new_store(ctx, ctx->span,
                        (IrStore){.value = value, .buffer = buffer, .indices = indices});
}

static void flatten(IrContext *ctx, IrList statements, IrVector *flat) {
    IR_EACH (IrNode, statement, statements)
        if (ir_as_sequence(statement))
            flatten(ctx, ir_as_sequence(statement)->statements, flat);
        else
            ir_push(ctx, flat, statement);
}

const IrNode *ir_sequence(IrContext *ctx, IrList statements) {
    IrVector flat = {0};
    flatten(ctx, statements, &flat);
    if (flat.count == 1)
        return flat.items[0];
    return ir_new_sequence(ctx, ctx->span, (IrSequence){.statements = ir_finish(flat)});
}

IrList ir_statements(IrContext *ctx, const IrNode *statement) {
    return ir_as_sequence(statement) ? ir_as_sequence(statement)->statements
                                     : IR_LIST(ctx, statement);
}

const IrNode *ir_nothing(IrContext *ctx) { return ir_sequence(ctx, IR_EMPTY); }

bool ir_is_nothing(const IrNode *statement) {
    return !statement ||
           (ir_as_sequence(statement) && !ir_as_sequence(statement)->statements.count);
}

const IrNode *ir_loop(IrContext *ctx, IrLoopKind kind, const IrVar *var, const IrNode *extent,
                      const IrNode *body) {
    DType dtype = ir_dtype(&var->node);
    return ir_new_for(ctx, ctx->span,
                      (IrFor){.min = ir_int(ctx, dtype, 0),
                              .extent = ir_cast(ctx, dtype, extent),
                              .var = var,
                              .body = body,
                              .loop_kind = kind});
}

const IrNode *ir_if(IrContext *ctx, const IrNode *condition, const IrNode *then,
                    const IrNode *otherwise) {
    if (!condition || ir_int_or(condition, 0))
        return then;
    if (ir_is_int(condition, 0))
        return otherwise ? otherwise : ir_nothing(ctx);
    return ir_new_if(ctx, ctx->span,
                     (IrIf){.condition = condition, .then = then, .otherwise = otherwise});
}

const IrNode *ir_let(IrContext *ctx, const IrVar *var, const IrNode *value, const IrNode *body) {
    return ir_new_let(ctx, ctx->span, (IrLet){.value = value, .var = var, .body = body});
}

const IrNode *ir_allocate(IrContext *ctx, const IrBuffer *buffer, const IrNode *body) {
    return ir_new_allocate(ctx, ctx->span, (IrAllocate){.buffer = buffer, .body = body});
}

const IrNode *ir_evaluate(IrContext *ctx, const IrNode *value) {
    return ir_new_evaluate(ctx, ctx->span, (IrEvaluate){.value = value});
}

const IrAxis *ir_stage_axis(IrContext *ctx, const char *name, IrAxisKind kind,
                            const IrNode *extent) {
    DType dtype = ir_dtype(extent);
    const char *axis_name = arena_format(ctx->arena, "v_%s", name);
    IrAxis axis = {.min = ir_int(ctx, dtype, 0),
                   .extent = extent,
                   .axis_kind = kind,
                   .value = IR_NODE(ir_scalar_var(ctx, name, dtype)),
                   .var = ir_scalar_var(ctx, axis_name, dtype)};
    return ir_as_axis(ir_new_axis(ctx, ctx->span, axis));
}

IrList ir_axis_vars(IrContext *ctx, IrList axes) {
    IrVector vars = {0};
    IR_EACH (IrAxis, axis, axes)
        ir_push(ctx, &vars, IR_NODE(axis->var));
    return ir_finish(vars);
}

const IrNode *ir_stage(IrContext *ctx, const char *name, IrList axes, const IrNode *init,
                       const IrNode *body) {
    const IrNode *nest = ir_new_block(
        ctx, ctx->span, (IrBlock){.name = name, .axes = axes, .init = init, .body = body});
    for (int i = axes.count - 1; i >= 0; i--) {
        const IrAxis *axis = ir_as_axis(axes.items[i]);
        nest = ir_loop(ctx, IR_LOOP_SERIAL, ir_as_var(axis->value), axis->extent, nest);
    }
    return nest;
}

IrKernelBody ir_open_body(IrContext *ctx, const IrNode *body) {
    IrVector buffers = {0};
    for (const IrAllocate *allocate;
         (allocate = ir_as_allocate(body)) && !allocate->attributes.count;) {
        ir_push(ctx, &buffers, IR_NODE(allocate->buffer));
        body = allocate->body;
    }
    return (IrKernelBody){ir_finish(buffers), ir_statements(ctx, body)};
}

const IrNode *ir_close_body(IrContext *ctx, IrKernelBody body) {
    const IrNode *statement = ir_sequence(ctx, body.statements);
    for (int i = body.buffers.count - 1; i >= 0; i--)
        statement = ir_allocate(ctx, ir_as_buffer(body.buffers.items[i]), statement);
    return statement;
}
