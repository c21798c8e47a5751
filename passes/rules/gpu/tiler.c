/* Chooses the tiles of a contraction by the cost model, and launches them. See tiler.h. */
#include "passes/rules/gpu/tiler.h"

#include <math.h>

#include "ir/attribute.h"
#include "ir/traversal/walk.h"

enum {
    /* Unknown rows and columns get a tiling for each of these, and the host chooses. */
    SMALL_SIDE = 128,
    LARGE_SIDE = 4096,
    /* SplitLongSums cannot reach the totals of tensor cores, so deeper sums would lose digits. */
    DEEPEST_ON_TENSOR_CORES = 1 << 16,
    /* Neighbouring blocks go down this many tiles and then across, so that those which run at once
     * find both operands in the cache. */
    BAND_TILES = 8,
};

/* An unknown count is taken to be `unknown`. */
static double size_of(Scheduler *scheduler, IrList axes, double unknown) {
    return size_is_known(scheduler->ctx, gpu_count(scheduler, axes)) ? gpu_estimate(scheduler, axes)
                                                                     : unknown;
}

static bool suits_tensor_cores(const Tiler *tiler) {
    return tiler->scales.count ||
           (!tiler->is_deep &&
            plan_has_tensor_cores(tiler->launch->scheduler, &tiler->stage, &tiler->contraction));
}

static bool is_plain(const Tiler *tiler) {
    Scheduler *scheduler = tiler->launch->scheduler;
    const Operand *operands = tiler->operands;
    if (suits_tensor_cores(tiler))
        return !tiler->scales.count && gpu_is_copied(scheduler, &operands[ROWS]) &&
               gpu_is_copied(scheduler, &operands[COLUMNS]);
    return tiler->launch->is_whole && ir_as_load(operands[ROWS].value) &&
           ir_as_load(operands[COLUMNS].value) &&
           ir_as_int(axes_count(scheduler->ctx, stage_axes(scheduler->ctx, &tiler->stage)));
}

/* `side` stands for the rows or columns if they are unknown. */
static GpuProduct describe(const Tiler *tiler, double side) {
    Scheduler *scheduler = tiler->launch->scheduler;
    bool is_whole = tiler->launch->is_whole,
         may_reorder = plan_may_reorder(scheduler, &tiler->stage);
    return (GpuProduct){.batch = gpu_estimate(scheduler, tiler->batch),
                        .sides = {size_of(scheduler, tiler->sides[ROWS], side),
                                  size_of(scheduler, tiler->sides[COLUMNS], side)},
                        .depth = gpu_estimate(scheduler, tiler->stage.reduce),
                        .processors = plan_threads(scheduler),
                        .bytes = dtype_bytes(ir_dtype(tiler->stage.total)),
                        .term_bytes = dtype_bytes(ir_dtype(tiler->operands[ROWS].value)),
                        .shared_bytes = target_shared_bytes(scheduler->target->gpu),
                        .is_plain = is_plain(tiler),
                        .has_tensor_cores = suits_tensor_cores(tiler),
                        .may_reorder = may_reorder,
                        .may_split = is_whole && may_reorder && side == SMALL_SIDE &&
                                     ir_as_int(axes_count(scheduler->ctx, tiler->stage.reduce)),
                        .is_whole = is_whole};
}

static GpuTiling choose_tiling(const Tiler *tiler, double side) {
    Scheduler *scheduler = tiler->launch->scheduler;
    GpuProduct product = describe(tiler, side);
    GpuTiling tiling = gpu_tile_best(&product);
    Candidates possible = {0};
    for (int64_t i = 0; i < COUNT_OF(gpu_tiles); i++)
        if (gpu_tile_is_possible(&product, &gpu_tiles[i]))
            VECTOR_PUSH(scheduler->ctx->arena, &possible, i);
    tiling.shape =
        (int)plan_choose(scheduler, &tiler->stage, "tile_on_threads.shape", tiling.shape, possible);
    if (product.may_split)
        tiling.parts =
            (int)plan_choose(scheduler, &tiler->stage, "tile_on_threads.parts", tiling.parts,
                             candidates_spread(scheduler->ctx, 1, GPU_MOST_PARTS));
    return tiling;
}

/* Orders the terms as the operand that cannot be packed holds them. If it is read along its side
 * instead, its longest axis goes last, so that the others seldom change within a slab. */
