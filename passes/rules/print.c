/* Writes what the automatic rules decide as a schedule file:
 *     # The rows of the register tile: 4
 *     rows = sch.sample_categorical(candidates=[1, 2, 3, 4], decision=3)
 *     sch.tile_contraction("matmul", rows=rows) */
#include "ir/print.h"
#include "ir/attribute.h"
#include "passes/rules/auto_schedule.h"
#include "passes/rules/choice_names.h"
#include "passes/rules/outline.h"
#include "passes/schedule/file.h"
#include "support/text.h"

static void print_sampling(IrContext *ctx, Text *text, const Decision *decision) {
    int chosen = 0;
    while (decision->candidates.items[chosen] != decision->value)
        chosen++;
    if (choice_meaning(decision))
        text_format(text, "# %s: %s\n", choice_meaning(decision),
                    choice_show(ctx, decision, decision->value));
    text_format(text, "%s = sch.sample_categorical(candidates=%s, decision=%d)\n",
                decision_parameter(decision), choice_show_candidates(ctx, decision), chosen);
}

/* Prints the step of `first`, with all the decisions that belong to it. */
static void print_rule(IrContext *ctx, Text *text, Decisions decisions, const Decision *first,
                       Map *printed) {
    Text settings = {.arena = ctx->arena};
    VECTOR_EACH (const Decision, decision, decisions) {
        if (!decisions_share_step(decision, first))
            continue;
        map_add(ctx->arena, printed, decision);
        const char *parameter = decision_parameter(decision);
        if (decision->candidates.count == 1) {
            text_format(&settings, ", %s=%s", parameter,
                        choice_show(ctx, decision, decision->value));
        } else {
            print_sampling(ctx, text, decision);
            text_format(&settings, ", %s=%s", parameter, parameter);
        }
    }
    text_format(text, "sch.%s(%s%s)\n", decision_step(ctx, first),
                ir_show(ctx, ir_string(ctx, first->block)), text_string(&settings));
}

const char *auto_schedule_print(const PassContext *pass) {
    IrContext *ctx = pass->ctx;
    AutoScheduler scheduler = auto_scheduler_create(pass);
    Text text = {.arena = ctx->arena};
    FILE *messages = ctx->messages;
    ctx->messages = NULL; /* The pass has given its notes already. */
    IR_EACH (IrNode, function, pass->module->functions) {
        const IrPrimFunc *kernel = ir_as_prim_func(function);
        if (!kernel || !auto_schedule_applies(&scheduler, kernel))
            continue;
        AutoTrace trace =
            auto_schedule_trace(&scheduler, kernel, decisions_of(ctx, kernel), AUTO_EVERYTHING);
        if (!trace.choices.made.count && !trace.loops.steps.count)
            continue;
        text_format(&text, "\n%s", schedule_file_print(&trace.loops, kernel));
        Map printed = {0};
        VECTOR_EACH (const Decision, decision, trace.choices.made)
            if (!map_has(&printed, decision))
                print_rule(ctx, &text, trace.choices.made, decision, &printed);
        text_format(&text, "%s", outline_loops(ctx, ir_as_prim_func(trace.result)));
    }
    ctx->messages = messages;
    return text_string(&text);
}
