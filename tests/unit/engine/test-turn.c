#include "engine/core/lock.h"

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

static Turn *join(Turns *turns, TurnKind kind, Task *task)
{
    g_autoptr(GError) error = NULL;
    Turn *turn = turn_join(turns, "key", kind, task, &error);
    g_assert_no_error(error);
    return turn;
}

static void test_an_interrupt_cancels_the_holder_and_a_cancelled_waiter_leaves(void)
{
    Turns *turns = turns_new();
    g_autoptr(Task) task = task_new(NULL, NULL);
    task_persist(task);
    Turn *held = turn_take(turns, "key", task, NULL);
    Turn *earlier = join(turns, TURN_IN_ORDER, NULL);

    Turn *seizer = join(turns, TURN_SEIZING, NULL);
    while (task_check(task, NULL))
        g_assert_false(turn_poll(seizer));

    g_autoptr(GError) error = NULL;
    g_assert_null(turn_take(turns, "key", task, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_CANCELLED);
    turn_end(held);
    g_assert_false(turn_poll(earlier));
    g_assert_true(turn_poll(seizer));
    turn_end(seizer);
    g_assert_true(turn_poll(earlier));
    turn_end(earlier);
    turns_drain(turns, 0);
    turns_free(turns);
}

static void *reclaim(void *turn)
{
    turn_reclaim(turn);
    return NULL;
}

static void test_a_lent_turn_goes_to_one_borrower_at_a_time(void)
{
    Turns *turns = turns_new();
    Turn *held = turn_take(turns, "key", NULL, NULL);
    Turn *plain = join(turns, TURN_IN_ORDER, NULL);
    g_usleep(1);
    Turn *first = join(turns, TURN_BORROWING, NULL);
    Turn *second = join(turns, TURN_BORROWING, NULL);
    g_assert_false(turn_poll(first));

    turn_lend(held, 0);
    g_assert_false(turn_poll(plain));
    g_assert_true(turn_poll(first) && turn_is_borrowed(first));
    g_assert_false(turn_poll(second));
    turn_end(first);
    g_assert_true(turn_poll(second));
    GThread *lender = g_thread_new(NULL, reclaim, held);
    turn_end(second);
    g_thread_join(lender);

    Turn *late = join(turns, TURN_BORROWING, NULL);
    turn_end(held);
    g_assert_false(turn_poll(late));
    turn_end(plain);
    g_assert_true(turn_poll(late) && !turn_is_borrowed(late));
    turn_end(late);
    turns_free(turns);
}

static void test_an_assistant_borrows_without_the_lenders_delay(void)
{
    Turns *turns = turns_new();
    Turn *held = turn_take(turns, "key", NULL, NULL);
    Turn *borrower = join(turns, TURN_BORROWING, NULL);
    Turn *assistant = join(turns, TURN_ASSISTING, NULL);
    g_assert_false(turn_poll(assistant));

    turn_lend(held, UINT_MAX);

    g_assert_true(turn_poll(assistant) && turn_is_borrowed(assistant));
    turn_end(assistant);
    g_assert_false(turn_poll(borrower));
    turn_end(borrower);
    turn_reclaim(held);
    turn_end(held);
    turns_free(turns);
}

static void test_a_flood_of_waiters_is_refused_and_shuts_out_no_other_kind(void)
{
    Turns *turns = turns_new();
    g_autoptr(Task) task = task_new(NULL, NULL);
    GPtrArray *joined = g_ptr_array_new_with_free_func((GDestroyNotify)turn_end);
    while (joined->len < 1 + TURN_WAITERS_MAX)
        g_ptr_array_add(joined, join(turns, TURN_IN_ORDER, task));

    g_autoptr(GError) error = NULL;
    g_assert_null(turn_take(turns, "key", task, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_EXHAUSTED);
    g_ptr_array_add(joined, join(turns, TURN_IN_ORDER, NULL));
    g_ptr_array_add(joined, join(turns, TURN_BORROWING, task));
    g_ptr_array_add(joined, join(turns, TURN_SEIZING, task));

    g_ptr_array_unref(joined);
    turns_drain(turns, 0);
    turns_free(turns);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/turn/exclusion", test_one_thread_at_a_time_has_a_key);
    g_test_add_func("/turn/cancel",
                    test_an_interrupt_cancels_the_holder_and_a_cancelled_waiter_leaves);
    g_test_add_func("/turn/loan", test_a_lent_turn_goes_to_one_borrower_at_a_time);
    g_test_add_func("/turn/assist", test_an_assistant_borrows_without_the_lenders_delay);
    g_test_add_func("/turn/flood", test_a_flood_of_waiters_is_refused_and_shuts_out_no_other_kind);
    return g_test_run();
}
