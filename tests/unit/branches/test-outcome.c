#include "engine/operations/explore/outcome.h"

#include <string.h>

static void test_a_score_is_a_finite_number_on_the_last_line(void)
{
    const struct {
        const char *printed;
        bool has_score;
        double score;
    } cases[] = {
        {"7", true, 7},        {"9\n  -2.5e1 \r\n\n", true, -25},
        {"", false, 0},        {" \n", false, 0},
        {"3\nok\n", false, 0}, {"3 ms", false, 0},
        {"nan", false, 0},     {"1e999", false, 0},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Outcome outcome = {0};
        outcome_read_score(&outcome, cases[i].printed, strlen(cases[i].printed));
        g_assert_cmpint(outcome.has_score, ==, cases[i].has_score);
        g_assert_cmpfloat(outcome.score, ==, cases[i].score);
    }
    g_assert_false(outcome_read_score(&(Outcome){0},
                                      "1\0"
                                      "2",
                                      3));
}

static void test_passes_rank_first_then_scores_then_times(void)
{
    const Outcome ranked[] = {
        {.status = OUTCOME_PASSED, .has_score = true, .score = 2, .elapsed_ms = 9},
        {.status = OUTCOME_PASSED, .has_score = true, .score = -1, .elapsed_ms = 7, .number = 9},
        {.status = OUTCOME_PASSED, .has_score = true, .score = -1, .elapsed_ms = 8},
        {.status = OUTCOME_PASSED, .elapsed_ms = 1, .number = 1},
        {.status = OUTCOME_PASSED, .elapsed_ms = 1, .number = 2},
        {.status = OUTCOME_FAILED, .has_score = true, .score = 99},
        {.status = OUTCOME_FAILED},
        {.status = OUTCOME_TIMED_OUT},
        {.status = OUTCOME_ERROR},
        {.status = OUTCOME_CANCELLED},
    };
    for (const Outcome *better = ranked; better < ranked + G_N_ELEMENTS(ranked); better++) {
        for (const Outcome *worse = better + 1; worse < ranked + G_N_ELEMENTS(ranked); worse++) {
            g_assert_cmpint(outcome_compare(&better, &worse), <, 0);
            g_assert_cmpint(outcome_compare(&worse, &better), >, 0);
        }
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/outcome/a-score-is-a-finite-number-on-the-last-line",
                    test_a_score_is_a_finite_number_on_the_last_line);
    g_test_add_func("/outcome/passes-rank-first-then-scores-then-times",
                    test_passes_rank_first_then_scores_then_times);
    return g_test_run();
}
