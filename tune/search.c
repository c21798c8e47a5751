#include "tune/search.h"

#include <float.h>
#include <math.h>

#include "tune/database.h"
#include "tune/model.h"

enum { MUTANTS = 64, FEWEST_SAMPLES = 6, MOST_SAMPLES = 1000, RANDOM_STARTS = 24 };
/* The part of the proposals that ignore the model, and how many times the best time it tells apart.
 */
static const double exploration = 0.15, worst_ratio = 6;

static const void *key_of(Decisions decisions) {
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

static void note_dimensions(TuneSearch *search, Decisions made) {
    VECTOR_EACH (const Decision, decision, made) {
        Decision *known = decisions_find(search->dimensions, decision->block, decision->name);
        if (!known)
            VECTOR_PUSH(search->ctx->arena, &search->dimensions, *decision);
        else if (known->candidates.count < decision->candidates.count)
            known->candidates = decision->candidates;
    }
}

void tune_search_learn(TuneSearch *search, Decisions made, double ratio) {
    note_dimensions(search, made);
    map_add(search->ctx->arena, &search->seen, key_of(made));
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

/* A trial from the database has no candidates of its own. */
static Candidates candidates_of(const TuneSearch *search, const Decision *decision) {
    return decision->candidates.count
               ? decision->candidates
               : decisions_find(search->dimensions, decision->block, decision->name)->candidates;
}

/* Another candidate: a neighbour as often as any. */
static int64_t other_value(TuneRandom *random, Candidates candidates, int64_t value) {
    int place = 0, count = candidates.count;
    while (place + 1 < count && candidates.items[place] < value)
        place++;
    if (tune_random_below(random, 2))
        return candidates.items[(place + 1 + tune_random_below(random, count - 1)) % count];
    bool goes_up = place == 0 || (place + 1 < count && tune_random_below(random, 2));
    return candidates.items[goes_up ? place + 1 : place - 1];
}

static const TuneTrial *pick_parent(TuneSearch *search) {
    int count = search->trials.count, rank = 0;
    if (tune_random_fraction(&search->random) < exploration)
        return &search->trials.items[tune_random_below(&search->random, count)];
    while (rank + 1 < count && tune_random_below(&search->random, 3))
        rank++;
    return &search->trials.items[rank];
}

typedef struct {
    Decisions all;    /* As the model sees it. */
    Decisions wanted; /* Without those that it leaves to the rules. */
} Mutant;

static Mutant scatter(TuneSearch *search, Arena *arena) {
    Decisions all = {0};
    VECTOR_EACH (const Decision, dimension, search->dimensions) {
        Decision decision = *dimension;
        if (decision.candidates.count)
            decision.value =
                decision.candidates
                    .items[tune_random_below(&search->random, decision.candidates.count)];
        VECTOR_PUSH(arena, &all, decision);
    }
    return (Mutant){all, all};
}

static Mutant mutate(TuneSearch *search, Arena *arena) {
    if (search->has_no_start && search->trials.count < RANDOM_STARTS)
        return scatter(search, arena);
    TuneRandom *random = &search->random;
    Decisions parent = pick_parent(search)->decisions;
    Mutant mutant = {0};
    VECTOR(int) open = {0};
    for (int i = 0; i < parent.count; i++) {
        VECTOR_PUSH(arena, &mutant.all, parent.items[i]);
        if (candidates_of(search, &parent.items[i]).count > 1)
            VECTOR_PUSH(arena, &open, i);
    }
    int first = parent.count;
    for (bool goes_on = open.count > 0; goes_on; goes_on = tune_random_below(random, 5) < 2) {
        int place = open.items[tune_random_below(random, open.count)];
        const Decision *old = &parent.items[place];
        mutant.all.items[place].value = other_value(random, candidates_of(search, old), old->value);
        first = place < first ? place : first;
    }
    /* The later decisions of a stage suited the old value, so often the rules make them afresh. */
    bool starts_afresh = tune_random_below(random, 3) == 0;
    for (int i = 0; i < parent.count; i++)
        if (!starts_afresh || i <= first || parent.items[i].block != parent.items[first].block ||
            parent.items[i].value != mutant.all.items[i].value)
            VECTOR_PUSH(arena, &mutant.wanted, mutant.all.items[i]);
    return mutant;
}

/* Sizes matter by their ratios. A choice that was not made lies below all values. */
static TunePoint point_of(const TuneSearch *search, Arena *arena, Decisions decisions,
                          double ratio) {
    double *features = ARENA_ARRAY(arena, double, search->dimensions.count), *next = features;
    VECTOR_EACH (const Decision, dimension, search->dimensions) {
        const Decision *decision = decisions_find(decisions, dimension->block, dimension->name);
        *next++ = decision ? log1p(fabs((double)decision->value)) : -1;
    }
    return (TunePoint){
        features, log(fmin(ratio / fmin(search->trials.items[0].ratio, DBL_MAX), worst_ratio))};
}

/* The mutant that is fastest if the model errs in its favour. */
static int most_promising(TuneSearch *search, Arena *arena, const Mutant *mutants, int count) {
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

bool tune_search_propose(TuneSearch *search, Decisions *wanted) {
    Arena *scratch = arena_create();
    Mutant mutants[MUTANTS];
    int count = 0;
    for (int attempt = 0; attempt < 8 * MUTANTS && count < MUTANTS; attempt++) {
        mutants[count] = mutate(search, scratch);
        count += !map_has(&search->seen, key_of(mutants[count].wanted));
    }
    if (count) {
        bool asks_model =
            search->trials.count >= (search->has_no_start ? RANDOM_STARTS : FEWEST_SAMPLES) &&
            tune_random_fraction(&search->random) >= exploration;
        *wanted = mutants[asks_model ? most_promising(search, scratch, mutants, count) : 0].wanted;
        wanted->items =
            arena_copy(search->ctx->arena, wanted->items, sizeof(Decision) * (size_t)wanted->count);
        wanted->capacity = wanted->count;
        map_add(search->ctx->arena, &search->seen, key_of(*wanted));
    }
    arena_destroy(scratch);
    return count > 0;
}
