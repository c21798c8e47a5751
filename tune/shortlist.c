#include "tune/shortlist.h"

#include <math.h>
#include <stdlib.h>

#include "tune/model.h"

enum {
    RANDOM_OUTLINES = 200,
    FEWEST_WAITING = 32,
    MOST_WAITING = 200,
    MOST_SAMPLES = 500,
    ATTEMPTS = 512
};
/* Few waiting schedules may share an inner loop, and parents come from far down the list. Otherwise
 * the first good inner loop would crowd out those that are one change away from a better one. */
enum { MOST_WAITING_SIBLINGS = 4, USUAL_RANK = 48 };
/* The part of the later proposals that are random. */
static const double scattering = 0.1;
/* A schedule counts as this much slower for each with the same inner loop that has been measured,
 * and for each of its statements, since LLVM takes seconds for long unrolled code. */
static const double sibling_cost = 0.005, statement_cost = 0.0002;
/* In a near tie, twice the estimate counts as 7% more time. */
static const double estimate_weight = 0.1;

/* After the opening, every other trial refines the best schedules, and seeks no new inner loop. */
static bool refines(const TuneShortlist *list) {
    enum { OPENING_TRIALS = 48 };
    return list->taken.count > OPENING_TRIALS && list->taken.count % 2;
}

static Decisions pick_parent(const TuneShortlist *list, TuneSearch *search) {
    if (!list->waiting.count || refines(list) || tune_random_below(&search->random, 3) == 0)
        return tune_search_parent(search);
    return list->waiting.items[tune_random_rank(&search->random, USUAL_RANK, list->waiting.count)]
        .decisions;
}

static Decisions mutate(const TuneShortlist *list, TuneSearch *search, Arena *arena) {
    TuneMutator mutator = {arena, &search->random, search->dimensions};
    if (list->outlined.count < RANDOM_OUTLINES ||
        tune_random_fraction(&search->random) < scattering)
        return tune_scatter(mutator).all;
    Decisions parent = pick_parent(list, search);
    return tune_mutate(mutator, parent, pick_parent(list, search)).all;
}

bool tune_shortlist_propose(TuneShortlist *list, TuneSearch *search, Decisions *wanted) {
    Arena *scratch = arena_create();
    bool is_new = false;
    for (int attempt = 0; attempt < ATTEMPTS && !is_new; attempt++)
        is_new = tune_search_claim(search, mutate(list, search, scratch), wanted);
    arena_destroy(scratch);
    return is_new;
}

void tune_shortlist_add(TuneShortlist *list, TuneSearch *search, Decisions made,
                        TuneOutline outline) {
    Arena *arena = search->ctx->arena;
    if (tune_search_find(search, made) || !map_add(arena, &list->outlined, tune_search_key(made)))
        return;
    tune_search_note(search, made);
    VECTOR_PUSH(arena, &list->waiting, (TuneProspect){made, outline});
}

static TunePoint point_of(const TuneSearch *search, Arena *arena, const TuneProspect *prospect) {
    double *features = ARENA_ARRAY(arena, double, TUNE_COUNT_KINDS + search->dimensions.count);
    for (int i = 0; i < TUNE_COUNT_KINDS; i++)
        features[i] = log1p(prospect->outline.counts[i]);
    tune_search_features(search, prospect->decisions, features + TUNE_COUNT_KINDS);
    return (TunePoint){features};
}

/* The cost of each is the logarithm of its measurement over its estimate. */
static TunePoints errors_so_far(const TuneShortlist *list, const TuneSearch *search, Arena *arena) {
    TunePoints samples = {ARENA_ARRAY(arena, TunePoint, MOST_SAMPLES)};
    for (int i = list->taken.count - 1; i >= 0 && samples.count < MOST_SAMPLES; i--) {
        const TuneProspect *prospect = &list->taken.items[i];
        const TuneTrial *trial = tune_search_find(search, prospect->decisions);
        if (!trial || !isfinite(trial->ratio))
            continue;
        TunePoint sample = point_of(search, arena, prospect);
        sample.cost = log(trial->ratio / prospect->outline.counts[TUNE_CYCLES]);
        samples.items[samples.count++] = sample;
    }
    return samples;
}

