/* Schedules a reduction that is not a tiled contraction. A *team* of threads shares the terms of
 * each result, and is as large as it takes to fill the GPU. Neighbouring threads, and the lanes of
 * their vectors, go whichever way the largest operand is contiguous in:
 *   along the terms     for norms, softmax, dot products and matrix-vector products
 *   across the results  for pooling, depthwise convolution and column sums
 * Where even a block for each team leaves the GPU idle, a second launch combines several blocks. */
#include <math.h>

#include "ir/attribute.h"
#include "ir/traversal/walk.h"
#include "passes/gpu/allreduce.h"
#include "passes/rules/gpu/operand.h"
#include "passes/rules/gpu/rules.h"

enum {
    SHORTEST_RUN = 8,    /* Of contiguous terms, for threads to go along them. */
    UNROLLED_TERMS = 16, /* A thread with no more steps than this has no loop. */
    UNROLLED_TABLE = 49, /* The same where that settles choices in the formula. */
    LOADS_IN_FLIGHT = 8, /* The steps in each turn of a longer loop. */
    FAN_IN = 16,         /* The partial totals that one thread combines. */
    LARGEST_TABLE = 1500,
};

typedef struct {
    Launch *launch;
    Stage stage; /* While it is written, the last axis of one of its lists counts vectors. */
    bool is_along;
    const IrAxis *lane, *part;
    int team;
} Reducer;

Group gpu_split_reduction(Scheduler *scheduler, Stage *stage, const IrAxis *part) {
    IrContext *ctx = scheduler->ctx;
    Stage parts =
        stage_of(ctx, "parts", stage->total, ir_list_insert(ctx, stage->spatial, 0, &part->node));
    ir_push(ctx, &scheduler->section->buffers, &parts.output->node);
    Stage rest = *stage;
    rest.name = arena_format(ctx->arena, "%s_parts", stage->name);
    rest.reduce = IR_LIST(ctx, &part->node);
    rest.value = ir_load(ctx, parts.output, parts.indices);
    stage->output = parts.output;
    stage->indices = parts.indices;
    stage->init = ir_reduction_identity(ctx, stage->reduction, ir_dtype(stage->total));
    stage->finish = stage->total;
    return (Group){METHOD_REDUCE, rest};
}

static const IrNode *combine_all(IrContext *ctx, IrReduction reduction, IrList values) {
    if (values.count == 1)
        return values.items[0];
    int half = values.count / 2;
    return ir_combine(ctx, reduction, combine_all(ctx, reduction, ir_list_slice(values, 0, half)),
                      combine_all(ctx, reduction, ir_list_slice(values, half, values.count)));
}

static const IrNode *in_lanes(const Reducer *reducer, const IrNode *statement) {
    return rule_loop(reducer->launch->scheduler, IR_LOOP_VECTORIZED, reducer->lane, statement);
}

/* The thread's place in its team, or the number of that team in the block. */
static const IrNode *thread_place(const Reducer *reducer, bool in_team) {
    int divisor = reducer->is_along ? reducer->team : GPU_THREADS / reducer->team;
    return ir_binary_int(reducer->launch->scheduler->ctx,
                         in_team == reducer->is_along ? IR_FLOOR_MOD : IR_FLOOR_DIV,
                         axis_var(reducer->launch->thread), divisor);
}

