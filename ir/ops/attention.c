/* Scaled dot-product attention over tensors of (batch, position, head, feature). Several query
 * heads may share one head of keys and values. */
#include <math.h>

#include "ir/ops/stage.h"

enum { QUERY, KEY, VALUE, BIAS, QUERY_STARTS = BIAS, KEY_STARTS };
enum { BATCH, POSITION, HEAD, FEATURE };
enum { ROW_RANK = 3 };          /* The axes of the scores before the keys'. */
enum { TVM_FORM, MASKED_FORM }; /* The variants. */

static const IrNode *extent_of(const Op *op, int input, int axis) {
    return op->inputs[input].shape.items[axis];
}

static bool has_bias(const Op *op) { return op->input_count == BIAS + 1; }
static bool has_sequences(const Op *op) { return op->input_count > BIAS + 1; }
static bool has_mask(const Op *op) {
    return op->info->variant == MASKED_FORM && op_has(op, "fill");
}

/* (batch, head, query, key) */
static IrList score_shape(const Op *op) {
    return IR_LIST(op->ctx, extent_of(op, QUERY, BATCH), extent_of(op, QUERY, HEAD),
                   extent_of(op, QUERY, POSITION), extent_of(op, KEY, POSITION));
}

static const IrNode *heads_per_key(Op *op) {
    const IrNode *heads = extent_of(op, QUERY, HEAD), *shared = extent_of(op, KEY, HEAD);
    if (heads == shared || ir_is_int(shared, 0))
        return ir_int64(op->ctx, 1);
    return op_simplify(op, ir_floor_div(op->ctx, heads, shared));
}

static const IrType *attention_type(Op *op) {
    IrContext *ctx = op->ctx;
    for (int i = QUERY; i <= VALUE; i++)
        op_require_rank(op, i, 4);
    IrList query = op->inputs[QUERY].shape, key = op->inputs[KEY].shape;
    if (!op_may_equal(op, query.items[BATCH], key.items[BATCH]) ||
        !op_may_equal(op, query.items[FEATURE], key.items[FEATURE]) ||
        !op_may_equal(op, query.items[HEAD], ir_mul(ctx, key.items[HEAD], heads_per_key(op))))
        op_fail(op, "the query %s does not fit the key %s", op_show_shape(op, query),
                op_show_shape(op, key));
    const IrNode *features = extent_of(op, VALUE, FEATURE);
    op_require_shape(op, VALUE, ir_list_with(ctx, key, FEATURE, features));
    if (has_bias(op))
        op_require_broadcast(op, op->inputs[BIAS].shape, score_shape(op));
    if (has_mask(op) && (!has_bias(op) || !dtype_is_bool(op->inputs[BIAS].dtype)))
        op_fail(op, "takes a fill only with a mask of bools in place of the bias");
    if (has_sequences(op)) {
        op_require_rank(op, QUERY_STARTS, 1);
        op_require_shape(op, KEY_STARTS, op->inputs[QUERY_STARTS].shape);
        op_require_integers(op, QUERY_STARTS);
        op_require_integers(op, KEY_STARTS);
    }
    return op_tensor_type(op, op_common_dtype(op, QUERY, VALUE + 1),
                          ir_list_with(ctx, query, FEATURE, features));
}

static const IrNode *read_shared(Op *op, int input, const IrNode *batch, const IrNode *position,
                                 const IrNode *head, const IrNode *feature) {
    const IrNode *shared = ir_floor_div(op->ctx, head, heads_per_key(op));
    return op_read(op, &op->inputs[input], IR_LIST(op->ctx, batch, position, shared, feature));
}

static const IrNode *score_scale(Op *op, DType dtype) {
    const IrNode *features = extent_of(op, QUERY, FEATURE);
    if (op_has(op, "scale"))
        return ir_float(op->ctx, dtype, op_float(op, "scale"));
    if (ir_as_int(features))
        return ir_float(op->ctx, dtype, 1 / sqrt((double)ir_int_or(features, 1)));
    return ir_math(op->ctx, IR_INTRINSIC_RSQRT, ir_cast(op->ctx, dtype, features));
}

