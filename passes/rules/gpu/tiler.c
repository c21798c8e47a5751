/* Chooses the tiles of a contraction, and how many blocks share the terms of each, by an estimate
 * of the cycles. Large tiles do the most work for each load, but a small product needs small ones
 * to fill the GPU. See tiler.h. */
#include "passes/rules/gpu/tiler.h"

#include <math.h>

#include "ir/attribute.h"
#include "ir/traversal/walk.h"

enum {
    FEWEST_ROWS = 4,
    FEWEST_RESULTS = 128,
    FEWEST_TERMS = 4,
    MOST_PARTS = 32,
    SLAB_LATENCY = 600, /* The cycles that a fetch takes. */
    GUESSED_DEPTH = 512,
    LARGE_SIDE = 4096,
    /* SplitLongSums cannot reach the totals of tensor cores, so deeper sums would lose digits. */
    DEEPEST_ON_TENSOR_CORES = 1 << 16,
};

/* Schedule files name a shape by its position here. */
static const TileShape shapes[] = {
    {{128, 128}, 8, {8, 8}, .is_paired = true},
    {{128, 128}, 16, {8, 8}},
    {{128, 64}, 16, {8, 4}},
    {{64, 128}, 16, {4, 8}},
    {{64, 64}, 16, {4, 4}},
    {{64, 32}, 32, {4, 4}},
    {{32, 64}, 32, {4, 4}},
    {{32, 32}, 32, {4, 4}},
    {{32, 32}, 64, {4, 4}},
    {{16, 64}, 32, {4, 4}},
    {{64, 16}, 32, {4, 4}},
    {{16, 32}, 64, {4, 4}},
    {{32, 16}, 64, {4, 4}},
    {{16, 128}, 16, {4, 4}},
    {{128, 128}, 32, {64, 32}, true},
    {{64, 128}, 32, {32, 32}, true},
    {{64, 64}, 64, {32, 16}, true},
    {{32, 64}, 64, {16, 16}, true},
};

typedef struct {
    double batch, sides[2], depth, processors;
    int bytes; /* Of a total. */
    bool is_whole, has_tensor_cores, may_reorder, may_split;
    bool is_plain; /* Its sizes are literal and its operands plain, so it needs few registers. */
} Problem;

typedef struct {
    int shape, parts;
    double cycles;
} Plan;

static int slices_of(const TileShape *shape) {
    return shape->on_tensor_cores ? 1
                                  : GPU_THREADS * shape->parts[ROWS] * shape->parts[COLUMNS] /
                                        (shape->sizes[ROWS] * shape->sizes[COLUMNS]);
}

static bool is_possible(const Problem *problem, const TileShape *shape) {
    if (shape->on_tensor_cores || problem->has_tensor_cores)
        return shape->on_tensor_cores == problem->has_tensor_cores;
    if (shape->is_paired && !problem->is_plain)
        return false;
    int slices = slices_of(shape), totals = shape->parts[ROWS] * shape->parts[COLUMNS];
    int elements = (shape->sizes[ROWS] + shape->sizes[COLUMNS] + 2 * QUAD) * shape->depth *
                       (problem->is_whole ? 2 : 1) +
                   (slices > 1 ? GPU_THREADS * totals : 0);
    return (slices == 1 || problem->may_reorder) &&
           (problem->bytes <= 4 || totals == QUAD * QUAD) &&
           elements * problem->bytes <= GPU_SHARED_BYTES / (problem->is_whole ? 1 : 2);
}

