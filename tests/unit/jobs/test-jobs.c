/* Jobs and a VM's states, through the engine's own operations, on fake machines. */
#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "engine/core/job.h"
#include "engine/engine.h"
#include "snapshot/profile.h"
#include "tests/unit/jobs/fake-machine.h"

#define AWAIT(condition) \
    while (!(condition)) \
    g_usleep(1000)

enum {
    DESTROY_HAS_CANCELLED_US = 1100 * 1000,
    RANDOM_CLIENTS = 4,
    RANDOM_ROUNDS = 60,
};

static char *home;
static Engine *engine;

/* The engine, and VMs on it */

static void open_engine(void)
{
    g_autoptr(GError) error = NULL;
    engine = engine_open(home, g_main_context_default(), &error);
    g_assert_no_error(error);
}

static void commit_first_snapshot(void)
{
    g_autoptr(Ingest) ingest = ingest_new(engine_store(engine));
    Content content = {.disk = tree_empty(1 << 20), .memory = tree_empty(128 << 20)};
    g_assert_true(tree_from_bytes(ingest, "bytes", 5, &content.devices, NULL));
    Record__Tree bytes = tree_to_record(&content.devices);
    Record__Boot boot = RECORD__BOOT__INIT;
    boot.kernel = boot.initramfs = &bytes;
    Record__Profile profile = RECORD__PROFILE__INIT;
    profile.version = 1;
    profile.memory_bytes = content.memory.size_bytes;
    profile.disk_bytes = content.disk.size_bytes;
    profile.cpus = 1;
    profile.accelerator = RECORD__ACCELERATOR__ACCELERATOR_TCG;
    profile.machine_type = "pc";
    profile.cpu_model = "qemu64";
    profile.boot = &boot;

    ContentDraft content_draft;
    Record__Snapshot snapshot = RECORD__SNAPSHOT__INIT;
    snapshot.profile = &profile;
    snapshot.content = content_to_record(&content, &content_draft);
    g_autofree char *id = id_generate();
    g_autoptr(NameReservation) name =
        catalog_reserve_name(engine_catalog(engine), KIND_SNAPSHOT, "first", NULL, NULL);
    Record__Entry entry = entry_draft(id, "first", NULL);
    entry.kind_case = RECORD__ENTRY__KIND_SNAPSHOT;
    entry.snapshot = &snapshot;
    g_autoptr(GError) error = NULL;
    g_autoptr(Entry) committed = catalog_commit_one(engine_catalog(engine), &entry, ingest, &error);
    g_assert_no_error(error);
}

static bool fork_as(const char *source, const char *name, uint32_t count, GError **error)
{
    ForkOptions options = {
        .source = source,
        .count = count,
        .name = name,
        .policy.added = RECORD__POLICY__INIT,
        .schedule.own = RECORD__SCHEDULE__INIT,
    };
    g_autoptr(Entry) snapshot = NULL;
    g_autoptr(GPtrArray) vms = engine_fork(engine, &options, &snapshot, NULL, error);
    return vms != NULL;
}

static VmState state_of(const char *name)
{
    g_autoptr(Entry) entry = engine_inspect(engine, name, NULL);
    g_autoptr(Vm) vm = engine_find_vm(engine, entry->id);
    return vm_state(vm);
}

/* Empty if the VM has none. It lasts until this thread's next call. */
static const char *machine_of(const char *name)
{
    static _Thread_local char id[64];
    g_autoptr(Entry) entry = engine_inspect(engine, name, NULL);
    g_strlcpy(id, entry && entry->vm->run ? entry->vm->run->id : "", sizeof id);
    return id;
}

/* The VM, its entry and the way for commands must all agree. */
static void assert_state(const char *name, VmState state, Record__State recorded)
{
    g_autoptr(Entry) entry = engine_inspect(engine, name, NULL);
    g_autoptr(Link) link = engine_link_if_ready(engine, name);
    g_assert_cmpint(state_of(name), ==, state);
    g_assert_cmpint(entry->vm->state, ==, recorded);
    g_assert_cmpint(link != NULL, ==, state == VM_RUNNING);
}

#define ASSERT_STATE(name, state) assert_state(name, VM_##state, RECORD__STATE__STATE_##state)

