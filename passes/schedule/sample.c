#include "passes/schedule/sample.h"

#include <inttypes.h>

#include "ir/attribute.h"
#include "ir/print.h"
#include "passes/schedule/lookup.h"
#include "passes/schedule/nest.h"
#include "passes/schedule/primitives.h"
#include "passes/stage/sizes.h"
#include "support/integer.h"

enum { USUAL_LAST_FACTOR = 16, MOST_FACTORS = 64 };

/* Asks for one part of the current step's decision. Steps are only numbered, so that sketches which
 * start alike share what a search has learnt. */
static int64_t ask(Schedule *schedule, const char *part, int64_t preferred, Candidates candidates) {
    ScheduleSampler *sampler = schedule->sampler;
    Arena *arena = schedule->ctx->arena;
    const char *step = arena_format(arena, "sample_%d", sampler->samples.count);
    return choices_ask(&sampler->choices, ir_intern(schedule->ctx, step),
                       arena_format(arena, "sample.%s", part), preferred, candidates);
}

static void note_decision(Schedule *schedule, const IrNode *decision) {
    VECTOR_PUSH(schedule->ctx->arena, &schedule->sampler->samples, (ScheduleSample){decision});
}

static int64_t choose_position(Schedule *schedule, int64_t preferred, Candidates positions) {
    int64_t position = ask(schedule, "position", preferred, positions);
    note_decision(schedule, ir_int64(schedule->ctx, position));
    return position;
}

static bool check_position(Schedule *schedule, int64_t decision, int count) {
    return (decision >= 0 && decision < count) ||
           schedule_refuse(schedule, "the decision is a position among the %d candidates, from 0",
                           count);
}

/* Finds the positions whose weight is not 0. */
static bool find_possible(Schedule *schedule, int count, IrList weights, Candidates *positions) {
    bool is_valid = !weights.count || weights.count == count;
    for (int i = 0; is_valid && i < count; i++) {
        const IrNode *weight = weights.count ? weights.items[i] : ir_int64(schedule->ctx, 1);
        double value =
            ir_as_float(weight) ? ir_as_float(weight)->value : (double)ir_int_or(weight, -1);
        is_valid = value >= 0;
        if (value > 0)
            VECTOR_PUSH(schedule->ctx->arena, positions, i);
    }
    return (is_valid && positions->count) ||
           schedule_refuse(schedule,
                           "probs must have a number for each of the %d candidates, "
                           "none negative and not all 0",
                           count);
}

/* The last of the ascending `candidates` that is at most `wanted`, or else the first. */
static int64_t nearest_below(Candidates candidates, int64_t wanted) {
    int64_t nearest = candidates.items[0];
    VECTOR_EACH (const int64_t, candidate, candidates)
        if (*candidate <= wanted)
            nearest = *candidate;
    return nearest;
}

const IrNode *schedule_sample_categorical(Schedule *schedule, IrList candidates, IrList weights,
                                          const IrNode *decision) {
    Candidates positions = {0};
    int64_t position = ir_int_or(decision, 0);
    if (!check_position(schedule, position, candidates.count) ||
        !find_possible(schedule, candidates.count, weights, &positions))
        return NULL;
    if (schedule->sampler)
        position = choose_position(schedule, nearest_below(positions, position), positions);
    else if (!ir_as_int(decision))
        position = positions.items[0];
    return candidates.items[position];
}

static IrList usual_factors(IrContext *ctx, const IrNode *extent, ScheduleTiling tiling) {
    int64_t known = ir_int_or(extent, 0), count = tiling.count;
    int64_t last = tiling.multiple > 1       ? tiling.multiple
                   : tiling.largest_last > 0 ? tiling.largest_last
                                             : USUAL_LAST_FACTOR;
    if (known > 0 && last > known)
        last = known;
    while (known % last)
        last--;
    IrVector factors = {0};
    for (int64_t i = 0; i < count; i++)
        ir_push(ctx, &factors,
                ir_int64(ctx, i == 0           ? known / (count > 1 ? last : 1)
                              : i == count - 1 ? last
                                               : 1));
    return ir_finish(factors);
}

/* Whether the factors after the first are positive, and all together make a literal `extent`. */
static bool is_perfect(IrList factors, const IrNode *extent) {
    int64_t rest = ir_int_or(extent, 0);
    IR_EACH (IrNode, factor, ir_list_slice(factors, 1, factors.count)) {
        int64_t value = ir_int_or(factor, 0);
        if (value < 1 || rest % value)
            return false;
        rest /= value;
    }
    return !ir_as_int(extent) || ir_is_int(factors.items[0], rest);
}

/* The divisors of `rest` that are multiples of `multiple` and at most `largest`. */
static Candidates divisors(IrContext *ctx, int64_t rest, int64_t multiple, int64_t largest) {
    Candidates found = {0}, large = {0};
    for (int64_t divisor = 1; divisor <= rest / divisor; divisor++)
        if (rest % divisor == 0) {
            VECTOR_PUSH(ctx->arena, &found, divisor);
            if (divisor != rest / divisor)
                VECTOR_PUSH(ctx->arena, &large, rest / divisor);
        }
    while (large.count)
        VECTOR_PUSH(ctx->arena, &found, large.items[--large.count]);
    Candidates allowed = {0};
    VECTOR_EACH (const int64_t, divisor, found)
        if (*divisor % multiple == 0 && *divisor <= largest)
            VECTOR_PUSH(ctx->arena, &allowed, *divisor);
    return allowed;
}