/* A scale below 1 goes on the query, so that no product overflows unless its score does. A narrow
 * query stays narrow, for tensor cores. */
static bool scales_query(const Op *op) {
    return op->inputs[QUERY].dtype.bits >= 32 &&
           (!op_has(op, "scale") || fabs(op_float(op, "scale")) < 1);
}

/* With the axes (batch, head, query, feature). */
static const IrNode *query_element(Op *op, IrList index) {
    const IrNode *const *at = index.items;
    return op_read(op, &op->inputs[QUERY], IR_LIST(op->ctx, at[0], at[2], at[1], at[3]));
}

static const OpTensor *scaled_query(Op *op) {
    IrList shape = ir_list_with(op->ctx, score_shape(op), FEATURE, extent_of(op, QUERY, FEATURE));
    OpStage *stage = op_stage(op, "query", shape);
    return op_compute(stage, ir_mul(op->ctx, query_element(op, stage->index),
                                    score_scale(op, op->inputs[QUERY].dtype)));
}

static const OpTensor *dot_products(Op *op) {
    const OpTensor *scaled = scales_query(op) ? scaled_query(op) : NULL;
    OpStage *stage = op_stage(op, "products", score_shape(op));
    const IrNode *const *at = stage->index.items;
    const IrNode *feature = op_reduce_axis(stage, extent_of(op, QUERY, FEATURE));
    IrList query = ir_list_with(op->ctx, stage->index, FEATURE, feature);
    return op_contract(stage, scaled ? op_read(op, scaled, query) : query_element(op, query),
                       read_shared(op, KEY, at[0], at[3], at[1], feature));
}

/* The positions [begin, end) of the sequence that a query belongs to, among queries or keys. */
typedef struct {
    const IrNode *begin, *end;
} Sequence;

static const IrNode *read_start(Op *op, int input, const IrNode *sequence) {
    const IrNode *held = op_clamp(op->ctx, sequence, extent_of(op, input, 0));
    return ir_cast(op->ctx, DTYPE_INT64, op_read(op, &op->inputs[input], IR_LIST(op->ctx, held)));
}

/* For each query, how many sequences start at or before it. */
static const OpTensor *count_starts(Op *op) {
    IrContext *ctx = op->ctx;
    OpStage *stage = op_stage(op, "sequence", IR_LIST(ctx, extent_of(op, QUERY, POSITION)));
    const IrNode *start =
        read_start(op, QUERY_STARTS, op_reduce_axis(stage, extent_of(op, QUERY_STARTS, 0)));
    return op_reduce(stage, IR_ADD,
                     ir_cast(ctx, DTYPE_INT64, ir_le(ctx, start, stage->index.items[0])));
}

/* `counts` is what `count_starts` gives, or NULL if all is one sequence. */
static Sequence sequence_in(Op *op, int input, const OpTensor *counts, const IrNode *query) {
    if (!counts)
        return (Sequence){ir_int64(op->ctx, 0), extent_of(op, input, POSITION)};
    const IrNode *started = op_read(op, counts, IR_LIST(op->ctx, query));
    int starts = input == QUERY ? QUERY_STARTS : KEY_STARTS;
    return (Sequence){read_start(op, starts, ir_add_int(op->ctx, started, -1)),
                      read_start(op, starts, started)};
}

/* Whether a key is in the sequence of a query; NULL if all are. */
static const IrNode *shares_sequence(Op *op, const OpTensor *counts, const IrNode *query,
                                     const IrNode *key) {
    IrContext *ctx = op->ctx;
    Sequence keys = sequence_in(op, KEY, counts, query);
    return counts ? ir_and(ctx, ir_le(ctx, keys.begin, key), ir_lt(ctx, key, keys.end)) : NULL;
}