/* Runs `update` for the thread's share of the terms. */
static const IrNode *over_terms(const Reducer *reducer, const IrNode *update) {
    Scheduler *scheduler = reducer->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    int64_t parts = ir_int_or(reducer->part->extent, 1), width = parts * reducer->team;
    const IrNode *count = gpu_count(scheduler, reducer->stage.reduce);
    int64_t steps = ir_int_or(gpu_pieces(scheduler, "step", count, width)->extent, INT32_MAX);
    int64_t most = width == 1 && ir_contains_kind(ctx, reducer->stage.value, IR_SELECT) &&
                           reducer->stage.value->size < LARGEST_TABLE
                       ? UNROLLED_TABLE
                       : UNROLLED_TERMS;
    /* A lone thread keeps the axes apart, which spares it the divisions. */
    if (width == 1 && steps > most && reducer->stage.reduce.count > 1) {
        Reducer inner = *reducer;
        inner.stage.reduce = ir_list_slice(reducer->stage.reduce, 1, reducer->stage.reduce.count);
        return rule_loop(scheduler, IR_LOOP_SERIAL, ir_as_axis(reducer->stage.reduce.items[0]),
                         over_terms(&inner, update));
    }
    int64_t unrolled = steps <= most ? steps : LOADS_IN_FLIGHT;
    const IrAxis *step = axis_fixed(scheduler->arith, "step", unrolled),
                 *whole = axis_create(scheduler->arith, "turn",
                                      ir_binary_int(ctx, IR_FLOOR_DIV, count, unrolled * width));
    const IrNode *offset =
        gpu_within(ctx, axis_var(step), width,
                   gpu_within(ctx, parts > 1 ? axis_var(reducer->part) : reducer->part->min,
                              reducer->team, thread_place(reducer, true)));
    /* Whole turns test nothing, so that their loads can all be under way at once. */
    IrVector loops = {0};
    if (!ir_is_int(whole->extent, 0)) {
        const IrNode *position = gpu_within(ctx, axis_var(whole), unrolled * width, offset);
        ir_push(ctx, &loops,
                rule_loop(scheduler, IR_LOOP_SERIAL, whole,
                          rule_loop(scheduler, IR_LOOP_UNROLLED, step,
                                    gpu_at(scheduler, update, reducer->stage.reduce, position))));
    }
    const IrAxis *rest = gpu_pieces(
        scheduler, "step", ir_binary_int(ctx, IR_FLOOR_MOD, count, unrolled * width), width);
    if (!ir_is_int(rest->extent, 0)) {
        const IrNode *position =
            gpu_within(ctx, whole->extent, unrolled * width,
                       ir_substitute(ctx, offset, axis_var(step), axis_var(rest)));
        ir_push(ctx, &loops,
                rule_loop(scheduler, ir_as_int(rest->extent) ? IR_LOOP_UNROLLED : IR_LOOP_SERIAL,
                          rest, gpu_at(scheduler, update, reducer->stage.reduce, position)));
    }
    return ir_sequence(ctx, ir_finish(loops));
}

/* Computes the thread's own total, and runs `store` with that in place of the stage's. */
static const IrNode *own_total(const Reducer *reducer, const IrNode *store) {
    Scheduler *scheduler = reducer->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Stage *stage = &reducer->stage;
    int64_t lanes = ir_int_or(reducer->lane->extent, 1);
    const IrBuffer *totals =
        rule_buffer(scheduler, "totals", ir_dtype(stage->total), (int64_t[]){lanes, 0});
    IrList index = IR_LIST(ctx, axis_var(reducer->lane));
    const IrNode *total = ir_load(ctx, totals, index);
    const IrNode *update = ir_store(ctx, totals, index,
                                    ir_combine(ctx, stage->reduction, total, reducer->stage.value));
    IrVector each = {0};
    for (int i = 0; i < lanes; i++)
        ir_push(ctx, &each, ir_load(ctx, totals, IR_LIST(ctx, ir_int64(ctx, i))));
    store = reducer->is_along ? ir_substitute(ctx, store, stage->total,
                                              combine_all(ctx, stage->reduction, ir_finish(each)))
                              : in_lanes(reducer, ir_substitute(ctx, store, stage->total, total));
    IrList steps = IR_LIST(ctx, in_lanes(reducer, ir_store(ctx, totals, index, stage->init)),
                           over_terms(reducer, in_lanes(reducer, update)), store);
    return ir_allocate(ctx, totals, ir_sequence(ctx, steps));
}

/* Has the first `members` of each team run `statement` for the team's result. */
static const IrNode *in_team(const Reducer *reducer, const IrAxis *round, int members,
                             const IrNode *statement) {
    Scheduler *scheduler = reducer->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    if (members < reducer->team)
        statement = ir_if(ctx, ir_binary_int(ctx, IR_LT, thread_place(reducer, true), members),
                          statement, NULL);
    return gpu_at(scheduler, statement, reducer->stage.spatial,
                  gpu_within(ctx, axis_var(round), GPU_THREADS / reducer->team,
                             thread_place(reducer, false)));
}

/* Members that are neighbours combine their totals by shuffles. */
static const IrNode *combine_along(const Reducer *reducer, const IrAxis *round) {
    Scheduler *scheduler = reducer->launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const Stage *stage = &reducer->stage;
    const IrBuffer *own =
        rule_buffer(scheduler, "total", ir_dtype(stage->total), (int64_t[]){1, 0});
    IrList index = IR_LIST(ctx, ir_int64(ctx, 0));
    const IrNode *total = ir_load(ctx, own, index);
    IrList steps = IR_LIST(ctx, ir_store(ctx, own, index, stage->init),
                           in_team(reducer, round, reducer->team,
                                   own_total(reducer, ir_store(ctx, own, index, stage->total))),
                           gpu_allreduce(ctx, stage->reduction, total, thread_place(reducer, true)),
                           in_team(reducer, round, 1, rule_finish(scheduler, stage, total)));
    return gpu_phase(reducer->launch, ir_allocate(ctx, own, ir_sequence(ctx, steps)));
}