/* Asks for the factors from the inside out, each among the divisors of what the others leave. */
static IrList choose_factors(Schedule *schedule, int64_t extent, ScheduleTiling tiling,
                             IrList factors) {
    IrContext *ctx = schedule->ctx;
    int64_t rest = extent, lacking = extent % tiling.multiple ? 1 : tiling.multiple;
    for (int i = factors.count - 1; i > 0; i--) {
        bool is_limited = i == factors.count - 1 && tiling.largest_last > 0;
        Candidates candidates = divisors(ctx, rest, i == tiling.inner_start ? lacking : 1,
                                         is_limited ? tiling.largest_last : rest);
        int64_t preferred = nearest_below(candidates, ir_int_or(factors.items[i], 1));
        int64_t factor =
            ask(schedule, arena_format(ctx->arena, "factor%d", i), preferred, candidates);
        factors = ir_list_with(ctx, factors, i, ir_int64(ctx, factor));
        rest /= factor;
        lacking /= int_gcd(lacking, factor);
    }
    return ir_list_with(ctx, factors, 0, ir_int64(ctx, rest));
}

static bool check_factors(Schedule *schedule, const IrNode *extent, ScheduleTiling tiling,
                          IrList factors) {
    if (factors.count != tiling.count || !is_perfect(factors, extent))
        return schedule_refuse(schedule,
                               "the decision must be %" PRId64 " factors whose product is %s",
                               tiling.count, ir_show(schedule->ctx, extent));
    if (tiling.count > 1 && tiling.largest_last > 0 &&
        ir_int_or(ir_list_last(factors), 0) > tiling.largest_last)
        return schedule_refuse(schedule, "the last factor is larger than max_innermost_factor");
    int64_t lacking = ir_int_or(extent, 1) % tiling.multiple ? 1 : tiling.multiple;
    IR_EACH (IrNode, factor, ir_list_slice(factors, (int)tiling.inner_start, factors.count))
        lacking /= int_gcd(lacking, ir_int_or(factor, 1));
    return lacking == 1 ||
           schedule_refuse(schedule, "the inner factors make no multiple of innerpart_factor");
}

const IrNode *schedule_sample_tile(Schedule *schedule, const IrVar *loop, ScheduleTiling tiling,
                                   IrList decision) {
    IrContext *ctx = schedule->ctx;
    const IrFor *found = schedule_need_loop(schedule, loop);
    if (!found)
        return NULL;
    if (tiling.count < 1 || tiling.count > MOST_FACTORS || tiling.multiple < 1 ||
        tiling.inner_start < 0 || tiling.inner_start >= tiling.count) {
        schedule_refuse(schedule, "n must be from 1 to %d, with any partition within it",
                        MOST_FACTORS);
        return NULL;
    }
    if (!decision.count)
        decision = usual_factors(ctx, found->extent, tiling);
    if (!check_factors(schedule, found->extent, tiling, decision))
        return NULL;
    int64_t extent = size_to_factor(ctx, found->extent);
    if (schedule->sampler && extent > 0) {
        decision = choose_factors(schedule, extent, tiling, decision);
        note_decision(schedule, ir_array(ctx, decision));
    }
    return ir_array(ctx, ir_as_int(found->extent) ? decision
                                                  : ir_list_with(ctx, decision, 0, ir_none(ctx)));
}

/* The places where the block can be computed. Loops that run once add nothing, and in the inner
 * loops of a reduction the block would be computed for each term. */
static Candidates legal_places(const Schedule *schedule, const char *block, IrList loops) {
    IrContext *ctx = schedule->ctx;
    Candidates places = {0};
    Schedule trial = *schedule;
    if (schedule_compute_inline(&trial, block))
        VECTOR_PUSH(ctx->arena, &places, SCHEDULE_INLINED);
    VECTOR_PUSH(ctx->arena, &places, SCHEDULE_IN_PLACE);
    bool is_in_reduction = false;
    for (int i = 0; i < loops.count; i++) {
        const IrFor *loop = schedule_loop(schedule, ir_as_var(loops.items[i]));
        if (ir_is_int(loop->extent, 1))
            continue;
        bool reduces = schedule_driven_block(ctx, loop, IR_AXIS_REDUCE);
        if (is_in_reduction && !reduces)
            break;
        is_in_reduction = reduces;
        trial = *schedule;
        if (schedule_compute_at(&trial, block, loop->var, SCHEDULE_USUAL_PLACEMENT))
            VECTOR_PUSH(ctx->arena, &places, i);
    }
    return places;
}

const IrNode *schedule_sample_compute_location(Schedule *schedule, const char *block,
                                               int64_t decision) {
    const IrBlock *writer = schedule_need_block(schedule, block);
    if (!writer)
        return NULL;
    IrList readers = schedule_consumers(schedule, writer);
    IrList loops =
        readers.count ? schedule_loops(schedule, ir_as_string(readers.items[0])->text) : IR_EMPTY;
    if (schedule->sampler) {
        Candidates places = legal_places(schedule, block, loops);
        int64_t preferred =
            decision < places.items[0] ? SCHEDULE_IN_PLACE : nearest_below(places, decision);
        decision = choose_position(schedule, preferred, places);
    }
    if (decision == SCHEDULE_INLINED || decision == SCHEDULE_IN_PLACE)
        return ir_int64(schedule->ctx, decision);
    if (!readers.count)
        schedule_refuse(schedule, "no later block reads what '%s' writes", block);
    return readers.count && check_position(schedule, decision, loops.count) ? loops.items[decision]
                                                                            : NULL;
}
