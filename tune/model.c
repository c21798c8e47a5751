/* The forest is grown anew for each batch of queries, so no tree is stored: the queries go down
 * the branches together with the samples. */
#include "tune/model.h"

#include <math.h>

enum { TREES = 32, CUTS_TRIED = 6 };

typedef struct {
    TunePoint **items;
    int count;
} Group;

typedef struct {
    int feature;
    double threshold, gain;
} Cut;

/* A cut at a random place along one feature, with the fall in squared error that it brings, up to
 * a constant. The gain is negative if all samples fall on one side. */
static Cut random_cut(TuneRandom *random, int feature, Group samples) {
    double low = INFINITY, high = -INFINITY, sums[2] = {0}, counts[2] = {0};
    for (int i = 0; i < samples.count; i++) {
        low = fmin(low, samples.items[i]->features[feature]);
        high = fmax(high, samples.items[i]->features[feature]);
    }
    double threshold = low + (high - low) * tune_random_fraction(random);
    for (int i = 0; i < samples.count; i++) {
        bool side = samples.items[i]->features[feature] > threshold;
        sums[side] += samples.items[i]->cost;
        counts[side]++;
    }
    return (Cut){feature, threshold,
                 counts[1] ? sums[0] * sums[0] / counts[0] + sums[1] * sums[1] / counts[1] : -1};
}

/* Moves the points below the cut to the front, and returns them; `group` keeps the others. */
static Group take_lower(Group *group, Cut cut) {
    Group lower = {group->items, 0};
    for (int i = 0; i < group->count; i++) {
        TunePoint *point = group->items[i];
        if (point->features[cut.feature] <= cut.threshold) {
            group->items[i] = lower.items[lower.count];
            lower.items[lower.count++] = point;
        }
    }
    *group = (Group){group->items + lower.count, group->count - lower.count};
    return lower;
}

/* Adds one tree's answer to each query's sum, and its square to the sum of squares. */
static void grow(TuneRandom *random, int feature_count, Group samples, Group queries) {
    if (!queries.count)
        return;
    Cut best = {.gain = -1};
    for (int i = 0, tried = 0; samples.count > 2 && tried < CUTS_TRIED && i < 4 * feature_count;
         i++) {
        Cut cut = random_cut(random, tune_random_below(random, feature_count), samples);
        tried += cut.gain >= 0;
        best = cut.gain > best.gain ? cut : best;
    }
    if (best.gain >= 0) {
        Group lower_samples = take_lower(&samples, best),
              lower_queries = take_lower(&queries, best);
        grow(random, feature_count, lower_samples, lower_queries);
        grow(random, feature_count, samples, queries);
        return;
    }
    double mean = 0;
    for (int i = 0; i < samples.count; i++)
        mean += samples.items[i]->cost / samples.count;
    for (int i = 0; i < queries.count; i++) {
        queries.items[i]->cost += mean;
        queries.items[i]->deviation += mean * mean;
    }
}

static Group group_of(Arena *arena, TunePoints points) {
    Group group = {ARENA_ARRAY(arena, TunePoint *, points.count), points.count};
    for (int i = 0; i < points.count; i++)
        group.items[i] = &points.items[i];
    return group;
}

void tune_model_predict(Arena *arena, TuneRandom *random, int feature_count, TunePoints samples,
                        TunePoints queries) {
    for (int i = 0; i < queries.count; i++)
        queries.items[i].cost = queries.items[i].deviation = 0;
    Group all_samples = group_of(arena, samples), all_queries = group_of(arena, queries);
    for (int tree = 0; tree < TREES; tree++)
        grow(random, feature_count, all_samples, all_queries);
    for (TunePoint *query = queries.items; query < queries.items + queries.count; query++) {
        query->cost /= TREES;
        query->deviation = sqrt(fmax(0, query->deviation / TREES - query->cost * query->cost));
    }
}
