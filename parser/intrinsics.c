/* Calls of intrinsics: those of ir/intrinsics/intrinsic.h, and those that irc only reads and
 * prints. */
#include <string.h>

#include "ir/intrinsics/index_check.h"
#include "ir/traversal/rewrite.h"
#include "parser/builtin.h"

/* How the dtype of a foreign intrinsic follows from its arguments, which are all that is printed.
 */
typedef enum {
    IS_HANDLE,
    IS_INT32,
    IS_BOOL,
    NAMED_FIRST,
    NAMED_LAST,
    LIKE_FIRST,
    LIKE_SECOND
} Result;

static const char *const foreign_names[] = {
    [IS_HANDLE] = "start_profile_intrinsic end_profile_intrinsic make_filled_simdgroup_matrix "
                  "create_barriers lookup_param handle_add_byte_offset",
    [IS_INT32] = "call_packed call_cpacked call_packed_lowered call_cpacked_lowered vscale "
                 "tvm_call_packed tvm_storage_sync tvm_struct_set anylist_setitem_call_packed "
                 "anylist_setitem_call_cpacked q_multiply_shift q_multiply_shift_per_axis dp4a "
                 "tvm_warp_activemask",
    [IS_BOOL] = "isnullptr ignore_loop_partition",
    [NAMED_FIRST] = "type_annotation call_intrin call_llvm_intrin call_llvm_pure_intrin "
                    "get_active_lane_mask vectorlow vectorhigh vectorcombine mma_store mma_fill",
    [NAMED_LAST] = "tvm_struct_get",
    [LIKE_FIRST] = "ldexp",
    [LIKE_SECOND] = "tvm_warp_shuffle tvm_warp_shuffle_up tvm_warp_shuffle_down "
                    "tvm_warp_shuffle_xor",
};

/* Any name in these families is accepted, with its dtype first if it has one. */
static const char *const foreign_prefixes[] = {
    "tvm_", "ptx_", "ptx.", "cuda.", "metal.", "nvshmem.", "simdgroup_", "anylist_", "TVMBackend"};

static const IrNode *argument(Translator *self, Value value) {
    bool is_scalar = value_is_number(value) || ir_as_region(value_node(value));
    return is_scalar ? convert_scalar(self, value) : convert_plain(self, value);
}

static const IrNode *dtype_string(IrContext *ctx, Value dtype) {
    return ir_string(ctx, dtype_name(ctx->arena, value_dtype(ctx, dtype, DTYPE_VOID)));
}

static Value dtype_keyword(Translator *self, const Call *call) {
    Value dtype = {0};
    VECTOR_EACH (const Keyword, keyword, call->keywords) {
        if (strcmp(keyword->name, "dtype") != 0)
            ir_fail(self->ctx, keyword->span, "pass the arguments of %s by position", call->path);
        dtype = keyword->value;
    }
    return dtype;
}

static DType foreign_dtype(Result result, IrList arguments) {
    int position = result == NAMED_LAST ? arguments.count - 1 : result == LIKE_SECOND;
    const IrNode *source =
        position >= 0 && position < arguments.count ? arguments.items[position] : NULL;
    DType dtype = DTYPE_HANDLE;
    if (result == IS_INT32 || result == IS_BOOL || (result == NAMED_FIRST && !source))
        return result == IS_BOOL ? DTYPE_BOOL : DTYPE_INT32;
    if (result >= LIKE_FIRST && source && ir_is_scalar(source))
        return ir_dtype(source);
    bool is_named = result != IS_HANDLE && ir_as_string(source) &&
                    dtype_parse(ir_as_string(source)->text, &dtype);
    return is_named ? dtype : DTYPE_HANDLE;
}

static Value foreign_call(IrContext *ctx, const char *name, Result result, IrList arguments) {
    IrIntrinsic draft = {.intrinsic = IR_INTRINSIC_OTHER, .name = name, .arguments = arguments};
    draft.node.type = ir_scalar_type(ctx, foreign_dtype(result, arguments));
    return VALUE_OF(ir_new_intrinsic(ctx, ctx->span, draft));
}

