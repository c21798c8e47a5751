/* TfIdfVectorizer on integers, which counts the n-grams of a pool in each row. */
#include "parser/onnx/ops/common.h"
#include "support/integer.h"

enum { LONGEST_SKIP = 64 };

/* How often each row of `grams` occurs in each of `rows`, with `step` between its items. */
static const IrNode *occurrences(OnnxNode *node, int64_t length, int64_t step) {
    return ONNX(node,
                "at = R.expand_dims(R.arange(rows.shape[1]), 1) + R.arange(0, $, $)\n"
                "fits = R.max(at, axis=1, keepdims=True) < R.full([], rows.shape[1])\n"
                "windows = R.expand_dims(R.take(rows, at, axis=1, mode='clip'), 2)\n"
                "found = R.min(R.astype(windows == grams, 'float32'), axis=3)\n"
                "R.sum(found * R.astype(fits, 'float32'), axis=1)",
                length * step, step);
}

/* The counts of the pool's n-grams of one length, which are its items in [begin, end). */
static const IrNode *count_grams(OnnxNode *node, int64_t length, int64_t begin, int64_t end) {
    const IrNode *total = ONNX(node,
                               "grams = R.reshape(R.strided_slice(pool, [0], [$], [$]), [-1, $])\n"
                               "R.zeros([rows.shape[0], grams.shape[0]], 'float32')",
                               begin, end, length);
    if (length < onnx_int(node, "min_gram_length") || length > onnx_int(node, "max_gram_length"))
        return total;
    for (int64_t skip = 0; skip <= (length > 1 ? onnx_int(node, "max_skip_count") : 0); skip++)
        total = ONNX(node, "$ + $", total, occurrences(node, length, skip + 1));
    return total;
}

static const IrNode *vector_of(OnnxNode *node, const char *name, DType dtype) {
    IrList items = onnx_list(node, name);
    Tensor *tensor = tensor_create(node->ctx->arena, dtype, 1, (int64_t[]){items.count});
    for (int i = 0; i < items.count; i++)
        if (dtype_is_float(dtype) != (ir_as_float(items.items[i]) != NULL))
            onnx_fail(node, "'%s' holds numbers of the wrong kind", name);
        else if (dtype_is_float(dtype))
            ((float *)tensor->data)[i] = (float)ir_as_float(items.items[i])->value;
        else
            ((int64_t *)tensor->data)[i] = ir_int_or(items.items[i], 0);
    return onnx_constant(node, tensor);
}

static const IrNode *count_pool(OnnxNode *node) {
    IrList starts = onnx_list(node, "ngram_counts"), counts = IR_EMPTY;
    int64_t size = onnx_list(node, "pool_int64s").count;
    ONNX(node, "pool = $", vector_of(node, "pool_int64s", DTYPE_INT64));
    for (int i = 0; i < starts.count; i++) {
        int64_t begin = ir_int_or(starts.items[i], -1),
                end = i + 1 < starts.count ? ir_int_or(starts.items[i + 1], -1) : size;
        if (begin < 0 || end < begin || end > size || (end - begin) % (i + 1))
            onnx_fail(node, "'ngram_counts' does not divide the pool into whole n-grams");
        if (end > begin)
            counts = ir_list_append(node->ctx, counts, count_grams(node, i + 1, begin, end));
    }
    return ONNX(node, "R.concat($, axis=1)", counts);
}

/* The length of the result's rows. */
static int64_t result_width(OnnxNode *node) {
    IrList places = onnx_list(node, "ngram_indexes");
    int64_t width = 0, grams = ir_int_or(ir_list_last(onnx_shape(node, "counts")), -1);
    IR_EACH (IrNode, place, places) {
        if (ir_int_or(place, -1) < 0 || ir_int_or(place, 0) >= INT32_MAX)
            onnx_fail(node, "'ngram_indexes' has an index that is out of range");
        width = int_max(width, ir_int_or(place, 0) + 1);
    }
    if (places.count != grams)
        onnx_fail(node, "'ngram_indexes' must have an item for each n-gram of the pool");
    return width;
}

static const IrNode *vectorize(OnnxNode *node) {
    enum { TF, IDF };
    int rank = onnx_shape(node, "x").count, mode = onnx_choice(node, "mode", "TF IDF TFIDF");
    int64_t skip = onnx_int(node, "max_skip_count");
    if (rank < 1 || rank > 2 || skip < 0 || skip > LONGEST_SKIP)
        onnx_fail(node, "the input must have rank 1 or 2, and a skip is from 0 to %d",
                  LONGEST_SKIP);
    ONNX(node, rank == 1 ? "rows = R.expand_dims(R.astype(x, 'int64'), 0)"
                         : "rows = R.astype(x, 'int64')");
    ONNX(node, "counts = $", count_pool(node));
    int64_t width = result_width(node);
    if (mode == IDF)
        ONNX(node, "counts = R.clip(counts, 0, 1)");
    if (mode != TF && onnx_list(node, "weights").count)
        ONNX(node, "counts = counts * $", vector_of(node, "weights", DTYPE_FLOAT32));
    ONNX(node,
         "places = R.broadcast_to($, counts.shape); y = R.zeros([rows.shape[0], $], 'float32')\n"
         "y = R.scatter_elements(y, places, counts, 1, 'add')",
         vector_of(node, "ngram_indexes", DTYPE_INT64), width);
    return ONNX(node, rank == 1 ? "R.squeeze(y, 0)" : "y");
}

ONNX_FAMILY(ngrams) = {
    {"TfIdfVectorizer", "x",
     "max_gram_length, max_skip_count, min_gram_length, mode, ngram_counts, ngram_indexes, "
     "pool_int64s, weights = None",
     .convert = vectorize},
    {0},
};
