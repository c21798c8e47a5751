/* Attention and rotary embeddings. */
#include "parser/onnx/ops/attention.h"

int64_t attention_head_count(OnnxNode *node, const char *name) {
    int64_t count = onnx_int(node, name);
    if (count < 1 || count > INT32_MAX)
        onnx_fail(node, "'%s' must be positive", name);
    return count;
}

void attention_split_heads(OnnxNode *node, const char *name, const char *heads) {
    if (rank_of(node, name) == 4)
        return;
    require_rank(node, name, 3);
    onnx_set(node, name,
             ONNX(node,
                  "_x = $; _heads = $; _batch, _length, _width = [*_x.shape]\n" SWAP(
                      "R.reshape(_x, [_batch, _length, _heads, _width // _heads])"),
                  onnx_get(node, name), attention_head_count(node, heads)));
}

const IrNode *attention_joined_heads(OnnxNode *node, const IrNode *tensor) {
    return ONNX(node,
                "_x = $; _batch, _heads, _length, _width = [*_x.shape]\n"
                "R.reshape(" SWAP("_x") ", [_batch, _length, _heads * _width])",
                tensor);
}

/* ---- The product ---- */

void attention_hide_unless(OnnxNode *node, Attention *attention, const IrNode *visible) {
    attention->visible =
        attention->visible ? ONNX(node, "$ and $", attention->visible, visible) : visible;
}

void attention_add_bias(OnnxNode *node, Attention *attention, const IrNode *bias) {
    if (bias)
        bias = onnx_cast(node, bias, ir_dtype(onnx_get(node, "q")));
    if (bias)
        attention->bias = attention->bias ? ONNX(node, "$ + $", attention->bias, bias) : bias;
}

void attention_place_queries(OnnxNode *node, const IrNode *start) {
    if (ir_is_tensor(start))
        start = ONNX(node, "R.reshape($, [q.shape[0], 1, 1, 1])", start);
    ONNX(node,
         "keys = R.arange(k.shape[2]); behind = R.expand_dims(R.arange(q.shape[2]), 1) + $ - keys",
         start);
}

void attention_make_causal(OnnxNode *node, Attention *attention, const IrNode *start) {
    IrContext *ctx = node->ctx;
    const IrNode *earlier =
        ir_sub(ctx, extent_of(node, "k", POSITION), extent_of(node, "q", POSITION));
    if (ir_is_int(start, 0))
        attention->causal = "TopLeft";
    else if (!ir_is_tensor(start) && onnx_prove(node, ir_eq(ctx, start, earlier)))
        attention->causal = "BottomRight";
    if (!attention->causal)
        attention_hide_unless(node, attention, ONNX(node, "behind >= 0"));
}

static const IrNode *attend_fused(OnnxNode *node, Attention attention) {
    const IrNode *mask = attention.bias ? attention.bias : attention.visible;
    if (attention.visible && attention.bias)
        mask =
            ONNX(node, "R.where($, $, " MINUS_INFINITY("q") ")", attention.visible, attention.bias);
    ONNX(node, "_q = " SWAP("q") "; _k = " SWAP("k") "; _v = " SWAP("$") "; _causal = $",
         onnx_cast(node, onnx_get(node, "v"), ir_dtype(onnx_get(node, "q"))),
         attention.causal ? ir_string(node->ctx, attention.causal) : NULL);
    if (!mask)
        return ONNX(node, SWAP("R.nn.attention(_q, _k, _v, scale=scale, causal_mask=_causal)"));
    return ONNX(node,
                SWAP("R.nn.masked_attention(_q, _k, _v, $, fill=-float('inf') if $ else None, "
                     "zero_masked_rows=True, scale=scale, causal_mask=_causal)"),
                mask, (bool)!attention.bias);
}

