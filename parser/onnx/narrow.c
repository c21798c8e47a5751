/* Element types that irc has no arithmetic for: float8, float4, and integers of 4 and 2 bits.
 *
 * A narrow tensor is a *stand-in*: a variable of that type which is never bound. Its *codes* are a
 * real tensor of the same shape, with the value of each integer or the bits of each float in a
 * byte. A weight stays packed as the file has it, and a formula unpacks it where it is used. */
#include <math.h>

#include "ir/traversal/rewrite.h"
#include "parser/onnx/importer.h"

typedef struct {
    const IrNode *bytes;
    bool is_packed; /* Otherwise `bytes` are the codes. */
} Held;

static DType code_dtype(DType dtype) { return dtype_is_signed(dtype) ? DTYPE_INT8 : DTYPE_UINT8; }

static const IrNode *stand_in(OnnxImporter *importer, const IrType *type, Held held) {
    IrContext *ctx = importer->ctx;
    const IrNode *var = IR_NODE(ir_var(ctx, "narrow", type));
    map_put(ctx->arena, &importer->narrow, var, arena_copy(ctx->arena, &held, sizeof held));
    return var;
}

static const IrNode *from_codes(OnnxNode *node, DType dtype, const IrNode *codes) {
    return stand_in(node->importer, ir_tensor_type(node->ctx, dtype, codes->type->shape),
                    (Held){codes});
}

/* The rows keep their shape if each fills whole bytes. */
Tensor onnx_narrow_bytes(IrContext *ctx, Tensor tensor) {
    int64_t per_byte = 8 / tensor.dtype.bits, count = tensor_element_count(&tensor);
    int64_t *shape = ARENA_ARRAY(ctx->arena, int64_t, tensor.rank + 1);
    if (per_byte > 1 && (!tensor.rank || tensor.shape[tensor.rank - 1] % per_byte)) {
        shape[0] = (count + per_byte - 1) / per_byte;
        return (Tensor){DTYPE_UINT8, 1, shape, tensor.data};
    }
    for (int axis = 0; axis < tensor.rank; axis++)
        shape[axis] = tensor.shape[axis] / (axis == tensor.rank - 1 ? per_byte : 1);
    return (Tensor){DTYPE_UINT8, tensor.rank, shape, tensor.data};
}

const IrNode *onnx_stored_narrow(OnnxImporter *importer, const Tensor *tensor,
                                 const IrNode *bytes) {
    return stand_in(importer, ir_constant(importer->ctx, tensor)->type,
                    (Held){bytes, .is_packed = tensor->dtype.bits < 8});
}

static const IrNode *viewed(OnnxNode *node, const IrNode *tensor, DType dtype) {
    IrContext *ctx = node->ctx;
    const IrNode *keyword = ir_entry(ctx, "dtype", onnx_dtype_argument(ctx, dtype));
    return ir_emit(onnx_builder(node), node->label,
                   op_call(ctx, "R.memory.view", IR_LIST(ctx, tensor), IR_LIST(ctx, keyword)));
}

/* An input of float8 is real, and no stand-in. */
static const IrNode *codes_of(OnnxNode *node, const IrNode *tensor) {
    const Held *held = map_get(&node->importer->narrow, tensor);
    if (!held || !held->is_packed)
        return held ? held->bytes : viewed(node, tensor, DTYPE_UINT8);
    IrList shape = tensor->type->shape;
    const IrNode *codes = ONNX(node, "R.unpack_bits($, $, $)", held->bytes,
                               (int)ir_dtype(tensor).bits, (bool)dtype_is_signed(ir_dtype(tensor)));
    if (ir_list_same(codes->type->shape, shape))
        return codes;
    return ONNX(node, "R.reshape(R.strided_slice($, [0], [0], [$]), $)", codes,
                ir_product(node->ctx, shape), shape);
}

const IrNode *onnx_output_value(OnnxImporter *importer, const char *name, const IrNode *value) {
    IrContext *ctx = importer->ctx;
    const Held *held = map_get(&importer->narrow, value);
    if (!held)
        return value;
    if (ir_dtype(value).bits < 8)
        ir_fail(ctx, IR_NO_SPAN,
                "the output '%s' is %s, and an output's elements must fill whole bytes",
                onnx_shown(ctx, name), dtype_name(ctx->arena, ir_dtype(value)));
    OnnxNode node = {.ctx = ctx, .importer = importer, .label = onnx_identifier(ctx, name)};
    return viewed(&node, held->bytes, ir_dtype(value));
}

/* ---- Moving elements ---- */

static bool holds_narrow(const IrType *type) {
    IR_EACH (IrType, field, type->fields)
        if (holds_narrow(field))
            return true;
    return type->type_kind == IR_TYPE_TENSOR && onnx_is_narrow(type->dtype);
}

