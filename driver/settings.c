#include "driver/settings.h"

#include "codegen/target.h"
#include "ir/attribute.h"

void settings_choose_target(IrContext *ctx, BuildSettings *settings, int threads) {
    settings->target = target_parse(ctx, settings->target_text ? settings->target_text : "llvm");
    settings->target.threads = threads;
    ctx->size_hints = settings->inputs.dimensions;
}

bool settings_name_pass(IrContext *ctx, Words names, const PassInfo *pass) {
    bool is_named = false;
    VECTOR_EACH (const char *, name, names)
        is_named |= pass_named(ctx, *name) == pass;
    return is_named;
}

void settings_add_passes(IrContext *ctx, BuildSettings *settings, Words lists, Words disabled,
                         bool generates_code) {
    VECTOR_EACH (const char *, text, lists) {
        PassList passes = pass_list_parse_for(ctx, *text, &settings->target);
        VECTOR_EACH (const PassStep, step, passes) {
            if (!settings_name_pass(ctx, disabled, step->info))
                VECTOR_PUSH(ctx->arena, &settings->passes, *step);
            else if (generates_code && (step->info->is_required ||
                                        (settings->target.gpu && step->info->is_required_for_gpu)))
                ir_fail(ctx, IR_NO_SPAN, "%s cannot be disabled: code generation depends on it",
                        step->info->name);
        }
    }
}

static void insert_pass(IrContext *ctx, PassList *passes, int position, PassStep step) {
    VECTOR_PUSH(ctx->arena, passes, step);
    for (int i = passes->count - 1; i > position; i--)
        passes->items[i] = passes->items[i - 1];
    passes->items[position] = step;
}

/* The position of the first pass that has one of the names, or else the count. */
static int find_first(const PassList *passes, const char *names) {
    int position = 0;
    while (position < passes->count && !words_contain(names, passes->items[position].info->name))
        position++;
    return position;
}

void settings_add_quantization(IrContext *ctx, BuildSettings *settings) {
    PassList *passes = &settings->passes;
    IrList options = IR_LIST(ctx, ir_entry(ctx, "to", ir_string(ctx, settings->quantization)));
    insert_pass(ctx, passes,
                find_first(passes, "FuseDecoders LiftConstants LiftTransformParams LegalizeOps"),
                (PassStep){&pass_quantize_weights, options});
}

void settings_add_schedule(IrContext *ctx, BuildSettings *settings) {
    PassList *passes = &settings->passes;
    int position = find_first(passes, "AutoSchedule AutoScheduleGPU CallTIRRewrite LowerInitBlock");
    IrList options = IR_LIST(ctx, ir_entry(ctx, "file", ir_string(ctx, settings->schedule)));
    insert_pass(ctx, passes, position, (PassStep){&pass_apply_schedule, options});
    if (position > 0)
        insert_pass(ctx, passes, 0, (PassStep){&pass_reserve_kernels, options});
}

const PassInfo *settings_rules(const BuildSettings *settings) {
    return settings->target.gpu ? &pass_auto_schedule_gpu : &pass_auto_schedule;
}

int settings_pass_position(const BuildSettings *settings, const PassInfo *pass) {
    int position = 0;
    while (position < settings->passes.count && settings->passes.items[position].info != pass)
        position++;
    return position;
}

int settings_planning_position(const BuildSettings *settings) {
    return find_first(&settings->passes, "FuseOps ChooseLayouts AutoSchedule AutoScheduleGPU");
}