/* Each query head gets its own copy of the head that it shares. */
static const IrNode *for_each_query_head(OnnxNode *node, const char *name, DType dtype) {
    const IrNode *tensor = onnx_cast(node, onnx_get(node, name), dtype);
    if (extent_of(node, name, HEAD) == extent_of(node, "q", HEAD))
        return tensor;
    return ONNX(node,
                "_x = $; _batch, _heads, _length, _width = [*_x.shape]\n"
                "_x = R.broadcast_to(R.expand_dims(_x, 2), [_batch, _heads, q.shape[1] // _heads, "
                "_length, _width])\n"
                "R.reshape(_x, [_batch, q.shape[1], _length, _width])",
                tensor);
}

static const IrNode *scaled_products(OnnxNode *node, DType dtype) {
    const IrNode *queries = onnx_cast(node, onnx_get(node, "q"), dtype);
    const IrNode *factor = onnx_get(node, "scale")
                               ? onnx_get(node, "scale")
                               : ONNX(node, "R.rsqrt(R.full([], q.shape[3], $))", dtype);
    return ONNX(node, "($ * $) @ R.permute_dims($, [0, 1, 3, 2])", queries, factor,
                for_each_query_head(node, "k", dtype));
}

/* A query that sees no key weighs every value by zero. */
static const IrNode *weights_of(OnnxNode *node, const IrNode *scores, const IrNode *sink) {
    if (!sink)
        return ONNX(node,
                    "_x = $; _is_blind = R.max(_x, -1, True) == -float('inf')\n"
                    "R.where(_is_blind, R.const(0, _x.dtype), R.nn.softmax(_x))",
                    scores);
    return ONNX(node,
                "_x = $; _batch, _heads, _length, _width = [*_x.shape]\n"
                "_sink = R.broadcast_to(R.reshape($, [-1, 1, 1]), [_batch, _heads, _length, 1])\n"
                "R.strided_slice(R.nn.softmax(R.concat([_x, _sink], 3)), [3], [0], [_width])",
                scores, onnx_cast(node, sink, ir_dtype(scores)));
}

const IrNode *attention_mix(OnnxNode *node, Attention attention) {
    DType given = ir_dtype(onnx_get(node, "q"));
    DType dtype = attention.is_double || given.bits > 32 ? DTYPE_FLOAT64 : DTYPE_FLOAT32;
    onnx_set(node, "scores", NULL);
    if (attention.scores == NO_SCORES && !attention.sink && attention.cap <= 0 &&
        (dtype.bits == 32 || given.bits > 32))
        return attend_fused(node, attention);
    const IrNode *stages[WEIGHTS + 1], *scores = stages[PRODUCTS] = scaled_products(node, dtype);
    if (attention.cap > 0)
        scores = ONNX(node, "R.tanh($ / $) * $", scores, attention.cap, attention.cap);
    stages[CAPPED] = scores;
    if (attention.bias)
        scores = ONNX(node, "$ + $", scores, onnx_cast(node, attention.bias, dtype));
    if (attention.causal)
        attention_hide_unless(node, &attention, ONNX(node, "behind >= 0"));
    if (attention.visible)
        scores = ONNX(node, "_x = $; R.where($, _x, " MINUS_INFINITY("_x") ")", scores,
                      attention.visible);
    stages[MASKED] = scores;
    stages[WEIGHTS] = weights_of(node, scores, attention.sink);
    if (attention.scores != NO_SCORES)
        onnx_set(node, "scores", onnx_cast(node, stages[attention.scores], given));
    return onnx_cast(
        node, ONNX(node, "$ @ $", stages[WEIGHTS], for_each_query_head(node, "v", dtype)), given);
}

bool attention_has_past(OnnxNode *node) {
    if (!onnx_get(node, "past_k") != !onnx_get(node, "past_v"))
        onnx_fail(node, "the past keys and the past values must be given together");
    if (onnx_get(node, "past_k"))
        require_rank(node, "past_k", 4);
    return onnx_get(node, "past_k");
}

const IrNode *attention_prepend_past(OnnxNode *node) {
    if (!attention_has_past(node))
        return ir_int64(node->ctx, 0);
    ONNX(node, "k = R.concat([past_k, k], 2); v = R.concat([past_v, v], 2)");
    return extent_of(node, "past_k", POSITION);
}

/* ---- Rotary embeddings ---- */

