/* Checks values against types, and binds symbolic variables. What is already known at compile time
 * costs nothing; the runtime checks the constant part of the rest, and inline code the symbolic. */
#include "codegen/llvm/host.h"

#include "ir/print.h"
#include "ir/statement.h"
#include "ir/traversal/walk.h"

/* A leaf that has been opened, and whose symbolic dimensions are still to be compared. */
typedef struct {
    Pattern pattern;
    LlvmValues shape, strides;
} Pending;

typedef struct {
    Emitter *emitter;
    VECTOR(Pending) pending;
} Matcher;

static ValueKind kind_of(const Pattern *pattern) {
    static const ValueKind kinds[] = {[IR_TYPE_SCALAR] = VALUE_SCALAR,
                                      [IR_TYPE_TENSOR] = VALUE_TENSOR,
                                      [IR_TYPE_SHAPE] = VALUE_SHAPE,
                                      [IR_TYPE_TUPLE] = VALUE_TUPLE,
                                      [IR_TYPE_CALLABLE] = VALUE_CLOSURE};
    return pattern->buffer && pattern->buffer->strides.count ? VALUE_STRIDED
                                                             : kinds[pattern->type->type_kind];
}

static const char *describe(IrContext *ctx, const IrType *type) {
    if (type->type_kind == IR_TYPE_TENSOR && type->has_shape && !dtype_is_void(type->dtype))
        return arena_format(ctx->arena, "%s with shape %s", dtype_name(ctx->arena, type->dtype),
                            ir_show_list(ctx, type->shape));
    if (type->type_kind == IR_TYPE_TUPLE)
        return arena_format(ctx->arena, "a tuple of %d", type->fields.count);
    return ir_show(ctx, &type->node);
}

static LLVMValueRef expectation(Emitter *emitter, const Pattern *pattern) {
    const IrType *type = pattern->type;
    LlvmValues shape = {0};
    IR_EACH (IrNode, extent, type->shape)
        VECTOR_PUSH(emitter->ctx->arena, &shape, emit_int64(emitter, ir_int_or(extent, -1)));
    int count = type->type_kind == IR_TYPE_TUPLE      ? type->fields.count
                : type->type_kind == IR_TYPE_CALLABLE ? -1
                                                      : type->rank;
    return emit_record(
        emitter,
        LLVM_VALUES(emit_int64(emitter, kind_of(pattern)), host_dtype_bits(emitter, type->dtype),
                    emit_int64(emitter, count),
                    shape.count ? emit_record(emitter, shape) : LLVMConstNull(emitter->pointer),
                    emit_string(emitter, pattern->subject),
                    emit_string(emitter, describe(emitter->ctx, type))));
}

static LLVMValueRef checked_box(Emitter *emitter, const Pattern *pattern) {
    LLVMValueRef box = host_box(emitter, pattern->value);
    host_runtime(emitter, "expect", emitter->nothing,
                 LLVM_VALUES(box, expectation(emitter, pattern)));
    return box;
}

static void bind_symbol(Emitter *emitter, const IrNode *symbol, LLVMValueRef value, DType dtype) {
    /* The types of a PrimFunc's parameters widen its 32-bit variables. */
    if (ir_as_cast(symbol))
        symbol = ir_as_cast(symbol)->value;
    if (!ir_as_var(symbol) || map_has(&emitter->frame.values, symbol))
        return;
    map_put(emitter->ctx->arena, &emitter->frame.values, symbol,
            emit_conversion(emitter, value, dtype, ir_dtype(symbol)));
    ir_push(emitter->ctx, &emitter->frame.symbols, symbol);
}

static const HostValue *open_scalar(Matcher *matcher, Pattern pattern) {
    Emitter *emitter = matcher->emitter;
    const HostValue *value = pattern.value;
    DType dtype = pattern.type->dtype;
    LLVMValueRef number;
    if (dtype_is_handle(dtype) && value->kind != VALUE_SCALAR) {
        number = value->box
                     ? emit_load_at(emitter, emitter->pointer, value->box, offsetof(Value, data))
                     : value->data;
        number = number ? number : LLVMConstNull(emitter->pointer);
    } else if (value->kind == VALUE_SCALAR) {
        number = emit_conversion(emitter, value->data, value->dtype, dtype);
    } else if (dtype_is_float(dtype) || dtype.lanes > 1) {
        LLVMValueRef box = host_readable_box(emitter, checked_box(emitter, &pattern));
        LLVMValueRef data = emit_load_at(emitter, emitter->pointer, box, offsetof(Value, data));
        number = emit_from_memory(
            emitter, emit_load_at(emitter, emit_memory_type(emitter, dtype), data, 0), dtype);
    } else {
        LLVMValueRef box = host_readable_box(emitter, checked_box(emitter, &pattern));
        number = emit_conversion(emitter,
                                 emit_runtime_call(emitter, "read_int", emitter->int64,
                                                   LLVM_VALUES(box, emit_int64(emitter, 0))),
                                 DTYPE_INT64, dtype);
    }
    pattern.value = host_scalar(emitter, dtype, number);
    if (pattern.var)
        bind_symbol(emitter, pattern.var, number, dtype);
    if (pattern.type->value && dtype_is_integer(dtype)) {
        bind_symbol(emitter, pattern.type->value, number, dtype);
        VECTOR_PUSH(emitter->ctx->arena, &matcher->pending, (Pending){.pattern = pattern});
    }
    return pattern.value;
}