/* Members that lie apart combine their totals as a tree in shared memory. */
static const IrNode *combine_across(const Reducer *reducer, const IrAxis *round) {
    Launch *launch = reducer->launch;
    IrContext *ctx = launch->scheduler->ctx;
    const Stage *stage = &reducer->stage;
    const IrNode *lane = axis_var(reducer->lane);
    const IrBuffer *partial =
        gpu_shared(launch, "partial", ir_dtype(stage->total),
                   (int64_t[]){GPU_THREADS, ir_int_or(reducer->lane->extent, 1), 0});
    const IrNode *keep = ir_store(ctx, partial, gpu_own(launch, IR_LIST(ctx, lane)), stage->total);
    IrVector phases = {0};
    ir_push(ctx, &phases,
            gpu_phase(launch, in_team(reducer, round, reducer->team, own_total(reducer, keep))));
    for (int count = reducer->team, members; count > 1; count = members) {
        members = count > FAN_IN ? count / FAN_IN : 1;
        IrVector others = {0};
        for (int64_t i = 0; i < count; i += members) {
            const IrNode *other =
                ir_add_int(ctx, axis_var(launch->thread), i * GPU_THREADS / reducer->team);
            ir_push(ctx, &others, ir_load(ctx, partial, IR_LIST(ctx, other, lane)));
        }
        const IrNode *step = ir_let(
            ctx, ir_as_var(stage->total), combine_all(ctx, stage->reduction, ir_finish(others)),
            members > 1 ? keep : rule_finish(launch->scheduler, stage, stage->total));
        ir_push(ctx, &phases,
                gpu_phase(launch, in_team(reducer, round, members, in_lanes(reducer, step))));
    }
    return ir_sequence(ctx, ir_finish(phases));
}

static double count_terms(const Reducer *reducer) {
    return gpu_estimate(reducer->launch->scheduler, reducer->stage.reduce) /
           (reducer->is_along ? (double)ir_int_or(reducer->lane->extent, 1) : 1);
}

static double count_results(const Reducer *reducer) {
    return gpu_estimate(reducer->launch->scheduler, reducer->stage.spatial) /
           (reducer->is_along ? 1 : (double)ir_int_or(reducer->lane->extent, 1));
}

static int preferred_team(const Reducer *reducer) {
    double results = count_results(reducer), terms = count_terms(reducer),
           capacity = gpu_capacity(reducer->launch);
    /* The threads that stand side by side should cover a line of memory between them. */
    int line = IR_WARP_SIZE / (int)ir_int_or(reducer->lane->extent, 1), team = 1;
    if (reducer->is_along)
        while (team < GPU_THREADS && team < terms &&
               (team < line || (2 * results * team <= capacity && terms > 2 * team) ||
                (team < IR_WARP_SIZE && terms > 8 * team)))
            team *= 2;
    else
        while (2 * team * fmin(line, results) <= GPU_THREADS && 2 * results * team <= capacity &&
               terms > (team > 1 ? 4 * team : 2 * UNROLLED_TERMS))
            team *= 2;
    return team < GPU_THREADS ? team : GPU_THREADS;
}

static Reducer start(Launch *launch, Stage stage) {
    Scheduler *scheduler = launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    const IrLoad *operand = operand_largest(ctx, stage.value);
    stage.reduce = stage_merge_axes(scheduler->arith, &stage,
                                    plan_order_terms(scheduler, stage.reduce, operand));
    stage.spatial = stage_merge_axes(scheduler->arith, &stage, stage.spatial);
    const IrAxis *inner = axes_last(stage.reduce), *last = axes_last(stage.spatial);
    bool may_reorder = plan_may_reorder(scheduler, &stage);
    bool runs_along = operand && operand_runs_along(scheduler->arith, operand, inner) &&
                      ir_int_or(inner->extent, SHORTEST_RUN) >= SHORTEST_RUN;
    bool runs_across =
        last && operand && ir_is_int(operand_stride(scheduler->arith, operand, last), 1);
    Reducer reducer = {.launch = launch,
                       .stage = stage,
                       .is_along = may_reorder && (!last || (runs_along && !runs_across)),
                       .part = axis_fixed(scheduler->arith, "part", 1),
                       .team = 1};
    const IrNode *all = ir_store(ctx, stage.output, stage.indices,
                                 ir_substitute(ctx, stage.finish, stage.total, stage.value));
    int most = GPU_VECTOR_BYTES / dtype_bytes(ir_dtype(stage.total));
    int lanes = reducer.is_along ? gpu_lanes(scheduler, stage.value, stage.reduce, 8)
                                 : gpu_lanes(scheduler, all, stage.spatial, most < 8 ? most : 8);
    bool is_large = size_estimate(ctx, ir_list_concat(ctx, stage.spatial, stage.reduce)) >=
                    (reducer.is_along ? GPU_THREADS : gpu_capacity(launch));
    reducer.lane = axis_fixed(scheduler->arith, "lane", is_large ? lanes : 1);
    if (may_reorder)
        reducer.team = (int)plan_choose(scheduler, &stage, "reduce_in_teams.threads",
                                        preferred_team(&reducer), CANDIDATES(1, 8, 32, 64, 256));
    return reducer;
}

