#include "engine/turn.h"

enum {
    THREADS = 4,
    ROUNDS = 200,
};

typedef struct {
    Turns *turns;
    int count;
} Shared;

static void *count_in_turn(void *data)
{
    Shared *shared = data;
    for (int i = 0; i < ROUNDS; i++) {
        g_autoptr(Turn) turn = turn_take(shared->turns, "key", NULL, NULL);
        int seen = shared->count;
        g_thread_yield();
        shared->count = seen + 1;
    }
    return NULL;
}

static void test_one_thread_at_a_time_has_a_key(void)
{
    Shared shared = {turns_new(), 0};
    Turn *unrelated = turn_take(shared.turns, "other", NULL, NULL);
    GThread *threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        threads[i] = g_thread_new(NULL, count_in_turn, &shared);
    for (int i = 0; i < THREADS; i++)
        g_thread_join(threads[i]);

    g_assert_cmpint(shared.count, ==, THREADS * ROUNDS);
    turn_end(unrelated);
    turns_free(shared.turns);
}

static void test_an_interrupt_cancels_the_holder_and_a_cancelled_waiter_leaves(void)
{
    Turns *turns = turns_new();
    g_autoptr(Task) task = task_new(NULL, NULL);
    Turn *held = turn_take(turns, "key", task, NULL);

    turns_interrupt(turns, "key");

    g_autoptr(GError) error = NULL;
    g_assert_null(turn_take(turns, "key", task, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_CANCELLED);
    turn_end(held);
    turns_drain(turns, 0);
    turns_free(turns);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/turn/exclusion", test_one_thread_at_a_time_has_a_key);
    g_test_add_func("/turn/cancel",
                    test_an_interrupt_cancels_the_holder_and_a_cancelled_waiter_leaves);
    return g_test_run();
}