/* Those that seem to have the same inner loop. */
static int count_siblings(TuneProspects others, const TuneProspect *prospect) {
    const double *own = prospect->outline.counts;
    int count = 0;
    VECTOR_EACH (const TuneProspect, other, others)
        count += other->outline.counts[TUNE_TOTALS] == own[TUNE_TOTALS] &&
                 other->outline.counts[TUNE_LOAD_SHARE] == own[TUNE_LOAD_SHARE];
    return count;
}

static int cheaper_first(const void *left, const void *right) {
    double a = ((const TuneProspect *)left)->cost, b = ((const TuneProspect *)right)->cost;
    return (a > b) - (a < b);
}

/* Where the model is unsure, it is taken to err in the schedule's favour. */
static void rank(TuneShortlist *list, TuneSearch *search, Arena *arena) {
    TuneProspects waiting = list->waiting;
    TunePoints samples = errors_so_far(list, search, arena),
               queries = {ARENA_ARRAY(arena, TunePoint, waiting.count), waiting.count};
    for (int i = 0; i < waiting.count; i++)
        queries.items[i] = point_of(search, arena, &waiting.items[i]);
    if (samples.count)
        tune_model_predict(arena, &search->random, TUNE_COUNT_KINDS + search->dimensions.count,
                           samples, queries);
    for (int i = 0; i < waiting.count; i++) {
        TuneProspect *prospect = &waiting.items[i];
        const double *counts = prospect->outline.counts;
        prospect->cost =
            log(counts[TUNE_CYCLES]) + queries.items[i].cost - queries.items[i].deviation / 2 +
            (refines(list) ? 0 : sibling_cost * count_siblings(list->taken, prospect)) +
            statement_cost * counts[TUNE_STATEMENTS];
    }
    qsort(waiting.items, (size_t)waiting.count, sizeof *waiting.items, cheaper_first);
}

/* Removes the first, and moves to the reserve those for which there is no room. */
static void thin_out(TuneShortlist *list, Arena *arena) {
    TuneProspects all = list->waiting, *kept = &list->waiting;
    kept->count = 0;
    for (int i = 1; i < all.count; i++) {
        TuneProspect prospect = all.items[i];
        bool has_room =
            kept->count < MOST_WAITING && count_siblings(*kept, &prospect) < MOST_WAITING_SIBLINGS;
        VECTOR_PUSH(arena, has_room ? kept : &list->reserve, prospect);
    }
}

bool tune_shortlist_take(TuneShortlist *list, TuneSearch *search, Decisions *made) {
    Arena *arena = search->ctx->arena;
    while (list->waiting.count < FEWEST_WAITING && list->reserve.count)
        VECTOR_PUSH(arena, &list->waiting, list->reserve.items[--list->reserve.count]);
    if (!list->waiting.count)
        return false;
    Arena *scratch = arena_create();
    rank(list, search, scratch);
    arena_destroy(scratch);
    *made = list->waiting.items[0].decisions;
    VECTOR_PUSH(arena, &list->taken, list->waiting.items[0]);
    thin_out(list, arena);
    return true;
}

const TuneTrial *tune_shortlist_best(const TuneShortlist *list, const TuneSearch *search) {
    const TuneTrial *best = search->trials.items;
    double least = INFINITY;
    VECTOR_EACH (const TuneProspect, prospect, list->taken) {
        const TuneTrial *trial = tune_search_find(search, prospect->decisions);
        if (!trial || trial->ratio > TUNE_NEAR_TIE * search->trials.items[0].ratio)
            continue;
        double cost = trial->ratio * pow(prospect->outline.counts[TUNE_CYCLES], estimate_weight);
        best = cost < least ? trial : best;
        least = fmin(least, cost);
    }
    return best;
}
