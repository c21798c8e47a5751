/* Attention and rotary embeddings, in the standard form and in ONNX Runtime's.
 *
 * Each converter first gives `q`, `k` and `v` the axes (batch, head, position, feature). */
#include "parser/onnx/converter.h"
#include "support/text.h"

enum { BATCH, HEAD, POSITION, FEATURE };
/* The points at which an operator can also give the scores. */
enum { NO_SCORES = -1, PRODUCTS, CAPPED, MASKED, WEIGHTS };

#define SWAP(tensor) "R.permute_dims(" tensor ", [0, 2, 1, 3])"
#define MINUS_INFINITY(like) "R.const(-float('inf'), " like ".dtype)"

static int rank_of(OnnxNode *node, const char *name) { return onnx_shape(node, name).count; }

static void require_rank(OnnxNode *node, const char *name, int rank) {
    if (rank_of(node, name) != rank)
        onnx_fail(node, "'%s' must have rank %d", name, rank);
}

static const IrNode *extent_of(OnnxNode *node, const char *name, int axis) {
    return onnx_shape(node, name).items[axis];
}

static int64_t head_count(OnnxNode *node, const char *name) {
    int64_t count = onnx_int(node, name);
    if (count < 1 || count > INT32_MAX)
        onnx_fail(node, "'%s' must be positive", name);
    return count;
}

/* Takes the heads out of the last of three axes. A tensor of rank 4 has them already. */
static void split_heads(OnnxNode *node, const char *name, const char *heads) {
    if (rank_of(node, name) == 4)
        return;
    require_rank(node, name, 3);
    onnx_set(node, name,
             ONNX(node,
                  "_x = $; _heads = $; _batch, _length, _width = [*_x.shape]\n" SWAP(
                      "R.reshape(_x, [_batch, _length, _heads, _width // _heads])"),
                  onnx_get(node, name), head_count(node, heads)));
}

static const IrNode *joined_heads(OnnxNode *node, const IrNode *tensor) {
    return ONNX(node,
                "_x = $; _batch, _heads, _length, _width = [*_x.shape]\n"
                "R.reshape(" SWAP("_x") ", [_batch, _length, _heads * _width])",
                tensor);
}

