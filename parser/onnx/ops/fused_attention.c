/* ONNX Runtime's own attention operators. */
#include "parser/onnx/ops/attention.h"
#include "support/text.h"

/* Cuts a tensor along an axis into `q`, `k` and `v`, of these sizes. */
static void split_packed(OnnxNode *node, const IrNode *packed, int axis, const IrNode *sizes) {
    ONNX(node,
         "_x = $; _axis = $; _q, _k, _v = $\n"
         "q = R.strided_slice(_x, [_axis], [0], [_q])\n"
         "k = R.strided_slice(_x, [_axis], [_q], [_q + _k])\n"
         "v = R.strided_slice(_x, [_axis], [_q + _k], [_q + _k + _v])",
         packed, axis, sizes);
    onnx_require(node,
                 ir_eq(node->ctx, ONNX(node, "_q + _k + _v"), packed->type->shape.items[axis]),
                 "the queries, keys and values do not fill their tensor");
}

/* Refuses optional inputs, and attributes other than 0. */
static void refuse(OnnxNode *node, const char *names) {
    Words words = words_split(node->ctx->arena, names, " ");
    VECTOR_EACH (const char *, name, words)
        if (onnx_get(node, *name) && !ir_is_int(onnx_get(node, *name), 0))
            onnx_fail(node, "irc does not support '%s'", *name);
}

/* One position is the first of a run. The tables tell how many heads there are, if nothing else
 * does. */
static const IrNode *microsoft_rotary_embedding(OnnxNode *node) {
    refuse(node, "is_packed_batching");
    if (onnx_float(node, "scale") != 1)
        onnx_fail(node, "irc does not support 'scale'");
    require_rank(node, "cosines", 2);
    if (rank_of(node, "x") != 3)
        require_rank(node, "x", 4);
    else if (!onnx_int(node, "num_heads"))
        ONNX(node, "num_heads = x.shape[2] // (2 * cosines.shape[1])");
    if (rank_of(node, "positions") < 2)
        ONNX(node, "positions = R.reshape(positions, [1, 1]) + R.arange(x.shape[x.ndim - 2])");
    return attention_rotate_input(node);
}

/* A mask has a flag for each key, or for each query and key; or it has the end of each sequence,
 * and then maybe the start of each. */
static const IrNode *unmasked_keys(OnnxNode *node) {
    IrContext *ctx = node->ctx;
    int rank = rank_of(node, "mask");
    if (rank == 2 || rank == 3)
        return ONNX(node, "R.expand_dims(mask > 0, [1, 2] if mask.ndim == 2 else [1])");
    require_rank(node, "mask", 1);
    const IrNode *batch = extent_of(node, "q", BATCH), *count = extent_of(node, "mask", 0);
    onnx_require(node,
                 ir_or(ctx, ir_eq(ctx, count, batch), ir_eq(ctx, count, ir_mul_int(ctx, batch, 2))),
                 "a mask of rank 1 must have one or two numbers for each sequence");
    return ONNX(node, "_batch = q.shape[0]; _shape = [_batch, 1, 1, 1]; _at = R.arange(_batch)\n"
                      "_bounds = R.concat([R.astype(mask, 'int64'), R.zeros([_batch], 'int64')])\n"
                      "(keys < R.reshape(R.take(_bounds, _at), _shape)) and (keys >= "
                      "R.reshape(R.take(_bounds, _at + _batch), _shape))");
}

/* A scale of 0 stands for the default. */
static void read_scale(OnnxNode *node) { ONNX(node, "scale = scale if scale != 0 else None"); }

/* These add a large negative number to a masked score. The last query is at the last key. */
static const IrNode *attend_with_filter(OnnxNode *node, int scores) {
    attention_split_heads(node, "q", "num_heads");
    attention_split_heads(node, "k", "num_heads");
    attention_split_heads(node, "v", "num_heads");
    read_scale(node);
    attention_prepend_past(node);
    const IrNode *start = onnx_simplify(node, ONNX(node, "k.shape[2] - q.shape[2]"));
    Attention attention = {.scores = scores};
    attention_place_queries(node, start);
    attention_add_bias(node, &attention, onnx_get(node, "score_bias"));
    if (onnx_get(node, "mask"))
        attention_add_bias(
            node, &attention,
            ONNX(node, "R.where($, R.const(0, q.dtype), R.const(mask_filter_value, q.dtype))",
                 unmasked_keys(node)));
    if (onnx_int(node, "unidirectional"))
        attention_make_causal(node, &attention, start);
    return attention_joined_heads(node, attention_mix(node, attention));
}

