/* Plans half-precision attention for a GPU's tensor cores. The rows that share their keys and
 * values, which are the queries of a group of heads, make one matrix. A block takes some of those
 * rows. If that leaves the GPU idle, as in a decoder's step, blocks also share out the keys. */
#include <math.h>

#include "ir/traversal/walk.h"
#include "passes/plan/cost/gpu_tile.h"
#include "passes/plan/steps.h"

enum {
    WIDEST_HEAD = 256,
    MOST_WARPS = 4,
    BLOCK_KEYS = 64,
    /* The scores and results that a warp's registers hold, beside its fragments and addresses; and
     * what a symbolic length takes from those. */
    MOST_WARP_TOTALS = 5120,
    SYMBOLIC_TOTALS = 512,
    FEWEST_PART_KEYS = 128,
    BUSY_WARPS = 4, /* A multiprocessor needs this many to keep memory busy. */
};

static int64_t padded(const IrAxis *axis) {
    return int_round_up(ir_int_or(axis->extent, INT32_MAX), FRAGMENT);
}

/* The weights are rounded to the dtype of the values, which shows in any wider result. */
static bool suits_tensor_cores(const Scheduler *scheduler, const AttentionFormula *formula) {
    const Gpu *gpu = scheduler->target->gpu;
    DType values = ir_dtype(operand_narrow(formula->values)), total = ir_dtype(formula->mixed);
    bool is_rounded = false;
    IR_EACH (IrCast, cast, ir_collect(scheduler->ctx, formula->result.value, IR_CAST))
        is_rounded |= dtype_equal(ir_dtype(&cast->node), values) &&
                      ir_contains(scheduler->ctx, cast->value, formula->mixed);
    return is_rounded && int_max(padded(formula->term), padded(formula->column)) <= WIDEST_HEAD &&
           target_gpu_multiply(gpu, values, values, total) &&
           target_gpu_multiply(gpu, ir_dtype(operand_narrow(formula->queries)),
                               ir_dtype(operand_narrow(formula->keys)), total);
}

/* How many neighbouring values of `axis` read the same keys and values; 0 for all of them. */
static int64_t sharing_of(Scheduler *scheduler, const AttentionFormula *formula,
                          const IrAxis *axis) {
    int64_t sharing = operands_sharing(
        scheduler->arith, IR_LIST(scheduler->ctx, formula->keys, formula->values), axis);
    return sharing ? int_gcd(sharing, ir_int_or(axis->extent, 1)) : 0;
}

/* The longest axis of the rows goes first, so that a block has few queries for a causal mask to
 * tell apart. */
static void sort_axes(Scheduler *scheduler, PlannedAttention *plan) {
    IrContext *ctx = scheduler->ctx;
    AttentionFormula *formula = &plan->formula;
    IR_EACH (IrAxis, axis, formula->rows) {
        int64_t sharing = sharing_of(scheduler, formula, axis);
        if (sharing > 1) {
            Pieces pieces = axis_cut(scheduler->arith, axis->extent, sharing, "group", "member");
            attention_substitute(scheduler->arith, formula, axis, pieces.position);
            plan->tasks = ir_list_append(ctx, plan->tasks, &pieces.outer->node);
            plan->rows = ir_list_append(ctx, plan->rows, &pieces.inner->node);
        } else if (sharing) {
            plan->tasks = ir_list_append(ctx, plan->tasks, &axis->node);
        } else {
            bool is_longest =
                size_estimate(ctx, IR_LIST(ctx, axis->extent)) > size_estimate(ctx, plan->rows);
            plan->rows =
                ir_list_insert(ctx, plan->rows, is_longest ? 0 : plan->rows.count, &axis->node);
        }
    }
}

static bool fits(const Scheduler *scheduler, const PlannedAttention *plan) {
    int64_t depth = padded(plan->formula.term), width = padded(plan->formula.column),
            rows = (int64_t)plan->warps * plan->strips * FRAGMENT,
            slab_bytes = 2 * (rows * depth + plan->keys * (depth + width)),
            result_bytes = 4 * (width + FRAGMENT) * plan->warps * FRAGMENT;
    return (width + plan->keys) * plan->strips * FRAGMENT <=
               MOST_WARP_TOTALS - (ir_as_int(plan->formula.key->extent) ? 0 : SYMBOLIC_TOTALS) &&
           int_max(slab_bytes, result_bytes) + 8 * rows <=
               target_shared_bytes(scheduler->target->gpu);
}