/* Whether a query attends to a key; NULL if all do. */
static const IrNode *is_visible(Op *op, const OpTensor *counts, const IrNode *query,
                                const IrNode *key) {
    IrContext *ctx = op->ctx;
    Sequence queries = sequence_in(op, QUERY, counts, query),
             keys = sequence_in(op, KEY, counts, query);
    const IrNode *visible = shares_sequence(op, counts, query, key);
    const IrNode *diagonal = ir_add(ctx, query,
                                    op_string_is(op, "causal_mask", "BottomRight")
                                        ? ir_sub(ctx, keys.end, queries.end)
                                        : ir_sub(ctx, keys.begin, queries.begin));
    if (op_has(op, "causal_mask"))
        visible = ir_and(ctx, visible, ir_le(ctx, key, diagonal));
    if (op_has(op, "window_size")) {
        const IrNode *oldest = ir_binary_int(ctx, IR_SUB, diagonal, op_int(op, "window_size"));
        visible = ir_and(ctx, visible, ir_lt(ctx, oldest, key));
    }
    return visible;
}

static bool zeroes_nan(const Op *op) {
    return op->info->variant == MASKED_FORM && op_int(op, "zero_nan_rows");
}

/* A NaN or +inf would make all of a row's weights NaN. It becomes the highest number, which no
 * other score may then be, so that the row's peak tells of it and its sums stay finite. */
static const IrNode *marked_if_nan(IrContext *ctx, const IrNode *score) {
    DType dtype = ir_dtype(score);
    double highest = dtype_largest_float(dtype);
    double below = dtype.bits > 32 ? nextafter(highest, 0) : nextafterf((float)highest, 0);
    return ir_select(ctx, op_with(ctx, IR_LT, score, INFINITY), op_with(ctx, IR_MIN, score, below),
                     ir_highest(ctx, dtype));
}

static const OpTensor *scores(Op *op, const OpTensor *counts) {
    IrContext *ctx = op->ctx;
    const OpTensor *products = dot_products(op);
    OpStage *stage = op_stage(op, "scores", products->shape);
    DType dtype = products->dtype;
    const IrNode *score = op_read(op, products, stage->index);
    if (!scales_query(op))
        score = ir_mul(ctx, score, score_scale(op, dtype));
    if (has_bias(op)) {
        const IrNode *bias = op_read_broadcast(op, &op->inputs[BIAS], stage->shape, stage->index);
        score = has_mask(op)
                    ? ir_select(ctx, bias, score, ir_float(ctx, dtype, op_float(op, "fill")))
                    : ir_add(ctx, score, ir_cast(ctx, dtype, bias));
    }
    if (zeroes_nan(op))
        score = marked_if_nan(ctx, score);
    const IrNode *visible = is_visible(op, counts, stage->index.items[2], stage->index.items[3]);
    return op_compute(
        stage, visible ? ir_select(ctx, visible, score, ir_float(ctx, dtype, -INFINITY)) : score);
}

/* The weight of a row's highest score. It is at most one over the number of keys, so that a sum of
 * weighted values cannot overflow, and a power of two, so that it changes no rounding. */
static const IrNode *peak_weight(Op *op, DType dtype) {
    IrContext *ctx = op->ctx;
    const IrNode *keys = extent_of(op, KEY, POSITION);
    if (ir_as_int(keys))
        return ir_float(ctx, dtype, ldexp(0.5, -ilogb((double)ir_int_or(keys, 0) + 1)));
    const IrNode *bits = ir_sub(ctx, ir_int64(ctx, 64), ir_math(ctx, IR_INTRINSIC_CLZ, keys));
    const IrNode *bound = ir_binary(ctx, IR_SHIFT_LEFT, ir_int64(ctx, 1), bits);
    return ir_div(ctx, ir_float(ctx, dtype, 1), ir_cast(ctx, dtype, bound));
}

static bool zeroes_rows(const Op *op) {
    return op->info->variant == MASKED_FORM && (op_int(op, "zero_masked_rows") || zeroes_nan(op));
}