static BlockWork write_reduction(Reducer *reducer) {
    Launch *launch = reducer->launch;
    Scheduler *scheduler = launch->scheduler;
    IrContext *ctx = scheduler->ctx;
    Stage *stage = &reducer->stage;
    if (reducer->team > 1 || reducer->is_along)
        stage_defer_init(ctx, stage);
    IrList *running = reducer->is_along ? &stage->reduce : &stage->spatial;
    if (running->count) {
        const IrNode *var = axis_var(axes_last(*running));
        stage_substitute(ctx, stage, IR_LIST(ctx, var),
                         IR_LIST(ctx, gpu_in_vectors(scheduler, var, running, reducer->lane)));
    }
    BlockWork work;
    if (reducer->team == 1) {
        work = gpu_spread(launch, reducer->stage.spatial,
                          own_total(reducer, rule_finish(scheduler, stage, stage->total)));
    } else {
        const IrAxis *round =
            gpu_pieces(scheduler, "round", gpu_count(scheduler, reducer->stage.spatial),
                       GPU_THREADS / reducer->team);
        work = (BlockWork){IR_LIST(ctx, &round->node), reducer->is_along
                                                           ? combine_along(reducer, round)
                                                           : combine_across(reducer, round)};
    }
    work.axes = ir_list_insert(ctx, work.axes, 0, &reducer->part->node);
    return work;
}

/* Lays the weights out the way that the threads will go: along the terms for the matrix of a
 * matrix-vector product, and else across the results. */
static void pack_weights(Scheduler *scheduler, Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    const IrLoad *largest = operand_largest(ctx, stage->value);
    const IrBinary *product = contraction_product(stage, stage->value);
    if (!product || !largest || !stage->spatial.count || !plan_may_reorder(scheduler, stage))
        return;
    bool is_matrix =
        size_estimate(ctx, stage->reduce) >= IR_WARP_SIZE &&
        (plan_reads_only_weights(scheduler, &largest->node) ||
         ir_is_int(operand_stride(scheduler->arith, largest, axes_last(stage->reduce)), 1));
    IrList terms = plan_order_terms(scheduler, stage->reduce, largest),
           axes = is_matrix ? ir_list_concat(ctx, stage->spatial, terms)
                            : ir_list_concat(ctx, terms, stage->spatial);
    const IrNode *left = product->left, *right = product->right;
    if (gpu_pack_encoded(scheduler, &right, axes) || gpu_pack_encoded(scheduler, &left, axes))
        stage->value = ir_mul(ctx, left, right);
    else
        rule_pack_weights(scheduler, stage, axes, 2);
}

/* A product of levels in groups takes one conversion for each term, and not one for each factor. */
static void multiply_levels(Scheduler *scheduler, Stage *stage) {
    IrContext *ctx = scheduler->ctx;
    QuantizedProduct product;
    if (plan_sums_integers(scheduler, stage, &product) && product.group)
        stage->value = quantized_rescale(
            ctx, stage, &product,
            ir_mul(ctx, quantized_steps(ctx, product.left), quantized_steps(ctx, product.right)));
}

/* The blocks that share the terms of each result. */
static int64_t choose_parts(const Reducer *reducer) {
    enum { FEWEST_STEPS = 8, LONG_LOOP = 48 };
    Scheduler *scheduler = reducer->launch->scheduler;
    if (!plan_may_reorder(scheduler, &reducer->stage) ||
        !ir_as_int(gpu_count(scheduler, reducer->stage.spatial)))
        return 1;
    double steps = count_terms(reducer) / reducer->team,
           room = gpu_capacity(reducer->launch) /
                  fmax(count_results(reducer) * reducer->team, GPU_THREADS);
    if (!ir_as_int(gpu_count(scheduler, reducer->stage.reduce)))
        steps = INFINITY;
    return room < 4 || steps < LONG_LOOP ? 1 : (int64_t)fmin(room, steps / FEWEST_STEPS);
}

void gpu_rule_reduce(Scheduler *scheduler, const Group *group) {
    Stage stage = group->stage;
    pack_weights(scheduler, &stage);
    multiply_levels(scheduler, &stage);
    Launch launch = gpu_launch(scheduler);
    Reducer reducer = start(&launch, stage);
    int64_t parts = choose_parts(&reducer);
    Group rest = {0};
    if (parts > 1) {
        reducer.part = axis_fixed(scheduler->arith, "part", parts);
        rest = gpu_split_reduction(scheduler, &reducer.stage, reducer.part);
    }
    gpu_emit(&launch, write_reduction(&reducer));
    if (parts > 1)
        rule_group(scheduler, &rest);
}