static const IrNode *replace_by_codes(IrRewriter *rewriter, const IrNode *var) {
    return holds_narrow(var->type) ? codes_of(rewriter->state, var) : var;
}

const IrNode *onnx_emit_narrow(OnnxNode *node, const IrCall *call) {
    IrContext *ctx = node->ctx;
    const IrNode *value = &call->node;
    if (!call->op ||
        !(holds_narrow(value->type) || holds_narrow(ir_tuple(ctx, call->arguments)->type)))
        return NULL;
    if (!OP_IS_ANY(value, "R.reshape", "R.flatten", "R.expand_dims", "R.squeeze", "R.permute_dims",
                   "R.broadcast_to", "R.tile", "R.flip", "R.concat", "R.strided_slice", "R.take",
                   "R.gather_elements", "R.gather_nd", "R.where", "R.shape_of"))
        onnx_fail(node, "irc only casts, quantizes, dequantizes and moves narrow elements");
    IrRewriter rewriter = {.ctx = ctx, .state = node, .on = {[IR_VAR] = replace_by_codes}};
    IrVector operands = {0};
    IR_EACH (IrNode, operand, call->arguments)
        ir_push(ctx, &operands, ir_rewrite(&rewriter, operand));
    const IrNode *moved = onnx_emit(
        node, op_apply(ctx, value->span, call->op, ir_finish(operands), call->attributes));
    return holds_narrow(value->type) ? from_codes(node, ir_dtype(value), moved) : moved;
}

/* ---- Floats ---- */

/* The codes here are without the sign bit. A `nan` that equals that bit stands where -0 would. */
typedef struct {
    int code, fraction_bits, bias, largest, infinity, nan;
} Format;

static const Format *format_of(DType dtype) {
    static const Format formats[] = {
        {DTYPE_CODE_E4M3FN, 3, 7, 0x7E, .nan = 0x7F},
        {DTYPE_CODE_E4M3FNUZ, 3, 8, 0x7F, .nan = 0x80},
        {DTYPE_CODE_E5M2, 2, 15, 0x7B, .infinity = 0x7C, .nan = 0x7E},
        {DTYPE_CODE_E5M2FNUZ, 2, 16, 0x7F, .nan = 0x80},
        {DTYPE_CODE_E2M1, 1, 1, 0x7},
    };
    for (int i = 0; i < COUNT_OF(formats); i++)
        if (formats[i].code == dtype.code)
            return &formats[i];
    IR_UNREACHABLE();
}

enum { SINGLE_FRACTION = 23, SINGLE_BIAS = 127, DOUBLE_FRACTION = 52, DOUBLE_BIAS = 1023 };

/* Names the format's numbers for a formula. `_shift` and `_rebias` turn the bits of a normal number
 * into those of the real dtype. */
static const Format *name_format(OnnxNode *node, DType dtype, DType real) {
    const Format *format = format_of(dtype);
    bool is_double = real.bits == 64;
    ONNX(node,
         "_fraction = $; _sign = $; _largest = $; _nan = $; _step = $; _shift = $; _rebias = $",
         format->fraction_bits, 1 << (dtype.bits - 1), format->largest, format->nan,
         ldexp(1, 1 - format->bias - format->fraction_bits),
         (is_double ? DOUBLE_FRACTION : SINGLE_FRACTION) - format->fraction_bits,
         ((is_double ? DOUBLE_BIAS : SINGLE_BIAS) - format->bias) << format->fraction_bits);
    return format;
}

static const IrNode *decoded(OnnxNode *node, DType dtype, const IrNode *codes) {
    ONNX(node, "_code = R.astype($, 'int32'); _invalid = R.const(float('nan'), 'float32')", codes);
    if (dtype.code == DTYPE_CODE_E8M0)
        return ONNX(node,
                    "_real = R.reinterpret(R.maximum(_code << 23, R.const(1 << 22)), 'float32')\n"
                    "R.where(_code == 255, _invalid, _real)");
    const Format *format = name_format(node, dtype, DTYPE_FLOAT32);
    ONNX(node, "_size = _code & (_sign - 1)\n"
               "_real = R.where(_size < (1 << _fraction), R.astype(_size, 'float32') * _step,\n"
               "                R.reinterpret((_size + _rebias) << _shift, 'float32'))");
    if (format->nan)
        ONNX(node, "_real = R.where((_code == _nan) if _nan == _sign else (_size > _largest), "
                   "_invalid, _real)");
    if (format->infinity)
        ONNX(node, "_real = R.where(_size == $, R.const(float('inf'), 'float32'), _real)",
             format->infinity);
    return ONNX(node, "R.where(_code >= _sign, -_real, _real)");
}

