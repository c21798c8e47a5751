/* LinearAttention: a recurrence whose state is a matrix for each head, from keys to values.
 *
 * Each operand first gets the axes (position, batch, head, row, column), so that a step is matrix
 * arithmetic. The query heads that share a state are the rows of one matrix. */
#include "parser/onnx/ops/attention.h"

enum { GATED = 1, DELTA = 2 }; /* Flags, in the order of the rules' names. */

static void arrange(OnnxNode *node, const char *name, const char *matrices) {
    require_rank(node, name, 3);
    const IrNode *wide = onnx_cast(node, onnx_get(node, name), DTYPE_FLOAT32);
    onnx_set(node, name,
             ONNX(node, "R.permute_dims(R.reshape($, [batch, length] + $), [1, 0, 2, 3, 4])", wide,
                  ONNX(node, matrices)));
}

static IrList step(OnnxNode *node, const IrNode *index, IrList carried) {
    ONNX(node, "at = $; state = $; key = R.take(k, at, 0); change = R.take(v, at, 0)", index,
         carried.items[0]);
    if (onnx_get(node, "decay"))
        ONNX(node, "state = state * R.exp(R.take(decay, at, 0))");
    if (onnx_get(node, "beta"))
        ONNX(node, "change = R.take(beta, at, 0) * (change - key @ state)");
    ONNX(node, "state = state + R.permute_dims(key, [0, 1, 3, 2]) * change");
    IrList results =
        ir_as_array(ONNX(node, "[R.const(True), state, R.take(q, at, 0) @ state, state]"))->items;
    return ir_list_slice(results, 0, node->output_count > 2 ? 4 : 3);
}

static void arrange_operands(OnnxNode *node) {
    int64_t queries = attention_head_count(node, "q_num_heads"),
            keys = attention_head_count(node, "kv_num_heads");
    int64_t heads =
        onnx_int(node, "v_num_heads") ? attention_head_count(node, "v_num_heads") : keys;
    if (queries % keys || heads % keys || (onnx_int(node, "v_num_heads") && queries != keys))
        onnx_fail(node, "the numbers of heads do not fit one another");
    require_rank(node, "q", 3);
    require_rank(node, "v", 3);
    ONNX(node,
         "batch, length, depth = [*q.shape]; depth = depth // q_num_heads; heads = $\n"
         "width = v.shape[2] // heads; rows = q_num_heads // kv_num_heads",
         heads);
    arrange(node, "q", "[kv_num_heads, rows, depth]");
    arrange(node, "k", "[kv_num_heads, 1, depth]");
    arrange(node, "v", "[heads, 1, width]");
    if (heads != keys)
        ONNX(
            node,
            "q = R.repeat(q, heads // kv_num_heads, 2); k = R.repeat(k, heads // kv_num_heads, 2)");
    if (onnx_get(node, "decay"))
        arrange(node, "decay", "[heads, decay.shape[2] // heads, 1]");
    if (onnx_get(node, "beta"))
        arrange(node, "beta", "[beta.shape[2], 1, 1]");
}

/* `chunk_size` is only a hint. */
static const IrNode *linear_attention(OnnxNode *node) {
    int rule = onnx_choice(node, "update_rule", "linear gated delta gated_delta");
    if (!(rule & GATED) != !onnx_get(node, "decay") || !(rule & DELTA) != !onnx_get(node, "beta"))
        onnx_fail(node,
                  "a gated rule needs the decay, a delta rule needs beta, and no other takes them");
    DType given = ir_dtype(onnx_get(node, "q"));
    DType kept = onnx_get(node, "past") ? ir_dtype(onnx_get(node, "past")) : given;
    arrange_operands(node);
    const IrNode *initial = ONNX(
        node,
        "shape = [batch, heads, depth, width]\n"
        "R.reshape(R.astype(past, 'float32'), shape) if has_past else R.zeros(shape, 'float32')");
    IrList results =
        onnx_loop(node, (OnnxLoop){onnx_get(node, "length"), .initial = IR_LIST(node->ctx, initial),
                                   .step = step});
    const IrNode *factor =
        ONNX(node, "scale if scale != 0 else R.rsqrt(R.full([], depth, 'float32'))");
    const IrNode *mixed = ONNX(
        node,
        "R.reshape(R.permute_dims($ * $, [1, 0, 2, 3, 4]), [batch, length, heads * rows * width])",
        results.items[1], factor);
    const IrNode *states =
        results.count > 2
            ? ONNX(node, "R.astype(R.permute_dims($, [1, 0, 2, 3, 4]), $)", results.items[2], kept)
            : NULL;
    return ONNX(node, "[$, $, $]", onnx_cast(node, mixed, given),
                onnx_cast(node, results.items[0], kept), states);
}

ONNX_FAMILY(linear_attention) = {
    {"LinearAttention", "q, k, v, past = None, decay = None, beta = None",
     "q_num_heads, kv_num_heads, v_num_heads = 0, scale = 0.0, update_rule = 'gated_delta', "
     "chunk_size = 64",
     .convert = linear_attention},
    {0},
};