const IrNode *attention_rotated(OnnxNode *node, const IrNode *x, const IrNode *cosines,
                                const IrNode *sines, const IrNode *pairs, bool interleaves) {
    IrContext *ctx = node->ctx;
    const IrNode *features = x->type->shape.items[FEATURE],
                 *turned = onnx_simplify(node, ir_mul_int(ctx, pairs, 2));
    onnx_require(node, ir_le(ctx, turned, features),
                 "a head has fewer features than are to be rotated");
    ONNX(node,
         "_x = $; _pairs = $; _interleaves = $; _step = 2 if _interleaves else 1\n"
         "_second = 1 if _interleaves else _pairs\n"
         "_cos = R.expand_dims(R.strided_slice($, [2], [0], [_pairs]), 1)\n"
         "_sin = R.expand_dims(R.strided_slice($, [2], [0], [_pairs]), 1)\n"
         "_a = R.strided_slice(_x, [3], [0], [_step * _pairs], [_step])\n"
         "_b = R.strided_slice(_x, [3], [_second], [2 * _pairs], [_step])\n"
         "_parts = [_a * _cos - _b * _sin, _a * _sin + _b * _cos]",
         x, pairs, interleaves, cosines, sines);
    const IrNode *result = interleaves ? ONNX(node, "R.reshape(R.stack(_parts, 4), $)",
                                              ir_list_with(ctx, x->type->shape, FEATURE, turned))
                                       : ONNX(node, "R.concat(_parts, 3)");
    if (turned == features)
        return result;
    return ONNX(node, "R.reshape(R.concat([$, R.strided_slice(_x, [3], [$], [$])], 3), $)", result,
                turned, features, x->type->shape);
}

void attention_look_up_angles(OnnxNode *node, const IrNode *positions) {
    require_rank(node, "cosines", 2);
    ONNX(node, "_at = $; cosines = R.take(cosines, _at, 0); sines = R.take(sines, _at, 0)",
         positions);
}

const IrNode *attention_rotate_input(OnnxNode *node) {
    bool is_joined = rank_of(node, "x") == 3;
    attention_split_heads(node, "x", "num_heads");
    if (onnx_get(node, "positions"))
        attention_look_up_angles(node, onnx_get(node, "positions"));
    const IrNode *pairs =
        ONNX(node, "(rotary_embedding_dim if rotary_embedding_dim else x.shape[3]) // 2");
    const IrNode *y =
        attention_rotated(node, onnx_get(node, "x"), onnx_get(node, "cosines"),
                          onnx_get(node, "sines"), pairs, onnx_int(node, "interleaved"));
    return is_joined ? attention_joined_heads(node, y) : y;
}

/* ---- Masks, and the standard operator ---- */

const IrNode *attention_for_all_keys(OnnxNode *node, const IrNode *mask) {
    IrContext *ctx = node->ctx;
    if (!mask || !mask->type->rank)
        return mask;
    IrList shape = mask->type->shape;
    const IrNode *keys = extent_of(node, "k", POSITION);
    const IrNode *lack = onnx_size(node, ir_sub(ctx, keys, ir_list_last(shape)));
    if (ir_is_int(lack, 0))
        return mask;
    const IrNode *fill = dtype_is_bool(ir_dtype(mask)) ? ONNX(node, "R.const(False)")
                                                       : ONNX(node, MINUS_INFINITY("$"), mask);
    return ONNX(node, "R.reshape(R.concat([$, R.full($, $)], -1), $)", mask,
                ir_list_with(ctx, shape, shape.count - 1, lack), fill,
                ir_list_with(ctx, shape, shape.count - 1, keys));
}

void attention_limit_window(OnnxNode *node, Attention *attention, const char *name,
                            const char *formula) {
    int64_t size = onnx_int(node, name);
    if (size < -1)
        onnx_fail(node, "'%s' must be -1 or more", name);
    if (size >= 0)
        attention_hide_unless(node, attention, ONNX(node, formula, size));
}