/* Rank 5 is (batch, position, head, kind, feature), with the kinds that `names` lists. */
static void split_kinds(OnnxNode *node, const IrNode *packed, const char *names) {
    Words words = words_split(node->ctx->arena, names, " ");
    onnx_require(node, ir_binary_int(node->ctx, IR_EQ, packed->type->shape.items[3], words.count),
                 "the packed tensor has the wrong number of parts");
    for (int i = 0; i < words.count; i++)
        onnx_set(node, words.items[i],
                 attention_joined_heads(node, ONNX(node, SWAP("R.take($, $, 3)"), packed, i)));
}

static const IrNode *multi_head_attention(OnnxNode *node) {
    refuse(node, "past_sequence_length cache_indirection");
    if (rank_of(node, "q") == 5)
        split_kinds(node, onnx_get(node, "q"), "q k v");
    else if (rank_of(node, "k") == 5)
        split_kinds(node, onnx_get(node, "k"), "k v");
    require_rank(node, "q", 3);
    /* Keys and values of rank 4 come from a cache, and have had their bias. */
    if (onnx_get(node, "bias"))
        ONNX(node, "_width = q.shape[2]; q = q + R.strided_slice(bias, [0], [0], [_width])");
    if (onnx_get(node, "bias") && rank_of(node, "k") == 3)
        ONNX(node, "k = k + R.strided_slice(bias, [0], [_width], [2 * _width])\n"
                   "v = v + R.strided_slice(bias, [0], [2 * _width], [bias.shape[0]])");
    return ONNX(node, "[$, k, v, scores]",
                attend_with_filter(node, node->output_count > 3 ? MASKED : NO_SCORES));
}

/* `variant` is the operator that projects the input, if a plain product does not. */
static const IrNode *projected_attention(OnnxNode *node) {
    refuse(node, "past_sequence_length past_present_share_buffer do_rotary rotary_embedding_dim");
    require_rank(node, "x", 3);
    require_rank(node, "w", 2);
    const IrNode *sizes = onnx_get(node, "qkv_hidden_sizes");
    const IrNode *projected = node->op->variant ? onnx_apply(node, node->op->variant, ONNX_NEWEST)
                                                : ONNX(node, "x @ w + bias if has_bias else x @ w");
    split_packed(node, projected, 2, sizes ? sizes : ONNX(node, "[w.shape[1] // 3] * 3"));
    if (onnx_get(node, "past"))
        ONNX(node, "past_k = R.take(past, 0, 0); past_v = R.take(past, 1, 0)");
    const IrNode *y = attend_with_filter(node, NO_SCORES);
    return node->output_count > 1 ? ONNX(node, "[$, R.stack([k, v])]", y) : y;
}

static void normalize_and_rotate(OnnxNode *node, const char *name, const char *weight,
                                 const char *epsilon) {
    const IrNode *x = onnx_get(node, name);
    if (onnx_get(node, weight))
        x = ONNX(node, "R.nn.rms_norm($, $, -1, $)", x, onnx_get(node, weight),
                 onnx_get(node, onnx_get(node, epsilon) ? epsilon : "qk_norm_epsilon"));
    if (onnx_int(node, "do_rotary"))
        x = attention_rotated(node, x, onnx_get(node, "cosines"), onnx_get(node, "sines"),
                              ir_list_last(onnx_shape(node, "cosines")),
                              onnx_int(node, "rotary_interleaved"));
    onnx_set(node, name, x);
}

/* Each sequence has a length of its own, and its new keys follow its own past. The cache grows to
 * the stated total, unless it has room already. A first call may have padding at the end. */
static void extend_cache(OnnxNode *node) {
    IrList total = onnx_integers(node, "total");
    if (total.count != 1)
        onnx_fail(node, "the total length must be one integer");
    if (!attention_has_past(node))
        ONNX(node, "past_k = R.strided_slice(k, [2], [0], [0])\n"
                   "past_v = R.strided_slice(v, [2], [0], [0])");
    const IrNode *length =
        onnx_size(node, ir_max(node->ctx, extent_of(node, "past_k", POSITION), total.items[0]));
    ONNX(node,
         "_length = $; k = R.nn.append_cache(past_k, k, starts, [_length])\n"
         "v = R.nn.append_cache(past_v, v, starts, [_length])",
         length);
}

/* A first call reads only the first of the given positions, and counts on from it. */
static const IrNode *rotary_positions(OnnxNode *node) {
    if (!onnx_get(node, "positions"))
        return ONNX(node, "R.expand_dims(starts, 1) + R.arange(q.shape[2])");
    return ONNX(
        node,
        "_is_first = R.astype(total, 'int64') == q.shape[2]\n"
        "R.where(_is_first, R.take(R.flatten(positions), 0, 0) + R.arange(q.shape[2]), positions)");
}