/* Two strips of rows halve the loads of keys and values, but leave no registers to load a bias. */
static Group plan_blocks(Scheduler *scheduler, PlannedAttention plan, double rows, bool may_split) {
    IrContext *ctx = scheduler->ctx;
    const Stage *result = &plan.formula.result;
    double tasks = size_low_estimate(ctx, plan.tasks), processors = plan_threads(scheduler),
           keys = size_estimate(ctx, IR_LIST(ctx, plan.formula.key->extent));
    plan.warps = rows <= FRAGMENT ? 1 : rows <= 2 * FRAGMENT ? 2 : MOST_WARPS;
    bool is_large = rows > MOST_WARPS * FRAGMENT &&
                    tasks * rows >= processors * 2 * MOST_WARPS * FRAGMENT &&
                    !ir_contains_kind(ctx, plan.formula.score, IR_LOAD);
    plan.strips = (int)plan_choose(scheduler, result, "flash_attention.strips", 1 + is_large,
                                   CANDIDATES(1, 2));
    plan.keys = BLOCK_KEYS / 2;
    while (!fits(scheduler, &plan))
        *(plan.strips > 1 ? &plan.strips : &plan.warps) /= 2;
    plan.keys = BLOCK_KEYS;
    if (keys <= BLOCK_KEYS / 2. || !fits(scheduler, &plan))
        plan.keys /= 2;
    double blocks = tasks * ceil(rows / (plan.warps * plan.strips * FRAGMENT)),
           parts = fmin(BUSY_WARPS * processors / blocks / plan.warps, keys / FEWEST_PART_KEYS);
    plan.parts = !may_split ? 1
                            : (int)plan_choose(scheduler, result, "flash_attention.parts",
                                               (int64_t)fmax(1, fmin(parts, GPU_MOST_PARTS)),
                                               candidates_spread(ctx, 1, GPU_MOST_PARTS));
    return (Group){METHOD_FLASH_ATTENTION, *result,
                   .attention = arena_copy(ctx->arena, &plan, sizeof plan)};
}

static Plan plan_earlier_stages(Scheduler *scheduler, const Pipeline *run, const Softmax *softmax) {
    IrContext *ctx = scheduler->ctx;
    Pipeline earlier = {0};
    for (int i = 0; i < run->stages.count; i++) {
        const Stage *stage = &run->stages.items[i];
        if (softmax->roles[i] != SOFTMAX_BEFORE)
            continue;
        VECTOR_PUSH(ctx->arena, &earlier.stages, *stage);
        if (pipeline_is_temporary(run, stage->output))
            earlier.temporaries = ir_list_append(ctx, earlier.temporaries, &stage->output->node);
    }
    return plan_each(scheduler, &earlier);
}

bool plan_flash_attention(Scheduler *scheduler, const Pipeline *run, const Softmax *softmax,
                          Group *out) {
    IrContext *ctx = scheduler->ctx;
    PlannedAttention plan = {0};
    if (!attention_read(ctx, run, softmax, &plan.formula) ||
        !suits_tensor_cores(scheduler, &plan.formula))
        return false;
    sort_axes(scheduler, &plan);
    plan.before = plan_earlier_stages(scheduler, run, softmax);
    const IrNode *rows = axes_count(ctx, plan.rows);
    if (ir_as_int(rows)) {
        *out = plan_blocks(scheduler, plan, size_estimate(ctx, plan.rows), true);
        return true;
    }
    /* Parts take memory for each row, so of unknown rows only a few are given them. */
    Group *both = ARENA_ARRAY(ctx->arena, Group, 2);
    Scheduler unseen = *scheduler;
    unseen.choices = NULL;
    both[0] = plan_blocks(&unseen, plan, FRAGMENT, true);
    both[1] = plan_blocks(scheduler, plan,
                          fmax(size_estimate(ctx, plan.rows), MOST_WARPS * FRAGMENT), false);
    *out = (Group){METHOD_BY_SIZE, plan.formula.result,
                   .by_size = {ir_binary_int(ctx, IR_LE, rows, 2 * FRAGMENT), both}};
    return true;
}
