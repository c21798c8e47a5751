/* Skips the padding of a convolution that mostly reads that, as a widely dilated one does. Each tap
 * becomes a product of its own, over just the results for which it meets the image:
 *     out[y, f] = sum over t, c of pad[y + 12 * t, c] * w[t, c, f]
 *     =>    tap0[i, f] = sum over c of x[i, c] * w[0, c, f], and so on
 *           out[y, f] = tap0[y - 12, f] + tap1[y, f] + tap2[y, f] */
#include "ir/traversal/walk.h"
#include "passes/plan/steps.h"

/* The code grows with the taps, and each tap's results go through memory. */
enum { MOST_TAPS = 9, FEWEST_CHANNELS = 64 };
/* Winograd's algorithm, with the tiles that such a dilation wastes, leaves about this much work. */
#define LARGEST_SHARE 0.6

typedef struct {
    Scheduler *scheduler;
    Stage reduction; /* With the padding inlined. */
    IrList guards, offsets, channels;
} Splitter;

/* One tap's product, and its part of the result. */
typedef struct {
    Stage product;
    const IrNode *term;
    double share; /* Of the results that it reaches. */
} Tap;

/* Leaves the tap only the values of `axis` for which its guards hold. Returns those that are left.
 */
static IrList narrow_axis(const Splitter *splitter, Tap *tap, const IrAxis *axis, IrList guards,
                          IrList *place) {
    IrContext *ctx = splitter->scheduler->ctx;
    Arith *arith = splitter->scheduler->arith;
    Interior interior = {axis->min, axis->extent};
    IrList others = IR_EMPTY;
    IR_EACH (IrNode, guard, guards)
        if (window_narrow(arith, &interior, guard, axis))
            tap->product.value = ir_substitute(ctx, tap->product.value, guard, ir_bool(ctx, true));
        else
            others = ir_list_append(ctx, others, guard);
    const IrNode *begin = arith_simplify(arith, interior.begin),
                 *length = arith_simplify(arith, ir_sub(ctx, interior.end, begin));
    int64_t lost = ir_int_or(arith_simplify(arith, ir_sub(ctx, axis->extent, length)), 0),
            side = size_of_image_side(ctx, axis->extent,
                                      (int64_t)size_estimate(ctx, splitter->channels), 2);
    tap->share *= (double)int_max(side - lost, 0) / (double)int_max(side, 1);
    const IrAxis *part = axis_create(arith, axis->var->name, ir_binary_int(ctx, IR_MAX, length, 0));
    stage_replace_axis(ctx, &tap->product, axis, part, ir_add(ctx, begin, axis_var(part)));
    *place = ir_list_append(ctx, *place, ir_sub(ctx, axis_var(axis), begin));
    return others;
}

/* Returns false if a guard is no bound on one axis. */
static bool make_tap(const Splitter *splitter, int64_t number, Tap *out) {
    IrContext *ctx = splitter->scheduler->ctx;
    const Stage *whole = &splitter->reduction;
    const IrNode *position = ir_int64(ctx, number), *is_inside = NULL;
    *out = (Tap){stage_reducing(ctx, arena_format(ctx->arena, "tap%d", (int)number), IR_ADD,
                                axes_at(ctx, whole->value, splitter->offsets, position),
                                whole->spatial, splitter->channels),
                 .share = 1};
    out->product.name = ir_intern(ctx, out->product.name);
    IrList guards = stage_guards(ctx, out->product.value);
    IR_EACH (IrNode, guard, splitter->guards)
        is_inside = ir_and(ctx, is_inside, axes_at(ctx, guard, splitter->offsets, position));
    IrList place = IR_EMPTY;
    IR_EACH (IrAxis, axis, whole->spatial)
        guards = narrow_axis(splitter, out, axis, guards, &place);
    stage_simplify_loads(splitter->scheduler->arith, &out->product);
    stage_add_output(ctx, &out->product);
    out->term = ir_if_then_else(ctx, arith_simplify(splitter->scheduler->arith, is_inside),
                                ir_load(ctx, out->product.output, place),
                                ir_int(ctx, ir_dtype(whole->total), 0));
    return !guards.count;
}