static const IrNode *group_query_attention(OnnxNode *node) {
    refuse(node, "k_scale v_scale query_seqlens kv_cache_bit_width sliding_window_cache");
    onnx_choice(node, "k_quant_type", "NONE");
    onnx_choice(node, "v_quant_type", "NONE");
    require_rank(node, "q", 3);
    read_scale(node);
    if (!onnx_get(node, "k"))
        split_packed(node, onnx_get(node, "q"), 2,
                     ONNX(node,
                          "_width = q.shape[2] // ($ + 2 * $)\n[num_heads * _width] + "
                          "[kv_num_heads * _width] * 2",
                          attention_head_count(node, "num_heads"),
                          attention_head_count(node, "kv_num_heads")));
    attention_split_heads(node, "q", "num_heads");
    attention_split_heads(node, "k", "kv_num_heads");
    attention_split_heads(node, "v", "kv_num_heads");
    ONNX(node, "lengths = R.reshape(R.astype(last, 'int64'), [q.shape[0]]) + 1\n"
               "starts = R.nn.relu(lengths - q.shape[2])");
    if (onnx_int(node, "do_rotary"))
        attention_look_up_angles(node, rotary_positions(node));
    normalize_and_rotate(node, "q", "q_norm_weight", "q_norm_epsilon");
    normalize_and_rotate(node, "k", "k_norm_weight", "k_norm_epsilon");
    extend_cache(node);

    int64_t mode = onnx_int(node, "qk_output");
    Attention attention = {.sink = onnx_get(node, "sink"),
                           .cap = onnx_float(node, "softcap"),
                           .scores = mode == 1   ? MASKED
                                     : mode == 2 ? WEIGHTS
                                                 : NO_SCORES};
    if (!attention.sink && onnx_int(node, "smooth_softmax") == 1)
        attention.sink = ONNX(node, "R.const(0, q.dtype)");
    attention_place_queries(node, onnx_get(node, "starts"));
    attention_add_bias(node, &attention,
                       attention_for_all_keys(node, onnx_get(node, "score_bias")));
    attention_hide_unless(node, &attention,
                          ONNX(node, "keys < R.reshape(lengths, [q.shape[0], 1, 1, 1])"));
    if (onnx_int(node, "causal")) {
        attention_make_causal(node, &attention, onnx_get(node, "starts"));
        /* No sequence starts later than this mask has it, and the kernel skips what that hides. */
        attention.causal = "BottomRight";
    }
    attention_limit_window(node, &attention, "local_window_size", "behind < $");
    const IrNode *y = attention_joined_heads(node, attention_mix(node, attention));
    if (attention.scores == MASKED)
        ONNX(node, "scores = R.where($, scores, R.const(0, q.dtype))", attention.visible);
    return ONNX(node, "[$, k, v, scores]", y);
}

#define FILTERED "num_heads, scale = 0.0, unidirectional = 0, mask_filter_value = -10000.0"

ONNX_FAMILY(fused_attention) = {
    {"com.microsoft.RotaryEmbedding", "x, positions, cosines, sines",
     ROTARY ", scale = 1.0, is_packed_batching = 0", .convert = microsoft_rotary_embedding},
    {"com.microsoft.MultiHeadAttention",
     "q, k = None, v = None, bias = None, mask = None, score_bias = None, past_k = None, past_v = "
     "None, past_sequence_length = None, cache_indirection = None",
     FILTERED, .convert = multi_head_attention},
    {"com.microsoft.Attention",
     "x, w, bias = None, mask = None, past = None, score_bias = None, past_sequence_length = None",
     FILTERED ", qkv_hidden_sizes = None, past_present_share_buffer = 0, do_rotary = 0, "
              "rotary_embedding_dim = 0",
     .convert = projected_attention},
    {"com.microsoft.QAttention",
     "x, w, bias, x_scale, w_scale, mask = None, x_zero = None, w_zero = None, past = None",
     FILTERED ", past_present_share_buffer = 0, do_rotary = 0", .convert = projected_attention,
     .variant = "com.microsoft.MatMulIntegerToFloat"},
    {"com.microsoft.GroupQueryAttention",
     "q, k = None, v = None, past_k = None, past_v = None, last, total, cosines = None, sines = "
     "None, positions = None, score_bias = None, sink = None, k_scale = None, v_scale = None, "
     "q_norm_weight = None, k_norm_weight = None, query_seqlens = None",
     "num_heads, kv_num_heads, scale = 0.0, causal = 1, local_window_size = -1, softcap = 0.0, "
     "smooth_softmax = 0, do_rotary = 0, rotary_interleaved = 0, qk_output = 0, qk_norm_epsilon = "
     "1e-6, q_norm_epsilon = None, k_norm_epsilon = None, k_quant_type = 'NONE', v_quant_type = "
     "'NONE', kv_cache_bit_width = 0, sliding_window_cache = 0",
     .convert = group_query_attention},
    {0},
};
