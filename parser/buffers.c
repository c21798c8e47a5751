/* The T.* functions that describe, allocate and access buffers. */
#include <string.h>

#include "parser/builtin.h"

#define DESCRIPTION \
    "dtype? data? strides? elem_offset? scope? align? offset_factor? buffer_type? " \
    "axis_separators? annotations? layout?"
enum { SHAPE, DTYPE, DATA, STRIDES, OFFSET, SCOPE, ALIGN, OFFSET_FACTOR, ANNOTATIONS = 10, LAYOUT };

static const IrBuffer *commit(IrContext *ctx, IrBuffer draft) {
    return ir_as_buffer(ir_new_buffer(ctx, ctx->span, draft));
}

static const IrVar *data_pointer(Translator *self, Value data) {
    const IrNode *pointer = convert_scalar(self, data);
    if (!dtype_is_handle(ir_dtype(pointer)) || (!ir_as_var(pointer) && !self->tir.suite))
        value_reject(self->ctx, data, "a pointer, such as A.data");
    return ir_as_var(ir_as_var(pointer) ? pointer : tir_let(self, "data", pointer));
}

/* A buffer that `is_matched` takes its offset from what it is matched to, if it has a factor. */
static IrBuffer describe(Translator *self, const char *name, const Value *given, bool is_matched) {
    IrContext *ctx = self->ctx;
    if (value_is_given(given[LAYOUT]) && given[LAYOUT].kind != VALUE_STRING)
        ir_fail(ctx, given[LAYOUT].span, "layouts belong to TIRx, which irc does not read");
    const IrVar *data = value_is_given(given[DATA]) ? data_pointer(self, given[DATA]) : NULL;
    const char *scope = value_is_given(given[SCOPE]) ? value_string(ctx, given[SCOPE]) : "";
    if (!*scope)
        scope = data ? data->node.type->device : NULL;
    IrList shape = convert_shape(self, given[SHAPE]);
    IrBuffer draft =
        *ir_buffer(ctx, name, value_dtype(ctx, given[DTYPE], DTYPE_FLOAT32), shape, scope);
    draft.data = data ? data : draft.data;
    draft.strides = convert_shape(self, given[STRIDES]);
    if (value_is_given(given[ALIGN]))
        draft.alignment = (int)value_integer(ctx, given[ALIGN], -1, INT32_MAX);
    if (draft.alignment < 0 || draft.alignment == 64)
        draft.alignment = 0;
    if (value_is_given(given[OFFSET_FACTOR]))
        draft.offset_factor = (int)value_integer(ctx, given[OFFSET_FACTOR], 0, INT32_MAX);
    if (value_is_given(given[OFFSET]))
        draft.offset = convert_dimension(self, given[OFFSET]);
    else if (is_matched && draft.offset_factor)
        draft.offset = IR_NODE(ir_scalar_var(ctx, arena_format(ctx->arena, "%s_elem_offset", name),
                                             shape.count ? ir_dtype(shape.items[0]) : DTYPE_INT32));
    if (ir_is_int(draft.offset, 0)) {
        draft.offset = NULL;
        draft.offset_factor = 0;
    }
    return draft;
}

static void allocate(Translator *self, const IrBuffer *buffer, Value annotations) {
    TIR_OPEN(self, IR_ALLOCATE, IrAllocate, .buffer = buffer,
             .attributes = convert_entries(self, IR_EMPTY, annotations));
}

/* A buffer that directly follows its T.allocate, and covers it, becomes the allocation itself. */
static bool adopt_allocation(Translator *self, const IrBuffer *buffer) {
    const IrVector *suite = self->tir.suite;
    const IrAllocate *last = suite->count ? ir_as_allocate(suite->items[suite->count - 1]) : NULL;
    const IrBuffer *raw = self->tir.raw_buffer;
    if (!last || last->body || last->buffer != raw || raw->data != buffer->data ||
        !dtype_equal(raw->dtype, buffer->dtype) || !ir_list_same(raw->shape, buffer->shape) ||
        raw->scope != buffer->scope || buffer->strides.count || buffer->offset)
        return false;
    ((IrAllocate *)last)->buffer = buffer; /* It is still a draft. */
    return true;
}

enum { AS_STATEMENT, IN_BLOCK_IF_OLDER, IN_BLOCK };