/* Appends the taps' products to `stages`, and then their sum. Returns the share of the work that is
 * left, or 1. */
static double split(const Splitter *splitter, Stages *stages) {
    IrContext *ctx = splitter->scheduler->ctx;
    const Stage *whole = &splitter->reduction;
    int64_t count = ir_int_or(axes_count(ctx, splitter->offsets), 0);
    const IrNode *total = whole->init;
    double share = 0;
    for (int64_t number = 0; number < count; number++) {
        Tap tap;
        if (!make_tap(splitter, number, &tap))
            return 1;
        share += tap.share / (double)count;
        if (size_estimate(ctx, tap.product.spatial) == 0)
            continue;
        VECTOR_PUSH(ctx->arena, stages, tap.product);
        total = ir_add(ctx, total, tap.term);
    }
    VECTOR_PUSH(ctx->arena, stages,
                (Stage){whole->name, whole->span, whole->output, whole->indices, whole->spatial,
                        .value = ir_substitute(ctx, whole->finish, whole->total, total)});
    return share;
}

static bool match(Splitter *splitter, const Stage *padding) {
    Scheduler *scheduler = splitter->scheduler;
    IrContext *ctx = scheduler->ctx;
    Stage *reduction = &splitter->reduction;
    Contraction contraction;
    if (scheduler->strict_float || !window_is_padding(padding) ||
        ir_as_select(padding->value)->if_false != ir_int(ctx, padding->output->dtype, 0) ||
        !contraction_match(ctx, reduction, &contraction) || contraction.batch.count ||
        !dtype_equal(padding->output->dtype, ir_dtype(reduction->total)) ||
        !ir_as_load(contraction.left) || ir_as_load(contraction.left)->buffer != padding->output ||
        !plan_reads_only_weights(scheduler, contraction.right))
        return false;
    stage_inline(ctx, reduction, padding);
    splitter->guards = stage_guards(ctx, reduction->value);
    IR_EACH (IrAxis, axis, reduction->reduce) {
        bool is_offset = false;
        IR_EACH (IrNode, guard, splitter->guards)
            is_offset |= ir_contains(ctx, guard, axis_var(axis));
        IrList *role = is_offset ? &splitter->offsets : &splitter->channels;
        *role = ir_list_append(ctx, *role, &axis->node);
    }
    return splitter->offsets.count &&
           ir_int_or(axes_count(ctx, splitter->offsets), INT32_MAX) <= MOST_TAPS &&
           ir_int_or(axes_count(ctx, splitter->channels), 0) >= FEWEST_CHANNELS;
}

/* The stages for a reduction and the padding that it alone reads, or none to keep those. */
static Stages split_if_sparse(Scheduler *scheduler, const Stage *padding, const Stage *reduction) {
    Splitter splitter = {scheduler, *reduction};
    Stages stages = {0};
    bool is_sparse = match(&splitter, padding) && split(&splitter, &stages) <= LARGEST_SHARE;
    return is_sparse && plan_choose_flag(scheduler, reduction, "choose_algorithm.taps", true)
               ? stages
               : (Stages){0};
}

void plan_taps(Scheduler *scheduler, Pipeline *pipeline) {
    IrContext *ctx = scheduler->ctx;
    Map readers = pipeline_readers(ctx, pipeline);
    Stages planned = {0};
    for (int i = 0; i < pipeline->stages.count; i++) {
        const Stage *stage = &pipeline->stages.items[i];
        Stages taps = pipeline_is_temporary(pipeline, stage->output) &&
                              pipeline_only_reader(&readers, stage->output) == i + 1
                          ? split_if_sparse(scheduler, stage, stage + 1)
                          : (Stages){0};
        if (!taps.count)
            VECTOR_PUSH(ctx->arena, &planned, *stage);
        for (int j = 0; j < taps.count; j++) {
            VECTOR_PUSH(ctx->arena, &planned, taps.items[j]);
            if (taps.items[j].init)
                pipeline->temporaries =
                    ir_list_append(ctx, pipeline->temporaries, &taps.items[j].output->node);
        }
        i += taps.count > 0;
    }
    pipeline->stages = planned;
}