static IrList order_terms(Scheduler *scheduler, const Stage *stage,
                          const Contraction *contraction) {
    IrContext *ctx = scheduler->ctx;
    bool is_left = !plan_reads_only_weights(scheduler, contraction->left);
    const IrLoad *load = operand_largest(ctx, is_left ? contraction->left : contraction->right);
    IrList terms = plan_order_terms(scheduler, stage->reduce, load);
    if (scheduler->strict_float ||
        !plan_reads_only_weights(scheduler, is_left ? contraction->right : contraction->left))
        return terms;
    for (int i = terms.count - 2; i >= 0; i--)
        if (size_estimate(ctx, ir_list_slice(terms, terms.count - 1, terms.count)) < FRAGMENT &&
            size_estimate(ctx, ir_list_slice(terms, i, i + 1)) >= FRAGMENT)
            terms = axes_move_last(ctx, terms, i);
    return terms;
}

/* The same contraction, with neighbouring axes merged wherever that keeps strides even. */
static void merge_axes(Scheduler *scheduler, Tiler *tiler) {
    IrContext *ctx = scheduler->ctx;
    Stage *stage = &tiler->stage;
    Contraction *contraction = &tiler->contraction;
    stage->value =
        ir_array(ctx, ir_list_concat(ctx, IR_LIST(ctx, contraction->left, contraction->right),
                                     tiler->scales));
    stage->reduce = stage_merge_axes(scheduler->arith, stage, stage->reduce);
    contraction->rows = stage_merge_axes(scheduler->arith, stage, contraction->rows);
    contraction->columns = stage_merge_axes(scheduler->arith, stage, contraction->columns);
    IrList merged = ir_as_array(stage->value)->items;
    contraction->left = merged.items[0];
    contraction->right = merged.items[1];
    tiler->scales = ir_list_slice(merged, 2, merged.count);
    stage->value = contraction_term(ctx, contraction, contraction->left, contraction->right);
    stage->spatial = ir_list_concat(ctx, contraction->batch,
                                    ir_list_concat(ctx, contraction->rows, contraction->columns));
}

static void start(Tiler *tiler) {
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    Stage *stage = &tiler->stage;
    const Contraction *contraction = &tiler->contraction;
    stage->reduce = order_terms(scheduler, stage, contraction);
    merge_axes(scheduler, tiler);
    if (plan_may_reorder(scheduler, stage))
        stage_defer_init(ctx, stage);
    tiler->batch = contraction->batch;
    for (int i = ROWS; i <= COLUMNS; i++) {
        tiler->sides[i] = i == ROWS ? contraction->rows : contraction->columns;
        tiler->operands[i] =
            gpu_operand(scheduler, i == ROWS ? contraction->left : contraction->right,
                        tiler->sides[i], stage->reduce);
        gpu_pack_operand(scheduler, &tiler->operands[i], tiler->batch, suits_tensor_cores(tiler));
        if (tiler->scales.count && plan_reads_only_weights(scheduler, tiler->scales.items[i])) {
            IrList axes = ir_list_concat(ctx, ir_list_concat(ctx, tiler->batch, stage->reduce),
                                         tiler->sides[i]);
            tiler->scales = ir_list_with(ctx, tiler->scales, i,
                                         gpu_pack_stored(scheduler, tiler->scales.items[i], axes));
        }
    }
}

static BlockWork in_bands(const Tiler *tiler, BlockWork work) {
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrAxis *row = tiler->tiles[ROWS], *column = tiler->tiles[COLUMNS];
    if (ir_int_or(row->extent, 1) % BAND_TILES || ir_int_or(column->extent, INT32_MAX) < BAND_TILES)
        return work;
    const IrAxis *band = gpu_pieces(scheduler, "band", row->extent, BAND_TILES),
                 *within = axis_fixed(scheduler->arith, "row_tile", BAND_TILES);
    return (BlockWork){
        ir_list_concat(ctx, ir_list_slice(work.axes, 0, work.axes.count - 2),
                       IR_LIST(ctx, &band->node, &column->node, &within->node)),
        ir_substitute(ctx, work.body, axis_var(row),
                      gpu_within(ctx, axis_var(band), BAND_TILES, axis_var(within)))};
}

