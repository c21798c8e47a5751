#include "passes/stage/softmax.h"

#include <math.h>

#include "ir/traversal/walk.h"
#include "passes/lower/conditions.h"
#include "passes/stage/operands.h"

typedef struct {
    IrContext *ctx;
    const Pipeline *pipeline;
    Map dimensions; /* Each buffer that has an element for each key, to that dimension plus one. */
    Map finals;     /* The set of totals, and of the buffers that are computed from them. */
} Matcher;

static bool is_literal(const IrNode *node, double value) {
    return ir_as_float(node) && ir_as_float(node)->value == value;
}

static bool loads(const IrNode *node, const Stage *stage) {
    return ir_as_load(node) && ir_as_load(node)->buffer == stage->output;
}

static bool is_peak(const Pipeline *pipeline, const Stage *stage) {
    return stage->init && stage->reduction.combiner == IR_MAX && stage->reduce.count == 1 &&
           ir_as_load(stage->value) && ir_as_float(stage->init) && stage->finish == stage->total &&
           ir_dtype(stage->total).bits >= 32 && pipeline_is_temporary(pipeline, stage->output);
}

/* Finds the axis with which the stage reads buffers of keys, or NULL if it reads none. Returns
 * false if it reads them in any other way. */
static bool find_key(const Matcher *matcher, const Stage *stage, const IrAxis **out) {
    *out = NULL;
    IR_EACH (IrLoad, load, stage_loads(matcher->ctx, stage, NULL)) {
        int dimension = (int)map_get_int(&matcher->dimensions, load->buffer) - 1;
        if (dimension < 0)
            continue;
        const IrAxis *axis =
            axes_find(stage_axes(matcher->ctx, stage), load->indices.items[dimension]);
        if (!axis || (*out && axis != *out) || axis->extent != load->buffer->shape.items[dimension])
            return false;
        *out = axis;
    }
    return true;
}

static bool reads_final(const Matcher *matcher, const IrNode *node) {
    IR_EACH (IrLoad, load, ir_collect(matcher->ctx, node, IR_LOAD))
        if (map_has(&matcher->finals, load->buffer))
            return true;
    return false;
}

/* exp(score - peak), or that times a constant. */
static bool match_weights(const Matcher *matcher, const Stage *stage, Softmax *softmax) {
    const Stage *stages = matcher->pipeline->stages.items;
    const IrBinary *scaled = ir_as_operation(stage->value, IR_MUL);
    const IrIntrinsic *call =
        ir_as_intrinsic(scaled && ir_is_pure(scaled->right) ? scaled->left : stage->value);
    const IrBinary *lowered = call && call->intrinsic == IR_INTRINSIC_EXP
                                  ? ir_as_operation(call->arguments.items[0], IR_SUB)
                                  : NULL;
    if (stage->init || !lowered || !loads(lowered->left, &stages[softmax->scores]))
        return false;
    const IrBinary *raised = ir_as_operation(lowered->right, IR_MAX);
    softmax->has_finite_peak =
        raised && raised->left == ir_lowest(matcher->ctx, ir_dtype(stage->value));
    return loads(softmax->has_finite_peak ? raised->right : lowered->right, &stages[softmax->peak]);
}

/* A sum of the weights, or of the weights times something that does not depend on them. */
static bool is_weighted_sum(const Matcher *matcher, const Stage *stage, const Stage *weights) {
    if (stage->reduction.combiner != IR_ADD || !is_literal(stage->init, 0) ||
        reads_final(matcher, stage->value))
        return false;
    const IrBinary *product = ir_as_operation(stage->value, IR_MUL);
    if (!product)
        return loads(operand_narrow(stage->value), weights);
    bool is_left = loads(operand_narrow(product->left), weights);
    return (is_left || loads(operand_narrow(product->right), weights)) &&
           !ir_contains(matcher->ctx, is_left ? product->right : product->left,
                        &weights->output->node);
}

/* Gives a stage after the scores its role. Returns false if none fits. */
static bool classify(Matcher *matcher, int position, const IrAxis *key, Softmax *softmax,
                     SoftmaxRole *role) {
    IrContext *ctx = matcher->ctx;
    const Stage *stages = matcher->pipeline->stages.items, *stage = &stages[position];
    if (!key) {
        *role = reads_final(matcher, stage_formulas(ctx, stage)) ? SOFTMAX_AFTER : SOFTMAX_BEFORE;
        return true;
    }
    if (stage->reduce.count == 1 && key == axes_last(stage->reduce)) {
        *role = SOFTMAX_TOTAL;
        return position == softmax->peak ||
               (softmax->weights >= 0 &&
                is_weighted_sum(matcher, stage, &stages[softmax->weights]));
    }
    *role = SOFTMAX_TERM;
    if (softmax->weights >= 0 || !match_weights(matcher, stage, softmax))
        return false;
    softmax->weights = position;
    return true;
}

