#include "cow-store/base/scope.h"
#include "engine/background/scheduler.h"

typedef struct {
    pthread_mutex_t mutex;
    Condition changed;
    int begun, ended, running, most_running;
    int allowed; /* how many runs may end */
    int repeats; /* how many of them ask to run again */
} Runs;

static int64_t count_run(const Work *work)
{
    Runs *runs = work->data;
    LOCK_SCOPE(&runs->mutex);
    runs->begun++;
    runs->running++;
    runs->most_running = MAX(runs->most_running, runs->running);
    condition_broadcast(&runs->changed);
    while (runs->ended >= runs->allowed && task_check(work->task, NULL))
        condition_wait(&runs->changed, &runs->mutex, work->task, TIME_NEVER);
    runs->running--;
    return runs->ended++ < runs->repeats ? 1000 : TIME_NEVER;
}

static void await_begun(Runs *runs, int allowed, int count)
{
    LOCK_SCOPE(&runs->mutex);
    runs->allowed = allowed;
    condition_broadcast(&runs->changed);
    while (runs->begun < count)
        condition_wait(&runs->changed, &runs->mutex, NULL, TIME_NEVER);
}

static void finish(Scheduler *scheduler)
{
    scheduler_stop(scheduler);
    scheduler_wait(scheduler);
    scheduler_free(scheduler);
}

static void test_what_is_added_while_it_runs_runs_once_more_afterwards(void)
{
    Runs runs = {.mutex = PTHREAD_MUTEX_INITIALIZER};
    Scheduler *scheduler = scheduler_new(NULL);
    scheduler_add(scheduler, count_run, "vm", &runs, 0);
    await_begun(&runs, 0, 1);

    for (int i = 0; i < 10; i++)
        scheduler_add(scheduler, count_run, "vm", &runs, 0);
    await_begun(&runs, INT_MAX, 2);

    finish(scheduler);
    g_assert_cmpint(runs.begun, ==, 2);
    g_assert_cmpint(runs.most_running, ==, 1);
}

static void test_work_that_hangs_for_one_vm_delays_no_other(void)
{
    Runs hung = {.mutex = PTHREAD_MUTEX_INITIALIZER};
    Runs periodic = {.mutex = PTHREAD_MUTEX_INITIALIZER, .repeats = 2};
    Scheduler *scheduler = scheduler_new(NULL);
    scheduler_add(scheduler, count_run, "hung", &hung, 0);
    await_begun(&hung, 0, 1);

    scheduler_add(scheduler, count_run, "periodic", &periodic, 1000);
    await_begun(&periodic, INT_MAX, 3);

    finish(scheduler);
    g_assert_cmpint(periodic.begun, ==, 3);
    g_assert_cmpint(hung.ended, ==, 1);
}

static void test_a_stopped_scheduler_begins_nothing(void)
{
    Runs runs = {.mutex = PTHREAD_MUTEX_INITIALIZER};
    Scheduler *scheduler = scheduler_new(NULL);
    scheduler_add(scheduler, count_run, "waiting", &runs, G_TIME_SPAN_DAY);
    scheduler_add(scheduler, count_run, "waiting", &runs, 0); /* it keeps its time */

    scheduler_stop(scheduler);
    scheduler_add(scheduler, count_run, "late", &runs, 0);

    finish(scheduler);
    g_assert_cmpint(runs.begun, ==, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/scheduler/again", test_what_is_added_while_it_runs_runs_once_more_afterwards);
    g_test_add_func("/scheduler/hang", test_work_that_hangs_for_one_vm_delays_no_other);
    g_test_add_func("/scheduler/stop", test_a_stopped_scheduler_begins_nothing);
    return g_test_run();
}