static bool is_known_to_fit(const HostValue *value, const IrType *type) {
    return value->kind == (type->type_kind == IR_TYPE_TENSOR ? VALUE_TENSOR : VALUE_SHAPE) &&
           (type->rank < 0 || type->rank == value->shape.count) &&
           (dtype_is_void(type->dtype) || dtype_equal(type->dtype, value->dtype));
}

static LlvmValues load_shape(Emitter *emitter, LLVMValueRef box, const IrType *type) {
    LlvmValues shape = {0};
    LLVMValueRef extents = NULL;
    for (int i = 0; i < type->rank; i++) {
        int64_t literal = type->has_shape ? ir_int_or(type->shape.items[i], -1) : -1;
        if (literal < 0 && !extents)
            extents = emit_load_at(emitter, emitter->pointer, box, offsetof(Value, shape));
        VECTOR_PUSH(emitter->ctx->arena, &shape,
                    literal >= 0 ? emit_int64(emitter, literal)
                                 : emit_load_at(emitter, emitter->int64, extents, (size_t)i * 8));
    }
    return shape;
}

static void open_buffer(Emitter *emitter, Pending *leaf, LLVMValueRef box) {
    const IrBuffer *buffer = leaf->pattern.buffer;
    for (int i = 0; i < buffer->strides.count; i++) {
        LLVMValueRef stride = emit_runtime_call(emitter, "stride", emitter->int64,
                                                LLVM_VALUES(box, emit_int64(emitter, i)));
        VECTOR_PUSH(emitter->ctx->arena, &leaf->strides, stride);
        bind_symbol(emitter, buffer->strides.items[i], stride, DTYPE_INT64);
    }
    /* A tensor's pointer is already that of its first element. */
    if (buffer->offset)
        bind_symbol(emitter, buffer->offset, emit_int64(emitter, 0), DTYPE_INT64);
}

static const HostValue *open_array(Matcher *matcher, Pattern pattern) {
    Emitter *emitter = matcher->emitter;
    const IrType *type = pattern.type;
    Pending leaf = {.shape = pattern.value->shape};
    LLVMValueRef box = NULL;
    if (!is_known_to_fit(pattern.value, type) || kind_of(&pattern) == VALUE_STRIDED) {
        box = checked_box(emitter, &pattern);
        leaf.shape = load_shape(emitter, box, type);
        HostValue opened = {.kind = VALUE_SHAPE, .shape = leaf.shape};
        if (type->type_kind == IR_TYPE_TENSOR)
            opened = (HostValue){
                .kind = VALUE_TENSOR,
                .dtype = type->dtype,
                .shape = leaf.shape,
                .data = emit_load_at(emitter, emitter->pointer, box, offsetof(Value, data))};
        bool is_whole =
            type->rank >= 0 && (opened.kind == VALUE_SHAPE || !dtype_is_void(type->dtype));
        pattern.value = is_whole ? host_value(emitter, opened) : host_boxed(emitter, box);
    }
    leaf.pattern = pattern;
    for (int i = 0; i < type->shape.count; i++)
        bind_symbol(emitter, type->shape.items[i], leaf.shape.items[i], DTYPE_INT64);
    if (pattern.buffer)
        open_buffer(emitter, &leaf, box);
    VECTOR_PUSH(emitter->ctx->arena, &matcher->pending, leaf);
    return pattern.value;
}

static const HostValue *open_value(Matcher *matcher, Pattern pattern);

static const HostValue *open_tuple(Matcher *matcher, Pattern pattern) {
    Emitter *emitter = matcher->emitter;
    Arena *arena = emitter->ctx->arena;
    IrList types = pattern.type->fields;
    LLVMValueRef boxes = NULL;
    if (pattern.value->kind != VALUE_TUPLE || pattern.value->fields.count != types.count)
        boxes = emit_load_at(emitter, emitter->pointer, checked_box(emitter, &pattern),
                             offsetof(Value, data));
    HostValues fields = {0};
    for (int i = 0; i < types.count; i++) {
        Pattern field = {
            .value = boxes ? host_boxed(emitter, emit_load_at(emitter, emitter->pointer, boxes,
                                                              (size_t)i * 8))
                           : pattern.value->fields.items[i],
            .type = ir_as_type(types.items[i]),
            .subject = i < pattern.field_subjects.count
                           ? pattern.field_subjects.items[i]
                           : arena_format(arena, "field %d of %s", i, pattern.subject)};
        const HostValue *opened = open_value(matcher, field);
        VECTOR_PUSH(arena, &fields, opened);
    }
    return host_tuple(emitter, fields);
}