/* Cuts a tensor along an axis into `q`, `k` and `v`, of these sizes. */
static void split_packed(OnnxNode *node, const IrNode *packed, int axis, const IrNode *sizes) {
    ONNX(node,
         "_x = $; _axis = $; _q, _k, _v = $; q = R.strided_slice(_x, [_axis], [0], [_q])\n"
         "k = R.strided_slice(_x, [_axis], [_q], [_q + _k]); v = R.strided_slice(_x, [_axis], [_q "
         "+ _k], [_q + _k + _v])",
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

/* ---- The product ---- */

typedef struct {
    const IrNode *visible, *bias; /* Bools and floats that broadcast to the scores, or NULL. */
    const char *causal;           /* As R.nn.attention has it, or NULL. */
    const IrNode *sink;           /* A further score for each head, which weighs no value. */
    double cap;
    int scores;
    bool is_double; /* Whether the softmax must be in float64. */
} Attention;

static void hide_unless(OnnxNode *node, Attention *attention, const IrNode *visible) {
    attention->visible =
        attention->visible ? ONNX(node, "$ and $", attention->visible, visible) : visible;
}

static void add_bias(OnnxNode *node, Attention *attention, const IrNode *bias) {
    if (bias)
        bias = onnx_cast(node, bias, ir_dtype(onnx_get(node, "q")));
    if (bias)
        attention->bias = attention->bias ? ONNX(node, "$ + $", attention->bias, bias) : bias;
}

/* Sets `keys`, the position of each key, and `behind`, how far each lies before each query. The
 * first query is at `start`: a size, or a vector with one for each sequence. */
static void place_queries(OnnxNode *node, const IrNode *start) {
    if (ir_is_tensor(start))
        start = ONNX(node, "R.reshape($, [q.shape[0], 1, 1, 1])", start);
    ONNX(node,
         "keys = R.arange(k.shape[2]); behind = R.expand_dims(R.arange(q.shape[2]), 1) + $ - keys",
         start);
}

/* Hides the keys after each query. */
static void make_causal(OnnxNode *node, Attention *attention, const IrNode *start) {
    IrContext *ctx = node->ctx;
    const IrNode *earlier =
        ir_sub(ctx, extent_of(node, "k", POSITION), extent_of(node, "q", POSITION));
    if (ir_is_int(start, 0))
        attention->causal = "TopLeft";
    else if (!ir_is_tensor(start) && onnx_prove(node, ir_eq(ctx, start, earlier)))
        attention->causal = "BottomRight";
    if (!attention->causal)
        hide_unless(node, attention, ONNX(node, "behind >= 0"));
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

/* Returns the mixed values, and sets `scores`. */
static const IrNode *attend(OnnxNode *node, Attention attention) {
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
        hide_unless(node, &attention, ONNX(node, "behind >= 0"));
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

static bool has_past(OnnxNode *node) {
    if (!onnx_get(node, "past_k") != !onnx_get(node, "past_v"))
        onnx_fail(node, "the past keys and the past values must be given together");
    if (onnx_get(node, "past_k"))
        require_rank(node, "past_k", 4);
    return onnx_get(node, "past_k");
}

/* Puts any past before the keys and the values, and returns its length. */
static const IrNode *prepend_past(OnnxNode *node) {
    if (!has_past(node))
        return ir_int64(node->ctx, 0);
    ONNX(node, "k = R.concat([past_k, k], 2); v = R.concat([past_v, v], 2)");
    return extent_of(node, "past_k", POSITION);
}

/* ---- Rotary embeddings ---- */

/* Turns pairs of the first features of each head. The tables are (batch, position, pair). */
static const IrNode *rotated(OnnxNode *node, const IrNode *x, const IrNode *cosines,
                             const IrNode *sines, const IrNode *pairs, bool interleaves) {
    IrContext *ctx = node->ctx;
    const IrNode *features = x->type->shape.items[FEATURE],
                 *turned = onnx_simplify(node, ir_mul_int(ctx, pairs, 2));
    onnx_require(node, ir_le(ctx, turned, features),
                 "a head has fewer features than are to be rotated");
    ONNX(node,
         "_x = $; _pairs = $; _interleaves = $; _step = 2 if _interleaves else 1; _second = 1 if "
         "_interleaves else _pairs\n"
         "_cos = R.expand_dims(R.strided_slice($, [2], [0], [_pairs]), 1); _sin = "
         "R.expand_dims(R.strided_slice($, [2], [0], [_pairs]), 1)\n"
         "_a = R.strided_slice(_x, [3], [0], [_step * _pairs], [_step]); _b = R.strided_slice(_x, "
         "[3], [_second], [2 * _pairs], [_step])\n"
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

static void look_up_angles(OnnxNode *node, const IrNode *positions) {
    require_rank(node, "cosines", 2);
    ONNX(node, "_at = $; cosines = R.take(cosines, _at, 0); sines = R.take(sines, _at, 0)",
         positions);
}

static const IrNode *rotary_embedding(OnnxNode *node) {
    bool is_joined = rank_of(node, "x") == 3;
    split_heads(node, "x", "num_heads");
    if (onnx_get(node, "positions"))
        look_up_angles(node, onnx_get(node, "positions"));
    const IrNode *pairs =
        ONNX(node, "(rotary_embedding_dim if rotary_embedding_dim else x.shape[3]) // 2");
    const IrNode *y = rotated(node, onnx_get(node, "x"), onnx_get(node, "cosines"),
                              onnx_get(node, "sines"), pairs, onnx_int(node, "interleaved"));
    return is_joined ? joined_heads(node, y) : y;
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
    return rotary_embedding(node);
}

/* ---- The standard operator ---- */

/* A mask or a bias that ends before the keys do hides the rest. */
static const IrNode *for_all_keys(OnnxNode *node, const IrNode *mask) {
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

static void limit_window(OnnxNode *node, Attention *attention, const char *name,
                         const char *formula) {
    int64_t size = onnx_int(node, name);
    if (size < -1)
        onnx_fail(node, "'%s' must be -1 or more", name);
    if (size >= 0)
        hide_unless(node, attention, ONNX(node, formula, size));
}

static const IrNode *standard_attention(OnnxNode *node) {
    bool is_joined = rank_of(node, "q") == 3;
    split_heads(node, "q", "q_num_heads");
    split_heads(node, "k", "kv_num_heads");
    split_heads(node, "v", "kv_num_heads");
    int64_t mode = onnx_int(node, "qk_matmul_output_mode");
    if (mode < PRODUCTS || mode > WEIGHTS)
        onnx_fail(node, "'qk_matmul_output_mode' must be from 0 to 3");
    Attention attention = {.cap = onnx_float(node, "softcap"),
                           .scores = node->output_count > 3 ? (int)mode : NO_SCORES,
                           .is_double =
                               onnx_dtype(node, "softmax_precision", DTYPE_FLOAT32).bits > 32};
    if (has_past(node) && onnx_get(node, "lengths"))
        onnx_fail(node, "the operator takes a past or lengths, but not both");
    const IrNode *start =
        onnx_get(node, "lengths") ? ONNX(node, "lengths - q.shape[2]") : prepend_past(node);
    place_queries(node, start);
    enum { ALLOWS_SHORT_MASK = 24 }; /* An opset. */
    const IrNode *mask = onnx_get(node, "mask");
    if (node->opset >= ALLOWS_SHORT_MASK)
        mask = for_all_keys(node, mask);
    if (mask && dtype_is_bool(ir_dtype(mask)))
        hide_unless(node, &attention, mask);
    else
        add_bias(node, &attention, mask);
    if (onnx_get(node, "lengths"))
        hide_unless(node, &attention,
                    ONNX(node, "keys < R.reshape(lengths, [q.shape[0], 1, 1, 1])"));
    if (onnx_int(node, "is_causal"))
        make_causal(node, &attention, start);
    limit_window(node, &attention, "left_window_size", "behind <= $");
    limit_window(node, &attention, "right_window_size", "-behind <= $");
    const IrNode *y = attend(node, attention);
    return ONNX(node, "[$, k, v, scores]", is_joined ? joined_heads(node, y) : y);
}

/* ---- ONNX Runtime's ---- */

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
    split_heads(node, "q", "num_heads");
    split_heads(node, "k", "num_heads");
    split_heads(node, "v", "num_heads");
    read_scale(node);
    prepend_past(node);
    const IrNode *start = onnx_simplify(node, ONNX(node, "k.shape[2] - q.shape[2]"));
    Attention attention = {.scores = scores};
    place_queries(node, start);
    add_bias(node, &attention, onnx_get(node, "score_bias"));
    if (onnx_get(node, "mask"))
        add_bias(node, &attention,
                 ONNX(node, "R.where($, R.const(0, q.dtype), R.const(mask_filter_value, q.dtype))",
                      unmasked_keys(node)));
    if (onnx_int(node, "unidirectional"))
        make_causal(node, &attention, start);
    return joined_heads(node, attend(node, attention));
}

/* Rank 5 is (batch, position, head, kind, feature), with the kinds that `names` lists. */
static void split_kinds(OnnxNode *node, const IrNode *packed, const char *names) {
    Words words = words_split(node->ctx->arena, names, " ");
    onnx_require(node, ir_binary_int(node->ctx, IR_EQ, packed->type->shape.items[3], words.count),
                 "the packed tensor has the wrong number of parts");
    for (int i = 0; i < words.count; i++)
        onnx_set(node, words.items[i],
                 joined_heads(node, ONNX(node, SWAP("R.take($, $, 3)"), packed, i)));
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

static const IrNode *projected_attention(OnnxNode *node) {
    refuse(node, "past_sequence_length past_present_share_buffer do_rotary rotary_embedding_dim");
    require_rank(node, "x", 3);
    require_rank(node, "w", 2);
    const IrNode *sizes = onnx_get(node, "qkv_hidden_sizes");
    split_packed(node, ONNX(node, "x @ w + bias if has_bias else x @ w"), 2,
                 sizes ? sizes : ONNX(node, "[w.shape[1] // 3] * 3"));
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
        x = rotated(node, x, onnx_get(node, "cosines"), onnx_get(node, "sines"),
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
    if (!has_past(node))
        ONNX(node, "past_k = R.strided_slice(k, [2], [0], [0]); past_v = R.strided_slice(v, [2], "
                   "[0], [0])");
    const IrNode *length =
        onnx_size(node, ir_max(node->ctx, extent_of(node, "past_k", POSITION), total.items[0]));
    ONNX(node,
         "_length = $; k = R.nn.append_cache(past_k, k, starts, [_length]); v = "
         "R.nn.append_cache(past_v, v, starts, [_length])",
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
                          head_count(node, "num_heads"), head_count(node, "kv_num_heads")));
    split_heads(node, "q", "num_heads");
    split_heads(node, "k", "kv_num_heads");
    split_heads(node, "v", "kv_num_heads");
    ONNX(node, "lengths = R.reshape(R.astype(last, 'int64'), [q.shape[0]]) + 1; starts = "
               "R.nn.relu(lengths - q.shape[2])");
    if (onnx_int(node, "do_rotary"))
        look_up_angles(node, rotary_positions(node));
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
    place_queries(node, onnx_get(node, "starts"));
    add_bias(node, &attention, for_all_keys(node, onnx_get(node, "score_bias")));
    hide_unless(node, &attention, ONNX(node, "keys < R.reshape(lengths, [q.shape[0], 1, 1, 1])"));
    if (onnx_int(node, "causal")) {
        make_causal(node, &attention, onnx_get(node, "starts"));
        /* No sequence starts later than this mask has it, and the kernel skips what that hides. */
        attention.causal = "BottomRight";
    }
    limit_window(node, &attention, "local_window_size", "behind < $");
    const IrNode *y = joined_heads(node, attend(node, attention));
    if (attention.scores == MASKED)
        ONNX(node, "scores = R.where($, scores, R.const(0, q.dtype))", attention.visible);
    return ONNX(node, "[$, k, v, scores]", y);
}

#define ROTARY "interleaved = 0, num_heads = 0, rotary_embedding_dim = 0"
#define FILTERED "num_heads, scale = 0.0, unidirectional = 0, mask_filter_value = -10000.0"

ONNX_FAMILY(attention) = {
    {"Attention", "q, k, v, mask = None, past_k = None, past_v = None, lengths = None",
     "scale = None, is_causal = 0, q_num_heads = None, kv_num_heads = None, softcap = 0.0, "
     "softmax_precision = None, qk_matmul_output_mode = 0, left_window_size = -1, "
     "right_window_size = -1",
     .convert = standard_attention},
    {"RotaryEmbedding", "x, cosines, sines, positions = None", ROTARY, .convert = rotary_embedding},

    {"com.microsoft.RotaryEmbedding", "x, positions, cosines, sines",
     ROTARY ", scale = 1.0, is_packed_batching = 0", .convert = microsoft_rotary_embedding},
    {"com.microsoft.MultiHeadAttention",
     "q, k = None, v = None, bias = None, mask = None, score_bias = None, past_k = None, past_v = "
     "None, "
     "past_sequence_length = None, cache_indirection = None",
     FILTERED, .convert = multi_head_attention},
    {"com.microsoft.Attention",
     "x, w, bias = None, mask = None, past = None, score_bias = None, past_sequence_length = None",
     FILTERED ", qkv_hidden_sizes = None, past_present_share_buffer = 0, do_rotary = 0, "
              "rotary_embedding_dim = 0",
     .convert = projected_attention},
    {"com.microsoft.GroupQueryAttention",
     "q, k = None, v = None, past_k = None, past_v = None, last, total, cosines = None, sines = "
     "None, "
     "positions = None, score_bias = None, sink = None, k_scale = None, v_scale = None, "
     "q_norm_weight = None, k_norm_weight = None, query_seqlens = None",
     "num_heads, kv_num_heads, scale = 0.0, causal = 1, local_window_size = -1, softcap = 0.0, "
     "smooth_softmax = 0, do_rotary = 0, rotary_interleaved = 0, qk_output = 0, qk_norm_epsilon = "
     "1e-6, "
     "q_norm_epsilon = None, k_norm_epsilon = None, k_quant_type = 'NONE', v_quant_type = 'NONE', "
     "kv_cache_bit_width = 0, sliding_window_cache = 0",
     .convert = group_query_attention},
    {0},
};
