#include "passes/stage/attention.h"

#include <math.h>

#include "ir/traversal/walk.h"
#include "passes/stage/contraction.h"
#include "passes/stage/operands.h"

typedef struct {
    IrContext *ctx;
    const Pipeline *pipeline;
    const Softmax *softmax;
    AttentionFormula *out;
    const IrLoad *weight; /* The one that all the totals add up. */
    const IrNode *peak;   /* The result's load of it, or NULL. */
} Reader;

static const Stage *stage_at(const Reader *reader, int position) {
    return &reader->pipeline->stages.items[position];
}

/* One of a stage's formulas, for its element at `indices`. */
static const IrNode *at_element(IrContext *ctx, const Stage *stage, const IrNode *formula,
                                IrList indices) {
    Stage map = *stage;
    map.value = formula;
    return stage_element(ctx, &map, indices);
}

static bool agrees(const IrNode **known, const IrNode *seen) {
    *known = *known ? *known : seen;
    return *known == seen;
}

/* The variable that stands for a total of `term`, times the weights' constant; or NULL. */
static const IrNode *read_total(Reader *reader, const IrNode *term) {
    IrContext *ctx = reader->ctx;
    const Stage *weights = stage_at(reader, reader->softmax->weights);
    const IrBinary *product = ir_as_operation(term, IR_MUL),
                   *scaled = ir_as_operation(weights->value, IR_MUL);
    bool is_left = !product || ir_contains(ctx, product->left, &weights->output->node);
    const IrNode *weight = !product  ? term
                           : is_left ? product->left
                                     : product->right,
                 *known = IR_NODE(reader->weight);
    if (!ir_as_load(weight) || !agrees(&known, weight) ||
        (product && !agrees(&reader->out->values, is_left ? product->right : product->left)) ||
        (scaled && axes_appear_in(ctx, scaled->right, weights->spatial)))
        return NULL;
    reader->weight = ir_as_load(weight);
    const IrNode *total = product ? reader->out->mixed : reader->out->sum;
    return scaled ? ir_mul(ctx, total, scaled->right) : total;
}

/* The element of the stage at `position`, with all that follows the weights inlined; or NULL. */
static const IrNode *read_element(Reader *reader, int position, IrList indices) {
    IrContext *ctx = reader->ctx;
    const Stage *stage = stage_at(reader, position);
    bool is_total = reader->softmax->roles[position] == SOFTMAX_TOTAL;
    if (position == reader->softmax->peak)
        return agrees(&reader->peak, ir_load(ctx, stage->output, indices)) ? reader->out->peak
                                                                           : NULL;
    if (stage->init && !is_total)
        return NULL;
    const IrNode *element =
        at_element(ctx, stage, is_total ? stage->finish : stage->value, indices);
    if (is_total) {
        const IrNode *term = ir_substitute(ctx, at_element(ctx, stage, stage->value, indices),
                                           axis_var(axes_last(stage->reduce)),
                                           axis_var(reader->out->key)),
                     *total = read_total(reader, term);
        if (!total)
            return NULL;
        element = ir_substitute(ctx, element, stage->total, total);
    }
    IR_EACH (IrLoad, load, ir_collect(ctx, element, IR_LOAD))
        for (int i = reader->softmax->scores; i < position; i++) {
            if (load->buffer != stage_at(reader, i)->output ||
                reader->softmax->roles[i] == SOFTMAX_BEFORE)
                continue;
            const IrNode *inner = reader->softmax->roles[i] == SOFTMAX_TERM
                                      ? NULL
                                      : read_element(reader, i, load->indices);
            if (!inner)
                return NULL;
            element = ir_substitute(ctx, element, &load->node, inner);
        }
    return element;
}

static bool read_scores(Reader *reader) {
    IrContext *ctx = reader->ctx;
    AttentionFormula *out = reader->out;
    const Stage *scores = stage_at(reader, reader->softmax->scores);
    Stage weight = {.value = stage_element(ctx, stage_at(reader, reader->softmax->weights),
                                           reader->weight->indices)};
    IrList indices = ir_as_load(stage_loads(ctx, &weight, scores->output).items[0])->indices;
    const IrBinary *product =
        contraction_product(scores, at_element(ctx, scores, scores->value, indices));
    if (!product || scores->reduce.count != 1 || !ir_as_float(scores->init) ||
        ir_as_float(scores->init)->value != 0)
        return false;
    bool is_left = ir_contains(ctx, product->left, axis_var(out->key));
    out->keys = is_left ? product->left : product->right;
    out->queries = is_left ? product->right : product->left;
    out->term = axes_last(scores->reduce);
    out->product = scores->total;
    out->score = at_element(ctx, scores, scores->finish, indices);
    return (!reader->peak || ir_contains(ctx, weight.value, reader->peak)) &&
           !ir_contains(ctx, out->queries, axis_var(out->key)) &&
           operand_largest(ctx, out->queries) && operand_largest(ctx, out->keys);
}

static bool only_last_is_needed(const Pipeline *pipeline, const Softmax *softmax) {
    for (int i = softmax->scores; i < pipeline->stages.count - 1; i++)
        if (softmax->roles[i] != SOFTMAX_BEFORE &&
            !pipeline_is_temporary(pipeline, pipeline->stages.items[i].output))
            return false;
    return softmax->roles[pipeline->stages.count - 1] >= SOFTMAX_TOTAL;
}

bool attention_read(IrContext *ctx, const Pipeline *pipeline, const Softmax *softmax,
                    AttentionFormula *out) {
    Reader reader = {ctx, pipeline, softmax, out};
    const Stage *last = pipeline_last(pipeline), *peak = stage_at(&reader, softmax->peak);
    const IrType *type = peak->total->type;
    bool starts_hidden = isinf(ir_as_float(peak->init)->value);
    *out = (AttentionFormula){
        .key = ir_as_axis(softmax->keys.items[softmax->scores]),
        .result = {last->name, last->span, last->output, last->indices, last->spatial},
        .mixed = IR_NODE(ir_var(ctx, "mixed", type)),
        .sum = IR_NODE(ir_var(ctx, "sum", type)),
        .peak = IR_NODE(ir_var(ctx, "peak", type)),
        .first_peak = peak->init,
        .least_peak = starts_hidden ? ir_lowest(ctx, type->dtype) : peak->init,
        .hides_as_nan = starts_hidden && !softmax->has_finite_peak};
    if (!only_last_is_needed(pipeline, softmax) || !stage_at(&reader, softmax->scores)->init)
        return false;
    out->result.value = read_element(&reader, pipeline->stages.count - 1, last->indices);
    if (!out->result.value || !out->values || !read_scores(&reader))
        return false;
    out->rows = axes_used_by(ctx, &reader.weight->node, last->spatial);
    IR_EACH (IrAxis, axis, last->spatial)
        if (ir_list_find(out->rows, &axis->node) < 0)
            out->column = axis;
    return out->rows.count == last->spatial.count - 1 && operand_largest(ctx, out->values);
}

void attention_substitute(Arith *arith, AttentionFormula *formula, const IrAxis *axis,
                          const IrNode *value) {
    IrContext *ctx = arith_context(arith);
    const IrNode **parts[] = {&formula->queries, &formula->keys, &formula->values, &formula->score};
    for (int i = 0; i < COUNT_OF(parts); i++)
        *parts[i] = arith_simplify(arith, ir_substitute(ctx, *parts[i], axis_var(axis), value));
    stage_substitute(ctx, &formula->result, IR_LIST(ctx, axis_var(axis)), IR_LIST(ctx, value));
}
