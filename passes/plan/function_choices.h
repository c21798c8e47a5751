/* The choices that are made across the kernels of a Relax function, by FuseOps and ChooseLayouts.
 * Each is a flag, and is named after the kernels that it is about, so equal layers choose alike.
 *
 * A function carries the decisions that it wants as a kernel does (see choices.h). If it also has
 * the attribute "irc.offers", the passes list there what they have decided:
 *     "irc.offers": [["conv2d relu", "group_calls.joins", 1, 802816], ...] */
#ifndef IRC_PASSES_PLAN_FUNCTION_CHOICES_H
#define IRC_PASSES_PLAN_FUNCTION_CHOICES_H

#include "passes/plan/choices.h"

typedef struct {
    Decision decision;
    double stake; /* A guess at what the other value may save, in bytes of traffic. */
} Offer;
typedef VECTOR(Offer) Offers;

typedef struct {
    IrContext *ctx;
    Decisions wanted;
    bool lists_offers;
    Offers offers;
} FunctionChoices;

/* With the offers that earlier passes have listed. */
FunctionChoices function_choices_read(IrContext *ctx, const IrNode *function);
/* Has the passes list their offers. */
const IrNode *function_ask_for_offers(IrContext *ctx, const IrNode *function);
/* The function with the offers so far, if it lists them. */
const IrNode *function_choices_write(const FunctionChoices *choices, const IrNode *function);
/* Whether the answers may be other than the preferred ones, or anyone learns of them. */
static inline bool function_choices_are_open(const FunctionChoices *choices) {
    return choices->lists_offers || choices->wanted.count;
}

/* Returns the wanted value, or else `preferred`. Both values must give the right result. */
bool function_choose(FunctionChoices *choices, const char *block, const char *name, bool preferred,
                     double stake);

#endif