static Value foreign(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    IrVector given = {0};
    VECTOR_EACH (const Value, value, call->rest)
        ir_push(ctx, &given, argument(self, *value));
    IrList arguments = ir_finish(given);
    Value dtype = dtype_keyword(self, call);
    if (value_is_given(dtype) && (call->variant == NAMED_FIRST || call->variant == NAMED_LAST))
        arguments =
            ir_list_insert(ctx, arguments, call->variant == NAMED_LAST ? arguments.count : 0,
                           dtype_string(ctx, dtype));
    return foreign_call(ctx, call->path + 2, call->variant, arguments);
}

/* T.reinterpret and the calls of C functions state their dtype first, or with a keyword. */
static Value typed(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    Value dtype = dtype_keyword(self, call);
    int first = !value_is_given(dtype);
    if (call->rest.count <= first)
        ir_fail(ctx, call->span, "%s takes a dtype and then its arguments", call->path);
    DType result = value_dtype(ctx, first ? call->rest.items[0] : dtype, DTYPE_VOID);
    IrVector arguments = {0};
    for (int i = first; i < call->rest.count; i++)
        ir_push(ctx, &arguments, argument(self, call->rest.items[i]));
    return VALUE_OF(ir_typed_intrinsic(ctx, call->variant, result, ir_finish(arguments)));
}

/* A buffer or a slice stands for its first element. */
static Value on_element(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    const IrNode *element = value_node(call->arguments[0]);
    if (!ir_as_load(element)) {
        const IrRegion *region = access_region(self, call->arguments[0]);
        IrVector indices = {0};
        IR_EACH (IrRange, range, region->ranges)
            ir_push(ctx, &indices, range->min);
        element = ir_load(ctx, region->buffer, ir_finish(indices));
    }
    DType result = call->variant == IR_INTRINSIC_ADDRESS_OF ? DTYPE_HANDLE : DTYPE_VOID;
    return VALUE_OF(ir_typed_intrinsic(ctx, call->variant, result, IR_LIST(ctx, element)));
}

static Value thread_count(Translator *self, const Call *call) {
    return VALUE_OF(ir_typed_intrinsic(self->ctx, call->variant, DTYPE_INT64, IR_EMPTY));
}

static Value unary(Translator *self, const Call *call) {
    IrIntrinsicKind kind = call->variant;
    const IrNode *value = convert_scalar(self, call->arguments[0]);
    bool rounds = kind >= IR_INTRINSIC_FLOOR && kind <= IR_INTRINSIC_NEARBYINT;
    if (rounds && !dtype_is_float(ir_dtype(value)))
        return VALUE_OF(value);
    return VALUE_OF(ir_math(self->ctx, kind, value));
}

static Value binary(Translator *self, const Call *call) {
    const IrNode *operands[2];
    convert_pair(self, call->arguments, operands);
    return VALUE_OF(ir_intrinsic(self->ctx, call->variant, ir_list(self->ctx, operands, 2)));
}

static Value multiply_add(Translator *self, const Call *call) {
    const IrNode *operands[3];
    convert_pair(self, call->arguments, operands);
    operands[2] = convert_scalar(self, call->arguments[2]);
    return VALUE_OF(ir_intrinsic(self->ctx, call->variant, ir_list(self->ctx, operands, 3)));
}

static Value checked_index(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    if (call->arguments[3].kind != VALUE_STRING)
        value_reject(ctx, call->arguments[3], "a string");
    IrIndexCheck check = {
        convert_scalar(self, call->arguments[0]), convert_scalar(self, call->arguments[1]),
        !ir_is_int(convert_scalar(self, call->arguments[2]), false), call->arguments[3].text};
    return VALUE_OF(ir_checked_index(ctx, check));
}

/* Spells out A.access_ptr("rw") as TVM does. */
static Value access_pointer(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    const IrBuffer *buffer = ir_as_buffer(value_node(call->arguments[0]));
    Value mask = call->arguments[1], offset = call->arguments[4], extent = call->arguments[5];
    if (!buffer)
        value_reject(ctx, call->arguments[0], "a buffer");
    int64_t bits = mask.kind == VALUE_STRING
                       ? !!strchr(mask.text, 'r') + 2 * !!strchr(mask.text, 'w')
                       : value_integer(ctx, mask, 0, 3);
    const IrNode *start = buffer->offset ? buffer->offset : ir_int(ctx, DTYPE_INT32, 0);
    if (value_is_given(offset))
        start = ir_add(ctx, start, convert_dimension(self, offset));
    const IrNode *count =
        value_is_given(extent) ? convert_dimension(self, extent) : ir_product(ctx, buffer->shape);
    IrList element = IR_LIST(ctx, ir_string(ctx, dtype_name(ctx->arena, buffer->dtype)));
    return foreign_call(ctx, "tvm_access_ptr", IS_HANDLE,
                        IR_LIST(ctx,
                                foreign_call(ctx, "type_annotation", NAMED_FIRST, element).node,
                                &buffer->data->node, start, count, ir_int(ctx, DTYPE_INT32, bits)));
}