static double estimate_cycles(const Problem *problem, const TileShape *shape, int parts) {
    /* The multiply-adds in a cycle of one multiprocessor, and the instructions that each load from
     * shared memory is worth. */
    const double rate = shape->on_tensor_cores ? 1024 : 128,
                 load_cost = shape->on_tensor_cores ? 16 : 1.5;
    double rows = shape->sizes[ROWS], columns = shape->sizes[COLUMNS];
    double blocks = problem->batch * parts * ceil(problem->sides[ROWS] / rows) *
                    ceil(problem->sides[COLUMNS] / columns),
           turns = ceil(blocks / problem->processors);
    double products = rows * columns * shape->depth / rate *
                      (1 + load_cost / shape->parts[ROWS] + load_cost / shape->parts[COLUMNS]),
           fetching = (rows + columns) * shape->depth * (shape->on_tensor_cores ? 2 : 4) /
                      (1.5 * GPU_MEMORY_RATE);
    double slab = fmax(products, fetching) + 0.2 * fetching + (shape->is_paired ? 0 : 100),
           finishing = 4 * rows * columns / GPU_MEMORY_RATE / 2 + (slices_of(shape) > 1 ? 300 : 0);
    double cycles = ceil(problem->depth / parts / shape->depth) * fmax(turns * slab, SLAB_LATENCY) +
                    turns * finishing;
    /* Parts take memory, and are only for a GPU that would be partly idle. */
    if (parts > 1 && blocks / parts >= 2 * problem->processors)
        return INFINITY;
    if (parts > 1)
        cycles += GPU_LAUNCH_CYCLES + 4 * parts * problem->batch * problem->sides[ROWS] *
                                          problem->sides[COLUMNS] / GPU_MEMORY_RATE /
                                          problem->processors;
    return cycles;
}

static Plan best_plan(const Problem *problem) {
    Plan best = {.cycles = INFINITY};
    for (int i = 0; i < COUNT_OF(shapes); i++)
        for (int parts = 1;
             is_possible(problem, &shapes[i]) && parts <= (problem->may_split ? MOST_PARTS : 1);
             parts++) {
            double cycles = estimate_cycles(problem, &shapes[i], parts);
            if (cycles < best.cycles || !best.parts)
                best = (Plan){i, parts, cycles};
        }
    return best;
}

double gpu_tile_cycles(Scheduler *scheduler, double batch, double rows, double columns,
                       double depth) {
    Problem problem = {batch,
                       {rows, columns},
                       depth,
                       gpu_processors(scheduler),
                       .bytes = 4,
                       .is_plain = true,
                       .may_reorder = true,
                       .may_split = true,
                       .is_whole = true};
    return best_plan(&problem).cycles;
}

static double size_of(Scheduler *scheduler, IrList axes, double guess) {
    const IrNode *count = gpu_count(scheduler, axes);
    return ir_as_int(count) ? (double)ir_int_or(count, 0)
                            : fmax(guess, size_estimate(scheduler->ctx, axes));
}

static bool suits_tensor_cores(const Tiler *tiler) {
    DType left = ir_dtype(tiler->operands[ROWS].value);
    bool has_bfloat = target_gpu(tiler->launch->scheduler->target).architecture >= 80;
    return tiler->launch->is_whole && !tiler->launch->scheduler->strict_float && !tiler->is_deep &&
           dtype_equal(ir_dtype(tiler->stage.total), DTYPE_FLOAT32) &&
           dtype_equal(left, ir_dtype(tiler->operands[COLUMNS].value)) &&
           (dtype_equal(left, DTYPE_FLOAT16) || (has_bfloat && dtype_equal(left, DTYPE_BFLOAT16)));
}

/* A symbolic side counts as at least `guess`. */
static Problem describe(const Tiler *tiler, double guess) {
    Scheduler *scheduler = tiler->launch->scheduler;
    bool is_whole = tiler->launch->is_whole,
         may_reorder = gpu_may_reorder(scheduler, &tiler->stage);
    return (Problem){.batch = size_of(scheduler, tiler->batch, 0),
                     .sides = {size_of(scheduler, tiler->sides[ROWS], guess),
                               size_of(scheduler, tiler->sides[COLUMNS], guess)},
                     .depth = size_of(scheduler, tiler->stage.reduce, GUESSED_DEPTH),
                     .processors = is_whole ? gpu_processors(scheduler) : 1,
                     .bytes = dtype_bytes(ir_dtype(tiler->stage.total)),
                     .is_plain = is_whole && ir_as_load(tiler->operands[ROWS].value) &&
                                 ir_as_load(tiler->operands[COLUMNS].value) &&
                                 ir_as_int(rule_count(
                                     scheduler, ir_list_concat(scheduler->ctx, tiler->stage.spatial,
                                                               tiler->stage.reduce))),
                     .has_tensor_cores = suits_tensor_cores(tiler),
                     .may_reorder = may_reorder,
                     .may_split = is_whole && may_reorder && guess == 0 &&
                                  ir_as_int(rule_count(scheduler, tiler->stage.reduce)),
                     .is_whole = is_whole};
}