static const IrNode *standard_attention(OnnxNode *node) {
    bool is_joined = rank_of(node, "q") == 3;
    attention_split_heads(node, "q", "q_num_heads");
    attention_split_heads(node, "k", "kv_num_heads");
    attention_split_heads(node, "v", "kv_num_heads");
    int64_t mode = onnx_int(node, "qk_matmul_output_mode");
    if (mode < PRODUCTS || mode > WEIGHTS)
        onnx_fail(node, "'qk_matmul_output_mode' must be from 0 to 3");
    Attention attention = {.cap = onnx_float(node, "softcap"),
                           .scores = node->output_count > 3 ? (int)mode : NO_SCORES,
                           .is_double =
                               onnx_dtype(node, "softmax_precision", DTYPE_FLOAT32).bits > 32};
    if (attention_has_past(node) && onnx_get(node, "lengths"))
        onnx_fail(node, "the operator takes a past or lengths, but not both");
    const IrNode *start = onnx_get(node, "lengths") ? ONNX(node, "lengths - q.shape[2]")
                                                    : attention_prepend_past(node);
    attention_place_queries(node, start);
    enum { ALLOWS_SHORT_MASK = 24 }; /* An opset. */
    const IrNode *mask = onnx_get(node, "mask");
    if (node->opset >= ALLOWS_SHORT_MASK)
        mask = attention_for_all_keys(node, mask);
    if (mask && dtype_is_bool(ir_dtype(mask)))
        attention_hide_unless(node, &attention, mask);
    else
        attention_add_bias(node, &attention, mask);
    if (onnx_get(node, "lengths"))
        attention_hide_unless(node, &attention,
                              ONNX(node, "keys < R.reshape(lengths, [q.shape[0], 1, 1, 1])"));
    if (onnx_int(node, "is_causal"))
        attention_make_causal(node, &attention, start);
    attention_limit_window(node, &attention, "left_window_size", "behind <= $");
    attention_limit_window(node, &attention, "right_window_size", "-behind <= $");
    const IrNode *y = attention_mix(node, attention);
    return ONNX(node, "[$, k, v, scores]", is_joined ? attention_joined_heads(node, y) : y);
}

/* ---- Attention with graphs that change the scores and the weights ---- */

static const IrNode *modified(OnnxNode *node, const char *graph, const IrNode *tensor) {
    if (!onnx_get(node, graph))
        return tensor;
    IrList results = onnx_import_graph(node, graph, IR_LIST(node->ctx, tensor));
    if (results.count != 1)
        onnx_fail(node, "'%s' must have one output", graph);
    return results.items[0];
}

static const IrNode *flex_attention(OnnxNode *node) {
    require_rank(node, "q", 4);
    require_rank(node, "k", 4);
    require_rank(node, "v", 4);
    DType given = ir_dtype(onnx_get(node, "q"));
    DType dtype = onnx_dtype(node, "softmax_precision", given.bits > 32 ? given : DTYPE_FLOAT32);
    if (!onnx_get(node, "score_mod") && !onnx_get(node, "prob_mod"))
        return attention_mix(node, (Attention){.scores = NO_SCORES, .is_double = dtype.bits > 32});
    const IrNode *scores = modified(node, "score_mod", scaled_products(node, dtype));
    const IrNode *weights = modified(node, "prob_mod", ONNX(node, "R.nn.softmax($)", scores));
    return onnx_cast(node, ONNX(node, "$ @ $", weights, for_each_query_head(node, "v", dtype)),
                     given);
}

ONNX_FAMILY(attention) = {
    {"ai.onnx.preview.FlexAttention", "q, k, v",
     "scale = None, softmax_precision = None, score_mod = None, prob_mod = None",
     .convert = flex_attention},
    {"Attention", "q, k, v, mask = None, past_k = None, past_v = None, lengths = None",
     "scale = None, is_causal = 0, q_num_heads = None, kv_num_heads = None, softcap = 0.0, "
     "softmax_precision = None, qk_matmul_output_mode = 0, left_window_size = -1, "
     "right_window_size = -1",
     .convert = standard_attention},
    {"RotaryEmbedding", "x, cosines, sines, positions = None", ROTARY,
     .convert = attention_rotate_input},
    {0},
};