static const OpTensor *reduce_rows(Op *op, const char *name, IrOperator combiner,
                                   const OpTensor *tensor) {
    OpStage *stage = op_stage(op, name, ir_list_slice(tensor->shape, 0, ROW_RANK));
    stage->may_lose_nan = true; /* A NaN reaches the sum by itself. */
    const IrNode *key = op_reduce_axis(stage, ir_list_last(tensor->shape));
    return op_reduce(stage, combiner,
                     op_read(op, tensor, ir_list_append(op->ctx, stage->index, key)));
}

/* The softmax of the scores, but for its division. */
static const OpTensor *weigh(Op *op, const OpTensor *scores, const OpTensor *peaks) {
    IrContext *ctx = op->ctx;
    OpStage *stage = op_stage(op, "exp", scores->shape);
    const IrNode *peak = op_read(op, peaks, ir_list_slice(stage->index, 0, ROW_RANK));
    if (zeroes_rows(op))
        peak = ir_max(ctx, ir_lowest(ctx, peaks->dtype), peak);
    const IrNode *lowered = ir_sub(ctx, op_read(op, scores, stage->index), peak);
    return op_compute(stage, ir_mul(ctx, ir_math(ctx, IR_INTRINSIC_EXP, lowered),
                                    peak_weight(op, scores->dtype)));
}

/* A row's weights add up to the peak's at least, unless it has none or they are all zero. */
static const IrNode *divisor(Op *op, const IrNode *sum) {
    const IrNode *has_keys = ir_binary_int(op->ctx, IR_GT, extent_of(op, KEY, POSITION), 0);
    /* The maximum keeps a NaN on its right. */
    return !zeroes_rows(op) && op_prove(op, has_keys)
               ? sum
               : ir_max(op->ctx, peak_weight(op, ir_dtype(sum)), sum);
}

/* The values of another sequence are not read, so a NaN among them stays there. */
static const OpTensor *mix_values(Op *op, const OpTensor *weights, const OpTensor *counts) {
    IrContext *ctx = op->ctx;
    OpStage *stage = op_stage(op, "mixed", op->result->shape);
    const IrNode *const *at = stage->index.items;
    const IrNode *key = op_reduce_axis(stage, extent_of(op, KEY, POSITION));
    const IrNode *value = read_shared(op, VALUE, at[BATCH], key, at[HEAD], at[FEATURE]);
    if (counts)
        value = ir_select(ctx, shares_sequence(op, counts, at[POSITION], key), value,
                          op_number(ctx, value, 0));
    return op_contract(
        stage, op_read(op, weights, IR_LIST(ctx, at[BATCH], at[HEAD], at[POSITION], key)), value);
}

/* Dividing last touches each output once, and not each score. */
static void attention_kernel(Op *op) {
    IrContext *ctx = op->ctx;
    const OpTensor *counts = has_sequences(op) ? count_starts(op) : NULL;
    const OpTensor *scored = scores(op, counts), *peaks = reduce_rows(op, "max", IR_MAX, scored);
    const OpTensor *weights = weigh(op, scored, peaks);
    const OpTensor *sums = reduce_rows(op, "sum", IR_ADD, weights);
    const OpTensor *mixed = mix_values(op, weights, counts);
    OpStage *stage = op_output_stage(op, 0);
    const IrNode *const *at = stage->index.items;
    IrList row = IR_LIST(ctx, at[BATCH], at[HEAD], at[POSITION]);
    const IrNode *total = divisor(op, op_read(op, sums, row));
    /* This gives what weights of zero would: zero, or NaN where a value is not finite. */
    if (zeroes_nan(op))
        total = ir_select(ctx, ir_eq(ctx, op_read(op, peaks, row), ir_highest(ctx, peaks->dtype)),
                          op_number(ctx, total, INFINITY), total);
    op_compute(stage, ir_div(ctx, op_read(op, mixed, stage->index), total));
}

static void normalize_attention(Op *op) {
    op->info = op_find(op->arguments.count > BIAS ? "R.nn.attention_bias" : "R.nn.attention");
}

/* TVM prints the starts of the keys before the longest query, but its Python function takes them in
 * the other order, and lets the keys' be left out. Only the starts are vectors. */
