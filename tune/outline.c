/* Code is cut into bodies. A body is what one iteration of a loop runs outside any further loop,
 * after unrolling. It takes as long as the busiest part of the core needs for it. */
#include "tune/outline.h"

#include <math.h>
#include <unistd.h>

#include "codegen/llvm/lane_pattern.h"
#include "ir/analysis/access_walk.h"
#include "ir/attribute.h"
#include "passes/lower/unroll_loop.h"
#include "passes/plan/cost/cost.h"
#include "passes/stage/sizes.h"

/* Registers that the operands need, so that totals cannot have them. */
enum { OPERAND_REGISTERS = 3 };

typedef struct {
    double runs;
    double operations, vector_loads, scalar_loads, stores; /* Of one run. */
    double totals;  /* The values that every run stores to the same place. */
    double entries; /* How often those are fetched into registers, and written back. */
} Body;

typedef struct {
    IrContext *ctx;
    const Target *target;
    Map bodies; /* By the variable of the loop. */
    TuneOutline outline;
} Counter;

/* A loop around an access. */
typedef struct {
    const IrVar *var;
    double trips;
    bool is_unrolled;
    bool moves; /* The access depends on it. */
} Level;
typedef VECTOR(Level) Levels;

static double trips_of(const Counter *counter, const IrAccessScope *link) {
    IrContext *ctx = counter->ctx;
    const IrFor *loop = ir_as_for(link->statement);
    double trips = size_estimate(ctx, IR_LIST(ctx, loop->extent));
    if (!ir_as_int(loop->extent)) {
        Arith *arith = arith_create(ctx);
        ir_scope_enter(arith, link->parent, NULL);
        trips = fmin(trips, (double)arith_bounds(arith, loop->extent).max);
    }
    long threads =
        counter->target->threads ? counter->target->threads : sysconf(_SC_NPROCESSORS_ONLN);
    return fmax(1, loop->loop_kind == IR_LOOP_PARALLEL ? ceil(trips / (double)threads) : trips);
}

/* The innermost comes first. The last stands for the kernel, as a loop that runs once. */
static Levels levels_around(const Counter *counter, const IrAccessScope *link, IrList indices) {
    IrContext *ctx = counter->ctx;
    Levels levels = {0};
    for (; link; link = link->parent) {
        const IrFor *loop = ir_as_for(link->statement);
        if (loop)
            VECTOR_PUSH(ctx->arena, &levels,
                        (Level){loop->var, trips_of(counter, link),
                                loop->loop_kind == IR_LOOP_UNROLLED,
                                ir_contains(ctx, ir_array(ctx, indices), &loop->var->node)});
    }
    VECTOR_PUSH(ctx->arena, &levels, (Level){.trips = 1, .moves = true});
    return levels;
}

static double trips_from(Levels levels, int first) {
    double trips = 1;
    for (int i = first; i < levels.count; i++)
        trips *= levels.items[i].trips;
    return trips;
}

/* The loads or stores that one access takes: 1 if its lanes lie side by side. */
static double pieces_of(IrContext *ctx, const IrUse *use) {
    const IrNode *offset = ir_buffer_offset(ctx, use->buffer, use->indices);
    int lanes = ir_dtype(offset).lanes;
    LanePattern pattern;
    if (lanes == 1 || (use->mask && !ir_as_ramp(offset)) ||
        !lane_pattern_find(ctx, offset, &pattern))
        return lanes;
    double pieces = (double)lanes / lane_pattern_run(pattern, lanes);
    return (pattern.span < 2 * (int64_t)lanes ? fmin(pieces, 2) : pieces) + (use->mask != NULL);
}

/* Once an access has covered more than its share of a cache, outer loops fetch it all again. */
static double missed_bytes(IrContext *ctx, const IrUse *use, Levels levels, double cache_bytes) {
    double whole = size_bytes(ctx, use->buffer),
           bytes = dtype_bytes(use->buffer->dtype) *
                   (use->indices.count ? ir_dtype(ir_list_last(use->indices)).lanes : 1);
    for (int i = 0; i < levels.count; i++) {
        bytes = fmin(whole, bytes * (levels.items[i].moves ? levels.items[i].trips : 1));
        if (bytes > cache_bytes / 2)
            return bytes * trips_from(levels, i + 1);
    }
    return bytes;
}

static Body *body_at(Counter *counter, Levels levels, int position) {
    Arena *arena = counter->ctx->arena;
    const void *key =
        levels.items[position].var ? (const void *)levels.items[position].var : counter;
    if (!map_has(&counter->bodies, key))
        map_put(arena, &counter->bodies, key,
                arena_copy(arena, &(Body){trips_from(levels, position)}, sizeof(Body)));
    return map_get(&counter->bodies, key);
}