/* A promise that irc has no use for. */
static Value assumption(Translator *self, const Call *call) {
    convert_condition(self, call->arguments[0]);
    return VALUE_OF(ir_int(self->ctx, DTYPE_INT32, 0));
}

/* Any value will do. */
static Value undefined(Translator *self, const Call *call) {
    return VALUE_OF(ir_int(self->ctx, value_dtype(self->ctx, call->arguments[0], DTYPE_INT32), 0));
}

/* T.Let(body, where={x: value}) is the body with the value in place of x. */
static Value let_expression(Translator *self, const Call *call) {
    IrContext *ctx = self->ctx;
    Value where = call->arguments[1];
    if (where.kind != VALUE_DICTIONARY || where.items.count != 2 ||
        !ir_as_var(value_node(where.items.items[0])))
        value_reject(ctx, where, "a dictionary from one variable to its value");
    const IrNode *var = where.items.items[0].node, *body = convert_scalar(self, call->arguments[0]),
                 *value = convert_scalar(self, where.items.items[1]);
    if (!ir_is_scalar(var) || value->effects & IR_HAS_EFFECT ||
        (body->effects & IR_HAS_EFFECT && !ir_is_pure(value)))
        ir_fail(ctx, call->span, "T.Let binds a number, and holds no call that has an effect");
    return VALUE_OF(ir_substitute(ctx, body, var, value));
}

const Builtin intrinsic_builtins[] = {
    {"T.reinterpret", "* **", typed, ANYWHERE, IR_INTRINSIC_REINTERPRET},
    {"T.call_extern", "* **", typed, ANYWHERE, IR_INTRINSIC_CALL_EXTERN},
    {"T.call_pure_extern", "* **", typed, ANYWHERE, IR_INTRINSIC_CALL_PURE_EXTERN},
    {"T.address_of", "element dtype?", on_element, ANYWHERE, IR_INTRINSIC_ADDRESS_OF},
    {"T.prefetch_element", "element", on_element, ANYWHERE, IR_INTRINSIC_PREFETCH},
    {"T.thread_count", "", thread_count, ANYWHERE, IR_INTRINSIC_THREAD_COUNT},
    {"T.fma", "x y z dtype?", multiply_add, ANYWHERE, IR_INTRINSIC_FMA},
    {"T.vector_dot", "x y totals", multiply_add, ANYWHERE, IR_INTRINSIC_DOT},
    {"T.checked_index", "index extent wraps subject", checked_index, ANYWHERE},
    {"T.assume", "cond", assumption, ANYWHERE},
    {"T.undef", "dtype?", undefined, ANYWHERE},
    {"T.Let", "expr where", let_expression, ANYWHERE},
    {"T.power", "x y dtype?", binary, ANYWHERE, IR_INTRINSIC_POW},
    {".access_ptr", "buffer access_mask ptr_type? content_lanes? offset? extent?", access_pointer},
    {0},
};

bool intrinsic_find_builtin(const char *path, Builtin *builtin) {
    const char *name = path + 2;
    IrIntrinsicKind kind = ir_find_intrinsic(name);
    if (kind != IR_INTRINSIC_OTHER) {
        *builtin = ir_intrinsic_info(kind)->arity == 1
                       ? (Builtin){path, "x dtype?", unary, ANYWHERE, kind}
                       : (Builtin){path, "x|x1 y|x2 dtype?", binary, ANYWHERE, kind};
        return true;
    }
    *builtin = (Builtin){path, "* **", foreign};
    for (; builtin->variant < COUNT_OF(foreign_names); builtin->variant++)
        if (words_contain(foreign_names[builtin->variant], name))
            return true;
    builtin->variant = strncmp(name, "tvm_", 4) == 0 ? IS_HANDLE : NAMED_FIRST;
    for (int i = 0; i < COUNT_OF(foreign_prefixes); i++)
        if (strncmp(name, foreign_prefixes[i], strlen(foreign_prefixes[i])) == 0)
            return true;
    return false;
}