/* Verbs, and clients that call them on threads of their own */

typedef enum {
    SNAPSHOT,
    SUSPEND,
    RESUME,
    RESUME_COLD,
    STOP,
    STOP_BY_FORCE,
    ROLL_BACK,
    UNDO,
    CHECKPOINT,
    REMOVE_BY_FORCE,
    VERB_COUNT,
} Verb;

static Entry *call(Verb verb, const char *vm, Task *task, GError **error)
{
    switch (verb) {
    case SNAPSHOT:
        return engine_snapshot(engine, vm, NULL, NULL, task, error);
    case SUSPEND:
        return engine_suspend(engine, vm, task, error);
    case RESUME:
    case RESUME_COLD:
        return engine_resume(engine, vm, verb == RESUME_COLD, task, error);
    case STOP:
    case STOP_BY_FORCE:
        return engine_stop(engine, vm, verb == STOP_BY_FORCE, task, error);
    case ROLL_BACK:
        return engine_rollback(engine, vm, "first", false, task, error);
    case UNDO:
        return engine_undo(engine, vm, task, error);
    case CHECKPOINT:
        return engine_checkpoint(engine, vm, "", task, error);
    default:
        return engine_remove(engine, vm, true, task, error);
    }
}

static void succeed(Verb verb)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Task) task = task_new(NULL, NULL);
    g_autoptr(Entry) entry = call(verb, "main", task, &error);
    g_assert_no_error(error);
}

static void refuse(Verb verb, const char *reason)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Task) task = task_new(NULL, NULL);
    g_assert_null(call(verb, "main", task, &error));
    g_assert_nonnull(strstr(error->message, reason));
}

typedef struct {
    Verb verb;
    Task *task;
    GThread *thread;
} Client;

static void *run_client(void *data)
{
    const Client *client = data;
    GError *error = NULL;
    g_autoptr(Entry) entry = call(client->verb, "main", client->task, &error);
    return error;
}

/* Returns once the call is waiting for an agent that hangs. */
static void begin_hung_call(Client *client, Verb verb)
{
    FAKE_HOST(hangs = true);
    *client = (Client){verb, task_new(NULL, NULL), NULL};
    client->thread = g_thread_new(NULL, run_client, client);
    AWAIT(fake_host().waiting_calls == 1);
}

static GError *finish_call(Client *client)
{
    GError *error = g_thread_join(client->thread);
    task_free(client->task);
    return error;
}

/* The tests. Each begins with one VM, `main`, whose memory has a 1. */

static void test_each_operation_leaves_the_state_that_it_commits(void)
{
    ASSERT_STATE("main", RUNNING);
    succeed(SUSPEND);
    ASSERT_STATE("main", SUSPENDED);
    g_assert_cmpint(fake_host().running_guests, ==, 0);
    refuse(STOP, "it is suspended");
    succeed(RESUME);
    refuse(RESUME, "already running");
    g_assert_cmpint(fake_guest_read(machine_of("main")), ==, 1);
    succeed(ROLL_BACK);
    g_assert_cmpint(fake_guest_read(machine_of("main")), ==, 0);
    succeed(UNDO);
    g_assert_cmpint(fake_guest_read(machine_of("main")), ==, 1);
    ASSERT_STATE("main", RUNNING);
    succeed(STOP);
    ASSERT_STATE("main", STOPPED);
    succeed(RESUME);
    g_assert_cmpint(fake_host().boots, ==, 1);
    ASSERT_STATE("main", RUNNING);
}

static void test_forks_have_their_parents_memory_or_none_remains(void)
{
    g_assert_true(fork_as("main", "twin", 1, NULL));
    g_assert_cmpint(fake_guest_read(machine_of("twin")), ==, 1);
    ASSERT_STATE("twin", RUNNING);
    g_autoptr(GPtrArray) before = engine_list(engine, KIND_ANY, NULL);

    FAKE_HOST(loads_to_fail = 3);
    g_assert_false(fork_as("main", NULL, 5, NULL));

    g_autoptr(GPtrArray) after = engine_list(engine, KIND_ANY, NULL);
    g_assert_cmpint(after->len, ==, before->len);
    g_assert_cmpint(fake_host().running_guests, ==, 2);
    ASSERT_STATE("main", RUNNING);
}