/* `places` are the addresses that it has in one run of the body, whose loop is at `position`. */
static void count_store(Counter *counter, const IrUse *use, Levels levels, int position,
                        double places) {
    Body *body = body_at(counter, levels, position);
    double copies = trips_from(levels, 0) / body->runs;
    counter->outline.counts[TUNE_STATEMENTS] += copies;
    /* A multiplication and an addition make one operation. */
    body->operations +=
        copies * floor(cost_of_arithmetic(counter->ctx, ir_as_store(use->node)->value) / 2);
    if (levels.items[position].moves || use->mask) {
        body->stores += places * pieces_of(counter->ctx, use);
        return;
    }
    while (!levels.items[position].moves)
        position++;
    body->totals += places;
    body->entries += places * trips_from(levels, position);
}

typedef struct {
    Counter *counter;
    const IrStore *store; /* The one that is being walked. */
} Visit;

static void count_use(IrAccessWalk *walk, const IrUse *use) {
    const Visit *visit = walk->state;
    Counter *counter = visit->counter;
    IrContext *ctx = counter->ctx;
    bool reads_total =
        use->kind == IR_USE_LOAD && visit->store && visit->store->buffer == use->buffer;
    if ((use->kind != IR_USE_LOAD && use->kind != IR_USE_STORE) || reads_total)
        return;
    Levels levels =
        levels_around(counter, walk->site.scope, ir_access_resolve_list(walk, use->indices));
    double *counts = counter->outline.counts, places = 1;
    counts[TUNE_LEVEL2_BYTES] += missed_bytes(ctx, use, levels, counter->target->level1_bytes);
    counts[TUNE_LEVEL3_BYTES] += missed_bytes(ctx, use, levels, counter->target->level2_bytes);
    int position = 0;
    for (; levels.items[position].is_unrolled; position++)
        places *= levels.items[position].moves ? levels.items[position].trips : 1;
    Body *body = body_at(counter, levels, position);
    if (use->kind == IR_USE_STORE)
        count_store(counter, use, levels, position, places);
    else if (ir_dtype(use->node).lanes > 1)
        body->vector_loads += places * pieces_of(ctx, use);
    else
        body->scalar_loads += places;
}

static IrWalkStep note_store(IrAccessWalk *walk, const IrNode *node) {
    if (ir_is_statement(node))
        ((Visit *)walk->state)->store = ir_as_store(node);
    return IR_WALK_ENTER;
}

/* Adds the body's counts to the outline, and returns its cycles. */
static double add_body(const Target *target, Body body, double *counts) {
    body.stores += fmax(0, body.totals - (target->vector_registers - OPERAND_REGISTERS));
    /* A vector often lies in two cache lines, and a store mostly updates what it has loaded. */
    double loads = 1.5 * body.vector_loads + body.scalar_loads + body.stores,
           chain = body.operations / fmax(body.totals, 1) * (body.totals > 0),
           issue = fmax(body.operations, loads) + (body.operations + loads + 4) / 16;
    counts[TUNE_OPERATIONS] += body.runs * body.operations;
    counts[TUNE_VECTOR_LOADS] += body.runs * body.vector_loads;
    counts[TUNE_SCALAR_LOADS] += body.runs * body.scalar_loads;
    counts[TUNE_STORES] += body.runs * body.stores + body.entries;
    counts[TUNE_ITERATIONS] += body.runs;
    return body.entries + body.runs * fmax(issue / target_multipliers(target) + body.stores / 2,
                                           chain * cpu_rates.multiply_latency);
}

TuneOutline tune_outline(IrContext *ctx, const Target *target, const IrPrimFunc *kernel) {
    Counter counter = {ctx, target};
    IrAccessWalk walk = {ctx, &(Visit){&counter}, count_use, note_store,
                         .largest_value = IR_ACCESS_SMALL_VALUE};
    ir_access_walk(&walk, lower_obey_unroll_pragmas(ctx, kernel)->body);
    double *counts = counter.outline.counts, computing = 0, busiest = 0;
    for (int i = 0; i < counter.bodies.count; i++) {
        const Body *body = counter.bodies.items[i].value;
        double cycles = add_body(target, *body, counts);
        computing += cycles;
        if (cycles <= busiest)
            continue;
        busiest = cycles;
        counts[TUNE_TOTALS] = body->totals;
        counts[TUNE_LOAD_SHARE] = round(1000 * body->vector_loads / fmax(body->operations, 1));
    }
    /* Fetching overlaps with computing, but not wholly. */
    counts[TUNE_CYCLES] =
        1 + hypot(computing, counts[TUNE_LEVEL2_BYTES] / cpu_rates.level2_rate +
                                 counts[TUNE_LEVEL3_BYTES] / cpu_rates.level3_rate);
    return counter.outline;
}