static BlockWork write_tiles(Tiler *tiler) {
    Scheduler *scheduler = tiler->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    GpuTile *shape = &tiler->shape;
    if (shape->stages)
        shape->depth = shape->depth * 2 / dtype_bytes(ir_dtype(tiler->operands[ROWS].value));
    tiler->step = gpu_pieces(scheduler, "step", axes_count(ctx, tiler->stage.reduce),
                             shape->depth * ir_int_or(tiler->part->extent, 1));
    IrList axes = ir_list_append(ctx, tiler->batch, &tiler->part->node);
    for (int i = ROWS; i <= COLUMNS; i++) {
        tiler->tiles[i] = gpu_pieces(scheduler, i == ROWS ? "row_tile" : "column_tile",
                                     gpu_count(scheduler, tiler->sides[i]), shape->sizes[i]);
        axes = ir_list_append(ctx, axes, &tiler->tiles[i]->node);
    }
    if (shape->stages)
        return in_bands(tiler, (BlockWork){axes, tiler_on_tensor_cores(tiler)});
    tiler_add_slabs(tiler);
    return (BlockWork){axes, tiler_in_registers(tiler)};
}

static void emit_tiling(Scheduler *scheduler, Tiler tiler, GpuTiling tiling) {
    Launch launch = gpu_launch(scheduler);
    tiler.launch = &launch;
    tiler.shape = gpu_tiles[tiling.shape];
    tiler.part = axis_fixed(scheduler->arith, "part", tiling.parts);
    Group rest =
        tiling.parts > 1 ? gpu_split_reduction(scheduler, &tiler.stage, tiler.part) : (Group){0};
    gpu_emit(&launch, write_tiles(&tiler));
    if (tiling.parts > 1)
        rule_group(scheduler, &rest);
}

static void emit_tiles(Scheduler *scheduler, Tiler tiler) {
    IrContext *ctx = scheduler->ctx;
    GpuTiling tilings[2] = {choose_tiling(&tiler, SMALL_SIDE)};
    bool is_known =
        scheduler->is_in_parallel ||
        ir_as_int(axes_count(ctx, ir_list_concat(ctx, tiler.sides[ROWS], tiler.sides[COLUMNS])));
    tilings[1] = is_known ? tilings[0] : choose_tiling(&tiler, LARGE_SIDE);
    if (tilings[0].shape == tilings[1].shape && tilings[0].parts == tilings[1].parts) {
        emit_tiling(scheduler, tiler, tilings[0]);
        return;
    }
    /* With symbolic sides, the host takes the large tiles when there are enough to fill the GPU. */
    Section sections[2] = {0};
    for (int i = 0; i < 2; i++) {
        Scheduler inner = rule_enter(scheduler, &sections[i], false);
        emit_tiling(&inner, tiler, tilings[i]);
    }
    const int *sizes = gpu_tiles[tilings[1].shape].sizes;
    const IrNode *is_small =
        ir_binary_int(ctx, IR_LT, axes_count(ctx, tiler.stage.spatial),
                      (int64_t)sizes[ROWS] * sizes[COLUMNS] * plan_threads(scheduler) * 3 / 4);
    rule_append(scheduler, sections[0], is_small, rule_close(ctx, sections[1]));
}

void tiler_launch(Scheduler *scheduler, Tiler tiler) {
    IrContext *ctx = scheduler->ctx;
    Launch launch = gpu_launch(scheduler);
    tiler.launch = &launch;
    start(&tiler);
    bool sums_floats = dtype_is_float(ir_dtype(tiler.stage.total)) && !tiler.scales.count;
    const IrNode *is_deep = arith_simplify(
        scheduler->arith, ir_and(ctx, ir_bool(ctx, sums_floats),
                                 ir_binary_int(ctx, IR_GT, axes_count(ctx, tiler.stage.reduce),
                                               DEEPEST_ON_TENSOR_CORES)));
    tiler.is_deep = ir_is_int(is_deep, true);
    if (ir_as_int(is_deep) || !suits_tensor_cores(&tiler)) {
        emit_tiles(scheduler, tiler);
        return;
    }
    /* With a symbolic depth the host chooses. Decisions are about the usual case, on tensor cores.
     */
    Section usual = {0}, deep = {0};
    Scheduler inner = rule_enter(scheduler, &usual, false);
    emit_tiles(&inner, tiler);
    inner = rule_enter(scheduler, &deep, false);
    inner.choices = NULL;
    launch.scheduler = &inner;
    tiler.is_deep = true;
    emit_tiling(&inner, tiler, choose_tiling(&tiler, SMALL_SIDE));
    rule_append(scheduler, usual, ir_not(ctx, is_deep), rule_close(ctx, deep));
}

void gpu_rule_tiles(Scheduler *scheduler, const Group *group) {
    tiler_launch(scheduler, (Tiler){.stage = group->stage, .contraction = group->contraction});
}