static void test_a_rollback_that_does_not_start_leaves_the_vm_suspended(void)
{
    FAKE_HOST(loads_to_fail = 1);

    refuse(ROLL_BACK, "it now has the state of 'first', but did not start");

    ASSERT_STATE("main", SUSPENDED);
    succeed(UNDO);
    g_assert_cmpint(fake_guest_read(machine_of("main")), ==, 1);
}

static void test_an_end_is_recorded_whether_or_not_it_is_reported(void)
{
    fake_machine_end(machine_of("main"), MACHINE_POWERED_OFF);
    AWAIT(state_of("main") == VM_STOPPED);
    succeed(RESUME);

    FAKE_HOST(loses_events = true);
    fake_machine_end(machine_of("main"), MACHINE_PANICKED);
    refuse(SUSPEND, "it has failed");

    ASSERT_STATE("main", FAILED);
    g_autoptr(Entry) entry = engine_inspect(engine, "main", NULL);
    g_assert_cmpstr(entry->vm->failure, ==, "it panicked");
    refuse(RESUME, "--cold");
    succeed(RESUME_COLD);
}

static void test_a_job_that_finds_a_reboot_waits_for_another_to_boot_the_guest(void)
{
    FAKE_HOST(loses_events = true);
    fake_machine_end(machine_of("main"), MACHINE_REBOOTED);

    succeed(SUSPEND);

    g_assert_cmpint(fake_host().boots, ==, 1);
    g_assert_true(fake_host().last_booter != g_thread_self());
    ASSERT_STATE("main", SUSPENDED);
}

static void test_a_forced_stop_cancels_a_reboot_that_hangs(void)
{
    FAKE_HOST(hangs = true);
    fake_machine_end(machine_of("main"), MACHINE_REBOOTED);
    AWAIT(fake_host().waiting_calls == 1);
    g_assert_cmpint(state_of("main"), ==, VM_STARTING);

    succeed(STOP_BY_FORCE);

    ASSERT_STATE("main", STOPPED);
}

static void test_a_guest_that_hangs_holds_up_no_snapshot_and_no_removal(void)
{
    Client stop;
    begin_hung_call(&stop, STOP);
    assert_state("main", VM_STOPPING, RECORD__STATE__STATE_RUNNING);

    succeed(SNAPSHOT);
    g_assert_cmpint(state_of("main"), ==, VM_STOPPING);
    succeed(REMOVE_BY_FORCE);

    g_autoptr(GError) error = finish_call(&stop);
    g_assert_nonnull(error);
    g_assert_cmpint(fake_host().running_guests, ==, 0);
}

static void test_a_cancelled_call_leaves_the_state_as_it_was(void)
{
    for (int i = 0; i < 2; i++) {
        VmState before = state_of("main");
        Client client;
        begin_hung_call(&client, before == VM_RUNNING ? STOP : RESUME);

        task_cancel(client.task);

        g_autoptr(GError) error = finish_call(&client);
        g_assert_error(error, TINE_ERROR, TINE_ERROR_CANCELLED);
        g_assert_cmpint(state_of("main"), ==, before);
        FAKE_HOST(hangs = false);
        succeed(before == VM_RUNNING ? SUSPEND : RESUME);
    }
    g_assert_cmpint(fake_guest_read(machine_of("main")), ==, 1);
}

static void test_a_waiter_gives_up_on_a_frozen_qemu(void)
{
    Client stop;
    begin_hung_call(&stop, STOP);
    fake_machines_are_frozen = true;

    refuse(SUSPEND, "QEMU is frozen");

    fake_machines_are_frozen = false;
    FAKE_HOST(hangs = false);
    g_assert_null(finish_call(&stop));
}

/* The call has no task, so cancelling cannot end it. */
static void test_a_forced_stop_kills_a_qemu_that_a_job_cannot_leave(void)
{
    FAKE_HOST(hangs = true);
    Client stop = {.verb = STOP};
    stop.thread = g_thread_new(NULL, run_client, &stop);
    AWAIT(fake_host().waiting_calls == 1);

    refuse(STOP_BY_FORCE, "it has failed");

    g_autoptr(GError) error = finish_call(&stop);
    g_assert_nonnull(error);
    g_assert_cmpint(fake_host().running_guests, ==, 0);
}

