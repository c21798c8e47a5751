#include "passes/plan/weights.h"

#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/graph/rewriter.h"
#include "passes/plan/cost/cost.h"
#include "passes/stage/operands.h"

/* What a parameter receives. Each call may only move it down this list. */
typedef enum { VERDICT_OWN = 1, VERDICT_SHARED, VERDICT_INPUT } Verdict;

typedef struct {
    Map verdicts;
    Map readers; /* For each weight, the first parameter that receives it. */
    Map named;   /* For each name, the first weight that is a parameter of that name. */
} Survey;

static void judge(Arena *arena, Survey *survey, const IrNode *parameter, Verdict verdict) {
    if (map_get_int(&survey->verdicts, parameter) < verdict)
        map_put_int(arena, &survey->verdicts, parameter, verdict);
}

/* Parameters of several functions that have one name stand for one weight. */
static const IrNode *identify(GraphRewriter *rewriter, const IrNode *weight) {
    Map *named = &((Survey *)rewriter->state)->named;
    IrList parameters = rewriter->function->parameters;
    if (ir_list_find(parameters, weight) < 0)
        return weight;
    if (!map_has(named, ir_name(weight)))
        map_put(rewriter->ctx->arena, named, ir_name(weight), weight);
    const IrNode *first = map_get(named, ir_name(weight));
    return ir_list_find(parameters, first) < 0 ? first : weight;
}

static void note_weight(GraphRewriter *rewriter, const IrNode *parameter, const IrNode *weight) {
    Arena *arena = rewriter->ctx->arena;
    Survey *survey = rewriter->state;
    const IrNode *key = identify(rewriter, weight);
    if (!map_has(&survey->readers, key))
        map_put(arena, &survey->readers, key, parameter);
    const IrNode *first = map_get(&survey->readers, key);
    judge(arena, survey, first, first == parameter ? VERDICT_OWN : VERDICT_SHARED);
    judge(arena, survey, parameter, first == parameter ? VERDICT_OWN : VERDICT_SHARED);
}

static const IrNode *note_call(GraphRewriter *rewriter, const IrBinding *binding) {
    const IrKernelCall *call = ir_as_kernel_call(binding->value);
    const IrPrimFunc *kernel =
        call ? ir_as_prim_func(ir_editor_find(rewriter->builder.module, call->kernel->name)) : NULL;
    /* A call in a function of weights alone runs once, so the other calls decide. */
    if (call && !call->inplace.count &&
        ir_int_attribute(rewriter->function->attributes, IR_KEY_NUM_INPUT, 1) == 0)
        return NULL;
    for (int i = 0;
         kernel && kernel->is_private && i < call->arguments.count && i < kernel->parameters.count;
         i++)
        if (!call->inplace.count && graph_is_known_ahead(rewriter, call->arguments.items[i]))
            note_weight(rewriter, kernel->parameters.items[i], call->arguments.items[i]);
        else
            judge(rewriter->ctx->arena, rewriter->state, kernel->parameters.items[i],
                  VERDICT_INPUT);
    return NULL;
}

Map find_weight_buffers(const PassContext *pass, const IrModule *module) {
    Survey survey = {0};
    Map weights = {0};
    graph_rewrite(pass, module, (GraphRules){.rule = note_call, .state = &survey});
    VECTOR_EACH (const MapEntry, verdict, survey.verdicts)
        if (map_get_int(&survey.verdicts, verdict->key) != VERDICT_INPUT)
            map_put(pass->ctx->arena, &weights, verdict->key, verdict->value);
    return weights;
}

bool plan_is_own_weight(const Map *weights, const IrBuffer *buffer) {
    return map_get_int(weights, buffer) == VERDICT_OWN;
}

bool plan_repays_decoding(double stored_bytes, double decoded_bytes) {
    const double largest_share = 0.75;
    return stored_bytes <= largest_share * decoded_bytes;
}

bool plan_is_cheap_decoding(IrContext *ctx, const IrNode *formula) {
    /* Enough for a shift, a mask and a sign, for both a level and its zero point, with a scale. */
    enum { MOST_OPERATIONS = 16 };
    return cost_of_arithmetic(ctx, formula) <= MOST_OPERATIONS;
}

bool plan_keeps_encoded(IrContext *ctx, const IrNode *operand, IrList axes) {
    operand = operand_narrow(operand);
    IrList stored = operand_stored(ctx, operand);
    double bytes = 0;
    IR_EACH (IrNode, value, stored)
        IR_EACH (IrLoad, load, ir_collect(ctx, value, IR_LOAD))
            bytes += size_estimate(ctx, load->buffer->shape) * dtype_bytes(ir_dtype(value));
    return ir_list_find(stored, operand) < 0 && plan_is_cheap_decoding(ctx, operand) &&
           plan_repays_decoding(bytes, size_estimate(ctx, axes_used_by(ctx, operand, axes)) *
                                           dtype_bytes(ir_dtype(operand)));
}
