#include "passes/plan/function_choices.h"

#include <math.h>

#include "ir/attribute.h"
#include "ir/graph.h"

#define OFFERS_KEY "irc.offers"

FunctionChoices function_choices_read(IrContext *ctx, const IrNode *function) {
    IrList attributes = ir_function_attributes(function);
    FunctionChoices choices = {ctx, decisions_among(ctx, attributes),
                               ir_attribute(attributes, OFFERS_KEY) != NULL};
    IR_EACH (IrNode, row, ir_list_attribute(attributes, OFFERS_KEY)) {
        Offer offer;
        if (!decision_read(row, &offer.decision))
            continue;
        offer.stake = (double)ir_int_or(ir_list_last(ir_as_array(row)->items), 0);
        VECTOR_PUSH(ctx->arena, &choices.offers, offer);
    }
    return choices;
}

const IrNode *function_choices_write(const FunctionChoices *choices, const IrNode *function) {
    IrContext *ctx = choices->ctx;
    if (!choices->lists_offers)
        return function;
    IrVector rows = {0};
    VECTOR_EACH (const Offer, offer, choices->offers)
        ir_push(ctx, &rows,
                ir_array(ctx, ir_list_append(ctx, decision_row(ctx, &offer->decision),
                                             ir_int64(ctx, (int64_t)fmin(offer->stake, 0x1p62)))));
    return ir_function_with_attribute(ctx, function, OFFERS_KEY, ir_array(ctx, ir_finish(rows)));
}

const IrNode *function_ask_for_offers(IrContext *ctx, const IrNode *function) {
    return function_choices_write(&(FunctionChoices){ctx, .lists_offers = true}, function);
}

static void list_offer(FunctionChoices *choices, Offer offer) {
    VECTOR_EACH (Offer, known, choices->offers)
        if (known->decision.block == offer.decision.block &&
            known->decision.name == offer.decision.name) {
            known->stake += offer.stake;
            return;
        }
    VECTOR_PUSH(choices->ctx->arena, &choices->offers, offer);
}

bool function_choose(FunctionChoices *choices, const char *block, const char *name, bool preferred,
                     double stake) {
    Decision decision = {ir_intern(choices->ctx, block), ir_intern(choices->ctx, name)};
    const Decision *wanted = decisions_find(choices->wanted, decision.block, decision.name);
    decision.value = wanted ? wanted->value != 0 : preferred;
    if (choices->lists_offers)
        list_offer(choices, (Offer){decision, stake});
    return decision.value;
}
