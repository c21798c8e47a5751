#include "tune/mutation.h"

/* Factors of sizes that are worth moving from one loop to another. */
enum { LARGEST_TRADED_FACTOR = 16 };

typedef struct {
    TuneMutator mutator;
    Decisions decisions, donor;
    VECTOR(Decision *) open; /* Those that have more than one candidate. */
} Mutation;

/* A trial from the database has no candidates of its own. */
static Candidates candidates_of(const Mutation *mutation, const Decision *decision) {
    return decision->candidates.count
               ? decision->candidates
               : decisions_find(mutation->mutator.dimensions, decision->block, decision->name)
                     ->candidates;
}

/* Takes another candidate: a neighbour as often as any. */
static bool step_aside(Mutation *mutation, Decision *decision) {
    TuneRandom *random = mutation->mutator.random;
    Candidates candidates = candidates_of(mutation, decision);
    int place = 0, count = candidates.count;
    while (place + 1 < count && candidates.items[place] < decision->value)
        place++;
    if (tune_random_below(random, 2))
        place = (place + 1 + tune_random_below(random, count - 1)) % count;
    else
        place += place == 0 || (place + 1 < count && tune_random_below(random, 2)) ? 1 : -1;
    decision->value = candidates.items[place];
    return true;
}

/* Moves a factor to another level of the same loop, or to the same level of another loop. The size
 * of the tile then stays, which two separate changes would rarely achieve. */
static bool trade_factor(Mutation *mutation, Decision *giver) {
    Arena *arena = mutation->mutator.arena;
    TuneRandom *random = mutation->mutator.random;
    VECTOR(Decision *) takers = {0};
    VECTOR_EACH (Decision, other, mutation->decisions)
        if (other != giver && other->value > 0 && other->value <= INT32_MAX &&
            (other->name == giver->name || decisions_share_step(other, giver)))
            VECTOR_PUSH(arena, &takers, other);
    Candidates factors = {0};
    for (int64_t factor = 2; factor <= giver->value && factor <= LARGEST_TRADED_FACTOR; factor++)
        if (giver->value % factor == 0)
            VECTOR_PUSH(arena, &factors, factor);
    if (!takers.count || !factors.count)
        return false;
    int64_t factor = factors.items[tune_random_below(random, factors.count)];
    giver->value /= factor;
    takers.items[tune_random_below(random, takers.count)]->value *= factor;
    return true;
}

/* Takes the whole step from the donor, since its parameters suit each other. */
static bool borrow_step(Mutation *mutation, Decision *member) {
    bool has_changed = false;
    VECTOR_EACH (Decision, decision, mutation->decisions) {
        const Decision *given = decisions_find(mutation->donor, decision->block, decision->name);
        if (given && decisions_share_step(decision, member)) {
            has_changed |= decision->value != given->value;
            decision->value = given->value;
        }
    }
    return has_changed;
}

/* Each returns false if it changes nothing. One that is listed twice is twice as likely. */
static bool (*const changes[])(Mutation *mutation, Decision *decision) = {
    step_aside, step_aside, trade_factor, trade_factor, borrow_step};

static void change_one(Mutation *mutation) {
    TuneRandom *random = mutation->mutator.random;
    Decision *decision = mutation->open.items[tune_random_below(random, mutation->open.count)];
    if (!changes[tune_random_below(random, COUNT_OF(changes))](mutation, decision))
        step_aside(mutation, decision);
}

/* The later decisions of a stage suited the old value, so this leaves them to the rules. */
static Decisions without_followers(Arena *arena, Decisions parent, Decisions child) {
    Decisions wanted = {0};
    const char *first_changed = NULL;
    for (int i = 0; i < parent.count; i++) {
        bool has_changed = parent.items[i].value != child.items[i].value;
        if (has_changed || parent.items[i].block != first_changed)
            VECTOR_PUSH(arena, &wanted, child.items[i]);
        if (has_changed && !first_changed)
            first_changed = parent.items[i].block;
    }
    return wanted;
}

TuneMutant tune_mutate(TuneMutator mutator, Decisions parent, Decisions donor) {
    Mutation mutation = {mutator, .donor = donor};
    VECTOR_EACH (const Decision, decision, parent)
        VECTOR_PUSH(mutator.arena, &mutation.decisions, *decision);
    VECTOR_EACH (Decision, decision, mutation.decisions)
        if (candidates_of(&mutation, decision).count > 1)
            VECTOR_PUSH(mutator.arena, &mutation.open, decision);
    for (bool goes_on = mutation.open.count > 0; goes_on;
         goes_on = tune_random_below(mutator.random, 5) < 2)
        change_one(&mutation);
    Decisions child = mutation.decisions;
    bool starts_afresh = tune_random_below(mutator.random, 3) == 0;
    return (TuneMutant){child,
                        starts_afresh ? without_followers(mutator.arena, parent, child) : child};
}

TuneMutant tune_scatter(TuneMutator mutator) {
    Decisions all = {0};
    VECTOR_EACH (const Decision, dimension, mutator.dimensions) {
        Decision decision = *dimension;
        Candidates candidates = decision.candidates;
        if (candidates.count)
            decision.value = candidates.items[tune_random_below(mutator.random, candidates.count)];
        VECTOR_PUSH(mutator.arena, &all, decision);
    }
    return (TuneMutant){all, all};
}