/* Starts from the stage that the peak reduces. */
static bool find_scores(Matcher *matcher, Softmax *softmax, const IrNode **keys,
                        SoftmaxRole *roles) {
    const Stage *stages = matcher->pipeline->stages.items, *peak = &stages[softmax->peak];
    int dimension = stage_position(ir_as_load(peak->value)->indices, axes_last(peak->reduce));
    for (int i = 0; i < softmax->peak && dimension >= 0; i++)
        if (loads(peak->value, &stages[i])) {
            softmax->scores = i;
            roles[i] = SOFTMAX_TERM;
            keys[i] = IR_NODE(axes_find(stages[i].spatial, stages[i].indices.items[dimension]));
            return keys[i] != NULL;
        }
    return false;
}

bool softmax_match(IrContext *ctx, const Pipeline *pipeline, Softmax *out) {
    int count = pipeline->stages.count;
    const Stage *stages = pipeline->stages.items;
    const IrNode **keys = ARENA_ARRAY(ctx->arena, const IrNode *, count);
    SoftmaxRole *roles = ARENA_ARRAY(ctx->arena, SoftmaxRole, count);
    *out = (Softmax){roles, {keys, count}, .weights = -1};
    while (out->peak < count && !is_peak(pipeline, &stages[out->peak]))
        out->peak++;
    Matcher matcher = {ctx, pipeline};
    if (out->peak == count || !find_scores(&matcher, out, keys, roles))
        return false;
    for (int i = out->scores; i < count; i++) {
        const IrAxis *key = ir_as_axis(keys[i]);
        if (i > out->scores &&
            (!find_key(&matcher, &stages[i], &key) || !classify(&matcher, i, key, out, &roles[i])))
            return false;
        keys[i] = IR_NODE(key);
        if (roles[i] >= SOFTMAX_TOTAL)
            map_add(ctx->arena, &matcher.finals, stages[i].output);
        if (roles[i] != SOFTMAX_TERM)
            continue;
        if (!pipeline_is_temporary(pipeline, stages[i].output))
            return false;
        map_put_int(ctx->arena, &matcher.dimensions, stages[i].output,
                    stage_position(stages[i].indices, key) + 1);
    }
    return out->weights >= 0;
}

IrList softmax_mask_conditions(IrContext *ctx, const IrNode *score) {
    const IrSelect *mask = ir_as_select(score);
    IrVector parts = {0};
    if (mask && is_literal(mask->if_false, -INFINITY))
        ir_split_conjunction(ctx, mask->condition, &parts);
    return ir_finish(parts);
}

static Map ranges_of(IrContext *ctx, IrList axes) {
    Map ranges = {0};
    IR_EACH (IrAxis, axis, axes)
        map_put(ctx->arena, &ranges, axis->var, ir_range(ctx, axis->min, axis->extent));
    return ranges;
}

const IrNode *softmax_holds_throughout(Arith *arith, const IrNode *condition, IrList axes) {
    IrContext *ctx = arith_context(arith);
    Map ranges = ranges_of(ctx, axes);
    const IrNode *slack = lower_slack(ctx, condition),
                 *least = slack ? arith_interval(arith, slack, &ranges).min : NULL;
    return least ? ir_binary_int(ctx, IR_GT, least, 0) : NULL;
}

KeyRange softmax_visible_keys(Arith *arith, const Stage *scores, const IrAxis *key, IrList rows) {
    IrContext *ctx = arith_context(arith);
    KeyRange range = {key->min, key->extent};
    Map ranges = ranges_of(ctx, rows);
    IR_EACH (IrNode, part,
             softmax_mask_conditions(ctx, scores->init ? scores->finish : scores->value)) {
        /* The part holds where stride * key + rest > 0. */
        const IrNode *slack = lower_slack(ctx, part), *stride, *rest;
        if (!slack || !arith_split_linear(arith, slack, key->var, &stride, &rest))
            continue;
        rest = arith_interval(arith, rest, &ranges).max;
        if (rest && ir_is_int(stride, -1))
            range.end = ir_min(ctx, range.end, rest);
        else if (rest && ir_is_int(stride, 1))
            range.begin = ir_max(ctx, range.begin, ir_sub(ctx, stride, rest));
    }
    return (KeyRange){arith_simplify(arith, range.begin), arith_simplify(arith, range.end)};
}
