#include "tune/search.h"

#include <float.h>
#include <math.h>

#include "tune/database.h"
#include "tune/model.h"

enum { MUTANTS = 64, FEWEST_SAMPLES = 6, MOST_SAMPLES = 1000, RANDOM_STARTS = 24 };
/* The part of the proposals that ignore the model, and how many times the best time it tells apart.
 */
static const double exploration = 0.15, worst_ratio = 6;

const void *tune_search_key(Decisions decisions) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the hash is only ever a key.
    return (const void *)(uintptr_t)tune_hash_decisions(decisions);
}

const TuneTrial *tune_search_find(const TuneSearch *search, Decisions made) {
    uint64_t hash = tune_hash_decisions(made);
    VECTOR_EACH (const TuneTrial, trial, search->trials)
        if (trial->hash == hash)
            return trial;
    return NULL;
}

void tune_search_note(TuneSearch *search, Decisions made) {
    VECTOR_EACH (const Decision, decision, made) {
        Decision *known = decisions_find(search->dimensions, decision->block, decision->name);
        if (!known)
            VECTOR_PUSH(search->ctx->arena, &search->dimensions, *decision);
        else if (known->candidates.count < decision->candidates.count)
            known->candidates = decision->candidates;
    }
}

void tune_search_learn(TuneSearch *search, Decisions made, double ratio) {
    tune_search_note(search, made);
    map_add(search->ctx->arena, &search->seen, tune_search_key(made));
    const TuneTrial *known = tune_search_find(search, made);
    int place = known ? (int)(known - search->trials.items) : search->trials.count;
    if (!known)
        VECTOR_PUSH(search->ctx->arena, &search->trials,
                    (TuneTrial){made, tune_hash_decisions(made)});
    TuneTrial *trials = search->trials.items, trial = trials[place];
    trial.ratio = (trial.ratio * trial.measurements + ratio) / (trial.measurements + 1);
    trial.measurements++;
    for (; place > 0 && trials[place - 1].ratio > trial.ratio; place--)
        trials[place] = trials[place - 1];
    for (; place + 1 < search->trials.count && trials[place + 1].ratio < trial.ratio; place++)
        trials[place] = trials[place + 1];
    trials[place] = trial;
}

Decisions tune_search_parent(TuneSearch *search) {
    TuneRandom *random = &search->random;
    int count = search->trials.count;
    bool explores = tune_random_fraction(random) < exploration;
    int rank = explores ? tune_random_below(random, count) : tune_random_rank(random, 2, count);
    return search->trials.items[rank].decisions;
}

/* Once the neighbours of the best have all been tried, what is left lies anywhere. */
static TuneMutant mutate(TuneSearch *search, Arena *arena, int attempt) {
    TuneMutator mutator = {arena, &search->random, search->dimensions};
    if (attempt > 6 * MUTANTS || (search->has_no_start && search->trials.count < RANDOM_STARTS))
        return tune_scatter(mutator);
    Decisions parent = tune_search_parent(search);
    return tune_mutate(mutator, parent, tune_search_parent(search));
}

/* Sizes matter by their ratios. A choice that was not made lies below all values. */
void tune_search_features(const TuneSearch *search, Decisions decisions, double *features) {
    VECTOR_EACH (const Decision, dimension, search->dimensions) {
        const Decision *decision = decisions_find(decisions, dimension->block, dimension->name);
        *features++ = decision ? log1p(fabs((double)decision->value)) : -1;
    }
}

static TunePoint point_of(const TuneSearch *search, Arena *arena, Decisions decisions,
                          double ratio) {
    double *features = ARENA_ARRAY(arena, double, search->dimensions.count);
    tune_search_features(search, decisions, features);
    return (TunePoint){
        features, log(fmin(ratio / fmin(search->trials.items[0].ratio, DBL_MAX), worst_ratio))};
}

/* The mutant that is fastest if the model errs in its favour. */
static int most_promising(TuneSearch *search, Arena *arena, const TuneMutant *mutants, int count) {
    int known = search->trials.count < MOST_SAMPLES ? search->trials.count : MOST_SAMPLES;
    TunePoints samples = {ARENA_ARRAY(arena, TunePoint, known), known},
               queries = {ARENA_ARRAY(arena, TunePoint, count), count};
    for (int i = 0; i < known; i++)
        samples.items[i] = point_of(search, arena, search->trials.items[i].decisions,
                                    search->trials.items[i].ratio);
    for (int i = 0; i < count; i++)
        queries.items[i] = point_of(search, arena, mutants[i].all, 1);
    tune_model_predict(arena, &search->random, search->dimensions.count, samples, queries);
    int best = 0;
    for (int i = 1; i < count; i++)
        if (queries.items[i].cost - queries.items[i].deviation <
            queries.items[best].cost - queries.items[best].deviation)
            best = i;
    return best;
}

bool tune_search_claim(TuneSearch *search, Decisions decisions, Decisions *copy) {
    Arena *arena = search->ctx->arena;
    if (!map_add(arena, &search->seen, tune_search_key(decisions)))
        return false;
    *copy = (Decisions){0};
    VECTOR_EACH (const Decision, decision, decisions)
        VECTOR_PUSH(arena, copy, *decision);
    return true;
}

bool tune_search_propose(TuneSearch *search, Decisions *wanted) {
    Arena *scratch = arena_create();
    TuneMutant mutants[MUTANTS];
    int count = 0;
    for (int attempt = 0; attempt < 8 * MUTANTS && count < MUTANTS; attempt++) {
        mutants[count] = mutate(search, scratch, attempt);
        count += !map_has(&search->seen, tune_search_key(mutants[count].wanted));
    }
    if (count) {
        bool asks_model =
            search->trials.count >= (search->has_no_start ? RANDOM_STARTS : FEWEST_SAMPLES) &&
            tune_random_fraction(&search->random) >= exploration;
        int chosen = asks_model ? most_promising(search, scratch, mutants, count) : 0;
        tune_search_claim(search, mutants[chosen].wanted, wanted);
    }
    arena_destroy(scratch);
    return count > 0;
}