static void test_a_stalled_disk_is_retried_inside_the_job_that_waits_for_it(void)
{
    Client stop;
    begin_hung_call(&stop, STOP);
    fake_machine_stall(machine_of("main"));

    FAKE_HOST(hangs = false);

    g_assert_null(finish_call(&stop));
    ASSERT_STATE("main", STOPPED);
}

static void test_an_idle_vm_dozes_and_use_wakes_it(void)
{
    Record__Schedule schedule = RECORD__SCHEDULE__INIT;
    schedule.idle_suspend_ms = 1000;
    g_autoptr(Entry) entry =
        engine_change_schedule(engine, "main", (const char *[]){NULL}, &schedule, NULL, NULL);
    AWAIT(state_of("main") == VM_DOZING);
    assert_state("main", VM_DOZING, RECORD__STATE__STATE_SUSPENDED);
    g_autoptr(Entry) cleared =
        engine_change_schedule(engine, "main", (const char *[]){"idle_suspend_ms", NULL},
                               &(Record__Schedule)RECORD__SCHEDULE__INIT, NULL, NULL);

    g_autoptr(Link) link = engine_link(engine, "main", true, NULL, NULL);

    g_assert_nonnull(link);
    ASSERT_STATE("main", RUNNING);
    g_assert_cmpint(fake_guest_read(machine_of("main")), ==, 1);
}

static void test_the_next_engine_adopts_boots_or_resumes_each_vm(void)
{
    g_assert_true(fork_as("main", "twin", 1, NULL));
    g_autofree char *twin = g_strdup(machine_of("twin"));
    engine_close(engine);
    fake_machine_end(twin, MACHINE_REBOOTED);
    open_engine();
    AWAIT(state_of("twin") == VM_RUNNING);
    g_assert_cmpint(fake_host().boots, ==, 1);

    engine_refuse_starts(engine);
    g_assert_true(engine_suspend_all(engine, true, NULL, NULL));
    assert_state("main", VM_DOZING, RECORD__STATE__STATE_SUSPENDED);
    engine_close(engine);
    open_engine();

    AWAIT(state_of("main") == VM_RUNNING && state_of("twin") == VM_RUNNING);
    g_assert_cmpint(fake_guest_read(machine_of("main")), ==, 1);
}

static void *hibernate(void *unused)
{
    return GINT_TO_POINTER(engine_suspend_all(engine, true, NULL, NULL));
}

static void test_a_forced_stop_that_is_given_up_leaves_no_vm_out_of_a_hibernation(void)
{
    g_autoptr(Entry) entry = engine_inspect(engine, "main", NULL);
    FAKE_HOST(pauses_hang = true);
    GThread *hibernation = g_thread_new(NULL, hibernate, NULL);
    AWAIT(fake_host().waiting_calls == 1);

    Lock *destroy =
        lock_request(engine_locks(engine), (LockKey){LOCK_VM, entry->id}, JOB_DESTROY, NULL, NULL);
    g_assert_false(lock_wait(destroy, g_get_monotonic_time() + DESTROY_HAS_CANCELLED_US));
    lock_release(destroy);
    FAKE_HOST(pauses_hang = false);

    g_assert_nonnull(g_thread_join(hibernation));
    assert_state("main", VM_DOZING, RECORD__STATE__STATE_SUSPENDED);
}

static void *call_at_random(void *seed)
{
    g_autoptr(GRand) dice = g_rand_new_with_seed(GPOINTER_TO_UINT(seed));
    for (int round = 0; round < RANDOM_ROUNDS; round++) {
        const char *vm = g_rand_boolean(dice) ? "main" : "twin";
        int choice = g_rand_int_range(dice, 0, VERB_COUNT + 6);
        g_autoptr(Task) task = task_new(NULL, NULL);
        if (choice < VERB_COUNT) {
            g_autoptr(Entry) entry = call(choice, vm, task, NULL);
        } else if (choice == VERB_COUNT) {
            fake_machine_end(machine_of(vm),
                             g_rand_int_range(dice, MACHINE_POWERED_OFF, MACHINE_DIED + 1));
        } else if (choice == VERB_COUNT + 1) {
            g_autoptr(Link) link = engine_link(engine, vm, true, task, NULL);
        } else {
            fork_as(choice % 2 ? "first" : "main", vm, 1, NULL);
        }
    }
    return NULL;
}