/* In a signature this describes a parameter; in a body it makes a view, or else new memory. */
static Value make_buffer(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    const Value *given = call->arguments;
    const IrVector *suite = self->tir.suite;
    const IrBuffer *buffer =
        commit(ctx, describe(self, call_target_name(call, "buffer"), given, !suite));
    if (!suite)
        return VALUE_OF(buffer);
    OpenBlock *block = self->tir.block;
    bool is_older = self->module->spelling == IR_SPELLING_0_21;
    bool belongs_to_block =
        (call->variant == IN_BLOCK || (call->variant == IN_BLOCK_IF_OLDER && is_older)) &&
        block->suite == suite && suite->count == 0 && !value_is_given(given[ANNOTATIONS]);
    if (value_is_given(given[DATA]) && call->variant == AS_STATEMENT) {
        if (!adopt_allocation(self, buffer))
            TIR_OPEN(self, IR_DECLARE, IrDeclare, .buffer = buffer);
    } else if (belongs_to_block) {
        ir_push(ctx, &block->allocations, IR_NODE(buffer));
    } else {
        allocate(self, buffer, given[ANNOTATIONS]);
    }
    return VALUE_OF(buffer);
}

static const IrBuffer *receiver(Translator *self, const Call *call) {
    const IrBuffer *buffer = ir_as_buffer(value_node(call->arguments[0]));
    if (!buffer)
        value_reject(self->ctx, call->arguments[0], "a buffer");
    return buffer;
}

/* Converts a count of elements of dtype `from` to one of dtype `to`. */
static Value rescaled(IrContext *ctx, const IrNode *count, DType from, DType to) {
    const IrNode *bits = ir_mul_int(ctx, count, from.bits * from.lanes);
    return VALUE_OF(ir_binary_int(ctx, IR_FLOOR_DIV, bits, to.bits * to.lanes));
}

/* A.view(m, n) gives A's memory another shape, and A.view("float16") another dtype. */
static Value view(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    const IrBuffer *source = receiver(self, call);
    bool is_retyped = call->rest.count == 1 && call->rest.items[0].kind == VALUE_STRING;
    Value given[LAYOUT + 1] = {
        [SHAPE] = is_retyped ? value_of_nodes(ctx, source->shape)
                             : value_of_list(ctx, call->span, call->rest),
        [DTYPE] = is_retyped ? call->rest.items[0]
                             : value_of_string(dtype_name(ctx->arena, source->dtype)),
        [DATA] = VALUE_OF(source->data),
        [OFFSET] = source->offset ? VALUE_OF(source->offset) : VALUE_NOTHING,
        [SCOPE] = value_of_string(source->scope),
    };
    DType dtype = value_dtype(ctx, given[DTYPE], DTYPE_VOID);
    if (source->strides.count || (is_retyped && (!source->shape.count || dtype_is_void(dtype))))
        ir_fail(ctx, call->span, "'%s' has no such view; use T.decl_buffer", source->name);
    if (is_retyped)
        given[SHAPE].items.items[source->shape.count - 1] =
            rescaled(ctx, ir_list_last(source->shape), source->dtype, dtype);
    if (is_retyped && source->offset)
        given[OFFSET] = rescaled(ctx, source->offset, source->dtype, dtype);
    return make_buffer(self, &(Call){.target = call->target, .arguments = given});
}

static Value allocate_in_scope(Translator *self, const Call *call) {
    Value given[LAYOUT + 1] = {call->arguments[0], call->arguments[1]};
    given[SCOPE] = value_of_string(call->path + strlen("T.alloc_"));
    return make_buffer(self, &(Call){.target = call->target, .arguments = given});
}

static const IrBuffer *raw_buffer(Translator *self, const Call *call, Value extents, Value scope) {
    Value given[LAYOUT + 1] = {extents, call->arguments[1], [SCOPE] = scope};
    const char *name = call_target_name(call, "memory");
    return commit(self->ctx, describe(self, name, given, false));
}

static Value allocate_raw(Translator *self, const Call *call) {
    const IrBuffer *buffer = raw_buffer(self, call, call->arguments[0], call->arguments[2]);
    allocate(self, buffer, call->arguments[4]);
    self->tir.raw_buffer = buffer;
    return VALUE_DEFINED(buffer->data);
}

/* A constant table becomes an allocation and the stores that fill it. */
static Value allocate_constant(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    ValueList items = value_items(ctx, call->arguments[0]);
    if (!ir_is_int(ir_product(ctx, convert_shape(self, call->arguments[2])), items.count))
        ir_fail(ctx, call->span, "these extents do not hold %d elements", items.count);
    const IrBuffer *buffer =
        raw_buffer(self, call, value_of_integer(ctx, call->span, items.count), VALUE_NOTHING);
    allocate(self, buffer, call->arguments[3]);
    for (int i = 0; i < items.count; i++)
        tir_add(self, ir_store(ctx, buffer, IR_LIST(ctx, ir_int(ctx, DTYPE_INT32, i)),
                               convert_scalar_for(self, items.items[i], buffer->dtype)));
    return VALUE_DEFINED(buffer->data);
}