static const HostValue *open_value(Matcher *matcher, Pattern pattern) {
    switch (pattern.type->type_kind) {
    case IR_TYPE_SCALAR:
        return open_scalar(matcher, pattern);
    case IR_TYPE_TENSOR:
    case IR_TYPE_SHAPE:
        return open_array(matcher, pattern);
    case IR_TYPE_TUPLE:
        return open_tuple(matcher, pattern);
    case IR_TYPE_OBJECT:
    case IR_TYPE_CALLABLE:
        break;
    }
    return pattern.value;
}

/* The value of a dimension, or `actual` if it uses a variable that only other values bind. */
static LLVMValueRef wanted(Emitter *emitter, const IrNode *extent, LLVMValueRef actual) {
    if (!ir_as_int(extent))
        IR_EACH (IrNode, var, ir_free_variables(emitter->ctx, extent))
            if (!map_has(&emitter->frame.values, var))
                return actual;
    return emit_size(emitter, extent);
}

static LLVMValueRef equals(Emitter *emitter, LLVMValueRef a, LLVMValueRef b) {
    return a == b ? LLVMConstAllOnes(emitter->int1)
                  : LLVMBuildICmp(emitter->builder, LLVMIntEQ, a, b, "");
}

static void check_number(Emitter *emitter, const Pattern *pattern, const char *format,
                         LLVMValueRef actual, const IrNode *expected, LLVMValueRef is_excused) {
    LLVMValueRef value = wanted(emitter, expected, actual), holds = equals(emitter, actual, value);
    if (value != actual)
        emit_check(emitter,
                   is_excused ? LLVMBuildOr(emitter->builder, holds, is_excused, "") : holds,
                   pattern->subject, format, LLVM_VALUES(actual, value));
}

static void compare(Emitter *emitter, const Pending *leaf) {
    const Pattern *pattern = &leaf->pattern;
    const HostValue *value = pattern->value;
    if (value->kind == VALUE_SCALAR) {
        check_number(emitter, pattern, " is %ld, but must be %ld",
                     emit_conversion(emitter, value->data, value->dtype, DTYPE_INT64),
                     pattern->type->value, NULL);
        return;
    }
    LlvmValues shape = {0};
    LLVMValueRef always = LLVMConstAllOnes(emitter->int1), holds = always;
    for (int i = 0; i < pattern->type->shape.count; i++) {
        LLVMValueRef extent = wanted(emitter, pattern->type->shape.items[i], leaf->shape.items[i]);
        VECTOR_PUSH(emitter->ctx->arena, &shape, extent);
        if (extent != leaf->shape.items[i])
            holds = LLVMBuildAnd(emitter->builder, holds,
                                 equals(emitter, extent, leaf->shape.items[i]), "");
    }
    if (holds != always) {
        LLVMBasicBlockRef rest = emit_begin_failure(emitter, holds);
        LLVMValueRef box = host_box(emitter, value), extents = emit_array(emitter, shape);
        host_runtime(emitter, "mismatch", emitter->nothing,
                     LLVM_VALUES(box, expectation(emitter, pattern), extents));
        emit_end_failure(emitter, rest);
    }
    for (int i = 0; i < leaf->strides.count; i++)
        check_number(emitter, pattern, " has a stride of %ld where it must have %ld",
                     leaf->strides.items[i], pattern->buffer->strides.items[i],
                     LLVMBuildICmp(emitter->builder, LLVMIntSLE, leaf->shape.items[i],
                                   emit_int64(emitter, 1), ""));
}

HostValues host_match_all(Emitter *emitter, Patterns patterns) {
    Matcher matcher = {.emitter = emitter};
    HostValues values = {0};
    VECTOR_EACH (const Pattern, pattern, patterns) {
        const HostValue *value = open_value(&matcher, *pattern);
        VECTOR_PUSH(emitter->ctx->arena, &values, value);
    }
    VECTOR_EACH (const Pending, leaf, matcher.pending)
        compare(emitter, leaf);
    return values;
}

const HostValue *host_match(Emitter *emitter, const HostValue *value, const IrType *type,
                            const char *subject) {
    HostValues values = host_match_all(
        emitter, (Patterns){&(Pattern){.value = value, .type = type, .subject = subject}, 1, 0});
    IR_ASSERT(values.count);
    return values.items[0];
}