static Plan choose_plan(const Tiler *tiler, double guess) {
    Scheduler *scheduler = tiler->launch->scheduler;
    Problem problem = describe(tiler, guess);
    Plan plan = best_plan(&problem);
    Candidates possible = {0};
    for (int64_t i = 0; i < COUNT_OF(shapes); i++)
        if (is_possible(&problem, &shapes[i]))
            VECTOR_PUSH(scheduler->ctx->arena, &possible, i);
    plan.shape =
        (int)rule_choose(scheduler, &tiler->stage, "tile_on_threads.shape", plan.shape, possible);
    if (problem.may_split)
        plan.parts = (int)rule_choose(scheduler, &tiler->stage, "tile_on_threads.parts", plan.parts,
                                      candidates_spread(scheduler->ctx, 1, MOST_PARTS));
    return plan;
}

/* A batch that only the right operand depends on is more columns. */
static bool match(IrContext *ctx, const Stage *stage, Contraction *out) {
    if (!contraction_match(ctx, stage, out))
        return false;
    for (int i = out->batch.count - 1; i >= 0; i--)
        if (!ir_contains(ctx, out->left, axis_var(ir_as_axis(out->batch.items[i])))) {
            out->columns = ir_list_insert(ctx, out->columns, 0, out->batch.items[i]);
            out->batch = ir_list_without(ctx, out->batch, i);
        }
    return out->rows.count && rule_largest_load(ctx, out->left) &&
           rule_largest_load(ctx, out->right);
}

bool gpu_tile_applies(Scheduler *scheduler, const Stage *stage, Contraction *out) {
    if (!match(scheduler->ctx, stage, out) ||
        (!gpu_may_reorder(scheduler, stage) && !ir_as_float(stage->init)))
        return false;
    double rows = size_of(scheduler, out->rows, 0), columns = size_of(scheduler, out->columns, 0);
    return fmin(rows, columns) >= FEWEST_ROWS && rows * columns >= FEWEST_RESULTS &&
           size_of(scheduler, stage->reduce, 0) >= FEWEST_TERMS;
}

/* Orders the terms as the operand that cannot be packed holds them. If it is read along its side
 * instead, its longest axis goes last, so that the others seldom change within a slab. */
static IrList order_terms(Scheduler *scheduler, const Stage *stage,
                          const Contraction *contraction) {
    IrContext *ctx = scheduler->ctx;
    bool is_left = !rule_reads_only_weights(scheduler, contraction->left);
    const IrLoad *load = rule_largest_load(ctx, is_left ? contraction->left : contraction->right);
    IrList terms = rule_order_axes(scheduler, stage->reduce, load);
    if (scheduler->strict_float ||
        !rule_reads_only_weights(scheduler, is_left ? contraction->right : contraction->left))
        return terms;
    for (int i = terms.count - 2; i >= 0; i--)
        if (size_estimate(ctx, ir_list_slice(terms, terms.count - 1, terms.count)) < FRAGMENT &&
            size_estimate(ctx, ir_list_slice(terms, i, i + 1)) >= FRAGMENT)
            terms = stage_move_last(ctx, terms, i);
    return terms;
}

/* The same contraction, with neighbouring axes merged wherever that keeps strides even. */
static void merge_axes(Scheduler *scheduler, Stage *stage, Contraction *contraction) {
    IrContext *ctx = scheduler->ctx;
    stage->value = ir_array(ctx, IR_LIST(ctx, contraction->left, contraction->right));
    stage->reduce = rule_merge_axes(scheduler, stage, stage->reduce);
    contraction->rows = rule_merge_axes(scheduler, stage, contraction->rows);
    contraction->columns = rule_merge_axes(scheduler, stage, contraction->columns);
    contraction->left = ir_as_array(stage->value)->items.items[0];
    contraction->right = ir_as_array(stage->value)->items.items[1];
    stage->value = ir_mul(ctx, contraction->left, contraction->right);
    stage->spatial = ir_list_concat(ctx, contraction->batch,
                                    ir_list_concat(ctx, contraction->rows, contraction->columns));
}