static Value match_parameter(Translator *self, const Call *call, const IrVar *handle) {
    IrContext *ctx = self->ctx;
    TirState *tir = &self->tir;
    intptr_t position = map_get_int(&tir->parameter_positions, handle) - 1;
    if (position < 0 || !dtype_is_handle(ir_dtype(&handle->node)))
        value_reject(ctx, call->arguments[0], "a T.handle parameter, or part of a buffer");
    if (ir_as_buffer(tir->parameters.items[position]))
        ir_fail(ctx, call->span, "'%s' is already matched to the buffer '%s'", handle->name,
                ir_name(tir->parameters.items[position]));
    if (!value_is_given(call->arguments[1 + SHAPE]))
        ir_fail(ctx, call->span, "matching a parameter needs a shape");
    IrBuffer draft =
        describe(self, call_target_name(call, handle->name), call->arguments + 1, true);
    draft.handle_name = handle->name;
    return VALUE_OF(tir->parameters.items[position] = IR_NODE(commit(ctx, draft)));
}

static Value match_buffer(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    if (ir_as_var(value_node(call->arguments[0])))
        return match_parameter(self, call, ir_as_var(call->arguments[0].node));
    const IrRegion *source = access_region(self, call->arguments[0]);
    Value *given = call->arguments + 1;
    if (!value_is_given(given[SHAPE])) {
        IrVector extents = {0};
        IR_EACH (IrRange, range, source->ranges)
            ir_push(ctx, &extents, range->extent);
        given[SHAPE] = value_of_nodes(ctx, ir_finish(extents));
        given[DTYPE] = value_of_string(dtype_name(ctx->arena, source->buffer->dtype));
    }
    if (!value_is_given(given[SCOPE]))
        given[SCOPE] = value_of_string(source->buffer->scope);
    const IrBuffer *buffer =
        commit(ctx, describe(self, call_target_name(call, "part"), given, true));
    ir_push(ctx, &tir_header(self, call)->matches,
            ir_new_match(ctx, call->span, (IrMatch){.source = source, .buffer = buffer}));
    return VALUE_OF(buffer);
}

static IrLoad masked_element(Translator *self, const Call *call, Value predicate) {
    return (IrLoad){.buffer = receiver(self, call),
                    .indices = convert_scalars(self, call->arguments[1]),
                    .mask = value_is_given(predicate) ? convert_condition(self, predicate) : NULL};
}

/* As in TVM, a scalar index reads or writes as many elements as the value has lanes. */
static IrList widened(IrContext *ctx, IrLoad element, DType dtype) {
    int lanes = dtype.lanes / element.buffer->dtype.lanes, last = element.indices.count - 1;
    if (lanes <= 1 || last < 0 || ir_dtype(element.indices.items[last]).lanes > 1)
        return element.indices;
    const IrNode *base = element.indices.items[last];
    return ir_list_with(ctx, element.indices, last,
                        ir_ramp(ctx, base, ir_int(ctx, ir_dtype(base), 1), lanes));
}

static Value vector_load(Translator *self, const Call *call) {
    IrLoad load = masked_element(self, call, call->arguments[3]);
    load.indices = widened(self->ctx, load, value_dtype(self->ctx, call->arguments[2], DTYPE_VOID));
    return VALUE_OF(ir_new_load(self->ctx, call->span, load));
}

static Value vector_store(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    IrLoad element = masked_element(self, call, call->arguments[3]);
    const IrNode *value = convert_scalar_for(self, call->arguments[2], element.buffer->dtype);
    IrStore store =
        *ir_as_store(ir_store(ctx, element.buffer, widened(ctx, element, ir_dtype(value)), value));
    store.mask = element.mask;
    tir_add(self, ir_commit(ctx, &store.node));
    return VALUE_NOTHING;
}

const Builtin buffer_builtins[] = {
    {"T.Buffer T.buffer", "shape " DESCRIPTION, make_buffer, ANYWHERE, AS_STATEMENT},
    {"T.decl_buffer T.buffer_decl", "shape " DESCRIPTION, make_buffer, IN_TIR, AS_STATEMENT},
    {"T.alloc_buffer", "shape " DESCRIPTION, make_buffer, IN_TIR, IN_BLOCK_IF_OLDER},
    {"T.sblock_alloc_buffer", "shape " DESCRIPTION, make_buffer, IN_TIR, IN_BLOCK},
    {"T.alloc_local T.alloc_shared", "shape dtype?", allocate_in_scope, IN_TIR},
    {"T.allocate", "extents dtype scope? condition? annotations?", allocate_raw, IN_TIR},
    {"T.allocate_const", "data dtype extents annotations?", allocate_constant, IN_TIR},
    {"T.match_buffer", "param shape? " DESCRIPTION, match_buffer, IN_TIR},
    {".view", "buffer *", view, IN_TIR},
    {".vload", "buffer begin dtype? predicate?", vector_load},
    {".vstore", "buffer begin value predicate?", vector_store, IN_TIR},
    {0},
};