/* A transition that the table lacks, or a lock out of order, would abort. */
static void test_any_mix_of_calls_and_ends_leaves_vms_and_entries_in_agreement(void)
{
    GThread *clients[RANDOM_CLIENTS];
    for (int i = 0; i < RANDOM_CLIENTS; i++)
        clients[i] = g_thread_new(NULL, call_at_random, GUINT_TO_POINTER(g_test_rand_int()));
    for (int i = 0; i < RANDOM_CLIENTS; i++)
        g_thread_join(clients[i]);

    g_autoptr(GPtrArray) entries = engine_list(engine, KIND_VM, NULL);
    g_autoptr(GPtrArray) vms = engine_list_vms(engine);
    g_assert_cmpint(vms->len, ==, entries->len);
    int running = 0;
    for (size_t i = 0; i < entries->len; i++) {
        g_autoptr(Job) job =
            job_begin(engine, ((Entry *)entries->pdata[i])->id, JOB_MODIFY, NULL, NULL);
        g_assert_cmpint(vm_state(job->vm) == VM_RUNNING, ==, entry_is_running(job->entry));
        running += entry_is_running(job->entry);
    }
    g_assert_cmpint(fake_host().running_guests, ==, running);
}

/* Running them */

static void remove_all_vms(void)
{
    g_autoptr(GPtrArray) vms = engine_list(engine, KIND_VM, NULL);
    for (size_t i = 0; i < vms->len; i++)
        entry_unref(call(REMOVE_BY_FORCE, ((Entry *)vms->pdata[i])->id, NULL, NULL));
}

static void run_with_engine(const void *test)
{
    /* The engine warns of what it meets in the background. */
    g_log_set_always_fatal(G_LOG_LEVEL_CRITICAL);
    *fake_host_lock() = (FakeHost){0};
    fake_host_unlock();
    home = g_dir_make_tmp("tine-jobs-XXXXXX", NULL);
    open_engine();
    commit_first_snapshot();
    g_autoptr(GError) error = NULL;
    fork_as("first", "main", 1, &error);
    g_assert_no_error(error);
    fake_guest_write(machine_of("main"), 1);

    ((GTestFunc)test)();

    remove_all_vms();
    engine_close(engine);
    g_assert_cmpint(fake_host().running_guests, ==, 0);
    while (g_main_context_iteration(NULL, false)) /* no link has traffic, so the loop only frees */
        continue;
    g_assert_true(path_remove(home, NULL));
    g_free(home);
}

#define ADD(path, test) g_test_add_data_func("/jobs/" path, test, run_with_engine)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD("states", test_each_operation_leaves_the_state_that_it_commits);
    ADD("fork", test_forks_have_their_parents_memory_or_none_remains);
    ADD("rollback", test_a_rollback_that_does_not_start_leaves_the_vm_suspended);
    ADD("end", test_an_end_is_recorded_whether_or_not_it_is_reported);
    ADD("reboot", test_a_job_that_finds_a_reboot_waits_for_another_to_boot_the_guest);
    ADD("hung-reboot", test_a_forced_stop_cancels_a_reboot_that_hangs);
    ADD("hang", test_a_guest_that_hangs_holds_up_no_snapshot_and_no_removal);
    ADD("cancel", test_a_cancelled_call_leaves_the_state_as_it_was);
    ADD("frozen", test_a_waiter_gives_up_on_a_frozen_qemu);
    ADD("kill", test_a_forced_stop_kills_a_qemu_that_a_job_cannot_leave);
    ADD("stall", test_a_stalled_disk_is_retried_inside_the_job_that_waits_for_it);
    ADD("doze", test_an_idle_vm_dozes_and_use_wakes_it);
    ADD("restart", test_the_next_engine_adopts_boots_or_resumes_each_vm);
    ADD("hibernate", test_a_forced_stop_that_is_given_up_leaves_no_vm_out_of_a_hibernation);
    ADD("random", test_any_mix_of_calls_and_ends_leaves_vms_and_entries_in_agreement);
    return g_test_run();
}