static Tiler start(Launch *launch, Stage stage, Contraction contraction) {
    Scheduler *scheduler = launch->scheduler;
    stage.reduce = order_terms(scheduler, &stage, &contraction);
    merge_axes(scheduler, &stage, &contraction);
    if (gpu_may_reorder(scheduler, &stage))
        gpu_defer_init(scheduler->ctx, &stage);
    Tiler tiler = {launch, stage, contraction.batch, {contraction.rows, contraction.columns}};
    tiler.operands[ROWS] = tiler_operand(&tiler, contraction.left, contraction.rows);
    tiler.operands[COLUMNS] = tiler_operand(&tiler, contraction.right, contraction.columns);
    return tiler;
}

static BlockWork write_tiles(Tiler *tiler) {
    IrContext *ctx = tiler->launch->scheduler->ctx;
    tiler_add_slabs(tiler);
    const IrNode *body =
        tiler->shape.on_tensor_cores ? tiler_on_tensor_cores(tiler) : tiler_in_registers(tiler);
    IrList tiles = IR_LIST(ctx, &tiler->part->node, &tiler->operands[ROWS].tile->node,
                           &tiler->operands[COLUMNS].tile->node);
    return (BlockWork){ir_list_concat(ctx, tiler->batch, tiles), body};
}

BlockWork gpu_tile_in_block(Launch *launch, Stage stage, Contraction contraction) {
    Tiler tiler = start(launch, stage, contraction);
    tiler.shape = shapes[choose_plan(&tiler, 0).shape];
    tiler.part = rule_fixed_axis(launch->scheduler, "part", 1);
    return write_tiles(&tiler);
}

static void emit_plan(Scheduler *scheduler, Tiler tiler, Plan plan) {
    Launch launch = gpu_launch(scheduler, true);
    tiler.launch = &launch;
    tiler.shape = shapes[plan.shape];
    tiler.part = rule_fixed_axis(scheduler, "part", plan.parts);
    Stage rest =
        plan.parts > 1 ? gpu_split_reduction(scheduler, &tiler.stage, tiler.part) : (Stage){0};
    gpu_emit(&launch, write_tiles(&tiler));
    if (rest.output)
        gpu_rule_reduce(scheduler, rest);
}

static void emit_tiles(Scheduler *scheduler, Tiler tiler) {
    IrContext *ctx = scheduler->ctx;
    Plan plans[2] = {choose_plan(&tiler, 0)};
    bool is_known = ir_as_int(
        rule_count(scheduler, ir_list_concat(ctx, tiler.sides[ROWS], tiler.sides[COLUMNS])));
    plans[1] = is_known ? plans[0] : choose_plan(&tiler, LARGE_SIDE);
    if (plans[0].shape == plans[1].shape && plans[0].parts == plans[1].parts) {
        emit_plan(scheduler, tiler, plans[0]);
        return;
    }
    /* With symbolic sides, the host takes the large tiles when there are enough to fill the GPU. */
    Section sections[2] = {0};
    for (int i = 0; i < 2; i++) {
        Scheduler inner = rule_enter(scheduler, &sections[i], false);
        emit_plan(&inner, tiler, plans[i]);
    }
    const int *sizes = shapes[plans[1].shape].sizes;
    const IrNode *is_small =
        ir_binary_int(ctx, IR_LT, rule_count(scheduler, tiler.stage.spatial),
                      (int64_t)sizes[ROWS] * sizes[COLUMNS] * gpu_processors(scheduler) * 3 / 4);
    rule_append(scheduler, sections[0], is_small, rule_close(ctx, sections[1]));
}

void gpu_rule_tile(Scheduler *scheduler, Stage stage, Contraction contraction) {
    IrContext *ctx = scheduler->ctx;
    Launch launch = gpu_launch(scheduler, true);
    Tiler tiler = start(&launch, stage, contraction);
    const IrNode *is_deep = arith_simplify(
        scheduler->arith,
        ir_binary_int(ctx, IR_GT, rule_count(scheduler, stage.reduce), DEEPEST_ON_TENSOR_CORES));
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
    emit_plan(&inner, tiler, choose_plan(&tiler, 0));
    rule_append(scheduler, usual, ir_not(ctx, is_deep), rule_close(ctx, deep));
}