static void normalize_var_len(Op *op) {
    IrList given = op->arguments;
    IrVector starts = {0}, lengths = {0};
    IR_EACH (IrNode, operand, ir_list_slice(given, QUERY_STARTS, given.count))
        ir_push(op->ctx, operand->type->rank == 1 ? &starts : &lengths, operand);
    if (starts.count == 0 || lengths.count == 0)
        op_fail(op, "needs a vector of starts and a longest length");
    IrList rest = IR_LIST(op->ctx, starts.items[0], starts.items[starts.count - 1],
                          lengths.items[0], lengths.items[lengths.count - 1]);
    op->arguments = ir_list_concat(op->ctx, ir_list_slice(given, 0, QUERY_STARTS), rest);
}

enum { PAST, RECENT, STARTS, LENGTH };
enum { CACHE_POSITION = 2 }; /* A cache has the axes (batch, head, position, feature). */

static const IrType *append_type(Op *op) {
    op_require_rank(op, PAST, 4);
    op_require_rank(op, RECENT, 4);
    IrList past = op->inputs[PAST].shape;
    op_require_shape(
        op, RECENT,
        ir_list_with(op->ctx, past, CACHE_POSITION, extent_of(op, RECENT, CACHE_POSITION)));
    op_require_shape(op, STARTS, ir_list_slice(past, 0, 1));
    op_require_integers(op, STARTS);
    op_require_rank(op, LENGTH, 1);
    return op_tensor_type(op, op_common_dtype(op, PAST, RECENT + 1),
                          ir_list_with(op->ctx, past, CACHE_POSITION, extent_of(op, LENGTH, 0)));
}

/* Each sequence keeps its past up to its start. Then come the recent positions, and then zeros. */
static const IrNode *append_element(Op *op, IrList index) {
    IrContext *ctx = op->ctx;
    const IrNode *added = extent_of(op, RECENT, CACHE_POSITION), *at = index.items[CACHE_POSITION];
    const IrNode *latest = ir_min(ctx, extent_of(op, PAST, CACHE_POSITION),
                                  ir_sub(ctx, extent_of(op, LENGTH, 0), added));
    const IrNode *start =
        op_checked(op, op_read(op, &op->inputs[STARTS], ir_list_slice(index, 0, 1)),
                   ir_add_int(ctx, latest, 1), false);
    const IrNode *offset = ir_sub(ctx, at, start);
    const IrNode *recent =
        op_read(op, &op->inputs[RECENT], ir_list_with(ctx, index, CACHE_POSITION, offset));
    return ir_if_then_else(
        ctx, ir_lt(ctx, at, start), op_read(op, &op->inputs[PAST], index),
        ir_if_then_else(ctx, ir_lt(ctx, offset, added), recent, op_number(ctx, recent, 0)));
}

#define ATTENTION(operands) \
    operands ", scale: float = None, causal_mask: TopLeft|BottomRight = None, " \
             "window_size: int = None", \
        attention_type, .kernel = attention_kernel, .traits = OP_FLOATS

OP_FAMILY(attention) = {
    {"R.nn.attention", ATTENTION("query, key, value, bias = None"),
     .normalize = normalize_attention},
    {"R.nn.attention_bias", ATTENTION("query, key, value, bias = None"),
     .normalize = normalize_attention},
    {"R.nn.attention_var_len",
     ATTENTION("queries, keys, values, seqstart_q, max_seqlen_q, seqstart_k = None, "
               "max_seqlen_k = None"),
     .normalize = normalize_var_len},
    /* irc's own, for FuseAttention. */
    {"R.nn.masked_attention",
     ATTENTION(
         "query, key, value, bias = None, fill: float = None, zero_masked_rows: bool = False, "
         "zero_nan_rows: bool = False"),
     .variant = MASKED_FORM},
    /* irc's own, for ONNX. */
    {"R.nn.append_cache", "past, recent, starts, length: shape", append_type,
     .element = append_element},
    {0},
};
