/* The search and its cost model, on made-up costs, so that nothing is timed. */
#include <math.h>

#include "tests/test.h"
#include "tune/model.h"
#include "tune/shortlist.h"

START_TEST(the_model_learns_which_feature_matters) {
    enum { COUNT = 60 };
    TuneRandom random = {1};
    double features[COUNT][3];
    TunePoint samples[COUNT];
    for (int i = 0; i < COUNT; i++) {
        for (int j = 0; j < 3; j++)
            features[i][j] = tune_random_fraction(&random);
        samples[i] = (TunePoint){features[i], features[i][1] > 0.5 ? 10 : 0};
    }
    TunePoint queries[] = {
        {(double[]){0.5, 0.1, 0.5}}, {(double[]){0.5, 0.9, 0.5}}, {(double[]){0.5, 0.5, 0.5}}};
    tune_model_predict(ctx->arena, &random, 3, (TunePoints){samples, COUNT},
                       (TunePoints){queries, 3});
    ck_assert_double_lt(queries[0].cost, 1);
    ck_assert_double_gt(queries[1].cost, 9);
    ck_assert_double_gt(queries[2].deviation, queries[0].deviation);
}
END_TEST

/* Rules with `count` choices of eight values each, which prefer 0. */
static Decisions decide(Decisions wanted, int count) {
    Choices choices = {ctx, wanted};
    for (int i = 0; i < count; i++)
        choices_ask(&choices, "block", arena_format(ctx->arena, "rule.choice%d", i), 0,
                    candidates_between(ctx, 0, 7));
    return choices.made;
}

/* Least, at 1, where choice i has the value i + 1. */
static double cost_of(Decisions made) {
    double cost = 1;
    for (int i = 0; i < made.count; i++)
        cost += 0.05 * fabs((double)(made.items[i].value - i - 1));
    return cost;
}

static TuneSearch search_among(int count, int trials, uint64_t seed) {
    TuneSearch search = {ctx, {seed}};
    Decisions wanted = {0};
    do {
        Decisions made = decide(wanted, count);
        if (!tune_search_find(&search, made))
            tune_search_learn(&search, made, cost_of(made));
    } while (search.trials.count < trials && tune_search_propose(&search, &wanted));
    return search;
}

/* Of 8^6 schedules, 13 are this good. */
START_TEST(the_search_comes_close_in_few_trials) {
    ck_assert_double_lt(search_among(6, 100, (uint64_t)_i).trials.items[0].ratio, 1.06);
}
END_TEST

START_TEST(the_search_ends_when_it_has_tried_everything) {
    TuneSearch search = search_among(2, 1000, 0);
    ck_assert_int_eq(search.trials.count, 64);
    for (int i = 1; i < search.trials.count; i++)
        ck_assert_double_le(search.trials.items[i - 1].ratio, search.trials.items[i].ratio);
}
END_TEST

START_TEST(a_second_measurement_moves_a_lucky_trial) {
    TuneSearch search = search_among(1, 8, 0);
    Decisions lucky = search.trials.items[0].decisions;
    tune_search_learn(&search, lucky, 5);
    ck_assert_ptr_eq(tune_search_find(&search, lucky), &search.trials.items[7]);
    ck_assert_double_eq(search.trials.items[7].ratio, 3);
}
END_TEST

START_TEST(a_factor_moves_between_the_levels_of_a_tile) {
    Choices choices = {ctx};
    choices_ask(&choices, "loop", "tile.inner", 7, CANDIDATES(1, 7));
    choices_ask(&choices, "loop", "tile.outer", 2, CANDIDATES(1, 2));
    TuneMutator mutator = {ctx->arena, &(TuneRandom){0}, choices.made};
    int moves = 0;
    for (int i = 0; i < 100; i++) {
        Decisions child = tune_mutate(mutator, choices.made, choices.made).all;
        moves += child.items[0].value == 1 && child.items[1].value == 14;
    }
    ck_assert_int_gt(moves, 0);
}
END_TEST

/* The estimate ignores the first choice, so only measurements can settle that. */
START_TEST(the_shortlist_follows_estimates_and_corrects_them) {
    TuneSearch search = search_among(6, 1, (uint64_t)_i);
    TuneShortlist list = {0};
    Decisions wanted, made;
    for (int trial = 0; trial < 60; trial++) {
        for (int i = 0; i < 16 && tune_shortlist_propose(&list, &search, &wanted); i++) {
            made = decide(wanted, 6);
            double unseen = cost_of((Decisions){made.items, 1}) - 1;
            tune_shortlist_add(&list, &search, made, (TuneOutline){{cost_of(made) - unseen}});
        }
        ck_assert(tune_shortlist_take(&list, &search, &made));
        ck_assert_ptr_null(tune_search_find(&search, made));
        tune_search_learn(&search, made, cost_of(made));
    }
    ck_assert_double_lt(search.trials.items[0].ratio, 1.01);
}
END_TEST

START_TEST(the_shortlist_loses_no_schedule) {
    TuneSearch search = search_among(2, 1, 0);
    TuneShortlist list = {0};
    Decisions decisions;
    while (tune_shortlist_propose(&list, &search, &decisions))
        tune_shortlist_add(&list, &search, decide(decisions, 2), (TuneOutline){{1}});
    while (tune_shortlist_take(&list, &search, &decisions))
        tune_search_learn(&search, decisions, cost_of(decisions));
    ck_assert_int_eq(search.trials.count, 64);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_model_learns_which_feature_matters);
    tcase_add_loop_test(tests, the_search_comes_close_in_few_trials, 0, 3);
    tcase_add_test(tests, the_search_ends_when_it_has_tried_everything);
    tcase_add_test(tests, a_second_measurement_moves_a_lucky_trial);
    tcase_add_test(tests, a_factor_moves_between_the_levels_of_a_tile);
    tcase_add_loop_test(tests, the_shortlist_follows_estimates_and_corrects_them, 0, 3);
    tcase_add_test(tests, the_shortlist_loses_no_schedule);
}
