#include "engine/core/lock.h"

enum {
    THREADS = 4,
    ROUNDS = 200,
    /* A deadline for lock_wait() that has passed, so that it only says whether the lock has come.
     */
    NOW = 0,
};

static const LockKey vm_key = {LOCK_VM, "vm"};
static LockTable *table;

static Lock *request(JobKind kind, Task *task)
{
    g_autoptr(GError) error = NULL;
    Lock *lock = lock_request(table, vm_key, kind, task, &error);
    g_assert_no_error(error);
    return lock;
}

static void *count_under_lock(void *data)
{
    int *count = data;
    for (int i = 0; i < ROUNDS; i++) {
        g_autoptr(Lock) lock = lock_take(table, vm_key, NULL, NULL);
        int seen = *count;
        g_thread_yield();
        *count = seen + 1;
    }
    return NULL;
}

static void test_one_thread_at_a_time_has_a_key(void)
{
    g_autoptr(Lock) same_name = lock_take(table, (LockKey){LOCK_VM_NAME, "vm"}, NULL, NULL);
    g_autoptr(Lock) same_class = lock_take(table, (LockKey){LOCK_VM, "other"}, NULL, NULL);
    int count = 0;
    GThread *threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        threads[i] = g_thread_new(NULL, count_under_lock, &count);
    for (int i = 0; i < THREADS; i++)
        g_thread_join(threads[i]);

    g_assert_cmpint(count, ==, THREADS * ROUNDS);
}

static void test_waiters_go_by_priority_and_then_by_arrival(void)
{
    Lock *holder = request(JOB_MODIFY, NULL);
    Lock *host_only = request(JOB_HOST_ONLY, NULL), *event = request(JOB_EVENT, NULL);
    Lock *modify = request(JOB_MODIFY, NULL), *retry = request(JOB_DISK_RETRY, NULL);
    Lock *order[] = {holder, request(JOB_DESTROY, NULL), retry, host_only, event, modify};

    for (size_t i = 0; i < G_N_ELEMENTS(order); i++) {
        for (size_t j = i; j < G_N_ELEMENTS(order); j++)
            g_assert_cmpint(lock_wait(order[j], NOW), ==, i == j);
        g_assert_false(lock_is_nested(order[i]));
        lock_release(order[i]);
    }
}

static void *wait_until_cancelled(void *task)
{
    GError *error = NULL;
    g_assert_null(lock_take(table, vm_key, task, &error));
    return error;
}

/* Nothing else would ever wake it. */
static void test_cancelling_wakes_a_waiter(void)
{
    g_autoptr(Lock) holder = request(JOB_MODIFY, NULL);
    g_autoptr(Task) parent = task_new(NULL, NULL);
    g_autoptr(Task) task = task_new_child(parent, NULL, NULL);
    GThread *waiter = g_thread_new(NULL, wait_until_cancelled, task);
    while (!lock_has_waiters(holder))
        g_thread_yield();

    task_cancel(parent);

    g_autoptr(GError) error = g_thread_join(waiter);
    g_assert_error(error, TINE_ERROR, TINE_ERROR_CANCELLED);
    g_assert_false(lock_has_waiters(holder));
}

static void *destroy(void *unused)
{
    g_autoptr(Lock) lock = request(JOB_DESTROY, NULL);
    g_assert_true(lock_wait(lock, TIME_NEVER));
    return NULL;
}

static void await_cancellation(Task *task)
{
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    Condition never = {0};
    pthread_mutex_lock(&mutex);
    while (task_check(task, NULL))
        condition_wait(&never, &mutex, task, TIME_NEVER);
    pthread_mutex_unlock(&mutex);
}

static void test_a_destroy_cancels_even_a_holder_that_persists(void)
{
    g_autoptr(Task) task = task_new(NULL, NULL);
    task_persist(task);
    Lock *holder = request(JOB_MODIFY, task);
    GThread *destroyer = g_thread_new(NULL, destroy, NULL);

    await_cancellation(task);

    g_autoptr(GError) error = NULL;
    task_check(task, &error);
    g_assert_cmpstr(error->message, ==, "cancelled by a forced stop or removal");
    lock_release(holder);
    g_thread_join(destroyer);
}

static void test_compatible_jobs_nest_one_at_a_time_while_the_holder_waits(void)
{
    g_autoptr(Lock) holder = request(JOB_MODIFY, NULL);
    g_autoptr(Lock) modify = request(JOB_MODIFY, NULL);
    g_autoptr(Lock) event = request(JOB_EVENT, NULL);
    Lock *first = request(JOB_HOST_ONLY, NULL), *second = request(JOB_HOST_ONLY, NULL);
    Lock *retry = request(JOB_DISK_RETRY, NULL);
    g_assert_false(lock_wait(retry, NOW));

    lock_set_phase(holder, PHASE_AWAITING_AGENT);

    Lock *order[] = {retry, first, second};
    for (size_t i = 0; i < G_N_ELEMENTS(order); i++) {
        g_assert_true(lock_wait(order[i], TIME_NEVER) && lock_is_nested(order[i]));
        g_assert_false(lock_wait(modify, NOW) || lock_wait(event, NOW));
        g_assert_true(order[i] == second || !lock_wait(second, NOW));
        lock_release(order[i]);
    }
    lock_set_phase(holder, PHASE_WORKING);
    g_autoptr(Lock) late = request(JOB_DISK_RETRY, NULL);
    g_assert_false(lock_wait(late, NOW));
}

