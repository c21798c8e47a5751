#include "tune/variant.h"

#include <stdlib.h>
#include <string.h>

#include "driver/pipeline.h"
#include "ir/graph.h"
#include "passes/plan/function_choices.h"

static int more_at_stake_first(const void *left, const void *right) {
    const Offer *a = left, *b = right;
    int by_block = strcmp(a->decision.block, b->decision.block);
    return a->stake != b->stake ? (a->stake < b->stake) - (a->stake > b->stake)
           : by_block           ? by_block
                                : strcmp(a->decision.name, b->decision.name);
}

static Decisions offers_of(IrContext *ctx, const IrNode *function) {
    Offers offers = function_choices_read(ctx, function).offers;
    if (offers.count)
        qsort(offers.items, (size_t)offers.count, sizeof *offers.items, more_at_stake_first);
    Decisions decisions = {0};
    VECTOR_EACH (const Offer, offer, offers)
        VECTOR_PUSH(ctx->arena, &decisions, offer->decision);
    return decisions;
}

TuneVariant tune_variant(IrContext *ctx, const Recipe *recipe, Decisions decisions) {
    Build build = recipe_decide(ctx, recipe, decisions);
    IrModuleEditor editor = ir_edit_module(ctx, build.module);
    ir_editor_put(&editor, function_ask_for_offers(ctx, recipe_entry(ctx, recipe, build.module)));
    const BuildSettings *settings = build.settings;
    int rules = settings_pass_position(settings, settings_rules(settings));
    PassContext pass = {ctx, &settings->target, settings->strict_float};
    pass.module = pipeline_run_part(ctx, settings, (Model){ir_editor_finish(&editor)}, 0, rules);
    return (TuneVariant){tune_find_tasks(&pass),
                         offers_of(ctx, recipe_entry(ctx, recipe, pass.module)),
                         recipe_passes(ctx, settings->passes, rules)};
}

TuneTasks tune_variant_excess(IrContext *ctx, const TuneVariant *own, const TuneVariant *other) {
    Map calls = {0};
    VECTOR_EACH (const TuneTask, task, other->tasks)
        map_put_int(ctx->arena, &calls, task->key, task->calls);
    TuneTasks excess = {0};
    VECTOR_EACH (const TuneTask, task, own->tasks) {
        TuneTask extra = *task;
        extra.calls -= (int)map_get_int(&calls, task->key);
        if (extra.calls > 0)
            VECTOR_PUSH(ctx->arena, &excess, extra);
    }
    return excess;
}