static bool saturates(OnnxNode *node) {
    return !onnx_get(node, "saturate") || onnx_int(node, "saturate");
}

/* The codes, as wide integers, of the floats in `_real`, whose bits are in `_bits`. Ties go to
 * even. */
static const IrNode *encoded(OnnxNode *node, DType dtype) {
    const Format *format = name_format(node, dtype, ir_dtype(onnx_get(node, "_real")));
    bool is_held = saturates(node) || !format->nan;
    ONNX(node,
         "_size = R.clip(R.abs(_real), 0, $); _cut = R.reinterpret(_size, _bits.dtype)\n"
         "_normal = (_cut + ((1 << (_shift - 1)) - 1) + ((_cut >> _shift) & 1)) >> _shift\n"
         "_least = _step * (1 << _fraction)\n"
         "_small = R.round(R.where(_size < _least, _size, R.const(0, _size.dtype)) / _step)\n"
         "_code = R.where(_size < _least, R.astype(_small, _bits.dtype), _normal - _rebias)\n"
         "_code = R.clip(_code, 0, $)",
         2 * dtype_largest_float(dtype), format->largest + !is_held);
    /* Until opset 24, a format without -0 does not saturate an infinity. */
    enum { SATURATES_INFINITY = 24 };
    ONNX(node,
         "_is_lost = (not R.isfinite(_real)) if _nan == _sign and $ else R.isnan(_real)\n"
         "_code = R.where(_is_lost, R.const(_nan if _nan else _largest, _bits.dtype), _code)\n"
         "_is_negative = ((_bits < 0) and (_code != 0)) if _nan == _sign else (_bits < 0)",
         (bool)(node->opset < SATURATES_INFINITY));
    return ONNX(node, "R.where(_is_negative, _code | _sign, _code)");
}

/* The same for E8M0, which has only an exponent. Its least value is subnormal in float32. */
static const IrNode *encoded_exponent(OnnxNode *node) {
    const int64_t one = (int64_t)1 << DOUBLE_FRACTION, carries[] = {one - 1, 0, one / 2};
    int mode =
        onnx_get(node, "round_mode") ? onnx_choice(node, "round_mode", "up down nearest") : 0;
    double most = ldexp(1, SINGLE_BIAS);
    ONNX(node,
         "_size = R.abs(R.astype(_real, 'float64')); _held = R.clip(_size, $, $)\n"
         "_code = ((R.reinterpret(_held, 'int64') + $) >> $) - $",
         1 / most, most, carries[mode], (int)DOUBLE_FRACTION, DOUBLE_BIAS - SINGLE_BIAS);
    return ONNX(node,
                "R.where(R.isnan(_size) if $ else _held != _size, R.const(255, 'int64'), _code)",
                saturates(node));
}

/* ---- Conversions ---- */

const IrNode *onnx_widened(OnnxNode *node, const IrNode *tensor) {
    if (!tensor || !onnx_is_narrow(ir_dtype(tensor)))
        return tensor;
    const IrNode *codes = codes_of(node, tensor);
    return dtype_is_float(ir_dtype(tensor)) ? decoded(node, ir_dtype(tensor), codes) : codes;
}

const IrNode *onnx_cast(OnnxNode *node, const IrNode *tensor, DType dtype) {
    if (dtype_equal(ir_dtype(tensor), dtype))
        return tensor;
    tensor = onnx_widened(node, tensor);
    if (!onnx_is_narrow(dtype))
        return dtype_equal(ir_dtype(tensor), dtype) ? tensor
                                                    : ONNX(node, "R.astype($, $)", tensor, dtype);
    if (dtype_is_integer(dtype)) {
        if (dtype_is_float(ir_dtype(tensor)))
            tensor = onnx_cast(node, tensor, DTYPE_INT32);
        const IrNode *byte = onnx_cast(node, tensor, code_dtype(dtype));
        return from_codes(node, dtype, ONNX(node, "($ << $) >> _1", byte, 8 - dtype.bits));
    }
    bool is_double = ir_dtype(tensor).bits == 64;
    ONNX(node, "_real = $; _bits = R.reinterpret(_real, $)",
         onnx_cast(node, tensor, is_double ? DTYPE_FLOAT64 : DTYPE_FLOAT32),
         is_double ? DTYPE_INT64 : DTYPE_INT32);
    const IrNode *codes =
        dtype.code == DTYPE_CODE_E8M0 ? encoded_exponent(node) : encoded(node, dtype);
    return from_codes(node, dtype, onnx_cast(node, codes, DTYPE_UINT8));
}