static void *work_nested(void *data)
{
    g_autoptr(Lock) lock = request(JOB_DISK_RETRY, NULL);
    g_assert_true(lock_wait(lock, TIME_NEVER));
    Task **tasks = data;
    task_cancel(tasks[0]);
    g_thread_yield();
    tasks[1] = tasks[0];
    return NULL;
}

static void test_the_holder_goes_back_to_work_only_after_the_nested_job(void)
{
    g_autoptr(Lock) holder = request(JOB_MODIFY, NULL);
    g_autoptr(Task) begun = task_new(NULL, NULL);
    Task *tasks[2] = {begun, NULL};
    lock_set_phase(holder, PHASE_AWAITING_POWER);
    GThread *nested = g_thread_new(NULL, work_nested, tasks);
    await_cancellation(begun);

    lock_set_phase(holder, PHASE_WORKING);

    g_assert_nonnull(tasks[1]);
    g_thread_join(nested);
}

static void test_a_job_that_yields_keeps_its_place_behind_an_event(void)
{
    g_autoptr(Lock) first = request(JOB_MODIFY, NULL);
    g_autoptr(Lock) second = request(JOB_MODIFY, NULL);

    lock_yield(first);

    g_assert_false(lock_wait(first, NOW) || lock_wait(second, NOW));
    Lock *event = request(JOB_EVENT, NULL);
    g_assert_true(lock_wait(event, NOW));
    lock_release(event);
    g_assert_true(lock_wait(first, NOW));
}

static void test_a_flood_of_waiters_is_refused_and_shuts_out_no_other_kind(void)
{
    g_autoptr(Task) task = task_new(NULL, NULL);
    g_autoptr(GPtrArray) locks = g_ptr_array_new_with_free_func((GDestroyNotify)lock_release);
    while (locks->len < 1 + LOCK_WAITERS_MAX)
        g_ptr_array_add(locks, request(JOB_MODIFY, task));

    g_autoptr(GError) error = NULL;
    g_assert_null(lock_take(table, vm_key, task, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_EXHAUSTED);
    g_ptr_array_add(locks, request(JOB_MODIFY, NULL));
    g_ptr_array_add(locks, request(JOB_HOST_ONLY, task));
    g_ptr_array_add(locks, request(JOB_DESTROY, task));
}

static void *drain(void *unused)
{
    lock_table_drain(table, 0);
    return NULL;
}

static void test_draining_cancels_holders_and_waiters(void)
{
    g_autoptr(Task) holding = task_new(NULL, NULL);
    g_autoptr(Task) waiting = task_new(NULL, NULL);
    Lock *holder = request(JOB_MODIFY, holding), *waiter = request(JOB_MODIFY, waiting);
    GThread *drainer = g_thread_new(NULL, drain, NULL);

    g_assert_false(lock_wait(waiter, TIME_NEVER));
    await_cancellation(holding);

    lock_release(waiter);
    lock_release(holder);
    g_thread_join(drainer);
}

static void test_taking_locks_out_of_order_is_caught(void)
{
    if (g_test_subprocess()) {
        g_autoptr(Lock) job = request(JOB_MODIFY, NULL);
        g_autoptr(Lock) name = lock_take(table, (LockKey){LOCK_VM_NAME, "name"}, NULL, NULL);
        return;
    }
    g_test_trap_subprocess(NULL, 0, 0);
    g_test_trap_assert_failed();
    g_test_trap_assert_stderr("*own_counts*");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/lock/exclusion", test_one_thread_at_a_time_has_a_key);
    g_test_add_func("/lock/priority", test_waiters_go_by_priority_and_then_by_arrival);
    g_test_add_func("/lock/cancel", test_cancelling_wakes_a_waiter);
    g_test_add_func("/lock/destroy", test_a_destroy_cancels_even_a_holder_that_persists);
    g_test_add_func("/lock/nest", test_compatible_jobs_nest_one_at_a_time_while_the_holder_waits);
    g_test_add_func("/lock/end-wait", test_the_holder_goes_back_to_work_only_after_the_nested_job);
    g_test_add_func("/lock/yield", test_a_job_that_yields_keeps_its_place_behind_an_event);
    g_test_add_func("/lock/flood", test_a_flood_of_waiters_is_refused_and_shuts_out_no_other_kind);
    g_test_add_func("/lock/drain", test_draining_cancels_holders_and_waiters);
    g_test_add_func("/lock/order", test_taking_locks_out_of_order_is_caught);
    table = lock_table_new();
    int status = g_test_run();
    lock_table_free(table);
    return status;
}
